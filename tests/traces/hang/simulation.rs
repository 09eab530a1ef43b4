//! Random programs on a small model of MPI, which knows whether they can go on.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ranktrace_hang::{RunState, Status};
use ranktrace_model::Function;

use super::stage::*;
use crate::build::only_run;

const RANKS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    /// A standard send may be `buffered`, which the trace does not show.
    Send {
        call: Function,
        to: usize,
        tag: i32,
        buffered: bool,
    },
    Receive {
        from: i32,
        tag: i32,
    },
    Barrier,
    /// For any or all of the rank's open requests, or for its last.
    Wait(Function),
}

#[derive(Clone, Copy)]
struct Request {
    instruction: Instruction,
    /// The other side's rank, and the message's tag.
    partner: Option<(usize, i32)>,
    is_seen: bool,
}

#[derive(Default)]
struct Machine {
    programs: [Vec<Instruction>; RANKS],
    counters: [usize; RANKS],
    requests: [Vec<Request>; RANKS],
    /// Every send's rank and request, in the order of their arrival.
    sends: Vec<(usize, usize)>,
}

impl Machine {
    fn barriers(requests: &[Request]) -> usize {
        requests.iter().filter(|request| matches!(request.instruction, Instruction::Barrier)).count()
    }

    fn is_complete(&self, rank: usize, at: usize) -> bool {
        let Request { instruction, partner, .. } = self.requests[rank][at];
        match instruction {
            Instruction::Barrier => {
                self.requests.iter().all(|theirs| Self::barriers(theirs) >= Self::barriers(&self.requests[rank][..=at]))
            }
            _ => {
                partner.is_some()
                    || matches!(instruction, Instruction::Send { call: Function::MPI_Isend, buffered: true, .. })
            }
        }
    }

    fn awaited(&self, rank: usize, call: Function) -> Vec<usize> {
        let mut open = (0..self.requests[rank].len()).filter(|&at| !self.requests[rank][at].is_seen);
        if call == Function::MPI_Wait { open.next_back().into_iter().collect() } else { open.collect() }
    }

    fn deliver(&mut self) {
        for (sender, at) in self.sends.clone() {
            let Request { instruction: Instruction::Send { to, tag: sent, .. }, partner: None, .. } =
                self.requests[sender][at]
            else {
                continue;
            };
            let takes = |request: &&mut Request| {
                request.partner.is_none()
                    && matches!(request.instruction, Instruction::Receive { from, tag }
                        if [ANY, sender as i32].contains(&from) && [ANY, sent].contains(&tag))
            };
            if let Some(receive) = self.requests[to].iter_mut().find(takes) {
                receive.partner = Some((sender, sent));
                self.requests[sender][at].partner = Some((to, sent));
            }
        }
    }

    fn step(&mut self, rank: usize) -> bool {
        let Some(&instruction) = self.programs[rank].get(self.counters[rank]) else { return false };
        if let Instruction::Wait(call) = instruction {
            let awaited = self.awaited(rank, call);
            let mut complete: Vec<_> = awaited.iter().copied().filter(|&at| self.is_complete(rank, at)).collect();
            let needed = if call == Function::MPI_Waitany { awaited.len().min(1) } else { awaited.len() };
            if complete.len() < needed {
                return false;
            }
            complete.drain(..needed).for_each(|at| self.requests[rank][at].is_seen = true);
        } else {
            self.sends
                .extend(matches!(instruction, Instruction::Send { .. }).then_some((rank, self.requests[rank].len())));
            self.requests[rank].push(Request { instruction, partner: None, is_seen: false });
            self.deliver();
        }
        self.counters[rank] += 1;
        true
    }

    /// Each rank stops to compute when it has come as far as its limit.
    fn run(&mut self, limits: [usize; RANKS]) {
        while (0..RANKS).filter(|&rank| self.counters[rank] < limits[rank] && self.step(rank)).count() > 0 {}
    }

    fn has_finished(&self) -> bool {
        (0..RANKS).all(|rank| self.counters[rank] == self.programs[rank].len())
    }

