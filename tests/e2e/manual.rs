//! The commands in the README and the walk-through, as they stand there.

use std::os::unix::fs::symlink;
use std::{env, fs};

use crate::harness::{Mpi, Scratch, compile, ranktrace, root, target};

/// The lines of a page's `sh` blocks.
fn commands(page: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    blocks.flat_map(str::lines).map(Into::into).collect()
}

/// Runs them in one shell, which any failure ends, in a home of its own. Returns all that they print, on one line.
fn run(scratch: &Scratch, lines: &[String]) -> String {
    let mut bash = scratch.command("bash");
    bash.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{}", lines.join("\n"))]);
    // Or Cargo would look for its crates in the new home, and build everything again.
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), Into::into);
    bash.env("CARGO_HOME", cargo_home);
    bash.env("HOME", scratch.path("home")).env("CARGO_TARGET_DIR", target()).env("OMP_NUM_THREADS", "1");
    scratch.run_alone(&mut bash).success().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_readmes_commands_work() {
    let mut lines = commands("README.md");
    // That is what runs this test. scripts/check-minimal runs it as a new user does.
    lines.remove(lines.iter().position(|line| line.starts_with("scripts/test")).unwrap());
    let scratch = Scratch::new();
    assert!(ranktrace().exists());
    symlink(root().join("scripts"), scratch.path("scripts")).unwrap();
    symlink(compile(Some(Mpi::OpenMpi), "ring.c", &[]), scratch.path("app")).unwrap();
    let threads = root().join("scripts/programs/imbalance_threads.c");
    symlink(compile(None, threads.to_str().unwrap(), &[]), scratch.path("threads")).unwrap();

    let text = run(&scratch, &lines);
    for seen in ["1. Rank 2 computes", "installed ranktrace", "ring.c:", "imbalance_threads.c:", r#""schema": 1"#] {
        assert!(text.contains(seen), "no {seen} in {text}");
    }
}

#[test]
fn the_walk_through_finds_the_overloaded_rank_and_its_remedy_works() {
    let scratch = Scratch::new();
    let mut lines = commands("docs/walkthrough.md");
    lines.insert(0, format!("PATH='{}':$PATH", ranktrace().parent().unwrap().display()));
    let text = run(&scratch, &lines);
    for seen in ["Rank 0 computes", "in Verlet::run", "Changes in the mean rank's time"] {
        assert!(text.contains(seen), "no {seen} in {text}");
    }
    let after = scratch.ranktrace(&["report", "after"]).success().stdout;
    assert!(after.contains("even.lmp") && !after.contains("Rank 0 computes"), "{after}");
}
