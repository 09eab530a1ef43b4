//! Says what each call had to wait for. A message, a collective, `MPI_Finalize` and each wait for another thread give a
//! [`Dependency`].

use std::collections::hash_map::Entry;

use ranktrace_model::{Function, GlobalNs, PostingId, RequestId, SiteId};
use rustc_hash::FxHashMap;
use serde::Serialize;
use strum::{FromRepr, IntoStaticStr};

use super::envelope::{Envelope, Pattern};

/// Some [`Half`]s never get their other half. Past this number for each rank and in all, the older ones are dropped.
const HALVES_PER_RANK: usize = 64;
const HALVES: usize = 1 << 16;

/// A moment on one thread: one end of a message, the entry or the return of a call, or the end of the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub rank: u32,
    pub thread: u32,
    /// The function and the site of the call that it lies in. They mean nothing outside a call.
    pub function: Function,
    pub site: SiteId,
    pub ns: GlobalNs,
    /// When that call was entered. For a poll that succeeded, it is when the first of the failed ones before it was.
    pub since_ns: GlobalNs,
    /// The number of that call, or 0 outside any. The principal calls and the ends of threads of all processes are
    /// numbered together, from 1 and in the order of their steps.
    pub call: u64,
    /// How many calls and ends of threads had been numbered when its step was read.
    pub calls: u64,
}

impl End {
    pub(super) fn is_in_call(&self) -> bool {
        self.call != 0
    }
}

/// A receive that has been posted.
#[derive(Clone, Copy)]
pub struct Posting {
    pub id: PostingId,
    pub pattern: Pattern,
    /// The entry of the call that posted it.
    pub posted: End,
    /// The return of a probe that had waited for the message.
    pub probe: Option<End>,
    /// True for the receive of an `MPI_Isendrecv`, whose size may be its buffer's and not its message's.
    pub is_exchange: bool,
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

/// If two waits of one call end together, the call gets the kind that comes first here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr, FromRepr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WaitKind {
    LateSender,
    WaitAtBarrier,
    WaitAtNxn,
    LateBroadcast,
    EarlyReduce,
    /// A scan waits for a rank before it, and a neighbourhood collective for a rank that sends to it.
    EarlyScan,
    LateNeighbor,
    /// A call on a window waits for another rank to unlock it, for the target to post, or for an origin to complete.
    LockContention,
    LatePost,
    EarlyWait,
    LateReceiver,
    /// A join waits for the end of a thread.
    Join,
    /// Another thread released a lock, signalled, or came to a barrier.
    Woken,
    /// An OpenMP worker waits for its master to begin a region.
    Fork,
    /// In trace format 1: a thread ended during a wait at a condition, a barrier or a semaphore, and may have ended
    /// that wait too.
    Signal,
    /// `MPI_Finalize` waits for the last rank to enter it.
    Finalize,
}

impl WaitKind {
    /// As in the report's JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::WaitAtBarrier | Self::WaitAtNxn | Self::LateBroadcast | Self::EarlyReduce)
    }

    /// Whether it counts among the wait states. The other kinds only lead causes and the critical path to another
    /// thread.
    pub fn is_wait_state(self) -> bool {
        self <= Self::LateReceiver
    }
}

/// One thread could not go on until another had come to some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// The return of the call that may have waited.
    pub waiter: End,
    /// The entry of a call, the end of a thread, or a moment outside any call at which a thread woke the waiter. In a
    /// collective it is the last of the entries that are needed, and stands for those that were
    /// [gathered](Sink::gather) to it.
    pub cause: End,
    pub kind: WaitKind,
    /// True if MPI guarantees it, so that a return before the cause shows that clocks disagree. Otherwise such a
    /// return shows that the call did without.
    pub is_certain: bool,
    /// True for a send that would have needed this very receive if MPI buffered nothing.
    pub is_unless_buffered: bool,
    /// The communicator, if all its members were in this collective together.
    pub meeting: Option<u64>,
}

impl Dependency {
    /// An uncertain dependency on `cause`. The caller sets the waiter once that is known.
    pub(super) fn on(cause: End, kind: WaitKind) -> Self {
        Self { waiter: cause, cause, kind, is_certain: false, is_unless_buffered: false, meeting: None }
    }
}

