//! Keeps excluded functions and pauses out of the timeline, in a way that readers can trust.
//!
//! An operation is shown or hidden by the call that begins it. Its completion goes the same way, whatever call that
//! falls in. Readers pair messages and collectives by counting, so they are told what a pause has hidden.

use ranktrace_model::{
    Event, Function, Gap, Note, ObjectId, Outcome, PostingId, RequestId, SiteId, Unseen, UnseenCounts, WorldRank,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::objects::Direction;

/// A pause counts messages by communicator, peer and tag, up to this number of combinations.
const MAX_KINDS: usize = 1 << 16;

/// A thread, and the depth of one of its open calls.
pub(crate) type CallKey = (u32, u8);

/// An open call that the timeline does not show.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Hidden {
    /// True if its function is excluded, and false if a pause hides it.
    excluded: bool,
    /// How many of its operations get a request.
    operations: u32,
}

/// A hidden receive that is pending.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Posting {
    /// Its place in the order of posting, unless an excluded function posted it.
    serial: Option<u64>,
    comm: ObjectId,
    identity: u64,
    from: WorldRank,
    tag: i32,
}

#[derive(Default, Serialize, Deserialize)]
struct Pause {
    /// Sent and received, by the communicator's identity, the peer and the tag.
    messages: FxHashMap<(u64, WorldRank, i32), [u64; 2]>,
    is_miscounted: bool,
    collectives: FxHashMap<u64, u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Filter {
    excluded: FxHashSet<Function>,
    /// The excluded functions of which readers have been told.
    announced: FxHashSet<Function>,
    /// The sites of excluded functions. A run of polls is excluded with its first.
    excluded_sites: FxHashMap<SiteId, Function>,
    identities: FxHashMap<ObjectId, u64>,
    pause: Option<Pause>,
    calls: FxHashMap<CallKey, Hidden>,
    postings: FxHashMap<PostingId, Posting>,
    serial: u64,
    requests: FxHashSet<RequestId>,
    pub has_hidden: bool,
    lacks_messages: bool,
    /// Notes that the caller has yet to write.
    pub news: Vec<Note>,
}

impl Filter {
    pub fn new(excluded: impl Iterator<Item = Function>) -> Self {
        Self { excluded: excluded.collect(), ..Self::default() }
    }

    pub fn excludes(&self, call: Function) -> bool {
        self.excluded.contains(&call)
    }

    pub fn excludes_site(&self, site: SiteId) -> bool {
        self.excluded_sites.contains_key(&site)
    }

    /// The timeline is skipped from here on, so it will not see what is open come to its end.
    pub fn forget_open(&mut self) {
        (self.calls, self.postings, self.requests) = Default::default();
        self.has_hidden = true;
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Whether an open call is hidden.
    pub fn hides(&self, key: CallKey) -> bool {
        self.calls.contains_key(&key)
    }

    /// Whether all events of a whole call pass, if its function is not excluded.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pause.is_none() && self.postings.is_empty() && self.requests.is_empty()
    }

    /// These open calls are hidden from here on.
    pub fn pause(&mut self, calls: Vec<CallKey>) {
        (self.pause, self.has_hidden) = (Some(Pause::default()), true);
        calls.into_iter().for_each(|key| _ = self.calls.entry(key).or_default());
    }

    /// What the pause hid, and the `Post`s of its receives that are still pending, which are shown from here on.
    pub fn resume(&mut self) -> (Unseen, Vec<Event>) {
        let pause = self.pause.take().unwrap_or_default();
        let mut pending: Vec<_> = self.postings.extract_if(|_, posting| posting.serial.is_some()).collect();
        pending.sort_by_key(|(_, posting)| posting.serial);
        let post = |(posting, Posting { comm, from, tag, .. })| Event::Post { comm, from, tag, posting };
        let messages = pause.messages.into_iter().map(|((comm, peer, tag), [sent, received])| UnseenCounts {
            comm,
            peer,
            tag,
            sent,
            received,
        });
        let unseen = Unseen {
            messages: (!pause.is_miscounted).then(|| messages.collect()),
            collectives: pause.collectives.into_iter().collect(),
            ..Unseen::default()
        };
        (unseen, pending.into_iter().map(post).collect())
    }

