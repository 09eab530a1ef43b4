//! Notices that the whole process has stood still, as after SIGSTOP, in a debugger or in a frozen control group.
//!
//! The flusher is stopped with all other threads. So a suspension is time in which it neither ran, nor waited for a
//! core, nor meant to sleep.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::runtime::clock;

/// A shorter delay may be the flusher's own, such as a page fault that reads from disk.
const LEAST_NS: i64 = 100_000_000;
/// The scheduler is asked only once the flusher has been awake for this long, since there is no suspension before.
const UNASKED_NS: i64 = LEAST_NS / 20;

pub struct SuspensionDetector {
    schedstat: Option<File>,
    /// At the last look: the time, and the process's CPU time.
    last: [i64; 2],
    /// How long the flusher has meant to sleep since then.
    excused_ns: i64,
    /// Its time on a core or in the run queue when the scheduler was last asked, and how long it has been awake since.
    runnable_ns: Option<i64>,
    awake_ns: i64,
}

fn present() -> [i64; 2] {
    [clock::monotonic_ns(), clock::read(libc::CLOCK_PROCESS_CPUTIME_ID)]
}

impl SuspensionDetector {
    /// For the flusher's thread.
    pub fn new() -> Self {
        let schedstat = File::open("/proc/thread-self/schedstat").ok();
        let unasked = Self { schedstat, last: present(), excused_ns: 0, runnable_ns: None, awake_ns: 0 };
        Self { runnable_ns: unasked.ask_scheduler(), ..unasked }
    }

    fn ask_scheduler(&self) -> Option<i64> {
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
        let (present, excused) = (present(), std::mem::take(&mut self.excused_ns));
        let last = std::mem::replace(&mut self.last, present);
        let [elapsed, cpu] = std::array::from_fn(|at| present[at] - last[at]);
        self.awake_ns += (elapsed - excused).max(0);
        (self.awake_ns >= UNASKED_NS).then_some(())?;
        let runnable_ns = self.ask_scheduler()?;
        let unexplained = std::mem::take(&mut self.awake_ns) - (runnable_ns - self.runnable_ns.replace(runnable_ns)?);
        // The suspension began at some point in the flusher's sleep. The program's CPU time tells how late.
        (unexplained >= LEAST_NS).then(|| (unexplained + excused - excused.min(cpu)) as u64)
    }
}
