//! Messages that do not fit their receives, and ends of messages that have no other end.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use ranktrace_model::{PostingId, SiteId, WorldRank};
use ranktrace_trace::matching::{End, LooseEnd, Posting};
use rustc_hash::FxHashMap;

use super::replay::Replay;
use super::{Mistake, MpiError, Ranks, Side};
use crate::sums::total;

/// The most receives that are kept of those which have not completed. Ledgers know the rooms of fewer.
const MAX_UNFINISHED: usize = 1 << 16;

/// A rank and one of its sites.
pub(super) type Call = (u32, SiteId);

fn call(end: &End) -> Call {
    (end.rank, end.site)
}

/// What matching has found.
#[derive(Default)]
pub(crate) struct MessageEvidence {
    /// How many messages with data have gone from each send to each receive.
    routes: FxHashMap<[Call; 2], u64>,
    /// The receives that have met a message and not completed, each with that message's call and size.
    unfinished: Vec<(Call, PostingId, Call, u64)>,
    /// By call and peer: how many there are, and the first one's tag.
    unreceived: BTreeMap<(Call, u32), (u64, i32)>,
    unsatisfied: BTreeMap<(Call, WorldRank), (u64, i32)>,
    /// The ranks whose receives may be paired wrongly, and whether each has freed one.
    doubted: BTreeMap<u32, bool>,
    pub replay: Replay,
}

impl MessageEvidence {
    #[inline]
    pub fn pair(&mut self, send: &End, bytes: u64, posting: &Posting, is_received: bool) {
        if bytes != 0 {
            *self.routes.entry([call(send), call(&posting.posted)]).or_default() += 1;
        }
        if !is_received && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push((call(&posting.posted), posting.id, call(send), bytes));
        }
    }

    pub fn doubt(&mut self, rank: u32, is_freed: bool) {
        *self.doubted.entry(rank).or_default() |= is_freed;
    }

    pub fn add(&mut self, end: LooseEnd) {
        match end {
            LooseEnd::Send(envelope, send) => {
                self.unreceived.entry((call(send), envelope.to)).or_insert((0, envelope.tag)).0 += 1
            }
            LooseEnd::Receive(Posting { pattern, posted, .. }) => {
                self.unsatisfied.entry((call(posted), pattern.from)).or_insert((0, pattern.tag)).0 += 1
            }
        }
    }

    pub(super) fn judge(self, ranks: &Ranks) -> Vec<MpiError> {
        let side = |(rank, site): Call| Some(Side::of(ranks.exact(rank)?, site));
        let doubted = &self.doubted;
        let unfinished = self.unfinished.into_iter().filter(|((rank, _), ..)| doubted.get(rank) != Some(&true));
        let truncations = unfinished.filter_map(|(receive, posting, send, bytes)| {
            let room = *ranks.exact(receive.0)?.ledger.rooms.get(&posting).filter(|&&room| room < bytes)?;
            Some(MpiError::new(Mistake::Truncation { room, bytes }, [side(receive)?, side(send)?], 1))
        });
        let routes = self.routes.into_iter().filter(|([_, (rank, _)], _)| !doubted.contains_key(rank));
        let mismatches = routes.filter_map(|([send, receive], count)| {
            let types = |(rank, site): Call| ranks.exact(rank)?.datatypes.get(&site).copied();
            let (sent, received) = (types(send)?[0], types(receive)?[1]);
            let sides = sent.excludes(received).then(|| side(receive).zip(side(send)))??;
            Some(((receive, send), MpiError::new(Mistake::TypeMismatch { received, sent }, [sides.0, sides.1], count)))
        });
        // The totals must bear out what the timeline shows, since they have no gaps.
        let mut surplus = BTreeMap::new();
        let mut has_surplus = |to: u32| {
            *surplus.entry(to).or_insert_with(|| {
                let pairs = ranks.by_rank.values().flat_map(|profile| &profile.totals.pairs);
                let sent = total(pairs.filter(|((_, peer), _)| peer.rank() == Some(to)).map(|(_, sums)| sums.count));
                ranks.finished(to).is_some_and(|profile| sent > profile.totals.receives.count)
            })
        };
        let unreceived = self.unreceived.into_iter().filter(|&((_, to), _)| has_surplus(to));
        let unreceived = unreceived.filter_map(|((send, to), (count, tag))| {
            ranks.finished(send.0)?;
            Some(MpiError::new(Mistake::NeverReceived { tag }, [side(send)?, Side::of_rank(to)], count))
        });
        let unsatisfied = self.unsatisfied.into_iter().filter_map(|((receive, from), (count, tag))| {
            let is_held = ranks.finished(receive.0)?.ledger.held.keys().any(|&(site, _)| site == receive.1);
            let is_proved = is_held && from.rank().is_none_or(|from| ranks.finished(from).is_some());
            let sides = chain([side(receive).filter(|_| is_proved)?], from.rank().map(Side::of_rank));
            Some(MpiError::new(Mistake::NeverSatisfied { tag }, sides, count))
        });
        let buffered =
            self.replay.finish().into_iter().filter(|_| doubted.is_empty()).filter_map(|([send, receive], count)| {
                Some(MpiError::new(Mistake::BufferedDeadlock, [side(send)?, side(receive)?], count))
            });
        let mismatches = mismatches.sorted_by_key(|&(calls, _)| calls).map(|(_, error)| error);
        chain!(truncations, mismatches, unreceived, unsatisfied, buffered).collect()
    }
}
