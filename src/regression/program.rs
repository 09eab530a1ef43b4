//! What the runs of one program, at one size, have in common and how they vary. A baseline is a list of these.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use itertools::Itertools;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_untagged::UntaggedEnumVisitor;

use crate::calls::{self, PathRow};
pub(crate) use crate::measure::KnownError;
use crate::measure::{PlaceTime, RegionTotals, RunMetrics};
use crate::metric::Metric;
use crate::value::{Amount, Value, count, rounded};

/// A baseline keeps a time only if it is at least this share of the run's. Smaller ones would only clutter the file's
/// diffs.
pub(crate) const KEPT_SHARE: f64 = 0.01;
const KEPT_PLACES: usize = 12;
const KEPT_ORIGINS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub program: String,
    /// `None` without MPI.
    #[serde(deserialize_with = "Option::deserialize")]
    pub ranks: Option<NonZeroU32>,
    pub runs: NonZeroU32,
    #[serde(rename = "figures", deserialize_with = "metrics")]
    pub(crate) metrics: BTreeMap<Metric, Value>,
    #[serde(deserialize_with = "paths")]
    pub(crate) calls: Vec<PathRow>,
    #[serde(default, deserialize_with = "regions", skip_serializing_if = "Vec::is_empty")]
    pub(crate) user_regions: Vec<RegionRow>,
    #[serde(default, deserialize_with = "regions", skip_serializing_if = "Vec::is_empty")]
    pub(crate) openmp: Vec<RegionRow>,
    /// Each function's share of the work, with all that it calls.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) functions: BTreeMap<String, Value>,
    /// `None` if the runs could not show them, as those of release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) errors: Option<Vec<KnownError>>,
    /// For the metrics of files and memory: the functions with the most.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) origins: BTreeMap<Metric, BTreeMap<String, Amount>>,
    /// The seconds of each function on the rank with the most. These and `regions` are not judged: they tell where
    /// computation grew.
    #[serde(default)]
    pub(crate) hotspots: BTreeMap<String, Amount>,
    #[serde(default)]
    pub(crate) regions: BTreeMap<String, Amount>,
}

/// One region over several runs. A run without it counts as 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RegionRow {
    pub name: String,
    #[serde(deserialize_with = "count")]
    pub count: Value,
    #[serde(default, skip_serializing_if = "Value::is_zero")]
    pub seconds: Value,
}

impl RegionRow {
    pub fn get(&self, metric: Metric) -> Value {
        if metric == Metric::Count { self.count } else { self.seconds }
    }
}

impl Program {
    /// Returns `None` if there are no runs. A metric that any run lacks is left out.
    pub(crate) fn learn(runs: &[RunMetrics]) -> Option<Self> {
        let first = runs.first()?;
        let metrics = first.metrics.keys().filter_map(|metric| {
            let samples: Option<Vec<_>> = runs.iter().map(|run| run.get(*metric)).collect();
            Some((*metric, Value::of(samples?)))
        });
        let tables = runs.iter().map(|run| &run.calls[..]).collect_vec();
        let calls = calls::aligned(&tables).map(|rows| {
            let [count, bytes, seconds] = Metric::OF_PATH.map(|of| Value::of(rows.iter().map(|row| row.get(of).mean)));
            PathRow { count, bytes, seconds, ..rows[0].clone() }
        });
        let regions = |table: fn(&RunMetrics) -> &BTreeMap<String, RegionTotals>| {
            let rows = runs.iter().flat_map(|run| table(run).keys()).sorted().dedup().map(|name| {
                let totals = || runs.iter().map(|run| table(run).get(name).copied().unwrap_or_default());
                let count = Value::of(totals().map(|one| one.count));
                RegionRow { name: name.clone(), count, seconds: Value::of(totals().map(|one| one.time.max)) }
            });
            rows.collect()
        };
        let functions = runs.iter().flat_map(|run| run.work.functions.keys()).unique();
        let functions = functions.map(|name| (name.clone(), Value::of(runs.iter().map(|run| run.work.share(name)))));
        let errors: Option<Vec<_>> = runs.iter().map(|run| run.errors.as_ref()).collect();
        let mut origins = BTreeMap::<_, BTreeMap<_, Amount>>::new();
        for ((metric, name), amount) in runs.iter().flat_map(|run| &run.origins) {
            origins.entry(*metric).or_default().entry(name.clone()).or_default().0 += amount / runs.len() as f64;
        }
        let places = |table: fn(&RunMetrics) -> &BTreeMap<String, PlaceTime>| {
            let of = |name| Value::of(runs.iter().map(|run| table(run).get(name).map_or(0.0, |spent| spent.max)));
            let names = runs.iter().flat_map(|run| table(run).keys()).unique();
            names.map(|name| (name.clone(), Amount(of(name).mean))).collect()
        };
        Some(Self {
            program: first.program.clone(),
            ranks: first.ranks.and_then(NonZeroU32::new),
            runs: NonZeroU32::new(runs.len() as u32)?,
            metrics: metrics.collect(),
            calls: calls.collect(),
            user_regions: regions(|run| &run.user_regions),
            openmp: regions(|run| &run.openmp),
            functions: functions.collect(),
            errors: errors.map(|all| all.into_iter().flatten().cloned().sorted().dedup().collect()),
            origins,
            hotspots: places(|run| &run.hotspots),
            regions: places(|run| &run.regions),
        })
    }

