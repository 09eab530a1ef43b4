//! Finds for each clock an offset and a drift under which nothing arrives before it is sent, and how far from the truth
//! they can be. Clock 0 is the reference.
//!
//! The work follows the number of pairs of clocks that exchanged messages, so it scales to thousands of hosts where one
//! linear program would not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use petgraph::algo::dijkstra;
use petgraph::graph::{DiGraph, NodeIndex};
use ranktrace_model::{Alignment, LocalNs};

/// No two clocks' rates are taken to differ by more. It is also the most by which NTP slews one.
const MAX_DRIFT: f64 = 500e-6;
/// Where messages leave more room than this, the wall clocks are a better guess than the middle.
const WIDE_NS: f64 = 1e6;
/// Centring moves no clock further, for the same reason.
const MAX_CENTRING_NS: f64 = 1e5;
/// Taken off every latency, so that rounding corrected times to nanoseconds makes none negative.
const ROUNDING_NS: f64 = 4.0;
/// How many messages the polishing may look at.
const POLISHING: usize = 30_000_000;

/// A correction in nanoseconds: in the middle of the run, and how much more at its end.
#[derive(Clone, Copy, Default)]
struct Line {
    middle: f64,
    slope: f64,
}

/// A message. Its times run from -1 to 1 over the run.
#[derive(Clone, Copy)]
struct Point {
    sent: f64,
    received: f64,
    latency_ns: f64,
}

/// By sending and receiving clock: when each message was sent and received.
pub(super) type Messages = BTreeMap<(u32, u32), Vec<(LocalNs, LocalNs)>>;

pub(super) struct Fit {
    pub alignments: Vec<Alignment>,
    /// Whether all messages arrive after they are sent. If not, the errors allow for that.
    pub is_exact: bool,
}

struct Problem {
    edges: BTreeMap<(usize, usize), Vec<Point>>,
    lines: Vec<Line>,
    max_slope: f64,
    /// Added to every latency, where no lines fit.
    allowance: f64,
}

pub(super) fn fit(clocks: usize, messages: &Messages) -> Fit {
    let sent = || messages.values().flatten().map(|(sent, _)| sent.0);
    let (first, last) = (sent().min().unwrap_or(0) as f64, sent().max().unwrap_or(0) as f64);
    let (middle, half) = ((first + last) / 2.0, ((last - first) / 2.0).max(1.0));
    let point = |&(LocalNs(sent), LocalNs(received)): &(LocalNs, LocalNs)| Point {
        sent: (sent as f64 - middle) / half,
        received: (received as f64 - middle) / half,
        latency_ns: received.saturating_sub(sent) as f64 - ROUNDING_NS,
    };
    let edges =
        messages.iter().map(|(&(from, to), all)| ((from as usize, to as usize), all.iter().map(point).collect()));
    let lines = vec![Line::default(); clocks];
    let mut problem = Problem { edges: edges.collect(), lines, max_slope: MAX_DRIFT * half, allowance: 0.0 };
    problem.grow();
    problem.polish();
    problem.centre();
    let alignments = problem.lines.iter().zip(problem.errors()).enumerate().map(|(clock, (line, error))| {
        let drift = (line.slope / half).clamp(-0.5, 0.5);
        let error_ns =
            if clock == 0 { Some(0) } else { error.is_finite().then(|| (error + problem.allowance) as u64 + 2) };
        Alignment { shift_ns: (line.middle - drift * middle).round() as i64, drift, error_ns }
    });
    Fit { alignments: alignments.collect(), is_exact: problem.allowance <= ROUNDING_NS }
}

impl Problem {
    /// When each message from one clock to another was sent, and its latency under the present lines.
    fn latencies(&self, from: usize, to: usize) -> Vec<(f64, f64)> {
        let points = self.edges.get(&(from, to)).map_or(&[][..], Vec::as_slice);
        let latency = |point: &Point| latency(point, self.lines[from], self.lines[to]) + self.allowance;
        points.iter().map(|point| (point.sent, latency(point))).collect()
    }

    /// By how much the slope of `to` may yet change against that of `from`.
    fn slopes(&self, from: usize, to: usize) -> (f64, f64) {
        let (present, back) = (self.lines[to].slope - self.lines[from].slope, self.latencies(to, from));
        let (mut low, mut high) = (-self.max_slope - present, self.max_slope - present);
        for (sent, latency) in self.latencies(from, to) {
            for &(answered, back) in back.iter().filter(|(answered, _)| *answered != sent) {
                let limit = (latency + back) / (answered - sent);
                (low, high) = if answered > sent { (low, high.min(limit)) } else { (low.max(limit), high) };
            }
        }
        (low, high)
    }

    /// Fits each clock to one that is fitted already, taking first the pairs that fix the drift best.
    fn grow(&mut self) {
        let mut neighbours = vec![Vec::new(); self.lines.len()];
        for &(from, to) in self.edges.keys() {
            let (low, high) = self.slopes(from, to);
            let doubt = (!self.edges.contains_key(&(to, from)), (high - low).abs() as u64);
            neighbours[from].push(Reverse((doubt, from, to)));
            neighbours[to].push(Reverse((doubt, to, from)));
        }
        let mut fitted = vec![false; self.lines.len()];
        for root in 0..self.lines.len() {
            let mut frontier = BinaryHeap::from([Reverse(((false, 0), root, root))]);
            while let Some(Reverse((_, known, new))) = frontier.pop() {
                if !std::mem::replace(&mut fitted[new], true) {
                    self.lines[new] = self.line_against(known, new);
                    frontier.extend(&neighbours[new]);
                }
            }
        }
    }

