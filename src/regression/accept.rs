//! Takes only a chosen part of a new baseline into an old one, so that no other change is accepted along with it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::baseline::Baseline;
use crate::metric::Metric;
use crate::program::Program;
use crate::rules::Pattern;

/// The figures of whole runs to accept, and the patterns for the functions, call paths and regions.
pub struct Acceptance {
    figures: Vec<Metric>,
    patterns: Vec<Pattern>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} is no figure of a whole run; the baseline lists those under \"figures\"")]
    NoFigure(String),
    #[error("{0:?} fits no function, call path or region, in the baseline or in these runs")]
    FitsNothing(String),
    #[error("the baseline has none of these programs with this number of ranks")]
    NoProgram,
}

/// Replaces the rows that are `chosen`, so that such a row may also come or go.
fn replace<T: Clone>(old: &mut Vec<T>, new: &[T], chosen: impl Fn(&T) -> bool) -> bool {
    let has_any = old.iter().chain(new).any(&chosen);
    old.retain(|row| !chosen(row));
    old.extend(new.iter().filter(|row| chosen(row)).cloned());
    has_any
}

fn replace_named<T: Clone>(old: &mut BTreeMap<String, T>, new: &BTreeMap<String, T>, pattern: &Pattern) -> bool {
    let mut rows = Vec::from_iter(std::mem::take(old));
    let has_any = replace(&mut rows, &Vec::from_iter(new.clone()), |(name, _)| pattern.matches(name));
    old.extend(rows);
    has_any
}

fn take(old: &mut Program, new: &Program, pattern: &Pattern) -> bool {
    let errors = old.errors.as_mut().zip(new.errors.as_ref());
    let fits = [
        replace(&mut old.calls, &new.calls, |row| pattern.matches(row.function.name()) || pattern.is_on(&row.path)),
        replace(&mut old.user_regions, &new.user_regions, |row| pattern.matches(&row.name)),
        replace(&mut old.openmp, &new.openmp, |row| pattern.matches(&row.name)),
        errors.is_some_and(|(old, new)| replace(old, new, |error| pattern.is_on(&error.path))),
        replace_named(&mut old.functions, &new.functions, pattern),
        replace_named(&mut old.hotspots, &new.hotspots, pattern),
    ];
    fits.contains(&true)
}

impl Acceptance {
    pub fn new(figures: &[String], patterns: &[String]) -> Result<Self, Refusal> {
        let figure = |name: &String| {
            let metric = serde_json::from_value::<Metric>(name.trim().into()).ok().filter(|it| !it.is_of_part());
            metric.ok_or_else(|| Refusal::NoFigure(name.clone()))
        };
        Ok(Self {
            figures: figures.iter().map(figure).try_collect()?,
            patterns: patterns.iter().cloned().map_into().collect(),
        })
    }

    pub fn apply(&self, mut old: Baseline, new: &Baseline) -> Result<Baseline, Refusal> {
        let (mut fits, mut has_program) = (vec![false; self.patterns.len()], false);
        for old in &mut old.programs {
            let Some(new) = new.programs.iter().find(|it| (&it.program, it.ranks) == (&old.program, old.ranks)) else {
                continue;
            };
            has_program = true;
            old.metrics.extend(self.figures.iter().filter_map(|metric| Some((*metric, *new.metrics.get(metric)?))));
            fits.iter_mut().zip(&self.patterns).for_each(|(fits, pattern)| *fits |= take(old, new, pattern));

            old.sort();
        }
        match fits.iter().position(|fits| !fits) {
            _ if !has_program => Err(Refusal::NoProgram),
            Some(at) => Err(Refusal::FitsNothing(self.patterns[at].text())),
            None => Ok(Baseline::of(old.programs)),
        }
    }
}
