//! Copies of the library in a directory that only this user can write to, each under the hash of its content.
//!
//! Any number of processes, on any number of hosts, may store the same copy at once. A copy appears whole, and a good
//! one is never replaced: on NFS that would take it away from the ranks that have it mapped.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Access;
use rustix::process::{Resource, geteuid, getrlimit};

use super::{Library, NAME, is_preloadable};

const REMEDY: &str = "Set XDG_CACHE_HOME to a directory of yours that all hosts share";

/// Stores the library in the user's cache, which a cluster's nodes share, or else in this host's temporary directory.
pub fn store(bytes: &[u8]) -> Result<Library> {
    // The XDG specification has a relative path ignored.
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home directory");
    let fault = match cache.and_then(|cache| store_in(&cache.join("ranktrace"), bytes)) {
        Ok(path) => return Ok(Library { path, warning: None }),
        Err(fault) => fault,
    };
    let path = store_in(&env::temp_dir().join(format!("ranktrace-{}", geteuid().as_raw())), bytes)
        .map_err(|second| anyhow!("cannot unpack {NAME}: {fault:#}; and {second:#}. {REMEDY}"))?;
    let warning = format!("{fault:#}. So the library is {}, which other hosts may not see. {REMEDY}", path.display());
    Ok(Library { path, warning: Some(warning) })
}

fn store_in(cache: &Path, bytes: &[u8]) -> Result<PathBuf> {
    // The hash need not resist forgery, or be the same in every release: the content is compared at each use.
    let mut hash = DefaultHasher::new();
    hash.write(bytes);
    let store = || -> Result<PathBuf> {
        let folder = own_folder(cache).and_then(|cache| own_folder(&cache.join(format!("{:016x}", hash.finish()))))?;
        let path = folder.join(NAME);
        match fs::read(&path) {
            Ok(found) if found == bytes => {}
            Err(error) if error.kind() == ErrorKind::NotFound => match copy(&folder, bytes)?.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => return Err(lost.error.into()),
                _ => {}
            },
            _ => copy(&folder, bytes)?.persist(&path).map_err(io::Error::from)?,
        }
        rustix::fs::access(&path, Access::EXEC_OK).map_err(|_| anyhow!("no code may run from it (noexec)"))?;
        Ok(path)
    };
    store().with_context(|| cache.display().to_string())
}

/// Makes the folder if need be. Whoever else could change it could put code into all of this user's jobs.
fn own_folder(folder: &Path) -> Result<PathBuf> {
    const SPLIT: &str = "LD_PRELOAD cannot hold a path with a space or a colon";
    const STICKY: u32 = 0o1000;
    let folder = path::absolute(folder)?;
    ensure!(is_preloadable(&folder), SPLIT);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    // The user may have linked it to a larger disk. The path stays as given: a link's target may differ among hosts.
    let (entry, target) = (folder.symlink_metadata()?, folder.metadata()?);
    ensure!([entry.uid(), target.uid()] == [geteuid().as_raw(); 2], "it belongs to another user");
    ensure!(target.mode() & 0o022 == 0, "other users can write to it");
    for above in folder.ancestors().skip(1) {
        let mode = above.metadata()?.mode();
        ensure!(mode & 0o002 == 0 || mode & STICKY != 0, "anyone can replace it, through {}", above.display());
    }
    Ok(folder)
}

/// Writes a temporary copy. It is not an `AtomicFile`, whose signal handlers would outlive it and end `run` before
/// its report.
fn copy(folder: &Path, bytes: &[u8]) -> Result<tempfile::TempPath> {
    // Writing past the limit would end us by SIGXFSZ.
    let fits = getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= bytes.len() as u64);
    ensure!(fits, "the file-size limit (ulimit -f) is too small for the library");
    // The error of `tempfile` would name the temporary file.
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o555))?;
    // Other hosts must see all of it as soon as they see its name.
    file.as_file().sync_all()?;
    Ok(file.into_temp_path())
}
