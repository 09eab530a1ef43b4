//! The library's only output: warnings on the program's standard error.

use std::os::fd::BorrowedFd;

use once_cell::race::OnceBox;

fn stderr() -> BorrowedFd<'static> {
    rustix::stdio::stderr()
}

/// Which file descriptor 2 is.
fn identity() -> Option<(u64, u64)> {
    rustix::fs::fstat(stderr()).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Notes, the first time, where standard error leads.
pub fn original_stderr() -> Option<(u64, u64)> {
    static ORIGINAL: OnceBox<Option<(u64, u64)>> = OnceBox::new();
    *ORIGINAL.get_or_init(|| Box::new(identity()))
}

/// Not for the flusher, which has no standard error. Says nothing if the program has reused descriptor 2 for a file
/// of its own, or if writing would block or raise SIGPIPE.
pub fn warn(message: &str) {
    let mut poll = [rustix::event::PollFd::from_borrowed_fd(stderr(), rustix::event::PollFlags::OUT)];
    let ready = rustix::event::poll(&mut poll, Some(&rustix::time::Timespec::default())).is_ok();
    if ready && poll[0].revents() == rustix::event::PollFlags::OUT && identity() == original_stderr() {
        let _ = rustix::io::write(stderr(), format!("ranktrace: {message}\n").as_bytes());
    }
}
