//! The time account, and counters, kernel time and hot spots by thread and section.
//!
//! The kernel's records carry the monotonic clock, so the flusher lays them beside each thread's calls as it collects
//! those, and keeps only sums. They therefore cost the hooks nothing, and go on past the timeline's size limit.

mod account;
mod code;
mod counting;
mod intervals;
mod jit;
mod memory;
mod pacing;
mod pieces;
mod python;
mod sample_rate;
mod scheduler;
mod sleep;
mod sleeper;
mod stand_in;
mod switches;
mod throttle;
mod watch;

use std::collections::BTreeSet;
use std::io::BufReader;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ranktrace_collector::{Log, TimeScale};
use ranktrace_model::account::ThreadState;
use ranktrace_model::usage::{Cost, Counter, KernelGroup, KernelTime, Refusal, SAMPLE_NS, Section, Tally, Usage};
use ranktrace_model::{Note, StackId};
use ranktrace_perf::cost::Costs;
use ranktrace_perf::counters::Plan;
use ranktrace_perf::kernel;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::runtime::channel::Channel;
use crate::runtime::recorder::Recorder;
use crate::runtime::wiring::wiring;
use crate::runtime::{clock, resources};
use code::Code;
use counting::{Counted, Counts};
use intervals::Intervals;
use memory::MemoryGauge;
use sleeper::LOOK_NS;
use switches::Switches;

pub use watch::{Watch, Watching};

/// Reading the kernel's symbols takes about 0.1 s of CPU time, which is spent only to explain at least 0.2 s: 3% of a
/// run of 5 s or more, or a quarter of a shorter one. They are read in any case once `SORT_AT_LATEST` chains wait.
const SORT_FROM: u64 = 200_000_000 / SAMPLE_NS;
const LONG_RUN: u64 = 5_000_000_000 / SAMPLE_NS;
const SORT_AT_LATEST: u64 = 2000;
/// Past this number of sampled stacks, new ones are not told apart by section.
const MAX_SPOTS: u64 = 50_000;

/// A thread, or `None` for several that are counted together, and a section of its time.
type Key = (Option<u32>, Section);

enum Sorting {
    /// Kernel samples count as `Other` for now. Their chains are kept, here for threads that have ended.
    Waiting(Vec<(Key, Vec<u64>)>),
    By(kernel::Map),
    Impossible,
}

#[derive(Clone, Copy, Default)]
struct EventCounts {
    samples: u64,
    switches: u64,
}

/// What the watches of all threads share.
pub struct Observer {
    recorder: &'static Recorder,
    usage: Usage,
    pub code: Code,
    intervals: Intervals,
    counted: Counted,
    control: Switches,
    /// It must be read before intervals are written.
    pub memory: MemoryGauge,
    /// The tallies leave out the time before the hooks began to record.
    calls_began_ns: i64,
    /// The process's age when the recording began.
    earlier_ns: i64,

    events: EventCounts,
    /// What one sample and one switch cost, once that has been measured.
    costs: Option<Costs>,

    /// When the last look at sleeping threads was, and the earliest time for the next.
    looked: i64,
    look_due: i64,
    /// What the glances for the next look have cost.
    glance_ns: i64,
    /// The cores that the threads which have ended could run on.
    cpus: BTreeSet<u32>,

    sorting: Sorting,
    samples: u64,
    kernel_samples: u64,
    /// The kernel's ticks in all threads that ended without a sample.
    unsampled_ticks_ns: [u64; 2],
    spots: u64,
    /// When the next note of the usage is due, and the next readings for the timeline.
    due: i64,
    readings_due: i64,
}

impl Observer {
    pub fn new(recorder: &'static Recorder) -> Self {
        Self {
            recorder,
            usage: Usage { sample_ns: SAMPLE_NS, page_bytes: crate::arch::page() as u64, ..Usage::default() },
            code: Code::default(),
            intervals: Intervals::new(recorder.origin.ns, recorder.wall_origin_ns),
            counted: Counted::default(),
            control: Switches::default(),
            calls_began_ns: 0,
            earlier_ns: resources::age_ns() - (clock::monotonic_ns() - recorder.origin.ns),
            memory: MemoryGauge::default(),
            events: EventCounts::default(),
            costs: None,
            looked: recorder.origin.ns,
            look_due: 0,
            glance_ns: 0,
            cpus: BTreeSet::new(),

            sorting: Sorting::Waiting(Vec::new()),
            samples: 0,
            kernel_samples: 0,
            unsampled_ticks_ns: [0; 2],
            spots: 0,
            due: 0,
            readings_due: 0,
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
            (self.counted.recent, self.counted.ran) =
                (vec![0; plan.counters.len()], vec![[false; 2]; plan.counters.len()]);
            self.usage.missed_cache = plan.missed_cache;
        }
        plan
    }

