//! Events by the names that `perf list` gives them.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};

/// What the kernel is asked to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub kind: u32,
    pub config: u64,
}

pub const TASK_CLOCK: Config = Config { kind: PERF_TYPE_SOFTWARE, config: 1 };
pub const PAGE_FAULTS: Config = Config { kind: PERF_TYPE_SOFTWARE, config: 2 };

/// Each list is in the order of the kernel's numbers. A row's first name is the one that reports use.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// Accesses and misses, for each operation.
const CACHE_EVENTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The usual spelling of a name in any case, and what it stands for.
pub fn parse(name: &str) -> Option<(String, Config)> {
    let listed = |kind, rows: &[&[&str]]| {
        let (config, row) =
            (0..).zip(rows).find(|(_, row)| row.iter().any(|known| known.eq_ignore_ascii_case(name)))?;
        Some((row[0].to_owned(), Config { kind, config }))
    };
    let cache = || {
        let mut all = (0..7 * 6).map(|at| {
            let (cache, operation, result) = (at / 6, at % 6 / 2, at % 2);
            let config = Config { kind: PERF_TYPE_HW_CACHE, config: (cache | operation << 8 | result << 16) as u64 };
            (format!("{}-{}", CACHES[cache], CACHE_EVENTS[operation][result]), config)
        });
        all.find(|(known, _)| known.eq_ignore_ascii_case(name))
    };
    let raw = || {
        let digits = name.strip_prefix(['r', 'R'])?;
        let digits = Some(digits.trim_start_matches("0x")).filter(|digits| !digits.starts_with('+'))?;
        Some((name.to_ascii_lowercase(), Config { kind: PERF_TYPE_RAW, config: u64::from_str_radix(digits, 16).ok()? }))
    };
    listed(PERF_TYPE_HARDWARE, &HARDWARE).or_else(|| listed(PERF_TYPE_SOFTWARE, &SOFTWARE)).or_else(cache).or_else(raw)
}

impl Config {
    pub fn is_software(self) -> bool {
        self.kind == PERF_TYPE_SOFTWARE
    }

    /// Switches and migrations happen in the kernel, so without privilege they would count a false 0.
    pub(crate) fn needs_kernel(self) -> bool {
        self.is_software() && matches!(self.config, 3 | 4)
    }

    /// The two clocks count kernel time too, whatever is excluded.
    pub(crate) fn is_clock(self) -> bool {
        self.is_software() && self.config <= 1
    }

    /// Whether it counts page faults: all of them, or the minor or major ones.
    pub fn is_faults(self) -> bool {
        self.is_software() && matches!(self.config, 2 | 5 | 6)
    }

    /// The same event on one kind of core of a hybrid processor, whose PMU has this type.
    pub fn on_pmu(self, pmu: u32) -> Self {
        match self.kind {
            PERF_TYPE_RAW => Self { kind: pmu, ..self },
            _ => Self { config: self.config | u64::from(pmu) << 32, ..self },
        }
    }
}

/// The value of `RANKTRACE_COUNTERS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// No event is listed twice, and there are at most [`Selection::MAX`].
    pub events: Vec<(String, Config)>,
    /// Why words of the list were left out.
    pub complaints: Vec<String>,
    /// True for `none`, with which no perf event at all is opened.
    pub is_off: bool,
}

impl Selection {
    pub const DEFAULT: &str =
        "cycles,instructions,cache-references,cache-misses,branches,branch-misses,task-clock,page-faults";
    pub const MAX: usize = 24;

    pub fn parse(list: &str) -> Self {
        let mut selection = Self { is_off: list.trim().eq_ignore_ascii_case("none"), ..Self::default() };
        for word in list.split([',', ' ', '\t', '\n', '\r']).filter(|word| !word.is_empty() && !selection.is_off) {
            match parse(word) {
                Some(event) if selection.events.iter().any(|known| known.1 == event.1) => {}
                Some(event) if selection.events.len() < Self::MAX => selection.events.push(event),
                Some(_) => selection.complaints.push(format!("{word:?} is past the limit of {} counters", Self::MAX)),
                None if word.contains(':') => {
                    selection.complaints.push(format!("{word:?} has a modifier; leave that out"))
                }
                None => selection.complaints.push(format!(
                    "{word:?} is not a hardware, cache or software event of `perf list`, nor a raw code such as r01c2"
                )),
            }
        }
        selection
    }
}
