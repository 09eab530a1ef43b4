//! Fills a [`Picture`] with what an [`Observer`] hears.

use itertools::Itertools;
use ranktrace_analysis::usage::meter::Meter;
use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_analysis::{Observer, Report};
use ranktrace_hang::Stuck;
use ranktrace_model::usage::Usage;
use ranktrace_model::{Function, Gap, Note, Outcome, Role, Site, SiteId, seconds};
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::calls::Instance;
use ranktrace_trace::matching::Message;
use ranktrace_trace::regions::{self, Annotation};
use ranktrace_trace::{CUT, Focus, Item, Participant, Step};
use rustc_hash::FxHashMap;

use super::arrows::{Arrow, Arrows};
use super::counters::{Counters, Unit};
use super::flame::FlameBuilder;
use super::hang::{Hang, OpenCall, is_communication};
use super::level_of_detail::{Layer, Span};
use super::{Budget, CallDetails, Category, MAX_DEPTH, PARALLEL_TEXT, Picture, Swimlane, truncated};
use crate::{gaps, places};

/// The most names and texts of regions and markers that are kept, and the most pairs of a name and a text.
const MAX_NAMES: usize = 2000;
const MAX_TEXTS: usize = 10_000;
const MAX_NAMED_TEXTS: usize = 50_000;
const OPEN_FOR_SEVERAL: &str = "open at the end, and for other ranks too";
const LATEST_NS: i64 = 1 << 60;

/// A thread that lives, or that has a lane.
#[derive(Default)]
struct Thread {
    lane: Option<u32>,
    /// True if there was no room for its lane.
    is_left_out: bool,
    tid: Option<u32>,
    started_ns: Option<i64>,
    has_ended: bool,
    /// The end of its last call.
    last_ns: Option<i64>,
    /// The start of its last call, if that was still open when the trace ended.
    open_since: Option<i64>,
    /// The end of its last wait.
    waited_until: i64,
    /// The part of the critical path that lies in its open call.
    open_critical: Option<Span<()>>,
}

/// A process that is drawn. Its private fields are needed only while the picture is built.
pub struct Process {
    pub who: Participant,
    pub sites: Vec<(Function, CallPath)>,
    /// How many calls there are of each category and site, be they exact or summed.
    pub call_counts: FxHashMap<(u32, SiteId), u64>,
    threads: FxHashMap<u32, Thread>,
    lanes: usize,
    /// Since when its timeline is missing, and why.
    gap: Option<(i64, &'static str)>,
    /// If true, a call that its timeline leaves open is not the one that was open at the end.
    ends_in_a_gap: bool,
}

pub(super) struct Builder<'a> {
    picture: Picture,
    flame: FlameBuilder<'a>,
    focus: &'a Focus,
    budget: Budget,
    /// The index of a process in the picture, by its index in the run and by its rank.
    indices: Vec<Option<usize>>,
    principals: FxHashMap<u32, usize>,
    /// The number of categories whose names come from the trace.
    names: usize,
}

impl<'a> Builder<'a> {
    pub fn new(focus: &'a Focus, budget: Budget) -> Self {
        let picture = Picture {
            texts: [String::new()].into_iter().collect(),
            calls: Layer::new(budget.calls),
            regions: Layer::new(budget.calls / 4),
            markers: Layer::new(budget.calls / 8),
            waits: Layer::new(budget.calls / 2),
            critical: Layer::new(budget.calls / 8),
            gaps: Layer::new(budget.calls / 8),
            arrows: Arrows::new(budget.calls * 3 / 8),
            counters: Counters::new(budget.calls / 2, focus),
            ..Picture::default()
        };
        let (indices, principals) = Default::default();
        Self {
            picture,
            flame: FlameBuilder::new(focus, budget.calls / 2),
            focus,
            budget,
            indices,
            principals,
            names: 0,
        }
    }

