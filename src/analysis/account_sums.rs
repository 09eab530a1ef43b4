//! Sums one process's intervals of the time account, within the range of time that was asked for.

use std::collections::BTreeMap;

use ranktrace_model::account::{Interval, Sampled, StackTime, ThreadState, ThreadTime};
use ranktrace_model::{Function, Site, StackId};
use ranktrace_trace::{Focus, Participant};
use rustc_hash::FxHashMap;

/// What a thread was doing, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    pub state: ThreadState,
    /// The function of the recorded call that it was in. `stack` is then that call's path.
    pub call: Option<Function>,
    pub stack: StackId,
    pub is_inferred: bool,
    /// Whether it is time on a core in a parallel region, outside calls.
    pub is_parallel: bool,
}

#[derive(Default)]
pub struct ThreadSums {
    pub name: Option<String>,
    pub seconds: FxHashMap<Activity, f64>,
    pub on_core_seconds: f64,
    /// The part of each activity's `seconds` in which the thread was on a core. It has no entry where that is 0.
    pub on_core: FxHashMap<Activity, f64>,
    /// The part of the work that came before the process's first call or thread.
    pub startup: FxHashMap<Activity, f64>,
}

/// The part of an interval that lies in the range, on the run's clock.
pub struct IntervalSums {
    pub bounds_ns: [i64; 2],
    pub seconds: BTreeMap<ThreadState, f64>,
    pub rss_bytes: u64,
}

#[derive(Default)]
pub struct AccountSums {
    pub threads: BTreeMap<Option<u32>, ThreadSums>,
    pub intervals: Vec<IntervalSums>,
}

/// An interval's ends on the run's clock.
pub fn bounds_ns(interval: &Interval, who: &Participant) -> [i64; 2] {
    [interval.from_ns, interval.to_ns]
        .map(|ns| ns.saturating_sub(who.monotonic_started_ns).saturating_add(who.started_ns))
}

/// A thread's activities in one interval, each with its seconds and the part of those on a core. `sites` are those of
/// its process.
///
/// No sample is taken of a thread that has no core. It mostly loses its core where it runs, so that time is shared out
/// among the stacks in which it ran.
pub fn activities(time: &ThreadTime, sites: &[Site]) -> Vec<(Activity, [f64; 2])> {
    let outside = |Sampled { state, stack, is_inferred, is_parallel, .. }| Activity {
        state,
        call: None,
        stack,
        is_inferred,
        is_parallel,
    };
    let calls = time.calls.iter().map(|call| {
        let activity = sites.get(call.site.0 as usize).map(|&Site { call, stack, .. }| Activity {
            state: ThreadState::in_call(call),
            call: Some(call),
            stack,
            is_inferred: false,
            is_parallel: false,
        });
        (activity.unwrap_or(outside(Sampled::nowhere(ThreadState::Unknown))), [call.ns as f64, call.on_core_ns as f64])
    });
    let sum = |rows: &[&StackTime]| rows.iter().map(|row| row.ns as f64).sum::<f64>();
    let running: Vec<_> = time.stacks.iter().filter(|row| row.sampled.is_on_core && row.ns > 0).collect();
    let (no_core, others): (Vec<_>, Vec<_>) =
        time.stacks.iter().partition(|row| row.sampled.state == ThreadState::NoCore && !running.is_empty());
    let part = sum(&no_core) / sum(&running).max(1.0);
    let no_core = running.iter().filter(|_| part > 0.0).map(|row| {
        let is_inferred = row.sampled.stack != StackId::default();
        (Activity { state: ThreadState::NoCore, is_inferred, ..outside(row.sampled) }, [part * row.ns as f64, 0.0])
    });
    let others = others.iter().map(|row| {
        let on_core_ns = if row.sampled.is_on_core { row.ns } else { 0 };
        (outside(row.sampled), [row.ns as f64, on_core_ns as f64])
    });
    calls.chain(others).chain(no_core).map(|(activity, ns)| (activity, ns.map(|ns| ns / 1e9))).collect()
}

impl Activity {
    /// Whether it is the program's own work on a core, or the kernel's on its behalf.
    pub(crate) fn is_work(&self) -> bool {
        self.call.is_none() && matches!(self.state, ThreadState::Computing | ThreadState::System)
    }
}

impl ThreadSums {
    pub(crate) fn sum(&self, is_counted: impl Fn(&Activity) -> bool) -> f64 {
        self.seconds.iter().filter(|(activity, _)| is_counted(activity)).fold(0.0, |sum, (_, seconds)| sum + seconds)
    }

    pub(crate) fn begins_regions(&self) -> bool {
        self.seconds.keys().any(|activity| activity.call == Some(Function::omp_fork))
    }
}

impl AccountSums {
    /// An interval that lies partly in the focus counts with that share of all its times.
    pub fn add(&mut self, interval: &Interval, who: &Participant, sites: &[Site], focus: &Focus) {
        let [from, to] = bounds_ns(interval, who);
        let share = focus.overlap(from, to) as f64 / to.saturating_sub(from).max(1) as f64;
        let early =
            focus.overlap(from, to.min(who.started_ns).max(from)) as f64 / to.saturating_sub(from).max(1) as f64;
        let mut by_state = BTreeMap::new();
        for time in &interval.threads {
            let sums = self.threads.entry(time.thread).or_default();
            sums.name = time.name.clone().or(sums.name.take());
            for (activity, [seconds, on_core]) in activities(time, sites).into_iter().filter(|_| share > 0.0) {
                *sums.seconds.entry(activity).or_default() += share * seconds;
                *by_state.entry(activity.state).or_default() += share * seconds;
                if early > 0.0 && activity.is_work() && !activity.is_parallel {
                    *sums.startup.entry(activity).or_default() += early * seconds;
                }
                if on_core > 0.0 {
                    *sums.on_core.entry(activity).or_default() += share * on_core;
                    sums.on_core_seconds += share * on_core;
                }
            }
        }
        if share > 0.0 {
            let bounds_ns = [from, to].map(|ns| focus.clamp(ns));
            self.intervals.push(IntervalSums { bounds_ns, seconds: by_state, rss_bytes: interval.rss_bytes });
        }
    }
}
