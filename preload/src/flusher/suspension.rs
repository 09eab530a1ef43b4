//! Notices that the whole process has stood still, as after SIGSTOP, in a debugger or in a frozen control group.
//!
//! The flusher is stopped with all other threads. So a suspension is time in which it neither ran, nor waited for a
//! core, nor meant to sleep.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::runtime::clock;

/// A shorter delay may be the flusher's own, such as a page fault that reads from disk.
const LEAST_NS: i64 = 100_000_000;

pub struct SuspensionDetector {
    schedstat: Option<File>,
    /// At the last look: the time, how much of it the flusher had spent on a core or in the run queue, and the
    /// process's CPU time.
    last: Option<[i64; 3]>,
    /// How long it has meant to sleep since then.
    excused_ns: i64,
}

impl SuspensionDetector {
    /// For the flusher's thread.
    pub fn new() -> Self {
        let mut suspensions =
            Self { schedstat: File::open("/proc/thread-self/schedstat").ok(), last: None, excused_ns: 0 };
        suspensions.look();
        suspensions
    }

    fn runnable_ns(&self) -> Option<i64> {
        let mut text = [0; 64];
        let length = self.schedstat.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut numbers = str::from_utf8(&text[..length]).ok()?.split(' ').map(|number| number.parse::<i64>().ok());
        Some(numbers.next()?? + numbers.next()??)
    }

    pub fn excuse(&mut self, ns: i64) {
        self.excused_ns += ns;
    }

    /// For how long the process has stood still since the last look, if it has.
    pub fn look(&mut self) -> Option<u64> {
        let present = [clock::monotonic_ns(), self.runnable_ns()?, clock::read(libc::CLOCK_PROCESS_CPUTIME_ID)];
        let excused = std::mem::take(&mut self.excused_ns);
        let last = self.last.replace(present)?;
        let [elapsed, runnable, cpu] = std::array::from_fn(|at| present[at] - last[at]);
        // The suspension began at some point in the flusher's sleep. The program's CPU time tells how late.
        (elapsed - runnable - excused >= LEAST_NS).then(|| (elapsed - runnable - excused.min(cpu)) as u64)
    }
}
