//! Jobs that outgrow their timelines, or whose behaviour changes. Each is held against its own whole timeline.

use std::fs;
use std::path::Path;

use ranktrace_analysis::Report;
use ranktrace_collector::Budget;
use ranktrace_formats::first_block::{BLOCK_SIZE, TIMELINE_START};
use ranktrace_trace::{Focus, Silent};
use tempfile::TempDir;

use crate::build::{merged, only_run, report_of, warns};
use crate::simulate::{Job, scatter};
use crate::waits::play::{findings, prose};

const MS: i64 = 1_000_000;
const WHOLE: Budget = Budget {
    max_size: u64::MAX,
    plain_size: 0,
    window_ns: 100 * MS,
    wall_origin_ns: 0,
    from_ns: i64::MIN,
    to_ns: i64::MAX,
};
const THINNED: Budget = Budget { max_size: 160 << 10, plain_size: 12 << 10, ..WHOLE };

/// Three ranks for 40 s, in steps of 4 ms. From 25 s on, rank 2 has twice the work.
const LATE_TROUBLE: Job = Job {
    ranks: 3,
    length_ns: 40_000 * MS,
    work_ns: 4 * MS,
    slow: &|ns| (2, if ns > 25_000 * MS { 4 * MS } else { 0 }),
    chatter: 0,
    lines: 1,
    budget: WHOLE,
};

fn record(job: Job) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    (0..job.ranks).for_each(|rank| job.record(rank, directory.path()).unwrap());
    directory
}

fn report_on(directory: impl AsRef<Path>, focus: Focus) -> Report {
    Report::of_part(&only_run(directory), &focus, &Silent, &mut ())
}

fn waited(report: &Report) -> f64 {
    report.waiting.waits.iter().map(|row| row.seconds).sum()
}

#[track_caller]
fn assert_nothing_unmatched(report: &Report) {
    let messages = &report.messages;
    assert_eq!([messages.unmatched_sends, messages.unmatched_receives, messages.backwards], [0; 3], "{messages:?}");
    assert!(messages.matched > 100, "{messages:?}");
}

#[track_caller]
fn assert_estimates(estimated: &Report, whole: &Report) {
    let ratios = |report: &Report| {
        let it = report.waiting.efficiency;
        [it.parallel, it.load_balance, it.communication, it.serialisation, it.transfer].map(Option::unwrap)
    };
    let counted = |report: &Report| report.waiting.waits.iter().map(|row| row.count).sum::<u64>() as f64;
    let path = |report: &Report| report.waiting.critical_path.iter().map(|row| row.seconds).sum::<f64>();
    let text = prose(estimated);
    assert!(
        estimated.waiting.efficiency.estimated && !whole.waiting.efficiency.estimated && text.contains("(estimated)")
    );
    assert!(ratios(estimated).iter().zip(ratios(whole)).all(|(own, theirs)| (own - theirs).abs() < 0.02), "{text}");
    for (figure, tolerance) in [(waited as fn(&Report) -> f64, 0.03), (counted, 0.25), (path, 0.001)] {
        assert!(
            (figure(estimated) / figure(whole) - 1.0).abs() < tolerance,
            "{} for {}",
            figure(estimated),
            figure(whole)
        );
    }
    assert_eq!((findings(estimated), &estimated.calls), (findings(whole), &whole.calls));
    assert_nothing_unmatched(estimated);
}

#[test]
fn trouble_that_starts_late_is_named_with_its_time_however_thin_the_timeline() {
    let whole = report_of(record(LATE_TROUBLE));
    let directory = record(Job { budget: THINNED, ..LATE_TROUBLE });
    let thinned = report_of(&directory);
    assert_estimates(&thinned, &whole);
    assert!(thinned.run.timeline_share < 0.5 && warns(&thinned, "is kept only in windows"));
    assert!(only_run(&directory).bytes() < 3 * (THINNED.max_size + 3 * u64::from(BLOCK_SIZE)));
    for report in [&whole, &thinned] {
        let (text, first) = (prose(report), &report.findings[0]);
        assert!(text.contains("1. From 25.0 s on, rank 2 computes 2.0x as long as the others"), "{text}");
        assert!(report.findings.len() == 1 && (first.seconds - 5.0).abs() < 0.2 && report.history.periods.len() == 2);
    }
    assert_eq!(report_of(merged(&only_run(&directory), &directory, "merged")), thinned);
}

#[test]
fn a_sample_of_a_long_timeline_gives_the_figures_of_all_of_it() {
    let directory = record(Job { length_ns: 120_000 * MS, ..LATE_TROUBLE });
    let sample = report_on(&directory, Focus { most_calls: Some(180_000), ..Focus::default() });
    assert_estimates(&sample, &report_of(&directory));
    assert!(sample.run.timeline_share < 0.5 && warns(&sample, "--all reads all of it"), "{:?}", sample.run);
}

