//! How a program's time changes with its numbers of ranks and threads. The fields that serialize are keys of
//! `scaling --json`.

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_model::account::ThreadState;
use serde::Serialize;

use crate::call_tree::{self, FunctionChange};
use crate::measure::RunMetrics;
use crate::metric::Metric;

/// Without OpenMP, a thread counts if it computes for at least this share of the time that its rank's busiest does.
const WORKING_SHARE: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Study {
    pub program: String,
    /// True if the problem grows with the number of threads in all.
    pub weak: bool,
    /// By rising size. The first is the base of all ratios.
    pub runs: Vec<Size>,
    /// What has not scaled from the first size to the last, by falling excess.
    pub functions: Vec<FunctionChange>,
}

/// The run of one size whose time is the median.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Size {
    pub ranks: u32,
    /// In each rank.
    pub threads: u32,
    pub repeats: usize,
    pub seconds: f64,
    pub speedup: f64,
    pub efficiency: f64,
    /// POP's factors. The first is how the time that is spent computing, summed over all threads, has scaled.
    pub computation: Option<f64>,
    pub parallel: Option<f64>,
    pub load_balance: Option<f64>,
    pub communication: Option<f64>,
    pub serialisation: Option<f64>,
    pub transfer: Option<f64>,
    pub openmp: Option<f64>,
    pub shared_cores: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoStudy {
    #[error("the runs have only one size; trace the program with other numbers of ranks or threads too")]
    OneSize,
    #[error("the runs are of different programs, {0} and {1}")]
    Programs(String, String),
}

fn threads(report: &Report) -> u32 {
    let rows = report.account.time.iter().filter(|row| row.is_working && row.state == ThreadState::Computing);
    let by_rank = rows.map(|row| (row.rank, row.seconds)).into_group_map();
    let working = by_rank.values().map(|times| {
        let most = times.iter().copied().fold(0.0, f64::max);
        times.iter().filter(|&&seconds| seconds >= WORKING_SHARE * most).count() as u32
    });
    // A main thread that only starts the others computes little, and so does not count.
    report
        .openmp
        .regions
        .iter()
        .filter(|row| !row.of_child)
        .map(|row| row.threads)
        .max()
        .or(working.max())
        .unwrap_or(1)
        .max(1)
}

/// The reports must be of complete runs.
pub fn study(reports: &[Report], weak: bool) -> Result<Study, NoStudy> {
    let measured = reports.iter().map(|report| (report, RunMetrics::of(report))).collect_vec();
    let mut programs = measured.iter().map(|(_, run)| run.program.clone()).unique();
    let program = programs.next().ok_or(NoStudy::OneSize)?;
    if let Some(other) = programs.next() {
        return Err(NoStudy::Programs(program, other));
    }
    let seconds = |run: &RunMetrics| run.metrics[&Metric::RunSeconds].max(1e-9);
    let by_size = measured.iter().into_group_map_by(|(report, run)| (run.ranks.unwrap_or(1), threads(report)));
    let sizes = by_size.into_iter().map(|(size, mut runs)| {
        runs.sort_by(|a, b| seconds(&a.1).total_cmp(&seconds(&b.1)));
        (size, runs.len(), runs[(runs.len() - 1) / 2])
    });
    let sizes =
        sizes.sorted_by_key(|&((ranks, threads), ..)| (u64::from(ranks) * u64::from(threads), ranks)).collect_vec();
    let [((base_ranks, base_threads), _, (first, base)), .., ((last_ranks, last_threads), _, (last, _))] = sizes[..]
    else {
        return Err(NoStudy::OneSize);
    };
    let runs = sizes.iter().map(|&((ranks, threads), repeats, (report, run))| {
        let growth = f64::from(ranks) * f64::from(threads) / f64::from(base_ranks) / f64::from(base_threads);
        let (problem, factors) = (if weak { growth } else { 1.0 }, &report.waiting.efficiency);
        let speedup = problem * seconds(base) / seconds(run);
        let has_work = base.work.seconds > 0.0 && run.work.seconds > 0.0;
        Size {
            ranks,
            threads,
            repeats,
            seconds: seconds(run),
            speedup,
            efficiency: speedup / growth,
            computation: has_work.then(|| problem * base.work.seconds / run.work.seconds),
            parallel: factors.parallel,
            load_balance: factors.load_balance,
            communication: factors.communication,
            serialisation: factors.serialisation,
            transfer: factors.transfer,
            openmp: factors.openmp,
            shared_cores: report.run.shares_cores(),
        }
    });
    // A call tree has a rank's time, summed over its threads.
    let ideal = if weak {
        f64::from(base_threads) / f64::from(last_threads)
    } else {
        f64::from(last_ranks) / f64::from(base_ranks)
    };
    let tree = call_tree::changes([first, last], ideal, first.run.shares_cores() || last.run.shares_cores());
    let functions = tree.into_iter().flat_map(|tree| tree.functions).filter(|function| function.own_excess > 0.0);
    let functions = functions.sorted_by(|a, b| b.own_excess.total_cmp(&a.own_excess)).collect();
    Ok(Study { program, weak, runs: runs.collect(), functions })
}
