//! Reads files without holding them open: a run may have more ranks than a process may have descriptors.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clog2::{Preamble, Reader};

use crate::error::{Fault, FileFault};

/// Hears how far a pass over a trace has come.
pub trait Progress: Sync {
    /// Announces a pass that will read `bytes` bytes.
    fn start(&self, bytes: u64);
    fn advance(&self, bytes: u64);
}

/// A [`Progress`] that shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: u64) {}
    fn advance(&self, _: u64) {}
}

pub fn is_named_like_a_trace(path: impl AsRef<Path>) -> bool {
    path.as_ref().extension().is_some_and(|extension| extension == "clog2")
}

/// A file whose preamble is good.
#[derive(Clone, Debug)]
pub struct TraceFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub preamble: Preamble,
    pub patch: Option<Arc<Patch>>,
}

/// What a file reads as, where that differs from what it holds.
#[derive(Debug)]
pub struct Patch {
    /// These take the place of the file's first bytes.
    pub head: Vec<u8>,
    /// From this offset on, the file reads as `tail`.
    pub cut: u64,
    pub tail: Vec<u8>,
    /// The file of rings that this came from.
    pub source: PathBuf,
}

impl TraceFile {
    /// A reader whose buffer leaves room for those of the `among` files that are read side by side.
    pub fn reader<'a>(&'a self, among: usize, progress: &'a dyn Progress) -> Result<Reader<FileReader<'a>>, Fault> {
        let capacity = ((32 << 20) / among.max(1)).clamp(8 << 10, 128 << 10);
        Ok(Reader::with_capacity(FileReader::of(self, progress), capacity)?)
    }

    pub fn blame(&self, fault: Fault) -> FileFault {
        FileFault { path: self.path.clone(), fault }
    }
}

/// Opens its file anew for each read.
pub struct FileReader<'a> {
    path: &'a Path,
    patch: Option<&'a Patch>,
    offset: u64,
    progress: &'a dyn Progress,
}

impl<'a> FileReader<'a> {
    pub fn new(path: &'a Path, progress: &'a dyn Progress) -> Self {
        Self { path, patch: None, offset: 0, progress }
    }

    pub fn of(file: &'a TraceFile, progress: &'a dyn Progress) -> Self {
        Self { patch: file.patch.as_deref(), ..Self::new(&file.path, progress) }
    }

    /// Reads from this offset until the buffer is full or the file ends. Returns how many bytes it read.
    pub(crate) fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len()
            && let count @ 1.. = self.read_at(&mut buffer[filled..], offset + filled as u64)?
        {
            filled += count;
        }
        self.progress.advance(filled as u64);
        Ok(filled)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = match self.patch {
            Some(patch) if offset < patch.head.len() as u64 => return (&patch.head[offset as usize..]).read(buffer),
            Some(Patch { cut, tail, .. }) if offset >= *cut => {
                return tail.get((offset - cut) as usize..).unwrap_or_default().read(buffer);
            }
            Some(patch) => buffer.len().min((patch.cut - offset) as usize),
            None => buffer.len(),
        };
        File::open(self.path)?.read_at(&mut buffer[..length], offset)
    }
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        self.progress.advance(count as u64);
        Ok(count)
    }
}

impl Seek for FileReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.offset.saturating_add_signed(step),
            SeekFrom::End(step) => self.path.metadata()?.len().saturating_add_signed(step),
        };
        Ok(self.offset)
    }
}
