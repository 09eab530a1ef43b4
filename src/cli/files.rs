//! Reads small files, and writes outputs that may be made again, without ever replacing an input or an unrelated file.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ranktrace_regression::ParseError;

use crate::atomic_file::{self, cannot_write};

/// This is far above the size of any baseline, and keeps a trace that is given in its place from being read whole.
const MAX_BYTES: u64 = 64 << 20;

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn is_same_file(path: &Path, other: &Metadata) -> bool {
    path.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (other.dev(), other.ino()))
}

pub fn read<T>(path: &Path, what: &str, parse: fn(&str) -> Result<T, ParseError>) -> Result<T> {
    let bytes = head(path).with_context(|| format!("{}: cannot read the {what}", path.display()))?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        anyhow!("{}: line {line}: it is not UTF-8 text; if it is the {what}, save it as UTF-8", path.display())
    })?;
    parse(text).with_context(|| path.display().to_string())
}

/// A file that may be written: it is new, empty, or an earlier output of the same kind.
pub struct Output<'a>(&'a Path);

impl<'a> Output<'a> {
    pub fn claim(path: &'a Path, inputs: &[PathBuf], what: &str, is_ours: fn(&str) -> bool) -> Result<Self> {
        let Ok(existing) = fs::metadata(path) else { return Ok(Self(path)) };
        let is_same = |input: &PathBuf| is_same_file(input, &existing);
        let is_replaceable = |bytes: Vec<u8>| bytes.is_empty() || is_ours(&String::from_utf8_lossy(&bytes));
        let unreadable = || format!("{}: cannot read it", path.display());
        let why = match () {
            () if inputs.iter().any(is_same) => "it is also an input",
            () if !existing.is_file() => "it is not a regular file",
            () if is_replaceable(head(path).with_context(unreadable)?) => return Ok(Self(path)),
            () => &format!("it exists and is not {what}"),
        };
        bail!("{}: {why}, so it is left as it is; choose another name", path.display())
    }

    /// Removes the earlier output. A link to it stays, and leads to the new one.
    pub fn emptied(self) -> Result<Self> {
        match fs::symlink_metadata(self.0) {
            Ok(found) if found.is_symlink() => self.write(b"")?,
            Ok(_) => fs::remove_file(self.0).with_context(|| cannot_write(self.0))?,
            Err(_) => {}
        }
        Ok(self)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        atomic_file::replace(self.0, bytes).with_context(|| cannot_write(self.0))
    }
}

/// Prints to stdout. A closed pipe, as with `| head`, is ignored, so that the exit status still shows the verdict.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
