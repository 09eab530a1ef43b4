//! A program's inner loop may pass a million barriers or regions a second, none of which is shown. The fast path takes
//! runs of them whole, while the observer has nothing to place among them. The result is the same as slot by slot.

use ranktrace_model::{CallTotal, SiteId, StackId};
use ranktrace_ring::ring::{Cell, Consumer, read_word};
use ranktrace_ring::slot::{JOIN, tag, word};

use super::{Member, Wait, Work};
use crate::observer::CallObserver;
use crate::teams::{RegionSites, Share};
use crate::thread_decoder::{Collector, Prefetch, ThreadDecoder};
use crate::time_scale::Segment;

/// What one of a thread's site numbers stands for, as the general path has found.
#[derive(Clone, Copy)]
pub(super) enum Known {
    Barrier(SiteId),
    Region(RegionSites),
}

/// By the thread's number for the site, each with the root of the thread's stacks that it holds for.
#[derive(Default)]
pub(crate) struct KnownSites(Vec<Option<(Option<StackId>, Known)>>);

impl KnownSites {
    pub(super) fn set(&mut self, alias: u32, root: Option<StackId>, known: Known) {
        self.0.resize(self.0.len().max(alias as usize + 1), None);
        self.0[alias as usize] = Some((root, known));
    }

    #[inline(always)]
    fn get(&self, alias: u32, root: Option<StackId>) -> Option<&Known> {
        self.0.get(alias as usize)?.as_ref().filter(|(other, _)| *other == root).map(|(_, known)| known)
    }
}

/// The first word of a slot that has this tag, and this site or index.
const fn head(tag: u16, number: u32) -> u64 {
    (number as u64) << 32 | tag as u64
}

/// The site or index of a slot, if it has this tag.
#[inline(always)]
fn number_if(cell: &Cell, tag: u16) -> Option<u32> {
    Some(read_word(cell, word::HEAD)).filter(|&head| head as u32 == u32::from(tag)).map(|head| (head >> 32) as u32)
}

/// The times in which the fast path may work.
struct Window {
    segment: Segment,
    /// What takes this many ticks may be shown.
    least_ticks: u64,
}

impl Window {
    /// The times of two slots, if those lie in the window, and what lies between them is brief.
    #[inline(always)]
    fn brief(&self, cells: [&Cell; 2]) -> Option<[i64; 2]> {
        let ticks = cells.map(|cell| read_word(cell, word::TICKS));
        self.segment.span(ticks).filter(|_| ticks[1] - ticks[0] < self.least_ticks)
    }

    #[inline(always)]
    fn span(&self, cells: [&Cell; 2]) -> Option<[i64; 2]> {
        self.segment.span(cells.map(|cell| read_word(cell, word::TICKS)))
    }
}

/// Counts one wait.
#[inline(always)]
fn count(site: SiteId, ns: i64, collector: &mut Collector, observer: &mut impl CallObserver) {
    collector.count(site, 1, ns);
    observer.spent(site, ns as u64);
}

impl ThreadDecoder {
    /// Takes about `most` slots at most, and returns how many. The observer must have caught up with the last slot.
    #[inline(always)]
    pub(super) fn take_brief<P: Prefetch>(
        &mut self,
        slots: &mut Consumer,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
        most: usize,
    ) -> usize {
        let cells = slots.run();
        let least_ticks = collector.scale.ticks_within(collector.log.shortest_shown_ns().unwrap_or(u64::MAX));
        let Some(first) = cells.first().filter(|_| least_ticks != 0 && !self.team.shows_wait) else { return 0 };
        let cells = &cells[..cells.len().min(most)];
        let window = || Window { segment: collector.scale.segment(u64::MAX, observer.next_record()), least_ticks };
        let (taken, work_ns) = match (u16::from(read_word(first, word::HEAD) as u8), self.team.wait) {
            (tag::Wait, None) => self.take_barriers::<P>(cells, &window(), collector, observer),
            (tag::Fork, None) if self.team.members.is_empty() => {
                self.take_regions::<P>(cells, &window(), collector, observer)
            }
            (tag::Part, Some(wait)) if wait.is_barrier => {
                self.take_parts::<P>(cells, wait, &window(), collector, observer)
            }
            _ => (0, 0),
        };
        if taken != 0 {
            slots.advance(taken);
            observer.skip_to(collector.scale.monotonic(self.now), work_ns as u64);
            self.since = self.now;
        }
        taken
    }

