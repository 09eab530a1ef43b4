//! Turns a history's lines into one series for each program, size, machine and metric, and finds where each has
//! changed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use itertools::Itertools;
use ranktrace_model::Function;
use strum::VariantArray;

use super::steps::{self, Move};
use super::{Entry, History};
use crate::metric::Metric;
use crate::rules::Rules;
use crate::tolerance::least_change;
use crate::value::Amount;
use crate::verdict::Growth;

/// Only so many of a series' latest commits are looked at, since the time grows with the square of their number.
pub const MAX_COMMITS: usize = 3000;
/// So many commits on each side of a change tell which functions lie behind it.
const NEAR: usize = 5;
const MAX_CAUSES: usize = 5;

/// One program, at one size and on one kind of machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub program: String,
    pub ranks: Option<u32>,
    pub machine: String,
    /// Oldest first.
    pub commits: Vec<(String, SystemTime)>,
    /// How many older commits were left out.
    pub left_out: usize,
    /// How many commits' times by the clock are not judged, since other work took their cores.
    pub disturbed: usize,
    pub trends: Vec<Trend>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trend {
    pub metric: Metric,
    /// Each value with the index of its commit.
    pub values: Vec<(usize, f64)>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Indices of commits: the last one before a step and the first after it, or the two ends of a drift.
    pub from: usize,
    pub to: usize,
    pub is_drift: bool,
    pub before: f64,
    pub after: f64,
    pub is_worse: bool,
    /// The functions that moved most in the same direction.
    pub causes: Vec<Growth>,
}

/// The lines of one commit. A job that was run again has added more.
type Commit<'a> = Vec<&'a Entry>;

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn causes(metric: Metric, sides: [&[Commit]; 2], sign: f64) -> Vec<Growth> {
    type Table = fn(&Entry) -> &BTreeMap<String, Amount>;
    let is_possible = |name: &&String| metric != Metric::ComputeSeconds || Function::named(name).is_none();
    let (metric, table): (_, Table) = match metric {
        Metric::Count | Metric::Messages | Metric::MessagePairs => (Metric::Count, |entry| &entry.counts),
        Metric::Bytes | Metric::MessageBytes | Metric::BusiestSenderBytes => (Metric::Bytes, |entry| &entry.bytes),
        Metric::MaxRssBytes | Metric::StartupSeconds => return Vec::new(),
        _ if metric.is_of_files() => return Vec::new(),
        _ => (Metric::Seconds, |entry| &entry.seconds),
    };
    let names = sides.iter().copied().flatten().flatten().flat_map(|entry| table(entry).keys()).sorted().dedup();
    let growths = names.filter(is_possible).map(|name| {
        let [before, after] = sides.map(|side| {
            mean(side.iter().flatten().map(|entry| table(entry).get(name).map_or(0.0, |it| it.0))).unwrap_or(0.0)
        });
        Growth { metric, function: Some(name.clone()), before, after, ..Growth::default() }
    });
    let size = |growth: &Growth| sign * (growth.after - growth.before);
    let growths = growths.sorted_by(|a, b| size(b).total_cmp(&size(a))).collect_vec();
    let least = growths.first().map_or(0.0, |largest| size(largest) / 10.0).max(0.0);
    growths.into_iter().take(MAX_CAUSES).filter(|growth| size(growth) > least).collect()
}

fn of(metric: Metric, commit: &Commit) -> Option<f64> {
    mean(commit.iter().filter_map(|entry| entry.get(metric)))
}

/// For each commit: whether other work has kept its runs from their cores for much longer than is usual.
fn disturbed(commits: &[Commit], rules: &Rules) -> Vec<bool> {
    let waited = |commit: &Commit| {
        let [all, own] =
            [Metric::PreemptedSeconds, Metric::BindingSeconds].map(|metric| of(metric, commit).unwrap_or(0.0));
        (all - own).max(0.0).min(of(Metric::SpareCoreSeconds, commit).unwrap_or(f64::INFINITY))
    };
    let run_seconds = mean(commits.iter().filter_map(|commit| of(Metric::RunSeconds, commit))).unwrap_or(0.0);
    let usual = commits.iter().map(waited).sorted_by(f64::total_cmp).nth(commits.len() / 10).unwrap_or(0.0);
    commits.iter().map(|commit| waited(commit) - usual > rules.thresholds.time.0 * run_seconds / 4.0).collect()
}

