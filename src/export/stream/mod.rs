//! A run as exports want it: a [`Sheet`] for each process, and then a stream of named [`Piece`]s.
//!
//! Names are known only at a file's end, so a [`Share`] of the ranks is read twice: once for its sheets, and once for
//! its pieces. [`Exporter::apart`] reads no other rank's file, which lets shares be exported on different machines.

mod cutter;
mod pieces;

use std::convert::Infallible;
use std::io;

use itertools::Itertools;
use ranktrace_analysis::Observer;
use ranktrace_analysis::profile::Account;
use ranktrace_analysis::report::CallRow;
use ranktrace_analysis::usage::{CounterRow, UsageTables};
use ranktrace_analysis::warning::Warning;
use ranktrace_model::{Note, Site};
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::matching::{Cancelled, MAX_ENVELOPES, Matcher, Numbering};
use ranktrace_trace::regions::Regions;
use ranktrace_trace::{ClockError, Focus, Item, Participant, Progress, Run, Source};
use rustc_hash::{FxHashMap, FxHashSet};

use cutter::Cutter;

pub use pieces::{Moment, Piece, Reading, Span, Timed};

/// How many ranks of one file are exported in one reading of it. Each has its own open files and buffers.
const RANKS_AT_ONCE: usize = 32;

/// What a process's trace says as a whole.
pub struct Sheet {
    /// Its place in its share.
    pub index: usize,
    pub who: Participant,
    /// The lowest rank that reads the same clock.
    pub clock: u32,
    /// Against the first clock. `None` if nothing bounds it.
    pub clock_error_ns: Option<u64>,
    /// How much of its life the timeline covers.
    pub timeline_share: f64,
    /// The paths go with the sites.
    pub sites: Vec<Site>,
    pub paths: Vec<CallPath>,
    /// These two are its rows of the report.
    pub calls: Vec<CallRow>,
    pub counters: Vec<CounterRow>,
    /// Of the counts that come with each call, if any do.
    pub call_counters: Vec<String>,
}

/// Hears the pieces, each with its process's sheet.
pub type Listener<'a> = &'a mut dyn FnMut(&Sheet, Piece) -> io::Result<()>;

pub struct Exporter<'a> {
    run: &'a Run,
    source: &'a dyn Source,
    focus: &'a Focus,
    progress: &'a dyn Progress,
    symbols: Symbols,
    regions: Regions<'a>,
    /// For each clock, the lowest rank that reads it.
    first_ranks: FxHashMap<u32, u32>,
    /// As in [`ClockError::bound`].
    backwards_ns: u64,
    warnings: Vec<Warning>,
    /// The ranks whose timelines have holes, and those with more envelopes than can be counted.
    incomplete: Vec<u32>,
    uncounted: Vec<u32>,
}

/// Some ranks, with their children.
pub struct Share {
    pub sheets: Vec<Sheet>,
    /// For each sheet, its process among all the run's.
    processes: Vec<usize>,
    cancelled: Cancelled,
}

impl<'a> Exporter<'a> {
    /// `source` is the run's, with this focus.
    pub fn new(run: &'a Run, source: &'a dyn Source, focus: &'a Focus, progress: &'a dyn Progress) -> Self {
        let first_ranks = source.processes().iter().rev().map(|who| (who.clock, who.rank)).collect();
        let mut backwards_ns = 0;
        if source.processes().iter().any(|who| who.clock_error == ClockError::Unstated) {
            let mut matcher = Matcher::new(source, &FxHashSet::default(), focus, ());
            source.read(None, progress, &mut |_| {}, &mut |steps| {
                steps.iter().for_each(|step| matcher.step(step));
                true
            });
            backwards_ns = matcher.finish().0.backwards_ns;
        }
        let (symbols, warnings, incomplete, uncounted) = Default::default();
        Self {
            run,
            source,
            focus,
            progress,
            symbols,
            regions: Regions::new(source),
            first_ranks,
            backwards_ns,
            warnings,
            incomplete,
            uncounted,
        }
    }

    /// The length of the whole run.
    pub fn seconds(&self) -> f64 {
        self.source.processes().iter().map(|who| who.ended_ns).max().unwrap_or(0) as f64 / 1e9
    }

    /// The run's time 0, in nanoseconds since 1970. MPE's files hold no date.
    pub fn origin_ns(&self) -> i64 {
        if self.run.is_mpe() { 0 } else { self.run.started_ns }
    }

    fn rank_of(&self, process: usize) -> u32 {
        self.source.processes()[process].rank
    }

    /// The processes in focus, by rank.
    pub fn processes(&self) -> Vec<usize> {
        let chosen = (0..self.source.processes().len()).filter(|&process| self.focus.has_rank(self.rank_of(process)));
        chosen.sorted_by_key(|&process| self.rank_of(process)).collect()
    }

    /// The ranks in focus that have a trace, in order.
    pub fn ranks(&self) -> Vec<u32> {
        self.processes().into_iter().map(|process| self.rank_of(process)).dedup().collect()
    }

