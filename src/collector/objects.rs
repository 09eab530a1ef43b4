//! The communicators, windows and files that operations refer to, and what has been done on each. An object outlives
//! its freeing for as long as requests need it.

use ranktrace_model::datatype::Reduction;
use ranktrace_model::function::Kind;
use ranktrace_model::ledger::CollectiveSums;
use ranktrace_model::snapshot::{Collective, MessageCount, ObjectState, PeerCounts};
use ranktrace_model::{CommRank, Counts, Object, ObjectCounts, ObjectId, SiteId, TagSums, WorldRank};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// How many of an object's collectives are remembered. A rank that disagrees on one may run on for a few more.
const RECENT: usize = 8;
/// How many objects are remembered after they are gone.
const FORMER: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Sent,
    Received,
}

#[derive(Serialize, Deserialize)]
struct LiveObject {
    object: Object,
    /// Counts the program's handle, its persistent requests, and its receives whose source is not known yet.
    holders: u64,
    collectives: u64,
    /// The site that made it, until the program frees it.
    made_at: Option<SiteId>,
    /// The site, root, size and reduction of collective `n`, at `n % RECENT`. The size is negative if members need not
    /// agree.
    recent: [(u32, i32, i32, Reduction); RECENT],
    messages: FxHashMap<(WorldRank, u8), [TagSums; 2]>,
    /// How many more collectives readers count. They count the starts of a persistent one and not its making, and never
    /// those of excluded functions.
    recounted: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    known: Vec<LiveObject>,
    places: FxHashMap<ObjectId, usize>,
    /// The index in `known` of the object that was used last.
    last_used: usize,

    /// The last few objects that are gone, oldest first: other members may still be in a call on one.
    former: Vec<LiveObject>,
    /// The objects that nothing holds any more, until readers have been told.
    pub gone: Vec<ObjectId>,
}

impl Objects {
    pub fn define(&mut self, object: &Object, made_at: Option<SiteId>) {
        self.remove(object.id);
        let is_made = object.made_by.is_some();
        self.places.insert(object.id, self.known.len());
        // Snapshots have no use for its neighbours, and little room.
        let (object, messages) = (Object { destinations: Vec::new(), ..object.clone() }, FxHashMap::default());
        self.known.push(LiveObject {
            object,
            made_at: made_at.filter(|_| is_made),
            holders: 1,
            collectives: 0,
            recent: Default::default(),
            messages,
            recounted: 0,
        });
    }

    #[inline(always)]
    fn get(&mut self, object: ObjectId) -> Option<&mut LiveObject> {
        if self.known.get(self.last_used).is_none_or(|known| known.object.id != object) {
            self.look_up(object)?;
        }
        self.known.get_mut(self.last_used)
    }

    pub fn object(&mut self, object: ObjectId) -> Option<&mut Object> {
        self.get(object).map(|known| &mut known.object)
    }

    /// The program has freed it.
    pub fn free(&mut self, object: ObjectId) {
        self.get(object).into_iter().for_each(|known| known.made_at = None);
        self.release(object);
    }

    /// The objects that the program has made and not freed, each with the site that made it.
    pub fn unfreed(&self) -> impl Iterator<Item = (SiteId, Kind)> {
        self.known.iter().filter_map(|known| Some((known.made_at?, known.object.kind)))
    }

    #[inline(never)]
    fn look_up(&mut self, object: ObjectId) -> Option<()> {
        self.places.get(&object).map(|&place| self.last_used = place)
    }

    /// Ranks in calls refer to the remote group, if there is one. A rank that is too large gives [`WorldRank::NONE`].
    /// `None` if the object's definition was dropped.
    pub fn world_rank(&mut self, object: ObjectId, rank: CommRank) -> Option<WorldRank> {
        let Object { members, remote, .. } = &self.get(object)?.object;
        Some(remote.as_ref().unwrap_or(members).get(rank).unwrap_or(WorldRank::NONE))
    }

    /// Where a message came from, given the source that its receive `asked` for and the one in its status. The status
    /// of a combined request may be its send's, so it is asked only about wildcards.
    #[inline(always)]
    pub fn source(&mut self, comm: ObjectId, asked: WorldRank, status: CommRank) -> WorldRank {
        if asked == WorldRank::ANY { self.world_rank(comm, status).unwrap_or(WorldRank::OUTSIDE) } else { asked }
    }

