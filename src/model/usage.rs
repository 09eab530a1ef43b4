//! What the hardware and the kernel did for a process, by thread and section. The flusher keeps it for the whole run,
//! past the timeline's end too, and writes it as notes, each of which replaces the one before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::files::FileCoverage;
use crate::ids::SiteId;
use crate::marks::LabelId;
use crate::memory::MemoryLimit;
use crate::stack::StackId;
use crate::sums::add;

/// A thread is sampled whenever it has run for this time. It is 2 ms times the square of the golden ratio, so that
/// neither it nor its small multiples keep step with the scheduler's tick or with a loop that is paced in milliseconds.
/// A thread that has run for long is sampled less often, and each of its samples then counts several times.
pub const SAMPLE_NS: u64 = 5_236_000;
/// One out of this number of page faults is recorded with its time.
pub const FAULTS_PER_SAMPLE: u64 = 16;

/// A part of a thread's time: one site's calls, or the computation between two sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Section {
    /// Inside a call. A run of failed polls counts for the site of its first.
    Call(SiteId),
    /// The computation between two calls. `None` is the thread's start, or its end or the time of the note.
    Between(Option<SiteId>, Option<SiteId>),
    /// Counted, but it is not known where: before the thread was watched, or with no samples to go by.
    Unknown,
    /// As `Between`, but in one of the program's regions and outside those inside it. `None` is also its boundary.
    Within(LabelId, Option<SiteId>, Option<SiteId>),
    /// The computation from a call, or the thread's start, to one of the program's outermost regions.
    Before(Option<SiteId>, LabelId),
}

impl Section {
    /// The computation between two calls, in the program's region if there is one.
    #[inline]
    pub fn between(within: Option<LabelId>, after: Option<SiteId>, before: Option<SiteId>) -> Self {
        within.map_or(Self::Between(after, before), |label| Self::Within(label, after, before))
    }

    /// The calls before and after it, if it is computation.
    pub fn bounds(self) -> Option<[Option<SiteId>; 2]> {
        match self {
            Self::Between(after, before) | Self::Within(_, after, before) => Some([after, before]),
            Self::Before(after, _) => Some([after, None]),
            Self::Call(_) | Self::Unknown => None,
        }
    }
}

/// Where a thread's computation lies. The flusher and the readers follow it alike, and so name the same sections.
#[derive(Clone, Copy, Debug, Default)]
pub struct SectionTracker {
    /// The thread's last call, unless it has since crossed a boundary and is in a region.
    pub after: Option<SiteId>,
    pub within: Option<LabelId>,
    /// Its last call before it crossed one.
    earlier: Option<SiteId>,
}

impl SectionTracker {
    /// The computation so far, if it ends in a call from this site.
    #[inline]
    pub fn until(&self, before: Option<SiteId>) -> Section {
        Section::between(self.within, self.after, before)
    }

    /// The thread comes to be in another of the program's regions, or in none. Returns the computation that ends.
    pub fn cross(&mut self, into: Option<LabelId>) -> Section {
        let ended = match (self.within, into) {
            (None, Some(label)) => Section::Before(self.after, label),
            _ => self.until(None),
        };
        let earlier = self.after.or(self.earlier);
        *self = Self { after: earlier.filter(|_| into.is_none()), within: into, earlier };
        ended
    }
}

/// Why a figure is unavailable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    /// `RANKTRACE_COUNTERS=none`.
    Off,
    /// `EACCES`: `perf_event_paranoid` is above 2, or a security module forbids it.
    Paranoid,
    /// `EPERM`: a seccomp filter, as a container's.
    Filtered,
    /// `ENOSYS`: the kernel has no perf events, or a sandbox says so.
    NoPerf,
    /// `ENOENT` and its kin: the processor, or the virtual machine, has no such counter.
    NoSuchEvent,
    /// The event happens only in the kernel, which takes `perf_event_paranoid` 1 or privilege to see.
    KernelOnly,
    /// The locked memory for the buffer would have come out of the program's.
    LockedMemory,
    Descriptors,
    /// The thread, or the process, ended within its first few milliseconds, before it was watched.
    Ended,
    /// The counter was opened, but others held the hardware all the time.
    NeverRan,
    Other {
        errno: i32,
    },
}

