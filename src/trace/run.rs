//! One MPI world, or one process tree without MPI, on a common clock.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{Alignment, GlobalNs, LocalNs, Process, ProcessId, State};
use rustc_hash::FxHashMap;

use crate::file::TraceFile;
use crate::focus::Focus;
use crate::step::{ClockError, Participant};

/// Between two processes of one host, the wall clock's lead over the monotonic one differs by less than this, unless
/// they are in different time namespaces or the wall clock was set in between.
const SAME_CLOCK_NS: u64 = 100_000_000;

/// A process of a run.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub header: Process,
    /// Where it stood at its heartbeat. `None` if that cannot be read.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Its world rank, that of the rank it descends from, or 0.
    pub rank: u32,
    /// Added to its records' times, this gives nanoseconds since the run's first process started, by the wall clocks.
    pub offset_ns: i64,
    /// It moves those times on to the run's clock. It changes nothing until [`Run::aligned`] has found it.
    pub alignment: Alignment,
    /// This is equal for processes that read the same clock. They are numbered in the order of the members.
    pub clock: u32,
    /// An index into the run's files.
    pub file: usize,
    /// The `rank` of its records in that file.
    pub row: i32,
    /// The ends of the range of time that its file was cut down to, as times of its records.
    pub cropped: [Option<i64>; 2],
}

impl Member {
    pub(crate) fn new(header: Process, row: i32) -> Self {
        Self { rank: header.world.as_ref().map_or(0, |world| world.rank), header, row, ..Self::default() }
    }

    /// False for a rank's children, and without MPI.
    pub fn is_rank(&self) -> bool {
        self.header.world.is_some()
    }

    pub fn ended_normally(&self) -> bool {
        self.header.state.ended_normally()
    }

    /// Whether recording failed. Nothing is known of the process after that.
    pub fn outlived_its_trace(&self) -> bool {
        self.header.state == State::Stopped
    }

    /// Unlike [`Self::is_rank`], this holds from the entry of `MPI_Init`.
    pub fn calls_mpi(&self) -> bool {
        self.is_rank() || self.snapshot.as_ref().is_some_and(|snapshot| snapshot.mpi_progress_ns.is_some())
    }

    /// Moves a time of its records to the run's clock.
    #[inline(always)]
    pub(crate) fn align(&self, LocalNs(ns): LocalNs) -> GlobalNs {
        self.alignment.apply(LocalNs(ns.saturating_add(self.offset_ns)))
    }

    /// A time of its header or its snapshot, on the run's clock.
    pub fn on_run_clock(&self, monotonic_ns: i64) -> i64 {
        self.align(LocalNs(monotonic_ns.saturating_sub(self.header.origin_ns))).0
    }

    /// When recording began, on the run's clock.
    pub fn started_ns(&self) -> i64 {
        self.on_run_clock(self.header.started_ns)
    }

    /// When it last flushed, on the run's clock.
    pub fn heartbeat_ns(&self) -> i64 {
        self.on_run_clock(self.header.heartbeat_ns)
    }

    /// Its machine, and its oldest ancestor that has the library preloaded.
    pub fn root(&self) -> (String, ProcessId) {
        (self.machine().to_owned(), self.header.ancestors.last().copied().unwrap_or(self.header.id))
    }

    pub fn participant(&self) -> Participant {
        Participant {
            rank: self.rank,
            is_rank: self.is_rank(),
            pid: Some(self.header.id.pid),
            host: self.header.host.clone(),
            program: self
                .header
                .command
                .first()
                .and_then(|path| path.rsplit('/').next())
                .unwrap_or_default()
                .to_owned(),
            started_ns: self.started_ns(),
            monotonic_started_ns: self.header.started_ns,
            ended_ns: self.heartbeat_ns(),
            state: self.header.state,
            clock: self.clock,
            clock_error: self.alignment.error_ns.map_or(ClockError::Unbounded, ClockError::AtMost),
        }
    }

    /// When it started and was last heard of, by its host's wall clock.
    pub fn lifetime(&self) -> (i64, i64) {
        let wall = |ns: i64| ns.saturating_sub(self.header.origin_ns).saturating_add(self.header.wall_origin_ns);
        (wall(self.header.started_ns), wall(self.header.heartbeat_ns))
    }

