//! Finds two causes for which a call takes long though its partner was not late.
//!
//! A receive searches the queue of messages that have come and are not received yet. And most MPIs move a large
//! message, or serve a window, only while both ranks are inside MPI.

use ranktrace_model::{GlobalNs, RequestId, SiteId};
use rustc_hash::FxHashMap;

use super::dependencies::End;
use crate::focus::Focus;

/// A shorter time between a rank's MPI calls holds nothing up for long enough to matter.
pub(super) const LEAST_ABSENCE_NS: i64 = 100_000;
/// MPIs send a smaller message at once.
const LEAST_BYTES: u64 = 4096;
/// A transfer has stood still only if the absence lasted longer than the transfer would on a modest network, and if the
/// call ended soon after it: within the time of a slow network, and a little more.
const MODEST_NS_PER_BYTE: u64 = 1;
const SLOW_NS_PER_BYTE: u64 = 10;
const RESUMING_NS: u64 = 1_000_000;
/// Some sends are never seen to complete, so the table of those that may have stood still is emptied at this size.
const MAX_UNDER_WAY: usize = 1 << 16;

/// The part that a rank has in a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    Sender,
    Receiver,
    Target,
}

/// The calls of one site that stood still while another rank was outside MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standstill {
    pub count: u64,
    pub ns: u64,
    /// The other rank of the latest, and the site of the call with which it came back.
    pub partner: (u32, SiteId),
}

/// The receives of one site whose messages had come already, behind older ones that were not received yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub count: u64,
    /// The sum of those older messages, at least, and the longest that the queue has been.
    pub passed: u64,
    pub longest: u64,
}

/// Both are by rank and site.
#[derive(Default)]
pub struct SlowCalls {
    pub standstills: FxHashMap<(u32, SiteId, Party), Standstill>,
    pub backlogs: FxHashMap<(u32, SiteId), Backlog>,
}

/// A time in which a rank made no MPI call, while a transfer may have needed it.
#[derive(Clone, Copy)]
pub(super) struct Absence {
    from_ns: GlobalNs,
    /// The entry of the call that ended it.
    until: End,
    party: Party,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct RankState {
    /// Its latest absence.
    absence: Option<(GlobalNs, End)>,
    /// How many messages have been sent to it, and how many of those have left its queue.
    sent: u64,
    taken: u64,
    /// Its last call that stood still, and for how long. One call may complete many transfers.
    stood: (u64, u64),
}

pub(super) struct SlowCallFinder {
    /// By world rank. A world may have millions that the trace lacks, so each is made when it is first needed.
    ranks: Vec<Option<Box<RankState>>>,
    under_way: FxHashMap<(u32, RequestId), Absence>,
    focus: Focus,
    pub found: SlowCalls,
}

impl SlowCallFinder {
    pub fn new(ranks: usize, focus: &Focus) -> Self {
        let (under_way, found) = Default::default();
        Self { ranks: vec![None; ranks], under_way, focus: focus.clone(), found }
    }

    #[inline]
    fn rank(&mut self, rank: u32) -> Option<&mut RankState> {
        Some(self.ranks.get_mut(rank as usize)?.get_or_insert_default())
    }

    /// A rank enters MPI, having been outside it since this time.
    pub fn come_back(&mut self, since_ns: GlobalNs, entry: End) {
        self.rank(entry.rank).into_iter().for_each(|rank| rank.absence = Some((since_ns, entry)));
    }

    /// Forgets a rank's queue, since the timeline does not show what becomes of it.
    pub fn lose_sight(&mut self, rank: u32) {
        self.ranks
            .get_mut(rank as usize)
            .into_iter()
            .flatten()
            .for_each(|rank| (rank.taken, rank.absence) = (rank.sent, None));
    }

    /// Returns the message's place among all that are sent to this rank.
    #[inline]
    pub fn send(&mut self, to: u32) -> u64 {
        self.rank(to).map_or(0, |rank| {
            rank.sent += 1;
            rank.sent - 1
        })
    }

    /// The message at this `place` leaves a rank's queue. `posted` is the entry of the receive that found it there.
    #[inline]
    pub fn take(&mut self, to: u32, place: u64, posted: Option<&End>) {
        let Some(rank) = self.rank(to) else { return };
        let (passed, length) = (place.saturating_sub(rank.taken), rank.sent - rank.taken);
        rank.taken = rank.sent.min(rank.taken + 1);
        if let Some(posted) = posted.filter(|it| passed > 0 && it.is_in_call() && self.focus.has_time(it.ns.0)) {
            let sum = self.found.backlogs.entry((to, posted.site)).or_default();
            *sum = Backlog {
                count: sum.count + 1,
                passed: sum.passed.saturating_add(passed),
                longest: sum.longest.max(length),
            };
        }
    }

    /// The latest absence of a rank, as far as it came after a transfer of these bytes could have begun.
    #[inline]
    pub fn absence(&self, rank: u32, party: Party, begun_ns: GlobalNs, bytes: u64) -> Option<Absence> {
        (bytes >= LEAST_BYTES || party == Party::Target).then_some(())?;
        let (from_ns, until) =
            self.ranks.get(rank as usize)?.as_ref()?.absence.filter(|(_, until)| until.ns > begun_ns)?;
        Some(Absence { from_ns: from_ns.max(begun_ns), until, party, bytes })
    }

    /// Counts the call that ends here, if it has stood still during the absence.
    pub fn judge(&mut self, waiter: End, Absence { from_ns, until, party, bytes }: Absence) {
        let ns = until.ns.0.saturating_sub(from_ns.max(waiter.since_ns).0);
        let Ok([ns, after_ns]) =
            u64::try_from(ns).and_then(|ns| Ok([ns, waiter.ns.0.saturating_sub(until.ns.0).try_into()?]))
        else {
            return;
        };
        let has_stood = ns >= bytes.saturating_mul(MODEST_NS_PER_BYTE).max(LEAST_ABSENCE_NS as u64)
            && after_ns <= bytes.saturating_mul(SLOW_NS_PER_BYTE).saturating_add(RESUMING_NS);
        let is_counted =
            has_stood && until.rank != waiter.rank && waiter.is_in_call() && self.focus.has_time(waiter.ns.0);
        let Some(rank) = self.rank(waiter.rank).filter(|_| is_counted) else { return };
        let counted_ns = if rank.stood.0 == waiter.call { rank.stood.1 } else { 0 };
        rank.stood = (waiter.call, ns.max(counted_ns));
        let partner = (until.rank, until.site);
        let sum = self.found.standstills.entry((waiter.rank, waiter.site, party)).or_insert(Standstill {
            count: 0,
            ns: 0,
            partner,
        });
        let (count, ns) =
            (sum.count + u64::from(counted_ns == 0), sum.ns.saturating_add(ns.saturating_sub(counted_ns)));
        *sum = Standstill { count, ns, partner };
    }

    /// Keeps an absence until a send has completed.
    pub fn hold(&mut self, rank: u32, request: RequestId, absence: Absence) {
        if self.under_way.len() >= MAX_UNDER_WAY {
            self.under_way.clear();
        }
        self.under_way.insert((rank, request), absence);
    }

    #[inline]
    pub fn complete(&mut self, rank: u32, request: RequestId, waiter: Option<End>) {
        if !self.under_way.is_empty()
            && let Some((absence, waiter)) = self.under_way.remove(&(rank, request)).zip(waiter)
        {
            self.judge(waiter, absence);
        }
    }
}
