//! Finds where a thread sleeps between polls. That is a way to wait for MPI, and no work.
//!
//! The recorder ends a run of failed polls at any gap of a millisecond, so such sleep may lie inside a poll's section
//! or between two of them.

use ranktrace_model::usage::{KernelGroup, Section, Usage};
use ranktrace_model::{Site, SiteId};
use rustc_hash::FxHashMap;

use crate::sums::{total, totals_by_key};

/// The sections in which a process sleeps for longer than it runs, each with its whole time in nanoseconds.
#[derive(Default)]
pub struct PollBackoff(FxHashMap<Section, u64>);

impl PollBackoff {
    pub fn of(usage: &Usage) -> Self {
        let times = totals_by_key(usage.tallies.iter().map(|(&(_, section), tally)| {
            let blocked = tally.kernel.get(&KernelGroup::Blocked).map_or(0, |time| time.own_ns);
            let running = total(tally.samples.values().copied()).saturating_mul(usage.sample_ns);
            (section, [blocked, running, total(tally.kernel.values().map(|time| time.own_ns).chain([running]))])
        }));
        let sleeps = times.into_iter().filter(|(_, [blocked, running, _])| blocked > running);
        Self(sleeps.map(|(section, [.., all])| (section, all)).collect())
    }

    pub fn has(&self, section: Section) -> bool {
        self.0.contains_key(&section)
    }

    /// The site of the poll, if the section is sleep between two polls from that one site.
    pub fn poll(&self, section: Section, sites: &[Site]) -> Option<SiteId> {
        let [Some(site), Some(next)] = section.bounds()? else { return None };
        (site == next && sites.get(site.0 as usize)?.call.is_poll() && self.has(section)).then_some(site)
    }

    /// The time in all sections that are sleep between two polls from one site.
    pub fn between_polls_ns(&self, sites: &[Site]) -> u64 {
        let between = self.0.iter().filter(|&(&section, _)| self.poll(section, sites).is_some());
        total(between.map(|(_, &ns)| ns))
    }
}
