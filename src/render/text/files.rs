//! The table of files, and the finding on the time that they take.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::files::{FileLabel, FileRow};
use ranktrace_analysis::report::{FileHabit, FileSpread, FileTime, Finding, HabitKind, SpreadKind};
use ranktrace_analysis::sums::{group_by_key, largest_sum, total};
use ranktrace_model::files::FileOperation;

use super::thread_findings::on_ranks;
use crate::lists::{capitalized, name_ranks, number_list};
use crate::places::{at_call, call_path, culprit, file_name};
use crate::terminal::{WIDTH, fit, more_time, table, titled, with_details};
use crate::units::{bytes, count, counted, percent, time};

const MAX_ROWS: usize = 6;
/// Files are listed if they take this share of the run, or if the program's own have this many bytes.
const LEAST_SHARE: f64 = 0.01;
const LEAST_BYTES: u64 = 1_000_000;
/// A row with a smaller share of both the time and the bytes is left to the JSON.
const LEAST_ROW_SHARE: f64 = 0.01;

/// One operation on one file, summed over ranks and call paths.
pub(crate) struct FileSum<'a> {
    pub file: &'a FileLabel,
    pub operation: FileOperation,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub ranks: Vec<u32>,
    /// The call path with the most time.
    pub place: Option<String>,
}

impl FileSum<'_> {
    /// By falling time. The ranks' children are left out.
    pub fn all(report: &Report) -> Vec<FileSum<'_>> {
        let groups = group_by_key(report.files.iter().filter(|row| !row.of_child), |&row| (&row.file, row.operation));
        let sums = groups.into_iter().map(|((file, operation), rows)| {
            let paths = rows.iter().filter(|row| !row.path.is_empty());
            let place = largest_sum(paths.filter_map(|row| Some(((row.function?, &row.path), row.seconds))));
            let sum = |amount: fn(&FileRow) -> u64| total(rows.iter().map(|row| amount(row)));
            FileSum {
                file,
                operation,
                count: sum(|row| row.count),
                bytes: sum(|row| row.bytes),
                seconds: rows.iter().map(|row| row.seconds).sum(),
                ranks: rows.iter().map(|row| row.rank).dedup().collect(),
                place: place.map(|((function, path), _)| call_path(function.name(), path)),
            }
        });
        sums.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
    }
}

fn rate(amount: u64, seconds: f64) -> String {
    format!("{}/s", bytes((amount as f64 / seconds.max(1e-9)) as u64))
}

pub(super) fn section(report: &Report) -> Vec<String> {
    let sums = FileSum::all(report);
    let own_bytes = total(sums.iter().filter(|sum| sum.file.is_data()).map(|sum| sum.bytes));
    let seconds: f64 = sums.iter().map(|sum| sum.seconds).sum();
    if seconds < LEAST_SHARE * report.account.seconds() * report.ranks.len().max(1) as f64 && own_bytes < LEAST_BYTES {
        return Vec::new();
    }
    let is_large = |sum: &FileSum| {
        sum.seconds >= LEAST_ROW_SHARE * seconds
            || (sum.file.is_data() && sum.bytes as f64 > LEAST_ROW_SHARE * own_bytes as f64)
    };
    let (mut sums, small): (Vec<_>, Vec<_>) = sums.into_iter().partition(is_large);
    let (shown, several) = (sums.len().min(MAX_ROWS), report.ranks.len() > 1);
    sums.extend(small);
    let rows = sums[..shown].iter().map(|sum| {
        let moved = match sum.operation.moves_data() {
            true => [bytes(sum.bytes), bytes(sum.bytes / sum.count.max(1)), rate(sum.bytes, sum.seconds)],
            false => ["-"; 3].map(str::to_owned),
        };
        let (operation, ranks): (&str, _) =
            (sum.operation.into(), several.then(|| fit(&number_list(&sum.ranks).0, 10)));
        chain!([fit(&file_name(sum.file), 28), operation.to_owned(), time(sum.seconds), count(sum.count)], moved, ranks)
            .collect()
    });
    let header = ["file", "", "time", "calls", "bytes", "mean", "rate", "ranks"];
    let places =
        sums.iter().map(|sum| Vec::from_iter(sum.place.iter().map(|it| format!("      {}", fit(it, WIDTH - 6)))));
    let lines = with_details(table(&header[..7 + usize::from(several)], &[0, 1, 7], rows), places);
    let title = if several {
        "Files, summed over ranks; the rate is the bytes divided by the time in the calls"
    } else {
        "Files"
    };
    titled(title, lines, more_time(&sums, shown, "more row", |sum| sum.seconds))
}

