//! Fills a [`Picture`] with what an [`Observer`] hears.

use itertools::Itertools;
use ranktrace_schema::spelling::Item;
use ranktrace_schema::{Gap, Note, Site};
use rustc_hash::FxHashMap;

use super::{
    Arrow, Arrows, Budget, Counters, Facts, Lane, LeftOut, MAX_DEPTH, Picture, Process, Sheet, Span, State, Unit, cut,
};
use crate::focus::Focus;
use crate::instances::{Calls, Edge, Instance, Mark, Observer, Participant};
use crate::matching::Message;
use crate::symbols::CallPath;
use crate::timeline::{CUT, Step};
use crate::waits::{Segment, Wait};

/// Of regions and markers.
const MAX_NAMES: usize = 2000;
const MAX_TEXTS: usize = 10_000;
/// With more regions open on a thread, the program has lost track of them.
const MAX_OPEN: usize = 64;
const LATEST_NS: i64 = 1 << 60;

/// A thread that lives, or that has a lane.
#[derive(Default)]
struct Thread {
    lane: Option<u32>,
    /// It would have one, if there were room.
    is_left_out: bool,
    tid: Option<u32>,
    started_ns: Option<i64>,
    ended_ns: Option<i64>,
    /// The end of its last call.
    last_ns: Option<i64>,
    /// Each with its depth. Their ends are not known yet.
    regions: Vec<(u32, Span<u32>)>,
}

/// What is kept beside a process of the picture.
#[derive(Default)]
struct Seat {
    threads: FxHashMap<i32, Thread>,
    lanes: usize,
    /// Since when its timeline is missing, and why.
    gap: Option<(i64, &'static str)>,
}

pub(super) struct Painter<'a> {
    picture: Picture,
    focus: &'a Focus,
    budget: Budget,
    calls: Calls,
    /// From the run's processes to the picture's, and from the ranks of those that have messages and waits.
    places: Vec<Option<usize>>,
    principals: FxHashMap<u32, usize>,
    seats: Vec<Seat>,
    states: FxHashMap<State, u32>,
    texts: FxHashMap<String, u32>,
    names: usize,
}

impl<'a> Painter<'a> {
    pub fn new(focus: &'a Focus, budget: Budget) -> Self {
        let picture = Picture {
            start_ns: 0,
            end_ns: 0,
            processes: Vec::new(),
            lanes: Vec::new(),
            states: Vec::new(),
            durations: Vec::new(),
            texts: vec![String::new()],
            calls: Sheet::new(budget.calls),
            regions: Sheet::new(budget.calls / 4),
            markers: Sheet::new(budget.calls / 8),
            waits: Sheet::new(budget.calls / 2),
            critical: Sheet::new(budget.calls / 8),
            gaps: Sheet::new(budget.calls / 8),
            arrows: Arrows::new(budget.calls * 3 / 8),
            counters: Counters::new(budget.calls / 2),
            left_out: LeftOut::default(),
        };
        let (calls, places, principals, seats, states) = Default::default();
        let texts = [(String::new(), 0)].into_iter().collect();
        Self { picture, focus, budget, calls, places, principals, seats, states, texts, names: 0 }
    }

    fn clamp(&self, ns: i64) -> i64 {
        self.focus.clamp(ns).clamp(0, LATEST_NS)
    }

    fn thread(&mut self, process: usize, thread: i32) -> &mut Thread {
        self.seats[process].threads.entry(thread).or_default()
    }

    /// Makes it if there is room. Each process has the same share of that.
    #[inline]
    fn lane(&mut self, process: usize, thread: i32) -> Option<u32> {
        let room = 2 * self.budget.processes / self.seats.len();
        let seat = &mut self.seats[process];
        let known = seat.threads.entry(thread).or_default();
        if known.lane.is_none() && !known.is_left_out {
            // The first thread also bears its process's gaps.
            known.is_left_out = seat.lanes >= room && thread != 0;
            self.picture.left_out.threads += u64::from(known.is_left_out);
            if !known.is_left_out {
                (known.lane, seat.lanes) = (Some(self.picture.lanes.len() as u32), seat.lanes + 1);
                self.picture.lanes.push(Lane { process, thread, tid: None, start_ns: 0, end_ns: 0, uses_mpi: false });
            }
        }
        known.lane
    }

    fn lane_of_rank(&self, rank: u32, thread: i32) -> Option<u32> {
        self.seats[*self.principals.get(&rank)?].threads.get(&thread)?.lane
    }

