//! Goes through the stretches in order. It finds each call's wait, says what the late partner did beyond the waiter,
//! and replays the run on an instant network.

use std::io;

use ranktrace_model::SiteId;
use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::Region;
use ranktrace_trace::matching::WaitKind;
use rustc_hash::FxHashMap;

use super::backward::Delay;
use super::concurrency::Concurrency;
use super::history::{History, WAITING};
use super::legend::Activity;
use super::links::{Link, Links};
use super::partners::Partners;
use super::spill::Spill;
use super::stretches::{Doing, Stretch, mark};
use super::window::Window;
use super::{Context, Wait};

/// A join waits for a thread's work only if it lasts for this share of the thread's life. A shorter one is the end of a
/// helper that was told to stop, and at most this much is lost by keeping the critical path on the joiner. A thread that
/// ends in sleep may be slow to notice that it should stop, so it needs the larger share.
const AWAITED_SHARE: f64 = 0.05;
const AWAITED_SHARE_IF_ASLEEP: f64 = 0.5;

/// What a call that has not yet returned depends on.
#[derive(Clone, Copy, Default)]
struct Pending {
    /// When the last of it happens in the replay.
    replayed: i64,
    /// The last of it in the real run.
    latest: Option<Partner>,
    meeting: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Partner {
    entered: i64,
    kind: std::cmp::Reverse<WaitKind>,
    lane: u32,
    /// Of its call, if it is overdue as in [`Link`].
    site: Option<u32>,
}

/// One thread so far. Its sums, `reading` and `replayed` are on the window's clock.
#[derive(Default)]
pub(super) struct Runner {
    pub history: History,
    /// Outside MPI.
    pub useful: i64,
    /// The parts of `useful` that were in pthread calls, and waiting for the trace to be written.
    pub idle: i64,
    pub stalled: i64,
    /// The time in which its process stood still: within `useful`, and in MPI.
    pub suspended: [i64; 2],
    /// In MPI calls, and between polls that leave no room for work.
    pub in_calls: i64,
    pub waiting: i64,
    pub replayed: i64,
    /// Its work kept another thread waiting in a join.
    pub is_awaited: bool,
    /// Its last stretch was mostly sleep outside any call.
    ended_asleep: bool,
    reading: i64,
    now: i64,
    call: u64,
    in_mpi: bool,
    /// As of the end of its last stretch.
    after: Option<SiteId>,
    within: Option<LabelId>,
    /// Since when it has made no call but failed polls, and the reading then.
    polling: Option<(i64, i64)>,
}

/// One process so far, on the window's clock.
#[derive(Clone, Default)]
pub(super) struct Team {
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

/// One spot so far, on the window's clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Stay {
    pub ns: i64,
    pub waited: i64,
    /// Without MPI: the part in which all other threads were in pthread calls.
    pub alone: i64,
    /// The length of its longest stretch, and when that began on the run's clock.
    pub longest: (i64, i64),
}

pub(super) struct Forward<'a> {
    context: &'a Context<'a>,
    pub window: Window,
    pub runners: Vec<Runner>,
    pub teams: Vec<Team>,
    pub stays: Vec<Stay>,
    pub partners: Partners,
    pub concurrency: Concurrency,
    /// The waits that the clocks' errors could have made, on the window's clock.
    pub doubtful: i64,
    /// Each is the shares of its causes and then a [`Delay`].
    pub delays: Spill,
    /// By call. Under a collective's last entry, until it comes, also the entries gathered to it.
    pending: FxHashMap<u64, Pending>,
    gathered: FxHashMap<u64, i64>,
    calls: u64,
    /// The index of the stretch in hand.
    index: u64,
    /// By code: the partner's time less the waiter's, and the partner's spot. All zeros between waits.
    excess: Vec<(i64, u32)>,
    touched: Vec<u32>,
}

