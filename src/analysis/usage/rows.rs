//! Turns one process's last checkpoint into rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::usage::{KernelGroup, Refusal, Section, Tally, Usage};
use ranktrace_model::{Stacks, seconds};
use ranktrace_symbols::{Instruction, Symbols};

use super::runtime::Runtime;
use super::{
    CounterRow, FunctionTime, HotspotRow, KernelRow, Owner, PlaceRow, ProcessRow, Sampling, StackCountRow, UsageTables,
};

use crate::place::{Phase, Place, named_stack};
use crate::process::ProcessProfile;
use crate::sums::{sum_by_key, total, totals_by_key};

/// Each tally with its thread and its place.
type Tallies<'a> = [(Option<u32>, Arc<Place>, &'a Tally)];

impl UsageTables {
    /// The caller owes the processes in the order of their ranks.
    pub fn of(profiles: &[&ProcessProfile], symbols: &mut Symbols) -> Self {
        let mut tables = Self::default();
        for &profile in profiles {
            // MPE records nothing of its processes but their calls.
            let Some(pid) = profile.who.pid else { continue };
            let owner =
                Owner { rank: profile.who.rank, pid, process: tables.processes.len(), of_child: profile.is_child };
            tables.processes.push(process_row(owner, profile));
            let Some(usage) = profile.usage() else { continue };
            let mut places = BTreeMap::new();
            let tallies = usage.tallies.iter().map(|(&(thread, section), tally)| {
                let section = profile.backoff.poll(section, &profile.sites).map_or(section, Section::Call);
                (thread, places.entry(section).or_insert_with(|| Arc::new(Place::of(section, profile))).clone(), tally)
            });
            let tallies = tallies.collect_vec();
            tables.add_counters(owner, usage, &tallies);
            tables.add_stack_counts(owner, usage, profile, symbols);
            tables.add_kernel_times(owner, usage, &tallies);
            tables.add_samples(owner, usage, &tallies, &profile.stacks, symbols);
        }
        tables
    }

    fn add_counters(&mut self, owner: Owner, usage: &Usage, tallies: &Tallies) {
        for (at, counter) in usage.counters.iter().enumerate() {
            let (name, unavailable) = (Arc::<str>::from(counter.name.as_str()), counter.refusal);
            let counted = unavailable.is_none();
            let [scaled, user_only, apportioned] =
                [counter.scaled, counter.user_only, usage.apportioned].map(|it| it && counted);
            let is_sampled = has_samples(usage, at);
            // Format 1 scaled all regions alike.
            let is_read = !apportioned && (!scaled || usage.cost.is_some());
            let is_attributed = counted && (is_read || is_sampled || (apportioned && name.ends_with("-clock")));
            let counts = tallies.iter().map(|(_, place, tally)| (place.region.clone(), count_and_samples(tally, at)));
            let mut sums = totals_by_key(counts.filter(|&(_, [count, _])| counted && count > 0));
            if sums.is_empty() {
                sums.insert(Arc::default(), [0; 2]);
            }
            self.counters.extend(sums.into_iter().map(|(region, [sum, samples])| {
                let (name, value, samples) = (name.clone(), counted.then_some(sum), is_sampled.then_some(samples));
                CounterRow {
                    owner,
                    region,
                    name,
                    value,
                    scaled,
                    user_only,
                    apportioned,
                    samples,
                    is_attributed,
                    unavailable,
                }
            }));
        }
    }

