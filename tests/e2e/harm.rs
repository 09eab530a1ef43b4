//! Correct programs that lean on something which a tracer could take from them.

use std::fs;
use std::path::{Path, PathBuf};

use ranktrace_model::Note;
use ranktrace_trace::{Catalog, Item, Silent};

use crate::harness::{Job, Mpi, Output, Scratch, Trace, User, compile, frame, include};

fn program(flags: &[&str]) -> PathBuf {
    compile(None, "harm.c", &[&[&*include(), "-Wl,-z,now"], flags].concat())
}

fn job(scenario: &str) -> Job {
    Job::plain(program(&[])).arg(scenario)
}

/// The job, in a shell that has run `ulimit` with these arguments.
fn limited(limit: &str, job: &Job) -> Job {
    let shell = Job::plain("sh").arg("-c").arg(format!(r#"ulimit {limit} && exec "$@""#)).arg("sh");
    job.line().iter().fold(shell, Job::arg)
}

/// The program's output must be as untraced, but for one warning that holds `cause`.
#[track_caller]
fn warns_once(job: &Job, cause: &str) -> (Scratch, Output) {
    let scratch = Scratch::new();
    let output = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(output.stdout, job.untraced().stdout);
    assert!(output.stderr.lines().count() == 1 && output.stderr.contains(cause), "{}", output.stderr);
    (scratch, output)
}

/// The trace must say that the recording stopped, and not that the process died. Its rings must be gone.
#[track_caller]
fn assert_it_ran_on((scratch, output): (Scratch, Output)) -> Trace {
    let trace = Trace::read(scratch, "ranktrace.out", output);
    let warnings = trace.report["run"]["warnings"].to_string();
    assert!(warnings.contains("the program ran on") && !warnings.contains("killed"), "{warnings}");
    assert_eq!(trace.report["run"]["state"], "unknown");
    let rings = Catalog::open(&trace.files).unwrap().runs[0].members[0].header.rings;
    assert!(!ranktrace_ring::file::path(rings.expect("the rings were recovered")).exists());
    trace
}

#[test]
fn a_program_may_change_its_environment_while_threads_start() {
    assert_eq!(job("changes_its_environment").trace().counts("sem_wait"), [2000]);
}

#[test]
fn the_environment_is_read_only_before_the_program_has_threads() {
    let watcher = compile(None, "late_getenv.c", &["-shared", "-fPIC"]);
    let unwritable = job("changes_its_environment").env("RANKTRACE_DIR", "/proc/no/such");
    warns_once(&unwritable.preload_before(&watcher), "No such file");
    Job::mpi(Mpi::Mpich, 1, "ring.c").preload_before(&watcher).trace();
}

#[test]
fn much_thread_local_data_leaves_our_threads_their_stacks() {
    for (kib, limit) in [(8192, "-s 8192"), (2048, "-s unlimited"), (1, "-s 128")] {
        let job = Job::plain(program(&[&format!("-DTLS_KIB={kib}")])).arg("one_roomy_thread");
        assert_eq!(limited(limit, &job).trace().counts("sem_wait"), [1], "{kib} KiB");
    }
}

#[test]
fn hooks_make_do_with_two_kib_of_the_programs_stack() {
    let trace = job("little_stack").trace();
    assert_eq!((trace.counts("sem_wait"), trace.table("markers").len()), (vec![2], 1));
    let paths = serde_json::to_string(&trace.calls("sem_wait")).unwrap();
    assert!(paths.contains("near_the_end_of_the_stack"), "{paths}");
}

#[test]
fn a_program_under_valgrind_is_traced_by_its_own_name() {
    let trace = Job::plain("valgrind").arg("-q").arg(program(&[])).arg("use_a_thread").trace();
    assert_eq!(trace.counts("sem_wait"), [1]);
    assert!(trace.files[0].file_name().unwrap().to_str().unwrap().starts_with("harm."), "{:?}", trace.files);
    let report = trace.report.to_string();
    assert!(report.contains("record_once at harm.c") && !report.contains("valgrind"), "{report}");
}

#[test]
fn many_threads_leave_the_program_its_address_space() {
    let trace = limited("-v 1000000", &job("many_live_threads")).trace();
    assert_eq!([trace.counts("sem_wait"), trace.counts("pthread_barrier_wait")], [[601], [601]]);
}

#[test]
fn a_program_that_uses_up_its_address_space_runs_on() {
    assert_it_ran_on(warns_once(&limited("-v 400000", &job("runs_out_of_memory")), "out of memory"));
    warns_once(&limited("-v 400000", &job("starts_out_of_memory")), "out of memory");
}

#[test]
fn pending_requests_that_outgrow_our_share_of_a_limit_stop_the_recording() {
    let job = Job::plain(compile(Some(Mpi::Mpich), "harm_mpi.c", &[])).arg("many_pending").arg("200000").arg("140");
    assert_it_ran_on(warns_once(&job, "a sixteenth"));
}

#[test]
fn a_million_pending_requests_are_counted() {
    let job = Job::mpi(Mpi::OpenMpi, 1, "harm_mpi.c").arg("many_pending").arg("1000000");
    let trace = job.env("RANKTRACE_MAX_SIZE", "0").trace_only();
    assert_eq!((trace.counts("MPI_Irecv"), trace.received("MPI_Waitall")), (vec![1_000_000], vec![4_000_000]));
}

#[test]
fn the_sizes_of_thousands_of_live_datatypes_are_known() {
    let trace = Job::mpi(Mpi::Mpich, 1, "harm_mpi.c").arg("many_live_datatypes").trace();
    assert_eq!(trace.sent("MPI_Bcast"), [5000 * 5001 / 2]);
}

#[test]
fn a_signal_handler_may_jump_out_of_any_part_of_a_hook() {
    let (scratch, job) = (Scratch::new(), Job::mpi(Mpi::OpenMpi, 1, "harm_mpi.c").arg("jumps_out_of_hooks"));
    let output = scratch.run(&mut job.env("RANKTRACE_MAX_SIZE", "0").preloaded(&scratch)).success();
    assert_eq!((&*output.stdout, &*output.stderr), ("jumps_out_of_hooks done\n", ""));
    assert_eq!(Trace::read(scratch, "ranktrace.out", output).counts("MPI_Bcast"), [10]);
}

#[test]
fn calls_after_a_longjmp_are_recorded_wherever_glibc_keeps_its_key() {
    let other_key = compile(None, "other_jump_key.c", &["-shared", "-fPIC"]);
    for job in [job("jumps_out_of_a_call"), job("jumps_out_of_a_call").preload_after(other_key)] {
        assert_eq!(job.trace().counts("sem_wait"), [12]);
    }
}

#[test]
fn a_program_that_has_joined_its_threads_can_change_namespaces_and_is_still_recorded() {
    if User::Privileged.sees(crate::harness::Sight::Nothing) {
        assert_eq!(job("enters_namespaces").trace().counts("sem_wait"), [3]);
        let trace = assert_it_ran_on(warns_once(&job("enters_a_pid_namespace"), "cannot start a thread"));
        assert_eq!(trace.counts("sem_wait"), [1]);
    }
}

#[test]
fn threads_whose_creation_was_not_seen_are_recorded_one_after_another() {
    for scenario in ["unseen_threads", "unseen_threads_after_main"] {
        let trace = job(scenario).trace();
        assert!(trace.output.stdout.contains("buffered\n"));
        let mut names: Vec<_> = trace.table("regions").iter().map(|row| row["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        assert_eq!(names, ["first", "second", "third"], "{scenario}");
    }
}

#[test]
fn every_orderly_way_out_leaves_a_complete_trace_and_no_rings() {
    for way in ["quick_exit", "execv", "execlp", "execle", "fexecve", "execveat", "daemon"] {
        let trace = job(&format!("leaves_by_{way}")).trace();
        assert_eq!(trace.counts("sem_wait"), [2], "{way}");
        let rings = fs::read_to_string(trace.scratch.path("rings")).unwrap();
        assert!(!rings.is_empty() && !rings.lines().any(|path| Path::new(path).exists()), "{way}: {rings}");
    }
}

#[test]
fn run_knows_that_a_command_which_made_the_system_call_itself_has_exited() {
    let (scratch, program) = (Scratch::new(), program(&[]));
    let output = scratch.ranktrace(&["run", "--", program.to_str().unwrap(), "leaves_by_a_system_call"]).exits_with(3);
    assert_eq!(Trace::read(scratch, "ranktrace.out", output).whole(1).counts("sem_wait"), [2]);
}

#[test]
fn a_process_ends_when_its_last_thread_makes_the_system_call_itself() {
    let scratch = Scratch::new();
    let output = scratch.run(&mut job("last_thread_leaves_by_a_system_call").preloaded(&scratch)).exits_with(3);
    assert_eq!(Trace::read(scratch, "ranktrace.out", output).whole(1).counts("sem_wait"), [2]);
}

#[test]
fn an_exit_handler_that_runs_after_the_last_thread_keeps_its_output() {
    assert_eq!(job("exit_handler_after_the_last_thread").trace().output.stdout, "late\n");
}

#[test]
fn a_warning_does_not_take_standard_error_past_the_limit_on_files() {
    let shell = Job::plain("sh").arg("-c").arg(r#"(ulimit -f 0 && exec "$@" 2>errors) | cat"#).arg("sh");
    let (scratch, job) = (Scratch::new(), job("use_a_thread").line().iter().fold(shell, Job::arg));
    assert_eq!(scratch.run(&mut job.preloaded(&scratch)).success().stdout, "use_a_thread done\n");
}

#[test]
fn the_rings_outlive_an_exec_that_fails() {
    let scratch = Scratch::new();
    let output = scratch.run(&mut job("is_killed_after_execs_that_fail").preloaded(&scratch));
    let trace = Trace::read(scratch, "ranktrace.out", output);
    assert_eq!((trace.counts("sem_wait"), &trace.report["run"]["state"]), (vec![2], &"dead".into()));
}

#[test]
fn a_program_with_a_launchers_name_is_traced() {
    let (threads, ranks) = (program(&[]), compile(Some(Mpi::Mpich), "ring.c", &[]));
    let copies = Scratch::new();
    let named = |program: &Path, name: &str| {
        fs::rename(copies.install(program), copies.path(name)).unwrap();
        copies.path(name)
    };
    for name in ["flux", "flux.x", "prun.exe", "srun"] {
        assert_eq!(Job::plain(named(&threads, name)).arg("use_a_thread").trace().counts("sem_wait"), [1], "{name}");
    }
    for name in ["flux", "aprun"] {
        assert_eq!(Job::launched(Mpi::Mpich, 2, named(&ranks, name)).trace().counts("MPI_Init"), [1, 1], "{name}");
    }
}

#[test]
fn code_keeps_its_names_after_a_change_of_directory_and_under_the_dynamic_linker() {
    let plugin = compile(Some(Mpi::Mpich), "harm_mpi.c", &["-shared", "-fPIC", "-DPLUGIN"]);
    let program = compile(Some(Mpi::Mpich), "harm_mpi.c", &[]);
    let path =
        [frame("solve", "harm_mpi.c", "void solve"), frame("loads_by_a_relative_path", "harm_mpi.c", "dlsym(plugin")];
    for job in [Job::plain(&program), Job::plain("/lib64/ld-linux-x86-64.so.2").arg(&program)] {
        let trace = job.arg("loads_by_a_relative_path").arg(plugin.parent().unwrap()).trace();
        let site = trace.calls("MPI_Barrier")[0].to_string();
        assert!(path.iter().all(|frame| site.contains(frame)), "{site}");
        assert!(!trace.report.to_string().contains("ld-linux-x86-64.so.2 /"), "{}", trace.report["run"]);
    }
}

#[test]
fn secrets_among_the_arguments_never_reach_the_file() {
    let trace = job("use_a_thread").arg("--password=hunter2").arg("db://me:hunter2@host").arg("in.dat").trace();
    let header = Catalog::open(&trace.files).unwrap().runs[0].members[0].header.clone();
    assert_eq!(header.command[2..], ["--password=***", "db://me:***@host", "in.dat"]);
    // A note is stored in pieces, so the secret could lie across two.
    let bytes = fs::read(&trace.files[0]).unwrap();
    assert!(!bytes.windows(4).any(|four| four == b"hunt" || four == b"ter2"));
}

#[test]
fn a_faked_clock_changes_no_time_in_the_trace() {
    for fake in ["+3y", "@2001-02-03 04:05:06", "+0 x1000"] {
        let started = std::time::SystemTime::now();
        let trace = Job::plain("faketime").arg("-f").arg(fake).arg(program(&[])).arg("use_a_thread").trace_only();
        // The start of a process is known to a hundredth of a second.
        let elapsed = started.elapsed().unwrap().as_secs_f64() + 0.01;
        let seconds = [&trace.report["run"]["seconds"], &trace.table("processes")[0]["real_seconds"]];
        assert!(seconds.iter().all(|seconds| seconds.as_f64().unwrap() <= elapsed), "{fake}: {seconds:?}");
    }
}

#[test]
fn a_process_that_is_stopped_loses_no_event_and_says_for_how_long() {
    let trace = job("is_stopped").trace();
    assert_eq!(trace.counts("sem_wait"), [300_000]);
    let (run, mut suspended_ns) = (Catalog::open(&trace.files).unwrap().runs.remove(0), 0);
    let Ok(_) = run.walk(&Silent, |step| {
        if let Item::Note(note) = &step.item
            && let Note::Suspended { ns } = **note
        {
            suspended_ns += ns;
        }
        Ok::<_, std::convert::Infallible>(())
    });
    // It was stopped for 1.5 s or more, of which the flusher may have meant to wait for 0.6 s.
    let longest = trace.report["run"]["seconds"].as_f64().unwrap();
    assert!((0.9..longest).contains(&(suspended_ns as f64 / 1e9)), "{suspended_ns} ns of {longest} s");
}

#[test]
fn a_trace_that_is_deleted_during_the_run_costs_one_warning() {
    warns_once(&job("deletes_its_trace"), "deleted during the run");
}

#[test]
fn one_users_processes_together_leave_io_uring_its_locked_memory() {
    if !User::Unprivileged.sees(crate::harness::Sight::UserCode) {
        return;
    }
    // With this limit, two cores' allowance for perf is to the limit as that of sixteen is to the usual 8 MiB.
    let job = limited("-l 1024", &Job::threads("io_uring.c")).by(User::Unprivileged);
    let scratch = job.scratch();
    let [untraced, traced] =
        [job.command(&scratch), job.preloaded(&scratch)].map(|mut command| scratch.run_alone(&mut command));
    assert_eq!(traced.success().stdout, untraced.success().stdout);
    let (sampled, kib) = (scratch.figure("sampled"), scratch.figure("locked_kib"));
    assert!(sampled == 12 && kib <= 1024 / 4, "{sampled} processes hold {kib} KiB");
}
