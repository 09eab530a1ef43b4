//! What the records of MPE's files mean, by the rules of MPE's converter. That is known only after a whole pass,
//! because MPE defines its states last, and a peer may join a communicator after a message was sent to it.

use std::collections::BTreeMap;

use clog2::{BareEvent, Body, CargoEvent, CommEvent, ConstDef, IdRange, Preamble, Record, Text};
use rustc_hash::FxHashMap;

use crate::plain::nanoseconds;

/// The state in which MPE writes its own buffer.
pub const FLUSH: &str = "CLOG_Buffer_write2disk";

/// Marks where one of MPE's files was cut. Its value is 1 if the process died before it had closed the file.
pub fn cut_mark(died: bool) -> Body {
    Body::ConstDef(ConstDef { event: -201, value: died.into(), name: Text::new("RANKTRACE_CUT") })
}

/// A state, by its start event, on one thread of a world rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateKey {
    pub event: i32,
    pub rank: u32,
    pub thread: i32,
}

/// A communicator and a rank in it.
pub type Address = (i32, i32);

#[derive(Clone, Copy)]
pub enum Meaning {
    Start,
    End { start: i32 },
    Solo,
}

/// Takes all records of a run, as a finalized file would hold them.
#[derive(Default)]
pub struct Survey {
    meanings: FxHashMap<i32, Meaning>,
    /// Of states by their start events, and of solo events.
    pub names: FxHashMap<i32, String>,
    /// Of the cargo, by the events of `names`.
    pub formats: FxHashMap<i32, String>,
    world: Option<i32>,
    world_ranks: FxHashMap<Address, i32>,
    /// The first and last nanosecond at which each has records.
    spans: FxHashMap<Address, (i64, i64)>,
    /// How often each thread logs each event. Which of them are ends is known only after the last definition.
    events: FxHashMap<(Address, i32, i32), usize>,
    /// Present if a file has a [`cut_mark`], and true if that says that its process died.
    pub cut: Option<bool>,
}

impl Survey {
    pub fn take(&mut self, record: &Record) {
        if matches!(record.body, Body::Bare(_) | Body::Cargo(_) | Body::Message(_) | Body::Comm(_)) {
            let ns = nanoseconds(record.time);
            widen(self.spans.entry((record.icomm, record.rank)).or_insert((ns, ns)), (ns, ns));
        }
        match record.body {
            Body::Bare(BareEvent { event, .. }) | Body::Cargo(CargoEvent { event, .. }) if event != -1 => {
                *self.events.entry(((record.icomm, record.rank), record.thread, event)).or_default() += 1;
            }
            Body::ConstDef(_) => {
                let mark = [false, true].into_iter().find(|&died| record.body == cut_mark(died));
                self.cut = self.cut.max(mark);
            }
            Body::StateDef(state) => {
                self.meanings.insert(state.start_event, Meaning::Start);
                self.meanings.insert(state.end_event, Meaning::End { start: state.start_event });
                self.names.insert(state.start_event, state.name.to_str().into_owned());
                self.formats.insert(state.start_event, state.format.to_str().into_owned());
            }
            Body::EventDef(solo) => {
                self.meanings.insert(solo.event, Meaning::Solo);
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
    pub fn spans(&self) -> BTreeMap<u32, (i64, i64)> {
        let mut spans = BTreeMap::new();
        for (rank, &span) in self.spans.iter().filter_map(|(&address, span)| Some((self.world_rank(address)?, span))) {
            widen(spans.entry(rank).or_insert(span), span);
        }
        spans
    }

    /// How many ends each state has, by communicator and place.
    pub fn ends(&self, preamble: &Preamble) -> FxHashMap<(i32, StateKey), usize> {
        let mut ends = FxHashMap::default();
        for (&(address, thread, event), count) in &self.events {
            if let Some((rank, Meaning::End { start })) = self.world_rank(address).zip(self.meaning(event, preamble)) {
                *ends.entry((address.0, StateKey { event: start, rank, thread })).or_default() += count;
            }
        }
        ends
    }

    /// How many members each communicator has. Each member declares itself, so with ranks missing only the world's
    /// size is known.
    pub fn sizes(&self, world: u32, present: usize) -> FxHashMap<i32, u32> {
        let mut sizes = FxHashMap::default();
        for &(icomm, _) in self.world_ranks.keys().filter(|_| present >= world as usize) {
            *sizes.entry(icomm).or_default() += 1;
        }
        sizes.insert(self.world.unwrap_or(0), world);
        sizes
    }

    pub fn world_rank(&self, address: Address) -> Option<u32> {
        let undeclared = (address.0 == self.world.unwrap_or(0)).then_some(address.1);
        self.world_ranks.get(&address).copied().or(undeclared)?.try_into().ok()
    }

    /// By definition, else by the ids that the preamble reserves.
    pub fn meaning(&self, event: i32, preamble: &Preamble) -> Option<Meaning> {
        let index = |range: IdRange, width: i64| {
            Some(i64::from(event) - i64::from(range.start))
                .filter(|at| (0..width * i64::from(range.count)).contains(at))
        };
        self.meanings.get(&event).copied().or_else(|| {
            match index(preamble.known_states, 2).or(index(preamble.user_states, 2)) {
                Some(at) if at % 2 == 0 => Some(Meaning::Start),
                Some(_) => Some(Meaning::End { start: event - 1 }),
                None => {
                    index(preamble.known_solo_events, 1).or(index(preamble.user_solo_events, 1)).map(|_| Meaning::Solo)
                }
            }
        })
    }
}

fn widen(span: &mut (i64, i64), other: (i64, i64)) {
    *span = (span.0.min(other.0), span.1.max(other.1));
}
