//! Threads that we did not see start, namespaces, unsteady clocks, and plug-ins that come and go.

use std::fs;

use serde_json::Value;

use crate::disks::with_own_mounts;
use crate::harness::{Job, Scratch, Trace, compile, frame};

fn job(scenario: &str) -> Job {
    Job::threads("surroundings.c").arg(scenario)
}

/// As [`Job::trace`], in a directory that has been prepared.
#[track_caller]
fn trace_in(scratch: Scratch, job: &Job) -> Trace {
    let [untraced, traced] = [Job::command, Job::preloaded].map(|way| scratch.run(&mut way(job, &scratch)).success());
    assert_eq!((&traced.stdout, &traced.stderr), (&untraced.stdout, &untraced.stderr));
    Trace::read(scratch, "ranktrace.out", traced).whole(1)
}

fn plugin(flags: &[&str]) -> std::path::PathBuf {
    compile(None, "plugin.c", &[&["-shared", "-fPIC"], flags].concat())
}

#[test]
fn threads_that_the_c_library_starts_are_recorded_and_their_memory_is_given_back() {
    let trace = job("unseen_threads").trace();
    assert_eq!(trace.counts("sem_wait"), [3020]);
    assert!(trace.scratch.figure("peak_kib") < 48 << 10, "{} KiB", trace.scratch.figure("peak_kib"));
}

#[test]
fn a_single_threaded_program_can_still_enter_namespaces() {
    let (scratch, job) = (Scratch::new(), job("namespaces"));
    let traced = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!((traced.stdout, traced.stderr), (job.untraced().stdout, String::new()));
}

/// Its calls return at once, so an hour or a negative length can come only from the clock.
#[track_caller]
fn assert_sane_times(trace: &Trace) {
    assert_eq!(trace.counts("sem_wait"), [200]);
    let seconds = |value: &Value| value["seconds"].as_f64().unwrap();
    let (calls, run) = (seconds(trace.calls("sem_wait")[0]), seconds(&trace.report["run"]));
    assert!(0.0 <= calls && calls < run && run < 600.0, "{calls} s of {run} s");
}

#[test]
fn moving_between_cores_and_setting_the_wall_clock_spoil_no_clock() {
    let steps = compile(None, "clock_steps.c", &["-shared", "-fPIC"]);
    assert_sane_times(&job("wandering").preload_after(&steps).trace());
    assert_sane_times(&job("wandering").preload_after(&steps).env("RANKTRACE_CLOCK", "realtime").trace());
}

#[test]
fn a_cycle_counter_that_the_kernel_distrusts_is_not_used() {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let script = format!(r#"echo hpet > source && mount --bind source {source} && exec "$@""#);
    let Some(shell) = with_own_mounts(&script) else { return };
    let job = job("wandering").line().iter().fold(shell, Job::arg);
    let unasked = job.trace();
    let asked = job.env("RANKTRACE_CLOCK", "tsc").trace_only();
    let warning = &asked.output.stderr;
    assert!(warning.lines().count() == 1 && warning.contains("RANKTRACE_CLOCK=tsc is ignored"), "{warning}");
    for trace in [unasked, asked] {
        assert_eq!(trace.report["run"]["clock"], "monotonic");
        assert_sane_times(&trace);
    }
}

#[test]
fn a_hundred_plugins_with_thread_local_storage_are_found_by_the_programs_runpath() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("plugins")).unwrap();
    for number in 0..100 {
        fs::copy(plugin(&[]), scratch.path(format!("plugins/plugin{number}.so"))).unwrap();
    }
    let program = scratch.install(&compile(None, "surroundings.c", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins"]));
    let allocator = compile(None, "locking_allocator.c", &["-shared", "-fPIC"]);
    let job = Job::plain(program).arg("many_plugins").preload_before(allocator);
    assert_eq!(trace_in(scratch, &job).counts("sem_wait"), [100]);
}

#[test]
fn a_library_that_is_unloaded_or_rebuilt_never_gives_a_wrong_line() {
    let scratch = Scratch::new();
    fs::copy(plugin(&[]), scratch.path("first.so")).unwrap();
    fs::copy(plugin(&["-DSECOND"]), scratch.path("second.so")).unwrap();
    let trace = trace_in(scratch, &job("one_address_twice"));
    assert_eq!(trace.scratch.figure("reused"), 1, "the loader chose another address, so this tests nothing");
    let site = |report: &Value, count: u64| {
        let is_it = |row: &&Value| row["function"] == "sem_wait" && row["count"] == count;
        report["calls"].as_array().unwrap().iter().find(is_it).unwrap()["site"].as_str().unwrap().to_owned()
    };
    let [first, second] = ["first", "second"].map(|name| frame(name, "plugin.c", &format!("void {name}")));
    assert_eq!([site(&trace.report, 3), site(&trace.report, 4)], [&*first, &*second]);

    fs::copy(plugin(&["-DSECOND"]), trace.scratch.path("first.so")).unwrap();
    let read = || -> Value {
        serde_json::from_str(&trace.scratch.ranktrace(&["report", "ranktrace.out", "--json"]).success().stdout).unwrap()
    };
    assert_eq!(site(&read(), 3), first);
    fs::remove_file(trace.scratch.path("ranktrace.out/.ranktrace-names")).unwrap();
    let report = read();
    assert!(site(&report, 3).starts_with("first.so+0x") && site(&report, 4) == second, "{}", report["calls"]);
    assert!(report["run"]["warnings"].to_string().contains("first.so"), "{}", report["run"]["warnings"]);
}

#[test]
fn more_counters_than_a_processor_has_are_counted_or_unavailable_but_never_zero() {
    let hardware = "cycles,instructions,branches,branch-misses,cache-references,cache-misses,ref-cycles";
    let trace = job("unseen_threads").env("RANKTRACE_COUNTERS", format!("{hardware},task-clock")).trace_only();
    for name in hardware.split(',').chain(["task-clock"]) {
        let values: Vec<_> =
            trace.table("counters").iter().filter(|row| row["name"] == name).map(|row| &row["value"]).collect();
        let is_counted = values.iter().any(|value| value.as_f64() > Some(0.0));
        assert!(!values.is_empty() && (is_counted || values.iter().all(|value| value.is_null())), "{name}: {values:?}");
    }
}
