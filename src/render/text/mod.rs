//! The report for people. No line is wider than 100 columns, and no table grows with the number of ranks.

mod account;
mod by_rank;
mod calls;
mod counters;
mod cpu;
mod files;
mod findings;
mod hotspots;
mod marks;
mod memory;
mod messages;
mod moving;
mod periods;
mod ranks;
mod rates;
mod slow_calls;
mod stat;
mod thread_findings;
mod threads;
mod tree;
mod unseen;
mod waits;

use std::convert::Infallible;

use itertools::{Itertools, chain};
use ranktrace_analysis::account::Account;
use ranktrace_analysis::report::{Messages, Summary};
use ranktrace_analysis::usage::summary;
use ranktrace_analysis::warning::Warning;
use ranktrace_analysis::{Report, spread};
use ranktrace_hang::RunState;
use unicode_width::UnicodeWidthStr;

use crate::lists::name_ranks;
use crate::terminal::{WIDTH, fit, joined, paragraph};
use crate::units::{count, counted, percent, time};
use crate::warnings::warning_text;

pub(crate) use account::{heading as account_heading, state_name, states as account_states};
pub(crate) use files::FileSum;
pub(crate) use findings::{Detail, all_clear, sentences};
pub use stat::Stat;
pub(crate) use waits::{efficiency_caveat, shows_efficiency};

/// The most damaged files that get a warning each. More warnings would bury the figures.
const MAX_DAMAGE_WARNINGS: usize = 3;

pub fn text_report(whole: &Report) -> String {
    let on_part = whole.while_on();
    let (report, warnings) = (on_part.as_ref().unwrap_or(whole), &whole.run.warnings);
    let (summaries, functions) = (summary::by_process(&whole.usage), spread::hotspots(&report.usage));
    let (by_rank, [waits, causes, critical_path]) = (waits::by_rank(report), waits::tables(report));
    // The totals go on where the timeline does not.
    let needs_totals = by_rank.is_empty() || report.run.timeline_share < 1.0 || !report.run.complete;
    // Where calls were missed or the timeline shows none, "no messages" and "no time in MPI" would be guesses.
    let misses_calls = report.run.setting.missed_calls;
    let may_lack_messages = misses_calls || report.ranks.iter().any(|time| time.unknown_seconds > 0.0);
    let has_messages = report.messages != Messages::default();
    joined([
        [headline(&report.run), waits::efficiency(report), waits::hybrid_efficiency(report).into_iter().collect()]
            .concat(),
        crate::errors::section(report),
        only_while_on(report).into_iter().chain(account::section(report)).collect(),
        crate::status::finding(&report.status),
        warning_lines(warnings),
        findings::section(report),
        tree::top(&report.account),
        periods::section(report),
        by_rank,
        if needs_totals && !misses_calls { ranks::section(report) } else { Vec::new() },
        threads::threads(report),
        threads::regions(report),
        marks::regions(report),
        waits,
        causes,
        critical_path,
        cpu::section(report, &summaries),
        hotspots::section(report, &summaries, &functions),
        files::section(report),
        memory::section(report),
        calls::by_function(report),
        calls::by_path(report),
        if has_messages || !may_lack_messages { messages::pairs(report) } else { Vec::new() },
        messages::sizes(report),
        calls::locks(report),
        threads::waits(report),
        marks::markers(report),
        marks::counters(report),
        rates::by_rank(report, &summaries),
        rates::by_region(report),
        counters::others(report, &summaries),
        cpu::kernel(report, &summaries),
        calls::children(report),
        [counters::notes(report), notes(report)].concat(),
    ])
}

/// Says which tables leave out the time in which the program had switched recording off.
fn only_while_on(report: &Report) -> Option<String> {
    let off = time(report.on_part.as_ref()?.account.left_out_seconds);
    let text = format!(
        "Only the part in which MPI_Pcontrol had recording on: the split by state, the call tree, and the tables of \
         hot spots, calls, files, locks and messages leave out the other {off}. --json has the whole run."
    );
    Some(paragraph("", &text))
}

/// The headline and the warnings, then what `section` makes of the time account, and then the notes.
fn with_account<E>(report: &Report, section: impl Fn(&Account) -> Result<Vec<String>, E>) -> Result<String, E> {
    let lines = section(report.on_part.as_ref().map_or(&report.account, |part| &part.account))?;
    let (run, part) = (&report.run, Vec::from_iter(only_while_on(report)));
    Ok(joined([headline(run), warning_lines(&run.warnings), part, lines, notes(report)]))
}

/// Whether a range of time was asked for in which no process has a timeline.
fn lacks_range(report: &Report) -> bool {
    let processes = &report.usage.processes;
    !processes.is_empty() && processes.iter().all(|row| row.messages_sent.is_none())
}

/// The process tables alone. Unlike the report's tables, they have a row for every rank.
pub fn stat_report(report: &Report, stats: &[Stat]) -> String {
    let tables = stats.iter().filter(|_| !report.usage.processes.is_empty()).map(|&stat| stat::section(report, stat));
    joined(chain!([headline(&report.run), warning_lines(&report.run.warnings)], tables, [stat::notes(report)]))
}

