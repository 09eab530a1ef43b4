//! The time account gives back what programs have planted, under the right callers, and adds up to each thread's life.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;

use serde_json::Value;

use crate::harness::{
    Job, Mpi, SAMPLE_SECONDS, Scratch, Sight, Tolerance, Trace, User, assert_within, clog2_files, compile,
    fewest_samples, frame, most_samples, program_source, samples_in,
};

const OPTIMISED: &[&str] = &["-O2", "-fomit-frame-pointer", "-fno-inline", "-fno-optimize-sibling-calls"];

/// What the program has printed, by thread and name.
fn planted(trace: &Trace) -> BTreeMap<(&str, &str), f64> {
    let rows = trace.output.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.map(|words| ((words[0], words[1]), words[2].parse().unwrap())).collect()
}

pub fn functions(row: &Value) -> Vec<&str> {
    row["path"].as_array().unwrap().iter().map(|frame| frame.as_str().unwrap().split(" at ").next().unwrap()).collect()
}

/// The time in these states whose stacks have these functions in this order, innermost first.
pub fn seconds_under(trace: &Trace, states: &[&str], chain: &[&str]) -> f64 {
    let has_chain = |row: &Value| {
        let mut functions = functions(row).into_iter().map(|name| name.rsplit("::").next().unwrap());
        chain.iter().all(|wanted| functions.any(|function| function == *wanted))
    };
    trace.rows("stacks").only(|row| states.iter().any(|state| row["state"] == *state) && has_chain(row)).sum("seconds")
}

/// The work is in `burn`, under two callers, and the sleep is in `nap`.
#[track_caller]
pub fn assert_work_and_sleep(trace: &Trace, outermost: &str) {
    let planted = planted(trace);
    let [heavy, light, nap] = ["heavy", "light", "nap"].map(|name| planted[&("main", name)]);
    let samples = samples_in(heavy + light);
    for (caller, seconds) in [("heavy", heavy), ("light", light)] {
        let [fewest, most] = [fewest_samples, most_samples].map(|bound| bound(samples, seconds / (heavy + light)));
        let bounds = fewest as f64 * SAMPLE_SECONDS..=most as f64 * SAMPLE_SECONDS + trace.output.stolen_seconds;
        assert_within(seconds_under(trace, &["computing", "system"], &["burn", caller, outermost]), bounds);
    }
    // The program's own figure includes the waits for a core after each sleep.
    assert_within(seconds_under(trace, &["idle"], &["nap", outermost]), 0.3..=1.1 * nap);
    assert_rows_add_up(trace);
}

#[track_caller]
pub fn assert_rows_add_up(trace: &Trace) {
    let of_intervals = trace.table("intervals").iter().flat_map(|row| row["seconds"].as_object().unwrap().values());
    let all = trace.rows("time").sum("seconds");
    Tolerance(1e-6, 0.0).assert(trace.rows("stacks").sum("seconds"), all);
    Tolerance(1e-6, 0.0).assert(of_intervals.map(|seconds| seconds.as_f64().unwrap()).sum(), all);
}

#[track_caller]
fn assert_lives(trace: &Trace) {
    let (planted, life) = (planted(trace), |thread: u64| trace.rows("time").with("thread", thread).sum("seconds"));
    assert_within(life(0), planted[&("main", "life")]..=trace.output.seconds + 0.01);
    Tolerance(0.02, 0.0).assert(life(0), trace.table("processes")[0]["real_seconds"].as_f64().unwrap());
    if let Some(&expected) = planted.get(&("helper", "life")) {
        Tolerance(0.02, 0.0).assert(life(1), expected);
        trace.rows("time").with("thread", 1).assert_all("name", "helper");
    }
}

