//! Puts one rank's receives back in the order they were posted, whatever the order they complete in.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ranktrace_schema::{Peer, PostingId};
use rustc_hash::FxHashMap;

use super::End;
use super::channels::{Channels, Envelope, Receive};
use super::dependencies::Sink;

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
    /// It stands for so many receives that a pause hid.
    Skipped(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Posting {
    pub pattern: Pattern,
    pub posted: End,
    /// As in [`Receive`].
    pub probe: Option<End>,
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
    /// Each with its turn: its place among those of its communicator.
    pending: FxHashMap<PostingId, (Posting, u64)>,
    lines: FxHashMap<u64, Line>,
    /// The slots of a line that has gone, for their memory.
    spare: VecDeque<Option<(Posting, Fate)>>,
    /// The turn at which a new line starts: above all that were handed out.
    posted: u64,
}

impl Postings {
    pub fn post<S: Sink>(&mut self, id: PostingId, posting: Posting, channels: &mut Channels<S>) {
        // Ids wrap round, and may come back to one that never completed.
        self.resolve(id, Fate::Unseen, channels);
        let new = || Line { first_turn: self.posted, slots: std::mem::take(&mut self.spare), ..Line::default() };
        let line = self.lines.entry(posting.pattern.comm).or_insert_with(new);
        self.pending.insert(id, (posting, line.first_turn + line.slots.len() as u64));
        self.posted += 1;
        line.slots.push_back(None);
        line.pending += 1;
        line.most_pending = line.most_pending.max(line.pending);
    }

    /// Puts so many receives that a pause hid behind those that were posted before it.
    pub fn skip<S: Sink>(&mut self, posting: Posting, count: u64, channels: &mut Channels<S>) {
        self.posted += 1;
        match self.lines.get_mut(&posting.pattern.comm) {
            Some(line) => {
                line.slots.push_back(Some((posting, Fate::Skipped(count))));
                self.advance(posting.pattern.comm, channels);
            }
            None => release(posting, Fate::Skipped(count), channels),
        }
    }

    /// Notes that a matched probe, which posts its message's receive, has returned.
    pub fn probed(&mut self, id: PostingId, end: End) {
        self.pending.entry(id).and_modify(|(posting, _)| posting.probe = Some(end));
    }

    /// Returns whether the receive was pending.
    pub fn resolve<S: Sink>(&mut self, id: PostingId, fate: Fate, channels: &mut Channels<S>) -> bool {
        let Some((posting, turn)) = self.pending.remove(&id) else { return false };
        let line = self.lines.get_mut(&posting.pattern.comm).filter(|line| line.first_turn <= turn);
        let Some(line) = line else {
            release(posting, fate, channels);
            return true;
        };
        line.slots[(turn - line.first_turn) as usize] = Some((posting, fate));
        line.pending -= 1;
        self.advance(posting.pattern.comm, channels);
        true
    }

    /// Releases the receives at the front of a line that have finished.
    fn advance<S: Sink>(&mut self, comm: u64, channels: &mut Channels<S>) {
        let Entry::Occupied(mut entry) = self.lines.entry(comm) else { return };
        let line = entry.get_mut();
        while let Some(&slot) = line.slots.front() {
            match slot {
                Some((posting, fate)) => release(posting, fate, channels),
                None if line.slots.len() - line.pending > PATIENCE + line.most_pending => line.pending -= 1,
                None => return,
            }
            line.slots.pop_front();
            line.first_turn += 1;
        }
        self.spare = entry.remove().slots;
    }

    /// Releases all finished receives, and gives up the pending ones.
    pub fn drain<S: Sink>(&mut self, channels: &mut Channels<S>) -> Vec<(Pattern, End)> {
        for (posting, fate) in self.lines.drain().flat_map(|(_, line)| line.slots).flatten() {
            release(posting, fate, channels);
        }
        self.pending.drain().map(|(_, (posting, _))| (posting.pattern, posting.posted)).collect()
    }
}

fn release<S: Sink>(posting: Posting, fate: Fate, channels: &mut Channels<S>) {
    let Posting { pattern: pattern @ Pattern { comm, to, .. }, posted, probe } = posting;
    match fate {
        Fate::Received { from, tag, end } => {
            channels.receive(Envelope { comm, from, to, tag }, Some(Receive { posted, probe, end }))
        }
        Fate::Unseen => channels.receive_unseen(pattern),
        Fate::Skipped(count) => {
            channels.skip(Envelope { comm, from: pattern.from.0 as u32, to, tag: pattern.tag }, 0, count)
        }
        Fate::Cancelled => {}
    }
}
