//! Finds the cores of what is blocked: the threads that wait for nobody but each other, a rank that has finalized, or a
//! call that can never match. A core is a deadlock if all its parts stood together for a second.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::graph::{Edges, Graph, Node};
use super::model::{Leaf, Model, strand_node};
use super::scene::{Party, STOOD_NS, Scene};
use super::{Cause, Step, rows};

/// Each drops a core that does not hold. Only a job whose ranks died one by one takes more than two.
const MAX_ROUNDS: usize = 32;
const MAX_CAUSES: usize = 3;

/// The time in which some things were all true. Hosts' clocks differ, so it is kept twice: by their wall clocks, and as
/// if all hosts had started together. On one host, both are exact.
#[derive(Clone, Copy)]
pub(super) struct Span {
    since_ns: [i64; 2],
    until_ns: [i64; 2],
    has_death: bool,
}

impl Span {
    pub const ALWAYS: Self = Self { since_ns: [i64::MIN; 2], until_ns: [i64::MAX; 2], has_death: false };

    fn both(party: &Party, ns: i64) -> [i64; 2] {
        let ns = party.member.on_run_clock(ns);
        [ns, ns.saturating_sub(party.host_start_ns)]
    }

    /// From a time of the party's, for ever.
    pub fn from(party: &Party, since_ns: i64) -> Self {
        Self { since_ns: Self::both(party, since_ns), ..Self::ALWAYS }
    }

    /// From then to its last sign of life.
    pub fn of(party: &Party, since_ns: i64) -> Self {
        let until_ns = Self::both(party, party.member.header.heartbeat_ns);
        Self { until_ns, has_death: party.is_dead(), ..Self::from(party, since_ns) }
    }

    pub fn since_ns(&self) -> i64 {
        self.since_ns[0]
    }

    fn and(self, other: Self) -> Self {
        Self {
            since_ns: [0, 1].map(|clock| self.since_ns[clock].max(other.since_ns[clock])),
            until_ns: [0, 1].map(|clock| self.until_ns[clock].min(other.until_ns[clock])),
            has_death: self.has_death || other.has_death,
        }
    }

    fn is_long(self) -> bool {
        (0..2).any(|clock| self.until_ns[clock].saturating_sub(self.since_ns[clock]) >= STOOD_NS)
    }
}

/// A strongly connected component, with all that it waits for.
#[derive(Clone)]
struct Reach {
    /// Its own.
    strands: Vec<usize>,
    waits_for_other_strands: bool,
    span: Span,
    has_finalized: bool,
    has_mismatch: bool,
}

/// Whom to leave out of a core whose parts did not stand together.
#[derive(Clone, Copy)]
enum Omit {
    Latecomers,
    FirstToDie,
}

pub(super) struct Verdict {
    /// Empty unless there is a deadlock.
    pub causes: Vec<Cause>,
    /// By strand.
    pub is_blocked: Vec<bool>,
    /// The strands in the cores.
    pub culprits: Vec<usize>,
}

struct Judge<'a> {
    scene: &'a Scene<'a>,
    model: &'a Model<'a>,
    graph: Graph,
}

pub(super) fn of(scene: &Scene, model: &Model) -> Verdict {
    let judge = |omit| {
        let mut judge = Judge { scene, model, graph: model.graph.clone() };
        (0..MAX_ROUNDS).any(|_| judge.drop_false_cores(omit)).then(|| judge.verdict())
    };
    let mut verdicts = [Omit::Latecomers, Omit::FirstToDie].into_iter().filter_map(judge);
    let none = || Verdict { causes: Vec::new(), is_blocked: vec![false; scene.strands.len()], culprits: Vec::new() };
    verdicts.find(|verdict| !verdict.causes.is_empty()).unwrap_or_else(none)
}