    #[inline]
    fn state(&mut self, state: State) -> u32 {
        *self.states.entry(state).or_insert_with_key(|state| {
            self.picture.states.push(state.clone());
            self.picture.durations.push([0; 64]);
            self.picture.states.len() as u32 - 1
        })
    }

    fn named_state(&mut self, kind: fn(String) -> State, name: &str) -> u32 {
        let state = kind(cut(name));
        if !self.states.contains_key(&state) {
            if self.names >= MAX_NAMES {
                self.picture.left_out.labels += 1;
                return self.state(kind("(other names)".to_owned()));
            }
            self.names += 1;
        }
        self.state(state)
    }

    fn text(&mut self, text: &str) -> u32 {
        let (text, texts) = (cut(text), &mut self.picture.texts);
        if texts.len() >= MAX_TEXTS && !self.texts.contains_key(&text) {
            self.picture.left_out.labels += 1;
            return 0;
        }
        *self.texts.entry(text).or_insert_with_key(|text| {
            texts.push(text.clone());
            texts.len() as u32 - 1
        })
    }

    /// The span's lane and its part within the focus, if it is to be drawn. It counts among the durations.
    #[inline]
    fn place<A>(&mut self, process: usize, thread: i32, span: Span<A>) -> Option<(u32, Span<A>)> {
        if !self.focus.touches(span.start_ns, span.end_ns) {
            return None;
        }
        let bits = u64::BITS - span.end_ns.saturating_sub(span.start_ns).max(0).leading_zeros();
        self.picture.durations[span.state as usize][bits as usize] += 1;
        let (start_ns, end_ns) = (self.clamp(span.start_ns), self.clamp(span.end_ns));
        Some((self.lane(process, thread)?, Span { start_ns, end_ns: end_ns.max(start_ns), ..span }))
    }

    #[inline]
    fn call(&mut self, process: usize, instance: &Instance) {
        let &Instance { thread, call, start_ns, end_ns, site, holder, outcome, to, from, tag, .. } = instance;
        let &Instance { sent, received, sends, receives, polls, .. } = instance;
        let polls = polls.try_into().unwrap_or(u32::MAX);
        let about = Some(Facts { site, holder, outcome, to, from, tag, sent, received, sends, receives, polls });
        let state = self.state(State::Call(call));
        self.thread(process, thread).last_ns = Some(end_ns);
        if let Some((lane, span)) = self.place(process, thread, Span { start_ns, end_ns, state, about }) {
            self.picture.lanes[lane as usize].uses_mpi |= call.is_mpi();
            self.picture.calls.add((lane, 0), span);
        }
    }

