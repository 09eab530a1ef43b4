//! The library's only output: warnings on the program's standard error.

use std::ffi::{CStr, c_char, c_int};
use std::io;

use once_cell::race::OnceBox;
use rustix::fs::FileType;
use rustix::stdio::stderr;

use crate::runtime::signals;

/// The device and inode of the file behind descriptor 2.
fn identity() -> Option<(u64, u64)> {
    rustix::fs::fstat(stderr()).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Notes, the first time, where standard error leads.
pub fn original_stderr() -> Option<(u64, u64)> {
    static ORIGINAL: OnceBox<Option<(u64, u64)>> = OnceBox::new();
    *ORIGINAL.get_or_init(|| Box::new(identity()))
}

/// Whether `bytes` more would take standard error past `ulimit -f`. The kernel ends a program that writes there.
fn would_outgrow_limit(bytes: usize) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    let file = rustix::fs::fstat(stderr()).ok().filter(|status| FileType::from_raw_mode(status.st_mode).is_file());
    limit.zip(file).is_some_and(|(limit, file)| {
        let end = rustix::fs::tell(stderr()).unwrap_or(0).max(file.st_size as u64);
        end + bytes as u64 >= limit
    })
}

/// Our own threads must not call this, as they have no standard error. It says nothing if the program has reused
/// descriptor 2 for a file of its own, or if writing would block or raise SIGPIPE or SIGXFSZ.
pub fn warn(message: &str) {
    let line = format!("ranktrace: {message}\n");
    let mut poll = [rustix::event::PollFd::from_borrowed_fd(stderr(), rustix::event::PollFlags::OUT)];
    let ready = rustix::event::poll(&mut poll, Some(&rustix::time::Timespec::default())).is_ok();
    let is_safe = ready && poll[0].revents() == rustix::event::PollFlags::OUT && !would_outgrow_limit(line.len());
    if is_safe && identity() == original_stderr() {
        // With SIGTTOU blocked, a terminal does not stop a background job for writing.
        let _ = signals::blocked(|| rustix::io::write(stderr(), line.as_bytes()));
    }
}

/// An error in words. Its `Display` would translate them to the program's language, for which glibc reads the
/// environment and calls `malloc`.
pub fn describe(error: &io::Error) -> String {
    unsafe extern "C" {
        fn strerror_l(code: c_int, locale: libc::locale_t) -> *const c_char;
    }
    let Some(code) = error.raw_os_error() else { return error.to_string() };
    // SAFETY: glibc's "C" locale is a static object, and so are its texts for the codes that the kernel gives.
    let text = unsafe {
        CStr::from_ptr(strerror_l(code, libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), std::ptr::null_mut())))
    };
    text.to_string_lossy().into_owned()
}
