//! Numbers the ends of one rank's messages from that rank's steps alone. The nth send with an envelope goes to the nth
//! receive that was posted for it, so whoever holds both ranks' ends can pair them later, wherever they were numbered.

use std::collections::VecDeque;

use ranktrace_model::{GlobalNs, RequestId, SiteId, TagSums, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::{Completion, End, Ending, Posting};
use super::envelope::{Envelope, Pattern};
use super::queues::{Queues, ReceiveOutcome, Received, Visibility};

/// How many envelopes are counted. Their table then takes 43 MB; the ends of later ones have no number.
pub const MAX_ENVELOPES: usize = 900_000;
/// With more sends than this under way, the older half is given up: some are never seen to complete.
const MAX_UNDER_WAY: usize = 1 << 16;

/// One end of a message between two ranks of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageEnd {
    pub is_send: bool,
    /// The communicator's identity. `None` if a receive's posting was not seen.
    pub comm: Option<u64>,
    pub from: u32,
    pub to: u32,
    pub tag: i32,
    /// Its number among the ends with its envelope, from 0. `None` once some ends of the rank have gone by uncounted.
    pub number: Option<u64>,
    pub bytes: u64,
    /// The entry of the sending call, or the return of the receiving one.
    pub ns: GlobalNs,
    /// The entry of the call that sent the message, or posted the receive.
    pub posted: Option<End>,
    /// The return of the call that had to wait if the other end was late: the call that completed this end, or a probe
    /// before it.
    pub waiter: Option<End>,
}

impl MessageEnd {
    /// A receive of which nothing is known but its completion.
    fn of(Received { from, tag, bytes, end }: Received) -> Self {
        let (to, ns, waiter) = (end.rank, end.ns, in_call(end));
        Self { is_send: false, comm: None, from, to, tag, number: None, bytes, ns, posted: None, waiter }
    }
}

fn in_call(end: End) -> Option<End> {
    end.is_in_call().then_some(end)
}

/// A rank, and the request and the site of a send that it cancels.
pub type Cancelled = FxHashSet<(u32, RequestId, SiteId)>;

pub struct Numbering<'a> {
    /// The sends that will turn out to be cancelled. They must not take a number.
    cancelled: &'a Cancelled,
    /// How many ends have gone by, by envelope and by whether they are sends.
    counts: FxHashMap<(Envelope, bool), u64>,
    /// The ranks of which some ends have gone by uncounted.
    lost: FxHashSet<u32>,
    /// The sends whose calls have not returned, with their serial numbers.
    unsettled: VecDeque<(u64, Envelope, MessageEnd)>,
    serial: u64,
    pub(super) under_way: FxHashMap<(u32, RequestId), MessageEnd>,
    /// True once some envelope has found the table of counts full.
    pub is_full: bool,
    /// The ends that are complete, for the caller to take.
    pub ready: Vec<MessageEnd>,
}

impl<'a> Numbering<'a> {
    pub fn new(cancelled: &'a Cancelled) -> Self {
        let (counts, lost, unsettled, under_way, ready) = Default::default();
        Self { cancelled, counts, lost, unsettled, serial: 0, under_way, is_full: false, ready }
    }

    /// Counts some `ends`, and returns the number of the first. Adding wraps, so that one can be taken back.
    fn count(&mut self, envelope: Envelope, is_send: bool, ends: u64) -> Option<u64> {
        let key = (envelope, is_send);
        if self.lost.contains(if is_send { &envelope.from } else { &envelope.to }) {
            return None;
        } else if self.counts.len() >= MAX_ENVELOPES && !self.counts.contains_key(&key) {
            self.is_full = true;
            return None;
        }
        let count = self.counts.entry(key).or_default();
        Some(std::mem::replace(count, count.wrapping_add(ends)))
    }
}

