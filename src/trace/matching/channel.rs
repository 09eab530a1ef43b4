//! The sends and receives of one envelope that wait for their other end.

use std::collections::VecDeque;

use super::dependencies::{End, Ending, Posting};
use super::queues::Received;

#[derive(Clone, Copy)]
pub(super) struct Send {
    pub end: End,
    pub bytes: u64,
    pub serial: u64,
    /// Its place among the messages to its receiver.
    pub turn: u64,
    /// It takes its place at its call's entry, but is paired only once that call is known not to have failed.
    pub ending: Option<Ending>,
}

/// It has no second part if it was posted, but its outcome was not seen.
pub(super) type Receive = (Posting, Option<Received>);

/// One kind of end of an envelope's messages, oldest first.
pub(super) struct Queue<T> {
    /// Each end comes with the number of unseen ends that stand right before it.
    pub ends: VecDeque<(u64, T)>,
    /// The number of unseen ends after the last one.
    pub unseen: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { ends: VecDeque::new(), unseen: 0 }
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, end: T) {
        self.ends.push_back((std::mem::take(&mut self.unseen), end));
    }

    pub fn skip(&mut self, count: u64) {
        self.unseen = self.unseen.saturating_add(count);
    }

    pub fn unseen_first(&mut self) -> &mut u64 {
        self.ends.front_mut().map_or(&mut self.unseen, |(unseen, _)| unseen)
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.unseen == 0
    }

    /// Takes the oldest end if it was seen. Otherwise it removes up to `step` unseen ends.
    #[inline]
    pub fn take(&mut self, step: u64) -> Option<T> {
        match self.unseen_first() {
            0 => return self.ends.pop_front().map(|(_, end)| end),
            unseen => *unseen = unseen.saturating_sub(step),
        }
        None
    }

    /// Takes out an end, and leaves `instead` unseen ones in its place.
    pub fn remove(&mut self, at: usize, instead: u64) -> Option<T> {
        let (before, end) = self.ends.remove(at)?;
        let after = self.ends.get_mut(at).map_or(&mut self.unseen, |(unseen, _)| unseen);
        *after = after.saturating_add(before).saturating_add(instead);
        Some(end)
    }
}

#[derive(Default)]
pub(super) struct Channel {
    pub sends: Queue<Send>,
    pub receives: Queue<Receive>,
}
