//! What one process's steps add up to. The rows of the report, the analysis of waits and the exports all start here.

use std::sync::Arc;

use ranktrace_model::datatype::Datatypes;
use ranktrace_model::files::{FileId, FileName};
use ranktrace_model::ledger::Ledger;
use ranktrace_model::regions::RegionStacks;
use ranktrace_model::usage::Usage;
use ranktrace_model::{
    CallTally, Event, Function, Gap, GlobalNs, Note, PerCall, Role, Site, SiteId, Stacks, Totals, WhileOn, WorldRank,
};
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::by_thread::ByThread;
use ranktrace_trace::{CUT, Focus, Item, Participant, Source, Step};

use rustc_hash::FxHashMap;

use crate::account_sums::AccountSums;
use crate::pauses::{PauseSum, Pauses, Reason};
use crate::poll_backoff::PollBackoff;
use crate::sums::total;

/// Nothing in a wait at a futex or a condition says that it is for a lock, but its callers do. These are parts of their
/// names in Rust's standard library, in `parking_lot`, in Abseil and in the JVM.
const LOCK_FUNCTIONS: [&str; 8] = [
    "Mutex::lock_contended",
    "RwLock::read_contended",
    "RwLock::write_contended",
    "RawMutex::lock_slow",
    "RawRwLock::lock_",
    "Mutex::LockSlow",
    "ObjectMonitor::EnterI",
    "ObjectMonitor::enter",
];
const LOCK_DEPTH: usize = 6;

/// The time for which a whole process stood still, as after `SIGSTOP`. The kernel counts it as blocked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspension {
    pub seconds: f64,
    /// When the longest suspension began, on the run's clock, and its length.
    pub at_seconds: f64,
    pub longest_seconds: f64,
}

#[derive(Default)]
struct Thread {
    tallies: PerCall<CallTally>,
    last_ns: Option<i64>,
}

#[derive(Default)]
pub struct ProcessProfile {
    pub who: Participant,
    /// True if the process descends from a rank.
    pub is_child: bool,
    pub totals: Totals,
    /// The last checkpoint.
    pub usage: Option<Box<Usage>>,
    pub sites: Vec<Site>,
    pub(crate) marks: RegionStacks,
    /// The call path of each site and the name of each label, once it is [finished](Self::finish).
    pub paths: Vec<CallPath>,
    pub labels: Vec<Arc<str>>,
    pub stacks: Stacks,
    pub(crate) file_names: FxHashMap<FileId, FileName>,
    /// The names that a merged file has saved.
    pub(crate) saved_symbols: Vec<u8>,
    pub(crate) account: AccountSums,
    pub(crate) ledger: Box<Ledger>,
    /// By site: the datatypes that it has sent, and those that it has received.
    pub(crate) datatypes: FxHashMap<SiteId, [Datatypes; 2]>,
    /// The innermost frames of each path, by which runs are compared.
    pub(crate) short_paths: Vec<CallPath>,
    /// For each site, whether its calls wait for a lock.
    pub(crate) locks: Vec<bool>,
    /// When the timeline began to leave brief calls out, and the longest that it has left out since.
    pub(crate) summed: Option<(i64, u64)>,
    pub(crate) backoff: PollBackoff,
    threads: ByThread<Thread>,
    has_events: bool,
    /// The later of the heartbeat and the last step.
    pub end_ns: i64,
    /// When and why the timeline ended early.
    pub stop: Option<(i64, Gap)>,
    /// True if its file lost its end.
    pub cut: bool,
    /// How long events were being dropped.
    dropping_ns: u64,
    pauses: Pauses,
    /// `None` if the program never switched recording off.
    pub(crate) while_on: Option<Box<WhileOn>>,
    /// How long the whole process stood still, within the focus, and the start and length of the longest time.
    suspended_ns: i64,
    longest_suspension: (i64, i64),
    pub excluded: Vec<Function>,
    /// The time in the excluded MPI functions, by the last checkpoint.
    excluded_ns: u64,
    /// An excluded function sent or received, or a pause hid more kinds of messages than could be counted.
    pub lacks_messages: bool,
    /// The recorder paused the timeline itself, for a file system that had stalled.
    pub writes_stalled: bool,
    pub(crate) focus: Focus,
}

impl ProcessProfile {
    pub fn new(who: &Participant, Source { run, focus, .. }: &Source) -> Self {
        let (is_child, end_ns) = (run.world_size().is_some() && !who.is_rank, who.ended_ns.max(who.started_ns));
        Self { who: who.clone(), is_child, end_ns, focus: focus.clone(), ..Self::default() }
    }

