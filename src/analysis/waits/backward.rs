//! Goes through the stretches from the last to the first. It carries each wait back to where it began, and follows the
//! critical path.
//!
//! A thread's waits are laid end to end on one scale. What a later wait passes on is spread evenly over a part of that
//! scale, so each wait is visited once however long the chain, and nothing is lost on the way.

use std::cmp::Ordering;
use std::collections::{BTreeSet, BinaryHeap};
use std::io;

use bytemuck::{Pod, Zeroable};

use super::history::WAITING;
use super::legend::Activity;
use super::spill::Spill;
use super::stretches::{Stretch, mark};
use super::{Context, Observer, Segment};

/// A call that was held up by another thread.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Delay {
    /// The index of its stretch.
    pub stretch: u64,
    pub until: i64,

    /// The length of its wait, and how much of that was asked about.
    pub ns: i64,
    pub counted: i64,
    /// The part of the partner's scale that takes the share of [`WAITING`].
    pub passed: [i64; 2],
    pub partner: u32,
    /// How many shares stand before it in the spill.
    pub shares: u32,
}

/// One cause's share in a [`Delay`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Blame {
    spot: u32,
    weight: f32,
}

impl Delay {
    #[inline]
    pub fn share(&mut self, spot: u32, weight: i64, spill: &mut Spill) {
        spill.push(Blame { spot, weight: weight as f32 });
        self.shares += 1;
    }
}

/// Below this place on a thread's scale, each nanosecond of waiting has caused so much more.
struct Edge(i64, f64);

impl Ord for Edge {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Edge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Edge {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Edge {}

/// What later waits have passed on to one thread's.
struct Debt {
    /// The end of the next wait.
    at: i64,
    density: f64,
    edges: BinaryHeap<Edge>,
}

impl Debt {
    /// What the next wait, of this length, has caused.
    #[inline]
    fn take(&mut self, ns: i64) -> f64 {
        let (start, mut caused) = (self.at - ns, 0.0);
        while let Some(&Edge(at, change)) = self.edges.peek().filter(|edge| edge.0 >= start) {
            caused += self.density * (self.at - at.min(self.at)) as f64;
            self.edges.pop();
            // Exactly, so that rounding does not add up over a long run.
            (self.at, self.density) =
                (at.min(self.at), if self.edges.is_empty() { 0.0 } else { self.density + change });
        }
        caused += self.density * (self.at - start) as f64;
        self.at = start;
        caused.max(0.0)
    }
}

/// All in nanoseconds.
pub(super) struct Traced {
    /// By spot: the waiting that it caused directly, and through other waits.
    pub caused: Vec<[f64; 2]>,
    /// By process: the waiting that its own waits passed on.
    pub relayed: Vec<f64>,
    /// By spot.
    pub critical: Vec<i64>,
    /// By lane: its part of the critical path outside calls.
    pub critical_work: Vec<i64>,
}

/// The critical path, as far back as it has been followed.
struct Path<'a> {
    context: &'a Context<'a>,
    observer: &'a mut dyn Observer,
    lane: u32,
    now: i64,
    /// When it came to this lane.
    came: i64,
    /// When it leaves this lane, and for which.
    jump: Option<(i64, u32)>,
    /// By lane: the earliest stretch so far.
    earliest: Vec<Option<Stretch>>,
    /// The threads that exist at the time reached, each as its process and lane.
    alive: BTreeSet<(u32, u32)>,
    critical: Vec<i64>,
    critical_work: Vec<i64>,
}

impl Path<'_> {
    fn spend(&mut self, spot: u32, since: i64) {
        let ns = self.context.focus.overlap(since, self.now);
        self.critical[spot as usize] += ns;
        if self.context.legend.activities[spot as usize] == Activity::Compute {
            self.critical_work[self.lane as usize] += ns;
        }
        self.now = self.now.min(since);
    }

    fn leave_lane(&mut self) {
        let Context { stretches, focus, .. } = self.context;
        let lane = &stretches.lanes[self.lane as usize];
        if focus.overlap(self.now, self.came) > 0 {
            let (rank, thread) = (stretches.processes[lane.process as usize].life.rank, lane.thread);
            self.observer.critical(&Segment {
                rank,
                thread,
                start_ns: focus.clamp(self.now),
                end_ns: focus.clamp(self.came),
            });
        }
        self.came = self.now;
    }

    /// Takes a stretch of any lane.
    #[inline]
    fn pass(&mut self, stretch: Stretch) {
        let is_last = self.earliest[stretch.lane as usize].replace(stretch).is_none();
        if is_last || stretch.has(mark::FIRST) {
            let thread = (self.context.stretches.lanes[stretch.lane as usize].process, stretch.lane);
            if stretch.has(mark::FIRST) {
                self.alive.remove(&thread)
            } else {
                self.alive.insert(thread)
            };
        }
    }

