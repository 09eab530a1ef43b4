//! Goes through the intervals in order. It finds each call's wait, says what the late partner did beyond the waiter,
//! and replays the run on an instant network.

use std::cmp::Reverse;
use std::io;

use ranktrace_model::SiteId;
use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::Section;
use ranktrace_trace::matching::WaitKind;
use rustc_hash::FxHashMap;

use super::backward::Delay;
use super::categories::{Activity, Doing, Meaning};
use super::concurrency::Concurrency;
use super::history::{CURRENT, History, WAITING};
use super::intervals::{Interval, flag};
use super::links::{Link, Links};
use super::partners::Partners;
use super::scale::Scale;
use super::spill::Spill;
use super::window::Window;
use super::{Context, Wait};

/// A join waits for a thread's work only if it lasts for this share of the thread's life. A shorter one is the end of a
/// helper that was told to stop, and at most this much is lost by keeping the critical path on the joiner. A thread
/// that ends in sleep may be slow to notice that it should stop, so it needs the larger share.
const AWAITED_SHARE: f64 = 0.05;
const AWAITED_SHARE_IF_ASLEEP: f64 = 0.5;

/// Two ranks share some work if one takes at most this many times as long for it as the other.
const SAME_WORK_RATIO: i64 = 20;

/// What a call that has not yet returned depends on.
#[derive(Clone, Copy, Default)]
struct Pending {
    /// When the last of its causes happens in the replay.
    replayed: i64,
    /// The last of its causes in the real run.
    latest: Option<Partner>,
    meeting: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Partner {
    entered: i64,
    kind: Reverse<WaitKind>,
    thread: u32,
    /// The site of its call, if it is overdue as in [`Link`].
    site: Option<u32>,
}

/// What a late partner did at one place, since it last met the waiter.
#[derive(Clone, Copy, Default)]
struct Excess {
    /// Its time beyond the waiter's, and the waiter's.
    ns: i64,
    own_ns: i64,
    category: u32,
}

/// One thread so far. Its sums, `reading` and `replayed` are on the window's clock.
#[derive(Default)]
pub(super) struct ThreadTimes {
    pub history: History,
    /// The time outside MPI.
    pub useful: i64,
    /// The parts of `useful` that were in pthread calls, and waiting for the trace to be written.
    pub idle: i64,
    pub stalled: i64,
    /// The time in which its process stood still: within `useful`, and in MPI.
    pub suspended: [i64; 2],
    /// The time in MPI calls, and between polls that leave no room for work.
    pub in_calls: i64,
    pub waiting: i64,
    pub replayed: i64,
    /// Its work kept another thread waiting in a join.
    pub is_awaited: bool,
    /// Its last interval was mostly sleep outside any call.
    ended_asleep: bool,
    /// The end of its last interval, on the window's clock and on the run's.
    reading: i64,
    now: i64,
    /// The number of its open call, or 0.
    call: u64,
    in_mpi: bool,
    /// Its last call and its innermost region, as of the end of its last interval.
    after: Option<SiteId>,
    within: Option<LabelId>,
    /// Since when it has made no call but failed polls, and the reading then.
    polling: Option<(i64, i64)>,
}

impl ThreadTimes {
    /// Takes the interval of a call. If it is a poll that succeeded, returns when the failed ones before it began, and
    /// the reading then.
    #[inline]
    fn follow_polls(&mut self, interval: &Interval, meaning: &Meaning, length: i64) -> Option<(i64, i64)> {
        if matches!(meaning.activity, Activity::Spinning | Activity::Polls { .. }) {
            self.polling.get_or_insert((interval.start, self.reading - length));
            return None;
        }
        self.polling.take().filter(|_| meaning.place.call.is_some_and(|call| call.is_poll()))
    }
}

/// One process so far, on the window's clock.
#[derive(Clone, Default)]
pub(super) struct ProcessTimes {
    pub mpi_threads: u32,
    /// The time in which any thread was in MPI, and its own part of the window.
    pub in_mpi: i64,
    pub span: i64,
    inside: u32,
    inside_since: i64,
    first_reading: Option<i64>,
    /// The latest reading and replayed time of any of its threads that use MPI.
    front: (i64, i64),
}

/// One category so far, on the window's clock.
#[derive(Clone, Copy, Default)]
pub(super) struct CategoryTimes {
    pub ns: i64,
    pub waited: i64,
    /// Without MPI: the part in which all other threads were in pthread calls.
    pub alone: i64,
    /// The length of its longest interval, and when that began on the run's clock.
    pub longest: (i64, i64),
}

pub(super) struct Forward<'a> {
    context: &'a Context<'a>,
    pub links: Links<'a>,
    pub window: Window,
    pub threads: Vec<ThreadTimes>,
    pub processes: Vec<ProcessTimes>,
    pub categories: Vec<CategoryTimes>,
    pub partners: Partners,
    pub concurrency: Concurrency,
    /// The waits that the clocks' errors could have made, on the window's clock.
    pub doubtful: i64,
    /// The time in MPI of which the windows cannot tell whether it is waiting: in calls that reach into a hole, where
    /// their partners may lie, and in holes that are unlike their stand-ins.
    pub unjudged: i64,
    /// The waits for a rank that computed, and the part of those in which the waiter had done less of the same work.
    pub for_work: f64,
    pub for_same_work: f64,
    /// By process: the scale of its waits, if they are estimates.
    scales: Vec<Scale>,
    /// For each wait, it holds the contributions of its causes and then a [`Delay`].
    pub delays: Spill,
    /// By the number of the call that waits.
    pending: FxHashMap<u64, Pending>,
    /// By the number of a collective's last entry, until that comes: the latest replayed time of the earlier entries.
    gathered: FxHashMap<u64, i64>,
    calls: u64,
    /// The index of the interval in hand.
    index: u64,
    /// By place id. All zeros between waits.
    excess: Vec<Excess>,
    touched: Vec<u32>,
}

