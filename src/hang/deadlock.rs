//! Finds the knots of the wait-for graph: sets of threads that wait only for each other, for a rank that has finalized,
//! or for a collective that can never match. A knot is a deadlock if all its waits lasted for one second together.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::graph::{Edges, Graph, Node};
use crate::job_state::{JobState, Overlap};
use crate::status::{Cause, CycleStep};
use crate::wait_graph::{DeadEnd, WaitGraph, thread_node};

/// Each round drops the knots whose waits did not overlap. Only a job whose ranks died one by one takes more than two.
const MAX_ROUNDS: usize = 32;
const MAX_CAUSES: usize = 3;

/// A strongly connected component, with all that it waits for.
struct Component {
    /// The threads of the component itself.
    threads: Vec<usize>,
    overlap: Overlap,
    waits_for_other_threads: bool,
    has_finalized: bool,
    has_mismatch: bool,
}

/// Which threads to leave out of a knot whose waits did not overlap.
#[derive(Clone, Copy)]
enum Omit {
    Latecomers,
    FirstToDie,
}

#[derive(Default)]
pub(crate) struct Deadlock {
    /// Empty unless there is a deadlock.
    pub causes: Vec<Cause>,
    /// The threads that are in a knot, or wait for one.
    pub blocked: FxHashSet<usize>,
    /// The threads in the knots.
    pub culprits: FxHashSet<usize>,
}

struct Search<'a> {
    job: &'a JobState<'a>,
    waits: &'a WaitGraph<'a>,
    graph: Graph,
}

impl Deadlock {
    pub fn find(job: &JobState, waits: &WaitGraph) -> Self {
        let search = |omit| {
            let mut search = Search { job, waits, graph: waits.graph.clone() };
            (0..MAX_ROUNDS).any(|_| search.drop_false_knots(omit)).then(|| search.deadlock())
        };
        let mut found = [Omit::Latecomers, Omit::FirstToDie].into_iter().filter_map(search);
        found.find(|deadlock| !deadlock.causes.is_empty()).unwrap_or_default()
    }
}

