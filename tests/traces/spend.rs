//! Writes the time account of a built trace. Times are in milliseconds, and a path is written `main;solve`.

use ranktrace_model::account::ThreadState::{Computing, Idle, NoCore};
use ranktrace_model::account::{CallTime, Interval, Sampled, StackTime, ThreadState, ThreadTime};
use ranktrace_model::{Frame, Function, Note};

use super::build::{Recorded, world};

const NS_PER_MS: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub enum Spent<'a> {
    /// Time that samples have placed. The path may be empty.
    In(ThreadState, &'a str, i64),
    /// The time in a recorded call, and the part of it on a core.
    Call(Function, &'a str, i64, i64),
}

/// The frames are an interpreter's, since those carry their names. A frame may have a line, as in `solve@12`.
fn frames(process: &mut Recorded, path: &str) -> Vec<Frame> {
    let frame = |text: &str| {
        let (name, line) = text.rsplit_once('@').map_or((text, 1), |(name, line)| (name, line.parse().unwrap()));
        Frame::Interpreted { function: process.stacks.intern_name(name, "app.py"), line }
    };
    path.rsplit(';').filter(|text| !text.is_empty()).map(frame).collect()
}

/// Adds an interval, with what each thread spent in it. The process lives at least until its end.
pub fn spend(process: &mut Recorded, [from, to]: [i64; 2], threads: &[&[Spent]]) {
    let (us, ns) = (1000 * to.max(0), |ms: i64| (ms * NS_PER_MS) as u64);
    let mut times = Vec::new();
    for (thread, spent) in (0..).zip(threads) {
        let mut time = ThreadTime { thread: Some(thread), ..ThreadTime::default() };
        for &spent in *spent {
            match spent {
                Spent::In(state, path, ms) => {
                    let frames = frames(process, path);
                    let sampled = Sampled { stack: process.stacks.intern(&frames), ..Sampled::nowhere(state) };
                    time.stacks.push(StackTime { sampled, ns: ns(ms) });
                }
                Spent::Call(function, path, ms, on_core) => {
                    let frames = frames(process, path);
                    let site = process.site(us, function, &frames);
                    time.calls.push(CallTime { site, ns: ns(ms), on_core_ns: ns(on_core) });
                }
            }
        }
        times.push(time);
    }
    let [from_ns, to_ns] = [from, to].map(|ms| process.header.started_ns + ms * NS_PER_MS);
    process.note(us, Note::Interval(Box::new(Interval { from_ns, to_ns, threads: times, ..Interval::default() })));
    process.header.heartbeat_ns = process.header.heartbeat_ns.max(to_ns);
}

/// Two ranks that load for 100 ms before the run's clock starts, read for a second, and solve for a second. Rank 1 has
/// half of rank 0's work and waits for the rest. Each has a second thread that only sleeps.
pub fn two_phases() -> [Recorded; 2] {
    use Spent::{Call, In};
    let mut ranks = world::<2>();
    for (rank, work) in ranks.iter_mut().zip([800, 400]) {
        let asleep = [In(Idle, "progress;poll", 1000)];
        spend(rank, [-100, 0], &[&[In(Computing, "", 100)]]);
        let reading = [In(Computing, "main;read@3", 300), In(Computing, "main;read@4", 300), In(Idle, "", 400)];
        spend(rank, [0, 1000], &[&reading, &asleep]);
        let waiting = Call(Function::MPI_Barrier, "main;solve", 900 - work, 50);
        let solving = [In(Computing, "main;solve;kernel", work), In(NoCore, "", 100), waiting];
        spend(rank, [1000, 2000], &[&solving, &asleep]);
    }
    ranks
}
