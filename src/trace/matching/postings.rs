//! Puts one rank's receives back in the order they were posted, whatever the order they complete in.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ranktrace_model::PostingId;
use rustc_hash::FxHashMap;

use super::dependencies::Posting;
use super::queues::{Queues, ReceiveOutcome};

/// How many finished receives, beyond the most that were ever pending at once, wait behind a pending one. Programs
/// leave a receive posted for a whole run; it then loses its place, which at worst swaps messages of one envelope.
const MAX_HELD: usize = 1024;

/// A communicator's receives, from the oldest that is pending.
#[derive(Default)]
struct PostedQueue {
    first_turn: u64,
    /// A pending receive's slot is empty.
    slots: VecDeque<Option<(Posting, ReceiveOutcome)>>,
    pending: usize,
    most_pending: usize,
}

#[derive(Default)]
pub(super) struct Postings {
    /// A receive that has had no other beside it, like most blocking ones. It is in neither table.
    lone: Option<(PostingId, Posting)>,
    /// Each has its turn, which is its place among the receives of its communicator.
    pending: FxHashMap<PostingId, (Posting, u64)>,
    by_comm: FxHashMap<u64, PostedQueue>,
    /// The last queue that became empty. The next one reuses its memory.
    spare: PostedQueue,
    /// The turn at which a new queue starts. It is above all that were handed out.
    posted: u64,
    /// How many receives took a message after they had lost their places.
    pub out_of_order: u64,
}

impl Postings {
    #[inline]
    pub fn post(&mut self, id: PostingId, posting: Posting, out: &mut impl Queues) {
        if self.lone.is_none() && self.pending.is_empty() {
            return self.lone = Some((id, posting));
        }
        self.enqueue_lone();
        // Ids wrap round, and may come back to one that never completed.
        self.resolve(id, ReceiveOutcome::Unseen, out);
        self.enqueue(id, posting);
    }

    fn enqueue_lone(&mut self) {
        if let Some((id, posting)) = self.lone.take() {
            self.enqueue(id, posting);
        }
    }

    fn enqueue(&mut self, id: PostingId, posting: Posting) {
        let new = || PostedQueue { first_turn: self.posted, most_pending: 0, ..std::mem::take(&mut self.spare) };
        let queue = self.by_comm.entry(posting.pattern.comm).or_insert_with(new);
        self.pending.insert(id, (posting, queue.first_turn + queue.slots.len() as u64));
        self.posted += 1;
        queue.slots.push_back(None);
        queue.pending += 1;
        queue.most_pending = queue.most_pending.max(queue.pending);
    }

    /// Puts a receive that has already finished behind those that were posted before it.
    pub fn append(&mut self, posting: Posting, outcome: ReceiveOutcome, out: &mut impl Queues) {
        self.enqueue_lone();
        self.posted += 1;
        let Some(queue) = self.by_comm.get_mut(&posting.pattern.comm) else { return out.receive(posting, outcome) };
        queue.slots.push_back(Some((posting, outcome)));
        self.advance(posting.pattern.comm, out);
    }

    pub fn pending(&mut self, id: PostingId) -> Option<&mut Posting> {
        self.enqueue_lone();
        self.pending.get_mut(&id).map(|(posting, _)| posting)
    }

    /// Returns whether the receive was pending.
    #[inline]
    pub fn resolve(&mut self, id: PostingId, outcome: ReceiveOutcome, out: &mut impl Queues) -> bool {
        if let Some((_, posting)) = self.lone.take_if(|(lone, _)| *lone == id) {
            out.receive(posting, outcome);
            return true;
        }
        let Some((posting, turn)) = self.pending.remove(&id) else { return false };
        if let Some(queue) = self.by_comm.get_mut(&posting.pattern.comm).filter(|queue| queue.first_turn <= turn) {
            queue.slots[(turn - queue.first_turn) as usize] = Some((posting, outcome));
            queue.pending -= 1;
            self.advance(posting.pattern.comm, out);
        } else {
            self.out_of_order += u64::from(matches!(outcome, ReceiveOutcome::Received(_)));
            out.receive(posting, outcome);
        }
        true
    }

    /// Passes on the finished receives at the front of a communicator's queue.
    fn advance(&mut self, comm: u64, out: &mut impl Queues) {
        let Entry::Occupied(mut entry) = self.by_comm.entry(comm) else { return };
        let queue = entry.get_mut();
        while let Some(&slot) = queue.slots.front() {
            match slot {
                Some((posting, outcome)) => out.receive(posting, outcome),
                None if queue.slots.len() - queue.pending > MAX_HELD + queue.most_pending => queue.pending -= 1,
                None => return,
            }
            queue.slots.pop_front();
            queue.first_turn += 1;
        }
        self.spare = entry.remove();
    }

    /// Passes on all finished receives, and returns the pending ones.
    pub fn drain(&mut self, out: &mut impl Queues) -> Vec<Posting> {
        self.enqueue_lone();
        let finished = self.by_comm.drain().flat_map(|(_, queue)| queue.slots).flatten();
        finished.for_each(|(posting, outcome)| out.receive(posting, outcome));
        self.pending.drain().map(|(_, (posting, _))| posting).collect()
    }
}