fn two_threads(user: User, source: &str) {
    let trace = Job::plain(compile(None, source, OPTIMISED)).by(user).trace_only();
    let planted = planted(&trace);
    assert_lives(&trace);
    assert_work_and_sleep(&trace, "main");
    Tolerance(0.02, 0.005)
        .assert(seconds_under(&trace, &["lock"], &["contend", "helper"]), planted[&("helper", "contend")]);
    assert_within(
        seconds_under(&trace, &["lock"], &["on_futex", "helper"]),
        0.25..=planted[&("helper", "on_futex")] + 0.03,
    );
    let roomy = seconds_under(&trace, &["computing", "system"], &["burn", "roomy", "helper"]);
    assert_within(roomy, 0.6 * planted[&("helper", "roomy")]..=0.35 + trace.output.stolen_seconds);
    let in_roomy = trace.rows("stacks").only(|row| functions(row).contains(&"roomy") && row["whole"] == true);
    in_roomy.assert_all("inferred", true);
    // The first rounds come before the first thread, which is where the run's own time starts.
    assert!(trace.table("intervals")[0]["from_seconds"].as_f64().unwrap() < -0.6);
    assert!(trace.table("processes")[0]["startup_seconds"].as_f64().unwrap() > 0.6);
}

as_each_user! {
    fn planted_times_come_back_in_c(user) {
        two_threads(user, "planted.c");
    }
}

#[test]
fn planted_times_come_back_in_cpp() {
    if User::Unprivileged.sees(Sight::UserCode) {
        two_threads(User::Unprivileged, "planted.cpp");
    }
}

#[test]
fn planted_times_come_back_in_fortran_with_no_call_and_no_thread() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let trace = Job::plain(compile(None, "planted.F90", OPTIMISED)).trace_only();
        assert_lives(&trace);
        assert_work_and_sleep(&trace, "main");
        assert_eq!(trace.table("calls").len(), 0);
    }
}

#[test]
fn the_states_are_known_without_perf_events() {
    let trace = Job::plain(compile(None, "planted.c", OPTIMISED)).env("RANKTRACE_COUNTERS", "none").trace_only();
    let (planted, first) = (planted(&trace), trace.rows("time").with("thread", 0));
    assert_lives(&trace);
    let on_core = first.with("state", "computing").sum("seconds") + first.with("state", "system").sum("seconds");
    Tolerance(0.1, trace.output.stolen_seconds)
        .assert(on_core, planted[&("main", "heavy")] + planted[&("main", "light")] + 0.2);
    assert_within(seconds_under(&trace, &["idle"], &["nap", "main"]), 0.25..=1.3 * planted[&("main", "nap")]);
}

#[test]
fn the_tree_and_the_callers_show_the_planted_functions_within_a_range() {
    if !User::Unprivileged.sees(Sight::UserCode) {
        return;
    }
    let trace = Job::plain(compile(None, "planted.c", OPTIMISED)).trace_only();
    let (report, tree, callers) = (trace.text(&[]), trace.text(&["--tree"]), trace.text(&["--callers", "burn"]));
    assert!(report.contains("Cores in use: ") && report.contains("heavy > burn"), "{report}");
    assert!(tree.contains(&frame("heavy", "planted.c", "void heavy")), "{tree}");
    assert!(["heavy", "light", "roomy"].iter().all(|caller| callers.contains(&format!("| {caller} at "))), "{callers}");
    let refusal = trace.scratch.ranktrace(&["report", "ranktrace.out", "--callers", "BUR"]).exits_with(2).stderr;
    assert!(refusal.contains("These are like it: burn"), "{refusal}");
    // The helper lives only at the start of the run's own time.
    let late = format!("{}", trace.report["run"]["seconds"].as_f64().unwrap() - 0.3);
    let late = trace.text(&["--tree", "--from", &late]);
    assert!(tree.contains("on_futex") && late.contains("heavy") && !late.contains("on_futex"), "{late}");
}

fn easily_misread(case: &str) -> Trace {
    Job::plain(compile(None, "easily_misread.c", OPTIMISED)).arg(case).trace_alone()
}

#[test]
fn a_finding_names_no_caller_that_has_only_a_part_of_the_time() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let trace = easily_misread("two_callers");
        let stack = trace.report["findings"][0]["stack"].as_array().unwrap();
        assert_eq!(stack.last().unwrap(), &frame("nap", "easily_misread.c", "void nap"), "{stack:?}");
    }
}

