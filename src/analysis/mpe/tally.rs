//! Pairs states and messages by the rules of MPE's converter. That takes two passes, because MPE defines its states
//! last, and a peer may join a communicator after a message was sent to it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;

use clog2::{BareEvent, Body, CargoEvent, CommEvent, IdRange, MessageEvent, Preamble, Record};
use ranktrace_formats::plain::nanoseconds;
use ranktrace_trace::calls::Edge;
use ranktrace_trace::mpe::walk;
use ranktrace_trace::{FileFault, Focus, Progress, Run};
use rustc_hash::FxHashMap;

use super::steps::{Moment, Outline, Reteller};
use crate::observer::Observer;
use crate::report::{Messages, Sends};

/// A state, by its start event, or a solo event, on one thread of a world rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub event: i32,
    pub rank: u32,
    pub thread: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateTotal {
    /// Of those that ended.
    pub count: u64,
    pub ns: u64,
    pub sent: u64,
    pub received: u64,
    /// Those that never ended.
    pub open: u64,
}

/// A matched message, between world ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrow {
    pub from: u32,
    pub to: u32,
    pub tag: i32,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct Tally {
    /// Of states by their start events, and of solo events.
    pub names: FxHashMap<i32, String>,
    pub states: FxHashMap<Place, StateTotal>,
    pub solo_events: FxHashMap<Place, u64>,
    pub unpaired_ends: u64,
    /// Events that nothing defines, or whose rank nothing declares.
    pub unknown_events: u64,
    /// The first and last nanosecond of each rank that has records.
    pub spans: BTreeMap<u32, (i64, i64)>,
    pub messages: Messages,
    pub faults: Vec<FileFault>,
    /// A file was cut, and has been repaired: `Some(true)` if that is because its process died.
    pub cut: Option<bool>,
}

impl Tally {
    pub fn of(run: &Run, progress: &dyn Progress, deliver: impl FnMut(Arrow)) -> Self {
        Self::of_part(run, &Focus::default(), progress, None, deliver).0
    }

    /// States are cut to the range of time, and messages count by their sends. With an observer, the records are also
    /// retold as steps.
    pub(super) fn of_part<'a>(
        run: &Run,
        focus: &Focus,
        progress: &dyn Progress,
        observer: Option<&'a mut dyn Observer>,
        deliver: impl FnMut(Arrow),
    ) -> (Self, Option<Reteller<'a>>) {
        let mut survey = Survey::default();
        let Ok((_, faults)) = walk(run, progress, |record| {
            survey.take(record);
            Ok::<_, Infallible>(())
        });
        let tally = Tally { spans: survey.spans(), cut: survey.cut, ..Tally::default() };
        let origin_ns = tally.spans.values().map(|span| span.0).min().unwrap_or(0);
        let [from_ns, to_ns] = [focus.from_ns, focus.to_ns].map(|ns| ns.map(|ns| ns.saturating_add(origin_ns)));
        let focus = Focus { from_ns, to_ns, ..focus.clone() };
        let reteller = observer.map(|observer| {
            let outline = Outline {
                world: run.world_size().unwrap_or(1),
                spans: tally.spans.iter().map(|(&rank, &span)| (rank, span)).collect(),
                names: &survey.names,
                sizes: survey.sizes(run.world_size().unwrap_or(1), tally.spans.len()),
                is_whole: faults.is_empty() && survey.cut.is_none(),
            };
            Reteller::new(outline, observer)
        });
        let preamble = run.files.first().map(|file| file.preamble.clone()).unwrap_or_default();
        let (open, innermost, in_flight, sends) = Default::default();
        let ends_left = survey.ends(&preamble);
        let mut counter =
            Counter { survey, preamble, focus, tally, open, ends_left, innermost, in_flight, sends, reteller, deliver };
        let Ok((_, faults)) = walk(run, progress, |record| {
            counter.take(record);
            Ok::<_, Infallible>(())
        });
        let reteller = counter.reteller.take();
        (counter.finish(faults), reteller)
    }
}

/// A communicator and a rank in it.
type Address = (i32, i32);

#[derive(Clone, Copy)]
enum Role {
    Start,
    End { start: i32 },
    Solo,
}

