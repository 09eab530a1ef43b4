//! Judges two builds from runs that are made in turn on one machine, and says when there are enough.

use crate::baseline::Baseline;
use crate::check::check_against;
use crate::gather::TraceRuns;
use crate::rules::Rules;
use crate::verdict::{CheckResult, Verdict};

/// The runs so far. The nth of a program on one side was made right before or after the nth on the other.
pub struct Pairs {
    pub old: TraceRuns,
    pub new: TraceRuns,
    /// The numbers of pairs at which the runs are judged. Each look is a chance of a false alarm, so they are few.
    looks: Vec<u32>,
    count: u32,
}

impl Pairs {
    pub fn up_to(most: u32) -> Self {
        let early = std::iter::successors(Some(3u32), |&pairs| pairs.checked_add(pairs.div_ceil(3)));
        let looks = early.take_while(|&pairs| pairs < most).chain([most]).collect();
        Self { old: TraceRuns::default(), new: TraceRuns::default(), looks, count: 0 }
    }

    pub fn add(&mut self, old: TraceRuns, new: TraceRuns) {
        self.old.append(old);
        self.new.append(new);
        self.count += 1;
    }

    /// The verdict, if it is clear or `is_last` says that no more runs will come.
    pub fn verdict(&self, rules: &Rules, is_last: bool) -> Option<CheckResult> {
        let is_last = is_last || self.looks.last() <= Some(&self.count);
        let is_flawed = self.old.first_error().is_some() || self.new.first_error().is_some();
        if !is_last && !is_flawed && !self.looks.contains(&self.count) {
            return None;
        }
        let mut rules = rules.clone();
        rules.noise.false_alarms.0 /= self.looks.len() as f64;
        let mut result = check_against(&Baseline::learn(&self.old), Some(&self.old), &self.new, &rules);
        if let Some((_, error)) = self.old.first_error() {
            result.errors.push(error.clone());
            result.verdict = Verdict::Error;
        }
        (is_last || result.verdict != Verdict::Inconclusive).then_some(result)
    }
}