#[test]
fn each_sample_counts_for_its_own_period_when_the_rate_falls() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let trace = easily_misread("steady_work");
        trace.assert_sampled(trace.rows("hotspots").sum("seconds"), 1.5);
    }
}

#[test]
fn samples_do_not_keep_step_with_a_loop_of_5_ms() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let trace = easily_misread("paced");
        let [fewest, most] = [fewest_samples, most_samples].map(|bound| bound(samples_in(1.0), 0.5) as f64);
        let seconds = seconds_under(&trace, &["computing", "system"], &["first_half"]);
        assert_within(seconds / SAMPLE_SECONDS, fewest..=most);
    }
}

#[test]
fn threads_that_are_too_short_for_samples_are_not_taken_for_sleep() {
    let trace = easily_misread("short_threads");
    assert!(!trace.report["findings"].to_string().contains("asleep"), "{}", trace.report["findings"]);
    let on_core = ["computing", "system"].map(|state| trace.rows("time").with("state", state).sum("seconds"));
    assert_within(on_core.iter().sum(), 0.45..=trace.output.seconds);
}

#[test]
fn the_switches_of_threads_that_take_brief_turns_are_not_taken_for_sleep() {
    let trace = easily_misread("brief_turns");
    let reasons = trace.table("findings").iter().flat_map(|finding| finding["reasons"].as_array()).flatten();
    let asleep: f64 = reasons.filter(|it| it["reason"] == "asleep").map(|it| it["share"].as_f64().unwrap()).sum();
    assert!(asleep <= 0.05 + trace.output.stolen_seconds / trace.output.seconds, "{}", trace.text(&[]));
}

#[test]
fn brief_sleeps_have_stacks_and_leave_serial_time_a_lower_limit() {
    if crate::openmp::has_two_cores() {
        let trace = easily_misread("brief_turns_by_pipes");
        let (idle, text) = (trace.rows("time").with("state", "idle").sum("seconds"), trace.prose(&[]));
        assert!(seconds_under(&trace, &["idle"], &["await_turn"]) > 0.5 * idle, "{text}");
        assert!(text.contains("Only one thread works for at least"), "{text}");
    }
}

#[test]
fn threads_that_all_mostly_sleep_are_not_left_out_as_helpers() {
    let source = crate::harness::root().join("scripts/programs/imbalance_threads.c");
    let text = Job::threads(source.to_str().unwrap()).trace_alone().prose(&[]);
    assert!(text.contains("The time of 5 threads") && text.contains("add_result"), "{text}");
}

#[test]
fn hot_spots_say_that_they_leave_out_short_threads() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let text = easily_misread("setup_and_batches").prose(&[]);
        assert!(text.contains("of the computation that has no samples"), "{text}");
    }
}

#[test]
fn a_nap_at_the_end_of_a_short_thread_does_not_stand_for_all_of_their_lives() {
    let trace = easily_misread("short_threads_with_naps");
    assert!(!trace.report["findings"].to_string().contains("asleep"), "{}", trace.report["findings"]);
    assert_eq!(trace.report["findings"][0]["kind"], "serial");
}

#[test]
fn short_threads_that_share_a_core_wait_for_it_and_do_not_sleep() {
    let trace = easily_misread("short_threads_on_a_shared_core");
    assert!(!trace.report["findings"].to_string().contains("asleep"), "{}", trace.report["findings"]);

    let [no_core, unknown] = ["no_core", "unknown"].map(|state| trace.rows("time").with("state", state).sum("seconds"));
    assert!(no_core > 0.1 && unknown < 0.1 * no_core, "{no_core} s without a core, and {unknown} s unknown");
}

