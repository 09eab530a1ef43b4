//! The process's CLOG2 file, which is valid at every moment and never replaces another.
//!
//! Zeros read as ENDLOG. So the file is first lengthened by whole blocks of zeros, which are then filled in place with
//! whole records. The header's page is rewritten; the timeline starts in the second block.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use clog2::{Body, ByteOrder, Packer, Preamble, Reader, Record};

use super::header::{BLOCK_SIZE, Header};
use crate::arch::{HUGE_PAGE, PAGE};
use crate::{arena, settings};

const TIMELINE_START: u64 = Preamble::SIZE as u64 + BLOCK_SIZE as u64;
/// So much is written at once, past the page cache: copying it there would cost more than all else that we do.
const PIECE: usize = HUGE_PAGE - (256 << 10);
/// Where a record's header has its rank.
const RANK_OFFSET: u64 = 12;

pub struct TraceFile {
    path: PathBuf,
    file: File,
    /// The same file with `O_DIRECT`, while that works.
    direct: Option<File>,
    rank: i32,
    packer: Packer,
    /// The first `used` are the file's bytes from `base` on. Both start on a page.
    buffer: &'static mut [u8],
    /// The records that did not fit in the buffer, and follow it.
    overflow: Vec<u8>,
    used: usize,
    base: u64,
    /// Up to here the file has all that is in the buffer.
    synced: u64,
    /// Beyond here the file has never been written.
    high_water: u64,
    length: u64,
}

/// A place that the file can be rewound to.
pub struct Mark(Packer, usize);

