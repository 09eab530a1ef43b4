//! Counts a run of ours into a report, in one pass.

mod summary;

use std::collections::BTreeMap;
use std::convert::Infallible;

use itertools::Itertools;
use ranktrace_schema::call::Shape;
use ranktrace_schema::spelling::Item;
use ranktrace_schema::usage::Usage;
use ranktrace_schema::{Call, Gap, Module, Note, OpenCall, Peer, Site, SiteId, Totals};
use rustc_hash::FxHashMap;

use crate::matching::Matcher;
use crate::report::{CallRow, LockRow, Messages, RankTime, Report, Sends, Warning, accumulate, seconds};
use crate::run::{Member, Run};
use crate::source::Progress;
use crate::symbols::{CallPath, Symbols};
use crate::timeline::{self, CUT, Step};
use crate::usage::rows::Input;
use crate::usage::{Tables, warnings};

#[derive(Default)]
struct Thread {
    open: OpenCall,
    last_ns: Option<i64>,
}

/// What one process's steps add up to.
struct Account<'a> {
    member: &'a Member,
    /// Of a rank.
    is_child: bool,
    totals: Totals,
    /// The last checkpoint.
    usage: Option<Box<Usage>>,
    sites: Vec<Site>,
    modules: FxHashMap<u32, Module>,
    threads: FxHashMap<i32, Thread>,

    has_events: bool,
    /// The later of the heartbeat and the last step.
    end_ns: i64,
    /// When and why the timeline ended early.
    stop: Option<(i64, Gap)>,
    cut: bool,
    /// How long events were being dropped.
    dropping_ns: u64,
}

impl<'a> Account<'a> {
    fn new(member: &'a Member, has_mpi: bool) -> Self {
        Self {
            member,
            is_child: has_mpi && !member.is_rank(),
            totals: Totals::default(),
            usage: None,
            sites: Vec::new(),
            modules: FxHashMap::default(),
            threads: FxHashMap::default(),

            has_events: false,
            end_ns: member.heartbeat_ns().max(member.started_ns()),
            stop: None,
            cut: false,
            dropping_ns: 0,
        }
    }

    #[inline]
    fn count(&mut self, step: &Step) {
        self.end_ns = self.end_ns.max(step.at);
        match &step.item {
            Item::Event(ns, event) => {
                let thread = self.threads.entry(step.thread).or_default();
                (thread.last_ns, self.has_events) = (Some(*ns), true);
                self.totals.count(&mut thread.open, *ns, event);
            }
            Item::Note(_, note) => self.count_note(step, note),
        }
    }

    fn count_note(&mut self, step: &Step, note: &Note) {
        self.totals.count_note(note);
        match note {
            Note::Site(site) => self.sites.push(site.clone()),
            Note::Module(module) => drop(self.modules.insert(module.id, module.clone())),
            Note::Usage(usage) => self.usage = Some(usage.clone()),

            Note::ThreadEnd if self.threads.get(&step.thread).is_some_and(|thread| thread.open.entered.is_none()) => {
                self.threads.remove(&step.thread);
            }
            &Note::Gap(gap @ (Gap::Limit | CUT)) => {
                self.stop.get_or_insert((if self.has_events { step.at } else { self.member.started_ns() }, gap));
                self.cut |= gap == CUT;
            }
            Note::Gap(Gap::Lost { .. }) => {
                let since = self.threads.entry(step.thread).or_default().last_ns.replace(step.at);
                let ns = step.at.abs_diff(since.unwrap_or(self.member.started_ns()));
                self.dropping_ns = self.dropping_ns.saturating_add(ns);
            }
            _ => {}
        }
    }

    fn elapsed_ns(&self) -> u64 {
        self.end_ns.abs_diff(self.member.started_ns())
    }

    fn covered_ns(&self) -> u64 {
        let after_stop = self.stop.map_or(0, |(ns, _)| self.end_ns.abs_diff(ns));
        self.elapsed_ns().saturating_sub(after_stop).saturating_sub(self.dropping_ns)
    }

    /// By its sites, since totals past the size limit leave out a call that never returned.
    fn called(&self, test: impl Fn(Call) -> bool) -> bool {
        self.sites.iter().any(|site| test(site.call))
    }

    fn sends_to_other_worlds(&self) -> u64 {
        let sends = self.totals.pairs.iter().filter(|((_, to), _)| *to == Peer::OUTSIDE);
        sends.map(|(_, traffic)| traffic.count).fold(0, u64::saturating_add)
    }

