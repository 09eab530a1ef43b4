//! What the page says of the calls that were open at the end, beside the status.

use std::collections::{BTreeMap, HashMap};

use ranktrace_analysis::Report;
use ranktrace_hang::{Activity, Stuck, ThreadGroup};

use super::tables::path_text;
use crate::lists::name_ranks;
use crate::view::picture::{Hang, OpenCall};

pub(super) struct OpenCalls<'a> {
    pub hang: &'a Hang,
    report: &'a Report,
    /// Each rank's most telling row of the status.
    rows: HashMap<u32, &'a ThreadGroup>,
}

impl<'a> OpenCalls<'a> {
    pub fn of(hang: &'a Hang, report: &'a Report) -> Self {
        let rows = report.status.groups.iter().rev();
        let rows = rows.flat_map(|row| row.who.iter().filter_map(move |who| Some((who.rank?, row))));
        Self { hang, report, rows: rows.collect() }
    }

    fn all(&self) -> impl Iterator<Item = (&'a Stuck, &'a OpenCall)> + Clone {
        self.hang.calls.iter().map(|call| (&self.report.status.stuck[call.stuck], call))
    }

    /// The open calls that are known to wait for other ranks.
    pub fn waits(&self) -> impl Iterator<Item = (&'a Stuck, &'a OpenCall)> + Clone {
        self.all().filter(|(stuck, _)| !stuck.waits_for.is_empty())
    }

    /// By rank: the seconds of computing, waiting and other MPI that follow those in the report's shares.
    pub fn shares(&self) -> BTreeMap<u32, [f64; 3]> {
        let mut shares = BTreeMap::<u32, [f64; 3]>::new();
        for (stuck, call) in self.all() {
            // Several threads of a rank wait at the same time.
            let part = &mut shares.entry(stuck.rank).or_default()[if stuck.waits_for.is_empty() { 2 } else { 1 }];
            *part = part.max(call.seconds);
        }
        let longest = self.all().map(|(_, call)| call.seconds).fold(0.0, f64::max);
        for (&rank, row) in self.rows.iter().filter(|(_, row)| matches!(row.activity, Activity::Outside { .. })) {
            shares.entry(rank).or_insert([row.seconds.unwrap_or(0.0).min(longest), 0.0, 0.0]);
        }
        shares
    }

    /// Where a rank was at the end, as in "in MPI_Allreduce < main at heat.c:41".
    pub fn place(&self, rank: u32) -> String {
        let Some(row) = self.rows.get(&rank) else { return "not traced".to_owned() };
        let path = if row.path.is_empty() { String::new() } else { format!(" < {}", path_text(&row.path)) };
        match row.activity {
            Activity::In(call) => format!("in {}{path}", call.name()),
            Activity::Polling(call) => format!("polling in {}{path}", call.name()),
            Activity::Outside { last: Some(call) } => format!("outside MPI, after {}{path}", call.name()),
            Activity::Outside { last: None } => "outside MPI".to_owned(),
            Activity::Finalized => "past MPI_Finalize".to_owned(),
            Activity::Unknown | Activity::Untraced => "in a place that the trace does not give".to_owned(),
        }
    }

    pub fn odd_ones_out(&self) -> Option<String> {
        let ranks = self.hang.culprits.iter().map(|culprit| culprit.rank).filter(|_| self.hang.are_odd_ones_out);
        let first = ranks.clone().next()?;
        Some(match self.hang.culprits.len() {
            1 => format!("The odd one out is rank {first}, which is {}.", self.place(first)),
            _ => format!("The odd ones out are {}. Rank {first} is {}.", name_ranks(ranks), self.place(first)),
        })
    }
}
