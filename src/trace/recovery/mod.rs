//! Takes what a dead process had not flushed from the rings that it left, on the host where it ran.
//!
//! Readers lay it over the file and change nothing. [`fold`] writes it into the file, and removes the rings.

mod snapshots;

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ranktrace_collector::{Recovered, RingFileCopy, Unusable};
use ranktrace_formats::first_block::{self, StoredSnapshot};
use ranktrace_model::{Process, State};
use ranktrace_ring::file as rings;
use rustix::fs::{FlockOperation, Mode, OFlags};

use crate::error::{Fault, FileFault};
use crate::file::{Patch, TraceFile};
use crate::header::{self, Head};
use crate::liveness;
use crate::run::Member;

/// Opens a file as it would be with all that its process recorded. If its rings cannot be used, `unused` says why.
pub(crate) fn open(path: &Path, unused: &mut Vec<FileFault>) -> Result<(TraceFile, Head), Fault> {
    let (mut file, mut head) = header::read(path)?;
    if let Some((rings, rings_path)) = only_process(&file, &mut head).and_then(|member| leftover(path, member)) {
        // The process may have written more between that read and its death.
        (file, head) = header::read(path)?;
        if let Some(member) = only_process(&file, &mut head) {
            match recover(&file, member, &rings) {
                Ok(Recovered { process, snapshot, head, cut, tail }) => {
                    (member.header, member.snapshot) = (process, Some(snapshot.into()));
                    file.preamble = clog2::Reader::new(io::Cursor::new(&head))?.preamble().clone();
                    file.bytes = cut + tail.len() as u64;
                    file.patch = Some(Arc::new(Patch { head, cut, tail, source: rings_path }));
                }
                Err(why) => {
                    if matches!(why, Unusable::Outrun) {
                        file.patch = Some(Arc::new(without_rings(&file, member, &rings, rings_path.clone())?));
                    }
                    let text = format!("it holds the last events of {}, but {why}", path.display());
                    unused.push(FileFault { path: rings_path, fault: io::Error::other(text).into() });
                }
            }
        }
    }
    if let Some(snapshot) = only_process(&file, &mut head).and_then(|member| member.snapshot.as_mut()) {
        snapshots::make_whole(&file, Arc::make_mut(snapshot));
    }
    Ok((file, head))
}

/// Rings without a checkpoint can never be read. They still tell whether the process outlived its trace.
fn without_rings(file: &TraceFile, member: &mut Member, rings: &File, source: PathBuf) -> io::Result<Patch> {
    let process = &mut member.header;
    process.rings = None;
    if RingFileCopy::state(rings)? != process.state {
        process.state = State::Stopped;
    }
    let snapshot = member.snapshot.as_deref().and_then(|it| StoredSnapshot::new(it.clone(), 0)).unwrap_or_default();
    let head = first_block::encode(process, file.preamble.max_thread_count, snapshot);
    Ok(Patch { head, cut: file.bytes, tail: Vec::new(), source })
}

/// The process of a file that a recorder wrote. Merged files and those of MPE have no such process.
fn only_process<'a>(file: &TraceFile, head: &'a mut Head) -> Option<&'a mut Member> {
    match head {
        Head::Ours(processes) if !file.preamble.finalized => processes.first_mut(),
        _ => None,
    }
}

/// The process's file of rings, if it is on this host and is private to the trace's owner.
pub fn rings(trace: &Path, process: &Process) -> Option<(File, PathBuf)> {
    let path = rings::path(process.rings?);
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&path, flags, Mode::empty()).ok()?);
    let status = file.metadata().ok()?;
    let is_private = status.is_file() && status.nlink() == 1 && status.mode() & 0o077 == 0;
    let is_owned = status.uid() == trace.metadata().ok()?.uid();
    (is_private && is_owned).then_some((file, path))
}

/// Whether the process has written its last. It holds a lock on its rings until it is gone, suspended or not.
fn has_left(process: &Process, rings: &File) -> bool {
    liveness::is_dying(process) || rustix::fs::flock(rings, FlockOperation::NonBlockingLockShared).is_ok()
}

pub fn has_live_rings(trace: &Path, process: &Process) -> bool {
    rings(trace, process).is_some_and(|(file, _)| !has_left(process, &file))
}

/// A process's rings, if it has died.
fn leftover(trace: &Path, member: &Member) -> Option<(File, PathBuf)> {
    rings(trace, &member.header).filter(|(file, _)| has_left(&member.header, file))
}

/// Whether [`fold`] has anything to do.
pub fn has_rings_left(path: &Path) -> bool {
    let Ok((file, mut head)) = header::read(path) else { return false };
    only_process(&file, &mut head).is_some_and(|member| leftover(path, member).is_some())
}

/// Tells the rings that a process has left that it exited, if it is this child of the caller's and is no rank. A
/// program that makes the system call itself, as Go's do, passes no hook on its way out.
pub fn note_exit(path: &Path, child: u32) -> Option<()> {
    let (file, mut head) = header::read(path).ok()?;
    let member = only_process(&file, &mut head)?;
    let (rings, rings_path) = leftover(path, member)?;
    let is_unexplained = RingFileCopy::state(&rings).ok()? == State::Running && member.header.world.is_none();
    (is_unexplained && member.header.id.pid == child).then_some(())?;
    write_byte(&rings_path, rings::STATE_AT, State::Exited as u8)
}

/// Tells the rings that a process has left which signal has ended it.
pub fn note_signal(path: &Path, signal: u8) -> Option<()> {
    let (file, mut head) = header::read(path).ok()?;
    write_byte(&leftover(path, only_process(&file, &mut head)?)?.1, rings::SIGNAL_AT, signal)
}

fn write_byte(rings: &Path, offset: u64, byte: u8) -> Option<()> {
    let writable = File::from(rustix::fs::open(rings, OFlags::WRONLY | OFlags::NOFOLLOW, Mode::empty()).ok()?);
    writable.write_all_at(&[byte], offset).ok()
}

fn recover(file: &TraceFile, member: &Member, rings: &File) -> Result<Recovered, Unusable> {
    let notes_from = |offset| snapshots::notes_from(file, offset);
    let memory = member.snapshot.as_ref().and_then(|snapshot| snapshot.memory);
    let recovered = ranktrace_collector::recover(&RingFileCopy::read(rings)?, &member.header, memory, notes_from)?;
    if recovered.cut <= file.bytes { Ok(recovered) } else { Err(Unusable::OlderCopy) }
}

/// Writes into a process's file what its rings hold, if it has died on this host and left any, and removes them.
/// Returns whether it did. If it is interrupted, the rings are still there and the next attempt gives the same file.
/// The caller owes that nobody else changes the file meanwhile.
pub fn fold(path: &Path) -> Result<bool, FileFault> {
    let blame = |fault| FileFault { path: path.to_owned(), fault };
    let mut unused = Vec::new();
    let (file, _) = open(path, &mut unused).map_err(blame)?;
    let Some(patch) = file.patch else { return unused.pop().map_or(Ok(false), Err) };
    let write = || {
        let trace = OpenOptions::new().write(true).open(path)?;
        trace.write_all_at(&patch.tail, patch.cut)?;
        trace.set_len(file.bytes)?;
        // The new header names no rings, so it must not reach the disk first.
        trace.sync_data()?;
        trace.write_all_at(&patch.head, 0)?;
        trace.sync_data()
    };
    write().map_err(|error| blame(error.into()))?;
    // Another command may have been quicker, and a recorder clears what is left.
    let _ = fs::remove_file(&patch.source);
    unused.pop().map_or(Ok(true), Err)
}