    fn line_against(&self, known: usize, new: usize) -> Line {
        let (there, back, (low, high)) =
            (self.latencies(known, new), self.latencies(new, known), self.slopes(known, new));
        let room = |slope: f64| (-least(&there, slope, 0.0), least(&back, -slope, 0.0));
        let slope = ((low + high) / 2.0).clamp(-2.0 * self.max_slope, 2.0 * self.max_slope);
        match room(slope) {
            (earliest, latest) if latest - earliest <= WIDE_NS => Line { middle: (earliest + latest) / 2.0, slope },
            _ => {
                let slope = low.max(0.0).min(high);
                let (earliest, latest) = room(slope);
                Line { middle: earliest.max(0.0).min(latest), slope }
            }
        }
    }

    /// Mends what the pairs that [`Problem::grow`] did not use object to, by stepping over each broken limit in turn.
    /// That ends within all limits if there is room there.
    fn polish(&mut self) {
        let rounds = (POLISHING / self.edges.values().map(Vec::len).sum::<usize>().max(1)).clamp(50, 100_000);
        let mut best = (self.worst(), self.lines.clone());
        for round in 0..rounds {
            if best.0 == 0.0 {
                break;
            }
            // Shorter steps at the end settle where the limits are broken least.
            let stride = 1.5 * (2.0 * (rounds - round) as f64 / rounds as f64).min(1.0);
            for (&(from, to), points) in &self.edges {
                for point in points {
                    let early = -latency(point, self.lines[from], self.lines[to]);
                    if early <= 0.0 {
                        continue;
                    }
                    let ends = [(from, point.sent, -1.0), (to, point.received, 1.0)];
                    let ends = || ends.into_iter().filter(|&(clock, ..)| clock != 0);
                    let step = stride * (early + 1.0) / ends().map(|(_, at, _)| 1.0 + at * at).sum::<f64>();
                    for (clock, at, sign) in ends() {
                        let Line { middle, slope } = self.lines[clock];
                        self.lines[clock] = Line { middle: middle + sign * step, slope: slope + sign * step * at };
                    }
                }
            }
            let worst = self.worst();
            if worst < best.0 {
                best.0 = worst;
                best.1.clone_from(&self.lines);
            }
        }
        (self.allowance, self.lines) = best;
    }

    /// The most by which a message arrives early, beyond the rounding of this arithmetic.
    fn worst(&self) -> f64 {
        let early = self.edges.iter().flat_map(|(&(from, to), points)| {
            points.iter().map(move |point| -latency(point, self.lines[from], self.lines[to]))
        });
        early.filter(|&ns| ns > 1e-3).fold(0.0, f64::max)
    }

    /// Puts each offset midway between the lowest and the highest that all paths of messages allow.
    fn centre(&mut self) {
        let [down, up] = self.distances(|from, to| least(&self.latencies(from, to), 0.0, 0.0));
        for ((line, down), up) in self.lines.iter_mut().zip(down).zip(up) {
            line.middle += (up.min(MAX_CENTRING_NS) - down.min(MAX_CENTRING_NS)) / 2.0;
        }
    }

    /// How far each clock's true correction can lie from its line. Both are straight, so the ends of the run tell.
    fn errors(&self) -> Vec<f64> {
        let mut errors = vec![0.0; self.lines.len()];
        for end in [-1.0, 1.0] {
            let room = |from, to| {
                let (latencies, (mut low, mut high)) = (self.latencies(from, to), self.slopes(from, to));
                // The least of straight lines is concave in the slope.
                for _ in 0..60 {
                    let third = (high - low) / 3.0;
                    match least(&latencies, low + third, end) < least(&latencies, high - third, end) {
                        true => low += third,
                        false => high -= third,
                    }
                }
                least(&latencies, low, end) + ROUNDING_NS
            };
            for distances in self.distances(room) {
                errors.iter_mut().zip(distances).for_each(|(error, distance)| *error = distance.max(*error));
            }
        }
        errors
    }

    /// The shortest paths from the reference along the messages, and against them.
    fn distances(&self, length: impl Fn(usize, usize) -> f64) -> [Vec<f64>; 2] {
        let mut graph = DiGraph::new();
        let clocks: Vec<NodeIndex> = self.lines.iter().map(|_| graph.add_node(())).collect();
        graph.extend_with_edges(
            self.edges.keys().map(|&(from, to)| (clocks[from], clocks[to], length(from, to).max(0.0))),
        );
        [(); 2].map(|()| {
            let distances = dijkstra(&graph, clocks[0], None, |edge| *edge.weight());
            graph.reverse();
            clocks.iter().map(|clock| distances.get(clock).copied().unwrap_or(f64::INFINITY)).collect()
        })
    }
}

#[inline]
fn latency(point: &Point, from: Line, to: Line) -> f64 {
    point.latency_ns + (to.middle + to.slope * point.received) - (from.middle + from.slope * point.sent)
}

/// The least latency, if the receiver's clock were tilted by `slope` about the moment `pivot`.
fn least(latencies: &[(f64, f64)], slope: f64, pivot: f64) -> f64 {
    latencies.iter().map(|(sent, latency)| latency + slope * (sent - pivot)).fold(f64::INFINITY, f64::min)
}
