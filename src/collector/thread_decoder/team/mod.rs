//! Follows one thread through OpenMP's parallel regions, barriers and tasks.
//!
//! All of them are counted here, and those that last long enough are also shown in the timeline. A region is shown for
//! all its threads or for none. The order of slots that show nothing does not matter, so with those a thread runs ahead
//! of the others.
//!
//! A worker writes no slot when its region ends. It learns the time from the instance, and its master ends its calls in
//! the timeline.

mod fast_path;
mod sites;
mod timeline;

use ranktrace_model::{Function, Outcome, Paradigm, SiteId, StackId};
use ranktrace_ring::ring::Consumer;
use ranktrace_ring::slot::{JOIN, Slot, word};
use serde::{Deserialize, Serialize};

use super::{Collector, Prefetch, ThreadDecoder};
use crate::observer::{CallObserver, TeamPart};
use crate::teams::{Instance, RegionSites, Share};
use fast_path::{Known, KnownSites};
pub(super) use timeline::lasts;
use timeline::region_lasts;

/// One of OpenMP's calls, other than a region or a lock.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Wait {
    site: SiteId,
    /// When it began, or the thread last came back to it.
    since: i64,
    /// Whether it ends a phase.
    is_barrier: bool,
}

/// What a thread has done in its present phase.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Work {
    began: i64,
    /// What the observer had counted by then.
    preempted_ns: i64,
    /// Its time at the barrier, in waits for tasks, in other calls, and the part of the last that was for locks.
    barrier_ns: i64,
    taskwait_ns: i64,
    calls_ns: i64,
    lock_ns: i64,
}

impl Work {
    /// The thread has `left` the phase, and the observer has counted `preempted_ns` by now.
    #[inline(always)]
    fn share(&self, index: u32, barrier: SiteId, left: i64, preempted_ns: i64) -> Share {
        let due = left.wrapping_sub(self.barrier_ns).wrapping_sub(self.taskwait_ns);
        let busy_ns = left.wrapping_sub(self.barrier_ns).wrapping_sub(self.began);
        let lost_ns = self.calls_ns.wrapping_add(preempted_ns.wrapping_sub(self.preempted_ns));
        let work_ns = due.wrapping_sub(self.began).wrapping_sub(lost_ns).max(0);
        Share { index, barrier, due, left, busy_ns, work_ns, lock_ns: self.lock_ns }
    }
}

/// A thread's part in one instance.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    /// The instance's id.
    instance: u64,
    sites: RegionSites,
    part: TeamPart,
    /// The master has number 0.
    index: u32,
    is_shown: bool,
    entered: i64,
    phase: u64,
    work: Work,
    /// How many waits were suspended when it began.
    suspended: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// Outermost first.
    members: Vec<Member>,
    wait: Option<Wait>,
    /// Whether the timeline has the thread in a wait. That is its idle time, if it only waits for the join of a brief
    /// region.
    shows_wait: bool,
    /// The waits that the thread has left to run tasks, and the one that it has left for another call.
    suspended: Vec<Wait>,
    interrupted: Option<(Wait, bool)>,
    #[serde(skip)]
    pub known: KnownSites,
}

impl Membership {
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Whether the thread has nothing to do with any team at the moment.
    #[inline(always)]
    pub fn is_apart(&self) -> bool {
        self.members.is_empty() && self.wait.is_none() && self.interrupted.is_none()
    }

    /// The site of the call that the thread waits in, and since when.
    #[inline(always)]
    pub fn wait(&self) -> Option<(SiteId, i64)> {
        self.wait.map(|wait| (wait.site, wait.since))
    }

    /// The site of its innermost region.
    pub fn region(&self) -> Option<SiteId> {
        self.members.last().map(|member| member.sites.region)
    }

    /// The thread has been in a call that is no part of its work.
    #[inline]
    pub fn count_call(&mut self, ns: i64, is_lock: bool) {
        if let Some(Member { work, .. }) = self.members.last_mut() {
            work.calls_ns = work.calls_ns.wrapping_add(ns);
            work.lock_ns = work.lock_ns.wrapping_add(if is_lock { ns } else { 0 });
        }
    }

    #[inline(always)]
    fn root(&self) -> Option<StackId> {
        self.members.last()?.part.root
    }

