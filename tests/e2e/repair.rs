//! `ranktrace repair` on the files of real jobs, ours and MPE's, judged by the independent checker.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::disks::bad_disk;
use crate::harness::{Job, Mpi, Scratch, Trace, check_clog2, clog2_files, compile, library, ranktrace, shared};

const DIR: &str = "ranktrace.out";

/// The independent checker must find no fault. Returns how many states it finds open.
#[track_caller]
fn open_states(scratch: &Scratch, files: &[PathBuf]) -> u64 {
    check_clog2(scratch, files).iter().map(|verdict| verdict["open_states"].as_u64().unwrap()).sum()
}

/// Without the warnings, which name a fault before the repair and its mark after it.
fn figures(scratch: &Scratch, trace: &str) -> Value {
    let mut report: Value =
        serde_json::from_str(&scratch.ranktrace(&["report", trace, "--json"]).success().stdout).unwrap();
    report["run"]["warnings"].take();
    report
}

fn contents(scratch: &Scratch) -> Vec<Vec<u8>> {
    clog2_files(&scratch.path(DIR)).iter().map(|file| fs::read(file).unwrap()).collect()
}

/// Returns what the command said. The report must stay as it was, and a second repair must change nothing.
#[track_caller]
fn repair(scratch: &Scratch) -> String {
    let before = figures(scratch, DIR);
    let output = scratch.ranktrace(&["repair", DIR]).success();
    assert_eq!((figures(scratch, DIR), &*output.stderr), (before, ""));
    let once = contents(scratch);
    assert!(scratch.ranktrace(&["repair", DIR]).success().stdout.starts_with("Files repaired: 0."));
    assert!(contents(scratch) == once);
    output.stdout
}

fn shorten(file: &Path, length: impl Fn(u64) -> u64) {
    File::options().write(true).open(file).unwrap().set_len(length(file.metadata().unwrap().len())).unwrap();
}

fn ring() -> Trace {
    Job::mpi(Mpi::OpenMpi, 2, "ring.c").arg("300").trace_only()
}

on_each_mpi! {
    fn the_calls_of_a_killed_job_are_closed(mpi in OpenMpi, Mpich) {
        let (scratch, job) = (Scratch::new(), Job::mpi(mpi, 2, "killed_in_a_call.c").arg("500"));
        let output = scratch.run(&mut job.preloaded(&scratch));
        assert!(!output.status.success());
        // The first repair takes the rings, so the copy is as if seen from another host.
        let elsewhere = Scratch::new();
        scratch.run(scratch.command("cp").args(["-r", DIR]).arg(elsewhere.path(""))).success();
        let said = repair(&scratch);
        assert_eq!(said.matches("completed from the rings").count(), 2, "{said}");
        assert!(repair(&elsewhere).contains(": closed "));
        assert_eq!(open_states(&elsewhere, &clog2_files(&elsewhere.path(DIR))), 0);
        assert!(said.ends_with("Files repaired: 2. Whole, and left as they were: 0.\n"), "{said}");
        assert_eq!(open_states(&scratch, &clog2_files(&scratch.path(DIR))), 0);
        let trace = Trace::read(scratch, DIR, output);
        assert_eq!([trace.counts("MPI_Sendrecv"), trace.counts("MPI_Recv"), trace.counts("sem_wait")], [[500; 2], [1; 2], [1; 2]]);
        assert_eq!((&trace.report["run"]["state"], &trace.report["run"]["complete"]), (&"dead".into(), &false.into()));
    }
}

#[test]
fn whole_files_stay_as_they_are_and_cut_or_damaged_ones_are_mended() {
    let Trace { scratch, files, .. } = ring();
    let good = contents(&scratch);
    assert_eq!(repair(&scratch), "Files repaired: 0. Whole, and left as they were: 2.\n");
    assert!(contents(&scratch) == good);

    shorten(&files[0], |length| length / 2 + 3);
    let mut damaged = good[1].clone();
    damaged[40_000..41_000].fill(0x7f);
    fs::write(&files[1], &damaged).unwrap();
    let said = repair(&scratch);
    let lines: Vec<_> = said.lines().collect();
    assert!(lines.len() == 3 && lines[0].contains("/rank1.") && lines[1].contains("marked incomplete"), "{said}");
    assert!(fs::read(scratch.path(lines[0].split_once("kept as ").unwrap().1)).unwrap() == damaged);
    assert_eq!(open_states(&scratch, &files), 0);
    assert_eq!(figures(&scratch, DIR)["run"]["complete"], false);

    let merged = scratch.path(DIR).join("merged.clog2");
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    fs::rename(scratch.path("merged.clog2"), &merged).unwrap();
    shorten(&merged, |length| length / 2 + 3);
    assert!(repair(&scratch).contains("rebuilt the communicator table"));
    assert_eq!(open_states(&scratch, &[merged]), 0);
}

#[test]
fn a_repair_that_is_killed_at_any_write_loses_nothing_and_the_next_finishes_it() {
    let Trace { scratch, files, .. } = ring();
    fs::remove_file(&files[1]).unwrap();
    let [local, merged] = [&files[0], &scratch.path("merged.clog2")].map(|file| fs::read(file).unwrap());
    let mut inputs = vec![local[..local.len() / 2 + 3].to_vec(), merged[..merged.len() / 2].to_vec()];
    inputs.extend(shared("clog2/samples/killed.rank0.clog2").map(|sample| fs::read(sample).unwrap()));
    for input in inputs {
        fs::write(&files[0], &input).unwrap();
        let before = figures(&scratch, DIR);
        repair(&scratch);
        let finished = contents(&scratch);
        let killed_at = |write: &u32| {
            fs::write(&files[0], &input).unwrap();
            let mut command = scratch.command(ranktrace());
            command.args(["repair", DIR]).env("LD_PRELOAD", bad_disk()).env("DIE_AT_WRITE", write.to_string());
            let was_killed = scratch.run(&mut command).status.signal() == Some(libc::SIGKILL);
            assert_eq!(figures(&scratch, DIR), before, "at write {write}");
            scratch.ranktrace(&["repair", DIR]).success();
            assert!(contents(&scratch) == finished, "at write {write}");
            was_killed
        };
        assert!((1..).take_while(killed_at).count() >= 3);
    }
}

