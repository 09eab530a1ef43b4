//! Cuts each thread's life into intervals, each a call or the computation between two, and spills them in the order of
//! their ends. Time that the timeline does not cover becomes an interval too, so a thread's intervals have no holes.

use bytemuck::{Pod, Zeroable};
use ranktrace_model::function::Shape;
use ranktrace_model::marks::{Act, LabelId, Mark};
use ranktrace_model::usage::{Section, SectionTracker};
use ranktrace_model::{Event, Function, Gap, GlobalNs, Note, Outcome, SiteId, Skip, accumulate};
use ranktrace_trace::{Item, Participant, Step};
use rustc_hash::FxHashMap;

use super::categories::{Category, Doing, Meaning};
use super::spill::Spill;
use crate::process::ProcessProfile;

/// Polls with a shorter gap than this leave no room for work: the gap is the loop and our own hooks.
const SPIN_GAP_NS: u64 = 2000;

/// What else happens at an interval's end.
pub(super) mod flag {
    /// A call is entered or the thread ends, and that gets the next number, as in matching.
    pub const ENTERS: u8 = 1 << 0;
    pub const ENTERS_MPI: u8 = 1 << 1;
    /// The thread starts, and this interval has no length.
    pub const FIRST: u8 = 1 << 2;
    pub const LAST: u8 = 1 << 3;
    /// The process's timeline pauses, or resumes.
    pub const PAUSES: u8 = 1 << 4;
    pub const RESUMES: u8 = 1 << 5;
    /// A call is entered by a process that is no rank.
    pub const ENTERS_PTHREAD: u8 = 1 << 6;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Interval {
    pub start: i64,
    pub end: i64,
    pub thread: u32,
    pub category: u32,
    pub flags: u8,
}

impl Interval {
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[derive(Default)]
pub(super) struct Thread {
    pub process: u32,
    /// Its number within its process.
    pub number: u32,
    pub uses_mpi: bool,
    pub started: i64,
    /// Where its last interval ended.
    pub now: i64,
    open: Option<(Function, SiteId)>,
    tracker: SectionTracker,
    /// The parallel regions that it is in, outermost first.
    regions: Vec<SiteId>,
    /// The number of the open run's polls, and the time inside them.
    polled: [u64; 2],
    stalled_ns: u64,
    /// True if its next interval is unknown time, as when it may be inside a call that began in a pause.
    is_unknown: bool,
    ended: bool,
    /// The categories of its pthread calls.
    pub waits_at: Vec<u32>,
    /// Recent categories with their [shorthands](Doing::shorthand), direct-mapped. With thousands of ranks, the
    /// process's table has left the cache.
    recent: [[u32; 2]; 32],
}

#[derive(Default)]
pub(super) struct Process {
    pub who: Participant,
    pub ended_ns: i64,
    /// The index of each thread, by its number. Thread 0 has the process's own index.
    pub threads: FxHashMap<u32, u32>,
    pub categories: FxHashMap<Doing, u32>,
    /// The region around each label.
    parents: Vec<Option<LabelId>>,
    /// When `MPI_Init` was entered, and when it returned.
    pub initializing: Option<i64>,
    pub initialized: Option<i64>,
    /// When `MPI_Finalize` was entered.
    pub finalizing: Option<i64>,
    /// When its timeline ended for good.
    pub stop: Option<i64>,
    /// The entry of the first MPI call that was never seen to return.
    pub stuck_since: Option<i64>,
    /// The start and end of each time that it stood still, in order.
    pub suspensions: Vec<(i64, i64)>,
    /// It was not asked for a timeline.
    pub absent: bool,
    /// Its trace names the threads that end waits, as format 1 does not.
    pub names_wakers: bool,
    /// The parts of its timeline that are skipped, in order. One that never ends has [`i64::MAX`] as its end.
    pub skips: Vec<([i64; 2], Skip)>,
    pause: Option<Gap>,
    has_calls: bool,
}

impl Process {
    fn end_skip(&mut self, ns: i64) {
        self.skips.last_mut().into_iter().for_each(|([_, end], _)| *end = ns.min(*end));
    }
}

/// Threads and categories are named by their indices here, which hold for the whole run.
#[derive(Default)]
pub(crate) struct Timelines {
    pub(super) spill: Spill,
    pub(super) count: u64,
    pub(super) processes: Vec<Process>,
    pub(super) threads: Vec<Thread>,
    pub(super) categories: Vec<Category>,
    /// It is filled once all steps are read, and goes with `categories`.
    pub(super) meanings: Vec<Meaning>,
}

impl Timelines {
    /// Steps of processes beyond these are ignored.
    pub fn new(principals: &[Participant]) -> Self {
        let mut timelines = Self::default();
        // A process's first thread, and its category for unknown time, both get the process's own index.
        for (process, who) in principals.iter().enumerate() {
            timelines.processes.push(Process { who: who.clone(), ..Process::default() });
            timelines.find_thread(process, 0, who.started_ns);
        }
        timelines
    }

