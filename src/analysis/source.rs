//! Reads files without holding them open: a run may have more ranks than a process may have descriptors.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clog2::{Preamble, Reader};

use crate::error::{Fault, FileFault};

/// Hears how far a pass over a trace has come.
pub trait Progress {
    /// A pass over so many bytes starts.
    fn start(&self, bytes: u64);
    fn advance(&self, bytes: u64);
}

/// For callers with nobody to tell.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: u64) {}
    fn advance(&self, _: u64) {}
}

/// A file whose preamble is good.
#[derive(Clone, Debug)]
pub struct TraceFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub preamble: Preamble,
}

impl TraceFile {
    /// A reader whose buffer leaves room for those of the `among` files that are read side by side.
    pub(crate) fn reader<'a>(&'a self, among: usize, progress: &'a dyn Progress) -> Result<Reader<Source<'a>>, Fault> {
        let capacity = ((32 << 20) / among.max(1)).clamp(8 << 10, 128 << 10);
        Ok(Reader::with_capacity(Source::new(&self.path, progress), capacity)?)
    }

    pub(crate) fn blame(&self, fault: Fault) -> FileFault {
        FileFault { path: self.path.clone(), fault }
    }
}

/// Opens its file anew for each read.
pub(crate) struct Source<'a> {
    path: &'a Path,
    offset: u64,
    progress: &'a dyn Progress,
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, progress: &'a dyn Progress) -> Self {
        Self { path, offset: 0, progress }
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = File::open(self.path)?.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        self.progress.advance(count as u64);
        Ok(count)
    }
}

impl Seek for Source<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.offset.saturating_add_signed(step),
            SeekFrom::End(step) => self.path.metadata()?.len().saturating_add_signed(step),
        };
        Ok(self.offset)
    }
}