impl<'a> Forward<'a> {
    pub fn run(context: &'a Context<'a>, links: &mut Links) -> io::Result<Self> {
        let Context { stretches, legend, inputs, focus } = *context;
        let mut teams = vec![Team::default(); stretches.processes.len()];
        stretches.lanes.iter().for_each(|lane| teams[lane.process as usize].mpi_threads += u32::from(lane.uses_mpi));
        let endings = inputs.iter().map(|input| input.ended_normally);
        let mut forward = Self {
            context,
            window: Window::new(stretches.processes.iter().zip(endings), focus),
            runners: stretches.lanes.iter().map(|_| Runner::default()).collect(),
            stays: vec![Stay::default(); stretches.spots.len()],
            partners: Partners::new(teams.len()),
            concurrency: Concurrency::new(stretches.lanes.len()),
            teams,
            doubtful: 0,
            delays: Spill::new(),
            pending: FxHashMap::default(),
            gathered: FxHashMap::default(),
            calls: 0,
            index: 0,
            excess: vec![(0, 0); legend.places.len()],
            touched: Vec::new(),
        };
        links.rows.close();
        stretches.spill.forward(|stretch| forward.take(stretch, links))?;
        Ok(forward)
    }

    #[inline]
    fn take(&mut self, stretch: Stretch, links: &mut Links) -> io::Result<()> {
        let lane = &self.context.stretches.lanes[stretch.lane as usize];
        let (process, uses_mpi) = (lane.process as usize, lane.uses_mpi);
        let activity = self.context.legend.activities[stretch.spot as usize];
        let length = self.advance(&stretch, process);
        self.account(&stretch, process, uses_mpi, activity, length);

        let runner = &mut self.runners[stretch.lane as usize];
        if !self.context.stretches.processes[process].life.is_rank {
            let alone = self.concurrency.take(&stretch, runner.reading).min(length);
            self.stays[stretch.spot as usize].alone += alone;
        }
        match self.context.stretches.spots[stretch.spot as usize].doing {
            Doing::In(Region::Call(site)) | Doing::Polls { site, .. } => runner.after = Some(site),
            Doing::In(Region::Between(after, _)) => (runner.within, runner.after) = (None, after),
            Doing::In(Region::Within(label, after, _)) => (runner.within, runner.after) = (Some(label), after),
            _ => {}
        }
        if let Some(pending) = Some(std::mem::take(&mut runner.call)).filter(|&call| call != 0) {
            let polled = self.follow_polls(&stretch, activity, length);
            match self.pending.remove(&pending) {
                Some(Pending { latest: Some(partner), .. }) if !partner.kind.0.is_wait_state() => {
                    self.lead_path(&stretch, partner, activity)
                }
                Some(pending) => self.complete(&stretch, pending, polled, length, links),
                None => {}
            }
        } else if activity == Activity::Unknown {
            runner.polling = None;
        }

        let (runner, team) = (&mut self.runners[stretch.lane as usize], &mut self.teams[process]);
        if uses_mpi {
            team.front = (team.front.0.max(runner.reading), team.front.1.max(runner.replayed));
        }
        if stretch.has(mark::LAST) {
            runner.ended_asleep = self.context.legend.is_sleep[stretch.spot as usize];
            runner.history.sum(0);
        }
        if stretch.has(mark::PAUSES | mark::RESUMES) && !self.context.stretches.processes[process].absent {
            self.window.mark(&stretch);
        }
        if stretch.has(mark::ENTERS) {
            self.enter(&stretch, process, links)?;
        }
        self.index += 1;
        Ok(())
    }

