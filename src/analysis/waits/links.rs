//! Keeps what matching finds until the calls are gone through again, filed under the call that is waited for.

use ranktrace_trace::matching::{End, Message, Need, Sink, WaitKind};

use super::Observer;
use super::spill::{Shuffled, join, split};

/// The call numbered `to` needs the one under which this is filed.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub to: u64,
    /// `None` if `to` is a later entry of the same collective, which stands for this one too.
    pub kind: Option<WaitKind>,
    /// As in [`Need`], but cut short, and 0 for none.
    pub meeting: u32,
    /// The rank, thread and site of a call that by the clocks came only after `to` had returned. Then the link is
    /// filed under `to`.
    pub overdue: Option<(u32, i32, u32)>,
}

const KIND_SHIFT: u32 = 60;
const OVERDUE: u64 = 1 << 59;

impl Link {
    #[inline]
    fn words(self, key: u64) -> [u64; 4] {
        let kind = self.kind.map_or(WaitKind::ALL.len() as u64, |kind| kind as u64);
        let (rank, thread, site) = self.overdue.unwrap_or_default();
        let to = kind << KIND_SHIFT | if self.overdue.is_some() { OVERDUE } else { 0 } | self.to;
        [key, to, join(rank, thread as u32), join(site, self.meeting)]
    }

    #[inline]
    pub fn from_words([_, to, who, rest]: [u64; 4]) -> Self {
        let ((rank, thread), (site, meeting)) = (split(who), split(rest));
        Self {
            to: to & (OVERDUE - 1),
            kind: WaitKind::ALL.get((to >> KIND_SHIFT) as usize).copied(),
            meeting,
            overdue: (to & OVERDUE != 0).then_some((rank, thread as i32, site)),
        }
    }
}

pub struct Links<'a> {
    pub(super) rows: Shuffled<4>,
    pub observer: &'a mut dyn Observer,
    /// The most by which a message seemed to arrive before it was sent.
    pub backwards_ns: u64,
}

impl<'a> Links<'a> {
    pub fn new(observer: &'a mut dyn Observer) -> Self {
        Self { rows: Shuffled::new(), observer, backwards_ns: 0 }
    }
}

impl Sink for Links<'_> {
    #[inline]
    fn message(&mut self, message: &Message) {
        self.backwards_ns = self.backwards_ns.max(message.send.ns.saturating_sub(message.receive.ns).max(0) as u64);
        self.observer.message(message);
    }

    #[inline]
    fn depend(&mut self, &Need { kind, cause, meeting, .. }: &Need, effect: &End) {
        let meeting = meeting.map_or(0, |identity| ((identity ^ identity >> 31) as u32) << 1 | 1);
        let overdue = (cause.call > effect.calls).then_some((cause.rank, cause.thread, cause.site.0));
        let key = if overdue.is_some() { effect.call } else { cause.call };
        self.rows.push(Link { to: effect.call, kind: Some(kind), meeting, overdue }.words(key));
    }

    #[inline]
    fn gather(&mut self, earlier: &End, last: &End) {
        self.rows.push(Link { to: last.call, kind: None, meeting: 0, overdue: None }.words(earlier.call));
    }
}
