//! Says what each call had to wait for. A message, a collective, a join and `MPI_Finalize` all give a [`Dependency`].

use std::collections::hash_map::Entry;

use ranktrace_model::{Function, RequestId, SiteId};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

/// How many halves are kept for each rank, and in all, before the older ones are given up: some never get the other.
const HALVES_PER_RANK: usize = 64;
const HALVES: usize = 1 << 16;

/// A moment on one thread: one end of a message, the entry or the return of a call, or the end of the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub rank: u32,
    pub thread: i32,
    /// These two are of the call that it lies in, if it lies in one.
    pub function: Function,
    pub site: SiteId,
    pub ns: i64,
    /// When that call was entered. For a poll that succeeded, it is when the first of the failed ones before it was.
    pub since_ns: i64,
    /// The number of that call, or 0 outside any. The principal calls and the ends of threads of all processes are
    /// numbered together, from 1 and in the order of their steps.
    pub call: u64,
    /// How many had been numbered by this step.
    pub calls: u64,
}

impl End {
    pub(super) fn is_in_call(&self) -> bool {
        self.call != 0
    }
}

/// A message of which both ends were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The communicator's identity.
    pub comm: u64,
    pub tag: i32,
    pub bytes: u64,
    pub send: End,
    pub receive: End,
}

/// Of two waits that end together, the one that is first here names the call's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitKind {
    LateSender,
    WaitAtBarrier,
    WaitAtNxn,
    LateBroadcast,
    EarlyReduce,
    LateReceiver,
    /// A join waits for the end of a thread.
    Join,
    /// A thread ended during a wait at a condition, a barrier or a semaphore, and may have ended that wait too.
    Signal,
    /// `MPI_Finalize` waits for the last rank to enter it.
    Finalize,
}

impl WaitKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 9] = [
        Self::LateSender,
        Self::WaitAtBarrier,
        Self::WaitAtNxn,
        Self::LateBroadcast,
        Self::EarlyReduce,
        Self::LateReceiver,
        Self::Join,
        Self::Signal,
        Self::Finalize,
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
            Self::Join => "join",
            Self::Signal => "signal",
            Self::Finalize => "finalize",
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::WaitAtBarrier | Self::WaitAtNxn | Self::LateBroadcast | Self::EarlyReduce)
    }

    /// Whether it counts among the wait states. The other kinds only lead the critical path to another thread.
    pub fn is_wait_state(self) -> bool {
        self <= Self::LateReceiver
    }
}

impl Serialize for WaitKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One thread could not go on until another had come to some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// The return of the call that may have waited.
    pub waiter: End,
    /// The entry of a call, or the end of a thread. In a collective it is the last of the entries that are needed, and
    /// stands for those that were [gathered](Sink::gather) to it.
    pub cause: End,
    pub kind: WaitKind,
    /// True if MPI guarantees it, so that a return before the cause shows that clocks disagree. Otherwise such a
    /// return shows that the call did without.
    pub is_certain: bool,
    /// The communicator, if all its members were in this collective together.
    pub meeting: Option<u64>,
}

/// A [`Dependency`] whose waiter is not known yet.
#[derive(Clone, Copy)]
pub struct Need {
    pub kind: WaitKind,
    pub cause: End,
    pub certain: bool,
    pub meeting: Option<u64>,
}

/// Hears what matching finds, some time after the steps that show it.
pub trait Sink {
    fn message(&mut self, _: &Message) {}
    fn depend(&mut self, _: &Dependency) {}

    /// Whoever needs the collective entry `last` needs `earlier` too.
    fn gather(&mut self, _earlier: &End, _last: &End) {}
    /// None of these blocking calls can have returned before all were entered: each is a rank, its entry and its return.
    fn synchronise(&mut self, _calls: &mut dyn Iterator<Item = (u32, i64, i64)>) {}
}

/// The return of a call that completed a send or a collective.
#[derive(Clone, Copy)]
pub struct Completion {
    pub end: End,
    /// The number of that call, or of the first of the failed polls that led up to it.
    pub begun: u64,
}

/// How a send or a collective ends.
#[derive(Clone, Copy)]
pub enum Ending {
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
            let &Need { kind, cause, certain, meeting } = need;
            self.sink.depend(&Dependency { waiter: *effect, cause, kind, is_certain: certain, meeting });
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

impl Sink for () {}
