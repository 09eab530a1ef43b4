//! The instances of parallel regions that are under way. The threads of a team report to theirs, which judges each
//! phase once all have left it.

use ranktrace_model::openmp::OpenMpTotals;
use ranktrace_model::{SiteId, StackId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Waking a sleeping thread takes less than this. What a phase loses beyond it is a wait for a core, and no overhead.
const MAX_OVERHEAD_NS: i64 = 200_000;
/// Imbalance is told apart by the slowest thread for teams up to this size.
const MAX_THREADS: u32 = 1024;
/// No thread is this many phases ahead of its team, unless another has stopped reporting.
const MAX_PHASES: usize = 1 << 12;

/// The sites of one region's calls, and the stack from which it is begun.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RegionSites {
    pub region: SiteId,
    pub fork: SiteId,
    pub join: SiteId,
    pub idle: SiteId,
    pub callers: StackId,
}

/// What one thread did in one phase.
pub(crate) struct Share {
    /// Its number in the team.
    pub index: u32,
    pub barrier: SiteId,
    /// When it would have reached the barrier, had it run its tasks first and never waited for any.
    pub due: i64,
    pub left: i64,
    /// Its time before the barrier and in tasks, and the parts of that which were work, and waits for locks.
    pub busy_ns: i64,
    pub work_ns: i64,
    pub lock_ns: i64,
}

/// Sums and maxima of the [`Share`]s so far. Moments count from the fork.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Phase {
    shares: u32,
    due: (i64, i64),
    work_ns: (i64, i64),
    slowest: u32,
    due_without_locks: i64,
    busy_ns: i64,
    left: i64,
    /// When a thread last came to the barrier, or back to it from a task, and which. The time is 0 until one has.
    last: (i64, u32),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Instance {
    /// `None` once its place is free.
    id: Option<u64>,
    pub sites: RegionSites,
    /// The master's number in the trace.
    pub master: u32,
    pub forked: i64,
    pub joined: Option<i64>,
    /// Whether it is in the timeline, and then the workers that are in it there.
    pub is_shown: bool,
    pub shown_workers: Vec<u32>,
    /// 0 until the master has begun its part.
    threads: u32,
    /// A team's size and its inverse, since multiplying is quicker than dividing.
    each: (u32, f64),
    /// How many threads have come, and how many of them have gone.
    came: u32,
    gone: u32,
    /// The phases that some thread has yet to leave, as a ring whose length is a power of two. Then the number of the
    /// first, and when the one before ended.
    phases: Vec<Phase>,
    first_phase: u64,
    phase_began: i64,
}

impl Share {
    /// For a thread that did nothing but work from when it began to when it was due, and then waited until it left.
    #[inline(always)]
    pub fn plain(index: u32, barrier: SiteId, [began, due, left]: [i64; 3]) -> Self {
        Self { index, barrier, due, left, busy_ns: due - began, work_ns: due - began, lock_ns: 0 }
    }
}

impl Instance {
    #[inline(always)]
    pub fn set_threads(&mut self, threads: u32) {
        self.threads = threads;
        if self.each.0 != threads {
            self.each = (threads, 1.0 / f64::from(threads));
        }
    }

    /// The master has left it.
    #[inline(always)]
    pub fn join(&mut self, now: i64, totals: &mut OpenMpTotals) {
        self.joined = Some(now);
        let total = totals.regions.entry(self.sites.region).or_default();
        (total.count, total.threads) = (total.count.wrapping_add(1), total.threads.max(self.threads));
        total.ns = total.ns.wrapping_add(now.wrapping_sub(self.forked).max(0) as u64);
    }

    #[inline(always)]
    fn phase(&mut self, number: u64) -> Option<&mut Phase> {
        if number.wrapping_sub(self.first_phase) >= self.phases.len() as u64 {
            self.make_room_for(number)?;
        }
        let at = number as usize & self.phases.len().wrapping_sub(1);
        self.phases.get_mut(at)
    }

    #[cold]
    fn make_room_for(&mut self, number: u64) -> Option<()> {
        let ahead = usize::try_from(number.wrapping_sub(self.first_phase)).ok().filter(|&ahead| ahead < MAX_PHASES)?;
        let length = (ahead + 1).next_power_of_two();
        let old = std::mem::replace(&mut self.phases, vec![Phase::default(); length]);
        for number in (0..old.len()).map(|ahead| ahead.wrapping_add(self.first_phase as usize)) {
            self.phases[number % length] = old[number % old.len()];
        }
        Some(())
    }

    #[inline(always)]
    pub fn arrive(&mut self, phase: u64, thread: u32, now: i64) {
        if let Some(phase) = self.phase(phase) {
            phase.last = if now > phase.last.0 { (now, thread) } else { phase.last };
        }
    }

    /// When the last thread so far came to a phase's barrier, and which.
    pub fn last_arrival(&mut self, phase: u64) -> Option<(i64, u32)> {
        Some(self.phase(phase)?.last).filter(|&(ns, _)| ns != 0)
    }

