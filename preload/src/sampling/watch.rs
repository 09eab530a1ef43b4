//! One thread's perf events, and the sections that their records fall in.

use std::os::fd::BorrowedFd;

use ranktrace_collector::CallObserver;
use ranktrace_model::account::{Sampled, ThreadState};
use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::{
    FAULTS_PER_SAMPLE, KernelGroup, KernelTime, Refusal, SAMPLE_NS, Section, SectionTracker, Usage,
};
use ranktrace_model::{SiteId, Stacks};
use ranktrace_perf::activity::{Activity, Fact};
use ranktrace_perf::sampler::{Record, Sampler, UserState};
use ranktrace_unwind::{Cursor, Reach, Sample};

use super::account::{Reading, ThreadAccount, nowhere};
use super::code::{Code, Location};
use super::counting::{Counts, Polled};
use super::python::PythonSamples;
use super::scheduler::SchedulerView;
use super::stand_in::{Placed, StandIns};
use super::throttle::{CHEAPER, Throttle};
use super::{Key, Observer, Sorting};
use crate::arch::PAGE;
use crate::runtime::channel::Channel;
use crate::runtime::resources::{self, Spent};
use crate::runtime::{address_space, clock, settings};

/// Opening a thread's events costs more than a thread that ends within this time is worth.
const INFANCY_NS: i64 = 5_000_000;

/// The shortest time between two looks at a thread's records.
const SOONEST_NS: i64 = 1_000_000;

/// A short run needs all the samples that it can get. After this many, which take 1.2 s, a thread's rate is halved, or quartered if
/// it runs Python, whose samples cost more.
const EARLY_SAMPLES: u64 = 240;

/// The samples that fell in a section since counts were last shared out.
struct Weight {
    section: Section,
    /// The number of samples of time on the core, and that of samples of page faults.
    samples: [u64; 2],
}

/// A thread's context switches since their cost was last charged.
#[derive(Default)]
struct Switches {
    all: u64,
    /// Those by which it gave way while it waited in a call. The kernel's work for them takes only the place of more waiting.
    yields: u64,
    /// The kernel's count of all, while there are no records.
    counted: u64,
    /// What a switch cost when there last were records.
    each_ns: u64,
}

/// The thread's own readings of its counters.
#[derive(Default)]
struct Metered {
    counts: Counts,
    /// What the last reading added.
    step: Counts,
}

pub struct Watch {
    thread: u32,
    channel: &'static Channel,
    /// When the flusher met the thread, and once its events are open, when it last looked at them.
    looked: i64,
    is_open: bool,
    sampler: Option<(Sampler, Activity<Location>)>,
    /// Whether each sample wakes the flusher, for it to read the thread's Python frames.
    wakes: bool,
    python: PythonSamples,
    throttle: Throttle,
    was_throttled: bool,
    switches: Switches,
    stand_ins: StandIns,
    samples: u64,
    account: ThreadAccount,
    scheduler: SchedulerView,
    /// The call that the thread was last known to be in, and whether that is a run of failed polls.
    call: Option<SiteId>,
    is_polling: bool,
    /// Whether the last look found it in the same sleep as the one before.
    is_still: bool,
    /// Whether the flusher had a sampler and counters for the thread when the recording was parked.
    parked: [bool; 2],
    /// `Err` once it is clear that the flusher cannot count this thread.
    polled: Option<Result<Box<Polled>, Refusal>>,
    metered: Option<Box<Metered>>,
    tracker: SectionTracker,
    /// Whether the computation since its latest call or boundary has a tally, which has yet to learn its end.
    is_between: bool,
    cpus: Vec<u32>,
    weights: Vec<Weight>,
    chains: Vec<(Section, Vec<u64>)>,
}