    #[inline(always)]
    fn is_shown(&self) -> bool {
        self.members.last().is_some_and(|member| member.is_shown)
    }
}

impl Collector {
    #[inline(always)]
    fn count(&mut self, site: SiteId, count: u64, ns: i64) {
        if let Some(total) = self.log.totals.calls.get_mut(site.0 as usize) {
            (total.count, total.ns) = (total.count.wrapping_add(count), total.ns.wrapping_add(ns.max(0) as u64));
        }
    }

    #[inline(always)]
    fn note_team_progress(&mut self, ns: i64) {
        self.progress = self.progress.max(ns);
        self.openmp_progress = self.openmp_progress.max(Some(ns));
    }
}

impl ThreadDecoder {
    /// Takes at most `most` slots of teams, and returns how many. It passes the `bound` only with those that need no
    /// order. A time after the `present` is due at once.
    #[inline(never)]
    pub(crate) fn take_team<P: Prefetch, O: CallObserver>(
        &mut self,
        slots: &mut Consumer,
        collector: &mut Collector,
        observer: &mut O,
        [bound, present]: [u64; 2],
        most: usize,
    ) -> usize {
        let mut taken = 0;
        while taken < most {
            let Some(words) = slots.peek(0).filter(Slot::is_of_team) else { return taken };
            let (Some(slot), ticks) = (Slot::from_words(words), words[word::TICKS]) else { return taken };
            let team = &self.team;
            // Whether it begins something that is shown.
            let shows = match slot {
                // CLOG2 cannot hold a state inside itself, so a nested region is only counted.
                Slot::Fork { .. } => team.members.is_empty() && region_lasts(ticks, slots, collector),
                Slot::Part { index: 1.., instance, .. } => collector.teams.get(instance).is_none_or(|it| it.is_shown),
                Slot::Wait { site: JOIN, .. } if team.members.last().is_some_and(|member| member.index != 0) => {
                    lasts(ticks, slots, collector)
                }
                Slot::Wait { .. } | Slot::Task { starts: 0, .. } => team.is_shown() && lasts(ticks, slots, collector),
                _ => false,
            };
            let ends_shown = team.is_shown() && matches!(slot, Slot::Joined { .. } | Slot::Part { .. });
            let needs_order = shows || team.shows_wait || ends_shown || self.open.is_some();
            if ticks > bound && ticks <= present && (needs_order || ticks > collector.scale.horizon()) {
                return taken;
            }
            self.now = self.now.max(collector.scale.ns(ticks));
            self.catch_up(self.now, collector, observer);
            if self.open.is_some() {
                self.unwind(collector, observer, Paradigm::OpenMp);
            }
            match slot {
                Slot::Fork { site, instance, .. } => self.fork(site, instance, shows, collector, observer),
                Slot::Part { index: 0, threads, .. } => self.begin_own_part(threads, collector, observer),
                Slot::Part { index, instance, .. } => self.begin_part(index, instance, collector, observer),
                Slot::Wait { site, .. } => self.arrive(site, shows, collector, observer),
                Slot::Resume { .. } => self.resume(collector, observer),
                Slot::Joined { .. } => self.join(collector, observer),
                Slot::Task { starts: 0, .. } => self.end_tasks(shows, collector),
                _ => {
                    let wait = self.end_wait(self.now, 0, None, collector);
                    self.team.suspended.extend(wait);
                    collector.note_team_progress(self.now);
                }
            }
            (self.since, self.is_polling) = (self.now, false);
            slots.advance(1);
            taken += 1 + self.take_brief::<P>(slots, collector, observer, most - taken - 1);
        }
        taken
    }

    #[inline(always)]
    fn begin_wait(&mut self, site: SiteId, is_barrier: bool, shows: bool, collector: &mut Collector) {
        (self.team.wait, self.team.shows_wait) = (Some(Wait { site, since: self.now, is_barrier }), shows);
        if shows {
            collector.show_entry(self.thread, self.now, site);
        }
        if let Some(member) = self.team.members.last().filter(|member| is_barrier && member.is_shown)
            && let Some(instance) = collector.teams.get(member.instance)
        {
            instance.arrive(member.phase, self.thread, self.now);
        }
    }

