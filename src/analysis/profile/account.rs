//! What one process's steps add up to, and its rows in the report.

use std::collections::BTreeMap;
use std::sync::Arc;

use ranktrace_model::function::Shape;
use ranktrace_model::usage::Usage;
use ranktrace_model::{
    CallTally, Event, Function, Gap, Note, Peer, PerCall, Site, SiteId, Stacks, Totals, accumulate, seconds,
};
use ranktrace_symbols::CallPath;
use ranktrace_trace::by_thread::ByThread;
use ranktrace_trace::{CUT, Focus, Item, Participant, Step};

use crate::report::{CallRow, LockRow, RankTime, Sends};
use crate::usage::Suspension;
use crate::usage::poll_backoff::PollBackoff;
use crate::usage::rows::Input;
use crate::{marks, waits};

#[derive(Default)]
struct Thread {
    tallies: PerCall<CallTally>,
    last_ns: Option<i64>,
}

pub struct Account<'a> {
    pub who: &'a Participant,
    /// Of a rank.
    pub is_child: bool,
    pub totals: Totals,
    /// The last checkpoint.
    pub usage: Option<Box<Usage>>,
    pub sites: Vec<Site>,
    pub marks: marks::Account,
    /// Those of its labels, once all steps are read.
    pub names: Vec<Arc<str>>,
    pub stacks: Stacks,
    threads: ByThread<Thread>,
    has_events: bool,
    /// The later of the heartbeat and the last step.
    pub end_ns: i64,
    /// When and why the timeline ended early.
    pub stop: Option<(i64, Gap)>,
    pub cut: bool,
    /// How long events were being dropped.
    dropping_ns: u64,
    /// Since when it is paused, and how long its earlier pauses took.
    paused_since: Option<i64>,
    pub paused_ns: u64,
    /// The part of those pauses that lies in the focus.
    paused_in_focus_ns: i64,
    /// How long the whole process stood still, within the focus, and the start and length of the longest time.
    suspended_ns: i64,
    longest_suspension: (i64, i64),
    pub excluded: Vec<Function>,
    /// The time in those of them that are MPI's, by the last checkpoint.
    excluded_ns: u64,
    /// An excluded function sent or received, or a pause hid more kinds of messages than could be counted.
    pub lacks_messages: bool,
    /// The recorder paused the timeline itself, for a file system that had stalled.
    pub writes_stalled: bool,
    focus: &'a Focus,
}

impl<'a> Account<'a> {
    pub fn new(who: &'a Participant, has_mpi: bool, focus: &'a Focus) -> Self {
        Self {
            who,
            is_child: has_mpi && !who.is_rank,
            totals: Totals::default(),
            usage: None,
            sites: Vec::new(),
            marks: marks::Account::default(),
            names: Vec::new(),
            stacks: Stacks::default(),
            threads: ByThread::default(),
            has_events: false,
            end_ns: who.ended_ns.max(who.started_ns),
            stop: None,
            cut: false,
            dropping_ns: 0,
            paused_since: None,
            paused_ns: 0,
            paused_in_focus_ns: 0,
            suspended_ns: 0,
            longest_suspension: (0, 0),
            excluded: Vec::new(),
            excluded_ns: 0,
            lacks_messages: false,
            writes_stalled: false,
            focus,
        }
    }

    #[inline]
    pub fn count(&mut self, step: &Step) {
        self.end_ns = self.end_ns.max(step.at);
        match &step.item {
            &Item::Event(ns, ref event, call) => {
                let (thread, focus) = (self.threads.or_default(step.thread), self.focus);
                (thread.last_ns, self.has_events) = (Some(ns), true);
                if let Event::Mark(mark) = *event {
                    return self.marks.mark(step.thread, ns, mark, focus);
                }
                let Some(mut call) = call else { return };
                // A call counts if any of it lies in the focus, and with only those of its events that lie there.
                let is_counted = match event {
                    _ if !focus.limits_time() => true,
                    Event::Enter { .. } | Event::Held { .. } => true,
                    Event::Leave { .. } => focus.touches(call.start, ns),
                    _ => focus.has_time(ns),
                };
                if is_counted {
                    call.start = focus.clamp(call.start);
                    self.totals.count(&call, thread.tallies.of(&call), focus.clamp(ns), event);
                    self.marks.count(step.thread, &call, focus.clamp(ns), event);
                }
            }
            Item::Note(note) => self.count_note(step, note),
            Item::Totals(totals) => self.totals.clone_from(totals),
            Item::Logged(_) => {}
        }
    }

