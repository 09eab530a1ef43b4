//! Hands the flusher's records to the [`Writer`], and notices when the file system has stalled.
//!
//! The flusher waits for its writes, but in one round only for half a second, since threads may be waiting for it.
//! After that the output is *stalled*: writes queue up in memory and nothing waits for them, until all are done.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use ranktrace_formats::Pages;

use super::file::TraceFile;
use super::writer::Writer;
use crate::runtime::{address_space, clock};

const TIMEOUT: Duration = Duration::from_millis(500);
/// More than this is written at once, so that it is still in the processor's cache.
pub const BUFFER_BYTES: usize = 128 << 10;
/// How many bytes may wait for a stalled file system.
const MAX_BACKLOG: usize = 64 << 20;

/// The flusher cannot go on. The writer has the reason, or the recorder has been told it.
pub struct Failed;

pub struct Output {
    writer: &'static Writer,
    /// Where the writer puts the buffers that it is done with.
    spare: Arc<ArrayQueue<Vec<u8>>>,
    /// Beyond here the file has only zeros.
    high_water: u64,
    /// How much longer this round may wait. `None` while the output is stalled.
    timeout: Option<Duration>,
    /// How long the flusher has waited since it was last asked.
    waited: Duration,
    max_backlog: usize,
}

impl Output {
    pub fn new(writer: &'static Writer) -> Self {
        Self {
            writer,
            spare: Arc::new(ArrayQueue::new(2)),

            high_water: 0,
            timeout: Some(TIMEOUT),
            waited: Duration::ZERO,

            max_backlog: MAX_BACKLOG.min(address_space::share() / 8),
        }
    }

    pub fn submit(&self, bytes: usize, work: impl FnOnce(&mut TraceFile) -> io::Result<()> + Send + 'static) {
        self.writer.submit(bytes, work);
    }

    pub fn begin_round(&mut self) -> Result<(), Failed> {
        if !self.is_stalled() || self.is_done()? {
            self.timeout = Some(TIMEOUT);
        }
        Ok(())
    }

    pub fn has_writer_ended(&self) -> bool {
        self.writer.has_ended()
    }

    pub fn writer_cpu_ns(&self) -> u64 {
        self.writer.cpu_ns.load(Ordering::Relaxed)
    }

    pub fn is_stalled(&self) -> bool {
        self.timeout.is_none()
    }

    /// Whether no more should be added to what waits for the file system.
    pub fn is_overdue(&self) -> bool {
        self.is_stalled() && self.writer.backlog() >= self.max_backlog
    }

    /// Whether all that has been submitted is in the file.
    pub fn is_done(&self) -> Result<bool, Failed> {
        self.writer.wait(Duration::ZERO).map_err(|_| Failed)
    }

    /// Waits until all that has been submitted is in the file. Returns false if the output is stalled.
    pub fn wait(&mut self) -> Result<bool, Failed> {
        let start = clock::monotonic_ns();
        let is_done = self.writer.wait(self.timeout.unwrap_or_default()).map_err(|_| Failed)?;
        let waited = Duration::from_nanos(clock::monotonic_ns().abs_diff(start));
        self.waited += waited.min(self.timeout.unwrap_or_default());
        // The process may have been stopped meanwhile, so a little time is always left.
        self.timeout = self.timeout.filter(|_| is_done).map(|left| left.saturating_sub(waited).max(TIMEOUT / 10));
        Ok(!self.is_stalled())
    }

    pub fn take_waited_ns(&mut self) -> i64 {
        std::mem::take(&mut self.waited).as_nanos() as i64
    }

    /// Submits what the pages hold. Zeros follow it, where an earlier tail of the file was longer.
    pub fn write(&mut self, pages: &mut Pages) {
        let (length, spare) = (pages.file_length(), Arc::clone(&self.spare));
        let end = std::mem::replace(&mut self.high_water, pages.end()).max(pages.end());
        let (offset, mut bytes) = pages.take(spare.pop().unwrap_or_default());
        bytes.resize((end - offset) as usize, 0);
        if bytes.capacity() > 4 * BUFFER_BYTES || self.is_stalled() {
            bytes.shrink_to_fit();
        }
        self.submit(bytes.capacity(), move |file| {
            file.write(&bytes, offset, length)?;
            drop((bytes.capacity() <= 4 * BUFFER_BYTES).then(|| spare.push(bytes)));
            Ok(())
        });
    }
}
