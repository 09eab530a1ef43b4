//! What a check says beside its numbers. None of it holds a name from the trace, so it can be posted as it is.

use crate::metric::Metric;

/// An error or a note about a trace, or about one program's runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    UnreadableFiles(usize),
    /// The run's number in the trace, from 1, and what it lacks.
    IncompleteRun(usize, Flaw),
    LatestRunEmpty,
    AllProgramsIgnored,
    NotInTrace,
    MpiOnlyInBaseline,
    MpiOnlyInTrace,
    RanksDiffer {
        before: u32,
        after: u32,
    },
    OnlySetupCalls,
    // The rest are notes, which change no verdict.
    HelpersLeftOut(usize),
    UnnamedFrames,
    Rebuilt,
    ArgumentsDiffer,
    NotInBaseline,
    NotInBaselineWithoutMpi,
    NotInBaselineAtThisSize,
    Renamed,
    BaselineOfOneRun,
    /// The kinds of MPI error that the runs have, against a baseline that knows of none.
    ErrorsOnlyListed(Vec<String>),
    /// The key under `[ignore]`, and how many of its patterns fit nothing.
    IgnoreFitsNothing(&'static str, usize),
    CallsMoved {
        paths: usize,
    },
    RegionsDiffer {
        only_before: usize,
        only_after: usize,
    },
    NotMeasured(Vec<Metric>),
    IgnoredCallsChangedMessages,
    FewerCores {
        before: f64,
        after: f64,
    },
    /// The least change of time that counts, in seconds and as a share of the run, where that is above the threshold.
    TooShort(f64, f64),
    WaitForCoresDiffers {
        is_longer: bool,
    },
}

/// Why a run's totals are not those of a whole run.
#[derive(Clone, Debug, PartialEq)]
pub enum Flaw {
    MissingRanks(Vec<u32>),
    DamagedFile,
    StillRunning,
    LostEvents(u64),
    MissingEnd,
    RecordingFailed,
    Died,
}

/// Why a comparison's verdict is not what its limit alone would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rationale {
    BudgetFitsNoProgram,
    BudgetFitsNoPath,
    BudgetFitsNoRegion,
    BudgetNotMeasured,
    MovedBetweenPaths,
    ExactCountVaries,
    ShareGrewAlone,
    ShareAndTimeGrew,
    DoubtedForBusyCores,
    SlowestRankNoFaster,
    SlowestRankNoSlower,
    LatestBuildOnly,
    LatestRunOnly,
}
