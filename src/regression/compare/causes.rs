//! Says where a metric of the whole run grew.

use std::collections::BTreeMap;

use crate::calls::{self, PathRow, is_lock};
use crate::metric::Metric;
use crate::program::{KEPT_SHARE, Program};
use crate::tolerance::ProgramPair;
use crate::value::Amount;
use crate::verdict::Growth;

/// Returns what grew most, among the things that add up to the metric.
pub(super) fn of(pair: &ProgramPair, metric: Metric) -> Vec<Growth> {
    let place = |table: fn(&Program) -> &BTreeMap<String, Amount>, name: fn(&str) -> Growth| {
        let before = |key| table(pair.before).get(key).map_or(0.0, |seconds| seconds.0);
        most(table(pair.after).iter().map(|(key, after)| Growth { before: before(key), after: after.0, ..name(key) }))
    };
    let function = || place(|side| &side.hotspots, |name| Growth { function: Some(name.into()), ..Growth::default() });
    let region = || place(|side| &side.regions, |name| Growth { region: Some(name.into()), ..Growth::default() });
    let call = |metric: Metric, adds_to_it: fn(&PathRow) -> bool| {
        most(pair.paths.iter().filter(|(_, new)| adds_to_it(new)).map(|(old, new)| {
            let (function, path) = (Some(new.function.name().to_owned()), Some(new.path.clone()));
            Growth { metric, function, path, region: None, before: old.get(metric).mean, after: new.get(metric).mean }
        }))
    };
    let in_mpi = || call(Metric::Seconds, |row| calls::is_mpi_work(row.function));
    let sends = |metric| call(metric, |row| calls::sends(row.function) && !row.bytes.is_zero());
    let causes = match metric {
        Metric::RunSeconds => [most(region().into_iter().chain(in_mpi())), None],
        Metric::MpiShare => [in_mpi(), None],
        Metric::LockShare => [call(Metric::Seconds, |row| is_lock(row.function)), None],
        Metric::BlockedSeconds => [region(), None],
        Metric::StartupSeconds | Metric::OpenMpSeconds => [None, None],
        Metric::MaxRssBytes
        | Metric::FileBytesRead
        | Metric::FileBytesWritten
        | Metric::FileOperations
        | Metric::IoSeconds => {
            let [old, new] = [pair.before, pair.after].map(|side| side.origins.get(&metric));
            let before = |name| old.and_then(|old| old.get(name)).map_or(0.0, |amount: &Amount| amount.0);
            let growths = new.into_iter().flatten().map(|(name, after)| Growth {
                metric,
                function: Some(name.clone()),
                before: before(name),
                after: after.0,
                ..Growth::default()
            });
            [most(growths), None]
        }
        Metric::Messages | Metric::MessagePairs => [sends(Metric::Count), None],
        Metric::MessageBytes | Metric::BusiestSenderBytes => [sends(Metric::Bytes), None],
        _ => [function(), region()],
    };
    // A baseline leaves out smaller times, so their growth is not known.
    let is_real = |cause: &Growth| cause.metric != Metric::Seconds || cause.after >= KEPT_SHARE * pair.seconds();
    causes.into_iter().flatten().filter(is_real).collect()
}

fn most(causes: impl Iterator<Item = Growth>) -> Option<Growth> {
    let rise = |cause: &Growth| cause.after - cause.before;
    causes.filter(|cause| rise(cause) > 0.0).max_by(|a, b| rise(a).total_cmp(&rise(b)))
}
