//! The findings, in sentences: what is wrong, where, how much could be gained and what to try.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::place::{Phase, Place};
use ranktrace_analysis::report::{Caused, Evidence, Finding, Imbalance, LoadSplit, Measure, Reason};
use ranktrace_analysis::sums::largest_sum;
use ranktrace_analysis::waits::Part;
use ranktrace_analysis::warning::Warning;
use ranktrace_environment::settings::OptionalProbe;
use ranktrace_hang::RunState;
use ranktrace_model::function::Group;
use ranktrace_model::{Function, Paradigm, Role};
use ranktrace_trace::matching::WaitKind;

use super::{files, memory, moving, slow_calls, thread_findings, unseen};
use crate::lists::{beyond, capitalized, name_ranks, name_some, number_list};
use crate::places::{self, at_call, awaited, function_name, location, short_name, sleeps, was_suspended};
use crate::terminal::{fit, paragraph, table};
use crate::units::{bytes, count, counted, percent, time};

const INDENT: &str = "   ";
const MAX_HOSTS: usize = 3;
const LOW_EFFICIENCY: f64 = 0.7;
/// The share that counts as nearly all.
const BULK: f64 = 0.9;
/// Two times that differ by this share give percentages that visibly differ.
const MUCH: f64 = 0.05;
const NO_RANGE: &str = "There is no timeline of this range, so it cannot be judged.";

/// What follows a finding's first sentence.
pub(crate) enum Detail {
    Sentence(String),
    /// A header and rows, all escaped. The first column is text.
    Table(Vec<String>, Vec<Vec<String>>),
}

/// The first `most` findings. Those after the first `whole` keep only their first and last detail, which say where the
/// fault is and what to try.
pub(super) fn section(report: &Report, most: usize, whole: usize) -> Vec<String> {
    if report.findings.is_empty() {
        return Vec::from_iter(all_clear(report).map(|text| paragraph("", text)));
    }
    let findings = (1..).zip(&report.findings).take(most).map(|(number, finding)| {
        let (first, mut rest) = sentences(finding, report);
        if number > whole && rest.len() > 2 {
            rest.drain(1..rest.len() - 1);
        }
        let rest = rest.into_iter().map(|detail| match detail {
            Detail::Sentence(text) => paragraph(INDENT, &text),
            Detail::Table(header, rows) => textwrap::indent(&table(&header, &[0], rows.into_iter()).join("\n"), INDENT),
        });
        [paragraph(&format!("{number}. "), &first)].into_iter().chain(rest).join("\n")
    });
    let more = beyond(report.findings.len(), most);
    let more = more.map(|more| format!("The whole report has {}.", counted(more as u64, "more finding")));
    vec![chain!(super::lacks_range(report).then(|| NO_RANGE.to_owned()), findings, more).join("\n\n")]
}

pub(crate) fn all_clear(report: &Report) -> Option<&'static str> {
    let (run, processes, figures) = (&report.run, &report.usage.processes, &report.waiting.efficiency);
    let is_sampled = !processes.is_empty() && processes.iter().all(|row| row.owner.of_child || row.sampling.is_some());
    match run.state {
        RunState::Deadlocked => None,
        _ if super::lacks_range(report) => Some(NO_RANGE),
        _ if report.waiting.critical_path.is_empty() && run.setting.hosts == 0 => None,
        _ if report.waiting.critical_path.is_empty() => {
            (run.timeline_share < 1.0).then_some("There is no timeline in which to look for waits.")
        }
        _ if report.run.shares_cores() => Some("Nothing else stands out, but shared cores can hide a fault."),
        _ if run.setting.has_openmp && run.setting.focus.limits_time() => {
            Some("Nothing else stands out. OpenMP's regions are judged only over the whole run.")
        }
        _ if [figures.parallel, figures.openmp, figures.hybrid].into_iter().flatten().any(|it| it < LOW_EFFICIENCY) => {
            Some("No one cause stands out, though the efficiency is low. The tables show where the time goes.")
        }
        _ if !is_sampled => Some(
            "The recorded calls show no fault. The time between them cannot be judged without samples: it may be work, \
             sleep, I/O or spinning.",
        ),
        _ if run.complete
            && !run.warnings.iter().any(|warning| matches!(warning, Warning::Usage(_)))
            && run.timeline_share >= 1.0
            && report.waiting.efficiency.parallel.is_some() != report.ranks.is_empty() =>
        {
            Some("Nothing stands out.")
        }
        _ => Some("Nothing stands out in what the trace covers."),
    }
}

