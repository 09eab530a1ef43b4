//! Gives their places to the calls for whose slowness matching has found a cause.

use itertools::Itertools;
use ranktrace_model::usage::Section;
use ranktrace_model::{SiteId, seconds};
use ranktrace_trace::matching::{Party, SlowCalls};

use crate::place::Place;
use crate::process::ProcessProfile;

/// A queue is long if a receive passes this many messages on average.
const LONG_QUEUE: u64 = 100;

/// The figures are of what the timeline shows.
pub(crate) enum Cause {
    /// As in [`Backlog`](ranktrace_trace::matching::Backlog).
    Queue {
        longest: u64,
        passed: u64,
    },
    Standstill {
        seconds: f64,
        party: Party,
        partner: u32,
        resumed_in: Place,
    },
}

/// One rank's slow calls at one place.
pub(crate) struct SlowPlace {
    pub rank: u32,
    pub place: Place,
    pub cause: Cause,
    pub count: u64,
}

impl SlowPlace {
    /// The profiles are those of the ranks, in order.
    pub fn all(found: &SlowCalls, profiles: &[ProcessProfile]) -> Vec<Self> {
        let place = |rank: u32, site: SiteId| {
            let at = profiles.binary_search_by_key(&rank, |profile| profile.who.rank);
            at.map_or_else(|_| Place::default(), |at| Place::of(Section::Call(site), &profiles[at]))
        };
        let long = found.backlogs.iter().filter(|(_, it)| it.passed / it.count.max(1) >= LONG_QUEUE);
        let queues = long.map(|(&(rank, site), it)| Self {
            rank,
            place: place(rank, site),
            cause: Cause::Queue { longest: it.longest, passed: it.passed },
            count: it.count,
        });
        let transfers = found.standstills.iter().map(|(&(rank, site, party), it)| {
            let (partner, resumed_in) = (it.partner.0, place(it.partner.0, it.partner.1));
            let cause = Cause::Standstill { seconds: seconds(it.ns), party, partner, resumed_in };
            Self { rank, place: place(rank, site), cause, count: it.count }
        });
        queues
            .chain(transfers)
            .sorted_by(|a, b| (a.rank, &a.place, a.count).cmp(&(b.rank, &b.place, b.count)))
            .collect()
    }
}
