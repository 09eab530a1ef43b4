//! Cuts a run's steps down to a range of time, so that they read as a run that was paused outside that range.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::marks::Act;
use ranktrace_model::{Counts, Event, Gap, GlobalNs, Note, ObjectId, PostingId, Skip, Unseen, UnseenCounts, WorldRank};
use rustc_hash::FxHashMap;

use crate::focus::Focus;
use crate::pairing::Pairing;
use crate::step::{Item, Step};

/// With more envelopes than this before the range, messages within it are not matched.
const MAX_ENVELOPES: usize = 1 << 16;

/// What one process did before the range, and what it has open.
#[derive(Default)]
struct Prefix {
    pairing: Pairing,
    paused: bool,
    /// Why its timeline is being skipped, if it is.
    skip: Option<Skip>,
    /// Whether the reader has been told what went before.
    has_resumed: bool,
    identities: FxHashMap<ObjectId, u64>,
    /// The messages sent and received, by communicator, peer and tag.
    messages: BTreeMap<(u64, WorldRank, i32), [u64; 2]>,
    has_lost_count: bool,
    /// Those of the parts that were skipped, if any were.
    skipped: Option<Counts>,
    collectives: BTreeMap<u64, u64>,
    /// The pending receives, each with its turn and its communicator's identity.
    postings: FxHashMap<PostingId, (u64, u64, Event)>,
    posted: u64,
}

impl Prefix {
    fn count(&mut self, envelope: (u64, WorldRank, i32), amounts: [u64; 2]) {
        ranktrace_model::accumulate(self.messages.entry(envelope).or_default(), amounts);
        if self.messages.len() > MAX_ENVELOPES {
            self.messages.clear();
            self.has_lost_count = true;
        }
    }

    fn add(&mut self, unseen: &Unseen) {
        self.has_lost_count |= unseen.messages.is_none();
        self.skipped.iter_mut().for_each(|counts| counts.add(&unseen.skipped));
        for one in unseen.messages.iter().flatten() {
            self.count((one.comm, one.peer, one.tag), [one.sent, one.received]);
        }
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
                    self.add(&Unseen {
                        messages: Some(Vec::new()),
                        collectives: vec![(identity, 1)],
                        ..Unseen::default()
                    });
                }
            }
            Event::Freed { object } => {
                self.identities.remove(&object).and_then(|identity| self.collectives.remove(&identity));
            }
            _ => {}
        }
    }

    /// The steps, each with its thread, that take up the timeline.
    fn resume(&mut self, ns: GlobalNs, thread: u32) -> Vec<(u32, Item)> {
        self.has_resumed = true;
        let messages = std::mem::take(&mut self.messages).into_iter();
        let messages =
            messages.map(|((comm, peer, tag), [sent, received])| UnseenCounts { comm, peer, tag, sent, received });
        let collectives = std::mem::take(&mut self.collectives).into_iter().collect();
        let skipped = self.skipped.take().unwrap_or_default();
        let unseen = Unseen { messages: (!self.has_lost_count).then(|| messages.collect()), collectives, skipped };
        let postings = self.postings.drain().map(|(_, posting)| posting).sorted_by_key(|&(turn, ..)| turn);
        let posts = postings.map(|(.., post)| (thread, Item::Event(ns, post, None)));
        let resumed = (thread, Item::Note(Box::new(Note::Resumed(Box::new(unseen)))));
        [resumed].into_iter().chain(posts).chain(self.pairing.for_all_open(Act::Resume, ns)).collect()
    }
}

pub struct Crop {
    /// The ends of the range, each until it is passed.
    from_ns: Option<GlobalNs>,
    to_ns: Option<GlobalNs>,
    is_over: bool,
    has_begun: bool,
    prefixes: Vec<Prefix>,
}

impl Crop {
    pub fn new(focus: &Focus, processes: usize) -> Self {
        let prefixes =
            (0..processes).map(|_| Prefix { has_resumed: focus.from_ns.is_none(), ..Prefix::default() }).collect();
        let [from_ns, to_ns] = [focus.from_ns, focus.to_ns].map(|ns| ns.map(GlobalNs));
        Self { from_ns, to_ns, is_over: false, has_begun: false, prefixes }
    }