    /// Moves the lane to the stretch's end, and returns how much of the stretch counts.
    #[inline]
    fn advance(&mut self, stretch: &Stretch, process: usize) -> i64 {
        let (runner, team) = (&mut self.runners[stretch.lane as usize], &mut self.teams[process]);
        let (start, end) = self.context.stretches.processes[process].span();
        let reading = self.window.reading(stretch.end.min(end)).max(runner.reading);
        let length = (reading - runner.reading).min(stretch.end.min(end) - stretch.start.max(start)).max(0);
        if stretch.end <= start {
            runner.replayed = reading;
        } else if stretch.has(mark::FIRST) {
            runner.replayed = (reading - (team.front.0 - team.front.1)).max(0);
        }
        (runner.reading, runner.now) = (reading, stretch.end);
        if length > 0 {
            team.span = team.span.max(reading - *team.first_reading.get_or_insert(reading - length));
        }
        if std::mem::take(&mut runner.in_mpi) {
            team.inside -= 1;
            if team.inside == 0 {
                team.in_mpi += (reading - team.inside_since.max(team.first_reading.unwrap_or(reading))).max(0);
            }
        }
        length
    }

    #[inline]
    fn account(&mut self, stretch: &Stretch, process: usize, uses_mpi: bool, activity: Activity, length: i64) {
        let &Stretch { start, end, spot, .. } = stretch;
        let (runner, stay) = (&mut self.runners[stretch.lane as usize], &mut self.stays[spot as usize]);
        if length > stay.longest.0 {
            stay.longest = (length, self.context.focus.clamp(start));
        }
        let (mut own, mut whole) = (length, end - start);
        let useful = match activity {
            Activity::Mpi | Activity::Spinning | Activity::Init | Activity::Finalize | Activity::Unknown => 0,
            Activity::Polls { inside, between } => {
                [own, whole] = [own, whole].map(|ns| (ns as f64 * inside) as i64);
                runner.history.add(start, end, end - start - whole, between);
                length - own
            }
            Activity::Compute => length,
            Activity::Stalled => {
                runner.stalled += length;
                length
            }
            Activity::Join | Activity::Pthread => {
                runner.idle += length;
                length
            }
        };
        // A suspension lengthens whatever it interrupts, and is neither work nor that call's cost.
        let suspended = self.context.stretches.processes[process].suspended(start, end, self.context.focus).min(length);
        let outside = suspended.min(useful);
        runner.suspended = [runner.suspended[0] + outside, runner.suspended[1] + suspended - outside];
        stay.ns += (own - suspended).max(0);
        runner.useful += useful;
        runner.in_calls += if matches!(activity, Activity::Mpi | Activity::Spinning) { length } else { 0 };
        let team = &self.teams[process];
        runner.replayed = match activity {
            // Whichever thread it waited for has come at least so far.
            Activity::Join | Activity::Pthread if team.mpi_threads > 1 => {
                team.front.1.clamp(runner.replayed, runner.replayed + length)
            }
            _ => runner.replayed + useful - outside,
        };
        if uses_mpi {
            runner.history.add(start, end, whole, spot);
        }
    }

    /// Takes the stretch of a call. If it is a poll that succeeded, returns when the failed ones before it began, and
    /// the reading then.
    #[inline]
    fn follow_polls(&mut self, stretch: &Stretch, activity: Activity, length: i64) -> Option<(i64, i64)> {
        let runner = &mut self.runners[stretch.lane as usize];
        if matches!(activity, Activity::Spinning | Activity::Polls { .. }) {
            runner.polling.get_or_insert((stretch.start, runner.reading - length));
            return None;
        }
        let is_poll = || self.context.legend.place(stretch.spot).call.is_some_and(|call| call.is_poll());
        runner.polling.take().filter(|_| is_poll())
    }

