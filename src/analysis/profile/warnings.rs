//! The warnings that qualify a run's figures: how it ended, and what its trace lacks.

use itertools::{Either, Itertools};
use ranktrace_model::regions::MarkTotals;
use ranktrace_model::{Function, Gap, Skip, State, seconds};
use ranktrace_trace::{Run, spawns};

use crate::process::ProcessProfile;
use crate::sums::total;
use crate::usage::runtime::{self, Runtime};
use crate::warning::{Condition, Processes, Warning};

/// `running` says for each profile whether its process still runs. `has_faults` says that damaged files already have
/// their own warnings.
pub(super) fn of(run: &Run, profiles: &[ProcessProfile], running: &[bool], has_faults: bool) -> Vec<Warning> {
    use Condition::*;
    let who = |test: &dyn Fn(&ProcessProfile) -> bool| processes(profiles.iter().filter(|it| test(it)));
    let by_liveness = |is_running: bool| profiles.iter().zip(running).filter(move |(_, runs)| **runs == is_running);
    let ended_in = |states: &[State]| {
        let ended = by_liveness(false).map(|(profile, _)| profile);
        processes(ended.filter(|profile| states.contains(&profile.who.state)))
    };
    let affected = |(who, condition): (Option<Processes>, Condition)| Some(Warning::Affected(who?, condition));
    let aborted = |how: Condition| (who(&|profile| how_aborted(profile).as_ref() == Some(&how)), how);
    let stopped_at = |gap: Gap| who(&|profile| profile.stop.is_some_and(|(_, found)| found == gap));

    let sum = |amount: fn(&ProcessProfile) -> u64| total(profiles.iter().map(amount));
    let outside = sum(|profile| profile.sends_to_other_worlds());
    let knows_other_worlds = outside > 0 || profiles.iter().any(|profile| profile.called(spawns));
    let mut warnings = Vec::new();
    warnings.extend((run.one_rank_jobs > 1 && !knows_other_worlds).then_some(Warning::OneRankJobs(run.one_rank_jobs)));
    if let Some((first, _)) = by_liveness(true).next() {
        let condition = Running(first.who.pid.unwrap_or(0), first.who.host.clone());
        warnings.extend(affected((processes(by_liveness(true).map(|(profile, _)| profile)), condition)));
    }
    let is_range = profiles.iter().any(|profile| profile.focus.limits_time());
    let skipped = |why: Skip| who(&|profile| profile.paused(Some(why)).is_some());
    let thinned_ns = profiles.iter().filter_map(|it| Some(it.paused(Some(Skip::Thinned))?.first_ns)).min();
    let ends = [
        aborted(CalledAbort),
        aborted(NeverFinalized),
        aborted(AbortedOrNeverFinalized),
        (ended_in(&[State::Running, State::Killed]), Killed),
        (ended_in(&[State::Running]), UnflushedEvents),
        (ended_in(&[State::Finalized]), DiedAfterFinalize),
        (who(&|profile| profile.who.state == State::Stopped), RecordingFailed),
        (who(&|profile| profile.cut && !has_faults), Cut),
        (stopped_at(Gap::Limit), SizeLimit { is_range }),
        (stopped_at(Gap::Unselected), Unselected { is_range }),
        (who(&|profile| profile.writes_stalled), WritesStalled),
        (who(&|profile| profile.paused(None).is_some() && !profile.writes_stalled), Paused),
        (skipped(Skip::Damaged).filter(|_| !has_faults), Holed),
        (skipped(Skip::OutsideRange), OutsideRange),
        (skipped(Skip::Thinned), Thinned { from_seconds: thinned_ns.unwrap_or(0) as f64 / 1e9, is_range }),
        (skipped(Skip::Unread), Sampled { is_range }),
    ];
    warnings.extend(ends.into_iter().filter_map(affected));

    let functions = profiles.iter().flat_map(|profile| &profile.excluded).copied().sorted().dedup().collect_vec();
    if !functions.is_empty() {
        warnings.push(Warning::Excluded { functions, hidden_in: who(&|profile| profile.hides_calls()) });
    }
    let mut marks = MarkTotals::default();
    for (&flaw, (count, first)) in profiles.iter().flat_map(|profile| &profile.marks.totals.flaws) {
        marks.add_flaw(flaw, *count, first);
    }
    let lost_events = sum(|profile| profile.totals.lost_events);
    let losses = [
        (who(&|profile| profile.lacks_messages), UncountedMessages),
        (who(&|profile| !profile.marks.totals.flaws.is_empty()), FlawedMarks(marks)),
        (who(&|profile| profile.totals.lost_events > 0), LostEvents(lost_events)),
    ];
    warnings.extend(losses.into_iter().filter_map(affected));

    let stalled = seconds(sum(|profile| profile.totals.stalled_ns));
    let elapsed = seconds(sum(|profile| profile.elapsed_ns()));
    warnings.extend((stalled > 0.01 && stalled > 0.01 * elapsed).then_some(Warning::Stalled(stalled)));
    warnings.extend((outside > 0).then_some(Warning::OtherWorlds(outside)));
    warnings.extend(profiles.iter().find_map(unrecorded_openmp).map(Warning::OpenMp));
    let summed = profiles.iter().filter_map(|profile| profile.summed).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    warnings.extend(summed.map(|(from_ns, below_ns)| Warning::Summed {
        from_seconds: from_ns.max(0) as f64 / 1e9,
        below_seconds: seconds(below_ns),
    }));
    warnings
}

pub fn unbounded_clocks(run: &Run) -> Option<Warning> {
    let unbounded = run.members.iter().filter(|member| member.is_rank() && member.alignment.error_ns.is_none());
    let ranks = unbounded.map(|member| member.rank).collect_vec();
    (!ranks.is_empty()).then(|| Warning::UnboundedClocks { first: run.members[0].rank, ranks })
}

/// The header has one state for `MPI_Abort` and for an exit without `MPI_Finalize`. Only a whole trace shows that there
/// was no `MPI_Abort`.
fn how_aborted(profile: &ProcessProfile) -> Option<Condition> {
    let how = match profile.called(|function| function == Function::MPI_Abort) {
        true => Condition::CalledAbort,
        false if profile.cut || profile.totals.lost_events > 0 => Condition::AbortedOrNeverFinalized,
        false => Condition::NeverFinalized,
    };
    (profile.who.state == State::Aborted).then_some(how)
}

/// The runtime of a process that has threads and no recorded region. A trace has only the modules that a stack went
/// through.
fn unrecorded_openmp(profile: &ProcessProfile) -> Option<String> {
    (profile.totals.threads > 1 && !profile.has_openmp()).then_some(())?;
    let files = profile.stacks.modules().iter().map(runtime::file_name);
    files.filter(|file| Runtime::of_file(file) == Some(Runtime::OpenMp)).map(|file| runtime::stem(&file).into()).min()
}

/// `None` if there are no profiles.
fn processes<'a>(profiles: impl Iterator<Item = &'a ProcessProfile>) -> Option<Processes> {
    let (ranks, pids): (Vec<_>, Vec<_>) = profiles.partition_map(|ProcessProfile { who, .. }| match who.is_rank {
        true => Either::Left(who.rank),
        false => Either::Right(who.pid.unwrap_or(0)),
    });
    (!ranks.is_empty() || !pids.is_empty()).then_some(Processes { ranks, pids })
}
