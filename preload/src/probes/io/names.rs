//! Gives files their ids, within a bound: one for all of the system's, and one for a directory that has too many.

use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use ranktrace_model::files::{FileId, FileName};
use rustc_hash::FxHashMap;

use crate::runtime::signals::Lock;
use crate::runtime::{own_stack, settings};

/// How many files get a name of their own, in all and in one directory, and how many directories get one.
const MAX_FILES: usize = 384;
const MAX_PER_DIRECTORY: usize = 128;
const MAX_DIRECTORIES: usize = 128;
pub const MAX_IDS: usize = FileId::FIRST_NAMED.0 as usize + MAX_FILES + MAX_DIRECTORIES;

/// What lies here is the kernel's, and no data.
const OF_KERNEL: [&str; 2] = ["/proc/", "/sys/"];
/// A file that is only read is part of the installed software if its path starts with, has or ends with one of these.
const STARTS: [&str; 8] =
    ["/etc/", "/lib/", "/lib64/", "/usr/lib", "/usr/share/", "/usr/bin/", "/usr/local/lib", "/usr/local/share/"];
const PARTS: [&str; 5] = ["/site-packages/", "/dist-packages/", "/lib/python", "/__pycache__/", ".so."];
const ENDS: [&str; 4] = [".so", ".py", ".pyc", "/pyvenv.cfg"];

#[derive(Default)]
struct Names {
    /// By id, from the first that has a name.
    all: Vec<FileName>,
    /// By path. That of a directory ends with a slash.
    ids: FxHashMap<Vec<u8>, FileId>,
    files: usize,
    files_by_directory: FxHashMap<Vec<u8>, usize>,
}

/// This process's names, or null until it has any. They are never freed.
static NAMES: AtomicPtr<Lock<Names>> = AtomicPtr::new(null_mut());

/// `None` if memory has run out.
fn names() -> Option<&'static Lock<Names>> {
    let create = || {
        let new = own_stack::run(|| Box::into_raw(Box::default()))?;
        // Release: pairs with the Acquire below, or in the exchange of a thread that loses the race.
        Some(NAMES.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire).err().unwrap_or(new))
    };
    let known = Some(NAMES.load(Ordering::Acquire)).filter(|names| !names.is_null()).or_else(create)?;
    // SAFETY: no table is ever freed.
    Some(unsafe { &*known })
}

/// The child of a `fork` starts afresh: another thread of its parent may have held the lock.
pub fn forget_all() {
    NAMES.store(null_mut(), Ordering::Relaxed);
}

/// Where the part of a path starts that lies below the directory in which the process began, or 0.
fn relative_at(path: &[u8]) -> usize {
    let start = settings::get().start_directory.as_os_str().as_bytes();
    if start.len() > 1 && path.starts_with(start) && path.get(start.len()) == Some(&b'/') { start.len() + 1 } else { 0 }
}

/// Whether the file belongs to the system or to installed software. It allocates nothing.
pub fn is_system(path: &[u8], only_reads: impl FnOnce() -> bool) -> bool {
    let starts = |with: &[&str]| with.iter().any(|start| path.starts_with(start.as_bytes()));
    // A job may well run in a directory under one of these.
    let own = &path[relative_at(path).saturating_sub(1)..];
    let is_installed = (own.len() == path.len() && starts(&STARTS))
        || PARTS.iter().any(|part| own.windows(part.len()).any(|bytes| bytes == part.as_bytes()))
        || ENDS.iter().any(|end| path.ends_with(end.as_bytes()));
    starts(&OF_KERNEL) || (is_installed && only_reads())
}

/// The id for the target of a descriptor's link in `/proc`.
pub fn id(target: &[u8], only_reads: impl FnOnce() -> bool) -> FileId {
    let path = target.strip_suffix(b" (deleted)").unwrap_or(target);
    if !path.starts_with(b"/") || path.starts_with(b"/memfd:") {
        FileId::NONE
    } else if is_system(path, only_reads) {
        FileId::SYSTEM
    } else {
        names().and_then(|names| own_stack::grow(names, |names| names.id(path))).unwrap_or(FileId::OTHERS)
    }
}

/// `None` for an id that has no name.
pub fn of(file: FileId) -> Option<FileName> {
    let at = usize::from(file.0.checked_sub(FileId::FIRST_NAMED.0)?);
    own_stack::grow(names()?, |names| names.all.get(at).cloned())?
}

impl Names {
    fn id(&mut self, path: &[u8]) -> FileId {
        let directory = &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)];
        if let Some(&id) = self.ids.get(path).or_else(|| self.ids.get(directory)) {
            return id;
        }
        if self.files < MAX_FILES
            && let siblings = self.files_by_directory.entry(directory.to_vec()).or_default()
            && *siblings < MAX_PER_DIRECTORY
        {
            (*siblings, self.files) = (*siblings + 1, self.files + 1);
            self.add(path, false)
        } else if self.all.len() - self.files < MAX_DIRECTORIES {
            self.add(directory, true)
        } else {
            FileId::OTHERS
        }
    }

    fn add(&mut self, path: &[u8], is_directory: bool) -> FileId {
        let id = FileId(FileId::FIRST_NAMED.0 + self.all.len() as u16);
        self.all.push(FileName { id, path: path.to_vec(), relative_at: relative_at(path) as u32, is_directory });
        self.ids.insert(path.to_vec(), id);
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_files_in_one_directory_leaves_names_for_the_others() {
        let mut names = Names::default();
        let ids: Vec<_> = (0..1000).map(|at| names.id(format!("/out/{at}").as_bytes())).collect();
        assert_eq!((ids[MAX_PER_DIRECTORY], names.id(b"/out/7")), (ids[999], ids[7]));
        names.id(b"/restart.h5");
        let last: Vec<_> = names.all[MAX_PER_DIRECTORY..].iter().map(|it| (&it.path[..], it.is_directory)).collect();
        assert_eq!(last, [(&b"/out/"[..], true), (b"/restart.h5", false)]);
        let others = (0..1000).map(|at| names.id(format!("/{at}/file").as_bytes()));
        assert_eq!(others.last(), Some(FileId::OTHERS));
        assert_eq!(usize::from(FileId::FIRST_NAMED.0) + names.all.len(), MAX_IDS);
    }

    #[test]
    fn installed_files_are_the_systems_only_while_they_are_read() {
        for path in ["/usr/share/zoneinfo/UTC", "/opt/env/lib/python3.12/os.py", "/opt/mpi/libmpi.so.40"] {
            assert!(is_system(path.as_bytes(), || true) && !is_system(path.as_bytes(), || false), "{path}");
        }
        assert!(is_system(b"/proc/self/stat", || false) && !is_system(b"/scratch/run/mesh.solid", || true));
    }
}
