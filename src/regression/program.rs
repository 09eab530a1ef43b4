//! What the runs of one program, at one size, have in common and how they vary. A baseline is a list of these.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;

use itertools::Itertools;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::figure::Figure;
use super::measure::{Calls, Measured, Spent};
use super::regions;
use super::value::{Amount, Value, rounded};

/// A time is kept in a baseline if it is this share of the run's. Smaller ones would only fill its diffs.
pub(super) const KEPT_SHARE: f64 = 0.01;
const KEPT_PLACES: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub program: String,
    /// `None` without MPI.
    #[serde(deserialize_with = "Option::deserialize")]
    pub ranks: Option<NonZeroU32>,
    pub runs: NonZeroU32,
    #[serde(deserialize_with = "figures")]
    pub(super) figures: BTreeMap<Figure, Value>,
    #[serde(deserialize_with = "unique")]
    pub(super) calls: Vec<Row>,
    #[serde(default, deserialize_with = "unique", skip_serializing_if = "Vec::is_empty")]
    pub(super) user_regions: Vec<regions::Row>,
    /// Seconds on the rank with the most. These and `regions` are not judged: they tell where computation grew.
    #[serde(default)]
    pub(super) hotspots: BTreeMap<String, Amount>,
    #[serde(default)]
    pub(super) regions: BTreeMap<String, Amount>,
}

/// The calls of one function by one path. A run without them counts as 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    pub function: String,
    pub path: Vec<String>,
    pub count: Value,
    #[serde(default, skip_serializing_if = "Value::is_zero")]
    pub bytes: Value,
    #[serde(default, skip_serializing_if = "Value::is_zero")]
    pub seconds: Value,
}

impl Row {
    /// `figure` is one of a path.
    pub fn get(&self, figure: Figure) -> Value {
        match figure {
            Figure::Count => self.count,
            Figure::Bytes => self.bytes,
            _ => self.seconds,
        }
    }
}

impl Program {
    /// `None` if there are no runs. A figure that any run lacks is left out.
    pub(super) fn learn(runs: &[Measured]) -> Option<Self> {
        let first = runs.first()?;
        let figures = first.figures.keys().filter_map(|figure| {
            let samples: Option<Vec<_>> = runs.iter().map(|run| run.figures.get(figure).copied()).collect();
            Some((*figure, Value::of(samples?)))
        });
        let keys: BTreeSet<_> = runs.iter().flat_map(|run| run.calls.keys()).collect();
        let calls = keys.into_iter().map(|key| {
            let of =
                |amount: fn(&Calls) -> f64| Value::of(runs.iter().map(|run| run.calls.get(key).map_or(0.0, amount)));
            let (function, path) = key.clone();
            Row { function, path, count: of(|c| c.count), bytes: of(|c| c.bytes), seconds: of(|c| c.seconds) }
        });
        let places = |table: fn(&Measured) -> &BTreeMap<String, Spent>| {
            let mean =
                |name| Value::of(runs.iter().map(|run| table(run).get(name).map_or(0.0, |spent| spent.max))).mean;
            runs.iter()
                .flat_map(|run| table(run).keys())
                .unique()
                .map(|name| (name.clone(), Amount(mean(name))))
                .collect()
        };
        Some(Self {
            program: first.program.clone(),
            ranks: first.ranks.and_then(NonZeroU32::new),
            runs: NonZeroU32::new(runs.len() as u32)?,
            figures: figures.collect(),
            calls: calls.collect(),
            user_regions: regions::learn(runs),
            hotspots: places(|run| &run.hotspots),
            regions: places(|run| &run.regions),
        })
    }

