//! One metric over several runs. It is written as a number if they all agree, and else with its spread.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_untagged::UntaggedEnumVisitor;

/// A metric's mean and spread. All are finite and not negative, and counts are exact up to 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Value {
    pub mean: f64,
    /// The sample's standard deviation.
    pub sd: f64,
    pub min: f64,
    pub max: f64,
}

impl Value {
    pub fn exactly(number: f64) -> Self {
        Self { mean: number, sd: 0.0, min: number, max: number }
    }

    /// The order of the samples makes no difference, not even in the last bit.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        match samples[..] {
            [min, .., max] if min < max => {
                let runs = samples.len() as f64;
                let mean = (samples.iter().sum::<f64>() / runs).clamp(min, max);
                let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
                Self { mean, sd: (squares / (runs - 1.0)).sqrt(), min, max }
            }
            _ => Self::exactly(samples.first().copied().unwrap_or(0.0)),
        }
    }

    pub fn is_exact(&self) -> bool {
        self.min == self.max
    }

    pub fn as_count(self) -> Result<Self, String> {
        if self.is_exact() && self.mean.fract() != 0.0 {
            Err(format!("expected a whole count, found {}", self.mean))
        } else {
            Ok(self)
        }
    }

    pub fn is_zero(&self) -> bool {
        self.max == 0.0
    }

    /// The sum of two metrics that vary independently.
    pub fn plus(self, other: Self) -> Self {
        let [mean, min, max] = [self.mean + other.mean, self.min + other.min, self.max + other.max];
        Self { mean, sd: self.sd.hypot(other.sd), min, max }
    }

    pub fn add(&mut self, amount: f64) {
        *self = self.plus(Self::exactly(amount));
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { mean: change(self.mean), sd: change(self.sd), min: change(self.min), max: change(self.max) }
    }
}

/// Reads a count. One that never varied is compared exactly, so a fraction would fail every check.
pub(crate) fn count<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    Value::deserialize(from)?.as_count().map_err(Error::custom)
}

/// Rounds to four digits, or to a whole number if that has more, so that counts stay exact.
pub(crate) fn rounded(number: f64) -> f64 {
    if number >= 1000.0 { number.round() } else { format!("{number:.3e}").parse().unwrap_or(number) }
}

/// A number that is finite and not negative. A whole one is written with no fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        // No sum or square of such numbers overflows.
        let fits = (0.0..1e30).contains(&number);
        fits.then_some(Self(number)).ok_or_else(|| format!("expected a number from 0 to 1e30, found {number:?}"))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as u64 {
            whole if whole as f64 == self.0 => serializer.serialize_u64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Varying {
    mean: Amount,
    sd: Amount,
    min: Amount,
    max: Amount,
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [mean, sd, min, max] = [self.mean, self.sd, self.min, self.max].map(Amount);
        if self.is_exact() { mean.serialize(serializer) } else { Varying { mean, sd, min, max }.serialize(serializer) }
    }
}

/// An untagged enum would lose the line and the cause of an error.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = UntaggedEnumVisitor::new()
            .expecting("a number that is not negative, or an object with mean, sd, min and max");
        let exactly = |number| Amount::try_from(number).map(|amount| Self::exactly(amount.0)).map_err(Error::custom);
        let varying = |Varying { mean: Amount(mean), sd: Amount(sd), min: Amount(min), max: Amount(max) }| {
            let is_between = (min..=max).contains(&mean);
            let error = || Error::custom(format!("the mean {mean} is not between min {min} and max {max}"));
            is_between.then_some(Self { mean, sd, min, max }).ok_or_else(error)
        };
        visitor
            .u64(|number| exactly(number as f64))
            .f64(exactly)
            .map(|map| varying(map.deserialize()?))
            .deserialize(deserializer)
    }
}
