//! OpenMP programs with planted faults, on GCC's runtime and on LLVM's, and programs that tracing must leave as they
//! are.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Sight, Tolerance, Trace, User, compile, frame, guest, skip};

#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Gnu,
    Llvm,
}

macro_rules! on_each_runtime {
    ($(fn $name:ident($runtime:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($runtime: Runtime) $body

            #[test]
            fn libgomp() {
                check(Runtime::Gnu);
            }

            #[test]
            fn libomp() {
                check(Runtime::Llvm);
            }
        }
    )*};
}

impl Runtime {
    /// Debian has no Fortran compiler of LLVM's, so that runtime takes the place of GCC's under gfortran's code.
    fn job(self, source: &str) -> Job {
        let flag = if self == Self::Llvm && source.ends_with(".c") { "-fopenmp=libomp" } else { "-fopenmp" };
        let job = Job::plain(compile(None, source, &["-O2", "-fno-inline", "-fno-optimize-sibling-calls", flag]));
        if self == Self::Llvm && !source.ends_with(".c") { job.preload_after(library("libomp.so.5")) } else { job }
    }

    fn case(self, name: &str) -> Job {
        name.split(' ').fold(self.job("openmp.c"), Job::arg)
    }
}

fn library(name: &str) -> PathBuf {
    guest::library(name).unwrap_or_else(|| {
        let scratch = Scratch::new();
        scratch.run(scratch.command("cc").arg(format!("-print-file-name={name}"))).success().stdout.trim().into()
    })
}

pub fn has_two_cores() -> bool {
    let is_enough = std::thread::available_parallelism().unwrap().get() > 1;
    if !is_enough {
        skip("threads that work side by side, which needs two cores");
    }
    is_enough && User::Unprivileged.sees(Sight::UserCode)
}

/// The core that this process last ran on.
pub fn present_core() -> String {
    fs::read_to_string("/proc/self/stat").unwrap().rsplit(' ').nth(13).unwrap().to_owned()
}

/// The findings that are the program's fault, and not the machine's.
pub fn faults(trace: &Trace) -> Vec<&Value> {
    trace.table("findings").iter().filter(|finding| finding["kind"] != "shared_cores").collect()
}

