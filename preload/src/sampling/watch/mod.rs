//! Watches one thread through its perf events and the scheduler's sums.

mod events;
mod placing;
mod sharing;

use std::os::fd::BorrowedFd;

use ranktrace_collector::TeamPart;
use ranktrace_model::SiteId;
use ranktrace_model::usage::{Refusal, Section, SectionTracker, Usage};
use ranktrace_perf::activity::{Activity, Fact};
use ranktrace_perf::arch::Registers;
use ranktrace_perf::sampler::{Record, Sampler, UserState};
use ranktrace_unwind::{Cursor, LiveStack, Sample};

use super::account::{Reading, ThreadAccount};
use super::code::{Code, Location};
use super::counting::Polled;
use super::python::PythonSamples;
use super::sample_rate::Rounding;
use super::scheduler::SchedulerView;
use super::sleeper::Sleeper;
use super::stand_in::StandIns;
use super::throttle::{CHEAPER, Throttle};
use super::{Key, Observer, Sorting, sleep};
use crate::runtime::channel::Channel;
use crate::runtime::recorder::FLUSH_NS;
use crate::runtime::{clock, resources, settings};

pub use placing::Watching;
use sharing::{Metered, Told, Weight};

/// Opening a thread's events costs more than a thread that ends within this time is worth.
const INFANCY_NS: i64 = 5_000_000;

/// The shortest time between two looks at a thread's records.
const SOONEST_NS: i64 = 1_000_000;

/// A thread's context switches since their cost was last charged.
#[derive(Default)]
struct Switches {
    all: u64,
    /// Those by which it gave way while it waited in a call. The kernel's work for them takes only the place of more
    /// waiting.
    yields: u64,
    /// The kernel's count of all, while there are no records.
    counted: u64,
    /// What a switch cost when there last were records.
    each_ns: u64,
}

