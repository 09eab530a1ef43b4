//! Cuts each thread's life into stretches, each a call or the computation between two, and spills them in the order of
//! their ends. Time that the timeline does not cover becomes a stretch too, so a thread's stretches have no holes.

use bytemuck::{Pod, Zeroable};
use ranktrace_model::function::Shape;
use ranktrace_model::marks::{Act, LabelId, Mark};
use ranktrace_model::usage::{Region, RegionTracker};
use ranktrace_model::{Event, Function, Gap, Note, Outcome, SiteId};
use ranktrace_trace::{Item, Participant, Step};
use rustc_hash::FxHashMap;

use super::spill::Spill;

/// Polls that follow each other so closely leave no room for work: the gap is the loop and our own hooks.
pub(super) const SPIN_GAP_NS: u64 = 2000;

/// What a thread is doing, in its process's own terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doing {
    In(Region),
    /// A run of failed polls, by the site of its first. Between `loose` ones the thread works or sleeps.
    Polls {
        site: SiteId,
        loose: bool,
        within: Option<LabelId>,
    },
    /// Waiting for the trace to be written.
    Stalled,
}

impl Doing {
    /// A number for the commonest, which is never 0.
    #[inline(always)]
    fn shorthand(self) -> Option<u32> {
        const BITS: u32 = 15;
        match self {
            Self::In(Region::Call(SiteId(site))) if site >> BITS == 0 => Some(1 << 31 | site),
            Self::In(Region::Between(Some(SiteId(after)), Some(SiteId(before)))) if (after | before) >> BITS == 0 => {
                Some(1 << 30 | after << BITS | before)
            }
            _ => None,
        }
    }
}

/// One thing that one process does.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub process: u32,
    pub doing: Doing,
    /// How many threads wait here in a pthread call.
    pub threads: u32,
    /// For loose polls: the time inside the calls, and in the whole runs.
    pub polled_ns: [u64; 2],
}

/// What else happens at a stretch's end.
pub(super) mod mark {
    /// A call is entered or the thread ends, and that gets the next number, as in matching.
    pub const ENTERS: u8 = 1 << 0;
    pub const ENTERS_MPI: u8 = 1 << 1;
    /// The thread starts, and this stretch has no length.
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
pub(super) struct Stretch {
    pub start: i64,
    pub end: i64,
    pub lane: u32,
    pub spot: u32,
    pub marks: u8,
}

impl Stretch {
    #[inline]
    pub fn has(&self, mark: u8) -> bool {
        self.marks & mark != 0
    }
}

/// One thread.
#[derive(Default)]
pub(super) struct Lane {
    pub process: u32,
    pub thread: i32,
    pub uses_mpi: bool,
    pub started: i64,
    /// Where its last stretch ended.
    pub now: i64,
    open: Option<(Function, SiteId)>,
    tracker: RegionTracker,
    /// The number of the open run's polls, and the time inside them.
    polled: [u64; 2],
    stalled_ns: u64,
    /// It may be inside a call that began in a pause.
    adrift: bool,
    ended: bool,
    /// The spots of its pthread calls.
    pub waits_at: Vec<u32>,
    /// Recent spots with their [shorthands](Doing::shorthand), direct-mapped. With thousands of ranks, the process's
    /// table has left the cache.
    recent: [[u32; 2]; 32],
}

pub(super) struct Process {
    pub life: Participant,
    pub ended_ns: i64,
    /// By thread. The lane of thread 0 has the process's own index.
    pub lanes: FxHashMap<i32, u32>,
    pub spots: FxHashMap<Doing, u32>,
    /// By label.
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
    paused: bool,
    has_calls: bool,
}

pub struct Stretches {
    pub(super) spill: Spill,
    pub(super) count: u64,
    pub(super) processes: Vec<Process>,
    pub(super) lanes: Vec<Lane>,
    pub(super) spots: Vec<Spot>,
}

impl Stretches {
    /// Steps of processes beyond these are ignored.
    pub fn new(principals: &[Participant]) -> Self {
        let processes = principals.iter().map(|life| Process {
            life: life.clone(),
            ended_ns: life.started_ns,
            lanes: FxHashMap::default(),
            spots: FxHashMap::default(),
            parents: Vec::new(),
            initializing: None,
            initialized: None,
            finalizing: None,
            stop: None,
            stuck_since: None,
            suspensions: Vec::new(),
            absent: false,
            paused: false,
            has_calls: false,
        });
        let processes = processes.collect();
        let mut stretches = Self { spill: Spill::new(), count: 0, processes, lanes: Vec::new(), spots: Vec::new() };
        // So a process's first lane, and its spot for the unknown, have its own index.
        for process in 0..stretches.processes.len() {
            stretches.lane(process, 0, stretches.processes[process].life.started_ns);
        }
        stretches
    }

