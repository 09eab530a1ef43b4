//! The sentences of the findings about OpenMP's teams, serial work and binding.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::report::{Binding, Finding, ThreadImbalance};

use crate::lists::{capitalized, name_ranks};
use crate::places::{culprit, frames, function_name, location, parallel_region, short_name};
use crate::units::{count, counted, percent, time};

/// The first sentence, and the others.
type Sentences = (String, Vec<String>);

/// " on rank 3", or nothing if no rank is more at fault than the others.
pub(super) fn on_ranks(finding: &Finding) -> String {
    if finding.ranks.is_empty() { String::new() } else { format!(" on {}", name_ranks(&finding.ranks)) }
}

/// `gain` completes "would save". `waiting` has the sentences on the waiting that it causes in MPI.
pub(super) fn imbalance(finding: &Finding, found: &ThreadImbalance, gain: &str, waiting: Vec<String>) -> Sentences {
    let &ThreadImbalance { count: times, threads, longest_seconds, loops, .. } = found;
    let (on, region) = (on_ranks(finding), parallel_region(&finding.place));
    let place = match &found.barrier[..] {
        [] => region,
        barrier => format!("the code before the barrier in {}", frames(barrier)),
    };
    let first = match loops {
        1 => format!("Threads{on} have uneven work in {place}."),
        _ => format!("Threads{on} have uneven work in {} loops, and most of all in {place}.", count(loops as u64)),
    };
    let others_seconds = found.fellows_seconds();
    let who = found.slowest.map_or("The slowest thread".to_owned(), |thread| format!("Thread {thread} of the team"));
    let others = if threads == 2 {
        "the other".to_owned()
    } else {
        format!("the other {} an average of", threads.saturating_sub(1))
    };
    let [own, theirs] = [longest_seconds, others_seconds].map(time);
    let figures = format!("{who} takes {own} there, and {others} {theirs}, over {}.", counted(times, "pass"));
    let changes = found
        .slowest
        .is_none()
        .then(|| "The slowest thread is not always the same one, so the threads' totals look even.".to_owned());
    let advice = match others_seconds < longest_seconds / 20.0 {
        true => {
            "Try schedule(dynamic) for a loop, fewer dependences for tasks, or sharing out a single or master block."
        }
        false => "Try schedule(dynamic) for a loop, or smaller tasks, or dividing the work by its cost.",
    };
    (first, chain!([figures], changes, waiting, [format!("Even work would save {gain}. {advice}")]).collect())
}

/// `function` has the most samples at the finding's place.
pub(super) fn serial(
    finding: &Finding,
    (seconds, is_lower_limit): (f64, bool),
    cores: u32,
    function: Option<&str>,
    gain: &str,
) -> Sentences {
    let (share, at_least) =
        (percent(seconds, finding.looked_at_seconds), if is_lower_limit { "at least " } else { "" });
    let first =
        format!("Only one thread works{} for {at_least}{share} of the run ({}).", on_ranks(finding), time(seconds));
    let most = match (&finding.culprit, finding.place.call.or(finding.place.after), function) {
        (Some(it), ..) => Some(culprit(it, "of that is")),
        (None, None, None) => None,
        (None, None, Some(name)) => {
            Some(format!("The most sampled function of that thread is {}.", short_name(name, 60)))
        }
        (None, _, function) => {
            let function =
                function.map(|name| format!(" The most sampled function there is {}.", short_name(name, 60)));
            Some(format!("It spends longest {}.{}", location(&finding.place), function.unwrap_or_default()))
        }
    };
    let parts = finding
        .functions
        .iter()
        .map(|part| format!("{} ({})", short_name(function_name(part), 60), time(part.seconds)));
    let parts = (finding.functions.len() > usize::from(finding.culprit.is_some()))
        .then(|| format!("The functions that run alone for longest are {}.", parts.format(", ")));
    let advice = format!(
        "Spreading that work over {} would save {gain}. Try running it in parallel, or beside the other threads' work.",
        counted(cores.into(), "core")
    );
    (first, chain!(most, parts, [advice]).collect())
}