#[derive(Default)]
struct Survey {
    roles: FxHashMap<i32, Role>,
    names: FxHashMap<i32, String>,
    /// Of the cargo, by the events of `names`.
    formats: FxHashMap<i32, String>,
    world: Option<i32>,
    world_ranks: FxHashMap<Address, i32>,
    /// The first and last nanosecond at which each has records.
    spans: FxHashMap<Address, (i64, i64)>,
    /// How often each thread logs each event. Which of them are ends is known only after the last definition.
    events: FxHashMap<(Address, i32, i32), usize>,
    cut: Option<bool>,
}

impl Survey {
    fn take(&mut self, record: &Record) {
        if matches!(record.body, Body::Bare(_) | Body::Cargo(_) | Body::Message(_) | Body::Comm(_)) {
            let ns = nanoseconds(record.time);
            widen(self.spans.entry((record.icomm, record.rank)).or_insert((ns, ns)), (ns, ns));
        }
        match record.body {
            Body::Bare(BareEvent { event, .. }) | Body::Cargo(CargoEvent { event, .. }) if event != -1 => {
                *self.events.entry(((record.icomm, record.rank), record.thread, event)).or_default() += 1;
            }
            Body::ConstDef(_) => {
                let mark =
                    [false, true].into_iter().find(|&died| record.body == ranktrace_trace::repair::mpe_cut(died));
                self.cut = self.cut.max(mark);
            }
            Body::StateDef(state) => {
                self.roles.insert(state.start_event, Role::Start);
                self.roles.insert(state.end_event, Role::End { start: state.start_event });
                self.names.insert(state.start_event, state.name.to_str().into_owned());
                self.formats.insert(state.start_event, state.format.to_str().into_owned());
            }
            Body::EventDef(solo) => {
                self.roles.insert(solo.event, Role::Solo);
                self.names.insert(solo.event, solo.name.to_str().into_owned());
                self.formats.insert(solo.event, solo.format.to_str().into_owned());
            }
            Body::Comm(event) if event.action != CommEvent::FREE && event.rank >= 0 => {
                self.world_ranks.entry((event.icomm, event.rank)).or_insert(event.world_rank);
                self.world = self.world.or((event.action == CommEvent::WORLD).then_some(event.icomm));
            }
            _ => {}
        }
    }

    /// By world rank.
    fn spans(&self) -> BTreeMap<u32, (i64, i64)> {
        let mut spans = BTreeMap::new();
        for (rank, &span) in self.spans.iter().filter_map(|(&address, span)| Some((self.world_rank(address)?, span))) {
            widen(spans.entry(rank).or_insert(span), span);
        }
        spans
    }

    /// How many ends each state has, by communicator and place.
    fn ends(&self, preamble: &Preamble) -> FxHashMap<(i32, Place), usize> {
        let mut ends = FxHashMap::default();
        for (&(address, thread, event), count) in &self.events {
            if let Some((rank, Role::End { start })) = self.world_rank(address).zip(self.role(event, preamble)) {
                *ends.entry((address.0, Place { event: start, rank, thread })).or_default() += count;
            }
        }
        ends
    }

    /// How many members each communicator has. Each member declares itself, so with ranks missing only the world's
    /// size is known.
    fn sizes(&self, world: u32, present: usize) -> FxHashMap<i32, u32> {
        let mut sizes = FxHashMap::default();
        for &(icomm, _) in self.world_ranks.keys().filter(|_| present >= world as usize) {
            *sizes.entry(icomm).or_default() += 1;
        }
        sizes.insert(self.world.unwrap_or(0), world);
        sizes
    }

    fn world_rank(&self, address: Address) -> Option<u32> {
        let undeclared = (address.0 == self.world.unwrap_or(0)).then_some(address.1);
        self.world_ranks.get(&address).copied().or(undeclared)?.try_into().ok()
    }

    /// By definition, else by the ids that the preamble reserves.
    fn role(&self, event: i32, preamble: &Preamble) -> Option<Role> {
        let index = |range: IdRange, width: i64| {
            Some(i64::from(event) - i64::from(range.start))
                .filter(|at| (0..width * i64::from(range.count)).contains(at))
        };
        self.roles.get(&event).copied().or_else(|| {
            match index(preamble.known_states, 2).or(index(preamble.user_states, 2)) {
                Some(at) if at % 2 == 0 => Some(Role::Start),
                Some(_) => Some(Role::End { start: event - 1 }),
                None => {
                    index(preamble.known_solo_events, 1).or(index(preamble.user_solo_events, 1)).map(|_| Role::Solo)
                }
            }
        })
    }
}

