//! Names the likely cause when a command left no trace, or none of MPI.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, ReadCache, elf};
use ranktrace_analysis::Run;

use super::launcher;

/// `None` if `runs` are what one would expect of `command`.
pub fn explain(command: &[OsString], runs: &[Run]) -> Option<String> {
    let launched = command.iter().any(|word| launcher::is_launcher(word));
    if runs.iter().any(|run| run.world_size().is_some()) || (!launched && !runs.is_empty()) {
        return None;
    }
    let what = match (launched, runs.is_empty()) {
        (true, true) => "nothing was recorded: no MPI call was seen",
        (true, false) => "no MPI call was seen to complete",
        (false, _) => "nothing was recorded: no MPI call was seen, and no thread was started",
    };
    let evident =
        command.iter().find_map(|word| Some(format!("{} {}", word.display(), obstacle(&launcher::resolve(word)?)?)));
    Some(match evident {
        Some(cause) => format!("{what}. {cause}."),
        None if launched => format!(
            "{what}. Likely causes: the job ended before MPI_Init returned; the program links MPI statically, or calls \
             it through dlsym on the library's handle; a wrapper or container dropped LD_PRELOAD; or the ranks' hosts \
             do not share the library or the trace directory with this one."
        ),
        None => format!(
            "{what}. If the program does use MPI, it links it statically or calls it through dlsym on the library's \
             handle, or a wrapper dropped LD_PRELOAD."
        ),
    })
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
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let dynamic = elf.elf_program_headers().iter().any(|header| header.p_type(elf.endian()) == elf::PT_INTERP);
    (!dynamic).then_some("is statically linked, so LD_PRELOAD cannot reach it; link it dynamically")
}