    fn clamp(&self, ns: i64) -> i64 {
        self.focus.clamp(ns).clamp(0, LATEST_NS)
    }

    fn thread(&mut self, process: usize, thread: u32) -> &mut Thread {
        self.picture.processes[process].threads.entry(thread).or_default()
    }

    /// A thread's lane, which is made if there is room. Each process has the same share of the room.
    #[inline]
    fn lane(&mut self, process: usize, thread: u32) -> Option<u32> {
        let room = 2 * self.budget.processes / self.picture.processes.len();
        let drawn = &mut self.picture.processes[process];
        let known = drawn.threads.entry(thread).or_default();
        if known.lane.is_none() && !known.is_left_out {
            // The first thread also bears its process's gaps.
            known.is_left_out = drawn.lanes >= room && thread != 0;
            self.picture.left_out.threads += u64::from(known.is_left_out);
            if !known.is_left_out {
                (known.lane, drawn.lanes) = (Some(self.picture.lanes.len() as u32), drawn.lanes + 1);
                self.picture.lanes.push(Swimlane { process, thread, ..Swimlane::default() });
            }
        }
        known.lane
    }

    /// A thread that has a lane, and that lane.
    fn thread_of_rank(&mut self, rank: u32, thread: u32) -> Option<(u32, &mut Thread)> {
        let known = self.picture.processes[*self.principals.get(&rank)?].threads.get_mut(&thread)?;
        Some((known.lane?, known))
    }

    #[inline]
    fn category(&mut self, category: Category) -> u32 {
        let (index, _) = self.picture.categories.insert_full(category);
        self.picture.durations.resize(self.picture.categories.len(), [0; 64]);
        index as u32
    }

    fn named_category(&mut self, kind: fn(String) -> Category, name: &str) -> u32 {
        let category = kind(truncated(name));
        if !self.picture.categories.contains(&category) {
            if self.names >= MAX_NAMES {
                self.picture.left_out.labels += 1;
                return self.category(kind("(other names)".to_owned()));
            }
            self.names += 1;
        }
        self.category(category)
    }

    fn text(&mut self, text: &str) -> u32 {
        let (text, texts) = (truncated(text), &mut self.picture.texts);
        if texts.len() >= MAX_TEXTS && !texts.contains(&text) {
            self.picture.left_out.labels += 1;
            return 0;
        }
        texts.insert_full(text).0 as u32
    }

    /// Counts a region or marker by its text. If there is no room for that count, the span loses its text.
    fn count_text(&mut self, span: Span<u32>) -> Span<u32> {
        let (counts, key) = (&mut self.picture.text_counts, (span.category, span.detail));
        if span.detail == 0 {
            return span;
        }
        if counts.len() >= MAX_NAMED_TEXTS && !counts.contains_key(&key) {
            self.picture.left_out.labels += 1;
            return Span { detail: 0, ..span };
        }
        *counts.entry(key).or_default() += 1;
        span
    }

    /// The span's lane and its part within the focus, if it is to be drawn. Its whole duration is counted.
    #[inline]
    fn clip<A>(&mut self, process: usize, thread: u32, span: Span<A>) -> Option<(u32, Span<A>)> {
        if !self.focus.touches(span.start_ns, span.end_ns) {
            return None;
        }
        let bits = u64::BITS - span.end_ns.saturating_sub(span.start_ns).max(0).leading_zeros();
        self.picture.durations[span.category as usize][bits as usize] += 1;
        let (start_ns, end_ns) = (self.clamp(span.start_ns), self.clamp(span.end_ns));
        Some((self.lane(process, thread)?, Span { start_ns, end_ns: end_ns.max(start_ns), ..span }))
    }

    /// Draws a span that lies among the calls but is no call that we recorded.
    fn other_call(&mut self, process: usize, thread: u32, category: u32, [start_ns, end_ns]: [i64; 2]) {
        if let Some((lane, span)) = self.clip(process, thread, Span { start_ns, end_ns, category, detail: None }) {
            self.picture.calls.add((lane, 0), span);
        }
    }

