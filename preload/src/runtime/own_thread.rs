//! The library's own threads, which share as little as they can with the program's.
//!
//! They take no signal, have descriptor tables of their own, and never call `malloc`, which would reserve 64 MiB of
//! address space for each. So they are started and joined by one of the program's threads.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64, Ordering};
use std::time::Duration;

use ranktrace_environment::stat::Stat;
use rustix::fs::{Mode, OFlags};

use crate::arch;
use crate::runtime::elf::{self, RealFunction};
use crate::runtime::{signals, thread, wakeup};

/// The work is done on a stack from `own_stack`. This is room for the frames that lead there, and for clearing up.
const STACK_BYTES: usize = 64 << 10;

/// A thread's routine. It unwinds if the thread is cancelled.
pub type Routine = extern "C-unwind" fn(*mut c_void) -> *mut c_void;
pub type Create =
    unsafe extern "C" fn(*mut libc::pthread_t, *const libc::pthread_attr_t, Routine, *mut c_void) -> c_int;

/// The `pthread_create` that the program would call without us.
pub fn real_create() -> Option<Create> {
    static NEXT: RealFunction = RealFunction::new("pthread_create");
    // We come after the C library if just a library of the program's is linked to us.
    let earlier = || elf::find(|object| object.address_of("pthread_create").filter(|_| !object.is_ours()));
    // SAFETY: this is its signature.
    NEXT.get().or_else(earlier).map(|address| unsafe { std::mem::transmute::<usize, Create>(address) })
}

/// A thread that does `work` on a `T`. Starting it allocates nothing of ours, so it cannot be abandoned halfway.
pub struct OwnThread<T: 'static> {
    work: fn(&'static T),
    argument: AtomicPtr<T>,
    /// The `pthread_t`, or 0 while there is no thread to join.
    id: AtomicU64,
    tid: AtomicI32,
}

impl<T: Sync> OwnThread<T> {
    pub const fn new(work: fn(&'static T)) -> Self {
        Self { work, argument: AtomicPtr::new(null_mut()), id: AtomicU64::new(0), tid: AtomicI32::new(0) }
    }

    pub fn start(&'static self, argument: &'static T) -> io::Result<()> {
        let create = real_create().ok_or(io::ErrorKind::Unsupported)?;
        self.argument.store(std::ptr::from_ref(argument).cast_mut(), Ordering::Relaxed);
        static LEAST_STACK: RealFunction = RealFunction::of_glibc("__pthread_get_minstack");
        let (mut all, mut former, mut id) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: each value is written before it is read. The thread inherits the mask, and ours is put back.
        let status = unsafe {
            libc::pthread_attr_init(attributes);
            // glibc takes all thread-local data, the program's included, out of a thread's stack. This says how much.
            let least = LEAST_STACK.get().map_or(0, |function| {
                std::mem::transmute::<usize, extern "C" fn(*mut libc::pthread_attr_t) -> usize>(function)(attributes)
            });
            libc::pthread_attr_setstacksize(attributes, least + STACK_BYTES);
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), former.as_mut_ptr());
            let status = create(&mut id, attributes, begin::<T>, &raw const *self as *mut c_void);
            libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), null_mut());
            status
        };
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status));
        }
        self.id.store(id, Ordering::Relaxed);
        Ok(())
    }

    /// Joins a thread whose work is over. Returns once the kernel has ceased to count it, or a second after the join.
    pub fn join(&self) {
        unsafe extern "C" {
            fn pthread_setcancelstate(state: c_int, former: *mut c_int) -> c_int;
        }
        const CANCEL_DISABLE: c_int = 1;
        static JOIN: RealFunction = RealFunction::new("pthread_join");
        let (id @ 1.., mut former) = (self.id.swap(0, Ordering::Relaxed), 0) else { return };
        // SAFETY: the thread is joinable and joined once. A join is a cancellation point, so cancelling is put off.
        unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut former);
            JOIN.call([id as usize, 0, 0, 0]);
            pthread_setcancelstate(former, null_mut());
        }
        let (pid, tid) = (std::process::id(), self.tid.load(Ordering::Relaxed));
        // SAFETY: signal 0 only asks whether the thread exists.
        let exists = || unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) } == 0;
        wakeup::poll_until(Duration::from_secs(1), || !exists());
    }
}

extern "C-unwind" fn begin<T: 'static>(own: *mut c_void) -> *mut c_void {
    thread::ignore();
    signals::are_blocked_for_good();
    arch::mask_float_traps();
    // SAFETY: `start` passes a thread that is never freed.
    let own = unsafe { &*own.cast::<OwnThread<T>>() };
    own.tid.store(rustix::thread::gettid().as_raw_pid(), Ordering::Relaxed);
    // SAFETY: `start` has stored a static reference.
    (own.work)(unsafe { &*own.argument.load(Ordering::Relaxed) });
    null_mut()
}

/// The status of the process's first thread, if ours are the only ones left. That happens when the program's last
/// thread makes the system call to exit itself, or is killed by a seccomp filter, and so passes no destructor.
pub fn exit_status_if_orphaned() -> Option<u64> {
    /// The fields of `stat`.
    const STATE: usize = 3;
    const THREADS: usize = 20;
    const WAIT_STATUS: usize = 52;
    let first = Stat::read(&format!("self/task/{}", first_tid()?))?;
    // The first thread counts until the process is reaped, beside the flusher and the writer.
    (first.field(STATE)? == "Z" && first.number(THREADS)? == 3).then(|| first.number(WAIT_STATUS).unwrap_or(0) >> 8)
}

/// The first thread's id as `/proc` has it, which may belong to another pid namespace than the process.
fn first_tid() -> Option<String> {
    rustix::fs::readlink("/proc/self", Vec::new()).ok()?.into_string().ok()
}

/// Gives this thread an empty descriptor table: the program may close or reuse any number, and expects its pipes to
/// close when it closes them.
pub fn leave_descriptors() -> io::Result<()> {
    // SAFETY: closes descriptors in this thread's new copy of the table only.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        // Before Linux 5.9.
        // SAFETY: nothing of this thread's depends on the table being shared.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FILES) }?;
        let listing = rustix::fs::open("/proc/thread-self/fd", OFlags::DIRECTORY, Mode::empty())?;
        let entries = rustix::fs::Dir::new(listing)?.flatten();
        let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect();
        for descriptor in open {
            // SAFETY: the table is this thread's copy, and nothing owns its descriptors.
            unsafe { libc::syscall(libc::SYS_close, descriptor) };
        }
    }
    // Descriptors 0 to 2 are filled. Otherwise the trace would become this thread's standard error, to which
    // another preloaded library may write.
    for _ in 0..3 {
        std::mem::forget(rustix::fs::open("/", OFlags::PATH, Mode::empty()));
    }
    Ok(())
}