impl Watch {
    /// `queued_ns` is the thread's time in the run queue that has been accounted for already.
    pub(super) fn new(thread: u32, channel: &'static Channel, queued_ns: i64, now: i64) -> Self {
        Self {
            thread,
            channel,
            looked: now,
            is_open: false,
            sampler: None,
            wakes: false,
            python: PythonSamples::default(),
            throttle: Throttle::new(clock::monotonic_ns()),
            was_throttled: false,
            switches: Switches::default(),
            stand_ins: StandIns::default(),
            samples: 0,
            account: ThreadAccount::new(thread, Reading { ns: 0, cpu_ns: channel.cpu_ns_before, queued_ns }),
            scheduler: SchedulerView::default(),
            call: None,
            is_polling: false,
            is_still: false,
            parked: [false; 2],
            polled: None,
            metered: None,
            tracker: SectionTracker::default(),
            is_between: false,
            cpus: Vec::new(),
            weights: Vec::new(),
            chains: Vec::new(),
        }
    }

    /// The cores that the thread may run on now, or could when last asked. MPI visits them all while it starts, so
    /// earlier answers do not count.
    pub(super) fn cpus(&mut self) -> &[u32] {
        if !self.channel.is_closed() {
            self.cpus = resources::cpus(self.channel.tid).collect();
        }
        &self.cpus
    }

    fn is_sampled(&self) -> bool {
        self.sampler.is_some() || self.throttle.is_paused()
    }

    fn key(&self, section: Section) -> Key {
        (Some(self.thread), section)
    }

    /// The section of the call that the thread is in, or else that of its computation.
    fn section(&mut self, call: Option<SiteId>) -> Section {
        self.is_between |= call.is_none();
        call.map_or(self.tracker.until(None), Section::Call)
    }

    /// Takes in the kernel's records, and if `counting`, the counters. All times are since `origin_ns`. Returns how
    /// soon to come back, if that is sooner than usual.
    pub fn look(&mut self, observer: &mut Observer, origin_ns: i64, now: i64, counting: bool) -> Option<i64> {
        self.account.find_border(&mut observer.intervals);
        let infancy_ns = Some(self.looked + INFANCY_NS - now).filter(|&left| !self.is_open && left > 0);
        if !self.is_open && infancy_ns.is_none() {
            self.open(observer);
        } else if !self.wakes && self.sampler.is_some() && observer.reads_python() {
            // The program has loaded Python since the sampler was opened.
            self.close_sampler();
            self.open_sampler(observer, true).unwrap_or_else(|refusal| observer.count_unsampled(refusal));
        }
        let back_in = infancy_ns.or_else(|| self.take_records(observer, origin_ns, now));
        let is_at_stop = self.account.accounted().is_some() && self.account.next_stop() <= clock::monotonic_ns();
        if is_at_stop {
            self.scheduler.read(self.channel, clock::monotonic_ns(), !self.is_sampled(), &mut self.account);
        }
        if (counting || is_at_stop) && self.is_open {
            self.read_counters(observer);
        }
        back_in
    }

    fn take_records(&mut self, observer: &mut Observer, origin_ns: i64, now: i64) -> Option<i64> {
        if self.throttle.is_paused() && !self.channel.is_closed() {
            for placed in self.stand_ins.take(origin_ns + now) {
                if !matches!(placed.section, Section::Call(_)) {
                    self.account_for_sample(&placed.fact, placed.weight, None);
                }
                self.tally(observer, placed);
            }
        }
        let (sampler, activity) = self.sampler.as_mut()?;
        let period = if observer.code.python.as_ref().is_some_and(|it| it.has(self.channel.pthread)) { 4 } else { 2 }
            * SAMPLE_NS;
        if self.samples >= EARLY_SAMPLES
            && self.throttle.is_calm()
            && activity.period == SAMPLE_NS as i64
            && sampler.set_period(period)
        {
            activity.period = period as i64;
        }
        let locate = |UserState { ns, frame_pointer, stack_pointer, instruction, stack }: UserState| {
            let registers = Cursor {
                address: instruction,
                stack_pointer,
                frame_pointer: Some(frame_pointer),
                is_interrupted: true,
            };
            observer.code.locate(&Sample { registers, copy: stack, is_still: false }, self.python.for_sample(ns))
        };
        let (mut samples, mut switches, mut last_ns) = (0, 0, None);
        let percent = sampler.drain(locate, |record| {
            match record {
                Record::Lost(_) => self.account.set_recorded_from(origin_ns + now),
                Record::SwitchedIn(ns) => (switches, last_ns) = (switches + 1, Some(ns)),
                Record::User(..) | Record::Kernel(..) => samples += 1,
                _ => {}
            }
            activity.take(record)
        });
        // No record tells of a thread's end, so one that has ended would seem to run on.
        if !self.channel.is_closed() {
            activity.advance(origin_ns + now);
        }
        observer.usage.lost_records += std::mem::take(&mut activity.lost_records);
        let since = now - std::mem::replace(&mut self.looked, now);
        // The switches that found the buffer full have cost as much as the others.
        let recorded_ns = last_ns.filter(|_| percent >= 90).map_or(since, |ns| ns - (origin_ns + now - since));
        let switches = switches * since.max(1) as u64 / recorded_ns.clamp(1, since.max(1)) as u64;
        observer.count_events(samples, switches);
        self.switches.all += switches;
        // Aim for a buffer that is a third full.
        let full_in = (percent > 0).then(|| since * 33 / percent as i64);
        // A new thread soon shows whether it switches often.
        let young_in = (self.samples < 4 && switches > 0).then_some(4 * since);
        full_in.into_iter().chain(young_in).min().map(|ns| ns.max(SOONEST_NS))
    }