/// From `getrusage`, for the whole process: the flusher and MPI's own threads too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// From the process's start, which is before that of the recording, to the note. Good to 10 ms.
    pub real_ns: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub max_rss_bytes: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// As `perf list` has it. The two clocks count nanoseconds.
    pub name: String,
    /// If set, the counter has no figure at all: its counts are not zeros.
    pub refusal: Option<Refusal>,
    /// Whether what happened in the kernel is left out.
    pub user_only: bool,
    /// Whether the event had to share the hardware, so that its counts are scaled up from part of the time.
    pub scaled: bool,
    /// As the kernel gave them, summed over threads.
    pub raw: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// A cache for data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheLevel {
    L1,
    L2,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KernelGroup {
    /// Off the core, waiting for something, and then for a core.
    Blocked,
    /// Off the core, though it could have run.
    Preempted,
    PageFault,
    Syscall,
    Irq,
    Softirq,
    Scheduler,
    Exception,
    Signal,
    Socket,
    Tcp,
    Icmp,
    /// In the kernel, in none of the groups or with no way to tell.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelTime {
    /// The number of intervals off the core, or page faults; 0 for the other groups, which are only sampled.
    pub count: u64,
    /// Those of different groups do not overlap.
    pub own_ns: u64,
    /// With the groups that ran inside it.
    pub inclusive_ns: u64,
}

/// What one thread did in one section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Indexed as [`Usage::counters`]; it may be shorter.
    pub counts: Vec<u64>,
    pub kernel: BTreeMap<KernelGroup, KernelTime>,
    /// How often a sample found the thread in each stack, outside the kernel.
    pub samples: BTreeMap<StackId, u64>,
    /// Indexed as `counts`: how many of each hardware counter's own samples those rest on.
    pub counter_samples: Vec<u64>,
    /// Likewise: what the thread's own readings have added to each counter, with its enabled and its running time. They
    /// are [settled](Usage::settle_turns) before they are written.
    #[serde(skip)]
    pub turns: Vec<[u64; 3]>,
}

fn entry<T: Clone + Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize(list.len().max(index + 1), T::default());
    &mut list[index]
}

impl Tally {
    pub fn count(&mut self, counter: usize, amount: u64) {
        add(entry(&mut self.counts, counter), amount);
    }

    pub fn count_sampled(&mut self, counter: usize, amount: u64, samples: u64) {
        self.count(counter, amount);
        if samples != 0 {
            add(entry(&mut self.counter_samples, counter), samples);
        }
    }

    pub fn add_turns(&mut self, counter: usize, amounts: [u64; 3]) {
        entry(&mut self.turns, counter).iter_mut().zip(amounts).for_each(|(sum, amount)| add(sum, amount));
    }

    pub fn add_kernel(&mut self, group: KernelGroup, time: KernelTime) {
        let sum = self.kernel.entry(group).or_default();
        sum.count = sum.count.saturating_add(time.count);
        sum.own_ns = sum.own_ns.saturating_add(time.own_ns);
        sum.inclusive_ns = sum.inclusive_ns.saturating_add(time.inclusive_ns);
    }

    pub fn add(&mut self, other: &Self) {
        other.counts.iter().enumerate().for_each(|(counter, &amount)| self.count(counter, amount));
        other
            .counter_samples
            .iter()
            .enumerate()
            .for_each(|(counter, &samples)| self.count_sampled(counter, 0, samples));
        other.turns.iter().enumerate().for_each(|(counter, &amounts)| self.add_turns(counter, amounts));
        other.kernel.iter().for_each(|(&group, &time)| self.add_kernel(group, time));
        for (&frame, &samples) in &other.samples {
            let sum = self.samples.entry(frame).or_default();
            *sum = sum.saturating_add(samples);
        }
    }
}

