//! What decides which receive a message goes to.

use ranktrace_model::{ANY_TAG, WorldRank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Envelope {
    pub comm: u64,
    pub from: u32,
    pub to: u32,
    pub tag: i32,
}

impl Envelope {
    /// The patterns that accept it, narrowest first.
    pub fn patterns(self) -> [Pattern; 4] {
        let (from, tag) = (WorldRank(self.from as i32), self.tag);
        let pattern = |from, tag| Pattern { comm: self.comm, from, to: self.to, tag };
        [pattern(from, tag), pattern(from, ANY_TAG), pattern(WorldRank::ANY, tag), pattern(WorldRank::ANY, ANY_TAG)]
    }
}

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub comm: u64,
    pub from: WorldRank,
    pub to: u32,
    pub tag: i32,
}

impl Pattern {
    /// Whether a receive with this pattern may be for the message that the probe found.
    pub fn follows(self, probe: Self) -> bool {
        let same_source = probe.from == self.from || probe.from == WorldRank::ANY || self.from == WorldRank::ANY;
        let same_tag = probe.tag == self.tag || probe.tag == ANY_TAG || self.tag == ANY_TAG;
        probe.comm == self.comm && same_source && same_tag
    }

    /// The only envelope that it accepts, if it has no wildcard.
    pub fn envelope(self) -> Option<Envelope> {
        let Self { comm, from, to, tag } = self;
        from.rank().filter(|_| tag != ANY_TAG).map(|from| Envelope { comm, from, to, tag })
    }
}
