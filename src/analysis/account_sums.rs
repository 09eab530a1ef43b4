//! Sums one process's intervals of the time account, within the range of time that was asked for.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::account::{Interval, Sampled, StackTime, ThreadState, ThreadTime};
use ranktrace_model::function::Shape;
use ranktrace_model::{Function, Role, Site, StackId, seconds};
use ranktrace_trace::{Focus, Participant};
use rustc_hash::FxHashMap;
use strum::VariantArray;

use crate::sums::largest;

/// A thread that is on a core for less than this share of its life only waits for work that never comes.
pub const DORMANT_SHARE: f64 = 0.01;
/// A thread has a real part in the work if it runs for this share of the busiest thread's time.
pub const WORKING_SHARE: f64 = 0.1;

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
    /// Whether it is time outside calls in which the program had recording switched off.
    pub is_off: bool,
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
    /// The part of the work that another thread's work in the same interval must have overlapped.
    pub overlapped: FxHashMap<Activity, f64>,
}

/// The part of an interval that lies in the range, on the run's clock.
pub struct IntervalSums {
    pub bounds_ns: [i64; 2],
    pub seconds: BTreeMap<ThreadState, f64>,
    pub rss_bytes: u64,
    pub private_bytes: u64,
    pub mapped_bytes: u64,
    pub load: Load,
}

/// What a process's threads did for some time, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// By state, without the threads that hardly ran.
    pub states: [f64; ThreadState::VARIANTS.len()],
    /// All threads' time in MPI calls, other than those that start and end MPI.
    pub in_mpi: f64,
    /// The time outside MPI of the thread that is in MPI most, and the part of that in which it had no core.
    pub outside: f64,
    pub no_core: f64,
}

impl Load {
    pub(crate) fn add(&mut self, other: &Self, share: f64) {
        self.states.iter_mut().zip(other.states).for_each(|(own, seconds)| *own += share * seconds);
        self.in_mpi += share * other.in_mpi;
        self.outside += share * other.outside;
        self.no_core += share * other.no_core;
    }

    fn of_thread(activities: &[(Activity, [f64; 2])], is_first: bool, is_lead: bool) -> Self {
        let mut load = Self::default();
        for &(Activity { state, call, .. }, [seconds, _]) in activities {
            load.states[state as usize] += seconds;
            match call.filter(|call| call.is_mpi()) {
                Some(call) if call.role() != Role::Setup => load.in_mpi += seconds,
                None if is_lead => load.outside += seconds,
                _ => {}
            }
        }
        load.no_core = if is_lead { load.states[ThreadState::NoCore as usize] } else { 0.0 };
        let on_core: f64 = activities.iter().map(|(_, [_, on_core])| on_core).sum();
        let is_working = is_first || is_lead || on_core >= DORMANT_SHARE * load.states.iter().sum::<f64>();
        if is_working { load } else { Self { in_mpi: load.in_mpi, ..Self::default() } }
    }
}

