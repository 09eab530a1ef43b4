//! Messages, within a budget: all of them while they fit, and then an even sample.

/// A message from the entry of the call that sent it to the return of the call that received it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrow {
    /// The lanes of the sender and of the receiver.
    pub from: u32,
    pub to: u32,
    pub sent_ns: i64,
    pub received_ns: i64,
    pub tag: i32,
    pub bytes: u64,
    /// The arrow is kept until the sample has been halved more often than this.
    pub(super) level: u32,
}

#[derive(Default)]
pub struct Arrows {
    /// In the order of their sends, once the picture is finished.
    pub kept: Vec<Arrow>,
    /// How many messages there were.
    pub count: u64,
    /// How many arrows it can keep.
    pub budget: usize,
    halvings: u32,
}

impl Arrows {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    #[inline]
    pub(super) fn add(&mut self, arrow: Arrow) {
        self.count += 1;
        // Every nth message would keep falling on the same ranks, so the sample goes by multiples of the golden ratio.
        let level = self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros();
        if level >= self.halvings {
            self.kept.push(Arrow { level, ..arrow });
            if self.kept.len() > self.budget {
                self.shrink();
            }
        }
    }

    fn shrink(&mut self) {
        self.halvings += 1;
        self.kept.retain(|arrow| arrow.level >= self.halvings);
    }

    pub(super) fn shrink_if_large(&mut self) -> bool {
        (self.kept.len() > self.budget / 20).then(|| self.shrink()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_spreads_over_ranks_that_send_in_turn() {
        let mut arrows = Arrows::new(1000);
        for at in 0..100_000 {
            arrows.add(Arrow { from: at % 4, to: 0, sent_ns: at.into(), received_ns: 0, tag: 0, bytes: 0, level: 0 });
        }
        assert!(arrows.count == 100_000 && (500..=1000).contains(&arrows.kept.len()));
        for lane in 0..4 {
            assert!(arrows.kept.iter().filter(|arrow| arrow.from == lane).count() > arrows.kept.len() / 5);
        }
    }
}
