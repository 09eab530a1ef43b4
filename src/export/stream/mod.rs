//! A run as exports want it: a [`Sheet`] for each process, and then a stream of named [`Piece`]s.
//!
//! Names are known only at a file's end, so a [`Share`] of the ranks is read twice: once for its sheets, and once for
//! its pieces. [`Exporter::apart`] reads no other rank's file, which lets shares be exported on different machines.

mod cutter;
mod pieces;

use std::convert::Infallible;
use std::io;

use itertools::Itertools;
use ranktrace_analysis::profile::Account;
use ranktrace_analysis::report::CallRow;
use ranktrace_analysis::usage::{CounterRow, UsageTables};
use ranktrace_analysis::warning::Warning;
use ranktrace_analysis::{Observer, Report};
use ranktrace_formats::plain::Item;
use ranktrace_model::{Event, Note, RequestId, Site, SiteId};
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::calls::Participant;
use ranktrace_trace::matching::ends::MAX_ENVELOPES;
use ranktrace_trace::regions::Marks;
use ranktrace_trace::{Focus, Progress, Run, timeline};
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
    /// The paths go with the sites. Both are empty in MPE's files.
    pub sites: Vec<Site>,
    pub paths: Vec<CallPath>,
    /// These two are its rows of the report.
    pub calls: Vec<CallRow>,
    pub counters: Vec<CounterRow>,
    /// Of the counts that come with each call, if any do.
    pub call_counters: Vec<String>,
    cancelled: FxHashSet<(RequestId, SiteId)>,
}

/// Hears the pieces, each with its process's sheet.
pub type Listener<'a> = &'a mut dyn FnMut(&Sheet, Piece) -> io::Result<()>;

pub struct Exporter<'a> {
    run: &'a Run,
    focus: &'a Focus,
    progress: &'a dyn Progress,
    symbols: Symbols,
    /// With the labels of the last share.
    marks: Marks,
    /// For each clock, the lowest rank that reads it.
    first_ranks: FxHashMap<u32, u32>,
    /// Of MPE's files, which are always read together: the report, and the processes.
    mpe: Option<(Report, Vec<Participant>)>,
    warnings: Vec<Warning>,
    /// The ranks whose timelines have holes, and those with more envelopes than can be counted.
    incomplete: Vec<u32>,
    uncounted: Vec<u32>,
}

/// Some ranks, with their children.
pub struct Share {
    pub sheets: Vec<Sheet>,
    /// The members that the sheets are of. All of MPE's files.
    run: Run,
    /// For each sheet, its process among all the run's.
    processes: Vec<usize>,
}

struct Processes(Vec<Participant>);

impl Observer for Processes {
    fn processes(&mut self, processes: &[Participant]) {
        self.0 = processes.to_vec();
    }
}

impl<'a> Exporter<'a> {
    /// The run's clocks are taken as they are: the caller may have [aligned](Run::aligned) them.
    pub fn new(run: &'a Run, focus: &'a Focus, progress: &'a dyn Progress) -> Self {
        let mut processes = Processes(Vec::new());
        let mpe = run.is_mpe().then(|| (Report::of_part(run, focus, progress, &mut processes), processes.0));
        let warnings = mpe.iter().flat_map(|(report, _)| report.run.warnings.clone()).collect();
        let first_ranks = run.members.iter().rev().map(|member| (member.clock, member.rank)).collect();
        let (symbols, marks, incomplete, uncounted) = Default::default();
        Self { run, focus, progress, symbols, marks, first_ranks, mpe, warnings, incomplete, uncounted }
    }

    /// The length of the whole run.
    pub fn seconds(&self) -> f64 {
        let ours = || self.run.ended_ns.abs_diff(self.run.started_ns) as f64 / 1e9;
        self.mpe.as_ref().map_or_else(ours, |(report, _)| report.run.seconds)
    }

    /// The run's time 0, in nanoseconds since 1970. MPE's files hold no date.
    pub fn origin_ns(&self) -> i64 {
        if self.run.is_mpe() { 0 } else { self.run.started_ns }
    }

    fn rank_of(&self, process: usize) -> u32 {
        self.mpe.as_ref().map_or_else(|| self.run.members[process].rank, |(_, processes)| processes[process].rank)
    }

