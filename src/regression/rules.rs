//! The rules file: thresholds, budgets and what to ignore.

use ranktrace_model::Function;
use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use crate::calls::PathRow;
use crate::error::ParseError;
use crate::metric::Metric;
use crate::value::Amount;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub(crate) thresholds: Thresholds,
    pub(crate) noise: Noise,
    pub(crate) ignore: Ignore,
    budget: Vec<Spanned<Budget>>,
}

/// The changes that pass, however certain they are.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Thresholds {
    pub exact_counts: Percent,
    pub varying_counts: Percent,
    pub time: Percent,
    /// The growth of the slowest rank's work.
    pub imbalance: Percent,
    /// This and `lock_share` are shares of the run time.
    pub mpi_share: Percent,
    pub lock_share: Percent,
    pub instructions: Percent,
    pub memory: Percent,
    /// The growth of the bytes and the operations on files.
    pub files: Percent,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            exact_counts: Percent(0.0),
            varying_counts: Percent(0.1),
            time: Percent(0.05),
            imbalance: Percent(0.08),
            mpi_share: Percent(0.15),
            lock_share: Percent(0.05),
            instructions: Percent(0.03),
            memory: Percent(0.1),
            files: Percent(0.1),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Noise {
    /// The chance that noise alone fails a program's check, over all its comparisons.
    pub false_alarms: Chance,
    /// The standard deviation of a core's speed between runs. If `None`, it is estimated from the run time.
    pub core_speed: Option<Percent>,
}

impl Default for Noise {
    fn default() -> Self {
        Self { false_alarms: Chance(0.01), core_speed: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ignore {
    pub programs: Vec<Pattern>,
    pub functions: Vec<FunctionPattern>,
    pub paths: Vec<Pattern>,
    pub regions: Vec<Pattern>,
    #[serde(rename = "figures")]
    pub metrics: Vec<Metric>,
}

impl Ignore {
    pub fn has_program(&self, name: &str) -> bool {
        self.programs.iter().any(|pattern| pattern.matches(name))
    }

    pub fn has_region(&self, name: &str) -> bool {
        self.regions.iter().any(|pattern| pattern.matches(name))
    }

    pub fn has_frame(&self, name: &str) -> bool {
        self.paths.iter().any(|pattern| pattern.matches(name))
    }

    pub fn has_calls(&self, row: &PathRow) -> bool {
        self.functions.iter().any(|pattern| pattern.0.matches(row.function.name()))
            || self.paths.iter().any(|pattern| pattern.is_on(&row.path))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    #[serde(rename = "figure")]
    pub metric: Metric,
    pub program: Option<Pattern>,
    pub function: Option<FunctionPattern>,
    pub path: Option<Pattern>,
    pub region: Option<Pattern>,
    pub min: Option<Amount>,
    pub max: Option<Amount>,
}

impl Budget {
    fn flaw(&self) -> Option<&'static str> {
        let selects_calls = self.function.is_some() || self.path.is_some();
        let is_above_one = |bound: Option<Amount>| bound.is_some_and(|bound| bound.0 > 1.0);
        let is_share = self.metric.is_balance() || self.metric == Metric::MpiShare;
        Some(match (self.min, self.max) {
            (None, None) => "a budget needs `max` or `min`",
            (Some(min), Some(max)) if min.0 > max.0 => "this budget's `min` is above its `max`",
            (min, max) if is_share && (is_above_one(min) || is_above_one(max)) => {
                "this budget's figure lies between 0 and 1: write 0.9 for 90%"
            }
            _ if self.metric.is_of_part() && !self.metric.is_of_path() => "this figure can have no budget",
            _ if self.region.is_some() => match self.metric {
                Metric::Count | Metric::Seconds if !selects_calls => return None,
                _ => "with `region`, a budget's figure is \"count\" or \"seconds\", and it has no `function` or `path`",
            },
            _ if selects_calls && !self.metric.is_of_path() => {
                "with `function` or `path`, a budget's figure is \"count\", \"bytes\" or \"seconds\""
            }
            _ if !selects_calls && self.metric.is_of_path() => {
                "this budget's figure is one of calls, so it needs `function`, `path` or `region`; a run's time is \
                 \"run_seconds\""
            }
            _ => return None,
        })
    }
}

/// A share, where 1 is the whole. It is written with a percent sign, since 10 and 0.1 could both mean 10%.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Percent(pub f64);

impl TryFrom<toml::Value> for Percent {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let number = value.as_str().and_then(|text| text.trim().strip_suffix('%')?.trim_end().parse::<f64>().ok());
        let found = value.as_str().map_or_else(|| format!("a bare {}", value.type_str()), |text| format!("{text:?}"));
        let share = number.filter(|number| (0.0..1e9).contains(number)).map(|number| Self(number / 100.0));
        share.ok_or_else(|| format!("expected a percentage in quotes, such as \"12.5%\", found {found}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Percent")]
pub(crate) struct Chance(pub f64);

impl TryFrom<Percent> for Chance {
    type Error = &'static str;

    fn try_from(Percent(share): Percent) -> Result<Self, Self::Error> {
        (1e-6..=0.5).contains(&share).then_some(Self(share)).ok_or("expected a chance from \"0.0001%\" to \"50%\"")
    }
}

/// A whole name, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Pattern(WildMatch);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    pub fn is_on(&self, path: &[String]) -> bool {
        path.iter().any(|frame| self.matches(frame))
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }
}

/// A pattern that fits a traced function. A misspelt one would make a budget that always holds.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Pattern")]
pub(crate) struct FunctionPattern(pub Pattern);

impl TryFrom<Pattern> for FunctionPattern {
    type Error = String;

    fn try_from(pattern: Pattern) -> Result<Self, String> {
        let why = "fits no MPI or pthread function that is traced; the program's own functions are matched as paths";
        let fits = Function::LISTED.iter().any(|function| !function.is_io() && pattern.matches(function.name()));
        if fits { Ok(Self(pattern)) } else { Err(format!("{:?} {why}", pattern.text())) }
    }
}

impl Rules {
    pub(crate) fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budget.iter().map(Spanned::get_ref)
    }

    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let refuse = |offset: usize, cause: &str| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            ParseError::of_conflict(text).unwrap_or_else(|| ParseError::at(line, cause))
        };
        let rules: Self =
            toml::from_str(text).map_err(|error| refuse(error.span().map_or(0, |span| span.start), error.message()))?;
        match rules.budget.iter().find_map(|budget| Some((budget.span().start, budget.get_ref().flaw()?))) {
            Some((offset, flaw)) => Err(refuse(offset, flaw)),
            None => Ok(rules),
        }
    }
}