impl<'a> Forward<'a> {
    pub fn run(context: &'a Context<'a>, links: Links<'a>) -> io::Result<Self> {
        let timelines = &context.timelines;
        let mut processes = vec![ProcessTimes::default(); timelines.processes.len()];
        for thread in &timelines.threads {
            processes[thread.process as usize].mpi_threads += u32::from(thread.uses_mpi);
        }
        let window = Window::new(&timelines.processes, context.focus);
        let (scales, unseen): (_, Vec<f64>) =
            window.holes.scales_of_waits(timelines, context.profiles)?.into_iter().unzip();
        let mut forward = Self {
            context,
            links,
            scales,
            window,
            unjudged: (1e9 * unseen.iter().sum::<f64>()) as i64,
            for_work: 0.0,
            for_same_work: 0.0,
            threads: timelines.threads.iter().map(|_| ThreadTimes::default()).collect(),
            categories: vec![CategoryTimes::default(); timelines.categories.len()],
            partners: Partners::new(processes.len()),
            concurrency: Concurrency::new(timelines.threads.len()),
            processes,
            doubtful: 0,
            delays: Spill::default(),
            pending: FxHashMap::default(),
            gathered: FxHashMap::default(),
            calls: 0,
            index: 0,
            excess: vec![Excess::default(); timelines.categories.len()],
            touched: Vec::new(),
        };
        forward.links.rows.close();
        timelines.spill.forward(|interval| forward.take(interval))?;
        Ok(forward)
    }

