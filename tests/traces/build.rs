//! Writes traces as the recorder does. Times are in microseconds.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use clog2::{Body, Preamble, Record, Writer};
use ranktrace_analysis::Report;
use ranktrace_formats::plain;
use ranktrace_model::function::Kind;
use ranktrace_model::marks::{Act, Label, LabelId, LabelKind};
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::*;
use ranktrace_trace::{Catalog, Run, Silent};
use tempfile::TempDir;

pub const WORLD: ObjectId = ObjectId(0);

#[derive(Clone)]
pub struct Recorded {
    pub header: Process,
    /// Written right after the header.
    pub snapshot: Option<Snapshot>,
    pub thread: i32,
    pub records: Vec<Record>,
    sites: Vec<(Function, StackId)>,
    pub stacks: Stacks,
    told: Written,
    defined: Vec<Function>,
    postings: u32,
    labels: Vec<Label>,
}

thread_local!(static SAMPLED: RefCell<Stacks> = RefCell::default());

/// A module of `u32::MAX` is code that has no file.
pub fn native(module: u32, offset: u64) -> Frame {
    Frame::Native { module: ModuleId(module), offset }
}

/// The stack of a sample at this instruction, in any process.
pub fn sample(module: u32, offset: u64) -> StackId {
    SAMPLED.with_borrow_mut(|stacks| stacks.intern(&[native(module, offset)]))
}

pub fn id(pid: u32) -> ProcessId {
    ProcessId { pid, started: 7 }
}

/// A process without MPI that lives for a millisecond and exits.
pub fn process(pid: u32) -> Recorded {
    let header = Process {
        id: id(pid),
        parent: id(1),
        host: "node".into(),
        boot_id: "boot".into(),
        command: vec!["app".into()],
        origin_ns: 5_000_000_000,
        wall_origin_ns: 1_700_000_000_000_000_000,
        started_ns: 5_000_000_000,
        heartbeat_ns: 5_001_000_000,
        state: State::Exited,
        ..Process::default()
    };
    Recorded {
        header,
        snapshot: None,
        thread: 0,
        records: Vec::new(),
        sites: Vec::new(),
        stacks: Stacks::default(),
        told: Written::default(),
        defined: Vec::new(),
        postings: 0,
        labels: Vec::new(),
    }
}

/// Its pid is 100 plus its rank.
pub fn rank(rank: u32, size: u32) -> Recorded {
    let mut recorded = process(100 + rank);
    recorded.header.world = Some(World { rank, size, library: "Test MPI".into(), job: None });
    recorded.communicator(0, WORLD, Object::WORLD);
    recorded
}

pub fn world<const N: usize>() -> [Recorded; N] {
    std::array::from_fn(|number| rank(number as u32, N as u32))
}

impl Recorded {
    /// Moves its whole life later.
    pub fn delayed(mut self, us: i64) -> Self {
        let Process { origin_ns, wall_origin_ns, started_ns, heartbeat_ns, .. } = &mut self.header;
        [origin_ns, wall_origin_ns, started_ns, heartbeat_ns].into_iter().for_each(|ns| *ns += us * 1000);
        self
    }

    pub fn body(&mut self, us: i64, body: Body) {
        self.records.push(Record { time: plain::seconds(us * 1000), icomm: 0, rank: 0, thread: self.thread, body });
    }

    pub fn event(&mut self, us: i64, event: Event) {
        if let Event::Enter { call, .. } | Event::Leave { call, .. } = event
            && !self.defined.contains(&call)
        {
            self.defined.push(call);
            self.note(us, Note::Function(call.definition()));
            self.body(us, plain::define_state(call, ""));
        }
        plain::encode(&event, |body| self.body(us, body));
    }

    /// The samples of a [`Note::Usage`] are in the stacks of [`sample`].
    pub fn note(&mut self, us: i64, mut note: Note) {
        if let Note::Usage(usage) = &mut note {
            for tally in usage.tallies.values_mut() {
                let frames = |stack| SAMPLED.with_borrow(|all| all.frames(stack).collect::<Vec<_>>());
                tally.samples =
                    tally.samples.iter().map(|(&stack, &count)| (self.stacks.intern(&frames(stack)), count)).collect();
            }
        }
        for note in Note::defining(&self.stacks, &mut self.told).chain([note]).collect::<Vec<_>>() {
            plain::encode_note(&note).for_each(|body| self.body(us, body));
        }
    }

    pub fn communicator(&mut self, us: i64, id: ObjectId, identity: u64) {
        let size = self.header.world.as_ref().map_or(0, |world| world.size as i32);
        self.group(us, id, identity, &Vec::from_iter(0..size), &[]);
    }

    /// With `remote` members it is an intercommunicator.
    pub fn group(&mut self, us: i64, id: ObjectId, identity: u64, members: &[i32], remote: &[i32]) {
        let [members, remote] =
            [members, remote].map(|ranks| ranks.iter().copied().map(WorldRank).collect::<Members>());
        let remote = Some(remote).filter(|remote| remote.size() > 0);
        self.note(
            us,
            Note::Object(Object {
                id,
                identity,
                kind: Kind::Communicator,
                made_by: None,
                members,
                remote,
                destinations: Vec::new(),
                name: None,
            }),
        );
    }