    /// The thread works in a region. Like the next two, this returns how many slots it took, and their time outside
    /// waits in regions with several threads.
    #[inline(never)]
    fn take_barriers<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> (usize, i64) {
        let Some(member) = self.team.members.last_mut() else { return (0, 0) };
        let Collector { teams, log, .. } = collector;
        let Some(instance) = teams.get(member.place) else { return (0, 0) };
        let (preempted_ns, mut taken, mut work_ns) = (observer.preempted_ns(), 0, 0);
        for pair @ [wait, resume] in cells.as_chunks().0 {
            P::ahead_of(pair);
            let known = number_if(wait, tag::Wait).and_then(|alias| self.team.known.get(alias, member.part.root));
            let (Some(&Known::Barrier(site)), Some([arrived, left])) = (known, window.brief([wait, resume])) else {
                break;
            };
            if read_word(resume, word::HEAD) != head(tag::Resume, 0) || arrived < self.now {
                break;
            }
            let ns = left - arrived;
            log.totals.count_calls(site, CallTotal { count: 1, ns: ns as u64, sent: 0, received: 0 });
            observer.spent(site, ns as u64);
            if member.is_shown {
                instance.arrive(member.phase, self.thread, arrived);
            }
            let work = Work { barrier_ns: member.work.barrier_ns + ns, ..member.work };
            instance.leave_phase(
                member.phase,
                &work.share(member.index, site, left, preempted_ns),
                &mut log.totals.openmp,
            );
            (member.phase, member.work) = (member.phase + 1, Work { began: left, preempted_ns, ..Work::default() });
            (taken, work_ns, self.now) = (taken + 2, work_ns + arrived - self.now, left);
        }
        let parallel_ns = if member.part.is_parallel { work_ns } else { 0 };
        (taken != 0).then(|| collector.note_team_progress(self.now));
        (taken, parallel_ns)
    }

    /// The thread is in no region, and begins some that have no barrier.
    #[inline(never)]
    fn take_regions<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> (usize, i64) {
        let (mut taken, mut work_ns) = (0, 0);
        while let Some(slots @ [fork, part, wait, last]) = cells.get(taken..).and_then(<[Cell]>::first_chunk) {
            P::ahead_of(slots);
            P::ahead_of(&slots[2..]);
            // Under OMPT a team of one thread has no join to wait in.
            let has_join = read_word(wait, word::HEAD) == head(tag::Wait, JOIN);
            let joined = if has_join { last } else { wait };
            let heads = [part, joined].map(|cell| read_word(cell, word::HEAD));
            let known = number_if(fork, tag::Fork).and_then(|alias| self.team.known.get(alias, None));
            let (Some(&Known::Region(sites)), Some([forked, left]), Some([began, due])) =
                (known, window.brief([fork, joined]), window.span([part, wait]))
            else {
                break;
            };
            if heads != [head(tag::Part, 0), head(tag::Joined, 0)] || forked < self.now || began < forked || left < due
            {
                break;
            }
            let threads = read_word(part, word::THREADS) as u32;
            let place = collector.teams.fork(read_word(fork, word::INSTANCE), sites, self.thread, forked, false);
            if let Some(instance) = collector.teams.get(place) {
                instance.set_threads(threads);
                let share = Share::plain(0, sites.join, [began, due, left]);
                instance.leave_phase(0, &share, &mut collector.log.totals.openmp);
                instance.join(left, &mut collector.log.totals.openmp);
            }
            collector.teams.go(place);
            count(sites.fork, began - forked, collector, observer);
            has_join.then(|| count(sites.join, left - due, collector, observer));
            collector.count(sites.region, 1, left - forked);
            (taken, work_ns, self.now, self.last) = (
                taken + 3 + usize::from(has_join),
                work_ns + if threads > 1 { due - began } else { 0 },
                left,
                Some(sites.join),
            );
        }
        (taken != 0).then(|| collector.note_team_progress(self.now));
        (taken, work_ns)
    }

    /// The thread is a worker that `waits` for a join, and goes on with parts that have no barrier.
    #[inline(never)]
    fn take_parts<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        mut waits: Wait,
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> (usize, i64) {
        let [member @ Member { index: 1.., is_shown: false, .. }] = &mut self.team.members[..] else { return (0, 0) };
        let (preempted_ns, mut taken, mut work_ns) = (observer.preempted_ns(), 0, 0);
        while let Some(slots @ [part, wait, next]) = cells.get(taken..).and_then(<[Cell]>::first_chunk) {
            P::ahead_of(slots);
            let (Some(index @ 1..), Some([began, due]), Some(_)) =
                (number_if(part, tag::Part), window.span([part, wait]), window.brief([wait, next]))
            else {
                break;
            };
            let found = collector.teams.find(read_word(part, word::INSTANCE)).filter(|(_, next)| !next.is_shown);
            let Some((place, sites)) = found.map(|(place, next)| (place, next.sites)) else { break };
            let Some(instance) = collector.teams.get(member.place) else { break };
            let Some(joined) = instance.joined.filter(|&joined| waits.since <= joined && joined < began) else { break };
            if read_word(wait, word::HEAD) != head(tag::Wait, JOIN) || number_if(next, tag::Part).is_none() {
                break;
            }
            let work = Work { barrier_ns: member.work.barrier_ns + joined - waits.since, ..member.work };
            instance.leave_phase(
                member.phase,
                &work.share(member.index, member.sites.join, joined, preempted_ns),
                &mut collector.log.totals.openmp,
            );
            collector.teams.go(member.place);
            collector.teams.come(place);
            count(waits.site, joined - waits.since, collector, observer);
            count(member.sites.idle, began - joined, collector, observer);
            collector.count(member.sites.region, 1, joined - member.entered);
            self.last = Some(member.sites.join);
            let (part, work) = (sites.part_of_worker(), Work { began, preempted_ns, ..Work::default() });
            *member = Member { place, sites, part, index, entered: began, phase: 0, work, ..*member };
            (taken, work_ns, self.now, waits) =
                (taken + 2, work_ns + due - began, due, Wait { site: sites.join, since: due, ..waits });
        }
        self.team.wait = Some(waits);
        observer.work_in(Some(member.part));
        (taken, work_ns)
    }
}
