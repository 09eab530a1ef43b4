//! Flame graphs of the time account: the folded stacks of `export`, and what the page is given to draw.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_export::Weight;
use ranktrace_model::account::ThreadState::{Computing, Idle};
use ranktrace_render::view;
use ranktrace_render::view::picture::{Budget, Flame, Picture};
use ranktrace_trace::{Focus, Silent};

use crate::build::*;
use crate::spend::Spent::In;
use crate::spend::{spend, two_phases};

fn read(processes: &[Recorded], focus: &Focus, calls: usize) -> (Picture, Report) {
    let directory = trace(processes);
    Picture::with_report(&only_run(&directory), focus, Budget { calls, ..Budget::default() }, &Silent)
}

/// The lines, with milliseconds for nanoseconds.
fn folded(report: &Report, weight: Weight) -> Vec<String> {
    let mut text = Vec::new();
    ranktrace_export::folded(report, weight, &mut text).unwrap();
    String::from_utf8(text).unwrap().lines().map(|line| line.strip_suffix("000000").unwrap().to_owned()).collect()
}

/// The milliseconds of each stack in the page's graph, from the slices that lie within these milliseconds.
fn drawn(flame: &Flame, groups: &[u32], [from, to]: [i64; 2], only_working: bool) -> Vec<String> {
    let mut sums = BTreeMap::<_, f64>::new();
    for slice in flame.slices() {
        let is_within = slice.bounds_ns.iter().all(|ns| (from..=to).contains(&(ns / 1_000_000)));
        for (place, [seconds, _]) in slice.cells.into_iter().filter(|_| is_within && groups.contains(&slice.group)) {
            let nodes = std::iter::successors(Some(place.node), |&node| Some(flame.nodes[node as usize].caller));
            let names = nodes.take_while(|&node| node > 0).map(|node| &flame.nodes[node as usize].function);
            if place.is_working || !only_working {
                *sums.entry(names.collect_vec().into_iter().rev().join(";")).or_default() += seconds;
            }
        }
    }
    sums.into_iter().map(|(stack, seconds)| format!("{stack} {:.0}", 1000.0 * seconds)).collect()
}

/// Compares all time, working time and time on a core, state by state.
#[track_caller]
fn assert_adds_up(flame: &Flame, report: &Report) {
    let mut differences = BTreeMap::<_, [f64; 3]>::new();
    let cells = flame.slices().into_iter().flat_map(|slice| slice.cells);
    let cells = cells.map(|(it, [all, on_core])| (it.state, [all, if it.is_working { all } else { 0.0 }, on_core]));
    let rows =
        report.account.stacks.iter().map(|it| (it.state, [-it.seconds, -it.working_seconds, -it.on_core_seconds]));
    for (state, seconds) in cells.chain(rows) {
        let sums = differences.entry(state).or_default();
        *sums = std::array::from_fn(|at| sums[at] + seconds[at]);
    }
    assert!(!differences.is_empty() && differences.values().flatten().all(|it| it.abs() < 1e-6), "{differences:?}");
}

#[test]
fn wall_has_all_time_of_all_threads_and_cpu_the_part_on_a_core() {
    let report = report(&two_phases());
    // The time without a core goes to the stack that was running.
    let wall = ["main;read 1200", "main;solve;MPI_Barrier 600", "main;solve;kernel 1400", "progress;poll 4000"];
    assert_eq!(folded(&report, Weight::Wall), [&["[computing] 200", "[idle] 800"], &wall[..]].concat());
    let cpu = ["[computing] 200", "main;read 1200", "main;solve;MPI_Barrier 100", "main;solve;kernel 1200"];
    assert_eq!(folded(&report, Weight::Cpu), cpu);
}

#[test]
fn folded_stacks_and_the_page_keep_to_the_chosen_ranks_and_range() {
    let focus = Focus {
        ranks: Some("1".parse().unwrap()),
        from_ns: Some(750_000_000),
        to_ns: Some(1_500_000_000),
        most_calls: None,
    };
    let (picture, report) = read(&two_phases(), &focus, 1000);
    // That is a quarter of the reading and half of the solving.
    assert_eq!(folded(&report, Weight::Cpu), ["main;read 150", "main;solve;MPI_Barrier 25", "main;solve;kernel 200"]);
    assert_eq!(picture.flame.members, [1]);
    assert_eq!(drawn(&picture.flame, &[0], [750, 1000], true), ["(idle, no stack) 100", "main;read 150"]);
    assert_adds_up(&picture.flame, &report);
}