    fn stage<'a>(&self, rank: usize, limit: usize, actor: &'a mut Actor) -> &'a mut Actor {
        for request in &self.requests[rank] {
            match (request.instruction, request.partner.filter(|_| request.is_seen)) {
                (Instruction::Send { to, tag, .. }, _) if request.is_seen => actor.sent(to as i32, tag),
                (Instruction::Send { call, to, tag, .. }, _) => actor.sends(call, to as i32, tag),
                (Instruction::Receive { .. }, Some((from, tag))) => actor.received(from as i32, tag),
                (Instruction::Receive { from, tag }, None) => actor.irecv(from, tag),
                _ if request.is_seen => actor.passed(Function::MPI_Ibarrier, None),
                _ => actor.meets(Function::MPI_Ibarrier, None),
            };
        }
        let open = actor.snapshot.operations.len() as u32;
        match self.programs[rank].get(self.counters[rank]) {
            _ if self.counters[rank] == limit => actor,
            Some(&Instruction::Wait(call)) => actor.waits(call, open - self.awaited(rank, call).len() as u32..open),
            _ => finalizes(actor),
        }
    }

    fn state(&self, limits: [usize; RANKS]) -> RunState {
        let actors = many(RANKS, |rank, actor| self.stage(rank as usize, limits[rank as usize], actor));
        Status::of(&only_run(directory(&actors))).state
    }
}

/// Both sides of each exchange are added together, and each may wait for it. With `blocking`, both do.
fn programs(tags: &'static [i32], blocking: bool) -> impl Strategy<Value = [Vec<Instruction>; RANKS]> {
    let waits = if blocking {
        vec![Some(Function::MPI_Wait)]
    } else {
        vec![None, None, None, Some(Function::MPI_Wait), Some(Function::MPI_Waitall), Some(Function::MPI_Waitany)]
    };
    let exchange = (
        (0..RANKS, 1..RANKS, prop::sample::select(tags)),
        (prop::sample::select(&[Function::MPI_Isend, Function::MPI_Issend][..]), any::<bool>(), 0..12),
        prop::array::uniform4(prop::sample::select(waits)),
    );
    prop::collection::vec(exchange, 1..14).prop_map(move |exchanges| {
        let mut programs: [Vec<Instruction>; RANKS] = Default::default();
        for ((sender, step, tag), (call, buffered, twist), waits) in exchanges {
            let (to, from) = ((sender + step) % RANKS, sender as i32);
            let (from, wanted) = match twist {
                1 => (ANY, tag),
                2 => (from, ANY),
                3 => (ANY, ANY),
                4 if blocking => (from, tag + 1),
                5 if blocking => (to as i32 ^ 1, tag),
                _ => (from, tag),
            };
            let parts = match twist {
                0 => (0..RANKS).map(|rank| (rank, Instruction::Barrier)).collect(),
                _ => vec![
                    (sender, Instruction::Send { call, to, tag, buffered }),
                    (to, Instruction::Receive { from, tag: wanted }),
                ],
            };
            for (rank, instruction) in parts {
                programs[rank].extend([instruction].into_iter().chain(waits[rank].map(Instruction::Wait)));
            }
        }
        programs.iter_mut().for_each(|program| program.push(Instruction::Wait(Function::MPI_Waitall)));
        programs
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_program_that_goes_on_to_finish_was_never_deadlocked(
        programs in programs(&[0, 7, 23, 39], false),
        (slow, limit) in (0..RANKS, 0..6usize),
    ) {
        let mut machine = Machine { programs, ..Machine::default() };
        let limits = std::array::from_fn(|rank| if rank == slow { limit } else { usize::MAX });
        machine.run(limits);
        let state = machine.state(limits);
        machine.run([usize::MAX; RANKS]);
        prop_assert!(state == RunState::Running || !machine.has_finished());
    }

    #[test]
    fn a_program_of_blocking_calls_is_deadlocked_exactly_if_it_cannot_finish(programs in programs(&[0, 1, 2], true)) {
        let mut machine = Machine { programs, ..Machine::default() };
        machine.run([usize::MAX; RANKS]);
        prop_assert_eq!(machine.state([usize::MAX; RANKS]) == RunState::Deadlocked, !machine.has_finished());
    }
}
