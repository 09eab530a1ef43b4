//! Hardware counters, with the kernel's breakpoints in their place. Those are real counters, whose true values are
//! known.

use std::path::PathBuf;

use serde_json::Value;

use crate::harness::{Job, Mpi, Scratch, Sight, Trace, User, assert_within, compile, include, skip};

/// What `counted_phases.c` makes in each of its two regions.
const TRUE_COUNTS: [(&str, [f64; 2]); 3] = [
    ("instructions", [30_000.0, 105_000.0]),
    ("cache-references", [60_000.0, 15_000.0]),
    ("cache-misses", [30_000.0, 0.0]),
];

fn program() -> PathBuf {
    compile(Some(Mpi::Mpich), "counted_phases.c", &[&include(), "-Wno-unused-value"])
}

fn with_breakpoints(job: Job) -> Job {
    job.preload_after(compile(None, "breakpoint_counters.c", &["-shared", "-fPIC"]))
}

fn scenario(name: &str) -> Job {
    with_breakpoints(Job::launched(Mpi::Mpich, 1, program()).arg(name))
}

/// The counters run only while the thread is on the first of two cores. `None` if this machine has no second.
fn in_turns(job: Job) -> Option<Job> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cores: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let [first, second, ..] = cores[..] else { return None };
    Some(job.env("ONLY_ON_CORE", first.to_string()).env("CORES", format!("{first} {second}")))
}

fn rows<'a>(trace: &'a Trace, counter: &'a str) -> impl Iterator<Item = &'a Value> {
    trace.table("counters").iter().filter(move |row| row["name"] == counter)
}

fn sum<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> f64 {
    rows.filter_map(|row| row[key].as_f64()).sum()
}

/// Each count must be true within this share of its counter's total, and four standard errors of its samples.
#[track_caller]
fn assert_true_counts(trace: &Trace, tolerance: f64) {
    for (counter, counts) in TRUE_COUNTS {
        let (all, samples) = (counts[0] + counts[1], sum(rows(trace, counter), "samples"));
        let unplaced = sum(rows(trace, counter).filter(|row| row["region"].is_null()), "value");
        assert!(unplaced < all / 10.0, "{unplaced} of {counter} have no region");
        for (region, count) in ["missing", "hitting"].into_iter().zip(counts) {
            let found = sum(rows(trace, counter).filter(|row| row["region"] == region), "value");
            let error = if samples > 0.0 { 4.0 * (count * (all - count) / samples).sqrt() } else { 0.0 };
            let slack = error + tolerance * all;
            assert_within(found, count - slack - unplaced..=count + slack);
        }
    }
}

fn has_perf() -> bool {
    User::Unprivileged.sees(Sight::UserCode)
}

#[test]
fn phases_of_a_millisecond_get_their_own_counts_by_default() {
    if !has_perf() {
        return;
    }
    let trace = scenario("phases").trace_alone();
    assert_true_counts(&trace, 0.0);
    assert!(TRUE_COUNTS.iter().all(|(counter, _)| sum(rows(&trace, counter), "samples") >= 20.0));
    assert_eq!(sum(rows(&trace, "cache-misses"), "value"), 30_000.0);

    let rows = trace.table("stack_counts").iter();
    let misses = |function: &str| {
        let own = rows.clone().filter(|row| row["path"][0].as_str().is_some_and(|name| name.starts_with(function)));
        sum(own.map(|row| &row["counts"]), "cache-misses")
    };
    assert!(misses("missing") > 27_000.0 && misses("hitting") == 0.0, "{}", trace.report["stack_counts"]);
    let (text, tree) = (trace.prose(&[]), trace.prose(&["--tree"]));
    assert!(text.contains("Hardware rates by section") && text.contains("cache misses are those of"), "{text}");
    assert!(tree.contains("own cache misses function") && tree.contains("% | missing at"), "{tree}");

    let listing = trace.scratch.ranktrace(&["print", "merged.clog2"]).success().stdout;
    let readings = listing.lines().filter_map(|line| line.split_once(" cache-misses: count=")?.1.split(' ').next());
    let readings: Vec<u64> = readings.map(|count| count.parse().unwrap()).collect();
    assert!((5..100).contains(&readings.len()) && readings.iter().sum::<u64>() == 30_000, "{readings:?}");
}

