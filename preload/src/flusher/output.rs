//! Hands the flusher's records to the [`Writer`], and notices when the file system has stalled.
//!
//! The flusher waits for its writes, but in one round only for half a second, since threads may be waiting for it.
//! After that the output is *stalled*: writes queue up in memory and nothing waits for them, until all are done.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use ranktrace_formats::first_block::TIMELINE_START;
use ranktrace_formats::{Bookmark, Pages};

use super::file::TraceFile;
use super::writer::Writer;
use crate::arch::{HUGE_PAGE, PAGE};
use crate::runtime::{address_space, clock, recorder};

const TIMEOUT: Duration = Duration::from_millis(500);
/// A larger write borrows the buffer. A smaller one gets a copy.
const LEND_FROM: u64 = 128 << 10;
/// Room for the records of a whole ring, since a write costs as much as collecting 5,000 calls. Only a burst reaches
/// the second huge page.
const BUFFER: usize = 2 * HUGE_PAGE;
/// The buffer's size where address space is short.
const SMALL_BUFFER: usize = 384 << 10;
/// With less room in the buffer, a turn's records might not fit.
const TURN_BYTES: usize = 256 << 10;
/// How many bytes may wait for a stalled file system: about 600,000 calls.
const MAX_BACKLOG: usize = 64 << 20;

// A direct write starts at a page's border, and must not reach back into the header.
const _: () = assert!(TIMELINE_START >= PAGE as u64);

type Buffer = &'static mut [u8];

/// The flusher cannot go on. The writer has the reason, or the recorder has been told it.
pub struct Failed;

pub struct Output {
    writer: &'static Writer,
    /// Where the writer puts a buffer that it has borrowed. A second is made if the first is lent when a stall begins.
    spare: Arc<ArrayQueue<Buffer>>,
    /// Up to here the writer has been given all that is in the buffer.
    submitted: u64,
    /// Beyond here it has never been given anything.
    high_water: u64,
    /// How much longer this round may wait. `None` while the output is stalled.
    timeout: Option<Duration>,
    /// How long the flusher has waited since it was last asked.
    waited: Duration,
    max_backlog: usize,
    has_lent: bool,
}

/// Asks for huge pages, because each page of a direct write has to be pinned. A process that makes no such write is
/// spared the milliseconds that it takes to clear one.
fn use_huge_pages(buffer: &mut [u8]) {
    for advice in [libc::MADV_HUGEPAGE, libc::MADV_COLLAPSE] {
        // SAFETY: neither advice changes what the buffer holds.
        unsafe {
            libc::madvise(
                buffer.as_mut_ptr().cast(),
                buffer.len().min(if advice == libc::MADV_COLLAPSE { HUGE_PAGE } else { BUFFER }),
                advice,
            )
        };
    }
}

/// Zeroed memory.
fn new_buffer() -> Result<Buffer, Failed> {
    let is_huge = address_space::spare() / 8 >= BUFFER;
    let (length, alignment) = if is_huge { (BUFFER, HUGE_PAGE) } else { (SMALL_BUFFER, PAGE) };
    let Some(start) = address_space::map_aligned(length, alignment) else {
        recorder::fail(recorder::OUT_OF_MEMORY);
        return Err(Failed);
    };
    let start = start as *mut u8;
    // A forked child does not get the buffer, which the fork would have to copy.
    // SAFETY: the mapping is new, and stays until the buffer is given to `Output::give_back`.
    unsafe {
        let _ = rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxDontFork);
        Ok(std::slice::from_raw_parts_mut(start, length))
    }
}

/// The buffer for a new file.
pub fn pages() -> Result<Pages, Failed> {
    Ok(Pages::new(new_buffer()?, TIMELINE_START / PAGE as u64 * PAGE as u64))
}

impl Output {
    pub fn new(writer: &'static Writer) -> Self {
        Self {
            writer,
            spare: Arc::new(ArrayQueue::new(2)),
            submitted: TIMELINE_START,
            high_water: 0,
            timeout: Some(TIMEOUT),
            waited: Duration::ZERO,
            has_lent: false,
            max_backlog: MAX_BACKLOG.min(address_space::share() / 8),
        }
    }

    /// Unmaps the buffers, once the writer has ended.
    pub fn give_back(self, pages: Pages) {
        for buffer in std::iter::from_fn(|| self.spare.pop()).chain([pages.into_buffer()]) {
            let start = buffer.as_ptr() as usize;
            // SAFETY: `new_buffer` mapped it, and this was the only reference.
            unsafe { address_space::unmap(start..start + buffer.len()) };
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

    pub fn has_news(&self, pages: &Pages) -> bool {
        pages.end() > self.submitted
    }

    pub fn is_full(pages: &Pages) -> bool {
        pages.room() < TURN_BYTES
    }

    pub fn write(&mut self, pages: &mut Pages) -> Result<(), Failed> {
        let (base, records, length) = (pages.base(), self.submitted..pages.end(), pages.file_length());
        if self.is_stalled() || records.end - base < LEND_FROM || pages.room() == 0 {
            self.write_and_rewind(pages, pages.bookmark());
            // The round's commit waits for a small write, together with the header's.
            return if records.end - base < LEND_FROM { Ok(()) } else { self.wait().map(drop) };
        }
        (self.submitted, self.high_water) = (records.end, records.end);
        let (buffer, spare) = (pages.take_buffer(PAGE), Arc::clone(&self.spare));
        if !std::mem::replace(&mut self.has_lent, true) {
            use_huge_pages(buffer);
        }
        self.submit((records.end - base) as usize, move |file| {
            file.write_pages(buffer, base, records, length).map(|()| drop(spare.push(buffer)))
        });
        self.wait()?;
        pages.put_buffer(self.spare.pop().map_or_else(new_buffer, Ok)?);
        Ok(())
    }

    /// Submits all, but lets the next records replace those appended since the mark.
    pub fn write_and_rewind(&mut self, pages: &mut Pages, bookmark: Bookmark) {
        self.high_water = self.high_water.max(pages.end());
        let (offset, length) = (self.submitted, pages.file_length());
        let bytes = pages.contents(offset..self.high_water).concat();
        self.submit(bytes.len(), move |file| file.write(&bytes, offset, length));
        pages.rewind(bookmark, PAGE);
        self.submitted = pages.end();
    }
}
