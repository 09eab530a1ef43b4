//! Trace format 1, which release 0.1.0 wrote. Its events are those of today, and this module upgrades its notes.
//!
//! The format has no definitions of functions: it numbers them by their place in `functions.txt`. It gives each site
//! and each sample its own list of frames, and only its snapshots have a checksum. The notes are stored by position, so
//! when a type of the model that is used here changes, its former shape must be copied into this module.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ranktrace_model::function::Kind;
use ranktrace_model::marks::{Description, Label};
use ranktrace_model::regions::MarkTotals;
use ranktrace_model::snapshot::{self, Extent, ObjectState, Operation, PeerCounts, Snapshot, Thread};
use ranktrace_model::usage::{self, Counter, KernelGroup, KernelTime, Refusal, Resources, Section, Usage};
use ranktrace_model::{
    Alignment, Frame, Function, Gap, Members, Module, ModuleId, Note, Object, ObjectId, Paradigm, Process, ProcessId,
    RequestId, Role, Site, SiteId, StackId, Stacks, State, Totals, Unseen, World, WorldRank, Written,
};
use ranktrace_model::{CallTotal, Traffic, UnseenCounts, WaitTotal, Waker};
use rustc_hash::FxHashMap;
use serde::Deserialize;

pub(crate) const VERSION: u8 = 1;

/// By id.
pub(crate) fn functions() -> &'static [Function] {
    static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
        let names = include_str!("functions.txt").split_whitespace();
        names.map(|name| Function::define(name, Paradigm::Mpi, Role::Other)).collect()
    });
    &FUNCTIONS
}

fn function(id: u32) -> Option<Function> {
    functions().get(id as usize).copied()
}

/// A module, unless the code has no file, and an offset.
type OldFrame = (Option<ModuleId>, u64);
type OldSite = (SiteId, u32, Vec<OldFrame>);
type OldObject = (ObjectId, u64, Kind, Option<u32>, Members, Option<Members>);
/// A function, a site, a root and a size.
type OldCollective = (u32, SiteId, WorldRank, Option<u32>);
type OldTally = (Vec<u64>, BTreeMap<KernelGroup, KernelTime>, Vec<(OldFrame, u64)>);

#[derive(Deserialize)]
enum OldNote {
    Process(Box<OldProcess>),
    Module(Module),
    Site(OldSite),
    Object(OldObject),
    ThreadStart(u32),
    ThreadEnd,
    Totals(Box<OldTotals>),
    Gap(Gap),
    Stalled(u64),
    Unsent(RequestId, SiteId, WorldRank, u64),
    Usage(Box<OldUsage>),
    CargoFormat(String),
    /// A checksum, and the bytes of an [`OldSnapshot`].
    Snapshot(u32, Vec<u8>),
    Resumed(Option<Vec<UnseenCounts>>, Vec<(u64, u64)>),
    Excluded(u32),
    Aligned(Alignment),
    Label(Label),
    Described(Description),
    MarkTotals(Box<MarkTotals>),
    Suspended(u64),
    WritesStalled,
    Unread(SiteId, u64),
}

#[derive(Deserialize)]
struct OldProcess {
    kin: (ProcessId, ProcessId, Vec<ProcessId>),
    job: (String, String, Vec<String>, Option<World>),
    times: (String, i64, i64, i64, i64),
    state: State,
    rings: Option<u64>,
}

#[derive(Deserialize)]
struct OldTotals {
    calls: Vec<CallTotal>,
    pairs: FxHashMap<(SiteId, WorldRank), Traffic>,
    messages: (Vec<Traffic>, Traffic),
    /// By the waiter's site and the holder's.
    locks: Vec<((SiteId, Option<SiteId>), WaitTotal)>,
    counts: [u64; 5],
}

#[derive(Deserialize)]
struct OldUsage {
    machine: (Resources, Vec<u32>, u64),
    counting: (Vec<Counter>, bool),
    sampling: (u64, bool, bool, u64),
    omissions: (BTreeMap<Refusal, u64>, BTreeMap<Refusal, u64>, u64),
    tallies: BTreeMap<(Option<u32>, Section), OldTally>,
}

#[derive(Deserialize)]
struct OldSnapshot {
    state: (Extent, bool, bool, Option<i64>, i64),
    threads: Vec<Thread>,
    operations: Vec<Operation>,
    objects: Vec<(OldObject, u64, Vec<OldCollective>, Vec<PeerCounts>)>,
    sites: Vec<OldSite>,
    modules: Vec<Module>,
}

/// Takes the notes of one process, in order.
#[derive(Debug, Default)]
pub(crate) struct Upgrader {
    stacks: Stacks,
    written: Written,
}

