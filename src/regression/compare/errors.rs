//! Finds the MPI errors that a baseline does not have.

use itertools::Itertools;

use crate::metric::Metric;
use crate::program::KnownError;
use crate::remark::Remark;
use crate::tolerance::ProgramPair;
use crate::verdict::{Comparison, Verdict};

pub(super) fn compare(pair: &ProgramPair, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let ignore = &pair.rules.ignore;
    let found = pair.after.errors.iter().flatten().filter(|_| !ignore.metrics.contains(&Metric::MpiErrors));
    let found = found.filter(|error| !error.path.iter().any(|frame| ignore.has_frame(frame))).collect_vec();
    let Some(known) = &pair.before.errors else {
        let kinds = found.iter().map(|error| error.kind.clone()).dedup().collect_vec();
        notes.extend((!kinds.is_empty()).then_some(Remark::ErrorsOnlyListed(kinds)));
        return Vec::new();
    };
    // An error that has moved to another path, as after a renaming, is not new.
    let is_new = |error: &&&KnownError| {
        let is_alike = |other: &&KnownError| (&other.kind, &other.function) == (&error.kind, &error.function);
        !known.contains(error) && found.iter().copied().filter(is_alike).count() > known.iter().filter(is_alike).count()
    };
    let comparison = |error: &&KnownError| Comparison {
        metric: Metric::MpiErrors,
        error: Some(error.kind.clone()),
        function: error.function.clone(),
        path: Some(error.path.clone()),
        verdict: Verdict::Regressed,
        before: Some(0.0),
        after: Some(1.0),
        limit: Some(0.0),
        exact: true,
        ..Comparison::default()
    };
    found.iter().filter(is_new).map(comparison).collect()
}
