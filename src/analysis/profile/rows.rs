//! Turns the totals of processes into the report's rows of calls, locks, ranks and messages.

use itertools::Itertools;
use ranktrace_model::{Role, Totals, seconds};
use ranktrace_trace::matching::Counts;

use crate::process::ProcessProfile;
use crate::report::{CallRow, LockRow, Messages, OneSided, Pair, RankTime, SizeClass, ThreadWaitRow};
use crate::sums::{group_by_key, total, totals_by_key};

impl ProcessProfile {
    pub fn call_rows(&self) -> Vec<CallRow> {
        self.rows_of_calls(&self.totals)
    }

    /// Sites differ by address, but those on one line of one path make one row. File I/O has a table of its own.
    pub(super) fn rows_of_calls(&self, totals: &Totals) -> Vec<CallRow> {
        let sites = self
            .sites
            .iter()
            .zip(self.paths.iter().zip(&self.short_paths))
            .zip(&totals.calls)
            .filter(|((site, _), sum)| sum.count > 0 && !site.call.is_io());
        let sums = sites.map(|((site, path), sum)| ((site.call, path), [sum.count, sum.ns, sum.sent, sum.received]));
        let (rank, pid, of_child) = (self.who.rank, self.who.pid, self.is_child);
        let rows = totals_by_key(sums).into_iter().map(
            |((function, (path, short_path)), [count, ns, bytes, bytes_received])| {
                let (site, path, seconds) = (path.first().cloned(), path.clone(), seconds(ns));
                CallRow {
                    function,
                    rank,
                    pid,
                    site,
                    path,
                    short_path: short_path.clone(),
                    count,
                    seconds,
                    bytes,
                    bytes_received,
                    of_child,
                }
            },
        );
        rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
    }

    /// Its waits for other threads.
    fn thread_wait_rows(&self, totals: &Totals) -> impl Iterator<Item = ThreadWaitRow> {
        let sums = totals.waits.iter().filter_map(|(&(waiter, by), sum)| {
            let (at, waker_path) = (waiter.0 as usize, by.site.map(|site| self.path(site)).unwrap_or_default());
            Some((
                (self.sites.get(at)?.call, self.path(waiter), waker_path, by.thread, *self.locks.get(at)?),
                [sum.count, sum.ns],
            ))
        });
        let (rank, pid, of_child) = (self.who.rank, self.who.pid.unwrap_or(0), self.is_child);
        totals_by_key(sums).into_iter().map(move |((function, path, waker_path, woken_by, is_lock), [count, ns])| {
            let (site, waker_site, seconds) = (path.first().cloned(), waker_path.first().cloned(), seconds(ns));
            ThreadWaitRow {
                function,
                rank,
                pid,
                site,
                path,
                woken_by,
                waker_site,
                waker_path,
                count,
                seconds,
                is_lock,
                of_child,
            }
        })
    }

    pub(super) fn rank_time(&self) -> RankTime {
        let (life, unknown) = self.focused_ns();
        let asleep = if self.focus.limits_time() { 0 } else { self.backoff.between_polls_ns(&self.sites) };
        let in_mpi = |is_setup: bool| {
            let calls = self.sites.iter().zip(&self.totals.calls).filter(|(site, _)| site.call.is_mpi());
            let calls = calls.filter(|(site, _)| (site.call.role() == Role::Setup) == is_setup);
            calls.fold(0.0, |sum, (_, call)| sum + seconds(call.ns))
        };
        RankTime {
            rank: self.who.rank,
            seconds: seconds(life),
            setup_seconds: in_mpi(true),
            mpi_seconds: in_mpi(false),
            polling_seconds: seconds(self.totals.between_polls_ns) + seconds(asleep),
            unknown_seconds: seconds(unknown),
        }
    }
}

/// What picks the totals of the whole run, or of a part of it.
type Choice = fn(&ProcessProfile) -> &Totals;

/// The rows come by falling time.
pub(super) fn thread_waits(profiles: &[&ProcessProfile], totals: Choice) -> Vec<ThreadWaitRow> {
    let rows = profiles.iter().flat_map(|profile| profile.thread_wait_rows(totals(profile)));
    rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

/// The waits for locks, whichever thread held them. The rows come by falling time.
pub(super) fn locks(waits: &[ThreadWaitRow]) -> Vec<LockRow> {
    let groups = group_by_key(waits.iter().filter(|row| row.is_lock), |&row| {
        (row.rank, row.pid, row.function, &row.path, &row.waker_path)
    });
    let rows = groups.into_values().map(|rows| {
        let ThreadWaitRow { function, rank, pid, site, path, waker_site, waker_path, of_child, .. } = rows[0].clone();
        let (count, seconds) = (total(rows.iter().map(|row| row.count)), rows.iter().map(|row| row.seconds).sum());
        LockRow {
            function,
            rank,
            pid,
            site,
            path,
            holder_site: waker_site,
            holder_path: waker_path,
            count,
            seconds,
            of_child,
        }
    });
    rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

/// A send that was neither matched nor seen to be unmatched is not covered. That includes the sends past a timeline's
/// end, which only the totals know.
pub(super) fn messages(profiles: &[&ProcessProfile], totals: Choice, counts: Counts) -> Messages {
    let pairs = totals_by_key(profiles.iter().flat_map(|profile @ ProcessProfile { who, .. }| {
        totals(profile).pairs.iter().filter_map(|((_, to), sum)| Some(((who.rank, to.rank()?), [sum.count, sum.bytes])))
    }));
    let pairs = pairs.into_iter().map(|((from, to), [count, bytes])| Pair { from, to, count, bytes });
    let pairs = pairs.filter(|pair| pair.count > 0).collect_vec();
    let by_bits = profiles.iter().flat_map(|profile| (0..).zip(&totals(profile).sizes));
    let sizes = totals_by_key(by_bits.map(|(bits, sum)| (u64::BITS.min(bits), [sum.count, sum.bytes])));
    let sizes = sizes.into_iter().filter(|(_, [count, _])| *count > 0).map(|(bits, [count, bytes])| {
        let max_bytes = ((1u128 << bits) - 1) as u64;
        SizeClass { min_bytes: max_bytes - max_bytes / 2, max_bytes, count, bytes }
    });
    let accesses = totals_by_key(profiles.iter().flat_map(|profile @ ProcessProfile { who, .. }| {
        let accesses = totals(profile).accesses.iter();
        accesses.filter_map(|(&(to, kind), sum)| Some(((who.rank, to.rank()?, kind), [sum.count, sum.bytes])))
    }));
    let one_sided = accesses.into_iter().map(|((from, to, operation), [count, bytes])| OneSided {
        from,
        to,
        operation,
        count,
        bytes,
    });
    let Counts { matched, unmatched_sends, unmatched_receives, receives_not_covered, backwards, .. } = counts;
    Messages {
        matched,
        unmatched_sends,
        unmatched_receives,
        sends_not_covered: total(pairs.iter().map(|pair| pair.count)).saturating_sub(matched + unmatched_sends),
        receives_not_covered,
        backwards,
        pairs,
        sizes: sizes.collect(),
        one_sided: one_sided.collect(),
        sends_to_other_worlds: total(profiles.iter().map(|profile| profile.sends_to_other_worlds())),
    }
}
