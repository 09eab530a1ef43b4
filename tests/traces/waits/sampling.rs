//! Gives a built process its samples. Times are in milliseconds, and a sample stands for five.

use ranktrace_model::usage::{KernelGroup, KernelTime, Section, Usage};
use ranktrace_model::*;

use super::play::Play;
use crate::build::Recorded;

/// Site 0 is `MPI_Init`, and site 1 the call that comes next.
pub const IN_MPI: Section = Section::Call(SiteId(1));
pub const BETWEEN: Section = Section::Between(Some(SiteId(1)), Some(SiteId(1)));

#[derive(Clone, Copy)]
pub enum Doing {
    /// Running code from the file of this name, which has no symbols.
    In(&'static str),
    Kernel(KernelGroup),
}

pub const APP: Doing = Doing::In("app");
pub const KERNEL: Doing = Doing::Kernel(KernelGroup::Other);
pub const ASLEEP: Doing = Doing::Kernel(KernelGroup::Blocked);
pub const PREEMPTED: Doing = Doing::Kernel(KernelGroup::Preempted);

/// A thread, where it is, what it does there, and for how long.
pub type Spent = (u32, Section, Doing, u64);

pub fn end_us(process: &Recorded) -> i64 {
    (process.header.heartbeat_ns - process.header.started_ns) / 1000
}

/// Also tells the process of the files.
pub fn usage_of(process: &mut Recorded, times: &[Spent]) -> Usage {
    let mut usage = Usage { sample_ns: 5_000_000, sampled_threads: 1, ..Usage::default() };
    for (id, &(thread, region, doing, ms)) in (0..).zip(times) {
        let (tally, ns) = (usage.tallies.entry((Some(thread), region)).or_default(), ms * 1_000_000);
        match doing {
            Doing::In(file) => {
                let module = Module {
                    id: ranktrace_model::ModuleId(id),
                    path: format!("/absent/{file}").into(),
                    ..Module::default()
                };
                process.note(end_us(process), Note::Module(module));
                tally.samples.insert(crate::build::sample(id, 16), ms / 5);
            }
            Doing::Kernel(group) => tally.add_kernel(group, KernelTime { count: 1, own_ns: ns, inclusive_ns: ns }),
        }
    }
    usage
}

pub fn checkpoint(process: &mut Recorded, usage: Usage) {
    process.note(end_us(process), Note::Usage(Box::new(usage)));
}

pub fn sampled_ranks(play: Play, times: impl Fn(usize) -> Vec<Spent>) -> Vec<Recorded> {
    let mut ranks = play.finish();
    for (at, rank) in ranks.iter_mut().enumerate() {
        let usage = usage_of(rank, &times(at));
        checkpoint(rank, usage);
    }
    ranks
}
