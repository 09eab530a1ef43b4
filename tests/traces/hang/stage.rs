//! Builds snapshots as the recorder keeps them.

use std::time::{SystemTime, UNIX_EPOCH};

use ranktrace_hang::{RunState, Status};
use ranktrace_model::function::Kind;
use ranktrace_model::snapshot::*;
use ranktrace_model::{Function, Object, ObjectId, Site, SiteId, State, WorldRank};

use crate::build::{self, Recorded, only_run, trace};

pub const ANY: i32 = -1;
pub const LARGE: u64 = 1 << 30;
const MS: i64 = 1_000_000;

#[derive(Clone)]
pub struct Actor {
    pub recorded: Recorded,
    pub snapshot: Snapshot,
    /// What the next calls act on, and with how many bytes.
    thread: usize,
    object: usize,
    bytes: u64,
    now_ns: i64,
}

impl Actor {
    pub fn of(mut recorded: Recorded) -> Self {
        let header = &mut recorded.header;
        (header.state, header.heartbeat_ns) = (State::Running, header.origin_ns + 10_000 * MS);
        let now_ns = header.origin_ns + 5000 * MS;
        let snapshot = Snapshot { progress_ns: now_ns, ..Snapshot::default() };
        let mut actor = Self { recorded, snapshot, thread: 0, object: 0, bytes: 8, now_ns };
        actor.thread(0);
        actor
    }

    pub fn rank(rank: usize, size: usize) -> Self {
        let mut actor = Self::of(build::rank(rank as u32, size as u32));
        actor.join_group(Object::WORLD, None, 0..size as i32, None).leave(Function::MPI_Init);
        actor
    }

    pub fn tid(&self, thread: usize) -> u32 {
        self.recorded.header.id.pid + 100_000 * thread as u32
    }

    /// Goes on as this thread, which starts in its own code.
    pub fn thread(&mut self, thread: usize) -> &mut Self {
        while self.snapshot.threads.len() <= thread {
            let at = self.snapshot.threads.len();
            let location = Location::Outside { last: None };
            let new = Thread { thread: at as u32, tid: self.tid(at), uses_mpi: false, since_ns: self.now_ns, location };
            self.snapshot.threads.push(new);
        }
        self.thread = thread;
        self
    }

    pub fn at(&mut self, ms: i64) -> &mut Self {
        self.now_ns = self.recorded.header.origin_ns + ms * MS;
        self
    }

    pub fn bytes(&mut self, bytes: u64) -> &mut Self {
        self.bytes = bytes;
        self
    }

    pub fn multiple(&mut self) -> &mut Self {
        self.snapshot.thread_multiple = true;
        self
    }

    pub fn ends(&mut self, state: State, ms: i64) -> &mut Self {
        let header = &mut self.recorded.header;
        (header.state, header.heartbeat_ns) = (state, header.origin_ns + ms * MS);
        self
    }

    /// Makes a communicator, and goes on with it.
    pub fn join_group(
        &mut self,
        identity: u64,
        made_by: Option<Function>,
        members: impl IntoIterator<Item = i32>,
        remote: Option<&[i32]>,
    ) -> &mut Self {
        self.object = self.snapshot.objects.len();
        let (id, members) = (ObjectId(self.object as u32), members.into_iter().map(WorldRank).collect());
        let remote = remote.map(|remote| remote.iter().copied().map(WorldRank).collect());
        let object = Object {
            id,
            identity,
            kind: Kind::Communicator,
            made_by,
            members,
            remote,
            destinations: Vec::new(),
            name: None,
        };
        self.snapshot.objects.push(ObjectState { object, collectives: 0, recent: Vec::new(), messages: Vec::new() });
        self
    }

    pub fn on_world(&mut self) -> &mut Self {
        self.object = 0;
        self
    }

    fn site(&mut self, call: Function) -> SiteId {
        let id = SiteId(self.snapshot.sites.len() as u32);
        self.snapshot.sites.push(Site { id, call, stack: Default::default() });
        id
    }

