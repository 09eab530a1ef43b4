//! The three stages of a timeline, the choice of a part, and jobs whose behaviour changes.

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Sight, Trace, User, program_source};
use crate::ring;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn warnings(trace: &Trace) -> String {
    trace.report["run"]["warnings"].to_string()
}

#[test]
fn a_packed_timeline_is_whole_and_small_and_says_so_to_the_users_of_other_tools() {
    let job = |plain| Job::mpi(Mpi::OpenMpi, 2, "ring.c").arg("2000").env("RANKTRACE_PLAIN_SIZE", plain).trace();
    let [packed, plain] = ["20K", "all"].map(|size| job(size).all_matched());
    ring::assert_totals(&packed, 2, 2000);
    assert!(packed.size_on_disk() < plain.size_on_disk() / 5, "{} bytes", packed.size_on_disk());
    let listing =
        |trace: &Trace| trace.scratch.ranktrace(&["print", trace.files[0].to_str().unwrap()]).success().stdout;
    let [packed, plain] = [&packed, &plain].map(listing);
    assert_eq!([&packed, &plain].map(|listing| listing.contains("ranktrace merge")), [true, false]);
    assert_eq!(packed.matches("enter MPI_").count(), plain.matches("enter MPI_").count());
}

on_each_mpi! {
    fn windows_have_no_false_unmatched_message_though_call_rates_differ_a_hundredfold(mpi) {
        let job = Job::mpi(mpi, 2, "long_jobs.c").arg("chatty").env("RANKTRACE_MAX_SIZE", "400K");
        let trace = job.env("RANKTRACE_WINDOW", "10ms").trace_only();
        let [steps, chatter] = ["MPI_Send", "MPI_Sendrecv"].map(|function| trace.counts(function));
        assert_eq!(chatter, [400 * steps[1], 0]);
        assert!(warnings(&trace).contains("is kept only in windows"), "{}", warnings(&trace));
        assert!(trace.size_on_disk() < 2 * (600 << 10), "{} bytes", trace.size_on_disk());
        let listing = trace.scratch.ranktrace(&["print", trace.files[0].to_str().unwrap()]).success().stdout;
        assert!(listing.matches(" resumed ").count() >= 3 && trace.report["messages"]["matched"].as_u64() > Some(1000));
    }
}

#[test]
fn a_job_that_changes_late_is_judged_over_all_of_its_run() {
    let job = Job::launched(Mpi::OpenMpi, 2, "lmp").arg("-in").arg(program_source("flip.lammps"));
    let job = job.env("OMP_NUM_THREADS", "1").env("RANKTRACE_MAX_SIZE", "104K").env("RANKTRACE_WINDOW", "50ms");
    let trace = job.trace_alone();
    let (text, first) = (trace.prose(&[]), &trace.report["findings"][0]);
    assert_eq!((&first["kind"], &first["ranks"]), (&json!("imbalance"), &json!([1])), "{text}");
    assert!(text.contains("is kept only in windows"), "{text}");
    // The totals are exact, and leave only a doubt about where MPI_Init ends and MPI_Finalize begins.
    let is_inner = |row: &&Value| !["MPI_Init", "MPI_Finalize"].contains(&row["function"].as_str().unwrap());
    let in_mpi: f64 = trace.table("calls").iter().filter(is_inner).map(|row| number(&row["seconds"])).sum();
    let periods = trace.table("periods");
    let [start, end] = [&periods[0]["from_seconds"], &periods[periods.len() - 1]["to_seconds"]].map(number);
    let parallel = 1.0 - in_mpi / 2.0 / (end - start);
    assert!((number(&trace.report["efficiency"]["parallel"]) - parallel).abs() < 0.05, "{parallel} in {text}");
    // A period is at least three intervals long, which the first part need not be on a fast machine.
    if periods[0]["busiest_rank"] == 0 && !warnings(&trace).contains("Cores were shared") {
        let change = number(&first["from_seconds"]);
        assert!(text.contains("1. From ") && (0.05..0.45).contains(&((change - start) / (end - start))), "{text}");
    }
}

#[test]
fn only_the_chosen_part_of_a_run_has_a_timeline() {
    let (scratch, job) = (Scratch::new(), Job::mpi(Mpi::Mpich, 1, "long_jobs.c").arg("ticking"));
    let mut command = scratch.command(crate::harness::ranktrace());
    let output = scratch
        .run(command.args(["run", "--from", "0.9", "--to", "1200ms", "--no-report", "--"]).args(job.line()))
        .success();
    assert!(output.stderr.lines().count() == 1 && output.stderr.contains("the trace is in"), "{}", output.stderr);
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(1);
    assert_eq!(trace.counts("MPI_Barrier"), [150]);
    let covered = number(&trace.report["run"]["timeline_share"]) * number(&trace.report["run"]["seconds"]);
    assert!((covered - 0.3).abs() < 0.01 && warnings(&trace).contains("--from and --to"), "{}", trace.report["run"]);
    let listing = trace.scratch.ranktrace(&["print", "merged.clog2"]).success().stdout;
    let times = listing.lines().filter(|line| line.contains("enter MPI_")).map(|line| line.split_whitespace().next());
    let times: Vec<f64> = times.map(|time| time.unwrap().parse().unwrap()).collect();
    assert!((1..=31).contains(&times.len()) && times.iter().all(|time| (0.899..1.201).contains(time)), "{times:?}");
}

#[test]
fn after_pcontrol_the_text_is_of_the_part_that_was_on_and_the_json_of_all() {
    let trace = Job::mpi(Mpi::Mpich, 2, "long_jobs.c").arg("switched_off").trace_only();
    let (text, tree) = (trace.prose(&[]), trace.prose(&["--tree"]));
    assert!([&text, &tree].iter().all(|text| text.contains("Only the part in which MPI_Pcontrol had recording on")));
    assert!(text.contains("MPI_Barrier") && !text.contains("MPI_Bcast"), "{text}");
    assert_eq!(trace.counts("MPI_Bcast"), [1, 1]);
    if User::Unprivileged.sees(Sight::UserCode) {
        assert!(text.split_once("Hot spots").unwrap().1.contains("solve") && tree.contains("solve"), "{text}");
        assert!(!text.contains("set_up") && !tree.contains("set_up"), "{text}");
        assert!(trace.table("hotspots").iter().any(|row| row["function"] == "set_up"));
    }
}

#[test]
fn the_totals_of_the_whole_run_blame_nobody_for_what_was_done_while_recording_was_off() {
    let job = Job::mpi(Mpi::Mpich, 2, "long_jobs.c").arg("switched_off").env("RANKTRACE_MAX_SIZE", "0");
    let trace = job.trace_only();
    let is_of_set_up = |finding: &Value| finding["kind"] == "imbalance" && finding["ranks"] == json!([1]);
    assert!(!trace.table("findings").iter().any(is_of_set_up), "{}", trace.prose(&[]));
}
