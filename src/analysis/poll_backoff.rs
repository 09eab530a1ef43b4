//! Finds where a thread sleeps between polls. That is a way to wait for MPI, and no work.
//!
//! The recorder ends a run of failed polls at any gap of a millisecond, so such sleep may lie inside a poll's region or
//! between two of them.

use ranktrace_model::usage::{KernelGroup, Region, Usage};
use ranktrace_model::{Site, SiteId};
use rustc_hash::FxHashMap;

use crate::sums::{total, totals_by_key};

/// The regions in which a process sleeps for longer than it runs, each with its whole time in nanoseconds.
#[derive(Default)]
pub struct PollBackoff(FxHashMap<Region, u64>);

impl PollBackoff {
    pub fn of(usage: &Usage) -> Self {
        let times = totals_by_key(usage.tallies.iter().map(|(&(_, region), tally)| {
            let blocked = tally.kernel.get(&KernelGroup::Blocked).map_or(0, |time| time.own_ns);
            let running = total(tally.samples.values().copied()).saturating_mul(usage.sample_ns);
            (region, [blocked, running, total(tally.kernel.values().map(|time| time.own_ns).chain([running]))])
        }));
        let sleeps = times.into_iter().filter(|(_, [blocked, running, _])| blocked > running);
        Self(sleeps.map(|(region, [.., all])| (region, all)).collect())
    }

    pub fn has(&self, region: Region) -> bool {
        self.0.contains_key(&region)
    }

    /// The site of the poll, if the region is sleep between two polls from that one site.
    pub fn poll(&self, region: Region, sites: &[Site]) -> Option<SiteId> {
        let [Some(site), Some(next)] = region.bounds()? else { return None };
        (site == next && sites.get(site.0 as usize)?.call.is_poll() && self.has(region)).then_some(site)
    }

    /// The time in all regions that are sleep between two polls from one site.
    pub fn between_polls_ns(&self, sites: &[Site]) -> u64 {
        let between = self.0.iter().filter(|&(&region, _)| self.poll(region, sites).is_some());
        total(between.map(|(_, &ns)| ns))
    }
}
