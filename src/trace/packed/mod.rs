//! Reads the packed part of a process's file: all of it, or the chunks that a [`Plan`] asks for.

mod chunks;
mod pieces;
mod plan;

use std::path::Path;

use ranktrace_formats::{Decoder, Item};

pub(crate) use chunks::{Chunks, Writer};
pub(crate) use pieces::{Found, Pieces};
pub(crate) use plan::{Choice, Plan};

use crate::error::Fault;
use crate::file::{FileReader, Silent};

/// Where a packed part ends, and what was wrong with it.
pub struct PackedPart {
    /// The offset of the block in which standard records go on.
    pub end: u64,
    /// The blocks that lack their ENDBLOCK, at which MPE's tools would stop.
    pub broken_blocks: Vec<u64>,
    /// The first damage that was passed over, and then what kept the rest from being read.
    pub faults: Vec<Fault>,
}

/// Hands `visit` all that is packed from the block at this offset on, with its thread and the time at which it is
/// stored. The decoder must have taken the records before that block.
pub fn read_packed(
    path: &Path,
    offset: u64,
    decoder: &mut Decoder,
    mut visit: impl FnMut(u64, u32, i64, Item),
) -> PackedPart {
    let pieces = Pieces::new(FileReader::new(path, &Silent), offset, 1, true);
    let mut chunks = Chunks::new(pieces, std::mem::take(decoder), Choice::ALL, Writer::Ended, false);
    let mut take = |offset, thread, ns, item| {
        visit(offset, thread, ns, item);
        Ok(())
    };
    let fault =
        std::iter::repeat_with(|| chunks.read(usize::MAX, &mut take)).find(|goes_on| !matches!(goes_on, Ok(true)));
    let mut part;
    (part, *decoder) = chunks.finish();
    part.faults.extend(fault.and_then(Result::err));
    part
}
