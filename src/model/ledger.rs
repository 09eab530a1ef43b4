//! What a process has done that shows mistakes in its use of MPI. These are running sums, so they go on where the
//! timeline does not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::function::Kind;
use crate::ids::{PostingId, SiteId};
use crate::object::Object;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// By [family](Object::family) and site.
    pub collectives: BTreeMap<(u64, SiteId), CollectiveRow>,
    /// True once there were too many rows of collectives. None are kept then.
    pub has_dropped_collectives: bool,
    /// How often each call has returned each error.
    pub failures: BTreeMap<(SiteId, Failure), u64>,
    pub last_failure: Option<(SiteId, Failure)>,
    /// The bytes that some receives had room for: the first that have failed, and the oldest that are pending.
    pub rooms: BTreeMap<PostingId, u64>,
    /// How many things the process holds, by the site that made them.
    pub held: BTreeMap<(SiteId, Held), u64>,
    /// `None` until MPI has started.
    pub level: Option<ThreadLevel>,
    /// The calls that the level forbids. Each comes with the call that it overlapped, if only that was forbidden.
    pub stray_calls: BTreeMap<(SiteId, Option<SiteId>), u64>,
    /// True once `MPI_Finalize` has returned.
    pub is_final: bool,
    /// The program has communicated in a callback of MPI's, where its calls are not recorded.
    pub has_hidden_calls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::FromRepr)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Held {
    Request,
    PersistentRequest,
    Object(Kind),
}

/// A call has returned an error.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    /// Such as `MPI_ERR_RANK`.
    pub class: String,
    /// True if only a wrong call gives this class, and false if the machine or a file may be to blame.
    pub is_of_usage: bool,
    pub symptom: Option<Symptom>,
}

/// What is wrong with a call, or why else it may end its process. It counts only if the call fails or never returns,
/// since an MPI may put up with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symptom {
    pub kind: SymptomKind,
    /// The argument, if that is a number.
    pub value: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::FromRepr)]
#[repr(u8)]
pub enum SymptomKind {
    /// The call is `MPI_Abort`.
    Abort = 1,
    /// MPI itself has asked the launcher to end the job.
    Fatal,
    BeforeInit,
    AfterFinalize,
    Rank,
    Root,
    Count,
    Tag,
    NullCommunicator,
    NullWindow,
    NullDatatype,
    NullOperation,
    NullBuffer,
    /// A pointer to a request, a flag or another result.
    NullResult,
    /// This thread has made the process exit, by itself or from the handler of a signal that came from outside.
    Exit,
    ExitOnSignal,
}

impl Symptom {
    pub fn of(kind: SymptomKind) -> Self {
        Self { kind, value: 0 }
    }

    /// It is never 0.
    pub fn to_word(self) -> u64 {
        (self.kind as u64) << 32 | u64::from(self.value as u32)
    }

    pub fn from_word(word: u64) -> Option<Self> {
        Some(Self { kind: SymptomKind::from_repr((word >> 32) as u8)?, value: word as i32 })
    }

    pub fn is_invalid_argument(self) -> bool {
        self.kind >= SymptomKind::Rank
    }
}

/// One site's collectives on the objects of one family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CollectiveRow {
    /// The object of the last call, and whether others came before it.
    pub object: Object,
    pub is_of_several: bool,
    pub sums: CollectiveSums,
}

/// Each collective has a weight, which is a hash of its object and of its number there. So all members give it the same
/// one, and two sums of weights are equal only if they are of the same collectives. All sums wrap round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CollectiveSums {
    pub count: u64,
    pub weight: u64,
    /// The weighted sums of the root, the reduction and the size, in the order of [`Term`].
    pub terms: [u64; 3],
}

/// What the members of a collective must agree on, beside its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Term {
    Root,
    Reduction,
    Size,
}

impl CollectiveSums {
    /// It is odd, so that a weighted difference is never 0.
    #[inline(always)]
    pub fn weight(identity: u64, number: u64) -> u64 {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let product = u128::from(number.wrapping_mul(MIXER) ^ identity) * u128::from(MIXER.rotate_left(29));
        (product as u64 ^ (product >> 64) as u64) | 1
    }

    /// The sums of calls that all have the `same` terms.
    pub fn of(count: u64, weight: u64, same: [i32; 3]) -> Self {
        Self { count, weight, terms: same.map(|term| weight.wrapping_mul(term as u64)) }
    }

    pub fn add(&mut self, later: &Self) {
        (self.count, self.weight) = (self.count.wrapping_add(later.count), self.weight.wrapping_add(later.weight));
        self.terms = std::array::from_fn(|at| self.terms[at].wrapping_add(later.terms[at]));
    }

    /// What tells which collectives they are.
    pub fn calls(&self) -> (u64, u64) {
        (self.count, self.weight)
    }

    /// The value of a term, if all the calls have the same.
    pub fn constant(&self, term: Term) -> Option<i32> {
        // The sum is divided by the weight, modulo 2^64. Newton's steps give the inverse of the weight's odd part.
        let (sum, twos) = (self.terms[term as usize], self.weight.trailing_zeros().min(32));
        let odd = self.weight >> twos;
        let inverse = (0..4).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))));
        let value = (sum >> twos).wrapping_mul(inverse) as i32;
        (self.weight.wrapping_mul(value as u64) == sum).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_give_back_a_term_only_if_all_calls_have_it() {
        let mut sums = CollectiveSums::default();
        for number in 1..2000 {
            sums.add(&CollectiveSums::of(1, CollectiveSums::weight(7, number), [-2, i32::MAX, (number == 1).into()]));
            let terms = [Term::Root, Term::Reduction, Term::Size].map(|term| sums.constant(term));
            assert_eq!(terms, [Some(-2), Some(i32::MAX), (number == 1).then_some(1)]);
        }
    }
}
