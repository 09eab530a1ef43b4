//! Histories whose changes are known, and files as users save them.

use std::time::{Duration, UNIX_EPOCH};

use ranktrace_regression::history::{self, History, Series, Stamp};
use ranktrace_regression::{Metric, Rules};
use ranktrace_render::regression::{history_json, history_page, history_text};
use serde_json::Value;

use super::job::*;

fn line(job: &Job) -> Value {
    let stamp = Stamp { commit: String::new(), date: UNIX_EPOCH, machine: "runner".into() };
    serde_json::from_str(&history::lines(&runs(std::slice::from_ref(job)), &stamp).unwrap()).unwrap()
}

/// Forty commits, whose work is `factor` times that of a run of 4 s. The noise is 2%, and one run in twenty is slow.
fn text(seed: u64, factor: impl Fn(u64) -> f64) -> String {
    let (first, mut random) = (line(&job().with(|job| job.work = vec![4000; 2])), fastrand::Rng::with_seed(seed));
    let commit = |at: u64| {
        let noise = 0.02 * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0) + if at % 20 == 7 { 0.25 } else { 0.0 };
        let mut line = first.clone();
        for key in ["/figures/run_seconds", "/figures/compute_seconds", "/seconds/solve"] {
            *line.pointer_mut(key).unwrap() = (4.0 * factor(at) * (1.0 + noise)).into();
        }
        line["commit"] = format!("c{at}").into();
        line["date"] = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(at * 3600)).to_string().into();
        format!("{line}\n")
    };
    (0..40).map(commit).collect()
}

fn series(text: &str) -> Vec<Series> {
    history::trends(&History::parse(text).unwrap(), &Rules::default())
}

/// Each change of the run time: whether it is a drift, and where it ends.
fn changes(text: &str) -> Vec<(bool, usize)> {
    let all = series(text);
    let trend = all[0].trends.iter().find(|trend| trend.metric == Metric::RunSeconds).unwrap();
    trend.changes.iter().map(|change| (change.is_drift, change.to)).collect()
}

fn with_steps(seed: u64) -> String {
    text(seed, |at| {
        if at < 13 {
            1.0
        } else if at < 31 {
            1.15
        } else {
            1.35
        }
    })
}

#[test]
fn steps_and_drifts_are_found_and_noise_is_not() {
    let right = |test: &dyn Fn(u64) -> bool| (0..20).filter(|&seed| test(seed)).count();
    assert_eq!(right(&|seed| changes(&text(seed, |_| 1.0)).is_empty()), 20);
    assert!(right(&|seed| changes(&with_steps(seed)) == [(false, 13), (false, 31)]) >= 19);

    assert!(right(&|seed| changes(&text(seed, |at| 1.01f64.powi(at as i32))) == [(true, 39)]) >= 19);
}

#[test]
fn a_change_names_its_commit_and_its_function() {
    let all = series(&with_steps(1));
    let json: Value = serde_json::from_str(&history_json(&all).unwrap()).unwrap();
    let first = &json["changes"][0];
    assert_eq!((&first["commit"], &first["causes"][0]["function"]), (&"c13".into(), &"solve".into()));
    assert!(first["after"].as_f64().unwrap() / first["before"].as_f64().unwrap() > 1.1);
    assert!(history_text(&all).contains("Worse:  Run time went from"), "{}", history_text(&all));
}

#[test]
fn a_commit_that_binds_itself_or_adds_calls_is_named_and_a_busy_one_is_not_judged() {
    let changed = |changes: &[(&str, f64)]| {
        let commit = |(at, text): (usize, &str)| {
            let mut line: Value = serde_json::from_str(text).unwrap();
            for &(key, value) in changes.iter().filter(|_| at >= 30) {
                let (table, key) = key.split_once('/').unwrap();
                line[table][key] = value.into();
            }
            format!("{line}\n")
        };
        history_text(&series(&text(1, |_| 1.0).lines().enumerate().map(commit).collect::<String>()))
    };
    let waiting =
        [("figures/run_seconds", 8.0), ("figures/preempted_seconds", 4.0), ("figures/spare_core_seconds", 8.0)];
    let busy = changed(&waiting);
    assert!(busy.contains("not judged for 10 commits") && !busy.contains("Worse"), "{busy}");
    let bound = changed(&[&waiting[..], &[("figures/binding_seconds", 4.0)]].concat());
    assert!(bound.contains("Worse:  Run time went from") && bound.contains(" at c30,"), "{bound}");
    let more = changed(&[("counts/MPI_Allreduce", 40.0)]);
    assert!(more.contains("Worse:  Calls went from") && more.contains("20 -> 40 in MPI_Allreduce"), "{more}");
}

#[test]
fn a_file_as_users_save_it_gives_the_same_result() {
    let clean = with_steps(1);
    let reversed: Vec<_> = clean.lines().rev().collect();
    // The keys of these lines are in the order of the alphabet, and not in ours.
    assert!(clean.starts_with("{\"bytes\""));
    for saved in [format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")), reversed.join("\n"), clean.repeat(2)] {
        assert_eq!(History::parse(&saved).unwrap().flaws, []);
        assert_eq!(history_text(&series(&saved)), history_text(&series(&clean)));
    }
}

#[test]
fn a_conflict_or_a_cut_line_is_named_and_costs_no_other_line() {
    let clean = with_steps(1);
    let mut lines: Vec<_> = clean.lines().collect();
    for (at, marker) in [(30, "<<<<<<< HEAD"), (35, "======="), (42, ">>>>>>> topic"), (43, &clean[..60])] {
        lines.insert(at, marker);
    }
    let history = History::parse(&lines.join("\n")).unwrap();
    let flaws: Vec<_> = history.flaws.iter().map(ToString::to_string).collect();
    assert!(flaws[0].starts_with("line 31: it is the marker of a merge conflict"), "{flaws:?}");
    assert!(flaws.len() == 4 && flaws[3].starts_with("line 44: it is cut short"), "{flaws:?}");
    assert_eq!(history.entries, History::parse(&clean).unwrap().entries);
    assert!(History::parse("name,value\n").is_err());
}

#[test]
fn names_stay_text_on_the_page() {
    let hostile =
        with_steps(1).replace("solve", "<img src=x>").replace("c13", "\\\"><b>").replace("runner", "</h2><i>");
    let page = history_page(&series(&hostile));
    assert!(page.contains("&lt;img src=x&gt;") && ["<img", "<b>", "<i>"].iter().all(|tag| !page.contains(tag)));
}
