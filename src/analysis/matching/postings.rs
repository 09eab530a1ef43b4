//! Puts one rank's receives back in the order they were posted, whatever the order they complete in.

use std::collections::VecDeque;

use ranktrace_schema::{Peer, PostingId};
use rustc_hash::FxHashMap;

use super::channels::{Channels, Envelope};
use super::{End, Message};

/// How many finished receives, beyond the most that were ever pending at once, wait behind a pending one. Programs
/// leave a receive posted for a whole run; it then loses its place, which at worst swaps messages of one envelope.
const PATIENCE: usize = 1024;

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub comm: u64,
    pub from: Peer,
    pub to: u32,
    pub tag: i32,
}

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Received {
        from: u32,
        tag: i32,
        end: End,
    },
    /// It took no message of this world.
    Cancelled,
    /// It may have taken one.
    Unseen,
}

#[derive(Clone, Copy)]
struct Posting {
    pattern: Pattern,
    ns: i64,
    /// Its place among those of its communicator.
    turn: u64,
}

/// A communicator's receives, from the oldest that is pending.
#[derive(Default)]
struct Line {
    first_turn: u64,
    slots: VecDeque<Option<(Posting, Fate)>>,
    pending: usize,
    most_pending: usize,
}

#[derive(Default)]
pub(super) struct Postings {
    pending: FxHashMap<PostingId, Posting>,
    lines: FxHashMap<u64, Line>,
    /// The turn at which a new line starts: above all that were handed out.
    posted: u64,
}

impl Postings {
    pub fn post<F: FnMut(Message)>(&mut self, id: PostingId, pattern: Pattern, ns: i64, channels: &mut Channels<F>) {
        // Ids wrap round, and may come back to one that never completed.
        self.resolve(id, Fate::Unseen, channels);
        let line =
            self.lines.entry(pattern.comm).or_insert_with(|| Line { first_turn: self.posted, ..Line::default() });
        self.pending.insert(id, Posting { pattern, ns, turn: line.first_turn + line.slots.len() as u64 });
        self.posted += 1;
        line.slots.push_back(None);
        line.pending += 1;
        line.most_pending = line.most_pending.max(line.pending);
    }

    /// Returns whether the receive was pending.
    pub fn resolve<F: FnMut(Message)>(&mut self, id: PostingId, fate: Fate, channels: &mut Channels<F>) -> bool {
        let Some(posting) = self.pending.remove(&id) else { return false };
        let line = self.lines.get_mut(&posting.pattern.comm).filter(|line| line.first_turn <= posting.turn);
        let Some(line) = line else {
            release(posting, fate, channels);
            return true;
        };
        line.slots[(posting.turn - line.first_turn) as usize] = Some((posting, fate));
        line.pending -= 1;
        while let Some(&slot) = line.slots.front() {
            match slot {
                Some((posting, fate)) => release(posting, fate, channels),
                None if line.slots.len() - line.pending > PATIENCE + line.most_pending => line.pending -= 1,
                None => return true,
            }
            line.slots.pop_front();
            line.first_turn += 1;
        }
        self.lines.remove(&posting.pattern.comm);
        true
    }

    /// Releases all finished receives, and gives up the pending ones.
    pub fn drain<F: FnMut(Message)>(&mut self, channels: &mut Channels<F>) -> Vec<Pattern> {
        for (posting, fate) in self.lines.drain().flat_map(|(_, line)| line.slots).flatten() {
            release(posting, fate, channels);
        }
        self.pending.drain().map(|(_, posting)| posting.pattern).collect()
    }
}

fn release<F: FnMut(Message)>(posting: Posting, fate: Fate, channels: &mut Channels<F>) {
    let Pattern { comm, to, .. } = posting.pattern;
    match fate {
        Fate::Received { from, tag, end } => {
            channels.receive(Envelope { comm, from, to, tag }, Some((posting.ns, end)))
        }
        Fate::Unseen => channels.receive_unseen(posting.pattern),
        Fate::Cancelled => {}
    }
}
