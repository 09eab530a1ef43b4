//! What a timeline lacks, and what a reader needs to know to go on after that.
//!
//! Readers pair messages and collectives by counting them, so a timeline that goes on says how many its gap has hidden.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Neg};

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::ids::WorldRank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    /// The timeline has reached its size limit and ends. Totals go on.
    Limit,
    /// The thread has dropped this number of events. They are missing from the totals too.
    Lost { events: u64 },
    /// `MPI_Pcontrol(0)`: until [`Note::Resumed`](crate::Note::Resumed), calls are in the totals alone. Open calls have
    /// just been ended with [`Outcome::Open`](crate::Outcome::Open). What began before and completes now is written,
    /// outside any call.
    Paused,
    /// The rank is not among those that write a timeline, so it ends. Totals go on.
    Unselected,
    /// An [excluded](crate::Note::Excluded) function sends or receives. The timeline goes on, but lacks some messages.
    Messages,
    /// As a pause, but nothing at all is written meanwhile, and readers forget the receives that are pending. When the
    /// timeline resumes, it posts those that are pending then, and enters the calls that are open.
    Skipped(Skip),
}

impl Gap {
    /// Whether the timeline may resume after it.
    pub fn is_pause(self) -> bool {
        matches!(self, Self::Paused | Self::Skipped(_))
    }
}

/// Why a part of a timeline is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Skip {
    /// It lies between the windows in which a long timeline is kept.
    Thinned,
    /// It lies outside the range of time that was to be recorded.
    OutsideRange,
    /// The file has it, but the reader has passed over it.
    Unread,
    Damaged,
}

/// What began in a gap, and so is missing from the timeline's numbering of messages and collectives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unseen {
    /// `None` if there were too many kinds to count.
    pub messages: Option<Vec<UnseenCounts>>,
    /// How many [`Event::Collective`]s are missing, by the object's identity.
    pub collectives: Vec<(u64, u64)>,
    /// More of both, from the parts that were [skipped](Gap::Skipped).
    pub skipped: Counts,
}

impl Unseen {
    /// What a skipped part hides, given the counts at its two ends.
    pub fn between(before: Option<&Counts>, after: Option<&Counts>) -> Self {
        let skipped = before.zip(after).map(|(before, after)| after.since(before));
        Self {
            messages: skipped.is_some().then(Vec::new),
            collectives: Vec::new(),
            skipped: skipped.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnseenCounts {
    /// The communicator's identity.
    pub comm: u64,
    pub peer: WorldRank,
    pub tag: i32,
    pub sent: u64,
    /// Both posted and completed in the pause.
    pub received: u64,
}

/// A number of messages, the sum of their tags, and the sum of the tags' squares. All wrap round. They stay small where
/// tags count up without end, and still tell the tag of messages that all have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TagSums {
    pub count: u64,
    pub tags: u64,
    squares: u64,
}

impl TagSums {
    /// A negative number of messages takes them back.
    #[inline(always)]
    pub fn of(tag: i32, count: i64) -> Self {
        let tags = count.wrapping_mul(tag.into());
        Self { count: count as u64, tags: tags as u64, squares: tags.wrapping_mul(tag.into()) as u64 }
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// The tag and the number of the messages, if there are any and all have the same tag.
    pub fn uniform(self) -> Option<(i32, i64)> {
        let count = self.count as i64;
        let tag = (self.tags as i64).checked_div(count)?.try_into().ok()?;
        (Self::of(tag, count) == self).then_some((tag, count))
    }
}

impl AddAssign for TagSums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.wrapping_add(other.count);
        self.tags = self.tags.wrapping_add(other.tags);
        self.squares = self.squares.wrapping_add(other.squares);
    }
}

impl Neg for TagSums {
    type Output = Self;

    fn neg(self) -> Self {
        Self { count: self.count.wrapping_neg(), tags: self.tags.wrapping_neg(), squares: self.squares.wrapping_neg() }
    }
}

/// A process's messages and collectives, by the identity of their communicator, window or file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(pub BTreeMap<u64, ObjectCounts>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectCounts {
    /// The number of [`Event::Collective`]s.
    pub collectives: u64,
    /// The sends and the completed receives, by peer and by the [class](crate::snapshot::PeerCounts::class) of the tag.
    pub messages: BTreeMap<(WorldRank, u8), [TagSums; 2]>,
}

impl ObjectCounts {
    fn add(&mut self, other: &Self, sign: fn(TagSums) -> TagSums) {
        let collectives = sign(TagSums { count: other.collectives, ..TagSums::default() }).count;
        self.collectives = self.collectives.wrapping_add(collectives);
        for (&key, theirs) in &other.messages {
            self.messages.entry(key).or_default().iter_mut().zip(theirs).for_each(|(own, &it)| *own += sign(it));
        }
        self.messages.retain(|_, sums| *sums != [TagSums::default(); 2]);
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(&identity, theirs)| self.0.entry(identity).or_default().add(theirs, |it| it));
    }

    /// What has been added since the `earlier` counts, on the objects that are still known.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut news = self.clone();
        news.0.retain(|identity, own| {
            earlier.0.get(identity).inspect(|theirs| own.add(theirs, Neg::neg));
            *own != ObjectCounts::default()
        });
        news
    }
}

/// Where a process's timeline stands. With it, a reader can leave the timeline here or take it up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// All that a reader has been told of so far. `None` in a pause, and if there is too much to list.
    pub counts: Option<Counts>,
    /// The pause that the timeline is in.
    pub pause: Option<Gap>,
    /// The events, each with its thread, that would post the pending receives and then open the regions and calls.
    pub open: Vec<(u32, Event)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(tags: &[i32]) -> TagSums {
        let mut sums = TagSums::default();
        tags.iter().for_each(|&tag| sums += TagSums::of(tag, 1));
        sums
    }

    #[test]
    fn sums_tell_a_tag_only_if_all_messages_have_it() {
        assert_eq!(sums(&[i32::MAX; 5]).uniform(), Some((i32::MAX, 5)));
        assert_eq!((-sums(&[7, 7])).uniform(), Some((7, -2)));
        assert_eq!([sums(&[]), sums(&[0, 16]), sums(&[0, 16, 32])].map(TagSums::uniform), [None; 3]);
    }
}