    #[inline(always)]
    pub(super) fn thread(&self, thread: u32) -> &Thread {
        &self.threads[thread as usize]
    }

    #[inline(always)]
    pub(super) fn process_of(&self, thread: u32) -> &Process {
        &self.processes[self.thread(thread).process as usize]
    }

    #[inline(always)]
    pub(super) fn meaning(&self, category: u32) -> &Meaning {
        &self.meanings[category as usize]
    }

    #[inline(always)]
    fn category(&mut self, thread: u32, doing: Doing) -> u32 {
        let (key, own) = (doing.shorthand(), &self.threads[thread as usize]);
        let line = (key.unwrap_or(0).wrapping_mul(0x9e37_79b9) >> (u32::BITS - own.recent.len().ilog2())) as usize;
        let [known, category] = own.recent[line];
        if key == Some(known) {
            return category;
        }
        let (process, known) = (own.process, self.processes[own.process as usize].categories.get(&doing).copied());
        let category = known.unwrap_or_else(|| self.new_category(process, doing));
        if let Some(key) = key {
            self.threads[thread as usize].recent[line] = [key, category];
        }
        category
    }

    #[cold]
    fn new_category(&mut self, process: u32, doing: Doing) -> u32 {
        let category = self.categories.len() as u32;
        self.processes[process as usize].categories.insert(doing, category);
        self.categories.push(Category { process, doing, threads: 0, polled_ns: [0; 2] });
        category
    }

    /// The index of the thread with this number. If it is new, it starts at `ns`.
    #[inline(always)]
    fn find_thread(&mut self, process: usize, number: u32, ns: i64) -> u32 {
        let is_first = number == 0 && process < self.threads.len();
        if is_first { process as u32 } else { self.find_later_thread(process, number, ns) }
    }

    fn find_later_thread(&mut self, process: usize, number: u32, ns: i64) -> u32 {
        if let Some(&thread) = self.processes[process].threads.get(&number) {
            return thread;
        }
        let thread = self.threads.len() as u32;
        self.processes[process].threads.insert(number, thread);
        self.threads.push(Thread { process: process as u32, number, started: ns, now: ns, ..Thread::default() });
        self.cut(thread, ns, Doing::In(Section::Unknown), flag::FIRST);
        thread
    }

    /// Ends a thread's interval, and returns its category.
    #[inline]
    fn cut(&mut self, thread: u32, ns: i64, doing: Doing, flags: u8) -> u32 {
        let Thread { process, now, is_unknown, .. } = &mut self.threads[thread as usize];
        let (process, start, end) = (*process, *now, ns.max(*now));
        let Process { pause, stop, .. } = self.processes[process as usize];
        let is_known = !std::mem::take(is_unknown) && pause.is_none() && stop.is_none();
        *now = end;
        let category = self.category(thread, if is_known { doing } else { Doing::In(Section::Unknown) });
        self.spill.push(Interval { start, end, thread, category, flags });
        self.count += 1;
        category
    }

    /// Ends whatever a thread is doing, with `next` the site of the call that follows.
    #[inline]
    fn close(&mut self, thread: u32, ns: i64, next: Option<SiteId>, flags: u8) {
        self.close_as(thread, ns, self.threads[thread as usize].tracker.until(next), flags);
    }

    /// As [`Timelines::close`], with the region that it was in if that is computation.
    #[inline]
    fn close_as(&mut self, thread: u32, ns: i64, computation: Section, flags: u8) {
        let own = &mut self.threads[thread as usize];
        let length = ns.saturating_sub(own.now).max(0) as u64;
        let stalled = std::mem::take(&mut own.stalled_ns).min(length);
        let Some((call, site)) = own.open.take() else {
            let doing = match (computation, own.regions.last()) {
                (Section::Between(_, before), Some(&region)) => Doing::Parallel { region, before },
                _ => Doing::In(computation),
            };
            let until = own.now.saturating_add_unsigned(stalled);
            if stalled > 0 {
                self.cut(thread, until, Doing::Stalled, 0);
            }
            self.cut(thread, ns, doing, flags);
            return;
        };
        own.tracker.after = Some(site);
        let within = own.tracker.within;
        if call == Function::MPI_polling {
            let [count, inside] = std::mem::take(&mut own.polled);
            let loose = length.saturating_sub(inside) > inside.max(count.saturating_mul(SPIN_GAP_NS));
            let category = self.cut(thread, ns, Doing::Polls { site, loose, within }, flags);
            if loose {
                accumulate(&mut self.categories[category as usize].polled_ns, [inside, length]);
                self.category(thread, Doing::In(Section::between(within, Some(site), Some(site))));
            }
        } else {
            let category = self.cut(thread, ns, Doing::In(Section::Call(site)), flags);
            let waits_at = &mut self.threads[thread as usize].waits_at;
            if !call.is_mpi() && !waits_at.contains(&category) {
                waits_at.push(category);
                self.categories[category as usize].threads += 1;
            }
        }
    }

