//! Exact totals of one process. The flusher counts every event into them, also past the timeline's end, and writes
//! checkpoints; a reader counts the timeline the same way and takes each checkpoint as it comes.
//!
//! Sums wrap rather than panic, since a reader's input may be damaged.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Function;
use crate::calls::OpenCall;
use crate::event::{Event, Outcome};
use crate::function::Role;
use crate::ids::{Peer, SiteId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTotal {
    pub count: u64,
    pub ns: u64,
    /// Bytes sent, contributed to collectives, put or written.
    pub sent: u64,
    /// Bytes received point to point, or from windows and files.
    pub received: u64,
}

/// Point-to-point messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub count: u64,
    pub bytes: u64,
}

/// Acquisitions that had to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockTotal {
    pub count: u64,
    pub ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Indexed by [`SiteId`]. A site's note makes room; events of other sites are not counted.
    pub calls: Vec<CallTotal>,
    pub pairs: FxHashMap<(SiteId, Peer), Traffic>,
    /// Indexed by the number of bits in the message's size: 0, 1, 2 to 3, 4 to 7, ...
    pub sizes: Vec<Traffic>,
    /// Point-to-point receives.
    pub receives: Traffic,
    /// By the waiter's site and the holder's.
    pub locks: BTreeMap<(SiteId, Option<SiteId>), LockTotal>,
    /// Acquisitions that did not wait. Only checkpoints have them.
    pub uncontended_locks: u64,
    /// The time between the calls of runs of failed polls.
    pub between_polls_ns: u64,
    /// How long threads waited for the flusher.
    pub stalled_ns: u64,
    pub lost_events: u64,
    pub threads: u64,
}

/// What an open call has done so far. That is counted when it ends, so that a failed call adds no message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallTally {
    moved: Moved,
    /// Those before the one in `moved`.
    earlier_sends: Vec<(Peer, u64)>,
    polled_ns: u64,
    holder: Option<SiteId>,
}

/// The data that one call has moved.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moved {
    /// Its last message.
    send: Option<(Peer, u64)>,
    sent: u64,
    /// From windows and files.
    received: u64,
    receives: Traffic,
}

impl Moved {
    #[inline(always)]
    pub fn count(&mut self, event: &Event) {
        match *event {
            Event::Send { to, bytes, .. } => {
                self.send = Some((to, bytes));
                add(&mut self.sent, bytes);
            }
            Event::Collective { bytes, .. } | Event::Put { bytes, .. } => add(&mut self.sent, bytes),
            Event::Receive { bytes, .. } => {
                add(&mut self.receives.count, 1);
                add(&mut self.receives.bytes, bytes);
            }
            Event::Get { bytes, .. } => add(&mut self.received, bytes),
            _ => {}
        }
    }
}

#[inline(always)]
pub(crate) fn add(total: &mut u64, amount: u64) {
    *total = total.wrapping_add(amount);
}

impl Totals {
    /// Counts an event of a call, which `open` goes with.
    #[inline(always)]
    pub fn count(&mut self, call: &OpenCall, open: &mut CallTally, ns: i64, event: &Event) {
        match *event {
            Event::Enter { .. } => {
                open.earlier_sends.clear();
                (open.moved, open.polled_ns, open.holder) = (Moved::default(), 0, None);
            }
            Event::Leave { outcome, .. } => self.close(call, open, ns, outcome),
            Event::Send { .. } => {
                open.earlier_sends.extend(open.moved.send);
                open.moved.count(event);
            }
            Event::Polled { site, count, ns } => {
                add(&mut open.polled_ns, ns);
                if let Some(total) = self.calls.get_mut(site.0 as usize) {
                    add(&mut total.count, count.into());
                    add(&mut total.ns, ns);
                }
            }
            Event::Held { site } => open.holder = Some(site),
            _ => open.moved.count(event),
        }
    }

    #[inline(always)]
    fn close(
        &mut self,
        &OpenCall { function: call, site, start, .. }: &OpenCall,
        open: &CallTally,
        ns: i64,
        outcome: Outcome,
    ) {
        let ns = ns.saturating_sub(start).max(0) as u64;
        if call == Function::MPI_polling {
            return add(&mut self.between_polls_ns, ns.saturating_sub(open.polled_ns));
        }
        if outcome == Outcome::Failed {
            self.count_calls(site, 1, ns, Moved::default());
        } else {
            self.count_calls(site, 1, ns, open.moved);
            open.earlier_sends.iter().for_each(|&(to, bytes)| self.count_send(site, to, bytes, 1));
        }
        if call.role() == Role::Lock {
            let lock = self.locks.entry((site, open.holder)).or_default();
            add(&mut lock.count, 1);
            add(&mut lock.ns, ns);
        }
    }

    /// Counts whole calls that took `ns` in all. Each `moved` the same, sent at most one message, and waited for no lock.
    #[inline(always)]
    pub fn count_calls(&mut self, site: SiteId, times: u64, ns: u64, moved: Moved) {
        let Some(total) = self.calls.get_mut(site.0 as usize) else { return };
        add(&mut total.count, times);
        add(&mut total.ns, ns);
        add(&mut total.sent, moved.sent.wrapping_mul(times));
        add(&mut total.received, moved.received.wrapping_add(moved.receives.bytes).wrapping_mul(times));
        add(&mut self.receives.count, moved.receives.count.wrapping_mul(times));
        add(&mut self.receives.bytes, moved.receives.bytes.wrapping_mul(times));
        if let Some((to, bytes)) = moved.send {
            self.count_send(site, to, bytes, times);
        }
    }

    /// Adds `times` messages, or takes one back if `times` is all ones.
    #[inline(always)]
    pub fn count_send(&mut self, site: SiteId, to: Peer, bytes: u64, times: u64) {
        let class = (u64::BITS - bytes.leading_zeros()) as usize;
        let rows = match (self.pairs.get_mut(&(site, to)), self.sizes.get_mut(class)) {
            (Some(pair), Some(size)) => [pair, size],
            _ => self.new_rows(site, to, class),
        };
        for traffic in rows {
            add(&mut traffic.count, times);
            add(&mut traffic.bytes, bytes.wrapping_mul(times));
        }
    }

    #[cold]
    #[inline(never)]
    fn new_rows(&mut self, site: SiteId, to: Peer, class: usize) -> [&mut Traffic; 2] {
        self.sizes.resize(self.sizes.len().max(class + 1), Traffic::default());
        [self.pairs.entry((site, to)).or_default(), &mut self.sizes[class]]
    }
}

/// Adds without overflow: the amounts may come from a damaged file.
pub fn accumulate<const N: usize>(sums: &mut [u64; N], amounts: [u64; N]) {
    for (sum, amount) in sums.iter_mut().zip(amounts) {
        *sum = sum.saturating_add(amount);
    }
}
