//! The time over which ranks can be compared: from the end of `MPI_Init` to the start of `MPI_Finalize`, within the
//! range asked for, and only while the timelines of all ranks that have one are running.

use ranktrace_trace::Focus;

use super::intervals::{Interval, Process, flag};

/// A clock that stands still outside the window. It takes the intervals in order.
pub(super) struct Window {
    /// The window's ends on the run's clock.
    pub start: i64,
    pub end: i64,
    /// How many processes are paused, and since when any has been.
    paused: u32,
    paused_since: i64,
    skipped: i64,
    /// Damage, dropped events or the size limit take a real part off its end.
    pub is_cut_short: bool,
}

impl Process {
    /// Its own part of the window, if nothing else limits that.
    pub fn span(&self) -> (i64, i64) {
        let start = self.initialized.unwrap_or(self.who.started_ns);
        (start, self.finalizing.unwrap_or(self.ended_ns).max(start))
    }

    /// For how much of a time, within the focus, it stood still.
    #[inline]
    pub fn suspended(&self, start: i64, end: i64, focus: &Focus) -> i64 {
        let later = &self.suspensions[self.suspensions.partition_point(|&(_, until)| until <= start)..];
        let within = later.iter().take_while(|&&(since, _)| since < end);
        within.map(|&(since, until)| focus.overlap(since.max(start), until.min(end))).sum()
    }

    /// When the rest of its span is unknown, or is no longer the program at work.
    fn horizon(&self) -> Option<i64> {
        match self.finalizing {
            Some(ns) => self.stop.filter(|&stop| stop < ns),
            None if self.who.is_rank => {
                let end = (!self.who.state.is_done_with_mpi()).then_some(self.ended_ns);
                [self.stop, self.stuck_since, end].into_iter().flatten().min()
            }
            None => self.stop,
        }
    }
}

impl Window {
    pub fn new(processes: &[Process], focus: &Focus) -> Self {
        let (mut start, mut end, mut horizon) = (i64::MAX, i64::MIN, i64::MAX);
        for process in processes.iter().filter(|process| !process.absent) {
            let span = process.span();
            (start, end) = (start.min(span.0), end.max(span.1));
            horizon = horizon.min(process.horizon().unwrap_or(i64::MAX));
        }
        let start = focus.clamp(start);
        let [wanted, end] = [end, end.min(horizon)].map(|ns| focus.clamp(ns).max(start));
        Self { start, end, is_cut_short: wanted - end > (wanted - start) / 10, paused: 0, paused_since: 0, skipped: 0 }
    }

    #[inline]
    pub fn reading(&self, ns: i64) -> i64 {
        let ns = if self.paused > 0 { ns.min(self.paused_since) } else { ns };
        (ns.clamp(self.start, self.end) - self.start - self.skipped).max(0)
    }

    #[cold]
    pub fn mark(&mut self, interval: &Interval) {
        let ns = interval.end.clamp(self.start, self.end);
        if interval.has(flag::PAUSES) {
            self.paused += 1;
            if self.paused == 1 {
                self.paused_since = ns;
            }
        } else {
            self.paused = self.paused.saturating_sub(1);
            if self.paused == 0 {
                self.skipped += (ns - self.paused_since).max(0);
            }
        }
    }

    pub fn length(&self) -> i64 {
        self.reading(i64::MAX)
    }
}
