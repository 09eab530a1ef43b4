//! Records a made-up job of any length, by feeding the recorder's own collector what the hooks would push.
//!
//! In each step the ranks work, pass a message round a ring, and meet in `MPI_Allreduce`. Times are in nanoseconds.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ranktrace_collector::{Budget, CallObserver, ClockPair, Collector, Log, Prefetch, RingReader, TimeScale, drain};
use ranktrace_formats::first_block::{self, StoredSnapshot};
use ranktrace_model::account::{CallTime, Interval, Sampled, StackTime, ThreadState, ThreadTime};
use ranktrace_model::function::Kind;
use ranktrace_model::*;
use ranktrace_ring::file::RingHeader;
use ranktrace_ring::ring::{Cell, Producer, Ring};
use ranktrace_ring::slot::{Definition, Operation, Slot};

const CALLS: [Function; 7] = [
    Function::MPI_Init,
    Function::MPI_Irecv,
    Function::MPI_Isend,
    Function::MPI_Wait,
    Function::MPI_Allreduce,
    Function::MPI_Finalize,
    Function::MPI_Send,
];
/// About what a call takes if it does not wait, and what `MPI_Init` and `MPI_Finalize` take.
const CALL_NS: i64 = 400;
const SETUP_NS: i64 = 1_000_000;
const RING_SLOTS: usize = 1 << 14;
/// The slots are collected at least this often.
const ROUND_NS: i64 = 100_000_000;
pub const WALL_ORIGIN_NS: i64 = 1_800_000_000_123_456_789;

pub struct Job<'a> {
    pub ranks: u32,
    pub length_ns: i64,
    /// How long a rank works in a step.
    pub work_ns: i64,
    /// For the step that begins at a time: the rank that works longer, and by how much.
    pub slow: &'a (dyn Fn(i64) -> (u32, i64) + Sync),
    /// How many messages rank 0 sends to itself in each step, as part of its work.
    pub chatter: u32,
    /// Over how many lines the samples of the work are spread.
    pub lines: u32,
    pub budget: Budget,
}

struct Observer(Stacks);

impl CallObserver for Observer {
    fn stacks(&mut self) -> &mut Stacks {
        &mut self.0
    }

    fn quiet_until(&self) -> i64 {
        i64::MAX
    }
}

impl Prefetch for Observer {}

struct Recorder<'a> {
    job: &'a Job<'a>,
    producer: Producer<'a>,
    reader: RingReader<'a>,
    collector: Collector,
    observer: Observer,
    file: File,
    now: i64,
    pushed: usize,
    /// The open interval of the time account: its bounds, and its time in each site's calls.
    interval: ([i64; 2], [i64; CALLS.len()]),
}

