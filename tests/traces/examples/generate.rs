//! Writes the trace of a made-up job, for the benchmarks: `generate DIRECTORY RANKS EVENTS`.
//!
//! In each step the ranks work, pass a message round a ring and, every fourth time, meet in `MPI_Allreduce`. Rank 1
//! works three times as long as the others, so the report must name it. Prints the number of events written.

use std::error::Error;
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use clog2::{Body, Preamble, Record, Writer};
use ranktrace_formats::plain;
use ranktrace_model::function::Kind;
use ranktrace_model::*;

const CALLS: [Function; 6] = [
    Function::MPI_Init,
    Function::MPI_Irecv,
    Function::MPI_Isend,
    Function::MPI_Waitall,
    Function::MPI_Allreduce,
    Function::MPI_Finalize,
];
const WORLD: ObjectId = ObjectId(0);
/// The events of four steps of one rank.
const ROUND_EVENTS: u64 = 4 * 10 + 3;
const CALL_NS: i64 = 200;
const START_NS: i64 = 1000;

/// How long a rank works in a step. It varies a little, so that the waits do.
fn work_ns(rank: usize, step: u64) -> i64 {
    (if rank == 1 { 30_000 } else { 10_000 }) + ((rank as u64 * 7919 + step % 4 * 104_729) % 1000) as i64
}

/// When each rank sends in each of a round's steps, and when the last enters its collective. All rounds are alike.
fn plan(ranks: usize) -> ([Vec<i64>; 4], i64) {
    let mut now = vec![0; ranks];
    let sends = std::array::from_fn(|step| {
        let sends: Vec<i64> = (0..ranks).map(|rank| now[rank] + work_ns(rank, step as u64) + CALL_NS).collect();
        now = (0..ranks).map(|rank| (sends[rank] + CALL_NS).max(sends[(rank + ranks - 1) % ranks]) + CALL_NS).collect();
        sends
    });
    (sends, now.into_iter().max().unwrap_or(0))
}

struct Rank {
    writer: Writer<BufWriter<File>>,
    events: u64,
}

impl Rank {
    fn write(&mut self, ns: i64, bodies: impl IntoIterator<Item = Body>) -> Result<(), clog2::Error> {
        let time = plain::seconds(ns);
        bodies.into_iter().try_for_each(|body| self.writer.write(&Record { time, icomm: 0, rank: 0, thread: 0, body }))
    }

    fn note(&mut self, note: Note) -> Result<(), clog2::Error> {
        self.write(0, plain::encode_note(&note))
    }

    fn call(
        &mut self,
        call: Function,
        [start, end]: [i64; 2],
        begun: &[Event],
        completed: &[Event],
    ) -> Result<(), clog2::Error> {
        let enter =
            Event::Enter { call, site: SiteId(CALLS.iter().take_while(|&&known| known != call).count() as u32) };
        let request =
            (call == Function::MPI_Isend).then_some(RequestId((self.events % u64::from(RequestId::MAX)) as u32 + 1));
        let leave = Event::Leave { call, outcome: Outcome::Returned, request, counts: None };
        let first = [&enter].into_iter().chain(begun).map(|event| (start, event));
        for (ns, event) in first.chain(completed.iter().chain([&leave]).map(|event| (end, event))) {
            let mut last = None;
            plain::encode(event, |body| last = Some(body));
            self.write(ns, last)?;
            self.events += 1;
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, ranks, events] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: generate DIRECTORY RANKS EVENTS".into());
    };
    let (size, events): (u32, u64) = (ranks.parse()?, events.parse()?);
    let ranks = Some(size as usize).filter(|&ranks| ranks > 1).ok_or("there must be at least 2 ranks")?;
    let (rounds, (sends, last)) = (events.div_ceil(ROUND_EVENTS * u64::from(size)) as i64, plan(ranks));
    let (round_ns, mut written) = (last + CALL_NS, 0);
    let end = START_NS + rounds * round_ns;
    fs::create_dir_all(directory)?;
    for rank in 0..ranks {
        let file = BufWriter::new(File::create_new(Path::new(directory).join(format!("{rank}.clog2")))?);
        let preamble = Preamble { block_size: 16 << 10, max_thread_count: 1, ..Preamble::default() };
        let mut out = Rank { writer: Writer::new(file, preamble)?, events: 0 };
        out.write(0, [plain::declare_row(0)])?;
        out.note(Note::Process(Box::new(Process {
            id: ProcessId { pid: 1000 + rank as u32, started: 1 },
            host: "node".into(),
            command: vec!["generated".into()],
            world: Some(World { rank: rank as u32, size, library: "no MPI".into(), job: Some("job".into()) }),
            heartbeat_ns: end + CALL_NS,
            state: State::Exited,
            ..Process::default()
        })))?;
        let members = (0..size as i32).map(WorldRank).collect();
        let kind = Kind::Communicator;
        out.note(Note::Object(Object {
            id: WORLD,
            identity: Object::WORLD,
            kind,
            made_by: None,
            members,
            remote: None,
            destinations: Vec::new(),
            name: None,
        }))?;
        for (id, call) in (0..).zip(CALLS) {
            out.note(Note::Function(call.definition()))?;
            out.write(0, [plain::define_state(call, "")])?;
            out.note(Note::Site(Site { id: SiteId(id), call, stack: Default::default() }))?;
        }

        out.call(Function::MPI_Init, [0, START_NS], &[], &[])?;
        let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        let (from, to, comm, tag, bytes) = (WorldRank(left as i32), WorldRank(right as i32), WORLD, 0, 8192);
        for origin in (0..rounds).map(|round| START_NS + round * round_ns) {
            let mut now = origin;
            for sends in &sends {
                let (sent, posting) = (origin + sends[rank], PostingId(out.events as u32));
                out.call(
                    Function::MPI_Irecv,
                    [sent - CALL_NS, sent],
                    &[Event::Post { comm, from, tag, posting }],
                    &[],
                )?;
                let request = RequestId((out.events % u64::from(RequestId::MAX)) as u32 + 1);
                out.call(Function::MPI_Isend, [sent, sent + CALL_NS], &[Event::Send { comm, to, tag, bytes }], &[])?;
                now = (sent + CALL_NS).max(origin + sends[left]) + CALL_NS;
                let completed =
                    [Event::Receive { posting, from, tag, bytes }, Event::Completed { request, freed: false }];
                out.call(Function::MPI_Waitall, [sent + CALL_NS, now], &[], &completed)?;
            }
            let sum = Event::Collective { object: WORLD, root: WorldRank::NONE, bytes: 8 };
            out.call(Function::MPI_Allreduce, [now, origin + round_ns], &[sum], &[])?;
        }
        out.call(Function::MPI_Finalize, [end, end + CALL_NS], &[], &[])?;
        written += out.events;
        out.writer.finish(&[plain::world_entry()])?;
    }
    println!("{written}");
    Ok(())
}