/// The CPU time that recording has taken, beside that of the hooks' usual work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// That of the recorder's own threads.
    pub own_threads_ns: u64,
    /// What the program's threads spent on perf's events: their number, times the cost of one as measured in this
    /// process.
    pub events_ns: u64,
    /// What they spent on unwinding the paths of calls, and on beginning and ending to be recorded.
    pub slow_paths_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub resources: Resources,
    /// The cores that the process's threads may run on, or last could. In order.
    pub cpus: Vec<u32>,
    /// The smallest step of the clock that the hooks read.
    pub clock_resolution_ps: u64,
    pub counters: Vec<Counter>,
    /// Whether any count was read at a flush and shared out by samples, rather than read at the calls. In format 1
    /// those were samples of time, whatever the counter.
    pub apportioned: bool,
    /// The time that one sample stands for.
    pub sample_ns: u64,
    /// Whether time in the kernel was sorted into groups. If not, it is all [`KernelGroup::Other`], and page faults
    /// have a count but no time. It takes privilege, and enough kernel time to be worth reading the kernel's symbols.
    pub kernel_sorted: bool,
    /// Whether samples were taken in the kernel, so that privilege is not what keeps it unsorted.
    pub kernel_visible: bool,
    /// How many threads were sampled. With none, there are no kernel times and no hot spots, rather than zeros.
    pub sampled_threads: u64,
    /// How many were not, by cause.
    pub unsampled_threads: BTreeMap<Refusal, u64>,
    /// How many had no counters, by cause. Their `task-clock` and `page-faults` are known all the same.
    pub uncounted_threads: BTreeMap<Refusal, u64>,
    /// Samples and switches that found the buffer full.
    pub lost_records: u64,
    /// By the thread's number in the trace; `None` stands for the ended threads after the first
    /// [`Usage::MAX_THREADS`].
    pub tallies: BTreeMap<(Option<u32>, Section), Tally>,
    /// `None` in format 1.
    pub cost: Option<Cost>,
    /// The CPU time of the descendants that have ended and been waited for, whether or not they were recorded.
    pub children_cpu_ns: u64,
    /// The longest time between two samples of a thread, if it has grown. Such a sample counts several times.
    pub longest_period_ns: u64,
    /// How many threads switched so often that they were watched for only a part of the time. Their figures are scaled.
    pub throttled_threads: u64,
    /// The version of a Python in the process whose frames cannot be read.
    pub unknown_python: Option<[u8; 2]>,
    /// How many cores the host has, or 0 if that is not known.
    pub host_cpus: u32,
    /// `None` in format 1.
    pub memory_limit: Option<MemoryLimit>,
    /// `None` if file I/O was not recorded.
    pub files: Option<FileCoverage>,
    /// The hardware counts outside calls, by the stacks of their own samples. A stack starts with the start of a
    /// function.
    pub stack_counts: BTreeMap<StackId, Tally>,
    /// The cache that `cache-references` and `cache-misses` are of, if that is known.
    pub missed_cache: Option<CacheLevel>,
    /// It is 0 in format 1.
    pub page_bytes: u64,
}

impl Usage {
    pub const MAX_THREADS: u32 = 256;

    /// Turns the threads' own readings into counts. Where counters have taken turns, each section is scaled by its own
    /// times. One in which a counter never ran gets that counter's mean rate.
    pub fn settle_turns(&mut self) {
        for tally in self.tallies.values_mut() {
            for (index, (counter, [raw, enabled_ns, running_ns])) in
                self.counters.iter().zip(std::mem::take(&mut tally.turns)).enumerate()
            {
                let (count, ns) = if running_ns == 0 { (counter.raw, counter.running_ns) } else { (raw, running_ns) };
                let scaled =
                    (u128::from(count) * u128::from(enabled_ns)).checked_div(ns.into()).filter(|_| counter.scaled);
                tally.count(index, scaled.map_or(raw, |count| count as u64));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_section_is_scaled_by_its_own_turns() {
        let counter = Counter { scaled: true, raw: 310, enabled_ns: 250, running_ns: 100, ..Counter::default() };
        let mut usage = Usage { counters: vec![counter], ..Usage::default() };
        for (site, turns) in (0..).zip([[300, 100, 75], [10, 100, 25], [0, 50, 0]]) {
            usage.tallies.entry((Some(0), Section::Call(SiteId(site)))).or_default().add_turns(0, turns);
        }
        usage.settle_turns();
        assert_eq!(usage.tallies.values().map(|tally| tally.counts[0]).collect::<Vec<_>>(), [400, 40, 155]);
    }
}
