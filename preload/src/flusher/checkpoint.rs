//! Saves the flusher's state in the file of rings, so that a reader can finish the trace of a process that was killed.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::ptr::null_mut;

use ranktrace_collector::Collector;
use ranktrace_collector::checkpoint::Definitions;
use ranktrace_model::Stacks;
use ranktrace_ring::file as rings;
use ranktrace_ring::file::AreaHeader;
use rustix::fs::{FallocateFlags, FileType, FlockOperation};
use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::arch::page;
use crate::runtime::clock;
use crate::runtime::ring_memory::RingMemory;
use crate::runtime::shared_memory::RingFile;

/// For each byte above this size, the next checkpoint is put off by `NS_PER_BYTE`. Saving then takes about 1% of the
/// time.
const SMALL_BYTES: usize = 64 << 10;
const NS_PER_BYTE: i64 = 200;
const ABANDONED_AFTER_SECONDS: i64 = 86_400;

pub struct CheckpointWriter {
    rings: &'static RingFile,
    /// Its lock tells readers that the process lives. `None` while the recording is parked, or if the file has gone.
    file: Option<File>,
    /// Whether a mapping holds the lock too.
    is_pinned: bool,
    label: AreaHeader,
    definitions: Definitions,
    /// Whether the file has all definitions.
    is_defined: bool,
    has_checkpoint: bool,
    /// When the next checkpoint can be afforded.
    due: i64,
}

fn open(path: &Path) -> Option<File> {
    OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()
}

fn open_locked(path: &Path) -> Option<File> {
    open(path).filter(|file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive).is_ok())
}

impl CheckpointWriter {
    pub fn new(rings: &'static RingFile) -> Option<Self> {
        let (file, label) = (
            open_locked(&rings::path(rings.name))?,
            AreaHeader::new(ranktrace_collector::checkpoint::LAYOUT, rings.geometry),
        );
        Some(Self {
            rings,
            file: Some(file),
            is_pinned: false,
            label,
            definitions: Definitions::default(),
            is_defined: true,
            has_checkpoint: false,
            due: 0,
        })
    }

    pub fn name(&self) -> u64 {
        self.rings.name
    }

    /// Closes the file, as descriptors end with the flusher's thread. A mapping made through it keeps its lock.
    pub fn close(&mut self) {
        if let Some(file) = self.file.take().filter(|_| !std::mem::replace(&mut self.is_pinned, true)) {
            // SAFETY: the kernel chooses the address, and nothing uses the page. A child must not keep the lock.
            let _ = unsafe {
                rustix::mm::mmap(null_mut(), page(), ProtFlags::empty(), MapFlags::SHARED, file, 0)
                    .and_then(|start| rustix::mm::madvise(start, page(), Advice::LinuxDontFork))
            };
        }
    }

    pub fn reopen(&mut self) {
        self.file = open(&rings::path(self.rings.name));
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> bool {
        self.file.as_ref().is_some_and(|file| file.write_all_at(bytes, offset).is_ok())
    }

    /// Lets the rings go on without a checkpoint.
    pub fn withdraw(&mut self) {
        if self.has_checkpoint {
            self.write(&[]);
        }
    }

    /// Saves a checkpoint if that can be afforded. Returns whether the rings may go on: if they `must`, the last
    /// checkpoint is withdrawn rather than outrun.
    pub fn save(
        &mut self,
        collector: &mut Collector,
        stacks: &Stacks,
        must: bool,
        checkpoint: impl FnOnce(&mut Collector) -> Vec<u8>,
    ) -> bool {
        let now = collector.scale.now();
        if now < self.due {
            if must {
                self.withdraw();
            }
            return must;
        }
        let news = self.definitions.news(collector, stacks);
        let offset = self.label.add_definitions(news.len());
        self.is_defined &= offset.is_some_and(|offset| self.write_at(&news, offset));
        let checkpoint = if self.is_defined { checkpoint(collector) } else { Vec::new() };
        self.due = now + checkpoint.len().saturating_sub(SMALL_BYTES) as i64 * NS_PER_BYTE;
        self.write(&checkpoint);
        true
    }

    fn write(&mut self, checkpoint: &[u8]) {
        let (offset, area) = self.label.next(checkpoint);
        self.has_checkpoint = self.write_at(&area, offset) && !checkpoint.is_empty();
        if !self.has_checkpoint && !checkpoint.is_empty() {
            // Shared memory is full, but the other area's first page is there.
            self.write(&[]);
        }
    }

    /// Frees the place of a ring that no checkpoint needs.
    pub fn wipe(&self, memory: &RingMemory) {
        let Some((place, file)) = memory.place.zip(self.file.as_ref()) else { return };
        memory.header().serial.set(0);
        let (geometry, flags) = (self.rings.geometry, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        if rustix::fs::fallocate(file, flags, geometry.place_at(place), geometry.place_bytes() as u64).is_ok() {
            self.rings.give_back(place);
        }
    }
}

/// Removes this user's files of rings that have been dead for a day.
pub fn sweep() {
    let Ok(listing) = rustix::fs::open(rings::DIRECTORY, rustix::fs::OFlags::DIRECTORY, rustix::fs::Mode::empty())
    else {
        return;
    };
    let now = clock::wall_ns() / 1_000_000_000;
    let is_abandoned = |status: rustix::fs::Stat| {
        FileType::from_raw_mode(status.st_mode).is_file()
            && status.st_uid == rustix::process::geteuid().as_raw()
            && now - status.st_mtime >= ABANDONED_AFTER_SECONDS
    };
    // Not `read_dir`, whose `opendir` calls `malloc`.
    for entry in rustix::fs::Dir::new(listing).into_iter().flatten().flatten() {
        let digits = entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(rings::PREFIX));
        let name = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        // Otherwise each rank of a host would ask about the files of all the others.
        let is_recent = |&name: &u64| (0..ABANDONED_AFTER_SECONDS).contains(&(now - rings::made_at(name)));
        let Some(path) = name.filter(|name| !is_recent(name)).map(rings::path) else { continue };
        if rustix::fs::lstat(&path).is_ok_and(is_abandoned) && open_locked(&path).is_some() {
            let _ = fs::remove_file(path);
        }
    }
}
