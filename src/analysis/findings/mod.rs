//! Picks out what is worth acting on. Each finding needs its own evidence, so a trace that shows less gives fewer.

mod communication;
mod imbalance;
mod machine;
mod threads;
mod unanalysed;

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::matching::WaitKind;
use crate::report::{Report, Warning};
use crate::symbols::CallPath;
use crate::usage::digest::{self, Digest};
use crate::usage::functions::Excess;
use crate::waits::{Basis, Place, Visit};
pub use imbalance::{Caused, Imbalance, Measure};
pub use threads::Stragglers;
use unanalysed::Unanalysed;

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
    #[serde(skip)]
    pub looked_at_seconds: f64,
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
    /// How long it lasts there.
    #[serde(skip)]
    pub seconds: f64,
}

/// Times are means over the ranks, unless they say otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Imbalance(Imbalance),
    /// The ranks that compute longest are all those of these hosts.
    SlowHost(Imbalance, Vec<String>),
    /// With the kind of wait that shapes it. On shared cores its times leave out the waits for one.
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
        /// Whether waits are looked for in that call.
        is_analysed: bool,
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
        /// If there are some, `threads` and `idle_seconds` are of the others.
        stragglers: Option<Stragglers>,
    },
    SharedCores {
        /// Of the time, in which threads waited for a core.
        share: f64,
        /// Summed over ranks: the time in MPI that is no wait, if the lack of cores can account for it.
        in_mpi_seconds: Option<f64>,
    },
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
            Self::SharedCores { .. } => "shared_cores",
            Self::Tracer { .. } => "tracer",
        })
    }
}

/// What findings are drawn from. The report's `ranks` and `usage` are still those of all ranks.
struct Case<'a> {
    report: &'a Report,
    basis: &'a Basis,
    digests: Vec<Digest<'a>>,
    shares_cores: bool,
    unanalysed: Unanalysed,
}

impl Case<'_> {
    /// Those of the ranks that were asked about.
    fn visits(&self) -> impl Iterator<Item = &Visit> {
        self.basis.visits.iter().filter(|visit| self.report.run.setting.focus.has_rank(visit.rank))
    }

    fn digest(&self, rank: u32) -> Option<&Digest<'_>> {
        self.digests.binary_search_by_key(&rank, |digest| digest.owner.rank).ok().map(|at| &self.digests[at])
    }

    /// `None` unless so many `seconds` are a `least` share of the time looked at, which is `whole`.
    fn finding(&self, evidence: Evidence, seconds: f64, whole: f64, least: f64) -> Option<Finding> {
        let seconds = seconds.min(whole);
        (seconds >= MIN_SECONDS.max(least * whole)).then(|| Finding {
            evidence,
            seconds,
            share: seconds / whole,
            looked_at_seconds: whole,
            ranks: Vec::new(),
            place: Arc::default(),
            functions: Vec::new(),
            example: None,
        })
    }

    /// The place where `seconds` sum highest over all processes: its largest visit, and that sum.
    fn foremost(&self, seconds: impl Fn(&Visit) -> f64) -> Option<(&Visit, f64)> {
        let mut sums = std::collections::BTreeMap::<u32, (&Visit, f64)>::new();
        for visit in self.visits().filter(|visit| seconds(visit) > 0.0) {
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

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// Ranks or threads, and how long each works.
struct Split {
    /// Those nearer the longest time than the mean, and the rest.
    heavy: Vec<u32>,
    light: Vec<u32>,
    /// The mean of each.
    seconds: f64,
    others_seconds: f64,
    /// The longest time less the mean of all.
    excess: f64,
}

impl Split {
    fn of(work: &[(u32, f64)]) -> Self {
        let times = || work.iter().map(|&(_, seconds)| seconds);
        let (most, even) = (times().fold(0.0, f64::max), mean(times()));
        let [(heavy, seconds), (light, others_seconds)] = [true, false].map(|is_heavy| {
            let side = || work.iter().filter(|&&(_, seconds)| (seconds > (most + even) / 2.0) == is_heavy);
            (side().map(|&(who, _)| who).collect(), mean(side().map(|&(_, seconds)| seconds)))
        });
        Self { heavy, light, seconds, others_seconds, excess: most - even }
    }
}

impl Finding {
    fn at(self, visit: &Visit) -> Self {
        Self {
            place: visit.place.clone(),
            example: Some(Example { rank: visit.rank, at_seconds: visit.at_seconds, seconds: visit.longest_seconds }),
            ..self
        }
    }
}

/// By falling time at stake. Shared cores come last: they are the machine's fault, and a warning has said so already.
pub(crate) fn add(report: &mut Report, basis: &Basis) {
    let shares_cores = report.run.warnings.iter().any(|warning| matches!(warning, Warning::Cores(_)));
    let unanalysed = Unanalysed::of(report);
    let case = Case { report, basis, digests: digest::by_process(&report.usage), shares_cores, unanalysed };
    let imbalance = imbalance::finding(&case);
    let mut findings = communication::findings(&case, imbalance.as_ref());
    findings.extend(imbalance);
    findings.extend([threads::lock(&case), threads::idle(&case), machine::tracer(&case)].into_iter().flatten());
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings.extend(machine::shared_cores(&case));
    findings.truncate(MAX_FINDINGS);
    let warning = unanalysed::warning(&case);
    report.findings = findings;
    report.run.warnings.extend(warning);
}
