//! Finds a snapshot that was too large for the first block.

use clog2::{Preamble, Reader};
use ranktrace_formats::{Decoder, Item};
use ranktrace_model::Note;
use ranktrace_model::snapshot::{Awaits, Extent, Location, Snapshot, Thread};

use crate::file::{FileReader, Silent, TraceFile};

/// The notes of a process's own file from the record at this offset on, as far as it is readable.
pub(super) fn notes_from(file: &TraceFile, offset: u64) -> impl Iterator<Item = Note> {
    let block = u64::from(file.preamble.block_size);
    let skipped = offset.saturating_sub(Preamble::SIZE as u64) / block * block;
    let mut reader = Reader::with_capacity(FileReader::of(file, &Silent).skipping(skipped), block as usize).ok();
    let mut decoder = Decoder::default();
    let items = std::iter::from_fn(move || {
        let reader = reader.as_mut()?;
        let is_wanted = reader.offset() >= offset - skipped;
        let record = reader.next_record().ok()??;
        if is_wanted { decoder.decode_all(&record).ok() } else { Some(Vec::new()) }
    });
    items.flatten().filter_map(|item| if let Item::Note(_, note) = item { Some(*note) } else { None })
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
