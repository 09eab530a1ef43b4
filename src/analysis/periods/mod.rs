//! How a run's behaviour changes over time. It comes from the time account, and so covers all of the run, whatever has
//! become of the timeline.

mod changes;

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use ranktrace_model::account::ThreadState::{self, Computing, Io, Mpi, NoCore, OpenMp, System};
use ranktrace_trace::Focus;
use serde::Serialize;
use strum::VariantArray;

use crate::account_sums::Load;
use crate::process::ProcessProfile;
use changes::Step;

/// The states by which periods are told apart. Threads may sleep in the others without being needed.
const TELLING_STATES: [ThreadState; 6] = [Computing, System, Mpi, OpenMp, Io, NoCore];
/// With more ranks, only the busiest of each group of neighbours is followed.
const MAX_GROUPS: usize = 256;
/// A run of a month has fewer intervals, unless something keeps cutting them short.
const MAX_STEPS: usize = 1024;

/// Both are in order, and empty if the trace has no time account.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// The intervals of the time account, with all ranks together.
    pub steps: Vec<Period>,
    /// The times in which the run behaves steadily, from the end of `MPI_Init` to the start of `MPI_Finalize`.
    pub periods: Vec<Period>,
    /// Whether each rank's time outside MPI is its work.
    pub(crate) shows_work: bool,
}

/// What all ranks did between two moments on the run's clock.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Period {
    pub from_seconds: f64,
    pub to_seconds: f64,
    /// Without the threads that hardly ran.
    pub seconds: BTreeMap<ThreadState, f64>,
    /// The mean rank's time outside MPI over the longest. `None` with fewer than two ranks.
    pub load_balance: Option<f64>,
    /// The rank that is outside MPI longest.
    pub busiest_rank: Option<u32>,
    /// By rank, or without MPI by process. It is empty for a step.
    #[serde(skip)]
    pub(crate) loads: Vec<(u32, Load)>,
}

impl Period {
    fn between(profiles: &[ProcessProfile], bounds: [i64; 2]) -> Self {
        let loads = profiles.iter().map(|profile| (profile.who.rank, profile.account.load(bounds))).collect_vec();
        let sums =
            ThreadState::VARIANTS.iter().map(|&it| (it, loads.iter().map(|(_, load)| load.states[it as usize]).sum()));
        let busiest = loads.iter().rev().max_by(|a, b| a.1.outside.total_cmp(&b.1.outside));
        let busiest = busiest.filter(|(_, load)| load.outside > 0.0 && loads.len() > 1 && profiles[0].who.is_rank);
        let mean = loads.iter().map(|(_, load)| load.outside).sum::<f64>() / loads.len() as f64;
        let [from_seconds, to_seconds] = bounds.map(|ns| ns as f64 / 1e9);
        Self {
            from_seconds,
            to_seconds,
            seconds: sums.filter(|&(_, seconds): &(_, f64)| seconds > 0.0).collect(),
            load_balance: busiest.map(|(_, load)| (mean / load.outside).min(1.0)),
            busiest_rank: busiest.map(|&(rank, _)| rank),
            loads,
        }
    }

    pub fn length(&self) -> f64 {
        self.to_seconds - self.from_seconds
    }

    /// The mean number of threads that each process has in this state.
    fn threads_in(&self, state: ThreadState) -> f64 {
        self.seconds.get(&state).unwrap_or(&0.0) / self.length() / self.loads.len() as f64
    }

    /// Its features are the threads in each telling state, and with MPI each rank's share of time at work.
    fn measure(&self, has_ranks: bool) -> Step {
        let ranks = if has_ranks { &self.loads[..] } else { &[] };
        let work = |(_, load): &(u32, Load)| (load.outside - load.no_core) / self.length();
        let size = self.loads.len().div_ceil(MAX_GROUPS);
        let groups = ranks.chunks(size).map(|group| group.iter().map(work).fold(0.0, f64::max));

        Step { length: self.length(), features: chain(TELLING_STATES.map(|it| self.threads_in(it)), groups).collect() }
    }
}

impl History {
    /// The profiles are those of the ranks, or without MPI of all processes.
    pub(crate) fn of(profiles: &[ProcessProfile], focus: &Focus) -> Self {
        let accounts = || profiles.iter().map(|profile| &profile.account);
        let ends = accounts().filter_map(|account| account.bounds_ns()).flatten().minmax().into_option();
        let Some((first, last)) = ends.filter(|(first, last)| first < last) else { return Self::default() };
        // All processes have about the same borders, as long as they live.
        let longest = accounts().max_by_key(|account| account.intervals.len()).map_or(&[][..], |it| &it.intervals);
        let borders = longest.iter().map(|it| it.bounds_ns[0]).step_by(longest.len().div_ceil(MAX_STEPS).max(1));
        let steps = |[start, end]: [i64; 2]| {
            let inner = borders.clone().filter(move |&ns| start < ns && ns < end);
            let spans = chain!([start], inner, [end]).sorted().dedup().tuple_windows();
            spans.map(|(from, to)| Period::between(profiles, [from, to])).filter(|step| step.length() > 0.0)
        };
        let start = accounts().filter_map(|it| it.initialized_ns).min().map_or(first, |ns| focus.clamp(ns).max(first));
        // Once a rank has died, the others no longer do what they were meant to.
        let died = profiles.iter().filter(|it| it.who.is_rank && it.account.finalizing_ns.is_none());
        let died = died.filter_map(|profile| Some(profile.account.bounds_ns()?[1])).min();
        let end = died.or(accounts().filter_map(|it| it.finalizing_ns).max()).unwrap_or(last);
        let end = focus.clamp(end).min(last).max(start);

        let mut measured = steps([start, end]).map(|step| step.measure(profiles[0].who.is_rank)).collect_vec();
        let threads =
            measured.iter().map(|step| step.features[..TELLING_STATES.len()].iter().sum()).fold(1.0, f64::max);
        for step in &mut measured {
            step.features[..TELLING_STATES.len()].iter_mut().for_each(|feature| *feature /= threads);
        }
        let changes = changes::find(&measured).into_iter().map(|seconds| start.saturating_add((seconds * 1e9) as i64));
        let periods = chain!([start], changes, [end]).tuple_windows().filter(|(from, to)| from < to);
        Self {
            steps: steps([first, last]).map(|step| Period { loads: Vec::new(), ..step }).collect(),
            periods: periods.map(|(from, to)| Period::between(profiles, [from, to])).collect(),
            shows_work: profiles.iter().all(ProcessProfile::has_plain_account),
        }
    }
}
