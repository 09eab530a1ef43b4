//! Works out one thread's part of the time account.
//!
//! Calls give exact times. The rest is first split into time on a core, asleep, and waiting for a core. The records of
//! context switches do that exactly, but for the wait after a wake-up, which only the scheduler's sums have. Where
//! there are no such records, those sums do it all. Samples then share the time on a core out by state and stack, and
//! looks at the sleeping thread do the same for its sleep.

use std::ops::Range;

use ranktrace_model::account::{Sampled, ThreadState};
use ranktrace_model::{SiteId, StackId};
use rustc_hash::FxHashMap;

use super::intervals::Intervals;

const RECENT: usize = 16;

/// The scheduler's sums for a thread at one moment.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub ns: i64,
    pub cpu_ns: i64,
    /// The time in the run queue.
    pub queued_ns: i64,
    /// Whether it is known never to have slept. All its time off a core was then spent waiting for one, including a
    /// wait that is still going on, which the sum lacks.
    pub never_slept: bool,
}

/// A stack, with that of its [function](super::code::Location::function).
pub type Where = (Sampled, StackId);

/// What samples have shown of one kind of time.
#[derive(Default)]
struct Weights {
    current: FxHashMap<Where, u64>,
    /// Those of the last interval that had any. They stand in for an interval without samples.
    earlier: FxHashMap<Where, u64>,
}

impl Weights {
    /// Shares `ns` out among the samples. If there have never been any, it all goes `otherwise`.
    fn share(&mut self, ns: u64, otherwise: Sampled, mut add: impl FnMut(Where, u64)) {
        if !self.current.is_empty() {
            self.earlier = std::mem::take(&mut self.current);
        }
        let (mut left, mut weights) = (ns, self.earlier.values().sum());
        for (&place, &weight) in &self.earlier {
            let part = share(left, weight, weights);
            (left, weights) = (left - part, weights - weight);
            add(place, part);
        }
        add((otherwise, StackId::default()), left);
    }
}

pub fn nowhere(state: ThreadState) -> Where {
    (Sampled::nowhere(state), StackId::default())
}

/// `amount` times `part` divided by `whole`, or 0 if `whole` is.
fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part.min(whole))).checked_div(whole.into()).unwrap_or(0) as u64
}

/// Time in or outside calls, and what the records of context switches say of it.
#[derive(Clone, Copy, Default)]
struct Time {
    ns: u64,
    asleep_ns: u64,
    preempted_ns: u64,
    sleeps: u64,
}

#[derive(Default)]
struct CallSum {
    time: Time,
    /// The samples in its runs of failed polls, and those of them that fell between two polls.
    samples: u64,
    between: u64,
}

/// All times are the monotonic clock's.
#[derive(Default)]
pub struct ThreadAccount {
    thread: u32,
    /// The start of the thread's part of the current interval. `None` before it has begun, and after it has ended.
    from: Option<i64>,
    /// The time up to `split` has been split by state, and that up to `until` has been counted.
    split: i64,
    until: i64,
    /// The interval's end.
    border: i64,
    /// When the thread began to set up the recording, if it did. Its account starts there, and not with its first slot.
    pub began: i64,
    /// How long it waited for its first core. Its account starts with that wait.
    first_wait_ns: i64,
    /// Its waits for a core outside calls before its first records, and whether it has had any records.
    early_wait_ns: u64,
    has_had_records: bool,
    /// The thread's end, or the latest time.
    end: i64,
    /// From this time on there is a record of every context switch.
    recorded_from: i64,
    /// The scheduler's sums at `split`, and its latest.
    before: Reading,
    latest: Reading,
    /// The first reading after the next stop, if there has been a later one. It tells best what came before the stop.
    at_stop: Option<Reading>,
    /// By how much the records' preemptions are ahead of the scheduler's sum, which has each only once it is over.
    preemptions_ahead_ns: u64,

    // What has been counted since `split`.
    calls: FxHashMap<SiteId, CallSum>,
    /// More time in calls, direct-mapped by site.
    recent: [(SiteId, u64); RECENT],
    outside: Time,
    /// The part of `outside` that lies in parallel regions, less its time off the core.
    parallel_ns: u64,
    /// The latest time off the core, and whether the thread was preempted.
    off: (Range<i64>, bool),
    /// How long looks have found the thread asleep outside calls, and inside them.
    found_asleep_ns: [u64; 2],
    /// Its sleep outside and inside calls, the last time that it was seen to sleep. Later sleep without records is
    /// shared out in this ratio. It comes from looks only until there are records, since a look may miss that a brief
    /// sleep lies in a call.
    seen_asleep_ns: Option<[u64; 2]>,
    has_recorded_sleep: bool,