    fn count_note(&mut self, step: &Step, note: &Note) {
        self.marks.count_note(note, self.focus);
        let is_counted = match note {
            Note::Totals(_) => !self.focus.limits_time(),
            Note::Unsent { .. } | Note::Unread { .. } | Note::Stalled { .. } => self.focus.has_time(step.at),
            _ => true,
        };
        if is_counted {
            self.totals.count_note(note);
        }
        match note {
            Note::Totals(totals) if !self.excluded.is_empty() => {
                let is_hidden = |site: &Site| site.call.is_mpi() && self.excluded.contains(&site.call);
                let hidden = self.sites.iter().zip(&totals.calls).filter(|(site, _)| is_hidden(site));
                let polls = self.excluded.iter().any(|call| call.is_poll()).then_some(totals.between_polls_ns);
                self.excluded_ns = hidden.map(|(_, total)| total.ns).chain(polls).fold(0, u64::saturating_add);
            }
            Note::Excluded(call) if !self.excluded.contains(call) => self.excluded.push(*call),
            Note::Gap(Gap::Messages) => self.lacks_messages = true,
            Note::WritesStalled => self.writes_stalled = true,
            Note::Gap(Gap::Paused) => drop(self.paused_since.get_or_insert(step.at.max(self.who.started_ns))),
            Note::Resumed(unseen) => {
                let in_focus = self.paused_since.map_or(0, |since| self.focus.overlap(since, step.at));
                self.paused_in_focus_ns = self.paused_in_focus_ns.saturating_add(in_focus);
                let ns = self.paused_since.take().map_or(0, |since| step.at.saturating_sub(since).max(0) as u64);
                self.paused_ns = self.paused_ns.saturating_add(ns);
                self.lacks_messages |= unseen.messages.is_none();
            }
            &Note::Suspended { ns } => {
                let since = step.at.saturating_sub_unsigned(ns).max(self.who.started_ns);
                let length = self.focus.overlap(since, step.at);
                self.suspended_ns = self.suspended_ns.saturating_add(length);
                if length > self.longest_suspension.1 {
                    self.longest_suspension = (self.focus.clamp(since), length);
                }
            }
            Note::Site(site) => self.sites.push(*site),
            Note::Module(_) | Note::Name(_) | Note::Stacks { .. } => drop(note.define(&mut self.stacks)),
            Note::Usage(usage) => self.usage = Some(usage.clone()),
            Note::ThreadEnd => self.threads.remove(step.thread),
            &Note::Gap(gap @ (Gap::Limit | Gap::Unselected | CUT)) => {
                let own = if self.has_events && gap != Gap::Unselected { step.at } else { self.who.started_ns };
                self.stop.get_or_insert((self.paused_since.map_or(own, |since| since.min(own)), gap));
                self.cut |= gap == CUT;
            }
            Note::Gap(Gap::Lost { .. }) => {
                let since = self.threads.or_default(step.thread).last_ns.replace(step.at);
                let ns = step.at.abs_diff(since.unwrap_or(self.who.started_ns));
                self.dropping_ns = self.dropping_ns.saturating_add(ns);
            }
            _ => {}
        }
    }

    pub fn elapsed_ns(&self) -> u64 {
        self.end_ns.abs_diff(self.who.started_ns)
    }

    pub fn covered_ns(&self) -> u64 {
        let after_stop = self.stop.map(|(ns, _)| ns).or(self.paused_since).map_or(0, |ns| self.end_ns.abs_diff(ns));
        [after_stop, self.dropping_ns, self.paused_ns].into_iter().fold(self.elapsed_ns(), u64::saturating_sub)
    }

    pub fn is_range(&self) -> bool {
        self.focus.limits_time()
    }

    /// How much of its life lies in the focus, and how much of that is in no figure. The totals cover a whole life, but
    /// a range of time is counted from the timeline.
    fn focused_ns(&self) -> (u64, u64) {
        let life = self.focus.overlap(self.who.started_ns, self.end_ns);
        let ends = self.stop.map(|(ns, _)| ns).or(self.paused_since).unwrap_or(self.end_ns);
        let unknown = self.focus.overlap(ends, self.end_ns).saturating_add(self.paused_in_focus_ns);
        (life as u64, if self.is_range() { unknown.min(life) as u64 } else { 0 })
    }

    /// `None` if the process was killed so long after its last checkpoint that the figures would mislead.
    fn usage(&self) -> Option<&Usage> {
        let is_stale = |usage: &Usage| (1..self.elapsed_ns() / 2).contains(&usage.resources.real_ns);
        self.usage.as_deref().filter(|usage| self.who.ended_normally() || !is_stale(usage))
    }

    pub fn was_paused(&self) -> bool {
        self.paused_ns > 0 || self.paused_since.is_some()
    }

    /// Whether more than a hundredth of its time may be in MPI calls that look like computation.
    pub fn hides_calls(&self) -> bool {
        let is_known = self.who.is_done_with_mpi() && !self.cut;
        self.excluded.iter().any(|call| call.is_mpi()) && (!is_known || self.excluded_ns > self.elapsed_ns() / 100)
    }