    #[inline(always)]
    fn spot(&mut self, lane: u32, doing: Doing) -> u32 {
        let (key, own) = (doing.shorthand(), &self.lanes[lane as usize]);
        let line = (key.unwrap_or(0).wrapping_mul(0x9e37_79b9) >> (u32::BITS - own.recent.len().ilog2())) as usize;
        let [known, spot] = own.recent[line];
        if key == Some(known) {
            return spot;
        }
        let (process, known) = (own.process, self.processes[own.process as usize].spots.get(&doing).copied());
        let spot = known.unwrap_or_else(|| self.new_spot(process, doing));
        if let Some(key) = key {
            self.lanes[lane as usize].recent[line] = [key, spot];
        }
        spot
    }

    #[cold]
    fn new_spot(&mut self, process: u32, doing: Doing) -> u32 {
        let spot = self.spots.len() as u32;
        self.processes[process as usize].spots.insert(doing, spot);
        self.spots.push(Spot { process, doing, threads: 0, polled_ns: [0; 2] });
        spot
    }

    #[inline(always)]
    fn lane(&mut self, process: usize, thread: i32, ns: i64) -> u32 {
        if thread == 0 && process < self.lanes.len() { process as u32 } else { self.later_lane(process, thread, ns) }
    }

    fn later_lane(&mut self, process: usize, thread: i32, ns: i64) -> u32 {
        if let Some(&lane) = self.processes[process].lanes.get(&thread) {
            return lane;
        }
        let lane = self.lanes.len() as u32;
        self.processes[process].lanes.insert(thread, lane);
        self.lanes.push(Lane { process: process as u32, thread, started: ns, now: ns, ..Lane::default() });
        self.cut(lane, ns, Doing::In(Region::Unknown), mark::FIRST);
        lane
    }

    /// Ends a lane's stretch, and returns its spot.
    #[inline]
    fn cut(&mut self, lane: u32, ns: i64, doing: Doing, marks: u8) -> u32 {
        let Lane { process, now, adrift, .. } = &mut self.lanes[lane as usize];
        let (process, start, end) = (*process, *now, ns.max(*now));
        let Process { paused, stop, .. } = self.processes[process as usize];
        let is_known = !std::mem::take(adrift) && !paused && stop.is_none();
        *now = end;
        let spot = self.spot(lane, if is_known { doing } else { Doing::In(Region::Unknown) });
        self.spill.push(Stretch { start, end, lane, spot, marks });
        self.count += 1;
        spot
    }

    /// Ends whatever a lane is doing, with `next` the site of the call that follows.
    #[inline]
    fn close(&mut self, lane: u32, ns: i64, next: Option<SiteId>, marks: u8) {
        self.close_as(lane, ns, self.lanes[lane as usize].tracker.until(next), marks);
    }

