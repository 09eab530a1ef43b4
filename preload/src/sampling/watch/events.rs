//! Opens and closes a thread's perf events: when it is met, when they cost too much, and when the recording is parked.

use ranktrace_model::usage::{KernelGroup, KernelTime, Refusal, SAMPLE_NS, Section};
use ranktrace_perf::activity::Activity;
use ranktrace_perf::counters::Reader;
use ranktrace_perf::sampler::Sampler;

use crate::arch::page;
use crate::runtime::resources::{self, Spent};
use crate::runtime::{address_space, clock, settings};
use crate::sampling::Observer;
use crate::sampling::counting::Polled;
use crate::sampling::sample_rate::{self, COSTLY_NS};
use crate::sampling::throttle::lingering_switches;

use super::{SOONEST_NS, Switches, Watch};

impl Watch {
    pub(super) fn open(&mut self, observer: &mut Observer) {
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

    /// The data pages for the thread's samples of time.
    fn buffer_pages(&self) -> Option<usize> {
        /// A buffer takes at most a sixteenth of the spare address space.
        const PART: usize = 16;
        Some(Sampler::pages_for(self.thread).min(1 << (address_space::spare() / PART / page()).checked_ilog2()?))
    }

    pub(super) fn open_sampler(&mut self, observer: &mut Observer, runnable: bool) -> Result<(), Refusal> {
        let pages = self.buffer_pages().ok_or(Refusal::LockedMemory)?;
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
    pub(super) fn close_sampler(&mut self) -> bool {
        self.account.set_recorded_from(i64::MAX);
        self.sampler.take().inspect(|(sampler, _)| address_space::uncount(sampler.bytes())).is_some()
    }

    /// Closes the thread's events, whose counts must have been shared out.
    pub fn park(&mut self) {
        self.told.forget();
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
    pub(super) fn start_counting(&mut self, observer: &mut Observer, going_on: bool) -> (Spent, Option<bool>) {
        let plan = observer.plan();
        let told = self.channel.spent();
        if told.is_none() && going_on {
            self.open_counters(observer);
        }
        // The id of a thread that has ended may be another thread's by now.
        let seen = Spent::by_thread(self.channel.tid).filter(|_| !self.channel.is_closed());
        let spent = told.or(seen.map(|(spent, _)| spent)).or_else(|| self.channel.spent()).unwrap_or_default();
        observer.counted.missed_ns += spent.cpu_ns;
        for (index, counter) in plan.counters.iter().enumerate().filter(|(_, counter)| counter.user_only.is_ok()) {
            if let Some(count @ 1..) = spent.of(counter.config) {
                observer.counted.recent[index] += count;
                observer.tally(self.key(Section::Unknown)).count(index, count);
            }
        }
        (spent, seen.map(|(_, runnable)| runnable))
    }

    /// Adds the page faults that the thread had before any could be sampled.
    pub(super) fn add_early_faults(&self, observer: &mut Observer, spent: Spent) {
        let count = spent.minor_faults + spent.major_faults;
        if count != 0 && observer.usage.sampled_threads != 0 {
            observer.add_faults(self.key(Section::Unknown), count);
        }
    }

    /// Adds the thread's waits for a core before it had any records, once its account has them.
    pub(super) fn add_early_waits(&mut self, observer: &mut Observer) {
        /// A thread takes up to this long to start even on a free core.
        const WAKING_NS: u64 = 200_000;
        let ns = self.account.take_early_wait_ns().saturating_sub(WAKING_NS);
        if ns != 0 && observer.usage.sampled_threads != 0 && self.thread != 0 {
            let time = KernelTime { count: 1, own_ns: ns, inclusive_ns: ns };
            observer.tally(self.key(Section::Unknown)).add_kernel(KernelGroup::Preempted, time);
        }
    }

    pub(super) fn open_counters(&mut self, observer: &mut Observer) {
        let (plan, tid) = (observer.plan(), self.channel.tid);
        let pages = plan.can_sample.then(|| self.buffer_pages()).flatten();
        let reader =
            pages.map_or(Reader::Observer { tid }, |pages| Reader::Sampler { tid, data_pages: pages.div_ceil(2) });
        self.polled = Some(Polled::open(plan, reader, &mut observer.counted));
    }

    pub(super) fn read_counters(&mut self, observer: &mut Observer) {
        if self.polled.is_none() && self.channel.meter_failed.get() != 0 {
            self.open_counters(observer);
        }
        if self.throttle.is_paused() {
            self.switch_counters(observer, false);
        } else if let Some(Ok(polled)) = &mut self.polled {
            polled.read(&mut observer.usage, &mut observer.counted);
        }
    }

    /// Closes or opens the thread's events, as the cost of its context switches demands. The records up to `now`, on
    /// the monotonic clock, must have been placed. Returns how soon to come back, if that matters.
    pub(in crate::sampling) fn bound_cost(&mut self, observer: &mut Observer, now: i64) -> Option<i64> {
        (self.is_sampled() && !self.channel.is_closed()).then_some(())?;
        let (was_paused, costly) = (self.throttle.is_paused(), self.switches.costly());
        let Switches { all, yields, counted, each_ns } = &mut self.switches;
        let (mut all, _) = (std::mem::take(all), std::mem::take(yields));
        if was_paused {
            let before = std::mem::replace(counted, resources::time_slices(self.channel.tid));
            all = counted.saturating_sub(before);
            observer.count_events(0, if self.throttle.lingers(now) { all / lingering_switches(*each_ns) } else { 0 });
        } else {
            observer.count_events(0, costly);
            *each_ns = (observer.switch_ns() * costly).checked_div(all).unwrap_or(*each_ns);
        }
        let lasts_ns = self.throttle.charge(now, (all * *each_ns) as i64, *each_ns);
        match [was_paused, self.throttle.is_paused()] {
            [false, true] => {
                *counted = resources::time_slices(self.channel.tid);
                observer.usage.throttled_threads += u64::from(!std::mem::replace(&mut self.was_throttled, true));
                self.stand_ins.pause(now, resources::cpu_ns(self.channel.tid as u32).unwrap_or(self.account.cpu_ns()));
                self.close_sampler();
                self.switch_counters(observer, false);
            }
            [true, false] => {
                self.switch_counters(observer, true);
                let runnable = Spent::by_thread(self.channel.tid).is_some_and(|(_, runnable)| runnable);
                self.open_sampler(observer, runnable).unwrap_or_else(|refusal| observer.count_unsampled(refusal));
                self.choose_period(observer);
                return Some(SOONEST_NS);
            }
            _ if self.throttle.is_calm() && !was_paused => self.stand_ins.begin(now),
            _ => {}
        }
        lasts_ns.into_iter().chain(self.choose_period(observer)).min().map(|ns| ns.max(SOONEST_NS))
    }

    /// The samples so far must have been placed, since they stand for the old period. Returns how soon to come back, if
    /// the new one fills the buffer sooner than usual.
    fn choose_period(&mut self, observer: &mut Observer) -> Option<i64> {
        let (sampler, activity) = self.sampler.as_mut()?;
        let is_costly = observer.code.python.as_ref().is_some_and(|it| it.has(self.channel.pthread))
            || observer.costs.is_some_and(|costs| costs.sample_ns > COSTLY_NS);
        let period = sample_rate::period_ns(self.samples, is_costly, self.throttle.burst_ns());
        (activity.period != period as i64 && sampler.set_period(period)).then_some(())?;
        // The timer starts again, and so forgets half a period on average. That is made up for only between two long
        // periods, since it would outweigh a burst's samples.
        self.forgotten_ns = Some(period.min(activity.period as u64)).filter(|&ns| ns > SAMPLE_NS).unwrap_or(0) / 2;
        activity.restart(period as i64);
        observer.usage.longest_period_ns = observer.usage.longest_period_ns.max(period);
        (period < SAMPLE_NS).then_some(activity.period * Sampler::COPIES as i64 / 3)
    }

    pub(super) fn switch_counters(&mut self, observer: &mut Observer, on: bool) {
        let Some(Ok(polled)) = &mut self.polled else { return };
        // The id of a thread that has ended may be another thread's by now.
        let seen = Spent::by_thread(self.channel.tid).filter(|_| !self.channel.is_closed());
        if let Some(spent) = seen.map(|(spent, _)| spent).or_else(|| self.channel.spent()) {
            polled.bridge(spent, &mut observer.usage);
            polled.read(&mut observer.usage, &mut observer.counted);
            if on { polled.resume() } else { polled.pause(spent) }
        }
    }
}