    /// Closes or opens the thread's events, as the cost of its context switches demands. The records up to `now`, on the
    /// monotonic clock, must have been placed. Returns how soon to come back, if that matters.
    pub(super) fn bound_cost(&mut self, observer: &mut Observer, now: i64) -> Option<i64> {
        (self.is_sampled() && !self.channel.is_closed()).then_some(())?;
        let (was_paused, Switches { all, yields, counted, each_ns }) = (self.throttle.is_paused(), &mut self.switches);
        let (mut all, yields) = (std::mem::take(all), std::mem::take(yields));
        if was_paused {
            let before = std::mem::replace(counted, resources::time_slices(self.channel.tid));
            all = counted.saturating_sub(before);
            observer.count_events(0, if self.throttle.lingers(now) { all / CHEAPER } else { 0 });
        } else if all != 0 {
            *each_ns = observer.switch_ns() * (all.saturating_sub(yields) + yields.min(all) / CHEAPER) / all;
        }
        let lasts_ns = self.throttle.charge(now, (all * *each_ns) as i64);
        match [was_paused, self.throttle.is_paused()] {
            [false, true] => {
                *counted = resources::time_slices(self.channel.tid);
                observer.usage.throttled_threads += u64::from(!std::mem::replace(&mut self.was_throttled, true));
                self.stand_ins.pause(now);
                self.close_sampler();
                self.switch_counters(observer, false);
            }
            [true, false] => {
                self.switch_counters(observer, true);
                let runnable = Spent::by_thread(self.channel.tid).is_some_and(|(_, runnable)| runnable);
                self.open_sampler(observer, runnable).unwrap_or_else(|refusal| observer.count_unsampled(refusal));
                return Some(SOONEST_NS);
            }
            _ if self.throttle.is_calm() && !was_paused => self.stand_ins.begin(now),
            _ => {}
        }
        lasts_ns.map(|ns| ns.max(SOONEST_NS))
    }

    fn switch_counters(&mut self, observer: &mut Observer, on: bool) {
        let (plan, Some(Ok(polled))) = (observer.plan(), &mut self.polled) else { return };
        // The id of a thread that has ended may be another thread's by now.
        let seen = Spent::by_thread(self.channel.tid).filter(|_| !self.channel.is_closed());
        if let Some(spent) = seen.map(|(spent, _)| spent).or_else(|| self.channel.spent()) {
            polled.bridge(spent, plan, &mut observer.usage);
            polled.read(&mut observer.usage, &mut observer.counted);
            if on { polled.resume(plan, self.channel.tid) } else { polled.pause(spent) }
        }
    }

    /// Whether the account needs the scheduler's sums right at each border, for want of records.
    pub(super) fn needs_borders(&self) -> bool {
        self.sampler.is_none() && !self.is_still
    }

