//! Keeps the program's signal handlers out of our critical sections.
//!
//! A handler may leave by `siglongjmp`, call a hook, or wait for ever, as a garbage collector's does. A lock that its
//! thread held would then stay held. So our locks are taken only with signals blocked. That costs two system calls,
//! and no hook takes a lock for a call that it has seen before.

use std::sync::{Mutex, PoisonError};

use crate::arch::{self, ThreadWord};

/// All signals but two kinds: those that an instruction raises, for which the kernel would kill a thread that blocks
/// them, and the two by which glibc cancels threads and changes their user id.
const DEFERRABLE: u64 = {
    let kept = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS, 32, 33];
    let (mut mask, mut index) = (u64::MAX, 0);
    while index < kept.len() {
        mask &= !(1 << (kept[index] - 1));
        index += 1;
    }
    mask
};

/// As `pthread_sigmask`, which another preloaded library may have replaced. Returns the former mask.
fn change_mask(how: libc::c_int, mask: u64) -> u64 {
    let mut former = 0;
    let arguments = [how as usize, &raw const mask as usize, &raw mut former as usize, size_of::<u64>()];
    // SAFETY: the kernel reads the one word and writes the other.
    unsafe { arch::syscall(libc::SYS_rt_sigprocmask, arguments) };
    former
}

/// Unblocks the signals again, also after a panic.
struct Blocked {
    former_mask: u64,
}

impl Drop for Blocked {
    fn drop(&mut self) {
        ThreadWord::SIGNALS_BLOCKED.set(0);
        change_mask(libc::SIG_SETMASK, self.former_mask);
    }
}

/// Runs `work` with no handler in between. Signals that arrive meanwhile are delivered afterwards.
pub fn blocked<T>(work: impl FnOnce() -> T) -> T {
    let _outermost = (ThreadWord::SIGNALS_BLOCKED.get() == 0).then(|| {
        let former_mask = change_mask(libc::SIG_BLOCK, DEFERRABLE);
        ThreadWord::SIGNALS_BLOCKED.set(1);
        Blocked { former_mask }
    });
    work()
}

/// Whether this thread seems to be in the handler of a signal that asks a job to end. That signal is then blocked.
pub fn is_handling_request_to_end() -> bool {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
    let mask = if ThreadWord::SIGNALS_BLOCKED.get() == 0 { change_mask(libc::SIG_BLOCK, 0) } else { 0 };
    let has_handler = |signal: libc::c_int| {
        let mut action = [0usize; 4];
        // SAFETY: the kernel writes its `sigaction`, which has four words and starts with the handler.
        unsafe {
            arch::syscall(libc::SYS_rt_sigaction, [signal as usize, 0, &raw mut action as usize, size_of::<u64>()])
        };
        action[0] > libc::SIG_IGN
    };
    let requests = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU];
    requests.into_iter().any(|signal| mask & (1 << (signal - 1)) != 0 && has_handler(signal))
}

/// For a thread of our own, which starts with all signals blocked and never unblocks them.
pub fn are_blocked_for_good() {
    ThreadWord::SIGNALS_BLOCKED.set(1);
}

/// A mutex that no signal handler can find held by its own thread, or leave held.
#[derive(Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        blocked(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
