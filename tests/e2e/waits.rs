//! Waits, causes and findings in real runs. Effects are planted large, so that a busy machine does not hide them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Trace, assert_within, compile, frame, library, program_source, skip};

/// How far the recorder's clock and the time of day may drift apart in one wait: NTP changes a rate by up to 0.05%.
const DRIFT: f64 = 0.001;

fn alone(job: &Job, ranks: u64) -> Trace {
    let scratch = job.scratch();
    let output = scratch.run_alone(&mut job.preloaded(&scratch)).success();
    Trace::read(scratch, "ranktrace.out", output).whole(ranks)
}

fn seconds<'a>(rows: impl IntoIterator<Item = &'a Value>) -> f64 {
    rows.into_iter().map(|row| row["seconds"].as_f64().unwrap()).sum()
}

fn report(trace: &Trace, arguments: &[&str]) -> Value {
    serde_json::from_str(&trace.scratch.ranktrace(&[&["report", "--json"], arguments].concat()).success().stdout)
        .unwrap()
}

/// Against the times that `waits.c` saved, so the bounds hold however the ranks were scheduled. Rank 0 cannot wait for
/// longer than its call took. And all of its call was waiting, except what came after rank 1 was about to make its own.
#[track_caller]
fn assert_waited(trace: &Trace, kind: &str, function: &str) {
    let is_it =
        |row: &&Value| row["kind"] == kind && row["function"] == function && row["rank"] == 0 && row["caused_by"] == 1;
    let waited = seconds(trace.table("waits").iter().filter(is_it));
    assert!(waited > 0.0, "no {kind} in {function}: {}", trace.report["waits"]);
    let [began, partner_came, ended] =
        ["before_0", "before_1", "after_0"].map(|moment| trace.saved_seconds(&format!("{function}_{moment}")));
    let in_call = seconds(trace.calls(function).into_iter().filter(|row| row["rank"] == 0));
    let error = DRIFT * (ended - began) + 2.0 * trace.report["run"]["clock_error_seconds"].as_f64().unwrap();
    assert_within(waited, in_call - (ended - partner_came) - error..=ended - began + error);
}

#[track_caller]
fn assert_all_planted_waits(trace: &Trace) {
    assert_waited(trace, "late_sender", "MPI_Recv");
    assert_waited(trace, "late_receiver", "MPI_Wait");
    assert_waited(trace, "late_sender", "MPI_Mprobe");
    assert_waited(trace, "wait_at_barrier", "MPI_Test");
    assert_waited(trace, "wait_at_nxn", "MPI_Allreduce");
    assert_waited(trace, "late_broadcast", "MPI_Bcast");
    assert_waited(trace, "early_reduce", "MPI_Reduce");
    let merged = report(trace, &["merged.clog2"]);
    for table in ["waits", "causes", "efficiency", "critical_path", "findings"] {
        assert_eq!(trace.report[table], merged[table], "{table}");
    }
    assert!((seconds(trace.table("waits")) - seconds(trace.table("causes"))).abs() < 1e-6);
    assert!((seconds(trace.table("critical_path")) - trace.report["run"]["seconds"].as_f64().unwrap()).abs() < 1e-6);
    let finding = &trace.report["findings"][0];
    assert_eq!((&finding["kind"], &finding["ranks"]), (&json!("imbalance"), &json!([1])), "{finding}");
    assert_eq!(finding["after_path"][0], frame("meet", "waits.c", "turn < 3"));
}

on_each_mpi! {
    fn each_kind_of_wait_is_found_where_it_was_planted(mpi in OpenMpi, Mpich) {
        assert_all_planted_waits(&alone(&Job::mpi(mpi, 2, "waits.c"), 2));
    }

    fn waits_are_found_again_after_pauses(mpi in Mpich) {
        let trace = alone(&Job::mpi(mpi, 2, "waits.c").arg("paused"), 2);
        assert_waited(&trace, "late_sender", "MPI_Wait");
        assert_eq!(trace.report["messages"]["matched"], 2, "{}", trace.report["messages"]);
    }
}