    // What the interval has so far, outside calls. Its time on a core is outside parallel regions, or inside.
    on_core_ns: [u64; 2],
    asleep_ns: u64,
    held_up_ns: u64,
    samples: [Weights; 2],
    looks: Weights,
    /// Whether the thread slept outside calls for a noticeable part of the last interval. `None` in its first.
    has_slept: Option<bool>,
    pub name: Option<String>,
    /// Whether it is in a parallel region, and how long it has been preempted in those outside calls.
    pub is_parallel: bool,
    pub preempted_ns: i64,
    /// Whether recording was switched off at the sample or look that is added next.
    pub is_off: bool,
}

impl ThreadAccount {
    /// The reading has the sums from `before` the thread was recorded.
    pub fn new(thread: u32, before: Reading, first_wait_ns: i64) -> Self {
        let never = i64::MAX;
        Self {
            thread,
            border: i64::MIN,
            began: never,
            first_wait_ns,
            end: never,
            recorded_from: never,
            before,
            latest: Reading { queued_ns: before.queued_ns + first_wait_ns, ..before },
            ..Self::default()
        }
    }

    /// Up to where the thread's parts of intervals are complete. `None` if it holds no interval back.
    pub fn accounted(&self) -> Option<i64> {
        self.from
    }

    /// The next time at which the account needs a [reading](Self::take_reading), and must be told of every call.
    pub fn next_stop(&self) -> i64 {
        if self.is_recorded() { self.border } else { self.border.min(self.recorded_from) }
    }

    /// Must be called after the intervals have been cut.
    pub fn find_border(&mut self, intervals: &mut Intervals) {
        self.border = self.from.map_or(self.border, |from| intervals.border_after(from));
    }

    pub fn take_reading(&mut self, new: Reading) {
        let Reading { cpu_ns, queued_ns, .. } = self.latest;
        self.at_stop = self.at_stop.or(Some(self.latest).filter(|it| self.from.is_some() && it.ns >= self.next_stop()));
        self.latest = Reading { cpu_ns: new.cpu_ns.max(cpu_ns), queued_ns: new.queued_ns.max(queued_ns), ..new };
    }

    pub fn cpu_ns(&self) -> i64 {
        self.latest.cpu_ns
    }

    /// The records of context switches are complete from this time on, and before it are not.
    pub fn set_recorded_from(&mut self, ns: i64) {
        self.recorded_from = ns;
    }

    /// The waits for a core that came before any record, as far as they have not been taken yet.
    pub fn take_early_wait_ns(&mut self) -> u64 {
        std::mem::take(&mut self.early_wait_ns)
    }

    /// Whether there are records of context switches for all the time that has yet to be split by state.
    pub fn is_recorded(&self) -> bool {
        self.recorded_from <= self.split
    }

    /// Whether looks at the thread would tell something: it sleeps outside calls, or nothing else says if it does.
    pub fn needs_looks(&self) -> bool {
        self.has_slept.unwrap_or(self.recorded_from == i64::MAX) || self.outside.asleep_ns >= 1_000_000
    }

    /// The thread has been in the `call`, or else outside all calls, up to `until`.
    #[inline(always)]
    pub fn advance(&mut self, until: i64, call: Option<SiteId>, intervals: &mut Intervals) {
        if until >= self.next_stop() {
            self.pass_stops(until.min(self.end), call, intervals);
        }
        self.count(until.min(self.end), call);
    }

    #[cold]
    fn pass_stops(&mut self, until: i64, call: Option<SiteId>, intervals: &mut Intervals) {
        if self.border == i64::MIN {
            let set_up = until.min(self.began).max(intervals.start());
            let start = (set_up - self.first_wait_ns).max(intervals.start());
            self.held_up_ns += (until - set_up).max(0) as u64;
            (self.from, self.split, self.until, self.before.ns) = (Some(start), start, start, start);
            self.find_border(intervals);
        }
        while self.from.is_some() && self.next_stop() <= until {
            let stop = self.next_stop();
            self.count(stop, call);
            self.split_by_state(stop, intervals);
            if stop == self.border {
                self.close(intervals);
            }
        }
    }