#[test]
fn short_threads_in_the_kernel_are_not_taken_for_user_code() {
    let trace = easily_misread("kernel_threads");
    let [user, kernel] = ["computing", "system"].map(|state| trace.rows("time").with("state", state).sum("seconds"));
    assert!(kernel > 0.3 && user < 0.25 * kernel, "{user} s in user code, and {kernel} s in the kernel");
    let mut findings = trace.report["findings"].as_array().unwrap().iter();
    let unseen = findings.find(|finding| finding["kind"] == "unseen").map(|finding| &finding["reasons"][0]["reason"]);
    assert_eq!(unseen.and_then(Value::as_str), Some("kernel"), "{}", trace.report["findings"]);
}

#[test]
fn short_threads_that_wait_for_their_first_core_do_not_make_a_program_serial() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let trace = easily_misread("pairs_on_busy_cores");
        let kinds: Vec<_> = trace.report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
        assert!(kinds.iter().all(|&kind| kind != "serial"), "{kinds:?}");
        assert!(kinds.iter().any(|&kind| kind == "shared_cores" || kind == "binding"), "{kinds:?}");
    }
}

#[test]
fn batches_of_short_threads_need_only_the_cores_of_one_batch() {
    let text = easily_misread("batches_on_one_core").prose(&[]);
    assert!((3..=5).any(|threads| text.contains(&format!("runs {threads} threads bound to 1"))), "{text}");
}

#[test]
fn the_work_of_a_child_that_leaves_no_trace_is_named() {
    let warnings = easily_misread("child").report["run"]["warnings"].to_string();
    assert!(warnings.contains("Child processes that made no recorded call took 0.4"), "{warnings}");
}

#[test]
fn names_outlast_the_program() {
    if !User::Unprivileged.sees(Sight::UserCode) {
        return;
    }
    let scratch = Scratch::new();
    fs::copy(compile(None, "planted.c", OPTIMISED), scratch.path("planted")).unwrap();
    scratch.ranktrace(&["run", "--", "./planted"]).success();
    scratch.ranktrace(&["merge", "ranktrace.out", "-o", "merged.clog2"]).success();
    fs::copy(compile(None, "churn.c", &[]), scratch.path("planted")).unwrap();
    let shows_names = |trace| {
        let text = scratch.ranktrace(&["report", trace, "--tree"]).success().stdout;
        text.contains("heavy at planted.c") && !text.contains("Names are unknown")
    };
    assert!(shows_names("ranktrace.out") && shows_names("merged.clog2"));
    fs::write(scratch.path("ranktrace.out/.ranktrace-names"), "damaged").unwrap();
    assert!(!shows_names("ranktrace.out"));
}

#[test]
fn a_script_leaves_no_files_and_a_wrapper_is_no_part_of_the_run() {
    let (scratch, program) = (Scratch::new(), compile(None, "planted.F90", OPTIMISED));
    let script = Job::plain("sh").arg("-c").arg("for i in 1 2 3; do sleep 0.05; done; true");
    scratch.run(&mut script.preloaded(&scratch)).success();
    assert!(!scratch.path("ranktrace.out").exists());

    let wrapped = ["timeout", "100", "nice"].into_iter().fold(Job::plain("env"), Job::arg).arg(program);
    scratch.run(&mut wrapped.preloaded(&scratch)).success();
    let report = scratch.ranktrace(&["report", "ranktrace.out", "--json"]).success();
    let names: Value = serde_json::from_str(&report.stdout).unwrap();
    assert!(names["time"].as_array().unwrap().iter().all(|row| row["name"] == "planted"), "{}", names["time"]);
    assert_eq!((names["processes"].as_array().unwrap().len(), &*report.stderr), (1, ""));
}

#[test]
fn a_watched_program_with_one_thread_can_enter_a_namespace() {
    let job = ["--user", "--map-root-user", "sleep", "0.1"].into_iter().fold(Job::plain("unshare"), Job::arg);
    let (untraced, traced) = (Scratch::new(), Scratch::new());
    let [before, after] = [untraced.run(&mut job.command(&untraced)), traced.run(&mut job.preloaded(&traced))];
    assert_eq!((&after.stderr, after.status), (&before.stderr, before.status));
}