fn trend(metric: Metric, commits: &[Commit], disturbed: &[bool], rules: &Rules) -> Option<Trend> {
    let values = commits.iter().enumerate().filter_map(|(at, commit)| Some((at, of(metric, commit)?))).collect_vec();
    let run_seconds = mean(commits.iter().filter_map(|commit| of(Metric::RunSeconds, commit)))?;
    let is_fair = |at: usize| !metric.is_wall_clock() || !disturbed[at];
    let (places, fair): (Vec<_>, Vec<_>) = values.iter().copied().filter(|&(at, _)| is_fair(at)).unzip();
    let is_exact = metric.is_count() && 2 * fair.iter().dedup().count() <= fair.len() + 2;
    let moves = match is_exact {
        true => (1..fair.len())
            .filter(|&at| fair[at] != fair[at - 1])
            .map(|to| Move { from: to - 1, to, before: fair[to - 1], after: fair[to] })
            .collect(),
        false => {
            let least = |level| least_change(metric, level, run_seconds, rules);
            steps::find(&fair, least(mean(fair.iter().copied())?) / 5.0, &least)
        }
    };
    let borders = moves.iter().filter(|it| it.to - it.from == 1).map(|step| places[step.to]).collect_vec();
    let change = |&Move { from, to, before, after }: &Move| {
        let (is_drift, from, to) = (to - from > 1, places[from], places[to]);
        let start = borders.iter().copied().rfind(|&border| border <= from).unwrap_or(0);
        let end = borders.iter().copied().find(|&border| border > to).unwrap_or(commits.len());
        let sides: [Range<usize>; 2] = match is_drift {
            true => [from..from + NEAR.min((to - from) / 2), to + 1 - NEAR.min((to - from) / 2)..to + 1],
            false => [(from + 1).saturating_sub(NEAR).max(start)..from + 1, to..end.min(to + NEAR)],
        };
        let is_worse = (after > before) != metric.is_balance();
        let causes = causes(metric, sides.map(|side| &commits[side]), if is_worse { 1.0 } else { -1.0 });
        Change { from, to, is_drift, before, after, is_worse, causes }
    };
    values.iter().any(|&(_, value)| value > 0.0).then(|| Trend {
        metric,
        changes: moves.iter().map(change).collect(),
        values,
    })
}

pub fn trends(history: &History, rules: &Rules) -> Vec<Series> {
    let by_case = history.entries.iter().into_group_map_by(|entry| (&entry.program, entry.ranks, &entry.machine));
    let series =
        by_case.into_iter().sorted_by_key(|&(case, _)| case).map(|((program, ranks, machine), mut entries)| {
            // Commits of one second stay in the order of their lines.
            entries.sort_by_key(|entry| entry.date);
            let mut lines = entries.iter().copied().into_group_map_by(|entry| &entry.commit);
            let mut commits = entries.iter().filter_map(|entry| lines.remove(&entry.commit)).collect_vec();
            let left_out = commits.drain(..commits.len().saturating_sub(MAX_COMMITS)).count();
            let has = |metric| commits.iter().flatten().all(|entry| entry.get(metric).is_some());
            let metrics = Metric::VARIANTS.iter().copied().filter(|&metric| metric.is_judged(has));
            let metrics =
                metrics.chain([Metric::Count, Metric::Bytes]).filter(|metric| !rules.ignore.metrics.contains(metric));
            let disturbed = disturbed(&commits, rules);
            Series {
                program: program.clone(),
                ranks,
                machine: machine.clone(),
                commits: commits.iter().map(|lines| (lines[0].commit.clone(), lines[0].date)).collect(),
                left_out,
                disturbed: disturbed.iter().filter(|&&it| it).count(),
                trends: metrics.filter_map(|metric| trend(metric, &commits, &disturbed, rules)).collect(),
            }
        });
    series.filter(|series| !rules.ignore.has_program(&series.program)).collect()
}
