//! Finds out where and why a thread sleeps. The kernel tells that without privilege, and at no cost to the thread.

use std::ffi::c_long;

use ranktrace_model::account::ThreadState;
use ranktrace_unwind::Cursor;

use crate::runtime::resources;

pub struct Sleep {
    pub state: ThreadState,
    pub registers: Cursor,
}

/// `None` unless the thread is asleep.
pub fn of_thread(tid: i32) -> Option<Sleep> {
    parse(&resources::task_file(tid, "syscall")?, |descriptor| {
        // Asking for the file's type might wait for a file system that has stalled.
        let target = std::fs::read_link(format!("/proc/self/task/{tid}/fd/{descriptor}"));
        target.is_ok_and(|target| target.is_absolute() && !target.starts_with("/dev"))
    })
}

/// The text has the system call's number and its arguments, or else -1, and then the two registers.
fn parse(text: &str, is_file: impl FnOnce(u64) -> bool) -> Option<Sleep> {
    let (number, rest) = text.split_once(' ')?;
    let words = rest.split(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let words: Vec<_> = words.collect::<Option<_>>()?;
    let [stack_pointer, address] = *words.last_chunk()?;
    let state = state(number.parse().ok()?, || is_file(words[0]));
    // A thread that is ending has neither register.
    let registers = Cursor { address, stack_pointer, frame_pointer: None, link: None, is_interrupted: true };
    (stack_pointer != 0).then_some(Sleep { state, registers })
}

fn state(call: c_long, is_on_file: impl FnOnce() -> bool) -> ThreadState {
    use libc::*;
    const ON_DESCRIPTORS: &[c_long] = &[
        SYS_read,
        SYS_write,
        SYS_pread64,
        SYS_pwrite64,
        SYS_readv,
        SYS_writev,
        SYS_preadv,
        SYS_pwritev,
        SYS_preadv2,
        SYS_pwritev2,
        SYS_sendfile,
        SYS_copy_file_range,
        SYS_close,
        SYS_fstat,
        SYS_lseek,
        SYS_fcntl,
        SYS_flock,
    ];
    const ON_FILES: &[c_long] = &[
        SYS_fsync,
        SYS_fdatasync,
        SYS_sync,
        SYS_syncfs,
        SYS_sync_file_range,
        SYS_msync,
        SYS_fallocate,
        SYS_ftruncate,
        SYS_openat,
        SYS_newfstatat,
        SYS_statx,
        SYS_getdents64,
        SYS_unlinkat,
        SYS_renameat2,
        SYS_mkdirat,
        SYS_io_getevents,
    ];
    /// The last four wait for the kernel's lock on the process's mappings.
    const ON_LOCKS: &[c_long] =
        &[SYS_futex, SYS_futex_waitv, SYS_semop, SYS_semtimedop, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_brk];
    match call {
        // Outside a system call, a thread sleeps while a page is read for it.
        -1 => ThreadState::Io,
        _ if ON_FILES.contains(&call) || (ON_DESCRIPTORS.contains(&call) && is_on_file()) => ThreadState::Io,
        _ if ON_LOCKS.contains(&call) => ThreadState::Lock,
        _ => ThreadState::Idle,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_file_access_only_on_a_file() {
        let text = |descriptor| format!("{} {descriptor:#x} 0x0 0x0 0x0 0x0 0x0 0x7ffd10 0x4010", libc::SYS_read);
        let [file, socket] = [3, 4].map(|descriptor| parse(&text(descriptor), |descriptor| descriptor == 3).unwrap());
        assert_eq!([file.state, socket.state], [ThreadState::Io, ThreadState::Idle]);
        assert_eq!([file.registers.stack_pointer, file.registers.address], [0x7ffd10, 0x4010]);
    }

    #[test]
    fn a_thread_that_runs_or_ends_is_not_asleep() {
        assert!(["running", "-1 0x0 0x0", ""].iter().all(|text| parse(text, |_| true).is_none()));
    }
}