    #[inline]
    fn take(&mut self, interval: Interval) -> io::Result<()> {
        let timelines = &self.context.timelines;
        let (thread, meaning) = (timelines.thread(interval.thread), timelines.meaning(interval.category));
        let (process, uses_mpi, activity) = (thread.process as usize, thread.uses_mpi, meaning.activity);
        let length = self.advance(&interval, process);
        self.add_times(&interval, process, activity, length);

        let times = &mut self.threads[interval.thread as usize];
        if !timelines.processes[process].who.is_rank {
            let alone = self.concurrency.take(&interval, times.reading).min(length);
            self.categories[interval.category as usize].alone += alone;
        }
        match timelines.categories[interval.category as usize].doing {
            Doing::In(Section::Call(site)) | Doing::Polls { site, .. } => times.after = Some(site),
            Doing::In(Section::Between(after, _)) => (times.within, times.after) = (None, after),
            Doing::In(Section::Within(label, after, _)) => (times.within, times.after) = (Some(label), after),
            _ => {}
        }
        let waited = self.categories[interval.category as usize].waited;
        if let Some(pending) = Some(std::mem::take(&mut times.call)).filter(|&call| call != 0) {
            let polled = times.follow_polls(&interval, meaning, length);
            match self.pending.remove(&pending) {
                Some(Pending { latest: Some(partner), .. }) if !partner.kind.0.is_wait_state() => {
                    self.lead_path(&interval, partner, activity)
                }
                Some(pending) => self.complete(&interval, pending, polled, length),
                None => {}
            }
        } else if activity == Activity::Unknown {
            times.polling = None;
        }
        if matches!(activity, Activity::Mpi | Activity::Spinning)
            && self.window.holes.touch(interval.start, interval.end)
        {
            let waited = self.categories[interval.category as usize].waited - waited;
            self.unjudged = self.unjudged.saturating_add((length - waited).max(0));
        }

        let (times, owner) = (&mut self.threads[interval.thread as usize], &mut self.processes[process]);
        if uses_mpi {
            owner.front = (owner.front.0.max(times.reading), owner.front.1.max(times.replayed));
        }
        if interval.has(flag::LAST) {
            times.ended_asleep = meaning.is_sleep;
            times.history.sum(0);
        }
        if interval.has(flag::PAUSES | flag::RESUMES) && !timelines.processes[process].absent {
            self.window.mark(&interval);
        }
        if interval.has(flag::ENTERS) {
            self.enter(&interval, process)?;
        }
        self.index += 1;
        Ok(())
    }

    /// Moves the thread to the interval's end, and returns how much of the interval counts.
    #[inline]
    fn advance(&mut self, interval: &Interval, process: usize) -> i64 {
        let (times, owner) = (&mut self.threads[interval.thread as usize], &mut self.processes[process]);
        let (start, end) = self.context.timelines.processes[process].span();
        let reading = self.window.reading(interval.end.min(end)).max(times.reading);
        let own = self.window.scale.between(interval.start.max(start), interval.end.min(end));
        let length = (reading - times.reading).min(own);
        if interval.end <= start {
            times.replayed = reading;
        } else if interval.has(flag::FIRST) {
            times.replayed = (reading - (owner.front.0 - owner.front.1)).max(0);
        }
        (times.reading, times.now) = (reading, interval.end);
        if length > 0 {
            owner.span = owner.span.max(reading - *owner.first_reading.get_or_insert(reading - length));
        }
        if std::mem::take(&mut times.in_mpi) {
            owner.inside -= 1;
            if owner.inside == 0 {
                owner.in_mpi += (reading - owner.inside_since.max(owner.first_reading.unwrap_or(reading))).max(0);
            }
        }
        length
    }

