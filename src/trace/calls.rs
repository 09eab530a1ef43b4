//! Sums up what each call did, for readers that show calls one by one.

use ranktrace_model::files::{FileId, FileOperation};
use ranktrace_model::{ANY_TAG, Event, Function, Note, ObjectId, Outcome, Role, SiteId, Waker, WorldRank};
use rustc_hash::FxHashMap;

use crate::step::{Item, Step};

/// One call, or with [`Function::MPI_polling`] one run of failed polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    pub process: usize,
    pub thread: u32,
    pub call: Function,
    pub site: SiteId,
    /// How many calls lie around it.
    pub depth: u8,
    pub start_ns: i64,
    pub end_ns: i64,
    pub outcome: Outcome,
    /// The identity of its first operation's communicator, window or file.
    pub comm: Option<u64>,
    /// The destination of its first send, the root of its collective, or the target of its access.
    pub to: WorldRank,
    /// The source of the first message that it received, or else of the first that it posted or probed for.
    pub from: WorldRank,
    /// The tag of its first send, or else of the message that gives `from`.
    pub tag: Option<i32>,
    pub sent: u64,
    pub received: u64,
    /// How many messages it sent, and how many it received.
    pub sends: u32,
    pub receives: u32,
    pub polls: u64,
    /// The time inside the failed polls of a run.
    pub polled_ns: u64,
    /// Who ended its wait for another thread. For a lock, that is who held it longest.
    pub waker: Option<Waker>,
    /// What the first four counters counted in it, if they were read at calls.
    pub counts: Option<[u64; 4]>,
    /// The file of a call of file I/O. Its bytes are `received` if it reads, and else `sent`.
    pub file: Option<FileId>,
}

impl Instance {
    /// A call that has done nothing yet.
    #[inline]
    pub fn entered(process: usize, thread: u32, call: Function, site: SiteId, ns: i64) -> Self {
        Self {
            process,
            thread,
            call,
            site,
            depth: 0,
            start_ns: ns,
            end_ns: ns,
            outcome: Outcome::Open,
            comm: None,
            to: WorldRank::NONE,
            from: WorldRank::NONE,
            tag: None,
            sent: 0,
            received: 0,
            sends: 0,
            receives: 0,
            polls: 0,
            polled_ns: 0,
            waker: None,
            counts: None,
            file: None,
        }
    }

    /// Where the lock that it waited for was released.
    pub fn holder(&self) -> Option<SiteId> {
        self.waker?.site.filter(|_| self.call.role() == Role::Lock)
    }

    fn take(&mut self, event: &Event) {
        match *event {
            Event::Send { to, tag, bytes, .. } => {
                if self.sends == 0 {
                    (self.to, self.tag) = (to, Some(tag));
                }
                (self.sends, self.sent) = (self.sends.saturating_add(1), self.sent.saturating_add(bytes));
            }
            Event::Post { from, tag, .. } | Event::Probe { from, tag, .. } if self.from == WorldRank::NONE => {
                (self.from, self.tag) = (from, self.tag.or((tag != ANY_TAG).then_some(tag)));
            }
            Event::Receive { from, tag, bytes, .. } => {
                if self.receives == 0 {
                    (self.from, self.tag) = (from, if self.sends == 0 { Some(tag) } else { self.tag });
                }
                (self.receives, self.received) = (self.receives.saturating_add(1), self.received.saturating_add(bytes));
            }
            Event::Collective { root: to, bytes, .. } | Event::Put { target: to, bytes, .. } => {
                (self.to, self.sent) = (to, self.sent.saturating_add(bytes));
            }
            Event::Get { target, bytes, .. } => {
                (self.to, self.received) = (target, self.received.saturating_add(bytes))
            }
            Event::Sync { target, .. } => self.to = target,
            Event::Accessed { file, bytes } => {
                self.file = Some(file);
                *if FileOperation::of(self.call) == FileOperation::Read {
                    &mut self.received
                } else {
                    &mut self.sent
                } = bytes;
            }
            Event::Polled { count, ns, .. } => {
                self.polls = self.polls.saturating_add(count.into());
                self.polled_ns = self.polled_ns.saturating_add(ns);
            }
            Event::Held(by) | Event::Woken { by, .. } => self.waker = self.waker.or(Some(by)),
            _ => {}
        }
    }
}

/// Takes a run's steps in order. Memory follows the open calls and the live communicators.
#[derive(Default)]
pub struct Calls {
    /// By process, thread and depth.
    open: FxHashMap<(usize, u32, u8), Instance>,
    identities: FxHashMap<(usize, ObjectId), u64>,
}

impl Calls {
    /// The call that this step ends, if any.
    #[inline]
    pub fn step(&mut self, &Step { process, thread, ref item, .. }: &Step) -> Option<Instance> {
        match *item {
            Item::Event(_, Event::Freed { object }, _) => drop(self.identities.remove(&(process, object))),
            Item::Event(_, Event::Enter { .. }, Some(ref call)) => {
                let instance = Instance::entered(process, thread, call.function, call.site, call.start);
                self.open.insert((process, thread, call.depth), Instance { depth: call.depth, ..instance });
            }
            Item::Event(ns, Event::Leave { outcome, counts, .. }, Some(call)) => {
                let open = self.open.remove(&(process, thread, call.depth))?;
                return Some(Instance { end_ns: ns.0.max(call.start), outcome, counts, ..open });
            }
            Item::Event(_, ref event, Some(call)) => {
                let open = self.open.get_mut(&(process, thread, call.depth))?;
                open.comm = open.comm.or_else(|| self.identities.get(&(process, object_of(event)?)).copied());
                open.take(event);
            }
            Item::Note(ref note) => {
                if let Note::Object(object) = &**note {
                    self.identities.insert((process, object.id), object.identity);
                }
            }
            _ => {}
        }
        None
    }
}

fn object_of(event: &Event) -> Option<ObjectId> {
    match *event {
        Event::Send { comm, .. } | Event::Post { comm, .. } | Event::Probe { comm, .. } => Some(comm),
        Event::Collective { object, .. }
        | Event::Put { object, .. }
        | Event::Get { object, .. }
        | Event::Sync { object, .. } => Some(object),
        _ => None,
    }
}
