//! Programs that use files in ways which could trip the hooks up behave as untraced, and are counted truly.

use std::fs;

use super::recorded;
use crate::harness::{Job, Trace, compile};

fn scenario(name: &str) -> Job {
    Job::threads("file_hazards.c").arg(name)
}

/// The bytes written to each of the data files, in the order of their names.
fn written(trace: &Trace) -> Vec<u64> {
    recorded(trace, &["write"]).values().map(|&(_, bytes)| bytes).collect()
}

#[test]
fn a_thread_can_be_cancelled_in_a_read() {
    let trace = scenario("cancelled").trace();
    assert_eq!((trace.output.stdout.matches("cleaned up").count(), written(&trace)), (20, vec![5]));
}

#[test]
fn the_child_of_a_vfork_leaves_its_parents_descriptors_alone() {
    let trace = scenario("vforked").trace();
    assert_eq!(written(&trace), [6]);
    assert_eq!(fs::read(trace.scratch.path("child")).unwrap().len(), 500);
}

#[test]
fn a_reused_descriptor_counts_for_its_new_file() {
    let trace = scenario("reused").trace();
    assert_eq!((written(&trace), recorded(&trace, &["read"]).len()), (vec![1, 2, 3, 4, 5, 6], 0));
}

#[test]
fn a_descriptor_that_another_thread_has_just_closed_counts_for_its_new_file() {
    // The `other` calls are the closes.
    let counts = recorded(&scenario("reused_by_threads").trace(), &["read", "write", "other"]);
    assert!(counts.values().eq(&[(30_000, 0), (30_000, 30_000), (30_000, 0), (30_000, 30_000)]), "{counts:?}");
}

#[test]
fn a_signal_handler_can_open_and_write() {
    let trace = scenario("signalled").trace();
    assert_eq!(written(&trace), [trace.scratch.path("data").metadata().unwrap().len()]);
}

#[test]
fn another_io_library_works_on_either_side_of_ours_and_before_main() {
    let library = compile(None, "file_hazards.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    for job in [scenario("plain").preload_before(&library), scenario("plain").preload_after(&library)] {
        let trace = job.trace();
        assert!(trace.output.stdout.contains("the other library saw 10 writes"), "{}", trace.output.stdout);
        assert_eq!(fs::read_to_string(trace.scratch.path("library.log")).unwrap(), "before main\nafter main\n");
        assert_eq!(written(&trace), [130]);
    }
}

#[test]
fn an_address_sanitizer_build_uses_files_as_untraced() {
    // The sanitizer cannot cope with every layout of the address space.
    let job = Job::plain("setarch").arg("-R").arg(compile(None, "file_calls.c", &["-fsanitize=address"]));
    let trace = job.env("ASAN_OPTIONS", "verify_asan_link_order=0").trace();
    for ((name, _), (_, bytes)) in recorded(&trace, &["write"]).into_iter().filter(|it| it.0.0 != "data.posix") {
        assert_eq!(bytes, trace.scratch.path(&name).metadata().unwrap().len(), "{name}");
    }
    assert!(written(&trace).len() >= 4 && trace.scratch.path("data.unclosed").metadata().unwrap().len() == 14);
}

#[test]
fn files_are_recorded_under_a_seccomp_filter_unless_that_would_kill_the_program() {
    let trace = scenario("filtered").trace();
    assert_eq!(written(&trace), [1]);
    assert!(trace.prose(&[]).contains("seccomp filter forbids system calls"), "{}", trace.prose(&[]));
}

#[test]
fn bytes_that_pass_no_hook_are_told() {
    let trace = scenario("around_the_hooks").trace();
    let unseen = trace.report["processes"][0]["unseen_bytes_written"].as_u64().unwrap();
    assert!(written(&trace) == [7] && unseen.abs_diff(4_096_000) < 4096, "{unseen}");
    assert!(trace.prose(&[]).contains("I/O is unseen"), "{}", trace.prose(&[]));
}

#[test]
fn the_probe_can_be_turned_off() {
    let trace = scenario("cancelled").env("RANKTRACE_PROBES", "-io").trace();
    assert!(trace.table("files").is_empty() && trace.report["processes"][0]["unseen_bytes_written"].is_null());
}

#[test]
fn a_hundred_thousand_files_take_about_as_much_room_as_ten_thousand() {
    // Slow calls would go into the timeline, whose size has a limit of its own.
    let job = |files: u64| scenario("many").env("FILES", files.to_string()).env("RANKTRACE_MAX_SIZE", "0");
    let [few, many] = [10_000, 100_000].map(|files| {
        let trace = job(files).trace_only();
        let own = trace.table("files").iter().filter(|row| row["file"].as_str().unwrap().contains("/data."));
        let writes = own.filter(|row| row["operation"] == "write");
        assert_eq!(writes.map(|row| row["bytes"].as_u64().unwrap()).sum::<u64>(), 3 * files);
        assert!(trace.table("files").iter().any(|row| row["file"].as_str().unwrap().ends_with("data.9/*")));
        (trace.scratch.figure("peak_kib"), trace.size_on_disk())
    });
    assert!(many.0 < few.0 + 4096 && many.1 < 1 << 20, "{few:?}, then {many:?}");
}
