//! The baseline file: JSON with a line for each metric and call path, in an order that does not depend on the runs'.
//!
//! Unknown keys are refused, so any new key or metric takes a new version. A version that a release wrote must stay
//! readable.

use serde::{Deserialize, Deserializer, Serialize};

use crate::error::ParseError;
use crate::gather::TraceRuns;
use crate::program::{Program, unique};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    ranktrace_baseline: u64,
    #[serde(deserialize_with = "some_programs")]
    pub programs: Vec<Program>,
}

fn some_programs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Program>, D::Error> {
    let name = |one: &Program| format!("{} with {} ranks", one.program, one.size().unwrap_or(0));
    let programs = Some(unique(from, name)?).filter(|programs| !programs.is_empty());
    programs.ok_or_else(|| serde::de::Error::custom("the list of programs is empty"))
}

impl Baseline {
    const VERSION: u64 = 3;
    /// It differs only in lacking keys.
    const OLDEST_VERSION: u64 = 2;

    /// Learns from the complete runs. The caller must look at the errors of the others.
    pub fn learn(trace: &TraceRuns) -> Self {
        let programs = trace.programs.iter().filter_map(|runs| Program::learn(&runs.complete));
        Self::of(programs.map(Program::abridged).collect())
    }

    pub(crate) fn of(programs: Vec<Program>) -> Self {
        Self { ranktrace_baseline: Self::VERSION, programs }
    }

    pub fn parse(text: &str) -> Result<Self, ParseError> {
        /// The one key that every version has.
        #[derive(Deserialize)]
        #[serde(expecting = "a baseline, which is a JSON object")]
        struct Head {
            ranktrace_baseline: Option<u64>,
        }

        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        if !text.contains("\"programs\"") && !text.contains("\"ranktrace_baseline\"") {
            return Err(ParseError::NoBaseline);
        }
        let refuse = |error: serde_json::Error| {
            let (line, cause) = (error.line(), error.to_string());
            let cause = cause.strip_suffix(&format!(" at line {line} column {}", error.column())).unwrap_or(&cause);
            let prefix = if error.is_data() { "" } else { "it is not valid JSON: " };
            ParseError::of_conflict(text).unwrap_or_else(|| ParseError::at(line, &format!("{prefix}{cause}")))
        };
        match serde_json::from_str::<Head>(text).map_err(refuse)?.ranktrace_baseline {
            Some(found) if found > Self::VERSION => Err(ParseError::Newer { found, known: Self::VERSION }),
            Some(found) if found < Self::OLDEST_VERSION => Err(ParseError::Older { found }),
            _ => serde_json::from_str(text).map_err(refuse),
        }
    }

    /// Whether this is a baseline, even a damaged one: a merge conflict is fixed by writing the file anew.
    pub fn resembles(text: &str) -> bool {
        let start = text.trim_start_matches(BYTE_ORDER_MARK).trim_start();
        (start.starts_with('{') || start.starts_with("<<<<<<<")) && text.contains("\"ranktrace_baseline\"")
    }

    /// Indents down to the entries of a program's tables, and keeps each of those on one line.
    pub fn to_json(&self) -> serde_json::Result<String> {
        const ENTRY_INDENT: usize = 8;
        let mut json = String::new();
        for line in serde_json::to_string_pretty(self)?.lines() {
            let text = line.trim_start();
            let indent = line.len() - text.len();
            if indent > ENTRY_INDENT || (indent == ENTRY_INDENT && text.starts_with(['}', ']'])) {
                // The line before is part of the same entry.
                json.pop();
                json.extend([if json.ends_with(',') { " " } else { "" }, text, "\n"]);
            } else {
                json.extend([line, "\n"]);
            }
        }
        Ok(json)
    }
}
