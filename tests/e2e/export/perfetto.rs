//! Perfetto's trace, read by its own protobuf definitions.

use std::fs;

use serde_json::{Value, json};

use super::{DIR, export, read, report, rows, sums};
use crate::harness::{Job, Mpi, Scratch, compile, frame, shared};
use crate::regions;

/// Its slices, instants and flows. They get a `rank`, a `count` of 1 and their `seconds`, as the report's rows have.
fn exported(scratch: &Scratch, trace: &str, flags: &[&str]) -> Value {
    export(scratch, trace, "perfetto", "trace.pftrace", flags).success();
    let mut contents = read(scratch, "pftrace.py", &["trace.pftrace"]);
    fs::remove_file(scratch.path("trace.pftrace")).unwrap();
    for row in contents["slices"].as_array_mut().unwrap() {
        let rank = row["process"].as_str().and_then(|name| name.strip_prefix("rank ")?.parse::<u32>().ok());
        let ns = row["end_ns"].as_i64().unwrap() - row["start_ns"].as_i64().unwrap();
        (row["rank"], row["count"], row["seconds"]) = (json!(rank), json!(1), json!(ns as f64 / 1e9));
        assert_eq!(row["depth"], 0, "slices of one track overlap: {row}");
    }
    contents
}

fn on<'a>(contents: &'a Value, track: &str) -> Vec<&'a Value> {
    rows(&contents["slices"]).iter().filter(|row| row["track"] == track).collect()
}

#[test]
fn calls_messages_waits_and_the_critical_path_are_the_reports() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "waits.c").trace_only();
    let contents = exported(&trace.scratch, DIR, &[]);
    let (polls, calls): (Vec<_>, Vec<_>) = on(&contents, "thread 0").into_iter().partition(|row| row["polls"].is_u64());
    let is_no_test = |row: &&Value| row["name"] != "MPI_Test" && row["function"] != "MPI_Test";
    let calls = calls.into_iter().filter(|row| row["name"].as_str().unwrap().starts_with("MPI_")).collect::<Vec<_>>();
    assert_eq!(
        sums(calls.iter().copied().filter(is_no_test), &["rank", "name", "site"], &["count", "seconds"]),
        sums(trace.table("calls").iter().filter(is_no_test), &["rank", "function", "site"], &["count", "seconds"])
    );
    let failed: u64 = polls.iter().map(|row| row["polls"].as_u64().unwrap()).sum();
    assert_eq!(failed + 2, trace.counts("MPI_Test").iter().sum::<u64>());
    let send = calls.iter().find(|row| row["name"] == "MPI_Send").unwrap();
    assert_eq!(json!([send["to"], send["tag"], send["bytes"]]), json!([0, 0, 4]));
    let path = send["path"].as_str().unwrap();
    assert!(path.starts_with(&frame("late_sender", "waits.c", "if (rank == 1) MPI_Send")), "{path}");

    let ends = |flow: &Value| json!(["from", "to"].map(|end| [&flow[end]["process"], &flow[end]["name"]]));
    let [forth, back] =
        [[0, 1], [1, 0]].map(|[a, b]| json!([[format!("rank {a}"), "send"], [format!("rank {b}"), "receive"]]));
    assert_eq!(Vec::from_iter(rows(&contents["flows"]).iter().map(ends)), [back.clone(), forth, back]);

    let waited = sums(on(&contents, "thread 0 waits"), &["rank", "name", "caused_by"], &["count", "waited_ns"]);
    assert_eq!(waited, sums(trace.table("waits"), &["rank", "kind", "caused_by"], &["count", "seconds"]));
    let critical: f64 = on(&contents, "Critical path").iter().map(|row| row["seconds"].as_f64().unwrap()).sum();
    assert!((critical - trace.report["run"]["seconds"].as_f64().unwrap()).abs() < 1e-6);
    let memory = rows(&contents["counters"]).iter().filter(|row| row["track"] == "peak resident bytes");
    let peak = memory.filter(|row| row["process"] == "rank 0").map(|row| row["value"].as_f64().unwrap()).next_back();
    assert_eq!(peak, trace.table("processes")[0]["max_rss_bytes"].as_f64());
}

