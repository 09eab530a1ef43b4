//! Says where a metric of the whole run grew.

use std::collections::BTreeMap;

use ranktrace_model::Function;

use crate::calls::{self, is_lock};
use crate::metric::Metric;
use crate::program::{KEPT_SHARE, Program};
use crate::tolerance::ProgramPair;
use crate::value::{Amount, Value};
use crate::verdict::Growth;

/// What grew most, of the things that add up to the metric.
pub(super) fn of(pair: &ProgramPair, metric: Metric) -> Vec<Growth> {
    let place = |table: fn(&Program) -> &BTreeMap<String, Amount>, name: fn(&str) -> Growth| {
        let before = |key| table(pair.before).get(key).map_or(0.0, |seconds| seconds.0);
        most(table(pair.after).iter().map(|(key, after)| Growth { before: before(key), after: after.0, ..name(key) }))
    };
    let function = || place(|side| &side.hotspots, |name| Growth { function: Some(name.into()), ..Growth::NONE });
    let region = || place(|side| &side.regions, |name| Growth { region: Some(name.into()), ..Growth::NONE });
    let call = |metric: Metric, counts: &dyn Fn(Function, Value) -> bool| {
        let rows = calls::paired(&pair.before.calls, &pair.after.calls);
        most(rows.iter().filter(|(_, new)| counts(new.function, new.bytes)).map(|(old, new)| Growth {
            metric,
            function: Some(new.function.name().to_owned()),
            path: Some(new.path.clone()),
            before: old.get(metric).mean,
            after: new.get(metric).mean,
            region: None,
        }))
    };
    let in_mpi = || call(Metric::Seconds, &|function, _| calls::is_mpi_work(function));
    let sends = |metric| call(metric, &|function, bytes| calls::sends(function) && !bytes.is_zero());
    let causes = match metric {
        Metric::RunSeconds => [most(region().into_iter().chain(in_mpi())), None],
        Metric::MpiShare => [in_mpi(), None],
        Metric::LockShare => [call(Metric::Seconds, &|function, _| is_lock(function)), None],
        Metric::BlockedSeconds => [region(), None],
        Metric::MaxRssBytes | Metric::StartupSeconds => [None, None],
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