impl Queues for Numbering<'_> {
    /// A rank's ends are handed out whatever is missing of the others, and even once they have no numbers.
    fn visibility(&self, _: u32) -> Visibility {
        Visibility::Visible
    }

    fn set_visibility(&mut self, rank: u32, visibility: Visibility) {
        self.lost.extend((visibility == Visibility::Lost).then_some(rank));
    }

    fn send(&mut self, envelope @ Envelope { comm, from, to, tag }: Envelope, end: End, bytes: u64) -> u64 {
        let (number, posted) = (self.count(envelope, true, 1), in_call(End { ns: end.since_ns, ..end }));
        let send = MessageEnd {
            is_send: true,
            comm: Some(comm),
            from,
            to,
            tag,
            number,
            bytes,
            ns: end.ns,
            posted,
            waiter: None,
        };
        self.serial += 1;
        self.unsettled.push_back((self.serial, envelope, send));
        self.serial
    }

    fn settle_send(&mut self, envelope: Envelope, serial: u64, ending: Option<Ending>) {
        let Ok(at) = self.unsettled.binary_search_by_key(&serial, |&(serial, ..)| serial) else { return };
        let Some((.., send)) = self.unsettled.remove(at) else { return };
        let is_cancelled =
            |request| send.posted.is_some_and(|call| self.cancelled.contains(&(send.from, request, call.site)));
        match ending {
            Some(Ending::In(completion)) => self.ready.push(MessageEnd { waiter: in_call(completion.end), ..send }),
            Some(Ending::Unseen) => self.ready.push(send),
            Some(Ending::Later(request)) if !is_cancelled(request) => {
                self.ready.extend(self.under_way.insert((send.from, request), send))
            }
            Some(Ending::Later(_)) | None => {
                send.number.and_then(|_| self.count(envelope, true, u64::MAX));
                for (.., later) in self.unsettled.range_mut(at..).filter(|(_, other, _)| *other == envelope) {
                    later.number = later.number.map(|number| number.wrapping_sub(1));
                }
            }
        }
        if self.under_way.len() > MAX_UNDER_WAY {
            let mut times: Vec<_> = self.under_way.values().map(|send| send.ns).collect();
            let middle = *times.select_nth_unstable(MAX_UNDER_WAY / 2).1;
            self.ready.extend(self.under_way.extract_if(|_, send| send.ns <= middle).map(|(_, send)| send));
        }
    }

    fn skip_sends(&mut self, envelope: Envelope, count: u64) {
        self.count(envelope, true, count);
    }

    fn skip_class(&mut self, class: Envelope, are_sends: bool, sums: TagSums) {
        match sums.uniform() {
            Some((tag, count)) => drop(self.count(Envelope { tag, ..class }, are_sends, count as u64)),
            None => drop(self.lost.insert(if are_sends { class.from } else { class.to })),
        }
    }

    fn receive(&mut self, Posting { pattern, posted, probe, .. }: Posting, outcome: ReceiveOutcome) {
        let Pattern { comm, to, .. } = pattern;
        match outcome {
            ReceiveOutcome::Received(received @ Received { from, tag, end, .. }) => {
                let number = self.count(Envelope { comm, from, to, tag }, false, 1);
                let (posted, waiter) = (in_call(posted), in_call(probe.unwrap_or(end)));
                self.ready.push(MessageEnd { comm: Some(comm), number, posted, waiter, ..MessageEnd::of(received) });
            }
            ReceiveOutcome::Unseen => _ = pattern.envelope().and_then(|envelope| self.count(envelope, false, 1)),
            ReceiveOutcome::Skipped(envelope, count) => _ = self.count(envelope, false, count),
            ReceiveOutcome::Cancelled => {}
        }
    }

    fn receive_unposted(&mut self, from: WorldRank, tag: i32, bytes: u64, end: End) {
        self.ready.extend(from.rank().map(|from| MessageEnd::of(Received { from, tag, bytes, end })));
    }

    fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>) {
        let waiter = completion.and_then(|completion| in_call(completion.end));
        self.ready.extend(self.under_way.remove(&(rank, request)).map(|send| MessageEnd { waiter, ..send }));
    }
}