    #[inline]
    fn add_times(&mut self, interval: &Interval, process: usize, activity: Activity, length: i64) {
        let &Interval { start, end, category, .. } = interval;
        let (times, sums) = (&mut self.threads[interval.thread as usize], &mut self.categories[category as usize]);
        if length.min(end - start) > sums.longest.0 {
            sums.longest = (length.min(end - start), self.context.focus.clamp(start));
        }
        let (mut own, mut whole) = (length, end - start);
        let useful = match activity {
            Activity::Mpi | Activity::Spinning | Activity::Setup | Activity::Unknown => 0,
            Activity::Compute | Activity::Stalled | Activity::Join | Activity::ThreadWait => length,
            Activity::Polls { inside, between } => {
                [own, whole] = [own, whole].map(|ns| (ns as f64 * inside) as i64);
                times.history.add(start, end, end - start - whole, between);
                length - own
            }
        };
        match activity {
            Activity::Mpi | Activity::Spinning => times.in_calls += length,
            Activity::Join | Activity::ThreadWait => times.idle += length,
            Activity::Stalled => times.stalled += length,
            _ => {}
        }
        // A suspension lengthens whatever it interrupts, and is neither work nor that call's cost.
        let suspended = self.context.timelines.processes[process].suspended(start, end, self.context.focus).min(length);
        let outside = suspended.min(useful);
        times.suspended = [times.suspended[0] + outside, times.suspended[1] + suspended - outside];
        sums.ns += (own - suspended).max(0);
        times.useful += useful;
        let owner = &self.processes[process];
        times.replayed = match activity {
            // Whichever thread it waited for has come at least this far.
            Activity::Join | Activity::ThreadWait if owner.mpi_threads > 1 => {
                owner.front.1.clamp(times.replayed, times.replayed + length)
            }
            _ => times.replayed + useful - outside,
        };
        if self.context.timelines.processes[process].who.is_rank {
            times.history.add(start, end, whole, category);
        }
    }

    /// Takes a call that depends on another thread in a way that is no wait state. It adds no waiting of its own. But
    /// the critical path goes through it to what held it up, and so does the waiting that it has caused in MPI.
    fn lead_path(&mut self, interval: &Interval, partner: Partner, activity: Activity) {
        let Partner { entered: until, thread: partner, kind, .. } = partner;
        // A worker's idle time may be missing from the timeline, and it owes its work to its master all the same.
        if activity == Activity::Unknown
            || (until <= interval.start && kind.0 != WaitKind::Fork)
            || interval.end < until
        {
            return;
        }
        if kind.0 == WaitKind::Join {
            let life = until.saturating_sub(self.context.timelines.thread(partner).started);
            let joined = &mut self.threads[partner as usize];
            let least = if joined.ended_asleep { AWAITED_SHARE_IF_ASLEEP } else { AWAITED_SHARE };
            if ((until - interval.start) as f64) < least * life as f64 {
                return;
            }
            joined.is_awaited = true;
        }
        let mut delay = Delay { interval: self.index, until, partner, ..Delay::default() };
        if matches!(kind.0, WaitKind::Woken | WaitKind::Join) {
            let history = &mut self.threads[interval.thread as usize].history;
            delay.ns = history.turn_to_waiting(interval.start, until, |category, _| category == { interval.category });
        }
        if delay.ns > 0 {
            // The cause is whatever the other thread did meanwhile.
            let late = &self.threads[partner as usize];
            let mut shares = vec![(CURRENT, until - late.now.max(interval.start))];
            delay.passed = late.history.between(interval.start, until, |category, ns| shares.push((category, ns)));
            shares.push((WAITING, delay.passed[1] - delay.passed[0]));
            shares
                .into_iter()
                .filter(|&(_, ns)| ns > 0)
                .for_each(|(category, ns)| delay.share(category, ns, &mut self.delays));
            if delay.shares == 0 {
                delay.share(interval.category, 1, &mut self.delays);
            }
        }
        self.delays.push(delay);
    }