#[test]
fn what_brief_threads_do_before_they_are_counted_is_made_up_for() {
    if has_perf() {
        let trace = scenario("brief_threads").trace_alone();
        assert!(rows(&trace, "instructions").all(|row| row["scaled"] == true));
        assert_within(sum(rows(&trace, "instructions"), "value"), 32_000.0..=48_000.0);
    }
}

#[test]
fn they_get_them_exactly_with_readings_at_calls() {
    if has_perf() {
        let trace = scenario("phases").env("RANKTRACE_COUNTERS_AT", "calls").trace_only();
        assert_true_counts(&trace, 0.0);
        assert!(rows(&trace, "instructions").all(|row| row["samples"].is_null() && row["apportioned"] == false));
        let listing = trace.scratch.ranktrace(&["print", "merged.clog2"]).success().stdout;
        let end = "end missing: cycles=0 instru=20 ca-ref=40 ca-mis=20 ";
        assert_eq!(listing.lines().filter(|line| line.contains(end)).count(), 1500);
        assert!(listing.contains("leave MPI_Finalize returned cycles=0 instru=0 ca-ref=0 ca-mis=0\n"));
    }
}

#[test]
fn counters_that_take_turns_are_scaled_to_within_a_tenth() {
    // One region is counted for 80% of its time and the other for 20%, so one factor for both would be far out.
    let at_calls = scenario("phases_with_uneven_turns").env("RANKTRACE_COUNTERS_AT", "calls");
    for job in [scenario("phases"), at_calls].into_iter().filter(|_| has_perf()) {
        let Some(job) = in_turns(job) else { return skip("counters that take turns, which needs two cores") };
        let trace = job.trace_alone();
        assert!(rows(&trace, "instructions").all(|row| row["scaled"] == true));
        assert_true_counts(&trace, 0.1);
    }
}

#[test]
fn counters_that_cannot_take_samples_give_one_figure_and_stay_out_of_findings_and_the_gate() {
    if has_perf() {
        let job = with_breakpoints(Job::launched(Mpi::Mpich, 2, program()).arg("more_work"));
        let trace = job.env("NO_SAMPLES", "1").trace_alone();
        let values: Vec<_> =
            rows(&trace, "instructions").map(|row| (row["region"].as_str(), row["value"].as_u64())).collect();
        assert_eq!(values, [(None, Some(40_000)), (None, Some(60_000))]);
        let text = trace.prose(&[]);
        assert!(
            text.contains("These include spinning in MPI") && !text.contains("instructions as the others"),
            "{text}"
        );
        trace.scratch.ranktrace(&["baseline", "ranktrace.out", "-o", "base.json"]).success();
        assert!(!std::fs::read_to_string(trace.scratch.path("base.json")).unwrap().contains("instructions"));
    }
}

#[test]
fn an_overloaded_rank_is_no_slow_host_and_a_slow_one_is() {
    let scratch = Scratch::new();
    if !has_perf() || !scratch.run(scratch.command("unshare").args(["-u", "true"])).status.success() {
        return skip("ranks with host names of their own, which need root");
    }
    let on_two_hosts = |name| {
        let job = Job::launched(Mpi::Mpich, 2, "unshare").arg("-u").arg("sh").arg("-c");
        with_breakpoints(job.arg("hostname host$PMI_RANK && exec \"$0\" $1").arg(program()).arg(name))
    };
    let expected =
        [("more_work", "imbalance", 1.5, "so the cause is more work"), ("slower", "slow_host", 1.0, "but more slowly")];
    for (name, kind, ratio, words) in expected {
        for at in ["flush", "calls"] {
            let trace = on_two_hosts(name).env("RANKTRACE_COUNTERS_AT", at).trace_alone();
            let (first, text) = (&trace.report["findings"][0], trace.prose(&[]));
            assert!(first["kind"] == kind && text.contains(words), "{text}");
            assert_within(first["instruction_ratio"].as_f64().unwrap(), 0.9 * ratio..=1.1 * ratio);
        }
    }
}