impl Search<'_> {
    fn thread(&self, node: Node) -> Option<usize> {
        node.0.checked_sub(1).filter(|&thread| thread < self.job.threads.len())
    }

    fn overlap(&self, thread: usize) -> Overlap {
        Overlap::of(self.job.process_of(thread), self.job.threads[thread].snapshot.since_ns)
    }

    /// The knots, and the dead ends that any blocked thread reaches.
    fn knots(&self, edges: Edges) -> (Vec<Component>, Vec<&DeadEnd>) {
        let components = self.graph.components((0..self.job.threads.len()).map(thread_node), edges);
        let mut places = vec![usize::MAX; self.graph.len()];
        let (mut seen, mut dead_ends) = (Vec::<Component>::new(), Vec::new());
        for nodes in components {
            let threads: Vec<_> = nodes.iter().filter_map(|&node| self.thread(node)).sorted().collect();
            let overlap = threads.iter().map(|&thread| self.overlap(thread)).fold(Overlap::ALWAYS, Overlap::and);
            let (waits_for_other_threads, has_finalized, has_mismatch) = (false, false, false);
            let mut component = Component { threads, overlap, waits_for_other_threads, has_finalized, has_mismatch };
            for (dead_end, overlap) in nodes.iter().filter_map(|node| self.waits.dead_ends.get(node)) {
                component.overlap = component.overlap.and(*overlap);
                match dead_end {
                    DeadEnd::Mismatch(_) => component.has_mismatch = true,
                    DeadEnd::Finalized(_) => component.has_finalized = true,
                }
                dead_ends.push(dead_end);
            }
            let blockers = nodes.iter().flat_map(|&node| self.graph.blockers(node, edges));
            for next in blockers.filter_map(|next| seen.get(places[next.0])) {
                component.waits_for_other_threads |= next.waits_for_other_threads || !next.threads.is_empty();
                component.overlap = component.overlap.and(next.overlap);
                component.has_finalized |= next.has_finalized;
                component.has_mismatch |= next.has_mismatch;
            }
            nodes.iter().for_each(|node| places[node.0] = seen.len());
            seen.push(component);
        }
        seen.retain(|component| !component.threads.is_empty() && !component.waits_for_other_threads);
        (seen, dead_ends)
    }

    /// Frees threads of the knots whose waits did not overlap. Returns true if there was no such knot.
    fn drop_false_knots(&mut self, omit: Omit) -> bool {
        // Living ranks are still where they were seen, so across hosts it is enough that each is stalled by its own
        // clock.
        let holds = |knot: &Component| knot.overlap.is_long() || (!knot.overlap.has_death && self.job.machines > 1);
        let false_knots: Vec<_> = self.knots(Edges::All).0.into_iter().filter(|knot| !holds(knot)).collect();
        for Component { threads, overlap, .. } in &false_knots {
            let fits = |&thread: &usize| match omit {
                Omit::Latecomers => Overlap { since_ns: self.overlap(thread).since_ns, ..*overlap }.is_long(),
                Omit::FirstToDie => Overlap { until_ns: self.overlap(thread).until_ns, ..*overlap }.is_long(),
            };
            let misfits: Vec<_> = threads.iter().copied().filter(|thread| !fits(thread)).collect();
            for &thread in if misfits.is_empty() { threads } else { &misfits } {
                self.graph.free(thread_node(thread));
            }
        }
        false_knots.is_empty()
    }

    fn deadlock(&self) -> Deadlock {
        let (mut knots, dead_ends) = self.knots(Edges::Waits);
        knots.sort_by_key(|knot| knot.threads[0]);
        let (mut mismatches, mut finalized) = (BTreeMap::new(), Vec::new());
        for dead_end in dead_ends {
            match dead_end {
                DeadEnd::Mismatch(mismatch) => {
                    let key = (mismatch.choices[0].1[0], mismatch.communicator.identity, mismatch.number);
                    mismatches.insert(key, mismatch);
                }
                DeadEnd::Finalized(rank) => finalized.push(*rank),
            }
        }
        let mismatches = mismatches.into_values().map(|mismatch| Cause::Mismatch((**mismatch).clone()));
        let rest = || knots.iter().filter(|knot| !knot.has_mismatch);
        let waiters = rest().filter(|knot| knot.has_finalized).flat_map(|knot| &knot.threads);
        let waiters: Vec<_> = waiters.map(|&thread| self.job.process_of(thread).member.rank).sorted().dedup().collect();
        finalized.sort_unstable();
        let finalized = (!waiters.is_empty()).then_some(Cause::Finalized { ranks: finalized, waiters });
        // Pairs or rows of ranks often deadlock in the same functions, and then one cycle is reported for all.
        let places = |knot: &&Component| -> Vec<_> {
            let place = |&thread: &usize| self.job.threads[thread].open.map(|(function, _)| function);
            knot.threads.iter().map(place).sorted().dedup().collect()
        };
        let alike = rest().filter(|knot| !knot.has_finalized).into_group_map_by(places);
        let alike = alike.into_values().sorted_by_key(|knots| knots[0].threads[0]);
        let cycles = alike.map(|knots| Cause::Cycle { steps: self.cycle(knots[0]), others: knots.len() - 1 });
        Deadlock {
            causes: mismatches.chain(finalized).chain(cycles).take(MAX_CAUSES).collect(),
            blocked: (0..self.job.threads.len()).filter(|&at| self.graph.is_blocked(thread_node(at))).collect(),
            culprits: knots.iter().flat_map(|knot| &knot.threads).copied().collect(),
        }
    }

    /// A short cycle through the knot's first thread, and through a second one if the knot has more.
    fn cycle(&self, knot: &Component) -> Vec<CycleStep> {
        let first = thread_node(knot.threads[0]);
        let to_second = self.graph.chain(first, |node| node != first && self.thread(node).is_some());
        let back = to_second.and_then(|nodes| self.graph.chain(*nodes.last()?, |node| node == first));
        let others = back.into_iter().flatten().filter(|&node| node != first);
        let step = |at| Some(CycleStep { who: self.job.who(at), function: self.job.threads[at].open?.0 });
        [first].into_iter().chain(others).filter_map(|node| step(self.thread(node)?)).collect()
    }
}