/// The times are the sums of the region's `passes`, each of which ends in a barrier or in its join.
pub(super) fn short_regions(
    finding: &Finding,
    passes: u64,
    has_barriers: bool,
    times: [f64; 2],
    gain: &str,
) -> Sentences {
    const PASSIVE: &str = "OMP_WAIT_POLICY=passive makes the overhead much larger.";
    let [work, overhead] = times.map(|seconds| time(seconds / passes.max(1) as f64));
    let (what, how, advice) = match has_barriers {
        true => {
            ("The work between OpenMP's barriers is", "passes a barrier", "Try nowait, or more work between barriers.")
        }
        false => {
            ("Parallel regions are", "runs", "Try one region around the outer loop, or an if clause for small sizes.")
        }
    };
    let first = format!("{what} too short for the overhead{}.", on_ranks(finding));
    let region = parallel_region(&finding.place);
    let most = format!(
        "The largest loss is in {region}, which {how} {}, each with {work} of work and {overhead} of overhead.",
        counted(passes, "time")
    );
    (first, vec![most, format!("Without the overhead the run would save {gain}. {advice} {PASSIVE}")])
}

pub(super) fn other_waits(finding: &Finding, seconds: f64, gain: &str) -> Sentences {
    let (on, seconds) = (on_ranks(finding), time(seconds));
    let first = format!("Threads{on} spend {seconds} in OpenMP that neither uneven work nor locks explain.");
    let most = format!("Look first at {}.", parallel_region(&finding.place));
    let causes = "The usual causes are tasks or iterations that depend on each other, and tasks or chunks of a loop \
                  that are too small.";
    (first, vec![most, format!("Without that the run would save {gain}. {causes}")])
}

pub(super) fn binding(finding: &Finding, found: Binding, report: &Report, gain: &str) -> Sentences {
    let Binding { threads, cores, host_cores, ranks, .. } = found;
    let who = match (finding.ranks.len(), report.ranks.is_empty()) {
        (_, true) => "The process runs".to_owned(),
        (0, _) => "Each rank runs".to_owned(),
        (1, _) => format!("{} runs", capitalized(&name_ranks(&finding.ranks))),
        _ => format!("{} each run", capitalized(&name_ranks(&finding.ranks))),
    };
    let allowed = match host_cores > cores {
        true => format!("bound to {cores} of the host's {host_cores} cores"),
        false => format!("on {}", counted(cores.into(), "core")),
    };
    let first = format!("{who} {} {allowed}.", counted(threads.into(), "thread"));
    if !found.has_spare_cores() {
        let full = if ranks > 1 { format!(" for its {ranks} ranks") } else { String::new() };
        let gain = format!("A core for each thread would save {gain}, but the host has no more{full}.");
        let advice =
            format!("Try OMP_NUM_THREADS={cores}. The work then takes as long, but no thread waits for a core.");
        return (first, vec![gain, advice]);
    }
    let wanted = threads.min(found.free_cores());
    let library = report.run.setting.library.as_deref();
    let flag = match library {
        None => {
            "Try it without taskset or numactl, and look for OMP_PLACES and for calls of sched_setaffinity.".to_owned()
        }
        Some(name) if name.starts_with("Open MPI") => {
            format!("Try mpirun --map-by slot:PE={wanted}, or --bind-to none.")
        }
        Some(name) if name.starts_with("Intel") => format!("Try I_MPI_PIN_DOMAIN={wanted}."),
        Some(_) => format!("Try mpiexec -bind-to core:{wanted}, or -bind-to none."),
    };
    (
        first,
        vec![
            format!("With {wanted} cores the run would save {gain}."),
            format!("{flag} Under Slurm, try srun --cpus-per-task={wanted}."),
        ],
    )
}