    #[inline(always)]
    fn count(&mut self, until: i64, call: Option<SiteId>) {
        let (since, (off, is_preempted)) = (self.until, &self.off);
        if let Some(site) = call.filter(|_| until > since && off.end <= since) {
            self.add_calls(site, (until - since) as u64);
        } else if until > since {
            let (ns, off_ns) = ((until - since) as u64, (off.end.min(until) - off.start.max(since)).max(0) as u64);
            let time = call.map_or(&mut self.outside, |site| &mut self.calls.entry(site).or_default().time);
            time.ns += ns;
            *if *is_preempted { &mut time.preempted_ns } else { &mut time.asleep_ns } += off_ns;
            if call.is_none() && self.is_parallel {
                self.parallel_ns += ns - off_ns;
                self.preempted_ns += if *is_preempted { off_ns as i64 } else { 0 };
            }
        }
        self.until = since.max(until);
    }

    /// Counts calls that the account was not told of one by one.
    #[inline(always)]
    pub fn add_calls(&mut self, site: SiteId, ns: u64) {
        let (known, sum) = &mut self.recent[site.0 as usize % RECENT];
        if *known != site {
            ranktrace_model::rarely();
            self.calls.entry(std::mem::replace(known, site)).or_default().time.ns += std::mem::take(sum);
        }
        *sum += ns;
    }

    /// Whether the thread's last time off its core lasts beyond what has been counted.
    #[inline(always)]
    pub fn is_off_core(&self) -> bool {
        self.off.0.end > self.until
    }

    /// The thread has been on its core up to `until`, which is no later than the next stop. Its calls have been
    /// [added](Self::add_calls), and `parallel_ns` of the rest lies in parallel regions.
    #[inline(always)]
    pub fn skip_to(&mut self, until: i64, parallel_ns: u64) {
        (self.until, self.parallel_ns) = (self.until.max(until), self.parallel_ns + parallel_ns);
    }

    /// The thread, which is in the `call`, is off its core from now on. If this `starts` a sleep, a wake-up will
    /// follow.
    pub fn leave_core(&mut self, span: Range<i64>, is_preempted: bool, starts: bool, call: Option<SiteId>) {
        self.off = (span, is_preempted);
        let time = call.map_or(&mut self.outside, |site| &mut self.calls.entry(site).or_default().time);
        time.sleeps += u64::from(starts && !is_preempted);
    }

    /// Some of the thread's sleep outside calls was a wait for the flusher.
    pub fn hold_up(&mut self, ns: u64) {
        self.held_up_ns += ns;
    }

    pub fn add_sample(&mut self, mut place: Where, weight: u64) {
        place.0.is_off = self.is_off;
        *self.samples[usize::from(place.0.is_parallel)].current.entry(place).or_default() += weight;
    }

    /// Counts a sample in a run of failed polls. One that `is_between` two polls must be [added](Self::add_sample) too.
    pub fn add_poll_sample(&mut self, site: SiteId, is_between: bool) {
        let sum = self.calls.entry(site).or_default();
        (sum.samples, sum.between) = (sum.samples + 1, sum.between + u64::from(is_between));
    }

    /// A look that stands for `ns` has found the thread asleep in this place, or else in a call.
    pub fn add_look(&mut self, place: Option<Where>, ns: u64) {
        self.found_asleep_ns[usize::from(place.is_none())] += ns;
        // The records give the waits for the flusher exactly, so those must not stand in for other sleep.
        let place = place.filter(|(sampled, _)| sampled.state != ThreadState::Tracer || self.recorded_from == i64::MAX);
        if let Some((sampled, function)) = place {
            *self.looks.current.entry((Sampled { is_off: self.is_off, ..sampled }, function)).or_default() += ns;
        }
    }

    /// The time on a core and in the run queue from `split` to `until`, as far as the readings tell.
    fn take_scheduled(&mut self, until: i64) -> [u64; 2] {
        let (before, latest) = (self.before, self.at_stop.take().filter(|it| it.ns >= until).unwrap_or(self.latest));
        let [passed, whole] = [until, latest.ns.max(until)].map(|ns| ns.abs_diff(before.ns));
        let [cpu_ns, queued_ns] = [latest.cpu_ns - before.cpu_ns, latest.queued_ns - before.queued_ns];
        let [cpu_ns, queued_ns] = [cpu_ns, queued_ns].map(|ns| share(ns as u64, passed, whole));
        self.before = Reading {
            ns: until,
            cpu_ns: before.cpu_ns + cpu_ns as i64,
            queued_ns: before.queued_ns + queued_ns as i64,
            ..before
        };
        let off_core_ns = passed.saturating_sub(cpu_ns);
        [passed - off_core_ns, if latest.never_slept { off_core_ns } else { queued_ns.min(off_core_ns) }]
    }