/// An end of a message that has no other end, as far as the timelines show.
pub enum LooseEnd<'a> {
    Send(Envelope, &'a End),
    Receive(&'a Posting),
}

/// Hears what matching finds, some time after the steps that show it.
pub trait Sink {
    fn message(&mut self, _: &Message) {}
    fn depend(&mut self, _: &Dependency) {}

    /// A message of this size has met its receive. Unless it `is_received`, that has failed or never completed.
    fn pair(&mut self, _send: &End, _bytes: u64, _: &Posting, _is_received: bool) {}
    fn loose_end(&mut self, _: LooseEnd) {}
    /// A receive of this rank has ended unseen, so its later ones may be paired with the wrong messages. It has failed,
    /// unless it `is_freed`.
    fn doubt(&mut self, _rank: u32, _is_freed: bool) {}
    /// If MPI buffered nothing, the `waiter` could not complete its operation before the `cause` was entered.
    fn require(&mut self, _waiter: &End, _cause: &End, _: WaitKind) {}
    /// The entries of the calls that [`Sink::synchronise`] is given.
    fn meet(&mut self, _entries: &mut dyn Iterator<Item = End>) {}

    /// Whoever needs the collective entry `last` needs `earlier` too.
    fn gather(&mut self, _earlier: &End, _last: &End) {}
    /// None of these blocking calls can return before all were entered. Each is a rank, its entry and its return.
    fn synchronise(&mut self, _calls: &mut dyn Iterator<Item = (u32, GlobalNs, GlobalNs)>) {}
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

/// A request may complete before or after it is known what it needed. Whichever half comes first waits for the other.
pub(super) enum Half {
    Completed(Option<Completion>),
    Needs(Option<Dependency>),
}

pub(super) struct Dependencies<S> {
    pub sink: S,
    /// By rank and request, each with its serial number.
    halves: FxHashMap<(u32, RequestId), (u64, Half)>,
    serial: u64,
    limit: usize,
    /// How many known needs have been dropped. `None` until the limit is first reached.
    dropped: Option<u64>,
}

impl<S: Sink> Dependencies<S> {
    pub fn new(sink: S, ranks: usize) -> Self {
        Self { sink, halves: FxHashMap::default(), serial: 0, limit: HALVES + HALVES_PER_RANK * ranks, dropped: None }
    }

    #[inline]
    pub fn depend(&mut self, need: Dependency, waiter: End) {
        if need.cause.is_in_call() && waiter.is_in_call() && (need.is_certain || need.cause.ns <= waiter.ns) {
            self.sink.depend(&Dependency { waiter, ..need });
        }
    }

    /// Says what an operation of `rank` needed, if anything.
    #[inline]
    pub fn resolve(&mut self, rank: u32, ending: Ending, need: Option<Dependency>) {
        match ending {
            Ending::In(completion) => self.join(need, Some(completion)),
            Ending::Later(request) => self.add(rank, request, Half::Needs(need)),
            Ending::Unseen => {}
        }
    }

    #[inline]
    fn join(&mut self, need: Option<Dependency>, completion: Option<Completion>) {
        if let Some((need, completion)) = need.zip(completion)
            && (need.is_unless_buffered || (need.is_certain && need.meeting.is_none()))
        {
            self.sink.require(&completion.end, &need.cause, need.kind);
        }
        // A send may be buffered, so it is known to need its receive only if it waited for it.
        if let Some((need, Completion { end, begun })) = need.zip(completion)
            && (need.kind != WaitKind::LateReceiver || need.cause.call > begun)
        {
            self.depend(need, end);
        }
    }

    /// How a request has completed, if it has and nothing has been said yet of what it needed.
    pub fn completion(&self, rank: u32, request: RequestId) -> Option<Option<Completion>> {
        if let (_, Half::Completed(completion)) = self.halves.get(&(rank, request))? { Some(*completion) } else { None }
    }

    pub fn add(&mut self, rank: u32, request: RequestId, half: Half) {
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
            let old = self.halves.extract_if(|_, (serial, _)| *serial <= oldest);
            *self.dropped.get_or_insert(0) +=
                old.filter(|(_, (_, half))| matches!(half, Half::Needs(Some(_)))).count() as u64;
        }
    }

    /// How many dependencies the limit has cost. A dropped completion leaves its need in the table, so those count too.
    pub fn dropped(&self) -> u64 {
        let left = self.halves.values().filter(|(_, half)| matches!(half, Half::Needs(Some(_))));
        self.dropped.map_or(0, |dropped| dropped + left.count() as u64)
    }
}

/// The dependency of a call on a moment that no message or collective links to it, if that moment lies in the call.
pub(super) fn during(waiter: End, cause: End, kind: WaitKind) -> Option<Dependency> {
    let is_within = waiter.since_ns < cause.ns && cause.ns <= waiter.ns && cause.call <= waiter.calls;
    is_within.then_some(Dependency { waiter, ..Dependency::on(cause, kind) })
}

impl Sink for () {}