    /// Counts the open wait up to `ns`, and as a call if `count` is 1. `cause` is as for [`Collector::show_end`].
    #[inline(always)]
    fn end_wait(&mut self, ns: i64, count: u64, cause: Option<(i64, u32)>, collector: &mut Collector) -> Option<Wait> {
        if std::mem::take(&mut self.team.shows_wait) {
            collector.show_end(self.thread, ns, Outcome::Returned, cause);
        }
        let wait = self.team.wait.take()?;
        let length = ns.wrapping_sub(wait.since);
        collector.count(wait.site, count, length);
        if let Some(Member { work, .. }) = self.team.members.last_mut() {
            let sum = if wait.is_barrier { &mut work.barrier_ns } else { &mut work.taskwait_ns };
            *sum = sum.wrapping_add(length);
        }
        Some(wait)
    }

    /// The thread makes another call in its wait, as it does when a fork starts threads.
    #[inline]
    pub(super) fn interrupt_wait(&mut self, collector: &mut Collector) {
        if self.team.is_waiting() {
            let is_shown = self.team.shows_wait && (self.team.is_shown() || self.team.members.is_empty());
            self.team.interrupted = self.end_wait(self.now, 0, None, collector).map(|wait| (wait, is_shown));
        }
    }

    #[inline]
    pub(super) fn resume_interrupted_wait(&mut self, collector: &mut Collector) {
        if let Some((wait, shows)) = self.team.interrupted.take() {
            self.begin_wait(wait.site, wait.is_barrier, shows, collector);
        }
    }

    #[inline(always)]
    fn end_tasks(&mut self, shows: bool, collector: &mut Collector) {
        let outer = self.team.members.last().map_or(usize::MAX, |member| member.suspended);
        if let Some(wait) = (self.team.suspended.len() > outer).then(|| self.team.suspended.pop()).flatten() {
            self.end_wait(self.now, 1, None, collector);
            self.begin_wait(wait.site, wait.is_barrier, shows, collector);
        }
    }

    #[inline(always)]
    fn add_member(&mut self, instance: u64, sites: RegionSites, index: u32, is_shown: bool, collector: &mut Collector) {
        let outer = self.team.members.last().map(|outer| outer.part);
        let part = if index == 0 {
            outer.unwrap_or(TeamPart { root: None, is_parallel: false })
        } else {
            sites.part_of_worker()
        };
        let (entered, suspended, work) =
            (self.now, self.team.suspended.len(), Work { began: self.now, ..Work::default() });
        self.team.members.push(Member { instance, sites, part, index, is_shown, entered, phase: 0, work, suspended });
        if is_shown {
            collector.show_entry(self.thread, self.now, sites.region);
        }
    }

    #[inline(always)]
    fn fork<O: CallObserver>(&mut self, alias: u32, id: u64, shows: bool, collector: &mut Collector, observer: &mut O) {
        self.end_wait(self.now, 1, None, collector);
        let Some(own) = self.own_site(alias, collector) else { return self.lose(collector, observer, 1) };
        let sites = collector.region_sites(own, self.team.root(), observer);
        self.team.known.set(alias, self.team.root(), Known::Region(sites));
        collector.teams.fork(id, sites, self.thread, self.now, shows);
        self.add_member(id, sites, 0, shows, collector);
        self.begin_wait(sites.fork, false, shows, collector);
        collector.note_team_progress(self.now);
    }

    #[inline(always)]
    fn start_work<O: CallObserver + ?Sized>(&mut self, observer: &mut O) {
        if let Some(member) = self.team.members.last_mut() {
            member.work = Work { began: self.now, preempted_ns: observer.preempted_ns(), ..Work::default() };
        }
    }

    #[inline(always)]
    fn begin_own_part<O: CallObserver>(&mut self, threads: u32, collector: &mut Collector, observer: &mut O) {
        self.end_wait(self.now, 1, None, collector);
        let Some(member) = self.team.members.last_mut().filter(|member| member.index == 0) else { return };
        member.part.is_parallel |= threads > 1;
        collector.teams.get(member.instance).into_iter().for_each(|instance| instance.set_threads(threads));
        observer.work_in(Some(member.part));
        self.start_work(observer);
    }