    #[inline]
    pub fn step(&mut self, step: &Step) {
        let (ns, event, is_principal) = match step.item {
            _ if step.process >= self.processes.len() => return,
            Item::Event(GlobalNs(ns), ref event, call) => (ns, event, call.is_some_and(|call| call.is_principal)),
            Item::Note(ref note) => return self.note(step, note),
            _ => return,
        };
        match *event {
            Event::Enter { call, site } if is_principal => self.enter(step, ns, call, site),
            Event::Leave { outcome, .. } if is_principal => self.leave(step, ns, outcome),
            Event::Enter { call: Function::omp_parallel, site } => self.cross_region(step, ns, Some(site)),
            Event::Leave { call: Function::omp_parallel, .. } => self.cross_region(step, ns, None),
            Event::Woken { .. } => self.processes[step.process].names_wakers = true,
            Event::Polled { count, ns: inside, .. } => {
                accumulate(&mut self.own(step, ns).polled, [count.into(), inside])
            }
            Event::Mark(ref mark) if mark.act.opens() || mark.act.closes() => self.cross(step, ns, mark),
            _ => {}
        }
    }

    /// The thread of a step. If it is new, it starts at `ns`.
    #[inline]
    fn own(&mut self, step: &Step, ns: i64) -> &mut Thread {
        let thread = self.find_thread(step.process, step.thread, ns);
        &mut self.threads[thread as usize]
    }

    #[inline]
    fn enter(&mut self, step: &Step, ns: i64, call: Function, site: SiteId) {
        let thread = self.find_thread(step.process, step.thread, ns);
        let process = &mut self.processes[step.process];
        process.has_calls = true;
        match call.spec().shape {
            Shape::Init | Shape::SessionInit => drop(process.initializing.get_or_insert(ns)),
            Shape::Finalize => process.finalizing = Some(ns),
            _ => {}
        }
        let flags = match (process.who.is_rank, call.is_mpi()) {
            (true, true) => flag::ENTERS | flag::ENTERS_MPI,
            (true, false) => flag::ENTERS,
            (false, _) => flag::ENTERS | flag::ENTERS_PTHREAD,
        };
        self.close(thread, ns, Some(site), flags);
        let thread = &mut self.threads[thread as usize];
        (thread.open, thread.ended) = (Some((call, site)), false);
        thread.uses_mpi |= flags & flag::ENTERS_MPI != 0;
    }

    #[inline]
    fn leave(&mut self, step: &Step, ns: i64, outcome: Outcome) {
        let thread = self.find_thread(step.process, step.thread, ns);
        let Thread { open: Some((call, _)), now, .. } = self.threads[thread as usize] else { return };
        let process = &mut self.processes[step.process];
        if outcome == Outcome::Open && call.is_mpi() {
            process.stuck_since = Some(process.stuck_since.map_or(now, |since| since.min(now)));
        } else if matches!(call.spec().shape, Shape::Init | Shape::SessionInit) {
            process.initialized.get_or_insert(ns);
        }
        self.close(thread, ns, None, 0);
    }

    /// The thread enters the parallel region that has this site, or leaves its innermost.
    fn cross_region(&mut self, step: &Step, ns: i64, site: Option<SiteId>) {
        let thread = self.find_thread(step.process, step.thread, ns);
        self.processes[step.process].has_calls = true;
        if self.threads[thread as usize].open.is_none() {
            self.close(thread, ns, site, 0);
        }
        let own = &mut self.threads[thread as usize];
        match site {
            Some(site) => own.regions.push(site),
            None => own.tracker.after = own.regions.pop(),
        }
    }

