//! Says how a run of ours ended, and how much of it the figures cover.

use itertools::Itertools;
use ranktrace_schema::marks::MarkTotals;
use ranktrace_schema::{Call, Gap, Module, State};

use super::Account;
use crate::error::FileFault;
use crate::focus::Focus;
use crate::report::{Children, RankTime, RunState, Setting, Summary, Warning, missing_ranks, name_ranks, seconds};
use crate::run::{Member, Run};
use crate::spawning;

pub(super) fn summarize(
    run: &Run,
    accounts: &[Account],
    ranks: &[RankTime],
    faults: &[FileFault],
    focus: &Focus,
) -> Summary {
    let sum = |amount: fn(&Account) -> u64| accounts.iter().map(amount).fold(0, u64::saturating_add);
    let mut warnings: Vec<Warning> = faults.iter().map(Warning::from).collect();
    let ranks_missing = missing_ranks(run.world_size().unwrap_or(0), ranks, &mut warnings);
    let running: Vec<bool> = run.members.iter().map(Member::is_running).collect();
    // A child that ends by `exec` leaves no last word, and the job is none the worse for it.
    let principals = &run.members[..ranks.len().max(1)];
    let state = if running.contains(&true) {
        RunState::Running
    } else if principals.iter().all(|member| member.ended_normally()) {
        RunState::Finished
    } else {
        RunState::Dead
    };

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
            "No normal end was recorded for {who}: killed, crashed, or replaced by exec. Calls that were open \
             count up to the last sign of life."
        ));
    }
    if let Some(who) = who(&|at, account| account.member.header.state == State::Finalized && !running[at]) {
        warn(format!("The job did not end normally: {who} crashed or was killed after MPI_Finalize."));
    }
    if let Some(who) = who(&|_, account| account.member.outlived_its_trace()) {
        warn(format!(
            "The recording of {who} failed, as on a full disk, and the program ran on. The figures end there."
        ));
    }
    if let Some(who) = who(&|_, account| account.cut).filter(|_| faults.is_empty()) {
        warn(format!("The trace of {who} was damaged before it was merged or repaired, and its end is missing."));
    }
    if let Some(who) = who(&|_, account| matches!(account.stop, Some((_, Gap::Limit)))) {
        warn(format!(
            "The timeline of {who} ended at the size limit. Calls, times and bytes are still exact, but later \
             messages and waits are not seen. --max-size or RANKTRACE_MAX_SIZE sets the limit."
        ));
    }
    if let Some(who) = who(&|_, account| matches!(account.stop, Some((_, Gap::Unselected)))) {
        warn(format!(
            "No timeline was asked of {who} (--ranks or RANKTRACE_RANKS). Calls, times and bytes are still exact, but \
             messages and waits that involve them are not seen."
        ));
    }
    if let Some(who) = who(&|_, account| account.was_paused()) {
        warn(format!(
            "The timeline of {who} was paused, by MPI_Pcontrol, MPE_Stop_log or a merge of a range of time. Waits are of \
             the rest, and efficiencies of the time in which no rank was paused."
        ));
    }
    let excluded = accounts.iter().flat_map(|account| &account.excluded).sorted().dedup().collect_vec();
    if !excluded.is_empty() {
        let more = if excluded.len() > SHOWN_FUNCTIONS {
            format!(" and {} more", excluded.len() - SHOWN_FUNCTIONS)
        } else {
            String::new()
        };
        let names = excluded.iter().take(SHOWN_FUNCTIONS).map(|call| call.name()).join(", ");
        let effect = match who(&|_, account| account.hides_calls()) {
            Some(who) => {
                format!(" They cannot be told from computation there, so that of {who} is blamed for nothing.")
            }
            None => String::new(),
        };
        warn(format!("Calls of {names}{more} were excluded from the timeline, and their waits are not seen.{effect}"));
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
            "{lost_events} events of {who} were dropped because the trace could not be written fast enough. They are \
             missing from all figures. Try a faster disk, or --max-size 0."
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

    let size = run.world_size().unwrap_or(1);
    let covered = match elapsed > 0.0 {
        true => seconds(sum(|account| account.covered_ns())) / elapsed,
        false => f64::from(accounts.iter().all(|account| account.stop.is_none())),
    };
    let intact = accounts.iter().all(|account| account.member.ended_normally() && !account.cut);
    let clocks = run.members.iter().map(|member| &member.header.clock).filter(|name| !name.is_empty());
    let resolutions = accounts.iter().filter_map(|account| Some(account.usage.as_ref()?.clock_resolution_ps));
    Summary {
        state,
        ranks: size,
        complete: intact && ranks_missing.is_empty() && lost_events == 0,
        seconds: seconds(accounts.iter().map(|account| account.end_ns).max().unwrap_or(0).max(0) as u64),
        lost_events,
        timeline_share: covered * (1.0 - ranks_missing.len() as f64 / f64::from(size)),
        clock: Some(clocks.unique().join(", ")).filter(|names| !names.is_empty()),
        clock_resolution_seconds: resolutions.max().filter(|&ps| ps > 0).map(|ps| ps as f64 / 1e12),
        clock_error_seconds: run.clock_error_ns().map(seconds),
        ranks_missing,
        uncontended_locks: Some(sum(|account| account.totals.uncontended_locks)),
        unpaired_starts: 0,
        unpaired_ends: 0,
        warnings,
        setting: Setting {
            command: run.command().to_vec(),
            commands: run.commands(),
            library: principals[0].header.world.as_ref().map(|world| world.library.clone()),
            hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
            processes: accounts.len(),
            threads: sum(|account| account.totals.threads),
            threaded_ranks: accounts[..ranks.len()].iter().any(|account| account.totals.threads > 1),
            outlived_its_trace: run.members.iter().any(Member::outlived_its_trace),
            children: children(accounts),
            binaries: accounts.iter().take(1).flat_map(|first| first.modules.values()).map(build).collect(),
            focus: focus.clone(),
        },
    }
}