impl Switches {
    /// How many switches at the full price would have cost as much.
    fn costly(&self) -> u64 {
        self.all.saturating_sub(self.yields) + self.yields.min(self.all) / CHEAPER
    }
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
    rounding: Rounding,
    /// The time that the next sample stands for beside its period.
    forgotten_ns: u64,
    account: ThreadAccount,
    scheduler: SchedulerView,
    sleeper: Sleeper,
    /// The call that the thread was last known to be in, and its last run of failed polls if no call has followed.
    call: Option<SiteId>,
    polls: Option<SiteId>,
    /// The parallel region that it is in.
    part: Option<TeamPart>,
    /// Whether the last look found it in the same sleep as the one before.
    is_still: bool,
    /// Whether the flusher had a sampler and counters for the thread when the recording was parked.
    parked: [bool; 2],
    /// `Err` once it is clear that the flusher cannot count this thread.
    polled: Option<Result<Box<Polled>, Refusal>>,
    metered: Option<Box<Metered>>,
    told: Told,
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
        let before = Reading { cpu_ns: channel.cpu_ns_before, queued_ns, ..Reading::default() };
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
            rounding: Rounding::default(),
            forgotten_ns: 0,
            account: ThreadAccount::new(thread, before, channel.first_wait_ns),
            scheduler: SchedulerView::new(channel),
            sleeper: Sleeper::default(),
            call: None,
            polls: None,
            part: None,
            is_still: false,
            parked: [false; 2],
            polled: None,
            metered: None,
            told: Told::nothing_until(now),
            tracker: SectionTracker::default(),
            is_between: false,
            cpus: Vec::new(),
            weights: Vec::new(),
            chains: Vec::new(),
        }
    }

    /// The thread has set up the recording from this monotonic time on.
    pub(super) fn begin_at(&mut self, ns: i64) {
        self.account.began = ns;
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
        let opens = !self.is_open && infancy_ns.is_none();
        if opens {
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
        self.add_early_waits(observer);
        let is_unpaced = self.polled.iter().flatten().any(|polled| polled.is_unpaced());
        if (counting || is_at_stop || is_unpaced) && self.is_open {
            self.read_counters(observer);
        }
        // Only a second look tells whether it switches often, and the rates at which its counters should take samples.
        back_in.into_iter().chain((opens && (is_unpaced || self.sampler.is_some())).then_some(INFANCY_NS)).min()
    }

    fn take_records(&mut self, observer: &mut Observer, origin_ns: i64, now: i64) -> Option<i64> {
        if self.throttle.is_paused()
            && !self.channel.is_closed()
            && let Some(cpu_ns) = resources::cpu_ns(self.channel.tid as u32)
        {
            if self.throttle.is_in_long_pause() {
                self.stand_ins.forget_hooks();
            }
            for placed in self.stand_ins.take(origin_ns + now, cpu_ns) {
                if !matches!(placed.section, Section::Call(_)) {
                    self.account.is_off = observer.control.is_off(placed.ns);
                    self.account_for_sample(&placed.fact, placed.weight * placed.period_ns, None, placed.is_parallel);
                }
                self.tally(observer, placed);
            }
        }
        let (sampler, activity) = self.sampler.as_mut()?;
        let mut locate = |UserState { ns, registers, stack }: UserState| {
            let Registers { instruction, stack_pointer, frame_pointer, link } = registers;
            let registers = Cursor {
                address: instruction,
                stack_pointer,
                frame_pointer: Some(frame_pointer),
                link,
                is_interrupted: true,
            };
            observer
                .code
                .locate(&Sample { registers, copy: stack, live: LiveStack::Likely }, self.python.for_sample(ns))
        };
        let mut counted = Vec::new();
        if let Some(Ok(polled)) = &mut self.polled {
            polled.drain(|counter, period, user| {
                counted.push((user.ns, Fact::Counted { counter, period, place: locate(user) }))
            });
        }
        let (mut samples, mut switches, mut last_ns) = (counted.len() as u64, 0, None);
        let percent = sampler.drain(locate, |record| {
            match record {
                Record::Lost(_) => self.account.set_recorded_from(origin_ns + now),
                Record::SwitchedIn(ns) => (switches, last_ns) = (switches + 1, Some(ns)),
                Record::User(..) | Record::Kernel(..) | Record::Touch(..) => samples += 1,
                _ => {}
            }
            activity.take(record)
        });
        // No record tells of a thread's end, so one that has ended would seem to run on.
        if !self.channel.is_closed() {
            activity.advance(origin_ns + now);
        }
        counted.into_iter().for_each(|(ns, fact)| activity.insert(ns, fact));
        observer.usage.lost_records += std::mem::take(&mut activity.lost_records);
        let since = now - std::mem::replace(&mut self.looked, now);
        // The switches that found the buffer full have cost as much as the others.
        let recorded_ns = last_ns.filter(|_| percent >= 90).map_or(since, |ns| ns - (origin_ns + now - since));
        let switches = switches * since.max(1) as u64 / recorded_ns.clamp(1, since.max(1)) as u64;
        observer.count_events(samples, 0);
        self.switches.all += switches;
        // Aim for a buffer that is a third full. One that has room to spare for a whole flush is not worth a round.
        let time_to_fill = |part: i64| (since * part).checked_div(percent as i64);
        let full_in = time_to_fill(33).filter(|_| time_to_fill(75) < Some(FLUSH_NS));
        // A new thread soon shows whether it switches often.
        let young_in = (self.samples < 4 && switches > 0).then_some(4 * since);
        full_in.into_iter().chain(young_in).min().map(|ns| ns.max(SOONEST_NS))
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
        let position = self.channel.position_between_calls();
        let stack = code.python_stack(self.channel.pthread);
        let is_between_calls = position.is_some() && position == self.channel.position_between_calls();
        self.python.add(stack, !is_between_calls || sleep::of_thread(self.channel.tid).is_some());
    }

    /// Up to where the thread is accounted for. `None` if it holds no interval back.
    pub(super) fn accounted(&self) -> Option<i64> {
        self.account.accounted()
    }

    /// Whether the thread sleeps on and off, so that it takes many looks to tell where.
    pub(super) fn is_restless(&self) -> bool {
        self.account.needs_looks() && !self.is_still
    }

    /// With records of its context switches, only the thread's sleep outside calls needs looking into, and not even
    /// that while it waits for the flusher.
    fn may_be_asleep(&self) -> bool {
        let is_known = self.sampler.as_ref().is_some_and(|(_, activity)| {
            activity.is_runnable() || self.call.is_some() || self.channel.was_in_flush_wait(clock::monotonic_ns())
        });
        !is_known && self.is_open && !self.channel.is_closed()
    }

    pub(super) fn wants_look(&self) -> bool {
        self.may_be_asleep() || self.sleeper.has_glance()
    }

    /// Takes the thread's state for the coming look.
    pub(super) fn glance(&mut self, code: &mut Code) {
        if self.is_open && !self.channel.is_closed() {
            self.sleeper.glance(self.channel, code);
        }
    }

    /// Returns whether the thread [is restless](Self::is_restless).
    pub(super) fn look_if_asleep(&mut self, since_ns: i64, is_off: bool, code: &mut Code) -> bool {
        self.account.is_off = is_off;
        self.is_still = self.wants_look()
            && self.sleeper.look(self.channel, (self.call.is_some(), self.part), since_ns, code, &mut self.account);
        self.is_restless()
    }

    /// Takes the last figures, and closes the events.
    fn finish(&mut self, observer: &mut Observer, call: Option<SiteId>) {
        observer.cpus.extend(self.cpus());
        observer.count_events(0, std::mem::take(&mut self.switches).costly());
        self.scheduler.read(self.channel, clock::monotonic_ns(), !self.is_sampled(), &mut self.account);
        if self.samples == 0 {
            self.scheduler.take_last_ticks(self.channel, &mut observer.unsampled_ticks_ns, &mut self.account);
        }
        self.account.finish(&mut observer.intervals);
        self.add_early_waits(observer);
        if self.is_open {
            self.read_counters(observer);
        } else {
            let (spent, _) = self.start_counting(observer, false);
            self.add_early_faults(observer, spent);
            let refusal = if settings::get().counters.is_off { Refusal::Off } else { Refusal::Ended };
            observer.count_unsampled(refusal);
        }
        self.share_counts(observer, [true; 2], call);
        let refusal = match self.polled.take() {
            Some(Ok(polled)) => polled.lacks_hardware().then_some(Refusal::Descriptors),
            Some(Err(refusal)) => Some(refusal),
            None => self.metered.is_none().then_some(Refusal::Ended),
        };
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
