//! Keeps the file of rings fit to recover from, and removes it when all is written.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use ranktrace_digest::rings::{self, Definitions, Label};
use ranktrace_digest::{Ledger, Modules};
use rustix::fs::{FallocateFlags, FlockOperation};

use crate::channel::Channel;
use crate::shared_memory::RingFile;

/// A larger checkpoint is saved only so often that it takes about 1% of the time.
const SMALL_BYTES: usize = 64 << 10;
const NS_PER_BYTE: i64 = 200;
const ABANDONED_AFTER: Duration = Duration::from_secs(86_400);

pub struct Keeper {
    rings: &'static RingFile,
    /// Its lock tells readers that the process lives.
    file: File,
    label: Label,
    definitions: Definitions,
    /// Whether the file has all definitions.
    is_defined: bool,
    has_checkpoint: bool,
    /// When the next checkpoint can be afforded.
    due: i64,
}

fn open_locked(path: &Path) -> Option<File> {
    let file = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| file)
}

impl Keeper {
    pub fn new(rings: &'static RingFile) -> Option<Self> {
        let (file, label) = (open_locked(&rings::path(rings.name))?, Label::new(rings.geometry));
        Some(Self {
            rings,
            file,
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

    /// Saves a checkpoint if that can be afforded. Returns whether the rings may go on: if they `must`, the last
    /// checkpoint is withdrawn rather than outrun.
    pub fn save(
        &mut self,
        ledger: &mut Ledger,
        modules: &Modules,
        must: bool,
        checkpoint: impl FnOnce(&mut Ledger) -> Vec<u8>,
    ) -> bool {
        let now = ledger.scale.now();
        if now < self.due {
            if must && self.has_checkpoint {
                self.write(&[]);
            }
            return must;
        }
        let news = self.definitions.news(ledger, modules);
        let offset = self.label.add_definitions(news.len());
        self.is_defined &= offset.is_some_and(|offset| self.file.write_all_at(&news, offset).is_ok());
        let checkpoint = if self.is_defined { checkpoint(ledger) } else { Vec::new() };
        self.due = now + checkpoint.len().saturating_sub(SMALL_BYTES) as i64 * NS_PER_BYTE;
        self.write(&checkpoint);
        true
    }

    fn write(&mut self, checkpoint: &[u8]) {
        let (offset, area) = self.label.next(checkpoint);
        self.has_checkpoint = self.file.write_all_at(&area, offset).is_ok() && !checkpoint.is_empty();
        if !self.has_checkpoint && !checkpoint.is_empty() {
            // Shared memory is full, but the other area's first page is there.
            self.write(&[]);
        }
    }

    /// Frees the place of a ring that no checkpoint needs.
    pub fn wipe(&self, channel: &Channel) {
        let Some(place) = channel.place else { return };
        channel.front.serial.set(0);
        let (geometry, flags) = (self.rings.geometry, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        if rustix::fs::fallocate(&self.file, flags, geometry.place_at(place), geometry.place_bytes() as u64).is_ok() {
            self.rings.give_back(place);
        }
    }
}

impl Drop for Keeper {
    /// Before the lock goes, or a reader might take the process for dead.
    fn drop(&mut self) {
        self.rings.remove();
    }
}

/// Removes this user's files of rings that have been dead for a day.
pub fn sweep() {
    let Ok(listing) = rustix::fs::open(rings::DIRECTORY, rustix::fs::OFlags::DIRECTORY, rustix::fs::Mode::empty())
    else {
        return;
    };
    let is_abandoned = |status: fs::Metadata| {
        let age = status.modified().ok().and_then(|time| time.elapsed().ok());
        status.is_file() && status.uid() == rustix::process::geteuid().as_raw() && age >= Some(ABANDONED_AFTER)
    };
    // Not `read_dir`, whose `opendir` calls `malloc`.
    for entry in rustix::fs::Dir::new(listing).into_iter().flatten().flatten() {
        let digits = entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(rings::PREFIX));
        let Some(path) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(rings::path) else {
            continue;
        };
        if fs::symlink_metadata(&path).is_ok_and(is_abandoned) && open_locked(&path).is_some() {
            let _ = fs::remove_file(path);
        }
    }
}