    /// The counters whose figures go with each call for Jumpshot to show.
    fn shown(&self) -> impl Iterator<Item = usize> {
        let open = self.usage.counters.iter().enumerate().filter(|(_, counter)| counter.refusal.is_none());
        open.map(|(index, _)| index).take(4)
    }

    fn show(&self, counts: Counts) -> [u64; 4] {
        let mut shown = self.shown().map(|index| counts[index]);
        std::array::from_fn(|_| shown.next().unwrap_or(0))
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

    fn user_sample(&mut self, mut key: Key, stack: StackId, weight: u64) {
        self.samples += weight;
        if !self.tally(key).samples.contains_key(&stack) {
            self.spots += 1;
            if self.spots > MAX_SPOTS {
                key = (None, Section::Unknown);
                self.spots -= u64::from(self.tally(key).samples.contains_key(&stack));
            }
        }
        *self.tally(key).samples.entry(stack).or_default() += weight;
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

    /// `now` is on the monotonic clock. If the round `settles`, all that is known has to be written, and the interval
    /// ends.
    pub fn begin_round<'a>(&mut self, now: i64, settles: bool, watches: impl Iterator<Item = &'a mut Watch>) {
        if settles {
            self.intervals.cut(now);
        }
        self.code.refresh();
        if let Some(ns) = self.recorder.calls_began_ns().filter(|_| self.calls_began_ns == 0) {
            self.calls_began_ns = ns;
            watches.for_each(|watch| drop(watch.take_chains()));
            self.forget_time_before_calls();
        }
    }

    /// The tallies go with the calls, and so start when those do. Only counts are kept from before.
    fn forget_time_before_calls(&mut self) {
        for ((thread, _), Tally { counts, turns, mut kernel, .. }) in std::mem::take(&mut self.usage.tallies) {
            let faults = kernel.remove(&KernelGroup::PageFault).map(|time| time.count);
            faults.inspect(|&count| self.add_faults((thread, Section::Unknown), count));
            self.tally((thread, Section::Unknown)).add(&Tally { counts, turns, ..Tally::default() });
        }
        (self.samples, self.kernel_samples, self.spots) = (0, 0, 0);
    }

    /// Starts to watch a thread.
    pub fn watch(&mut self, thread: u32, channel: &'static Channel, now: i64) -> Watch {
        if channel.tid as u32 == std::process::id() {
            let (before_ns, cpu_ns) = (self.earlier_ns, channel.cpu_ns_before);
            let queued_ns = resources::queued_ns(channel.tid).min(before_ns - cpu_ns).max(0);
            let kernel_ns = (cpu_ns as f64 * resources::kernel_share()) as i64;
            let rest = (ThreadState::Unknown, before_ns - cpu_ns - queued_ns);
            self.intervals.add_beginning(
                thread,
                [
                    (ThreadState::Computing, cpu_ns - kernel_ns),
                    (ThreadState::System, kernel_ns),
                    (ThreadState::NoCore, queued_ns),
                    rest,
                ],
            );
            let mut watch = Watch::new(thread, channel, queued_ns, now);
            if thread == 0 {
                watch.begin_at(self.recorder.origin.ns);
            }
            return watch;
        }
        Watch::new(thread, channel, 0, now)
    }

    fn reads_python(&self) -> bool {
        self.code.python.as_ref().is_some_and(|threads| threads.python.interpreter.is_some())
    }

    fn count_unsampled(&mut self, refusal: Refusal) {
        *self.usage.unsampled_threads.entry(refusal).or_default() += 1;
    }

    fn switch_ns(&self) -> u64 {
        self.costs.unwrap_or_default().switch_ns
    }

    fn count_events(&mut self, samples: u64, switches: u64) {
        /// Fewer events than this cost less than measuring their cost does.
        const WORTH_MEASURING: u64 = 100;
        self.events = EventCounts { samples: self.events.samples + samples, switches: self.events.switches + switches };
        if self.costs.is_none() && self.events.samples + self.events.switches >= WORTH_MEASURING {
            self.costs = Some(Costs::measure(clock::monotonic_ns).unwrap_or_default());
        }
    }

    /// Waits for at most `ns`, or until the recorder's count of wake-ups is no longer `wakeups`. Meanwhile it reads the
    /// Python frames for each sample.
    pub fn wait<'a>(&mut self, wakeups: u32, ns: i64, watches: impl Iterator<Item = &'a mut Watch>) {
        /// A wait for samples cannot be woken by the program, so it looks this often whether it should have been.
        const STEP_NS: i64 = 10_000_000;
        let end = clock::monotonic_ns() + ns;
        let mut watches: Vec<_> = watches.filter(|watch| watch.python_alarm(&self.code).is_some()).collect();
        while let left @ 1.. = end - clock::monotonic_ns()
            && self.recorder.work.count() == wakeups
        {
            let alarms = watches.iter().map(|watch| watch.python_alarm(&self.code));
            let mut alarms: Vec<_> =
                alarms.map_while(|alarm| Some(PollFd::from_borrowed_fd(alarm?, PollFlags::IN))).collect();
            if alarms.is_empty()
                || rustix::event::poll(&mut alarms, Some(&Timespec { tv_sec: 0, tv_nsec: left.min(STEP_NS) })).is_err()
            {
                return self.recorder.work.wait(wakeups, Duration::from_nanos(left as u64));
            }
            let mut events = alarms.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
            // The descriptor of a thread that has ended would be ready for ever.
            watches.retain_mut(|watch| {
                let events = events.next().unwrap_or(PollFlags::HUP);
                (events == PollFlags::IN).then(|| watch.read_python(&mut self.code));
                PollFlags::IN.contains(events)
            });
        }
    }

