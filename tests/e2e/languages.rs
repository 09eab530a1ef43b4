//! One library traces the same program in every language and binding, on every MPI, however that MPI is loaded.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;

use ranktrace_model::Function;

use crate::harness::{Job, Mpi, Scratch, compile, frame, program_source, venv};
use crate::ring;

fn fortran(mpi: Mpi, binding: &str) {
    let trace = ring::assert_traced(Job::launched(mpi, 2, compile(Some(mpi), "ring.F90", &[binding])).trace(), 2);
    for row in trace.calls("MPI_Send") {
        let site = row["site"].as_str().unwrap();
        assert!(site.ends_with(&frame("", "ring.F90", "call MPI_Send(")), "{site} is not the program's line");
    }
}

fn python(mpi: Mpi, interpreter: &Path) -> Job {
    let vendor = if mpi == Mpi::OpenMpi { "Open" } else { "MPICH" };
    Job::launched(mpi, 2, interpreter).arg(program_source("ring.py")).arg(vendor)
}

/// The dynamic symbols that a library defines, and those that it imports.
fn symbols(library: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    let scratch = Scratch::new();
    let list = |which| {
        let output = scratch.run(scratch.command("nm").args(["-D", "--format=just-symbols", which, library]));
        output.success().stdout.lines().map(String::from).collect()
    };
    (list("--defined-only"), list("--undefined-only"))
}

on_each_mpi! {
    fn c_is_traced(mpi) {
        let trace = ring::assert_traced(Job::mpi(mpi, 3, "ring.c").trace(), 3);
        assert!(trace.calls("MPI_Send").iter().all(|row| row["site"] == frame("main", "ring.c", "MPI_Send(")));
        assert_eq!(trace.counts("pthread_create"), [0; 3], "MPI's own threads are not the program's");
    }

    fn cpp_is_traced(mpi) {
        ring::assert_traced(Job::mpi(mpi, 2, "ring.cpp").trace(), 2);
    }

    fn fortran_with_mpif_h_counts_as_its_c_twin(mpi in OpenMpi, Mpich) {
        fortran(mpi, "-DMPIF_H");
    }

    fn fortran_with_use_mpi_counts_as_its_c_twin(mpi in OpenMpi, Mpich) {
        fortran(mpi, "-DUSE_MPI");
    }

    fn fortran_with_mpi_f08_counts_as_its_c_twin(mpi in OpenMpi, Mpich) {
        fortran(mpi, "-DUSE_MPI_F08");
    }

    fn every_fortran_routine_in_the_call_table_reaches_a_c_name(mpi in OpenMpi, Mpich) {
        let binding = if mpi == Mpi::OpenMpi { "libmpi_mpifh" } else { "libmpichfort" };
        let scratch = Scratch::new();
        let linked = scratch.run(scratch.command("ldd").arg(compile(Some(mpi), "ring.F90", &["-DMPIF_H"]))).success();
        let library = linked.stdout.split_whitespace().find(|word| word.starts_with('/') && word.contains(binding));
        let (defined, imported) = symbols(library.unwrap());

        let names = Function::LISTED.iter().map(|call| call.name());
        let in_fortran: Vec<_> = names.filter(|name| defined.contains(&format!("{}_", name.to_lowercase()))).collect();
        assert!(in_fortran.len() > 150, "{in_fortran:?}");
        let reaches_c = |name: &str| imported.contains(name) || imported.contains(&format!("P{name}"));
        let exceptions: Vec<_> = in_fortran.into_iter().filter(|name| !reaches_c(name)).collect();
        assert_eq!(exceptions, [""; 0], "these go untraced from Fortran: list them here and in docs/testing.md");
    }

    fn mpi4py_4_is_traced_although_it_probes_for_newer_calls(mpi in OpenMpi, Mpich) {
        // The wheel asks for MPICH by its upstream name, which Debian does not use.
        let links = Scratch::new();
        symlink("/usr/lib/x86_64-linux-gnu/libmpich.so.12", links.path("libmpi.so.12")).unwrap();
        let library = if mpi == Mpi::OpenMpi { "libmpi.so.40" } else { "libmpi.so.12" };
        let job = python(mpi, &venv("bin/python")).env("MPI4PY_LIBMPI", library).env("LD_LIBRARY_PATH", links.path(""));
        ring::assert_traced(job.trace(), 2);
    }

    fn the_distributions_mpi4py_is_traced(mpi in OpenMpi) {
        ring::assert_traced(python(mpi, Path::new("/usr/bin/python3")).trace(), 2);
    }

    fn an_mpi_loaded_with_local_scope_is_traced_and_keeps_its_scope(mpi) {
        let plugin = compile(Some(mpi), "ring.c", &["-shared", "-fPIC"]);
        for binding in ["now", "lazy"] {
            let job = Job::launched(mpi, 2, compile(None, "plugin_host.c", &[])).arg(&plugin).arg(binding);
            let trace = ring::assert_traced(job.trace(), 2);
            assert!(trace.output.stdout.contains("loaded: MPI is local"));
        }
    }

    fn a_program_that_probes_finds_only_the_functions_its_mpi_has(mpi) {
        let trace = Job::mpi(mpi, 1, "probing.c").trace();
        let chosen = if mpi == Mpi::OpenMpi { "MPI_Bcast" } else { "MPI_Bcast_c" };
        assert_eq!(trace.counts(chosen), [1]);
    }
}

#[test]
fn a_program_without_mpi_finds_no_mpi_function_by_weak_symbol() {
    let job = Job::plain(compile(None, "probing.c", &["-DNO_MPI"]));
    let scratch = Scratch::new();
    let traced = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(traced.stdout, job.untraced().stdout);
    assert!(traced.stdout.contains("MPI_Barrier: weak 0"));
}

/// The wheel has no build for the standard ABI, so this is MPICH 5 with MPICH's own.
#[test]
fn mpi4py_4_is_traced_on_mpich_5() {
    let job = python(Mpi::Abi, &venv("bin/python")).env("MPI4PY_LIBMPI", venv("lib/libmpi.so.12"));
    ring::assert_traced(job.trace(), 2);
}
