//! Events in a few bytes a call, without loss, in the part of each block that follows its ENDBLOCK.
//!
//! The [`blocks`] hold a stream of [`Piece`]s, each with a checksum. A *chunk* is a [`Piece::Start`] and what follows,
//! up to the next. It can be decoded on its own, given the notes that define its functions.
//!
//! A chunk's events come in *items*. An item is usually one call: the events of its entry, and those of its return. Its
//! *shape* is what repeats in a program's loop: the site, the thread, the kinds of its events, and their communicators
//! and peers. Its *values* are the rest, such as tags and sizes. The shape is predicted to be the one that came next
//! the last time, and the values to be what they were in that shape's last use. An item is these numbers:
//!
//! | Number | Present |
//! |---|---|
//! | Twice the time since the last item's end, plus 1 if anything is mispredicted | Always |
//! | Flags: bit 0 for the shape, and one more for each value | If anything is mispredicted |
//! | The shape's number plus [`FIRST_SHAPE`], or one of the codes below that | With bit 0 |
//! | The shape's definition | If its number is the next free one |
//! | The change of each value | With its bit |
//! | The time from its first events to its last | If its shape has two times |

pub mod blocks;
mod read;
mod shape;
mod varint;
mod write;

use ranktrace_model::{Note, Standing};

use crate::plain;
pub use read::ChunkReader;
pub(crate) use write::ChunkWriter;
pub use write::Hint;

/// In place of a shape: a note [of the timeline](Note::is_of_timeline) follows, after its thread and its length.
const NOTE: u64 = 0;
/// In place of a shape: the next item's event happened earlier, by the time that follows.
const LATE: u64 = 1;
const FIRST_SHAPE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// A chunk starts: a time and a [`Standing`].
    Start = 1,
    /// More whole items of the chunk.
    Items,
    /// A note that matters even if the chunk is skipped: a time, a thread and the [stored](plain::store) note.
    Note,
}

pub(crate) fn store_start(ns: i64, standing: &Standing) -> Vec<u8> {
    // Only a sequence of unknown length can fail to serialize.
    postcard::to_stdvec(&(ns, standing)).unwrap_or_default()
}

/// The time of a [`Piece::Start`]. It is quick to find, unlike the rest.
pub fn start_ns(piece: &[u8]) -> Option<i64> {
    postcard::from_bytes(piece).ok()
}

pub fn load_standing(piece: &[u8]) -> Option<Standing> {
    postcard::from_bytes::<(i64, Standing)>(piece).ok().map(|(_, standing)| standing)
}

pub(crate) fn store_note(thread: u32, ns: i64, stored: &[u8]) -> Vec<u8> {
    [&postcard::to_stdvec(&(ns, thread)).unwrap_or_default(), stored].concat()
}

/// The thread, the time and the note of a [`Piece::Note`].
pub fn load_note(piece: &[u8]) -> Option<(u32, i64, Note)> {
    let ((ns, thread), stored) = postcard::take_from_bytes(piece).ok()?;
    Some((thread, ns, plain::load(stored)?))
}