/// Has `claim` take the first free name for the header's file.
fn claim_name<T>(header: &Header, claim: impl Fn(&PathBuf) -> io::Result<T>) -> io::Result<(PathBuf, T)> {
    let stem = header.file_stem();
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
    pub fn create(header: &Header) -> io::Result<Self> {
        std::fs::create_dir_all(&settings::get().dir)?;
        let (path, file) =
            claim_name(header, |path| OpenOptions::new().read(true).write(true).create_new(true).open(path))?;
        let again = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let direct = OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(again).ok();
        let base = TIMELINE_START / PAGE as u64 * PAGE as u64;
        let buffer = arena::huge_buffer(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let used = (TIMELINE_START - base) as usize;
        let packer = Packer::new(&header.preamble()).map_err(io::Error::other)?;
        let mut file = Self {
            path,
            file,
            direct,
            rank: 0,
            packer,
            buffer,
            overflow: Vec::new(),
            used,
            base,
            synced: TIMELINE_START,
            high_water: 0,
            length: 0,
        };
        // Better no file than one that does not open.
        let started = file.write_header(header).and_then(|()| file.lengthen());
        started.inspect_err(|_| _ = std::fs::remove_file(&file.path))?;
        Ok(file)
    }

    pub fn write_header(&self, header: &Header) -> io::Result<()> {
        self.file.write_all_at(&header.page()?, 0)
    }

    /// Puts the rank, which is known only once MPI has started, into the file's name and the records so far.
    pub fn become_rank(&mut self, header: &Header) -> io::Result<()> {
        self.rank = header.rank().unwrap_or(0) as i32;
        if self.rank != 0 {
            self.write_all()?;
            let mut reader = Reader::new(&self.file).map_err(io::Error::other)?;
            let mut offset = reader.offset();
            while offset < self.end() && reader.next_record().map_err(io::Error::other)?.is_some() {
                self.file.write_all_at(&self.rank.to_be_bytes(), offset + RANK_OFFSET)?;
                offset = reader.offset();
            }
            self.file.read_exact_at(&mut self.buffer[..self.used], self.base)?;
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
        if let Ok((path, ())) = claim_name(header, rename) {
            self.path = path;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn append(&mut self, time: f64, thread: u32, body: Body) {
        let record = Record { time, icomm: 0, rank: self.rank, thread: thread as i32, body };
        match self.buffer.get_mut(self.used..self.used + record.size()) {
            Some(out) if out.len() <= self.packer.room() => {
                record.encode(ByteOrder::Big, out);
                self.advance(record.size());
            }
            _ => self.append_slowly(&{ record }),
        }
    }

    /// Room for records, and their rank. What is put there counts once [`TraceFile::advance`] is called. Only records
    /// that will be `kept` have to fit in the block.
    pub fn window(&mut self, kept: bool) -> (&mut [u8], i32) {
        let length = if kept { self.packer.room() } else { BLOCK_SIZE as usize };
        (self.buffer.get_mut(self.used..self.used + length).unwrap_or_default(), self.rank)
    }

    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        self.packer.advance(bytes);
        self.used += bytes;
    }

    /// At the end of a block or of the buffer. With an overflow, `used` is past the buffer's end.
    #[cold]
    #[inline(never)]
    fn append_slowly(&mut self, record: &Record) {
        let before = self.overflow.len();
        self.packer.pack(record, &mut self.overflow);
        let start = self.used;
        self.used += self.overflow.len() - before;
        if let Some(room) = self.buffer.get_mut(start..).filter(|room| !room.is_empty()) {
            let fitting = room.len().min(self.overflow.len());
            room[..fitting].copy_from_slice(&self.overflow[..fitting]);
            self.overflow.drain(..fitting);
        }
    }

    /// Writes this range of the buffer and its overflow, with zeros after the records.
    fn write_range(&mut self, range: std::ops::Range<usize>) -> io::Result<()> {
        let inside = range.end.min(self.buffer.len());
        self.buffer[self.used.min(inside)..inside].fill(0);
        self.file.write_all_at(&self.buffer[range.start..inside], self.base + range.start as u64)?;
        self.overflow.resize(range.end - inside, 0);
        self.file.write_all_at(&self.overflow, self.base + inside as u64)
    }

    fn end(&self) -> u64 {
        self.base + self.used as u64
    }

    pub fn timeline_bytes(&self) -> u64 {
        self.end() - TIMELINE_START
    }

    pub fn has_news(&self) -> bool {
        self.end() > self.synced
    }

    /// Makes the file end with the block that the next record will start in.
    fn lengthen(&mut self) -> io::Result<()> {
        let block = u64::from(BLOCK_SIZE);
        let length = TIMELINE_START + (self.timeline_bytes() / block + 1) * block;
        if length > self.length {
            self.file.set_len(length)?;
            self.length = length;
        }
        Ok(())
    }

    pub fn write_if_full(&mut self) -> io::Result<()> {
        if self.used < PIECE {
            return Ok(());
        } else if !self.overflow.is_empty() {
            return self.write_all();
        }
        self.lengthen()?;
        // The last page is written with zeros after its last record, and again with the next piece.
        let length = self.used.next_multiple_of(PAGE);
        self.buffer[self.used..length].fill(0);
        self.direct.take_if(|direct| direct.write_all_at(&self.buffer[..length], self.base).is_err());
        if self.direct.is_some() {
            self.synced = self.end();
        }
        self.write_all()
    }

    pub fn write_all(&mut self) -> io::Result<()> {
        self.write_all_and_rewind(self.mark())
    }

    pub fn mark(&self) -> Mark {
        Mark(self.packer, self.used)
    }

    /// Writes all, but lets the next records replace those appended since the mark.
    pub fn write_all_and_rewind(&mut self, Mark(packer, length): Mark) -> io::Result<()> {
        self.lengthen()?;
        self.high_water = self.high_water.max(self.end());
        let news = (self.synced - self.base) as usize..(self.high_water - self.base) as usize;
        if let Err(error) = self.write_range(news) {
            // A record may be half written. Zeros in its place, in a page that the file has, end the log before it.
            let _ = self.file.write_all_at(&[0; 24], self.synced);
            return Err(error);
        }
        let whole_pages = length / PAGE * PAGE;
        for at in whole_pages..length {
            self.buffer[at - whole_pages] =
                self.buffer.get(at).copied().unwrap_or_else(|| self.overflow[at - self.buffer.len()]);
        }
        self.overflow = Vec::new();
        (self.packer, self.used, self.base) = (packer, length - whole_pages, self.base + whole_pages as u64);
        self.synced = self.end();
        Ok(())
    }
}
