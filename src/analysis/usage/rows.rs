//! Turns one process's last checkpoint into rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::usage::{KernelGroup, Refusal, Tally, Usage};
use ranktrace_model::{ModuleId, Site, Stacks, Totals, accumulate, seconds};
use ranktrace_symbols::{BinaryId, CallPath, Instruction, Symbols};
use ranktrace_trace::Participant;
use rustc_hash::FxHashMap;

use super::poll_backoff::PollBackoff;
use super::runtime::Runtime;
use super::{
    CounterRow, FunctionTime, HotspotRow, KernelRow, Owner, PlaceRow, ProcessRow, Sampling, Suspension, UsageTables,
};
use crate::place::{CodeRegion, Phase, Place};

/// What a process's trace holds.
pub struct Input<'a> {
    pub who: &'a Participant,
    pub is_child: bool,
    pub usage: Option<&'a Usage>,
    /// How long the process was recorded. Its last checkpoint lies within that time.
    pub recorded_ns: u64,
    pub totals: &'a Totals,
    /// False for a range of time in which the process has no timeline, so that the totals are empty.
    pub has_totals: bool,
    pub suspension: Option<Suspension>,
    pub sites: &'a [Site],
    pub paths: &'a [CallPath],
    /// The names of its labels.
    pub labels: &'a [Arc<str>],
    pub stacks: &'a Stacks,
}

/// A process's stacks, and the binary of each of its modules.
type Binaries<'a> = (&'a Stacks, FxHashMap<ModuleId, BinaryId>);
/// Each tally with its thread and its place.
type Tallies<'a> = [(Option<u32>, Arc<Place>, &'a Tally)];

impl UsageTables {
    /// Adds one process. The caller owes the processes in the order of their ranks.
    pub fn add(&mut self, input: &Input, symbols: &mut Symbols) {
        let (rank, pid) = (input.who.rank, input.who.pid.unwrap_or(0));
        let owner = Owner { rank, pid, process: self.processes.len(), of_child: input.is_child };
        self.processes.push(process_row(owner, input));
        let Some(usage) = input.usage else { return };
        let (mut places, backoff) = (BTreeMap::new(), PollBackoff::of(input.usage));
        let tallies = usage.tallies.iter().map(|(&(thread, region), tally)| {
            let region = backoff.poll(region, input.sites).map_or(region, ranktrace_model::usage::Region::Call);
            let place = || Arc::new(Place::of(region, input.sites, input.paths, input.labels));
            (thread, places.entry(region).or_insert_with(place).clone(), tally)
        });
        let tallies: Vec<_> = tallies.collect();
        self.counters.extend(counter_rows(owner, usage, &tallies));
        self.kernel.extend(kernel_rows(owner, usage, &tallies));
        let binaries = (input.stacks, symbols.binaries(input.stacks));
        self.hotspots.extend(hotspot_rows(owner, usage, &tallies, &binaries, symbols));
        if !input.is_child {
            self.places.extend(place_rows(owner, usage, &tallies, &binaries, symbols));
        }
    }
}

fn process_row(owner: Owner, input: &Input) -> ProcessRow {
    let mut sent = [0; 2];
    input.totals.pairs.values().for_each(|traffic| accumulate(&mut sent, [traffic.count, traffic.bytes]));
    // All zeros is a checkpoint for which the resources could not be read: every process has a resident size.
    let used = input.usage.map(|usage| usage.resources).filter(|used| *used != Default::default());
    let real_seconds = used.filter(|used| used.real_ns > 0).map(|used| seconds(used.real_ns));
    ProcessRow {
        owner,
        host: input.who.host.clone(),
        real_seconds,
        startup_seconds: real_seconds.map(|real| (real - seconds(input.recorded_ns)).max(0.0)),
        user_seconds: used.map(|used| seconds(used.user_ns)),
        system_seconds: used.map(|used| seconds(used.system_ns)),
        cpu_ratio: used.zip(real_seconds).map(|(used, real)| (seconds(used.user_ns) + seconds(used.system_ns)) / real),
        max_rss_bytes: used.map(|used| used.max_rss_bytes),
        minor_faults: used.map(|used| used.minor_faults),
        major_faults: used.map(|used| used.major_faults),
        voluntary_switches: used.map(|used| used.voluntary_switches),
        involuntary_switches: used.map(|used| used.involuntary_switches),
        messages_sent: input.has_totals.then_some(sent[0]),
        bytes_sent: input.has_totals.then_some(sent[1]),
        messages_received: input.has_totals.then_some(input.totals.receives.count),
        bytes_received: input.has_totals.then_some(input.totals.receives.bytes),
        recorded_seconds: seconds(input.recorded_ns),
        suspension: input.suspension,
        cpus: input.usage.map(|usage| usage.cpus.clone()).unwrap_or_default(),
        sampling: input.usage.filter(|usage| usage.sampled_threads > 0).map(|usage| Sampling {
            seconds: seconds(usage.sample_ns),
            kernel_sorted: usage.kernel_sorted,
            kernel_visible: usage.kernel_visible,
        }),
        is_perf_off: input.usage.is_some_and(|usage| usage.unsampled_threads.contains_key(&Refusal::Off)),
    }
}

