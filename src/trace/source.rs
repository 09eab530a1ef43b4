//! A run as one stream of steps, whoever wrote its files.

use crate::error::FileFault;
use crate::file::Progress;
use crate::focus::Focus;
use crate::mpe::MpeLog;
use crate::packed::Plan;
use crate::run::{Member, Run};
use crate::step::{Defects, FirstStage, LastStage, Participant, Step};
use crate::timeline;

/// Whatever became of the processes and their files, every call and region that is entered is left. So a consumer needs
/// no special case for a killed run.
pub struct Source<'a> {
    pub run: &'a Run,
    /// What the reader was asked about. Packed events that lie far outside it are skipped. Of the other steps, it
    /// limits only what an [`Item::Totals`](crate::Item) counts.
    pub focus: Focus,
    /// The ranks in order, and then the other processes.
    pub processes: Vec<Participant>,
    /// How many cores a pass may use. It starts as all that this process has.
    pub cores: usize,
    mpe: Option<MpeLog<'a>>,
    plan: Plan,
}

impl Run {
    /// Its clocks are taken as they are, so the caller may want to [align](Run::aligned) them first. MPE's files take
    /// a pass to open.
    pub fn source(&self, focus: &Focus, progress: &dyn Progress) -> Source<'_> {
        let focus = &self.narrow(focus);
        let mpe = self.is_mpe().then(|| MpeLog::open(self, focus, progress));
        let ours = || self.members.iter().map(Member::participant).collect();
        let processes = mpe.as_ref().map_or_else(ours, |log| log.processes.clone());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Source { run: self, focus: focus.clone(), processes, cores, mpe, plan: Plan::of(self, focus) }
    }

    /// Hands `visit` every step, and returns what kept files from being read to their ends.
    pub fn walk<E>(
        &self,
        progress: &dyn Progress,
        visit: impl FnMut(&Step) -> Result<(), E>,
    ) -> Result<Vec<FileFault>, E> {
        self.source(&Focus::default(), progress).walk(None, progress, visit).map(|defects| defects.faults)
    }
}

impl Source<'_> {
    /// Skips nothing, whatever the focus.
    pub fn whole(self) -> Self {
        Self { plan: Plan::default(), ..self }
    }

    /// Makes a pass over the `chosen` processes, or else over all. Each batch of steps goes to `first`, perhaps on
    /// another thread, and then to `visit`, until that returns false.
    pub fn read(
        &self,
        chosen: Option<&[usize]>,
        progress: &dyn Progress,
        first: FirstStage,
        visit: LastStage,
    ) -> Defects {
        match &self.mpe {
            Some(log) => log.read(chosen, progress, first, visit),
            None => timeline::read(self.run, (&self.plan, self.cores), chosen, progress, first, visit),
        }
    }

    /// As [`Source::read`], step by step and in one stage.
    pub fn walk<E>(
        &self,
        chosen: Option<&[usize]>,
        progress: &dyn Progress,
        mut visit: impl FnMut(&Step) -> Result<(), E>,
    ) -> Result<Defects, E> {
        let mut result = Ok(());
        let defects = self.read(chosen, progress, &mut |_| {}, &mut |steps| {
            result = steps.iter().try_for_each(&mut visit);
            result.is_ok()
        });
        result.map(|()| defects)
    }

    /// As [`Source::walk`], for a visitor that takes every step.
    pub fn for_each(&self, chosen: Option<&[usize]>, progress: &dyn Progress, mut visit: impl FnMut(&Step)) -> Defects {
        self.read(chosen, progress, &mut |_| {}, &mut |steps| {
            steps.iter().for_each(&mut visit);
            true
        })
    }

    /// The ranks, or without MPI all processes. A rank's children have no part in its waits.
    pub fn principals(&self) -> &[Participant] {
        let has_mpi = self.run.world_size().is_some();
        &self.processes[..self.processes.partition_point(|process| process.is_rank == has_mpi)]
    }
}
