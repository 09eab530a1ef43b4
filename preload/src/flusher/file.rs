//! The process's CLOG2 file, which is valid at every moment and never replaces another.
//!
//! Zeros read as ENDLOG. So the file is first lengthened by whole blocks of zeros, which are then filled in place with
//! whole records. The first block is rewritten; the timeline starts in the second block.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use clog2::{Reader, Record};
use ranktrace_digest::first_block::{BLOCK_SIZE, TIMELINE_START};
use ranktrace_digest::{Mark, Pages};

use crate::arch::{HUGE_PAGE, PAGE};
use crate::{arena, settings};

/// So much is written past the page cache: copying it there would cost more than all else that we do.
const DIRECT_FROM: u64 = 128 << 10;
/// Room for the records of a whole ring, since a write costs as much as digesting 5,000 calls. Only a burst reaches
/// the second page.
const BUFFER: usize = 2 * HUGE_PAGE;
/// With more in the buffer, a turn's records might not fit.
const FULL: u64 = BUFFER as u64 - (256 << 10);
/// NFS keeps writes from other hosts for half a minute, and the process would seem dead to them.
const NFS_SYNC_NS: i64 = 2_000_000_000;
/// Where a record's header has its rank.
const RANK_OFFSET: u64 = 12;

pub struct TraceFile {
    path: PathBuf,
    file: File,
    /// The same file with `O_DIRECT`, while that works.
    direct: Option<File>,
    /// On NFS: when to send what has been written.
    sync_due: Option<i64>,
    /// Up to here the file has all that is in the buffer.
    synced: u64,
    /// Beyond here the file has never been written.
    high_water: u64,
    length: u64,
}

/// The buffer for a new file.
pub fn pages() -> io::Result<Pages> {
    let buffer = arena::huge_buffer(BUFFER).ok_or(io::ErrorKind::OutOfMemory)?;
    Ok(Pages::new(buffer, TIMELINE_START / PAGE as u64 * PAGE as u64))
}

/// Has `claim` take the first free name with this stem.
fn claim_name<T>(stem: &str, claim: impl Fn(&PathBuf) -> io::Result<T>) -> io::Result<(PathBuf, T)> {
    for attempt in 0..10_000 {
        // A pid comes back after `exec`, and in a later run in another container.
        let path = settings::get().dir.join(if attempt == 0 {
            format!("{stem}.clog2")
        } else {
            format!("{stem}-{attempt}.clog2")
        });
        match claim(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            claimed => return claimed.map(|claimed| (path, claimed)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

impl TraceFile {
    pub fn create(stem: &str, head: &[u8], pages: &Pages) -> io::Result<Self> {
        std::fs::create_dir_all(&settings::get().dir)?;
        let (path, file) =
            claim_name(stem, |path| OpenOptions::new().read(true).write(true).create_new(true).open(path))?;
        let again = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let direct = OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(again).ok();
        let is_nfs = rustix::fs::fstatfs(&file).is_ok_and(|status| status.f_type == rustix::fs::NFS_SUPER_MAGIC);
        let sync_due = is_nfs.then_some(0);
        let mut file = Self { path, file, direct, sync_due, synced: TIMELINE_START, high_water: 0, length: 0 };
        // Better no file than one that does not open.
        let started = file.write_head(head).and_then(|()| file.lengthen(pages.file_length()));
        started.inspect_err(|_| _ = std::fs::remove_file(&file.path))?;
        Ok(file)
    }

    pub fn write_head(&self, head: &[u8]) -> io::Result<()> {
        self.file.write_all_at(head, 0)
    }

    pub fn show_other_hosts(&mut self, now: i64, at_once: bool) -> io::Result<()> {
        let Some(due) = self.sync_due.as_mut().filter(|due| at_once || now >= **due) else { return Ok(()) };
        *due = now + NFS_SYNC_NS;
        self.file.sync_data()
    }

    /// Puts the rank, which is known only once MPI has started, into the file's name and its timeline so far, all of
    /// which must have been written.
    pub fn become_rank(&mut self, pages: &mut Pages, rank: i32, stem: &str) -> io::Result<()> {
        pages.rank = rank;
        if rank != 0 {
            let mut reader = Reader::new(&self.file).map_err(io::Error::other)?;
            let mut offset = reader.offset();
            while offset < pages.end() && reader.next_record().map_err(io::Error::other)?.is_some() {
                if offset >= TIMELINE_START {
                    self.file.write_all_at(&rank.to_be_bytes(), offset + RANK_OFFSET)?;
                }
                offset = reader.offset();
            }
            let base = pages.base();
            self.file.read_exact_at(pages.contents(base..pages.end())[0], base)?;
        }
        // NFS has no rename that refuses to replace. Where there are no links either, the file keeps its name.
        let rename = |path: &PathBuf| match rustix::fs::renameat_with(
            rustix::fs::CWD,
            &self.path,
            rustix::fs::CWD,
            path,
            rustix::fs::RenameFlags::NOREPLACE,
        ) {
            Err(rustix::io::Errno::INVAL) => {
                std::fs::hard_link(&self.path, path).and_then(|()| std::fs::remove_file(&self.path))
            }
            renamed => Ok(renamed?),
        };
        if let Ok((path, ())) = claim_name(stem, rename) {
            self.path = path;
        }
        Ok(())
    }

    pub fn has_news(&self, pages: &Pages) -> bool {
        pages.end() > self.synced
    }

    pub fn is_full(pages: &Pages) -> bool {
        pages.end() - pages.base() >= FULL
    }

    fn lengthen(&mut self, length: u64) -> io::Result<()> {
        if length > self.length {
            self.file.set_len(length)?;
            self.length = length;
        }
        Ok(())
    }

    pub fn write(&mut self, pages: &mut Pages) -> io::Result<()> {
        // The last page is written with zeros after its last record, and again with the next piece.
        let whole = pages.base()..pages.end().next_multiple_of(PAGE as u64);
        if self.direct.is_some() && (DIRECT_FROM..=BUFFER as u64).contains(&(whole.end - whole.start)) {
            self.lengthen(pages.file_length() + u64::from(BLOCK_SIZE) * u64::from(whole.end > pages.file_length()))?;
            let [bytes, _] = pages.contents(whole.clone());
            self.direct.take_if(|direct| direct.write_all_at(bytes, whole.start).is_err());
            self.synced = if self.direct.is_some() { pages.end() } else { self.synced };
        }
        self.write_and_rewind(pages, pages.mark())
    }

    /// Writes all, but lets the next records replace those appended since the mark.
    pub fn write_and_rewind(&mut self, pages: &mut Pages, mark: Mark) -> io::Result<()> {
        self.lengthen(pages.file_length())?;
        self.high_water = self.high_water.max(pages.end());
        let [first, second] = pages.contents(self.synced..self.high_water);
        let written = self.file.write_all_at(first, self.synced);
        if let Err(error) = written.and_then(|()| self.file.write_all_at(second, self.synced + first.len() as u64)) {
            // A record may be half written. Zeros in its place, in a page that the file has, end the log before it.
            let _ = self.file.write_all_at(&[0; Record::HEADER_SIZE], self.synced);
            return Err(error);
        }
        pages.rewind(mark, PAGE);
        self.synced = pages.end();
        Ok(())
    }
}