    /// A worker begins its part in the instance with this `id`.
    #[inline(always)]
    fn begin_part<O: CallObserver>(&mut self, index: u32, id: u64, collector: &mut Collector, observer: &mut O) {
        if !self.team.members.is_empty() {
            self.leave_teams(collector, observer, Outcome::Returned);
        }
        let Some(instance) = collector.teams.get(id) else {
            self.end_wait(self.now, 1, None, collector);
            return;
        };
        let (sites, is_shown, fork) = (instance.sites, instance.is_shown, (instance.forked, instance.master));
        instance.come();
        instance.shown_workers.extend(is_shown.then_some(self.thread));
        if is_shown && !std::mem::replace(&mut self.team.shows_wait, true) {
            // It has no length, and leads from the worker to its master.
            collector.show_entry(self.thread, self.now, sites.idle);
        }
        self.end_wait(self.now, 1, Some(fork), collector);
        self.add_member(id, sites, index, is_shown, collector);
        observer.work_in(Some(sites.part_of_worker()));
        self.start_work(observer);
    }

    #[inline(always)]
    fn arrive<O: CallObserver>(&mut self, alias: u32, shows: bool, collector: &mut Collector, observer: &mut O) {
        let Some(&Member { sites, is_shown, .. }) = self.team.members.last() else { return };
        self.end_wait(self.now, 1, None, collector);
        let site = (alias != JOIN).then(|| self.known_site(alias, collector, observer)).flatten();
        if let Some(site) = site.filter(|site| site.call == Function::omp_barrier) {
            self.team.known.set(alias, self.team.root(), Known::Barrier(site.id));
        }
        let (site, is_barrier) = site.map_or((sites.join, true), |site| (site.id, site.call == Function::omp_barrier));
        self.begin_wait(site, is_barrier, shows && is_shown, collector);
        if shows && !is_shown {
            self.team.shows_wait = true;
            collector.show_entry(self.thread, self.now, sites.idle);
        }
    }

    /// When the last thread came to the barrier that this one is at, and which, if the timeline needs to know.
    #[inline(always)]
    fn last_arrival(&self, collector: &mut Collector) -> Option<(i64, u32)> {
        let member = self.team.members.last().filter(|member| member.is_shown)?;
        collector.teams.get(member.instance)?.last_arrival(member.phase)
    }

    #[inline(always)]
    fn resume<O: CallObserver>(&mut self, collector: &mut Collector, observer: &mut O) {
        if self.team.members.is_empty() {
            return;
        }
        let is_barrier = self.team.wait.is_some_and(|wait| wait.is_barrier);
        let cause = is_barrier.then(|| self.last_arrival(collector)).flatten();
        if let Some(wait) = self.end_wait(self.now, 1, cause, collector).filter(|_| is_barrier) {
            self.leave_phase(wait.site, self.now, collector, observer);
            self.start_work(observer);
        }
        collector.note_team_progress(self.now);
    }

    #[inline(always)]
    fn leave_phase<O: CallObserver + ?Sized>(
        &mut self,
        barrier: SiteId,
        left: i64,
        collector: &mut Collector,
        observer: &O,
    ) {
        let Some(Member { instance, index, phase, work, .. }) = self.team.members.last_mut() else { return };
        let share = work.share(*index, barrier, left, observer.preempted_ns());
        if let Some(instance) = collector.teams.get(*instance) {
            instance.leave_phase(*phase, &share, &mut collector.log.totals.openmp);
        }
        *phase = phase.wrapping_add(1);
    }

    /// Takes the thread out of its innermost region at `ns`, and counts its part.
    #[inline(always)]
    fn remove_member<O: CallObserver + ?Sized>(&mut self, ns: i64, collector: &mut Collector, observer: &mut O) {
        let Some(member) = self.team.members.pop() else { return };
        self.team.suspended.truncate(member.suspended);
        collector.count(member.sites.region, 1, ns.wrapping_sub(member.entered));
        if let Some(instance) = collector.teams.get(member.instance).filter(|_| member.index == 0) {
            let total = collector.log.totals.openmp.regions.entry(member.sites.region).or_default();
            total.is_nested |= !self.team.members.is_empty();
            instance.join(ns, total);
        }
        collector.teams.get(member.instance).into_iter().for_each(Instance::go);
        observer.work_in(self.team.members.last().map(|outer| outer.part));
        self.last = Some(member.sites.join);
    }

