//! Sums each rank's waits by call, kind and partner, without a table of all ranks by all ranks.

use ranktrace_model::accumulate;
use ranktrace_trace::matching::WaitKind;
use rustc_hash::FxHashMap;

/// How many rows with a partner all ranks have together, and how many each has at least.
const ROWS: usize = 1 << 18;
const ROWS_PER_RANK: usize = 16;
/// What a wait adds to a count while it is summed. An estimate may be a fraction.
const COUNT_UNIT: u64 = 256;

/// A category, a kind and the partner's rank, which is `None` for the sum of those that were folded away.
pub(super) type Key = (u32, WaitKind, Option<u32>);

#[derive(Default)]
struct Rows {
    /// The count and the time.
    sums: FxHashMap<Key, [u64; 2]>,
    /// How many the last folding left.
    folded: usize,
}

pub(super) struct Partners {
    /// By process.
    rows: Vec<Rows>,
    kept: usize,
}

impl Partners {
    pub fn new(processes: usize) -> Self {
        let rows = (0..processes).map(|_| Rows::default()).collect();
        Self { rows, kept: ROWS_PER_RANK.max(ROWS / processes.max(1)) }
    }

    /// Adds a wait that stands for this many `times`, and for `ns` in all.
    #[inline]
    pub fn add(&mut self, process: u32, (category, kind, partner): (u32, WaitKind, u32), times: f64, ns: u64) {
        let rows = &mut self.rows[process as usize];
        accumulate(
            rows.sums.entry((category, kind, Some(partner))).or_default(),
            [(times * COUNT_UNIT as f64) as u64, ns],
        );
        if rows.sums.len() > self.kept + rows.folded.max(self.kept) {
            rows.fold(self.kept);
        }
    }

    /// The sums of each process in turn.
    pub fn into_rows(self) -> impl Iterator<Item = FxHashMap<Key, [u64; 2]>> {
        self.rows.into_iter().map(move |mut rows| {
            rows.fold(self.kept);
            rows.sums.values_mut().for_each(|[count, _]| *count = count.div_ceil(COUNT_UNIT));
            rows.sums
        })
    }
}

impl Rows {
    /// Takes the partner from all but the largest rows.
    #[cold]
    fn fold(&mut self, kept: usize) {
        let named = self.sums.iter().filter(|(key, _)| key.2.is_some());
        let mut named: Vec<_> = named.map(|(&key, &[count, ns])| (std::cmp::Reverse(ns), key, count)).collect();
        named.sort_unstable();
        for (std::cmp::Reverse(ns), key, count) in named.into_iter().skip(kept) {
            self.sums.remove(&key);
            accumulate(self.sums.entry((key.0, key.1, None)).or_default(), [count, ns]);
        }
        self.folded = self.sums.len();
    }
}