    pub fn site(&mut self, us: i64, call: Function, frames: &[Frame]) -> SiteId {
        let stack = self.stacks.intern(frames);
        let known = self.sites.iter().position(|&site| site == (call, stack));
        let id = SiteId(known.unwrap_or(self.sites.len()) as u32);
        if known.is_none() {
            self.sites.push((call, stack));
            self.note(us, Note::Site(Site { id, call, stack }));
        }
        id
    }

    pub fn enter(&mut self, us: i64, call: Function) {
        let site = self.site(us, call, &[]);
        self.event(us, Event::Enter { call, site });
    }

    pub fn leave(&mut self, us: i64, call: Function, outcome: Outcome) {
        self.event(us, Event::Leave { call, outcome, request: None, counts: None });
    }

    pub fn begin(&mut self, us: i64, within: Option<&Label>, name: &str) -> Label {
        let (parent, kind) = (within.map(|outer| outer.id), LabelKind::Region);
        let known = self.labels.iter().find(|label| label.parent == parent && label.name == name).cloned();
        let label = known.unwrap_or_else(|| {
            let (id, events) =
                (LabelId(self.labels.len() as u32), ranktrace_formats::marks::events(kind, name, None, 0));
            let label = Label { id, kind, parent, name: name.into(), format: String::new(), numbers: None, events };
            self.note(us, Note::Label(label.clone()));
            self.labels.push(label.clone());
            label
        });
        self.event(us, Event::Mark(label.mark(Act::Begin, None)));
        label
    }

    pub fn end(&mut self, us: i64, region: &Label) {
        self.event(us, Event::Mark(region.mark(Act::End, None)));
    }

    /// A call that takes a microsecond.
    pub fn call(&mut self, us: i64, call: Function, events: &[Event]) {
        self.enter(us, call);
        events.iter().for_each(|&event| self.event(us, event));
        self.leave(us + 1, call, Outcome::Returned);
    }

    pub fn send(&mut self, us: i64, to: i32, tag: i32, bytes: u64) {
        self.call(us, Function::MPI_Send, &[Event::Send { comm: WORLD, to: WorldRank(to), tag, bytes }]);
    }

    pub fn post_on(&mut self, us: i64, comm: ObjectId, from: i32, tag: i32) -> PostingId {
        self.postings += 1;
        let posting = PostingId(self.postings);
        self.call(us, Function::MPI_Irecv, &[Event::Post { comm, from: WorldRank(from), tag, posting }]);
        posting
    }

    pub fn post(&mut self, us: i64, from: i32, tag: i32) -> PostingId {
        self.post_on(us, WORLD, from, tag)
    }

    pub fn wait(&mut self, us: i64, posting: PostingId, from: i32, tag: i32) {
        self.call(us, Function::MPI_Wait, &[Event::Receive { posting, from: WorldRank(from), tag, bytes: 8 }]);
    }

    pub fn receive(&mut self, us: i64, from: i32, tag: i32) {
        let posting = self.post(us, from, tag);
        self.wait(us + 1, posting, from, tag);
    }

    pub fn write(&self, path: &Path) {
        let preamble = Preamble { block_size: 1024, max_thread_count: 4, ..Preamble::default() };
        let mut writer = Writer::new(File::create(path).unwrap(), preamble).unwrap();
        let header = Note::Process(Box::new(self.header.clone()));
        let head = [plain::declare_row(0)].into_iter().chain(plain::encode_note(&header));
        let snapshot = self.snapshot.clone().map(|snapshot| Note::Snapshot(Box::new(snapshot)));
        let head = head.chain(snapshot.iter().flat_map(plain::encode_note));
        let head = head.map(|body| Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body });
        head.chain(self.records.iter().copied()).for_each(|record| writer.write(&record).unwrap());
        writer.finish(&[plain::world_entry()]).unwrap();
    }
}

/// A directory whose files are `0.clog2`, `1.clog2`, ...
pub fn trace(processes: &[Recorded]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (at, process) in processes.iter().enumerate() {
        process.write(&directory.path().join(format!("{at}.clog2")));
    }
    directory
}

pub fn only_run(path: impl AsRef<Path>) -> Run {
    let mut runs = Catalog::open(&[path]).unwrap().runs;
    assert_eq!(runs.len(), 1);
    runs.remove(0)
}

pub fn report_of(path: impl AsRef<Path>) -> Report {
    Report::of(&only_run(&path), &Silent)
}

/// Also holds every trace of every test to the rule that its merged file gives the same report.
pub fn report(processes: &[Recorded]) -> Report {
    let directory = trace(processes);
    let report = report_of(&directory);
    assert_eq!(report_of(merged(&only_run(&directory), &directory, "merged")), report);
    report
}

pub fn merged(run: &Run, directory: impl AsRef<Path>, name: &str) -> PathBuf {
    let path = directory.as_ref().join(name);
    ranktrace_trace::merge(run, &Default::default(), Vec::new(), File::create(&path).unwrap(), &Silent).unwrap();
    path
}

pub fn warns(report: &Report, words: &str) -> bool {
    report.run.warnings.iter().any(|warning| ranktrace_render::warning_text(warning).contains(words))
}

/// As `report --json` prints it.
pub fn json_of(report: &Report) -> serde_json::Value {
    serde_json::to_value(ranktrace_render::json_document(report)).unwrap()
}