    /// As [`Stretches::close`], with the region that it was in if that is computation.
    #[inline]
    fn close_as(&mut self, lane: u32, ns: i64, computation: Region, marks: u8) {
        let own = &mut self.lanes[lane as usize];
        let length = ns.saturating_sub(own.now).max(0) as u64;
        let stalled = std::mem::take(&mut own.stalled_ns).min(length);
        let Some((call, site)) = own.open.take() else {
            let until = own.now.saturating_add_unsigned(stalled);
            if stalled > 0 {
                self.cut(lane, until, Doing::Stalled, 0);
            }
            self.cut(lane, ns, Doing::In(computation), marks);
            return;
        };
        own.tracker.after = Some(site);
        let within = own.tracker.within;
        if call == Function::MPI_polling {
            let [count, inside] = std::mem::take(&mut own.polled);
            let loose = length.saturating_sub(inside) > inside.max(count.saturating_mul(SPIN_GAP_NS));
            let spot = self.cut(lane, ns, Doing::Polls { site, loose, within }, marks);
            if loose {
                ranktrace_model::accumulate(&mut self.spots[spot as usize].polled_ns, [inside, length]);
                self.spot(lane, Doing::In(Region::between(within, Some(site), Some(site))));
            }
        } else {
            let spot = self.cut(lane, ns, Doing::In(Region::Call(site)), marks);
            let waits_at = &mut self.lanes[lane as usize].waits_at;
            if !call.is_mpi() && !waits_at.contains(&spot) {
                waits_at.push(spot);
                self.spots[spot as usize].threads += 1;
            }
        }
    }

    #[inline]
    pub fn step(&mut self, step: &Step) {
        if step.process >= self.processes.len() {
            return;
        }
        match step.item {
            Item::Event(ns, Event::Enter { call, site }, Some(open)) if open.is_principal => {
                self.enter(step, ns, call, site)
            }
            Item::Event(ns, Event::Leave { outcome, .. }, Some(open)) if open.is_principal => {
                self.leave(step, ns, outcome)
            }
            Item::Event(ns, Event::Polled { count, ns: inside, .. }, _) => {
                let lane = self.lane(step.process, step.thread, ns);
                ranktrace_model::accumulate(&mut self.lanes[lane as usize].polled, [count.into(), inside]);
            }
            Item::Event(ns, Event::Mark(ref mark), _) if mark.act.opens() || mark.act.closes() => {
                self.cross(step, ns, mark)
            }
            Item::Note(ref note) => self.note(step, note),
            _ => {}
        }
    }

    #[inline]
    fn enter(&mut self, step: &Step, ns: i64, call: Function, site: SiteId) {
        let lane = self.lane(step.process, step.thread, ns);
        let process = &mut self.processes[step.process];
        process.has_calls = true;
        match call.spec().shape {
            Shape::Init | Shape::SessionInit => drop(process.initializing.get_or_insert(ns)),
            Shape::Finalize => process.finalizing = Some(ns),
            _ => {}
        }
        let marks = match (process.life.is_rank, call.is_mpi()) {
            (true, true) => mark::ENTERS | mark::ENTERS_MPI,
            (true, false) => mark::ENTERS,
            (false, _) => mark::ENTERS | mark::ENTERS_PTHREAD,
        };
        self.close(lane, ns, Some(site), marks);
        let lane = &mut self.lanes[lane as usize];
        (lane.open, lane.ended) = (Some((call, site)), false);
        lane.uses_mpi |= marks & mark::ENTERS_MPI != 0;
    }

    #[inline]
    fn leave(&mut self, step: &Step, ns: i64, outcome: Outcome) {
        let lane = self.lane(step.process, step.thread, ns);
        let Lane { open: Some((call, _)), now, .. } = self.lanes[lane as usize] else { return };
        let process = &mut self.processes[step.process];
        if outcome == Outcome::Open && call.is_mpi() {
            process.stuck_since = Some(process.stuck_since.map_or(now, |since| since.min(now)));
        } else if matches!(call.spec().shape, Shape::Init | Shape::SessionInit) {
            process.initialized.get_or_insert(ns);
        }
        self.close(lane, ns, None, 0);
    }

