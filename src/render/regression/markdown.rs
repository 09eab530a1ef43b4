//! A check's verdict for a pull request. Names stand only in code spans, where markup, links and mentions are inert,
//! and never in a table, whose cells a bar would split.

use ranktrace_regression::{CheckResult, ProgramResult, Remark, Verdict};

use super::remarks::remark_text;
use super::words;
use crate::lists::beyond;
use crate::terminal::fit;

/// Lets a bot find its own comment, and lets `check` recognise a file that it may replace.
const SIGNATURE: &str = "<!-- ranktrace check -->";
const MAX_FINDINGS: usize = 20;
/// GitHub refuses a comment of more than 65,536 characters.
const MAX_BYTES: usize = 60_000;

pub fn is_markdown(text: &str) -> bool {
    text.starts_with(SIGNATURE)
}

fn code(name: &str) -> String {
    let name = fit(name, 300);
    let fence = "`".repeat(1 + name.split(|character| character != '`').map(str::len).max().unwrap_or(0));
    let pad = if name.is_empty() || name.contains('`') { " " } else { "" };
    format!("{fence}{pad}{name}{pad}{fence}")
}

pub fn markdown(result: &CheckResult, strict: bool) -> String {
    let mut text = format!("{SIGNATURE}\n## ranktrace: {}\n", result.verdict);
    text.extend(words::advice(result, strict).map(|advice| format!("\n{advice}\n")));
    text += &remarks(&result.errors, &result.notes);
    for (shown, one) in result.programs.iter().enumerate() {
        let section = program(one);
        if text.len() + section.len() > MAX_BYTES {
            return text + &format!("\nMore programs ({}) are in the job's log.\n", result.programs.len() - shown);
        }
        text += &section;
    }
    text
}

fn remarks(errors: &[Remark], notes: &[Remark]) -> String {
    let errors = errors.iter().take(MAX_FINDINGS).map(remark_text).map(|error| format!("\n**Error:** {error}\n"));
    errors.chain(notes.iter().map(remark_text).map(|note| format!("\n> {note}\n"))).collect()
}

fn program(program: &ProgramResult) -> String {
    let mut text = format!("\n### {}: {}\n", words::heading(program, code), program.verdict);
    text += &remarks(&program.errors, &[]);
    let findings = words::findings(program);
    text += if findings.is_empty() { "" } else { "\n" };
    for finding in findings.iter().take(MAX_FINDINGS) {
        let (verdict, subject) = (finding.verdict, words::subject(finding, code));
        text += &format!("- **{verdict}**: {subject}, {}\n", words::movement(finding));
        text.extend(words::details(finding, program.baseline_runs, code).iter().map(|line| format!("  - {line}\n")));
    }
    text.extend(beyond(findings.len(), MAX_FINDINGS).map(|more| format!("- And {more} more; `--json` lists them.\n")));
    let rows = words::metric_rows(program);
    if !rows.is_empty() {
        let open = if program.verdict == Verdict::Pass { "" } else { " open" };
        text += &format!("\n<details{open}><summary>Figures</summary>\n\n| {} |\n", words::COLUMNS.join(" | "));
        text += "|---|--:|--:|--:|--:|---|\n";
        text.extend(rows.iter().map(|row| format!("| {} |\n", row.join(" | "))));
        text += "\n</details>\n";
    }
    text.extend(words::tally(program).map(|tally| format!("\n{tally}\n")));
    text + &remarks(&[], &program.notes)
}
