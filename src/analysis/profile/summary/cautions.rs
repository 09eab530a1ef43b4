//! The warnings that qualify a run's figures: how it ended, and what its trace lacks.

use itertools::Itertools;
use ranktrace_model::lists::{name_ranks, name_some};
use ranktrace_model::marks::MarkTotals;
use ranktrace_model::{Function, Gap, State, seconds};
use ranktrace_trace::{Run, spawning};

use super::total;
use crate::profile::Account;
use crate::report::Warning;
use crate::usage::runtime::{self, Runtime};

/// `running` goes with the accounts. If `has_faults`, damaged files have had their own warnings.
pub(super) fn of(run: &Run, accounts: &[Account], running: &[bool], has_faults: bool) -> Vec<Warning> {
    let sum = |amount: fn(&Account) -> u64| total(accounts, amount);
    let mut warnings = Vec::new();
    let mut warn = |text: String| warnings.push(Warning::Run(text));
    let outside = sum(|account| account.sends_to_other_worlds());
    let knows_other_worlds = outside > 0 || accounts.iter().any(|account| account.called(spawning::spawns));
    if run.one_rank_jobs > 1 && !knows_other_worlds {
        warn(format!(
            "{} one-rank jobs ran side by side, and this is one of them. If one job was meant, the launcher belongs \
             to another MPI than the program's, or the program has a stub MPI.",
            run.one_rank_jobs
        ));
    }
    let who = |test: &dyn Fn(usize, &Account) -> bool| {
        name(accounts.iter().enumerate().filter(|(at, account)| test(*at, account)).map(|(_, account)| account))
    };
    if let Some((first, who)) = running.iter().position(|&running| running).zip(who(&|at, _| running[at])) {
        let first = &run.members[first].header;
        warn(format!(
            "Still running: {who}, starting with pid {} on {}. The figures end at the last flush; report again later \
             for more.",
            first.id.pid, first.host
        ));
    }
    for how in [CALLED_ABORT, NEVER_FINALIZED, EITHER] {
        if let Some(who) = who(&|_, account| how_aborted(account) == Some(how)) {
            warn(format!("The job did not end normally: {who} {how}."));
        }
    }
    if let Some(who) =
        who(&|at, account| matches!(account.member.header.state, State::Running | State::Killed) && !running[at])
    {
        warn(format!(
            "No normal end was recorded for {who}: killed or crashed. Calls that were open \
             count up to the last sign of life."
        ));
    }
    if let Some(who) = who(&|at, account| account.member.header.state == State::Running && !running[at]) {
        warn(format!(
            "The last events of {who} are missing, usually a tenth of a second of them, so it may have died further \
             on than is shown. `ranktrace repair` on its own host adds them, if they are still in /dev/shm there."
        ));
    }
    if let Some(who) = who(&|at, account| account.member.header.state == State::Finalized && !running[at]) {
        warn(format!("The job did not end normally: {who} crashed or was killed after MPI_Finalize."));
    }
    if let Some(who) = who(&|_, account| account.member.outlived_its_trace()) {
        warn(format!(
            "The recording of {who} failed, as on a full disk or for lack of memory, and the program ran on. The \
             figures end there."
        ));
    }
    if let Some(who) = who(&|_, account| account.cut).filter(|_| !has_faults) {
        warn(format!("The trace of {who} was damaged before it was merged or repaired, and its end is missing."));
    }
    // A range of time is counted from the timeline alone.
    let is_range = accounts.iter().any(Account::is_range);
    if let Some(who) = who(&|_, account| matches!(account.stop, Some((_, Gap::Limit)))) {
        let effect = match is_range {
            true => "Later calls, messages and waits are missing from a range of time",
            false => "Calls, times and bytes are still exact, but later messages and waits are not seen",
        };
        warn(format!(
            "The timeline of {who} ended at the size limit. {effect}. --max-size or RANKTRACE_MAX_SIZE sets the limit."
        ));
    }
    if let Some(who) = who(&|_, account| matches!(account.stop, Some((_, Gap::Unselected)))) {
        let effect = match is_range {
            true => "Their calls, messages and waits are missing from a range of time",
            false => "Calls, times and bytes are still exact, but messages and waits that involve them are not seen",
        };
        warn(format!("No timeline was asked of {who} (--ranks or RANKTRACE_RANKS). {effect}."));
    }
    if let Some(who) = who(&|_, account| account.writes_stalled) {
        warn(format!(
            "The timeline of {who} was paused while the file system took no writes. Calls, times and bytes are still \
             exact, but the messages and waits of that time are not seen."
        ));
    }
    if let Some(who) = who(&|_, account| account.was_paused() && !account.writes_stalled) {
        warn(format!(
            "The timeline of {who} was paused, by MPI_Pcontrol, MPE_Stop_log or a merge of a range of time. Waits are \
             of the rest, and efficiencies of the time in which no rank was paused."
        ));
    }
    let excluded = accounts.iter().flat_map(|account| &account.excluded).sorted().dedup().collect_vec();
    if !excluded.is_empty() {
        let names = name_some(excluded.iter().map(|call| call.name()));
        let effect = match who(&|_, account| account.hides_calls()) {
            Some(who) => {
                format!(" They cannot be told from computation there, so that of {who} is blamed for nothing.")
            }
            None => String::new(),
        };
        warn(format!("Calls of {names} were excluded from the timeline, and their waits are not seen.{effect}"));
    }
    if let Some(who) = who(&|_, account| account.lacks_messages) {
        warn(format!(
            "Some messages of {who} are not in the timeline, and their number is not known, so later ones are not \
             matched."
        ));
    }
    let mut marks = MarkTotals::default();
    for (&flaw, (count, first)) in accounts.iter().flat_map(|account| &account.marks.totals().flaws) {
        marks.add_flaw(flaw, *count, first);
    }
    if let Some((who, complaint)) = who(&|_, account| !account.marks.totals().flaws.is_empty()).zip(marks.complaint()) {
        warn(format!("The marks of {who} have {complaint}."));
    }
    let lost_events = sum(|account| account.totals.lost_events);
    if let Some(who) = who(&|_, account| account.totals.lost_events > 0) {
        warn(format!(
            "{lost_events} events of {who} were dropped because the recorder could not keep up. They are missing from \
             all figures."
        ));
    }
    let stalled = seconds(sum(|account| account.totals.stalled_ns));
    let elapsed = seconds(sum(|account| account.elapsed_ns()));
    if stalled > 0.01 && stalled > 0.01 * elapsed {
        warn(format!("Threads waited {stalled:.2} s in all for the trace to be written. The times include that."));
    }
    if outside > 0 {
        warn(format!("Sends to other MPI worlds ({outside}) count as calls and sizes, but not as messages."));
    }
    if let Some(runtime) = accounts.iter().find_map(openmp_runtime) {
        warn(format!(
            "OpenMP is in use ({runtime}). Its barriers and critical sections spin or wait on futexes, which are not \
             recorded, so that waiting is missing here."
        ));
    }
    warnings
}

