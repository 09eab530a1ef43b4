//! `ranktrace check`

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use ranktrace_regression::{Baseline, Rules, Verdict, check, gather};
use ranktrace_render::regression as render;

use crate::console::{self, Bar};
use crate::exit_status::{BAD_INPUT, FOUND_FAULT};
use crate::files::{self, Output};
use crate::selection::open_catalog;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or merged files. Every run in them is used
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The file that `ranktrace baseline` wrote
    #[arg(long, value_name = "FILE.json")]
    baseline: PathBuf,
    /// Thresholds, budgets, and what to ignore
    #[arg(long, value_name = "FILE.toml")]
    rules: Option<PathBuf>,
    /// Exit with 1 also if the verdict is inconclusive
    #[arg(long)]
    strict: bool,
    /// Print every comparison, as JSON
    #[arg(long)]
    json: bool,
    /// Also write the verdict as Markdown, for a pull request
    #[arg(long, value_name = "FILE.md")]
    markdown: Option<PathBuf>,
    /// Also write the verdict as JUnit XML
    #[arg(long, value_name = "FILE.xml")]
    junit: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { traces, baseline, rules, strict, json, markdown, junit } = arguments;
    if let Some((markdown, junit)) = markdown.as_ref().zip(junit.as_ref())
        && path::absolute(markdown)? == path::absolute(junit)?
    {
        bail!("{}: it is named for both --markdown and --junit", junit.display());
    }
    let inputs: Vec<_> = traces.iter().chain([baseline]).chain(rules).cloned().collect();
    let markdown =
        markdown.as_ref().map(|path| Output::claim(path, &inputs, "a check's Markdown", render::is_markdown));
    let junit = junit.as_ref().map(|path| Output::claim(path, &inputs, "a check's JUnit XML", render::is_junit));
    let (markdown, junit) = (markdown.transpose()?, junit.transpose()?);
    let baseline = files::read(baseline, "baseline", Baseline::parse)?;
    let rules = rules.as_ref().map(|path| files::read(path, "rules file", Rules::parse)).transpose()?;

    let result = check(&baseline, &gather(&open_catalog(traces)?, &Bar::new("Reading")), &rules.unwrap_or_default());
    files::print(&if *json { render::check_json(&result)? } else { render::check_text(&result, *strict) })?;
    if let Some(file) = markdown {
        file.write(render::markdown(&result, *strict).as_bytes())?;
    }
    if let Some(file) = junit {
        file.write(render::junit(&result, *strict)?.as_bytes())?;
    }
    if *json {
        // The JSON may go to a program, and a bare exit status would tell nobody why.
        let errors = result.programs.iter().flat_map(|program| &program.errors);
        console::warn_each(result.errors.iter().chain(errors).map(render::remark_text));
    }
    Ok(ExitCode::from(match result.verdict {
        Verdict::Error => BAD_INPUT,
        Verdict::Regressed => FOUND_FAULT,
        Verdict::Inconclusive if *strict => FOUND_FAULT,
        Verdict::Pass | Verdict::Improved | Verdict::Inconclusive => 0,
    }))
}