fn widen(span: &mut (i64, i64), other: (i64, i64)) {
    *span = (span.0.min(other.0), span.1.max(other.1));
}

/// The ends that wait for their partners, oldest first: all sends, or all receives.
struct InFlight {
    sends: bool,
    /// Time and size.
    ends: VecDeque<(i64, u64)>,
}

/// The start of a state.
struct Start {
    ns: i64,
    /// Whether it was retold as a call, and not as a mark.
    is_call: bool,
}

struct Counter<'a, F> {
    survey: Survey,
    preamble: Preamble,
    /// On the records' own clock.
    focus: Focus,
    tally: Tally,
    /// The starts of open states, oldest first, by communicator too: each has a timeline of its own.
    open: FxHashMap<(i32, Place), VecDeque<Start>>,
    /// How many ends are still to come for each of those.
    ends_left: FxHashMap<(i32, Place), usize>,
    /// By rank and thread: the state that a message belongs to.
    innermost: FxHashMap<(u32, i32), Place>,
    in_flight: FxHashMap<(Address, Address, i32), InFlight>,
    sends: Sends,
    reteller: Option<Reteller<'a>>,
    deliver: F,
}

impl<F: FnMut(Arrow)> Counter<'_, F> {
    fn take(&mut self, record: &Record) {
        let drawn = matches!(record.body, Body::Bare(_) | Body::Cargo(_) | Body::Message(_));
        let Some(rank) = self.survey.world_rank((record.icomm, record.rank)) else {
            self.tally.unknown_events += u64::from(drawn);
            return;
        };
        let ns = nanoseconds(record.time);
        match record.body {
            // The converter skips this id.
            Body::Bare(BareEvent { event: -1, .. })
            | Body::Cargo(CargoEvent { event: -1, .. })
            | Body::Message(MessageEvent { event: -1, .. }) => {}
            Body::Bare(BareEvent { event, .. }) => {
                self.event(record.icomm, Place { event, rank, thread: record.thread }, ns, None);
            }
            Body::Cargo(CargoEvent { event, ref cargo, .. }) => {
                self.event(record.icomm, Place { event, rank, thread: record.thread }, ns, Some(cargo));
            }
            Body::Message(message @ MessageEvent { event: MessageEvent::SEND | MessageEvent::RECEIVE, .. }) => {
                self.message(record, message, rank, ns);
            }
            Body::Message(_) => self.tally.unknown_events += 1,
            _ => {}
        }
    }

    fn event(&mut self, icomm: i32, place: Place, ns: i64, cargo: Option<&[u8; 32]>) {
        let moment = Moment { rank: place.rank, thread: place.thread, ns };
        match self.survey.role(place.event, &self.preamble) {
            Some(Role::Start) => {
                // Ends go to the oldest starts, so this one gets an end only if there are more ends than earlier starts.
                // The totals leave out a state that never ends, so the observer does not hear of it either.
                let earlier = self.open.get(&(icomm, place)).map_or(0, VecDeque::len);
                let will_end = self.ends_left.get(&(icomm, place)).is_some_and(|&ends| ends > earlier);
                let is_call = will_end
                    && self.reteller.as_mut().is_some_and(|reteller| reteller.start(moment, place.event, icomm));
                if will_end && !is_call {
                    self.mark(moment, place.event, Edge::Start, cargo);
                }
                self.open.entry((icomm, place)).or_default().push_back(Start { ns, is_call });
                self.innermost.insert((place.rank, place.thread), place);
            }
            Some(Role::End { start }) => {
                let place = Place { event: start, ..place };
                self.ends_left.entry((icomm, place)).and_modify(|ends| *ends = ends.saturating_sub(1));
                let Entry::Occupied(mut open) = self.open.entry((icomm, place)) else {
                    self.tally.unpaired_ends += 1;
                    return;
                };
                let Some(Start { ns: started, is_call }) = open.get_mut().pop_front() else { return };
                if open.get().is_empty() {
                    open.remove();
                }
                match &mut self.reteller {
                    Some(reteller) if is_call => reteller.end(moment, start),
                    _ => self.mark(moment, start, Edge::End, cargo),
                }
                let total = self.tally.states.entry(place).or_default();
                total.count += u64::from(self.focus.touches(started, ns));
                total.ns = total.ns.saturating_add(self.focus.overlap(started, ns) as u64);
                self.innermost.remove(&(place.rank, place.thread));
            }
            Some(Role::Solo) => {
                self.mark(moment, place.event, Edge::Solo, cargo);
                *self.tally.solo_events.entry(place).or_default() += 1;
            }
            None => self.tally.unknown_events += 1,
        }
    }

    /// `event` is a state's start event, or a solo event.
    fn mark(&mut self, moment: Moment, event: i32, edge: Edge, cargo: Option<&[u8; 32]>) {
        let Some(reteller) = &mut self.reteller else { return };
        let text = cargo.and_then(|cargo| clog2::cargo::display(self.survey.formats.get(&event)?, cargo).ok());
        let name = self.survey.names.get(&event).map(String::as_str);
        reteller.mark(moment, event, edge, name, &text.unwrap_or_default());
    }

    fn message(&mut self, record: &Record, message: MessageEvent, rank: u32, ns: i64) {
        let (here, there) = ((record.icomm, record.rank), (message.peer_icomm, message.peer_rank));
        let (sends, bytes) = (message.event == MessageEvent::SEND, message.bytes.max(0) as u64);
        if let Some(&place) = self.innermost.get(&(rank, record.thread)).filter(|_| self.focus.has_time(ns)) {
            let total = self.tally.states.entry(place).or_default();
            *(if sends { &mut total.sent } else { &mut total.received }) += bytes;
        }
        let Some(peer) = self.survey.world_rank(there) else {
            // A negative peer is MPI_PROC_NULL. Any other is known only to a file that is not here.
            self.tally.unknown_events += u64::from(message.peer_rank >= 0);
            return;
        };
        if let Some(reteller) = &mut self.reteller {
            let moment = Moment { rank, thread: record.thread, ns };
            reteller.message(moment, [record.icomm, message.peer_icomm], sends, peer, message.tag, bytes);
        }
        if sends && self.focus.holds(rank, ns) {
            self.sends.add_pair(rank, peer, 1, bytes);
            self.sends.add_size(u64::BITS - bytes.leading_zeros(), 1, bytes);
        }
        let key = if sends { (here, there, message.tag) } else { (there, here, message.tag) };
        let waiting = self.in_flight.entry(key).or_insert(InFlight { sends, ends: VecDeque::new() });
        let Some(other) = (waiting.sends != sends).then(|| waiting.ends.pop_front()).flatten() else {
            return waiting.ends.push_back((ns, bytes));
        };
        if waiting.ends.is_empty() {
            self.in_flight.remove(&key);
        }
        let (send, receive, from, to) =
            if sends { ((ns, bytes), other, rank, peer) } else { (other, (ns, bytes), peer, rank) };
        let is_counted = self.focus.holds(from, send.0);
        self.tally.messages.matched += u64::from(is_counted);
        self.tally.messages.backwards += u64::from(is_counted && receive.0 < send.0);
        (self.deliver)(Arrow { from, to, tag: message.tag, bytes: send.1 });
    }

    fn finish(self, faults: Vec<FileFault>) -> Tally {
        let mut tally = self.tally;
        for ((_, place), starts) in self.open {
            tally.states.entry(place).or_default().open += starts.len() as u64;
        }
        for ((from, to, _), waiting) in self.in_flight {
            let partner = self.survey.world_rank(if waiting.sends { to } else { from });
            let covered =
                faults.is_empty() && tally.cut.is_none() && partner.is_some_and(|rank| tally.spans.contains_key(&rank));
            let own = self.survey.world_rank(if waiting.sends { from } else { to }).unwrap_or(0);
            let count = waiting.ends.iter().filter(|&&(ns, _)| self.focus.holds(own, ns)).count() as u64;
            match (waiting.sends, covered) {
                (true, true) => tally.messages.unmatched_sends += count,
                (false, true) => tally.messages.unmatched_receives += count,
                (false, false) => tally.messages.receives_not_covered += count,
                (true, false) => {}
            }
        }
        Tally { names: self.survey.names, messages: self.sends.complete(tally.messages), faults, ..tally }
    }
}
