//! A check's verdict and a new baseline's summary, for a terminal or a CI log.

use ranktrace_regression::{Baseline, CheckResult, ProgramResult, Remark};

use super::remarks::texts;
use super::words;
use crate::terminal::{fit, joined, paragraph, table};
use crate::units::{count, counted};

const MAX_FINDINGS: usize = 10;

/// [`paragraph`] does the escaping.
fn plain(name: &str) -> String {
    name.to_owned()
}

pub fn check_text(result: &CheckResult, strict: bool) -> String {
    let mut sections: Vec<_> = result.programs.iter().flat_map(program).collect();
    let mut end = remarks(&result.errors, &result.notes);
    let advice = words::advice(result, strict).unwrap_or_default();
    end.push(paragraph("", &format!("Verdict: {}. {advice}", words::verdict(result.verdict))));
    sections.push(end);
    joined(sections)
}

fn remarks(errors: &[Remark], notes: &[Remark]) -> Vec<String> {
    let (errors, notes) = (texts(errors), texts(notes));
    let mut lines: Vec<_> = errors.iter().take(MAX_FINDINGS).map(|error| paragraph("! ", error)).collect();
    lines.extend((errors.len() > MAX_FINDINGS).then(|| format!("! And {} more.", errors.len() - MAX_FINDINGS)));
    lines.extend(notes.iter().map(|note| paragraph("Note: ", note)));
    lines
}

fn program(program: &ProgramResult) -> [Vec<String>; 3] {
    let mark = format!("{}  ", words::verdict(program.verdict).to_uppercase());
    let mut head = vec![paragraph(&mark, &words::heading(program, |name| fit(name, 40)))];
    head.extend(remarks(&program.errors, &[]));

    let findings = words::findings(program);
    let mut lines = Vec::new();
    for (number, finding) in (1..).zip(findings.iter().take(MAX_FINDINGS)) {
        let (verdict, subject) = (words::verdict(finding.verdict), words::subject(finding, plain));
        lines.push(paragraph(&format!("{number:2}. "), &format!("{verdict}: {subject}, {}", words::movement(finding))));
        let details = words::details(finding, program.baseline_runs, plain);
        lines.extend(details.iter().map(|detail| paragraph("      ", detail)));
    }
    let more = findings.len().saturating_sub(MAX_FINDINGS);
    lines.extend((more > 0).then(|| format!("    And {} more; --json lists them.", count(more as u64))));

    let rows = words::metric_rows(program);
    let mut metrics = if rows.is_empty() { Vec::new() } else { table(&words::COLUMNS, &[0, 5], rows) };
    metrics.extend(words::tally(program).map(|tally| format!("  {tally}")));
    metrics.extend(remarks(&[], &program.notes));
    [head, lines, metrics]
}

/// A line for each program.
pub fn baseline_text(baseline: &Baseline) -> String {
    let lines = baseline.programs.iter().map(|program| {
        let (paths, exact) = program.paths();
        let learned = match program.runs.get() {
            1 => "; one run cannot show what varies, five can".to_owned(),
            _ => format!(", {} with exact counts", count(exact as u64)),
        };
        let (size, runs) = (words::size(program.ranks.map(Into::into)), counted(program.runs.get().into(), "run"));
        let name = fit(&program.program, 40);
        paragraph("  ", &format!("{name}, {size}: {runs}, {}{learned}", counted(paths as u64, "call path"))) + "\n"
    });
    lines.collect()
}