    /// `backwards_ns` is as in [`ClockError::bound`](ranktrace_trace::ClockError::bound).
    pub fn waits_input(&'a self, paths: &'a [CallPath], backwards_ns: u64) -> waits::Input<'a> {
        waits::Input {
            sites: &self.sites,
            labels: &self.names,
            paths,
            usage: self.usage(),
            ended_ns: self.end_ns,
            ended_normally: self.who.is_done_with_mpi(),
            hides_calls: self.hides_calls(),
            clock: self.who.clock,
            clock_error_ns: self.who.clock_error.bound(backwards_ns),
        }
    }

    /// By its sites, since totals past the size limit leave out a call that never returned.
    pub fn called(&self, test: impl Fn(Function) -> bool) -> bool {
        self.sites.iter().any(|site| test(site.call))
    }

    /// The receives that completed at this site had so many bytes less than the process recorded.
    pub fn take_back_received(&mut self, site: SiteId, bytes: u64) {
        let at_site = self.totals.calls.get_mut(site.0 as usize).map(|total| &mut total.received);
        for received in at_site.into_iter().chain([&mut self.totals.receives.bytes]) {
            *received = received.saturating_sub(bytes);
        }
    }

    pub fn sends_to_other_worlds(&self) -> u64 {
        let sends = self.totals.pairs.iter().filter(|((_, to), _)| *to == Peer::OUTSIDE);
        sends.map(|(_, traffic)| traffic.count).fold(0, u64::saturating_add)
    }

    /// Sites differ by address, but those on one line of one path are one to the reader.
    pub fn call_rows(&self, paths: &[CallPath]) -> Vec<CallRow> {
        let mut sums = BTreeMap::<(Function, &CallPath), [u64; 4]>::new();
        for ((site, total), path) in self.sites.iter().zip(&self.totals.calls).zip(paths) {
            if total.count > 0 {
                let amounts = [total.count, total.ns, total.sent, total.received];
                accumulate(sums.entry((site.call, path)).or_default(), amounts);
            }
        }
        let rows = sums.into_iter().map(|((call, path), [count, ns, bytes, bytes_received])| CallRow {
            function: call,
            rank: self.who.rank,
            pid: self.who.pid,
            site: path.first().cloned(),
            path: path.clone(),
            count,
            seconds: seconds(ns),
            bytes,
            bytes_received,
            of_child: self.is_child,
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        rows
    }

    pub fn lock_rows(&self, paths: &[CallPath]) -> Vec<LockRow> {
        let path = |site: Option<SiteId>| site.and_then(|site| paths.get(site.0 as usize)).cloned().unwrap_or_default();
        let mut sums = BTreeMap::<_, [u64; 2]>::new();
        for (&(waiter, holder), total) in &self.totals.locks {
            if let Some(site) = self.sites.get(waiter.0 as usize) {
                let key = (site.call, path(Some(waiter)), path(holder));
                accumulate(sums.entry(key).or_default(), [total.count, total.ns]);
            }
        }
        let rows = sums.into_iter().map(|((call, path, holder_path), [count, ns])| LockRow {
            function: call,
            rank: self.who.rank,
            pid: self.who.pid.unwrap_or(0),
            site: path.first().cloned(),
            path,
            holder_site: holder_path.first().cloned(),
            holder_path,
            count,
            seconds: seconds(ns),
            of_child: self.is_child,
        });
        rows.collect()
    }

    pub fn rank_time(&self) -> RankTime {
        let (rank, (life, unknown)) = (self.who.rank, self.focused_ns());
        let mut time =
            RankTime { rank, seconds: seconds(life), unknown_seconds: seconds(unknown), ..RankTime::default() };
        let naps = PollBackoff::of(self.usage().filter(|_| !self.focus.limits_time()));
        time.polling_seconds = seconds(self.totals.between_polls_ns) + seconds(naps.between_polls_ns(&self.sites));
        for (site, total) in self.sites.iter().zip(&self.totals.calls).filter(|(site, _)| site.call.is_mpi()) {
            match site.call.spec().shape {
                Shape::Init | Shape::SessionInit | Shape::Finalize => time.setup_seconds += seconds(total.ns),
                _ => time.mpi_seconds += seconds(total.ns),
            }
        }
        time
    }

    pub fn usage_input(&'a self, paths: &'a [CallPath]) -> Input<'a> {
        let Self { who, is_child, ref totals, ref sites, ref stacks, .. } = *self;
        let (life, unknown) = self.focused_ns();
        Input {
            who,
            is_child,
            usage: self.usage(),
            recorded_ns: self.elapsed_ns(),
            totals,
            suspension: (self.suspended_ns > 0).then(|| Suspension {
                seconds: self.suspended_ns as f64 / 1e9,
                at_seconds: self.longest_suspension.0 as f64 / 1e9,
                longest_seconds: self.longest_suspension.1 as f64 / 1e9,
            }),
            has_totals: unknown == 0 || unknown < life,
            sites,
            paths,
            labels: &self.names,
            stacks,
        }
    }

    pub fn add_marks(&self, tables: &mut marks::MarkTables) {
        self.marks.add_rows(tables, &self.names, self.who.rank, self.who.pid.unwrap_or(0), self.is_child);
    }

    pub fn add_sends(&self, sends: &mut Sends) {
        for (&(_, to), traffic) in &self.totals.pairs {
            if let Some(to) = to.rank() {
                sends.add_pair(self.who.rank, to, traffic.count, traffic.bytes);
            }
        }
        for (bits, traffic) in (0..).zip(&self.totals.sizes) {
            sends.add_size(bits, traffic.count, traffic.bytes);
        }
    }
}
