//! The instances of parallel regions that are under way. The threads of a team report to theirs, which judges each
//! phase once all have left it.

use ranktrace_model::openmp::{OpenMpTotals, PhaseTotal, RegionTotal};
use ranktrace_model::{SiteId, StackId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Waking a sleeping thread takes less than this. What a phase loses beyond it is a wait for a core, and no overhead.
const MAX_OVERHEAD_NS: i64 = 200_000;
/// Imbalance is told apart by the slowest thread for teams up to this size.
const MAX_THREADS: u32 = 1024;
/// No thread is this many phases ahead of its team, unless another has stopped reporting.
const MAX_PHASES: usize = 1 << 12;
/// This is more than the instances that a master begins in one turn of the collector.
const RECENT: usize = 256;
const NOWHERE: Place = Place::MAX;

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
#[derive(Clone, Copy)]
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
struct Shares {
    due: (i64, i64),
    work_ns: (i64, i64),
    slowest: u32,
    due_without_locks: i64,
    busy_ns: i64,
    left: i64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Phase {
    /// How many threads have left it. Their shares mean nothing until one has.
    count: u32,
    shares: Shares,
    /// When a thread last came to the barrier, or back to it from a task, and which. The time is 0 until one has.
    last: (i64, u32),
}

/// What a phase has cost, as in [`PhaseTotal`].
pub(crate) struct Verdict {
    mean_ns: i64,
    longest_ns: i64,
    imbalance_ns: i64,
    slowest: usize,
    lock_ns: i64,
    overhead_ns: i64,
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
    /// A team's size and its inverse for [`mean`], since multiplying is quicker than dividing.
    each: (u32, u64),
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

impl Shares {
    #[inline(always)]
    fn of(share: &Share, forked: i64) -> Self {
        let due = share.due.wrapping_sub(forked);
        Self {
            due: (due, due),
            work_ns: (share.work_ns, share.work_ns),
            slowest: share.index,
            due_without_locks: due.wrapping_sub(share.lock_ns),
            busy_ns: share.busy_ns,
            left: share.left.wrapping_sub(forked),
        }
    }

    #[inline(always)]
    fn with(self, other: &Self) -> Self {
        let add = |own: (i64, i64), other: (i64, i64)| (own.0.wrapping_add(other.0), own.1.max(other.1));
        // Which thread is the slowest cannot be predicted, so this must not become a branch.
        let (own_ns, other_ns) = (self.work_ns.1, other.work_ns.1);
        let is_slower = (own_ns > other_ns) | ((own_ns == other_ns) & (self.slowest > other.slowest));
        Self {
            due: add(self.due, other.due),
            work_ns: add(self.work_ns, other.work_ns),
            slowest: std::hint::select_unpredictable(is_slower, self.slowest, other.slowest),
            due_without_locks: self.due_without_locks.max(other.due_without_locks),
            busy_ns: self.busy_ns.max(other.busy_ns),
            left: self.left.max(other.left),
        }
    }
}

impl Phase {
    #[inline(always)]
    fn clear(&mut self) {
        (self.count, self.last.0) = (0, 0);
    }
}

impl Verdict {
    #[inline(always)]
    pub fn add_to(self, total: &mut PhaseTotal) {
        #[cold]
        fn lengthen(by_thread: &mut Vec<u64>, slowest: usize) -> &mut u64 {
            by_thread.resize(slowest + 1, 0);
            &mut by_thread[slowest]
        }
        let add = |sum: &mut u64, ns: i64| *sum = sum.wrapping_add(ns.max(0) as u64);
        add(&mut total.count, 1);
        add(&mut total.mean_ns, self.mean_ns);
        add(&mut total.longest_ns, self.longest_ns);
        add(&mut total.lock_ns, self.lock_ns);
        add(&mut total.overhead_ns, self.overhead_ns);
        match total.imbalance_ns.get_mut(self.slowest) {
            Some(sum) => add(sum, self.imbalance_ns),
            None => add(lengthen(&mut total.imbalance_ns, self.slowest), self.imbalance_ns),
        }
    }
}

impl Instance {
    #[inline(always)]
    pub fn set_threads(&mut self, threads: u32) {
        self.threads = threads;
        if self.each.0 != threads {
            self.each = (threads, (1u64 << 63).div_ceil(threads.max(1).into()));
        }
    }

    /// The master has left it.
    #[inline(always)]
    pub fn join(&mut self, now: i64, total: &mut RegionTotal) {
        self.joined = Some(now);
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
        if let Some(verdict) = self.take_share(number, share) {
            verdict.add_to(totals.phases.entry((self.sites.region, share.barrier)).or_default());
        }
    }

    /// As [`Instance::leave_phase`], for a caller that has the phase's total at hand. The last thread to leave gets the
    /// verdict.
    #[inline(always)]
    pub fn take_share(&mut self, number: u64, share: &Share) -> Option<Verdict> {
        let (own, threads, is_first) = (Shares::of(share, self.forked), self.threads, number == self.first_phase);
        let phase = self.phase(number)?;
        let shares = if phase.count == 0 { own } else { own.with(&phase.shares) };
        phase.count = phase.count.wrapping_add(1);
        if phase.count == threads && is_first {
            phase.clear();
            return Some(self.judge(shares));
        }
        phase.shares = shares;
        None
    }

    /// All threads have left the first phase.
    #[inline(always)]
    fn judge(&mut self, shares: Shares) -> Verdict {
        let began = std::mem::replace(&mut self.phase_began, shares.left);
        self.first_phase = self.first_phase.wrapping_add(1);
        let [mean_due, mean_ns] = [shares.due.0, shares.work_ns.0].map(|sum| mean(sum, self.each.1));
        Verdict {
            mean_ns,
            longest_ns: shares.work_ns.1,
            // Uneven arrivals may come from a late start, a lock or a lost core. Uneven work may be what a dynamic
            // schedule has made of those. Only where both are uneven has the work held the team up.
            imbalance_ns: shares.due.1.wrapping_sub(mean_due).min(shares.work_ns.1.wrapping_sub(mean_ns)),
            slowest: shares.slowest.min(MAX_THREADS - 1) as usize,
            lock_ns: shares.due.1.wrapping_sub(shares.due_without_locks),
            overhead_ns: shares.left.wrapping_sub(began).wrapping_sub(shares.busy_ns).min(MAX_OVERHEAD_NS),
        }
    }
}

/// The `inverse` is that of the number of terms, times 2^63 and rounded up.
#[inline(always)]
fn mean(sum: i64, inverse: u64) -> i64 {
    ((u128::from((sum.max(0) as u64) << 1) * u128::from(inverse)) >> 64) as i64
}

/// An instance's place in [`Teams`].
pub(crate) type Place = u32;

/// Places are used again, together with their memory.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Teams {
    instances: Vec<Instance>,
    free: Vec<Place>,
    /// The places of this round's instances by their ids' hashes, and those of all others by their ids.
    recent: Vec<Place>,
    others: FxHashMap<u64, Place>,
}

/// A master's instances follow each other. Its thread's id is in the upper half of theirs.
#[inline(always)]
fn hash(id: u64) -> usize {
    (id.wrapping_add((id >> 32) * 97)) as usize % RECENT
}

impl Teams {
    #[inline(always)]
    pub fn get(&mut self, place: Place) -> Option<&mut Instance> {
        self.instances.get_mut(place as usize)
    }

    #[inline(always)]
    pub fn find(&self, id: u64) -> Option<(Place, &Instance)> {
        let at = |&place: &Place| Some((place, self.instances.get(place as usize).filter(|it| it.id == Some(id))?));
        self.recent.get(hash(id)).and_then(at).or_else(|| self.others.get(&id).and_then(at))
    }

    /// The master is its first thread to come.
    #[inline(always)]
    pub fn fork(&mut self, id: u64, sites: RegionSites, master: u32, now: i64, is_shown: bool) -> Place {
        let place = self.free.pop().unwrap_or_else(|| {
            self.instances.push(Instance::default());
            self.instances.len() as Place - 1
        });
        match self.recent.get_mut(hash(id)) {
            Some(entry @ &mut NOWHERE) => *entry = place,
            _ => self.displace(id, place),
        }
        if let Some(new) = self.get(place) {
            (new.id, new.sites, new.master, new.forked, new.joined, new.is_shown) =
                (Some(id), sites, master, now, None, is_shown);
            (new.threads, new.came, new.gone, new.first_phase, new.phase_began) = (0, 1, 0, 0, 0);
            new.shown_workers.clear();
            new.phases.truncate(1);
            new.phases.first_mut().into_iter().for_each(Phase::clear);
        }
        place
    }

    #[cold]
    fn displace(&mut self, id: u64, place: Place) {
        self.recent.resize(RECENT, NOWHERE);
        let older = std::mem::replace(&mut self.recent[hash(id)], place);
        self.keep_among_others(older);
    }

    fn keep_among_others(&mut self, place: Place) {
        self.get(place).and_then(|instance| instance.id).inspect(|&id| _ = self.others.insert(id, place));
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
            match self.recent.get_mut(hash(id)).filter(|entry| **entry == place) {
                Some(entry) => *entry = NOWHERE,
                None => _ = self.others.remove(&id),
            }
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
        // The rest keeps checkpoints small.
        std::mem::take(&mut self.recent).into_iter().for_each(|place| self.keep_among_others(place));
        self.instances.truncate(self.instances.iter().rposition(|it| it.id.is_some()).map_or(0, |last| last + 1));
        self.free.retain(|&place| (place as usize) < self.instances.len());
        self.free.sort_unstable_by(|a, b| b.cmp(a));
    }
}
