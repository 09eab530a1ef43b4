//! What one process's marks add up to, and their rows in the report.

use std::collections::BTreeMap;
use std::sync::Arc;

use ranktrace_model::marks::{Act, LabelKind, Mark};
use ranktrace_model::regions::LabelTotal;
use ranktrace_model::{Note, seconds};
use serde::Serialize;

use crate::process::ProcessProfile;
use crate::sums::totals_by_key;

/// Each table is by rank, then process, then name. All are empty for MPE's files, whose states count as calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MarkTables {
    /// A region comes right before those inside it.
    pub regions: Vec<RegionRow>,
    pub markers: Vec<MarkerRow>,
    pub user_counters: Vec<UserCounterRow>,
}

/// One process's time in one region, within the same others, summed over threads.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegionRow {
    pub name: Arc<str>,
    /// The regions around it, innermost first.
    pub within: Vec<Arc<str>>,
    pub rank: u32,
    pub pid: u32,
    pub count: u64,
    /// How many of those were never ended.
    pub unfinished: u64,
    pub seconds: f64,
    /// The part of `seconds` outside the regions that it encloses.
    pub own_seconds: f64,
    /// The parts of `seconds` in MPI calls and in pthread calls.
    pub mpi_seconds: f64,
    pub pthread_seconds: f64,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MarkerRow {
    pub name: Arc<str>,
    pub rank: u32,
    pub pid: u32,
    pub count: u64,
}

/// All but `count` are of the finite values, and `None` if there was none or their sum overflows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UserCounterRow {
    pub name: Arc<str>,
    pub rank: u32,
    pub pid: u32,
    pub count: u64,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub max: Option<f64>,
    pub sum: Option<f64>,
    pub last: Option<f64>,
    /// How many of the values were finite.
    #[serde(skip)]
    pub finite: u64,
}

impl ProcessProfile {
    /// In a range of time, a region counts if it begins there, and has the part of its time that lies there.
    #[inline]
    pub(crate) fn count_mark(&mut self, thread: u32, ns: i64, mark: Mark) {
        let act = match mark.act {
            act if self.focus.has_time(ns) => act,
            act if act.opens() => Act::Resume,
            act if act.closes() => Act::Suspend,
            _ => return,
        };
        self.marks.mark(thread, self.focus.clamp(ns), &Mark { act, ..mark });
    }

    pub(crate) fn count_mark_note(&mut self, note: &Note) {
        match note {
            Note::Label(label) => drop(self.marks.define(label)),
            Note::MarkTotals(totals) if self.focus.limits_time() => self.marks.totals.flaws.clone_from(&totals.flaws),
            Note::MarkTotals(totals) => self.marks.replace_totals(totals),
            _ => {}
        }
    }

    /// Labels that come to the same names are one to the reader.
    pub(crate) fn add_mark_rows(&self, tables: &mut MarkTables) {
        let (names, rank, pid, of_child) = (&self.labels, self.who.rank, self.who.pid.unwrap_or(0), self.is_child);
        // Regions are keyed by their names, from the outermost inwards.
        let (mut regions, mut markers, mut counters) = (Vec::new(), Vec::new(), BTreeMap::new());
        for ((label, total), name) in self.marks.labels().iter().zip(&self.marks.totals.labels).zip(names) {
            let &LabelTotal { count, unfinished, ns, mpi_ns, pthread_ns, values } = total;
            match label.kind {
                LabelKind::Region if count > 0 || ns > 0 => {
                    let mut path: Vec<_> =
                        self.marks.chain(Some(label.id)).map(|one| &names[one.id.0 as usize]).collect();
                    path.reverse();
                    regions
                        .extend((1..path.len()).map(|end| (path[..end].to_vec(), [0, 0, ns, 0, mpi_ns, pthread_ns])));
                    regions.push((path, [count, unfinished, ns, ns, mpi_ns, pthread_ns]));
                }
                LabelKind::Marker if count > 0 => markers.push((name.clone(), [count])),
                LabelKind::Counter if count > 0 => drop(counters.insert(name.clone(), (count, values))),
                _ => {}
            }
        }
        for (mut path, [count, unfinished, times @ ..]) in totals_by_key(regions) {
            let [seconds, own_seconds, mpi_seconds, pthread_seconds] = times.map(seconds);
            tables.regions.extend(path.pop().map(|name| RegionRow {
                name: name.clone(),
                within: path.into_iter().rev().cloned().collect(),
                rank,
                pid,
                count,
                unfinished,
                seconds,
                own_seconds,
                mpi_seconds,
                pthread_seconds,
                of_child,
            }));
        }
        let markers = totals_by_key(markers).into_iter();
        tables.markers.extend(markers.map(|(name, [count])| MarkerRow { name, rank, pid, count }));
        for (name, (count, values)) in counters {
            let figures =
                values.map_or([f64::NAN; 5], |it| [it.min, it.sum / it.count as f64, it.max, it.sum, it.last]);
            let [min, mean, max, sum, last] = figures.map(|figure| figure.is_finite().then_some(figure));
            let finite = values.map_or(0, |values| values.count);
            tables.user_counters.push(UserCounterRow { name, rank, pid, count, min, mean, max, sum, last, finite });
        }
    }
}
