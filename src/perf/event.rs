//! Opening one event.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use ranktrace_model::usage::Refusal;

/// What the kernel is asked to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub kind: u32,
    pub config: u64,
}

pub fn attributes(Config { kind, config }: Config, user_only: bool) -> perf_event_attr {
    // Every kernel since 4.1 knows this much of the structure.
    let size = perf_event_open_sys::bindings::PERF_ATTR_SIZE_VER5;
    let mut attributes = perf_event_attr { type_: kind, size, config, ..perf_event_attr::default() };
    attributes.set_exclude_kernel(user_only.into());
    attributes.set_exclude_hv(user_only.into());
    attributes
}

/// Starts counting for the thread `tid`, or with 0 for the calling one, on whatever core it runs.
pub fn open(attributes: &mut perf_event_attr, tid: i32, leader: Option<BorrowedFd>) -> Result<OwnedFd, Refusal> {
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    // SAFETY: the attributes are at least as large as they say.
    match unsafe { perf_event_open_sys::perf_event_open(attributes, tid, -1, leader, PERF_FLAG_FD_CLOEXEC.into()) } {
        // SAFETY: the descriptor is new.
        descriptor @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        _ => Err(refusal(std::io::Error::last_os_error().raw_os_error().unwrap_or(0))),
    }
}

fn refusal(errno: i32) -> Refusal {
    match errno {
        libc::EACCES => Refusal::Paranoid,
        libc::EPERM => Refusal::Filtered,
        libc::ENOSYS => Refusal::NoPerf,
        libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL => Refusal::NoSuchEvent,
        libc::EMFILE | libc::ENFILE => Refusal::Descriptors,
        libc::ESRCH => Refusal::Ended,
        errno => Refusal::Other { errno },
    }
}

/// Opens an event that counts in the kernel too, or else one for user code only. The flag is true for the latter.
pub fn with_or_without_kernel<T>(mut open: impl FnMut(bool) -> Result<T, Refusal>) -> Result<(T, bool), Refusal> {
    match open(false) {
        Err(Refusal::Paranoid | Refusal::Filtered) => Ok((open(true)?, true)),
        opened => Ok((opened?, false)),
    }
}

/// Switches an event on or off, and with it the group that it leads.
pub fn switch(event: &OwnedFd, on: bool) {
    let request = if on { perf_event_open_sys::ioctls::ENABLE } else { perf_event_open_sys::ioctls::DISABLE };
    // SAFETY: neither request takes a pointer.
    unsafe { request(event.as_raw_fd(), 0) };
}