    /// The processes in focus, in batches of whole ranks: one rank each, unless ranks share a file.
    pub fn batches(&self) -> Vec<Vec<usize>> {
        let processes = self.processes();
        let file = |ranks: &[usize]| self.run.members.get(ranks[0]).map(|member| member.file);
        let ranks = processes.chunk_by(|&a, &b| self.rank_of(a) == self.rank_of(b)).collect_vec();
        let files = ranks.chunk_by(|a, b| file(a) == file(b));
        files.flat_map(|ranks| ranks.chunks(RANKS_AT_ONCE)).map(<[_]>::concat).collect()
    }

    /// Reads the sheets of these processes.
    pub fn share(&mut self, processes: Vec<usize>) -> Share {
        let (all, has_mpi) = (self.source.processes(), self.source.world_size().is_some());
        let mut accounts: FxHashMap<_, _> =
            processes.iter().map(|&at| (at, Account::new(&all[at], has_mpi, self.focus))).collect();
        let mut cancelled = Cancelled::default();
        let Ok(defects) = self.source.walk(Some(&processes), self.progress, |step| {
            accounts.entry(step.process).and_modify(|account| account.count(step));
            self.regions.define(step);
            if let Item::Note(note) = &step.item
                && let Note::Unsent { request, site, .. } = **note
            {
                cancelled.insert((all[step.process].rank, request, site));
            }
            Ok::<_, Infallible>(())
        });
        let news =
            Warning::of_defects(&defects).into_iter().filter(|warning| !self.warnings.contains(warning)).collect_vec();
        self.warnings.extend(news);
        self.regions.read_ahead();
        let accounts = processes.iter().filter_map(|&process| Some((process, accounts.remove(&process)?)));
        let sheets =
            accounts.enumerate().map(|(index, (process, account))| self.sheet(index, process, account)).collect();
        Share { sheets, processes, cancelled }
    }

    fn sheet(&mut self, index: usize, process: usize, mut account: Account) -> Sheet {
        account.names = self.regions.take_names(process);
        let (who, paths) = (account.who, self.symbols.paths(&account.sites, &account.stacks));
        let mut usage = UsageTables::default();
        // Counts are sums over the whole run, so they say nothing of a range.
        if !self.focus.limits_time() {
            usage.add(&account.usage_input(&paths), &mut self.symbols);
        }
        let (covered, elapsed) = (account.covered_ns(), account.elapsed_ns());
        if covered < elapsed || !account.excluded.is_empty() {
            self.incomplete.push(who.rank);
        }
        let counted = account.usage.iter().flat_map(|usage| &usage.counters).filter(|one| one.refusal.is_none());
        // A host that sees only its own files takes its clock for the first.
        let has_first = self.first_ranks.len() > 1 || self.first_ranks.get(&0) == Some(&0);
        Sheet {
            index,
            who: Participant { ended_ns: account.end_ns, ..who.clone() },
            clock: self.first_ranks[&who.clock],
            clock_error_ns: who
                .clock_error
                .bound(self.backwards_ns)
                .filter(|_| has_first || who.clock_error == ClockError::Unstated),
            timeline_share: if elapsed == 0 { 1.0 } else { covered as f64 / elapsed as f64 },
            calls: account.call_rows(&paths),
            counters: usage.counters,
            call_counters: counted.take(4).map(|counter| counter.name.clone()).collect(),
            sites: account.sites,
            paths,
        }
    }

    /// Hands out the last share's pieces, with each message as two numbered [ends](Piece::End).
    pub fn apart(&mut self, share: &Share, listener: Listener) -> io::Result<()> {
        let ends = Matcher::numbering(self.source, &share.processes, Numbering::new(&share.cancelled));
        let mut cutter = Cutter::new(&share.sheets, &share.processes, self.focus, Some(ends), listener);
        self.source.walk(Some(&share.processes), self.progress, |step| {
            cutter.step(step);
            self.regions.step(step, |annotation| cutter.annotation(step.process, step.thread, annotation));
            cutter.check()
        })?;
        share.processes.iter().for_each(|&process| drop(self.regions.take_names(process)));
        if cutter.finish()? {
            self.uncounted.extend(share.sheets.iter().map(|sheet| sheet.who.rank));
        }
        Ok(())
    }

    /// Reads all ranks, and hands out a share's pieces with its matched messages, its waits and the critical path.
    pub fn together(&mut self, share: &Share, listener: Listener) -> io::Result<()> {
        let mut cutter = Cutter::new(&share.sheets, &share.processes, self.focus, None, listener);
        let report =
            ranktrace_analysis::profile::report(self.run, self.source, self.focus, self.progress, Some(&mut cutter));
        // They say all that ours do, and more.
        (self.warnings, self.incomplete, self.symbols) = (report.run.warnings, Vec::new(), Symbols::default());
        cutter.finish().map(drop)
    }

    /// What qualifies the export.
    pub fn warnings(mut self) -> Vec<Warning> {
        if !self.incomplete.is_empty() {
            self.warnings.push(Warning::PartialExport(self.incomplete));
        }
        if !self.uncounted.is_empty() {
            self.warnings.push(Warning::UnnumberedMessages { ranks: self.uncounted, limit: MAX_ENVELOPES });
        }
        self.warnings.extend(self.symbols.unresolved().map(Warning::Symbols));
        self.warnings
    }
}