    fn add_stack_counts(&mut self, owner: Owner, usage: &Usage, profile: &ProcessProfile, symbols: &mut Symbols) {
        let sampled = usage.counters.iter().enumerate().filter(|&(at, _)| has_samples(usage, at));
        let sampled = sampled.map(|(at, counter)| (at, Arc::<str>::from(&*counter.name))).collect_vec();
        let in_calls = usage.tallies.iter().filter_map(|(&(_, section), tally)| match section {
            Section::Call(site) => profile.sites.get(site.0 as usize).map(|site| (Some(site.call), site.stack, tally)),
            _ => None,
        });
        let all = usage.stack_counts.iter().map(|(&stack, tally)| (None, stack, tally)).chain(in_calls);
        let (binaries, mut by_path) = (symbols.binaries(&profile.stacks), BTreeMap::<_, Tally>::new());
        for (call, stack, tally) in all.filter(|(.., tally)| !tally.counter_samples.is_empty()) {
            by_path.entry(named_stack(call, stack, &profile.stacks, &binaries, symbols)).or_default().add(tally);
        }
        self.stack_counts.extend(by_path.into_iter().map(|(path, tally)| {
            let [counts, samples] = [0, 1].map(|part| {
                sampled.iter().map(|(at, name)| (name.clone(), count_and_samples(&tally, *at)[part])).collect()
            });
            StackCountRow { owner, path, counts, samples }
        }));
    }

    fn add_kernel_times(&mut self, owner: Owner, usage: &Usage, tallies: &Tallies) {
        let times = tallies.iter().flat_map(|(thread, place, tally)| {
            tally
                .kernel
                .iter()
                .map(|(&group, it)| ((*thread, &place.region, group), [it.count, it.own_ns, it.inclusive_ns]))
        });
        for ((thread, region, group), [count, times @ ..]) in totals_by_key(times) {
            let counted = matches!(group, KernelGroup::Blocked | KernelGroup::Preempted | KernelGroup::PageFault);
            let timed = group != KernelGroup::PageFault || usage.kernel_sorted;
            let [seconds, inclusive_seconds] = times.map(|ns| timed.then(|| seconds(ns)));
            let (region, count) = (region.clone(), counted.then_some(count));
            self.kernel.push(KernelRow { owner, thread, region, group, count, seconds, inclusive_seconds });
        }
    }

    /// Adds the hot spots, and the time at each place.
    fn add_samples(&mut self, owner: Owner, usage: &Usage, tallies: &Tallies, stacks: &Stacks, symbols: &mut Symbols) {
        let (binaries, sampled) =
            (symbols.binaries(stacks), |count: u64| seconds(count.saturating_mul(usage.sample_ns)));
        let (mut by_line, mut computing, mut examples) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (thread, place, tally) in tallies {
            let mut by_function = Vec::new();
            for (&stack, &count) in tally.samples.iter().filter(|(_, count)| **count > 0) {
                let (Instruction { frame, inlined_into, file, in_hooks }, code) =
                    symbols.instruction(&binaries, stacks, stack);
                if place.phase() == Phase::Compute {
                    let lacking = code.filter(|_| frame.line.is_none());
                    computing.push((
                        lacking.map(|(binary, address)| (binary, *examples.entry(binary).or_insert(address))),
                        count as f64,
                    ));
                }
                by_function.push(((frame.name.clone(), inlined_into, file, in_hooks), [count]));
                by_line.push(((place.region.clone(), frame), [count]));
            }
            let functions =
                totals_by_key(by_function).into_iter().map(|((function, inlined_into, file, in_hooks), [count])| {
                    let runtime = file.and_then(|file| Some((Runtime::of_function(&file, &function)?, file)));
                    FunctionTime { function, inlined_into, runtime, in_hooks, seconds: sampled(count) }
                });
            let own = |group| tally.kernel.get(&group).map_or(0.0, |time| seconds(time.own_ns));
            let off_core = [KernelGroup::Blocked, KernelGroup::Preempted];
            let row = PlaceRow {
                owner,
                thread: *thread,
                place: place.clone(),
                functions: functions.collect(),
                kernel_seconds: tally
                    .kernel
                    .keys()
                    .filter(|group| !off_core.contains(group))
                    .map(|&group| own(group))
                    .sum(),
                blocked_seconds: own(KernelGroup::Blocked),
                preempted_seconds: own(KernelGroup::Preempted),
            };
            self.places.extend(Some(row).filter(|row| !owner.of_child && row.seconds() > 0.0));
        }
        // Samples fall in every library, but the user misses lines only where a real part of the computation is.
        let computing = sum_by_key(computing);
        let least = (computing.values().sum::<f64>() / 5.0).max(30.0);
        let missed = computing.into_iter().filter(|&(_, count)| count >= least).filter_map(|(binary, _)| binary);
        missed.for_each(|binary| symbols.miss_lines(binary));

        let hotspots = totals_by_key(by_line).into_iter().map(|((region, site), [count])| HotspotRow {
            owner,
            region,
            function: site.name.clone(),
            site,
            seconds: sampled(count),
        });
        self.hotspots.extend(hotspots.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)));
    }
}

