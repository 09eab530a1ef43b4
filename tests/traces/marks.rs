//! A program's regions, on traces whose every time is given.

use ranktrace_analysis::Report;
use ranktrace_analysis::marks::RegionRow;
use ranktrace_model::marks::{Act, LabelId, Mark};
use ranktrace_model::{Event, Function, Outcome};
use ranktrace_trace::{Focus, Silent};

use crate::build::*;

/// `step` lasts from 100 to 900 us. In it `solve` lasts from 200 to 600, with a barrier from 400 to 500.
fn stepping() -> Recorded {
    let [mut one] = world();
    let step = one.begin(100, None, "step");
    let solve = one.begin(200, Some(&step), "solve");
    one.enter(400, Function::MPI_Barrier);
    one.leave(500, Function::MPI_Barrier, Outcome::Returned);
    one.end(600, &solve);
    one.end(900, &step);
    one
}

/// Each region's count, and its whole, own and MPI time in microseconds.
fn figures(report: &Report) -> Vec<(&str, u64, [f64; 3])> {
    let us = |row: &RegionRow| [row.seconds, row.own_seconds, row.mpi_seconds].map(|seconds| (seconds * 1e6).round());
    report.marks.regions.iter().map(|row| (&*row.name, row.count, us(row))).collect()
}

#[test]
fn a_region_has_the_time_of_those_inside_it() {
    let expected = [("step", 1, [800.0, 400.0, 100.0]), ("solve", 1, [400.0, 400.0, 100.0])];
    assert_eq!(figures(&report(&[stepping()])), expected);
}

#[test]
fn a_range_of_time_has_its_part_of_each_region_and_so_has_a_merge_of_it() {
    let directory = trace(&[stepping()]);
    let (run, focus) =
        (only_run(&directory), Focus { from_ns: Some(150_000), to_ns: Some(450_000), ranks: None, most_calls: None });
    let expected = [("step", 0, [300.0, 50.0, 50.0]), ("solve", 1, [250.0, 250.0, 50.0])];
    assert_eq!(figures(&Report::of_part(&run, &focus, &Silent, &mut ())), expected);
    let part = directory.path().join("part");
    ranktrace_trace::merge(&run, &focus, Vec::new(), std::fs::File::create(&part).unwrap(), &Silent).unwrap();
    assert_eq!(figures(&report_of(part)), expected);
}

#[test]
fn a_region_that_a_file_leaves_open_lasts_until_the_process_was_last_heard_of() {
    let mut one = process(1);
    one.begin(400, None, "solve");
    let report = report(&[one]);
    assert_eq!((figures(&report), report.marks.regions[0].unfinished), (vec![("solve", 1, [600.0, 600.0, 0.0])], 1));
}

#[test]
fn a_mark_that_fits_nothing_is_damage_and_what_came_before_stays() {
    for (label, act) in [(0, Act::End), (1, Act::Begin), (0, Act::Instant), (9, Act::Begin)] {
        let mut one = stepping();
        one.event(950, Event::Mark(Mark { event: 600, label: LabelId(label), act, cargo: None }));
        let report = report_of(trace(&[one]));
        assert!(warns(&report, "has a mark that fits neither"), "{:?}", report.run.warnings);
        assert_eq!(figures(&report).len(), 2);
    }
}

#[test]
fn a_region_named_like_the_reports_own_words_is_quoted_whole() {
    for name in ["compute forces", "computing halos", "forces, in pairs"] {
        let mut ranks: [Recorded; 2] = world();
        for (one, busy_until) in ranks.iter_mut().zip([100_000, 900_000]) {
            let region = one.begin(100, None, name);
            one.end(busy_until, &region);
            one.enter(busy_until, Function::MPI_Barrier);
            one.event(busy_until, crate::waits::play::collective(WORLD, None, 0));
            one.leave(900_010, Function::MPI_Barrier, Outcome::Returned);
        }
        let report = report(&ranks);
        let text = crate::waits::play::prose(&report);
        assert!(text.contains(&format!("The extra work lies in region \"{name}\".")), "{text}");
        assert!(text.contains(&format!("computing in region \"{name}\"")), "{text}");
        assert_eq!(json_of(&report)["findings"][0]["region"], name);
    }
}
