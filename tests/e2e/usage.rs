//! Programs that do a known amount of something get that figure back, with privilege and without.

use std::fs;

use serde_json::Value;

use crate::harness::{
    Job, Mpi, SAMPLE_SECONDS, Sight, TICK_SECONDS, Tolerance, Trace, User, assert_within, compile, fewest_samples,
    frame, most_samples, samples_in,
};

/// perf's clock and the scheduler's are read at different points of a context switch, so each switch may put this
/// much between them.
const SWITCH_SECONDS: f64 = 100e-6;

pub fn job(user: User, scenario: &str) -> Job {
    Job::threads("usage.c").arg(scenario).by(user)
}

/// The run must give no warning.
#[track_caller]
pub fn quietly(job: Job) -> Trace {
    let trace = job.trace_only();
    assert_eq!(trace.output.stderr, "");
    trace
}

/// Each figure lies between the program's own at the end of `main`, and what its parent was told at its exit.
#[track_caller]
pub fn assert_process_table(trace: &Trace) {
    let [process] = trace.table("processes") else { panic!("{:?}", trace.table("processes")) };
    let figure = |name: &str| process[name].as_f64().unwrap_or_else(|| panic!("no {name} in {process}"));
    let (at_exit, seconds) =
        (&trace.output.resources, |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    // The start of a process is known only to a tick, and is taken to lie in its middle.
    let real = trace.saved_seconds("real_us") - TICK_SECONDS / 2.0..=trace.output.seconds + TICK_SECONDS;
    assert_within(figure("real_seconds"), real);
    assert_within(figure("user_seconds"), trace.saved_seconds("user_us") - 1e-6..=seconds(at_exit.ru_utime) + 1e-6);
    assert_within(figure("system_seconds"), trace.saved_seconds("system_us") - 1e-6..=seconds(at_exit.ru_stime) + 1e-6);
    for (count, most) in [
        ("minor_faults", at_exit.ru_minflt),
        ("voluntary_switches", at_exit.ru_nvcsw),
        ("involuntary_switches", at_exit.ru_nivcsw),
    ] {
        assert_within(figure(count), trace.scratch.figure(count) as f64..=most as f64);
    }
    // The kernel's count of resident pages is approximate.
    assert!(figure("max_rss_bytes") >= 512.0 * trace.scratch.figure("peak_kib") as f64, "{process}");
    let busy = figure("user_seconds") + figure("system_seconds");
    Tolerance(0.001, 0.0).assert(figure("cpu_ratio"), busy / figure("real_seconds"));
    assert_eq!(process["host"], fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
}

#[track_caller]
pub fn assert_fault_counter(trace: &Trace, tolerance: Tolerance) {
    for (function, faults) in [("many_faults", 20_000.0), ("no_faults", 0.0), ("few_faults", 3000.0)] {
        tolerance.assert(trace.counter("page-faults").inside(function).sum("value"), faults);
    }
}

#[track_caller]
fn assert_hot_spots(trace: &Trace) {
    let spots = |region, function, burn| {
        let rows = trace.rows("hotspots").inside(region).with("function", function);
        rows.with("site", frame(function, "usage.c", burn)).sum("seconds")
    };
    trace.assert_sampled(spots("both_functions", "heavy", "BURN_MS(400)"), 0.4);
    trace.assert_sampled(spots("both_functions", "light", "BURN_MS(ms)"), 0.2);
    trace.assert_sampled(spots("light_alone", "light", "BURN_MS(ms)"), 0.1);
    assert_eq!(spots("light_alone", "heavy", "BURN_MS(400)"), 0.0);
    trace.assert_sampled(task_clock(trace, "both_functions"), 0.6);
    trace.assert_sampled(task_clock(trace, "light_alone"), 0.1);
}

/// In seconds, between the two marks of a function.
pub fn task_clock(trace: &Trace, function: &str) -> f64 {
    trace.counter("task-clock").inside(function).sum("value") / 1e9
}

/// The thread's time on the core and in the kernel.
fn in_kernel(trace: &Trace, function: &str) -> f64 {
    let timed = |row: &Value| row["group"] != "blocked" && row["group"] != "preempted" && !row["seconds"].is_null();
    trace.rows("kernel").inside(function).only(timed).sum("seconds")
}

/// A rank that computes, and one that spins in MPI meanwhile.
fn late_rank(user: User) -> Job {
    Job::mpi(Mpi::Mpich, 2, "late_rank.c").by(user)
}

#[test]
fn threads_are_counted_with_no_timeline() {
    let trace = quietly(Job::threads("usage.c").arg("sleepers").env("RANKTRACE_MAX_SIZE", "0"));
    assert!(trace.text(&[]).contains("18 threads"), "{}", trace.text(&[]));
}

#[test]
fn waiting_for_the_last_flush_is_not_the_programs_blocked_time() {
    if !User::Privileged.sees(Sight::KernelSymbols) {
        return;
    }
    // With this much time in the kernel, the last flush reads the kernel's symbols, and the program waits for that.
    let trace = quietly(Job::mpi(Mpi::Mpich, 1, "worlds.c").arg("mostly_in_the_kernel"));
    assert!(trace.kernel("page_fault").region_starts("compute after MPI_Init").sum("seconds") > 0.0);
    let blocked = trace.kernel("blocked").region_starts("compute after MPI_Finalize").sum("seconds");
    assert_eq!(blocked, 0.0);
}

as_each_user! {
    fn a_thread_that_has_ended_spends_no_time_in_the_kernel(user) {
        let trace = quietly(job(user, "sleepers"));
        assert!(trace.kernel("blocked").only(|row| row["thread"] != 0).sum("seconds") > 0.0, "no thread was watched");
        let used = trace.rows("processes").sum("user_seconds") + trace.rows("processes").sum("system_seconds");
        // A sample stands for as much running time, and the threads have run for no longer than the process has.
        assert_within(trace.kernel("other").sum("seconds"), 0.0..=used + trace.output.stolen_seconds);
    }

    fn sampled_faults_add_up_to_all_of_them(user) {
        let trace = quietly(job(user, "faults"));
        let counted = trace.counter("page-faults").sum("value");
        assert_within(counted, 23_000.0..=trace.rows("processes").sum("minor_faults"));
        Tolerance::FAULTS.assert(trace.kernel("page_fault").sum("count"), counted);
    }

    fn cpu_time_is_found_by_function_line_and_region(user) {
        let trace = quietly(job(user, "compute"));
        assert_hot_spots(&trace);
        let [after, before] = ["before both", "after both"].map(|mark| frame("both_functions", "usage.c", mark));
        let region = format!("compute after pthread_barrier_wait in {after}, before pthread_barrier_wait in {before}");
        trace.rows("hotspots").with("function", "heavy").assert_all("region", region);
        trace.counter("task-clock").inside("both_functions").assert_all("apportioned", true);
        trace.counter("task-clock").assert_all("scaled", false);
        assert_process_table(&trace);
        let text = trace.text(&[]);
        assert!(text.contains("heavy") && text.contains("shared out between calls and computation"), "{text}");
    }

    fn sleep_is_blocked_time(user) {
        let trace = quietly(job(user, "sleeps"));
        let [blocked, preempted] = ["blocked", "preempted"].map(|group| trace.kernel(group).inside("sleeps"));
        let [least, most, queued] = ["least_off_us", "most_off_us", "queued_us"].map(|name| trace.saved_seconds(name));
        let error = SWITCH_SECONDS * (blocked.sum("count") + preempted.sum("count"));
        let least = least - error - trace.output.stolen_seconds;
        assert_within(blocked.sum("seconds") + preempted.sum("seconds"), least..=most + error);
        assert_within(preempted.sum("seconds"), 0.0..=queued + error + trace.output.stolen_seconds);
        assert_eq!(blocked.sum("count"), 3.0);
        assert!(trace.counter("task-clock").sum("value") > 0.0);
        trace.assert_only_strays(task_clock(&trace, "sleeps"), 0.0);
    }

    fn page_faults_are_counted_by_region(user) {
        let trace = quietly(job(user, "faults"));
        assert_fault_counter(&trace, Tolerance::FAULTS);
        for (function, faults) in [("many_faults", 20_000.0), ("no_faults", 0.0), ("few_faults", 3000.0)] {
            Tolerance::FAULTS.assert(trace.kernel("page_fault").inside(function).sum("count"), faults);
        }
        trace.counter("page-faults").assert_all("user_only", user.sight() < Sight::Kernel);
        if user.sight() < Sight::KernelSymbols {
            trace.kernel("page_fault").assert_all("seconds", Value::Null);
        }
        assert_process_table(&trace);
    }

    fn time_in_system_calls_is_kernel_time(user) {
        let trace = quietly(job(user, "system_calls"));
        let group = if user.sight() == Sight::KernelSymbols { "syscall" } else { "other" };
        trace.assert_sampled(trace.kernel(group).inside("system_calls").sum("inclusive_seconds"), 0.5);
        trace.assert_sampled(in_kernel(&trace, "system_calls"), 0.5);
        trace.assert_only_strays(trace.rows("hotspots").inside("system_calls").sum("seconds"), 0.5);
        trace.assert_sampled(trace.rows("hotspots").inside("no_faults").sum("seconds"), 0.1);
        trace.assert_only_strays(in_kernel(&trace, "no_faults"), 0.1);
        assert_process_table(&trace);
    }

    fn two_threads_on_one_core_preempt_each_other(user) {
        let trace = quietly(job(user, "rivals").confined("one_core"));
        let preempted = trace.kernel("preempted").inside("rival");
        let mut threads: Vec<_> = preempted.0.iter().map(|row| row["thread"].as_u64().unwrap()).collect();
        threads.sort_unstable();
        threads.dedup();
        assert_eq!(threads.len(), 2, "{:?}", preempted.0);
        for (thread, name) in threads.into_iter().zip(["first", "second"]) {
            let own = preempted.with("thread", thread);
            let [least, most] = ["least", "most"].map(|bound| trace.saved_seconds(&format!("{name}_{bound}_us")));
            let error = SWITCH_SECONDS * own.sum("count");
            assert_within(own.sum("seconds"), least - error - trace.output.stolen_seconds..=most + error);
        }
        assert!(preempted.sum("count") >= 2.0, "{:?}", preempted.0);
    }

    fn task_clock_and_page_faults_agree_with_perf_stat(user) {
        // One run for both, as two differ on a busy machine. perf's figures include the flusher, and ours do not.
        let perf = ["stat", "-x,", "-o", "stat.csv", "-e", "task-clock,page-faults", "--"];
        let job = perf.iter().fold(Job::plain("perf"), Job::arg).arg(compile(None, "usage.c", &[]));
        let trace = job.arg("two_busy_threads").env("LC_ALL", "C").by(user).trace_only();
        let stat = fs::read_to_string(trace.scratch.path("stat.csv")).unwrap();
        let switches = trace.rows("processes").sum("involuntary_switches");
        let threads_ns = 1e9 * (trace.saved_seconds("threads_us") - SWITCH_SECONDS * switches);
        for (name, least) in [("task-clock", threads_ns), ("page-faults", 60_000.0)] {
            let line: Vec<_> = stat.lines().find(|line| line.contains(name)).unwrap().split(',').collect();
            let theirs = line[0].parse::<f64>().unwrap() * if line[1] == "msec" { 1e6 } else { 1.0 };
            // What a thread spent before it was watched comes from the kernel's own account. Unlike perf's, that
            // includes the time before `exec`, and the faults in the kernel that are hidden from this user.
            let early = trace.counter(name).with("region", serde_json::Value::Null).sum("value");
            assert!(early < least / 10.0, "{early} of {name} have no region");
            assert_within(trace.counter(name).sum("value"), least..=theirs + early);
        }
    }

    fn computation_is_kept_apart_from_spinning_in_mpi(user) {
        let trace = quietly(late_rank(user));
        let seconds = |rank: u32, region| {
            trace.counter("task-clock").with("rank", rank).region_starts(region).sum("value") / 1e9
        };
        let spun = trace.saved_seconds("spun_us");
        trace.assert_sampled(seconds(0, "compute after MPI_Barrier"), 0.4);
        trace.assert_only_strays(seconds(0, "MPI_Send"), 0.4);
        trace.assert_sampled(seconds(1, "MPI_Recv in spin at"), spun);
        trace.assert_only_strays(seconds(1, "compute after MPI_Barrier") + seconds(1, "compute after MPI_Recv"), spun);
        let solve = trace.rows("hotspots").with("function", "solve");
        solve.assert_all("rank", 0);
        trace.assert_sampled(solve.region_starts("compute after MPI_Barrier").sum("seconds"), 0.4);
    }

    fn ranks_that_shared_a_core_are_warned_of_first(user) {
        let text = quietly(late_rank(user).confined("one_core")).text(&[]);
        let warning = text.find("2 ranks shared 1 core").unwrap_or_else(|| panic!("{text}"));
        assert!(warning < text.find("MPI_").unwrap(), "{text}");
    }

    fn the_figures_go_on_without_a_timeline(user) {
        assert_hot_spots(&quietly(job(user, "compute").env("RANKTRACE_MAX_SIZE", "0")));
    }
}

#[test]
fn with_privilege_kernel_time_is_sorted_into_nested_groups() {
    if !User::Privileged.sees(Sight::KernelSymbols) {
        return;
    }
    let trace = quietly(job(User::Privileged, "kernel_groups"));
    let time = |function, group, column| trace.kernel(group).inside(function).sum(column);
    let inclusive = |function, group| time(function, group, "inclusive_seconds");
    // Each region is 0.4 s. How that divides depends on the kernel and the processor, so these are the least shares.
    let samples = samples_in(0.4);
    for (function, group, share) in
        [("loopback", "tcp", 0.6), ("signals", "signal", 0.4), ("faulting", "page_fault", 0.4)]
    {
        let least = fewest_samples(samples, share);
        assert!(samples_in(inclusive(function, group)) >= least, "{:#?}", trace.rows("kernel").inside(function).0);
        assert!(time(function, group, "seconds") > 0.0, "{group}");
        let user = trace.rows("hotspots").inside(function).sum("seconds");
        trace.assert_sampled(in_kernel(&trace, function) + user, 0.4);
    }
    let [syscall, socket, tcp, softirq] =
        ["syscall", "socket", "tcp", "softirq"].map(|group| inclusive("loopback", group));
    assert!(syscall >= socket && samples_in(softirq) >= fewest_samples(samples, 0.2), "{syscall}, {socket}, {softirq}");
    // TCP's timers run outside any call on a socket.
    trace.assert_only_strays((tcp - socket).max(0.0), 0.4);
    // The groups that are nested in a system call are not its own time, which is at most a fifth of the region.
    assert_within(time("loopback", "syscall", "seconds"), 0.0..=most_samples(samples, 0.2) as f64 * SAMPLE_SECONDS);
    trace.assert_only_strays(inclusive("signals", "tcp") + inclusive("faulting", "signal"), 0.8);
    for row in trace.table("kernel") {
        assert!(row["inclusive_seconds"].as_f64().unwrap() >= row["seconds"].as_f64().unwrap(), "{row}");
    }
}

#[test]
fn stat_prints_the_tables_that_are_asked_for_even_without_perf() {
    let trace = quietly(late_rank(User::Unprivileged).env("RANKTRACE_COUNTERS", "none"));
    let columns = ["messages_sent", "bytes_sent", "messages_received", "bytes_received"];
    let messages = |rank: u32| columns.map(|column| trace.rows("processes").with("rank", rank).sum(column));
    assert_eq!([messages(0), messages(1)], [[3.0, 3000.0, 0.0, 0.0], [0.0, 0.0, 3.0, 3000.0]]);

    assert!(trace.text(&[]).contains("The run had `--counters none`"));

    let tables = [("cpu", "system"), ("mem", "minor"), ("msg", "received")];
    for asked in ["cpu", "mem", "msg", "cpu,mem,msg"] {
        let text = trace.text(&["--stat", asked]).to_lowercase();
        for (table, heading) in tables {
            assert_eq!(text.contains(heading), asked.contains(table), "{heading} in --stat {asked}: {text}");
        }
        for summary in ["min", "mean", "max", "total"] {
            assert!(text.contains(&format!(" {summary} ")), "{summary} in --stat {asked}: {text}");
        }
    }
    let refused = trace.scratch.ranktrace(&["report", "merged.clog2", "--stat", "disk"]).exits_with(2);
    assert!(refused.stderr.contains("disk"), "{}", refused.stderr);
}

#[test]
fn the_report_names_the_clock_and_its_resolution() {
    let trace = quietly(Job::threads("usage.c").env("RANKTRACE_CLOCK", "monotonic"));
    let mut resolution = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    assert_eq!(unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC, &mut resolution) }, 0);
    let run = &trace.report["run"];
    assert_eq!(run["clock"], "monotonic");
    Tolerance(0.01, 0.0).assert(run["clock_resolution_seconds"].as_f64().unwrap(), resolution.tv_nsec as f64 / 1e9);
    assert!(trace.text(&[]).contains("monotonic"));
}