    /// Takes a call that depends on another thread in a way that is no wait state. It adds no waiting, but the critical
    /// path goes through it to what held it up.
    fn lead_path(
        &mut self,
        stretch: &Stretch,
        Partner { entered: until, lane: partner, kind, .. }: Partner,
        activity: Activity,
    ) {
        if activity == Activity::Unknown || until <= stretch.start || stretch.end < until {
            return;
        }
        if kind.0 == WaitKind::Join {
            let life = until.saturating_sub(self.context.stretches.lanes[partner as usize].started);
            let joined = &mut self.runners[partner as usize];
            let least = if joined.ended_asleep { AWAITED_SHARE_IF_ASLEEP } else { AWAITED_SHARE };
            if ((until - stretch.start) as f64) < least * life as f64 {
                return;
            }
            joined.is_awaited = true;
        }
        self.delays.push(Delay { stretch: self.index, until, partner, ..Delay::default() });
    }

    #[inline]
    fn enter(&mut self, stretch: &Stretch, process: usize, links: &mut Links) -> io::Result<()> {
        let (runner, team) = (&mut self.runners[stretch.lane as usize], &mut self.teams[process]);
        self.calls += 1;
        (runner.call, runner.in_mpi) = (self.calls, stretch.has(mark::ENTERS_MPI));
        if runner.in_mpi {
            team.inside += 1;
            if team.inside == 1 {
                team.inside_since = runner.reading;
            }
        }
        let own = runner.replayed;
        let all =
            if self.gathered.is_empty() { own } else { self.gathered.remove(&self.calls).unwrap_or(own).max(own) };
        while let Some(link) = links.rows.take(self.calls)? {
            let Link { to, meeting, .. } = link;
            let Some(kind) = link.kind() else {
                let latest = self.gathered.entry(to).or_default();
                *latest = own.max(*latest);
                continue;
            };
            let partner =
                Partner { entered: stretch.end, kind: std::cmp::Reverse(kind), lane: stretch.lane, site: None };
            let pending = self.pending.entry(to).or_default();
            let partner = match link.overdue() {
                None => {
                    pending.replayed = pending.replayed.max(if kind.is_collective() { all } else { own });
                    Some(partner)
                }
                Some((rank, thread, site)) => {
                    let lane = self.context.lane_of(rank, thread);
                    lane.map(|lane| Partner { entered: i64::MAX, lane, site: Some(site), ..partner })
                }
            };
            (pending.latest, pending.meeting) = (pending.latest.max(partner), pending.meeting.max(meeting));
        }
        Ok(())
    }

    /// Takes the stretch of a call that depends on others.
    #[inline]
    fn complete(
        &mut self,
        stretch: &Stretch,
        pending: Pending,
        polled: Option<(i64, i64)>,
        length: i64,
        links: &mut Links,
    ) {
        let Some(partner) = pending.latest else { return };
        let late = &self.runners[partner.lane as usize];
        let (until, reading) = (partner.entered.min(stretch.end), self.runners[stretch.lane as usize].reading);
        // An overdue partner is still computing.
        let overdue = partner.site.map_or(0, |_| late.replayed + (reading - late.reading).max(0));
        let runner = &mut self.runners[stretch.lane as usize];
        runner.replayed = runner.replayed.max(pending.replayed.max(overdue).min(reading));

        let (begun, begun_reading) = polled.unwrap_or((stretch.start, reading - length));
        let is_known = self.context.legend.activities[stretch.spot as usize] != Activity::Unknown;
        if until > begun && is_known {
            let room = reading - begun_reading;
            match self.context.is_certain(stretch.lane, partner.lane, until - begun) {
                true => self.wait(stretch, partner, (begun, until), room, links),
                false => self.doubtful = self.doubtful.saturating_add(room.min(until - begun)),
            }
        }
        if pending.meeting != 0 {
            self.runners[stretch.lane as usize].history.meet_on(pending.meeting, until);
        }
    }

