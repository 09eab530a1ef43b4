//! Reads a run into a report, with the reader that its files need.

use ranktrace_trace::{Focus, Progress, Run};

use crate::observer::Observer;
use crate::report::Report;
use crate::{mpe, profile};

impl Report {
    /// Reads a run. A damaged file is read up to the damage, and a warning says where that is.
    pub fn of(run: &Run, progress: &dyn Progress) -> Self {
        Self::of_part(run, &Focus::default(), progress, &mut ())
    }

    /// All ranks are read whatever the focus, since the causes of its waits may lie outside it.
    pub fn of_part(run: &Run, focus: &Focus, progress: &dyn Progress, observer: &mut dyn Observer) -> Self {
        match run.is_mpe() {
            true => mpe::report(run, focus, progress, Some(observer)),
            false => profile::report(&run.aligned(progress), focus, progress, Some(observer)),
        }
    }

    /// Reads only the totals, in one pass. Messages are not matched, so only `pairs` and `sizes` of `messages` mean
    /// anything, and there are no waits or findings.
    pub fn totals(run: &Run, progress: &dyn Progress) -> Self {
        let read = if run.is_mpe() { mpe::report } else { profile::report };
        read(run, &Focus::default(), progress, None)
    }
}
