//! Cuts a run's steps down to a range of time, so that they read as a run that was paused outside that range.

use std::collections::BTreeMap;

use ranktrace_model::marks::Act;
use ranktrace_model::{Event, Gap, Note, ObjectId, OpenCall, Peer, PostingId, Unseen, UnseenCounts};
use rustc_hash::FxHashMap;

use crate::focus::Focus;
use crate::pairing::Pairing;
use crate::step::{Item, Step};

/// With more envelopes than this before the range, messages within it are not matched.
const MAX_ENVELOPES: usize = 1 << 16;

/// What one process has begun.
#[derive(Default)]
struct Past {
    pairing: Pairing,
    paused: bool,
    /// Whether the reader has been told what went before.
    has_resumed: bool,
    identities: FxHashMap<ObjectId, u64>,
    /// The messages sent and received, by communicator, peer and tag.
    messages: BTreeMap<(u64, Peer, i32), [u64; 2]>,
    has_lost_count: bool,
    collectives: BTreeMap<u64, u64>,
    /// Each with its turn and its communicator's identity.
    postings: FxHashMap<PostingId, (u64, u64, Event)>,
    posted: u64,
}

impl Past {
    fn count(&mut self, envelope: (u64, Peer, i32), amounts: [u64; 2]) {
        ranktrace_model::accumulate(self.messages.entry(envelope).or_default(), amounts);
        if self.messages.len() > MAX_ENVELOPES {
            self.messages.clear();
            self.has_lost_count = true;
        }
    }

    fn add(&mut self, unseen: &Unseen) {
        self.has_lost_count |= unseen.messages.is_none();
        unseen
            .messages
            .iter()
            .flatten()
            .for_each(|one| self.count((one.comm, one.peer, one.tag), [one.sent, one.received]));
        for &(identity, missed) in &unseen.collectives {
            let count = self.collectives.entry(identity).or_default();
            *count = count.wrapping_add(missed);
        }
    }

    fn skip(&mut self, event: &Event) {
        let identity = |object| self.identities.get(&object).copied();
        match *event {
            Event::Send { comm, to, tag, .. } => {
                identity(comm).into_iter().for_each(|comm| self.count((comm, to, tag), [1, 0]))
            }
            Event::Post { comm, posting, .. } => {
                if let Some(comm) = identity(comm) {
                    self.posted += 1;
                    self.postings.insert(posting, (self.posted, comm, *event));
                }
            }
            Event::Receive { posting, from, tag, .. } => {
                if let Some((_, comm, _)) = self.postings.remove(&posting) {
                    self.count((comm, from, tag), [0, 1]);
                }
            }
            Event::Withdrawn { posting, cancelled } => {
                self.has_lost_count |= self.postings.remove(&posting).is_some() && !cancelled;
            }
            Event::Collective { object, .. } => {
                if let Some(identity) = identity(object) {
                    self.add(&Unseen { messages: Some(Vec::new()), collectives: vec![(identity, 1)] });
                }
            }
            Event::Freed { object } => {
                self.identities.remove(&object).and_then(|identity| self.collectives.remove(&identity));
            }
            _ => {}
        }
    }

    /// The steps, each with its thread, that take up the timeline.
    fn resume(&mut self, ns: i64, thread: i32) -> Vec<(i32, Item)> {
        self.has_resumed = true;
        let messages = std::mem::take(&mut self.messages).into_iter();
        let messages =
            messages.map(|((comm, peer, tag), [sent, received])| UnseenCounts { comm, peer, tag, sent, received });
        let collectives = std::mem::take(&mut self.collectives).into_iter().collect();
        let unseen = Unseen { messages: (!self.has_lost_count).then(|| messages.collect()), collectives };
        let mut postings: Vec<_> = self.postings.drain().map(|(_, posting)| posting).collect();
        postings.sort_by_key(|&(turn, ..)| turn);
        let posts = postings.into_iter().map(|(.., post)| (thread, post, None));
        let resumed = (thread, Item::Note(Box::new(Note::Resumed(Box::new(unseen)))));
        [resumed].into_iter().chain(items(ns, posts.chain(self.pairing.reopening()))).collect()
    }
}

