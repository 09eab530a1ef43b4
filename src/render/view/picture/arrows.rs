//! Messages, within a budget: all of them while they fit, and then an even sample.

/// A message from the entry of the call that sent it to the return of the call that received it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrow {
    /// These two are lanes.
    pub from: u32,
    pub to: u32,
    pub sent_ns: i64,
    pub received_ns: i64,
    pub tag: i32,
    pub bytes: u64,
    /// It is kept until the sample has been halved more often than this.
    pub(super) luck: u32,
}

#[derive(Clone, Debug)]
pub struct Arrows {
    /// In the order of their sends, once the picture is finished.
    pub kept: Vec<Arrow>,
    /// How many there were.
    pub count: u64,
    /// How many it can keep.
    pub budget: usize,
    halvings: u32,
}

impl Arrows {
    pub(super) fn new(budget: usize) -> Self {
        Self { kept: Vec::new(), count: 0, halvings: 0, budget }
    }

    #[inline]
    pub(super) fn add(&mut self, arrow: Arrow) {
        self.count += 1;
        // Multiples of the golden ratio. Every nth message would keep falling on the same ranks.
        let luck = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros();
        if luck >= self.halvings {
            self.kept.push(Arrow { luck, ..arrow });
            if self.kept.len() > self.budget {
                self.shrink();
            }
        }
    }

    pub(super) fn shrink(&mut self) {
        self.halvings += 1;
        self.kept.retain(|arrow| arrow.luck >= self.halvings);
    }

    pub(super) fn is_large(&self) -> bool {
        self.kept.len() > self.budget / 20
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_spreads_over_ranks_that_send_in_turn() {
        let mut arrows = Arrows::new(1000);
        for at in 0..100_000 {
            arrows.add(Arrow { from: at % 4, to: 0, sent_ns: at.into(), received_ns: 0, tag: 0, bytes: 0, luck: 0 });
        }
        assert!(arrows.count == 100_000 && (500..=1000).contains(&arrows.kept.len()));
        for lane in 0..4 {
            assert!(arrows.kept.iter().filter(|arrow| arrow.from == lane).count() > arrows.kept.len() / 5);
        }
    }
}