fn counter_rows(owner: Owner, usage: &Usage, tallies: &Tallies) -> Vec<CounterRow> {
    let mut sums = vec![BTreeMap::<&Arc<CodeRegion>, u64>::new(); usage.counters.len()];
    for (_, place, tally) in tallies {
        for (sums, &count) in sums.iter_mut().zip(&tally.counts).filter(|(_, count)| **count > 0) {
            let sum = sums.entry(&place.region).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    let mut rows = Vec::new();
    for (counter, sums) in usage.counters.iter().zip(sums) {
        let (name, counted) = (Arc::<str>::from(counter.name.as_str()), counter.refusal.is_none());
        let row = |region, value| CounterRow {
            owner,
            region,
            name: name.clone(),
            value,
            scaled: counted && counter.scaled,
            user_only: counted && counter.user_only,
            apportioned: counted && usage.apportioned,
            unavailable: counter.refusal,
        };
        if counted && !sums.is_empty() {
            rows.extend(sums.into_iter().map(|(region, sum)| row(region.clone(), Some(sum))));
        } else {
            rows.push(row(Arc::default(), counted.then_some(0)));
        }
    }
    rows
}

fn kernel_rows(owner: Owner, usage: &Usage, tallies: &Tallies) -> Vec<KernelRow> {
    let mut sums = BTreeMap::<_, [u64; 3]>::new();
    for (thread, place, tally) in tallies {
        let region = &place.region;
        for (&group, time) in &tally.kernel {
            accumulate(sums.entry((*thread, region, group)).or_default(), [time.count, time.own_ns, time.inclusive_ns]);
        }
    }
    let rows = sums.into_iter().map(|((thread, region, group), [count, own_ns, inclusive_ns])| {
        let counted = matches!(group, KernelGroup::Blocked | KernelGroup::Preempted | KernelGroup::PageFault);
        let timed = group != KernelGroup::PageFault || usage.kernel_sorted;
        KernelRow {
            owner,
            thread,
            region: region.clone(),
            group,
            count: counted.then_some(count),
            seconds: timed.then(|| seconds(own_ns)),
            inclusive_seconds: timed.then(|| seconds(inclusive_ns)),
        }
    });
    rows.collect()
}

/// A tally's samples: each instruction's binary and address, and its number of samples.
fn samples(tally: &Tally, (stacks, binaries): &Binaries) -> impl Iterator<Item = (Option<BinaryId>, u64, u64)> {
    let samples = tally.samples.iter().filter(|(_, count)| **count > 0);
    samples.map(|(&stack, &count)| {
        let (module, offset) = stacks.instruction(stack);
        (binaries.get(&module).copied(), offset, count)
    })
}

fn hotspot_rows(
    owner: Owner,
    usage: &Usage,
    tallies: &Tallies,
    binaries: &Binaries,
    symbols: &mut Symbols,
) -> Vec<HotspotRow> {
    let mut sums = BTreeMap::<_, [u64; 1]>::new();
    let mut computing = BTreeMap::<Option<BinaryId>, f64>::new();
    for (_, place, tally) in tallies {
        for (binary, address, count) in samples(tally, binaries) {
            let site = symbols.instruction(binary, address).frame.clone();
            if place.phase() == Phase::Compute {
                *computing.entry(binary.filter(|_| site.line.is_none())).or_default() += count as f64;
            }
            accumulate(sums.entry((&place.region, site)).or_default(), [count]);
        }
    }
    // Samples fall in every library, but the user misses lines only where a real part of the computation is.
    let least = (computing.values().sum::<f64>() / 5.0).max(30.0);
    let missed = computing.into_iter().filter(|&(_, count)| count >= least).filter_map(|(binary, _)| binary);
    missed.for_each(|binary| symbols.miss_lines(binary));

    let rows = sums.into_iter().map(|((region, site), [count])| {
        let seconds = seconds(count.saturating_mul(usage.sample_ns));
        HotspotRow { owner, region: region.clone(), function: site.name.clone(), site, seconds }
    });
    rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

fn place_rows(
    owner: Owner,
    usage: &Usage,
    tallies: &Tallies,
    binaries: &Binaries,
    symbols: &mut Symbols,
) -> Vec<PlaceRow> {
    let rows = tallies.iter().map(|(thread, place, tally)| {
        let mut sums = BTreeMap::<_, [u64; 1]>::new();
        for (binary, address, count) in samples(tally, binaries) {
            let Instruction { frame, inlined_into, file, in_hooks } = symbols.instruction(binary, address).clone();
            accumulate(sums.entry((frame.name, inlined_into, file, in_hooks)).or_default(), [count]);
        }
        let functions = sums.into_iter().map(|((function, inlined_into, file, in_hooks), [count])| {
            let runtime = file.and_then(|file| Some((Runtime::of_function(&file, &function)?, file)));
            let seconds = seconds(count.saturating_mul(usage.sample_ns));
            FunctionTime { function, inlined_into, runtime, in_hooks, seconds }
        });
        let own = |group| tally.kernel.get(&group).map_or(0.0, |time| seconds(time.own_ns));
        let on_core =
            tally.kernel.keys().filter(|group| !matches!(group, KernelGroup::Blocked | KernelGroup::Preempted));
        PlaceRow {
            owner,
            thread: *thread,
            place: place.clone(),
            functions: functions.collect(),
            kernel_seconds: on_core.map(|&group| own(group)).sum(),
            blocked_seconds: own(KernelGroup::Blocked),
            preempted_seconds: own(KernelGroup::Preempted),
        }
    });
    rows.filter(|row| row.seconds() > 0.0).collect()
}