    /// A gap of depth 0 is the thread's own, and one of depth 1 its whole process's.
    fn gap(&mut self, process: usize, thread: Option<i32>, (start_ns, why): (i64, &'static str), end_ns: i64) {
        let span = Span { start_ns, end_ns, state: self.state(State::Gap(why)), about: () };
        if let Some((lane, span)) = self.place(process, thread.unwrap_or(0), span) {
            self.picture.gaps.add((lane, thread.is_none().into()), span);
        }
    }

    fn end_gap(&mut self, process: usize, ns: i64) {
        if let Some(gap) = self.seats[process].gap.take() {
            self.gap(process, None, gap, ns);
        }
    }

    fn begin_region(&mut self, process: usize, thread: i32, ns: i64, state: u32, text: &str) {
        let about = self.text(text);
        let open = &mut self.thread(process, thread).regions;
        if open.len() >= MAX_OPEN {
            self.picture.left_out.deep_regions += 1;
            return;
        }
        // MPE's states need not nest, so a level may be free below one that is taken.
        let taken = open.iter().fold(0u64, |taken, (depth, _)| taken | 1 << depth);
        let depth = taken.trailing_ones();
        open.push((depth, Span { start_ns: ns, end_ns: ns, state, about }));
    }

    /// `at` is its place among the thread's open ones.
    fn end_region(&mut self, process: usize, thread: i32, ns: i64, at: usize, text: &str) {
        let (depth, mut span) = self.thread(process, thread).regions.remove(at);
        if !text.is_empty() {
            let both = [&self.picture.texts[span.about as usize], text].into_iter().filter(|text| !text.is_empty());
            span.about = self.text(&both.collect_vec().join(" → "));
        }
        let Some((lane, span)) = self.place(process, thread, Span { end_ns: ns, ..span }) else { return };
        if matches!(self.picture.states[span.state as usize], State::OtherCall(_)) {
            let Span { start_ns, end_ns, state, .. } = span;
            self.picture.calls.add((lane, 0), Span { start_ns, end_ns, state, about: None });
        } else if depth < MAX_DEPTH {
            self.picture.regions.add((lane, depth), span);
        } else {
            self.picture.left_out.deep_regions += 1;
        }
    }

    fn marker(&mut self, process: usize, thread: i32, ns: i64, name: &str, text: &str) {
        if self.focus.has_time(ns) {
            let (state, about) = (self.named_state(State::Marker, name), self.text(text));
            if let Some((lane, span)) = self.place(process, thread, Span { start_ns: ns, end_ns: ns, state, about }) {
                self.picture.markers.add((lane, 0), span);
            }
        }
    }

    /// Ends its regions, and gives it a lane even if it made no call.
    fn end_thread(&mut self, process: usize, thread: i32, ns: i64) {
        for at in (0..self.thread(process, thread).regions.len()).rev() {
            self.end_region(process, thread, ns, at, "never ended");
        }
        let first_ns = self.picture.processes[process].who.started_ns;
        let known = self.thread(process, thread);
        known.ended_ns = Some(ns);
        let (tid, started_ns) = (known.tid, known.started_ns.filter(|_| thread != 0).unwrap_or(first_ns));
        let (start_ns, end_ns) = (self.clamp(started_ns), self.clamp(ns));
        match (self.focus.touches(started_ns, ns) || thread == 0).then(|| self.lane(process, thread)).flatten() {
            Some(lane) => {
                let lane = &mut self.picture.lanes[lane as usize];
                *lane = Lane { tid, start_ns, end_ns: end_ns.max(start_ns), ..*lane };
            }
            None => drop(self.seats[process].threads.remove(&thread)),
        }
    }

    fn note(&mut self, process: usize, thread: i32, ns: i64, note: &Note) {
        let started_ns = self.picture.processes[process].who.started_ns;
        let mut stop = |since, why| {
            self.seats[process].gap.get_or_insert((since, why));
            self.picture.counters.interrupt(process, self.focus.clamp(since));
        };
        match *note {
            Note::Gap(Gap::Paused) => stop(ns, "paused by MPI_Pcontrol"),
            Note::Gap(Gap::Limit) => stop(ns, "the timeline reached its size limit (RANKTRACE_MAX_SIZE)"),
            Note::Gap(Gap::Unselected) => stop(started_ns, "this rank is not among RANKTRACE_RANKS"),
            Note::Gap(CUT) => stop(ns, "the file is cut or damaged"),
            Note::Gap(Gap::Lost { .. }) => {
                let since = self.thread(process, thread).last_ns.replace(ns).unwrap_or(started_ns);
                self.gap(process, Some(thread), (since, "events were dropped"), ns);
            }
            Note::Resumed(_) => self.end_gap(process, ns),
            Note::Stalled { ns: length } => {
                // A stall inside a call is part of that call.
                let since = self.thread(process, thread).last_ns.unwrap_or(0).max(ns.saturating_sub_unsigned(length));
                let span = Span { start_ns: since, end_ns: ns, state: self.state(State::Stalled), about: None };
                if let Some((lane, span)) = self.place(process, thread, span) {
                    self.picture.calls.add((lane, 0), span);
                }
            }
            Note::ThreadStart { tid } => {
                let known = self.thread(process, thread);
                (known.tid, known.started_ns) = (Some(tid), Some(ns));
            }
            Note::ThreadEnd => self.end_thread(process, thread, ns),
            Note::Usage(ref usage) => self.picture.counters.checkpoint(process, started_ns, ns, usage, self.focus),
            _ => {}
        }
    }

    fn end_process(&mut self, process: usize) {
        let ended_ns = self.picture.processes[process].who.ended_ns;
        self.end_gap(process, ended_ns);
        self.thread(process, 0);
        let threads = self.seats[process].threads.iter().filter(|(_, thread)| thread.ended_ns.is_none());
        for thread in threads.map(|(&thread, _)| thread).sorted() {
            self.end_thread(process, thread, ended_ns);
        }
    }

    pub fn finish(mut self) -> Picture {
        let ends = self.picture.processes.iter().map(|process| process.who.ended_ns);
        (self.picture.start_ns, self.picture.end_ns) = (self.clamp(0), self.clamp(ends.max().unwrap_or(0)));
        let Picture { calls, regions, markers, waits, critical, gaps, arrows, .. } = &mut self.picture;
        calls.finish();
        [regions, markers, waits].into_iter().for_each(Sheet::finish);
        [critical, gaps].into_iter().for_each(Sheet::finish);
        arrows.kept.sort_by_key(|arrow| arrow.sent_ns);
        self.picture
    }
}

impl Observer for Painter<'_> {
    fn processes(&mut self, all: &[Participant]) {
        self.places = vec![None; all.len()];
        let chosen = all.iter().enumerate().filter(|(_, who)| self.focus.has_rank(who.rank));
        // If not all fit, ranks go before their children.
        let mut chosen = chosen.collect_vec();
        let rest = chosen.split_off(chosen.len().min(self.budget.processes));
        self.picture.left_out.processes = rest.len() as u64;
        self.picture.left_out.first_rank = rest.first().filter(|(_, who)| who.is_rank).map(|(_, who)| who.rank);
        for (place, (process, who)) in chosen.into_iter().sorted_by_key(|(_, who)| who.rank).enumerate() {
            self.places[process] = Some(place);
            self.principals.entry(who.rank).or_insert(place);
            self.picture.processes.push(Process { who: who.clone(), sites: Vec::new() });
            self.seats.push(Seat::default());
        }
    }

