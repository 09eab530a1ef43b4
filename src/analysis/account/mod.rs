//! The time account: what each thread was doing, where, and when. It is empty for MPE's files and for format 1.

pub mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::Stacks;
use ranktrace_model::account::ThreadState;
use ranktrace_symbols::{Binaries, CallPath, Frame, Symbols};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::account_sums::{Activity, DORMANT_SHARE, ThreadSums, WORKING_SHARE};
use crate::place::named_stack;
use crate::process::ProcessProfile;
use crate::sums::sum_by_key;

/// Each table is by rank, and then by process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub time: Vec<TimeRow>,
    /// Within a process, by falling time.
    pub stacks: Vec<StackRow>,
    pub intervals: Vec<IntervalRow>,
    /// How many cores the processes may run on, if all have said.
    pub cores: Option<usize>,
    /// The mean time that the rows of `time` and `stacks` leave out of each process.
    pub left_out_seconds: f64,
}

/// One thread's time in one state.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimeRow {
    pub rank: u32,
    pub pid: u32,
    /// `None` for the sum of the threads that came too late to get rows of their own.
    pub thread: Option<u32>,
    pub name: Option<Arc<str>>,
    pub state: ThreadState,
    pub seconds: f64,
    /// False for a rank's children, and for a thread other than the first that hardly ever runs. Sums leave those out.
    #[serde(skip)]
    pub is_working: bool,
}

/// One process's time in one state and stack.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackRow {
    pub rank: u32,
    pub pid: u32,
    pub state: ThreadState,
    /// It starts with the function of the recorded call, if the time is in one. It is empty if nothing tells where.
    pub path: CallPath,
    pub seconds: f64,
    /// Whether the path reaches its thread's first frame.
    pub whole: bool,
    /// Whether some of the path is inferred, and was not seen at the moment of the sample.
    pub inferred: bool,
    /// The part of `seconds` that is of [working](TimeRow::is_working) threads.
    #[serde(skip)]
    pub working_seconds: f64,
    /// The part of `seconds` in which a thread was on a core.
    #[serde(skip)]
    pub on_core_seconds: f64,
    /// The part that is the work of a thread outside the parallel regions that it begins. Without regions, it is what
    /// one thread works here beyond all the others together, unless another must have worked meanwhile. The next is
    /// the work before the process's first call or thread.
    #[serde(skip)]
    pub serial_seconds: f64,
    #[serde(skip)]
    pub startup_seconds: f64,
    #[serde(skip)]
    pub is_recorded_call: bool,
}

/// All threads of one process, in one interval.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IntervalRow {
    pub rank: u32,
    pub pid: u32,
    /// On the run's clock. They are negative before the run's first call.
    pub from_seconds: f64,
    pub to_seconds: f64,
    pub seconds: BTreeMap<ThreadState, f64>,
    pub rss_bytes: Option<u64>,
    /// These two are 0 if they are not known.
    #[serde(skip)]
    pub private_bytes: u64,
    #[serde(skip)]
    pub mapped_bytes: u64,
}

impl ThreadSums {
    /// A thread that mostly sleeps still works if even the busiest one runs little more, as in a pool that waits for a
    /// network.
    fn is_working(&self, thread: Option<u32>, busiest_seconds: f64) -> bool {
        let least = (DORMANT_SHARE * self.seconds.values().sum::<f64>()).min(WORKING_SHARE * busiest_seconds);
        thread == Some(0) || self.on_core_seconds >= least
    }
}

impl Activity {
    /// Its stack by names, innermost first.
    pub fn path(&self, stacks: &Stacks, binaries: &Binaries, symbols: &mut Symbols) -> CallPath {
        named_stack(self.call, self.stack, stacks, binaries, symbols)
    }
}

impl Account {
    /// The share of the computation that has no stack.
    pub fn unsampled_share(&self) -> f64 {
        let rows = self.stacks.iter().filter(|row| row.state == ThreadState::Computing);
        let unplaced: f64 = rows.clone().filter(|row| row.path.is_empty()).map(|row| row.seconds).sum();
        unplaced / rows.map(|row| row.seconds).sum::<f64>().max(f64::MIN_POSITIVE)
    }

    /// The caller owes the processes in the order of their ranks.
    pub(crate) fn of(profiles: &[&ProcessProfile], symbols: &mut Symbols) -> Self {
        let mut account = Self::default();
        profiles.iter().for_each(|profile| account.add(profile, &profile.account.threads, symbols));
        let cpus = profiles.iter().filter(|profile| !profile.is_child).map(|profile| {
            let cpus = &profile.usage.as_ref().filter(|usage| !usage.cpus.is_empty())?.cpus;
            Some(cpus.iter().map(|cpu| (&profile.who.host, cpu)))
        });
        account.cores =
            cpus.collect::<Option<Vec<_>>>().map(|all| all.into_iter().flatten().collect::<BTreeSet<_>>().len());
        account
    }