pub fn prose(trace: &Trace) -> String {
    trace.text(&[]).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The file and line of the source that has this text.
fn line(source: &str, text: &str) -> String {
    frame("", source, text)
}

#[track_caller]
fn assert_planted(trace: &Trace, kind: &str, line: &str) {
    let (finding, planted) = (&trace.report["findings"][0], trace.output.stdout.split("saving").nth(1).unwrap());
    let is_there = finding["path"]
        .as_array()
        .is_some_and(|path| path.iter().take(2).any(|it| it.as_str().unwrap().ends_with(line)));
    assert!(finding["kind"] == kind && is_there, "not {kind}{line}:\n{}", trace.text(&[]));
    // A thread that loses its core changes who waits for whom, and for how long.
    let lost = trace.kernel("preempted").sum("seconds") + trace.rows("time").with("state", "no_core").sum("seconds");
    Tolerance(0.1, lost + trace.output.stolen_seconds)
        .assert(finding["seconds"].as_f64().unwrap(), planted.trim().parse().unwrap());
}

fn planted_faults(runtime: Runtime, source: &str) {
    for policy in ["active", "passive"].into_iter().filter(|_| has_two_cores()) {
        let trace = |case: &str| runtime.job(source).arg(case).env("OMP_WAIT_POLICY", policy).trace_alone();
        let [uneven, alternating] = ["uneven", "alternating"].map(trace);
        for (trace, words) in [(uneven, "Thread 1 of the team takes"), (alternating, "is not always the same one")] {
            assert_planted(&trace, "thread_imbalance", &line(source, "uneven loop"));
            assert!(prose(&trace).contains(words), "{}", trace.text(&[]));
        }
        assert_planted(&trace("serial"), "serial", &line(source, " alone"));
        assert_planted(&trace("critical"), "lock", &line(source, "contended section"));
        assert_eq!(faults(&trace("balanced")), [&Value::Null; 0]);
    }
}

on_each_runtime! {
    fn each_planted_fault_is_the_first_finding_in_c(runtime) {
        planted_faults(runtime, "openmp.c");
    }

    fn each_planted_fault_is_the_first_finding_in_fortran(runtime) {
        planted_faults(runtime, "openmp.F90");
    }

    fn a_barrier_in_a_long_region_and_a_lock_are_named(runtime) {
        if has_two_cores() {
            assert_planted(&runtime.case("barrier").trace_alone(), "thread_imbalance", &line("openmp.c", "uneven barrier"));
            assert_planted(&runtime.case("lock").trace_alone(), "lock", &line("openmp.c", "contended lock"));
        }
    }

    fn shared_tasks_and_idle_workers_are_no_fault(runtime) {
        for case in ["tasks", "idle_pool", "spare_workers"].into_iter().filter(|_| has_two_cores()) {
            let trace = runtime.case(case).trace_alone();
            assert!(faults(&trace).is_empty(), "{}", trace.text(&[]));
            // The tasks run inside barriers.
            let work = crate::account::seconds_under(&trace, &["computing", "system"], &["burn", "main"]);
            let planted = if case == "tasks" { 0.8 } else if case == "idle_pool" { 0.6 } else { 1.0 };
            Tolerance(0.15, trace.output.stolen_seconds).assert(work, planted);
        }
    }

    fn a_team_of_one_is_serial_and_a_chain_of_tasks_is_pointed_out(runtime) {
        if has_two_cores() {
            assert_eq!(runtime.case("team_of_one").trace_alone().report["findings"][0]["kind"], "serial");
            let trace = runtime.case("chain").trace_alone();
            let kinds = Vec::from_iter(faults(&trace).into_iter().map(|it| it["kind"].as_str().unwrap()));
            // One thread may happen to get most of the tasks.
            let is_found = kinds.contains(&"openmp_waits") || kinds.contains(&"thread_imbalance");
            assert!(is_found || prose(&trace).contains("Cores were shared"), "{}", trace.text(&[]));
        }
    }

    fn regions_that_end_their_functions_or_each_other_stay_apart(runtime) {
        let flag = if runtime == Runtime::Llvm { "-fopenmp=libomp" } else { "-fopenmp" };
        let trace = Job::plain(compile(None, "tail_calls.c", &["-O2", flag])).trace();
        let mut rows = Vec::from_iter(trace.table("openmp").iter().map(|row| ["count", "threads"].map(|key| row[key].as_u64().unwrap())));
        rows.sort();
        assert_eq!(rows, [[3, 2], [4, 2], [5, 1], [5, 2]], "{:?}", trace.table("openmp"));
    }

    fn a_jump_from_the_end_of_a_regions_code_is_still_the_programs(runtime) {
        let flag = if runtime == Runtime::Llvm { "-fopenmp=libomp" } else { "-fopenmp" };
        let job = |case| Job::plain(compile(None, "tail_calls.c", &["-O2", flag])).arg(case);
        if runtime == Runtime::Gnu {
            let trace = job("barrier").trace();
            let sites = Vec::from_iter(trace.calls("omp_barrier").iter().map(|row| row["site"].as_str().unwrap()));
            let region = line("tail_calls.c", "ends in a barrier");
            assert!(matches!(sites[..], [site] if site.ends_with(&region)), "{sites:?}");
        }
        if has_two_cores() {
            let trace = job("memset").trace();
            let rows = trace.table("stacks").iter().filter(|row| row["path"][0].to_string().contains("memset"));
            let states = Vec::from_iter(rows.map(|row| row["state"].as_str().unwrap()));
            assert!(!states.contains(&"openmp"), "{states:?}");
            assert!(trace.rows("time").with("state", "computing").sum("seconds") > 0.02, "{}", trace.text(&[]));
        }
    }

    fn chunks_that_are_too_small_are_the_only_finding_on_the_runtimes_time(runtime) {
        if has_two_cores() {
            let trace = runtime.case("tiny_chunks").env("OMP_SCHEDULE", "dynamic,1").trace_alone();
            let seconds = |state| trace.rows("time").with("state", state).sum("seconds");
            // LLVM's runtime may spend most of that time in the C library.
            assert!(seconds("openmp") > seconds("computing"), "{}", trace.text(&[]));
            let kinds = Vec::from_iter(faults(&trace).into_iter().map(|it| it["kind"].as_str().unwrap()));
            assert!(kinds == ["openmp_waits"] || prose(&trace).contains("Cores were shared"), "{}", trace.text(&[]));
        }
    }

    fn a_line_does_not_get_the_share_of_its_whole_function(runtime) {
        if has_two_cores() {
            let text = prose(&runtime.case("three_serial_parts").trace_alone());
            let share = text.split_once("of that is in main. Its costliest line, openmp.c:").and_then(|(_, rest)| {
                rest.split_once(", has ")?.1.split_once('%')?.0.parse::<u32>().ok()
            });
            assert!(share.is_some_and(|share| (25..60).contains(&share)), "{text}");
        }
    }

    fn tasks_are_progress_to_the_watchdog(runtime) {
        for case in ["long_tasks", "long_tasks waiting"] {
            let scratch = Scratch::new();
            let mut command = scratch.command(crate::harness::ranktrace());
            command.args(["run", "--hang-timeout", "2s", "--"]).args(runtime.case(case).line());
            scratch.run(command.env("OMP_WAIT_POLICY", "passive")).success();
        }
    }

    fn a_worker_that_spins_between_regions_is_idle(runtime) {
        let trace = runtime.case("serial").env("OMP_WAIT_POLICY", "active").trace();
        let worker = trace.rows("time").with("thread", 1);
        assert!(worker.with("state", "idle").sum("seconds") > 0.55, "{}", trace.text(&[]));
        Tolerance(0.1, trace.output.stolen_seconds).assert(["computing", "system"].map(|it| worker.with("state", it).sum("seconds")).iter().sum(), 0.2);
        crate::account::assert_rows_add_up(&trace);
    }

    fn totals_are_exact_when_the_timeline_keeps_only_long_calls(runtime) {
        let trace = runtime.case("tiny 5000 3").env("OMP_WAIT_POLICY", "passive").env("RANKTRACE_MAX_SIZE", "1M").trace();
        let counts = ["omp_parallel", "omp_fork", "omp_barrier", "omp_join"].map(|function| trace.counts(function)[0]);
        assert_eq!(counts, [10_000, 5000, 30_000, 10_000]);
        let region = &trace.table("openmp")[0];
        assert_eq!([&region["count"], &region["threads"]], [5000, 2]);
        assert_eq!(region["site"], frame("tiny", "openmp.c", "tiny region"));
        assert_eq!(trace.calls("omp_barrier").len(), 1, "both threads have one path");
        assert!(trace.report["run"]["timeline_share"] == 1.0 && prose(&trace).contains("the timeline lacks the OpenMP calls"));
    }

    fn regions_that_are_too_short_are_a_finding(runtime) {
        let trace = runtime.case("tiny 20000 0").env("OMP_WAIT_POLICY", "passive").trace_alone();
        let found = trace.table("findings").iter().find(|finding| finding["kind"] == "short_regions");
        match found {
            Some(finding) => assert_eq!(finding["path"][0], frame("tiny", "openmp.c", "tiny region")),
            // Overhead cannot be told from the wait for a core.
            None => assert!(!has_two_cores() || prose(&trace).contains("Cores were shared"), "{}", trace.text(&[])),
        }
    }

    fn recursive_tasks_make_few_paths(runtime) {
        let trace = runtime.case("fibonacci 18").trace();
        assert!(trace.counts("omp_taskwait") == [4180] && trace.calls("omp_taskwait").len() <= 4, "{:?}", trace.calls("omp_taskwait"));
    }

    fn no_construct_changes_its_result(runtime) {
        for policy in ["active", "passive"] {
            let job = runtime.job("openmp_constructs.c").env("OMP_CANCELLATION", "true").env("OMP_WAIT_POLICY", policy);
            let trace = job.trace();
            assert!(trace.output.stdout.starts_with("nested 8 deep 81\n") && trace.table("openmp").len() > 10);
            let region = line("openmp_constructs.c", "recursive region");
            let count = |nested: bool| {
                let rows = trace.table("openmp").iter().filter(|row| row["nested"] == nested && row["threads"] == 2);
                let rows = rows.filter(|row| row["site"].as_str().is_some_and(|site| site.ends_with(&region)));
                rows.map(|row| row["count"].as_u64().unwrap()).sum::<u64>()
            };
            assert_eq!([count(false), count(true)], [1, 2 + 4], "{:?}", trace.table("openmp"));
            crate::account::assert_rows_add_up(&trace);
        }
    }

    fn status_shows_a_deadlock_of_critical_sections(runtime) {
        let (scratch, job) = (Scratch::new(), runtime.case("deadlock").env("OMP_WAIT_POLICY", "passive"));
        let mut command = scratch.command(crate::harness::ranktrace());
        let text = scratch.run(command.args(["run", "--hang-timeout", "3s", "--"]).args(job.line())).exits_with(124).stderr;
        assert!(text.contains("DEADLOCK") && text.contains("waits for a lock held by thread"), "{text}");
        assert!(text.contains("omp_join") && text.contains(&line("openmp.c", "second section")), "{text}");
    }

    fn status_shows_a_deadlock_of_locks(runtime) {
        let (scratch, job) = (Scratch::new(), runtime.case("cross_locks"));
        let mut command = scratch.command(crate::harness::ranktrace());
        command.args(["run", "--hang-timeout", "3s", "--"]).args(job.line());
        let text = scratch.run(&mut command).exits_with(124).stderr;
        assert!(text.contains("DEADLOCK") && text.contains(&line("openmp.c", "second lock")), "{text}");
    }

    fn a_team_on_one_core_is_told_so(runtime) {
        if has_two_cores() {
            let job = runtime.case("balanced");
            let trace = job.line().iter().fold(Job::plain("taskset").arg("-c").arg(present_core()), Job::arg).trace_only();
            assert_eq!(trace.report["findings"][0]["kind"], "binding", "{}", trace.text(&[]));
            assert!(prose(&trace).contains("runs 2 threads bound to 1 of the host's"));
        }
    }
}

#[test]
fn the_probe_can_be_left_out() {
    for runtime in [Runtime::Gnu, Runtime::Llvm] {
        let trace = runtime.case("tiny 10 1").env("RANKTRACE_PROBES", "-OpenMP").trace();
        assert!(trace.table("openmp").is_empty() && prose(&trace).contains("none of its regions was recorded"));
    }
}

#[test]
fn another_ompt_tool_keeps_its_place() {
    let tool = compile(None, "ompt_tool.c", &["-shared", "-fPIC"]);
    let job = || Runtime::Llvm.case("tiny 7 0");
    for job in [job().env("OMP_TOOL_LIBRARIES", &tool), job().preload_after(&tool), job().preload_before(&tool)] {
        let trace = job.trace();
        assert!(trace.output.stdout.contains("tool saw 7 regions") && trace.table("openmp").is_empty());
    }
}

#[test]
fn each_library_keeps_its_own_copy_of_the_runtime() {
    let (scratch, compiler) = (Scratch::new(), guest::compiler("cc", None).map_or("cc".into(), |(name, _)| name));
    let plugins = ["a", "b"].map(|letter| {
        // As a wheel's tools do, this gives the copy a name of its own.
        let (name, mut copy) = (format!("libgom{letter}.so.1"), fs::read(library("libgomp.so.1")).unwrap());
        let places: Vec<_> = (0..copy.len()).filter(|&at| copy[at..].starts_with(b"libgomp.so.1\0")).collect();
        places.into_iter().for_each(|at| copy[at..][..name.len()].copy_from_slice(name.as_bytes()));
        fs::write(scratch.path(&name), copy).unwrap();
        let (source, plugin) = (crate::harness::program_source("two_runtimes.c"), scratch.path(format!("{letter}.so")));
        scratch
            .run(
                scratch
                    .command(&compiler)
                    .args(["-O2", "-fopenmp", "-fPIC", "-DPLUGIN", "-c", "-o", "plugin.o"])
                    .arg(source),
            )
            .success();
        let link = ["-shared", "plugin.o", &name, "-Wl,-Bsymbolic,-z,lazy,-rpath,$ORIGIN", "-o"];
        scratch.run(scratch.command(&compiler).args(link).arg(&plugin)).success();
        plugin.display().to_string()
    });
    for modes in [["ln", "ln"], ["ln", "gn"], ["gn", "ln"], ["lz", "lz"], ["lz", "gz"], ["gz", "lz"]] {
        let host = Job::plain(compile(None, "two_runtimes.c", &["-ldl", "-fPIE", "-pie"]));
        let trace = (0..2).fold(host, |job, at| job.arg(modes[at].to_owned() + &plugins[at])).trace();
        assert_eq!(trace.output.stdout, "runtime 0\n".to_owned() + &"count 1000\n".repeat(4), "{modes:?}");
        assert_eq!(trace.rows("openmp").sum("count"), 4.0, "{modes:?}");
    }
}

on_each_mpi! {
    fn a_wait_in_mpi_is_traced_to_the_loop_and_the_thread_that_caused_it(mpi) {
        let job = Job::launched(mpi, 2, compile(Some(mpi), "hybrid.c", &["-O2", "-fopenmp"])).env("OMP_WAIT_POLICY", "passive");
        let trace = job.trace_alone().all_matched();
        let (finding, cause, text) = (&trace.report["findings"][0], &trace.report["causes"][0], prose(&trace));
        let slow_loop = frame("relax", "hybrid.c", "slow loop");
        assert_eq!([&finding["kind"], &finding["ranks"], &finding["path"][0]], [&json!("thread_imbalance"), &json!([1]), &json!(slow_loop)], "{text}");
        assert!(text.contains(&format!("The other ranks wait in MPI_Allreduce < {}", frame("main", "hybrid.c", "the sum"))), "{text}");
        for row in [cause, &trace.report["critical_path"][0]] {
            assert_eq!([&row["rank"], &row["thread"], &row["path"][0]], [&json!(1), &json!(1), &json!(slow_loop)], "{row}");
        }
        assert!(cause["direct_seconds"].as_f64().unwrap() > 0.45, "{cause}");
        Tolerance(0.2, trace.output.stolen_seconds).assert(crate::account::seconds_under(&trace, &["idle"], &["relax", "main"]), 1.8);
    }
}

#[test]
fn parallel_regions_are_progress_to_the_watchdog() {
    let (scratch, job) =
        (Scratch::new(), Job::launched(Mpi::Mpich, 1, compile(Some(Mpi::Mpich), "hybrid.c", &["-O2", "-fopenmp"])));
    let mut command = scratch.command(crate::harness::ranktrace());
    scratch.run(command.args(["run", "--hang-timeout", "2s", "--"]).args(job.arg("400").line())).success();
}
