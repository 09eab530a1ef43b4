//! Guards the hot path by the instructions that callgrind counts in the library, which other load hardly changes.

use std::fs;
use std::path::Path;

use crate::harness::{Mpi, Scratch, compile, library, root};

/// So many that the work of starting a recording, which varies with the load, adds little to each call.
const ITERATIONS: u64 = 1_000_000;

/// The instructions that one thread ran in the library itself, from its uncompressed profile.
fn in_library(profile: &Path) -> u64 {
    let (mut is_ours, mut is_callee, mut sum) = (false, false, 0);
    for line in fs::read_to_string(profile).unwrap().lines() {
        if let Some(object) = line.strip_prefix("ob=") {
            is_ours = object.ends_with("/libtrace.so");
        } else if is_ours && !is_callee && line.starts_with(|first: char| first.is_ascii_digit()) {
            sum += line.split(' ').nth(1).map_or(0, |count| count.parse::<u64>().unwrap());
        }
        is_callee = line.starts_with("calls=");
    }
    sum
}

/// A packed call may take so many instructions in its hook and in the flusher. Each budget is about a tenth above the
/// count.
#[track_caller]
fn within_budget(source: &str, kernel: &str, calls: u64, budgets: [u64; 2]) {
    within_budget_in_stage(source, kernel, calls, "0", budgets);
}

#[track_caller]
fn within_budget_in_stage(source: &str, kernel: &str, calls: u64, plain_size: &str, budgets: [u64; 2]) {
    let source = root().join("scripts/programs").join(source);
    let program = compile((kernel != "mutex").then_some(Mpi::Mpich), source.to_str().unwrap(), &["-O2"]);
    let scratch = Scratch::new();
    let mut command = scratch.command("valgrind");
    command.args(["--tool=callgrind", "--callgrind-out-file=profile", "--separate-threads=yes", "--fair-sched=yes"]);
    command.args(["--compress-strings=no", "--compress-pos=no"]).arg(program).args([kernel, &ITERATIONS.to_string()]);
    command.env("RANKTRACE_PLAIN_SIZE", plain_size).env("RANKTRACE_MAX_SIZE", "1G");
    // Valgrind cannot map perf's buffers.
    scratch.run(command.env("LD_PRELOAD", library()).env("RANKTRACE_COUNTERS", "none")).success();

    // The writer and the flusher are the first threads to start, and share a budget.
    let profiles = (1..).map(|thread| scratch.path(format!("profile-{thread:02}"))).take_while(|path| path.exists());
    let mut threads: Vec<_> = profiles.map(|profile| in_library(&profile)).collect();
    let flusher = threads.drain(1..3).sum();
    let counts = [threads.iter().sum(), flusher].map(|count: u64| count / (calls * ITERATIONS));
    assert!(counts[0] > 0, "no hook ran");
    println!("{kernel} takes {counts:?} of {budgets:?}");
    assert!(counts[0] <= budgets[0] && counts[1] <= budgets[1], "{kernel} takes {counts:?}, not {budgets:?}");
}

#[test]
fn a_message_stays_cheap() {
    within_budget("callcost.c", "self", 3, [250, 235]);
}

#[test]
fn a_plain_barrier_stays_cheap() {
    within_budget_in_stage("callcost.c", "barrier", 1, "all", [225, 480]);
}

#[test]
fn a_message_that_is_like_no_other_stays_cheap() {
    within_budget("callcost.c", "varied", 3, [250, 370]);
}

#[test]
fn a_barrier_stays_cheap() {
    within_budget("callcost.c", "barrier", 1, [225, 220]);
}

#[test]
fn a_failed_poll_stays_cheap() {
    within_budget("callcost.c", "poll", 1, [185, 20]);
}

#[test]
fn an_uncontended_lock_stays_cheap() {
    within_budget("lockcost.c", "mutex", 2, [35, 3]);
}