    pub fn passes_note(&mut self, note: &Note) -> bool {
        match *note {
            Note::Object(ref object) => drop(self.identities.insert(object.id, object.identity)),
            Note::Site(ref site) if self.excludes(site.call) => {
                self.excluded_sites.insert(site.id, site.call);
            }
            Note::Unsent { request, .. } if self.requests.contains(&request) => {
                self.miscount();
                return false;
            }
            Note::Stalled { .. } | Note::Unread { .. } => return !self.is_paused(),
            _ => {}
        }
        true
    }

    #[inline]
    pub fn passes(&mut self, key: CallKey, event: &Event) -> bool {
        match *event {
            Event::Enter { call, site } => {
                let poll = (call == Function::MPI_polling).then(|| self.excluded_sites.get(&site).copied()).flatten();
                let excluded = poll.or(self.excludes(call).then_some(call));
                if excluded.is_none() && !self.is_paused() {
                    return true;
                }
                self.news.extend(excluded.filter(|&call| self.announced.insert(call)).map(Note::Excluded));
                self.calls.insert(key, Hidden { excluded: excluded.is_some(), operations: 0 });
                self.has_hidden = true;
                false
            }
            Event::Freed { object } => {
                self.identities.remove(&object);
                true
            }
            _ => !self.has_hidden || self.passes_within(key, event),
        }
    }

    fn passes_within(&mut self, key: CallKey, event: &Event) -> bool {
        match *event {
            Event::Receive { posting, from, tag, .. } => {
                let Some(hidden) = self.postings.remove(&posting) else { return true };
                if hidden.serial.is_some() {
                    self.count((hidden.identity, from, tag), Direction::Received);
                }
            }
            Event::Withdrawn { posting, cancelled } => {
                if self.postings.remove(&posting).is_none() {
                    return true;
                } else if !cancelled {
                    self.miscount();
                }
            }
            Event::Completed { request, .. } => return !self.requests.remove(&request),
            _ => match self.calls.get(&key) {
                Some(&call) => self.hide(key, call, event),
                None => return true,
            },
        }
        false
    }

    fn hide(&mut self, key: CallKey, mut call: Hidden, event: &Event) {
        let identity = |object| self.identities.get(&object).copied().unwrap_or_default();
        match *event {
            Event::Leave { outcome, request, .. } => {
                let requests = std::iter::successors(request, |request| Some(request.next()));
                self.requests.extend(requests.take(call.operations.min(1 << 24) as usize));
                self.calls.remove(&key);
                if outcome == Outcome::Failed && !call.excluded {
                    // Its receive would be shown as pending, if it has one.
                    self.miscount();
                }
                return;
            }
            Event::Post { comm, from, tag, posting } => {
                // A call that was open when the pause ended may go on to post, as a matched probe does.
                let serial = (!call.excluded && self.is_paused()).then_some(self.serial);
                self.postings.insert(posting, Posting { serial, comm, identity: identity(comm), from, tag });
                self.serial = self.serial.wrapping_add(1);
                return if serial.is_none() {
                    self.lack_messages()
                };
            }
            Event::Send { .. } if call.excluded => self.lack_messages(),
            Event::Send { comm, to, tag, .. } => self.count((identity(comm), to, tag), Direction::Sent),
            Event::Collective { object, .. } => {
                let identity = identity(object);
                if let Some(pause) = self.pause.as_mut().filter(|_| !call.excluded) {
                    let count = pause.collectives.entry(identity).or_default();
                    *count = count.wrapping_add(1);
                }
            }
            Event::Put { .. } | Event::Get { .. } | Event::Sync { .. } => {}
            _ => return,
        }
        call.operations = call.operations.wrapping_add(1);
        self.calls.insert(key, call);
    }

    fn count(&mut self, kind: (u64, WorldRank, i32), direction: Direction) {
        match &mut self.pause {
            Some(pause) if pause.is_miscounted => {}
            Some(pause) if pause.messages.len() < MAX_KINDS => {
                let count = &mut pause.messages.entry(kind).or_default()[direction as usize];
                *count = count.wrapping_add(1);
            }
            _ => self.miscount(),
        }
    }

    /// Readers cannot be told exactly which messages they have missed.
    fn miscount(&mut self) {
        match &mut self.pause {
            Some(pause) => (pause.is_miscounted, pause.messages) = (true, FxHashMap::default()),
            None => self.lack_messages(),
        }
    }

    fn lack_messages(&mut self) {
        if !std::mem::replace(&mut self.lacks_messages, true) {
            self.news.push(Note::Gap(Gap::Messages));
        }
    }
}
