//! The time over which ranks can be compared: from the end of `MPI_Init` to the start of `MPI_Finalize`, within the
//! range asked for, and only while the timelines of all ranks that have one are running. Where they are skipped, it
//! is [estimated](super::scale).

use itertools::Itertools;
use ranktrace_model::Skip;
use ranktrace_trace::Focus;

use super::intervals::{Interval, Process, flag};
use super::scale::{Hole, Holes, Scale};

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
    /// The timelines were asked to cover only a part of the run.
    pub is_chosen: bool,
    pub holes: Holes,
    pub scale: Scale,
    /// The reading of `scale` at the start.
    origin: i64,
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
        let skips = processes.iter().filter(|process| !process.absent).flat_map(|process| {
            process.skips.iter().map(|&([from, to], why)| ([from, to.min(process.ended_ns)], to == i64::MAX, why))
        });
        let (mut is_outside, all) = ([false; 2], [start, end]);
        for ([from, to], is_last, _) in skips.clone().filter(|&(.., why)| why == Skip::OutsideRange) {
            (start, end) = if is_last { (start, end.min(from)) } else { (start.max(to), end) };
            is_outside[usize::from(is_last)] = true;
        }
        let is_chosen = [start, end].map(|ns| focus.clamp(ns)) != all.map(|ns| focus.clamp(ns));
        let left_out = [is_outside[0].then_some([0, start]), is_outside[1].then_some([end.max(start), i64::MAX])];
        let start = focus.clamp(start);
        let [wanted, mut end] = [end, end.min(horizon)].map(|ns| focus.clamp(ns).max(start));
        let holes = skips.map(|(bounds, ..)| bounds.map(|ns| ns.clamp(start, end))).filter(|[from, to]| from < to);
        let holes = holes.sorted().coalesce(|a, b| if b[0] <= a[1] { Ok([a[0], a[1].max(b[1])]) } else { Err((a, b)) });
        let mut holes = holes.collect_vec();
        // Too much may have changed since the last window.
        if let Some([from, _]) = holes.pop_if(|&mut [from, to]| to == end && to - from > (end - start) / 3) {
            end = from;
        }
        let [before, after] = left_out.map(|bounds| bounds.map(Hole::left_out));
        let holes = Holes::new(before.into_iter().chain(Hole::with_stand_ins(&holes, [start, end])).chain(after));
        let (scale, is_cut_short) = (holes.scale(), wanted - end > (wanted - start) / 10);
        let origin = scale.at(start);
        Self { start, end, is_cut_short, is_chosen, holes, scale, origin, paused: 0, paused_since: 0, skipped: 0 }
    }

    #[inline]
    pub fn reading(&self, ns: i64) -> i64 {
        let ns = if self.paused > 0 { ns.min(self.paused_since) } else { ns };
        (self.scale.at(ns.clamp(self.start, self.end)) - self.origin - self.skipped).max(0)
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
                self.skipped += self.scale.between(self.paused_since, ns);
            }
        }
    }

    pub fn length(&self) -> i64 {
        self.reading(i64::MAX)
    }
}
