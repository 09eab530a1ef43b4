//! The baseline file: JSON with a line for each figure and call path, in an order that does not depend on the runs'.
//!
//! Unknown keys are refused, so any new key or figure takes a new [`Baseline::VERSION`]. Older versions stay readable.

use std::io;
use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::ser::Formatter;

use super::Refused;
use super::gather::Gathered;
use super::program::{Program, unique};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    ranktrace_baseline: NonZeroU64,
    #[serde(deserialize_with = "some_programs")]
    pub programs: Vec<Program>,
}

fn some_programs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Program>, D::Error> {
    let programs = Some(unique(from)?).filter(|programs| !programs.is_empty());
    programs.ok_or_else(|| serde::de::Error::custom("the list of programs is empty"))
}

impl Baseline {
    /// The second adds `user_regions` and `startup_seconds`.
    pub const VERSION: u64 = 2;

    /// From the runs that are whole. The caller owes a look at the others.
    pub fn learn(gathered: &Gathered) -> Self {
        let programs = gathered.programs.iter().filter_map(|runs| Program::learn(&runs.whole));
        let ranktrace_baseline = NonZeroU64::MIN.saturating_add(Self::VERSION - 1);
        Self { ranktrace_baseline, programs: programs.map(Program::abridged).collect() }
    }

    pub fn parse(text: &str) -> Result<Self, Refused> {
        /// All that every version has.
        #[derive(Deserialize)]
        #[serde(expecting = "a baseline, which is a JSON object")]
        struct Head {
            ranktrace_baseline: Option<u64>,
        }

        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        if !text.contains("\"programs\"") && !text.contains("\"ranktrace_baseline\"") {
            return Err(Refused::NoBaseline);
        }
        let refuse = |error: serde_json::Error| {
            let (line, cause) = (error.line(), error.to_string());
            let cause = cause.strip_suffix(&format!(" at line {line} column {}", error.column())).unwrap_or(&cause);
            Refused::at(
                line,
                &if error.is_data() { cause.to_owned() } else { format!("it is not valid JSON: {cause}") },
            )
        };
        match serde_json::from_str::<Head>(text).map_err(refuse)?.ranktrace_baseline {
            Some(found) if found > Self::VERSION => Err(Refused::Newer { found }),
            _ => serde_json::from_str(text).map_err(refuse),
        }
    }

    /// Whether this is a baseline, if perhaps a damaged one: a merge conflict is mended by writing it anew.
    pub fn resembles(text: &str) -> bool {
        let start = text.trim_start_matches(BYTE_ORDER_MARK).trim_start();
        (start.starts_with('{') || start.starts_with("<<<<<<<")) && text.contains("\"ranktrace_baseline\"")
    }

    pub fn to_json(&self) -> io::Result<Vec<u8>> {
        let mut json = Vec::new();
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Lines::default()))?;
        json.push(b'\n');
        Ok(json)
    }
}

/// Indents down to the entries of a program's tables, and keeps each of those on one line.
#[derive(Default)]
struct Lines {
    depth: usize,
    has_entry: bool,
}

impl Lines {
    const DEEPEST: usize = 4;

    fn open(&mut self, out: &mut (impl io::Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        (self.depth, self.has_entry) = (self.depth + 1, false);
        out.write_all(bracket)
    }

    fn entry(&mut self, out: &mut (impl io::Write + ?Sized), first: bool) -> io::Result<()> {
        self.has_entry = true;
        match self.depth > Self::DEEPEST {
            true => out.write_all(if first { b"" } else { b", " }),
            false => write!(out, "{}\n{}", if first { "" } else { "," }, "  ".repeat(self.depth)),
        }
    }

    fn close(&mut self, out: &mut (impl io::Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if std::mem::replace(&mut self.has_entry, true) && self.depth < Self::DEEPEST {
            write!(out, "\n{}", "  ".repeat(self.depth))?;
        }
        out.write_all(bracket)
    }
}

impl Formatter for Lines {
    fn begin_array<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: io::Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.entry(out, first)
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: io::Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.entry(out, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
