//! The `RANKTRACE_` environment variables, which the library reads and `ranktrace run` sets.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ranktrace_model::Function;
use strum::{Display, IntoStaticStr, VariantArray};

pub const PREFIX: &str = "RANKTRACE_";
pub const DIR: &str = "RANKTRACE_DIR";
pub const MAX_SIZE: &str = "RANKTRACE_MAX_SIZE";
pub const PLAIN_SIZE: &str = "RANKTRACE_PLAIN_SIZE";
pub const WINDOW: &str = "RANKTRACE_WINDOW";
pub const FROM: &str = "RANKTRACE_FROM";
pub const TO: &str = "RANKTRACE_TO";
pub const RANKS: &str = "RANKTRACE_RANKS";
pub const EXCLUDE: &str = "RANKTRACE_EXCLUDE";
pub const CLOCK: &str = "RANKTRACE_CLOCK";
pub const MEMORY: &str = "RANKTRACE_MEMORY";
pub const MPIRUN: &str = "RANKTRACE_MPIRUN";
pub const COUNTERS: &str = "RANKTRACE_COUNTERS";
pub const COUNTERS_AT: &str = "RANKTRACE_COUNTERS_AT";
pub const PROBES: &str = "RANKTRACE_PROBES";
pub const ALL: [&str; 14] =
    [DIR, MAX_SIZE, PLAIN_SIZE, WINDOW, FROM, TO, RANKS, EXCLUDE, PROBES, COUNTERS, COUNTERS_AT, CLOCK, MEMORY, MPIRUN];

pub const DEFAULT_DIR: &str = "ranktrace.out";
pub const DEFAULT_WINDOW: Time = Time(2_000_000_000);

/// The size limit of each process in a job of this many ranks, unless the user has set one. It keeps a large job near
/// 32 GiB.
pub fn default_max_size(ranks: u32) -> Size {
    Size(((32 << 30) / u64::from(ranks.max(1))).clamp(1 << 20, 256 << 20))
}

pub fn default_plain_size(Size(max_size): Size) -> Size {
    Size((max_size / 8).min(32 << 20))
}

/// Launchers tell a process its rank in one of these.
pub const RANK_VARIABLES: [&str; 8] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "FLUX_TASK_RANK",
    "JSM_NAMESPACE_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
];

/// What a setting's value should have been.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct Expected(String);

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let text = text.trim().to_ascii_uppercase();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let shift = match unit.trim_start() {
            "" | "B" => Some(0),
            "K" | "KB" | "KIB" => Some(10),
            "M" | "MB" | "MIB" => Some(20),
            "G" | "GB" | "GIB" => Some(30),
            "T" | "TB" | "TIB" => Some(40),
            _ => None,
        };
        // This is computed in integers, since the program may have unmasked floating-point traps.
        let bytes = || {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits = u128::from([whole, fraction].concat().parse::<u64>().ok()?);
            u64::try_from((digits << shift?) / 10u128.checked_pow(fraction.len() as u32)?).ok()
        };
        bytes().map(Self).ok_or(Expected("a size such as 0, 512K, 256M or 1.5G".into()))
    }
}

impl Size {
    /// As for any size, or `all` for no limit.
    pub fn or_all(text: &str) -> Result<Self, Expected> {
        match text.trim().eq_ignore_ascii_case("all") {
            true => Ok(Self(u64::MAX)),
            false => text.parse().map_err(|Expected(size)| Expected(format!("all, or {size}"))),
        }
    }
}

/// A number of nanoseconds. Its text is a number of seconds, or an amount with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub i64);

impl FromStr for Time {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let text = text.trim();
        let is_number = !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
        let time = humantime::parse_duration(&if is_number { format!("0{text}s") } else { text.to_owned() });
        let ns = time.ok().and_then(|time| time.as_nanos().try_into().ok());
        ns.map(Self).ok_or(Expected("a time such as 1.5, 250ms or 1h 30m".into()))
    }
}

