//! A program's inner loop may pass a million barriers or regions a second, none of which is shown. The fast path takes
//! them whole, while the observer has nothing to place among them. The result is the same as slot by slot.
//!
//! It works in *runs* of calls from one site, whose totals it looks up only once.

use ranktrace_model::{SiteId, StackId};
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

/// Whether a slot has this tag, and this site or index.
#[inline(always)]
fn has_head(cell: &Cell, tag: u16, number: u32) -> bool {
    read_word(cell, word::HEAD) == u64::from(number) << 32 | u64::from(tag)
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

/// Counts some waits, which took `ns` in all.
#[inline(always)]
fn count(site: SiteId, waits: usize, ns: i64, collector: &mut Collector, observer: &mut impl CallObserver) {
    collector.count(site, waits as u64, ns);
    observer.spent(site, ns as u64);
}

/// What a run has taken: its slots, and their time outside waits in regions with several threads.
type Run = Option<(usize, i64)>;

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
        if least_ticks == 0 || self.team.shows_wait {
            return 0;
        }
        let cells = &cells[..cells.len().min(most)];
        let window = Window { segment: collector.scale.segment(u64::MAX, observer.next_record()), least_ticks };
        let (mut taken, mut work_ns) = (0, 0);
        while let Some((more, more_ns)) = self.take_run::<P>(&cells[taken..], &window, collector, observer) {
            (taken, work_ns) = (taken + more, work_ns + more_ns);
        }
        if taken != 0 {
            slots.advance(taken);
            observer.skip_to(collector.scale.monotonic(self.now), work_ns as u64);
            self.since = self.now;
        }
        taken
    }

    /// Takes the run that the cells begin with, if it is not empty.
    #[inline(always)]
    fn take_run<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> Run {
        match (u16::from(read_word(cells.first()?, word::HEAD) as u8), self.team.wait) {
            (tag::Wait, None) => self.take_barriers::<P>(cells, window, collector, observer),
            (tag::Fork, None) if self.team.members.is_empty() => {
                self.take_regions::<P>(cells, window, collector, observer)
            }
            (tag::Part, Some(wait)) if wait.is_barrier => {
                self.take_parts::<P>(cells, wait, window, collector, observer)
            }
            _ => None,
        }
    }

    /// The thread has just begun a phase of a region.
    #[inline(never)]
    fn take_barriers<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> Run {
        let fresh = Work { began: self.now, preempted_ns: observer.preempted_ns(), ..Work::default() };
        let member = self.team.members.last_mut().filter(|member| member.work == fresh)?;
        let alias = number_if(cells.first()?, tag::Wait)?;
        let &Known::Barrier(site) = self.team.known.get(alias, member.part.root)? else { return None };
        let instance = collector.teams.get(member.instance)?;
        let total = collector.log.totals.openmp.phases.get_mut(&(instance.sites.region, site))?;
        let (mut phase, mut began, mut waited_ns) = (member.phase, self.now, 0);
        for pair @ [wait, resume] in cells.as_chunks().0 {
            P::ahead_of(pair);
            let is_alike = has_head(wait, tag::Wait, alias) && has_head(resume, tag::Resume, 0);
            let Some([due, left]) = window.brief([wait, resume]).filter(|&[due, _]| is_alike && due >= began) else {
                break;
            };
            match instance.take_share(phase, &Share::plain(member.index, site, [began, due, left])) {
                Some(verdict) => verdict.add_to(total),
                // Only a thread that has yet to leave the barrier will ask who came last.
                None if member.is_shown => instance.arrive(phase, self.thread, due),
                None => {}
            }
            (phase, began, waited_ns) = (phase.wrapping_add(1), left, waited_ns + left - due);
        }
        let barriers = Some(phase.wrapping_sub(member.phase) as usize).filter(|&barriers| barriers != 0)?;
        let work_ns = if member.part.is_parallel { began - self.now - waited_ns } else { 0 };
        (member.phase, member.work.began, self.now) = (phase, began, began);
        count(site, barriers, waited_ns, collector, observer);
        collector.note_team_progress(self.now);
        Some((2 * barriers, work_ns))
    }

    /// The thread is in no region, and begins some that have no barrier.
    #[inline(never)]
    fn take_regions<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> Run {
        let [first, part, third] = cells.first_chunk()?;
        let alias = number_if(first, tag::Fork)?;
        let &Known::Region(sites) = self.team.known.get(alias, None)? else { return None };
        // Under OMPT a team of one thread has no join to wait in.
        let (threads, has_join) = (read_word(part, word::THREADS), has_head(third, tag::Wait, JOIN));
        let (teams, totals, length) =
            (&mut collector.teams, &mut collector.log.totals.openmp, 3 + usize::from(has_join));
        let (total, phase_total) =
            (totals.regions.get_mut(&sites.region)?, totals.phases.get_mut(&(sites.region, sites.join))?);
        let (mut regions, mut now, [mut fork_ns, mut work_ns, mut join_ns]) = (0, self.now, [0; 3]);
        for slots in cells.chunks_exact(length) {
            let ([fork, part, wait, ..], Some(joined)) = (slots, slots.last()) else { break };
            P::ahead_of(slots);
            P::ahead_of(&slots[2..]);
            let is_alike = has_head(fork, tag::Fork, alias)
                && has_head(part, tag::Part, 0)
                && read_word(part, word::THREADS) == threads
                && (!has_join || has_head(wait, tag::Wait, JOIN))
                && has_head(joined, tag::Joined, 0);
            let (Some([forked, left]), Some([began, due])) = (window.brief([fork, joined]), window.span([part, wait]))
            else {
                break;
            };
            if !is_alike || forked < now || began < forked || left < due {
                break;
            }
            let instance = teams.fork(read_word(fork, word::INSTANCE), sites, self.thread, forked, false);
            instance.set_threads(threads as u32);
            if let Some(verdict) = instance.take_share(0, &Share::plain(0, sites.join, [began, due, left])) {
                verdict.add_to(phase_total);
            }
            instance.join(left, total);
            instance.go();
            (regions, now) = (regions + 1, left);
            [fork_ns, work_ns, join_ns] = [fork_ns + began - forked, work_ns + due - began, join_ns + left - due];
        }
        (regions != 0).then_some(())?;
        (self.now, self.last) = (now, Some(sites.join));
        count(sites.fork, regions, fork_ns, collector, observer);
        count(sites.join, if has_join { regions } else { 0 }, join_ns, collector, observer);
        collector.count(sites.region, regions as u64, fork_ns + work_ns + join_ns);
        collector.note_team_progress(now);
        Some((length * regions, if threads > 1 { work_ns } else { 0 }))
    }

    /// The thread is a worker that `waits` for a join, and goes on with parts that have no barrier. The run ends once it
    /// has begun a part of another region.
    #[inline(never)]
    fn take_parts<P: Prefetch>(
        &mut self,
        cells: &[Cell],
        waits: Wait,
        window: &Window,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> Run {
        let [member @ Member { index: 1.., is_shown: false, .. }] = &mut self.team.members[..] else { return None };
        let sites = Some(member.sites).filter(|sites| sites.join == waits.site)?;
        let total = collector.log.totals.openmp.phases.get_mut(&(sites.region, sites.join))?;
        let (teams, preempted_ns) = (&mut collector.teams, observer.preempted_ns());
        // Until the join is known, the share ends where the thread came to it.
        let mut share = member.work.share(member.index, sites.join, waits.since, preempted_ns);
        let Member { instance: mut id, mut phase, mut entered, .. } = *member;
        let mut join_time = teams.get(id)?.joined;
        let (mut rest, [mut join_ns, mut idle_ns, mut region_ns]) = (cells, [0; 3]);
        while let Some(slots @ [part, wait, next]) = rest.first_chunk() {
            P::ahead_of(slots);
            let (Some(index @ 1..), Some([began, due]), Some(_)) =
                (number_if(part, tag::Part), window.span([part, wait]), window.brief([wait, next]))
            else {
                break;
            };
            let Some(joined) = join_time.filter(|&joined| share.left <= joined && joined < began) else { break };
            if !has_head(wait, tag::Wait, JOIN) || number_if(next, tag::Part).is_none() {
                break;
            }
            let next_id = read_word(part, word::INSTANCE);
            let Some(next_instance) = teams.get(next_id).filter(|it| !it.is_shown) else { break };
            let region = next_instance.sites.region;
            join_time = next_instance.joined;
            next_instance.come();
            if let Some(instance) = teams.get(id) {
                if let Some(verdict) = instance.take_share(phase, &Share { left: joined, ..share }) {
                    verdict.add_to(total);
                }
                instance.go();
            }
            [join_ns, idle_ns, region_ns] =
                [join_ns + joined - share.left, idle_ns + began - joined, region_ns + joined - entered];
            (share, rest) = (Share::plain(index, sites.join, [began, due, due]), &rest[2..]);
            (id, phase, entered) = (next_id, 0, began);
            if region != sites.region {
                break;
            }
        }
        let parts = Some((cells.len() - rest.len()) / 2).filter(|&parts| parts != 0)?;
        let (last_sites, due) = (teams.get(id).map_or(sites, |instance| instance.sites), share.left);
        let (part, work) = (last_sites.part_of_worker(), Work { began: entered, preempted_ns, ..Work::default() });
        *member = Member { instance: id, sites: last_sites, part, index: share.index, entered, phase, work, ..*member };
        (self.now, self.last, self.team.wait) =
            (due, Some(sites.join), Some(Wait { site: last_sites.join, since: due, ..waits }));
        count(sites.join, parts, join_ns, collector, observer);
        count(sites.idle, parts, idle_ns, collector, observer);
        collector.count(sites.region, parts as u64, region_ns);
        observer.work_in(Some(part));
        Some((2 * parts, due - waits.since - join_ns - idle_ns))
    }
}
