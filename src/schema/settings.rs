//! The `RANKTRACE_` environment variables, which the library reads and `ranktrace run` sets.

use std::str::FromStr;

pub const PREFIX: &str = "RANKTRACE_";
pub const DIR: &str = "RANKTRACE_DIR";
pub const MAX_SIZE: &str = "RANKTRACE_MAX_SIZE";
pub const CLOCK: &str = "RANKTRACE_CLOCK";
pub const MEMORY: &str = "RANKTRACE_MEMORY";
pub const MPIRUN: &str = "RANKTRACE_MPIRUN";
pub const COUNTERS: &str = "RANKTRACE_COUNTERS";
pub const COUNTERS_AT: &str = "RANKTRACE_COUNTERS_AT";
pub const ALL: [&str; 7] = [DIR, MAX_SIZE, COUNTERS, COUNTERS_AT, CLOCK, MEMORY, MPIRUN];

pub const DEFAULT_DIR: &str = "ranktrace.out";
pub const DEFAULT_MAX_SIZE: Size = Size(256 << 20);

/// Programs that start ranks. They inherit the library, and record nothing.
pub const LAUNCHERS: [&str; 20] = [
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "oshrun",
    "prterun",
    "prted",
    "prte",
    "prun",
    "hydra_pmi_proxy",
    "hydra_bstrap_proxy",
    "mpirun_rsh",
    "mpispawn",
    "srun",
    "slurmstepd",
    "aprun",
    "jsrun",
    "palsd",
    "flux",
    "ranktrace",
];

/// Whether a program's file name is a launcher's, with or without a suffix as in `mpirun.openmpi`.
pub fn is_launcher(file_name: &str) -> bool {
    file_name.split('.').next().is_some_and(|stem| LAUNCHERS.contains(&stem))
}

/// What a setting's value should have been.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct Expected(&'static str);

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
        // In integers: the program may have unmasked floating-point traps.
        let bytes = || {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits = u128::from([whole, fraction].concat().parse::<u64>().ok()?);
            u64::try_from((digits << shift?) / 10u128.checked_pow(fraction.len() as u32)?).ok()
        };
        bytes().map(Self).ok_or(Expected("a size such as 0, 512K, 256M or 1.5G"))
    }
}

/// What the hooks read the time from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Tsc,
    Monotonic,
    Realtime,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tsc => "tsc",
            Self::Monotonic => "monotonic",
            Self::Realtime => "realtime",
        }
    }
}

impl FromStr for Clock {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let mut clocks = [Self::Tsc, Self::Monotonic, Self::Realtime].into_iter();
        clocks
            .find(|clock| text.trim().eq_ignore_ascii_case(clock.name()))
            .ok_or(Expected("tsc, monotonic or realtime"))
    }
}

/// When counters are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountersAt {
    Flush,
    /// At every call's entry and exit.
    Calls,
}

impl FromStr for CountersAt {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        match text.trim() {
            text if text.eq_ignore_ascii_case("flush") => Ok(Self::Flush),
            text if text.eq_ignore_ascii_case("calls") => Ok(Self::Calls),
            _ => Err(Expected("flush or calls")),
        }
    }
}

/// How much memory the library starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Normal,
    /// So little that every growth and overflow path is taken. For tests.
    Tiny,
}

impl FromStr for Memory {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        match text.trim() {
            text if text.eq_ignore_ascii_case("normal") => Ok(Self::Normal),
            text if text.eq_ignore_ascii_case("tiny") => Ok(Self::Tiny),
            _ => Err(Expected("normal or tiny")),
        }
    }
}