#[test]
fn ranks_whose_monotonic_clocks_are_hours_apart_are_brought_together() {
    let scratch = Scratch::new();
    let namespaces = ["--uts", "--time", "--fork", "--monotonic"];
    if !scratch.run(scratch.command("unshare").args(namespaces).args(["1", "true"])).status.success() {
        return skip("this user may not make UTS and time namespaces");
    }
    let (program, mut command) =
        (compile(Some(Mpi::OpenMpi), "waits.c", &[]), scratch.command(Mpi::OpenMpi.launcher()));
    for (rank, hours) in [(0, 2), (1, 7)] {
        command
            .args((rank > 0).then_some(":"))
            .args(["-n", "1", "unshare"])
            .args(namespaces)
            .arg((3600 * hours).to_string());
        let script = format!(r#"hostname node{rank} && LD_PRELOAD="$0" RANKTRACE_CLOCK=monotonic exec "$1""#);
        command.args(["sh", "-c", &script]).arg(library()).arg(&program);
    }
    let output = scratch.run_alone(&mut command).success();
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(2).all_matched();
    let (run, hosts) = (&trace.report["run"], Vec::from_iter(trace.table("processes").iter().map(|row| &row["host"])));
    assert_eq!(hosts, ["node0", "node1"]);
    assert!(run["clock"] == "monotonic" && run["seconds"].as_f64().unwrap() < trace.output.seconds, "{run}");
    // Each barrier ties the two clocks together to within its own length.
    assert_within(run["clock_error_seconds"].as_f64().unwrap(), 1e-9..=seconds(trace.calls("MPI_Barrier")));
    assert_all_planted_waits(&trace);
    assert!(crate::export::tables::assert_sql_gives_the_reports_figures(&trace.scratch, "ranktrace.out") >= 3);
}

#[test]
fn the_overloaded_rank_of_lammps_and_its_pair_computation_are_named_first() {
    let input = program_source("lopsided.lammps");
    let trace = alone(&Job::launched(Mpi::OpenMpi, 4, "lmp").arg("-in").arg(input).env("OMP_NUM_THREADS", "1"), 4);
    let text = trace.scratch.ranktrace(&["report", "ranktrace.out"]).success().stdout;
    assert!(text.contains("\n1. Rank 0 computes") && text.contains("in Verlet::run"), "{text}");
    match trace.table("hotspots") {
        [] => skip("with no samples, functions cannot be named"),
        _ => assert_eq!(
            trace.report["findings"][0]["functions"][0]["function"], "LAMMPS_NS::PairLJCut::compute",
            "{text}"
        ),
    }
}

#[test]
fn readers_take_some_ranks_and_a_range_of_time() {
    let trace = Job::mpi(Mpi::Mpich, 2, "ring.c").trace_only();
    let run = |arguments: &[&str]| trace.scratch.ranktrace(arguments);
    let only_one = report(&trace, &["ranktrace.out", "--ranks", "1"]);
    let distinct = |report: &Value, column: &str| {
        BTreeSet::from_iter(report["calls"].as_array().unwrap().iter().map(|row| row[column].to_string()))
    };
    assert_eq!(distinct(&only_one, "rank"), ["1".to_owned()].into());
    // This range ends after the first rank has entered MPI_Init, and before any has left it.
    let records = run(&["print", "merged.clog2"]).success().stdout;
    let first = |text| records.lines().find(|line| line.contains(text)).unwrap().split_whitespace().next().unwrap();
    let [entered, left] = ["enter MPI_Init", "leave MPI_Init"].map(|text| first(text).parse::<f64>().unwrap());
    let in_init = format!("{:.6}", (entered + left) / 2.0);
    let early = report(&trace, &["ranktrace.out", "--to", &in_init]);
    assert_eq!(distinct(&early, "function"), [r#""MPI_Init""#.to_owned()].into());
    assert!((seconds(early["critical_path"].as_array().unwrap()) - in_init.parse::<f64>().unwrap()).abs() < 2e-9);

    run(&["merge", "ranktrace.out", "--ranks", "1", "--from", "0.001", "-o", "part.clog2"]).success();
    assert_eq!(report(&trace, &["part.clog2"])["run"]["ranks_missing"], json!([0]));
    let lines = |arguments: &[&str]| {
        run(&[&["print", "merged.clog2"], arguments].concat()).success().stdout.matches("MPI_Sendrecv").count()
    };
    assert!(lines(&["--to", &in_init]) == 0 && (1..lines(&[])).contains(&lines(&["--ranks", "1"])));

    for (flag, value, words) in [
        ("--ranks", "2-5", "last rank is 1"),
        ("--from", "1h", "the run ends at"),
        ("--to", "0", "empty"),
        ("--to", "soon", "250ms"),
    ] {
        let output = run(&["report", "ranktrace.out", flag, value]).exits_with(2);
        assert!(output.stderr.contains(words) && output.stdout.is_empty(), "{}", output.stderr);
    }
}