as_each_user! {
    fn libraries_and_threads_may_come_and_go_while_they_are_sampled(user) {
        let trace = Job::plain(compile(None, "churn.c", &["-O2", "-ldl"])).by(user).trace();
        assert_eq!(trace.output.stdout, "unharmed\n");
        assert!(seconds_under(&trace, &["computing"], &["use_a_library"]) > 0.0);
        assert!(seconds_under(&trace, &["computing"], &["live_briefly"]) > 0.0);
        assert_rows_add_up(&trace);
    }

    fn code_that_a_runtime_has_made_is_named_from_its_map(user) {
        let trace = Job::plain(compile(None, "churn.c", &["-O2", "-ldl"])).arg("jit").by(user).trace();
        assert_within(seconds_under(&trace, &["computing"], &["made loop"]), 0.45..=0.7 + trace.output.stolen_seconds);
    }

        fn the_time_in_the_hooks_is_reported_as_their_cost(user) {
        let opens = "import os\nfor _ in range(80000): os.close(os.open('settings', os.O_CREAT))";
        let trace = Job::plain("/usr/bin/python3").arg("-c").arg(opens).by(user).trace_only();
        let in_account = trace.rows("time").with("state", "tracer").sum("seconds");
        assert!(in_account > 0.05 || !user.sees(Sight::Kernel), "{}", trace.prose(&[]));
        Tolerance(0.3, 0.04).assert(trace.report["run"]["tracing"]["hooks_seconds"].as_f64().unwrap(), in_account);
        let spots = trace.rows("hotspots").with("function", "(ranktrace's hooks)");
        Tolerance(0.3, 0.04).assert(spots.sum("seconds"), in_account);
    }

    fn threads_that_switch_all_the_time_are_watched_for_a_part_of_it(user) {
        let source = crate::harness::root().join("scripts/benchmarks/inputs/handover.c");
        let trace = Job::plain(compile(None, source.to_str().unwrap(), &["-O2"])).arg("200000").env("RANKTRACE_PROBES", "-futex").by(user).trace_only();
        let warnings = trace.report["run"]["warnings"].to_string();
        assert!(warnings.contains("2 threads with very many context switches"), "{warnings}");
        let process = &trace.table("processes")[0];
        let cpu = process["user_seconds"].as_f64().unwrap() + process["system_seconds"].as_f64().unwrap();
        let own = cpu - trace.report["run"]["tracing"]["flusher_seconds"].as_f64().unwrap();
        let states = ["computing", "system", "tracer"].map(|state| trace.rows("time").with("state", state).sum("seconds"));
        Tolerance(0.15, 0.02).assert(states.iter().sum(), own);
        Tolerance(0.15, 0.02).assert(trace.counter("task-clock").sum("value") / 1e9, own);
        // Both threads do little but enter the kernel.
        for thread in [0, 1] {
            let [code, kernel] = ["computing", "system"].map(|state| trace.rows("time").with("thread", thread).with("state", state).sum("seconds"));
            assert!(kernel > code / 2.0, "{}", trace.prose(&[]));
        }
    }

    fn bursts_of_samples_find_every_phase_and_add_up_to_the_cpu_time(user) {
        let trace = Job::plain(compile(None, "busy_relay.c", OPTIMISED)).by(user).trace_alone();
        let phases = ["early", "middle", "late"].map(|function| seconds_under(&trace, &["computing"], &[function]));
        // Each is a third, but may lose or gain as much as a pause.
        let all: f64 = phases.iter().sum();
        assert!(phases.iter().all(|seconds| *seconds > all / 10.0), "{phases:?}");
        Tolerance(0.2, 0.05).assert(trace.rows("hotspots").only(|row| row["function"] == "spin").sum("seconds"), all);
        let in_calls = trace.rows("calls").with("function", "sem_wait").sum("seconds");
        let asleep = ["lock", "idle", "unknown"].map(|state| trace.rows("time").with("state", state).sum("seconds"));
        Tolerance(0.06, 0.02).assert(asleep.iter().sum(), in_calls);
    }
}