/// Names the time of which a saving is a share, unless the reader would take it for the headline's.
fn of_what(finding: &Finding, report: &Report) -> String {
    let run = &report.run;
    let is_window = run.timeline_share < 1.0 && report.waiting.efficiency.seconds == Some(finding.looked_at_seconds);
    let is_other = !run.setting.focus.limits_time() && (finding.looked_at_seconds / run.seconds - 1.0).abs() > MUCH;
    match !finding.is_dated && !finding.estimated && (is_window || is_other) || covered_part(finding, report).is_some()
    {
        true => format!(" of the {} analysed", time(finding.looked_at_seconds)),
        false => String::new(),
    }
}

/// The ends of a part of the run, unless it is the range that was asked for, which the headline names.
pub(super) fn cut_part(part: Part, report: &Report) -> Option<(f64, f64)> {
    let (run, focus) = (&report.run, &report.run.setting.focus);
    let asked_seconds = focus.overlap(0, (run.seconds * 1e9) as i64) as f64 / 1e9;
    let is_all = |(from, to): (f64, f64)| run.timeline_share >= 1.0 || to - from >= 0.9 * asked_seconds;
    part.bounds().filter(|&bounds| !(focus.limits_time() && is_all(bounds)))
}

/// The part of the run that could be looked at for a finding, unless that is all that was asked for.
fn covered_part(finding: &Finding, report: &Report) -> Option<(f64, f64)> {
    cut_part(finding.part, report).filter(|_| !finding.is_dated)
}

pub(super) fn only_from((from, to): (f64, f64), report: &Report) -> String {
    format!("only the time from {} to {} of the run's {}", time(from), time(to), time(report.run.seconds))
}

/// Whether the extra time is mostly sleep or I/O. The exact amount of sleep is known only for a whole run.
fn is_sleep(finding: &Finding, found: &Imbalance, report: &Report) -> bool {
    let sleeps_there = || {
        finding.ranks.first().is_some_and(|&rank| sleeps(report, rank, &finding.place) && !was_suspended(report, rank))
    };
    match found.unseen.first() {
        Some(&(reason, _)) => reason == Reason::Asleep,
        None => finding.functions.is_empty() && sleeps_there(),
    }
}

/// Whether the extra time is known, or taken, to be the program's own code.
fn is_work(finding: &Finding, found: &Imbalance, report: &Report) -> bool {
    found.unseen.is_empty() && !is_sleep(finding, found, report)
}

pub(crate) fn sentences(finding: &Finding, report: &Report) -> (String, Vec<Detail>) {
    let (first, rest) = statement(finding, report);
    let covers = covered_part(finding, report).map(|(from, to)| match to < report.run.seconds {
        true => format!("This covers {}.", only_from((from, to), report)),
        false => format!("This covers the time from {} on.", time(from)),
    });
    (chain([moving::dated(first, finding, report)], covers).join(" "), rest)
}

