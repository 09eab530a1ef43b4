//! Programs that we did not write, held to counts that we did not make.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use crate::harness::{Job, Mpi, Output, Scratch, program_source};

/// The table of energies and pressure, to 15 digits.
fn thermo(output: &Output) -> Vec<&str> {
    let table = output.stdout.lines().skip_while(|line| !line.trim_start().starts_with("Step"));
    table.take_while(|line| !line.starts_with("Loop time")).collect()
}

/// Reads lines like `E 0 1 4096 bytes 12 msgs sent`, where `E` marks the program's own messages.
fn counted_by_open_mpi(scratch: &Scratch, ranks: u64) -> BTreeMap<(u64, u64), (u64, u64)> {
    let mut pairs = BTreeMap::new();
    for rank in 0..ranks {
        let profile = fs::read_to_string(scratch.path(format!("mon.{rank}.prof"))).unwrap();
        for line in profile.lines().filter(|line| line.starts_with("E\t")) {
            let words: Vec<_> = line.split_whitespace().collect();
            let [from, to, bytes, count] = [1, 2, 3, 5].map(|at| words[at].parse::<u64>().unwrap());
            pairs.insert((from, to), (count, bytes));
        }
    }
    pairs
}

#[test]
fn lammps_sends_what_open_mpi_itself_counts() {
    let job = Job::launched(Mpi::OpenMpi, 4, "lmp")
        .arg("-in")
        .arg(program_source("melt.lammps"))
        .env("OMP_NUM_THREADS", "1")
        .env("OMPI_MCA_pml_monitoring_enable", "2")
        .env("OMPI_MCA_pml_monitoring_enable_output", "3")
        .env("OMPI_MCA_pml_monitoring_filename", "mon");
    let (untraced, trace) = (job.untraced(), job.trace_only().all_matched());

    let counted = counted_by_open_mpi(&trace.scratch, 4);
    assert!(counted.len() >= 8 && counted.values().all(|&(count, _)| count > 100), "{counted:?}");
    assert_eq!(trace.pairs(), counted);

    assert_eq!(thermo(&untraced).len(), 1 + 7, "{}", untraced.stdout);
    assert_eq!(thermo(&trace.output), thermo(&untraced));
    assert_eq!(trace.output.stderr, untraced.stderr);
    let in_lammps = |row: &&serde_json::Value| row["site"].as_str().unwrap().starts_with("LAMMPS_NS::");
    assert!(trace.calls("MPI_Send").iter().all(in_lammps), "{:?}", trace.calls("MPI_Send"));
}

#[test]
fn pigz_compresses_to_the_same_bytes_and_shows_its_threads() {
    let text = (0..400_000u64).fold(String::new(), |mut text, n| {
        writeln!(text, "{}", n * n % 99_991).unwrap();
        text
    });
    let folder = Scratch::new();
    for name in ["untraced", "traced"] {
        fs::write(folder.path(name), &text).unwrap();
    }
    let pigz = |name| Job::plain("pigz").arg("--no-name").arg("-p3").arg(folder.path(name));
    pigz("untraced").untraced();
    let trace = pigz("traced").trace_only();

    assert!(fs::read(folder.path("traced.gz")).unwrap() == fs::read(folder.path("untraced.gz")).unwrap());
    assert_eq!(trace.output.stderr, "");
    // Three compress and one writes.
    assert_eq!(trace.counts("pthread_create"), [4]);
    assert_eq!(trace.counts("pthread_join"), [4]);
    assert!(trace.report["run"]["uncontended_locks"].as_u64().unwrap() > 0);
}