    fn split_by_state(&mut self, until: i64, intervals: &mut Intervals) {
        for (site, ns) in self.recent.iter_mut().filter(|(_, ns)| *ns != 0) {
            self.calls.entry(*site).or_default().time.ns += std::mem::take(ns);
        }
        let (since, [cpu_ns, queued_ns]) = (self.split, self.take_scheduled(until));
        let (life_ns, mut outside, mut inside) =
            (until.abs_diff(since), std::mem::take(&mut self.outside), Time::default());
        for CallSum { time, samples, between } in self.calls.values_mut() {
            // What a thread does between its polls is no part of them.
            let [ns, preempted_ns] =
                [time.ns - time.asleep_ns, time.preempted_ns].map(|ns| share(ns, *between, *samples));
            (time.ns, time.preempted_ns, outside.preempted_ns) =
                (time.ns - ns, time.preempted_ns - preempted_ns, outside.preempted_ns + preempted_ns);
            (inside.ns, inside.sleeps) = (inside.ns + time.ns, inside.sleeps + time.sleeps);
            (inside.asleep_ns, inside.preempted_ns) =
                (inside.asleep_ns + time.asleep_ns, inside.preempted_ns + time.preempted_ns);
        }
        outside.ns = life_ns.saturating_sub(inside.ns);
        let found_asleep_ns = std::mem::take(&mut self.found_asleep_ns);
        let is_recorded = self.is_recorded();
        let recorded_asleep_ns = [outside.asleep_ns, inside.asleep_ns];
        self.has_had_records |= is_recorded;
        self.has_recorded_sleep |= recorded_asleep_ns != [0; 2];
        let seen_ns = if self.has_recorded_sleep { recorded_asleep_ns } else { found_asleep_ns };
        self.seen_asleep_ns = Some(seen_ns).filter(|ns| *ns != [0; 2]).or(self.seen_asleep_ns);
        let [asleep_ns, no_core_ns] = if is_recorded {
            let preempted_ns = self.preemptions_ahead_ns + outside.preempted_ns + inside.preempted_ns;
            self.preemptions_ahead_ns = preempted_ns.saturating_sub(queued_ns);
            let woken_ns =
                share(queued_ns.saturating_sub(preempted_ns), outside.sleeps, outside.sleeps + inside.sleeps);
            let woken_ns = woken_ns.min(outside.asleep_ns);
            [outside.asleep_ns - woken_ns, outside.preempted_ns + woken_ns]
        } else {
            let all_ns = life_ns - cpu_ns - queued_ns;
            let [out, within] = self.seen_asleep_ns.unwrap_or([outside.ns, inside.ns]);
            let asleep_ns = share(all_ns, out, out + within).max(all_ns.saturating_sub(inside.ns)).min(outside.ns);
            [asleep_ns, share(outside.ns - asleep_ns, queued_ns, cpu_ns + queued_ns)]
        };
        let asleep_ns = asleep_ns.min(outside.ns);
        let no_core_ns = no_core_ns.min(outside.ns - asleep_ns);
        let on_core_ns = outside.ns - asleep_ns - no_core_ns;
        self.early_wait_ns += if self.has_had_records { 0 } else { no_core_ns };
        let running_ns =
            outside.ns.saturating_sub(if is_recorded { outside.asleep_ns + outside.preempted_ns } else { 0 });
        let parallel_ns = share(on_core_ns, std::mem::take(&mut self.parallel_ns), running_ns);
        self.on_core_ns = [self.on_core_ns[0] + on_core_ns - parallel_ns, self.on_core_ns[1] + parallel_ns];
        (self.split, self.asleep_ns) = (until, self.asleep_ns + asleep_ns);

        // The records count the work of switching as time off the core. That adds up where a call yields all the time.
        let recorded_ns = on_core_ns + inside.ns.saturating_sub(inside.asleep_ns + inside.preempted_ns);
        let switching_ns = cpu_ns.saturating_sub(recorded_ns).min(inside.preempted_ns);
        let part = intervals.part(since, self.thread);
        if no_core_ns != 0 {
            *part.stacks.entry(nowhere(ThreadState::NoCore)).or_default() += no_core_ns;
        }
        for (site, CallSum { time, .. }) in self.calls.drain().filter(|(_, sum)| sum.time.ns != 0) {
            let running_ns = match is_recorded {
                true => {
                    time.ns.saturating_sub(time.asleep_ns + time.preempted_ns)
                        + share(switching_ns, time.preempted_ns, inside.preempted_ns)
                }
                false => share(time.ns, cpu_ns.saturating_sub(on_core_ns), inside.ns),
            };
            let [ns, on_core_ns] = part.calls.entry(site).or_default();
            (*ns, *on_core_ns) = (*ns + time.ns, *on_core_ns + running_ns);
        }
    }