    fn go(&mut self, call: Function, location: impl FnOnce(SiteId) -> Location) -> &mut Self {
        let location = location(self.site(call));
        let thread = &mut self.snapshot.threads[self.thread];
        (thread.location, thread.since_ns, thread.uses_mpi) = (location, self.now_ns, thread.uses_mpi || call.is_mpi());
        self.snapshot.progress_ns = self.now_ns;
        self.snapshot.mpi_progress_ns = call.is_mpi().then_some(self.now_ns).or(self.snapshot.mpi_progress_ns);
        self
    }

    pub fn leave(&mut self, call: Function) -> &mut Self {
        self.go(call, |site| Location::Outside { last: Some(site) })
    }

    pub fn polls(&mut self, call: Function) -> &mut Self {
        self.go(call, |site| Location::Polling { site })
    }

    pub fn awaits(&mut self, call: Function, awaits: Awaits) -> &mut Self {
        self.go(call, |site| Location::In { site, awaits })
    }

    pub fn enters(&mut self, call: Function) -> &mut Self {
        self.awaits(call, Awaits::Unknown)
    }

    pub fn locks(&mut self, call: Function, holder: usize) -> &mut Self {
        self.awaits(call, Awaits::Lock { address: 64 * holder as u64, holder: Some(self.tid(holder)) })
    }

    pub fn joins(&mut self, call: Function, thread: usize) -> &mut Self {
        self.awaits(call, Awaits::Join { tid: self.tid(thread) })
    }

    /// Enters a call that waits for these operations, each a request.
    pub fn waits(&mut self, call: Function, operations: impl IntoIterator<Item = u32>) -> &mut Self {
        let requests = operations.into_iter().map(|operation| vec![operation]).collect();
        self.awaits(
            call,
            Awaits::Requests { requests, any: matches!(call, Function::MPI_Waitany | Function::MPI_Waitsome) },
        )
    }

    pub fn waits_for_all(&mut self) -> &mut Self {
        self.waits(Function::MPI_Waitall, 0..self.snapshot.operations.len() as u32)
    }

    /// A blocking call also waits for it.
    fn begin(&mut self, call: Function, action: Action) -> &mut Self {
        let (site, object) = (self.site(call), ObjectId(self.object as u32));
        self.snapshot.operations.push(Operation { site, object, since_ns: self.now_ns, action });
        let last = self.snapshot.operations.len() as u32 - 1;
        if call.name().starts_with("MPI_I") { self.leave(call) } else { self.waits(call, [last]) }
    }

    fn count(&mut self, peer: i32, tag: i32, side: fn(&mut PeerCounts) -> &mut MessageCount) -> &mut Self {
        let (all, peer, class) =
            (&mut self.snapshot.objects[self.object].messages, WorldRank(peer), PeerCounts::class(tag));
        let at = all.iter().position(|counts| (counts.peer, counts.class) == (peer, class)).unwrap_or_else(|| {
            all.push(PeerCounts { peer, class, sent: MessageCount::default(), received: MessageCount::default() });
            all.len() - 1
        });
        let counts = side(&mut all[at]);
        *counts = MessageCount { count: counts.count + 1, tag_sum: counts.tag_sum.wrapping_add(tag as u32) };
        self
    }

    /// A send that has completed.
    pub fn sent(&mut self, to: i32, tag: i32) -> &mut Self {
        self.count(to, tag, |counts| &mut counts.sent)
    }

    pub fn received(&mut self, from: i32, tag: i32) -> &mut Self {
        self.count(from, tag, |counts| &mut counts.received)
    }

    pub fn sends(&mut self, call: Function, to: i32, tag: i32) -> &mut Self {
        let bytes = self.bytes;
        self.sent(to, tag).begin(call, Action::Send { to: WorldRank(to), tag, bytes })
    }

    pub fn recv(&mut self, from: i32, tag: i32) -> &mut Self {
        self.begin(Function::MPI_Recv, Action::Receive { from: WorldRank(from), tag })
    }

    pub fn irecv(&mut self, from: i32, tag: i32) -> &mut Self {
        self.begin(Function::MPI_Irecv, Action::Receive { from: WorldRank(from), tag })
    }

    pub fn probe(&mut self, from: i32, tag: i32) -> &mut Self {
        self.begin(Function::MPI_Probe, Action::Probe { from: WorldRank(from), tag })
    }

