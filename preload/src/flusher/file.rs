//! The process's CLOG2 file, which is valid at every moment and never replaces another. Only the writer touches it.
//!
//! Zeros read as ENDLOG. So the file is first lengthened by whole blocks of zeros, which are then filled in place with
//! whole records. The first block is rewritten; the timeline starts in the second block.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use clog2::Record;
use ranktrace_formats::first_block::{self, BLOCK_SIZE, SMALLEST_FILE, StoredSnapshot};
use ranktrace_model::{Process, State};
use rustix::fs::{AtFlags, CWD, RenameFlags};

use crate::runtime::{clock, settings};

/// While the process runs, a file that is too short is doubled, but by no less or more than this. Each change of its
/// length is a request to the metadata server of a file system such as Lustre, which all ranks share.
const GROWTH: RangeInclusive<u64> = 1 << 20..=256 << 20;
/// NFS keeps writes from other hosts for half a minute, and the process would seem dead to them.
const NFS_SYNC_NS: i64 = 2_000_000_000;

/// What the first block holds.
pub struct Head {
    pub process: Process,
    pub threads: u32,
    pub snapshot: StoredSnapshot,
}

#[derive(Default)]
pub struct TraceFile {
    path: PathBuf,
    /// Its device and inode, once it exists.
    identity: Option<(u64, u64)>,
    file: Option<File>,
    /// On NFS: when to send what has been written.
    sync_due: Option<i64>,
    head: Option<Head>,
    rewriter: first_block::Rewriter,
    /// The length that the records need, and that which the file has.
    needed: u64,
    length: u64,
}