fn statement(finding: &Finding, report: &Report) -> (String, Vec<Detail>) {
    let bound = if finding.estimated { "up to an estimated" } else { "up to" };
    let gain_of = |seconds: f64| {
        format!(
            "{bound} {} ({}{})",
            time(seconds),
            percent(seconds, finding.looked_at_seconds),
            of_what(finding, report)
        )
    };
    let gain = gain_of(finding.seconds);
    let (place, ranks) = (&*finding.place, name_ranks(&finding.ranks));
    let on = thread_findings::on_ranks(finding);
    let whole = if report.run.setting.focus.limits_time() || finding.is_dated { "whole run" } else { "time" };
    let (first, rest) = match &finding.evidence {
        Evidence::Imbalance(found) => {
            let sharing = format!(" Try giving {} a share of it.", name_ranks(&found.others));
            let dynamic = format!(" {}", moving::ADVICE);
            let (saving, advice) = match found.others.len() < finding.ranks.len() {
                _ if is_sleep(finding, found, report) => {
                    ("Evening it out", " Try sharing that I/O among the ranks, or overlapping it with work.")
                }
                _ if !is_work(finding, found, report) => ("Evening it out", ""),
                _ if !found.other_turns.is_empty() => ("Even work", &*dynamic),
                true => ("Even work", &*sharing),
                false => ("Even work", " Try dividing that work by its cost, or speeding it up."),
            };
            return imbalance(finding, found, report, format!("{saving} would save {gain}.{advice}"));
        }
        Evidence::SlowHost(found, hosts) => {
            let names = name_some(hosts.iter().map(|host| fit(host, 40)), MAX_HOSTS, ", ");
            let subject = if hosts.len() == 1 { format!("Host {names} seems") } else { format!("Hosts {names} seem") };
            let advice = "Try the job on other hosts: if the same ranks lag there, they have more work.";
            let (first, rest) = imbalance(finding, found, report, format!("Equal speed would save {gain}. {advice}"));
            return (format!("{subject} slow. {first}"), rest);
        }
        Evidence::MovingImbalance(found) => moving::sentences(finding, found, report, &gain),
        Evidence::Backlog(found) => slow_calls::backlog(finding, found, &gain),
        Evidence::NoProgress(found) => slow_calls::no_progress(finding, found, report, &gain),
        Evidence::Io(found) => {
            let caused = found.spread.iter().flat_map(|spread| &spread.caused);
            files::sentences(
                finding,
                found,
                report,
                gain_of,
                caused.filter_map(|it| victims(it, "The others")).collect(),
            )
        }
        Evidence::Memory(found) => memory::sentences(finding, found, &gain),
        Evidence::WindowLock => slow_calls::window_locks(finding, report, &gain),
        &Evidence::Serialisation { kind, replayed_seconds, busiest_seconds } => {
            let (what, advice) = match kind {
                WaitKind::LateSender | WaitKind::LateReceiver => (
                    "Ranks work one after another",
                    "Try posting receives and sends before the work, or passing results on in smaller pieces.",
                ),
                _ => ("Ranks take turns at being late", "Try evening out the work of each step, or fewer collectives."),
            };
            let first = format!(
                "{what}: even on an instant network{} the run would take {}, though no rank works for more than {}.",
                if report.run.shares_cores() { " and idle cores" } else { "" },
                time(replayed_seconds),
                time(busiest_seconds)
            );
            let most = format!("They wait in {}, {}.", at_call(place), awaited(kind));
            let advice = format!("Working in parallel would save {gain}. {advice}");
            (first, chain!([most], turns(report), [advice]).collect())
        }
        &Evidence::TinyMessages { count: messages, mean_bytes } => {
            let first = format!("{} messages are tiny, with {} on average.", count(messages), bytes(mean_bytes));
            let most = place.call.map(|_| format!("Most of them are sent by {}.", at_call(place)));
            let advice =
                format!("Fewer messages would save {gain}. Try packing all those for one rank into one message.");
            (first, most.into_iter().chain([advice]).collect())
        }
        &Evidence::Polling { count: polls, seconds } => {
            let share = percent(seconds, finding.looked_at_seconds);
            let first = format!("Polling takes {share} of the time{on}, in {}.", counted(polls, "call"));
            let advice =
                format!("Less polling would save {gain}. Try polling after more work, or MPI_Wait when there is none.");
            (first, vec![format!("The largest part is in {}.", at_call(place)), advice])
        }
        &Evidence::Unexplained { seconds, there_seconds, is_analysed } => {
            let why = if is_analysed {
                " that is not waiting for a late partner"
            } else {
                ", perhaps waiting for a late partner"
            };
            let share = percent(seconds, finding.looked_at_seconds);
            let first = format!("Each rank spends {} ({share}) in MPI{why}.", time(seconds));
            let advice = match place.call.map(|call| call.spec().group) {
                _ if !is_analysed => "Waits in this call are not analysed. A barrier before it would show them.",
                Some(Group::Io) => "That is the file system's time. Try fewer and larger accesses, made collectively.",
                Some(Group::OneSided) => "Try fewer epochs, with more accesses in each.",
                Some(Group::Communicator) => "Try making communicators once, and keeping them.",
                Some(Group::Collective) => "Try fewer collectives, less data in them, or their nonblocking forms.",
                _ => "That is usually the time to move the data. Try sending less, or computing meanwhile.",
            };
            let most = format!("{} of it is in {}.", time(there_seconds), at_call(place));
            let bound = (finding.seconds < BULK * seconds)
                .then(|| format!("The ranks' work limits the saving to {}.", time(finding.seconds)));
            (first, chain!([most], bound, [advice.to_owned()]).collect())
        }
        Evidence::Lock { count: waits, waited_seconds, holder } => {
            let (waited, times) = (time(*waited_seconds), counted(*waits, "time"));
            let (what, advice) = match place.call {
                Some(Function::python_gil) => {
                    ("Python's GIL", "Try processes in place of threads, or calls that release the GIL.")
                }
                Some(Function::omp_critical) => {
                    ("A critical section", "Try doing less in it, or a reduction or atomic in its place.")
                }
                Some(Function::omp_atomic) => {
                    ("The lock of OpenMP's reductions and wide atomics", "Try reducing less data, or less often.")
                }
                Some(Function::omp_ordered) => (
                    "An ordered section",
                    "Try schedule(static, 1), so that the threads take turns, or keeping the results for later.",
                ),
                _ => ("A lock", "Try doing less under the lock, or a lock for each part of the data."),
            };
            let first = format!("{what} is contended{on}: threads waited {waited} for it, {times}.");
            let holder =
                (!holder.is_empty()).then(|| format!("The holder mostly unlocks it in {}.", places::frames(holder)));
            let advice = format!("Without that the run would save {gain}. {advice}");
            (first, chain!([format!("They wait in {}.", at_call(place))], holder, [advice]).collect())
        }
        Evidence::IdleThreads { threads, idle_seconds, busy, stragglers } => {
            let idle = match threads {
                1 => format!("1 thread is idle for {}", time(*idle_seconds)),
                _ => format!("{} threads are idle for {} each", count((*threads).into()), time(*idle_seconds)),
            };
            let first = stragglers.as_ref().map_or(format!("{idle}, on average."), |found| straggling(found, &idle));
            let joins = place.call.is_some_and(|call| call.role() == Role::Join);
            let how = match (joins, *threads == 1) {
                (true, true) => "It ends early, and the run goes on waiting",
                (true, false) => "They end early, and the run goes on waiting",
                (false, true) => "It waits",
                (false, false) => "They wait",
            };
            let most = format!("{how} in {}.", at_call(place));
            let busy =
                busy.as_ref().map(|busy| format!("The work that the run waits for lies mostly {}.", location(busy)));
            let advice =
                format!("Keeping all threads busy would save {gain}. Try handing out the work in smaller pieces.");
            (first, chain!([most], busy, [advice]).collect())
        }
        Evidence::Serial { serial_seconds, is_lower_limit, cores, function } => {
            thread_findings::serial(finding, (*serial_seconds, *is_lower_limit), *cores, function.as_deref(), &gain)
        }
        Evidence::ThreadImbalance(found) => {
            let caused = found
                .caused
                .iter()
                .flat_map(|caused| chain([waiting(caused, true)], victims(caused, "The other ranks")));
            thread_findings::imbalance(finding, found, &gain, caused.collect())
        }
        &Evidence::ShortRegions { count, has_barriers, work_seconds, overhead_seconds } => {
            thread_findings::short_regions(finding, count, has_barriers, [work_seconds, overhead_seconds], &gain)
        }
        &Evidence::OpenmpWaits { seconds } => thread_findings::other_waits(finding, seconds, &gain),
        &Evidence::Binding(found) => thread_findings::binding(finding, found, report, &gain),
        &Evidence::Suspended { seconds } => {
            let who = match finding.ranks.len() {
                0 => "The program was".to_owned(),
                1 => format!("{} was", capitalized(&ranks)),
                _ => format!("{} were", capitalized(&ranks)),
            };
            let first = format!("{who} stopped for {}, as by SIGSTOP, a debugger or a frozen cgroup.", time(seconds));
            (first, vec![format!("The tables include that time. Without it the run would save {gain}.")])
        }
        Evidence::Unseen | Evidence::MissedCalls => {
            let share = percent(finding.share, 1.0);
            unseen::sentences(finding, &format!("{share} of the {whole}{on} ({})", time(finding.seconds)))
        }
        &Evidence::SharedCores { share, in_mpi_seconds } => {
            let who = if report.ranks.len() <= 1 { "Threads" } else { "Ranks" };
            let mean = if finding.share > share + 0.005 { ", on average" } else { "" };
            let first = format!("{who} wait for a core, which takes {} of the {whole}{mean}.", percent(share, 1.0));
            let unexplained = in_mpi_seconds.map(|seconds| {
                format!("That is the likely cause of the {} in MPI that no late partner explains.", time(seconds))
            });
            (first, unexplained.into_iter().chain([format!("A core for each thread would save {gain}.")]).collect())
        }
        &Evidence::Tracer { displaced_seconds, stalled_seconds, hook_seconds } => {
            let first = format!("Tracing itself takes {gain}.");
            let in_hooks =
                format!("go to recording calls and new threads.{}", commonest_call(report).unwrap_or_default());
            let parts = [
                (hook_seconds, &*in_hooks),
                (displaced_seconds, "go to waiting for a core while the recorder's threads run. Try leaving one free."),
                (stalled_seconds, "go to waiting for the trace to be written. Try a faster disk, or --max-size 0."),
            ];
            let parts = parts.iter().filter(|(seconds, _)| *seconds > finding.seconds / 10.0);
            (first, parts.map(|(seconds, what)| format!("{} {what}", time(*seconds))).collect())
        }
    };
    (first, rest.into_iter().map(Detail::Sentence).collect())
}