pub fn unbounded_clocks(run: &Run) -> Option<Warning> {
    let adrift = run.members.iter().filter(|member| member.is_rank() && member.alignment.error_ns.is_none());
    let adrift = adrift.map(|member| member.rank).collect_vec();
    (!adrift.is_empty()).then(|| {
        Warning::Run(format!(
            "Messages do not go both ways between the hosts of rank {} and of {}, so nothing says how far their clocks \
             differ. No wait between hosts is asserted for the latter.",
            run.members[0].rank,
            name_ranks(adrift)
        ))
    })
}

const CALLED_ABORT: &str = "called MPI_Abort";
const NEVER_FINALIZED: &str = "exited without MPI_Finalize";
const EITHER: &str = "called MPI_Abort, or exited without MPI_Finalize";

/// The header has one state for both ways. Only a whole trace shows that there was no `MPI_Abort`.
fn how_aborted(account: &Account) -> Option<&'static str> {
    let how = match account.called(|call| call == Function::MPI_Abort) {
        true => CALLED_ABORT,
        false if account.cut || account.totals.lost_events > 0 => EITHER,
        false => NEVER_FINALIZED,
    };
    (account.member.header.state == State::Aborted).then_some(how)
}

/// A trace has only the modules that a call path went through.
fn openmp_runtime(account: &Account) -> Option<String> {
    let files = account.modules.values().map(runtime::file_name);
    files.filter(|file| Runtime::of_file(file) == Some(Runtime::OpenMp)).map(|file| runtime::stem(&file).into()).min()
}

/// Ranks by number and other processes by pid; `None` if there is nobody.
fn name<'a>(accounts: impl Iterator<Item = &'a Account<'a>>) -> Option<String> {
    let (ranks, others): (Vec<_>, Vec<_>) = accounts.map(|account| account.member).partition(|member| member.is_rank());
    let ranks = (!ranks.is_empty()).then(|| name_ranks(ranks.iter().map(|member| member.rank)));
    let others = others.first().map(|first| match others.len() {
        1 => format!("process {}", first.header.id.pid),
        count => format!("{count} processes (the first is {})", first.header.id.pid),
    });
    ranks.into_iter().chain(others).reduce(|ranks, others| format!("{ranks} and {others}"))
}