impl Upgrader {
    /// The notes that a stored one becomes. `None` if it is damaged.
    pub fn upgrade(&mut self, stored: &[u8]) -> Option<Vec<Note>> {
        let note = match postcard::from_bytes(stored).ok()? {
            OldNote::Process(old) => Note::Process(Box::new(process(*old))),
            OldNote::Module(module) => Note::Module(module),
            OldNote::Site(old) => Note::Site(site(old, &mut self.stacks)?),
            OldNote::Object(old) => Note::Object(object(old)?),
            OldNote::ThreadStart(tid) => Note::ThreadStart { tid },
            OldNote::ThreadEnd => Note::ThreadEnd,
            OldNote::Totals(old) => Note::Totals(Box::new(totals(*old))),
            OldNote::Gap(gap) => Note::Gap(gap),
            OldNote::Stalled(ns) => Note::Stalled { ns },
            OldNote::Unsent(request, site, to, bytes) => Note::Unsent { request, site, to, bytes },
            OldNote::Usage(old) => Note::Usage(Box::new(usage(*old, &mut self.stacks))),
            OldNote::CargoFormat(format) => Note::CargoFormat(format),
            OldNote::Snapshot(checksum, bytes) => {
                let old = postcard::from_bytes(&bytes).ok().filter(|_| crc32fast::hash(&bytes) == checksum);
                // A process that was killed while it rewrote its snapshot leaves one that is torn.
                let Some(snapshot) = old.and_then(snapshot) else { return Some(Vec::new()) };
                Note::Snapshot(Box::new(snapshot))
            }
            OldNote::Resumed(messages, collectives) => {
                Note::Resumed(Box::new(Unseen { messages, collectives, ..Unseen::default() }))
            }
            OldNote::Excluded(id) => Note::Excluded(function(id)?),
            OldNote::Aligned(alignment) => Note::Aligned(alignment),
            OldNote::Label(label) => Note::Label(label),
            OldNote::Described(description) => Note::Described(description),
            OldNote::MarkTotals(totals) => Note::MarkTotals(totals),
            OldNote::Suspended(ns) => Note::Suspended { ns },
            OldNote::WritesStalled => Note::WritesStalled,
            OldNote::Unread(site, bytes) => Note::Unread { site, bytes },
        };
        Some(Note::defining(&self.stacks, &mut self.written).chain([note]).collect())
    }
}

fn totals(OldTotals { calls, pairs, messages: (sizes, receives), locks, counts }: OldTotals) -> Totals {
    let [uncontended_locks, between_polls_ns, stalled_ns, lost_events, threads] = counts;
    let waits =
        locks.into_iter().map(|((waiter, site), total)| ((waiter, Waker { thread: None, site }), total)).collect();

    Totals {
        calls,
        pairs,
        sizes,
        receives,
        waits,
        uncontended_locks,
        between_polls_ns,
        stalled_ns,
        lost_events,
        threads,
        ..Totals::default()
    }
}

fn process(OldProcess { kin: (id, parent, ancestors), job, times, state, rings }: OldProcess) -> Process {
    let ((host, boot_id, command, world), (clock, origin_ns, wall_origin_ns, started_ns, heartbeat_ns)) = (job, times);
    Process {
        id,
        parent,
        ancestors,
        host,
        boot_id,
        command,
        world,
        clock,
        origin_ns,
        wall_origin_ns,
        started_ns,
        heartbeat_ns,
        state,
        rings,
        is_bare: false,
        signal: None,
    }
}

fn stack(frames: &[OldFrame], stacks: &mut Stacks) -> StackId {
    let frame = |&(module, offset): &OldFrame| Frame::Native { module: module.unwrap_or(ModuleId::NONE), offset };
    stacks.intern(&frames.iter().take(Site::DEPTH).map(frame).collect::<Vec<_>>())
}

fn site((id, call, frames): OldSite, stacks: &mut Stacks) -> Option<Site> {
    Some(Site { id, call: function(call)?, stack: stack(&frames, stacks) })
}

fn object((id, identity, kind, made_by, members, remote): OldObject) -> Option<Object> {
    let made_by = made_by.map_or(Some(None), |id| function(id).map(Some))?;
    Some(Object { id, identity, kind, made_by, members, remote, destinations: Vec::new(), name: None })
}

fn usage(old: OldUsage, stacks: &mut Stacks) -> Usage {
    let ((resources, cpus, clock_resolution_ps), (counters, apportioned)) = (old.machine, old.counting);
    let (sample_ns, kernel_sorted, kernel_visible, sampled_threads) = old.sampling;
    let (unsampled_threads, uncounted_threads, lost_records) = old.omissions;
    let tallies = old.tallies.into_iter().map(|(key, (counts, kernel, samples))| {
        let samples = samples.into_iter().map(|(frame, count)| (stack(&[frame], stacks), count)).collect();
        (key, usage::Tally { counts, kernel, samples, ..Default::default() })
    });
    Usage {
        resources,
        cpus,
        clock_resolution_ps,
        counters,
        apportioned,
        sample_ns,
        kernel_sorted,
        kernel_visible,
        sampled_threads,
        unsampled_threads,
        uncounted_threads,
        lost_records,
        tallies: tallies.collect(),
        ..Usage::default()
    }
}

fn snapshot(old: OldSnapshot) -> Option<Snapshot> {
    let OldSnapshot {
        state: (extent, lossy, thread_multiple, mpi_progress_ns, progress_ns), threads, operations, ..
    } = old;
    let mut stacks = Stacks::default();
    old.modules.iter().for_each(|module| stacks.add_module(module));
    let sites = old.sites.into_iter().map(|old| site(old, &mut stacks)).collect::<Option<_>>()?;
    let objects = old.objects.into_iter().map(|(old, collectives, recent, messages)| {
        let recent = recent
            .into_iter()
            .map(|(_, site, root, size)| snapshot::Collective { site, root, size, reduction: Default::default() })
            .collect();
        Some(ObjectState { object: object(old)?, collectives, recent, messages })
    });
    let objects = objects.collect::<Option<_>>()?;
    Some(Snapshot {
        extent,
        lossy,
        thread_multiple,
        mpi_progress_ns,
        progress_ns,
        threads,
        operations,
        objects,
        sites,
        stacks,
        ..Snapshot::default()
    })
}