    #[inline]
    fn enter(&mut self, interval: &Interval, process: usize) -> io::Result<()> {
        let (times, owner) = (&mut self.threads[interval.thread as usize], &mut self.processes[process]);
        self.calls += 1;
        (times.call, times.in_mpi) = (self.calls, interval.has(flag::ENTERS_MPI));
        if times.in_mpi {
            owner.inside += 1;
            if owner.inside == 1 {
                owner.inside_since = times.reading;
            }
        }
        let own = times.replayed;
        let all =
            if self.gathered.is_empty() { own } else { self.gathered.remove(&self.calls).unwrap_or(own).max(own) };
        while let Some(link) = self.links.rows.take(self.calls)? {
            let Link { to, meeting, .. } = link;
            let Some(kind) = link.kind() else {
                let latest = self.gathered.entry(to).or_default();
                *latest = own.max(*latest);
                continue;
            };
            let partner = Partner { entered: interval.end, kind: Reverse(kind), thread: interval.thread, site: None };
            if let Some((number, entered)) = link.waker() {
                let waker = self.context.timelines.processes[process].threads.get(&number);
                let latest = waker.map(|&thread| Partner { entered, thread, ..partner });
                self.pending.insert(self.calls, Pending { latest, ..Pending::default() });
                continue;
            }
            let pending = self.pending.entry(to).or_default();
            let partner = match link.overdue() {
                None => {
                    pending.replayed = pending.replayed.max(if kind.is_collective() { all } else { own });
                    Some(partner)
                }
                Some((rank, number, site)) => {
                    let processes = &self.context.timelines.processes;
                    let at = processes.binary_search_by_key(&rank, |process| process.who.rank).ok();
                    let late = at.and_then(|at| processes[at].threads.get(&number));
                    late.map(|&thread| Partner { entered: i64::MAX, thread, site: Some(site), ..partner })
                }
            };
            (pending.latest, pending.meeting) = (pending.latest.max(partner), pending.meeting.max(meeting));
        }
        Ok(())
    }

    /// Takes the interval of a call that depends on others.
    #[inline]
    fn complete(&mut self, interval: &Interval, pending: Pending, polled: Option<(i64, i64)>, length: i64) {
        let Some(partner) = pending.latest else { return };
        let late = &self.threads[partner.thread as usize];
        let (until, reading) = (partner.entered.min(interval.end), self.threads[interval.thread as usize].reading);
        // An overdue partner is still computing.
        let overdue = partner.site.map_or(0, |_| late.replayed + (reading - late.reading).max(0));
        let times = &mut self.threads[interval.thread as usize];
        times.replayed = times.replayed.max(pending.replayed.max(overdue).min(reading));

        let (begun, begun_reading) = polled.unwrap_or((interval.start, reading - length));
        let is_known = self.context.timelines.meaning(interval.category).activity != Activity::Unknown;
        if until > begun && is_known {
            let room = reading - begun_reading;
            match self.context.is_certain(interval.thread, partner.thread, until - begun) {
                true => self.wait(interval, partner, (begun, until), room),
                false => {
                    self.doubtful = self.doubtful.saturating_add(room.min(self.window.scale.between(begun, until)))
                }
            }
        }
        if pending.meeting != 0 {
            self.threads[interval.thread as usize].history.meet_on(pending.meeting, until);
        }
    }

    /// `room` is how much of the call, with its polls, lies in the window.
    fn wait(&mut self, interval: &Interval, partner: Partner, (begun, until): (i64, i64), room: i64) {
        let Context { timelines, focus, .. } = self.context;
        let own = timelines.thread(interval.thread);
        let [rank, caused_by] = [interval.thread, partner.thread].map(|thread| timelines.process_of(thread).who.rank);
        let ([start_ns, end_ns], length) = ([begun, until].map(|ns| focus.clamp(ns)), (until - begun) as f64);
        let scaled = self.window.scale.between(start_ns, end_ns);
        let corrected = self.scales.get(own.process as usize).map_or(scaled, |scale| scale.between(start_ns, end_ns));
        let in_window = scaled.min(room) as f64 / length;

        let (times, categories) = (&mut self.threads[interval.thread as usize], &mut self.categories);
        let ns = times.history.turn_to_waiting(begun, until, |category, ns| {
            let activity = timelines.meaning(category).activity;
            let is_mpi = matches!(activity, Activity::Mpi | Activity::Spinning | Activity::Polls { .. });
            categories[category as usize].waited += if is_mpi { (ns as f64 * in_window).round() as i64 } else { 0 };
            is_mpi
        });
        if ns == 0 {
            return;
        }
        let correction = if corrected == scaled { 1.0 } else { corrected as f64 / scaled.max(1) as f64 };
        times.waiting += (ns as f64 * in_window * correction).round() as i64;
        let asked =
            |part: i64| if focus.has_rank(rank) { (ns as f64 * part as f64 / length).round() as i64 } else { 0 };
        let (kind, counted, seen) = (partner.kind.0, asked(corrected), asked(end_ns - start_ns));
        if counted > 0 {
            let times = scaled as f64 / (end_ns - start_ns) as f64;
            self.partners.add(own.process, (interval.category, kind, caused_by), times, counted as u64);
        }
        if seen > 0 {
            let thread = own.number;
            self.links.observer.wait(&Wait { kind, rank, thread, caused_by, start_ns, end_ns, ns: seen as u64 });
        }
        let delay = Delay { interval: self.index, until, partner: partner.thread, ns, counted, ..Delay::default() };
        self.blame(interval.thread, partner, begun, delay);
        self.threads[interval.thread as usize].history.meet(partner.thread, until);
        self.threads[partner.thread as usize].history.meet(interval.thread, until);
    }

