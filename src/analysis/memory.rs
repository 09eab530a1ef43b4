//! Each process's memory against its limit, and the stacks that first touch new pages.

use itertools::Itertools;
use ranktrace_model::memory::{FAULTS_PER_STACK, MemoryLimit};
use ranktrace_symbols::{CallPath, Frame, Symbols};
use serde::Serialize;

use crate::process::ProcessProfile;
use crate::sums::{sum_by_key, totals_by_key};

/// Both tables are by rank, and then by process. They are empty for MPE's files and for format 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryTables {
    pub processes: Vec<MemoryRow>,
    /// Within a process, by falling number.
    pub faults: Vec<FaultRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    Cgroup,
    Host,
}

impl From<MemoryLimit> for LimitKind {
    fn from(limit: MemoryLimit) -> Self {
        if limit.cgroup.is_some() { Self::Cgroup } else { Self::Host }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MemoryRow {
    pub rank: u32,
    pub pid: u32,
    pub host: String,
    /// The most resident memory that it has had.
    pub peak_bytes: u64,
    pub limit: LimitKind,
    pub limit_bytes: u64,
    /// The most that the traced processes under that limit have had at one time. Shared memory counts once.
    pub together_bytes: u64,
    /// What tells the limit from the others on its host.
    #[serde(skip)]
    pub scope: MemoryLimit,
}

/// One process's page faults in one stack, as estimated from samples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FaultRow {
    pub rank: u32,
    pub pid: u32,
    /// The innermost frame that has a line, or else the innermost.
    pub site: Option<Frame>,
    /// It is empty for the sum of the rarest stacks.
    pub path: CallPath,
    pub faults: u64,
}

/// The highest sum of the processes' private memory at one time, with the most that one of them shares.
fn together(profiles: &[&ProcessProfile]) -> u64 {
    let changes = profiles.iter().flat_map(|profile| {
        let sizes = profile.account.intervals.iter().map(|it| (it.bounds_ns[1], i128::from(it.private_bytes)));
        let gone = profile.account.bounds_ns().map(|[_, end]| (end.saturating_add(1), 0));
        [(0, 0)].into_iter().chain(sizes).chain(gone).tuple_windows().map(|(old, new)| (new.0, new.1 - old.1))
    });
    let (_, most) = changes.sorted().fold((0, 0), |(sum, most), (_, change)| (sum + change, most.max(sum + change)));
    let intervals = profiles.iter().flat_map(|profile| &profile.account.intervals);
    let shared = intervals.map(|it| it.rss_bytes.saturating_sub(it.private_bytes)).max().unwrap_or(0);
    u64::try_from(most).unwrap_or(u64::MAX).saturating_add(shared)
}

impl MemoryTables {
    /// The caller owes all processes, in the order of their ranks. Only those in the focus get rows.
    pub(crate) fn of(profiles: &[&ProcessProfile], symbols: &mut Symbols) -> Self {
        let limited = profiles.iter().filter_map(|&profile| Some((profile.usage.as_ref()?.memory_limit?, profile)));
        let groups = limited.clone().map(|(limit, profile)| ((&profile.who.host, limit), profile)).into_group_map();
        let sums = totals_by_key(groups.iter().map(|(&scope, profiles)| (scope, [together(profiles)])));
        let mut tables = Self::default();
        for (scope, profile) in limited.filter(|(_, profile)| profile.focus.has_rank(profile.who.rank)) {
            let (rank, pid, host) = (profile.who.rank, profile.who.pid.unwrap_or(0), &profile.who.host);
            let by_kernel =
                profile.usage().filter(|_| !profile.focus.limits_time()).map(|it| it.resources.max_rss_bytes);
            let peak_bytes =
                profile.account.intervals.iter().map(|it| it.rss_bytes).chain(by_kernel).max().unwrap_or(0);
            let (limit, limit_bytes, together_bytes) =
                (scope.into(), scope.bytes, sums[&(host, scope)][0].max(peak_bytes));
            let host = host.clone();
            tables.processes.push(MemoryRow { rank, pid, host, peak_bytes, limit, limit_bytes, together_bytes, scope });

            let binaries = symbols.binaries(&profile.stacks);
            let path = |stack| symbols.stack(&binaries, &profile.stacks, stack, false);
            let stacks = profile.account.faults.keys().copied().map(path).zip(profile.account.faults.values().copied());
            let rows = sum_by_key(stacks).into_iter().map(|(path, samples)| FaultRow {
                rank,
                pid,
                site: path.iter().find(|frame| frame.line.is_some()).or(path.first()).cloned(),
                path,
                faults: (samples * FAULTS_PER_STACK as f64).round() as u64,
            });
            tables.faults.extend(rows.sorted_by_key(|row| std::cmp::Reverse(row.faults)));
        }
        tables
    }
}
