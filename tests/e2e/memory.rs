//! Memory that grows, time that goes to page faults, and a rank that is killed near its limit.

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Sight, Trace, User, assert_within, frame, skip};

fn scenario(name: &str) -> Job {
    Job::mpi(Mpi::Mpich, 2, "memory.c").arg(name)
}

fn finding(trace: &Trace) -> Option<&Value> {
    trace.table("findings").iter().find(|finding| finding["kind"] == "memory")
}

#[track_caller]
fn assert_names_first_touch(finding: &Value) {
    if User::Unprivileged.sees(Sight::UserCode) {
        assert_eq!(finding["stack"][0], frame("filled", "memory.c", "the first touch"), "{finding}");
    }
}

#[test]
fn the_peak_is_not_that_of_the_process_that_started_the_program() {
    let held = std::hint::black_box(vec![1u8; 200 << 20]);
    let trace = Job::threads("wakers.c").trace_only();
    let peak = trace.report["processes"][0]["max_rss_bytes"].as_u64().unwrap();
    assert!((1 << 20..held.len() as u64 / 2).contains(&peak), "{peak}");
}

#[test]
fn a_leak_is_named_with_its_rank_its_line_and_its_rate() {
    const LEAKED: f64 = 100.0 * (2 << 20) as f64;
    let trace = scenario("leak").trace_alone();
    let (first, text) = (&trace.report["findings"][0], trace.prose(&[]));
    assert!(text.contains("1. Memory grows steadily on rank 1"), "{text}");
    assert_eq!((&first["causes"], &first["ranks"]), (&json!(["growth"]), &json!([1])));
    assert_names_first_touch(first);
    let number = |value: &Value| value.as_f64().unwrap();
    let (rate, seconds) = (number(&first["bytes_per_second"]), number(&trace.report["run"]["seconds"]));
    assert_within(rate * seconds, 0.5 * LEAKED..=2.0 * LEAKED);
    let [healthy, leaking] = trace.table("memory") else { panic!("{}", trace.report["memory"]) };
    assert_within(number(&leaking["peak_bytes"]) - number(&healthy["peak_bytes"]), 0.95 * LEAKED..=1.05 * LEAKED);
    let left = number(&leaking["limit_bytes"]) - number(&leaking["together_bytes"]);
    assert_within(number(&first["limit_at_seconds"]), left / rate..=left / rate + 2.0 * seconds);

    let twin = scenario("leak").arg("healthy").trace_alone();
    assert_eq!(finding(&twin), None);
}

#[test]
fn memory_that_is_mapped_again_and_again_is_named_first() {
    let trace = scenario("remap").trace_alone();
    let (first, text) = (&trace.report["findings"][0], trace.prose(&[]));
    assert!(first["causes"] == json!(["faults"]) && text.contains("1. Memory is mapped and unmapped"), "{text}");
    assert_names_first_touch(first);
    assert_eq!(finding(&scenario("remap").arg("healthy").trace_alone()), None);
}

#[test]
fn page_faults_are_not_blamed_for_the_kernels_other_work() {
    if User::Privileged.sees(Sight::Kernel) {
        let trace = Job::mpi(Mpi::Mpich, 1, "memory.c").arg("remap_later").by(User::Privileged).trace_alone();
        let (found, text) = (finding(&trace).unwrap(), trace.prose(&[]));
        assert_within(found["seconds"].as_f64().unwrap(), 0.35..=0.8 + trace.output.stolen_seconds);
        assert!(text.contains(". Memory is mapped and unmapped"), "{text}");
        let unseen = trace.table("findings").iter().find(|finding| finding["kind"] == "unseen").unwrap();
        let both = found["share"].as_f64().unwrap() + unseen["share"].as_f64().unwrap();
        assert!(both <= 1.15, "the two findings claim the same time: {text}");
        // The time in the kernel is that of the whole run, and the stacks are those of the range.
        let text = trace.prose(&["--from", "0.1", "--to", "0.5"]);
        assert!(text.contains("is in the kernel") && !text.contains("of that is in"), "{text}");
    }
}

/// The job sees this limit in both versions of control groups, which are files in a mount namespace of its own.
fn killed_under(limit_bytes: u64) -> Option<(Value, String)> {
    let scratch = Scratch::new();
    let mount = "mount -t tmpfs none /sys/fs/cgroup";
    if !scratch.run(scratch.command("unshare").args(["-rm", "sh", "-c", mount])).status.success() {
        return None;
    }
    let limit = format!("echo {limit_bytes} | tee memory.max >memory/memory.limit_in_bytes");
    let script = format!("{mount} && (cd /sys/fs/cgroup && mkdir memory && {limit}) && exec \"$@\"");
    let job = Job::plain("unshare").arg("-rm").arg("sh").arg("-c").arg(script).arg("sh");
    let job = scenario("killed").line().iter().fold(job, Job::arg);
    assert!(!scratch.run(&mut job.preloaded(&scratch)).status.success());
    let json = serde_json::from_str(&scratch.ranktrace(&["status", "ranktrace.out", "--json"]).stdout).unwrap();
    Some((
        json,
        scratch.ranktrace(&["status", "ranktrace.out"]).stdout.split_whitespace().collect::<Vec<_>>().join(" "),
    ))
}

#[test]
fn a_rank_that_is_killed_near_its_limit_has_probably_run_out_of_memory() {
    let Some((json, text)) = killed_under(230_000_000) else { return skip("a limit on memory, which needs unshare") };
    assert!(json["out_of_memory"]["rank"] == 1 && text.contains("Rank 1 probably ran out of memory"), "{text}");
    let (json, text) = killed_under(2_000_000_000).unwrap();
    assert!(json["out_of_memory"].is_null() && !text.contains("out of memory"), "{text}");
}
