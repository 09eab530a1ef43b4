//! Keeps the totals of the time in which `MPI_Pcontrol` has recording switched on apart from the rest.

use ranktrace_model::{Totals, WhileOn};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Switch {
    /// While it is off: the time up to which that has been counted.
    off_since: Option<i64>,
    off_ns: u64,
    /// The calls of the part that the log's own totals are not counting now. `None` if it was never off.
    other: Option<Totals>,
}

impl Switch {
    pub fn is_off(&self) -> bool {
        self.off_since.is_some()
    }

    pub fn set(&mut self, ns: i64, is_on: bool, totals: &mut Totals) {
        if is_on == self.is_off() {
            self.settle(ns);
            self.off_since = (!is_on).then_some(ns);
            totals.swap_calls(self.other.get_or_insert_default());
        }
    }

    /// Counts the time up to `now`.
    pub fn settle(&mut self, now: i64) {
        if let Some(since) = self.off_since.as_mut().filter(|since| **since < now) {
            self.off_ns = self.off_ns.saturating_add(now.abs_diff(std::mem::replace(since, now)));
        }
    }

    /// The totals of the whole run, and those of the part that was on unless that is all of it.
    pub fn totals(&self, own: &Totals) -> (Totals, Option<WhileOn>) {
        let mut whole = own.clone();
        let on = self.other.as_ref().map(|other| {
            whole.add_calls(other);
            WhileOn { totals: if self.is_off() { other } else { own }.clone(), off_ns: self.off_ns }
        });
        (whole, on)
    }
}
