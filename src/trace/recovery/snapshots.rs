//! Finds a snapshot that was too large for the first block.

use clog2::{Body, Reader};
use ranktrace_formats::packed::{self, Piece};
use ranktrace_formats::{Decoder, Item};
use ranktrace_model::Note;
use ranktrace_model::snapshot::{Awaits, Extent, Location, Snapshot, Thread};

use crate::file::{FileReader, Silent, TraceFile};
use crate::packed::{Found, Pieces};

/// The notes of a process's own file from the record or the fragment at this offset on, as far as it is readable.
pub(super) fn notes_from(file: &TraceFile, offset: u64) -> impl Iterator<Item = Note> {
    let open = move || FileReader::of(file, &Silent);
    let packed_from = move |offset| Pieces::new(open(), offset, usize::MAX, false);
    let mut pieces = Pieces::lie_at(&open(), offset).then(|| packed_from(offset));
    let mut reader = Reader::with_capacity(open(), file.preamble.block_size as usize).ok();
    reader
        .iter_mut()
        .for_each(|reader| reader.skip_to(file.preamble.block_end(offset) - u64::from(file.preamble.block_size)));
    let mut decoder = Decoder::default();
    let notes = std::iter::from_fn(move || {
        if let Some(pieces) = &mut pieces {
            let Found::Piece(_, piece, bytes) = pieces.next().ok()?? else { return None };
            return Some(Vec::from_iter(
                (piece == Piece::Note).then(|| packed::load_note(&bytes)).flatten().map(|it| it.2),
            ));
        }
        let reader = reader.as_mut()?;
        let (is_wanted, record) = (reader.offset() >= offset, reader.next_record().ok()??);
        if record.body == Body::EndBlock && Pieces::lie_at(&open(), reader.offset()) {
            pieces = Some(packed_from(reader.offset()));
        }
        // The functions are defined further back, so events cannot be decoded.
        let items = if is_wanted { decoder.decode_all(&record).unwrap_or_default() } else { Vec::new() };
        Some(
            items
                .into_iter()
                .filter_map(|item| if let Item::Note(_, note) = item { Some(*note) } else { None })
                .collect(),
        )
    });
    notes.flatten()
}

/// Completes a brief snapshot, if the file has the whole one and that still holds.
pub(super) fn make_whole(file: &TraceFile, snapshot: &mut Snapshot) {
    let Extent::Brief { whole_at: Some(offset) } = snapshot.extent else { return };
    let Some(Note::Snapshot(mut whole)) = notes_from(file, offset).next() else { return };
    if whole.mpi_progress_ns != snapshot.mpi_progress_ns {
        return;
    }
    if whole.progress_ns != snapshot.progress_ns {
        // Nothing has happened in MPI since, but threads have moved.
        let in_mpi = |thread: &Thread| {
            whole.threads.iter().find(|earlier| {
                let waits = matches!(earlier.location, Location::In { awaits: Awaits::Requests { .. }, .. });
                waits && (earlier.thread, earlier.since_ns) == (thread.thread, thread.since_ns)
            })
        };
        whole.threads = snapshot.threads.iter().map(|thread| in_mpi(thread).unwrap_or(thread).clone()).collect();
        snapshot.sites.iter().for_each(|site| whole.add_site(site, &snapshot.stacks, usize::MAX));
    }
    *snapshot = Snapshot { lossy: snapshot.lossy, progress_ns: snapshot.progress_ns, ..*whole };
}