    /// Leaves out the small times, and rounds all values.
    pub(crate) fn abridged(mut self) -> Self {
        let least = KEPT_SHARE * self.get(Metric::RunSeconds).mean;
        self.metrics.values_mut().for_each(|value| *value = value.map(rounded));
        let kept = |seconds: Value| if seconds.mean >= least { seconds } else { Value::default() };
        for row in &mut self.calls {
            [row.count, row.bytes, row.seconds] = [row.count, row.bytes, kept(row.seconds)].map(|one| one.map(rounded));
        }
        self.functions.retain(|_, share| share.mean >= KEPT_SHARE);
        self.functions.values_mut().for_each(|share| *share = share.map(rounded));
        for row in self.user_regions.iter_mut().chain(&mut self.openmp) {
            [row.count, row.seconds] = [row.count, kept(row.seconds)].map(|value| value.map(rounded));
        }
        let abridge = |places: &mut BTreeMap<String, Amount>, most: usize, least: f64| {
            let largest = std::mem::take(places).into_iter().sorted_by(|a, b| b.1.0.total_cmp(&a.1.0));
            let kept = largest.take(most).filter(|(_, amount)| amount.0 >= least);
            *places = kept.map(|(name, amount)| (name, Amount(rounded(amount.0)))).collect();
        };
        [&mut self.hotspots, &mut self.regions].into_iter().for_each(|places| abridge(places, KEPT_PLACES, least));
        self.origins.values_mut().for_each(|places| abridge(places, KEPT_ORIGINS, 0.0));
        self
    }

    /// Puts its rows in the order in which they are learned.
    pub(crate) fn sort(&mut self) {
        self.calls.sort_by(|a, b| (a.function.name(), &a.path).cmp(&(b.function.name(), &b.path)));
        [&mut self.user_regions, &mut self.openmp]
            .into_iter()
            .for_each(|rows| rows.sort_by(|a, b| a.name.cmp(&b.name)));
        self.errors.iter_mut().for_each(|errors| errors.sort());
    }

    /// Its means, as if they were of one run.
    pub(crate) fn as_run(&self) -> RunMetrics {
        let time = |seconds: f64| PlaceTime { mean: seconds, max: seconds, rank: 0 };
        let region =
            |row: &RegionRow| RegionTotals { count: row.count.mean, time: time(row.seconds.mean), in_calls: 0.0 };
        RunMetrics {
            program: self.program.clone(),
            ranks: self.size(),
            metrics: self.metrics.iter().map(|(&metric, value)| (metric, value.mean)).collect(),
            calls: self.calls.clone(),
            hotspots: self.hotspots.iter().map(|(name, seconds)| (name.clone(), time(seconds.0))).collect(),
            user_regions: self.user_regions.iter().map(|row| (row.name.clone(), region(row))).collect(),
            ..RunMetrics::default()
        }
    }

    /// Returns 0 for a metric that was not measured.
    pub(crate) fn get(&self, metric: Metric) -> Value {
        self.metrics.get(&metric).copied().unwrap_or_default()
    }

    pub(crate) fn size(&self) -> Option<u32> {
        self.ranks.map(NonZeroU32::get)
    }

    /// The slowest rank's time outside MPI, without its waits for a core.
    pub(crate) fn busy_seconds(&self) -> Value {
        self.get(Metric::ComputeSeconds).plus(self.get(Metric::BlockedSeconds))
    }

    /// The number of call paths, and of those whose calls and bytes were the same in every run.
    pub fn paths(&self) -> (usize, usize) {
        (self.calls.len(), self.calls.iter().filter(|row| row.count.is_exact() && row.bytes.is_exact()).count())
    }
}

fn paths<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathRow>, D::Error> {
    unique(from, |row: &PathRow| format!("{} by the path {:?}", row.function.name(), row.path))
}

fn regions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RegionRow>, D::Error> {
    unique(from, |row: &RegionRow| format!("the region {}", row.name))
}

/// Reads a list and refuses two entries with the same `name`, as a bad merge can leave them. It checks while it reads,
/// so that an error has the entry's line.
pub(crate) fn unique<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
    name: fn(&T) -> String,
) -> Result<Vec<T>, D::Error> {
    struct Next<'a, T>(&'a mut BTreeMap<String, T>, fn(&T) -> String);

    impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Next<'_, T> {
        type Value = ();

        fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
            let Self(entries, name) = self;
            let visitor = UntaggedEnumVisitor::new().expecting("an object").map(|map| {
                let entry: T = map.deserialize()?;
                let twin = entries.insert(name(&entry), entry);
                twin.map_or(Ok(()), |twin| Err(Error::custom(format!("{} is listed twice", name(&twin)))))
            });
            visitor.deserialize(from)
        }
    }

    let visitor = UntaggedEnumVisitor::new().expecting("a list").seq(|mut list| {
        let mut entries = BTreeMap::new();
        while list.next_element_seed(Next(&mut entries, name))?.is_some() {}
        Ok(entries.into_values().collect())
    });
    visitor.deserialize(from)
}

fn metrics<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<Metric, Value>, D::Error> {
    let visitor = UntaggedEnumVisitor::new().expecting("an object of figures").map(|mut map| {
        let mut metrics = BTreeMap::new();
        while let Some(metric) = map.next_key::<Metric>()? {
            let refuse = |why| Err(Error::custom(format!("{} {why}", serde_json::json!(metric))));
            if metric.is_of_part() {
                return refuse("is a figure of a call path, not of a run");
            }
            let value: Value = map.next_value()?;
            let value = if metric.is_count() { value.as_count().map_err(Error::custom)? } else { value };
            if metric.is_balance() && value.max > 1.0 {
                return refuse("cannot be above 1");
            }
            if metrics.insert(metric, value).is_some() {
                return refuse("is listed twice");
            }
        }
        metrics.contains_key(&Metric::RunSeconds).then_some(metrics).ok_or_else(|| Error::missing_field("run_seconds"))
    });
    visitor.deserialize(from)
}
