//! Counts messages by communicator, peer and class of tag, at the cost of one comparison for most.

use ranktrace_model::snapshot::{MessageCount, PeerCounts};
use ranktrace_model::{ObjectId, Peer};

const LINES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Sent,
    Received,
}

/// Messages that their communicator has not been told of yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Batch {
    key: u64,
    /// By [`Way`].
    pub counts: [MessageCount; 2],
}

impl Batch {
    pub fn object(&self) -> ObjectId {
        ObjectId((self.key >> 36) as u32)
    }

    pub fn kind(&self) -> (Peer, u8) {
        (Peer((self.key >> 4) as i32), PeerCounts::class(self.key as i32))
    }

    pub fn is_empty(&self) -> bool {
        self.counts == [MessageCount::default(); 2]
    }
}

/// Direct-mapped.
pub(crate) struct Tray([Batch; LINES]);

impl Default for Tray {
    fn default() -> Self {
        Self([Batch::default(); LINES])
    }
}

impl Tray {
    /// Adds `times` messages, or takes one back if `times` is all ones. Returns the batch that had to make room.
    #[inline(always)]
    pub fn add(&mut self, way: Way, comm: ObjectId, peer: Peer, tag: i32, times: u32) -> Option<Batch> {
        let key = u64::from(comm.0) << 36 | u64::from(peer.0 as u32) << 4 | u64::from(PeerCounts::class(tag));
        let batch = &mut self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - LINES.ilog2())) as usize];
        let former = (batch.key != key).then(|| std::mem::replace(batch, Batch { key, ..Batch::default() }));
        let counts = &mut batch.counts[way as usize];
        counts.count = counts.count.wrapping_add(times);
        counts.tag_sum = counts.tag_sum.wrapping_add(times.wrapping_mul(tag as u32));
        former
    }

    pub fn empty(&mut self) -> impl Iterator<Item = Batch> + use<> {
        std::mem::take(self).0.into_iter()
    }
}
