//! The programs and libraries that call paths go through, recorded when first met.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use once_cell::race::OnceBox;
use ranktrace_model::Module;

use crate::runtime::elf::{self, Object, RealFunction};
use crate::runtime::wakeup;
use crate::runtime::wiring::wiring;

/// Counts `dlclose`s: after one, an address may mean other code.
static UNLOADS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn unloads() -> u32 {
    UNLOADS.load(Ordering::Relaxed)
}

/// Unlike `dlopen`, `dlclose` does not depend on who calls it, so it can be hooked.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn dlclose(handle: usize) -> libc::c_int {
    static REAL: RealFunction = RealFunction::new("dlclose");
    // SAFETY: the caller's argument is forwarded unchanged.
    let status = unsafe { REAL.call([handle, 0, 0, 0]) };
    UNLOADS.fetch_add(1, Ordering::Relaxed);
    wiring().probes.iter().for_each(|probe| probe.after_dlclose());
    status
}

/// Whether the object's frames come between the program's call and our hook: our own, or those that a probe names.
pub fn is_wrapper(object: &Object) -> bool {
    object.is_ours() || wiring().probes.iter().any(|probe| probe.is_wrapper(object))
}

/// Whether the object is a language's own library, whose frames come between a statement for I/O and its system call.
pub fn is_language_library(object: &Object) -> bool {
    const NAMES: [&str; 6] = ["libc.so", "libstdc++.", "libc++.", "libgfortran", "libifcore", "libflang"];
    NAMES.iter().any(|name| object.file_name().starts_with(name.as_bytes()))
}

/// Whether a return address lies in the C library or in ours, whose frames are the outermost of every thread.
pub fn starts_threads(address: usize) -> bool {
    elf::containing(address).is_some_and(|object| object.is_ours() || object.name.to_bytes().ends_with(b"/libc.so.6"))
}

/// Describes an object. Its `id` is the caller's to give.
pub fn describe(object: &Object) -> Module {
    with_file(as_loaded(object), object.start())
}

fn as_loaded(object: &Object) -> Module {
    Module {
        path: object.name.to_bytes().to_vec(),
        build_id: object.build_id().unwrap_or_default().to_vec(),
        ..Module::default()
    }
}

/// The path of the file that is mapped at an address, from the kernel's list of mappings.
fn mapped_file(address: usize) -> Option<Vec<u8>> {
    // The kernel prints only as many lines as are asked for, and the program's come first.
    let lines = BufReader::with_capacity(512, File::open("/proc/thread-self/maps").ok()?).split(b'\n');
    lines.map_while(Result::ok).find_map(|line| {
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let [start, end] = [range.0, range.1].map(|bound| usize::from_str_radix(bound, 16).ok());
        (start?..end?).contains(&address).then_some(())?;
        // The fields before the path have no slash. The vDSO has no path.
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        Some(path.strip_suffix(b" (deleted)").unwrap_or(path).to_vec())
    })
}

/// The program's path. `/proc/self/exe` would name Valgrind, or the dynamic linker if that was run to start it.
fn program() -> &'static [u8] {
    static PATH: OnceBox<Vec<u8>> = OnceBox::new();
    // The first object is the program.
    PATH.get_or_init(|| Box::new(elf::find(|object| Some(object.start())).and_then(mapped_file).unwrap_or_default()))
}

/// Whether the program is one of those that come with the system.
pub fn is_command() -> bool {
    ["/usr/bin/", "/bin/", "/usr/sbin/", "/sbin/"].iter().any(|directory| program().starts_with(directory.as_bytes()))
}

/// The program's file name, without its directory.
pub fn program_name() -> Cow<'static, str> {
    String::from_utf8_lossy(program().rsplit(|&byte| byte == b'/').next().unwrap_or_default())
}

/// Adds what the system knows of the file that is mapped at `start`.
fn with_file(module: Module, start: usize) -> Module {
    let path = match module.path.first() {
        None => program().to_vec(),
        Some(b'/') => module.path,
        // It has no file, and finding that out would take all of the kernel's list.
        Some(_) if module.path == b"linux-vdso.so.1" => module.path,
        // It was relative to a directory that the program may have left since.
        Some(_) => mapped_file(start).unwrap_or(module.path),
    };
    // A build id identifies the file without a question to the file system, which may have stalled.
    let status = module.build_id.is_empty().then(|| rustix::fs::stat(path.as_slice()).ok()).flatten();
    Module {
        path,
        size: status.map_or(0, |status| status.st_size as u64),
        modified_ns: status
            .map_or(0, |status| status.st_mtime.saturating_mul(1_000_000_000) + status.st_mtime_nsec as i64),
        ..module
    }
}

/// Whether the flusher is in the dynamic linker's list, and how many threads are in `fork`. glibc does not reset the
/// list's lock in a child, whose next `dlopen` would hang. SeqCst: each side sets its own and then reads the other's.
static LOCATING: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// How long either side waits for the other.
const FORK_TIMEOUT: Duration = Duration::from_millis(100);

pub extern "C" fn before_fork() {
    FORKS.fetch_add(1, Ordering::SeqCst);
    wakeup::poll_until(FORK_TIMEOUT, || !LOCATING.load(Ordering::SeqCst));
}

pub extern "C" fn after_fork_in_parent() {
    FORKS.fetch_sub(1, Ordering::SeqCst);
}

pub fn after_fork_in_child() {
    FORKS.store(0, Ordering::SeqCst);
    LOCATING.store(false, Ordering::SeqCst);
}

/// As [`elf::find`], for the flusher. No frame of its own keeps an object loaded, so it reads them only under the
/// dynamic linker's lock.
pub fn find_between_forks<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    let mut found = None;
    wakeup::poll_until(FORK_TIMEOUT, || {
        LOCATING.store(true, Ordering::SeqCst);
        let is_safe = FORKS.load(Ordering::SeqCst) == 0;
        if is_safe {
            found = elf::find(&mut visit);
        }
        LOCATING.store(false, Ordering::SeqCst);
        is_safe
    });
    found
}

/// For the flusher: describes the object that an address lies in.
pub fn describe_at(address: usize) -> Option<Module> {
    find_between_forks(|object| object.contains(address).then(|| as_loaded(&object))).map(|it| with_file(it, address))
}
