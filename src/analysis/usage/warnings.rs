//! Says when cores were shared, and what the counters and samples leave out.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_model::lists::name_ranks;
use ranktrace_model::usage::{Refusal, Usage};
use ranktrace_trace::Member;

use super::digest::{self, Digest};
use super::{Tables, refusal};
use crate::report::Warning;

/// A rank has lost a real part of its time once it was preempted for so long, and for such a share of it.
const PREEMPTED_SECONDS: f64 = 0.1;
const PREEMPTED_SHARE: f64 = 0.1;
/// Loading any program takes a while.
const STARTUP_SECONDS: f64 = 0.5;
const STARTUP_SHARE: f64 = 0.1;

/// Ranks of one host that outnumber the cores which they may run on.
struct Crowd<'a> {
    host: &'a str,
    ranks: Vec<u32>,
    cores: usize,
}

pub fn shared_cores(processes: &[(&Member, &Usage)], tables: &Tables, is_range: bool) -> Option<Warning> {
    let mut hosts = BTreeMap::<&str, Vec<(&Member, BTreeSet<u32>)>>::new();
    for &(member, usage) in processes.iter().filter(|(member, usage)| member.is_rank() && !usage.cpus.is_empty()) {
        hosts.entry(member.machine()).or_default().push((member, usage.cpus.iter().copied().collect()));
    }
    let crowds = hosts.values().filter_map(|ranks| crowd(ranks));
    let crowds: Vec<_> = crowds.sorted_by_key(|crowd| crowd.ranks[0]).collect();
    let has_mpi = processes.iter().any(|(member, _)| member.is_rank());
    let Some(first) = crowds.first() else { return preempted(&digest::by_process(tables), has_mpi, is_range) };

    let cores = if first.cores == 1 { "1 core".to_owned() } else { format!("{} cores", first.cores) };
    let mut text = format!("{} ranks shared {cores}", first.ranks.len());
    if first.ranks.len() < hosts.values().map(Vec::len).sum() {
        text += &format!(" on {} ({})", first.host, name_ranks(first.ranks.iter().copied()));
    }
    match crowds.len() - 1 {
        0 => {}
        1 => text += ", and so did ranks on 1 more host",
        more => text += &format!(", and so did ranks on {more} more hosts"),
    }
    text += ", so MPI times are inflated. Rerun with one core per rank.";
    Some(Warning::Cores(text))
}

/// Tries all the cores that the ranks may use, and then each rank's own, since pinned ranks may crowd some of them.
fn crowd<'a>(ranks: &[(&'a Member, BTreeSet<u32>)]) -> Option<Crowd<'a>> {
    let all: BTreeSet<u32> = ranks.iter().flat_map(|(_, cpus)| cpus).copied().collect();
    let confined = |cores: &BTreeSet<u32>| -> Vec<_> { ranks.iter().filter(|rank| rank.1.is_subset(cores)).collect() };
    let sets = [&all].into_iter().chain(ranks.iter().map(|(_, cpus)| cpus)).unique();
    let crowded = sets.filter(|cores| cores.len() < ranks.len() && confined(cores).len() > cores.len());
    let cores: BTreeSet<u32> = crowded.flatten().copied().collect();
    let ranks = confined(&cores);
    let host = &ranks.first()?.0.header.host;
    Some(Crowd { host, ranks: ranks.iter().map(|(member, _)| member.rank).collect(), cores: cores.len() })
}

/// Cores are also shared with other jobs, and among a rank's own threads.
fn preempted(ranks: &[Digest], has_mpi: bool, is_range: bool) -> Option<Warning> {
    let times = ranks.iter().filter_map(|rank| {
        let preempted = rank.sampled.as_ref()?.preempted.without_setup();
        let runnable = preempted + rank.cpu()?.without_setup();
        (preempted >= PREEMPTED_SECONDS.max(PREEMPTED_SHARE * runnable)).then_some((
            rank.owner.rank,
            preempted,
            runnable,
        ))
    });
    let times: Vec<_> = times.collect();
    let (preempted, runnable) = times.iter().map(|&(_, a, b)| (a, b)).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    let (who, what) = match has_mpi {
        true => (name_ranks(times.iter().map(|&(rank, ..)| rank)), "MPI times"),
        false => ("threads".to_owned(), "waits for locks and for each other"),
    };
    Some(Warning::Cores(format!(
        "Cores were shared: {}{who} waited {preempted:.2} s for one, {:.0}% of the time in which {} could have run, so \
         {what} are inflated. Rerun on idle hosts, with one core per thread.",
        if is_range { "over the whole run, " } else { "" },
        100.0 * preempted / runnable,
        if has_mpi && times.len() == 1 { "it" } else { "they" }
    )))
}

/// No other time in the report includes it.
pub fn startup(tables: &Tables, run_seconds: f64) -> Option<Warning> {
    let seconds =
        tables.startup_seconds().filter(|&seconds| seconds >= STARTUP_SECONDS.max(STARTUP_SHARE * run_seconds))?;
    Some(Warning::Run(format!(
        "The program ran for {seconds:.2} s before its first MPI call or thread. Recording starts there, so the times \
         here leave that out."
    )))
}

/// Threads that were too brief to watch are no news, and nor is what the user switched off.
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
    let threads = |count| if count == 1 { "1 thread".to_owned() } else { format!("{count} threads") };
    let mut texts = Vec::new();
    for (cause, count) in by_cause(|usage| &usage.unsampled_threads) {
        let whose =
            if sum(|usage| usage.sampled_threads) == 0 { String::new() } else { format!(" for {}", threads(count)) };
        texts.push(format!("Kernel times and hot spots are unavailable{whose}: {}", refusal::explain(cause)));
    }
    // A cause for which a counter is refused as a whole is told with that counter.
    let counters = || processes.iter().flat_map(|(_, usage)| &usage.counters);
    let is_new = |(cause, _): &(Refusal, u64)| counters().all(|counter| counter.refusal != Some(*cause));
    for (cause, count) in by_cause(|usage| &usage.uncounted_threads).filter(is_new) {
        texts.push(format!(
            "Counters other than task-clock and page-faults leave out {}: {}",
            threads(count),
            refusal::explain(cause)
        ));
    }
    let lost = sum(|usage| usage.lost_records);
    texts.extend((lost > 0).then(|| {
        format!(
            "Samples and context switches were lost ({lost}) because perf's buffers were full, so kernel times and \
             hot spots are too low. Threads switched or faulted faster than the recorder could read."
        )
    }));
    texts.into_iter().map(Warning::Usage).collect()
}
