//! Reads all the runs of some traces, for the commands that take them as repeats.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ranktrace_regression::{Remark, TraceRuns, gather};
use ranktrace_render::regression::{mixture_text, remark_text};

use crate::console::{self, Bar};
use crate::selection::open_catalog;

/// While a trace directory has this file, the last `ranktrace run` into it has added no trace.
pub const EMPTY_RUN: &str = "latest-run-recorded-nothing";

pub fn read(traces: &[PathBuf]) -> Result<TraceRuns> {
    let mut runs = gather(&open_catalog(traces)?, &Bar::new("Reading"));
    runs.errors.extend(traces.iter().any(|trace| trace.join(EMPTY_RUN).exists()).then_some(Remark::LatestRunEmpty));
    Ok(runs)
}

/// As [`read`], but refuses runs that are not whole or are no repeats. `outcome` is a sentence on what follows from
/// that.
pub fn read_whole(traces: &[PathBuf], outcome: &str) -> Result<TraceRuns> {
    let (trace, place) = (read(traces)?, traces[0].display());
    if let Some((program, error)) = trace.first_error() {
        let program = program.map(|name| format!("{name}: ")).unwrap_or_default();
        bail!("{place}: {program}{} Only whole runs are taken. {outcome}", remark_text(error));
    }
    let mixtures: Vec<_> = trace.programs.iter().filter_map(|runs| Some((&runs.program, runs.mixture()?))).collect();
    if let Some((program, mixture)) = mixtures.iter().find(|(_, mixture)| mixture.is_certain()) {
        bail!("{place}: {program}: {} {outcome}", mixture_text(mixture));
    }
    trace.notes.iter().map(remark_text).for_each(console::say);
    let notes = trace.programs.iter().flat_map(|runs| runs.notes.iter().map(|note| (&runs.program, remark_text(note))));
    let mixtures = mixtures.iter().map(|(program, mixture)| (*program, mixture_text(mixture)));
    console::warn_each(mixtures.chain(notes).map(|(program, text)| format!("{program}: {text}")));
    Ok(trace)
}
