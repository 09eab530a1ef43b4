//! Replays a run as if MPI buffered nothing, so that each standard send waits until its receive is posted.
//!
//! The replay has only what every such run must wait for. It takes that in batches, so it may miss a deadlock that
//! spans two, but finds none that is not there.

use std::collections::BTreeMap;

use ranktrace_model::SiteId;
use ranktrace_model::function::Argument;
use ranktrace_trace::matching::{End, WaitKind};

use super::messages::Call;

const BATCH: usize = 1 << 10;

/// A call cannot return until another rank has come to the call with the number `reached`.
#[derive(Clone, Copy)]
struct Need {
    call: u64,
    rank: u32,
    reached: u64,
    /// If it is a send that waits: its site and that of its receive.
    send: Option<[SiteId; 2]>,
}

/// One rank's needs. Only one of its threads is followed, since the others need not wait for that one.
#[derive(Default)]
struct Lane {
    thread: Option<u32>,
    needs: Vec<Need>,
    /// How many of them are met.
    met: usize,
    is_waiting: bool,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// By rank.
    lanes: Vec<Lane>,
    needs: usize,
    /// Whether a send of this batch has returned before its receive was posted. No deadlock is hidden without one.
    has_buffered: bool,
    /// How often each send has waited for each receive in a deadlock.
    found: BTreeMap<[Call; 2], u64>,
}

impl Replay {
    #[inline]
    fn follows(&mut self, end: &End) -> bool {
        if self.lanes.len() <= end.rank as usize {
            self.lanes.resize_with(end.rank as usize + 1, Lane::default);
        }
        end.call != 0 && *self.lanes[end.rank as usize].thread.get_or_insert(end.thread) == end.thread
    }

    #[inline]
    fn push(&mut self, waiter: &End, cause: &End, reached: u64, send: Option<[SiteId; 2]>) {
        if self.follows(waiter) && self.follows(cause) {
            self.lanes[waiter.rank as usize].needs.push(Need { call: waiter.call, rank: cause.rank, reached, send });
            self.needs += 1;
            if self.needs >= BATCH + 16 * self.lanes.len() {
                self.run();
            }
        }
    }

    /// The `waiter` has completed something that needs the `cause` to have been entered.
    #[inline]
    pub fn require(&mut self, waiter: &End, cause: &End, kind: WaitKind) {
        let spec = waiter.function.spec();
        // These calls could have returned for another request, or for none.
        if !spec.is_poll() && !spec.has(Argument::Index) && !spec.has(Argument::Indices) {
            let is_send = kind == WaitKind::LateReceiver;
            self.has_buffered |= is_send && cause.call > waiter.calls;
            self.push(waiter, cause, cause.call, is_send.then_some([waiter.site, cause.site]));
        }
    }

    /// None of these calls can return before all were entered. The first stands for all, which saves a need for each
    /// pair.
    pub fn meet(&mut self, calls: &mut dyn Iterator<Item = End>) {
        let Some(first) = calls.next() else { return };
        for other in calls {
            self.push(&first, &other, other.call, None);
            self.push(&other, &first, first.call + 1, None);
        }
    }

    fn run(&mut self) {
        if std::mem::take(&mut self.has_buffered) {
            self.lanes.iter_mut().for_each(|lane| lane.needs.sort_by_key(|need| need.call));
            let mut waiting = Vec::new();
            (0..self.lanes.len()).for_each(|rank| self.advance(rank, &mut waiting));
        }
        for lane in &mut self.lanes {
            lane.needs.clear();
            lane.met = 0;
        }
        self.needs = 0;
    }

    /// Takes a rank to its end, and the others as far as it needs them. `waiting` is the chain of ranks that wait for
    /// each other, each with the call that it has to come to.
    fn advance(&mut self, rank: usize, waiting: &mut Vec<(usize, u64)>) {
        let next = |lane: &Lane, goal: u64| lane.needs.get(lane.met).copied().filter(|need| need.call < goal);
        waiting.push((rank, u64::MAX));
        while let Some(&(rank, goal)) = waiting.last() {
            let need = next(&self.lanes[rank], goal);
            self.lanes[rank].is_waiting = need.is_some();
            let Some(need) = need else {
                waiting.pop();
                continue;
            };
            let other = &self.lanes[need.rank as usize];
            if next(other, need.reached).is_some() {
                if !other.is_waiting {
                    waiting.push((need.rank as usize, need.reached));
                    continue;
                }
                let start = waiting.iter().rposition(|&(rank, _)| rank == need.rank as usize).unwrap_or(0);
                for &(rank, _) in &waiting[start..] {
                    if let Some(Need { rank: to, send: Some([send, receive]), .. }) = next(&self.lanes[rank], u64::MAX)
                    {
                        *self.found.entry([(rank as u32, send), (to, receive)]).or_default() += 1;
                    }
                }
            }
            // After a deadlock, the replay goes on as if this one need were met.
            self.lanes[rank].met += 1;
        }
    }

    pub(super) fn finish(mut self) -> BTreeMap<[Call; 2], u64> {
        self.run();
        self.found
    }
}
