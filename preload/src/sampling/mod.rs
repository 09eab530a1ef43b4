//! Counters, kernel time and hot spots, by thread and section.
//!
//! The kernel's records carry the monotonic clock, so the flusher lays them beside each thread's calls as it collects
//! those, and keeps only sums. They therefore cost the hooks nothing, and go on past the timeline's size limit.

mod code;
mod watch;

use std::collections::BTreeSet;
use std::io::BufReader;

use ranktrace_collector::TimeScale;
use ranktrace_model::usage::{Counter, KernelGroup, KernelTime, Refusal, SAMPLE_NS, Section, Tally, Usage};
use ranktrace_model::{Frame, Note};
use ranktrace_perf::counters::Plan;
use ranktrace_perf::kernel;

use crate::runtime::recorder::Recorder;
use crate::runtime::{clock, resources};
use code::Code;

pub use watch::{Watch, Watching};

/// Reading the kernel's symbols takes about 0.1 s of CPU time, which is spent only to explain at least 0.2 s: 3% of a
/// run of 5 s or more, or a quarter of a shorter one. They are read in any case once `SORT_AT_LATEST` chains wait.
const SORT_FROM: u64 = 200_000_000 / SAMPLE_NS;
const LONG_RUN: u64 = 5_000_000_000 / SAMPLE_NS;
const SORT_AT_LATEST: u64 = 2000;
/// Past this number of sampled instructions, new ones are not told apart by section; past twice that, only by module.
const MAX_SPOTS: u64 = 50_000;

/// A thread, or `None` for several that are counted together, and a section of its time.
type Key = (Option<u32>, Section);

enum Sorting {
    /// Kernel samples count as `Other` for now. Their chains are kept, here for threads that have ended.
    Waiting(Vec<(Key, Vec<u64>)>),
    By(kernel::Map),
    Impossible,
}

/// What the watches of all threads share.
pub struct Observer {
    recorder: &'static Recorder,
    usage: Usage,
    pub code: Code,
    /// The cores that the threads which have ended could run on.
    cpus: BTreeSet<u32>,
    /// By counter: whether it has been seen counting, and whether it has been seen kept from it.
    ran: Vec<[bool; 2]>,
    sorting: Sorting,
    samples: u64,
    kernel_samples: u64,
    spots: u64,
    /// When the next note of the usage is due.
    due: i64,
}

impl Observer {
    pub fn new(recorder: &'static Recorder) -> Self {
        Self {
            recorder,
            usage: Usage { sample_ns: SAMPLE_NS, ..Usage::default() },
            code: Code::default(),
            cpus: BTreeSet::new(),
            ran: Vec::new(),
            sorting: Sorting::Waiting(Vec::new()),
            samples: 0,
            kernel_samples: 0,
            spots: 0,
            due: 0,
        }
    }

