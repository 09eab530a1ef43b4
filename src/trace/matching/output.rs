//! What becomes of the ends that leave a channel: messages, their dependencies, and counts of the ends without a partner.

use ranktrace_model::function::{SendMode, Shape};
use ranktrace_model::snapshot::PeerCounts;
use ranktrace_model::{SiteId, TagSums};
use rustc_hash::FxHashMap;

use super::channel::{Channel, Receive, Send};
use super::dependencies::{Dependencies, Dependency, End, Ending, Message, Posting, Sink, WaitKind};
use super::envelope::Envelope;
use super::queues::{Received, Visibility};
use super::slow_calls::{Party, SlowCallFinder};
use crate::focus::Focus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub matched: u64,
    /// Matched, but received before they were sent: the clocks disagree.
    pub backwards: u64,
    /// The most by which any message seemed to arrive before it was sent, whatever the focus.
    pub backwards_ns: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub receives_not_covered: u64,
    pub dropped: Dropped,
}

/// What matching gave up, in the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// Calls of collectives whose members were out of step, or too far apart to be held in memory.
    pub collective_calls: u64,
    /// Requests that were forgotten between their completion and the point at which their partner was known.
    pub requests: u64,
    /// Receives that were pending for so long that they lost their place in the order of posting.
    pub receive_places: u64,
}

/// Counts the ends that leave a channel, and passes their messages on.
pub(super) struct Output<S> {
    /// By world rank.
    pub visibilities: Vec<Visibility>,
    pub focus: Focus,
    pub counts: Counts,
    /// As in [`Matcher::unfilled`](super::Matcher::unfilled).
    pub unfilled: FxHashMap<(u32, SiteId), u64>,
    pub dependencies: Dependencies<S>,
    pub slow_calls: SlowCallFinder,
    /// By envelope, with the class in place of the tag. None of them is zero.
    pub balances: FxHashMap<Envelope, TagSums>,
    /// Whether any rank's timeline has been skipped.
    pub has_skips: bool,
}

pub(super) fn class_of(envelope: Envelope) -> Envelope {
    Envelope { tag: PeerCounts::class(envelope.tag).into(), ..envelope }
}

impl<S: Sink> Output<S> {
    #[inline]
    pub fn visibility(&self, rank: u32) -> Visibility {
        self.visibilities.get(rank as usize).copied().unwrap_or(Visibility::Lost)
    }

    /// 1 if the end lies in the focus, and 0 otherwise.
    pub fn counted(&self, end: &End) -> u64 {
        (self.focus.has_time(end.ns.0) && self.focus.has_rank(end.rank)).into()
    }

    pub fn miss_send(&mut self, receive: &End) {
        self.counts.receives_not_covered += self.counted(receive);
    }

    #[inline]
    pub fn pair(&mut self, Envelope { comm, to, tag, .. }: Envelope, send: Option<Send>, receive: Option<Receive>) {
        send.zip(receive).inspect(|(send, (posting, got))| {
            self.dependencies.sink.pair(&send.end, send.bytes, posting, got.is_some())
        });
        let receive = receive.map(|(posting, received)| Some((posting, received?)));
        let Some(Send { end: send, bytes, ending, turn, .. }) = send else {
            return receive.flatten().iter().for_each(|(_, received)| self.miss_send(&received.end));
        };
        let (weight, mut posting) = (self.counted(&send), None);
        self.counts.matched += weight * u64::from(receive.is_some());
        let searcher = receive.as_ref().and_then(Option::as_ref).map(|(it, _)| it.probe.as_ref().unwrap_or(&it.posted));
        self.slow_calls.take(to, turn, searcher.filter(|call| call.since_ns > send.ns));
        if let Some((Posting { pattern, posted, probe, is_exchange, .. }, Received { bytes: room, end, .. })) =
            receive.flatten()
        {
            if is_exchange && room > bytes && self.counted(&end) != 0 {
                let unfilled = self.unfilled.entry((end.rank, end.site)).or_default();
                *unfilled = unfilled.saturating_add(room - bytes);
            }
            if end.ns < send.ns {
                self.counts.backwards += weight;
                self.counts.backwards_ns = self.counts.backwards_ns.max(send.ns.0.abs_diff(end.ns.0));
            }
            self.dependencies.sink.message(&Message { comm, tag, bytes, send, receive: end });
            let need = Dependency::on(send, WaitKind::LateSender);
            self.dependencies.depend(Dependency { is_certain: true, ..need }, end);
            probe.inspect(|&probe| self.dependencies.depend(need, probe));
            // A wildcard might have taken another message, and the start of a persistent send does not tell its mode.
            let (is_fixed, spec) = (pattern.envelope().is_some(), send.function.spec());
            if is_fixed {
                self.dependencies.sink.require(&end, &send, WaitKind::LateSender);
            }
            let is_unless_buffered = is_fixed && spec.shape == Shape::Transfer && spec.send_mode != SendMode::Buffered;
            posting = Some(Dependency { is_unless_buffered, ..Dependency::on(posted, WaitKind::LateReceiver) });
            self.follow_progress([send, posted, end], ending, bytes);
        }
        self.dependencies.resolve(send.rank, ending.unwrap_or(Ending::Unseen), posting);
    }