    #[inline(always)]
    pub fn leave_phase(&mut self, number: u64, share: &Share, totals: &mut OpenMpTotals) {
        let (forked, threads, is_first) = (self.forked, self.threads, number == self.first_phase);
        let Some(stored) = self.phase(number) else { return };
        let add = |(sum, most): (i64, i64), ns: i64| (sum.wrapping_add(ns), most.max(ns));
        let due = share.due.wrapping_sub(forked);
        let phase = Phase {
            shares: stored.shares.wrapping_add(1),
            due: add(stored.due, due),
            work_ns: add(stored.work_ns, share.work_ns),
            slowest: (share.work_ns, share.index).max((stored.work_ns.1, stored.slowest)).1,
            due_without_locks: stored.due_without_locks.max(due.wrapping_sub(share.lock_ns)),
            busy_ns: stored.busy_ns.max(share.busy_ns),
            left: stored.left.max(share.left.wrapping_sub(forked)),
            last: stored.last,
        };
        if phase.shares == threads && is_first {
            *stored = Phase::default();
            self.judge(phase, share.barrier, totals);
        } else {
            *stored = phase;
        }
    }

    /// All threads have left the first phase.
    #[inline(always)]
    fn judge(&mut self, phase: Phase, barrier: SiteId, totals: &mut OpenMpTotals) {
        let began = std::mem::replace(&mut self.phase_began, phase.left);
        self.first_phase = self.first_phase.wrapping_add(1);
        let [mean_due, mean_ns] = [phase.due.0, phase.work_ns.0].map(|sum| (sum as f64 * self.each.1) as i64);
        // Uneven arrivals may come from a late start, a lock or a lost core. Uneven work may be what a dynamic schedule
        // has made of those. Only where both are uneven has the work held the team up.
        let imbalance_ns = phase.due.1.wrapping_sub(mean_due).min(phase.work_ns.1.wrapping_sub(mean_ns));
        let total = totals.phases.entry((self.sites.region, barrier)).or_default();
        let slowest = phase.slowest.min(MAX_THREADS - 1) as usize;
        if slowest >= total.imbalance_ns.len() {
            total.imbalance_ns.resize(slowest + 1, 0);
        }
        let add = |sum: &mut u64, ns: i64| *sum = sum.wrapping_add(ns.max(0) as u64);
        add(&mut total.count, 1);
        add(&mut total.mean_ns, mean_ns);
        add(&mut total.longest_ns, phase.work_ns.1);
        add(&mut total.imbalance_ns[slowest], imbalance_ns);
        add(&mut total.lock_ns, phase.due.1.wrapping_sub(phase.due_without_locks));
        add(&mut total.overhead_ns, phase.left.wrapping_sub(began).wrapping_sub(phase.busy_ns).min(MAX_OVERHEAD_NS));
    }
}

/// An instance's place in [`Teams`].
pub(crate) type Place = u32;

/// Places are used again, together with their memory.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Teams {
    instances: Vec<Instance>,
    free: Vec<Place>,
    places: FxHashMap<u64, Place>,
}

impl Teams {
    #[inline(always)]
    pub fn get(&mut self, place: Place) -> Option<&mut Instance> {
        self.instances.get_mut(place as usize)
    }

    #[inline(always)]
    pub fn find(&self, id: u64) -> Option<(Place, &Instance)> {
        let place = *self.places.get(&id)?;
        Some((place, self.instances.get(place as usize)?))
    }

    /// The master is its first thread to come.
    #[inline(always)]
    pub fn fork(&mut self, id: u64, sites: RegionSites, master: u32, now: i64, is_shown: bool) -> Place {
        let place = self.free.pop().unwrap_or_else(|| {
            self.instances.push(Instance::default());
            self.instances.len() as Place - 1
        });
        self.places.insert(id, place);
        if let Some(new) = self.get(place) {
            (new.id, new.sites, new.master, new.forked, new.joined, new.is_shown) =
                (Some(id), sites, master, now, None, is_shown);
            (new.threads, new.came, new.gone, new.first_phase, new.phase_began) = (0, 1, 0, 0, 0);
            new.shown_workers.clear();
            new.phases.truncate(1);
            new.phases.fill(Phase::default());
        }
        place
    }

    #[inline(always)]
    pub fn come(&mut self, place: Place) {
        self.get(place).into_iter().for_each(|instance| instance.came = instance.came.wrapping_add(1));
    }

    #[inline(always)]
    pub fn go(&mut self, place: Place) {
        let Some(instance) = self.get(place) else { return };
        instance.gone = instance.gone.wrapping_add(1);
        if instance.gone == instance.threads {
            self.forget(place);
        }
    }

    #[inline(always)]
    fn forget(&mut self, place: Place) {
        if let Some(id) = self.get(place).and_then(|instance| instance.id.take()) {
            self.places.remove(&id);
            self.free.push(place);
        }
    }

    /// Forgets the instances that are over though some of their threads never came, as happens to one that is not
    /// recorded.
    pub fn forget_ended(&mut self, now: i64) {
        for place in 0..self.instances.len() as Place {
            if self.get(place).is_some_and(|it| it.gone == it.came && it.joined.is_some_and(|joined| joined <= now)) {
                self.forget(place);
            }
        }
        // That keeps checkpoints small.
        self.instances.truncate(self.instances.iter().rposition(|it| it.id.is_some()).map_or(0, |last| last + 1));
        self.free.retain(|&place| (place as usize) < self.instances.len());
        self.free.sort_unstable_by(|a, b| b.cmp(a));
    }
}
