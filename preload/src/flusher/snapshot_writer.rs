//! Puts the process's snapshot where readers find it: in the first block, and if that is too small, also further on.

use ranktrace_collector::snapshot::{self, Fitted};
use ranktrace_collector::{Collector, RingReader};
use ranktrace_formats::first_block::StoredSnapshot;
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{Note, Stacks};

use crate::runtime::arena;

/// How long the process must stand still before a large snapshot is written. Each needless snapshot doubles that.
const STANDSTILL_NS: std::ops::RangeInclusive<i64> = 500_000_000..=64_000_000_000;

/// A snapshot that did not fit.
struct Large {
    /// It holds for as long as this is the time of the last progress.
    progress: i64,
    /// Where it lies in the timeline, or else its note, for the file's tail.
    place: Result<u64, Vec<u8>>,
}

pub struct SnapshotWriter {
    latest: Fitted,
    large: Option<Large>,
    standstill_ns: i64,
}

impl SnapshotWriter {
    pub fn new(started_ns: i64) -> Self {
        Self {
            latest: Fitted::Whole(
                StoredSnapshot::new(Snapshot { progress_ns: started_ns, ..Snapshot::default() }, 0).unwrap_or_default(),
            ),
            large: None,
            standstill_ns: *STANDSTILL_NS.start(),
        }
    }

    /// Takes a new snapshot. If `settle`, a large one is written at once. Returns whether the file's tail has changed.
    pub fn update(
        &mut self,
        collector: &mut Collector,
        readers: &[&RingReader],
        stacks: &Stacks,
        settle: bool,
    ) -> bool {
        self.latest = snapshot::fitted(collector, readers, stacks);
        let Fitted::Brief(brief) = &self.latest else { return self.large.take().is_some() };
        // Readers take the threads from the brief one, and only MPI's operations from the large one.
        let progress =
            collector.mpi_progress.filter(|_| brief.threads.len() == readers.len()).unwrap_or(collector.progress);
        if self.large.take_if(|large| large.progress != progress).is_some() {
            self.standstill_ns = (2 * self.standstill_ns).min(*STANDSTILL_NS.end());
        }
        // A timeline that goes on overwrites the tail.
        self.large.take_if(|large| large.place.is_err() && !collector.log.is_hidden());
        let is_due = self.large.is_none()
            && (settle || collector.scale.now() - progress >= self.standstill_ns)
            && snapshot::whole_fits_in(arena::room(), collector);
        if is_due {
            let note =
                ranktrace_formats::plain::store(&Note::Snapshot(Box::new(snapshot::whole(collector, readers, stacks))));
            let place = if collector.log.is_hidden() { Err(note) } else { Ok(append(collector, &note)) };
            self.large = Some(Large { progress, place });
        }
        is_due
    }

    /// The note that the file's tail should start with, if any.
    pub fn tail(&self) -> &[u8] {
        self.large.as_ref().and_then(|large| large.place.as_ref().err()).map_or(&[], Vec::as_slice)
    }

    /// The snapshot for the first block of a file whose tail, if it has one, starts at `tail_at`.
    pub fn stored(&self, tail_at: u64) -> StoredSnapshot {
        self.latest.stored(self.large.as_ref().map(|large| *large.place.as_ref().unwrap_or(&tail_at)))
    }
}

fn append(collector: &mut Collector, note: &[u8]) -> u64 {
    let offset = collector.log.encoder.pages().end();
    collector.log.encoder.stored(note);
    offset
}
