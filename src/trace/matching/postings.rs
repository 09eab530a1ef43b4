//! Puts one rank's receives back in the order they were posted, whatever the order they complete in.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ranktrace_model::{ANY_TAG, Peer, PostingId};
use rustc_hash::FxHashMap;

use super::dependencies::End;

/// How many finished receives, beyond the most that were ever pending at once, wait behind a pending one. Programs
/// leave a receive posted for a whole run; it then loses its place, which at worst swaps messages of one envelope.
const PATIENCE: usize = 1024;

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub comm: u64,
    pub from: Peer,
    pub to: u32,
    pub tag: i32,
}

impl Pattern {
    /// Whether a receive with this pattern may be for the message that the probe found.
    pub fn follows(self, probe: Self) -> bool {
        let same_source = probe.from == self.from || probe.from == Peer::ANY || self.from == Peer::ANY;
        let same_tag = probe.tag == self.tag || probe.tag == ANY_TAG || self.tag == ANY_TAG;
        probe.comm == self.comm && same_source && same_tag
    }
}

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
        let Self { comm, to, .. } = self;
        let from = Peer(self.from as i32);
        [(from, self.tag), (from, ANY_TAG), (Peer::ANY, self.tag), (Peer::ANY, ANY_TAG)].map(|(from, tag)| Pattern {
            comm,
            from,
            to,
            tag,
        })
    }
}

/// A receive that has been posted.
#[derive(Clone, Copy)]
pub struct Posting {
    /// The entry of the call that posted it.
    pub posted: End,
    /// The return of a probe that had waited for the message.
    pub probe: Option<End>,
    /// True for the receive of an `MPI_Isendrecv`, whose size may be its buffer's and not its message's.
    pub is_exchange: bool,
}

/// What became of a posted receive.
#[derive(Clone, Copy)]
pub enum Fate {
    Received {
        from: u32,
        tag: i32,
        bytes: u64,
        end: End,
    },
    /// It took no message of this world.
    Cancelled,
    /// It may have taken one.
    Unseen,
    /// It stands for so many receives that a pause hid.
    Skipped(u64),
}

/// Takes receives in the order of their posting.
pub trait Outfall {
    fn release(&mut self, pattern: Pattern, posting: Posting, fate: Fate);
}

type Slots = VecDeque<Option<(Pattern, Posting, Fate)>>;

/// A communicator's receives, from the oldest that is pending.
struct Line {
    first_turn: u64,
    slots: Slots,
    pending: usize,
    most_pending: usize,
}

#[derive(Default)]
pub(super) struct Postings {
    /// A receive that has had no other beside it, as most blocking ones. It is in neither table.
    lone: Option<(PostingId, Pattern, Posting)>,
    /// Each with its turn: its place among those of its communicator.
    pending: FxHashMap<PostingId, (Pattern, Posting, u64)>,
    lines: FxHashMap<u64, Line>,
    /// The slots of a line that has gone, for their memory.
    spare: Slots,
    /// The turn at which a new line starts: above all that were handed out.
    posted: u64,
}

impl Postings {
    #[inline]
    pub fn post(&mut self, id: PostingId, pattern: Pattern, posting: Posting, out: &mut impl Outfall) {
        if self.lone.is_none() && self.pending.is_empty() {
            return self.lone = Some((id, pattern, posting));
        }
        self.line_up_lone();
        // Ids wrap round, and may come back to one that never completed.
        self.resolve(id, Fate::Unseen, out);
        self.line_up(id, pattern, posting);
    }

    fn line_up_lone(&mut self) {
        if let Some((id, pattern, posting)) = self.lone.take() {
            self.line_up(id, pattern, posting);
        }
    }

    fn line_up(&mut self, id: PostingId, pattern: Pattern, posting: Posting) {
        let new =
            || Line { first_turn: self.posted, slots: std::mem::take(&mut self.spare), pending: 0, most_pending: 0 };
        let line = self.lines.entry(pattern.comm).or_insert_with(new);
        self.pending.insert(id, (pattern, posting, line.first_turn + line.slots.len() as u64));
        self.posted += 1;
        line.slots.push_back(None);
        line.pending += 1;
        line.most_pending = line.most_pending.max(line.pending);
    }

    /// Puts so many receives that a pause hid behind those that were posted before it.
    pub fn skip(&mut self, pattern: Pattern, posting: Posting, count: u64, out: &mut impl Outfall) {
        self.line_up_lone();
        self.posted += 1;
        match self.lines.get_mut(&pattern.comm) {
            Some(line) => {
                line.slots.push_back(Some((pattern, posting, Fate::Skipped(count))));
                self.advance(pattern.comm, out);
            }
            None => out.release(pattern, posting, Fate::Skipped(count)),
        }
    }

    pub fn pending(&mut self, id: PostingId) -> Option<&mut Posting> {
        self.line_up_lone();
        self.pending.get_mut(&id).map(|(_, posting, _)| posting)
    }

    /// Returns whether the receive was pending.
    #[inline]
    pub fn resolve(&mut self, id: PostingId, fate: Fate, out: &mut impl Outfall) -> bool {
        if let Some((_, pattern, posting)) = self.lone.take_if(|(lone, ..)| *lone == id) {
            out.release(pattern, posting, fate);
            return true;
        }
        let Some((pattern, posting, turn)) = self.pending.remove(&id) else { return false };
        let line = self.lines.get_mut(&pattern.comm).filter(|line| line.first_turn <= turn);
        let Some(line) = line else {
            out.release(pattern, posting, fate);
            return true;
        };
        line.slots[(turn - line.first_turn) as usize] = Some((pattern, posting, fate));
        line.pending -= 1;
        self.advance(pattern.comm, out);
        true
    }

    /// Releases the receives at the front of a line that have finished.
    fn advance(&mut self, comm: u64, out: &mut impl Outfall) {
        let Entry::Occupied(mut entry) = self.lines.entry(comm) else { return };
        let line = entry.get_mut();
        while let Some(&slot) = line.slots.front() {
            match slot {
                Some((pattern, posting, fate)) => out.release(pattern, posting, fate),
                None if line.slots.len() - line.pending > PATIENCE + line.most_pending => line.pending -= 1,
                None => return,
            }
            line.slots.pop_front();
            line.first_turn += 1;
        }
        self.spare = entry.remove().slots;
    }

    /// Releases all finished receives, and gives up the pending ones.
    pub fn drain(&mut self, out: &mut impl Outfall) -> Vec<(Pattern, Posting)> {
        self.line_up_lone();
        for (pattern, posting, fate) in self.lines.drain().flat_map(|(_, line)| line.slots).flatten() {
            out.release(pattern, posting, fate);
        }
        self.pending.drain().map(|(_, (pattern, posting, _))| (pattern, posting)).collect()
    }
}
