//! However a program is built, started and put together, it runs as it does untraced. Where it cannot be traced, `run`
//! names the cause.

mod outputs;
mod surroundings;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use serde_json::Value;

use crate::harness::{Job, Mpi, Output, Scratch, Trace, clog2_files, compile, ranktrace, skip};
use crate::threads;

/// Runs a job untraced and under `ranktrace run`. Both must succeed and print the same.
#[track_caller]
fn run(scratch: &Scratch, job: &Job) -> Output {
    let mut plain = job.command(scratch);
    let mut traced = scratch.command(ranktrace());
    traced.args(["run", "--"]).args(job.line());
    traced.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let [untraced, traced] = [&mut plain, &mut traced].map(|command| scratch.run(command).success());
    assert_eq!(traced.lines(), untraced.lines());
    traced
}

#[track_caller]
fn assert_team_is_traced(scratch: Scratch, job: &Job) -> Output {
    let output = run(&scratch, job);
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(1);
    threads::assert_teams(&trace, 1);
    trace.output
}

#[track_caller]
fn assert_says(output: &Output, words: &str) {
    let unwrapped = output.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(unwrapped.contains(words), "no {words:?} in: {}", output.stderr);
}

fn team(program: impl AsRef<Path>) -> Job {
    Job::plain(program.as_ref()).arg("team")
}

#[test]
fn run_keeps_the_libraries_that_are_preloaded_already() {
    let script = r#"grep -qs libjemalloc /proc/$$/maps && exec "$0" team"#;
    let job = Job::plain("sh").arg("-c").arg(script).arg(compile(None, "threads.c", &[]));
    assert_team_is_traced(Scratch::new(), &job.preload_before("libjemalloc.so.2"));
}

#[test]
fn an_address_sanitizer_build_is_traced_and_finds_no_fault_or_leak() {
    // The sanitizer cannot cope with every layout of the address space.
    let job = Job::plain("setarch").arg("-R").arg(compile(None, "threads.c", &["-fsanitize=address"])).arg("team");
    let output = assert_team_is_traced(Scratch::new(), &job);
    assert!(!output.stderr.contains("Sanitizer"), "{}", output.stderr);
}

#[test]
fn a_static_program_runs_and_is_named_as_such() {
    assert_says(&run(&Scratch::new(), &team(compile(None, "threads.c", &["-static"]))), "is statically linked");
}

#[test]
fn a_setuid_program_runs_and_is_named_as_such() {
    let scratch = Scratch::new();
    let program = scratch.install(&compile(None, "threads.c", &[]));
    let another = fs::metadata(&program).unwrap().uid() ^ 1;
    if chown(&program, Some(another), None).is_err() {
        return skip("the test of a setuid program, which needs root to give a file away");
    }
    fs::set_permissions(&program, fs::Permissions::from_mode(0o4755)).unwrap();
    assert_says(&run(&scratch, &team(program)), "is setuid");
}

#[test]
fn a_program_may_have_spaces_in_its_path() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("my files")).unwrap();
    fs::rename(scratch.install(&compile(None, "threads.c", &[])), scratch.path("my files/my app")).unwrap();
    let job = team(scratch.path("my files/my app"));
    assert_team_is_traced(scratch, &job);
}

on_each_mpi! {
    fn calls_through_a_librarys_handle_are_named_as_the_likely_cause(mpi in OpenMpi, Mpich) {
        let library = if mpi == Mpi::OpenMpi { "libmpi.so.40" } else { "libmpich.so.12" };
        let output = run(&Scratch::new(), &Job::launched(mpi, 2, compile(None, "by_handle.c", &[])).arg(library));
        assert_says(&output, "dlsym");
    }

    fn a_spawned_world_is_a_run_of_its_own(mpi in OpenMpi) {
        let (scratch, job) = (Scratch::new(), Job::mpi(mpi, 1, "spawner.c"));
        // Shared memory does not reach into another world.
        let job = job.env("OMPI_MCA_btl", "self,tcp").env("OMPI_MCA_btl_tcp_if_include", "lo");
        assert_eq!(run(&scratch, &job).lines(), ["received 5"; 2]);
        assert_eq!(clog2_files(&scratch.path("ranktrace.out")).len(), 3);
        for (number, ranks, call) in [("1", 1, "MPI_Send"), ("2", 2, "MPI_Recv")] {
            let output = scratch.ranktrace(&["report", "ranktrace.out", "--json", "--run", number]).success();
            let report: Value = serde_json::from_str(&output.stdout).unwrap();
            assert_eq!((&report["run"]["ranks"], &report["run"]["complete"]), (&ranks.into(), &true.into()));
            let calls = report["calls"].as_array().unwrap().iter().filter(|row| row["function"] == call);
            assert_eq!(calls.map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), 2);
            assert_eq!([&report["messages"]["unmatched_sends"], &report["messages"]["unmatched_receives"]], [0, 0]);
        }
    }
}

#[test]
fn another_mpis_launcher_is_pointed_out() {
    let job = Job::launched(Mpi::OpenMpi, 2, compile(Some(Mpi::Mpich), "ring.c", &[]));
    assert_says(&run(&Scratch::new(), &job), "2 one-rank jobs");
}

#[test]
fn a_stub_mpi_is_pointed_out() {
    let stub = compile(None, "stub_mpi.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    let job = Job::launched(Mpi::Mpich, 2, compile(None, "stub_mpi.c", &[stub.to_str().unwrap()]));
    assert_says(&run(&Scratch::new(), &job), "stub");
}