impl Time {
    pub fn of_window(text: &str) -> Result<Self, Expected> {
        Some(text.parse()?).filter(|&Self(ns)| ns >= 1_000_000).ok_or(Expected("a time of at least 1ms".into()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}ns", self.0)
    }
}

/// The items of a list that is separated by commas or spaces.
fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Some world ranks, as in `0-3,8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranks(Vec<RangeInclusive<u32>>);

impl Ranks {
    /// How many it lists. The kernel lists cores in the same way.
    pub fn count(&self) -> usize {
        self.0.iter().map(|range| (range.end() - range.start()) as usize + 1).sum()
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.iter().any(|range| range.contains(&rank))
    }
}

impl FromStr for Ranks {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        // A dash may have spaces round it, and a word processor lengthens it.
        let text = text.split(['-', '\u{2013}']).map(str::trim).collect::<Vec<_>>().join("-");
        let ranges: Option<Vec<_>> = items(&text).map(range).collect();
        ranges.filter(|ranges| !ranges.is_empty()).map(Self).ok_or(Expected("ranks such as 0 or 0-3,8".into()))
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        out.write_str(&self.0.iter().map(name).collect::<Vec<_>>().join(","))
    }
}

/// Some functions, as in `MPI_Test*,pthread_*`. Case does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Functions(Vec<String>);

impl Functions {
    pub fn contains(&self, call: Function) -> bool {
        self.0.iter().any(|pattern| Self::fits(pattern, call))
    }

    fn fits(pattern: &str, call: Function) -> bool {
        wildmatch::WildMatch::new_case_insensitive(pattern).matches(call.name())
    }
}

impl FromStr for Functions {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        const EXAMPLE: &str = "functions such as MPI_Iprobe,MPI_Test*,pthread_*";
        match items(text).find(|pattern| !Function::LISTED.iter().any(|&call| Self::fits(pattern, call))) {
            Some(stray) => Err(Expected(format!("{EXAMPLE}, but {stray:?} fits none that is recorded"))),
            None => Ok(Self(items(text).map(str::to_owned).collect())),
        }
    }
}

impl fmt::Display for Functions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(","))
    }
}

/// A probe that can be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum OptionalProbe {
    OpenMp,
    Futex,
    Io,
}

/// Changes to the probes that are on, as in `-openmp,+futex`. All are on at first, and the last word on each holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    pub left_out: Vec<OptionalProbe>,
}

impl FromStr for Probes {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let mut left_out = Vec::new();
        for item in items(text) {
            let name = item.trim_start_matches(['+', '-', '\u{2013}']);
            let probe = keyword(name)
                .map_err(|Expected(names)| Expected(format!("{names}, with - before it to leave it out")))?;
            left_out.retain(|&other| other != probe);
            left_out.extend(item.starts_with(['-', '\u{2013}']).then_some(probe));
        }
        Ok(Self { left_out })
    }
}

impl fmt::Display for Probes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.left_out.iter().map(|probe| format!("-{probe}")).collect::<Vec<_>>().join(","))
    }
}

/// Parses a setting whose value is the name of one of `T`'s variants, in any case.
pub fn keyword<T: VariantArray + Copy + Into<&'static str>>(text: &str) -> Result<T, Expected> {
    let names: Vec<&str> = T::VARIANTS.iter().map(|&choice| choice.into()).collect();
    let (others, last) = names.split_at(names.len() - 1);
    let found = names.iter().position(|name| text.trim().eq_ignore_ascii_case(name));
    found.map(|at| T::VARIANTS[at]).ok_or_else(|| Expected(format!("{} or {}", others.join(", "), last[0])))
}

/// What the hooks read the time from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Clock {
    Tsc,
    Monotonic,
    Realtime,
}

/// When counters are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum CountersAt {
    Flush,
    /// They are read at the entry and the exit of every call.
    Calls,
}

/// How much memory the library starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Memory {
    Normal,
    /// Tests use this: with so little memory, every growth and overflow path is taken.
    Tiny,
}
