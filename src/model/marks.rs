//! What a program says of itself: regions, markers and counters, by `ranktrace.h` or by MPE's logging API.
//!
//! In a timeline a thread's regions nest, and a call lies wholly inside a region or outside it. A [`Label`] stands for
//! a region together with those around it, so one id says where a thread is. Like notes, the types here are stored by
//! position.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 128;
/// One process may have this many labels, and as many descriptions.
pub const MAX_LABELS: usize = 4096;
pub const MAX_DEPTH: usize = 64;

/// MPE hands out pairs of events for states from this one on, and single events from the next.
pub const FIRST_STATE_NUMBER: i32 = 600;
pub const FIRST_SOLO_NUMBER: i32 = 5000;

/// As much of a text as [`MAX_NAME_BYTES`] allows.
pub fn cut(text: &str) -> &str {
    if text.len() <= MAX_NAME_BYTES {
        return text;
    }
    &text[..(0..=MAX_NAME_BYTES).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

pub type Cargo = [u8; 32];

/// Labels count from 0 in each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LabelKind {
    Region,
    Marker,
    Counter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub id: LabelId,
    pub kind: LabelKind,
    /// The region around a region. Markers and counters have none.
    pub parent: Option<LabelId>,
    /// Where it has `numbers`, a [`Description`] has the true name.
    pub name: String,
    /// The format of its cargo.
    pub format: String,
    /// The events by which the program logged it with MPE's API. A solo event's are equal.
    pub numbers: Option<[i32; 2]>,
    /// The CLOG2 events that start and end it.
    pub events: [i32; 2],
}

impl Label {
    pub fn mark(&self, act: Act, cargo: Option<Cargo>) -> Mark {
        Mark { event: self.events[usize::from(act.closes())], label: self.id, act, cargo }
    }
}

/// From `MPE_Describe_state` and its kin. It holds for the whole run, whichever process gives it and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub numbers: [i32; 2],
    pub name: String,
    pub color: String,
    pub format: String,
}

/// The latest description of each pair of numbers.
#[derive(Clone, Debug, Default)]
pub struct Descriptions(BTreeMap<[i32; 2], Description>);

impl Descriptions {
    /// The most that a whole run may have.
    const MAX: usize = 16 * MAX_LABELS;

    /// Returns whether it says anything new, within the limits.
    pub fn add(&mut self, description: &Description) -> bool {
        let Description { numbers, name, color, format } = description;
        self.0.len() < Self::MAX
            && [name, color, format].iter().all(|text| text.len() <= MAX_NAME_BYTES)
            && self.0.insert(*numbers, description.clone()).as_ref() != Some(description)
    }

    pub fn get(&self, numbers: [i32; 2]) -> Option<&Description> {
        self.0.get(&numbers)
    }

    pub fn of(&self, label: &Label) -> Option<&Description> {
        self.get(label.numbers?)
    }

    pub fn name<'a>(&'a self, label: &'a Label) -> &'a str {
        self.of(label).map(|found| &found.name).filter(|name| !name.is_empty()).unwrap_or(&label.name)
    }

    pub fn format<'a>(&'a self, label: &'a Label) -> &'a str {
        self.of(label).map_or(&label.format, |found| &found.format)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
pub enum Act {
    Begin,
    /// A region that was suspended goes on.
    Resume,
    End,
    /// The timeline stops showing a region that has not ended: at a gap, or because one around it ends first.
    Suspend,
    /// The program never ended the region.
    Abandon,
    /// A marker, or a counter's value.
    Instant,
    /// A marker for one end of a message that the program logged itself. Its cargo is the peer, the tag and the size.
    Send,
    Receive,
}

impl Act {
    pub fn opens(self) -> bool {
        matches!(self, Self::Begin | Self::Resume)
    }

    pub fn closes(self) -> bool {
        matches!(self, Self::End | Self::Suspend | Self::Abandon)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The CLOG2 event of its record.
    pub event: i32,
    pub label: LabelId,
    pub act: Act,
    pub cargo: Option<Cargo>,
}

/// The format of a counter's cargo, and of a logged message's.
pub const VALUE_FORMAT: &str = "value=%E";
pub const MESSAGE_FORMAT: &str = "peer=%d tag=%d bytes=%d";

/// What a counter's cargo holds.
pub fn value(cargo: &Cargo) -> f64 {
    f64::from_be_bytes(cargo.as_chunks().0[0])
}

/// The cargo that has these counts.
pub fn of_counts(counts: [u64; 4]) -> Cargo {
    std::array::from_fn(|at| counts[at / 8].to_be_bytes()[at % 8])
}