/// Each of `PYTHONS`, a list like `PATH`, or else the system's.
fn pythons() -> Vec<std::path::PathBuf> {
    std::env::split_paths(&std::env::var_os("PYTHONS").unwrap_or("/usr/bin/python3".into())).collect()
}

#[test]
fn planted_times_come_back_in_python() {
    for python in pythons().into_iter().filter(|_| User::Unprivileged.sees(Sight::UserCode)) {
        let trace = Job::plain(&python).arg(program_source("planted.py")).trace_only();
        assert_work_and_sleep(&trace, "<module>");
        let contended = frame("contend", "planted.py", "# contended");
        let waits = trace.rows("stacks").with("state", "lock").only(|row| row["path"].to_string().contains(&contended));
        assert_within(waits.sum("seconds"), 0.2..=planted(&trace)[&("helper", "contend")] + 0.03);
        let in_loop = trace.rows("stacks").only(|row| functions(row).contains(&"_PyEval_EvalFrameDefault"));
        assert!(in_loop.sum("seconds") < 0.1 * trace.rows("stacks").sum("seconds"), "{}", python.display());
    }
}

#[test]
fn a_slow_disk_does_not_hide_where_a_thread_is() {
    if User::Unprivileged.sees(Sight::UserCode) {
        let job = Job::plain("/usr/bin/python3").arg(program_source("planted.py")).env("WRITE_TAKES_MS", "40");
        assert_work_and_sleep(&job.preload_after(crate::disks::bad_disk()).trace_only(), "<module>");
    }
}

fn straggler(word: impl AsRef<OsStr>) -> Job {
    Job::launched(Mpi::OpenMpi, 2, "/usr/bin/python3").arg(program_source("straggler.py")).arg(word)
}

#[track_caller]
fn assert_blames_the_slow_function(report: &Value) {
    let finding = &report["findings"][0];
    assert_eq!((&finding["kind"], &finding["ranks"]), (&"imbalance".into(), &vec![1].into()), "{finding}");
    assert_eq!(finding["stack"][0], frame("refine", "straggler.py", "# slow"), "{finding}");
}

#[test]
fn the_slow_function_of_an_mpi4py_job_is_in_its_first_finding() {
    if !User::Unprivileged.sees(Sight::UserCode) {
        return;
    }
    let trace = straggler("run").trace_only();
    assert_blames_the_slow_function(&trace.report);
    let text = trace.text(&[]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains(&format!("of the extra time is in {}", frame("refine", "straggler.py", "# slow"))), "{text}");
    // The two barriers have one native path.
    for line in ["# first barrier", "# second barrier"] {
        let calls = trace.rows("calls").with("site", frame("with_mpi", "straggler.py", line));
        assert_eq!(calls.sum("count"), 50.0, "{line}");
    }
}

#[test]
fn the_status_of_a_hung_mpi4py_job_has_the_scripts_line() {
    let (scratch, job) = (Scratch::new(), straggler("hang"));
    let mut command = scratch.command(crate::harness::ranktrace());
    scratch.run(command.args(["run", "--hang-timeout", "2", "--"]).args(job.line()));
    let status = scratch.ranktrace(&["status", "ranktrace.out"]).stdout;
    assert!(status.contains(&frame("with_mpi", "straggler.py", "# hangs")), "{status}");
}

#[test]
fn processes_under_torchrun_are_ranks() {
    if !User::Unprivileged.sees(Sight::UserCode) {
        return;
    }
    let script =
        "for rank in 0 1; do TORCHELASTIC_RUN_ID=none RANK=$rank WORLD_SIZE=2 /usr/bin/python3 \"$0\" & done; wait";
    let (scratch, job) = (Scratch::new(), Job::plain("sh").arg("-c").arg(script).arg(program_source("straggler.py")));
    let output = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(clog2_files(&scratch.path("ranktrace.out")).len(), 2);
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(2);
    assert_blames_the_slow_function(&trace.report);
    assert_eq!(trace.report["efficiency"]["parallel"], Value::Null);
}
