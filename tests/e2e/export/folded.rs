//! Folded stacks, read by inferno.

use inferno::flamegraph::{self, Options};
use serde_json::Value;

use super::{DIR, export};
use crate::harness::{Job, Mpi, Scratch, Trace, root, shared};

/// The width of each box of the flame graph whose name starts so, in nanoseconds.
fn widths(trace: &Trace, flags: &[&str], name: &str) -> Vec<u64> {
    let (folded, mut svg) = (export(&trace.scratch, DIR, "folded", "-", flags).success().stdout, Vec::new());
    let mut options = Options::default();
    options.min_width = 0.0;
    flamegraph::from_lines(&mut options, folded.lines(), &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    let titles = svg.split("<title>").filter_map(|rest| rest.strip_prefix(name)?.split_once(" samples, "));
    titles.map(|(title, _)| title.rsplit_once('(').unwrap().1.replace(',', "").parse().unwrap()).collect()
}

fn ns<'a>(rows: impl IntoIterator<Item = &'a Value>) -> u64 {
    rows.into_iter().map(|row| (row["seconds"].as_f64().unwrap() * 1e9).round() as u64).sum()
}

#[test]
fn boxes_are_as_wide_as_the_reports_time_or_waiting() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "waits.c").env("RANKTRACE_PROBES", "-io").trace_only();
    let (calls, waits) = (trace.table("calls"), trace.table("waits"));
    assert_eq!(widths(&trace, &[], "all "), [ns(calls)]);
    assert_eq!(widths(&trace, &["--ranks", "1"], "all "), [ns(calls.iter().filter(|row| row["rank"] == 1))]);
    assert_eq!(widths(&trace, &[], "MPI_Recv (waits.c:"), [ns(trace.calls("MPI_Recv"))]);
    let is_below = |row: &&Value| row["path"].to_string().contains("collectives at ");
    assert_eq!(widths(&trace, &[], "collectives "), [ns(calls.iter().filter(is_below))]);

    let waiting = ["--weight", "waiting"];
    assert_eq!(widths(&trace, &waiting, "all "), [ns(waits)]);
    assert_eq!(
        widths(&trace, &waiting, "early_reduce "),
        [ns(waits.iter().filter(|row| row["kind"] == "early_reduce"))]
    );
}

#[test]
fn wall_adds_up_to_the_time_account_and_cpu_to_a_part_of_it() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "waits.c").trace_only();
    let all = |flags: &[&str]| widths(&trace, flags, "all ")[0];
    let (time, wall) = (trace.table("time"), all(&["--weight", "wall"]));
    // Each line and each row is rounded to a nanosecond.
    assert!(wall.abs_diff(ns(time)) < 10_000, "{wall}");
    let of_rank = all(&["--weight", "wall", "--ranks", "1"]);
    assert!(of_rank.abs_diff(ns(time.iter().filter(|row| row["rank"] == 1))) < 10_000, "{of_rank}");
    let halves = ["--to", "--from"].map(|flag| all(&["--weight", "wall", flag, "0.1"]));
    assert!(wall.abs_diff(halves[0] + halves[1]) < 10_000, "{halves:?} of {wall}");
    let computing = ns(time.iter().filter(|row| row["state"] == "computing"));
    assert!((computing..wall).contains(&all(&["--weight", "cpu"])));
}

#[test]
fn a_trace_with_no_time_account_has_no_cpu_or_wall_weight() {
    let (scratch, old) = (Scratch::new(), root().join("tests/released/0.1.0/phases"));
    for weight in ["cpu", "wall"] {
        let said = export(&scratch, old.to_str().unwrap(), "folded", "out", &["--weight", weight]).exits_with(2).stderr;
        assert!(said.contains("has no time account") && !scratch.path("out").exists(), "{said}");
    }
}

#[test]
fn mpes_user_states_do_not_count_the_calls_within_them_again() {
    let (scratch, Some(sample)) = (Scratch::new(), shared("clog2/samples/cargo.clog2")) else { return };
    let folded = export(&scratch, sample.to_str().unwrap(), "folded", "-", &[]).success().stdout;
    assert!(folded.contains("MPI_Barrier ") && folded.lines().all(|line| line.starts_with("MPI_")), "{folded}");
}

#[test]
fn a_contended_lock_is_waiting() {
    let trace = Job::threads("contention.c").arg("0").trace_only();
    assert_eq!(widths(&trace, &["--weight", "waiting"], "lock ").iter().sum::<u64>(), ns(trace.table("locks")));
    assert!(ns(trace.table("locks")) > 0);
}