#[derive(Default)]
pub struct AccountSums {
    pub threads: BTreeMap<Option<u32>, ThreadSums>,
    pub intervals: Vec<IntervalSums>,
    /// The samples of page faults.
    pub faults: FxHashMap<StackId, f64>,
    /// About when `MPI_Init` returned and when `MPI_Finalize` was entered, on the run's clock.
    pub initialized_ns: Option<i64>,
    pub finalizing_ns: Option<i64>,
    /// The seconds in MPI so far of each thread that has any.
    in_mpi: BTreeMap<Option<u32>, f64>,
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
    let outside = |Sampled { state, stack, is_inferred, is_parallel, is_off, .. }| Activity {
        state,
        call: None,
        stack,
        is_inferred,
        is_parallel,
        is_off,
    };
    let calls = time.calls.iter().map(|call| {
        let activity = sites.get(call.site.0 as usize).map(|&Site { call, stack, .. }| Activity {
            state: ThreadState::in_call(call),
            call: Some(call),
            stack,
            is_inferred: false,
            is_parallel: false,
            is_off: false,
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

/// For each thread, the least share of its work that it did beside another thread, in an interval of this `length`.
fn overlapped_shares(by_thread: &[Vec<(Activity, [f64; 2])>], length: f64) -> Vec<f64> {
    let work = |own: &Vec<(Activity, [f64; 2])>| own.iter().filter(|it| it.0.is_work()).map(|it| it.1[0]).sum::<f64>();
    let work = by_thread.iter().map(work).collect_vec();
    let most = work.iter().copied().k_largest_by(2, f64::total_cmp).collect_tuple();
    let (most, next) = most.unwrap_or_default();
    let share = |own: f64| (own + if own == most { next } else { most } - length) / own.max(f64::MIN_POSITIVE);
    work.into_iter().map(|own| share(own).clamp(0.0, 1.0)).collect()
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
    /// Notes an interval's MPI calls. Returns the thread that has been in MPI longest so far, or else the first.
    fn follow_mpi(&mut self, interval: &Interval, [from, to]: [i64; 2], sites: &[Site]) -> Option<u32> {
        for (thread, time) in interval.threads.iter().flat_map(|it| it.calls.iter().map(|time| (it.thread, time))) {
            let Some(site) = sites.get(time.site.0 as usize).filter(|site| site.call.is_mpi()) else { continue };
            *self.in_mpi.entry(thread).or_default() += seconds(time.ns);
            match site.call.spec().shape {
                Shape::Init => self.initialized_ns = Some(from.saturating_add_unsigned(time.ns).min(to)),
                Shape::Finalize => _ = self.finalizing_ns.get_or_insert(to.saturating_sub_unsigned(time.ns)),
                _ => {}
            }
        }
        largest(self.in_mpi.iter().map(|(&thread, &seconds)| (thread, seconds))).map_or(Some(0), |(thread, _)| thread)
    }

    pub(crate) fn has_one_mpi_thread(&self) -> bool {
        self.in_mpi.len() == 1
    }

    /// The ends of the time that it covers.
    pub(crate) fn bounds_ns(&self) -> Option<[i64; 2]> {
        Some([self.intervals.first()?.bounds_ns[0], self.intervals.last()?.bounds_ns[1]])
    }

    /// An interval that lies partly between the two times counts with that share.
    pub(crate) fn load(&self, [from, to]: [i64; 2]) -> Load {
        let later = &self.intervals[self.intervals.partition_point(|it| it.bounds_ns[1] <= from)..];
        later.iter().take_while(|it| it.bounds_ns[0] < to).fold(Load::default(), |mut sum, interval| {
            let [start, end] = interval.bounds_ns;
            let overlap = end.min(to).saturating_sub(start.max(from)).max(0);
            sum.add(&interval.load, overlap as f64 / end.abs_diff(start).max(1) as f64);
            sum
        })
    }

    /// The threads' sums, of which each activity keeps the share that it is given.
    pub(crate) fn threads_with(&self, share: impl Fn(&Activity) -> f64) -> BTreeMap<Option<u32>, ThreadSums> {
        let scaled = |times: &FxHashMap<Activity, f64>| -> FxHashMap<_, _> {
            times.iter().map(|(it, seconds)| (*it, share(it) * seconds)).filter(|(_, seconds)| *seconds > 0.0).collect()
        };
        let threads = self.threads.iter().map(|(&thread, sums)| {
            let [seconds, on_core, startup, overlapped] =
                [&sums.seconds, &sums.on_core, &sums.startup, &sums.overlapped].map(scaled);
            let on_core_seconds = on_core.values().sum();
            (thread, ThreadSums { name: sums.name.clone(), seconds, on_core_seconds, on_core, startup, overlapped })
        });
        threads.collect()
    }

    /// An interval that lies partly in the focus counts with that share of all its times.
    pub fn add(&mut self, interval: &Interval, who: &Participant, sites: &[Site], focus: &Focus) {
        let [from, to] = bounds_ns(interval, who);
        let share = focus.overlap(from, to) as f64 / to.saturating_sub(from).max(1) as f64;
        let early =
            focus.overlap(from, to.min(who.started_ns).max(from)) as f64 / to.saturating_sub(from).max(1) as f64;
        let (mut by_state, mut load) = (BTreeMap::new(), Load::default());
        let lead = self.follow_mpi(interval, [from.max(who.started_ns), to], sites);
        let by_thread: Vec<_> = interval.threads.iter().map(|time| activities(time, sites)).collect();
        let overlaps = overlapped_shares(&by_thread, seconds(to.abs_diff(from)));
        for ((time, activities), overlap) in interval.threads.iter().zip(by_thread).zip(overlaps) {
            load.add(&Load::of_thread(&activities, time.thread == Some(0), time.thread == lead), share);
            let sums = self.threads.entry(time.thread).or_default();
            sums.name = time.name.clone().or(sums.name.take());
            for (activity, [seconds, on_core]) in activities.into_iter().filter(|_| share > 0.0) {
                *sums.seconds.entry(activity).or_default() += share * seconds;
                *by_state.entry(activity.state).or_default() += share * seconds;
                if early > 0.0 && activity.is_work() && !activity.is_parallel {
                    *sums.startup.entry(activity).or_default() += early * seconds;
                }
                if overlap > 0.0 && activity.is_work() && !activity.is_parallel {
                    *sums.overlapped.entry(activity).or_default() += share * overlap * seconds;
                }
                if on_core > 0.0 {
                    *sums.on_core.entry(activity).or_default() += share * on_core;
                    sums.on_core_seconds += share * on_core;
                }
            }
        }
        if share > 0.0 {
            let bounds_ns = [from, to].map(|ns| focus.clamp(ns));
            let &Interval { rss_bytes, private_bytes, mapped_bytes, .. } = interval;
            self.intervals.push(IntervalSums {
                bounds_ns,
                seconds: by_state,
                rss_bytes,
                private_bytes,
                mapped_bytes,
                load,
            });
            for &(stack, samples) in &interval.faults {
                *self.faults.entry(stack).or_default() += share * f64::from(samples);
            }
        }
    }
}
