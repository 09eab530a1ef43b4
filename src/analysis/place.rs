//! Where in the program a thread spends its time: in a call, between two calls, or in one of the program's regions.

use std::sync::Arc;

use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::Section;
use ranktrace_model::{Function, Paradigm, Role, SiteId, StackId, Stacks};
use ranktrace_symbols::{Binaries, CallPath, Frame, Symbols};
use serde::Serialize;

use crate::process::ProcessProfile;

/// The kind of thing that a thread does in a code region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Compute,
    /// In an MPI call that neither starts nor ends MPI.
    Mpi,
    /// In a lock, a barrier, or another call of pthread's or OpenMP's.
    ThreadWait,
    /// In a call that starts or ends MPI, or waiting for the trace to be written.
    Setup,
    #[default]
    Unknown,
}

/// A function, and the line that calls it if that is known.
pub type CallSite = (Function, Option<Frame>);

/// A part of the program, as counters and samples are summed. It ignores the callers of a call site.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeRegion {
    /// The computation after one call and before the next. `None` stands for the start or the end of the thread.
    Between(Option<CallSite>, Option<CallSite>),
    /// The computation from a call, or the start of the thread, to the program's region of this name.
    Before(Option<CallSite>, Arc<str>),
    /// The computation inside the program's region of this name.
    Within(Arc<str>),
    /// The computation in the parallel region at this line, up to a call or to the region's end.
    Parallel(Option<Frame>, Option<CallSite>),
    Call(CallSite),
    /// Waiting for the trace to be written.
    Stall,
    #[default]
    Unknown,
}

impl CodeRegion {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Between(..) | Self::Before(..) | Self::Within(_) | Self::Parallel(..) => Phase::Compute,
            Self::Call((function, _)) => match (function.paradigm(), function.role()) {
                (_, Role::Setup) => Phase::Setup,
                (_, Role::Scope) | (Paradigm::Io | Paradigm::User, _) => Phase::Compute,
                (Paradigm::Mpi, _) => Phase::Mpi,
                (Paradigm::Pthread | Paradigm::OpenMp, _) => Phase::ThreadWait,
            },
            Self::Stall => Phase::Setup,
            Self::Unknown => Phase::Unknown,
        }
    }
}

/// A code region, told apart further by the whole call paths that bound it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    #[serde(skip)]
    pub region: Arc<CodeRegion>,
    /// The function that is called here, or that is called next after a computation, and the path of that call.
    #[serde(skip)]
    pub call: Option<Function>,
    pub path: CallPath,
    /// The function that was called last before a computation, and the path of that call. In a parallel region, they
    /// are the region's.
    #[serde(skip)]
    pub after: Option<Function>,
    pub after_path: CallPath,
}

impl Place {
    /// A region with a site or label that the trace never defined is unknown.
    pub(crate) fn of(region: Section, ProcessProfile { sites, paths, labels, .. }: &ProcessProfile) -> Self {
        let known = |SiteId(id)| Some((sites.get(id as usize)?.call, paths.get(id as usize)?));
        let site = |id| known(id).map(|(function, path)| (function, path.first().cloned()));
        let bound = |id: Option<SiteId>| id.map_or(Some(None), |id| site(id).map(Some));
        let label = |LabelId(id)| labels.get(id as usize).cloned();
        let (code, bounds) = match region {
            Section::Call(id) => (site(id).map(CodeRegion::Call), [None, Some(id)]),
            Section::Between(a, b) => (bound(a).zip(bound(b)).map(|(a, b)| CodeRegion::Between(a, b)), [a, b]),
            Section::Before(a, id) => (bound(a).zip(label(id)).map(|(a, name)| CodeRegion::Before(a, name)), [a, None]),
            Section::Within(id, a, b) => (label(id).map(CodeRegion::Within), [a, b]),
            Section::Unknown => (None, [None, None]),
        };
        let [(after, after_path), (call, path)] = bounds
            .map(|id| id.and_then(known).map(|(function, path)| (Some(function), path.clone())).unwrap_or_default());
        Self { region: code.unwrap_or_default().into(), call, path, after, after_path }
    }

    pub(crate) fn of_call(function: Function, path: &CallPath) -> Self {
        let region = CodeRegion::Call((function, path.first().cloned())).into();
        Self { region, call: Some(function), path: path.clone(), ..Self::default() }
    }

    /// The computation in the parallel region with this path, up to a call or to the region's end. Its `path` is then
    /// the region's too.
    pub(crate) fn in_region(region: &CallPath, before: Option<(Function, &CallPath)>) -> Self {
        let before = before.filter(|(function, _)| *function != Function::omp_join);
        let code =
            CodeRegion::Parallel(region.first().cloned(), before.map(|(call, path)| (call, path.first().cloned())));
        let (call, path) = before.unwrap_or((Function::omp_join, region));
        let (after, after_path) = (Some(Function::omp_parallel), region.clone());
        Self { region: code.into(), call: Some(call), path: path.clone(), after, after_path }
    }

    pub fn phase(&self) -> Phase {
        self.region.phase()
    }

    pub(crate) fn is_call(&self, function: Function, path: &CallPath) -> bool {
        self.call == Some(function) && self.path == *path
    }
}

/// A stack by names, innermost first. If it is the path of a `call`, it starts with that.
pub(crate) fn named_stack(
    call: Option<Function>,
    stack: StackId,
    stacks: &Stacks,
    binaries: &Binaries,
    symbols: &mut Symbols,
) -> CallPath {
    // The fork and the join lie outside the region's own code.
    let stack = if call.is_some_and(Function::is_of_region) { stacks.caller(stack) } else { stack };
    let stack = symbols.stack(binaries, stacks, stack, call.is_some());
    call.map_or(stack.clone(), |call| [Frame::named(call.name())].into_iter().chain(stack.iter().cloned()).collect())
}