    #[inline(never)]
    pub fn hold(&mut self, object: ObjectId) {
        if let Some(known) = self.get(object) {
            known.holders = known.holders.saturating_add(1);
        }
    }

    #[inline(never)]
    pub fn release(&mut self, object: ObjectId) {
        match self.get(object) {
            Some(known) if known.holders > 1 => known.holders -= 1,
            Some(_) => {
                self.former.drain(..self.former.len().saturating_sub(FORMER - 1));
                let known = self.remove(object);
                self.former.extend(known);
                self.gone.push(object);
            }
            None => {}
        }
    }

    fn remove(&mut self, object: ObjectId) -> Option<LiveObject> {
        let place = self.places.remove(&object).filter(|&place| place < self.known.len())?;
        let known = self.known.swap_remove(place);
        self.places.extend(self.known.get(place).map(|moved| (moved.object.id, place)));
        Some(known)
    }

    /// Returns the collective's number, and its [weight](CollectiveSums::weight).
    #[inline(always)]
    pub fn enter_collective(
        &mut self,
        object: ObjectId,
        site: SiteId,
        (root, size, reduction): (WorldRank, i32, Reduction),
    ) -> (u64, u64) {
        let Some(known) = self.get(object) else { return (0, 0) };
        known.collectives = known.collectives.wrapping_add(1);
        known.recent[known.collectives as usize % RECENT] = (site.0, root.0, size, reduction);
        (known.collectives, CollectiveSums::weight(known.object.identity, known.collectives))
    }

    pub fn recount_collectives(&mut self, object: ObjectId, more: i64) {
        self.get(object).into_iter().for_each(|known| known.recounted = known.recounted.wrapping_add(more));
    }

    /// The last collective was refused.
    pub fn undo_collective(&mut self, object: ObjectId) {
        if let Some(known) = self.get(object) {
            // No site has this id, so the one that it replaced is not shown.
            known.recent[known.collectives as usize % RECENT].0 = u32::MAX;
            known.collectives = known.collectives.saturating_sub(1);
        }
    }

    /// Counts `times` messages, or takes one back if `times` is -1.
    #[inline(always)]
    pub fn count_message(&mut self, direction: Direction, comm: ObjectId, peer: WorldRank, tag: i32, times: i64) {
        // A receive may complete after its communicator has been freed.
        let known = match self.get(comm) {
            Some(known) => Some(known),
            None => self.former.iter_mut().rfind(|known| known.object.id == comm),
        };
        if let Some(known) = known {
            known.messages.entry((peer, PeerCounts::class(tag))).or_default()[direction as usize] +=
                TagSums::of(tag, times);
        }
    }

    /// What readers have counted, or would have if the timeline had no gap.
    pub fn counts(&self) -> Counts {
        let counts = |known: &LiveObject| {
            let messages = known.messages.iter().map(|(&key, &sums)| (key, sums)).collect();
            let collectives = known.collectives.wrapping_add_signed(known.recounted);
            (known.object.identity, ObjectCounts { collectives, messages })
        };
        Counts(self.former.iter().chain(&self.known).map(counts).collect())
    }

    /// How many rows [`Objects::states`] would have, counting to about `most`.
    pub fn rows(&self, most: usize) -> usize {
        self.former.iter().chain(&self.known).take(most).map(|known| 1 + known.messages.len()).sum()
    }

    pub fn states(&self) -> Vec<ObjectState> {
        let state = |known: &LiveObject| {
            let numbers = (1..=known.collectives).rev().take(RECENT);
            let recent = numbers.map_while(|number| {
                let (site, root, size, reduction) = known.recent[number as usize % RECENT];
                let (site, size) = (SiteId(site), u32::try_from(size).ok());
                (site.0 != u32::MAX).then_some(Collective { site, root: WorldRank(root), size, reduction })
            });
            let mut recent: Vec<_> = recent.collect();
            recent.reverse();
            let messages = known.messages.iter().map(|(&(peer, class), sums)| {
                let [sent, received] =
                    sums.map(|sums| MessageCount { count: sums.count as u32, tag_sum: sums.tags as u32 });
                PeerCounts { peer, class, sent, received }
            });
            let mut messages: Vec<_> = messages.collect();
            messages.sort_by_key(|counts| (counts.peer, counts.class));
            ObjectState { object: known.object.clone(), collectives: known.collectives, recent, messages }
        };
        self.former.iter().chain(&self.known).map(state).collect()
    }
}