/// Has `claim` take the first free name with this stem.
fn claim_name<T>(stem: &str, claim: impl Fn(&PathBuf) -> io::Result<T>) -> io::Result<(PathBuf, T)> {
    for attempt in 0..10_000 {
        // A pid comes back after `exec`, and in a later run in another container.
        let name = if attempt == 0 { format!("{stem}.clog2") } else { format!("{stem}-{attempt}.clog2") };
        let path = settings::get().dir.join(name);
        match claim(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            claimed => return claimed.map(|claimed| (path, claimed)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Gives the file its name only once it has its contents, so that a kill cannot leave it empty.
fn create_whole(stem: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let file = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(&settings::get().dir)?;
    file.write_all_at(bytes, 0)?;
    let unnamed = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    let link = |path: &PathBuf| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    claim_name(stem, link).map(|(path, ())| path)
}

/// For file systems that have no unnamed files, such as NFS.
fn create_and_fill(stem: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let (path, file) = claim_name(stem, |path| OpenOptions::new().write(true).create_new(true).open(path))?;
    file.write_all_at(bytes, 0).inspect_err(|_| _ = std::fs::remove_file(&path))?;
    Ok(path)
}

impl TraceFile {
    pub fn create(&mut self, stem: &str, head: Head) -> io::Result<()> {
        std::fs::create_dir_all(&settings::get().dir)?;
        let mut bytes = first_block::encode(&head.process, head.threads, head.snapshot.clone());
        bytes.resize(SMALLEST_FILE as usize, 0);
        self.path = create_whole(stem, &bytes).or_else(|_| create_and_fill(stem, &bytes))?;
        (self.head, self.needed, self.length) = (Some(head), SMALLEST_FILE, SMALLEST_FILE);
        let started = OpenOptions::new().read(true).write(true).open(&self.path).and_then(|file| self.take_on(file));
        // Better no file than one that does not open.
        started.inspect_err(|_| _ = std::fs::remove_file(&self.path))
    }

    fn take_on(&mut self, file: File) -> io::Result<()> {
        let status = rustix::fs::fstat(&file)?;
        if *self.identity.get_or_insert((status.st_dev, status.st_ino)) != (status.st_dev, status.st_ino) {
            return Err(io::Error::other("another file has taken the trace's name"));
        }
        let is_nfs = rustix::fs::fstatfs(&file).is_ok_and(|status| status.f_type == rustix::fs::NFS_SUPER_MAGIC);
        (self.file, self.sync_due) = (Some(file), is_nfs.then_some(0));
        Ok(())
    }

    /// Closes the descriptor, which ends with the writer's thread.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Does nothing if the file has not been created.
    pub fn reopen(&mut self) -> io::Result<()> {
        match self.identity {
            Some(_) => self.take_on(OpenOptions::new().read(true).write(true).open(&self.path)?),
            None => Ok(()),
        }
    }

    fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or(io::ErrorKind::NotFound.into())
    }

    /// Unless `whole`, leaves out the padding that never changes.
    pub fn write_head(&mut self, head: Head, whole: bool) -> io::Result<()> {
        // Once a process has stopped running, readers take blocks of zeros at the end for damage.
        if head.process.state != State::Running && self.head.as_ref().is_some_and(Head::is_running) {
            self.set_length(self.needed)?;
        }
        let bytes = self.rewriter.encode(&head.process, head.threads, head.snapshot.clone(), whole);
        self.head = Some(head);
        self.file()?.write_all_at(&bytes, 0)
    }

    /// Tells readers that the process outlives its trace. The header's page is there already, so even a full disk
    /// usually takes it.
    pub fn give_up(&mut self) {
        if let Some(mut head) = self.head.take() {
            head.process.state = State::Stopped;
            let _ = self.set_length(self.needed);
            let _ = self.write_head(head, false);
        }
    }

    pub fn show_other_hosts(&mut self, at_once: bool) -> io::Result<()> {
        let now = clock::monotonic_ns();
        let Some(due) = self.sync_due.as_mut().filter(|due| at_once || now >= **due) else { return Ok(()) };
        *due = now + NFS_SYNC_NS;
        self.file()?.sync_data()
    }

    /// Puts the rank, which is known only once MPI has started, into the file's name and its records up to `end`.
    pub fn become_rank(&mut self, rank: i32, end: u64, stem: &str) -> io::Result<()> {
        if rank != 0 {
            first_block::set_later_ranks(self.file()?, rank, end)?;
        }
        // NFS has no rename that refuses to replace. Where there are no links either, the file keeps its name.
        let rename =
            |path: &PathBuf| match rustix::fs::renameat_with(CWD, &self.path, CWD, path, RenameFlags::NOREPLACE) {
                Err(rustix::io::Errno::INVAL) => {
                    std::fs::hard_link(&self.path, path).and_then(|()| std::fs::remove_file(&self.path)).map(|()| true)
                }
                renamed => Ok(renamed.map(|()| false)?),
            };
        if let Ok((path, is_linked)) = claim_name(stem, rename) {
            self.path = path;
            // A descriptor whose name is gone leaves a stray file on NFS, and stops working on 9P.
            let _ = is_linked.then(|| self.reopen());
        }
        Ok(())
    }

    /// This is also where we notice that the file has been deleted. Asking more often would load the metadata server.
    fn set_length(&mut self, length: u64) -> io::Result<()> {
        if rustix::fs::fstat(self.file()?)?.st_nlink == 0 {
            return Err(io::Error::other("the trace was deleted during the run"));
        }
        if length != self.length {
            self.file()?.set_len(length)?;
            self.length = length;
        }
        Ok(())
    }

    fn lengthen(&mut self, needed: u64) -> io::Result<()> {
        if needed > self.length {
            let growth = needed.clamp(*GROWTH.start(), *GROWTH.end()).next_multiple_of(BLOCK_SIZE.into());
            // A limit on the file's size may allow less.
            if !self.head.as_ref().is_some_and(Head::is_running) || self.set_length(needed + growth).is_err() {
                self.set_length(needed)?;
            }
        }
        self.needed = needed;
        Ok(())
    }

    /// Writes records to a file that must have this length. Only zeros may lie beyond that.
    pub fn write(&mut self, records: &[u8], offset: u64, length: u64) -> io::Result<()> {
        self.lengthen(length)?;
        let (file, records) = (self.file()?, &records[..records.len().min((self.length - offset) as usize)]);
        // A record may be half written. Zeros in its place, in a page that the file has, end the log before it.
        file.write_all_at(records, offset).inspect_err(|_| _ = file.write_all_at(&[0; Record::HEADER_SIZE], offset))
    }
}

impl Head {
    fn is_running(&self) -> bool {
        self.process.state == State::Running
    }
}
