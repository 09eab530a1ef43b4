//! The baseline and the rules as files: what is written, and what is read or refused.

use proptest::prelude::*;
use ranktrace_regression::*;

use super::job::*;
use crate::merging::quick;

/// Every later release must read this.
const VERSION_1: &str = include_str!("version_1.json");

fn varied() -> Vec<Job> {
    let polled = |(job, polls): (Job, u32)| job.with(|job| job.polls = polls);
    five(&job(), 50).into_iter().zip([10, 50, 20, 90, 30]).map(polled).collect()
}

fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Refused>, expected: usize, words: &str) {
    let is_right = matches!(&result, Err(Refused::Line { line, cause }) if *line == expected && cause.contains(words));
    assert!(is_right, "expected line {expected} and {words:?}: {result:?}");
}

#[test]
fn a_baseline_does_not_depend_on_the_order_of_its_runs() {
    let mut jobs = varied();
    let second = VERSION_1.replace("_baseline\": 1", "_baseline\": 2");
    let second = second.replace("\"compute_seconds\"", "\"startup_seconds\": 0,\n        \"compute_seconds\"");
    assert_eq!(baseline_json(&jobs), second);
    jobs.reverse();
    assert_eq!(baseline_json(&jobs), second);
}

#[test]
fn a_baseline_of_512_ranks_is_as_long_as_one_of_2() {
    let [small, large] = [2, 512].map(|size| baseline_json(&[job().with(|job| job.work = vec![400; size])]));
    assert_eq!(large.lines().count(), small.lines().count());
    assert!(large.len() < 1500, "{large}");
}

#[test]
fn a_baseline_reads_the_same_however_it_was_saved() {
    // Its keys come out sorted, and so in another order.
    let mut reordered: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
    reordered["programs"][0]["calls"].as_array_mut().unwrap().reverse();
    for text in [windows(VERSION_1), reordered.to_string(), VERSION_1.replace("\"count\": 20", "\"count\": 2.0e1")] {
        assert_ne!(text, VERSION_1);
        assert_eq!(Baseline::parse(&text), Ok(Baseline::parse(VERSION_1).unwrap()));
    }
}

#[test]
fn a_wrong_baseline_is_refused_with_its_line() {
    for (from, to, words) in [
        ("\"runs\"", "\"rns\"", "unknown field `rns`"),
        ("\"runs\": 5", "\"runs\": 0", "nonzero"),
        ("\"ranks\": 2", "\"ranks\": \"two\"", "\"two\""),
        ("\"messages\"", "\"mesages\"", "`mesages`"),
        ("\"messages\": 20", "\"messages\": -20", "-20"),
        ("\"messages\": 20", "\"messages\": 1e300", "1e300"),
        ("\"messages\": 20", "\"messages\": 20, \"messages\": 21", "twice"),
        ("\"messages\"", "\"count\"", "call path"),
        ("\"mean\": 800", "\"mean\": 8000", "not between"),
        ("\"mean\": 800", "\"median\": 800", "`median`"),
        ("\"function\": \"MPI_Init\"", "\"function\": \"MPI_Finalize\"", "twice"),
        ("      \"calls\"", "<<<<<<< HEAD\n\"calls\"", "key must be a string"),
    ] {
        let line = 1 + VERSION_1.lines().position(|line| line.contains(from)).expect(from);
        assert_refused(Baseline::parse(&windows(&VERSION_1.replacen(from, to, 1))), line, words);
    }
    assert_refused(Baseline::parse("{\"ranktrace_baseline\": 1,\n\"programs\": []}"), 2, "empty");
    assert_eq!(Baseline::parse("{\"schema\": 1}"), Err(Refused::NoBaseline));
}

#[test]
fn a_newer_baseline_says_so_whatever_else_it_holds() {
    let newer = "{\"novelty\": [1], \"ranktrace_baseline\": 3}";
    assert_eq!(Baseline::parse(newer), Err(Refused::Newer { found: 3 }));
}

/// The manual's example.
fn rules() -> &'static str {
    let manual = include_str!("../../../docs/ci.md");
    manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn rules_read_the_same_however_they_were_saved() {
    let (learned, larger) = (baseline(&[job()]), [job().with(|job| job.megabytes = 3000)]);
    let mut tables: Vec<_> = rules().split("\n\n").collect();
    tables.reverse();
    let expected = findings(&learned, &larger, rules());
    assert_ne!(expected, findings(&learned, &larger, ""));
    for text in [windows(rules()), tables.join("\n\n")] {
        assert_eq!(findings(&learned, &larger, &text), expected);
    }
}

#[test]
fn wrong_rules_are_refused_with_their_line() {
    for (text, words) in [
        ("#\n[treshold]", "unknown field `treshold`"),
        ("[thresholds]\ntimes = '5%'", "unknown field `times`"),
        ("[thresholds]\ntime = 5", "percentage"),
        ("[thresholds]\ntime = '-5%'", "-5%"),
        ("[thresholds]\ntime = 'nan%'", "nan%"),
        ("[thresholds]\ntime = '2,5%'", "2,5%"),
        ("[noise]\nfalse_alarms = '0%'", "chance"),
        ("[ignore]\nfigures = ['speed']", "`speed`"),
        ("[ignore]\nfunctions = ['mpi_send']", "mpi_send"),
        ("[ignore]\npaths = 'solve'", "sequence"),
        ("#\n[[budget]]\nfigure = 'messages'", "needs `max`"),
        ("#\n[[budget]]\nfigure = 'count'\nmax = 1", "needs `function`"),
        ("#\n[[budget]]\nfigure = 'messages'\npath = 'f'\nmax = 1", "\"count\""),
        ("#\n[[budget]]\nfigure = 'load_balance'\nmin = 90", "0.9"),
        ("[[budget]]\nmax = inf\nfigure = 'messages'", "inf"),
    ] {
        assert_refused(Rules::parse(&windows(text)), 2, words);
    }
}

#[test]
fn no_edit_of_a_baselines_numbers_gives_a_panic_or_a_verdict_on_nan() {
    let gathered = runs(&[job()]);
    let numbers: Vec<_> = VERSION_1.match_indices(": ").map(|(at, _)| at + 2).collect();
    let edits = (prop::sample::select(numbers), prop::sample::select(&["0", "1", "1e-300", "9e29", "4294967295"][..]));
    proptest!(quick(), |((at, number) in edits)| {
        let end = at + VERSION_1[at..].find(|next: char| !next.is_ascii_digit() && next != '.').unwrap();
        if let Ok(baseline) = Baseline::parse(&[&VERSION_1[..at], number, &VERSION_1[end..]].concat()) {
            let outcome = check(&baseline, &gathered, &Rules::default());
            ranktrace_render::regression::check_text(&outcome, false);
            prop_assert!(outcome.programs[0].comparisons.iter().all(|one| one.limit.unwrap().is_finite()));
        }
    });
}