    /// Spills a wait with what the partner did, beyond the waiter, since the two last met.
    fn blame(&mut self, thread: u32, partner: Partner, begun: i64, mut delay: Delay) {
        let timelines = &self.context.timelines;
        let [own, late] = [thread, partner.thread].map(|thread| &self.threads[thread as usize]);
        let [own_start, late_start] = [thread, partner.thread].map(|thread| timelines.process_of(thread).span().0);
        let since = own.history.last_met(&late.history, partner.thread).unwrap_or(own_start.min(late_start)).min(begun);

        let (excess, touched) = (&mut self.excess, &mut self.touched);
        let mut add = |category: u32, ns: i64| {
            let place_id = timelines.meaning(category).place_id;
            let sum = &mut excess[place_id as usize];
            if sum.ns == 0 {
                touched.push(place_id);
            }
            (sum.ns, sum.category) = (sum.ns + ns, category);
        };
        delay.passed = late.history.between(since, delay.until, &mut add);
        // A process's category for the unknown has its own index.
        let mut fallback = timelines.thread(partner.thread).process;
        if let Some(site) = partner.site.filter(|_| late.now < delay.until) {
            let doing = Doing::In(Section::between(late.within, late.after, Some(SiteId(site))));
            fallback = timelines.process_of(partner.thread).categories.get(&doing).copied().unwrap_or(fallback);
            add(fallback, delay.until - late.now.max(since));
        }
        let own_waiting = own.history.between(since, begun, |category, ns| {
            let sum = &mut excess[timelines.meaning(category).place_id as usize];
            if sum.ns > 0 {
                (sum.ns, sum.own_ns) = ((sum.ns - ns).max(0), sum.own_ns + ns);
            }
        });

        let waiting = (delay.passed[1] - delay.passed[0] - (own_waiting[1] - own_waiting[0])).max(0);
        let shares = touched.drain(..).map(|place_id| std::mem::take(&mut excess[place_id as usize]));
        let (mut all, mut work, mut same_work) = (waiting, 0, 0);
        for Excess { ns, own_ns, category } in shares.filter(|share| share.ns > 0) {
            delay.share(category, ns, &mut self.delays);
            let computing = if timelines.meaning(category).activity == Activity::Compute { ns } else { 0 };
            (all, work) = (all + ns, work + computing);
            same_work += if own_ns > (ns + own_ns) / SAME_WORK_RATIO { computing } else { 0 };
        }
        if waiting > 0 {
            delay.share(WAITING, waiting, &mut self.delays);
        }
        let each = delay.counted as f64 / all.max(1) as f64;
        self.for_work += each * work as f64;
        self.for_same_work += each * same_work as f64;
        if delay.shares == 0 {
            delay.share(fallback, 1, &mut self.delays);
        }
        self.delays.push(delay);
    }
}
