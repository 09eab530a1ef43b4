//! Says how a run ended, and how much of it the figures cover.

use itertools::Itertools;
use ranktrace_hang::RunState;
use ranktrace_model::{Module, Skip, seconds};
use ranktrace_trace::{Defects, Member, Source};

use super::warnings;
use crate::process::ProcessProfile;
use crate::report::{Children, Setting, Summary};
use crate::sums::total;
use crate::warning::Warning;

pub(super) fn summarize(source: &Source, profiles: &[ProcessProfile], end_ns: i64, defects: &Defects) -> Summary {
    let Source { run, focus, .. } = source;
    let ranks = &profiles[..profiles.partition_point(|profile| profile.who.is_rank)];
    let is_missing = |rank: &u32| ranks.binary_search_by_key(rank, |profile| profile.who.rank).is_err();
    let missing = (0..run.world_size().unwrap_or(0)).filter(is_missing).collect_vec();
    let (size, mut warnings) = (run.world_size().unwrap_or(1), Warning::of_defects(defects));
    let damage = defects.faults.len() + usize::from(defects.cut.is_some());
    warnings.splice(damage..damage, (!missing.is_empty()).then(|| Warning::MissingRanks(missing.clone())));
    let mut common = Summary {
        ranks: size,
        complete: missing.is_empty(),
        seconds: seconds(end_ns as u64),
        timeline_share: 1.0 - missing.len() as f64 / f64::from(size),
        ranks_missing: missing,
        unpaired_starts: defects.unpaired_starts,
        unpaired_ends: defects.unpaired_ends,
        warnings,
        setting: Setting { processes: profiles.len(), focus: focus.clone(), ..Setting::default() },
        ..Summary::default()
    };
    if run.is_mpe() {
        // MPE gives a local file its table at the very end.
        let killed = run.files.iter().any(|file| !file.preamble.finalized && file.preamble.table_offset == 0);
        let died = (killed && !defects.faults.is_empty()) || defects.cut == Some(true);
        common.complete &= defects.faults.is_empty() && defects.cut.is_none();
        return Summary { state: if died { RunState::Dead } else { RunState::Finished }, ..common };
    }
    let running: Vec<bool> = run.members.iter().map(Member::is_running).collect();
    let principals = &run.members[..ranks.len().max(1)];
    common.warnings.extend(warnings::of(run, profiles, &running, !defects.faults.is_empty()));

    let sum = |amount: fn(&ProcessProfile) -> u64| total(profiles.iter().map(amount));
    let (lost_events, elapsed) =
        (sum(|profile| profile.totals.lost_events), seconds(sum(|profile| profile.covered_ns().0)));
    let covered = match elapsed > 0.0 {
        true => seconds(sum(|profile| profile.covered_ns().1)) / elapsed,
        false => f64::from(profiles.iter().all(|profile| profile.stop.is_none())),
    };
    let is_damaged = |profile: &ProcessProfile| profile.cut || profile.paused(Some(Skip::Damaged)).is_some();
    let intact = profiles.iter().all(|profile| profile.who.state.ended_normally() && !is_damaged(profile));
    let clocks = run.members.iter().map(|member| &member.header.clock).filter(|name| !name.is_empty());
    let resolutions = profiles.iter().filter_map(|profile| Some(profile.usage.as_ref()?.clock_resolution_ps));
    Summary {
        state: RunState::from_liveness(principals, running.contains(&true)),
        complete: common.complete && intact && lost_events == 0,
        lost_events,
        timeline_share: covered * common.timeline_share,
        clock: Some(clocks.unique().join(", ")).filter(|names| !names.is_empty()),
        clock_resolution_seconds: resolutions.max().filter(|&ps| ps > 0).map(|ps| ps as f64 / 1e12),
        clock_error_seconds: run.clock_error_ns().map(seconds),
        uncontended_locks: (!focus.limits_time()).then(|| sum(|profile| profile.totals.uncontended_locks)),
        setting: Setting {
            command: run.command().to_vec(),
            commands: run.commands(),
            library: principals[0].header.world.as_ref().map(|world| world.library.clone()),
            hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
            threads: sum(|profile| profile.totals.threads),
            threaded_ranks: ranks.iter().any(|profile| profile.totals.threads > 1),
            children: children(profiles),
            binaries: profiles.iter().take(1).flat_map(|first| first.stacks.modules()).map(build).collect(),
            ..common.setting
        },
        ..common
    }
}

fn build(module: &Module) -> (Vec<u8>, Vec<u8>) {
    let stamp = || [module.size.to_le_bytes(), module.modified_ns.to_le_bytes()].concat();
    (module.path.clone(), if module.build_id.is_empty() { stamp() } else { module.build_id.clone() })
}

fn children(profiles: &[ProcessProfile]) -> Children {
    let children = || profiles.iter().filter(|profile| profile.is_child);
    let counts = children()
        .counts_by(|profile| Some(&*profile.who.program).filter(|name| !name.is_empty()).unwrap_or("unknown"));
    let programs = counts.into_iter().map(|(name, processes)| (name.to_owned(), processes as u64));
    Children {
        programs: programs.sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).collect(),
        uncontended_locks: total(children().map(|profile| profile.totals.uncontended_locks)),
    }
}
