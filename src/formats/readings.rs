//! A thread's readings of its counters, as solo events for MPE's tools. Our own readers take them from their note.

use std::hash::BuildHasher;
use std::ops::Range;

use clog2::{Body, CargoEvent, EventDef, Text};
use ranktrace_model::Note;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// A counter's event is a hash of its name, so that processes agree without a message.
pub(crate) const EVENTS: Range<i32> = 1 << 29..1 << 30;
const FORMAT: &str = "count=%l over_ns=%l";

/// Knows which counters a file has defined.
#[derive(Default)]
pub struct Readings(FxHashSet<i32>);

impl Readings {
    /// The records that go with a note. Only a [`Note::Readings`] has any.
    pub fn records(&mut self, note: &Note) -> Vec<Body> {
        let (Note::Readings { over_ns, counts }, mut records) = (note, Vec::new()) else { return Vec::new() };
        for (name, count) in counts {
            let (event, pad) = (EVENTS.start | (FxBuildHasher.hash_one(name) as i32 & (EVENTS.start - 1)), [0; 4]);
            if self.0.insert(event) {
                let (color, name, format) = (Text::new("white"), Text::new(name), Text::new(FORMAT));
                records.push(Body::EventDef(EventDef { event, pad, color, name, format }));
            }
            records.push(Body::Cargo(CargoEvent {
                event,
                pad,
                cargo: ranktrace_model::marks::of_counts([*count, *over_ns, 0, 0]),
            }));
        }
        records
    }
}