    /// Looks whether either end of a message has stood still while the other rank was outside MPI.
    #[inline]
    fn follow_progress(&mut self, [send, posted, received]: [End; 3], ending: Option<Ending>, bytes: u64) {
        let (finder, begun_ns) = (&mut self.slow_calls, send.ns.max(posted.ns));
        if let Some(absence) = finder.absence(send.rank, Party::Sender, begun_ns, bytes) {
            finder.judge(received, absence);
        }
        let Some(absence) = finder.absence(received.rank, Party::Receiver, begun_ns, bytes) else { return };
        match ending {
            Some(Ending::In(completion)) => finder.judge(completion.end, absence),
            Some(Ending::Later(request)) => match self.dependencies.completion(send.rank, request) {
                Some(completion) => completion.into_iter().for_each(|it| finder.judge(it.end, absence)),
                None => finder.hold(send.rank, request, absence),
            },
            Some(Ending::Unseen) | None => {}
        }
    }

    pub fn add_to_balance(&mut self, class: Envelope, sums: TagSums) {
        let balance = self.balances.entry(class).or_default();
        *balance += sums;
        if balance.is_zero() {
            self.balances.remove(&class);
        }
    }

    /// Moves a channel's ends into their balance, but for the sends whose calls may yet fail.
    pub fn fold(&mut self, envelope: Envelope, Channel { sends, receives }: &mut Channel) {
        let mut count = 0u64;
        while let Some(&(unseen, send @ Send { ending: Some(_), .. })) = sends.ends.front() {
            count = count.wrapping_add(unseen).wrapping_add(1);
            sends.ends.pop_front();
            self.pair(envelope, Some(send), None);
        }
        count =
            count.wrapping_add(std::mem::take(sends.unseen_first())).wrapping_sub(std::mem::take(&mut receives.unseen));
        for (unseen, receive) in receives.ends.drain(..) {
            count = count.wrapping_sub(unseen).wrapping_sub(1);
            self.pair(envelope, None, Some(receive));
        }
        self.add_to_balance(class_of(envelope), TagSums::of(envelope.tag, count as i64));
    }

    /// Pairs what can be paired, and drops what never will be. Returns whether anything is left.
    #[inline]
    pub fn drain(&mut self, envelope: Envelope, Channel { sends, receives }: &mut Channel) -> bool {
        loop {
            let both = (*sends.unseen_first()).min(*receives.unseen_first());
            *sends.unseen_first() -= both;
            *receives.unseen_first() -= both;
            let unsettled = matches!(sends.ends.front(), Some((0, Send { ending: None, .. })));
            let stuck = match (sends.is_empty(), receives.is_empty()) {
                (true, true) => return false,
                (true, false) => self.visibility(envelope.from) != Visibility::Lost,
                (false, true) => self.visibility(envelope.to) != Visibility::Lost,
                (false, false) => false,
            };
            if stuck || unsettled {
                return true;
            }
            // With nothing to be paired with, a whole run of unseen ends goes at once.
            let step = if sends.is_empty() || receives.is_empty() { u64::MAX } else { 1 };
            let (send, receive) = (sends.take(step), receives.take(step));
            self.pair(envelope, send, receive);
        }
    }
}
