//! When `MPI_Pcontrol` has had recording switched off. A thread's samples may be placed after later switches.

/// Times are the monotonic clock's.
#[derive(Default)]
pub struct Switches {
    /// The times at which recording was switched, in order, and whether it was off before the first.
    times: Vec<i64>,
    was_off: bool,
}

impl Switches {
    pub fn add(&mut self, ns: i64, is_on: bool) {
        if is_on == self.is_off(i64::MAX) {
            self.times.push(self.times.last().map_or(ns, |&last| last.max(ns)));
        }
    }

    pub fn is_off(&self, ns: i64) -> bool {
        self.was_off ^ (self.times.partition_point(|&time| time <= ns) % 2 == 1)
    }

    /// No sample from before the last switch is left to be placed.
    pub fn forget(&mut self) {
        self.was_off = self.is_off(i64::MAX);
        self.times.clear();
    }
}
