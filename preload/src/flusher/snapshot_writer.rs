//! Puts the process's snapshot where readers find it: in the first block, and if that is too small, also further on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ranktrace_collector::snapshot::{self, Fitted};
use ranktrace_collector::{Feed, Ledger};
use ranktrace_formats::first_block::StoredSnapshot;
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{Function, Note, Stacks};

use crate::arch;
use crate::probes::pthread::locks;
use crate::runtime::arena;

/// How long the process must have stood still for a large snapshot to be written. Each that proves needless doubles it.
const PATIENCE_NS: std::ops::RangeInclusive<i64> = 500_000_000..=64_000_000_000;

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
    patience_ns: i64,
}

impl SnapshotWriter {
    pub fn new(started_ns: i64) -> Self {
        Self {
            latest: Fitted::Whole(
                StoredSnapshot::new(Snapshot { progress_ns: started_ns, ..Snapshot::default() }, 0).unwrap_or_default(),
            ),
            large: None,
            patience_ns: *PATIENCE_NS.start(),
        }
    }

    /// If `settle`, there may be no later chance. Returns whether the file's tail has changed.
    pub fn update(&mut self, ledger: &mut Ledger, feeds: &[&Feed], stacks: &Stacks, settle: bool) -> bool {
        self.latest = snapshot::fitted(ledger, feeds, stacks);
        let Fitted::Brief(brief) = &self.latest else { return self.large.take().is_some() };
        // Readers take the threads from the brief one, and only MPI's operations from the large one.
        let progress = ledger.mpi_progress.filter(|_| brief.threads.len() == feeds.len()).unwrap_or(ledger.progress);
        if self.large.take_if(|large| large.progress != progress).is_some() {
            self.patience_ns = (2 * self.patience_ns).min(*PATIENCE_NS.end());
        }
        let is_due = self.large.is_none()
            && (settle || ledger.scale.now() - progress >= self.patience_ns)
            && snapshot::whole_fits_in(arena::room(), ledger);
        if is_due {
            let note =
                ranktrace_formats::plain::store(&Note::Snapshot(Box::new(snapshot::whole(ledger, feeds, stacks))));
            let place = if ledger.log.has_ended() { Err(note) } else { Ok(append(ledger, &note)) };
            self.large = Some(Large { progress, place });
        }
        is_due
    }

    /// The note that the file's tail should start with, if any.
    pub fn tail(&self) -> &[u8] {
        self.large.as_ref().and_then(|large| large.place.as_ref().err()).map_or(&[], Vec::as_slice)
    }

    /// For the first block of a file whose tail, if it has one, starts here.
    pub fn sealed(&self, tail_at: u64) -> StoredSnapshot {
        self.latest.stored(self.large.as_ref().map(|large| *large.place.as_ref().unwrap_or(&tail_at)))
    }
}

fn append(ledger: &mut Ledger, note: &[u8]) -> u64 {
    let offset = ledger.log.encoder.pages.end();
    ledger.log.encoder.stored(note);
    offset
}

/// The thread that holds the lock which `call` waits for. The lock may be gone by now, so the kernel reads it.
pub fn holder(call: Function, lock: u64) -> Option<u32> {
    let offset = match call.name() {
        name if name.contains("mutex") => arch::MUTEX_OWNER,
        name if name.contains("rwlock") => arch::RWLOCK_WRITER,
        _ => return None,
    };
    let mut bytes = [0; 4];
    File::open("/proc/thread-self/mem").ok()?.read_exact_at(&mut bytes, lock + offset as u64).ok()?;
    Some(u32::from_ne_bytes(bytes)).filter(|&owner| locks::is_thread(owner as i32))
}

/// The CPU time of one of this process's threads. `None` if it has ended.
pub fn cpu_ns(tid: u32) -> Option<i64> {
    // The kernel's name for a thread's scheduler clock, as `pthread_getcpuclockid` makes it.
    let (clock, mut time) = (!(tid as libc::clockid_t) << 3 | 6, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the call writes one `timespec`. It is made directly, since another library may hook libc's function.
    let status = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, &raw mut time) };
    (status == 0).then_some(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}
