//! Tells a [`Sink`] which call's return depends on which call's entry.

use std::collections::hash_map::Entry;

use ranktrace_model::RequestId;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::{End, Message};

/// How many halves are kept for each rank, and in all, before the older ones are given up: some never get the other.
const HALVES_PER_RANK: usize = 64;
const HALVES: usize = 1 << 16;

/// Of two waits that end together, the one that is first here names the call's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitKind {
    LateSender,
    WaitAtBarrier,
    WaitAtNxn,
    LateBroadcast,
    EarlyReduce,
    LateReceiver,
}

impl WaitKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::LateSender,
        Self::WaitAtBarrier,
        Self::WaitAtNxn,
        Self::LateBroadcast,
        Self::EarlyReduce,
        Self::LateReceiver,
    ];

    /// As in the report's JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::LateSender => "late_sender",
            Self::WaitAtBarrier => "wait_at_barrier",
            Self::WaitAtNxn => "wait_at_nxn",
            Self::LateBroadcast => "late_broadcast",
            Self::EarlyReduce => "early_reduce",
            Self::LateReceiver => "late_receiver",
        }
    }

    pub fn is_collective(self) -> bool {
        !matches!(self, Self::LateSender | Self::LateReceiver)
    }
}

impl Serialize for WaitKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What an operation needs before it can complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub kind: WaitKind,
    /// The entry of a call. In a collective it is the last of those needed, and stands for the ones gathered to it.
    pub cause: End,
    /// MPI guarantees it, so a return before that entry shows that clocks disagree. Otherwise it shows that the
    /// operation did without.
    pub certain: bool,
    /// The communicator, if all its members were in this collective together.
    pub meeting: Option<u64>,
}

/// Hears what matching finds, some time after the steps that show it.
pub trait Sink {
    fn message(&mut self, _: &Message) {}
    /// The call that returns at `effect` completes an operation with this need. Both are inside calls.
    fn depend(&mut self, _need: &Need, _effect: &End) {}
    /// Whoever needs the collective entry `last` needs `earlier` too.
    fn gather(&mut self, _earlier: &End, _last: &End) {}
    /// None of these blocking calls can have returned before all were entered: each is a rank, its entry and its return.
    fn synchronise(&mut self, _calls: &mut dyn Iterator<Item = (u32, i64, i64)>) {}
}

impl<F: FnMut(Message)> Sink for F {
    fn message(&mut self, message: &Message) {
        self(*message);
    }
}

/// The return of a call that completed a send or a collective.
#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub end: End,
    /// The number of that call, or of the first of the failed polls that led up to it.
    pub begun: u64,
}

/// How a send or a collective ends.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    In(Completion),
    Later(RequestId),
    Unseen,
}

/// A request may complete before or after its need is known.
enum Half {
    Completed(Option<Completion>),
    Needs(Option<Need>),
}

pub(super) struct Dependencies<S> {
    pub sink: S,
    /// By rank and request, each with its serial number.
    halves: FxHashMap<(u32, RequestId), (u64, Half)>,
    serial: u64,
    limit: usize,
}

impl<S: Sink> Dependencies<S> {
    pub fn new(sink: S, ranks: usize) -> Self {
        Self { sink, halves: FxHashMap::default(), serial: 0, limit: HALVES + HALVES_PER_RANK * ranks }
    }

    #[inline]
    pub fn depend(&mut self, need: &Need, effect: &End) {
        if need.cause.is_in_call() && effect.is_in_call() && (need.certain || need.cause.ns <= effect.ns) {
            self.sink.depend(need, effect);
        }
    }

    /// Says what an operation of `rank` needed, if anything.
    #[inline]
    pub fn resolve(&mut self, rank: u32, ending: Ending, need: Option<Need>) {
        match ending {
            Ending::In(completion) => self.join(need, Some(completion)),
            Ending::Later(request) => self.add(rank, request, Half::Needs(need)),
            Ending::Unseen => {}
        }
    }

    #[inline]
    pub fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>) {
        self.add(rank, request, Half::Completed(completion));
    }

    #[inline]
    fn join(&mut self, need: Option<Need>, completion: Option<Completion>) {
        // A send may be buffered, so it is known to need its receive only if it waited for it.
        if let Some((need, Completion { end, begun })) = need.zip(completion)
            && (need.kind != WaitKind::LateReceiver || need.cause.call > begun)
        {
            self.depend(&need, &end);
        }
    }

    fn add(&mut self, rank: u32, request: RequestId, half: Half) {
        self.serial += 1;
        match self.halves.entry((rank, request)) {
            Entry::Vacant(entry) => drop(entry.insert((self.serial, half))),
            Entry::Occupied(entry) => match (entry.remove().1, half) {
                (Half::Needs(need), Half::Completed(done)) | (Half::Completed(done), Half::Needs(need)) => {
                    self.join(need, done);
                }
                _ => {}
            },
        }
        if self.halves.len() > self.limit {
            let oldest = self.serial - self.limit as u64 / 2;
            self.halves.retain(|_, (serial, _)| *serial > oldest);
        }
    }
}