impl Recorder<'_> {
    fn push(&mut self, slot: Slot) {
        self.producer.renew();
        self.producer.push(slot.to_words());
        self.pushed += 1;
    }

    fn define(&mut self, definition: Definition) {
        let bytes = definition.to_bytes();
        for (index, chunk) in bytes.chunks(24).enumerate() {
            let word = |at: usize| chunk.iter().skip(at).take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte));
            let left = (bytes.len() - 24 * index) as u32;
            self.push(Slot::Chunk { left, first: word(0), second: word(8), third: word(16) });
        }
    }

    /// Lets time pass, in the call of a site or else at work.
    fn pass(&mut self, until: i64, site: Option<u32>) {
        while self.now < until {
            let end = until.min(self.interval.0[1]);
            site.inspect(|&site| self.interval.1[site as usize] += end - self.now);
            self.now = end;
            if end == self.interval.0[1] {
                self.end_interval();
            }
        }
    }

    fn end_interval(&mut self) {
        let next = Interval::end(WALL_ORIGIN_NS + self.now, self.now) - WALL_ORIGIN_NS;
        let ([from_ns, _], in_calls) = std::mem::replace(&mut self.interval, ([self.now, next], [0; _]));
        self.collect();
        let work_ns = (self.now - from_ns - in_calls.iter().sum::<i64>()) as u64;
        let calls = (0..).zip(in_calls).filter(|&(_, ns)| ns > 0);
        let calls = calls.map(|(site, ns)| CallTime { site: SiteId(site), ns: ns as u64, on_core_ns: ns as u64 });
        let stacks = (0..self.job.lines).map(|line| {
            let frame = Frame::Interpreted { function: self.observer.0.intern_name("work", "job.py"), line };
            let sampled =
                Sampled { stack: self.observer.0.intern(&[frame]), ..Sampled::nowhere(ThreadState::Computing) };
            StackTime { sampled, ns: work_ns / u64::from(self.job.lines) }
        });
        let time = ThreadTime { thread: Some(0), name: None, calls: calls.collect(), stacks: stacks.collect() };
        let interval = Interval { from_ns, to_ns: self.now, threads: vec![time], ..Interval::default() };
        self.collector.log.write_stacks(&self.observer.0);
        self.collector.log.encoder.note(0, 0, &Note::Interval(Box::new(interval)));
    }

    /// A call from now on, which does not return before `least`. Its slots are given their site and their times.
    fn call(&mut self, call: Function, least: i64, first: impl Fn(u32, u64) -> Slot, last: impl Fn(u64) -> Slot) {
        let site = CALLS.iter().position(|&known| known == call).unwrap_or(0) as u32;
        self.push(first(site, self.now as u64));
        self.pass(least.max(self.now) + CALL_NS / 2 + scatter(self.now, CALL_NS), Some(site));
        self.push(last(self.now as u64));
        self.pass(self.now + scatter(self.now, CALL_NS / 2), None);
        if self.pushed > RING_SLOTS / 2 || self.now - self.collector.scale.now() > ROUND_NS {
            self.collect();
        }
    }

    /// Does what the flusher does in a round.
    fn collect(&mut self) {
        let Self { reader, collector, observer, .. } = self;
        collector.scale.advance(ClockPair { ticks: self.now as u64, ns: self.now });
        reader.consumer.refresh();
        loop {
            let border = Some(collector.next_border()).filter(|&ns| ns <= self.now);
            let turn = |reader: &mut RingReader, bound| {
                reader.collect::<Observer>(collector, observer, bound, u64::MAX);
                Ok::<_, Infallible>(())
            };
            let Ok(()) =
                drain(std::slice::from_mut(reader), |it| it, [border.unwrap_or(self.now) as u64, u64::MAX], turn);
            let Some(border) = border else { break };
            collector.pass_border(border);
        }
        collector.end_round();
        reader.consumer.release();
        self.pushed = 0;
    }

    fn write_out(&mut self) -> io::Result<()> {
        let (offset, bytes) = self.collector.log.encoder.pages().take(Vec::new());
        self.file.write_all_at(&bytes, offset)
    }

    /// Receives from one rank and sends to another. The message arrives at the time `sent`.
    fn exchange(&mut self, [from, to]: [u32; 2], tag: i32, sent: i64) {
        let begin = |operation, peer: u32| {
            let (object, peer, bytes) = (0, CommRank(peer as i32), 8192);
            move |site, ticks| Slot::Begin { operation, term: 0, site, ticks, object, peer, tag, bytes }
        };
        let finish =
            |handle| move |ticks| Slot::Finish { source: CommRank(from as i32), ticks, handle, tag, bytes: 8192 };
        self.call(Function::MPI_Irecv, 0, begin(Operation::Post, from), leave(1));
        let (send, handle) = if from == to && sent == 0 { (Function::MPI_Send, 0) } else { (Function::MPI_Isend, 2) };
        self.call(send, 0, begin(Operation::Send, to), leave(handle));
        self.call(Function::MPI_Wait, sent, enter, finish(1));
        if handle != 0 {
            self.call(Function::MPI_Wait, 0, enter, finish(handle));
        }
    }

    fn run(&mut self, rank: u32) -> io::Result<()> {
        let &Job { ranks, length_ns, work_ns, slow, chatter, .. } = self.job;
        self.push(Slot::ThreadStart { tid: 1, ticks: 0, pthread: 1 });
        (0..).zip(CALLS).for_each(|(id, call)| self.define(Definition::Site { id, call, frames: Vec::new() }));
        let (id, identity, members) = (ObjectId(0), Object::WORLD, (0..ranks as i32).map(WorldRank).collect());
        self.define(Definition::Object(Object {
            id,
            identity,
            kind: Kind::Communicator,
            made_by: None,
            members,
            remote: None,
            destinations: Vec::new(),
            name: None,
        }));
        self.call(Function::MPI_Init, SETUP_NS, enter, leave(0));
        let (mut start, left) = (SETUP_NS + 2 * CALL_NS, (rank + ranks - 1) % ranks);
        for step in 0.. {
            let (slow_rank, more_ns) = slow(start);
            let done = |rank| {
                start
                    + work_ns
                    + if rank == slow_rank { more_ns } else { -scatter(start + i64::from(rank), work_ns / 50) }
            };
            (0..chatter).filter(|_| rank == 0).for_each(|_| self.exchange([0, 0], 99, 0));
            self.pass(done(rank), None);
            self.exchange([left, (rank + 1) % ranks], step % 3, done(left) + 3 * CALL_NS);
            start += work_ns + more_ns + 12 * CALL_NS;
            let (operation, peer) = (Operation::Collective, CommRank::NONE);
            let sum = |site, ticks| Slot::Begin { operation, term: 0, site, ticks, object: 0, peer, tag: 8, bytes: 8 };
            self.call(Function::MPI_Allreduce, start - 2 * CALL_NS, sum, leave(0));
            if self.collector.log.encoder.held() > 1 << 17 {
                self.write_out()?;
            }
            if start >= length_ns {
                break;
            }
        }
        self.call(Function::MPI_Finalize, start + SETUP_NS, enter, leave(0));
        self.end_interval();
        self.collector.log.write_totals();
        self.write_out()?;
        self.file.set_len(self.collector.log.encoder.pages().file_length())
    }
}