    /// Must follow the placing of all records up to `now`, on the monotonic clock. Returns how soon to come back, if
    /// that matters.
    pub fn end_round<'a>(&mut self, now: i64, watches: impl Iterator<Item = &'a mut Watch>) -> Option<i64> {
        let mut watches: Vec<_> = watches.collect();
        self.control.forget();
        let costly_in = watches.iter_mut().filter_map(|watch| watch.bound_cost(self, now)).min();
        let look_in = self.look_at_sleepers(watches.iter_mut().map(|watch| &mut **watch));
        let border_in =
            watches.iter().any(|watch| watch.needs_borders()).then(|| self.intervals.border_after(now) - now);
        [costly_in, look_in, border_in].into_iter().flatten().min()
    }

    /// Closes the descriptors that belong to no watch.
    pub fn park(&mut self) {
        self.memory.park();
    }

    /// Must be the first thing that the flusher does when it wakes. If it has taken a thread's core, the other
    /// threads soon all wait for that one, and a later look would find them there too often.
    pub fn glance_at_sleepers<'a>(&mut self, watches: impl Iterator<Item = &'a mut Watch>) {
        let mut restless = watches.filter(|watch| watch.is_restless()).peekable();
        if restless.peek().is_some() && clock::monotonic_ns() >= self.look_due {
            let start = clock::read(libc::CLOCK_THREAD_CPUTIME_ID);
            restless.for_each(|watch| watch.glance(&mut self.code));
            self.glance_ns = clock::read(libc::CLOCK_THREAD_CPUTIME_ID) - start;
        }
    }

    /// Looks at the threads that may be asleep, if that is due. Returns how soon to come back, if that matters.
    fn look_at_sleepers<'a>(&mut self, watches: impl Iterator<Item = &'a mut Watch>) -> Option<i64> {
        /// Looking takes at most a two-hundredth of the time.
        const PART: i64 = 200;
        let now = clock::monotonic_ns();
        if now < self.look_due {
            return Some(self.look_due - now).filter(|_| { watches }.any(|watch| watch.is_restless()));
        }
        let (since_ns, is_off) = (now - std::mem::replace(&mut self.looked, now), self.control.is_off(now));
        let (mut restless, mut cpu_ns, read_cpu) = (0, None, || clock::read(libc::CLOCK_THREAD_CPUTIME_ID));
        for watch in watches {
            cpu_ns = cpu_ns.or_else(|| watch.wants_look().then(read_cpu));
            restless += i64::from(watch.look_if_asleep(since_ns, is_off, &mut self.code));
        }
        // The clock's low digits keep the looks out of step with the program's loop.
        let pause = LOOK_NS / 2 + now.wrapping_mul(7919).rem_euclid(LOOK_NS);
        let cost_ns = cpu_ns.map_or(0, |before| read_cpu() - before) + std::mem::take(&mut self.glance_ns);
        let cost_ns = cost_ns.min(5 * LOOK_NS / PART * (1 + restless));
        self.look_due = now + pause.max(PART * cost_ns);
        (restless != 0).then_some(self.look_due - now)
    }

    /// How many samples there have been. While that grows, the program has a thread.
    pub fn samples_taken(&self) -> u64 {
        self.events.samples
    }

    /// Writes the intervals that have ended by `now`, on the monotonic clock, and to which all threads have added their
    /// part.
    pub fn write_intervals<'a>(&mut self, now: i64, watches: impl Iterator<Item = &'a Watch>, log: &mut Log) {
        let accounted = watches.filter_map(Watch::accounted).fold(now, i64::min);
        while let Some(mut interval) = self.intervals.pop(accounted, &self.code.stacks) {
            interval.counts = self.counted.recent.iter_mut().map(std::mem::take).collect();
            (interval.rss_bytes, interval.mapped_bytes) = (self.memory.resident_bytes, self.memory.mapped_bytes);
            interval.private_bytes = self.memory.latest.map_or(0, |memory| memory.private_bytes);
            log.write_stacks(&self.code.stacks);
            log.encoder.note(0, 0, &Note::Interval(Box::new(interval)));
        }
    }

    /// Puts the threads' counts in the timeline, if that is due or the recording `ends`. They come less often as the
    /// run gets longer and as it has more threads, so a job of 12 hours has about 200 for each of eight.
    pub fn write_readings<'a>(
        &mut self,
        now: i64,
        ends: bool,
        watches: impl Iterator<Item = &'a mut Watch>,
        log: &mut Log,
    ) {
        const SHORTEST_NS: i64 = 90_000_000;
        if self.calls_began_ns != 0 && (now >= self.readings_due || ends) {
            let readings: Vec<_> = watches.filter_map(|watch| watch.tell_counts(self, now)).collect();
            readings.iter().for_each(|(thread, note)| log.show_readings(*thread, now, note));
            self.readings_due = now + (now / 16).max(SHORTEST_NS) * readings.len().div_ceil(8) as i64;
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
        own_threads_ns: u64,
        watches: impl Iterator<Item = &'a mut Watch>,
    ) -> Vec<u8> {
        let now = scale.now();
        let mut usage = Box::new(self.usage.clone());
        usage.settle_turns();
        (usage.resources, usage.children_cpu_ns) =
            (resources::of_process(self.earlier_ns.max(0) + now), resources::children_cpu_ns());
        let (Costs { sample_ns, switch_ns }, EventCounts { samples, switches }) =
            (self.costs.unwrap_or_default(), self.events);
        let (events_ns, slow_paths_ns) =
            (samples * sample_ns + switches * switch_ns, self.recorder.slow_paths_ns.load(Ordering::Relaxed));
        usage.cost = Some(Cost { own_threads_ns, events_ns, slow_paths_ns });
        let python = self.code.python.as_ref().map(|threads| &threads.python);
        usage.unknown_python = python.filter(|python| python.interpreter.is_none()).map(|python| python.version);
        let cpus: BTreeSet<u32> = watches.flat_map(Watch::cpus).copied().collect();
        usage.cpus = cpus.union(&self.cpus).copied().collect();
        usage.host_cpus = resources::host_cpus();
        usage.memory_limit = self.memory.latest.map(|memory| memory.limit);
        usage.files = wiring().probes.iter().find_map(|probe| probe.file_coverage());
        usage.clock_resolution_ps = clock::resolution_ps(scale);
        for (counter, _) in usage.counters.iter_mut().zip(&self.counted.ran).filter(|(_, ran)| **ran == [false, true]) {
            counter.refusal = Some(Refusal::NeverRan);
        }
        if !usage.counters.is_empty() {
            self.counted.make_up(self.recorder.plan(), &mut usage);
        }
        let bytes = ranktrace_formats::plain::store(&Note::Usage(usage));
        // A note's records take 16/9 of its bytes.
        self.due = now + (now / 16).max((now / 4).min(1_000_000_000)).max(bytes.len() as i64 * 90_000);
        bytes
    }
}