fn items(
    ns: i64,
    events: impl IntoIterator<Item = (i32, Event, Option<OpenCall>)>,
) -> impl Iterator<Item = (i32, Item)> {
    events.into_iter().map(move |(thread, event, call)| (thread, Item::Event(ns, event, call)))
}

pub struct Crop {
    /// The ends of the range, each until it is passed.
    from_ns: Option<i64>,
    to_ns: Option<i64>,
    is_over: bool,
    has_begun: bool,
    pasts: Vec<Past>,
}

impl Crop {
    pub fn new(focus: &Focus, processes: usize) -> Self {
        let pasts = (0..processes).map(|_| Past { has_resumed: focus.from_ns.is_none(), ..Past::default() }).collect();
        Self { from_ns: focus.from_ns, to_ns: focus.to_ns, is_over: false, has_begun: false, pasts }
    }

    /// Hands `emit` what becomes of a step, in order.
    pub fn step<E>(&mut self, step: &Step, mut emit: impl FnMut(&Step) -> Result<(), E>) -> Result<(), E> {
        let pause = || (0, Item::Note(Box::new(Note::Gap(Gap::Paused))));
        let mut for_all = |pasts: &mut [Past], at: i64, items: &dyn Fn(&mut Past) -> Vec<(i32, Item)>| {
            pasts.iter_mut().enumerate().try_for_each(|(process, past)| {
                items(past).into_iter().try_for_each(|(thread, item)| emit(&Step { at, process, thread, item }))
            })
        };
        if !std::mem::replace(&mut self.has_begun, true) && self.from_ns.is_some() {
            for_all(&mut self.pasts, 0, &|_| vec![pause()])?;
        }
        if let Some(ns) = self.from_ns.take_if(|ns| step.at >= *ns) {
            for_all(&mut self.pasts, ns, &|past| if past.paused { Vec::new() } else { past.resume(ns, 0) })?;
        }
        if let Some(ns) = self.to_ns.take_if(|ns| step.at > *ns) {
            self.is_over = true;
            for_all(&mut self.pasts, ns, &|past| {
                items(ns, past.pairing.closing(Act::Suspend)).chain((!past.paused).then(pause)).collect()
            })?;
        }

        let (past, is_early) = (&mut self.pasts[step.process], self.from_ns.is_some());
        let is_inside = !is_early && !self.is_over;
        let keep = match &step.item {
            Item::Event(ns, event, _) => {
                past.pairing.take(step.thread, *ns, *event, |_, _| {});
                if !past.has_resumed {
                    past.skip(event);
                }
                is_inside && past.has_resumed
            }
            Item::Logged(_) | Item::Totals(_) => false,
            Item::Note(note) => match &**note {
                // These are sums over the whole run.
                Note::Totals(_) | Note::Usage(_) | Note::MarkTotals(_) => false,
                Note::Label(label) => past.pairing.define(label),
                Note::Object(object) => {
                    past.identities.extend((!past.has_resumed).then_some((object.id, object.identity)));
                    !self.is_over
                }
                Note::Gap(Gap::Paused) => !std::mem::replace(&mut past.paused, true) && is_inside,
                Note::Resumed(unseen) if !past.has_resumed => {
                    past.paused = false;
                    past.add(unseen);
                    let items = if is_inside { past.resume(step.at, step.thread) } else { Vec::new() };
                    return items
                        .into_iter()
                        .try_for_each(|(thread, item)| emit(&Step { thread, item, ..step.clone() }));
                }
                Note::Resumed(_) => std::mem::replace(&mut past.paused, false) && is_inside,
                Note::Unsent { .. } => {
                    past.has_lost_count = true;
                    is_inside
                }
                Note::Stalled { .. } | Note::Unread { .. } => is_inside,
                Note::Gap(_) => !self.is_over,
                _ => true,
            },
        };
        if keep { emit(step) } else { Ok(()) }
    }
}
