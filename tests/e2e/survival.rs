//! A process that is killed loses nothing, and its rings belong to its owner alone.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use ranktrace_model::snapshot::{Action, Awaits, Location};
use ranktrace_model::{Function, State, WorldRank};
use ranktrace_ring::file as rings;
use ranktrace_trace::{Catalog, recovery};

use crate::harness::{Job, Mpi, Scratch, Trace, clog2_files, compile, frame, include, skip};

fn die(mpi: Mpi, how: &str, limit: &str) -> Trace {
    let (scratch, job) = (Scratch::new(), Job::mpi(mpi, 2, "deaths.c").arg(how).env("RANKTRACE_MAX_SIZE", limit));
    let output = scratch.run(&mut job.preloaded(&scratch));
    assert!(!output.status.success(), "{how}");
    Trace::read(scratch, "ranktrace.out", output)
}

/// The file of rings that a process's header names. Readers would hide the name, having used it.
fn rings_of(scratch: &Scratch, file: &Path) -> Option<PathBuf> {
    let records = scratch.ranktrace(&["print", file.to_str().unwrap()]).success().stdout;
    Some(rings::path(records.split_once(" rings=")?.1.split_once(' ')?.0.parse().ok()?))
}

#[track_caller]
fn assert_last_moments(trace: &Trace, how: &str) {
    let run = &trace.report["run"];
    assert_eq!(
        (&run["state"], &run["complete"], &run["lost_events"]),
        (&"dead".into(), &false.into(), &0.into()),
        "{how}"
    );
    let counts = ["MPI_Send", "MPI_Recv", "MPI_Sendrecv", "MPI_Probe", "sem_wait"].map(|call| trace.counts(call));
    assert_eq!(counts, [[1000, 0], [0, 1000], [1, 0], [0, 1], [1, 1]], "{how}");
    assert_eq!(trace.calls("MPI_Sendrecv")[0]["site"], frame("main", "deaths.c", "MPI_Sendrecv"));

    let catalog = Catalog::open(&[trace.scratch.path("ranktrace.out")]).unwrap();
    let [first, second] = [0, 1].map(|rank| catalog.runs[0].members[rank].snapshot.clone().unwrap());
    let open_calls = |snapshot: &ranktrace_model::snapshot::Snapshot| {
        let call = |site| snapshot.sites.iter().find(|known| known.id == site).unwrap().call;
        let open =
            |location: &Location| matches!(location, Location::In { .. }).then(|| call(location.site().unwrap()));
        snapshot.threads.iter().map(|thread| open(&thread.location)).collect::<Vec<_>>()
    };
    assert_eq!(open_calls(&first), [Some(Function::MPI_Sendrecv), Some(Function::sem_wait)], "{how}");
    assert_eq!(
        open_calls(&second),
        [(how == "by_mpi_abort").then_some(Function::MPI_Abort), Some(Function::sem_wait)],
        "{how}"
    );
    let Location::In { awaits: Awaits::Requests { requests, any: false }, .. } = &first.threads[0].location else {
        panic!("{first:?}")
    };
    let awaited: Vec<_> = requests.concat().iter().map(|&at| first.operations[at as usize].action).collect();
    assert_eq!(
        awaited,
        [Action::Send { to: WorldRank(1), tag: 1000, bytes: 4 }, Action::Receive { from: WorldRank(1), tag: 7 }]
    );
}

on_each_mpi! {
    fn however_a_rank_dies_the_trace_has_every_call_and_names_the_open_ones(mpi in OpenMpi, Mpich) {
        for how in ["by_sigkill", "by_sigterm", "by_segfault", "by_mpi_abort", "by_underscore_exit", "without_finalize"] {
            let trace = die(mpi, how, "256M");
            assert_last_moments(&trace, how);
            assert_eq!(trace.report["messages"]["matched"], 1000, "{how}");
        }
    }
}

#[test]
fn a_process_that_is_killed_straight_after_its_first_event_leaves_that_event() {
    let job = Job::plain(compile(None, "killed_at_once.c", &[&include()]));
    for starts_thread in [false, true].repeat(5) {
        let scratch = Scratch::new();
        let output = scratch.run(job.preloaded(&scratch).args(starts_thread.then_some("thread")));
        let trace = Trace::read(scratch, "ranktrace.out", output);
        if starts_thread {
            assert_eq!(trace.counts("pthread_create"), [1]);
        } else {
            assert_eq!(trace.marks(0), ["!first"]);
        }
    }
}

#[test]
fn a_process_that_the_kernel_is_still_clearing_away_is_read_whole() {
    let (scratch, job) = (Scratch::new(), Job::plain(compile(None, "slow_to_die.c", &[&include()])));
    let mut child = job.preloaded(&scratch).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let read = || Catalog::open(&[scratch.path("ranktrace.out")]).unwrap().runs.remove(0).members.remove(0);
    let was_alive = read().is_alive();
    child.kill().unwrap();
    let dying = read();
    let is_alive = dying.is_alive();
    child.wait().unwrap();
    assert!(was_alive && !is_alive);
    assert_eq!((dying.header.state, &dying.header), (State::Killed, &read().header));
    assert!(recovery::fold(&clog2_files(&scratch.path("ranktrace.out"))[0]).unwrap());
}

