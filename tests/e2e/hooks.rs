//! Calls reach the hooks by whichever way they are made, and all hooks record alike.

mod same_records;

use std::fs;
use std::path::PathBuf;

use crate::harness::{Job, Mpi, Scratch, Trace, compile, frame, program_source, venv};

const SHARED: [&str; 3] = ["-shared", "-fPIC", "-Wl,--no-as-needed"];

fn shared_library(mpi: Option<Mpi>, source: &str, flags: &[&str]) -> String {
    compile(mpi, source, &[&SHARED, flags].concat()).to_str().unwrap().to_owned()
}

fn plugin(mpi: Mpi) -> String {
    shared_library(Some(mpi), "deep_binding.c", &["-DPLUGIN"])
}

/// Position-independent, or it would have copies of Open MPI's handles that its plug-in does not see.
fn host(mpi: Mpi) -> PathBuf {
    compile(Some(mpi), "deep_binding.c", &["-fPIC"])
}

#[track_caller]
fn assert_plugin_is_traced(job: &Job) -> Trace {
    let trace = job.trace().all_matched();
    let calls =
        [("MPI_Init", 0), ("MPI_Sendrecv_replace", 24), ("MPI_Bcast", 8), ("MPI_Barrier", 0), ("MPI_Finalize", 0)];
    assert_eq!(trace.mpi_totals(), calls.map(|(function, bytes)| (function, (2, bytes))).into());
    trace
}

on_each_mpi! {
    fn an_mpi_in_several_libraries_is_traced_and_kept_out_of_call_paths(mpi) {
        let core = shared_library(Some(mpi), "split_mpi.c", &["-DCORE"]);
        let front = shared_library(None, "split_mpi.c", &["-DFRONT", &core]);
        let trace = Job::launched(mpi, 2, compile(Some(mpi), "split_mpi.c", &[&front])).trace().all_matched();
        assert_eq!(trace.pairs(), [((0, 1), (1, 12)), ((1, 0), (1, 12))].into());
        let sites: Vec<_> = trace.calls("MPI_Barrier").iter().map(|row| row["site"].as_str().unwrap()).collect();
        assert_eq!(sites, [&frame("main", "split_mpi.c", "/* through both */"); 2]);
    }

    fn a_plugin_that_binds_to_its_own_libraries_first_is_traced(mpi) {
        for (binding, starter) in [("now", "host"), ("lazy", "host"), ("now", "plug-in")] {
            let job = Job::launched(mpi, 2, host(mpi)).arg(plugin(mpi)).arg(binding).arg(starter);
            let trace = assert_plugin_is_traced(&job);
            assert_eq!(trace.calls("MPI_Sendrecv_replace")[0]["site"], frame("solve", "deep_binding.c", "/* in the plug-in */"));
        }
    }

    fn such_a_plugin_is_traced_if_it_was_bound_before_the_first_mpi_call(mpi) {
        let (host, other) = (compile(None, "deep_binding.c", &["-DNO_MPI"]), Scratch::new());
        fs::copy(plugin(mpi), other.path("other.so")).unwrap();
        let job = Job::launched(mpi, 2, host).arg(plugin(mpi)).arg("now").arg("other").arg(other.path("other.so"));
        assert_plugin_is_traced(&job);
    }

    fn such_a_plugin_is_traced_if_it_is_in_fortran(mpi in OpenMpi) {
        let plugin = shared_library(Some(mpi), "deep_binding.F90", &[]);
        assert_plugin_is_traced(&Job::launched(mpi, 2, host(mpi)).arg(plugin).arg("now").arg("host"));
    }

    fn beside_such_a_plugin_other_tools_see_what_they_see_untraced(mpi in Mpich) {
        let job = || Job::launched(mpi, 2, host(mpi)).arg(plugin(mpi)).arg("lazy").arg("host");
        let tools = [(None, "chaining_tool.c", "the chaining tool saw 1"), (Some(mpi), "other_tool.c", "the other tool saw 0")];
        for (compiler, source, line) in tools {
            let tool = shared_library(compiler, source, &[]);
            for job in [job().preload_before(&tool), job().preload_after(&tool)] {
                assert_eq!(assert_plugin_is_traced(&job).output.lines(), [line; 2]);
            }
        }
    }
}

/// On an imitation: Open MPI 4 lacks the functions, and MPICH's abort on its default device.
#[test]
fn fault_tolerant_calls_are_recorded() {
    let mpi = Some(Mpi::OpenMpi);
    let program = compile(mpi, "extensions.c", &[&shared_library(mpi, "extensions.c", &["-DLIBRARY"])]);
    let trace = Job::launched(Mpi::OpenMpi, 2, program).arg("fault_tolerance").trace().all_matched();
    for function in ["failure_ack", "agree", "shrink", "revoke", "iagree", "ishrink"] {
        assert_eq!(trace.counts(&format!("MPIX_Comm_{function}")), [1, 1], "{function}");
    }
    assert_eq!([trace.counts("MPI_Allreduce"), trace.counts("MPI_Comm_dup")], [[0, 0]; 2], "inner calls show");
    assert_eq!(trace.pairs(), [((0, 1), (2, 24)), ((1, 0), (2, 24))].into());
}

#[test]
fn an_mpi_that_a_library_opens_at_run_time_is_not_taken_for_the_programs() {
    let front = shared_library(None, "split_mpi.c", &[r#"-DOPENS="libmpi.so.40""#]);
    let (job, scratch) = (Job::plain(compile(None, "stub_mpi.c", &[&front])), Scratch::new());
    let output = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(output.stdout, "rank 0\n");
    assert!(output.stderr.contains("has the ABI of neither"), "{}", output.stderr);
}

/// MPICH 5 has them only in its own ABI.
#[test]
fn mpichs_streams_are_recorded() {
    let (scratch, source) = (Scratch::new(), program_source("extensions.c"));
    scratch.run(scratch.command(venv("bin/mpicc")).arg(source).args(["-o", "program"])).success();
    let trace = Job::launched(Mpi::Abi, 2, scratch.path("program")).arg("streams").trace().all_matched();
    assert_eq!(trace.pairs(), [((0, 1), (1, 12)), ((1, 0), (1, 12))].into());
    assert_eq!(trace.counts("MPIX_Stream_comm_create"), [1, 1]);
    assert_eq!(trace.counts("MPIX_Stream_progress"), [1000; 2]);
}

#[test]
fn an_mpi_that_is_unloaded_and_loaded_again_is_traced_through_its_handle() {
    let mpi = shared_library(None, "reloaded_mpi.c", &["-DLIBRARY"]);
    let trace = Job::threads("reloaded_mpi.c").arg(mpi).trace();
    assert_eq!(trace.output.stdout, "level 2\nlevel 3\n".repeat(2));
    assert_eq!(trace.counts("MPI_Pcontrol"), [4]);
}

#[test]
fn a_front_library_may_leave_it_to_the_program_to_bring_the_mpi() {
    let front = shared_library(None, "split_mpi.c", &["-DFRONT"]);
    let program = compile(Some(Mpi::OpenMpi), "ring.c", &["-Wl,--no-as-needed,--allow-shlib-undefined", &front]);
    crate::ring::assert_traced(Job::launched(Mpi::OpenMpi, 2, program).trace(), 2);
}
