//! The communicators, windows and files that operations refer to, and what has been done on each. An object outlives
//! its freeing for as long as requests need it.

use ranktrace_model::snapshot::{Collective, MessageCount, ObjectState, PeerCounts};
use ranktrace_model::{Object, ObjectId, Peer, SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::message_counts::{Batch, Tray, Way};

/// How many of an object's collectives are remembered. A rank that disagrees on one may run on for a few more.
const RECENT: usize = 8;
const FORMER: usize = 4;

#[derive(Serialize, Deserialize)]
struct Known {
    object: Object,
    /// The program's handle, persistent requests, and receives whose source is not known yet.
    holders: u64,
    collectives: u64,
    /// The site, root and size of collective `n`, at `n % RECENT`. The size is negative if members need not agree.
    recent: [(u32, i32, i32); RECENT],
    messages: FxHashMap<(Peer, u8), [MessageCount; 2]>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    known: Vec<Known>,
    places: FxHashMap<ObjectId, usize>,
    /// The place of the one used last.
    favourite: usize,
    #[serde(skip)]
    tray: Tray,
    /// The last few that are gone, oldest first: other members may still be in a call on one.
    former: Vec<Known>,
    /// Those that nothing holds any more, until readers have been told.
    pub gone: Vec<ObjectId>,
}

impl Objects {
    pub fn define(&mut self, object: &Object) {
        self.remove(object.id);
        self.places.insert(object.id, self.known.len());
        let (object, messages) = (object.clone(), FxHashMap::default());
        self.known.push(Known { object, holders: 1, collectives: 0, recent: Default::default(), messages });
    }

    #[inline(always)]
    fn get(&mut self, object: ObjectId) -> Option<&mut Known> {
        if self.known.get(self.favourite).is_none_or(|known| known.object.id != object) {
            self.favour(object)?;
        }
        self.known.get_mut(self.favourite)
    }

    #[inline(never)]
    fn favour(&mut self, object: ObjectId) -> Option<()> {
        self.places.get(&object).map(|&place| self.favourite = place)
    }

    /// Ranks in calls refer to the remote group, if there is one. Negative ranks are [`Peer`]'s constants already, and
    /// one too large is [`Peer::NONE`]. `None` if the object's definition was dropped.
    #[inline(always)]
    pub fn world_rank(&mut self, object: ObjectId, rank: i32) -> Option<Peer> {
        let Object { members, remote, .. } = &self.get(object)?.object;
        Some(if rank < 0 {
            Peer(rank)
        } else {
            remote.as_ref().unwrap_or(members).get(rank as u32).unwrap_or(Peer::NONE)
        })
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

    fn remove(&mut self, object: ObjectId) -> Option<Known> {
        let place = self.places.remove(&object).filter(|&place| place < self.known.len())?;
        let known = self.known.swap_remove(place);
        self.places.extend(self.known.get(place).map(|moved| (moved.object.id, place)));
        Some(known)
    }

    /// Returns the collective's number.
    #[inline(always)]
    pub fn enter_collective(&mut self, object: ObjectId, site: SiteId, root: Peer, size: i32) -> u64 {
        let Some(known) = self.get(object) else { return 0 };
        known.collectives = known.collectives.wrapping_add(1);
        known.recent[known.collectives as usize % RECENT] = (site.0, root.0, size);
        known.collectives
    }

    /// The last collective was refused.
    pub fn undo_collective(&mut self, object: ObjectId) {
        if let Some(known) = self.get(object) {
            // No site has this id, so the one that it replaced is not shown.
            known.recent[known.collectives as usize % RECENT].0 = u32::MAX;
            known.collectives = known.collectives.saturating_sub(1);
        }
    }

    /// As [`Tray::add`].
    #[inline(always)]
    pub fn count_mail(&mut self, way: Way, comm: ObjectId, peer: Peer, tag: i32, times: u32) {
        if let Some(batch) = self.tray.add(way, comm, peer, tag, times) {
            self.file(batch);
        }
    }

    #[inline(never)]
    fn file(&mut self, batch: Batch) {
        if batch.is_empty() {
            return;
        }
        let known = self.places.get(&batch.object()).and_then(|&place| self.known.get_mut(place));
        // The receive that was its last holder is counted afterwards.
        let known = known.or_else(|| self.former.iter_mut().rfind(|known| known.object.id == batch.object()));
        let Some(known) = known else { return };
        for (sum, counts) in known.messages.entry(batch.kind()).or_default().iter_mut().zip(batch.counts) {
            sum.count = sum.count.wrapping_add(counts.count);
            sum.tag_sum = sum.tag_sum.wrapping_add(counts.tag_sum);
        }
    }

    /// Before they are saved or shown.
    pub fn settle(&mut self) {
        self.tray.empty().for_each(|batch| self.file(batch));
    }

    /// How many rows [`Objects::states`] would have, counting to about `most`.
    pub fn rows(&self, most: usize) -> usize {
        self.former.iter().chain(&self.known).take(most).map(|known| 1 + known.messages.len()).sum()
    }

    pub fn states(&self) -> Vec<ObjectState> {
        let state = |known: &Known| {
            let numbers = (1..=known.collectives).rev().take(RECENT);
            let recent = numbers.map_while(|number| {
                let (site, root, size) = known.recent[number as usize % RECENT];
                let (site, size) = (SiteId(site), u32::try_from(size).ok());
                (site.0 != u32::MAX).then_some(Collective { site, root: Peer(root), size })
            });
            let mut recent: Vec<_> = recent.collect();
            recent.reverse();
            let messages = known.messages.iter().map(|(&(peer, class), &[sent, received])| PeerCounts {
                peer,
                class,
                sent,
                received,
            });
            let mut messages: Vec<_> = messages.collect();
            messages.sort_by_key(|counts| (counts.peer, counts.class));
            ObjectState { object: known.object.clone(), collectives: known.collectives, recent, messages }
        };
        self.former.iter().chain(&self.known).map(state).collect()
    }
}
