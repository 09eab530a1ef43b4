//! The instances of parallel regions that are under way. The threads of a team report to theirs, which judges each
//! phase once all have left it.

use ranktrace_model::openmp::{OpenMpTotals, PhaseTotal, RegionTotal};
use ranktrace_model::{SiteId, StackId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, Serializer};

/// Waking a sleeping thread takes less than this. What a phase loses beyond it is a wait for a core, and no overhead.
const MAX_OVERHEAD_NS: i64 = 200_000;
/// Imbalance is told apart by the slowest thread for teams up to this size.
const MAX_THREADS: u32 = 1024;
/// No thread is this many phases ahead of its team, unless another has stopped reporting.
const MAX_PHASES: usize = 1 << 12;
/// This is more than the instances that a master begins in one turn of the collector.
const MAX_RECENT: usize = 256;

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
    /// `None` once it is over.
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
    /// Phase 0, which is the only one of most regions.
    opening_phase: Phase,
    /// The others that some thread has yet to leave, as a ring whose length is a power of two.
    later_phases: Vec<Phase>,
    /// The number of the first phase that some thread has yet to leave, and when the one before ended.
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

    /// One more worker begins its part.
    #[inline(always)]
    pub fn come(&mut self) {
        self.came = self.came.wrapping_add(1);
    }

    /// A thread leaves. With the last one, the instance is over.
    #[inline(always)]
    pub fn go(&mut self) {
        self.gone = self.gone.wrapping_add(1);
        if self.gone == self.threads {
            self.id = None;
        }
    }

    #[inline(always)]
    fn phase(&mut self, number: u64) -> Option<&mut Phase> {
        if number == 0 {
            return (self.first_phase == 0).then_some(&mut self.opening_phase);
        }
        if number.wrapping_sub(self.first_phase) >= self.later_phases.len() as u64 {
            self.make_room_for(number)?;
        }
        let at = number as usize & self.later_phases.len().wrapping_sub(1);
        self.later_phases.get_mut(at)
    }

    #[cold]
    fn make_room_for(&mut self, number: u64) -> Option<()> {
        let ahead = usize::try_from(number.wrapping_sub(self.first_phase)).ok().filter(|&ahead| ahead < MAX_PHASES)?;
        let (old, new) = (self.later_phases.len(), (ahead + 1).next_power_of_two());
        self.later_phases.resize(new, Phase::default());
        for number in (0..old).map(|ahead| ahead.wrapping_add(self.first_phase as usize)) {
            self.later_phases.swap(number % old, number % new);
        }
        Some(())
    }

    #[inline(always)]
    pub fn arrive(&mut self, phase: u64, thread: u32, now: i64) {
        if let Some(phase) = self.phase(phase) {
            phase.last = std::hint::select_unpredictable(now > phase.last.0, (now, thread), phase.last);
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

/// The instances by their ids. Most last less than a turn of the collector, and are found without following a pointer.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Instance>")]
pub(crate) struct Teams {
    /// The latest instance for each hash. These are used again, together with their memory. The length is a power of
    /// two. It grows only when two instances collide, since a short table stays in the processor's cache.
    recent: Vec<Instance>,
    /// Those that a later one has displaced.
    others: FxHashMap<u64, Instance>,
}

impl Teams {
    /// A master's instances follow each other. Its thread's id is in the upper half of theirs.
    #[inline(always)]
    fn hash(&self, id: u64) -> usize {
        id.wrapping_add((id >> 32) * 97) as usize & self.recent.len().wrapping_sub(1)
    }

    /// The instance, unless it is over or its fork was not recorded.
    #[inline(always)]
    pub fn get(&mut self, id: u64) -> Option<&mut Instance> {
        #[cold]
        fn displaced(others: &mut FxHashMap<u64, Instance>, id: u64) -> Option<&mut Instance> {
            others.get_mut(&id).filter(|instance| instance.id.is_some())
        }
        let at = self.hash(id);
        match self.recent.get_mut(at) {
            Some(instance) if instance.id == Some(id) => Some(instance),
            _ => displaced(&mut self.others, id),
        }
    }

    /// The master is its first thread to come.
    #[inline(always)]
    pub fn fork(&mut self, id: u64, sites: RegionSites, master: u32, now: i64, is_shown: bool) -> &mut Instance {
        if self.recent.get(self.hash(id)).is_none_or(|older| older.id.is_some()) {
            self.make_room_for(id);
        }
        let at = self.hash(id);
        let new = &mut self.recent[at];
        (new.id, new.sites, new.master, new.forked, new.joined, new.is_shown) =
            (Some(id), sites, master, now, None, is_shown);
        (new.threads, new.came, new.gone, new.first_phase, new.phase_began) = (0, 1, 0, 0, 0);
        new.shown_workers.clear();
        new.opening_phase.clear();
        new.later_phases.clear();
        new
    }

    #[cold]
    fn make_room_for(&mut self, id: u64) {
        let (at, length) = (self.hash(id), self.recent.len());
        let displaced = if length < MAX_RECENT { 0..length } else { at..at + 1 };
        self.others.extend(by_id(self.recent[displaced].iter_mut().map(std::mem::take)));
        self.recent.resize_with((2 * length).clamp(1, MAX_RECENT), Instance::default);
    }

    /// Forgets the instances that are over, also if some of their threads never came, as happens to one that is not
    /// recorded.
    pub fn forget_ended(&mut self, now: i64) {
        for instance in self.recent.iter_mut().chain(self.others.values_mut()).filter(|it| it.id.is_some()) {
            if instance.gone == instance.came && instance.joined.is_some_and(|joined| joined <= now) {
                instance.id = None;
            }
        }
        self.others.retain(|_, instance| instance.id.is_some());
    }
}

/// A checkpoint has only the instances that are under way.
impl Serialize for Teams {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let instances = self.recent.iter().chain(self.others.values());
        instances.filter(|instance| instance.id.is_some()).collect::<Vec<_>>().serialize(serializer)
    }
}

impl From<Vec<Instance>> for Teams {
    fn from(instances: Vec<Instance>) -> Self {
        Self { recent: Vec::new(), others: by_id(instances.into_iter()).collect() }
    }
}

/// Leaves out the instances that are over.
fn by_id(instances: impl Iterator<Item = Instance>) -> impl Iterator<Item = (u64, Instance)> {
    instances.filter_map(|instance| Some((instance.id?, instance)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_that_collide_are_all_found_until_they_are_over_and_outlast_a_checkpoint() {
        let (mut teams, ids) = (Teams::default(), 0..3 * MAX_RECENT as u64);
        for id in ids.clone() {
            teams.fork(id, RegionSites::default(), 0, id as i64, false).set_threads(1);
        }
        ids.clone().step_by(2).for_each(|id| teams.get(id).unwrap().go());
        let copy = postcard::from_bytes(&postcard::to_allocvec(&teams).unwrap()).unwrap();
        for mut teams in [teams, copy] {
            let forks = ids.clone().filter_map(|id| Some(teams.get(id)?.forked as u64));
            assert!(forks.eq(ids.clone().skip(1).step_by(2)));
        }
    }

    #[test]
    fn a_thread_may_report_many_phases_before_its_fellow() {
        let mut teams = Teams::default();
        let instance = teams.fork(1, RegionSites::default(), 0, 0, false);
        instance.set_threads(2);
        // In each phase the master works for as long as the phase's number says, and the worker not at all.
        let mut leave = |index: u32, phase: u64| {
            let share = Share::plain(index, SiteId(0), [0, if index == 0 { phase as i64 } else { 0 }, 100]);
            instance.take_share(phase, &share).map(|verdict| verdict.longest_ns as u64)
        };
        for phases in [0..3, 3..5, 5..40] {
            assert!(phases.clone().all(|phase| leave(0, phase).is_none()));
            assert!(phases.clone().map(|phase| leave(1, phase)).eq(phases.map(Some)));
        }
    }
}