    /// Sites differ by address, but those on one line of one path are one to the reader.
    fn call_rows(&self, paths: &[CallPath]) -> Vec<CallRow> {
        let mut sums = BTreeMap::<(Call, &CallPath), [u64; 4]>::new();
        for ((site, total), path) in self.sites.iter().zip(&self.totals.calls).zip(paths) {
            if total.count > 0 {
                let amounts = [total.count, total.ns, total.sent, total.received];
                accumulate(sums.entry((site.call, path)).or_default(), amounts);
            }
        }
        let rows = sums.into_iter().map(|((call, path), [count, ns, bytes, bytes_received])| CallRow {
            function: call.name().into(),
            rank: self.member.rank,
            pid: Some(self.member.header.id.pid),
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

    fn lock_rows(&self, paths: &[CallPath]) -> Vec<LockRow> {
        let path = |site: Option<SiteId>| site.and_then(|site| paths.get(site.0 as usize)).cloned().unwrap_or_default();
        let mut sums = BTreeMap::<_, [u64; 2]>::new();
        for (&(waiter, holder), total) in &self.totals.locks {
            if let Some(site) = self.sites.get(waiter.0 as usize) {
                let key = (site.call, path(Some(waiter)), path(holder));
                accumulate(sums.entry(key).or_default(), [total.count, total.ns]);
            }
        }
        let rows = sums.into_iter().map(|((call, path, holder_path), [count, ns])| LockRow {
            function: call.name(),
            rank: self.member.rank,
            pid: self.member.header.id.pid,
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

    fn rank_time(&self) -> RankTime {
        let mut time = RankTime { rank: self.member.rank, seconds: seconds(self.elapsed_ns()), ..RankTime::default() };
        time.polling_seconds = seconds(self.totals.between_polls_ns);
        for (site, total) in self.sites.iter().zip(&self.totals.calls).filter(|(site, _)| site.call.is_mpi()) {
            match site.call.spec().shape {
                Shape::Init | Shape::SessionInit | Shape::Finalize => time.setup_seconds += seconds(total.ns),
                _ => time.mpi_seconds += seconds(total.ns),
            }
        }
        time
    }

    fn usage_input(&'a self, paths: &'a [CallPath]) -> Input<'a> {
        let Self { member, is_child, ref totals, ref sites, ref modules, .. } = *self;
        Input { member, is_child, usage: self.usage.as_deref(), totals, sites, paths, modules }
    }

    fn add_sends(&self, sends: &mut Sends) {
        for (&(_, to), traffic) in &self.totals.pairs {
            if let Some(to) = to.rank() {
                sends.add_pair(self.member.rank, to, traffic.count, traffic.bytes);
            }
        }
        for (bits, traffic) in (0..).zip(&self.totals.sizes) {
            sends.add_size(bits, traffic.count, traffic.bytes);
        }
    }
}

pub(crate) fn report(run: &Run, progress: &dyn Progress, matching: bool) -> Report {
    let has_mpi = run.world_size().is_some();
    let mut accounts: Vec<_> = run.members.iter().map(|member| Account::new(member, has_mpi)).collect();
    let mut matcher = Matcher::new(run, drop);
    let Ok(faults) = timeline::walk(run, progress, |step| {
        accounts[step.process].count(step);
        if matching {
            matcher.step(step);
        }
        Ok::<_, Infallible>(())
    });
    let counts = matcher.finish();

    let (mut calls, mut locks, mut sends) = (Vec::new(), Vec::new(), Sends::default());
    let (mut symbols, mut usage) = (Symbols::default(), Tables::default());
    for account in accounts.iter().sorted_by_key(|account| account.member.rank) {
        let paths = symbols.paths(&account.sites, &account.modules);
        calls.extend(account.call_rows(&paths));
        locks.extend(account.lock_rows(&paths));
        account.add_sends(&mut sends);
        usage.add(&account.usage_input(&paths), &mut symbols);
    }
    locks.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let messages = sends.complete(Messages {
        matched: counts.matched,
        unmatched_sends: counts.unmatched_sends,
        unmatched_receives: counts.unmatched_receives,
        receives_not_covered: counts.receives_not_covered,
        backwards: counts.backwards,
        sends_to_other_worlds: accounts.iter().map(Account::sends_to_other_worlds).fold(0, u64::saturating_add),
        ..Messages::default()
    });
    let ranks: Vec<_> = accounts.iter().filter(|account| account.member.is_rank()).map(Account::rank_time).collect();
    let mut run = summary::summarize(run, &accounts, &ranks, &faults);
    let checkpoints = accounts.iter().filter_map(|account| Some((account.member, account.usage.as_deref()?)));
    let checkpoints: Vec<_> = checkpoints.collect();
    run.warnings.splice(..0, warnings::shared_cores(&checkpoints, &usage));
    run.warnings.extend(warnings::omissions(&checkpoints));
    run.warnings.extend(symbols.explanations().into_iter().map(Warning::Symbols));
    Report { schema: Report::SCHEMA, run, calls, messages, locks, usage, ranks }
}
