//! Keeps what matching finds until the calls are gone through again, filed under the call that is waited for.

use bytemuck::{Pod, Zeroable};
use ranktrace_trace::matching::{Dependency, End, LooseEnd, Message, Posting, Sink, WaitKind};

use super::spill::{Keyed, SortedSpill};
use crate::errors::MessageEvidence;
use crate::observer::Observer;

/// A [`Dependency`] as it is spilled. Calls have the numbers of [`End::call`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(super) struct Link {
    /// The cause, or else the waiter if the cause is overdue or is no call.
    key: u64,
    /// The call that waits. If the cause is no call, its time.
    pub to: u64,
    /// The communicator's identity, cut short, or 0 for no meeting.
    pub meeting: u32,
    /// The rank, the thread and the site of the cause.
    rank: u32,
    thread: u32,
    site: u32,
    kind: u16,
    is_overdue: u8,
    is_moment: u8,
}

impl Link {
    /// `None` if `to` is a later entry of the same collective, which stands for the cause too.
    pub fn kind(&self) -> Option<WaitKind> {
        WaitKind::from_repr(self.kind.into())
    }

    /// The number of the thread that woke the waiter, and when, if the cause is that and no call.
    pub fn waker(&self) -> Option<(u32, i64)> {
        (self.is_moment != 0).then_some((self.thread, self.to as i64))
    }

    /// The rank, thread and site of the cause, if by the clocks it came only after the waiter had returned.
    pub fn overdue(&self) -> Option<(u32, u32, u32)> {
        (self.is_overdue != 0).then_some((self.rank, self.thread, self.site))
    }
}

impl Keyed for Link {
    fn key(&self) -> u64 {
        self.key
    }
}

pub(crate) struct Links<'a> {
    pub(super) rows: SortedSpill<Link>,
    pub observer: &'a mut dyn Observer,
    pub evidence: MessageEvidence,
}

impl<'a> Links<'a> {
    pub fn new(observer: &'a mut dyn Observer) -> Self {
        Self { rows: SortedSpill::new(), observer, evidence: MessageEvidence::default() }
    }
}

impl Sink for Links<'_> {
    #[inline]
    fn message(&mut self, message: &Message) {
        self.observer.message(message);
    }

    #[inline]
    fn depend(&mut self, &Dependency { waiter, cause, kind, meeting, .. }: &Dependency) {
        let meeting = meeting.map_or(0, |identity| ((identity ^ identity >> 31) as u32) << 1 | 1);
        let (is_overdue, End { rank, thread, site, .. }) = (cause.call > waiter.calls, cause);
        let is_moment = cause.call == 0;
        let key = if is_overdue || is_moment { waiter.call } else { cause.call };
        let to = if is_moment { cause.ns.0 as u64 } else { waiter.call };
        let (kind, is_overdue, is_moment) = (kind as u16, is_overdue.into(), is_moment.into());
        self.rows.push(Link { key, to, meeting, rank, thread, site: site.0, kind, is_overdue, is_moment });
    }

    #[inline]
    fn pair(&mut self, send: &End, bytes: u64, posting: &Posting, is_received: bool) {
        self.evidence.pair(send, bytes, posting, is_received);
    }

    fn doubt(&mut self, rank: u32, is_freed: bool) {
        self.evidence.doubt(rank, is_freed);
    }

    fn loose_end(&mut self, end: LooseEnd) {
        self.evidence.add(end);
    }

    #[inline]
    fn require(&mut self, waiter: &End, cause: &End, kind: WaitKind) {
        self.evidence.replay.require(waiter, cause, kind);
    }

    fn meet(&mut self, entries: &mut dyn Iterator<Item = End>) {
        self.evidence.replay.meet(entries);
    }

    #[inline]
    fn gather(&mut self, earlier: &End, last: &End) {
        self.rows.push(Link { key: earlier.call, to: last.call, kind: u16::MAX, ..Link::default() });
    }
}