    /// A gap of depth 0 is the thread's own, and one of depth 1 its whole process's.
    fn gap(&mut self, process: usize, thread: Option<u32>, (start_ns, why): (i64, &'static str), end_ns: i64) {
        let span = Span { start_ns, end_ns, category: self.category(Category::Gap(why)), detail: () };
        if let Some((lane, span)) = self.clip(process, thread.unwrap_or(0), span) {
            self.picture.gaps.add((lane, thread.is_none().into()), span);
        }
    }

    fn end_gap(&mut self, process: usize, ns: i64) {
        if let Some(gap) = self.picture.processes[process].gap.take() {
            self.gap(process, None, gap, ns);
        }
    }

    fn region(&mut self, process: usize, thread: u32, region: &regions::Span) {
        let &regions::Span { name, depth, other_states, start_ns, end_ns, .. } = region;
        // MPE may log one MPI call inside another.
        if other_states.is_some() && name.starts_with("MPI_") {
            let category = match Function::named(name) {
                Some(function) => self.category(Category::Call(function)),
                None => self.named_category(Category::OtherCall, name),
            };
            return self.other_call(process, thread, category, [start_ns, end_ns]);
        }
        let category = self.named_category(Category::Region, name);
        let span = Span { start_ns, end_ns, category, detail: self.text(&gaps::region_text(region, " → ")) };
        let Some((lane, span)) = self.clip(process, thread, span) else { return };
        // If one of MPE's states starts more often than it ends, its instances overlap without limit. So that they
        // leave room for other states, they share a level once half of the levels are taken.
        let level = other_states.map_or(depth, |others| depth.min(MAX_DEPTH / 2 + others));
        if level < MAX_DEPTH {
            let span = self.count_text(span);
            self.picture.regions.add((lane, level), span);
        } else {
            self.picture.left_out.deep_regions += 1;
        }
    }

    /// Draws a parallel region below the program's own. Its text is its path, which is not known yet.
    fn parallel_region(
        &mut self,
        process: usize,
        &Instance { thread, call, site, start_ns, end_ns, depth, .. }: &Instance,
    ) {
        let category = self.category(Category::Region(call.name().to_owned()));
        let entry = self.picture.parallel_texts.entry((process, site));
        let detail = PARALLEL_TEXT | entry.index() as u32;
        entry.or_default();
        if let Some((lane, span)) = self.clip(process, thread, Span { start_ns, end_ns, category, detail }) {
            self.picture.regions.add((lane, MAX_DEPTH + u32::from(depth)), span);
        }
    }

    fn marker(&mut self, process: usize, thread: u32, ns: i64, name: &str, text: &str) {
        let (category, detail) = (self.named_category(Category::Marker, name), self.text(text));
        if let Some((lane, span)) = self.clip(process, thread, Span { start_ns: ns, end_ns: ns, category, detail }) {
            let span = self.count_text(span);
            self.picture.markers.add((lane, 0), span);
        }
    }

    /// Gives the thread a lane even if it made no call.
    fn end_thread(&mut self, process: usize, thread: u32, ns: i64) {
        let first_ns = self.picture.processes[process].who.started_ns;
        let known = self.thread(process, thread);
        known.has_ended = true;
        let (tid, started_ns) = (known.tid, known.started_ns.filter(|_| thread != 0).unwrap_or(first_ns));
        let (start_ns, end_ns) = (self.clamp(started_ns), self.clamp(ns));
        match (self.focus.touches(started_ns, ns) || thread == 0).then(|| self.lane(process, thread)).flatten() {
            Some(lane) => {
                let lane = &mut self.picture.lanes[lane as usize];
                *lane = Swimlane { tid, start_ns, end_ns: end_ns.max(start_ns), ..*lane };
            }
            None => drop(self.picture.processes[process].threads.remove(&thread)),
        }
    }

    fn note(&mut self, process: usize, thread: u32, ns: i64, note: &Note) {
        let started_ns = self.picture.processes[process].who.started_ns;
        match (note, gaps::reason(note)) {
            (&Note::Gap(gap @ Gap::Lost { .. }), Some(why)) if gap != CUT => {
                let since = self.thread(process, thread).last_ns.replace(ns).unwrap_or(started_ns);
                self.gap(process, Some(thread), (since, why), ns);
            }
            (_, Some(why)) => {
                let since = if *note == Note::Gap(Gap::Unselected) { started_ns } else { ns };
                // A stall is told just before the pause that it causes.
                if *note != Note::Gap(Gap::Paused) && *note != Note::Gap(Gap::Unselected) {
                    self.end_gap(process, ns);
                }
                self.picture.processes[process].gap.get_or_insert((since, why));
                self.picture.counters.interrupt(process, self.focus.clamp(since));
            }
            (_, None) => {}
        }
        match *note {
            Note::Resumed(_) => self.end_gap(process, ns),
            Note::Stalled { ns: length } => {
                // A stall inside a call is part of that call.
                let since = self.thread(process, thread).last_ns.unwrap_or(0).max(ns.saturating_sub_unsigned(length));
                let category = self.category(Category::Stalled);
                self.other_call(process, thread, category, [since, ns]);
            }
            Note::ThreadStart { tid } => {
                let known = self.thread(process, thread);
                (known.tid, known.started_ns) = (Some(tid), Some(ns));
            }
            Note::ThreadEnd => self.end_thread(process, thread, ns),
            _ => {}
        }
    }

    /// Draws the wait of a call that the status shows as open. Returns the call's figures, if it is within the focus.
    fn open_call(&mut self, stuck: &Stuck) -> Option<OpenCall> {
        let process = self.principals.get(&stuck.rank).map(|&process| &self.picture.processes[process]);
        if !is_communication(stuck) || process.is_some_and(|process| process.who.pid != Some(stuck.pid)) {
            return None;
        }
        let (end_ns, has_gap) = process.map_or((self.picture.end_ns, false), |it| (it.who.ended_ns, it.ends_in_a_gap));
        let mut start_ns = end_ns.saturating_sub((stuck.seconds * 1e9) as i64);
        let (mut lane, mut critical) = (None, None);
        if let Some((own, known)) = self.thread_of_rank(stuck.rank, stuck.thread).filter(|_| !has_gap)
            && let Some(since) = known.open_since
        {
            // One part of the call, such as the send of an MPI_Sendrecv, may have had a wait that ended.
            (start_ns, lane) = (since.max(known.waited_until), Some(own));
            critical = known.open_critical.take_if(|_| !stuck.waits_for.is_empty());
        }
        let (start_ns, end_ns) = (self.clamp(start_ns), self.clamp(end_ns));
        if end_ns <= start_ns || !self.focus.has_rank(stuck.rank) {
            return None;
        }
        if let Some((lane, &rank)) = lane.zip(stuck.waits_for.first()) {
            let name = if stuck.waits_for_count > 1 { OPEN_FOR_SEVERAL } else { "open at the end" };
            self.add_wait(lane, Category::OpenWait(name), start_ns, end_ns, rank);
        }
        let critical_seconds = critical.map_or(0.0, |span| seconds(span.end_ns.abs_diff(span.start_ns)));
        Some(OpenCall { stuck: stuck.clone(), seconds: seconds(end_ns.abs_diff(start_ns)), critical_seconds })
    }

    fn add_wait(&mut self, lane: u32, category: Category, start_ns: i64, end_ns: i64, caused_by: u32) {
        let (start_ns, end_ns, category) = (self.clamp(start_ns), self.clamp(end_ns), self.category(category));
        self.picture.durations[category as usize][(u64::BITS - (end_ns - start_ns).leading_zeros()) as usize] += 1;
        self.picture.waits.add((lane, 0), Span { start_ns, end_ns, category, detail: caused_by });
    }

    pub fn finish(mut self, report: &Report) -> Picture {
        let status = &report.status;
        let ends = self.picture.processes.iter().map(|process| process.who.ended_ns);
        (self.picture.start_ns, self.picture.end_ns) = (self.clamp(0), self.clamp(ends.max().unwrap_or(0)));
        let open = status.stuck.iter().filter_map(|stuck| self.open_call(stuck)).collect();
        self.picture.hang = Hang::of(status, open);
        let Picture { calls, regions, markers, waits, critical, gaps, arrows, processes, .. } = &mut self.picture;
        // An open call that waits for nobody may well be what holds the run up.
        for thread in processes.iter().flat_map(|process| process.threads.values()) {
            thread.lane.zip(thread.open_critical).into_iter().for_each(|(lane, span)| critical.add((lane, 0), span));
        }
        calls.finish();
        [regions, markers, waits].into_iter().for_each(Layer::finish);
        [critical, gaps].into_iter().for_each(Layer::finish);
        arrows.kept.sort_by_key(|arrow| arrow.sent_ns);
        Picture { flame: self.flame.finish(&report.account), ..self.picture }
    }
}

impl Observer for Builder<'_> {
    fn processes(&mut self, all: &[Participant]) {
        self.flame.processes(all);
        self.indices = vec![None; all.len()];
        let chosen = all.iter().enumerate().filter(|(_, who)| self.focus.has_rank(who.rank));
        // If not all fit, ranks go before their children.
        let mut chosen = chosen.collect_vec();
        let rest = chosen.split_off(chosen.len().min(self.budget.processes));
        self.picture.left_out.processes = rest.len() as u64;
        self.picture.left_out.first_rank = rest.first().filter(|(_, who)| who.is_rank).map(|(_, who)| who.rank);
        for (index, (process, who)) in chosen.into_iter().sorted_by_key(|(_, who)| who.rank).enumerate() {
            self.indices[process] = Some(index);
            self.principals.entry(who.rank).or_insert(index);
            let (who, (sites, call_counts, threads, lanes, gap, ends_in_a_gap)) = (who.clone(), Default::default());
            self.picture.processes.push(Process { who, sites, call_counts, threads, lanes, gap, ends_in_a_gap });
        }
    }