    fn plan(&mut self) -> &'static Plan {
        let plan = self.recorder.plan();
        let describe = |planned: &ranktrace_perf::counters::Planned| Counter {
            name: planned.name.clone(),
            refusal: planned.user_only.err(),
            user_only: planned.lacks_kernel(),
            ..Counter::default()
        };
        if self.usage.counters.is_empty() {
            self.usage.counters = plan.counters.iter().map(describe).collect();
            self.ran = vec![[false; 2]; plan.counters.len()];
        }
        plan
    }

    /// The counters whose figures go with each call for Jumpshot to show.
    fn shown(&self) -> impl Iterator<Item = usize> {
        let open = self.usage.counters.iter().enumerate().filter(|(_, counter)| counter.refusal.is_none());
        open.map(|(index, _)| index).take(4)
    }

    /// The format of those figures, in the 39 bytes that it may take.
    pub fn cargo_format(&mut self) -> String {
        let plan = self.plan();
        let format = |name: &dyn Fn(&str) -> String| {
            self.shown().map(|index| format!("{}=%l", name(&plan.counters[index].name))).collect::<Vec<_>>().join(" ")
        };
        let short = |name: &str| match name.split_once('-') {
            _ if name == "page-faults" => "faults".to_owned(),
            Some((first, _)) => format!("{first:.2}-{:.3}", name.rsplit('-').next().unwrap_or_default()),
            None => format!("{name:.6}"),
        };
        Some(format(&str::to_owned)).filter(|format| format.len() < 40).unwrap_or_else(|| format(&short))
    }

    fn tally(&mut self, key: Key) -> &mut Tally {
        self.usage.tallies.entry(key).or_default()
    }

    fn add_faults(&mut self, key: Key, count: u64) {
        self.tally(key).add_kernel(KernelGroup::PageFault, KernelTime { count, ..KernelTime::default() });
    }

    /// Moves all of one tally to another.
    fn relabel(&mut self, from: Key, to: Key) {
        if let Some(tally) = self.usage.tallies.remove(&from) {
            self.tally(to).add(&tally);
        }
    }

    fn user_sample(&mut self, mut key: Key, address: u64) {
        let (module, offset) = self.code.locate(address as usize);
        let offset = if self.spots > 2 * MAX_SPOTS { 0 } else { offset };
        let stack = self.code.stacks.intern(&[Frame::Native { module, offset }]);
        self.samples += 1;
        if !self.tally(key).samples.contains_key(&stack) {
            self.spots += 1;
            if self.spots > MAX_SPOTS {
                key = (None, Section::Unknown);
                self.spots -= u64::from(self.tally(key).samples.contains_key(&stack));
            }
        }
        *self.tally(key).samples.entry(stack).or_default() += 1;
    }

    /// Returns the chain if it is to be kept until the kernel's symbols have been read.
    fn kernel_sample(&mut self, key: Key, chain: Vec<u64>) -> Option<Vec<u64>> {
        self.samples += 1;
        self.kernel_samples += u64::from(!chain.is_empty());
        self.charge_kernel(key, &chain);
        Some(chain).filter(|chain| !chain.is_empty() && matches!(self.sorting, Sorting::Waiting(_)))
    }

    fn charge_kernel(&mut self, key: Key, chain: &[u64]) {
        let groups = if let Sorting::By(map) = &self.sorting { map.groups(chain) } else { Vec::new() };
        let other = groups.is_empty().then_some(KernelGroup::Other);
        for (depth, group) in groups.into_iter().chain(other).enumerate() {
            let own_ns = if depth == 0 { SAMPLE_NS } else { 0 };
            self.tally(key).add_kernel(group, KernelTime { count: 0, own_ns, inclusive_ns: SAMPLE_NS });
        }
    }

    /// Reads the kernel's symbols if that has become worth it, and sorts the samples so far.
    pub fn sort_kernel<'a>(&mut self, is_ending: bool, watches: impl Iterator<Item = &'a mut Watch>) {
        let worthwhile = self.kernel_samples >= SORT_FROM
            && if self.samples >= LONG_RUN {
                33 * self.kernel_samples >= self.samples
            } else {
                is_ending && 4 * self.kernel_samples >= self.samples
            };
        let Sorting::Waiting(waiting) = &mut self.sorting else { return };
        if !worthwhile && self.kernel_samples < SORT_AT_LATEST {
            return;
        }
        let waiting: Vec<_> = waiting.drain(..).chain(watches.flat_map(Watch::take_chains)).collect();
        let map = std::fs::File::open("/proc/kallsyms").ok().and_then(|file| kernel::Map::read(BufReader::new(file)));
        self.usage.kernel_sorted = map.is_some();
        self.sorting = map.map_or(Sorting::Impossible, Sorting::By);
        for (key, chain) in waiting {
            let groups = &mut self.tally(key).kernel;
            let own_ns = groups.remove(&KernelGroup::Other).map_or(0, |time| time.own_ns).saturating_sub(SAMPLE_NS);
            groups.extend(
                (own_ns != 0).then_some((KernelGroup::Other, KernelTime { count: 0, own_ns, inclusive_ns: own_ns })),
            );
            self.charge_kernel(key, &chain);
        }
    }

    pub fn is_due(&self, now: i64) -> bool {
        now >= self.due
    }

    /// The usage so far, as a stored note. These take at most 20 kB a second, and thin out as the run gets longer: a
    /// process that is killed loses the last second or sixteenth of these figures, and at most a fifth of a
    /// short life.
    pub fn usage_note<'a>(
        &mut self,
        scale: &TimeScale,
        started: u64,
        watches: impl Iterator<Item = &'a mut Watch>,
    ) -> Vec<u8> {
        let now = scale.now();
        let mut usage = Box::new(self.usage.clone());
        usage.resources = resources::of_process(started, now);
        let cpus: BTreeSet<u32> = watches.flat_map(Watch::cpus).copied().collect();
        usage.cpus = cpus.union(&self.cpus).copied().collect();
        usage.clock_resolution_ps = clock::resolution_ps(scale);
        for (counter, _) in usage.counters.iter_mut().zip(&self.ran).filter(|(_, ran)| **ran == [false, true]) {
            counter.refusal = Some(Refusal::NeverRan);
        }
        let bytes = ranktrace_formats::plain::store(&Note::Usage(usage));
        // A note's records take 16/9 of its bytes.
        self.due = now + (now / 16).max((now / 4).min(1_000_000_000)).max(bytes.len() as i64 * 90_000);
        bytes
    }
}