/// The sentence on the function that is called most often, with the option that leaves it unrecorded if there is one.
/// `--exclude` would not do, since the hooks still count what it keeps out of the timeline.
fn commonest_call(report: &Report) -> Option<String> {
    let (function, _) = largest_sum(report.calls.iter().map(|row| (row.function, row.count as f64)))?;
    let probe = match function.paradigm() {
        Paradigm::OpenMp => Some(OptionalProbe::OpenMp),
        Paradigm::Io => Some(OptionalProbe::Io),
        _ => function.is_futex().then_some(OptionalProbe::Futex),
    };
    let option = probe.map(|probe| format!(", which --probes=-{probe} leaves unrecorded"));
    Some(format!(" The commonest is {}{}.", function.name(), option.unwrap_or_default()))
}

/// Who works while the others wait, and where: the two largest places of the critical path.
fn turns(report: &Report) -> Vec<String> {
    let rows = report.waiting.critical_path.iter().filter(|row| row.place.phase() == Phase::Compute);
    let rows = rows.sorted_by_key(|row| &row.place).collect_vec();
    let places = rows.chunk_by(|a, b| a.place == b.place).map(|rows| {
        let ranks = name_ranks(rows.iter().map(|row| row.rank).sorted());
        (rows.iter().map(|row| row.seconds).sum::<f64>(), &*rows[0].place, ranks)
    });
    let places = places.sorted_by(|a, b| b.0.total_cmp(&a.0)).take(2).collect_vec();
    let large = places.iter().filter(|(seconds, ..)| *seconds > places[0].0 / 4.0);
    let sentence = |(seconds, place, ranks): &(f64, &Place, String)| {
        format!("{} of the critical path is on {ranks}, {}.", time(*seconds), location(place))
    };
    large.map(sentence).collect()
}