    /// The processes in focus, by rank.
    pub fn processes(&self) -> Vec<usize> {
        let count = self.mpe.as_ref().map_or(self.run.members.len(), |(_, processes)| processes.len());
        let chosen = (0..count).filter(|&process| self.focus.has_rank(self.rank_of(process)));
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
        if let Some((report, all)) = &self.mpe {
            let sheets = processes.iter().enumerate().map(|(index, &process)| mpe_sheet(index, &all[process], report));
            return Share { sheets: sheets.collect(), run: self.run.clone(), processes };
        }
        let run = self.run.only(processes.iter().map(|&process| &self.run.members[process]));
        let has_mpi = self.run.world_size().is_some();
        let mut accounts = run.members.iter().map(|member| Account::new(member, has_mpi, self.focus)).collect_vec();
        let mut cancelled = vec![FxHashSet::default(); accounts.len()];
        self.marks.forget_labels();
        let Ok(faults) = timeline::walk(&run, self.progress, |step| {
            accounts[step.process].count(step);
            if let Item::Note(_, note) = &step.item {
                self.marks.note(step.process, note);
                if let Note::Unsent { request, site, .. } = **note {
                    cancelled[step.process].insert((request, site));
                }
            }
            Ok::<_, Infallible>(())
        });
        self.warnings.extend(faults.iter().map(Warning::from));
        self.marks.complete(self.run);
        let sheets = accounts.into_iter().zip(cancelled).enumerate();
        let sheets = sheets.map(|(index, (account, cancelled))| self.sheet(index, account, cancelled)).collect();
        Share { sheets, run, processes }
    }

    fn sheet(&mut self, index: usize, mut account: Account, cancelled: FxHashSet<(RequestId, SiteId)>) -> Sheet {
        account.names = self.marks.names(index);
        let (member, paths) = (account.member, self.symbols.paths(&account.sites, &account.modules));
        let mut usage = UsageTables::default();
        // Counts are sums over the whole run, so they say nothing of a range.
        if !self.focus.limits_time() {
            usage.add(&account.usage_input(&paths), &mut self.symbols);
        }
        let (covered, elapsed) = (account.covered_ns(), account.elapsed_ns());
        if covered < elapsed || !account.excluded.is_empty() {
            self.incomplete.push(member.rank);
        }
        let counted = account.usage.iter().flat_map(|usage| &usage.counters).filter(|one| one.refusal.is_none());
        // A host that sees only its own files takes its clock for the first.
        let has_first = self.first_ranks.len() > 1 || self.first_ranks.get(&0) == Some(&0);
        Sheet {
            index,
            who: Participant { ended_ns: account.end_ns, ..member.participant() },
            clock: self.first_ranks[&member.clock],
            clock_error_ns: member.alignment.error_ns.filter(|_| has_first),
            timeline_share: if elapsed == 0 { 1.0 } else { covered as f64 / elapsed as f64 },
            calls: account.call_rows(&paths),
            counters: usage.counters,
            call_counters: counted.take(4).map(|counter| counter.name.clone()).collect(),
            sites: account.sites,
            paths,
            cancelled,
        }
    }

    /// Hands out the last share's pieces, with each message as two numbered [ends](Piece::End).
    pub fn apart(&mut self, share: &Share, listener: Listener) -> io::Result<()> {
        let mut cutter;
        if share.run.is_mpe() {
            cutter = Cutter::new(&share.sheets, share.processes.iter().copied(), self.focus, true, listener);
            ranktrace_analysis::mpe::report(&share.run, self.focus, self.progress, Some(&mut cutter));
        } else {
            cutter = Cutter::new(&share.sheets, 0..share.sheets.len(), self.focus, true, listener);
            timeline::walk(&share.run, self.progress, |step| {
                cutter.step(step);
                if let Item::Event(ns, Event::Mark(mark)) = &step.item {
                    self.marks.tell(self.run, step, *ns, mark, |mark| cutter.mark(mark));
                }
                cutter.check()
            })?;
        }
        if cutter.finish()? {
            self.uncounted.extend(share.sheets.iter().map(|sheet| sheet.who.rank));
        }
        Ok(())
    }

    /// Reads all ranks, and hands out a share's pieces with its matched messages, its waits and the critical path.
    pub fn together(&mut self, share: &Share, listener: Listener) -> io::Result<()> {
        let mut cutter = Cutter::new(&share.sheets, share.processes.iter().copied(), self.focus, false, listener);
        let read =
            if self.run.is_mpe() { ranktrace_analysis::mpe::report } else { ranktrace_analysis::profile::report };
        let report = read(self.run, self.focus, self.progress, Some(&mut cutter));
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

fn mpe_sheet(index: usize, who: &Participant, report: &Report) -> Sheet {
    let calls = &report.calls[report.calls.partition_point(|row| row.rank < who.rank)..];
    let (sites, paths, counters, call_counters, cancelled) = Default::default();
    Sheet {
        index,
        who: who.clone(),
        clock: who.rank,
        // The report's figure is for two clocks.
        clock_error_ns: report.run.clock_error_seconds.map(|seconds| ((seconds * 1e9).round() as u64).div_ceil(2)),
        timeline_share: 1.0,
        calls: calls.iter().take_while(|row| row.rank == who.rank).cloned().collect(),
        sites,
        paths,
        counters,
        call_counters,
        cancelled,
    }
}