    /// `room` is how much of the call, with its polls, lies in the window.
    fn wait(&mut self, stretch: &Stretch, partner: Partner, (begun, until): (i64, i64), room: i64, links: &mut Links) {
        let Context { stretches, legend, focus, .. } = *self.context;
        let [own, late] = [stretch.lane, partner.lane].map(|lane| &stretches.lanes[lane as usize]);
        let [rank, caused_by] = [own, late].map(|lane| stretches.processes[lane.process as usize].life.rank);
        let in_range = focus.overlap(begun, until) as f64 / (until - begun) as f64;
        let in_window = in_range.min(room as f64 / (until - begun) as f64);

        let (runner, stays) = (&mut self.runners[stretch.lane as usize], &mut self.stays);
        let ns = runner.history.turn_to_waiting(begun, until, |spot, ns| {
            let is_mpi =
                matches!(legend.activities[spot as usize], Activity::Mpi | Activity::Spinning | Activity::Polls { .. });
            stays[spot as usize].waited += if is_mpi { (ns as f64 * in_window).round() as i64 } else { 0 };
            is_mpi
        });
        if ns == 0 {
            return;
        }
        runner.waiting += (ns as f64 * in_window).round() as i64;
        let counted = if focus.has_rank(rank) { (ns as f64 * in_range).round() as i64 } else { 0 };
        let kind = partner.kind.0;
        if counted > 0 {
            self.partners.add(own.process, (stretch.spot, kind, caused_by), counted as u64);
            let (thread, start_ns, end_ns) = (own.thread, focus.clamp(begun), focus.clamp(until));
            links.observer.wait(&Wait { kind, rank, thread, caused_by, start_ns, end_ns, ns: counted as u64 });
        }

        let delay = Delay { stretch: self.index, until, partner: partner.lane, ns, counted, ..Delay::default() };
        self.blame(stretch.lane, partner, begun, delay);
        self.runners[stretch.lane as usize].history.meet(partner.lane, until);
        self.runners[partner.lane as usize].history.meet(stretch.lane, until);
    }

    /// Spills a wait with what the partner did, beyond the waiter, since the two last met.
    fn blame(&mut self, lane: u32, partner: Partner, begun: i64, mut delay: Delay) {
        let Context { stretches, legend, .. } = *self.context;
        let [own, late] = [lane, partner.lane].map(|lane| &self.runners[lane as usize]);
        let [own_process, late_process] = [lane, partner.lane].map(|lane| stretches.lanes[lane as usize].process);
        let [own_start, late_start] = [own_process, late_process].map(|at| stretches.processes[at as usize].span().0);
        let since = own.history.last_met(&late.history, partner.lane).unwrap_or(own_start.min(late_start)).min(begun);

        let (excess, touched) = (&mut self.excess, &mut self.touched);
        let mut add = |spot: u32, ns: i64| {
            let code = legend.codes[spot as usize];
            let (sum, known) = &mut excess[code as usize];
            if *sum == 0 {
                touched.push(code);
            }
            (*sum, *known) = (*sum + ns, spot);
        };
        delay.passed = late.history.between(since, delay.until, &mut add);
        // A process's spot for the unknown has its own index.
        let mut last_spot = late_process;
        if let Some(site) = partner.site.filter(|_| late.now < delay.until) {
            let doing = Doing::In(Region::between(late.within, late.after, Some(SiteId(site))));
            last_spot = stretches.processes[late_process as usize].spots.get(&doing).copied().unwrap_or(last_spot);
            add(last_spot, delay.until - late.now.max(since));
        }
        let own_waiting = own.history.between(since, begun, |spot, ns| {
            let sum = &mut excess[legend.codes[spot as usize] as usize].0;
            *sum = (*sum - ns).max(0);
        });

        let waiting = (delay.passed[1] - delay.passed[0] - (own_waiting[1] - own_waiting[0])).max(0);
        let shares = touched.drain(..).map(|code| std::mem::take(&mut excess[code as usize]));
        for (ns, spot) in shares.chain([(waiting, WAITING)]).filter(|&(ns, _)| ns > 0) {
            delay.share(spot, ns, &mut self.delays);
        }
        if delay.shares == 0 {
            delay.share(last_spot, 1, &mut self.delays);
        }
        self.delays.push(delay);
    }
}