fn times_as_long(seconds: f64, others_seconds: f64) -> String {
    match seconds / others_seconds {
        ratio @ ..100.0 => format!("{ratio:.1}x as long as"),
        _ => "far longer than".to_owned(),
    }
}

fn straggling(found: &LoadSplit, idle: &str) -> String {
    let (list, is_one) = number_list(&found.heavy);
    let subject = if is_one { format!("Thread {list} works") } else { format!("Threads {list} work") };
    let how = times_as_long(found.seconds, found.others_seconds);
    format!("{subject} {how} the others ({} against {}), so {idle}.", time(found.seconds), time(found.others_seconds))
}

/// The first sentence of an imbalance.
fn comparison(finding: &Finding, found: &Imbalance, report: &Report) -> String {
    let how = times_as_long(found.seconds, found.others_seconds);
    // Nothing says how much of a range was sleep.
    let may_sleep = found.includes_sleep || !is_work(finding, found, report) || report.run.setting.focus.limits_time();
    let verb = match (may_sleep, finding.ranks.len() == 1) {
        (true, true) => "is outside MPI",
        (true, false) => "are outside MPI",
        (false, true) => "computes",
        (false, false) => "compute",
    };
    let who = capitalized(&name_ranks(&finding.ranks));
    let others = if found.others.len() < finding.ranks.len() { &name_ranks(&found.others) } else { "the others" };
    let [own, theirs] = [found.seconds, found.others_seconds].map(time);
    let unit = if found.measure == Measure::Sampled { " of CPU time" } else { "" };
    let without = if matches!(found.measure, Measure::Unpreempted { .. }) { ", without waits for a core" } else { "" };
    format!("{who} {verb} {how} {others} ({own}{unit} against {theirs}{without}).")
}

