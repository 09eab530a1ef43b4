//! The flags and the outputs that `check` and `compare` share.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use ranktrace_regression::{CheckResult, Rules, Verdict};
use ranktrace_render::regression as render;

use crate::console;
use crate::exit_status::{BAD_INPUT, FOUND_FAULT};
use crate::files::{self, Output};

#[derive(clap::Args)]
pub struct Judging {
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

pub struct Judge<'a> {
    flags: &'a Judging,
    pub rules: Rules,
    markdown: Option<Output<'a>>,
    junit: Option<Output<'a>>,
}

pub fn read_rules(path: Option<&PathBuf>) -> Result<Rules> {
    path.map_or_else(|| Ok(Rules::default()), |path| files::read(path, "rules file", Rules::parse))
}

impl Judging {
    /// Removes the files of an earlier verdict, so that they cannot be taken for this one's if it fails.
    pub fn begin(&self, inputs: impl Iterator<Item = PathBuf>) -> Result<Judge<'_>> {
        let Self { rules, markdown, junit, .. } = self;
        if let Some((markdown, junit)) = markdown.as_ref().zip(junit.as_ref())
            && path::absolute(markdown)? == path::absolute(junit)?
        {
            bail!("{}: it is named for both --markdown and --junit", junit.display());
        }
        let inputs: Vec<_> = inputs.chain(rules.clone()).collect();
        let claim = |path, what, is_ours| Output::claim(path, &inputs, what, is_ours).and_then(Output::emptied);
        let markdown = markdown.as_ref().map(|path| claim(path, "a check's Markdown", render::is_markdown));
        let junit = junit.as_ref().map(|path| claim(path, "a check's JUnit XML", render::is_junit));
        Ok(Judge {
            flags: self,
            markdown: markdown.transpose()?,
            junit: junit.transpose()?,
            rules: read_rules(rules.as_ref())?,
        })
    }
}

impl Judge<'_> {
    pub fn publish(self, result: &CheckResult) -> Result<ExitCode> {
        let &Judging { strict, json, .. } = self.flags;
        files::print(&if json { render::check_json(result)? } else { render::check_text(result, strict) })?;
        if let Some(file) = self.markdown {
            file.write(render::markdown(result, strict).as_bytes())?;
        }
        if let Some(file) = self.junit {
            file.write(render::junit(result, strict)?.as_bytes())?;
        }
        if json {
            // The JSON may go to a program, and a bare exit status would tell nobody why.
            let errors = result.programs.iter().flat_map(|program| &program.errors);
            console::warn_each(result.errors.iter().chain(errors).map(render::remark_text));
        }
        Ok(ExitCode::from(match result.verdict {
            Verdict::Error => BAD_INPUT,
            Verdict::Regressed => FOUND_FAULT,
            Verdict::Inconclusive if strict => FOUND_FAULT,
            Verdict::Pass | Verdict::Improved | Verdict::Inconclusive => 0,
        }))
    }
}
