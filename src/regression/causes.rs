//! Says where a figure of the whole run grew.

use std::collections::BTreeMap;

use super::calls;
use super::check::Cause;
use super::figure::Figure;
use super::figures::Pair;
use super::measure::is_lock;
use super::program::{KEPT_SHARE, Program};
use super::value::{Amount, Value};

impl Pair<'_> {
    /// What grew most, of the things that add up to the figure.
    pub fn causes(&self, figure: Figure) -> Vec<Cause> {
        let place = |table: fn(&Program) -> &BTreeMap<String, Amount>, name: fn(&str) -> Cause| {
            let before = |key| table(self.before).get(key).map_or(0.0, |seconds| seconds.0);
            most(table(self.after).iter().map(|(key, after)| Cause {
                before: before(key),
                after: after.0,
                ..name(key)
            }))
        };
        let function = || place(|side| &side.hotspots, |name| Cause { function: Some(name.into()), ..Cause::NONE });
        let region = || place(|side| &side.regions, |name| Cause { region: Some(name.into()), ..Cause::NONE });
        let call = |figure: Figure, counts: &dyn Fn(&str, Value) -> bool| {
            let rows = calls::paired(self.before, self.after);
            most(rows.iter().filter(|(_, new)| counts(&new.function, new.bytes)).map(|(old, new)| Cause {
                figure,
                function: Some(new.function.clone()),
                path: Some(new.path.clone()),
                before: old.get(figure).mean,
                after: new.get(figure).mean,
                region: None,
            }))
        };
        let in_mpi = || call(Figure::Seconds, &|function, _| calls::is_mpi_work(function));
        let sends = |figure| call(figure, &|function, bytes| calls::sends(function) && !bytes.is_zero());
        let causes = match figure {
            Figure::RunSeconds => [most(region().into_iter().chain(in_mpi())), None],
            Figure::MpiShare => [in_mpi(), None],
            Figure::LockShare => [call(Figure::Seconds, &|function, _| is_lock(function)), None],
            Figure::BlockedSeconds => [region(), None],
            Figure::MaxRssBytes | Figure::StartupSeconds => [None, None],
            Figure::Messages | Figure::MessagePairs => [sends(Figure::Count), None],
            Figure::MessageBytes | Figure::BusiestSenderBytes => [sends(Figure::Bytes), None],
            _ => [function(), region()],
        };
        // A baseline leaves out smaller times, so their growth is not known.
        let is_real = |cause: &Cause| cause.figure != Figure::Seconds || cause.after >= KEPT_SHARE * self.seconds();
        causes.into_iter().flatten().filter(is_real).collect()
    }
}

fn most(causes: impl Iterator<Item = Cause>) -> Option<Cause> {
    let rise = |cause: &Cause| cause.after - cause.before;
    causes.filter(|cause| rise(cause) > 0.0).max_by(|a, b| rise(a).total_cmp(&rise(b)))
}