#[test]
fn the_page_has_each_ranks_stacks_in_each_interval() {
    let (mut picture, report) = read(&two_phases(), &Focus::default(), 1000);
    let solving = ["main;solve;MPI_Barrier 500", "main;solve;kernel 500", "progress;poll 1000"];
    assert_eq!(drawn(&picture.flame, &[1], [1000, 2000], false), solving);
    assert_eq!(drawn(&picture.flame, &[1], [1000, 2000], true), solving[..2]);
    assert_eq!(drawn(&picture.flame, &[0, 1], [-100, 0], true), ["(computing, no stack) 200"]);
    assert_adds_up(&picture.flame, &report);
    assert_eq!(view::page(&mut picture, &report, "trace", view::MAX_BYTES).unwrap().omissions, [""; 0]);
}

#[test]
fn a_thread_that_starts_its_work_late_is_working_all_its_life() {
    let mut program = process(7);
    let (main, asleep) = ([In(Idle, "main", 500)], [In(Idle, "pool;wait", 500)]);
    spend(&mut program, [0, 500], &[&main, &asleep, &asleep]);
    spend(&mut program, [500, 1000], &[&main, &[In(Computing, "pool;job", 500)], &asleep]);
    let (picture, report) = read(&[program], &Focus::default(), 1000);
    assert_eq!((picture.flame.has_ranks, &picture.flame.members[..]), (false, &[7][..]));
    assert_eq!(drawn(&picture.flame, &[0], [0, 500], true), ["main 500", "pool;wait 500"]);
    assert_adds_up(&picture.flame, &report);
}

/// In each of 40 intervals, each of 16 ranks spends 190 ms in `kernel`, and 10 ms in one of 100 other functions. The
/// odd ranks' second threads start to work halfway.
fn many_stacks() -> [Recorded; 16] {
    let mut ranks = world::<16>();
    for (number, rank) in (0..).zip(&mut ranks) {
        for step in 0..40 {
            let rare = format!("main;helpers;rare{}", (7 * number + step) % 100);
            let second = if number % 2 == 1 && step >= 20 { Computing } else { Idle };
            let first = [In(Computing, "main;kernel", 190), In(Computing, &rare, 10)];
            spend(rank, [200 * step, 200 * (step + 1)], &[&first, &[In(second, "pool", 200)]]);
        }
    }
    ranks
}

#[test]
fn the_pages_stacks_add_up_to_the_account_whatever_the_budget() {
    let ranks = many_stacks();
    for calls in [0, 20, 200, 1000, 100_000] {
        let (Picture { flame, .. }, report) = read(&ranks, &Focus::default(), calls);
        assert_adds_up(&flame, &report);
        let cells: usize = flame.slices().iter().map(|slice| slice.cells.len()).sum();
        assert!(cells <= (calls / 2).max(3), "{cells} cells in a budget of {calls}");
        assert!(flame.nodes.iter().zip(0..).skip(1).all(|(node, at)| node.caller < at));
        assert_eq!(flame.folded == 0 && flame.group_size() == 1 && flame.step_ns().is_none(), calls == 100_000);
    }
}

#[test]
fn rare_stacks_count_for_their_callers_and_the_page_says_what_it_merged() {
    let (mut picture, report) = read(&many_stacks(), &Focus::default(), 200);
    let stacks = drawn(&picture.flame, &Vec::from_iter(0..16), [0, 8000], false);
    assert_eq!(stacks, ["main;helpers 6400", "main;kernel 121600", "pool 128000"]);
    let said = view::page(&mut picture, &report, "trace", view::MAX_BYTES).unwrap().omissions.join("\n");
    for words in ["merges ranks in groups of", "merges intervals into steps of about", "100 rare or very deep stacks"] {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_page_that_is_too_large_gives_up_detail_of_its_flame_graph() {
    let (mut picture, report) = read(&many_stacks(), &Focus::default(), 10_000);
    let whole = view::page(&mut picture, &report, "trace", view::MAX_BYTES).unwrap();
    let small = view::page(&mut picture, &report, "trace", 0).unwrap();
    assert!(whole.omissions.is_empty() && !small.omissions.is_empty() && small.html.len() < whole.html.len());
    assert_adds_up(&picture.flame, &report);
}

#[test]
fn a_trace_with_no_account_has_no_flame_graph() {
    let (picture, report) = read(&world::<2>(), &Focus::default(), 1000);
    assert!(picture.flame.slices().is_empty() && folded(&report, Weight::Wall).is_empty());
}
