//! What one thread has done since it last met each of its partners, in bounded memory.
//!
//! Its newest intervals are kept as they are. Older ones are summed by category, but never across one of its latest
//! meetings, so the time since such a meeting is exact however long ago it was. Other sums are shared out by time.

use rustc_hash::FxHashMap;

/// Stands for time spent waiting, in place of a category.
pub(super) const WAITING: u32 = u32::MAX;
/// Stands for the category of a thread's interval that has not ended yet.
pub(super) const CURRENT: u32 = u32::MAX - 1;

/// How many entries are kept as they are, and how many there may be before the rest are summed.
const RECENT: usize = 64;
const ENTRIES: usize = 256;
/// How many of the latest meetings with single partners, and on communicators, keep sums apart.
const EXACT_PARTNERS: usize = 32;
const COMMUNICATORS: usize = 8;
const PARTNERS: usize = 1024;

#[derive(Clone, Copy)]
struct Entry {
    start: i64,
    end: i64,
    /// Spread evenly from `start` to `end`.
    ns: i64,
    category: u32,
}

impl Entry {
    #[inline]
    fn within(&self, from: i64, to: i64) -> i64 {
        if from <= self.start && self.end <= to {
            return self.ns;
        }
        let (overlap, length) = ((self.end.min(to) - self.start.max(from)).max(0), self.end - self.start);
        if self.ns == length { overlap } else { (self.ns as f64 * (overlap as f64 / length as f64)) as i64 }
    }
}

#[derive(Default)]
pub(super) struct History {
    /// In the order of their ends.
    entries: Vec<Entry>,
    /// How many entries the last summing left.
    summed: usize,
    /// All its waiting so far.
    pub waited: i64,
    /// By thread: when a wait of one of the two for the other last ended.
    partners: FxHashMap<u32, i64>,
    /// By communicator, the latest last: when all members were last in a collective together.
    communicators: Vec<(u32, i64)>,
}

impl History {
    #[inline]
    pub fn add(&mut self, start: i64, end: i64, ns: i64, category: u32) {
        if ns > 0 {
            if self.entries.len() >= ENTRIES.max(2 * self.summed) {
                self.sum(RECENT);
            }
            self.entries.push(Entry { start, end, ns, category });
        }
    }

    /// Sums all entries but the last `recent` ones.
    #[cold]
    pub fn sum(&mut self, recent: usize) {
        let mut borders: Vec<i64> = self.partners.values().copied().collect();
        if borders.len() > EXACT_PARTNERS {
            borders.select_nth_unstable_by(EXACT_PARTNERS, |a, b| b.cmp(a));
            borders.truncate(EXACT_PARTNERS);
        }
        borders.extend(self.communicators.iter().map(|&(_, time)| time));
        borders.sort_unstable();
        let (old, mut sums, mut next) = (self.entries.len().saturating_sub(recent), Vec::new(), 0);
        for border in borders.into_iter().chain([i64::MAX]) {
            let count = self.entries[next..old].iter().take_while(|entry| entry.end <= border).count();
            let block = &mut self.entries[next..next + count];
            let span = block.iter().map(|entry| (entry.start, entry.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            let Some((start, end)) = span else { continue };
            block.sort_unstable_by_key(|entry| entry.category);
            let same = block.chunk_by(|a, b| a.category == b.category);
            sums.extend(same.map(|same| Entry { start, end, ns: same.iter().map(|entry| entry.ns).sum(), ..same[0] }));
            next += count;
        }
        self.entries.splice(..old, sums);
        self.summed = self.entries.len();
        if recent == 0 {
            self.entries.shrink_to_fit();
        }
    }

    /// Hands `visit` the time in each category between two moments. Returns where on the scale of
    /// [`History::waited`] the waiting between them starts and ends.
    #[inline]
    pub fn between(&self, from: i64, to: i64, mut visit: impl FnMut(u32, i64)) -> [i64; 2] {
        let (mut within, mut after) = (0, 0);
        for entry in self.entries.iter().rev().take_while(|entry| entry.end > from) {
            let ns = entry.within(from, to);
            if entry.category == WAITING {
                (within, after) = (within + ns, after + entry.within(to, i64::MAX));
            } else if ns > 0 {
                visit(entry.category, ns);
            }
        }
        [(self.waited - after - within).max(0), (self.waited - after).max(0)]
    }

    /// Turns the time between two moments into waiting, in the categories that `take` accepts. Returns how much it was.
    pub fn turn_to_waiting(&mut self, from: i64, to: i64, mut take: impl FnMut(u32, i64) -> bool) -> i64 {
        let (mut at, mut all) = (self.entries.len(), 0);
        while at > 0 && self.entries[at - 1].end > from {
            at -= 1;
            let entry = self.entries[at];
            let ns = entry.within(from, to);
            if entry.category == WAITING || ns == 0 || !take(entry.category, ns) {
                continue;
            }
            all += ns;
            let waiting = Entry { start: entry.start.max(from), end: entry.end.min(to), ns, category: WAITING };
            if ns == entry.ns {
                self.entries[at] = waiting;
            } else {
                let start = if entry.start >= from { waiting.end } else { entry.start };
                self.entries[at] = Entry { start, ns: entry.ns - ns, ..entry };
                self.entries.insert(at, waiting);
            }
        }
        self.waited += all;
        all
    }

    pub fn meet(&mut self, thread: u32, time: i64) {
        let last = self.partners.entry(thread).or_insert(time);
        *last = time.max(*last);
        if self.partners.len() > PARTNERS {
            let mut times: Vec<i64> = self.partners.values().copied().collect();
            let median = *times.select_nth_unstable(PARTNERS / 2).1;
            self.partners.retain(|_, time| *time > median);
        }
    }

    #[inline]
    pub fn meet_on(&mut self, communicator: u32, time: i64) {
        self.communicators.retain(|&(known, _)| known != communicator);
        if self.communicators.len() == COMMUNICATORS {
            self.communicators.remove(0);
        }
        self.communicators.push((communicator, time));
    }

    /// When this thread last met `thread`, whose history is `other`.
    #[inline]
    pub fn last_met(&self, other: &Self, thread: u32) -> Option<i64> {
        let is_shared = |(own, _): &&(u32, i64)| other.communicators.iter().any(|(theirs, _)| theirs == own);
        let together = self.communicators.iter().rev().find(is_shared).map(|&(_, time)| time);
        together.max(self.partners.get(&thread).copied())
    }
}
