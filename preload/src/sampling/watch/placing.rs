//! Lays a thread's records and counts beside its calls, and adds them to its account and to its sections' tallies.

use ranktrace_collector::{CallObserver, TeamPart};
use ranktrace_model::account::{Sampled, ThreadState};
use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::{FAULTS_PER_SAMPLE, KernelGroup, KernelTime, Section};
use ranktrace_model::{SiteId, Stacks};
use ranktrace_perf::activity::Fact;
use ranktrace_perf::page::Reading;
use ranktrace_unwind::Reach;

use crate::sampling::account::nowhere;
use crate::sampling::code::Location;
use crate::sampling::stand_in::Placed;
use crate::sampling::{Key, Observer};

use super::Watch;
use super::sharing::{SampleKind, Weight};

impl Watch {
    /// Places the records before `until`, on the monotonic clock, in the `call` or else in the computation.
    #[inline(always)]
    fn catch_up(&mut self, observer: &mut Observer, until: i64, call: Option<SiteId>) {
        if self.next_record() < until {
            self.place_records(observer, until, call);
        }
        self.account.advance(until, call, &mut observer.intervals);
        self.call = call;
    }

    /// The time of the first record that has not been placed.
    #[inline(always)]
    fn next_record(&self) -> i64 {
        self.sampler.as_ref().and_then(|(_, activity)| activity.facts.front()).map_or(i64::MAX, |&(ns, _)| ns)
    }

    #[inline(never)]
    fn place_records(&mut self, observer: &mut Observer, until: i64, call: Option<SiteId>) {
        while let Some((_, activity)) = &mut self.sampler
            && activity.facts.front().is_some_and(|&(ns, _)| ns < until)
            && let Some((time, mut fact)) = activity.facts.pop_front()
        {
            if let Fact::User(location)
            | Fact::Kernel(_, Some(location))
            | Fact::Touch(location)
            | Fact::Counted { place: location, .. } = &mut fact
            {
                *location = observer.code.in_team(*location, self.part);
            }
            self.account.advance(time, call, &mut observer.intervals);
            if let Fact::Touch(Location { stack, is_ours, .. }) = fact {
                if !is_ours {
                    *observer.intervals.part(time, self.thread).faults.entry(stack).or_default() += 1;
                }
                continue;
            } else if let Fact::Counted { counter, period, place } = fact {
                let (section, stack) = (self.section(call), call.is_none().then_some(place.function));
                self.weigh(Weight { kind: SampleKind::Counter(counter), section, stack, weight: period });
                continue;
            }
            let forgotten_ns = if fact.is_of_time() { std::mem::take(&mut self.forgotten_ns) } else { 0 };
            let (period_ns, is_parallel) = (activity.period as u64 + forgotten_ns, self.account.is_parallel);
            self.account.is_off = observer.control.is_off(time);
            self.account_for_sample(&fact, period_ns, call, is_parallel);
            if let Fact::Off { ns, preempted, starts } = fact {
                self.switches.yields += u64::from(starts && preempted && call.is_some());
                self.account.leave_core(time..time + ns as i64, preempted, starts, call);
                if self.channel.was_in_flush_wait(time) {
                    self.account.hold_up(if call.is_none() && !preempted { ns } else { 0 });
                    continue;
                }
            }
            let placed = Placed { ns: time, section: self.section(call), fact, weight: 1, period_ns, is_parallel };
            self.stand_ins.keep(placed.clone());
            self.tally(observer, placed);
        }
    }

    pub(super) fn tally(&mut self, observer: &mut Observer, placed: Placed) {
        let Placed { ns, section, fact, weight, period_ns, .. } = placed;
        let weight @ 1.. = (if fact.is_of_time() { self.rounding.samples(weight * period_ns) } else { weight }) else {
            return;
        };
        let key = self.key(section);
        let kind = match fact {
            Fact::Faults => {
                observer.add_faults(key, weight * FAULTS_PER_SAMPLE);
                SampleKind::Faults
            }
            Fact::Touch(_) | Fact::Counted { .. } => return,
            _ if ns < observer.calls_began_ns => return,
            Fact::User(location) | Fact::Kernel(_, Some(location)) if location.is_ours => {
                let hooks = observer.code.hooks();
                observer.user_sample(key, hooks, weight);
                SampleKind::Time
            }
            Fact::User(location) => {
                observer.user_sample(key, location.stack, weight);
                SampleKind::Time
            }
            Fact::Kernel(chain, _) => {
                let kept = (0..weight).filter_map(|_| observer.kernel_sample(key, chain.clone()));
                self.chains.extend(kept.map(|chain| (section, chain)));
                SampleKind::Time
            }
            Fact::Off { ns, preempted, starts } => {
                let (count, ns) = (weight * u64::from(starts), weight * ns);
                let group = if preempted { KernelGroup::Preempted } else { KernelGroup::Blocked };
                return observer.tally(key).add_kernel(group, KernelTime { count, own_ns: ns, inclusive_ns: ns });
            }
        };
        self.weigh(Weight { kind, section, stack: None, weight });
    }