pub(super) fn unbounded_clocks(run: &Run) -> Option<Warning> {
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

const SHOWN_FUNCTIONS: usize = 4;

const CALLED_ABORT: &str = "called MPI_Abort";
const NEVER_FINALIZED: &str = "exited without MPI_Finalize";
const EITHER: &str = "called MPI_Abort, or exited without MPI_Finalize";

/// The header has one state for both ways. Only a whole trace shows that there was no `MPI_Abort`.
fn how_aborted(account: &Account) -> Option<&'static str> {
    let how = match account.called(|call| call == Call::MPI_Abort) {
        true => CALLED_ABORT,
        false if account.cut || account.totals.lost_events > 0 => EITHER,
        false => NEVER_FINALIZED,
    };
    (account.member.header.state == State::Aborted).then_some(how)
}

/// A trace has only the modules that a call path went through.
fn openmp_runtime(account: &Account) -> Option<&'static str> {
    ["libgomp", "libomp", "libiomp5"].into_iter().find(|runtime| {
        account.modules.values().any(|module| {
            let file = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            // Python wheels carry copies such as `libgomp-a34b3233.so.1`.
            file.split(|byte| b".-".contains(byte)).next() == Some(runtime.as_bytes())
        })
    })
}

fn build(module: &Module) -> (Vec<u8>, Vec<u8>) {
    let stamp = || [module.size.to_le_bytes(), module.modified_ns.to_le_bytes()].concat();
    (module.path.clone(), if module.build_id.is_empty() { stamp() } else { module.build_id.clone() })
}

fn children(accounts: &[Account]) -> Children {
    let children = || accounts.iter().filter(|account| account.is_child);
    let counts = children().counts_by(|account| {
        account.member.header.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or("unknown")
    });
    let programs = counts.into_iter().map(|(name, processes)| (name.to_owned(), processes as u64));
    Children {
        programs: programs.sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).collect(),
        uncontended_locks: children().map(|account| account.totals.uncontended_locks).fold(0, u64::saturating_add),
    }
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