fn count_and_samples(tally: &Tally, counter: usize) -> [u64; 2] {
    [&tally.counts, &tally.counter_samples].map(|list| list.get(counter).copied().unwrap_or(0))
}

fn has_samples(usage: &Usage, counter: usize) -> bool {
    usage.tallies.values().any(|tally| count_and_samples(tally, counter)[1] > 0)
}

fn process_row(owner: Owner, profile: &ProcessProfile) -> ProcessRow {
    let (usage, totals, (life, unknown)) = (profile.usage(), &profile.totals, profile.focused_ns());
    // In a range of time in which the process has no timeline, the totals are empty.
    let known = |count: u64| (unknown == 0 || unknown < life).then_some(count);
    // All zeros is a checkpoint for which the resources could not be read: every process has a resident size.
    let used = usage.map(|usage| usage.resources).filter(|used| *used != Default::default());
    let real_seconds = used.filter(|used| used.real_ns > 0).map(|used| seconds(used.real_ns));
    ProcessRow {
        owner,
        host: profile.who.host.clone(),
        real_seconds,
        startup_seconds: real_seconds.map(|real| (real - seconds(profile.elapsed_ns())).max(0.0)),
        user_seconds: used.map(|used| seconds(used.user_ns)),
        system_seconds: used.map(|used| seconds(used.system_ns)),
        cpu_ratio: used.zip(real_seconds).map(|(used, real)| (seconds(used.user_ns) + seconds(used.system_ns)) / real),
        max_rss_bytes: used.map(|used| used.max_rss_bytes),
        minor_faults: used.map(|used| used.minor_faults),
        major_faults: used.map(|used| used.major_faults),
        voluntary_switches: used.map(|used| used.voluntary_switches),
        involuntary_switches: used.map(|used| used.involuntary_switches),
        messages_sent: known(total(totals.pairs.values().map(|sent| sent.count))),
        bytes_sent: known(total(totals.pairs.values().map(|sent| sent.bytes))),
        messages_received: known(totals.receives.count),
        bytes_received: known(totals.receives.bytes),
        unseen_bytes_read: profile.unseen_bytes().map(|[read, _]| read),
        unseen_bytes_written: profile.unseen_bytes().map(|[_, written]| written),
        missed_cache: usage.and_then(|usage| usage.missed_cache),
        page_bytes: usage.map(|usage| usage.page_bytes).filter(|&bytes| bytes > 0).unwrap_or(4096),
        recorded_seconds: seconds(profile.elapsed_ns()),
        cost: usage.and_then(|usage| usage.cost),
        suspension: profile.suspension(),
        stalled_seconds: seconds(totals.stalled_ns),
        cpus: usage.map(|usage| usage.cpus.clone()).unwrap_or_default(),
        host_cpus: usage.map_or(0, |usage| usage.host_cpus),
        sampling: usage.filter(|usage| usage.sampled_threads > 0).map(|usage| Sampling {
            seconds: seconds(usage.sample_ns.max(usage.longest_period_ns)),
            kernel_sorted: usage.kernel_sorted,
            kernel_visible: usage.kernel_visible,
        }),
        is_perf_off: usage.is_some_and(|usage| usage.unsampled_threads.contains_key(&Refusal::Off)),
    }
}
