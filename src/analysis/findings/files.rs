//! Time that goes to files: on which ranks, and by which habit.
//!
//! The time account says how much it is. The totals by file say what it is for, and they are of the whole run.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_model::account::ThreadState;
use ranktrace_model::files::FileOperation;
use ranktrace_model::{Function, Role};
use ranktrace_symbols::CallPath;

use super::formatting::Formatting;
use super::{Coverage, LoadSplit, MIN_SHARE, RunData, mean};
use crate::account::tree::Culprit;
use crate::account::{Account, StackRow, TimeRow};
use crate::files::FileRow;
use crate::place::{Phase, Place};
use crate::report::{Evidence, FileHabit, FileSpread, FileTime, Finding, HabitKind, SpreadKind};
use crate::sums::{group_by_key, largest, largest_sum, sum_by_key, total};

/// Any program takes this long to load and to write its results.
const LEAST_SECONDS: f64 = 0.05;
/// The least share of the run that a habit must cost, and that which plain reading and writing must take.
const HABIT_SHARE: f64 = 0.1;
const PLAIN_SHARE: f64 = 0.25;
/// A habit is named if it has this share of the time in calls on files.
const DOMINANT_SHARE: f64 = 0.4;
/// Fewer small accesses than this on a rank are slow for some other reason.
const MANY_ACCESSES: u64 = 100;
/// Ranks are uneven if some spend this many times as long on files as the others. Disks vary more than cores do.
const RATIO: f64 = 2.0;
/// Ranks that move less than this share of the others' bytes leave the work to them.
const NO_PART: f64 = 0.05;
/// The smallest files, which have this share of the bytes together, are not counted among those at fault.
const STRAY_SHARE: f64 = 0.01;
/// Text is both written and read if neither has this share of its time.
const ONE_WAY_SHARE: f64 = 0.9;

/// What one rank, or without MPI one process, could save.
#[derive(Clone, Copy, Default)]
struct Stake {
    /// The time in calls on files, and the part of that in MPI's.
    io: f64,
    in_mpi: f64,
    formatting: f64,
    /// What the C library does in `fclose`, beside the recorded calls.
    closing: f64,
}

impl Stake {
    fn all(&self) -> f64 {
        self.io + self.formatting
    }
}

/// The tables that were asked about, by rank or else by pid. The ranks' children are left out.
struct Tables<'a> {
    data: &'a RunData<'a>,
    account: &'a Account,
    rows: BTreeMap<u32, Vec<&'a FileRow>>,
    /// One rank may format what another writes, so this is of all together.
    formatting: Formatting<'a>,
    /// The pid of each rank.
    pids: BTreeMap<u32, u32>,
}

pub(super) fn is_of_mpi(function: Function) -> bool {
    function.is_mpi() && function.role() == Role::FileIo
}

/// The function that a row's time is in, if that is a recorded call on a file.
fn call_of(row: &StackRow) -> Option<Function> {
    let is_call = row.is_recorded_call && row.state == ThreadState::Io;
    row.path.first().filter(|_| is_call).and_then(|frame| Function::named(&frame.name))
}

fn is_closing_a_stream(row: &StackRow) -> bool {
    matches!(row.state, ThreadState::Computing | ThreadState::System)
        && row.path.iter().any(|frame| frame.function().ends_with("fclose"))
}

impl<'a> Tables<'a> {
    fn of(data: &'a RunData<'a>) -> Self {
        let report = data.report;
        let (account, files) =
            report.on_part.as_ref().map_or((&report.account, &report.files), |it| (&it.account, &it.files));
        let ranks = report.usage.processes.iter().filter(|row| !row.owner.of_child && !report.ranks.is_empty());
        let pids = ranks.map(|row| (row.owner.rank, row.owner.pid)).collect();
        let mut tables = Self { data, account, rows: BTreeMap::new(), formatting: Formatting::default(), pids };
        tables.rows = tables.grouped(files, |row| (row.rank, row.pid));
        tables.formatting = Formatting::of(&tables.rows.values().flatten().copied().collect_vec(), &account.stacks);
        tables
    }