/// The call tree alone.
pub fn tree_report(report: &Report) -> String {
    // Counts are sums over the whole run.
    let counts = if report.on_part.is_some() { &[][..] } else { &report.usage.stack_counts };
    let Ok(text) = with_account(report, |account| Ok::<_, Infallible>(tree::whole(account, counts)));
    text
}

/// The callers of one function. The error says why there are none.
pub fn callers_report(report: &Report, function: &str) -> Result<String, String> {
    with_account(report, |account| tree::callers(account, function))
}

/// Says which binaries lack names or lines, and which calls the timeline lacks.
fn notes(report: &Report) -> Vec<String> {
    let notes =
        report.run.warnings.iter().filter(|warning| matches!(warning, Warning::Symbols(_) | Warning::Summed { .. }));
    notes.map(|note| paragraph("", &warning_text(note))).collect()
}

/// The command, cut to `width` columns; what it ran on; and how it ended. All three texts are escaped.
pub(crate) fn overview(run: &Summary, width: usize) -> [String; 3] {
    let setting = &run.setting;
    let mut what = Vec::new();
    if setting.library.is_some() || setting.hosts == 0 {
        what.push(counted(run.ranks.into(), "rank"));
        let children = setting.children.programs.iter().map(|(_, processes)| processes).sum();
        what.extend((children > 0).then(|| counted(children, "child process")));
        what.extend((setting.hosts > 0).then(|| counted(setting.hosts as u64, "host")));
        what.extend(setting.library.iter().filter(|name| !name.is_empty()).map(|name| fit(name, 30)));
    } else {
        what.extend((setting.processes > 1).then(|| counted(setting.processes as u64, "process")));
        what.extend([counted(setting.threads.max(1), "thread"), "no MPI".to_owned()]);
    }
    let ending = match run.state {
        RunState::Running => "still running",
        RunState::Dead => "dead, incomplete",
        RunState::Deadlocked => "deadlocked",
        RunState::Finished if setting.missed_calls => "finished",
        RunState::Finished if run.complete => "complete",
        RunState::Finished | RunState::Unknown => "incomplete",
    };
    let verdict = match () {
        () if setting.missed_calls => format!("{ending}, MPI calls missed"),
        () if run.lost_events > 0 => format!("{ending}, {} lost", counted(run.lost_events, "event")),
        () if run.timeline_share < 1.0 => format!("{ending}, timeline covers {}", percent(run.timeline_share, 1.0)),
        () if run.complete => format!("{ending}, no events lost"),
        () => ending.to_owned(),
    };
    let command = match setting.command.split_first() {
        Some((program, arguments)) => chain(program.rsplit('/').next(), arguments.iter().map(|it| &**it)).join(" "),
        None if setting.hosts == 0 => "MPE trace".to_owned(),
        None => "unknown command".to_owned(),
    };
    let among = match setting.commands {
        0 | 1 => String::new(),
        commands => format!(" (first of {} commands)", count(commands as u64)),
    };
    [fit(&command, width - among.len()) + &among, what.join(", "), verdict]
}

fn headline(run: &Summary) -> Vec<String> {
    let [command, what, verdict] = overview(run, WIDTH);
    let facts = [what, time(run.seconds), verdict].join("    ");
    let line = format!("{command}    {facts}");
    let mut lines = if line.width() <= WIDTH { vec![line] } else { vec![command, paragraph("", &facts)] };
    lines.extend(part(run).map(|part| paragraph("", &part)));
    lines
}

/// Says what part of the run was asked for, if not all.
pub(crate) fn part(run: &Summary) -> Option<String> {
    let focus = &run.setting.focus;
    let ranks = focus.ranks.as_ref().map(|ranks| name_ranks((0..run.ranks).filter(|&rank| ranks.contains(rank))));
    let [from, to] = [(focus.from_ns, "the start"), (focus.to_ns, "the end")]
        .map(|(ns, open)| ns.map_or(open.to_owned(), |ns| format!("{} s", ns as f64 / 1e9)));
    let range = focus
        .limits_time()
        .then(|| format!("from {from} to {to}, which leaves out counters, hot spots and the table of files"));
    chain(ranks, range).reduce(|ranks, range| format!("{ranks}, {range}")).map(|parts| format!("Only {parts}"))
}

/// Shared cores come first, then damaged files, and then the other warnings that are not minor.
fn warning_lines(warnings: &[Warning]) -> Vec<String> {
    let lines = |is_chosen: fn(&Warning) -> bool| {
        warnings.iter().filter(move |one| is_chosen(one)).map(|one| paragraph("! ", &warning_text(one)))
    };
    let mut damage = lines(Warning::is_damage).collect_vec();
    if damage.len() > MAX_DAMAGE_WARNINGS {
        let all = format!("! {} files in all are damaged; --json lists them.", count(damage.len() as u64));
        damage.splice(MAX_DAMAGE_WARNINGS.., [all]);
    }
    let others = lines(|one| !one.is_minor() && !one.is_damage() && !matches!(one, Warning::Cores(_)));
    chain!(lines(|one| matches!(one, Warning::Cores(_))), damage, others).collect()
}