    /// The thread that most likely ended a wait at a condition, barrier or semaphore, and when it last ran. Signals are
    /// not recorded, so it is the thread that enters a call, or ends, nearest to the wait's end. `ended` is the last one
    /// that ended during the wait.
    #[cold]
    fn waker(&self, wait: &Stretch, ended: Option<(i64, u32)>) -> Option<(i64, u32)> {
        let Context { stretches, legend, .. } = *self.context;
        let (process, woken) = (stretches.lanes[wait.lane as usize].process, wait.end.min(self.now));
        let others = self.alive.range((process, 0)..=(process, u32::MAX)).filter(|&&(_, lane)| lane != wait.lane);
        let candidates = others.filter_map(|&(_, lane)| {
            let other = self.earliest[lane as usize].filter(|other| other.start <= woken)?;
            if matches!(legend.activities[other.spot as usize], Activity::Join | Activity::Pthread) {
                return (other.start > wait.start).then_some((woken - other.start, other.start, lane));
            }
            // The thread that hands out the work may go on for long without a call. Any other that does is a bystander.
            let distance = other.end.saturating_sub(woken);
            let leads = lane == process || stretches.lanes[lane as usize].uses_mpi;
            let is_near = distance <= woken - wait.start && !legend.is_sleep[other.spot as usize];
            (leads || is_near || other.start > wait.start).then_some((distance, woken, lane))
        });
        let ended = ended.filter(|&(ns, _)| ns <= woken).map(|(ns, lane)| (woken - ns, ns, lane));
        candidates.chain(ended).min().map(|(_, until, lane)| (until, lane))
    }

    /// Takes a stretch of its own lane.
    #[inline]
    fn follow(&mut self, mut stretch: Stretch, delay: Option<&Delay>) {
        let cause = delay.map(|delay| (delay.until, delay.partner));
        let cause = match self.context.legend.awaits_signal(stretch.spot) {
            true if stretch.start < self.now => self.waker(&stretch, cause),
            true => None,
            false => cause.filter(|_| stretch.start < self.now || stretch.end == self.now),
        };
        self.jump = self.jump.or(cause.map(|(until, partner)| (until.min(self.now), partner)));
        loop {
            let process = self.context.stretches.lanes[self.lane as usize].process;
            // A thread's start leads to the first thread of its process.
            let starts = (stretch.has(mark::FIRST) && self.lane != process).then_some((stretch.start, process));
            let Some((until, partner)) = self.jump.take_if(|(until, _)| *until >= stretch.start).or(starts) else {
                return self.spend(stretch.spot, stretch.start);
            };
            self.spend(stretch.spot, until);
            self.leave_lane();
            (self.lane, self.jump) = (partner, None);
            match self.earliest[partner as usize] {
                Some(earliest) => stretch = earliest,
                None => return,
            }
        }
    }
}

/// `waited` is each lane's whole waiting, and the run ends at `end_ns`.
pub(super) fn trace<'a>(
    context: &'a Context<'a>,
    delays: &Spill,
    waited: impl Iterator<Item = i64>,
    end_ns: i64,
    observer: &'a mut dyn Observer,
) -> io::Result<Traced> {
    let Context { stretches, focus, .. } = *context;
    let mut debts: Vec<_> = waited.map(|at| Debt { at, density: 0.0, edges: BinaryHeap::new() }).collect();
    let (mut caused, mut relayed) = (vec![[0.0; 2]; stretches.spots.len()], vec![0.0; stretches.processes.len()]);

    // Of the lanes that end last, the first. A process whose timeline ended early has nothing to show.
    let process_of = |lane: u32| &stretches.processes[stretches.lanes[lane as usize].process as usize];
    let lanes = (0..stretches.lanes.len() as u32).rev().filter(|&lane| focus.has_rank(process_of(lane).life.rank));
    let lane = lanes.max_by_key(|&lane| (!process_of(lane).absent, stretches.lanes[lane as usize].now)).unwrap_or(0);
    let (earliest, critical) = (vec![None; stretches.lanes.len()], vec![0; stretches.spots.len()]);
    let (alive, critical_work) = (BTreeSet::new(), vec![0; stretches.lanes.len()]);
    let mut path = Path {
        context,
        observer,
        lane,
        now: end_ns,
        came: end_ns,
        jump: None,
        earliest,
        alive,
        critical,
        critical_work,
    };
    let unknown = |path: &Path| stretches.lanes[path.lane as usize].process;
    path.spend(unknown(&path), stretches.lanes[lane as usize].now);

    let (mut all, mut delays, mut shares) = (stretches.spill.backward(), delays.backward(), Vec::new());
    let mut next = delays.pop::<Delay>()?;
    for index in (0..stretches.count).rev() {
        let Some(stretch) = all.pop::<Stretch>()? else { break };
        let mut last = None;
        while let Some(delay) = next.filter(|delay| delay.stretch == index) {
            shares.clear();
            for _ in 0..delay.shares {
                shares.extend(delays.pop()?.map(|Blame { spot, weight }| (spot, f64::from(weight))));
            }
            let (direct, indirect) = (delay.counted as f64, debts[stretch.lane as usize].take(delay.ns));
            relayed[stretches.lanes[stretch.lane as usize].process as usize] += indirect;
            let weights: f64 = shares.iter().map(|(_, weight)| weight).sum();
            for &(spot, weight) in shares.iter().filter(|_| direct + indirect > 0.0) {
                let (part, [low, high]) = (weight / weights, delay.passed);
                if spot == WAITING {
                    let density = part * (direct + indirect) / (high - low) as f64;
                    debts[delay.partner as usize].edges.extend([Edge(high, density), Edge(low, -density)]);
                } else {
                    let sums = &mut caused[spot as usize];
                    *sums = [sums[0] + part * direct, sums[1] + part * indirect];
                }
            }
            (last, next) = (Some(delay), delays.pop::<Delay>()?);
        }
        path.pass(stretch);
        if stretch.lane == path.lane {
            path.follow(stretch, last.as_ref());
        }
    }
    path.spend(unknown(&path), 0);
    path.leave_lane();
    Ok(Traced { caused, relayed, critical: path.critical, critical_work: path.critical_work })
}