    #[inline]
    fn step(&mut self, step: &Step) {
        let Some(process) = self.places[step.process] else { return };
        let who = &mut self.picture.processes[process].who;
        who.ended_ns = who.ended_ns.max(step.at);
        if let Some(instance) = self.calls.step(step) {
            self.call(process, &instance);
        } else if let Item::Note(ns, note) = &step.item {
            self.note(process, step.thread, *ns, note);
        }
    }

    #[inline]
    fn message(&mut self, &Message { send, receive, tag, bytes, .. }: &Message) {
        let (sent_ns, received_ns) = (send.ns.clamp(0, LATEST_NS), receive.ns.clamp(0, LATEST_NS));
        if !self.focus.touches(sent_ns.min(received_ns), sent_ns.max(received_ns)) {
            return;
        }
        let Some((&from, &to)) = self.principals.get(&send.rank).zip(self.principals.get(&receive.rank)) else {
            return;
        };
        if let Some((from, to)) = self.lane(from, send.thread).zip(self.lane(to, receive.thread)) {
            self.picture.arrows.add(Arrow { from, to, sent_ns, received_ns, tag, bytes, luck: 0 });
        }
    }

    fn mark(&mut self, &Mark { process, thread, ns, edge, name, text, value, nests }: &Mark) {
        let Some(process) = self.places[process] else { return };
        if let Some(value) = value {
            return self.picture.counters.add((process, Unit::Plain, cut(name)), ns, value, None, self.focus);
        }
        if edge == Edge::Solo {
            return self.marker(process, thread, ns, name, text);
        }
        let kind = if !nests && name.starts_with("MPI_") { State::OtherCall } else { State::Region };
        let state = self.named_state(kind, name);
        match edge {
            Edge::Start => self.begin_region(process, thread, ns, state, text),
            _ => {
                let mut open = self.thread(process, thread).regions.iter().positions(|(_, span)| span.state == state);
                if let Some(at) = if nests { open.next_back() } else { open.next() } {
                    self.end_region(process, thread, ns, at, text);
                }
            }
        }
    }

    /// No step follows.
    fn named(&mut self, process: usize, sites: &[Site], paths: &[CallPath]) {
        let Some(process) = self.places[process] else { return };
        let calls = sites.iter().map(|site| site.call);
        self.picture.processes[process].sites = calls.zip(paths.iter().cloned()).collect();
        self.end_process(process);
    }

    fn wait(&mut self, &Wait { kind, rank, thread, caused_by, start_ns, end_ns, .. }: &Wait) {
        let Some(lane) = self.lane_of_rank(rank, thread) else { return };
        let (start_ns, end_ns, state) = (self.clamp(start_ns), self.clamp(end_ns), self.state(State::Wait(kind)));
        self.picture.durations[state as usize][(u64::BITS - (end_ns - start_ns).leading_zeros()) as usize] += 1;
        self.picture.waits.add((lane, 0), Span { start_ns, end_ns, state, about: caused_by });
    }

    fn critical(&mut self, &Segment { rank, thread, start_ns, end_ns }: &Segment) {
        let Some(lane) = self.lane_of_rank(rank, thread) else { return };
        let (start_ns, end_ns, state) = (self.clamp(start_ns), self.clamp(end_ns), self.state(State::Critical));
        self.picture.critical.add((lane, 0), Span { start_ns, end_ns, state, about: () });
    }
}