    pub(crate) fn add(
        &mut self,
        profile: &ProcessProfile,
        threads: &BTreeMap<Option<u32>, ThreadSums>,
        symbols: &mut Symbols,
    ) {
        let (rank, pid, binaries) = (profile.who.rank, profile.who.pid.unwrap_or(0), symbols.binaries(&profile.stacks));
        let (mut by_activity, mut has_regions) = (FxHashMap::<Activity, [f64; 5]>::default(), false);
        let busiest_seconds = threads.values().map(|sums| sums.on_core_seconds).fold(0.0, f64::max);
        for (&thread, sums) in threads {
            let (name, is_working) =
                (sums.name.as_deref().map(Arc::from), sums.is_working(thread, busiest_seconds) && !profile.is_child);
            let states = sum_by_key(sums.seconds.iter().map(|(activity, &seconds)| (activity.state, seconds)));
            let row = |(state, seconds)| TimeRow { rank, pid, thread, name: name.clone(), state, seconds, is_working };
            self.time.extend(states.into_iter().map(row));
            let is_master = sums.begins_regions();
            has_regions |= is_master;
            for (&activity, &seconds) in &sums.seconds {
                let [all, working, on_core, serial, startup] = by_activity.entry(activity).or_default();
                *serial += if is_master && activity.is_work() && !activity.is_parallel { seconds } else { 0.0 };
                *startup += sums.startup.get(&activity).unwrap_or(&0.0);
                (*all, *working) = (*all + seconds, *working + if is_working { seconds } else { 0.0 });
                *on_core += sums.on_core.get(&activity).unwrap_or(&0.0);
            }
        }
        for sums in threads.values().filter(|_| !has_regions) {
            for (activity, seconds) in sums.seconds.iter().filter(|(activity, _)| activity.is_work()) {
                if let Some([all, _, _, serial, _]) = by_activity.get_mut(activity) {
                    let alone = seconds - sums.overlapped.get(activity).unwrap_or(&0.0);
                    *serial += (2.0 * seconds - *all).min(alone).max(0.0);
                }
            }
        }
        // Stacks differ by address, but those on the same lines make one row.
        let mut by_path = BTreeMap::<_, [f64; 5]>::new();
        for (activity, parts) in by_activity {
            let path = activity.path(&profile.stacks, &binaries, symbols);
            let sums =
                by_path.entry((activity.state, path, activity.is_inferred, activity.call.is_some())).or_default();
            *sums = std::array::from_fn(|at| sums[at] + parts[at]);
        }
        let rows = by_path.into_iter().map(|((state, path, inferred, is_recorded_call), sums)| {
            let [seconds, working_seconds, on_core_seconds, serial_seconds, startup_seconds] = sums;
            let whole = path.last().is_some_and(|frame| &*frame.name != Frame::MISSING);
            StackRow {
                rank,
                pid,
                state,
                path,
                seconds,
                whole,
                inferred,
                working_seconds,
                on_core_seconds,
                serial_seconds,
                startup_seconds,
                is_recorded_call,
            }
        });
        self.stacks.extend(rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)));
        self.intervals.extend(profile.account.intervals.iter().map(|sums| {
            let [from_seconds, to_seconds] = sums.bounds_ns.map(|ns| ns as f64 / 1e9);
            let (seconds, rss_bytes) = (sums.seconds.clone(), Some(sums.rss_bytes).filter(|&bytes| bytes > 0));
            IntervalRow {
                rank,
                pid,
                from_seconds,
                to_seconds,
                seconds,
                rss_bytes,
                private_bytes: sums.private_bytes,
                mapped_bytes: sums.mapped_bytes,
            }
        }));
    }

    /// The time of the working threads in each state.
    pub fn by_state(&self) -> BTreeMap<ThreadState, f64> {
        sum_by_key(self.time.iter().filter(|row| row.is_working).map(|row| (row.state, row.seconds)))
    }

    /// The time from the first interval's start to the last one's end, less what is left out.
    pub fn seconds(&self) -> f64 {
        let bounds = self.intervals.iter().flat_map(|row| [row.from_seconds, row.to_seconds]);
        bounds.minmax().into_option().map_or(0.0, |(first, last)| last - first - self.left_out_seconds)
    }

    /// The mean number of cores that ran the program's own code, or the kernel's on its behalf.
    pub fn cores_in_use(&self) -> f64 {
        let working = self.time.iter().filter(|row| matches!(row.state, ThreadState::Computing | ThreadState::System));
        working.map(|row| row.seconds).sum::<f64>() / self.seconds().max(f64::MIN_POSITIVE)
    }
}