    /// After the last step: resolves the call paths, takes the names of the labels, and finds the sleep between polls.
    pub fn finish(&mut self, labels: Vec<Arc<str>>, symbols: &mut Symbols) {
        symbols.load(&self.saved_symbols);
        self.short_paths = symbols.paths_within(Site::DEPTH, &self.sites, &self.stacks);
        (self.labels, self.paths) = (labels, symbols.paths(&self.sites, &self.stacks));
        let binaries = symbols.binaries(&self.stacks);
        let is_lock = |site: &Site| match site.call.role() {
            Role::Condition => {
                let frames = symbols.stack(&binaries, &self.stacks, site.stack, true);
                // Rust's newer way of mangling puts a method's type in angle brackets.
                let mut names = frames.iter().take(LOCK_DEPTH).map(|frame| frame.name.replace('>', ""));
                names.any(|name| LOCK_FUNCTIONS.iter().any(|part| name.contains(part)))
            }
            role => role == Role::Lock,
        };
        self.locks = self.sites.iter().map(is_lock).collect();
        self.backoff = self.usage().map(PollBackoff::of).unwrap_or_default();
    }

    #[inline]
    pub fn count(&mut self, step: &Step) {
        self.end_ns = self.end_ns.max(step.at.0);
        match &step.item {
            &Item::Event(GlobalNs(ns), ref event, call) => {
                let (thread, focus) = (self.threads.or_default(step.thread), &self.focus);
                (thread.last_ns, self.has_events) = (Some(ns), true);
                if let Event::Mark(mark) = *event {
                    return self.count_mark(step.thread, ns, mark);
                }
                let Some(mut call) = call else { return };
                // A call counts if any of it lies in the focus, and with only those of its events that lie there.
                let is_counted = match event {
                    _ if !focus.limits_time() => true,
                    Event::Enter { .. } | Event::Held(_) | Event::Woken { .. } => true,
                    Event::Leave { .. } => focus.touches(call.start, ns),
                    _ => focus.has_time(ns),
                };
                if is_counted {
                    call.start = focus.clamp(call.start);
                    self.totals.count(&call, thread.tallies.of(&call), focus.clamp(ns), event);
                    if !self.marks.is_idle() {
                        self.marks.count(step.thread, &call, focus.clamp(ns), event);
                    }
                }
            }
            Item::Note(note) => self.count_note(step, note),
            Item::Totals(totals) => self.totals.clone_from(totals),
            Item::Logged(_) => {}
        }
    }

    fn count_note(&mut self, &Step { at: GlobalNs(at), thread, .. }: &Step, note: &Note) {
        self.count_mark_note(note);
        let is_counted = match note {
            Note::Totals(_) => !self.focus.limits_time(),
            Note::Unsent { .. } | Note::Unread { .. } | Note::Stalled { .. } => self.focus.has_time(at),
            _ => true,
        };
        if is_counted {
            self.totals.count_note(note);
        } else if let Note::Totals(totals) = note {
            // The timeline lacks most calls on files, so a range of time goes by what the whole run does with them.
            self.totals.files.clone_from(&totals.files);
        }
        match note {
            Note::Totals(totals) if !self.excluded.is_empty() => {
                let is_hidden = |site: &Site| site.call.is_mpi() && self.excluded.contains(&site.call);
                let hidden = self.sites.iter().zip(&totals.calls).filter(|(site, _)| is_hidden(site));
                let polls = self.excluded.iter().any(|call| call.is_poll()).then_some(totals.between_polls_ns);
                self.excluded_ns = total(hidden.map(|(_, call)| call.ns).chain(polls));
            }
            Note::Excluded(call) if !self.excluded.contains(call) => self.excluded.push(*call),
            Note::Gap(Gap::Messages) => self.lacks_messages = true,
            Note::WritesStalled => self.writes_stalled = true,
            &Note::Summed { below_ns } if self.focus.to_ns.is_none_or(|to| at < to) => {
                self.summed = Some((self.summed.map_or(at, |(since, _)| since), below_ns))
            }
            &Note::Gap(gap) if gap.is_pause() && self.stop.is_none() => {
                let reason = if let Gap::Skipped(why) = gap { Some(why) } else { None };
                self.pauses.change(at.max(self.who.started_ns), Some(reason), &self.focus);
            }
            Note::Resumed(unseen) => {
                self.pauses.change(at, None, &self.focus);
                self.lacks_messages |= unseen.messages.is_none() && self.stop.is_none();
            }
            Note::WhileOn(part) if !self.focus.limits_time() => self.while_on = Some(part.clone()),
            &Note::Suspended { ns } => {
                let since = at.saturating_sub_unsigned(ns).max(self.who.started_ns);
                let length = self.focus.overlap(since, at);
                self.suspended_ns = self.suspended_ns.saturating_add(length);
                if length > self.longest_suspension.1 {
                    self.longest_suspension = (self.focus.clamp(since), length);
                }
            }
            Note::Site(site) => self.sites.push(*site),
            Note::File(name) => drop(self.file_names.insert(name.id, name.clone())),
            Note::Module(_) | Note::Name(_) | Note::Stacks { .. } => drop(note.define(&mut self.stacks)),
            Note::Ledger(ledger) => self.ledger.clone_from(ledger),
            &Note::Datatypes { site, sent, received } => drop(self.datatypes.insert(site, [sent, received])),
            Note::Usage(usage) => self.usage = Some(usage.clone()),
            Note::Interval(interval) => self.account.add(interval, &self.who, &self.sites, &self.focus),
            Note::Symbols(bytes) => self.saved_symbols.clone_from(bytes),
            Note::ThreadEnd => self.threads.remove(thread),
            &Note::Gap(gap @ (Gap::Limit | Gap::Unselected | CUT)) => {
                let own = if self.has_events && gap != Gap::Unselected { at } else { self.who.started_ns };
                self.pauses.change(own, None, &self.focus);
                self.stop.get_or_insert((own, gap));
                self.cut |= gap == CUT;
            }
            Note::Gap(Gap::Lost { .. }) => {
                let since = self.threads.or_default(thread).last_ns.replace(at);
                let ns = self.focus.overlap(since.unwrap_or(self.who.started_ns), at) as u64;
                self.dropping_ns = self.dropping_ns.saturating_add(ns);
            }
            _ => {}
        }
    }