    fn cross(&mut self, step: &Step, ns: i64, mark: &Mark) {
        let (lane, process) = (self.lane(step.process, step.thread, ns), &mut self.processes[step.process]);
        process.has_calls = true;
        let parent = process.parents.get(mark.label.0 as usize).copied().flatten();
        let mut tracker = self.lanes[lane as usize].tracker;
        let adrift = self.lanes[lane as usize].adrift;
        self.close_as(lane, ns, tracker.cross(if mark.act.opens() { Some(mark.label) } else { parent }), 0);
        self.lanes[lane as usize].tracker = tracker;
        // It has no length, and tells where the thread is until its next stretch ends.
        self.cut(lane, ns, Doing::In(tracker.until(None)), 0);
        // The recorder resumes a thread's regions without knowing what it is doing.
        self.lanes[lane as usize].adrift = adrift && mark.act == Act::Resume;
    }

    /// Ends the stretches of all of a process's threads. The first has the marks.
    fn close_all(&mut self, process: usize, ns: i64, marks: u8) {
        let mut lanes: Vec<u32> = self.processes[process].lanes.values().copied().collect();
        lanes.retain(|&lane| !self.lanes[lane as usize].ended);
        lanes.sort_unstable();
        lanes.iter().for_each(|&lane| self.close(lane, ns, None, 0));
        if marks != 0 {
            let lane = lanes.first().copied().unwrap_or(process as u32);
            self.cut(lane, ns, Doing::In(Region::Unknown), marks);
        }
    }

    fn note(&mut self, step: &Step, note: &Note) {
        let (at, ns) = (step.process, step.at);
        let Process { paused, stop, has_calls, .. } = self.processes[at];
        match *note {
            Note::ThreadStart { .. } => drop(self.lane(at, step.thread, ns)),
            Note::Label(ref label) => self.processes[at].parents.push(label.parent),
            Note::ThreadEnd => {
                let lane = self.lane(at, step.thread, ns);
                self.close(lane, ns, None, mark::LAST | mark::ENTERS);
                self.lanes[lane as usize].ended = true;
            }
            Note::Stalled { ns: length } => {
                let lane = self.lane(at, step.thread, ns);
                let stalled = &mut self.lanes[lane as usize].stalled_ns;
                *stalled = stalled.saturating_add(length);
            }
            Note::Suspended { ns: length } => {
                let suspensions = &mut self.processes[at].suspensions;
                let since = ns.saturating_sub_unsigned(length).max(suspensions.last().map_or(i64::MIN, |last| last.1));
                suspensions.push((since, ns.max(since)));
            }
            Note::Gap(Gap::Paused) if !paused => {
                self.close_all(at, ns, mark::PAUSES);
                (self.processes[at].paused, self.processes[at].stuck_since) = (true, None);
            }
            Note::Resumed(_) if paused => {
                self.close_all(at, ns, mark::RESUMES);
                self.processes[at].paused = false;
                for &lane in self.processes[at].lanes.values() {
                    let lane = &mut self.lanes[lane as usize];
                    (lane.tracker, lane.adrift) = (RegionTracker::default(), lane.thread != step.thread);
                }
            }
            Note::Gap(Gap::Paused | Gap::Messages) => {}
            Note::Gap(gap) if stop.is_none() => {
                let mut since = ns;
                if let Gap::Lost { .. } = gap {
                    let lane = self.lane(at, step.thread, ns);
                    let lane = &mut self.lanes[lane as usize];
                    (since, lane.adrift) = (lane.now, true);
                }
                self.close_all(at, ns, 0);
                let process = &mut self.processes[at];
                (process.stop, process.absent) = (Some(since), gap == Gap::Unselected || !has_calls);
            }
            _ => {}
        }
    }

    /// Ends all lanes, each process's at the time given.
    pub(super) fn finish(&mut self, ends: impl Iterator<Item = i64>) {
        for (process, end) in (0..self.processes.len()).zip(ends) {
            self.processes[process].ended_ns = end;
            self.close_all(process, end, 0);
        }
    }
}
