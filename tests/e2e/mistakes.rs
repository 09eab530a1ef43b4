//! `ranktrace errors` on the mistakes of `mistakes.c`, and on their correct twins.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, compile, program_source};

struct Found {
    errors: Vec<Value>,
    died_first: Value,
    /// What `run` has printed, on one line.
    report: String,
    status: Option<i32>,
}

fn run(mpi: Mpi, flags: &[&str], arguments: &[&str]) -> Found {
    let (scratch, job) = (Scratch::new(), arguments.iter().fold(Job::mpi(mpi, 2, "mistakes.c"), Job::arg));
    let line = job.line().iter().map(|word| word.to_str().unwrap());
    let report = scratch.ranktrace(&[&["run"], flags, &["--"], &line.collect::<Vec<_>>()].concat()).stderr;
    let output = scratch.ranktrace(&["errors", "ranktrace.out", "--json"]);
    let json: Value = serde_json::from_str(&output.stdout).unwrap();
    Found {
        errors: json["errors"].as_array().unwrap().clone(),
        died_first: json["died_first"].clone(),
        report: report.split_whitespace().collect::<Vec<_>>().join(" "),
        status: output.status.code(),
    }
}

/// The scenario must give one error, of this kind, whose calls all lie on its marked lines. Its twin must give none.
#[track_caller]
fn assert_named(mpi: Mpi, flags: &[&str], (scenario, kind, words): (&str, &str, &str)) -> Found {
    let found = run(mpi, flags, &[scenario]);
    let source = fs::read_to_string(program_source("mistakes.c")).unwrap();
    let is_marked = |line: &str| line.split_once(" /* ").is_some_and(|(_, it)| it.split(' ').any(|it| it == scenario));
    let marked: Vec<_> = (1..).zip(source.lines()).filter(|(_, line)| is_marked(line)).map(|(at, _)| at).collect();
    let error = found.errors.iter().find(|error| error["kind"] == kind);
    let error = error.unwrap_or_else(|| panic!("{scenario} has no {kind}: {}", found.report));
    // A job that MPI ends for its mistake has that death too.
    assert!(found.errors.iter().all(|it| it == error || it["kind"] == "crash"), "{scenario}: {:#?}", found.errors);
    for side in error["sides"].as_array().unwrap().iter().filter(|side| !side["function"].is_null()) {
        let site = side["site"].as_str().unwrap();
        assert!(marked.iter().any(|line| site.ends_with(&format!("mistakes.c:{line}"))), "{scenario}: {error}");
    }
    assert!(found.report.contains(words), "{scenario} lacks {words:?}: {}", found.report);
    assert_eq!(found.status, Some(i32::from(kind != "buffered_deadlock")), "{scenario}");

    let twin = run(mpi, flags, &[scenario, "right"]);
    assert!(twin.errors.is_empty() && twin.status == Some(0), "the twin of {scenario}: {}", twin.report);
    found
}

const MPIS: [Mpi; 2] = [Mpi::OpenMpi, Mpi::Mpich];

#[track_caller]
fn assert_all_named(cases: &[(&str, &str, &str)]) {
    MPIS.into_iter().for_each(|mpi| cases.iter().for_each(|&case| drop(assert_named(mpi, &[], case))));
}

#[test]
fn collectives_that_disagree() {
    assert_all_named(&[
        ("operation", "collective_operation", "of MPI_Allreduce on communicator \"solver\""),
        ("root", "collective_root", "Rank 1, with root 1: MPI_Bcast"),
        ("kind", "collective_kind", "different collectives"),
        ("order", "collective_order", "in different orders"),
        ("amount", "collective_size", "Rank 1, with 12 bytes: MPI_Bcast"),
        ("alone", "collective_missing", "rank 1 made 1 more collective than rank 0"),
    ]);
}

#[test]
fn messages_that_do_not_fit_or_have_no_other_end() {
    assert_all_named(&[
        ("too_long", "truncation", "A message of 8 bytes is longer than its receive, which has room for 4."),
        ("too_long_returned", "truncation", "has room for 4."),
        ("type", "type_mismatch", "sent as MPI_INT and received as MPI_FLOAT. This happened 5 times."),
        ("unreceived", "never_received", "1 message to rank 1 was never received. It has tag 7."),
        ("unsatisfied", "never_satisfied", "1 receive from rank 0 never got a message"),
        ("returned", "invalid_argument", "rank 2, but the communicator has no such rank. It returned MPI_ERR_RANK."),
    ]);
}

#[test]
fn things_that_are_never_freed() {
    assert_all_named(&[
        ("forgotten", "request_leak", "3 requests were never completed or freed."),
        ("callback", "request_leak", "2 requests"),
        ("communicators", "communicator_leak", "120 communicators pile up"),
        ("windows", "window_leak", "100 windows pile up"),
        ("files", "file_leak", "100 files pile up, and are never closed."),
    ]);
}

