//! Reads our own files: the events and notes of all of a run's processes, in the order of the run's clock.
//!
//! A file that cannot be read to its end says so with [`CUT`](crate::CUT). A file written from this stream reads back
//! as the same stream.

mod decoder;
mod file_steps;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::thread;

use crate::file::{Progress, TraceFile};
use crate::loser_tree::LoserTree;
use crate::packed::Plan;
use crate::pipeline::{self, Feed, Producer};
use crate::run::Run;
use crate::step::{Defects, FirstStage, LastStage, Step};
use decoder::{FileDecoder, ProcessDecoder};
use file_steps::FileSteps;

/// A batch ends when it has `BATCH_STEPS` steps, or when `BATCH_BYTES` were read for it, since notes may be large.
const BATCH_STEPS: usize = 4096;
const BATCH_BYTES: u64 = 128 << 10;
/// A smaller run is not worth a second thread.
const PARALLEL_BYTES: u64 = 256 << 10;
/// More threads than this would decode faster than the analysis can follow.
const MAX_DECODERS: usize = 8;

/// Does for a run of ours what [`Source::read`](crate::Source::read) says.
pub(crate) fn read(
    run: &Run,
    (plan, cores): (&Plan, usize),
    chosen: Option<&[usize]>,
    progress: &dyn Progress,
    first: FirstStage,
    visit: LastStage,
) -> Defects {
    let mut rows = BTreeMap::<usize, Vec<ProcessDecoder>>::new();
    for process in chosen.map_or_else(|| (0..run.members.len()).collect(), <[_]>::to_vec) {
        let member = &run.members[process];
        rows.entry(member.file).or_default().push(ProcessDecoder::new(process, member));
    }
    let mut files: Vec<_> = rows.into_iter().map(|(file, rows)| (&run.files[file], rows)).collect();
    let bytes = files.iter().map(|(file, _)| file.bytes).sum();
    progress.start(bytes);
    let (among, cores) = (files.len(), if bytes >= PARALLEL_BYTES { cores } else { 1 });
    // Each of the two stages has a core, and the others decode.
    let groups = cores.saturating_sub(2).min(among).clamp(1, MAX_DECODERS);
    let mut mergers = Vec::new();
    for left in (1..=groups).rev() {
        mergers.push(Merger::new(files.drain(..files.len() / left).collect(), among, plan, progress));
    }
    let mut pass = |fill: &mut (dyn FnMut(&mut Vec<Step>) + Send)| {
        let mut fill = |batch: &mut Vec<Step>| {
            fill(batch);
            first(batch);
        };
        pipeline::run(cores > 1, &mut fill, visit);
    };
    match &mut mergers[..] {
        [merger] => pass(&mut |batch| merger.fill(batch)),
        mergers => merge_in_parallel(mergers, pass),
    }
    let faults = mergers.into_iter().flat_map(|merger| merger.files).flat_map(|file| file.faults);
    Defects { faults: faults.collect(), ..Defects::default() }
}

/// Gives each merger a thread, and hands `pass` what fills a batch with the steps of them all.
fn merge_in_parallel(mergers: &mut [Merger], pass: impl FnOnce(&mut (dyn FnMut(&mut Vec<Step>) + Send))) {
    let producers: Vec<Producer<Step>> =
        mergers.iter_mut().map(|merger| Mutex::new(Box::new(|batch: &mut _| merger.fill(batch)) as _)).collect();
    thread::scope(|scope| {
        let feeds: Vec<_> = producers.iter().map(|producer| Feed::start(scope, producer, true)).collect();
        let mut ready: Vec<VecDeque<_>> =
            feeds.iter().map(|feed| feed.next(Vec::new()).unwrap_or_default().into()).collect();
        let mut heads =
            LoserTree::new(&ready.iter().enumerate().map(|(at, steps)| head(steps, at)).collect::<Vec<_>>());
        pass(&mut move |batch| {
            while let Some(first) = heads.least().filter(|&head| head != NO_STEP && batch.len() < BATCH_STEPS) {
                let at = first as u32 as usize;
                batch.extend(ready[at].pop_front());
                let is_spent = ready[at].is_empty();
                if is_spent {
                    ready[at] = feeds[at].next(std::mem::take(&mut ready[at]).into()).unwrap_or_default().into();
                }
                heads.replace_least(at, head(&ready[at], at));
                // That bounds the memory which a batch's notes take.
                if is_spent {
                    return;
                }
            }
        });
    });
}

/// Brings the files' steps into the order of their times, and then of their processes.
struct Merger<'a> {
    files: Vec<FileSteps<'a>>,
    /// By file: the steps that have been read ahead. With thousands of files, that saves most of the cache misses.
    ready: Vec<VecDeque<Step>>,
    ahead_bytes: u64,
    /// By file: the [`head`] of its steps.
    heads: LoserTree,
    /// How many files have steps left.
    live: usize,
}

impl<'a> Merger<'a> {
    /// The pass reads `count` files in all.
    fn new(
        inputs: Vec<(&'a TraceFile, Vec<ProcessDecoder<'a>>)>,
        count: usize,
        plan: &Plan,
        progress: &'a dyn Progress,
    ) -> Self {
        let ahead_bytes = ((16 << 20) / count.max(1) as u64).clamp(1 << 10, 8 << 10);
        let (mut files, mut ready) = (Vec::new(), Vec::new());
        for (file, rows) in inputs {
            let (choice, mut steps) = (plan.choice(rows[0].process), Vec::new());
            files.push(FileSteps::open(FileDecoder::new(file, rows), choice, count, progress, &mut steps));
            ready.push(VecDeque::from(steps));
        }
        let heads: Vec<_> = ready.iter().enumerate().map(|(file, steps)| head(steps, file)).collect();
        let live = heads.iter().filter(|&&head| head != NO_STEP).count();
        Self { files, ready, ahead_bytes, heads: LoserTree::new(&heads), live }
    }

    /// Adds nothing only at the end.
    fn fill(&mut self, batch: &mut Vec<Step>) {
        let mut bytes = 0;
        while bytes < BATCH_BYTES && batch.len() < BATCH_STEPS {
            let Some(first) = self.heads.least().filter(|&head| head != NO_STEP) else { return };
            let at = first as u32 as usize;
            let ready = &mut self.ready[at];
            if let Some(step) = ready.pop_front() {
                batch.push(step);
            }
            if ready.is_empty() {
                let is_alone = self.live == 1;
                if is_alone {
                    bytes += self.files[at].read(BATCH_BYTES, batch);
                }
                let mut steps = Vec::from(std::mem::take(ready));
                bytes += self.files[at].read(if is_alone { 0 } else { self.ahead_bytes }, &mut steps);
                *ready = steps.into();
                self.live -= usize::from(ready.is_empty());
            }
            self.heads.replace_least(at, head(ready, at));
        }
    }
}

const NO_STEP: u128 = u128::MAX;

/// The first step's time, its process and the file, in one number.
#[inline]
fn head(steps: &VecDeque<Step>, file: usize) -> u128 {
    let number = |step: &Step| u128::from(step.at.0.abs_diff(i64::MIN)) << 64 | (step.process as u128) << 32;
    steps.front().map_or(NO_STEP, |step| number(step) | file as u128)
}