    /// Equal for processes that share a kernel.
    pub fn machine(&self) -> &str {
        if self.header.boot_id.is_empty() { &self.header.host } else { &self.header.boot_id }
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub files: Vec<TraceFile>,
    /// Ranks in order, then the other processes. Empty if MPE wrote the files.
    pub members: Vec<Member>,
    /// The start and the end of the run, in nanoseconds since 1970.
    pub started_ns: i64,
    pub ended_ns: i64,
    /// If this is a one-rank job: how many of them ran side by side. Else 0.
    pub one_rank_jobs: usize,
}

impl Run {
    /// The members' `file`s index `all_files`. Nothing here depends on the files' names or order, so that a merged
    /// file gives the same run.
    pub fn new(mut members: Vec<Member>, all_files: &[TraceFile]) -> Self {
        members.sort_by_key(|member| (!member.is_rank(), member.rank, member.header.started_ns, member.header.id));
        let files = own_files(&mut members, all_files);
        // One reading of the wall clock serves a whole host, or its adjustments would come between that host's ranks.
        let (mut wall_offsets, mut clocks) = (FxHashMap::<_, Vec<(i64, u32)>>::default(), 0..);
        for member in &mut members {
            let own = member.header.wall_origin_ns.saturating_sub(member.header.origin_ns);
            let known = wall_offsets.entry((member.machine().to_owned(), member.header.host.clone())).or_default();
            let (shared, clock) =
                known.iter().copied().find(|(lead, _)| lead.abs_diff(own) < SAME_CLOCK_NS).unwrap_or_else(|| {
                    known.push((own, clocks.next().unwrap_or(0)));
                    known[known.len() - 1]
                });
            (member.clock, member.alignment.error_ns) = (clock, (clock == 0).then_some(0));
            member.offset_ns = member.header.origin_ns.saturating_add(shared);
        }
        let started_ns = members.iter().map(Member::started_ns).min().unwrap_or(0);
        let ended_ns = members.iter().map(Member::heartbeat_ns).max().unwrap_or(0);
        for member in &mut members {
            member.offset_ns = member.offset_ns.saturating_sub(started_ns);
        }
        Self { files, members, started_ns, ended_ns, one_rank_jobs: 0 }
    }

    pub fn of_mpe(files: Vec<TraceFile>, modified_ns: i64) -> Self {
        Self { files, members: Vec::new(), started_ns: modified_ns, ended_ns: modified_ns, one_rank_jobs: 0 }
    }

    /// The run with only these of its members. Its clock stays as it is.
    pub fn only<'a>(&self, members: impl IntoIterator<Item = &'a Member>) -> Self {
        let mut members: Vec<_> = members.into_iter().cloned().collect();
        Self { files: own_files(&mut members, &self.files), members, ..*self }
    }

    /// The part of the focus that its files have. A merged file may have only a range of time.
    pub fn narrow(&self, focus: &Focus) -> Focus {
        let ends =
            |at: usize| self.members.iter().filter_map(move |it| Some(it.cropped[at]?.saturating_add(it.offset_ns)));
        let from_ns = ends(0).chain(focus.from_ns).max();
        let to_ns = ends(1).chain(focus.to_ns).min().map(|ns| ns.max(from_ns.unwrap_or(ns)));
        Focus { from_ns, to_ns, ..focus.clone() }
    }

    pub fn is_mpe(&self) -> bool {
        self.members.is_empty()
    }

    /// `None` without MPI.
    pub fn world_size(&self) -> Option<u32> {
        match self.members.first() {
            Some(first) => first.header.world.as_ref().map(|world| world.size),
            None => self.files.iter().map(|file| file.preamble.max_comm_world_size.max(1)).max(),
        }
    }

    /// The command of the lowest rank, or of the first process.
    pub fn command(&self) -> &[String] {
        self.members.first().map_or(&[], |member| &member.header.command)
    }

    /// How many different command lines the ranks have, or without MPI the processes.
    pub fn commands(&self) -> usize {
        let has_mpi = self.world_size().is_some();
        let principals = self.members.iter().filter(|member| member.is_rank() == has_mpi);
        principals.map(|member| &member.header.command).unique().count()
    }

    /// The directory that its processes wrote to. `None` for a merged file, and for MPE's.
    pub fn directory(&self) -> Option<&Path> {
        self.files.first().filter(|file| !file.preamble.finalized && !self.is_mpe())?.path.parent()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

/// Those of `all_files` that the members are in, in the order of the members, whose `file`s then index these.
fn own_files(members: &mut [Member], all_files: &[TraceFile]) -> Vec<TraceFile> {
    let (mut files, mut places) = (Vec::new(), FxHashMap::default());
    for Member { file, .. } in members {
        *file = *places.entry(*file).or_insert_with(|| {
            files.push(all_files[*file].clone());
            files.len() - 1
        });
    }
    files
}

/// A time of this host's wall clock in nanoseconds, as a run's `started_ns` is.
pub fn since_1970(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}