#[test]
fn mpes_own_files_are_mended() {
    let Some(samples) = shared("clog2/samples") else { return };
    let copy_of = |name: &str| {
        let scratch = Scratch::new();
        let file = scratch.path(DIR).join(format!("{name}.clog2"));
        fs::create_dir(scratch.path(DIR)).unwrap();
        fs::write(&file, fs::read(samples.join(file.file_name().unwrap())).unwrap()).unwrap();
        (scratch, file)
    };
    let (scratch, file) = copy_of("killed.rank0");
    let writer = File::options().append(true).open(&file).unwrap();
    assert!(scratch.ranktrace(&["repair", DIR]).exits_with(2).stderr.contains("open for writing"));
    drop(writer);
    assert!(repair(&scratch).contains("ended at byte 21504 and marked incomplete; rebuilt the communicator table"));
    assert_eq!((open_states(&scratch, &[file]), &figures(&scratch, DIR)["run"]["state"]), (2, &"dead".into()));

    for name in ["comms", "threads", "ring3.rank1"] {
        let (scratch, file) = copy_of(name);
        let good = contents(&scratch);
        assert!(repair(&scratch).starts_with("Files repaired: 0.") && contents(&scratch) == good);
        shorten(&file, |length| length - 50);
        assert!(repair(&scratch).contains("clog2: rebuilt the communicator table\n"));
        assert!(name != "ring3.rank1" || contents(&scratch) == good);
        open_states(&scratch, std::slice::from_ref(&file));
        shorten(&file, |_| 5000);
        assert!(repair(&scratch).contains("marked incomplete"));
        assert_eq!(figures(&scratch, DIR)["run"]["complete"], false);
        open_states(&scratch, &[file]);
    }
}

#[test]
fn a_running_process_is_refused() {
    // It waits for a call to show in another directory, where none ever will.
    let script = r#"LD_PRELOAD=$1 "$2" after_a_flush & until grep -qs sem_wait ranktrace.out/*; do sleep 0.02; done
        "$0" repair ranktrace.out; status=$?; echo $!; kill $!; wait; "$0" repair ranktrace.out > said; exit $status"#;
    let scratch = Scratch::new();
    let mut command = scratch.command("sh");
    command.args(["-c", script]).args([ranktrace(), library(), compile(None, "disks.c", &[])]);
    let output = scratch.run(&mut command).exits_with(2);
    assert!(output.stderr.contains(&format!("still running, as pid {}", output.stdout.trim())), "{}", output.stderr);
    assert!(fs::read_to_string(scratch.path("said")).unwrap().contains("Files repaired"));
}

#[test]
fn many_files_take_few_lines_and_few_descriptors_and_one_bad_file_stops_no_other() {
    let Trace { scratch, files, .. } = ring();
    let start = &fs::read(&files[0]).unwrap()[..30_001];
    (0..200).for_each(|number| fs::write(scratch.path(DIR).join(format!("copy{number}.clog2")), start).unwrap());
    fs::write(scratch.path(DIR).join("notes.txt"), "hello").unwrap();
    fs::write(scratch.path(DIR).join("empty\x1b.clog2"), "").unwrap();
    let mut command = scratch.command("sh");
    command.args(["-c", r#"ulimit -n 64 && exec "$0" repair ranktrace.out"#]).arg(ranktrace());
    let output = scratch.run(&mut command).exits_with(2);
    let lines: Vec<_> = output.stdout.lines().collect();
    assert!(lines.len() == 10 && lines[8].starts_with("and 192 more (cut: 192"), "{}", output.stdout);
    assert_eq!(lines[9], "Files repaired: 200. Whole, and left as they were: 2.");
    let messages: Vec<_> = output.stderr.lines().collect();
    assert!(matches!(messages[..], [stray, bad] if stray.contains("notes.txt") && bad.ends_with("the file is empty")));
    assert!(!output.stderr.contains('\x1b'));
}

/// `flock` holds only within one host on GPFS, so it must be a record lock that `repair` waits for.
#[test]
fn repair_waits_for_a_record_lock_on_the_file() {
    let Trace { scratch, files, .. } = ring();
    shorten(&files[0], |length| length / 2);
    let (before, holder) = (contents(&scratch), File::options().write(true).open(&files[0]).unwrap());
    let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and this command takes a pointer to an `flock`.
    assert_eq!(unsafe { libc::fcntl(holder.as_raw_fd(), libc::F_OFD_SETLK, &whole) }, 0);
    let inode = format!(":{} ", holder.metadata().unwrap().ino());
    let is_waiter = |line: &str| line.contains("-> OFDLCK") && line.contains(&inode);
    std::thread::scope(|scope| {
        let repair = scope.spawn(|| scratch.ranktrace(&["repair", DIR]));
        while !fs::read_to_string("/proc/locks").unwrap().lines().any(is_waiter) {
            assert!(!repair.is_finished(), "repair did not wait for the lock");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert!(contents(&scratch) == before);
        drop(holder);
        assert!(repair.join().unwrap().success().stdout.contains("Files repaired: 1."));
    });
}