    fn cross(&mut self, step: &Step, ns: i64, mark: &Mark) {
        let (thread, process) = (self.find_thread(step.process, step.thread, ns), &mut self.processes[step.process]);
        process.has_calls = true;
        let parent = process.parents.get(mark.label.0 as usize).copied().flatten();
        let Thread { mut tracker, is_unknown, .. } = self.threads[thread as usize];
        self.close_as(thread, ns, tracker.cross(if mark.act.opens() { Some(mark.label) } else { parent }), 0);
        self.threads[thread as usize].tracker = tracker;
        // It has no length, and tells where the thread is until its next interval ends.
        self.cut(thread, ns, Doing::In(tracker.until(None)), 0);
        // The recorder resumes a thread's regions without knowing what it is doing.
        self.threads[thread as usize].is_unknown = is_unknown && mark.act == Act::Resume;
    }

    /// Ends the intervals of all of a process's threads. The first thread gets the flags.
    fn close_all(&mut self, process: usize, ns: i64, flags: u8) {
        let mut threads: Vec<u32> = self.processes[process].threads.values().copied().collect();
        threads.retain(|&thread| !self.threads[thread as usize].ended);
        threads.sort_unstable();
        threads.iter().for_each(|&thread| self.close(thread, ns, None, 0));
        if flags != 0 {
            let thread = threads.first().copied().unwrap_or(process as u32);
            self.cut(thread, ns, Doing::In(Section::Unknown), flags);
        }
    }

    /// Pauses a process's timeline, gives its pause another reason, or with `None` lets it go on.
    fn change_pause(&mut self, at: usize, ns: i64, next: Option<Gap>) {
        let flags = match [self.processes[at].pause, next].map(|pause| pause == Some(Gap::Paused)) {
            [false, true] => flag::PAUSES,
            [true, false] => flag::RESUMES,
            _ => 0,
        };
        self.close_all(at, ns, flags);
        let process = &mut self.processes[at];
        process.end_skip(ns);
        if let Some(Gap::Skipped(why)) = next {
            process.skips.push(([ns, i64::MAX], why));
        }
        (process.pause, process.stuck_since) = (next, None);
    }

    fn note(&mut self, step: &Step, note: &Note) {
        let (at, ns) = (step.process, step.at.0);
        let Process { pause, stop, has_calls, .. } = self.processes[at];
        match *note {
            Note::ThreadStart { .. } => drop(self.find_thread(at, step.thread, ns)),
            Note::Label(ref label) => self.processes[at].parents.push(label.parent),
            Note::ThreadEnd => {
                let thread = self.find_thread(at, step.thread, ns);
                self.close(thread, ns, None, flag::LAST | flag::ENTERS);
                self.threads[thread as usize].ended = true;
            }
            Note::Stalled { ns: length } => {
                let stalled = &mut self.own(step, ns).stalled_ns;
                *stalled = stalled.saturating_add(length);
            }
            Note::Suspended { ns: length } => {
                let suspensions = &mut self.processes[at].suspensions;
                let since = ns.saturating_sub_unsigned(length).max(suspensions.last().map_or(i64::MIN, |last| last.1));
                suspensions.push((since, ns.max(since)));
            }
            Note::Gap(gap) if gap.is_pause() && stop.is_none() => self.change_pause(at, ns, Some(gap)),
            Note::Resumed(_) if pause.is_some() => {
                self.change_pause(at, ns, None);
                for &thread in self.processes[at].threads.values() {
                    let thread = &mut self.threads[thread as usize];
                    // After a skip, the calls that are open are entered anew.
                    let is_unknown = pause == Some(Gap::Paused) && thread.number != step.thread;
                    (thread.tracker, thread.is_unknown) = (SectionTracker::default(), is_unknown);
                }
            }
            Note::Gap(Gap::Messages) => {}
            Note::Gap(gap) if stop.is_none() => {
                let mut since = ns;
                if let Gap::Lost { .. } = gap {
                    let thread = self.own(step, ns);
                    (since, thread.is_unknown) = (thread.now, true);
                }
                self.close_all(at, ns, 0);
                let process = &mut self.processes[at];
                process.end_skip(ns);
                (process.stop, process.absent) = (Some(since), gap == Gap::Unselected || !has_calls);
            }
            _ => {}
        }
    }

    /// Ends all threads. The profiles go with the processes.
    pub(super) fn finish(&mut self, profiles: &[ProcessProfile]) {
        for (process, ProcessProfile { end_ns: end, account, .. }) in profiles.iter().enumerate() {
            let own = &mut self.processes[process];
            own.ended_ns = *end;
            // The calls that start and end MPI may have been skipped.
            if !own.skips.is_empty() {
                own.initialized = own.initialized.or(account.initialized_ns);
                own.finalizing = own.finalizing.or(account.finalizing_ns);
            }
            self.close_all(process, *end, 0);
        }
    }
}
