//! Words for places in the traced program: frames, call paths, and the computation between two calls.

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::account::tree::{self, Culprit};
use ranktrace_analysis::files::{FileLabel, FilePath};
use ranktrace_analysis::place::{CallSite, CodeRegion, Phase, Place};
use ranktrace_analysis::usage::functions::Excess;
use ranktrace_model::Function;
use ranktrace_model::usage::KernelGroup;
use ranktrace_symbols::Frame;
use ranktrace_trace::matching::WaitKind;

use crate::clashes;
use crate::terminal::{fit, is_wide, shorten};
use crate::units::percent;

const MAX_FRAMES: usize = 3;
/// A call path that would be wider than this is shown without its last frame.
const PATH_WIDTH: usize = 55;
const STALL: &str = "waiting for the trace to be written";

/// In `operator<`, Rust's `<T as Trait>::f` and Python's `f.<locals>.g`, the brackets enclose no arguments.
fn has_own_brackets(name: &str) -> bool {
    name.contains("operator<") || name.contains("operator>") || name.starts_with('<') || name.contains(".<")
}

/// A function's name without template arguments.
pub(crate) fn plain_name(function: &str) -> String {
    let (mut name, mut depth, is_plain) = (String::new(), 0usize, has_own_brackets(function));
    for character in function.chars() {
        match character {
            '<' if !is_plain => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name
}

/// A frame without template arguments and outer namespaces, which fill a line and tell little.
pub(crate) fn short(frame: &Frame, width: usize) -> String {
    if is_wide() {
        return fit(&frame.to_string(), width);
    }
    let name = plain_name(&frame.name);
    let outer = name.rmatch_indices("::").nth(1).filter(|_| !has_own_brackets(&name) && !name.contains(['(', '{']));
    let name = outer.map_or(&name[..], |(at, _)| &name[at + 2..]);
    shorten(&Frame { name: name.into(), line: frame.line.clone() }.to_string(), &frame.to_string(), width)
}

/// What must follow the `shown` start of a path to tell it from others that start alike. It is mostly empty.
pub(crate) fn telling_callers(shown: &str, path: &[Frame]) -> String {
    let frames = path.iter().map(|frame| format!(" < ... < {}", short(frame, 60))).collect_vec();
    clashes::telling_parts(clashes::Parts::Frames, shown, || frames).into_iter().take(2).collect()
}

pub(crate) fn short_name(function: &str, width: usize) -> String {
    short(&Frame::named(function), width)
}

/// The innermost frames of a path, for the page.
pub(crate) fn path_text(frames: &[Frame]) -> String {
    frames.iter().take(4).map(|frame| short(frame, 80)).join(" < ")
}

/// The innermost frames of a path.
pub(crate) fn frames(path: &[Frame]) -> String {
    path.iter().take(MAX_FRAMES).map(|frame| short(frame, 60)).join(" < ")
}

/// `MPI_Send < exchange at grid.c:12 < main at grid.c:40`.
pub(crate) fn call_path(function: &str, path: &[Frame]) -> String {
    // An OpenMP runtime only stands between a parallel region and the function that has it.
    let is_needed = |&(depth, frame): &(usize, &Frame)| {
        !frame.is_of_openmp_runtime() || path[..depth].iter().all(|inner| inner.line.is_none())
    };
    let path = &useful_frames(path).iter().enumerate().filter(is_needed).map(|(_, it)| it.clone()).collect_vec();
    let (mut text, mut shown) = (function.to_owned(), 0);
    for (depth, frame) in path.iter().take(MAX_FRAMES).map(|frame| short(frame, 60)).enumerate() {
        if depth + 1 < MAX_FRAMES || text.len() + frame.len() < PATH_WIDTH {
            (text, shown) = (format!("{text} < {frame}"), depth + 1);
        }
    }
    text + &own_caller(path, shown)
}

/// The first frame that has a line, with its separator, if that is not among the first `shown`. Libraries are mostly
/// built without lines, so this is where the user's code calls them.
pub(crate) fn own_caller(path: &[Frame], shown: usize) -> String {
    match path.iter().find_position(|frame| frame.line.is_some()).filter(|&(depth, _)| depth >= shown) {
        Some((depth, frame)) => format!(" <{} {}", if depth > shown { " ... <" } else { "" }, short(frame, 60)),
        None => String::new(),
    }
}

/// The sentence on the function that holds most of some amount. `what` follows its share, as in "of that is".
pub(crate) fn culprit(found: &Culprit, what: &str) -> String {
    /// The function's line must have this part of its share to stand for all of it.
    const BULK: f64 = 0.75;
    let (share, mut path) = (percent(found.share, 1.0), found.path.to_vec());
    let line = path.first_mut().filter(|_| found.line_part < BULK).and_then(|frame| frame.line.take());
    let line = line.map(|(file, line)| {
        format!(" Its costliest line, {}:{line}, has {}.", fit(&file, 40), percent(found.line_part * found.share, 1.0))
    });
    format!("{share} {what} in {}.{}", function_with_callers(&path), line.unwrap_or_default())
}

/// A function that holds some time, with its nearest callers.
pub(crate) fn function_with_callers(path: &[Frame]) -> String {
    let named = |frame: &Frame| Frame { name: frame.function().into(), line: frame.line.clone() };
    let frames = tree::functions(path).rev().map(named).collect_vec();
    let text =
        frames.split_first().map(|(function, callers)| call_path(&short(function, 60), callers)).unwrap_or_default();
    // Python's libraries have lines too. The program's own file is that of the outermost frame.
    let file = |frame: &Frame| frame.line.as_ref().map(|(file, _)| file.clone());
    let own = frames.iter().rev().find_map(file).and_then(|own| frames.iter().find(|it| file(it) == Some(own.clone())));
    match own.map(|frame| short(frame, 60)).filter(|own| !text.contains(own)) {
        Some(own) => format!("{text} < ... < {own}"),
        None => text,
    }
}

/// The path, or nothing if it starts in mpi4py. It does that only where Python's frames are not known, and then says
/// nothing of the script.
pub(crate) fn useful_frames(path: &[Frame]) -> &[Frame] {
    let is_binding = |name: &str| name.contains("mpi4py") || (name.starts_with("MPI.") && name.contains(".so+0x"));
    if path.first().is_some_and(|frame| is_binding(&frame.name)) { &[] } else { path }
}

/// Finds the function that leads from one call to the other, and returns its depth in each path. A function that makes
/// both calls but has different callers is only a wrapper, so the search goes on outward.
fn common_caller(after: &[Frame], before: &[Frame]) -> Option<(usize, usize)> {
    let (mut found, mut passed) = (None, (0, 0));
    // The paths may join at a wrapper, part in its callers, and join again.
    while let Some((first, second)) = (passed.0..after.len()).find_map(|depth| {
        Some((depth, passed.1 + before[passed.1..].iter().position(|other| other.name == after[depth].name)?))
    }) {
        let callers = after[first..].iter().zip(&before[second..]).take_while(|(a, b)| a.name == b.name);
        let (length, outward) = (callers.clone().count(), callers.positions(|(a, b)| a != b).last().unwrap_or(0));
        (found, passed) = (Some((first + outward, second + outward)), (first + length, second + length));
    }
    let (first, second) = found?;
    // An offset in a binary names no function.
    let names = after[first.saturating_sub(1)..=first].iter().chain(&before[second.saturating_sub(1)..second]);
    names.into_iter().all(|frame| !frame.name.contains("+0x")).then_some((first, second))
}

pub(crate) fn at_call(place: &Place) -> String {
    place.call.map_or("an unknown call".to_owned(), |call| call_path(call.name(), &place.path))
}

/// The name of a code region in the JSON and the exports. `None` if the region is unknown.
pub fn region_name(region: &CodeRegion) -> Option<String> {
    let call = |(function, site): &CallSite| match site {
        Some(frame) => format!("{} in {frame}", function.name()),
        None => function.name().to_owned(),
    };
    let compute = |after: &Option<CallSite>, before: Option<String>| {
        let after = after.iter().map(|site| format!(" after {}", call(site)));
        format!("compute{}", after.chain(before.map(|before| format!(" before {before}"))).join(","))
    };
    Some(match region {
        CodeRegion::Between(after, before) => compute(after, before.as_ref().map(call)),
        CodeRegion::Before(after, name) => compute(after, Some(format!("region {name}"))),
        CodeRegion::Within(name) => name.to_string(),
        CodeRegion::Parallel(region, before) => {
            let before = before.iter().map(|site| format!(", before {}", call(site)));
            format!("compute within {}", call(&(Function::omp_parallel, region.clone()))) + &before.collect::<String>()
        }
        CodeRegion::Call(site) => call(site),
        CodeRegion::Stall => STALL.to_owned(),
        CodeRegion::Unknown => return None,
    })
}

fn label(file: &FileLabel, path: fn(&FilePath) -> &str) -> String {
    match file {
        FileLabel::File(file) => path(file).to_owned(),
        FileLabel::Directory(directory) => format!("{}*", path(directory)),
        FileLabel::Others => "(other files)".to_owned(),
        FileLabel::System => "(system and library files)".to_owned(),
        FileLabel::Missing => "(files that did not open)".to_owned(),
    }
}

/// A file's name for people. It is not escaped.
pub(crate) fn file_name(file: &FileLabel) -> String {
    label(file, |path| if path.short.is_empty() { "./" } else { &path.short })
}

/// A file's name in the JSON and the exports.
pub fn file_path(file: &FileLabel) -> String {
    label(file, |path| &path.absolute)
}

pub(crate) fn function_name(excess: &Excess) -> &str {
    excess.function.as_deref().unwrap_or("(in the kernel)")
}

/// The calls around a computation. Unless `is_brief`, it ends with the function that leads from one call to the other.
fn between_calls(place: &Place, is_brief: bool) -> Option<String> {
    let (after, before) = (useful_frames(&place.after_path), useful_frames(&place.path));
    let shared = common_caller(after, before);
    let side = |call: &str, path: &[Frame], depth: Option<usize>| match (depth, path.first()) {
        (_, None) => call.to_owned(),
        (Some(0), Some(Frame { line: Some((file, line)), .. })) => format!("{call} at {}:{line}", fit(file, 40)),
        (Some(0), _) => call.to_owned(),
        (None, Some(site)) => format!("{call} in {}", short(site, 60)),
        (Some(depth), _) => match (&path[depth].line, short_name(&path[depth - 1].name, 60)) {
            (Some((file, line)), callee) => format!("{callee} at {}:{line}", fit(file, 40)),
            (None, callee) => callee,
        },
    };
    let first = place.after.map(|call| side(call.name(), after, shared.map(|(depth, _)| depth)));
    let second = place.call.map(|call| side(call.name(), before, shared.map(|(_, depth)| depth)));
    let within = shared.filter(|_| !is_brief).map(|(depth, other)| {
        let name = |frame: &Frame| short_name(&frame.name, 60);
        // To get back to an earlier line, the function may have returned and been called again.
        let goes_back = after[depth].line.is_some() && before[other].line <= after[depth].line;
        let caller =
            after.get(depth + 1).filter(|_| goes_back).map(|caller| format!(" or its caller {}", name(caller)));
        format!(", in {}{}", name(&after[depth]), caller.unwrap_or_default())
    });
    let (within, is_same_call) = (within.unwrap_or_default(), place.after == place.call && after == before);
    Some(match (first, second) {
        // The loop may be in any of the callers.
        (Some(_), Some(_)) if is_same_call => format!("between calls of {}", at_call(place)),
        (Some(first), Some(second)) if first == second => format!("between calls of {first}{within}"),
        (Some(first), Some(second)) => {
            let class = first.rfind("::").map_or("", |at| &first[..at + 2]);
            format!("between {first} and {}{within}", second.strip_prefix(class).unwrap_or(&second))
        }
        (Some(first), None) => format!("after {first}"),
        (None, Some(second)) => format!("before {second}"),
        (None, None) => return None,
    })
}

/// The parallel region that a place is in.
pub(crate) fn parallel_region(place: &Place) -> String {
    let path = &place.after_path;
    let line = path.first().map(|frame| format!(" in {}{}", short(frame, 60), own_caller(path, 1)));
    format!("the parallel region{}", line.unwrap_or_default())
}

/// Where a place lies, as in "The extra work lies ...".
pub(crate) fn location(place: &Place) -> String {
    describe(place, "", "in ", false)
}

/// A place in a few words: a computation after `verb`, and anything else after `preposition`.
fn describe(place: &Place, verb: &str, preposition: &str, is_brief: bool) -> String {
    let quoted = |name: &str| format!("region \"{}\"", fit(name, 40));
    match (&*place.region, between_calls(place, is_brief)) {
        (CodeRegion::Between(..), Some(calls)) => format!("{verb}{calls}"),
        (CodeRegion::Between(..), None) => format!("{verb}in a thread that makes no call"),
        (CodeRegion::Before(_, name), Some(calls)) => format!("{verb}{calls}, before {}", quoted(name)),
        (CodeRegion::Before(_, name), None) => format!("{verb}before {}", quoted(name)),
        (CodeRegion::Within(name), Some(calls)) => format!("{verb}in {}, {calls}", quoted(name)),
        (CodeRegion::Within(name), None) => format!("{verb}in {}", quoted(name)),
        (CodeRegion::Call((function, _)), _) => {
            preposition.to_owned() + &call_path(function.name(), &place.path[..place.path.len().min(2)])
        }
        (CodeRegion::Parallel(_, None), _) => format!("{verb}in {}", parallel_region(place)),
        (CodeRegion::Parallel(_, Some((function, site))), _) => {
            let line =
                site.iter().flat_map(|site| &site.line).map(|(file, line)| format!(" at {}:{line}", fit(file, 40)));
            format!("{verb}in {}, before {}{}", parallel_region(place), function.name(), line.collect::<String>())
        }
        (CodeRegion::Stall, _) => format!("{preposition}{STALL}"),
        (CodeRegion::Unknown, _) => format!("{preposition}not in the timeline"),
    }
}

pub(crate) fn reason(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Join => "join",
        WaitKind::Signal | WaitKind::Woken => "signal",
        WaitKind::Fork => "fork",
        WaitKind::Finalize => "wait in MPI_Finalize",
        WaitKind::LateSender => "late sender",
        WaitKind::LateReceiver => "late receiver",
        WaitKind::WaitAtBarrier => "wait at barrier",
        WaitKind::WaitAtNxn => "wait in all-to-all",
        WaitKind::LateBroadcast => "late broadcast",
        WaitKind::EarlyReduce => "early reduce",
        WaitKind::EarlyScan => "early scan",
        WaitKind::LateNeighbor => "late neighbour",
        WaitKind::LockContention => "lock contention",
        WaitKind::LatePost => "late post",
        WaitKind::EarlyWait => "early wait",
    }
}

/// Completes "They wait in MPI_Send, ...".
pub(crate) fn awaited(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Join => "for a thread to end",
        WaitKind::Signal | WaitKind::Woken => "for another thread to wake them",
        WaitKind::Fork => "for the next parallel region",
        WaitKind::Finalize | WaitKind::WaitAtBarrier | WaitKind::WaitAtNxn => "for the last rank to arrive",
        WaitKind::LateSender => "for a late sender",
        WaitKind::LateReceiver => "for a late receiver",
        WaitKind::LateBroadcast => "for a late root",
        WaitKind::EarlyReduce => "for the last rank's data",
        WaitKind::EarlyScan => "for a lower rank's data",
        WaitKind::LateNeighbor => "for a late neighbour",
        WaitKind::LockContention => "for another rank's lock",
        WaitKind::LatePost => "for the target's MPI_Win_post",
        WaitKind::EarlyWait => "for the last MPI_Win_complete",
    }
}

