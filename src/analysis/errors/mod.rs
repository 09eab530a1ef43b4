//! The mistakes in a program's use of MPI that its trace proves.
//!
//! Each kind needs positive evidence. What a gap, a missing rank or a kill could explain is left out.

mod collectives;
mod messages;
mod replay;

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use ranktrace_hang::{Activity, Communicator, Death, Ending, RunState, Status};
use ranktrace_model::datatype::Datatypes;
use ranktrace_model::function::Kind;
use ranktrace_model::ledger::{Failure, Held, Symptom, SymptomKind, Term, ThreadLevel};
use ranktrace_model::{Function, SiteId};
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::Run;

use crate::process::ProcessProfile;
pub(crate) use messages::MessageEvidence;

/// This many objects or persistent requests of one site pile up. Few programs free the handful that they always need.
pub const PILE: u64 = 50;
/// A rank that dies with this many of anything may have run out of them.
const FATAL_PILE: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct MpiError {
    pub mistake: Mistake,
    /// The calls that take part. The first is the one to look at.
    pub sides: Vec<Side>,
    /// How often it happened, as far as the trace shows.
    pub count: u64,
}

/// Some ranks' call by one path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Side {
    /// In order. A process that has not started MPI has no rank.
    pub ranks: Vec<u32>,
    /// `None` if it is known only that the ranks take part.
    pub function: Option<Function>,
    pub path: CallPath,
    /// What they gave for the [`Term`] that is in dispute, if that is known.
    pub value: Option<i32>,
}

/// Figures and communicators are those of the first case. A communicator is `None` if the calls were on several.
#[derive(Clone, Debug, PartialEq)]
pub enum Mistake {
    /// With the last call that had failed, and the most numerous thing that the rank held.
    Death {
        death: Death,
        failure: Option<(Side, Failure)>,
        pile: Option<(Side, Held, u64)>,
    },
    /// The sides are the receive and the send.
    Truncation {
        room: u64,
        bytes: u64,
    },
    Failure(Failure),
    CollectiveKind(Option<Communicator>),
    CollectiveOrder(Option<Communicator>),
    CollectiveTerm(Option<Communicator>, Term),
    /// The second side has not made the call.
    CollectiveMissing(Option<Communicator>),
    Deadlock,
    TypeMismatch {
        received: Datatypes,
        sent: Datatypes,
    },
    /// The second side is the receiver.
    NeverReceived {
        tag: i32,
    },
    /// The second side is the source, unless any would do.
    NeverSatisfied {
        tag: i32,
    },
    /// A second side is the call that the first overlapped.
    ThreadLevel(ThreadLevel),
    Leak(Held),
    /// The sides are a send and its receive.
    BufferedDeadlock,
}

impl Mistake {
    /// As in the JSON and in baselines.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Death { death, .. } => match death.ending {
                Ending::Abort(_) => "abort",
                Ending::Refused(Symptom { kind: SymptomKind::BeforeInit, .. }) => "before_init",
                Ending::Refused(Symptom { kind: SymptomKind::AfterFinalize, .. }) => "after_finalize",
                Ending::Refused(_) => "invalid_argument",
                Ending::Crash | Ending::Fatal | Ending::ExitInCall => "crash",
                Ending::NoFinalize => "missing_finalize",
            },
            Self::Truncation { .. } => "truncation",
            Self::Failure(Failure { symptom: Some(_), .. }) => "invalid_argument",
            Self::Failure(_) => "failed_call",
            Self::CollectiveKind(_) => "collective_kind",
            Self::CollectiveOrder(_) => "collective_order",
            Self::CollectiveTerm(_, Term::Root) => "collective_root",
            Self::CollectiveTerm(_, Term::Reduction) => "collective_operation",
            Self::CollectiveTerm(_, Term::Size) => "collective_size",
            Self::CollectiveMissing(_) => "collective_missing",
            Self::Deadlock => "deadlock",
            Self::TypeMismatch { .. } => "type_mismatch",
            Self::NeverReceived { .. } => "never_received",
            Self::NeverSatisfied { .. } => "never_satisfied",
            Self::ThreadLevel(_) => "thread_level",
            Self::Leak(Held::Request | Held::PersistentRequest) => "request_leak",
            Self::Leak(Held::Object(Kind::Communicator)) => "communicator_leak",
            Self::Leak(Held::Object(Kind::Window)) => "window_leak",
            Self::Leak(Held::Object(Kind::File)) => "file_leak",
            Self::BufferedDeadlock => "buffered_deadlock",
        }
    }
}