impl Judge<'_> {
    fn strand(&self, node: Node) -> Option<usize> {
        node.0.checked_sub(1).filter(|&strand| strand < self.scene.strands.len())
    }

    fn span(&self, strand: usize) -> Span {
        let strand = &self.scene.strands[strand];
        Span::of(&self.scene.parties[strand.party], strand.thread.since_ns)
    }

    /// The cores, and the leaves that any blocked thread reaches.
    fn cores(&self, edges: Edges) -> (Vec<Reach>, Vec<&Leaf>) {
        let components = self.graph.components((0..self.scene.strands.len()).map(strand_node), edges);
        let mut places = vec![usize::MAX; self.graph.len()];
        let (mut reaches, mut leaves) = (Vec::<Reach>::new(), Vec::new());
        for nodes in components {
            let strands: Vec<_> = nodes.iter().filter_map(|&node| self.strand(node)).sorted().collect();
            let span = strands.iter().map(|&strand| self.span(strand)).fold(Span::ALWAYS, Span::and);
            let mut reach =
                Reach { strands, waits_for_other_strands: false, span, has_finalized: false, has_mismatch: false };
            for (leaf, span) in nodes.iter().filter_map(|node| self.model.leaves.get(node)) {
                reach.span = reach.span.and(*span);
                *(if matches!(leaf, Leaf::Mismatch(_)) { &mut reach.has_mismatch } else { &mut reach.has_finalized }) =
                    true;
                leaves.push(leaf);
            }
            let blockers = nodes.iter().flat_map(|&node| self.graph.blockers(node, edges));
            for next in blockers.filter_map(|next| reaches.get(places[next.0])) {
                reach.waits_for_other_strands |= next.waits_for_other_strands || !next.strands.is_empty();
                reach.span = reach.span.and(next.span);
                reach.has_finalized |= next.has_finalized;
                reach.has_mismatch |= next.has_mismatch;
            }
            nodes.iter().for_each(|node| places[node.0] = reaches.len());
            reaches.push(reach);
        }
        reaches.retain(|reach| !reach.strands.is_empty() && !reach.waits_for_other_strands);
        (reaches, leaves)
    }

    /// Returns whether there were none.
    fn drop_false_cores(&mut self, omit: Omit) -> bool {
        // Living ranks are still where they were seen, so between hosts their own durations are enough.
        let holds = |core: &Reach| core.span.is_long() || (!core.span.has_death && self.scene.machines > 1);
        let false_cores: Vec<_> = self.cores(Edges::All).0.into_iter().filter(|core| !holds(core)).collect();
        for Reach { strands, span, .. } in &false_cores {
            let fits = |&strand: &usize| match omit {
                Omit::Latecomers => Span { since_ns: self.span(strand).since_ns, ..*span }.is_long(),
                Omit::FirstToDie => Span { until_ns: self.span(strand).until_ns, ..*span }.is_long(),
            };
            let misfits: Vec<_> = strands.iter().copied().filter(|strand| !fits(strand)).collect();
            for &strand in if misfits.is_empty() { strands } else { &misfits } {
                self.graph.free(strand_node(strand));
            }
        }
        false_cores.is_empty()
    }

    fn verdict(&self) -> Verdict {
        let (mut cores, leaves) = self.cores(Edges::Waits);
        cores.sort_by_key(|core| core.strands[0]);
        let (mut mismatches, mut finalized) = (BTreeMap::new(), Vec::new());
        for leaf in leaves {
            match leaf {
                Leaf::Mismatch(mismatch) => {
                    let key = (mismatch.camps[0].1[0], mismatch.communicator.identity, mismatch.number);
                    mismatches.insert(key, mismatch);
                }
                Leaf::Finalized(rank) => finalized.push(*rank),
            }
        }
        let mismatches = mismatches.into_values().map(|mismatch| Cause::Mismatch((**mismatch).clone()));
        let rest = || cores.iter().filter(|core| !core.has_mismatch);
        let waiters = rest().filter(|core| core.has_finalized).flat_map(|core| &core.strands);
        let waiters: Vec<_> = waiters.map(|&strand| self.rank(strand)).sorted().dedup().collect();
        finalized.sort_unstable();
        let finalized = (!waiters.is_empty()).then_some(Cause::Finalized { ranks: finalized, waiters });
        // Pairs or rows of ranks often deadlock alike, and one of them tells all.
        let places = |core: &&Reach| -> Vec<_> {
            let place = |&strand: &usize| self.scene.strands[strand].open.map(|(call, _)| call);
            core.strands.iter().map(place).sorted().dedup().collect()
        };
        let alike = rest().filter(|core| !core.has_finalized).into_group_map_by(places);
        let alike = alike.into_values().sorted_by_key(|cores| cores[0].strands[0]);
        let cycles = alike.map(|cores| Cause::Cycle { steps: self.cycle(cores[0]), others: cores.len() - 1 });
        Verdict {
            causes: mismatches.chain(finalized).chain(cycles).take(MAX_CAUSES).collect(),
            is_blocked: (0..self.scene.strands.len()).map(|at| self.graph.is_blocked(strand_node(at))).collect(),
            culprits: cores.iter().flat_map(|core| &core.strands).copied().collect(),
        }
    }

    fn rank(&self, strand: usize) -> u32 {
        self.scene.parties[self.scene.strands[strand].party].member.rank
    }

    /// A short cycle through the core's first thread, and through another if it has one.
    fn cycle(&self, core: &Reach) -> Vec<Step> {
        let first = strand_node(core.strands[0]);
        let second = self.graph.chain(first, |node| node != first && self.strand(node).is_some());
        let back = second.and_then(|there| {
            let second = *there.last()?;
            Some([vec![second], self.graph.chain(second, |node| node == first)?].concat())
        });
        let others = back.into_iter().flatten().filter(|&node| node != first);
        let strands = [first].into_iter().chain(others).filter_map(|node| self.strand(node));
        strands
            .filter_map(|at| Some(Step { who: rows::who(self.scene, at), call: self.scene.strands[at].open?.0 }))
            .collect()
    }
}