/// What a rank does at a place, for tables. It tells sleep from computing. `is_brief` is as for [`between_calls`].
pub(crate) fn activity(report: &Report, rank: u32, place: &Place, is_brief: bool) -> String {
    let verb = match sleeps(report, rank, place) {
        true if was_suspended(report, rank) => "stopped or blocked ",
        true => "blocked ",
        false => "computing ",
    };
    describe(place, verb, "", is_brief)
}

pub(crate) fn was_suspended(report: &Report, rank: u32) -> bool {
    report.usage.processes.iter().any(|row| row.owner.rank == rank && !row.owner.of_child && row.suspension.is_some())
}

/// Whether a rank's computation at a place is mostly sleep, I/O or a suspension.
pub(crate) fn sleeps(report: &Report, rank: u32, place: &Place) -> bool {
    /// The rows of one rank, out of `rows` that are sorted by rank.
    fn of_rank<T>(rows: &[T], rank: u32, owner: fn(&T) -> u32) -> &[T] {
        &rows[rows.partition_point(|row| owner(row) < rank)..rows.partition_point(|row| owner(row) <= rank)]
    }
    let kernel = of_rank(&report.usage.kernel, rank, |row| row.owner.rank).iter();
    let kernel = kernel.filter(|row| row.region == place.region).map(|row| match row.group {
        KernelGroup::Blocked => row.seconds.unwrap_or(0.0),
        KernelGroup::Preempted => 0.0,
        _ => -row.seconds.unwrap_or(0.0),
    });
    let samples = of_rank(&report.usage.hotspots, rank, |row| row.owner.rank).iter();
    let running: f64 = samples.filter(|row| row.region == place.region).map(|row| row.seconds).sum();
    place.phase() == Phase::Compute && kernel.sum::<f64>() > running
}