    #[inline]
    fn step(&mut self, step: &Step) {
        if let Some(note) = step.note() {
            self.flame.note(step.process, note);
        }
        let Some(process) = self.indices[step.process] else { return };
        let who = &mut self.picture.processes[process].who;
        who.ended_ns = who.ended_ns.max(step.at.0);
        if let Item::Note(note) = &step.item {
            self.note(process, step.thread, step.at.0, note);
        }
    }

    #[inline]
    fn call(&mut self, instance: &Instance) {
        let Some(process) = self.indices[instance.process] else { return };
        let &Instance { thread, call, start_ns, end_ns, site, waker, outcome, to, from, tag, .. } = instance;
        if call.role() == Role::Scope {
            return self.parallel_region(process, instance);
        }
        let waker = waker.unwrap_or_default();
        let &Instance { sent, received, sends, receives, polls, .. } = instance;
        let polls = polls.try_into().unwrap_or(u32::MAX);
        let detail = Some(CallDetails { site, waker, outcome, to, from, tag, sent, received, sends, receives, polls });
        let category = self.category(Category::Call(call));
        let known = self.thread(process, thread);
        (known.last_ns, known.open_since) = (Some(end_ns), (outcome == Outcome::Open).then_some(start_ns));
        if let Some((lane, span)) = self.clip(process, thread, Span { start_ns, end_ns, category, detail }) {
            self.picture.lanes[lane as usize].uses_mpi |= call.is_mpi();
            *self.picture.processes[process].call_counts.entry((category, site)).or_default() += 1;
            self.picture.calls.add((lane, 0), span);
        }
    }

