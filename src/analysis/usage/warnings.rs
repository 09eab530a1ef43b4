//! Says when cores were shared, and what the counters and samples leave out.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_model::usage::{Refusal, Usage};
use ranktrace_trace::Member;

use super::UsageTables;
use super::summary::{self, ProcessSummary};
use crate::warning::{SharedCores, UsageGap, Warning};

/// Preemption is worth a warning once it takes both this time and this share of a rank's runnable time.
const PREEMPTED_SECONDS: f64 = 0.1;
const PREEMPTED_SHARE: f64 = 0.1;
/// Start-up is worth a warning once it takes both this time and this share of the run. Loading any program takes a
/// while.
const STARTUP_SECONDS: f64 = 0.5;
const STARTUP_SHARE: f64 = 0.1;

/// Ranks of one host that outnumber the cores which they may run on.
struct Oversubscription<'a> {
    host: &'a str,
    ranks: Vec<u32>,
    cores: usize,
}

pub fn shared_cores(processes: &[(&Member, &Usage)], tables: &UsageTables, is_range: bool) -> Option<Warning> {
    let mut hosts = BTreeMap::<&str, Vec<(&Member, BTreeSet<u32>)>>::new();
    for &(member, usage) in processes.iter().filter(|(member, usage)| member.is_rank() && !usage.cpus.is_empty()) {
        hosts.entry(member.machine()).or_default().push((member, usage.cpus.iter().copied().collect()));
    }
    let found = hosts.values().filter_map(|ranks| oversubscription(ranks));
    let found: Vec<_> = found.sorted_by_key(|oversubscription| oversubscription.ranks[0]).collect();
    let has_mpi = processes.iter().any(|(member, _)| member.is_rank());
    let Some(first) = found.first() else { return preempted(&summary::by_process(tables), has_mpi, is_range) };

    let is_part = first.ranks.len() < hosts.values().map(Vec::len).sum();
    Some(Warning::Cores(SharedCores::Oversubscribed {
        ranks: first.ranks.clone(),
        cores: first.cores,
        host: is_part.then(|| first.host.to_owned()),
        more_hosts: found.len() - 1,
    }))
}

/// Looks for a set of cores with more ranks than cores. It tries all the cores that the host's ranks may use, and then
/// each rank's own, since pinned ranks may share a few cores and leave the rest idle.
fn oversubscription<'a>(ranks: &[(&'a Member, BTreeSet<u32>)]) -> Option<Oversubscription<'a>> {
    let all: BTreeSet<u32> = ranks.iter().flat_map(|(_, cpus)| cpus).copied().collect();
    let confined = |cores: &BTreeSet<u32>| -> Vec<_> { ranks.iter().filter(|rank| rank.1.is_subset(cores)).collect() };
    let sets = [&all].into_iter().chain(ranks.iter().map(|(_, cpus)| cpus)).unique();
    let too_few = sets.filter(|cores| cores.len() < ranks.len() && confined(cores).len() > cores.len());
    let cores: BTreeSet<u32> = too_few.flatten().copied().collect();
    let ranks = confined(&cores);
    let host = &ranks.first()?.0.header.host;
    Some(Oversubscription { host, ranks: ranks.iter().map(|(member, _)| member.rank).collect(), cores: cores.len() })
}

/// Finds by the samples that cores were shared in other ways: with other jobs, or among a rank's own threads.
fn preempted(summaries: &[ProcessSummary], has_mpi: bool, is_range: bool) -> Option<Warning> {
    let (mut ranks, mut seconds, mut runnable_seconds) = (Vec::new(), 0.0, 0.0);
    for summary in summaries {
        let Some((sampled, cpu)) = summary.sampled.as_ref().zip(summary.cpu()) else { continue };
        let preempted = sampled.preempted.without_setup();
        let runnable = preempted + cpu.without_setup();
        if preempted >= PREEMPTED_SECONDS.max(PREEMPTED_SHARE * runnable) {
            ranks.push(summary.owner.rank);
            (seconds, runnable_seconds) = (seconds + preempted, runnable_seconds + runnable);
        }
    }
    let ranks = has_mpi.then_some(ranks);
    (seconds > 0.0).then_some(Warning::Cores(SharedCores::Preempted { ranks, seconds, runnable_seconds, is_range }))
}

/// Warns of a long time before the recording began, since no other time in the report includes it.
pub fn startup(tables: &UsageTables, run_seconds: f64) -> Option<Warning> {
    let least = STARTUP_SECONDS.max(STARTUP_SHARE * run_seconds);
    tables.startup_seconds().filter(|&seconds| seconds >= least).map(Warning::Startup)
}

/// Says what the counters and samples lack. Threads that were too brief to watch are not worth a warning, and nor is
/// what the user switched off.
pub fn omissions(processes: &[(&Member, &Usage)]) -> Vec<Warning> {
    let sum = |amount: fn(&Usage) -> u64| processes.iter().map(|(_, usage)| amount(usage)).fold(0, u64::saturating_add);
    let by_cause = |threads: fn(&Usage) -> &BTreeMap<Refusal, u64>| {
        let mut sums = BTreeMap::<Refusal, u64>::new();
        for (&cause, &count) in processes.iter().flat_map(|(_, usage)| threads(usage)) {
            let sum = sums.entry(cause).or_default();
            *sum = sum.saturating_add(count);
        }
        sums.into_iter().filter(|&(cause, count)| count > 0 && !matches!(cause, Refusal::Ended | Refusal::Off))
    };
    let has_samples = sum(|usage| usage.sampled_threads) > 0;
    let unsampled = by_cause(|usage| &usage.unsampled_threads)
        .map(|(cause, threads)| UsageGap::Unsampled { cause, threads: has_samples.then_some(threads) });
    // A cause for which a counter is refused as a whole is reported with that counter.
    let counters = || processes.iter().flat_map(|(_, usage)| &usage.counters);
    let uncounted = by_cause(|usage| &usage.uncounted_threads)
        .filter(|&(cause, _)| counters().all(|counter| counter.refusal != Some(cause)))
        .map(|(cause, threads)| UsageGap::Uncounted { cause, threads });
    let lost = Some(sum(|usage| usage.lost_records)).filter(|&lost| lost > 0).map(UsageGap::LostRecords);
    unsampled.chain(uncounted).chain(lost).map(Warning::Usage).collect()
}
