//! An AND/OR wait-for graph. A node is *free* if it can be shown to go on, and *blocked* otherwise, so what is blocked
//! is the largest set of which no part can move first. All work is linear in nodes and edges.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Node(pub usize);

impl Node {
    pub const FREE: Self = Self(0);
}

#[derive(Clone, Default)]
struct Gate {
    needs: Vec<Node>,
    needed_by: Vec<Node>,
    /// How many more of `needs` must be free for it to be.
    lacking: usize,
    /// It only rules out another way to go on, and is not what anybody waits for.
    aside: bool,
}

/// Which edges to follow.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edges {
    All,
    /// None that leads to an aside.
    Waits,
}

#[derive(Clone)]
pub(super) struct Graph {
    gates: Vec<Gate>,
}

impl Graph {
    /// [`Node::FREE`] and `count` nodes after it, which never go on unless they are defined.
    pub fn new(count: usize) -> Self {
        let mut graph = Self { gates: vec![Gate::default()] };
        (0..count).for_each(|_| _ = graph.never());
        graph
    }

    pub fn never(&mut self) -> Node {
        self.gates.push(Gate { lacking: 1, ..Gate::default() });
        Node(self.gates.len() - 1)
    }

    /// Makes a node that has no needs yet as free as another.
    pub fn define(&mut self, node: Node, needs: Node) {
        self.gates[node.0].needs.push(needs);
        self.gates[needs.0].needed_by.push(node);
    }

    fn gate(&mut self, needs: Vec<Node>, lacking: usize) -> Node {
        if let [only] = needs[..] {
            return only;
        }
        let node = self.never();
        self.gates[node.0].lacking = lacking;
        needs.into_iter().for_each(|needed| self.define(node, needed));
        node
    }

    pub fn all(&mut self, mut needs: Vec<Node>) -> Node {
        needs.retain(|&node| node != Node::FREE);
        let count = needs.len();
        if count == 0 { Node::FREE } else { self.gate(needs, count) }
    }

    /// A wait for nobody is one that we do not understand, so it is free.
    pub fn any(&mut self, needs: Vec<Node>) -> Node {
        if needs.is_empty() || needs.contains(&Node::FREE) { Node::FREE } else { self.gate(needs, 1) }
    }

    pub fn aside(&mut self, needs: Node) -> Node {
        let node = self.never();
        self.gates[node.0].aside = true;
        self.define(node, needs);
        node
    }

    /// Once all nodes are defined.
    pub fn solve(&mut self) {
        self.gates[Node::FREE.0].lacking = 1;
        self.free(Node::FREE);
    }

    /// Frees a node, and all that follows from that.
    pub fn free(&mut self, node: Node) {
        let mut freed = Vec::from_iter((std::mem::take(&mut self.gates[node.0].lacking) > 0).then_some(node));
        while let Some(node) = freed.pop() {
            for waiter in std::mem::take(&mut self.gates[node.0].needed_by) {
                let lacking = &mut self.gates[waiter.0].lacking;
                freed.extend((*lacking == 1).then_some(waiter));
                *lacking = lacking.saturating_sub(1);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.gates.len()
    }

    pub fn is_blocked(&self, node: Node) -> bool {
        self.gates[node.0].lacking > 0
    }

    pub fn blockers(&self, node: Node, edges: Edges) -> impl Iterator<Item = Node> {
        let needs = self.gates[node.0].needs.iter().copied();
        needs.filter(move |&next| self.is_blocked(next) && (edges == Edges::All || !self.gates[next.0].aside))
    }

    /// The strongly connected components of what blocks `starts`, each after all those that it waits for. This is
    /// Tarjan's algorithm, with a stack of its own: a chain may be as long as the job has ranks.
    pub fn components(&self, starts: impl Iterator<Item = Node>, edges: Edges) -> Vec<Vec<Node>> {
        const DONE: usize = usize::MAX;
        // From 1, a node's place in `open`, or the lowest that it reaches.
        let mut low = vec![0; self.gates.len()];
        let (mut open, mut components) = (Vec::new(), Vec::new());
        for start in starts.filter(|&start| self.is_blocked(start)) {
            let mut path = Vec::new();
            let mut entering = Some(start).filter(|start| low[start.0] == 0);
            loop {
                if let Some(node) = entering.take() {
                    open.push(node);
                    low[node.0] = open.len();
                    path.push((node, open.len(), self.blockers(node, edges)));
                }
                let Some((node, place, rest)) = path.last_mut() else { break };
                let (node, place) = (*node, *place);
                match rest.next() {
                    Some(next) if low[next.0] == 0 => entering = Some(next),
                    Some(next) => low[node.0] = low[node.0].min(low[next.0]),
                    None => {
                        path.pop();
                        if low[node.0] == place {
                            let component = open.split_off(place - 1);
                            component.iter().for_each(|member| low[member.0] = DONE);
                            components.push(component);
                        } else if let Some((parent, ..)) = path.last() {
                            low[parent.0] = low[parent.0].min(low[node.0]);
                        }
                    }
                }
            }
        }
        components
    }

    /// The shortest chain of waits from one node to a `goal`, without the first node.
    pub fn chain(&self, from: Node, goal: impl Fn(Node) -> bool) -> Option<Vec<Node>> {
        let (mut came_from, mut queue) = (FxHashMap::default(), VecDeque::from([from]));
        while let Some(node) = queue.pop_front() {
            for next in self.blockers(node, Edges::Waits) {
                if goal(next) {
                    let back = std::iter::successors(Some(node), |node| came_from.get(node).copied());
                    let mut chain: Vec<_> = [next].into_iter().chain(back.take_while(|&node| node != from)).collect();
                    chain.reverse();
                    return Some(chain);
                }
                if next != from && !came_from.contains_key(&next) {
                    came_from.insert(next, node);
                    queue.push_back(next);
                }
            }
        }
        None
    }
}