    fn usage(&mut self, process: usize, readings: [&Meter; 2], usage: &Usage) {
        let Some(process) = self.indices[process] else { return };
        self.picture.counters.add_usage(process, readings, usage);
    }

    #[inline]
    fn message(&mut self, &Message { send, receive, tag, bytes, .. }: &Message) {
        let (sent_ns, received_ns) = (send.ns.0.clamp(0, LATEST_NS), receive.ns.0.clamp(0, LATEST_NS));
        if self.focus.touches(sent_ns.min(received_ns), sent_ns.max(received_ns))
            && let Some((&from, &to)) = self.principals.get(&send.rank).zip(self.principals.get(&receive.rank))
            && let Some((from, to)) = self.lane(from, send.thread).zip(self.lane(to, receive.thread))
        {
            self.picture.arrows.add(Arrow { from, to, sent_ns, received_ns, tag, bytes, level: 0 });
        }
    }

    fn annotation(&mut self, process: usize, thread: u32, annotation: Annotation) {
        let Some(process) = self.indices[process] else { return };
        match annotation {
            Annotation::Region(region) => self.region(process, thread, &region),
            Annotation::Marker { ns, .. } if !self.focus.has_time(ns) => {}
            Annotation::Marker { name, text, ns } => self.marker(process, thread, ns, name, text),
            Annotation::Counter { name, value, ns } => {
                self.picture.counters.add((process, Unit::Plain, truncated(name)), ns, value, None)
            }
        }
    }

