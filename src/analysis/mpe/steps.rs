//! Retells MPE's records as steps of ours, as far as they hold the facts, so that the same code finds their waits.
//!
//! MPE does not say where a nonblocking receive was posted, which call completed a send, or who a collective's root is.

use std::borrow::Cow;

use ranktrace_formats::plain::Item;
use ranktrace_model::function::{Argument, Group, Kind};
use ranktrace_model::{Event, Function, Members, Note, Object, ObjectId, Outcome, Peer, PostingId, Site, SiteId};
use ranktrace_symbols::CallPath;
use ranktrace_trace::Focus;
use ranktrace_trace::calls::{Edge, Mark, Participant};
use ranktrace_trace::matching::{Coverage, Matcher};
use ranktrace_trace::timeline::Step;
use rustc_hash::FxHashMap;

use crate::observer::Observer;
use crate::waits::{self, Analysis, Extent, Input, Life, Links, Stretches};
use crate::warning::Warning;

/// The state in which MPE writes its own buffer.
const FLUSH: &str = "CLOG_Buffer_write2disk";

/// What MPE's converter calls a state or an event that has no name.
pub(super) fn nameless(event: i32) -> String {
    format!("UnknownType-{event}")
}

/// Where and when a record stands.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub rank: u32,
    pub thread: i32,
    pub ns: i64,
}

/// What the first pass has learnt. Times are the records' own.
pub(super) struct Outline<'a> {
    pub world: u32,
    /// Each rank that has records, in order, with its first and last nanosecond.
    pub spans: Vec<(u32, (i64, i64))>,
    /// Of the states, by their start events.
    pub names: &'a FxHashMap<i32, String>,
    /// Of the communicators.
    pub sizes: FxHashMap<i32, u32>,
    pub is_whole: bool,
}

#[derive(Default)]
struct Rank {
    sites: Vec<Site>,
    site_ids: FxHashMap<Function, SiteId>,
    objects: FxHashMap<u64, ObjectId>,
    /// By thread: the outermost MPI call, and the start of a flush.
    open: FxHashMap<i32, Function>,
    flushing: FxHashMap<i32, i64>,
}

pub(super) struct Reteller<'a> {
    world: u32,
    spans: Vec<(u32, (i64, i64))>,
    origin_ns: i64,
    is_whole: bool,
    /// By start event; `None` for a flush.
    calls: FxHashMap<i32, Option<Function>>,
    sizes: FxHashMap<i32, u32>,
    ranks: Vec<Rank>,
    matcher: Matcher<Links<'a>>,
    stretches: Stretches,
}

impl<'a> Reteller<'a> {
    pub fn new(Outline { world, spans, names, sizes, is_whole }: Outline, observer: &'a mut dyn Observer) -> Self {
        let origin_ns = spans.iter().map(|(_, span)| span.0).min().unwrap_or(0);
        let lives = spans.iter().map(|&(rank, (first, _))| Life { rank, is_rank: true, started_ns: first - origin_ns });
        let calls = names.iter().filter_map(|(&event, name)| match Function::named(name) {
            Some(call) if call.is_mpi() && call != Function::MPI_polling => Some((event, Some(call))),
            _ => (name == FLUSH).then_some((event, None)),
        });
        let participants = spans.iter().map(|&(rank, (first, last))| Participant {
            rank,
            is_rank: true,
            pid: None,
            host: String::new(),
            program: String::new(),
            started_ns: first - origin_ns,
            ended_ns: last - origin_ns,
            ended_normally: is_whole,
        });
        observer.processes(&participants.collect::<Vec<_>>());
        let ranks = spans.iter().map(|&(rank, _)| (rank, if is_whole { Coverage::Whole } else { Coverage::Partial }));
        Self {
            matcher: Matcher::of_ranks(ranks, world, &Focus::default(), Links::new(observer)),
            stretches: Stretches::new(lives),
            calls: calls.collect(),
            ranks: spans.iter().map(|_| Rank::default()).collect(),
            world,
            spans,
            origin_ns,
            is_whole,
            sizes,
        }
    }

    fn process(&self, at: Moment) -> Option<usize> {
        self.spans.binary_search_by_key(&at.rank, |&(rank, _)| rank).ok()
    }

    fn tell(&mut self, process: usize, at: Moment, item: impl FnOnce(i64) -> Item) {
        let ns = at.ns - self.origin_ns;
        let step = Step { at: ns, process, thread: at.thread, item: item(ns) };
        self.matcher.sink().observer.step(&step);
        self.stretches.step(&step);
        self.matcher.step(&step);
    }

    fn event(&mut self, process: usize, at: Moment, event: Event) {
        self.tell(process, at, |ns| Item::Event(ns, event));
    }

    /// MPE knows a communicator by its groups: one twice, or the two of an intercommunicator.
    fn object(&mut self, process: usize, at: Moment, [local, remote]: [i32; 2]) -> ObjectId {
        let identity = u64::from(local.min(remote) as u32) << 32 | u64::from(local.max(remote) as u32);
        let objects = &mut self.ranks[process].objects;
        if let Some(&id) = objects.get(&identity) {
            return id;
        }
        let id = ObjectId(objects.len() as u32);
        objects.insert(identity, id);
        // Only their number is asked for.
        let members: Members = (0..self.sizes.get(&local).copied().unwrap_or(0) as i32).map(Peer).collect();
        let object = Object { id, identity, kind: Kind::Communicator, made_by: None, members, remote: None };
        self.tell(process, at, |ns| Item::Note(ns, Box::new(Note::Object(object))));
        id
    }