    /// A collective that has completed.
    pub fn passed(&mut self, call: Function, root: Option<i32>) -> &mut Self {
        let has_size = call.spec().position(ranktrace_model::function::Argument::Count).is_some();
        let (site, size) = (self.site(call), has_size.then_some(self.bytes as u32));
        let state = &mut self.snapshot.objects[self.object];
        state.collectives += 1;
        state.recent.push(Collective {
            site,
            root: root.map_or(WorldRank::NONE, WorldRank),
            size,
            reduction: Default::default(),
        });
        state.recent.drain(..state.recent.len().saturating_sub(4));
        self.leave(call)
    }

    pub fn meets(&mut self, call: Function, root: Option<i32>) -> &mut Self {
        let number = self.snapshot.objects[self.object].collectives + 1;
        self.passed(call, root).begin(call, Action::Collective { number })
    }

    pub fn barrier(&mut self) -> &mut Self {
        self.meets(Function::MPI_Barrier, None)
    }
}

pub type Script<'a> = &'a dyn Fn(&mut Actor) -> &mut Actor;

/// One rank for each script.
pub fn job(scripts: &[Script]) -> Vec<Actor> {
    many(scripts.len(), |rank, actor| scripts[rank as usize](actor))
}

pub fn many(size: usize, script: impl Fn(i32, &mut Actor) -> &mut Actor) -> Vec<Actor> {
    (0..size).map(|rank| script(rank as i32, &mut Actor::rank(rank, size)).clone()).collect()
}

/// Those that are `Running` get a heartbeat that is fresh for as long as can be.
pub fn directory(actors: &[Actor]) -> tempfile::TempDir {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64;
    let recorded = |actor: &Actor| {
        let mut recorded = actor.recorded.clone();
        recorded.snapshot = Some(actor.snapshot.clone()).filter(|snapshot| *snapshot != Snapshot::default());
        recorded.header.wall_origin_ns += now - 5500 * MS - build::process(0).header.wall_origin_ns;
        recorded.header.world.iter_mut().for_each(|world| world.job = Some("job".into()));
        recorded
    };
    trace(&actors.iter().map(recorded).collect::<Vec<_>>())
}

pub struct Outcome {
    pub status: Status,
    pub text: String,
}

/// Also holds the merged file to the same answer, and the text to its width.
pub fn status(actors: &[Actor]) -> Outcome {
    let directory = directory(actors);
    let run = only_run(&directory);
    let status = Status::of(&run);
    assert_eq!(Status::of(&only_run(build::merged(&run, &directory, "merged"))), status);
    let text = ranktrace_render::status::text(&status);
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    Outcome { status, text }
}

impl Outcome {
    #[track_caller]
    pub fn is(self, state: RunState) -> Self {
        assert_eq!(self.status.state, state, "\n{}", self.text);
        assert_eq!(self.text.to_lowercase().contains("deadlock"), state == RunState::Deadlocked, "\n{}", self.text);
        assert_eq!(self.status.stuck.iter().any(|row| row.deadlocked), state == RunState::Deadlocked);
        self
    }

    fn words(&self) -> String {
        self.text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.words().contains(words), "no {words:?} in\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn omits(self, words: &str) -> Self {
        assert!(!self.words().contains(words), "{words:?} in\n{}", self.text);
        self
    }

    /// For each open call.
    #[track_caller]
    pub fn waits_for(self, ranks: &[&[u32]]) -> Self {
        assert_eq!(self.status.stuck.iter().map(|row| &row.waits_for[..]).collect::<Vec<_>>(), ranks);
        self
    }
}

#[track_caller]
pub fn deadlocked(scripts: &[Script]) -> Outcome {
    status(&job(scripts)).is(RunState::Deadlocked)
}

#[track_caller]
pub fn running(scripts: &[Script]) -> Outcome {
    status(&job(scripts)).is(RunState::Running)
}

pub fn computes(actor: &mut Actor) -> &mut Actor {
    actor
}

pub fn finalizes(actor: &mut Actor) -> &mut Actor {
    actor.enters(Function::MPI_Finalize)
}