#[test]
fn a_deadlock_that_buffering_hides_is_a_warning() {
    assert_all_named(&[
        ("buffered", "buffered_deadlock", "Warning: The job would deadlock"),
        ("buffered_past_a_barrier", "buffered_deadlock", "Rank 1: MPI_Recv"),
    ]);
}

#[test]
fn calls_at_the_wrong_time_or_from_the_wrong_thread() {
    assert_all_named(&[
        ("early", "before_init", "called MPI_Barrier before MPI_Init"),
        ("late", "after_finalize", "called MPI_Barrier after MPI_Finalize"),
        ("other_thread", "thread_level", "has granted only MPI_THREAD_FUNNELED"),
        ("at_once", "thread_level", "Two threads are in MPI at once"),
    ]);
}

#[test]
fn the_rank_that_died_first_is_named_with_its_reason() {
    let cases = [
        ("bad_rank", "invalid_argument", "Rank 1 died in MPI_Isend, which was given rank 2, but"),
        ("bad_count", "invalid_argument", "the negative count -3"),
        ("bad_tag", "invalid_argument", "the negative tag -5"),
        ("null_comm", "invalid_argument", "a null communicator"),
        ("null_type", "invalid_argument", "a null datatype"),
        ("null_buffer", "invalid_argument", "a null buffer"),
        ("null_flag", "invalid_argument", "in MPI_Test, which was given a null pointer"),
        ("aborts", "abort", "Rank 1 called MPI_Abort with code 42."),
        ("crashes", "crash", "Rank 1 died of SIGSEGV"),
        ("exits", "missing_finalize", "Rank 1 exited without calling MPI_Finalize."),
    ];
    // Open MPI's launcher may kill a rank before anything shows that MPI has ended the job there.
    assert_eq!(assert_named(Mpi::Mpich, &[], ("uncommitted", "crash", "MPI_Send")).died_first, json!([1]));
    for (mpi, case) in MPIS.into_iter().flat_map(|mpi| cases.map(|case| (mpi, case))) {
        assert_eq!(assert_named(mpi, &[], case).died_first, json!([1]), "{case:?}");
    }
}

#[test]
fn collectives_and_leaks_are_checked_where_there_is_no_timeline() {
    let cases = [("late_operation", "collective_operation", "reduction"), ("forgotten", "request_leak", "3 requests")];
    for (mpi, case) in MPIS.into_iter().flat_map(|mpi| cases.map(|case| (mpi, case))) {
        assert_named(mpi, &["--max-size", "0"], case);
    }
}

#[test]
fn each_rank_keeps_its_own_code_and_an_exit_belongs_to_its_thread() {
    for mpi in MPIS {
        let found = run(mpi, &[], &["codes"]);
        let has_own_code = |error: &Value| {
            let rank = error["ranks"][0].as_u64().unwrap();
            error["text"] == format!("Rank {rank} called MPI_Abort with code {}.", 10 + rank)
        };
        assert!(!found.errors.is_empty() && found.errors.iter().all(has_own_code), "{}", found.report);
        let found = run(mpi, &[], &["thread_exits"]);
        assert!(found.report.contains("Rank 1 exited without calling MPI_Finalize."), "{}", found.report);
    }
}

#[test]
fn freed_receives_and_an_exit_that_was_asked_for_make_no_error() {
    for (mpi, scenario) in MPIS.into_iter().flat_map(|mpi| ["freed_receives", "asked_to_end"].map(|it| (mpi, it))) {
        assert_eq!(run(mpi, &[], &[scenario]).errors, [] as [Value; 0], "{scenario}");
    }
}

#[test]
fn a_kill_a_gap_or_a_missing_rank_makes_no_error() {
    for mpi in MPIS {
        assert_eq!(run(mpi, &[], &["killed"]).errors, [] as [Value; 0]);
        for flags in [["--ranks", "0"], ["--exclude", "MPI_Recv"]] {
            assert_eq!(run(mpi, &flags, &["type", "right"]).errors, [] as [Value; 0]);
        }
    }
    let trace = Job::mpi(Mpi::Mpich, 2, "mistakes.c").arg("alone").arg("right").trace_only();
    let output = trace.scratch.ranktrace(&["errors", trace.files[0].to_str().unwrap()]).success();
    assert!(output.stdout.contains("There is no trace of rank 1."), "{}", output.stdout);
}

/// The rings stay behind as if the launcher had killed the rank just after its last flush.
#[test]
fn a_mistake_is_named_when_the_rings_outlast_the_last_flush() {
    let program = compile(Some(Mpi::OpenMpi), "mistakes.c", &[]);
    let keeps_rings = "-f -o /dev/null --seccomp-bpf -e trace=unlinkat -e inject=unlinkat:error=EPERM".split(' ');
    let job = keeps_rings.fold(Job::launched(Mpi::OpenMpi, 2, "strace"), Job::arg).arg(program).arg("too_long");
    let line = job.line().iter().map(|word| word.to_str().unwrap());
    let report = Scratch::new().ranktrace(&["run", "--"].into_iter().chain(line).collect::<Vec<_>>()).stderr;
    assert!(report.contains("A message of 8 bytes is longer than its receive"), "{report}");
}