#[test]
fn the_steps_are_the_same_on_any_number_of_cores() {
    let directory = record(Job { ranks: 7, length_ns: 20_000 * MS, ..LATE_TROUBLE });
    let run = only_run(&directory);
    let steps_on = |cores| {
        let (mut source, mut steps) = (run.source(&Focus::default(), &Silent), Vec::new());
        source.cores = cores;
        source.for_each(None, &Silent, |step| steps.push(format!("{step:?}")));
        steps
    };
    let alone = steps_on(1);
    assert!(run.bytes() > 256 << 10 && alone.len() > 100_000);
    assert!([2, 5, 64].into_iter().all(|cores| steps_on(cores) == alone));
}

#[test]
fn trouble_between_two_windows_is_not_taken_for_a_slow_network() {
    let slow = |ns| (2, if (26_000 * MS..31_000 * MS).contains(&ns) { 40 * MS } else { 0 });
    let budget = Budget { max_size: 300 << 10, plain_size: 0, window_ns: 4000 * MS, ..WHOLE };
    let report = report_of(record(Job { slow: &slow, budget, ..LATE_TROUBLE }));
    let (text, (from, to)) = (prose(&report), report.findings[0].part.bounds().unwrap());
    assert_eq!(findings(&report), [("imbalance".to_owned(), vec![2])], "{text}");
    assert!((from - 26.0).abs() < 0.2 && (to - 31.0).abs() < 0.2 && waited(&report) < 2.0, "{text}");
    assert_eq!((report.waiting.efficiency.estimated, report.waiting.efficiency.transfer), (true, None), "{text}");
}

#[test]
fn ranks_whose_call_rates_differ_a_hundredfold_share_their_windows() {
    let job = || Job { length_ns: 10_000 * MS, work_ns: 10 * MS, slow: &|_| (1, 5 * MS), chatter: 170, ..LATE_TROUBLE };
    let budget = Budget { max_size: 600 << 10, ..THINNED };
    let report = report_of(record(Job { budget, ..job() }));
    let calls = |rank| report.calls.iter().filter(|row| row.rank == rank).map(|row| row.count).sum::<u64>();
    assert!(calls(0) > 100 * calls(1) && warns(&report, "the timeline of rank 0 is kept only in windows"));
    assert_nothing_unmatched(&report);
    assert_eq!(findings(&report), [("imbalance".to_owned(), vec![1])], "{}", prose(&report));
}

#[test]
fn a_range_is_read_by_seeking_and_gives_what_a_plain_timeline_gives() {
    let [packed, plain] =
        [20 << 10, u64::MAX].map(|plain_size| record(Job { budget: Budget { plain_size, ..WHOLE }, ..LATE_TROUBLE }));
    let focus = Focus { from_ns: Some(30_000 * MS), to_ns: Some(31_000 * MS), ..Focus::default() };
    let mut steps = 0;
    only_run(&packed).source(&focus, &Silent).for_each(None, &Silent, |_| steps += 1);
    assert!(steps < 150_000, "{steps} of about 370,000 steps were read");
    let [own, theirs] = [&packed, &plain].map(|directory| report_on(directory, focus.clone()));
    assert_eq!(
        (&own.calls, &own.waiting.waits, &own.messages),
        (&theirs.calls, &theirs.waiting.waits, &theirs.messages)
    );
    assert_eq!((own.waiting.efficiency, &own.run.warnings), (theirs.waiting.efficiency, &theirs.run.warnings));

    let cropped = packed.path().join("cropped");
    ranktrace_trace::merge(&only_run(&packed), &focus, Vec::new(), fs::File::create(&cropped).unwrap(), &Silent)
        .unwrap();
    let cropped = report_of(cropped);
    assert_nothing_unmatched(&cropped);
    assert!((waited(&cropped) / waited(&own) - 1.0).abs() < 0.02, "{}", prose(&cropped));
}

