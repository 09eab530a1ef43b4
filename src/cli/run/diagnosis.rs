//! Names the likely cause when a command left no trace, or none of MPI.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, ReadCache, elf};
use ranktrace_formats::first_block::SMALLEST_FILE;
use ranktrace_trace::Run;
use rustix::process::{Resource, getrlimit};

use super::directory::{Directory, DirectoryState};
use super::launcher;

/// `None` if `runs` are what one would expect of `command`. Only what was checked is stated as fact.
pub fn explain(command: &[OsString], directory: &Directory, named: &Path, runs: &[Run]) -> Option<String> {
    let path = match directory.state() {
        DirectoryState::InPlace => named.to_owned(),
        DirectoryState::Moved(place) => place,
        // What the deleted directory held is unknown, but an unwritable file may have taken its place.
        DirectoryState::Deleted => return named.exists().then(|| unwritable(named))?.map(|cause| format!("{cause}.")),
    };
    let launched = launcher::is_among(command);
    if runs.iter().any(|run| run.world_size().is_some()) || (!launched && !runs.is_empty()) {
        return None;
    }
    let what = if runs.is_empty() { "nothing was recorded" } else { "no MPI rank was recorded" };
    let evident =
        command.iter().find_map(|word| Some(format!("{} {}", word.display(), obstacle(&launcher::resolve(word)?)?)));
    Some(match evident.or_else(|| unwritable(&path)) {
        Some(cause) => format!("{what}. {cause}."),
        None if directory.has_lost_a_trace() => {
            format!("the trace files were deleted from {} during the run, or moved out of it.", path.display())
        }
        None if launched => format!(
            "{what}. Unless a warning above says why, likely causes are: the job ended before MPI_Init returned; the \
             program links MPI statically, or loads it at run time and calls it only through dlsym on the library's \
             handle or from a plug-in loaded with RTLD_DEEPBIND; a wrapper or container \
             dropped LD_PRELOAD; or the ranks' hosts do not share the library or the trace directory with this one."
        ),
        None => format!(
            "{what}. Unless a warning above says why, likely causes are: the program ended within 20 ms, or a script \
             started it, and it made no MPI call and started no thread; it is linked statically; or a wrapper dropped \
             LD_PRELOAD."
        ),
    })
}

/// Why not even the smallest trace can be written.
fn unwritable(directory: &Path) -> Option<String> {
    // First, because writing past the limit would end us by SIGXFSZ.
    if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < SMALLEST_FILE) {
        let limit = ranktrace_render::bytes(limit);
        return Some(format!("The file-size limit of {limit} is too small for a trace; raise it with ulimit -f"));
    }
    let written = tempfile::tempfile_in(directory).and_then(|mut file| {
        file.write_all(&[0; SMALLEST_FILE as usize])?;
        // A network file system reports a full disk or quota only now.
        file.sync_data()
    });
    let error = written.err()?;
    Some(format!("No file can be written in {}: {error}; choose another directory with -o", directory.display()))
}

/// Why the dynamic loader would not preload into this program.
fn obstacle(program: &Path) -> Option<&'static str> {
    let file = File::open(program).ok()?;
    let metadata = file.metadata().ok()?;
    let sets_user = metadata.mode() & 0o4000 != 0 && metadata.uid() != rustix::process::getuid().as_raw();
    let sets_group = metadata.mode() & 0o2000 != 0 && metadata.gid() != rustix::process::getgid().as_raw();
    if sets_user || sets_group {
        return Some("is setuid or setgid, so the loader ignores LD_PRELOAD; trace a plain copy of it");
    }
    // Root has all capabilities already, so the file's give it nothing new.
    let has_capabilities = rustix::fs::fgetxattr(&file, "security.capability", &mut [0; 64]).is_ok();
    if has_capabilities && !rustix::process::getuid().is_root() {
        return Some("has capabilities from setcap, so the loader ignores LD_PRELOAD; trace a plain copy of it");
    }
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let dynamic = elf.elf_program_headers().iter().any(|header| header.p_type(elf.endian()) == elf::PT_INTERP);
    (!dynamic).then_some("is statically linked, so LD_PRELOAD cannot reach it; link it dynamically")
}
