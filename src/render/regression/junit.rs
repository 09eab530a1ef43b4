//! A check's verdict as JUnit XML: a suite for each program and a test for each comparison. Names hold no measured
//! values, so that a CI system can follow a test from commit to commit.

use itertools::{Itertools, chain};
use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};
use ranktrace_regression::{CheckResult, Comparison, ProgramResult, Remark, Verdict};

use super::remarks::texts;
use super::words;
use crate::terminal::escape;

const NAME: &str = "ranktrace check";

pub fn is_junit(text: &str) -> bool {
    text.starts_with("<?xml") && text.contains(&format!("<testsuites name=\"{NAME}\""))
}

/// The writer escapes markup. XML 1.0 has no way to write the two non-characters, nor most control characters.
fn harmless(name: &str) -> String {
    escape(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn junit(result: &CheckResult, strict: bool) -> Result<String, SerializeError> {
    let mut report = Report::new(NAME);
    if !result.errors.is_empty() {
        let mut suite = TestSuite::new("trace");
        suite.add_test_case(comparable("trace", Verdict::Error, &result.errors, strict));
        report.add_test_suite(suite);
    }
    report.add_test_suites(result.programs.iter().map(|program| suite(program, strict)));
    report.to_string()
}

fn suite(program: &ProgramResult, strict: bool) -> TestSuite {
    let name = format!("{}, {}", harmless(&program.program), words::size(program.ranks));
    let mut suite = TestSuite::new(&name);
    suite.add_test_case(match program.verdict {
        Verdict::Error => comparable(&name, Verdict::Error, &program.errors, strict),
        _ if program.baseline_runs == 0 => comparable(&name, Verdict::Inconclusive, &program.notes, strict),
        _ => comparable(&name, Verdict::Pass, &[], strict),
    });
    // Two budgets may have one name, and GitLab keeps only the first test of a name.
    let by_name = program.comparisons.iter().map(|one| (test_name(one), one)).sorted_by(|a, b| a.0.cmp(&b.0));
    for (test, twins) in &by_name.chunk_by(|(test, _)| test.clone()) {
        for (number, (_, comparison)) in (1..).zip(twins) {
            let test = if number == 1 { test.clone() } else { format!("{test} ({number})") };
            let message = format!("{}: {}", comparison.verdict, words::movement(comparison));
            let details = words::details(comparison, program.baseline_runs, harmless);
            suite.add_test_case(case(&name, test, comparison.verdict, &message, &details, strict));
        }
    }
    if !program.notes.is_empty() {
        suite.set_system_out(texts(&program.notes).join("\n"));
    }
    suite
}

fn test_name(comparison: &Comparison) -> String {
    let frames = comparison.path.iter().flatten().map(|frame| format!(" < {}", harmless(frame)));
    words::subject(comparison, harmless) + &frames.collect::<String>()
}

fn comparable(class: &str, verdict: Verdict, why: &[Remark], strict: bool) -> TestCase {
    case(class, "the runs can be compared with the baseline".into(), verdict, &texts(why).join(" "), &[], strict)
}

fn case(class: &str, name: String, verdict: Verdict, message: &str, details: &[String], strict: bool) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass | Verdict::Improved => TestCaseStatus::success(),
        Verdict::Inconclusive if !strict => TestCaseStatus::skipped(),
        Verdict::Inconclusive | Verdict::Regressed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    // Some systems show the message, and others only the text.
    status.set_message(message).set_description(chain([message], details.iter().map(|line| &**line)).join("\n"));
    let mut case = TestCase::new(name, status);
    case.set_classname(class);
    case
}