/// `out.h5`, or `out.0 and 7 more files`.
fn files(found: &FileTime) -> String {
    let more = (found.more_files > 0).then(|| format!(" and {}", counted(found.more_files as u64, "more file")));
    fit(&file_name(&found.file), 60) + &more.unwrap_or_default()
}

/// The verb for one, the verb for several, and the gerund.
fn verbs(found: &FileTime) -> [&'static str; 3] {
    if found.operation == FileOperation::Read { ["reads", "read", "reading"] } else { ["writes", "write", "writing"] }
}

fn ranks_at_fault(finding: &Finding, report: &Report) -> f64 {
    (if finding.ranks.is_empty() { report.ranks.len().max(1) } else { finding.ranks.len() }) as f64
}

/// `41 GB at 52 MB/s`. The totals say nothing of the rate in a range of time.
fn volume(finding: &Finding, found: &FileTime, report: &Report) -> String {
    match (report.run.setting.focus.limits_time(), ranks_at_fault(finding, report)) {
        (true, _) => format!("{} over the whole run", bytes(found.bytes)),
        (false, ..=1.0) => format!("{} at {}", bytes(found.bytes), rate(found.bytes, found.seconds)),
        (false, _) => format!("{} at {} in all", bytes(found.bytes), rate(found.bytes, found.seconds)),
    }
}

/// What is wrong, and what to try.
fn of_spread(finding: &Finding, found: &FileTime, spread: &FileSpread, report: &Report) -> [String; 3] {
    let (who, is_one) = (capitalized(&name_ranks(&finding.ranks)), finding.ranks.len() == 1);
    let ([one, several, gerund], file) = (verbs(found), files(found));
    let [own, theirs] = [found.seconds + found.formatting_seconds, spread.others_seconds].map(time);
    match spread.kind {
        SpreadKind::Alone => [
            format!("{who} {} {file} alone, {}.", if is_one { one } else { several }, volume(finding, found, report)),
            format!("{} in parallel", capitalized(gerund)),
            "Try MPI-IO or a file for each rank, or doing it in a thread of its own.".to_owned(),
        ],
        SpreadKind::SlowRank => [
            format!(
                "{who} {} slow on {}: {own} against {theirs} on the others, for about as many bytes or fewer.",
                if is_one { "is" } else { "are" },
                fit(&file_name(&found.file), 60)
            ),
            "Equal speed".to_owned(),
            "Compare the ranks' accesses in `files` of --json, and their flags such as O_SYNC. If those are alike, \
             look at \
             the host or at the part of the file system that it uses."
                .to_owned(),
        ],
        SpreadKind::Uneven => [
            format!("{who} spend{} {own} on {file}, and the others {theirs} on files.", if is_one { "s" } else { "" }),
            "Even shares".to_owned(),
            "Try dividing that I/O among the ranks.".to_owned(),
        ],
    }
}

