//! The baseline and the rules as files: what is written, and what is read or refused.

use proptest::prelude::*;
use ranktrace_regression::*;

use super::job::*;
use crate::merging::quick;

/// The baseline of the runs from [`varied`].
const BASELINE: &str = include_str!("baseline.json");

fn varied() -> Vec<Job> {
    let polled = |(job, polls): (Job, u32)| job.with(|job| job.polls = polls);
    five(&job(), 50).into_iter().zip([10, 50, 20, 90, 30]).map(polled).collect()
}

fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ParseError>, expected: usize, words: &str) {
    let is_right =
        matches!(&result, Err(ParseError::Line { line, cause }) if *line == expected && cause.contains(words));
    assert!(is_right, "expected line {expected} and {words:?}: {result:?}");
}

#[test]
fn a_baseline_does_not_depend_on_the_order_of_its_runs() {
    let mut jobs = varied();

    assert_eq!(baseline_json(&jobs), BASELINE);
    jobs.reverse();
    assert_eq!(baseline_json(&jobs), BASELINE);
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
    let mut reordered: serde_json::Value = serde_json::from_str(BASELINE).unwrap();
    reordered["programs"][0]["calls"].as_array_mut().unwrap().reverse();
    for text in [windows(BASELINE), reordered.to_string(), BASELINE.replace("\"count\": 20", "\"count\": 2.0e1")] {
        assert_ne!(text, BASELINE);
        assert_eq!(Baseline::parse(&text), Ok(Baseline::parse(BASELINE).unwrap()));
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
        ("      \"calls\"", "<<<<<<< HEAD\n\"calls\"", "the marker of a merge conflict"),
    ] {
        let line = 1 + BASELINE.lines().position(|line| line.contains(from)).expect(from);
        assert_refused(Baseline::parse(&windows(&BASELINE.replacen(from, to, 1))), line, words);
    }
    assert_refused(Baseline::parse("{\"ranktrace_baseline\": 2,\n\"programs\": []}"), 2, "empty");
    assert_eq!(Baseline::parse("{\"schema\": 1}"), Err(ParseError::NoBaseline));
}

#[test]
fn a_newer_baseline_says_so_whatever_else_it_holds() {
    let newer = "{\"novelty\": [1], \"ranktrace_baseline\": 4}";
    assert_eq!(Baseline::parse(newer), Err(ParseError::Newer { found: 4, known: 3 }));
}

#[test]
fn a_baseline_from_before_the_first_release_is_refused() {
    assert_eq!(
        Baseline::parse(&BASELINE.replace("_baseline\": 3", "_baseline\": 1")),
        Err(ParseError::Older { found: 1 })
    );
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
    let numbers: Vec<_> = BASELINE.match_indices(": ").map(|(at, _)| at + 2).collect();
    let edits = (prop::sample::select(numbers), prop::sample::select(&["0", "1", "1e-300", "9e29", "4294967295"][..]));
    proptest!(quick(), |((at, number) in edits)| {
        let end = at + BASELINE[at..].find(|next: char| !next.is_ascii_digit() && next != '.').unwrap();
        if let Ok(baseline) = Baseline::parse(&[&BASELINE[..at], number, &BASELINE[end..]].concat()) {
            let outcome = check(&baseline, &gathered, &Rules::default());
            ranktrace_render::regression::check_text(&outcome, false);
            prop_assert!(outcome.programs[0].comparisons.iter().all(|one| one.limit.unwrap().is_finite()));
        }
    });
}