    /// Leaves out the small times, and rounds.
    pub(super) fn abridged(mut self) -> Self {
        let least = KEPT_SHARE * self.mean(Figure::RunSeconds);
        self.figures.values_mut().for_each(|value| *value = value.map(rounded));
        let kept = |seconds: Value| if seconds.mean >= least { seconds } else { Value::default() };
        for row in &mut self.calls {
            [row.count, row.bytes, row.seconds] = [row.count, row.bytes, kept(row.seconds)].map(|one| one.map(rounded));
        }
        for row in &mut self.user_regions {
            [row.count, row.seconds] = [row.count, kept(row.seconds)].map(|value| value.map(rounded));
        }
        for places in [&mut self.hotspots, &mut self.regions] {
            let largest = std::mem::take(places).into_iter().sorted_by(|a, b| b.1.0.total_cmp(&a.1.0));
            let kept = largest.take(KEPT_PLACES).filter(|(_, seconds)| seconds.0 >= least);
            *places = kept.map(|(name, seconds)| (name, Amount(rounded(seconds.0)))).collect();
        }
        self
    }

    /// 0 for a figure that was not measured.
    pub(super) fn mean(&self, figure: Figure) -> f64 {
        self.figures.get(&figure).map_or(0.0, |value| value.mean)
    }

    /// The slowest rank's time outside MPI, without its waits for a core.
    pub(super) fn busy_seconds(&self) -> Value {
        let get = |figure| self.figures.get(&figure).copied().unwrap_or_default();
        get(Figure::ComputeSeconds).plus(get(Figure::BlockedSeconds))
    }

    /// The number of call paths, and of those whose calls and bytes were the same in every run.
    pub fn paths(&self) -> (usize, usize) {
        (self.calls.len(), self.calls.iter().filter(|row| row.count.is_exact() && row.bytes.is_exact()).count())
    }
}

/// An entry of a list in which no two may stand for the same thing, as they can after a bad merge.
pub(super) trait Entry {
    fn identity(&self) -> String;
}

impl Entry for Row {
    fn identity(&self) -> String {
        format!("{} by the path {:?}", self.function, self.path)
    }
}

impl Entry for Program {
    fn identity(&self) -> String {
        format!("{} with {} ranks", self.program, self.ranks.map_or(0, NonZeroU32::get))
    }
}

/// Checks while it reads, so that an error has the entry's line.
pub(super) fn unique<'de, D: Deserializer<'de>, T: Entry + Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);
    struct Next<'a, T>(&'a mut BTreeMap<String, T>);

    impl<'de, T: Entry + Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut entries = BTreeMap::new();
            while list.next_element_seed(Next(&mut entries))?.is_some() {}
            Ok(entries.into_values().collect())
        }
    }

    impl<'de, T: Entry + Deserialize<'de>> DeserializeSeed<'de> for Next<'_, T> {
        type Value = ();

        fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
            from.deserialize_map(self)
        }
    }

    impl<'de, T: Entry + Deserialize<'de>> Visitor<'de> for Next<'_, T> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
            let entry = T::deserialize(de::value::MapAccessDeserializer::new(map))?;
            let twin = self.0.insert(entry.identity(), entry);
            twin.map_or(Ok(()), |twin| Err(de::Error::custom(format!("{} is listed twice", twin.identity()))))
        }
    }

    from.deserialize_seq(List(PhantomData))
}

fn figures<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<Figure, Value>, D::Error> {
    struct Figures;

    impl<'de> Visitor<'de> for Figures {
        type Value = BTreeMap<Figure, Value>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object of figures")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut figures = BTreeMap::new();
            while let Some(figure) = map.next_key::<Figure>()? {
                let refuse = |why| Err(de::Error::custom(format!("{} {why}", serde_json::json!(figure))));
                if figure.is_of_path() {
                    return refuse("is a figure of a call path, not of a run");
                }
                let value: Value = map.next_value()?;
                if figure.is_balance() && value.max > 1.0 {
                    return refuse("cannot be above 1");
                }
                if figures.insert(figure, value).is_some() {
                    return refuse("is listed twice");
                }
            }
            match figures.contains_key(&Figure::RunSeconds) {
                true => Ok(figures),
                false => Err(de::Error::missing_field("run_seconds")),
            }
        }
    }

    from.deserialize_map(Figures)
}