#[test]
fn past_the_size_limit_a_kill_still_leaves_exact_totals_and_the_open_calls() {
    assert_last_moments(&die(Mpi::Mpich, "by_sigkill", "0"), "by_sigkill");
}

#[test]
fn folding_gives_the_same_report_from_the_files_alone_and_removes_the_rings() {
    let before = die(Mpi::Mpich, "by_sigkill", "256M");
    for file in &before.files {
        let rings = rings_of(&before.scratch, file).unwrap();
        assert_eq!(rings.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!([(); 2].map(|()| recovery::fold(file).unwrap()), [true, false]);
        assert!(!rings.exists());
    }
    fs::remove_file(before.scratch.path("merged.clog2")).unwrap();
    let after = Trace::read(before.scratch, "ranktrace.out", before.output);
    assert_eq!(after.report, before.report);
    assert_last_moments(&after, "by_sigkill");
}

#[test]
fn a_clean_exit_leaves_nothing_in_shared_memory() {
    let trace = Job::mpi(Mpi::Mpich, 2, "ring.c").trace_only();
    assert!(trace.files.iter().all(|file| !rings_of(&trace.scratch, file).unwrap().exists()));
}

#[test]
fn rings_that_are_not_private_to_the_owner_are_not_read() {
    let trace = die(Mpi::Mpich, "by_sigkill", "256M");
    let (file, copy) = (&trace.files[1], trace.scratch.path("elsewhere"));
    let rings = rings_of(&trace.scratch, file).unwrap();
    let is_read = || Catalog::open(&[file]).unwrap().runs[0].members[0].header.rings.is_none();
    assert!(is_read());

    fs::set_permissions(&rings, Permissions::from_mode(0o666)).unwrap();
    assert!(!is_read() && !recovery::fold(file).unwrap());
    fs::set_permissions(&rings, Permissions::from_mode(0o600)).unwrap();

    let owner = rings.metadata().unwrap().uid();
    if std::os::unix::fs::chown(&rings, Some(owner + 1), None).is_ok() {
        assert!(!is_read());
        std::os::unix::fs::chown(&rings, Some(owner), None).unwrap();
    } else {
        skip("rings that another user owns, as that takes root");
    }

    trace.scratch.run(trace.scratch.command("mv").arg(&rings).arg(&copy)).success();
    std::os::unix::fs::symlink(&copy, &rings).unwrap();
    assert!(!is_read());
    fs::remove_file(&rings).unwrap();
}

#[test]
fn damaged_rings_are_named_and_the_file_is_read_without_them() {
    let trace = die(Mpi::Mpich, "by_sigkill", "256M");
    let rings = rings_of(&trace.scratch, &trace.files[1]).unwrap();
    fs::write(&rings, vec![0; 9 << 20]).unwrap();
    let output = trace.scratch.ranktrace(&["report", "ranktrace.out"]).success();
    fs::remove_file(&rings).unwrap();
    assert!(output.stderr.contains(rings.to_str().unwrap()) && output.stderr.contains("damaged"), "{}", output.stderr);
}

#[test]
fn a_recorder_clears_rings_that_have_been_dead_for_a_day_and_no_others() {
    let planted = [25, 23, 25].into_iter().zip(0..).map(|(hours, number)| {
        let time = SystemTime::now() - Duration::from_secs(hours * 3600);
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64;
        // The file that is not yet a day old has the name of an older one, as that of a long job would.
        let path = rings::path(rings::name(seconds - 2 * 3600, u64::from(std::process::id()) << 32 | number << 24));
        let file = File::create_new(&path).unwrap();
        if number == 2 {
            rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive).unwrap();
        }
        file.set_times(FileTimes::new().set_modified(time)).unwrap();
        (path, file)
    });
    let planted: Vec<_> = planted.collect();
    Job::plain(compile(None, "endings.c", &["-DNO_MPI"])).arg("use_a_thread").trace_only();
    let left: Vec<_> = planted.iter().map(|(path, _)| fs::remove_file(path).is_ok()).collect();
    assert_eq!(left, [false, true, true]);
}

#[test]
fn an_older_copy_of_a_file_is_not_given_rings_that_do_not_follow_it() {
    let trace = die(Mpi::Mpich, "by_sigkill", "256M");
    let copies = trace.scratch.path("copies");
    fs::create_dir(&copies).unwrap();
    fs::write(copies.join("early.clog2"), &fs::read(&trace.files[1]).unwrap()[..(17 << 10) + 24]).unwrap();
    let refusal = recovery::fold(&clog2_files(&copies)[0]).unwrap_err().to_string();
    assert!(refusal.contains("copy from before"), "{refusal}");
    assert!(recovery::fold(&trace.files[1]).unwrap());
}