    fn who(&self, (rank, pid): (u32, u32)) -> Option<u32> {
        if self.pids.is_empty() { Some(pid) } else { (self.pids.get(&rank) == Some(&pid)).then_some(rank) }
    }

    fn grouped<T>(&self, rows: &'a [T], owner: fn(&T) -> (u32, u32)) -> BTreeMap<u32, Vec<&'a T>> {
        let groups = group_by_key(rows.iter(), |row| self.who(owner(row)));
        groups.into_iter().filter_map(|(who, rows)| Some((who?, rows))).collect()
    }

    /// A rank's waits for the others in MPI's calls on files, by function.
    fn waits(&self) -> impl Iterator<Item = (u32, Function, f64)> {
        let waits = self.data.report.waiting.waits.iter().filter(|row| is_of_mpi(row.function));
        waits.map(|row| (row.rank, row.function, row.seconds))
    }

    fn stakes(&self) -> BTreeMap<u32, Stake> {
        let mut stacks = self.grouped(&self.account.stacks, |row| (row.rank, row.pid));
        let intervals = self.grouped(&self.account.intervals, |row| (row.rank, row.pid));
        let waited = sum_by_key(self.waits().map(|(rank, _, seconds)| (rank, seconds)));
        let stakes = self.grouped(&self.account.time, |row| (row.rank, row.pid)).into_iter().map(|(who, time)| {
            let stacks = stacks.remove(&who).unwrap_or_default();
            let sum = |is_counted: &dyn Fn(&StackRow) -> bool| {
                stacks.iter().filter(|row| is_counted(row)).fold(0.0, |sum, row| sum + row.seconds)
            };
            // What a rank does before `MPI_Init` is no part of the run.
            let in_files = intervals.get(&who).into_iter().flatten().filter_map(|row| {
                let early = ((-row.from_seconds) / (row.to_seconds - row.from_seconds).max(1e-9)).clamp(0.0, 1.0);
                row.seconds.get(&ThreadState::Io).map(|&seconds| [seconds, early * seconds])
            });
            let [all, early] = in_files.fold([0.0; 2], |sums, part| [sums[0] + part[0], sums[1] + part[1]]);
            let in_run = if self.pids.is_empty() { 1.0 } else { 1.0 - early / all.max(1e-9) };

            let (share, room) = of_one_thread(&time);
            let in_mpi = (sum(&|row| call_of(row).is_some_and(is_of_mpi)) - waited.get(&who).unwrap_or(&0.0)).max(0.0);
            let io = in_run * sum(&|row| call_of(row).is_some_and(Function::is_io)) + in_mpi;
            let formatting =
                (in_run * sum(&|row| self.formatting.find(row).is_some())).min(self.formatting.most_seconds);
            let closing = in_run * sum(&is_closing_a_stream);
            let scale = share.min(room / (io + formatting).max(1e-9));
            (
                who,
                Stake {
                    io: scale * io,
                    in_mpi: scale * in_mpi,
                    formatting: scale * formatting,
                    closing: scale * closing,
                },
            )
        });
        stakes.collect()
    }

    /// The rows of these ranks, each with the factor for its times. MPI's own time in a call goes with the system
    /// calls that it has made there, on whichever rank.
    fn weighted(&self, ranks: &[u32]) -> Vec<(&'a FileRow, f64)> {
        let in_calls =
            self.account.stacks.iter().filter_map(|row| Some((call_of(row).filter(|&it| is_of_mpi(it))?, row.seconds)));
        let in_calls = sum_by_key(in_calls.chain(self.waits().map(|(_, function, seconds)| (function, -seconds))));
        let inside = sum_by_key(self.rows.values().flatten().filter_map(|row| Some((row.function?, row.seconds))));
        let factor = |function| Some(in_calls.get(&function)? / inside.get(&function)?.max(1e-9));
        let rows = ranks.iter().filter_map(|who| self.rows.get(who)).flatten();
        rows.map(|&row| (row, row.function.and_then(factor).unwrap_or(1.0).max(0.0))).collect()
    }

    /// The time of these ranks in formatting and parsing, by its purpose and its path.
    fn text_work(&self, ranks: &[u32]) -> Vec<(FileOperation, CallPath, f64)> {
        let own = self
            .account
            .stacks
            .iter()
            .filter(|row| self.who((row.rank, row.pid)).is_some_and(|who| ranks.binary_search(&who).is_ok()));
        own.filter_map(|row| self.formatting.find(row).map(|(purpose, path)| (purpose, path.into(), row.seconds)))
            .collect()
    }

    /// As [`Self::saving`], for waits in which ranks take turns. Each of those holds up the others as well.
    fn saving_in_turns(&self, stakes: &BTreeMap<u32, Stake>, saved: impl Fn(&Stake) -> f64) -> f64 {
        let ranks = &self.data.report.ranks;
        let rest =
            ranks.iter().map(|it| it.outside_seconds() - stakes.get(&it.rank).map_or(0.0, &saved)).reduce(f64::max);
        let most = rest.map_or(0.0, |rest| self.data.basis.window_seconds - rest);
        stakes.values().map(&saved).sum::<f64>().min(most).max(self.saving(stakes, saved))
    }

    /// How much sooner the run ends if each rank saves its time.
    fn saving(&self, stakes: &BTreeMap<u32, Stake>, saved: impl Fn(&Stake) -> f64) -> f64 {
        let (report, saved) = (self.data.report, |who: u32| stakes.get(&who).map_or(0.0, &saved));
        let Some((first, most)) = largest(stakes.keys().map(|&who| (who, saved(who)))) else { return 0.0 };
        if report.ranks.is_empty() {
            return most;
        }
        let longest = |part: f64| {
            let in_mpi = |rank| stakes.get(&rank).map_or(0.0, |stake| stake.in_mpi);
            let busy = report.ranks.iter().map(|it| it.outside_seconds() + in_mpi(it.rank) - part * saved(it.rank));
            busy.fold(0.0, f64::max)
        };
        // A rank with less other work than the rest still holds them up, if they wait for it on the critical path.
        let others = self.data.basis.shares.iter().filter(|share| saved(share.rank) < most / 2.0);
        let waited = others.map(|share| share.waiting_seconds).reduce(f64::min).unwrap_or(0.0);
        let path = report.waiting.critical_path.iter().filter(|row| row.rank == first);
        let on_path = path.filter(|row| row.place.phase() == Phase::Compute || row.place.call.is_some_and(is_of_mpi));
        (longest(0.0) - longest(1.0)).max(most.min(waited).min(on_path.map(|row| row.seconds).sum()))
    }
}

/// The share of a process's I/O that its thread with the most has, and the time that its other threads leave to save.
fn of_one_thread(time: &[&TimeRow]) -> (f64, f64) {
    let by_thread = |is_counted: &dyn Fn(ThreadState) -> bool| {
        sum_by_key(time.iter().filter(|row| is_counted(row.state)).map(|row| (row.thread, row.seconds)))
    };
    let in_files = by_thread(&|state| state == ThreadState::Io);
    // A process that only formats what another writes is taken to do that in its first thread.
    let (thread, most) =
        largest(in_files.iter().map(|(&thread, &seconds)| (thread, seconds))).unwrap_or((Some(0), 0.0));
    let share = if most > 0.0 { most / in_files.values().sum::<f64>() } else { 1.0 };
    let mut busy = by_thread(&|state| matches!(state, ThreadState::Computing | ThreadState::System | ThreadState::Mpi));
    busy.retain(|&other, _| other != thread && other.is_some());
    let longest = |times: BTreeMap<_, f64>| times.into_values().fold(0.0, f64::max);
    (share, (longest(by_thread(&|_| true)) - longest(busy)).max(0.0))
}

fn habit_of(row: &FileRow) -> Option<HabitKind> {
    match (row.operation, row.function) {
        (FileOperation::Read | FileOperation::Write, _) => Some(HabitKind::SmallAccesses),
        (FileOperation::Open, _) | (_, Some(Function::close)) => Some(HabitKind::Opens),
        (FileOperation::Sync, _) => Some(HabitKind::Syncs),
        (_, Some(Function::flock | Function::lockf | Function::fcntl)) => Some(HabitKind::Locks),
        _ => None,
    }
}

/// The calls, the bytes and the seconds that a row has of its habit.
fn part_of_habit(row: &FileRow) -> (u64, u64, f64) {
    match row.operation {
        FileOperation::Read | FileOperation::Write => (row.small_count, row.small_bytes, row.small_seconds),
        FileOperation::Open | FileOperation::Sync => (row.count, 0, row.seconds),
        FileOperation::Other => (if row.function == Some(Function::close) { 0 } else { row.count }, 0, row.seconds),
    }
}

/// The habit that has most of the time in calls, with its share of that. Its times are left to the caller.
fn dominant_habit(rows: &[(&FileRow, f64)], ranks: usize) -> Option<(FileHabit, f64)> {
    let all: f64 = rows.iter().map(|(row, factor)| factor * row.seconds).sum();
    let times = rows.iter().filter_map(|&(row, factor)| Some((habit_of(row)? as u8, factor * part_of_habit(row).2)));
    let (number, seconds) = largest_sum(times).filter(|(_, seconds)| *seconds >= DOMINANT_SHARE * all)?;
    let own = || rows.iter().filter(|(row, _)| habit_of(row).is_some_and(|kind| kind as u8 == number));
    let kind = habit_of(own().next()?.0)?;
    let [count, bytes] =
        [total(own().map(|(row, _)| part_of_habit(row).0)), total(own().map(|(row, _)| part_of_habit(row).1))];
    let is_real = kind != HabitKind::SmallAccesses || count >= MANY_ACCESSES * ranks as u64;
    is_real.then_some((FileHabit { kind, count, bytes, seconds: 0.0, saved_seconds: 0.0 }, seconds / all.max(1e-9)))
}

/// The share of the time in calls that goes to the files which are synced. A sync mostly ends a commit or a
/// checkpoint, and fewer of those save their opening, writing and deleting too.
fn share_of_synced(rows: &[(&FileRow, f64)]) -> f64 {
    let synced = rows.iter().filter(|(row, _)| row.operation == FileOperation::Sync).map(|(row, _)| &row.file);
    let synced: BTreeSet<_> = synced.collect();
    let seconds = |is_counted: &dyn Fn(&FileRow) -> bool| {
        rows.iter().filter(|(row, _)| is_counted(row)).map(|(row, factor)| factor * row.seconds).sum::<f64>()
    };
    seconds(&|row| synced.contains(&row.file)) / seconds(&|_| true).max(1e-9)
}

/// Says how the ranks at fault differ from the others, given the `found` file and operation.
fn spread_kind(tables: &Tables, split: &LoadSplit, found: &FileTime) -> SpreadKind {
    let bytes = |ranks: &[u32], is_counted: &dyn Fn(&FileRow) -> bool| {
        let rows = ranks.iter().filter_map(|rank| tables.rows.get(rank)).flatten();
        let rows = rows.filter(|row| row.operation == found.operation && is_counted(row));
        rows.map(|row| row.bytes as f64).sum::<f64>() / ranks.len() as f64
    };
    let share =
        |is_counted: &dyn Fn(&FileRow) -> bool| bytes(&split.light, is_counted) / bytes(&split.heavy, is_counted);
    match (share(&|row| row.file.is_data()), share(&|row| row.file == found.file)) {
        (..NO_PART, _) => SpreadKind::Alone,
        (_, same) if same >= 0.8 && same.is_finite() && found.formatting_seconds < found.seconds => {
            SpreadKind::SlowRank
        }
        _ => SpreadKind::Uneven,
    }
}

/// What is read or written, given the row with the most time.
fn traffic(rows: &[(&FileRow, f64)], top: &FileRow, stake: Stake) -> FileTime {
    let alike = rows.iter().map(|&(row, _)| row).filter(|row| row.file.is_data() == top.file.is_data());
    let of_file = alike.clone().filter(|row| row.file == top.file && row.operation.moves_data());
    let operation = match top.operation.moves_data() {
        true => top.operation,
        false => {
            largest_sum(of_file.map(|row| (row.operation, row.bytes as f64))).map_or(FileOperation::Write, |it| it.0)
        }
    };
    let moving = alike.filter(|row| row.operation == operation && row.bytes > 0);
    let others = sum_by_key(moving.clone().filter(|row| row.file != top.file).map(|row| (&row.file, row.bytes as f64)));
    let stray = STRAY_SHARE * moving.clone().map(|row| row.bytes as f64).sum::<f64>();
    let sums = others.into_values().sorted_by(f64::total_cmp).scan(0.0, |sum, bytes| {
        *sum += bytes;
        Some(*sum)
    });
    FileTime {
        seconds: stake.io,
        is_text_both_ways: false,
        formatting_seconds: stake.formatting,
        file: top.file.clone(),
        more_files: sums.filter(|&sum| sum > stray).count(),
        operation,
        count: total(moving.clone().map(|row| row.count)),
        bytes: total(moving.map(|row| row.bytes)),
        spread: None,
        habit: None,
    }
}

pub(super) fn finding(data: &RunData) -> Option<Finding> {
    let tables = Tables::of(data);
    let stakes = (!tables.rows.is_empty()).then(|| tables.stakes())?;
    let split = LoadSplit::of(&stakes.iter().map(|(&who, stake)| (who, stake.all())).collect_vec());
    let is_uneven = !split.light.is_empty() && split.seconds > RATIO * split.others_seconds;
    let at_fault = if is_uneven { split.heavy.clone() } else { stakes.keys().copied().collect() };
    let of_ranks = |part: fn(&Stake) -> f64| mean(at_fault.iter().map(|who| part(&stakes[who])));
    let stake = Stake {
        io: of_ranks(|it| it.io),
        in_mpi: of_ranks(|it| it.in_mpi),
        formatting: of_ranks(|it| it.formatting),
        closing: of_ranks(|it| it.closing),
    };
    let rows = tables.weighted(&at_fault);
    // MPI may do its I/O in ways that pass no hook.
    if rows.iter().map(|(row, factor)| factor * row.seconds).sum::<f64>() < stake.io * at_fault.len() as f64 / 2.0 {
        return None;
    }

    let habit = match stake.formatting > stake.io {
        true => {
            // A binary file is smaller too, so it saves some of the time in calls.
            let saved_seconds = tables.saving(&stakes, Stake::all);
            Some(FileHabit {
                kind: HabitKind::Formatting,
                count: 0,
                bytes: 0,
                seconds: stake.formatting,
                saved_seconds,
            })
        }
        false => dominant_habit(&rows, at_fault.len()).map(|(habit, share)| FileHabit {
            seconds: share * stake.io,
            saved_seconds: match habit.kind {
                HabitKind::Locks => tables.saving_in_turns(&stakes, |stake| share * stake.io),
                HabitKind::Syncs => {
                    let share = share_of_synced(&rows);
                    tables.saving(&stakes, |stake| share * stake.io)
                }
                HabitKind::Opens => tables.saving(&stakes, |stake| share * stake.io + stake.closing),
                _ => tables.saving(&stakes, |stake| share * stake.io),
            },
            ..habit
        }),
    };
    let text_work = tables.text_work(&at_fault);
    let purposes = sum_by_key(text_work.iter().map(|&(purpose, _, seconds)| (purpose, seconds)));
    let (purpose, most) = largest(purposes.iter().map(|(&purpose, &seconds)| (purpose, seconds))).unzip();
    let weight = |&(row, factor): &(&FileRow, f64)| match habit.map(|habit| habit.kind) {
        Some(HabitKind::Formatting) => {
            f64::from(row.file.is_data() && Some(row.operation) == purpose) * row.bytes as f64
        }
        Some(kind) => f64::from(habit_of(row) == Some(kind)) * factor * part_of_habit(row).2,
        None => factor * row.seconds,
    };
    let (site, _) = largest_sum(rows.iter().map(|it| ((it.0.function, &it.0.path), weight(it))))?;
    let (top, _) = largest(rows.iter().filter(|it| (it.0.function, &it.0.path) == site).map(|it| (it.0, weight(it))))?;
    let mut found = FileTime { habit, ..traffic(&rows, top, stake) };
    found.is_text_both_ways = most.is_some_and(|most| most < ONE_WAY_SHARE * purposes.values().sum::<f64>());
    if is_uneven && !data.report.ranks.is_empty() {
        let even = mean(stakes.values().map(Stake::all));
        let saved_seconds = tables.saving(&stakes, |stake| (stake.all() - even).max(0.0));
        let (kind, others_seconds) = (spread_kind(&tables, &split, &found), split.others_seconds);
        found.spread = Some(FileSpread { kind, others_seconds, saved_seconds, caused: None });
    }

    let coverage =
        if data.report.on_part.is_some() && !data.report.ranks.is_empty() { data.window() } else { data.life() };
    let seconds = saving(&mut found, || tables.saving(&stakes, Stake::all), coverage)?;
    let ranks = if is_uneven && !data.report.ranks.is_empty() { at_fault.clone() } else { Vec::new() };
    let is_formatting = found.habit.is_some_and(|habit| habit.kind == HabitKind::Formatting);
    let coverage = Coverage { is_estimate: false, ..coverage };
    let finding = Finding { ranks, ..Finding::new(Evidence::Io(found), seconds, coverage, 0.0)? };
    let by_path =
        text_work.iter().filter(|it| Some(it.0) == purpose && is_formatting).map(|(_, path, seconds)| (path, *seconds));
    let culprit = Culprit::among(by_path.collect(), 0.0)
        .map(|it| Culprit { share: it.share * most.unwrap_or(0.0) / purposes.values().sum::<f64>(), ..it });
    let place = top.function.map(|function| Place::of_call(function, &top.path).into());
    Some(data.placed(Finding { culprit, ..finding }, place.as_ref()))
}

/// What the finding could save, if that is enough for one. A cause that would save too little is taken out of it.
fn saving(found: &mut FileTime, of_all: impl FnOnce() -> f64, coverage: Coverage) -> Option<f64> {
    let is_enough = |seconds: f64, share: f64| seconds >= LEAST_SECONDS.max(share * coverage.seconds);
    found.spread.take_if(|spread| !is_enough(spread.saved_seconds, MIN_SHARE));
    let least = if found.spread.is_some() { MIN_SHARE } else { HABIT_SHARE };
    found.habit.take_if(|habit| !is_enough(habit.saved_seconds, least));
    let of_causes = found.spread.iter().map(|it| it.saved_seconds).chain(found.habit.map(|it| it.saved_seconds));
    of_causes.reduce(f64::max).or_else(|| Some(of_all()).filter(|&seconds| is_enough(seconds, PLAIN_SHARE)))
}

/// Where files are what makes some ranks slow, the ranks' imbalance is no finding of its own. The waiting that it
/// causes then goes with the files'.
pub(super) fn explain(of_files: Option<&mut Finding>, of_ranks: Option<Finding>) -> Option<Finding> {
    let of_ranks = of_ranks?;
    if let Evidence::Imbalance(imbalance) | Evidence::SlowHost(imbalance, _) = &of_ranks.evidence
        && let Some(Finding { evidence: Evidence::Io(found), ranks, .. }) = of_files
        && let Some(spread) = found.spread.as_mut().filter(|_| *ranks == of_ranks.ranks)
        && 2.0 * (found.seconds + found.formatting_seconds - spread.others_seconds)
            >= imbalance.seconds - imbalance.others_seconds
    {
        spread.caused.clone_from(&imbalance.caused);
        return None;
    }
    Some(of_ranks)
}

/// Whether a finding on ranks that take turns at being late only sees their waits for a file's lock.
pub(super) fn explains_turns(of_files: &Finding, other: &Finding) -> bool {
    matches!(&of_files.evidence, Evidence::Io(found) if found.habit.is_some_and(|habit| habit.kind == HabitKind::Locks))
        && matches!(
            other.evidence,
            Evidence::MovingImbalance(_) | Evidence::Serialisation { .. } | Evidence::WindowLock
        )
        && other.seconds <= of_files.seconds
}
