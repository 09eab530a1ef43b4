//! Says how a run ended, and how much of it the figures cover.

mod cautions;

use itertools::Itertools;
use ranktrace_hang::RunState;
use ranktrace_model::{Module, seconds};
use ranktrace_trace::{Defects, Focus, Member, Run};

use super::Account;
use crate::report::{Children, RankTime, Setting, Summary, missing_ranks};
use crate::warning::Warning;

pub(super) use cautions::unbounded_clocks;

pub(super) fn summarize(
    run: &Run,
    accounts: &[Account],
    ranks: &[RankTime],
    defects: &Defects,
    focus: &Focus,
) -> Summary {
    let sum = |amount: fn(&Account) -> u64| total(accounts, amount);
    let run_seconds = seconds(accounts.iter().map(|account| account.end_ns).max().unwrap_or(0).max(0) as u64);
    let mut warnings = Warning::of_defects(defects);
    let ranks_missing = missing_ranks(run.world_size().unwrap_or(0), ranks, &mut warnings);
    if run.is_mpe() {
        // MPE gives a local file its table at the very end.
        let killed = run.files.iter().any(|file| !file.preamble.finalized && file.preamble.table_offset == 0);
        let (died, size) =
            ((killed && !defects.faults.is_empty()) || defects.cut == Some(true), run.world_size().unwrap_or(1));
        return Summary {
            state: if died { RunState::Dead } else { RunState::Finished },
            ranks: size,
            complete: ranks_missing.is_empty() && defects.faults.is_empty() && defects.cut.is_none(),
            seconds: run_seconds,
            timeline_share: 1.0 - ranks_missing.len() as f64 / f64::from(size),
            ranks_missing,
            unpaired_starts: defects.unpaired_starts,
            unpaired_ends: defects.unpaired_ends,
            warnings,
            setting: Setting { processes: ranks.len(), focus: focus.clone(), ..Setting::default() },
            ..Summary::default()
        };
    }
    let running: Vec<bool> = run.members.iter().map(Member::is_running).collect();
    let principals = &run.members[..ranks.len().max(1)];
    let state = RunState::from_liveness(principals, running.contains(&true));
    warnings.extend(cautions::of(run, accounts, &running, !defects.faults.is_empty()));

    let lost_events = sum(|account| account.totals.lost_events);
    let elapsed = seconds(sum(|account| account.elapsed_ns()));
    let size = run.world_size().unwrap_or(1);
    let covered = match elapsed > 0.0 {
        true => seconds(sum(|account| account.covered_ns())) / elapsed,
        false => f64::from(accounts.iter().all(|account| account.stop.is_none())),
    };
    let intact = accounts.iter().all(|account| account.who.ended_normally() && !account.cut);
    let clocks = run.members.iter().map(|member| &member.header.clock).filter(|name| !name.is_empty());
    let resolutions = accounts.iter().filter_map(|account| Some(account.usage.as_ref()?.clock_resolution_ps));
    Summary {
        state,
        ranks: size,
        complete: intact && ranks_missing.is_empty() && lost_events == 0,
        seconds: run_seconds,
        lost_events,
        timeline_share: covered * (1.0 - ranks_missing.len() as f64 / f64::from(size)),
        clock: Some(clocks.unique().join(", ")).filter(|names| !names.is_empty()),
        clock_resolution_seconds: resolutions.max().filter(|&ps| ps > 0).map(|ps| ps as f64 / 1e12),
        clock_error_seconds: run.clock_error_ns().map(seconds),
        ranks_missing,
        uncontended_locks: (!focus.limits_time()).then(|| sum(|account| account.totals.uncontended_locks)),
        unpaired_starts: 0,
        unpaired_ends: 0,
        warnings,
        setting: Setting {
            command: run.command().to_vec(),
            commands: run.commands(),
            library: principals[0].header.world.as_ref().map(|world| world.library.clone()),
            hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
            processes: accounts.len(),
            threads: sum(|account| account.totals.threads),
            threaded_ranks: accounts[..ranks.len()].iter().any(|account| account.totals.threads > 1),
            outlived_its_trace: run.members.iter().any(Member::outlived_its_trace),
            missed_calls: false,
            children: children(accounts),
            binaries: accounts.iter().take(1).flat_map(|first| first.stacks.modules()).map(build).collect(),
            focus: focus.clone(),
        },
    }
}

fn total(accounts: &[Account], amount: fn(&Account) -> u64) -> u64 {
    accounts.iter().map(amount).fold(0, u64::saturating_add)
}

fn build(module: &Module) -> (Vec<u8>, Vec<u8>) {
    let stamp = || [module.size.to_le_bytes(), module.modified_ns.to_le_bytes()].concat();
    (module.path.clone(), if module.build_id.is_empty() { stamp() } else { module.build_id.clone() })
}

fn children(accounts: &[Account]) -> Children {
    let children = || accounts.iter().filter(|account| account.is_child);
    let counts = children()
        .counts_by(|account| Some(&*account.who.program).filter(|name| !name.is_empty()).unwrap_or("unknown"));
    let programs = counts.into_iter().map(|(name, processes)| (name.to_owned(), processes as u64));
    Children {
        programs: programs.sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).collect(),
        uncontended_locks: children().map(|account| account.totals.uncontended_locks).fold(0, u64::saturating_add),
    }
}