#[test]
fn a_range_among_windows_says_how_much_of_it_is_known_and_gives_the_same_when_merged() {
    let directory = record(Job { budget: THINNED, ..LATE_TROUBLE });
    let focus = Focus { from_ns: Some(26_000 * MS), to_ns: Some(34_000 * MS), ..Focus::default() };
    let (own, path) = (report_on(&directory, focus.clone()), directory.path().join("cropped"));
    let known: f64 = own.ranks.iter().map(|time| time.seconds - time.unknown_seconds).sum();
    assert!(own.run.timeline_share < 0.5 && (own.run.timeline_share - known / 24.0).abs() < 1e-6, "{:?}", own.run);
    assert!(warns(&own, "From 26.0 s on") && findings(&own) == [("imbalance".to_owned(), vec![2])], "{}", prose(&own));

    ranktrace_trace::merge(&only_run(&directory), &focus, Vec::new(), fs::File::create(&path).unwrap(), &Silent)
        .unwrap();
    let cropped = report_of(path);
    let figures = |report: &Report| [report.waiting.efficiency.parallel.unwrap(), report.run.timeline_share];
    assert!(figures(&cropped).iter().zip(figures(&own)).all(|(a, b)| (a - b).abs() < 0.01), "{}", prose(&cropped));
    assert_eq!((findings(&cropped), &cropped.run.warnings), (findings(&own), &own.run.warnings));
}

#[test]
fn a_chosen_part_is_all_that_the_timeline_has() {
    let report = report_of(record(Job {
        budget: Budget { from_ns: 30_000 * MS, to_ns: 32_000 * MS, ..THINNED },
        ..LATE_TROUBLE
    }));
    let (figures, text) = (report.waiting.efficiency, prose(&report));
    assert_eq!((figures.part.bounds(), figures.estimated), (Some((30.0, 32.0)), false), "{text}");
    assert!((figures.load_balance.unwrap() - 2.0 / 3.0).abs() < 0.01 && (waited(&report) - 2.0).abs() < 0.05, "{text}");
    assert!(text.contains("This covers only the time from 30.0 s to 32.0 s"), "{text}");
    assert_eq!(report.calls, report_of(record(LATE_TROUBLE)).calls);
    assert_nothing_unmatched(&report);
}

#[test]
fn a_damaged_chunk_costs_only_itself() {
    let directory = record(LATE_TROUBLE);
    let (whole, path) = (report_of(&directory), directory.path().join("1.clog2"));
    let (good, block) = (fs::read(&path).unwrap(), BLOCK_SIZE as usize);
    let middle = TIMELINE_START as usize + 5 * block;
    for (damage, value) in
        [(middle + 5000..middle + 5001, 0x55), (middle..middle + block, 0), (middle - 9..middle + 99, 0xff)]
    {
        let mut bytes = good.clone();
        bytes[damage].iter_mut().for_each(|byte| *byte = if *byte == value { !value } else { value });
        fs::write(&path, bytes).unwrap();
        let report = report_of(&directory);
        assert!(!report.run.complete && warns(&report, "the rest was read"), "{:?}", report.run);
        assert!((0.75..1.0).contains(&(report.messages.matched as f64 / whole.messages.matched as f64)));
        assert_eq!((findings(&report), &report.calls), (findings(&whole), &whole.calls));
        assert_nothing_unmatched(&report);
        assert!(ranktrace_trace::repair::mend(&path).unwrap().lost_chunks > 0);
        assert_eq!(report_of(&directory).messages, report.messages);
    }
}

#[test]
fn an_imbalance_that_moves_is_to_be_balanced_dynamically() {
    let slowly = |ns| ((ns / (5000 * MS)) as u32 % 3, 4 * MS);
    let in_each_step = |ns| (scatter(ns, 3) as u32, 4 * MS);
    let ways: [(&(dyn Fn(i64) -> _ + Sync), _); 2] = [
        (&slowly, "The slowest is rank 0 in the first 5.00 s, rank 1 from 5.00 s to 10.0 s, rank 2 from 10.0 s on."),
        (&in_each_step, "moves"),
    ];
    for (slow, words) in ways {
        for budget in [WHOLE, Budget { max_size: 64 << 10, plain_size: 0, ..THINNED }] {
            let report = report_of(record(Job { length_ns: 15_000 * MS, slow, budget, ..LATE_TROUBLE }));
            let text = prose(&report).replace("4.99 s", "5.00 s").replace("5.01 s", "5.00 s");
            assert_eq!(findings(&report), [("moving_imbalance".to_owned(), vec![])], "{text}");
            assert!(text.contains(words) && text.contains("try balancing it dynamically"), "{text}");
            assert!((report.findings[0].share - 1.0 / 3.0).abs() < 0.03, "{text}");
        }
    }
}

#[test]
fn a_steady_job_has_one_period_and_its_findings_no_dates() {
    let report = report_of(record(Job { length_ns: 10_000 * MS, slow: &|_| (1, 4 * MS), ..LATE_TROUBLE }));
    assert_eq!((report.history.periods.len(), report.findings[0].part.bounds()), (1, None));
    assert!(prose(&report).contains("1. Rank 1 computes 2.0x") && !prose(&report).contains("Periods"));
}