    /// Ends the thread's part of the interval at `split`.
    fn close(&mut self, intervals: &mut Intervals) {
        let Some(from) = self.from.replace(self.split) else { return };
        let part = intervals.part(from, self.thread);
        part.name = self.name.take().or(part.name.take());
        let mut add = |place, ns| {
            if ns != 0 {
                *part.stacks.entry(place).or_default() += ns;
            }
        };
        let (asleep_ns, held_up_ns) = (std::mem::take(&mut self.asleep_ns), std::mem::take(&mut self.held_up_ns));
        add(nowhere(ThreadState::Tracer), held_up_ns.min(asleep_ns));
        // A wait that is still going on has been counted whole at its start.
        self.held_up_ns = if self.is_off_core() { held_up_ns.saturating_sub(asleep_ns) } else { 0 };
        let asleep_ns = asleep_ns.saturating_sub(held_up_ns);
        for (at, ns) in std::mem::take(&mut self.on_core_ns).into_iter().enumerate() {
            let otherwise = Sampled { is_parallel: at == 1, ..Sampled::nowhere(ThreadState::Computing) };
            self.samples[at].share(ns, otherwise, &mut add);
        }
        self.looks.share(asleep_ns, Sampled::nowhere(ThreadState::Unknown), &mut add);
        self.has_slept = Some(100 * asleep_ns > self.split.abs_diff(from));
        self.find_border(intervals);
    }

    /// The thread has ended at this time. Its account stays open for a last reading.
    pub fn end_at(&mut self, ns: i64) {
        self.end = ns.max(self.until);
    }