    /// The descriptor that tells of a sample whose Python frames should be read.
    pub(super) fn python_alarm(&self, code: &Code) -> Option<BorrowedFd<'_>> {
        let runs_python = code.python.as_ref()?.has(self.channel.pthread) && !self.channel.is_closed();
        self.sampler.as_ref().filter(|_| self.wakes && runs_python).map(|(sampler, _)| sampler.descriptor())
    }

    pub(super) fn read_python(&mut self, code: &mut Code) {
        self.python.add(code.python_stack(self.channel.pthread));
    }

    /// Up to where the thread is accounted for. `None` if it holds no interval back.
    pub(super) fn accounted(&self) -> Option<i64> {
        self.account.accounted()
    }

    /// Whether the thread sleeps on and off, so that it takes many looks to tell where.
    pub(super) fn is_restless(&self) -> bool {
        self.account.needs_looks() && !self.is_still
    }

    /// Returns whether the thread [is restless](Self::is_restless).
    pub(super) fn look_if_asleep(&mut self, since_ns: i64, code: &mut Code) -> bool {
        // With records of its context switches, only the thread's sleep outside calls needs looking into.
        let is_known = self.sampler.as_ref().is_some_and(|(_, activity)| activity.is_runnable() || self.call.is_some());
        self.is_still = !is_known
            && self.is_open
            && !self.channel.is_closed()
            && self.scheduler.look(self.channel, self.call.is_some(), since_ns, code, &mut self.account);
        self.is_restless()
    }

    fn open(&mut self, observer: &mut Observer) {
        self.is_open = true;
        self.cpus();
        observer.plan();
        let (spent, runnable) = self.start_counting(observer, !settings::get().counters.is_off);
        let sampling = match runnable {
            _ if settings::get().counters.is_off => Err(Refusal::Off),
            None => Err(Refusal::Ended),
            Some(runnable) => self.open_sampler(observer, runnable),
        };
        match sampling {
            Ok(()) => {
                observer.usage.sampled_threads += 1;
                self.add_early_faults(observer, spent);
            }
            Err(refusal) => observer.count_unsampled(refusal),
        }
    }

    fn open_sampler(&mut self, observer: &mut Observer, runnable: bool) -> Result<(), Refusal> {
        /// A buffer takes at most a sixteenth of the spare address space.
        const PART: usize = 16;
        let affordable = (address_space::spare() / PART / PAGE).checked_ilog2().ok_or(Refusal::LockedMemory)?;
        let pages = Sampler::pages_for(self.thread).min(1 << affordable);
        self.wakes = observer.reads_python();
        let sampler = match Sampler::open(self.channel.tid, pages, self.wakes) {
            Err(Refusal::LockedMemory) => Sampler::open(self.channel.tid, pages.min(2), self.wakes),
            sampler => sampler,
        }?;
        address_space::count(sampler.bytes());
        observer.usage.kernel_visible |= sampler.layout.sees_kernel;
        let now = clock::monotonic_ns();
        let activity = Activity::new(now, runnable, sampler.layout.sees_kernel);
        self.account.set_recorded_from(now);
        self.stand_ins.begin(now);
        self.sampler = Some((sampler, activity));
        Ok(())
    }

    /// Returns whether there was a sampler to close.
    fn close_sampler(&mut self) -> bool {
        self.account.set_recorded_from(i64::MAX);
        self.sampler.take().inspect(|(sampler, _)| address_space::uncount(sampler.bytes())).is_some()
    }

    /// Closes the thread's events, whose counts must have been shared out.
    pub fn park(&mut self) {
        self.parked = [self.close_sampler(), self.polled.take_if(|polled| polled.is_ok()).is_some()];
    }

    pub fn resume(&mut self, observer: &mut Observer) {
        let [had_sampler, had_counters] = self.parked;
        if had_counters {
            self.open_counters(observer);
        }
        if had_sampler && let Err(refusal) = self.open_sampler(observer, true) {
            observer.count_unsampled(refusal);
        }
    }

    /// Counts what the thread has spent so far, and if `going_on`, opens its counters unless it reads its own.
    /// Returns what it has spent, and whether the thread is runnable, or `None` if it has ended.
    fn start_counting(&mut self, observer: &mut Observer, going_on: bool) -> (Spent, Option<bool>) {
        let plan = observer.plan();
        let told = self.channel.spent();
        if told.is_none() && going_on {
            self.open_counters(observer);
        }
        // The id of a thread that has ended may be another thread's by now.
        let seen = Spent::by_thread(self.channel.tid).filter(|_| !self.channel.is_closed());
        let spent = told.or(seen.map(|(spent, _)| spent)).or_else(|| self.channel.spent()).unwrap_or_default();
        for (index, counter) in plan.counters.iter().enumerate().filter(|(_, counter)| counter.user_only.is_ok()) {
            if let Some(count @ 1..) = spent.of(counter.config) {
                observer.counted.recent[index] += count;
                observer.tally(self.key(Section::Unknown)).count(index, count);
            }
        }
        (spent, seen.map(|(_, runnable)| runnable))
    }

    /// Adds the page faults that the thread had before any could be sampled.
    fn add_early_faults(&self, observer: &mut Observer, spent: Spent) {
        let count = spent.minor_faults + spent.major_faults;
        if count != 0 && observer.usage.sampled_threads != 0 {
            observer.add_faults(self.key(Section::Unknown), count);
        }
    }

    fn open_counters(&mut self, observer: &mut Observer) {
        self.polled = Some(Polled::open(observer.plan(), self.channel.tid));
    }

    fn read_counters(&mut self, observer: &mut Observer) {
        if self.polled.is_none() && self.channel.meter_failed.get() != 0 {
            self.open_counters(observer);
        }
        if self.throttle.is_paused() {
            self.switch_counters(observer, false);
        } else if let Some(Ok(polled)) = &mut self.polled {
            polled.read(&mut observer.usage, &mut observer.counted);
        }
    }

    /// Places the records before `until`, on the monotonic clock, in the `call` or else in the computation.
    fn catch_up(&mut self, observer: &mut Observer, until: i64, call: Option<SiteId>) {
        while let Some((_, activity)) = &mut self.sampler
            && activity.facts.front().is_some_and(|&(ns, _)| ns < until)
            && let Some((time, fact)) = activity.facts.pop_front()
        {
            self.account.advance(time, call, &mut observer.intervals);
            let weight =
                if matches!(fact, Fact::User(_) | Fact::Kernel(..)) { activity.period as u64 / SAMPLE_NS } else { 1 };
            self.account_for_sample(&fact, weight, call);
            if let Fact::Off { ns, preempted, starts } = fact {
                self.switches.yields += u64::from(starts && preempted && call.is_some());
                self.account.leave_core(time..time + ns as i64, preempted, starts, call);
                if self.channel.was_in_flush_wait(time) {
                    self.account.hold_up(if call.is_none() && !preempted { ns } else { 0 });
                    continue;
                }
            }
            let placed = Placed { ns: time, section: self.section(call), fact, weight };
            self.stand_ins.keep(placed.clone());
            self.tally(observer, placed);
        }
        self.account.advance(until, call, &mut observer.intervals);
        self.call = call;
    }

    fn tally(&mut self, observer: &mut Observer, Placed { ns, section, fact, weight }: Placed) {
        let key = self.key(section);
        let samples = match fact {
            Fact::Faults => {
                observer.add_faults(key, weight * FAULTS_PER_SAMPLE);
                [0, weight]
            }
            _ if ns < observer.calls_began_ns => return,
            Fact::User(location) => {
                observer.user_sample(key, location.stack, weight);
                [weight, 0]
            }
            Fact::Kernel(chain, _) => {
                let kept = (0..weight).filter_map(|_| observer.kernel_sample(key, chain.clone()));
                self.chains.extend(kept.map(|chain| (section, chain)));
                [weight, 0]
            }
            Fact::Off { ns, preempted, starts } => {
                let (count, ns) = (weight * u64::from(starts), weight * ns);
                let group = if preempted { KernelGroup::Preempted } else { KernelGroup::Blocked };
                return observer.tally(key).add_kernel(group, KernelTime { count, own_ns: ns, inclusive_ns: ns });
            }
        };
        match self.weights.last_mut() {
            Some(last) if last.section == section => {
                last.samples = [0, 1].map(|kind| last.samples[kind] + samples[kind])
            }
            _ => self.weights.push(Weight { section, samples }),
        }
    }

    fn account_for_sample(&mut self, fact: &Fact<Location>, weight: u64, call: Option<SiteId>) {
        let (state, location) = match *fact {
            Fact::User(location) => (ThreadState::Computing, Some(location)),
            Fact::Kernel(_, location) => (ThreadState::System, location),
            Fact::Faults | Fact::Off { .. } => return,
        };
        self.samples += 1;
        let is_between_polls =
            self.is_polling && location.is_some_and(|it| it.reach != Reach::Partial && !it.is_in_hook);
        if let Some(site) = call.filter(|_| self.is_polling) {
            self.account.add_poll_sample(site, is_between_polls);
        }
        let place = location.map_or(nowhere(state), |Location { stack, function, reach, is_ours, .. }| {
            let state = if is_ours { ThreadState::Tracer } else { state };
            (Sampled { state, is_on_core: true, stack, is_inferred: reach == Reach::Inferred }, function)
        });
        if call.is_none() || is_between_polls {
            self.account.add_sample(place, weight);
        }
    }

    /// Gives the computation that a call or a region's boundary has just ended its final section.
    fn close(&mut self, observer: &mut Observer, open: Section, closed: Section) {
        if std::mem::take(&mut self.is_between) && open != closed {
            observer.relabel(self.key(open), self.key(closed));
            self.stand_ins.relabel(open, closed);
            let weights =
                self.weights.iter_mut().rev().map(|weight| &mut weight.section).take_while(|section| **section == open);
            let chains =
                self.chains.iter_mut().rev().map(|(section, _)| section).take_while(|section| **section == open);
            weights.chain(chains).for_each(|section| *section = closed);
        }
    }

    /// Takes the thread's own reading of the counters from `first` on.
    fn take_reading(
        &mut self,
        observer: &mut Observer,
        call: Option<SiteId>,
        first: usize,
        scaled: u32,
        counts: [u64; 3],
    ) {
        let section = self.section(call);
        let (key, known) = (self.key(section), observer.plan().counters.len());
        let metered = self.metered.get_or_insert_default();
        for (index, count) in (first..known).zip(counts) {
            let is_scaled = scaled >> (index - first) & 1 != 0;
            observer.usage.counters[index].scaled |= is_scaled;
            observer.counted.ran[index][usize::from(count == u64::MAX)] |= is_scaled || count != u64::MAX;
            if count != u64::MAX {
                metered.step[index] = count.saturating_sub(metered.counts[index]);
                metered.counts[index] += metered.step[index];
                observer.counted.recent[index] += metered.step[index];
                observer.tally(key).count(index, metered.step[index]);
            }
        }
    }

    /// Shares what the flusher has counted among the sections, by their samples. A count with none waits for some,
    /// unless it must `settle`: then it goes to the `call` that the thread is in, or else to its computation.
    pub fn share_counts(&mut self, observer: &mut Observer, settle: bool, call: Option<SiteId>) {
        let weights = std::mem::take(&mut self.weights);
        let Some(Ok(mut polled)) = self.polled.take_if(|polled| polled.is_ok()) else { return };
        for (index, counter) in observer.plan().counters.iter().enumerate() {
            let kind = usize::from(counter.config.is_faults());
            let mut left = polled.counts[index] - polled.shared[index];
            let mut samples: u64 = weights.iter().map(|weight| weight.samples[kind]).sum();
            observer.usage.apportioned |= left != 0;
            for weight in weights.iter().filter(|weight| weight.samples[kind] != 0) {
                let share = (u128::from(left) * u128::from(weight.samples[kind]) / u128::from(samples)) as u64;
                observer.tally(self.key(weight.section)).count(index, share);
                (left, samples) = (left - share, samples - weight.samples[kind]);
            }
            if left != 0 && (settle || !self.is_sampled()) {
                let section = if self.is_sampled() { self.section(call) } else { Section::Unknown };
                observer.tally(self.key(section)).count(index, std::mem::take(&mut left));
            }
            polled.shared[index] = polled.counts[index] - left;
        }
        self.polled = Some(Ok(polled));
    }

    pub(super) fn take_chains(&mut self) -> Vec<(Key, Vec<u64>)> {
        self.chains.drain(..).map(|(section, chain)| ((Some(self.thread), section), chain)).collect()
    }

    /// Takes the last figures, and closes the events.
    fn finish(&mut self, observer: &mut Observer, call: Option<SiteId>) {
        observer.cpus.extend(self.cpus());
        self.scheduler.read(self.channel, clock::monotonic_ns(), !self.is_sampled(), &mut self.account);
        self.account.finish(&mut observer.intervals);
        if self.is_open {
            self.read_counters(observer);
        } else {
            let (spent, _) = self.start_counting(observer, false);
            self.add_early_faults(observer, spent);
            let refusal = if settings::get().counters.is_off { Refusal::Off } else { Refusal::Ended };
            observer.count_unsampled(refusal);
        }
        self.share_counts(observer, true, call);
        let refusal = self.polled.take().map_or(self.metered.is_none().then_some(Refusal::Ended), Result::err);
        if let Some(refusal) = refusal.filter(|_| !settings::get().counters.is_off) {
            *observer.usage.uncounted_threads.entry(refusal).or_default() += 1;
        }
        self.close_sampler();
        let thread = Some(self.thread).filter(|&thread| thread < Usage::MAX_THREADS);
        if let Sorting::Waiting(waiting) = &mut observer.sorting {
            waiting.extend(self.chains.drain(..).map(|(section, chain)| ((thread, section), chain)));
        }
        if thread.is_none() {
            let own = observer.usage.tallies.range(self.key(Section::Call(SiteId(0)))..).map(|(&key, _)| key);
            for key in own.take_while(|key| key.0 == Some(self.thread)).collect::<Vec<_>>() {
                observer.relabel(key, (None, key.1));
            }
        }
    }
}

