//! Processes whose threads outnumber the cores that they may run on.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::account::ThreadState::{self, Computing, NoCore, System};

use super::{MIN_SHARE, RunData};
use crate::account::TimeRow;
use crate::report::{Binding, Evidence, Finding};
use crate::usage::ProcessRow;

/// A thread wants a core of its own if it runs, or waits to, for this share of the time that the busiest does.
const BUSY_SHARE: f64 = 0.1;

pub(super) fn finding(data: &RunData) -> Option<Finding> {
    let processes = data.report.usage.processes.iter().filter(|row| !row.owner.of_child && !data.focus.limits_time());
    // Without MPI, the processes of a job may just as well run one after another.
    let neighbours = processes.clone().filter(|_| !data.report.ranks.is_empty()).counts_by(|row| &row.host);
    let times = data.report.account.time.iter().into_group_map_by(|row| (row.rank, row.pid));
    let alive = data.report.account.intervals.iter().map(|row| {
        ((row.rank, row.pid), row.seconds.values().sum::<f64>() / (row.to_seconds - row.from_seconds).max(1e-9))
    });
    let most_alive = alive.into_grouping_map().reduce(|most, _, threads| most.max(threads));
    let found = processes.filter_map(|row| {
        let owner = (row.owner.rank, row.owner.pid);
        let ranks = neighbours.get(&row.host).map_or(1, |&ranks| ranks as u32);
        let most_alive = most_alive.get(&owner).map_or(u32::MAX, |threads| threads.round() as u32);
        Some((owner, of_process(data, row, times.get(&owner)?, most_alive, ranks)?))
    });
    let found: BTreeMap<_, _> = found.collect();
    let (seconds, ranks) = data.saving(&found.iter().map(|(&owner, &(_, seconds))| (owner, seconds)).collect());
    let &(binding, _) = found.values().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let ranks = if data.report.ranks.len() == 1 { vec![data.report.ranks[0].rank] } else { ranks };
    Some(Finding { ranks, ..Finding::new(Evidence::Binding(binding), seconds, data.life(), MIN_SHARE)? })
}

/// Also returns the time that more cores would save. The process has had `most_alive` threads at once, and its
/// host has this many `ranks`.
fn of_process(
    data: &RunData,
    process: &ProcessRow,
    times: &[&TimeRow],
    most_alive: u32,
    ranks: u32,
) -> Option<(Binding, f64)> {
    let owner = (process.owner.rank, process.owner.pid);
    let by_thread = |states: &[ThreadState]| {
        let rows = times.iter().filter(|row| row.thread.is_some() && states.contains(&row.state));
        rows.map(|row| (row.thread, row.seconds)).into_grouping_map().sum().into_values().collect_vec()
    };
    let [working, queued, runnable] =
        [&[Computing, System][..], &[NoCore], &[Computing, System, NoCore]].map(by_thread);
    let longest = |times: &[f64]| times.iter().copied().fold(0.0, f64::max);
    let busy = runnable.iter().filter(|&&seconds| seconds >= BUSY_SHARE * longest(&runnable)).count() as u32;
    // Threads that follow each other need only one core.
    let busy = busy.min(most_alive);
    let (team, cores) = (data.team(owner), data.cores_of(owner)?);
    let threads = team.map_or(busy, |team| team.threads);
    let binding = Binding { threads, cores, host_cores: process.host_cpus, ranks };
    let usable = f64::from(if binding.has_spare_cores() { threads.min(binding.free_cores()) } else { threads });
    let spread = |seconds: f64| seconds / f64::from(cores) - seconds / usable;
    let seconds = match team {
        // A worker that has yet to get a core is still in its last wait, so its time without one says little.
        Some(team) => spread(team.parallel_seconds) + team.spinning_seconds / f64::from(cores),
        None => {
            let all: f64 = working.iter().sum();
            spread(all).min(all - longest(&working)).min(queued.iter().sum::<f64>() / usable)
        }
    };
    // Other threads than OpenMP's may well be meant to share all the cores that there are.
    (threads > cores && (team.is_some() || binding.has_spare_cores())).then_some((binding, seconds))
}