fn imbalance(finding: &Finding, found: &Imbalance, report: &Report, advice: String) -> (String, Vec<Detail>) {
    let is_one = finding.ranks.len() == 1;
    let preempted = match found.measure {
        Measure::Unpreempted { elapsed_seconds } if elapsed_seconds > 1.2 * found.seconds => {
            Some(time(elapsed_seconds))
        }
        _ => None,
    };
    let preempted = preempted
        .map(|all| format!("With its waits for a core it takes {all}. The saving and the tables include those waits."));
    let unseen = found.unseen.iter();
    let unseen = unseen.map(|&(why, seconds)| format!("{} of the difference is {}.", time(seconds), unseen::what(why)));
    let caused = found.caused.as_ref().map(|caused| waiting(caused, is_one));
    let place = (finding.place.phase() != Phase::Unknown).then(|| {
        let what = if is_work(finding, found, report) { "work" } else { "time" };
        let subject = match found.share_there {
            BULK.. => format!("The extra {what}"),
            0.5.. => format!("Most of the extra {what}"),
            share => format!("The largest part of the extra {what}, {},", percent(share, 1.0)),
        };
        format!("{subject} lies {}{}", location(&finding.place), if finding.functions.is_empty() { "." } else { ":" })
    });
    let functions = (!finding.functions.is_empty()).then(|| {
        let row = |part| vec![short_name(function_name(part), 60), time(part.seconds), time(part.others_seconds)];
        let own = if is_one { name_ranks(&finding.ranks) } else { "these".to_owned() };
        let what = if finding.part.bounds().is_some() { "sampled over the whole run in" } else { "sampled in" };
        Detail::Table(vec![what.to_owned(), own, "others".to_owned()], finding.functions.iter().map(row).collect())
    });
    let victims = found.caused.as_ref().and_then(|caused| victims(caused, "The others"));
    let culprit = finding.culprit.as_ref().map(|found| {
        let whole =
            if finding.is_dated || covered_part(finding, report).is_some() { " over the whole run" } else { "" };
        places::culprit(found, &format!("of the extra time{whole} is"))
    });
    let others = (!found.other_turns.is_empty())
        .then(|| format!("At other times the slowest is {}.", moving::turns(&found.other_turns, report)));
    let pace = found.pace.filter(|_| is_work(finding, found, report)).map(|it| super::rates::pace(&it, is_one));
    let (before, after) = (chain!(culprit, preempted, unseen, pace, place), chain!(others, caused, victims, [advice]));
    let details = chain!(before.map(Detail::Sentence), functions, after.map(Detail::Sentence));
    (comparison(finding, found, report), details.collect())
}

fn victims(caused: &Caused, who: &str) -> Option<String> {
    let (kind, function, path) = caused.victims.as_ref()?;
    Some(format!("{who} wait in {}, {}.", places::call_path(function.name(), path), awaited(*kind)))
}

fn waiting(caused: &Caused, is_one: bool) -> String {
    let sum = caused.direct_seconds + caused.indirect_seconds;
    let subject = if is_one { "It causes" } else { "They cause" };
    let mut text = format!("{subject} {} of the {} of waiting", time(sum), time(caused.all_seconds));
    if caused.indirect_seconds > sum / 20.0 && !caused.through.is_empty() {
        let [direct, indirect] = [caused.direct_seconds, caused.indirect_seconds].map(time);
        text += &format!(": {direct} directly, {indirect} through {}", name_ranks(&caused.through));
    }
    text + "."
}