fn of_habit(finding: &Finding, found: &FileTime, habit: &FileHabit, report: &Report) -> [String; 3] {
    let several = ranks_at_fault(finding, report) > 1.0;
    let (each, share) =
        (if several { " on the mean rank" } else { "" }, percent(habit.seconds, finding.looked_at_seconds));
    let among = if several && !finding.ranks.is_empty() {
        format!(" of {}", name_ranks(&finding.ranks))
    } else {
        on_ranks(finding)
    };
    let takes = format!("{} ({share}){each}{among}", time(habit.seconds));
    let ([_, verb, _], file) = (verbs(found), files(found));
    let whole = if report.run.setting.focus.limits_time() {
        " over the whole run"
    } else if several {
        " in all"
    } else {
        ""
    };
    let (first, saving, advice) = match habit.kind {
        HabitKind::SmallAccesses => (
            format!(
                "Many small {verb}s of {file} take {takes}: {}{whole}, with {} on average.",
                counted(habit.count, "call"),
                bytes(habit.bytes / habit.count.max(1))
            ),
            "Larger ones",
            match finding.place.call.is_some_and(|call| call.is_mpi()) {
                true => {
                    "They are made inside MPI-IO. Try a layout in which each rank's data is contiguous, collective \
                     calls, or the \
                         MPI's hints for collective buffering."
                }
                false => "Try a buffer, no flush after each line, or one call for a whole array.",
            },
        ),
        HabitKind::Opens => (
            format!(
                "Opening and closing files takes {takes}, for {}{whole}, mostly of {}.",
                counted(habit.count, "open"),
                fit(&file_name(&found.file), 60)
            ),
            "Fewer opens",
            match found.file {
                FileLabel::System => "Try putting the software on a local disk, or in a container's image.",
                FileLabel::Missing => "Try shorter search paths, or looking for a file less often.",
                _ => {
                    "Try keeping files open, or fewer and larger files. An open that truncates a large file is slow \
                     too."
                }
            },
        ),
        HabitKind::Syncs => (
            format!("Syncing {file} to the disk takes {takes}, in {}{whole}.", counted(habit.count, "call")),
            "Fewer syncs, with the writing that goes with them,",
            "Try committing less often, or syncing only where a crash must not lose the data.",
        ),
        HabitKind::Locks => (
            format!("Waiting for the lock on {file} takes {takes}."),
            "Doing without it",
            "Try a file for each writer, or holding the lock for less time.",
        ),
        HabitKind::Formatting => (
            format!(
                "{} the text of {file} takes {takes}, and all calls on files only {}.",
                match found.operation {
                    _ if found.is_text_both_ways => "Formatting and parsing",
                    FileOperation::Read => "Parsing",
                    _ => "Formatting",
                },
                time(found.seconds)
            ),
            "A binary format",
            if found.operation == FileOperation::Read { "" } else { "Less output would help too." },
        ),
    };
    [first, saving.to_owned(), advice.to_owned()]
}

/// `gain` completes "would save", given the seconds. `waiting` has the sentences on the waiting that it causes in MPI.
pub(super) fn sentences(
    finding: &Finding,
    found: &FileTime,
    report: &Report,
    gain: impl Fn(f64) -> String,
    waiting: Vec<String>,
) -> (String, Vec<String>) {
    let spread = found.spread.iter().map(|it| (of_spread(finding, found, it, report), it.saved_seconds));
    let mut causes =
        spread.chain(found.habit.map(|it| (of_habit(finding, found, &it, report), it.saved_seconds))).collect_vec();
    // How a rank writes matters less than that it does so alone, unless it hardly writes at all.
    if found.habit.is_some_and(|habit| habit.kind == HabitKind::Formatting) {
        causes.reverse();
    }
    if causes.is_empty() {
        let all = found.seconds + found.formatting_seconds;
        let first = format!(
            "File I/O takes {} of the time{}, for {} {}: {}.",
            percent(all, finding.looked_at_seconds),
            on_ranks(finding),
            verbs(found)[2],
            files(found),
            volume(finding, found, report)
        );
        let mean = bytes(found.bytes / found.count.max(1));
        let advice =
            format!("A call moves {mean} on average. Try moving less, a faster file system, or computing meanwhile.");
        causes.push(([first, "Without it the run".to_owned(), advice], finding.seconds));
    }
    let place = match &finding.culprit {
        Some(it) => Some(culprit(it, "of the work on text is")),
        None => {
            (!finding.place.path.is_empty()).then(|| format!("The largest part is in {}.", at_call(&finding.place)))
        }
    };
    let advice =
        causes.iter().map(|([_, saving, advice], seconds)| format!("{saving} would save {}. {advice}", gain(*seconds)));
    let further = causes.iter().skip(1).map(|([what, ..], _)| what.clone());
    // The place is that of the habit, which comes first only if it is formatting.
    let is_of_first = found.habit.is_none_or(|habit| habit.kind == HabitKind::Formatting);
    let (early, late) = if is_of_first { (place, None) } else { (None, place) };
    (
        causes[0].0[0].clone(),
        chain!(early, further, late, waiting, advice.map(|text| text.trim_end().to_owned())).collect(),
    )
}