impl MpiError {
    fn new(mistake: Mistake, sides: impl IntoIterator<Item = Side>, count: u64) -> Self {
        Self { mistake, sides: sides.into_iter().collect(), count }
    }

    /// A warning sets no exit status, and fails no check.
    pub fn is_warning(&self) -> bool {
        self.mistake == Mistake::BufferedDeadlock
    }

    pub fn ranks(&self) -> Vec<u32> {
        self.sides.iter().flat_map(|side| &side.ranks).copied().sorted_unstable().dedup().collect()
    }
}

impl Side {
    fn of(profile: &ProcessProfile, site: SiteId) -> Self {
        let function = profile.sites.get(site.0 as usize).map(|site| site.call);
        Self { function, path: profile.path(site), ..Self::of_rank(profile.who.rank) }
    }

    fn of_rank(rank: u32) -> Self {
        Self { ranks: vec![rank], ..Self::default() }
    }
}

/// A run's ranks.
struct Ranks<'a> {
    by_rank: BTreeMap<u32, &'a ProcessProfile>,
    /// Whether any rank has made calls that were not recorded.
    misses_calls: bool,
}

impl<'a> Ranks<'a> {
    /// The rank, unless it has dropped events.
    fn exact(&self, rank: u32) -> Option<&'a ProcessProfile> {
        self.by_rank.get(&rank).copied().filter(|profile| profile.totals.lost_events == 0)
    }

    /// The rank, if all its calls up to the end of `MPI_Finalize` were counted. Only then is it known what it never
    /// did.
    fn finished(&self, rank: u32) -> Option<&'a ProcessProfile> {
        self.exact(rank).filter(|profile| profile.ledger.is_final && !profile.cut && !self.misses_calls)
    }
}

fn deaths(status: &Status, ranks: &Ranks) -> Vec<MpiError> {
    let of = |death: &Death| {
        let profile = death.rank.and_then(|rank| ranks.exact(rank));
        let failure =
            profile.and_then(|it| it.ledger.last_failure.clone().map(|(site, why)| (Side::of(it, site), why)));
        let pile = profile.and_then(|profile| {
            let (&(site, held), &count) = profile.ledger.held.iter().max_by_key(|(_, count)| **count)?;
            (count >= FATAL_PILE).then(|| (Side::of(profile, site), held, count))
        });
        let side =
            Side { ranks: Vec::from_iter(death.rank), function: death.function, path: death.path.clone(), value: None };
        MpiError::new(Mistake::Death { death: death.clone(), failure, pile }, [side], 1)
    };
    status.deaths.iter().map(of).collect()
}

fn deadlock(status: &Status) -> Option<MpiError> {
    let sides = status.groups.iter().filter_map(|group| {
        let Activity::In(function) = group.activity else { return None };
        let is_held = |rank: &u32| status.stuck.iter().any(|call| call.deadlocked && call.rank == *rank);
        let ranks = group.who.iter().filter_map(|who| who.rank).dedup().collect_vec();
        let is_stuck = function.is_mpi() && ranks.first().is_some_and(is_held);
        is_stuck.then(|| Side { ranks, function: Some(function), path: group.path.clone(), value: None })
    });
    Some(MpiError::new(Mistake::Deadlock, sides, 1))
        .filter(|it| status.state == RunState::Deadlocked && !it.sides.is_empty())
}

