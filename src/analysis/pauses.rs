//! Sums the pauses of one process's timeline by their reasons, within the focus.

use std::collections::BTreeMap;

use ranktrace_model::Skip;
use ranktrace_trace::Focus;

/// `None` for a pause that the program or a stalled file system has caused.
pub(crate) type Reason = Option<Skip>;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PauseSum {
    /// When the first pause began, on the run's clock.
    pub first_ns: i64,
    pub ns: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Pauses {
    open: Option<(i64, Reason)>,
    sums: BTreeMap<Reason, PauseSum>,
}

impl Pauses {
    /// From the time `ns` on, the timeline is paused for this reason, or with `None` is not paused.
    pub fn change(&mut self, ns: i64, next: Option<Reason>, focus: &Focus) {
        let Some((since, reason)) = std::mem::replace(&mut self.open, next.map(|reason| (ns, reason))) else { return };
        let length = focus.overlap(since, ns) as u64;
        if length > 0 || reason == Some(Skip::Damaged) {
            let sum = self.sums.entry(reason).or_insert(PauseSum { first_ns: focus.clamp(since), ns: 0 });
            sum.ns = sum.ns.saturating_add(length);
        }
    }

    /// The sums, if the process ends at this time.
    pub fn until(&self, end_ns: i64, focus: &Focus) -> BTreeMap<Reason, PauseSum> {
        let mut ended = self.clone();
        ended.change(end_ns, None, focus);
        ended.sums
    }
}
