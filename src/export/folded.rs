//! Folded stacks, which flame graph tools read: a line for each path, outermost frame first, and its nanoseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::account::tree::functions;
use ranktrace_analysis::account::{Account, StackRow};
use ranktrace_analysis::sums::sum_by_key;
use ranktrace_model::{Function, Role};
use ranktrace_render::escape;
use ranktrace_symbols::CallPath;

// The variants' comments are the help of `export --weight`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Weight {
    /// The time in MPI and pthread calls
    Time,
    /// The part of it spent waiting for another rank, or for a lock
    Waiting,
    /// All time on a core, computation included
    Cpu,
    /// All time of all threads, running or not
    Wall,
}

impl Weight {
    /// Whether it comes from the time account, which not every trace has.
    pub fn needs_account(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }
}

/// Sums over the ranks, and returns the number of lines.
pub fn folded(report: &Report, weight: Weight, mut out: impl Write) -> io::Result<usize> {
    let mut lines = match weight {
        Weight::Time => call_lines(report, false),
        Weight::Waiting => call_lines(report, true),
        Weight::Cpu => account_lines(&report.account, |row| row.on_core_seconds),
        Weight::Wall => account_lines(&report.account, |row| row.seconds),
    };
    lines.retain(|_, ns| *ns > 0);
    lines.iter().try_for_each(|(stack, ns)| writeln!(out, "{stack} {ns}"))?;
    out.flush().map(|()| lines.len())
}

/// The stacks have the frames of `report --tree`. Time with no stack has one frame, such as `[idle]`.
fn account_lines(account: &Account, seconds: fn(&StackRow) -> f64) -> BTreeMap<String, u64> {
    // Ranks mostly share their paths, so each path is put into words once.
    let sums = sum_by_key(account.stacks.iter().map(|row| ((&row.path, row.state), seconds(row))));
    let lines = sums.into_iter().map(|((path, state), seconds)| match path.is_empty() {
        true => (format!("[{}]", <&str>::from(state)), seconds),
        false => (functions(path).map(|it| frame(it.function())).join(";"), seconds),
    });
    sum_by_key(lines).into_iter().map(|(stack, seconds)| (stack, (seconds * 1e9).round() as u64)).collect()
}

fn call_lines(report: &Report, only_waits: bool) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::<(&CallPath, Function, Option<&str>), f64>::new();
    let mut add = |path, function, kind, seconds| *sums.entry((path, function, kind)).or_default() += seconds;
    if only_waits {
        let waits = report.waiting.waits.iter();
        waits.for_each(|row| add(&row.path, row.function, Some(row.kind.name()), row.seconds));
        report.locks.iter().for_each(|row| add(&row.path, row.function, Some("lock"), row.seconds));
    } else {
        // The time of a scope, such as a program's own state in MPE's files, includes the calls within it.
        let calls = report.calls.iter().filter(|row| row.function.role() != Role::Scope);
        calls.for_each(|row| add(&row.path, row.function, None, row.seconds));
        // Those inside an MPI call are part of its time.
        let on_files = report.files.iter().filter_map(|row| Some((row, row.function.filter(|it| it.is_io())?)));
        on_files.for_each(|(row, function)| add(&row.path, function, None, row.seconds));
    }
    let mut lines = BTreeMap::<String, u64>::new();
    for ((path, function, kind), seconds) in sums {
        // Without their lines, the calls of one function stand on one box.
        let callers = path.iter().rev().map(|frame| &*frame.name);
        let leaf = match path.first().and_then(|frame| frame.line.as_ref()) {
            Some((file, line)) => format!("{} ({file}:{line})", function.name()),
            None => function.name().to_owned(),
        };
        let sum = lines.entry(callers.chain([&*leaf]).chain(kind).map(frame).join(";")).or_default();
        *sum = sum.saturating_add((seconds * 1e9).round() as u64);
    }
    lines
}

/// Makes a name safe as a frame, since the format has no quoting. Readers split at semicolons, skip lines that start
/// with `# `, and take a last word that is a number for a second weight.
fn frame(name: &str) -> String {
    let name = escape(name).replace(';', ":");
    let name = if name.trim().is_empty() { "(no name)" } else { name.trim() };
    let ends_in_number =
        name.rsplit(' ').next().is_some_and(|word| word.chars().all(|c| c.is_ascii_digit() || c == '.'));
    if ends_in_number || name.starts_with('#') { format!("[{name}]") } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::frame;

    #[test]
    fn a_name_cannot_split_a_stack_end_a_line_or_pass_for_a_weight() {
        let names = ["a;b", "a\nb 7", "# note", "step 2.5", " ", "solve<2, 3>"].map(frame);
        assert_eq!(names, ["a:b", "[a\\nb 7]", "[# note]", "[step 2.5]", "(no name)", "solve<2, 3>"]);
    }
}
