//! An AND/OR wait-for graph. A node is *free* if it can be shown to go on, and *blocked* otherwise, so what is blocked
//! is the largest set of which no part can move first. All work is linear in nodes and edges.

use std::collections::VecDeque;

use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node(pub usize);

impl Node {
    pub const FREE: Self = Self(0);

    fn index(self) -> NodeIndex {
        NodeIndex::new(self.0)
    }
}

#[derive(Clone, Copy)]
struct NodeState {
    /// How many more of the node's successors must be free for it to be free.
    lacking: usize,
    /// True if the node only rules out another way to go on, and is not what anybody waits for.
    is_indirect: bool,
}

/// Which edges to follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edges {
    All,
    /// None that leads to a node from [`Graph::indirect`].
    Waits,
}

/// An edge leads from a node to one that it needs.
#[derive(Clone, Default)]
pub(crate) struct Graph(DiGraph<NodeState, ()>);

impl Graph {
    /// Has [`Node::FREE`] and `count` nodes after it, which stay blocked unless they are defined.
    pub fn new(count: usize) -> Self {
        let mut graph = Self::default();
        (0..=count).for_each(|_| _ = graph.never());
        graph
    }

    /// Adds a node that is blocked for good.
    pub fn never(&mut self) -> Node {
        self.add(Vec::new(), NodeState { lacking: 1, is_indirect: false })
    }

    /// Makes a node that has no needs yet as free as another.
    pub fn define(&mut self, node: Node, needs: Node) {
        self.0.add_edge(node.index(), needs.index(), ());
    }

    fn add(&mut self, successors: Vec<Node>, needs: NodeState) -> Node {
        let node = Node(self.0.add_node(needs).index());
        // petgraph lists the latest edge first, and the cycle that is reported should go through the lowest ranks.
        successors.into_iter().rev().for_each(|successor| self.define(node, successor));
        node
    }

    fn combine(&mut self, needs: Vec<Node>, lacking: usize) -> Node {
        if let [only] = needs[..] { only } else { self.add(needs, NodeState { lacking, is_indirect: false }) }
    }

    pub fn all(&mut self, mut needs: Vec<Node>) -> Node {
        needs.retain(|&node| node != Node::FREE);
        let count = needs.len();
        if count == 0 { Node::FREE } else { self.combine(needs, count) }
    }

    /// A wait for nobody is one that we do not understand, so it is free.
    pub fn any(&mut self, needs: Vec<Node>) -> Node {
        if needs.is_empty() || needs.contains(&Node::FREE) { Node::FREE } else { self.combine(needs, 1) }
    }

    /// Adds a node that is as free as `needs`, but is left out of [`Edges::Waits`].
    pub fn indirect(&mut self, needs: Node) -> Node {
        self.add(vec![needs], NodeState { lacking: 1, is_indirect: true })
    }

    /// Frees a node and all that follows from that. Once all nodes are defined, freeing [`Node::FREE`] solves the
    /// graph.
    pub fn free(&mut self, node: Node) {
        let mut freed = Vec::from_iter((std::mem::take(&mut self.0[node.index()].lacking) > 0).then_some(node.index()));
        while let Some(node) = freed.pop() {
            let mut waiters = self.0.neighbors_directed(node, Incoming).detach();
            while let Some(waiter) = waiters.next_node(&self.0) {
                let lacking = &mut self.0[waiter].lacking;
                freed.extend((*lacking == 1).then_some(waiter));
                *lacking = lacking.saturating_sub(1);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.node_count()
    }

    pub fn is_blocked(&self, node: Node) -> bool {
        self.0[node.index()].lacking > 0
    }

    fn blocks(&self, node: NodeIndex, edges: Edges) -> bool {
        self.0[node].lacking > 0 && (edges == Edges::All || !self.0[node].is_indirect)
    }

    pub fn blockers(&self, node: Node, edges: Edges) -> impl Iterator<Item = Node> {
        self.0.neighbors(node.index()).filter(move |&next| self.blocks(next, edges)).map(|next| Node(next.index()))
    }

    /// The strongly connected components of what blocks `starts`, each after all those that it waits for.
    pub fn components(&self, starts: impl Iterator<Item = Node>, edges: Edges) -> Vec<Vec<Node>> {
        let blocking = EdgeFiltered::from_fn(&self.0, |edge| self.blocks(edge.target(), edges));
        let mut search = Dfs::empty(&blocking);
        search.stack.extend(starts.filter(|&start| self.is_blocked(start)).map(Node::index));
        while search.next(&blocking).is_some() {}
        // `tarjan_scc` is recursive, and a chain of waits may be as long as the job has ranks.
        let reached = kosaraju_scc(&blocking).into_iter().filter(|nodes| search.discovered[nodes[0].index()]);
        reached.map(|nodes| nodes.into_iter().map(|node| Node(node.index())).collect()).collect()
    }

    /// The shortest chain of waits from one node to another that is a `goal`, with both its ends.
    pub fn chain(&self, from: Node, goal: impl Fn(Node) -> bool) -> Option<Vec<Node>> {
        let (mut came_from, mut queue) = (FxHashMap::from_iter([(from, None)]), VecDeque::from([from]));
        while let Some(node) = queue.pop_front() {
            if goal(node) {
                let mut chain: Vec<_> = std::iter::successors(Some(node), |node| came_from[node]).collect();
                chain.reverse();
                return Some(chain);
            }
            for next in self.blockers(node, Edges::Waits) {
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    Some(node)
                });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_ring_is_one_component_and_needs_no_deep_stack() {
        const RING: usize = 100_000;
        let (mut graph, waiter) = (Graph::new(RING + 2), Node(RING + 1));
        (1..=RING).for_each(|at| graph.define(Node(at), Node(at % RING + 1)));
        graph.define(waiter, Node(1));
        graph.free(Node::FREE);
        let components = graph.components([waiter].into_iter(), Edges::All);
        assert_eq!(components.iter().map(Vec::len).collect::<Vec<_>>(), [RING, 1]);
    }
}
