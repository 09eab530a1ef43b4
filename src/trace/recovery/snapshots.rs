//! Finds a snapshot that was too large for the first block.

use clog2::{Preamble, Reader};
use itertools::Itertools;
use ranktrace_formats::plain::{Decoder, Item};
use ranktrace_model::Note;
use ranktrace_model::snapshot::{Awaits, Extent, Place, Snapshot, Thread};

use crate::file::{Silent, Source, TraceFile};

/// The notes of a process's own file from the record at this offset on, as far as it is readable.
pub(super) fn notes_from(file: &TraceFile, offset: u64) -> impl Iterator<Item = Note> {
    let block = u64::from(file.preamble.block_size);
    let skipped = offset.saturating_sub(Preamble::SIZE as u64) / block * block;
    let mut reader = Reader::with_capacity(Source::of(file, &Silent).skipping(skipped), block as usize).ok();
    let mut decoder = Decoder::default();
    let items = std::iter::from_fn(move || {
        let reader = reader.as_mut()?;
        let is_wanted = reader.offset() >= offset - skipped;
        let record = reader.next_record().ok()??;
        if is_wanted { decoder.decode(&record).ok() } else { Some(None) }
    });
    items.flatten().filter_map(|item| if let Item::Note(_, note) = item { Some(*note) } else { None })
}

/// Completes a brief snapshot, if the file has the whole one and that still holds.
pub(super) fn make_whole(file: &TraceFile, snapshot: &mut Snapshot) {
    let Extent::Brief { whole_at: Some(offset) } = snapshot.extent else { return };
    let Some(Note::Snapshot(sealed)) = notes_from(file, offset).next() else { return };
    let Some(mut whole) = sealed.open().filter(|whole| whole.mpi_progress_ns == snapshot.mpi_progress_ns) else {
        return;
    };
    if whole.progress_ns != snapshot.progress_ns {
        // Nothing has happened in MPI since, but threads have moved.
        let in_mpi = |thread: &Thread| {
            whole.threads.iter().find(|earlier| {
                let waits = matches!(earlier.place, Place::In { awaits: Awaits::Requests { .. }, .. });
                waits && (earlier.thread, earlier.since_ns) == (thread.thread, thread.since_ns)
            })
        };
        whole.threads = snapshot.threads.iter().map(|thread| in_mpi(thread).unwrap_or(thread).clone()).collect();
        let sites = whole.sites.into_iter().chain(snapshot.sites.drain(..));
        whole.sites = sites.sorted_by_key(|site| site.id).dedup().collect();
        whole.modules = whole.modules.into_iter().chain(snapshot.modules.drain(..)).unique().collect();
    }
    *snapshot = Snapshot { lossy: snapshot.lossy, progress_ns: snapshot.progress_ns, ..whole };
}
