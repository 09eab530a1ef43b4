//! Picks out what is worth acting on. Each finding needs its own evidence, so a trace that shows less gives fewer.

mod communication;
mod imbalance;
mod machine;
mod threads;

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::matching::WaitKind;
use crate::report::{Report, Warning};
use crate::symbols::CallPath;
use crate::usage::digest::{self, Digest};
use crate::usage::functions::Excess;
use crate::waits::{Basis, Place, Visit};
pub use imbalance::{Caused, Imbalance, Measure};

const MAX_FINDINGS: usize = 5;
/// Less than this is noise on any machine.
const MIN_SECONDS: f64 = 0.01;
/// The least share of the time that a finding must have at stake, unless it asks for more.
const MIN_SHARE: f64 = 0.05;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    #[serde(rename = "kind")]
    pub evidence: Evidence,
    /// How much shorter the run could be, at most.
    pub seconds: f64,
    /// That, as a share of the time looked at.
    pub share: f64,
    /// Those at fault, in order. Empty if none is more than the others.
    pub ranks: Vec<u32>,
    #[serde(flatten)]
    pub place: Arc<Place>,
    /// Those that ran longer there than on the other ranks.
    pub functions: Vec<Excess>,
    /// Where in the timeline it is seen best.
    pub example: Option<Example>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Example {
    pub rank: u32,
    pub at_seconds: f64,
}

/// Times are means over the ranks, unless they say otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Imbalance(Imbalance),
    /// The ranks that compute longest are all those of these hosts.
    SlowHost(Imbalance, Vec<String>),
    /// With the commonest kind of wait.
    Serialisation {
        kind: WaitKind,
        replayed_seconds: f64,
        busiest_seconds: f64,
    },
    TinyMessages {
        count: u64,
        mean_bytes: u64,
    },
    Polling {
        count: u64,
    },
    /// With the part of it that is at the finding's place.
    Unexplained {
        there_seconds: f64,
    },
    /// With the waits of all threads.
    Lock {
        count: u64,
        waited_seconds: f64,
        holder: CallPath,
    },
    /// `busy` is the computation that the run spends longest on.
    IdleThreads {
        threads: u32,
        idle_seconds: f64,
        busy: Option<Arc<Place>>,
    },
    SharedCores,
    Tracer {
        stalled_seconds: f64,
        hook_seconds: f64,
    },
}

impl Serialize for Evidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::Imbalance(_) => "imbalance",
            Self::SlowHost(..) => "slow_host",
            Self::Serialisation { .. } => "serialisation",
            Self::TinyMessages { .. } => "tiny_messages",
            Self::Polling { .. } => "polling",
            Self::Unexplained { .. } => "unexplained",
            Self::Lock { .. } => "lock",
            Self::IdleThreads { .. } => "idle_threads",
            Self::SharedCores => "shared_cores",
            Self::Tracer { .. } => "tracer",
        })
    }
}

/// What findings are drawn from.
struct Case<'a> {
    report: &'a Report,
    basis: &'a Basis,
    digests: Vec<Digest<'a>>,
    shares_cores: bool,
}

impl Case<'_> {
    /// `None` unless so many `seconds` are a `least` share of the time looked at, which is `whole`.
    fn finding(&self, evidence: Evidence, seconds: f64, whole: f64, least: f64) -> Option<Finding> {
        let seconds = seconds.min(whole);
        (seconds >= MIN_SECONDS.max(least * whole)).then(|| Finding {
            evidence,
            seconds,
            share: seconds / whole,
            ranks: Vec::new(),
            place: Arc::default(),
            functions: Vec::new(),
            example: None,
        })
    }

    /// The place where `seconds` sum highest over all processes: its largest visit, and that sum.
    fn foremost(&self, seconds: impl Fn(&Visit) -> f64) -> Option<(&Visit, f64)> {
        let mut sums = std::collections::BTreeMap::<u32, (&Visit, f64)>::new();
        for visit in self.basis.visits.iter().filter(|visit| seconds(visit) > 0.0) {
            let (largest, sum) = sums.entry(visit.code).or_insert((visit, 0.0));
            (*largest, *sum) =
                (if seconds(visit) > seconds(largest) { visit } else { *largest }, *sum + seconds(visit));
        }
        sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A window that damage or the size limit cut short may show a passing state. What keeps recurring is no such one.
    fn is_typical(&self, mut counts: impl Iterator<Item = u64>) -> bool {
        !self.basis.is_cut_short || counts.any(|count| count >= 10)
    }
}

impl Finding {
    fn at(self, visit: &Visit) -> Self {
        Self {
            place: visit.place.clone(),
            example: Some(Example { rank: visit.rank, at_seconds: visit.at_seconds }),
            ..self
        }
    }
}

/// By falling time at stake. Shared cores come last: they are the machine's fault, and a warning has said so already.
pub(crate) fn of(report: &Report, basis: &Basis) -> Vec<Finding> {
    let shares_cores = report.run.warnings.iter().any(|warning| matches!(warning, Warning::Cores(_)));
    let case = Case { report, basis, digests: digest::by_process(&report.usage), shares_cores };
    let mut findings = communication::findings(&case);
    findings.extend(imbalance::finding(&case));
    findings.extend([threads::lock(&case), threads::idle(&case), machine::tracer(&case)].into_iter().flatten());
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings.extend(machine::shared_cores(&case));
    findings.truncate(MAX_FINDINGS);
    findings
}
