//! A tree of losers: the least of many numbers, where only the least is ever replaced. Unlike a heap, it makes one
//! comparison a level, at places that are known beforehand, and so needs no branch and waits for no load.

use std::hint::select_unpredictable;

pub struct LoserTree {
    /// The winner, and then each match's loser. Entrant `i` of `n` plays first at `(n + i) / 2`.
    nodes: Vec<u128>,
}

impl LoserTree {
    pub fn new(entrants: &[u128]) -> Self {
        let (mut nodes, mut winners) = (entrants.to_vec(), entrants.repeat(2));
        for at in (1..nodes.len()).rev() {
            let [a, b] = [winners[2 * at], winners[2 * at + 1]];
            (winners[at], nodes[at]) = (a.min(b), a.max(b));
        }
        nodes.iter_mut().take(1).for_each(|first| *first = winners[1]);
        Self { nodes }
    }

    #[inline]
    pub fn least(&self) -> Option<u128> {
        self.nodes.first().copied()
    }

    /// The caller owes the index of the entrant that has the least.
    #[inline]
    pub fn replace_least(&mut self, entrant: usize, mut number: u128) {
        let mut at = (self.nodes.len() + entrant) / 2;
        while at > 0 {
            let other = self.nodes[at];
            (number, self.nodes[at]) = select_unpredictable(other < number, (other, number), (number, other));
            at /= 2;
        }
        self.nodes[0] = number;
    }
}

#[cfg(test)]
mod tests {
    use super::LoserTree;

    #[test]
    fn the_least_is_found_among_any_number_of_entrants() {
        assert_eq!(LoserTree::new(&[]).least(), None);
        for count in 1..40 {
            let number = |entrant: usize, turn: usize| ((entrant * 7919 + turn * 104_729) % 101 * 64 + entrant) as u128;
            let mut entrants: Vec<_> = (0..count).map(|entrant| number(entrant, 0)).collect();
            let mut loser_tree = LoserTree::new(&entrants);
            for turn in 1..200 {
                assert_eq!(loser_tree.least(), entrants.iter().copied().min());
                let entrant = loser_tree.least().unwrap() as usize % 64;
                entrants[entrant] = number(entrant, turn);
                loser_tree.replace_least(entrant, entrants[entrant]);
            }
        }
    }
}