    /// No step follows the names, so the process's gap and threads end here.
    fn named(&mut self, process: usize, sites: &[Site], paths: &[CallPath]) {
        let Some(process) = self.indices[process] else { return };
        for (site, path) in sites.iter().zip(paths) {
            if let Some(at) = self.picture.parallel_texts.get_index_of(&(process, site.id)) {
                self.picture.parallel_texts[at] = self.text(&places::path_text(path));
            }
        }
        let drawn = &mut self.picture.processes[process];
        drawn.sites = sites.iter().map(|site| site.call).zip(paths.iter().cloned()).collect();
        drawn.ends_in_a_gap = drawn.gap.is_some();
        let ended_ns = drawn.who.ended_ns;
        self.end_gap(process, ended_ns);
        self.thread(process, 0);
        let threads = self.picture.processes[process].threads.iter().filter(|(_, thread)| !thread.has_ended);
        threads.map(|(&thread, _)| thread).sorted().for_each(|thread| self.end_thread(process, thread, ended_ns));
    }

    fn symbols(&mut self, symbols: &mut Symbols) {
        self.flame.name(symbols);
    }

    fn wait(&mut self, &Wait { kind, rank, thread, caused_by, start_ns, end_ns, .. }: &Wait) {
        let Some((lane, known)) = self.thread_of_rank(rank, thread) else { return };
        known.waited_until = end_ns;
        self.add_wait(lane, Category::Wait(kind), start_ns, end_ns, caused_by);
    }

    fn critical(&mut self, &Segment { rank, thread, start_ns, end_ns }: &Segment) {
        let Some((lane, &mut Thread { open_since, .. })) = self.thread_of_rank(rank, thread) else { return };
        let (start_ns, end_ns, category) =
            (self.clamp(start_ns), self.clamp(end_ns), self.category(Category::Critical));
        let mut span = Span { start_ns, end_ns, category, detail: () };
        // Only the status, which comes later, tells whether an open call is waiting.
        if let Some(since) = open_since.map(|since| self.clamp(since).max(start_ns)).filter(|&since| since < end_ns)
            && let Some((_, known @ Thread { open_critical: None, .. })) = self.thread_of_rank(rank, thread)
        {
            (known.open_critical, span.end_ns) = (Some(Span { start_ns: since, ..span }), since);
            if since == start_ns {
                return;
            }
        }
        self.picture.critical.add((lane, 0), span);
    }
}
