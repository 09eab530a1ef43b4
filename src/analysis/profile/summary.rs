//! Says how a run of ours ended, and how much of it the figures cover.

use itertools::Itertools;
use ranktrace_schema::{Gap, Peer, State};

use super::Account;
use crate::error::FileFault;
use crate::liveness;
use crate::report::{RankTime, RunState, Setting, Summary, Warning, missing_ranks, name_ranks, seconds};
use crate::run::Run;

pub(super) fn summarize(run: &Run, accounts: &[Account], ranks: &[RankTime], faults: &[FileFault]) -> Summary {
    let sum = |amount: fn(&Account) -> u64| accounts.iter().map(amount).fold(0, u64::saturating_add);
    let mut warnings: Vec<Warning> = faults.iter().map(Warning::from).collect();
    let ranks_missing = missing_ranks(run.world_size().unwrap_or(0), ranks, &mut warnings);
    let running: Vec<bool> = run.members.iter().map(liveness::is_running).collect();
    // A child that ends by `_exit` or `exec` leaves no last word, and the job is none the worse for it.
    let principals = &run.members[..ranks.len().max(1)];
    let state = if running.contains(&true) {
        RunState::Running
    } else if principals.iter().all(|member| member.ended_normally()) {
        RunState::Finished
    } else {
        RunState::Dead
    };

    let mut warn = |text: String| warnings.push(Warning::Run(text));
    if run.one_rank_jobs > 1 {
        warn(format!(
            "{} one-rank jobs ran side by side, and this is one of them. If one job was meant, the launcher belongs \
             to another MPI than the program's, or the program has a stub MPI.",
            run.one_rank_jobs
        ));
    }
    let who = |test: &dyn Fn(usize, &Account) -> bool| {
        name(accounts.iter().enumerate().filter(|(at, account)| test(*at, account)).map(|(_, account)| account))
    };
    if let Some(who) = who(&|_, account| account.member.header.state == State::Aborted) {
        warn(format!("The job was aborted: {who} called MPI_Abort, or exited without MPI_Finalize."));
    }
    if let Some(who) = who(&|at, account| account.member.header.state == State::Running && !running[at]) {
        warn(format!(
            "No normal end was recorded for {who}: killed, crashed, or left by _exit or exec. Calls that were open \
             count up to the last sign of life."
        ));
    }
    if let Some(who) = who(&|_, account| account.cut).filter(|_| faults.is_empty()) {
        warn(format!("The trace of {who} was damaged before it was merged, and its end is missing."));
    }
    if let Some(who) = who(&|_, account| matches!(account.stop, Some((_, Gap::Limit)))) {
        warn(format!(
            "The timeline of {who} ended at the size limit. Calls, times and bytes are still exact, but later \
             messages are not matched. --max-size or RANKTRACE_MAX_SIZE sets the limit."
        ));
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
    let outside = sum(|account| {
        let sends = account.totals.pairs.iter().filter(|((_, to), _)| *to == Peer::OUTSIDE);
        sends.map(|(_, traffic)| traffic.count).fold(0, u64::saturating_add)
    });
    if outside > 0 {
        warn(format!("Sends to other MPI worlds ({outside}) count as calls and sizes, but not as messages."));
    }

    let size = run.world_size().unwrap_or(1);
    let covered = match elapsed > 0.0 {
        true => seconds(sum(|account| account.covered_ns())) / elapsed,
        false => f64::from(accounts.iter().all(|account| account.stop.is_none())),
    };
    let intact = accounts.iter().all(|account| account.member.ended_normally() && !account.cut);
    Summary {
        state,
        ranks: size,
        complete: intact && ranks_missing.is_empty() && lost_events == 0,
        seconds: seconds(accounts.iter().map(|account| account.end_ns).max().unwrap_or(0).max(0) as u64),
        lost_events,
        timeline_share: covered * (1.0 - ranks_missing.len() as f64 / f64::from(size)),
        ranks_missing,
        uncontended_locks: Some(sum(|account| account.totals.uncontended_locks)),
        unpaired_starts: 0,
        unpaired_ends: 0,
        warnings,
        setting: Setting {
            command: run.command().to_vec(),
            library: principals[0].header.world.as_ref().map(|world| world.library.clone()),
            hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
            processes: accounts.len(),
            threads: sum(|account| account.threads_started),
        },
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