/// What one rank's ledger shows by itself.
fn of_ledger(profile: &ProcessProfile, ranks: &Ranks, messages: &[MpiError]) -> Vec<MpiError> {
    let (ledger, side) = (&profile.ledger, |site| Side::of(profile, site));
    let of_this_rank = || messages.iter().filter(|error| error.sides[0].ranks == [profile.who.rank]);
    let is_truncated = of_this_rank().any(|error| matches!(error.mistake, Mistake::Truncation { .. }));
    let failures = ledger.failures.iter().filter(|((_, failure), _)| match &*failure.class {
        "MPI_ERR_TRUNCATE" => !is_truncated,
        _ => failure.is_of_usage || failure.symptom.is_some(),
    });
    let failures =
        failures.map(|((site, why), &count)| MpiError::new(Mistake::Failure(why.clone()), [side(*site)], count));
    let strays = ledger.stray_calls.iter().filter_map(|(&(site, other), &count)| {
        let error = MpiError::new(Mistake::ThreadLevel(ledger.level?), chain([site], other).map(side), count);
        // A thread of MPI's own has no frame of the program.
        (!error.sides[0].path.is_empty() && ranks.exact(profile.who.rank).is_some()).then_some(error)
    });
    let leaks = ledger.held.iter().filter(|_| ranks.finished(profile.who.rank).is_some());
    let leaks = leaks.filter_map(|(&(site, held), &count)| {
        let side = side(site);
        let is_same = |it: &&MpiError| matches!(it.mistake, Mistake::NeverSatisfied { .. }) && it.sides[0] == side;
        let count = count.saturating_sub(of_this_rank().filter(is_same).map(|it| it.count).sum());
        (count >= if held == Held::Request { 1 } else { PILE })
            .then(|| MpiError::new(Mistake::Leak(held), [side], count))
    });
    chain!(failures, strays, leaks).collect()
}

/// Joins the errors of one kind at the same calls, and keeps the order of their first cases.
fn join(errors: impl Iterator<Item = MpiError>) -> Vec<MpiError> {
    let (mut joined, mut places) = (Vec::<MpiError>::new(), BTreeMap::new());
    for error in errors {
        let calls = error.sides.iter().map(|side| (side.function, side.path.clone())).collect_vec();
        let symptom = match &error.mistake {
            Mistake::Death { death: Death { ending: Ending::Abort(code), .. }, .. } => code.map(|code| code as u64),
            Mistake::Death { death: Death { ending: Ending::Refused(symptom), .. }, .. } => Some(symptom.to_word()),
            _ => None,
        };
        let place = *places.entry((error.mistake.kind(), calls, symptom)).or_insert(joined.len());
        let Some(first) = joined.get_mut(place) else {
            joined.push(error);
            continue;
        };
        first.count = first.count.saturating_add(error.count);
        first.sides.iter_mut().zip(error.sides).for_each(|(own, other)| own.ranks.extend(other.ranks));
    }
    for side in joined.iter_mut().flat_map(|error| &mut error.sides) {
        side.ranks.sort_unstable();
        side.ranks.dedup();
    }
    joined
}

/// Deaths come first, after the truncations that may have caused them. Warnings come last.
pub(crate) fn find(
    run: &Run,
    (profiles, misses_calls): (&[ProcessProfile], bool),
    status: &Status,
    evidence: MessageEvidence,
    symbols: &mut Symbols,
) -> Vec<MpiError> {
    let by_rank: BTreeMap<_, _> = profiles.iter().filter(|it| it.who.is_rank).map(|it| (it.who.rank, it)).collect();
    let misses_calls = misses_calls || by_rank.values().any(|profile| profile.ledger.has_hidden_calls);
    let ranks = Ranks { by_rank, misses_calls };
    let (messages, collectives) = (evidence.judge(&ranks), collectives::find(run, &ranks, symbols));
    let of_ledgers = ranks.by_rank.values().flat_map(|profile| of_ledger(profile, &ranks, &messages)).collect_vec();
    let deadlock = deadlock(status).filter(|_| collectives.is_empty());
    let mut errors = join(chain!(deaths(status, &ranks), collectives, deadlock, messages, of_ledgers));
    errors.sort_by_key(|error| (error.is_warning(), !matches!(error.mistake, Mistake::Truncation { .. })));
    errors
}