    /// The sample stands for `ns`.
    pub(super) fn account_for_sample(
        &mut self,
        fact: &Fact<Location>,
        ns: u64,
        call: Option<SiteId>,
        is_parallel: bool,
    ) {
        let (state, location) = match *fact {
            Fact::User(location) => (ThreadState::Computing, Some(location)),
            Fact::Kernel(_, location) => (ThreadState::System, location),
            Fact::Faults | Fact::Touch(_) | Fact::Counted { .. } | Fact::Off { .. } => return,
        };
        self.samples += 1;
        let polls = call.filter(|_| call == self.polls);
        let is_between_polls =
            polls.is_some() && location.is_some_and(|it| it.reach != Reach::Partial && !it.is_in_hook);
        if let Some(site) = polls {
            self.account.add_poll_sample(site, is_between_polls);
        }
        let (sampled, function) = location.map_or(nowhere(state), |it @ Location { stack, function, reach, .. }| {
            let state = match state {
                _ if it.is_ours => ThreadState::Tracer,
                _ if it.is_in_openmp => ThreadState::OpenMp,
                state => state,
            };
            let is_inferred = reach == Reach::Inferred;
            (Sampled { is_on_core: true, stack, is_inferred, ..Sampled::nowhere(state) }, function)
        });
        if call.is_none() || is_between_polls {
            self.account.add_sample((Sampled { is_parallel, ..sampled }, function), ns);
        }
    }

    /// Gives the computation that a call or a region's boundary has just ended its final section.
    fn close(&mut self, observer: &mut Observer, open: Section, closed: Section) {
        if std::mem::take(&mut self.is_between) && open != closed {
            observer.relabel(self.key(open), self.key(closed));
            self.stand_ins.relabel(open, closed);
            let weights = self.weights.iter_mut().map(|weight| &mut weight.section);
            let sections = weights.chain(self.chains.iter_mut().map(|(section, _)| section));
            sections.filter(|section| **section == open).for_each(|section| *section = closed);
        }
    }

    pub(in crate::sampling) fn take_chains(&mut self) -> Vec<(Key, Vec<u64>)> {
        self.chains.drain(..).map(|(section, chain)| ((Some(self.thread), section), chain)).collect()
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
        if self.0.is_between { i64::MIN } else { self.0.next_record().min(self.0.account.next_stop()) }
    }

    #[inline(always)]
    fn next_record(&self) -> i64 {
        if self.0.account.is_off_core() { i64::MIN } else { self.0.next_record().min(self.0.account.next_stop()) }
    }

    #[inline(always)]
    fn skip_to(&mut self, now: i64, parallel_ns: u64) {
        self.0.account.skip_to(now, parallel_ns);
    }

    fn passed(&mut self, site: SiteId) {
        self.0.tracker.after = Some(site);
    }

    #[inline(always)]
    fn catch_up(&mut self, until: i64, call: Option<SiteId>) {
        self.0.catch_up(self.1, until, call);
    }

    #[inline(always)]
    fn spent(&mut self, site: SiteId, ns: u64) {
        self.0.account.add_calls(site, ns);
    }

    #[inline(always)]
    fn work_in(&mut self, part: Option<TeamPart>) {
        (self.0.part, self.0.account.is_parallel) = (part, part.is_some_and(|part| part.is_parallel));
    }

    #[inline(always)]
    fn preempted_ns(&self) -> i64 {
        self.0.account.preempted_ns
    }

    fn switch(&mut self, ns: i64, is_on: bool) {
        self.1.control.add(ns, is_on);
    }

    fn stalled(&mut self, ns: u64) {
        self.0.account.hold_up(ns);
    }

    #[inline(always)]
    fn enter(&mut self, site: SiteId, is_polling: bool) {
        self.0.polls = is_polling.then_some(site);
        if self.0.is_between {
            self.0.close(self.1, self.0.tracker.until(None), self.0.tracker.until(Some(site)));
        }
        self.passed(site);
    }

    fn cross(&mut self, into: Option<LabelId>) {
        let (open, closed) = (self.0.tracker.until(None), self.0.tracker.cross(into));
        self.0.close(self.1, open, closed);
    }

    fn take_reading(&mut self, call: Option<SiteId>, counter: usize, [raw, enabled_ns, running_ns]: [u64; 3]) {
        self.0.take_reading(self.1, call, counter, Reading { raw, enabled_ns, running_ns });
    }

    #[inline(always)]
    fn shown_counts(&mut self) -> Option<[u64; 4]> {
        Some(self.1.show(std::mem::take(&mut self.0.metered.as_mut().filter(|_| self.0.polled.is_none())?.step)))
    }

    fn counts_so_far(&mut self) -> Option<[u64; 4]> {
        Some(self.1.show(self.0.metered.as_ref().filter(|_| self.0.polled.is_none())?.counts))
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