#[test]
fn each_thread_of_each_process_has_a_track() {
    let trace = Job::threads("threads.c").arg("forks").trace_only();
    let contents = exported(&trace.scratch, DIR, &[]);
    let barriers = rows(&contents["slices"]).iter().filter(|row| row["name"] == "pthread_barrier_wait");
    let by_thread = sums(barriers, &["process", "track"], &["count"]);
    assert_eq!(Vec::from_iter(by_thread.into_values()), [[10]; 12]);
}

#[test]
fn parallel_regions_and_their_waits_are_on_each_threads_track() {
    let trace = Job::plain(compile(None, "openmp.c", &["-O2", "-fopenmp"])).arg("barrier").trace_only();
    let contents = exported(&trace.scratch, DIR, &[]);
    for track in ["thread 0", "thread 1"] {
        let count = |name: &str| on(&contents, track).iter().filter(|row| row["name"] == name).count();
        assert_eq!(["omp_barrier", "omp_join"].map(count), [40, 1], "{track}");
        assert_eq!(
            Vec::from_iter(on(&contents, &format!("{track} regions")).iter().map(|row| &row["name"])),
            ["omp_parallel"]
        );
    }
    let uneven = frame("", "openmp.c", "uneven barrier");
    let waits = on(&contents, "thread 0").into_iter().filter(|row| row["site"].as_str().unwrap().ends_with(&uneven));
    assert!(waits.filter(|row| row["woken_by_thread"] == 1).count() > 10);
}

#[test]
fn a_part_holds_only_its_ranks_and_time_and_says_so() {
    let trace = Job::mpi(Mpi::OpenMpi, 3, "ring.c").trace_only();
    let contents = exported(&trace.scratch, DIR, &["--ranks", "0-1", "--from", "1ms"]);
    assert_eq!(Vec::from_iter(sums(on(&contents, "thread 0"), &["rank"], &[]).into_keys()), ["0", "1"]);
    assert!(rows(&contents["slices"]).iter().all(|row| row["start_ns"].as_u64() >= Some(1_000_000)));
    assert_eq!(rows(&contents["flows"]).len(), 15);
    let note = rows(&contents["instants"]).iter().find(|row| row["track"] == "Left out").unwrap();
    assert_eq!(note["name"], "left out, as asked: rank 2; all before 0.001 s");
}

#[test]
fn mpes_messages_are_flows_and_its_states_and_events_keep_their_names() {
    let (Some(samples), scratch) = (shared("clog2/samples"), Scratch::new()) else { return };
    let [ring, cargo] = ["ring.clog2", "cargo.clog2"].map(|name| samples.join(name).to_str().unwrap().to_owned());
    let matched = &report(&scratch, &ring, &[])["messages"]["matched"];
    assert!(matched.as_u64() > Some(0) && *matched == rows(&exported(&scratch, &ring, &[])["flows"]).len());

    let contents = exported(&scratch, &cargo, &[]);
    let states = sums(on(&contents, "thread 0 regions"), &["rank", "name"], &["count", "seconds"]);
    let report = report(&scratch, &cargo, &[]);
    let is_no_call = |row: &&Value| ["step", "kernel", "MPI_Comm_rank"].contains(&row["function"].as_str().unwrap());
    let theirs = rows(&report["calls"]).iter().filter(is_no_call);
    assert!(!states.is_empty() && !rows(&contents["instants"]).is_empty());
    assert_eq!(states, sums(theirs, &["rank", "function"], &["count", "seconds"]));
}

#[test]
fn a_programs_regions_are_slices_its_markers_instants_and_its_counters_tracks() {
    let trace = regions::scenario("tidy").trace_only();
    let contents = exported(&trace.scratch, DIR, &[]);
    let regions = [on(&contents, "thread 0 regions"), on(&contents, "thread 1 regions")].concat();
    let amounts = ["count", "seconds"];
    assert_eq!(sums(regions, &["name"], &amounts), sums(trace.table("regions"), &["name"], &amounts));
    assert_eq!(rows(&contents["instants"]).iter().filter(|row| row["name"] == "stepped").count(), 3);
    let residuals = rows(&contents["counters"]).iter().filter(|row| row["track"] == "residual");
    assert_eq!(Vec::from_iter(residuals.map(|row| &row["value"])), [1.0, 0.5, 0.25]);
}