    /// Closes the account, at the time that it has been advanced to.
    pub fn finish(&mut self, intervals: &mut Intervals) {
        if self.from.is_some_and(|from| from < self.until) {
            (self.latest.ns, self.at_stop) = (self.until, None);
            self.split_by_state(self.until, intervals);
            self.close(intervals);
        }
        (self.from, self.border, self.recorded_from) = (None, i64::MAX, i64::MAX);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ranktrace_model::Stacks;
    use ranktrace_model::account::Interval;

    use super::*;
    use ThreadState::*;

    const MS: i64 = 1_000_000;
    const SITE: Option<SiteId> = Some(SiteId(3));

    fn start(recorded_from: i64) -> (ThreadAccount, Intervals) {
        let (mut account, mut intervals) =
            (ThreadAccount::new(0, Reading { cpu_ns: 5000 * MS, ..Reading::default() }, 0), Intervals::new(0, 0));
        account.advance(0, None, &mut intervals);
        account.set_recorded_from(recorded_from);
        (account, intervals)
    }

    fn read(account: &mut ThreadAccount, [ns, cpu_ms, queued_ms]: [i64; 3]) {
        account.take_reading(Reading {
            ns: ns * MS,
            cpu_ns: (5000 + cpu_ms) * MS,
            queued_ns: queued_ms * MS,
            never_slept: false,
        });
    }

    /// The milliseconds in each state, with those of calls as `Mpi`.
    fn states((mut account, mut intervals): (ThreadAccount, Intervals)) -> Vec<(ThreadState, i64)> {
        account.finish(&mut intervals);
        let (mut sums, stacks) = (BTreeMap::new(), Stacks::default());
        for thread in std::iter::from_fn(|| intervals.pop(8 * Interval::SHORTEST_NS, &stacks)).flat_map(|it| it.threads)
        {
            let calls = thread.calls.iter().map(|call| (Mpi, call.ns));
            for (state, ns) in calls.chain(thread.stacks.iter().map(|row| (row.sampled.state, row.ns))) {
                *sums.entry(state).or_insert(0) += ns as i64;
            }
        }
        sums.into_iter().map(|(state, ns)| (state, (ns + MS / 2) / MS)).collect()
    }

    #[test]
    fn the_wait_for_a_core_after_a_wake_up_is_no_sleep() {
        let (mut account, mut intervals) = start(0);
        account.advance(10 * MS, None, &mut intervals);
        account.leave_core(10 * MS..60 * MS, false, true, None);
        account.add_look(Some(nowhere(Idle)), 1);
        account.advance(70 * MS, None, &mut intervals);
        account.leave_core(70 * MS..75 * MS, true, true, None);
        account.advance(100 * MS, None, &mut intervals);
        read(&mut account, [100, 45, 13]);
        assert_eq!(states((account, intervals)), [(Computing, 45), (Idle, 42), (NoCore, 13)]);
    }

    #[test]
    fn the_time_before_the_records_is_told_by_the_reading_at_their_start() {
        let (mut account, mut intervals) = start(10 * MS);
        read(&mut account, [10, 10, 0]);
        read(&mut account, [50, 10, 40]);
        account.advance(10 * MS, None, &mut intervals);
        account.leave_core(10 * MS..50 * MS, true, true, None);
        account.advance(50 * MS, None, &mut intervals);
        assert_eq!(states((account, intervals)), [(Computing, 10), (NoCore, 40)]);
    }

    #[test]
    fn a_thread_begins_with_its_wait_for_a_first_core() {
        let (mut account, mut intervals) = (ThreadAccount::new(0, Reading::default(), 4 * MS), Intervals::new(0, 0));
        account.advance(10 * MS, None, &mut intervals);
        account.advance(15 * MS, None, &mut intervals);
        account.take_reading(Reading { cpu_ns: 3 * MS, ..Reading::default() });
        assert_eq!(states((account, intervals)), [(Computing, 3), (NoCore, 4), (Unknown, 2)]);
    }

    #[test]
    fn a_wait_for_a_core_that_is_still_going_on_is_no_sleep() {
        let (mut account, mut intervals) = start(10 * MS);
        account.take_reading(Reading { ns: 10 * MS, cpu_ns: 5004 * MS, queued_ns: 0, never_slept: true });
        account.advance(10 * MS, None, &mut intervals);
        assert_eq!(states((account, intervals)), [(Computing, 4), (NoCore, 6)]);
    }

    #[test]
    fn time_off_the_core_in_a_call_stays_with_the_call_across_borders() {
        let (mut account, mut intervals) = start(0);
        account.advance(100 * MS, None, &mut intervals);
        account.leave_core(100 * MS..500 * MS, false, true, SITE);
        account.advance(500 * MS, SITE, &mut intervals);
        account.advance(520 * MS, None, &mut intervals);
        assert_eq!(states((account, intervals)), [(Computing, 120), (Mpi, 400)]);
    }

    #[test]
    fn without_records_the_schedulers_sums_and_the_looks_give_the_states() {
        let (mut account, mut intervals) = start(i64::MAX);
        account.advance(60 * MS, None, &mut intervals);
        account.advance(100 * MS, SITE, &mut intervals);
        account.add_look(Some(nowhere(Lock)), 20);
        account.add_look(None, 40);
        read(&mut account, [100, 30, 10]);
        assert_eq!(states((account, intervals)), [(Computing, 30), (Mpi, 40), (Lock, 20), (NoCore, 10)]);
    }

    #[test]
    fn sleep_that_no_look_has_found_is_unknown() {
        let (mut account, mut intervals) = start(0);
        account.leave_core(0..30 * MS, false, true, None);
        account.hold_up(10 * MS as u64);
        account.advance(50 * MS, None, &mut intervals);
        assert_eq!(states((account, intervals)), [(Computing, 20), (Tracer, 10), (Unknown, 20)]);
    }

    #[test]
    fn the_time_in_which_a_thread_sets_up_the_recording_is_the_tracers() {
        let (mut account, mut intervals) = (ThreadAccount::new(0, Reading::default(), 0), Intervals::new(0, 0));
        account.began = 0;
        account.advance(40 * MS, None, &mut intervals);
        account.advance(100 * MS, None, &mut intervals);
        account.take_reading(Reading { ns: 100 * MS, cpu_ns: 60 * MS, ..Reading::default() });
        assert_eq!(states((account, intervals)), [(Computing, 60), (Tracer, 40)]);
    }

    #[test]
    fn work_between_polls_is_computing() {
        let (mut account, mut intervals) = start(0);
        [true, true, true, false].into_iter().for_each(|is_between| account.add_poll_sample(SiteId(3), is_between));
        account.advance(100 * MS, SITE, &mut intervals);
        assert_eq!(states((account, intervals)), [(Computing, 75), (Mpi, 25)]);
    }
}