    /// Hands `emit` what becomes of a step, in order.
    pub fn step<E>(&mut self, step: &Step, mut emit: impl FnMut(&Step) -> Result<(), E>) -> Result<(), E> {
        let pause = || (0, Item::Note(Box::new(Note::Gap(Gap::Paused))));
        let mut for_all = |prefixes: &mut [Prefix], at, items: &dyn Fn(&mut Prefix) -> Vec<(u32, Item)>| {
            prefixes.iter_mut().enumerate().try_for_each(|(process, prefix)| {
                items(prefix).into_iter().try_for_each(|(thread, item)| emit(&Step { at, process, thread, item }))
            })
        };
        if !std::mem::replace(&mut self.has_begun, true) && self.from_ns.is_some() {
            for_all(&mut self.prefixes, GlobalNs(0), &|_| vec![pause()])?;
        }
        if let Some(ns) = self.from_ns.take_if(|ns| step.at >= *ns) {
            for_all(&mut self.prefixes, ns, &|prefix| match prefix.paused {
                true => Vec::from_iter(prefix.skip.map(|why| (0, Item::Note(Box::new(Note::Gap(Gap::Skipped(why))))))),
                false => prefix.resume(ns, 0),
            })?;
        }
        if let Some(ns) = self.to_ns.take_if(|ns| step.at > *ns) {
            self.is_over = true;
            for_all(&mut self.prefixes, ns, &|prefix| {
                prefix.pairing.for_all_open(Act::Suspend, ns).into_iter().chain((!prefix.paused).then(pause)).collect()
            })?;
        }

        let (prefix, is_early) = (&mut self.prefixes[step.process], self.from_ns.is_some());
        let is_inside = !is_early && !self.is_over;
        let keep = match &step.item {
            Item::Event(ns, event, _) => {
                prefix.pairing.take(step.thread, *ns, *event, drop);
                if !prefix.has_resumed {
                    prefix.skip(event);
                }
                is_inside && prefix.has_resumed
            }
            Item::Logged(_) | Item::Totals(_) => false,
            Item::Note(note) => match &**note {
                // These are sums over the whole run.
                Note::Totals(_) | Note::WhileOn(_) | Note::MarkTotals(_) | Note::Ledger(_) => false,
                Note::Label(label) => prefix.pairing.define(label),
                Note::Object(object) => {
                    prefix.identities.extend((!prefix.has_resumed).then_some((object.id, object.identity)));
                    !self.is_over
                }
                &Note::Gap(Gap::Skipped(why)) if is_early => {
                    (prefix.paused, prefix.skip, prefix.postings) = (true, Some(why), FxHashMap::default());
                    let is_first = prefix.skipped.is_none();
                    prefix.skipped.get_or_insert_default();
                    // The matcher must know that only the sums of the tags will follow.
                    let item = Item::Note(Box::new(Note::Gap(Gap::Skipped(Skip::OutsideRange))));
                    return if is_first { emit(&Step { item, ..*step }) } else { Ok(()) };
                }
                Note::Gap(gap) if gap.is_pause() => {
                    (!std::mem::replace(&mut prefix.paused, true) || *gap != Gap::Paused) && is_inside
                }
                Note::Resumed(unseen) if !prefix.has_resumed => {
                    (prefix.paused, prefix.skip) = (false, None);
                    prefix.skipped =
                        prefix.skipped.take().or_else(|| (unseen.skipped != Counts::default()).then(Counts::default));
                    prefix.add(unseen);
                    let items = if is_inside { prefix.resume(step.at, step.thread) } else { Vec::new() };
                    let mut steps = items.into_iter().map(|(thread, item)| Step { thread, item, ..*step });
                    return steps.try_for_each(|step| emit(&step));
                }
                Note::Resumed(_) => std::mem::replace(&mut prefix.paused, false) && is_inside,
                Note::Unsent { .. } => {
                    prefix.has_lost_count = true;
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