fn enter(site: u32, ticks: u64) -> Slot {
    Slot::Enter { site, ticks, subject: 0 }
}

fn leave(handle: u64) -> impl Fn(u64) -> Slot {
    move |ticks| Slot::Leave { exit: Outcome::Returned, ticks, handle }
}

/// A number below `limit` that seems random.
pub fn scatter(seed: i64, limit: i64) -> i64 {
    let mixed = (seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) * limit as u64) >> 32) as i64
}

impl Job<'_> {
    /// Writes one rank's file into a directory.
    pub fn record(&self, rank: u32, directory: &Path) -> io::Result<()> {
        let (header, cells) = (RingHeader::default(), Vec::from_iter((0..RING_SLOTS).map(|_| Cell::default())));
        let mut collector = Collector::new(Log::default(), TimeScale::new(ClockPair { ticks: 0, ns: 0 }, false));
        collector.log.encoder.pages().rank = rank as i32;
        collector.set_budget(Budget { wall_origin_ns: WALL_ORIGIN_NS, ..self.budget }, 0);
        let mut recorder = Recorder {
            job: self,
            producer: Producer::new(Ring { positions: &header.positions, cells: &cells }),
            reader: RingReader::new(collector.new_decoder(), &header, &[], &cells, 0),
            collector,
            observer: Observer(Stacks::default()),
            file: File::create_new(directory.join(format!("{rank}.clog2")))?,
            now: 0,
            pushed: 0,
            interval: ([0, Interval::end(WALL_ORIGIN_NS, 0) - WALL_ORIGIN_NS], [0; _]),
        };
        recorder.run(rank)?;
        let process = Process {
            id: ProcessId { pid: 1000 + rank, started: 1 },
            host: "node".into(),
            command: vec!["simulated".into()],
            world: Some(World { rank, size: self.ranks, library: "no MPI".into(), job: Some("job".into()) }),
            wall_origin_ns: WALL_ORIGIN_NS,
            heartbeat_ns: recorder.now,
            state: State::Exited,
            ..Process::default()
        };
        recorder.file.write_all_at(&first_block::encode(&process, 1, StoredSnapshot::default()), 0)
    }
}
