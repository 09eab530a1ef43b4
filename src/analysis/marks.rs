//! What one process's marks add up to, and their rows in the report.

use std::collections::BTreeMap;
use std::sync::Arc;

use ranktrace_model::marks::{Act, LabelKind, Mark};
use ranktrace_model::regions::{LabelTotal, MarkTotals, Phases};
use ranktrace_model::{Event, Note, OpenCall, accumulate, seconds};
use ranktrace_trace::Focus;
use serde::Serialize;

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
    /// So many of them were never ended.
    pub unfinished: u64,
    pub seconds: f64,
    /// Outside the regions inside it.
    pub own_seconds: f64,
    /// The parts of `seconds` that were in calls.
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
    /// How many were finite.
    #[serde(skip)]
    pub finite: u64,
}

#[derive(Default)]
pub struct Account(Phases);

impl Account {
    /// In a range of time, a region counts if it begins there, and has the part of its time that lies there.
    #[inline]
    pub fn mark(&mut self, thread: i32, ns: i64, mark: Mark, focus: &Focus) {
        let act = match mark.act {
            act if focus.has_time(ns) => act,
            act if act.opens() => Act::Resume,
            act if act.closes() => Act::Suspend,
            _ => return,
        };
        self.0.mark(thread, focus.clamp(ns), &Mark { act, ..mark });
    }

    /// Takes an event of a call.
    #[inline]
    pub fn count(&mut self, thread: i32, call: &OpenCall, ns: i64, event: &Event) {
        if !self.0.is_idle() {
            self.0.count(thread, call, ns, event);
        }
    }

    pub fn count_note(&mut self, note: &Note, focus: &Focus) {
        match note {
            Note::Label(label) => drop(self.0.define(label)),
            Note::MarkTotals(totals) if focus.limits_time() => self.0.totals.flaws.clone_from(&totals.flaws),
            Note::MarkTotals(totals) => self.0.replace_totals(totals),
            _ => {}
        }
    }

    pub fn totals(&self) -> &MarkTotals {
        &self.0.totals
    }

    /// The `names` go with its labels. Labels that come to the same names are one to the reader.
    pub fn add_rows(&self, tables: &mut MarkTables, names: &[Arc<str>], rank: u32, pid: u32, of_child: bool) {
        // By the names from the outermost inwards.
        let mut regions = BTreeMap::<Vec<&Arc<str>>, [u64; 6]>::new();
        let (mut markers, mut counters) = (BTreeMap::<_, [u64; 1]>::new(), BTreeMap::new());
        for ((label, total), name) in self.0.labels().iter().zip(&self.0.totals.labels).zip(names) {
            let &LabelTotal { count, unfinished, ns, mpi_ns, pthread_ns, values } = total;
            match label.kind {
                LabelKind::Region if count > 0 || ns > 0 => {
                    let mut path: Vec<_> = self.0.chain(Some(label.id)).map(|one| &names[one.id.0 as usize]).collect();
                    path.reverse();
                    accumulate(
                        regions.entry(path.clone()).or_default(),
                        [count, unfinished, ns, ns, mpi_ns, pthread_ns],
                    );
                    for depth in 1..path.len() {
                        let outer = regions.entry(path[..depth].to_vec()).or_default();
                        accumulate(outer, [0, 0, ns, 0, mpi_ns, pthread_ns]);
                    }
                }
                LabelKind::Marker if count > 0 => accumulate(markers.entry(name).or_default(), [count]),
                LabelKind::Counter if count > 0 => drop(counters.insert(name, (count, values))),
                _ => {}
            }
        }
        tables.regions.extend(regions.into_iter().filter_map(|(mut path, [count, unfinished, times @ ..])| {
            let [seconds, own_seconds, mpi_seconds, pthread_seconds] = times.map(seconds);
            let (name, within) = (path.pop()?.clone(), path.into_iter().rev().cloned().collect());
            Some(RegionRow {
                name,
                within,
                rank,
                pid,
                count,
                unfinished,
                seconds,
                own_seconds,
                mpi_seconds,
                pthread_seconds,
                of_child,
            })
        }));
        tables.markers.extend(markers.into_iter().map(|(name, [count])| MarkerRow {
            name: name.clone(),
            rank,
            pid,
            count,
        }));
        let finite = |figure: f64| Some(figure).filter(|figure| figure.is_finite());
        tables.user_counters.extend(counters.into_iter().map(|(name, (count, values))| UserCounterRow {
            name: name.clone(),
            rank,
            pid,
            count,
            min: values.and_then(|values| finite(values.min)),
            mean: values.and_then(|values| finite(values.sum / values.count as f64)),
            max: values.and_then(|values| finite(values.max)),
            sum: values.and_then(|values| finite(values.sum)),
            last: values.and_then(|values| finite(values.last)),
            finite: values.map_or(0, |values| values.count),
        }));
    }
}