    /// Passes on what is not retold, other than a flush. `event` is a state's start event, or a solo event.
    pub fn mark(&mut self, at: Moment, event: i32, edge: Edge, name: Option<&str>, text: &str) {
        let Some(process) = self.process(at).filter(|_| self.calls.get(&event) != Some(&None)) else { return };
        let name = &name.filter(|name| !name.is_empty()).map_or_else(|| nameless(event).into(), Cow::from);
        let (thread, ns) = (at.thread, at.ns - self.origin_ns);
        self.matcher.sink().observer.mark(&Mark { process, thread, ns, edge, name, text, value: None, nests: false });
    }

    /// Returns whether the state is retold. Only a flush or an MPI call is, and only outside any other call.
    pub fn start(&mut self, at: Moment, state: i32, icomm: i32) -> bool {
        let Some((process, &call)) = self.process(at).zip(self.calls.get(&state)) else { return false };
        let rank = &mut self.ranks[process];
        if rank.open.contains_key(&at.thread) {
            return false;
        }
        let Some(call) = call else {
            rank.flushing.insert(at.thread, at.ns);
            return true;
        };
        rank.open.insert(at.thread, call);
        let site = *rank.site_ids.entry(call).or_insert_with(|| {
            let id = SiteId(rank.sites.len() as u32);
            rank.sites.push(Site { id, call, frames: Vec::new() });
            id
        });
        self.event(process, at, Event::Enter { call, site });
        if call.spec().group == Group::Collective {
            // Sizes are not recorded. With one count for all, an empty call is too short to matter.
            let bytes = call.spec().position(Argument::Count).is_some().into();
            let object = self.object(process, at, [icomm; 2]);
            self.event(process, at, Event::Collective { object, root: Peer::NONE, bytes });
        }
        true
    }

    /// Ends a state that `start` has retold.
    pub fn end(&mut self, at: Moment, state: i32) {
        let Some((process, &call)) = self.process(at).zip(self.calls.get(&state)) else { return };
        let rank = &mut self.ranks[process];
        match call {
            Some(call) if rank.open.get(&at.thread) == Some(&call) => {
                rank.open.remove(&at.thread);
                self.event(process, at, Event::Leave { call, outcome: Outcome::Returned, request: None, counts: None });
            }
            Some(_) => {}
            None => {
                if let Some(since) = rank.flushing.remove(&at.thread) {
                    self.tell(process, at, |ns| Item::Note(ns, Box::new(Note::Stalled { ns: at.ns.abs_diff(since) })));
                }
            }
        }
    }

    pub fn message(&mut self, at: Moment, groups: [i32; 2], sends: bool, peer: u32, tag: i32, bytes: u64) {
        let Some(process) = self.process(at) else { return };
        let (comm, peer, posting) = (self.object(process, at, groups), Peer(peer as i32), PostingId(0));
        if sends {
            self.event(process, at, Event::Send { comm, to: peer, tag, bytes });
        } else {
            self.event(process, at, Event::Post { comm, from: peer, tag, posting });
            self.event(process, at, Event::Receive { posting, from: peer, tag, bytes });
        }
    }

    /// Also returns the most by which a message seemed to arrive before it was sent. MPE has set the clocks itself and
    /// gives no bound, so that stands in for one.
    pub fn finish(mut self, focus: &Focus, warnings: &mut Vec<Warning>) -> (Analysis, u64) {
        for process in 0..self.ranks.len() {
            let (rank, (_, ns)) = self.spans[process];
            for (thread, call) in itertools::sorted(std::mem::take(&mut self.ranks[process].open)) {
                let event = Event::left_open(call);
                self.event(process, Moment { rank, thread, ns }, event);
            }
        }
        let (_, links) = self.matcher.finish();
        let paths = vec![CallPath::default(); Function::LISTED.len()];
        for (process, rank) in self.ranks.iter().enumerate() {
            links.observer.named(process, &rank.sites, &paths[..rank.sites.len()]);
        }
        let inputs = (0..).zip(&self.ranks).zip(&self.spans).map(|((clock, rank), (_, span))| Input {
            sites: &rank.sites,
            labels: &[],
            paths: &paths,
            usage: None,
            ended_ns: span.1 - self.origin_ns,
            ended_normally: self.is_whole,
            hides_calls: false,
            clock,
            clock_error_ns: Some(links.backwards_ns.div_ceil(2)),
        });
        let inputs: Vec<_> = inputs.collect();
        let end_ns = inputs.iter().map(|input| input.ended_ns).max().unwrap_or(0);
        // With no names, MPI calls cannot be told from computation.
        if self.ranks.iter().all(|rank| rank.sites.is_empty()) {
            return (Analysis::without_timeline(focus, end_ns), links.backwards_ns);
        }
        let (extent, backwards_ns) = (Extent { world: self.world, end_ns, lacks_messages: false }, links.backwards_ns);
        (waits::analyse(self.stretches, links, &inputs, &extent, focus, warnings), backwards_ns)
    }
}