/// A watch, as its thread's decoder sees it.
pub struct Watching<'a>(pub &'a mut Watch, pub &'a mut Observer);

impl CallObserver for Watching<'_> {
    fn stacks(&mut self) -> &mut Stacks {
        &mut self.1.code.stacks
    }

    /// The time of the next record that has not been placed. Calls before it need not be told, but for the last one's
    /// site.
    fn quiet_until(&self) -> i64 {
        let next = self.0.sampler.as_ref().and_then(|(_, activity)| activity.facts.front());
        if self.0.is_between { i64::MIN } else { next.map_or(i64::MAX, |&(ns, _)| ns).min(self.0.account.next_stop()) }
    }

    fn passed(&mut self, site: SiteId) {
        self.0.tracker.after = Some(site);
    }

    fn catch_up(&mut self, until: i64, call: Option<SiteId>) {
        self.0.catch_up(self.1, until, call);
    }

    fn spent(&mut self, site: SiteId, ns: u64) {
        self.0.account.add_calls(site, ns);
    }

    fn stalled(&mut self, ns: u64) {
        self.0.account.hold_up(ns);
    }

    fn enter(&mut self, site: SiteId, is_polling: bool) {
        self.0.is_polling = is_polling;
        self.0.close(self.1, self.0.tracker.until(None), self.0.tracker.until(Some(site)));
        self.passed(site);
    }

    fn cross(&mut self, into: Option<LabelId>) {
        let (open, closed) = (self.0.tracker.until(None), self.0.tracker.cross(into));
        self.0.close(self.1, open, closed);
    }

    fn take_reading(&mut self, call: Option<SiteId>, first: usize, scaled: u32, counts: [u64; 3]) {
        self.0.take_reading(self.1, call, first, scaled, counts);
    }

    fn shown_counts(&mut self) -> Option<[u64; 4]> {
        let step = std::mem::take(&mut self.0.metered.as_mut().filter(|_| self.0.polled.is_none())?.step);
        let mut shown = self.1.shown().map(|index| step[index]);
        Some(std::array::from_fn(|_| shown.next().unwrap_or(0)))
    }

    fn end(&mut self, ns: i64) {
        self.0.sampler.iter_mut().for_each(|(_, activity)| activity.advance(ns));
        self.catch_up(ns, None);
        self.0.account.end_at(ns);
    }

    fn finish(&mut self, call: Option<SiteId>) {
        self.0.finish(self.1, call);
    }
}
