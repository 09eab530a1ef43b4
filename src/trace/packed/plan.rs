//! Chooses the chunks that a pass reads: those of a range of time, and of too long a timeline an even sample.
//!
//! A sample has windows that start at the slots of one level, as the recorder's own do, so that all ranks have them.
//! Each process reads on from there until it has had its share of the calls.

use ranktrace_formats::first_block::TIMELINE_START;
use ranktrace_formats::packed::blocks::Index;
use ranktrace_model::GlobalNs;

use super::pieces::{BLOCK, header, last_block};
use crate::file::{FileReader, Silent, TraceFile};
use crate::focus::Focus;
use crate::run::{Member, Run};

/// This much more than a range is read on each side, since its waits may begin or have their causes there.
const MARGIN_NS: i64 = 2_000_000_000;
/// A sample has this part of the calls that may be read whole, which leaves time for the notes of many ranks.
const SAMPLE_PART: u64 = 3;
const MAX_WINDOWS: u64 = 64;
/// A process reads whole chunks, and so about this many calls in each window at least.
const LEAST_CALLS: u64 = 3000;

/// What one process reads. Its times are those of its records.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    range: [i64; 2],
    /// When its standard records end, if that is known.
    plain_end: Option<i64>,
    sample: Option<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    /// A chunk that starts a little after a window's start was meant to start with it.
    slack_ns: i64,
    period_ns: i64,
    next_window: i64,
    /// How many calls a window has, and how many are left of the present one.
    share: u64,
    left: u64,
}

impl Choice {
    pub const ALL: Self = Self { range: [i64::MIN, i64::MAX], plain_end: None, sample: None };

    pub fn wants_plain(&mut self) -> bool {
        self.plain_end.is_none_or(|end| self.wants(i64::MIN, Some(end)))
    }

    /// Must be asked about the chunks in order. The last one has no end.
    pub fn wants(&mut self, start: i64, end: Option<i64>) -> bool {
        if start > self.range[1] {
            self.range = [i64::MAX, i64::MIN];
        }
        let is_in_range = start <= self.range[1] && end.is_none_or(|end| end >= self.range[0]);
        let Some(sample) = self.sample.as_mut().filter(|_| is_in_range) else { return is_in_range };
        let passed = end.unwrap_or(start).saturating_sub(sample.slack_ns).saturating_sub(sample.next_window);
        if passed >= 0 || (end.is_none() && passed >= -sample.slack_ns) {
            let windows = passed.max(0) / sample.period_ns + 1;
            sample.next_window = sample.next_window.saturating_add(windows.saturating_mul(sample.period_ns));
            sample.left = sample.share;
        }
        sample.left > 0
    }

    pub fn spend(&mut self, calls: u64) {
        self.sample.iter_mut().for_each(|sample| sample.left = sample.left.saturating_sub(calls));
    }

    /// No chunk is wanted that ends before this time.
    pub fn next_wanted(&self) -> i64 {
        let next = self.sample.filter(|it| it.left == 0).map_or(i64::MIN, |it| it.next_window).max(self.range[0]);
        if next > self.range[1] { i64::MAX } else { next }
    }
}

/// By member. It is empty if all is read.
#[derive(Default)]
pub(crate) struct Plan(Vec<Choice>);

/// The index of a file's first packed block, and how many calls it has within a range.
fn measure(file: &TraceFile, range: [i64; 2]) -> Option<(Index, u64)> {
    let file = (!file.preamble.finalized).then(|| FileReader::of(file, &Silent))?;
    let index = |block| Index::of(&header(&file, block));
    let is_plain = |block| Some(header(&file, block)).is_some_and(|it| it != [0; _] && Index::of(&it).is_none());
    let first = last_block(TIMELINE_START, is_plain) + BLOCK;
    let start = index(first)?;
    let items_by =
        |ns| index(last_block(first, |block| index(block).is_some_and(|it| it.chunk_ns <= ns))).map(|it| it.items);
    Some((start, items_by(range[1])?.saturating_sub(items_by(range[0])?)))
}

impl Plan {
    pub fn of(run: &Run, focus: &Focus) -> Self {
        // No call takes less than a byte.
        if !focus.limits_time() && focus.most_calls.is_none_or(|most| run.bytes() <= most) {
            return Self::default();
        }
        let range = |member: &Member| {
            let local = |ns| member.alignment.undo(GlobalNs(ns)).0.saturating_sub(member.offset_ns);
            let from = focus.from_ns.map_or(i64::MIN, |ns| local(ns).saturating_sub(MARGIN_NS));
            [from, focus.to_ns.map_or(i64::MAX, |ns| local(ns).saturating_add(MARGIN_NS))]
        };
        let measures: Vec<_> =
            run.members.iter().map(|member| measure(&run.files[member.file], range(member))).collect();
        let packed = || measures.iter().flatten();
        let calls = packed().fold(0u64, |sum, (_, calls)| sum.saturating_add(*calls));
        let window_ns = packed().map(|(index, _)| index.window_ns).fold(1, i64::max);
        let budget = focus.most_calls.filter(|&most| calls > most).map(|most| most / SAMPLE_PART).map(|most| {
            let windows = (most / LEAST_CALLS / packed().count() as u64).clamp(2, MAX_WINDOWS);
            let length = focus.overlap(0, run.ended_ns.saturating_sub(run.started_ns)).max(1) as u64;
            let slots = length.div_ceil(window_ns as u64).div_ceil(windows).next_power_of_two();
            let period_ns = window_ns.saturating_mul(slots as i64).max(1);
            (period_ns, most / length.div_ceil(period_ns as u64))
        });
        let choices = run.members.iter().zip(&measures).map(|(member, measure)| {
            let range = range(member);
            let sample = budget.zip(*measure).map(|((period_ns, each), (_, own))| {
                let first = range[0].max(member.header.started_ns.saturating_sub(member.header.origin_ns));
                let wall_ns = member.header.wall_origin_ns.saturating_add(first);
                let next_window = first.saturating_add(wall_ns.saturating_neg().rem_euclid(period_ns));
                let share = (u128::from(each) * u128::from(own) / u128::from(calls)).max(1) as u64;
                // A run that is shorter than a slot has one window, at its start.
                let is_short = next_window > member.header.heartbeat_ns.saturating_sub(member.header.origin_ns);
                Sample {
                    slack_ns: window_ns / 100,
                    period_ns,
                    next_window: if is_short { first } else { next_window },
                    share,
                    left: 0,
                }
            });
            Choice { range, plain_end: measure.map(|(index, _)| index.chunk_ns), sample }
        });
        Self(choices.collect())
    }

    pub fn choice(&self, member: usize) -> Choice {
        self.0.get(member).copied().unwrap_or(Choice::ALL)
    }
}