    /// Ends a region in the timeline for its workers, which are then idle if it has `Returned`.
    #[cold]
    fn dismiss_workers(&self, member: &Member, outcome: Outcome, cause: Option<(i64, u32)>, collector: &mut Collector) {
        let workers = collector.teams.get(member.instance).map(|instance| std::mem::take(&mut instance.shown_workers));
        for worker in workers.into_iter().flatten() {
            while collector
                .show_end(worker, self.now, outcome, cause)
                .is_some_and(|call| call != Function::omp_parallel)
            {}
            collector.show_entry(worker, self.now, member.sites.idle);
        }
    }

    #[inline(always)]
    fn join<O: CallObserver>(&mut self, collector: &mut Collector, observer: &mut O) {
        let Some(&member) = self.team.members.last().filter(|member| member.index == 0) else { return };
        let cause = self.last_arrival(collector);
        self.end_wait(self.now, 1, cause, collector);
        self.leave_phase(member.sites.join, self.now, collector, observer);
        if member.is_shown {
            self.dismiss_workers(&member, Outcome::Returned, cause, collector);
            collector.show_end(self.thread, self.now, Outcome::Returned, None);
        }
        self.remove_member(self.now, collector, observer);
        collector.note_team_progress(self.now);
    }

    /// Makes a worker idle if its region has ended before `ns`.
    #[inline(always)]
    pub(super) fn follow_master<O: CallObserver + ?Sized>(
        &mut self,
        ns: i64,
        collector: &mut Collector,
        observer: &mut O,
    ) {
        let Some(&Member { instance, index: 1.., .. }) = self.team.members.last() else { return };
        if let Some(joined) = collector.teams.get(instance).and_then(|instance| instance.joined).filter(|&it| it < ns) {
            self.become_idle(joined, collector, observer);
        }
    }

    fn become_idle<O: CallObserver + ?Sized>(&mut self, joined: i64, collector: &mut Collector, observer: &mut O) {
        let Some(&Member { sites, is_shown, .. }) = self.team.members.last() else { return };
        let joined = self.team.wait.map_or(joined, |wait| wait.since.max(joined));
        observer.catch_up(collector.scale.monotonic(joined), self.site());
        let shows_idle = std::mem::take(&mut self.team.shows_wait) || is_shown;
        self.end_wait(joined, 1, None, collector);
        self.leave_phase(sites.join, joined, collector, observer);
        self.remove_member(joined, collector, observer);
        self.team.wait = Some(Wait { site: sites.idle, since: joined, is_barrier: false });
        (self.team.shows_wait, self.team.interrupted) = (shows_idle, None);
    }

    /// Ends the thread's wait, and takes it out of all its regions.
    pub(super) fn leave_teams<O: CallObserver + ?Sized>(
        &mut self,
        collector: &mut Collector,
        observer: &mut O,
        outcome: Outcome,
    ) {
        // To end is the usual way out of being idle, and for the worker of a nested region also out of its join.
        let outcome = if outcome == Outcome::Unwound && self.team.is_waiting() { Outcome::Returned } else { outcome };
        if std::mem::take(&mut self.team.shows_wait) {
            collector.show_end(self.thread, self.now, outcome, None);
        }
        let is_at_barrier = self.end_wait(self.now, 1, None, collector).is_some_and(|wait| wait.is_barrier);
        if let Some(member) = self.team.members.last().filter(|_| is_at_barrier && outcome == Outcome::Returned) {
            self.leave_phase(member.sites.join, self.now, collector, observer);
        }
        while let Some(&member) = self.team.members.last() {
            if let Some(instance) = collector.teams.get(member.instance).filter(|_| member.is_shown) {
                instance.shown_workers.retain(|&worker| worker != self.thread);
                if member.index == 0 {
                    self.dismiss_workers(&member, outcome, None, collector);
                }
                collector.show_end(self.thread, self.now, outcome, None);
            }
            self.remove_member(self.now, collector, observer);
        }
    }
}