    pub fn elapsed_ns(&self) -> u64 {
        self.end_ns.abs_diff(self.who.started_ns)
    }

    /// How much of its life lies in the focus, and how much of that has no timeline.
    fn life_and_gaps_ns(&self) -> (u64, u64) {
        let life = self.focus.overlap(self.who.started_ns, self.end_ns) as u64;
        let after_stop = self.stop.map_or(0, |(ns, _)| self.focus.overlap(ns, self.end_ns) as u64);
        let paused = total(self.pauses.until(self.end_ns, &self.focus).values().map(|sum| sum.ns));
        (life, after_stop.saturating_add(paused).min(life))
    }

    /// How much of its life lies in the focus, and how much of that its timeline covers.
    pub fn covered_ns(&self) -> (u64, u64) {
        let (life, gaps) = self.life_and_gaps_ns();
        (life, (life - gaps).saturating_sub(self.dropping_ns))
    }

    /// How much of its life lies in the focus, and how much of that is in no figure. The totals cover a whole life, but
    /// a range of time is counted from the timeline.
    pub(crate) fn focused_ns(&self) -> (u64, u64) {
        let (life, gaps) = self.life_and_gaps_ns();
        (life, if self.focus.limits_time() { gaps } else { 0 })
    }

    /// The last checkpoint, unless the process was killed so long after it that its figures would mislead.
    pub(crate) fn usage(&self) -> Option<&Usage> {
        let is_stale = |usage: &Usage| (1..self.elapsed_ns() / 2).contains(&usage.resources.real_ns);
        self.usage.as_deref().filter(|usage| self.who.state.ended_normally() || !is_stale(usage))
    }

    pub(crate) fn suspension(&self) -> Option<Suspension> {
        let (at, longest) = self.longest_suspension;
        let [seconds, at_seconds, longest_seconds] = [self.suspended_ns, at, longest].map(|ns| ns as f64 / 1e9);
        (self.suspended_ns > 0).then_some(Suspension { seconds, at_seconds, longest_seconds })
    }

    /// `None` if its timeline was never paused for this reason.
    pub(crate) fn paused(&self, reason: Reason) -> Option<PauseSum> {
        self.pauses.until(self.end_ns, &self.focus).get(&reason).copied()
    }

    /// Whether the time account can stand in for its timeline: its time outside MPI must be work that was asked about,
    /// with no polls or suspension among it.
    pub(crate) fn has_plain_account(&self) -> bool {
        let polling = self.totals.between_polls_ns.saturating_add(self.backoff.between_polls_ns(&self.sites));
        let is_chosen = self.while_on.is_none() && (self.paused(None).is_none() || self.writes_stalled);
        is_chosen && self.suspended_ns == 0 && polling <= self.elapsed_ns() / 50 && self.account.has_one_mpi_thread()
    }

    /// Whether more than a hundredth of its time may be in MPI calls that look like computation.
    pub fn hides_calls(&self) -> bool {
        let is_known = self.who.state.is_done_with_mpi() && !self.cut;
        self.excluded.iter().any(|call| call.is_mpi()) && (!is_known || self.excluded_ns > self.elapsed_ns() / 100)
    }

    /// Whether it called such a function. This goes by its sites, since totals
    /// past the size limit leave out a call that never returned.
    pub fn called(&self, test: impl Fn(Function) -> bool) -> bool {
        self.sites.iter().any(|site| test(site.call))
    }

    /// Whether its parallel regions were recorded.
    pub fn has_openmp(&self) -> bool {
        self.called(|call| call == Function::omp_parallel)
    }

    /// It is empty for a site that was never defined.
    pub(crate) fn path(&self, SiteId(site): SiteId) -> CallPath {
        self.paths.get(site as usize).cloned().unwrap_or_default()
    }

    /// The receives that completed at this site got `bytes` less than the process recorded.
    pub fn take_back_received(&mut self, site: SiteId, bytes: u64) {
        let at_site = self.totals.calls.get_mut(site.0 as usize).map(|total| &mut total.received);
        for received in at_site.into_iter().chain([&mut self.totals.receives.bytes]) {
            *received = received.saturating_sub(bytes);
        }
    }

    pub fn sends_to_other_worlds(&self) -> u64 {
        let sends = self.totals.pairs.iter().filter(|((_, to), _)| *to == WorldRank::OUTSIDE);
        total(sends.map(|(_, traffic)| traffic.count))
    }
}
