//! The communicators, windows and files that operations refer to. An object outlives its freeing for as long as
//! requests need it.

use std::rc::Rc;

use ranktrace_schema::{Members, Object, ObjectId, Peer};
use rustc_hash::FxHashMap;

struct Known {
    /// Whom ranks in calls refer to: the remote group, if there is one.
    peers: Rc<Members>,
    /// The program's handle, persistent requests, and receives whose source is not known yet.
    holders: u64,
}

#[derive(Default)]
pub struct Objects {
    known: FxHashMap<ObjectId, Known>,
    /// The one used last.
    favourite: Option<(ObjectId, Rc<Members>)>,
    /// Those that nothing holds any more, until readers have been told.
    pub gone: Vec<ObjectId>,
}

impl Objects {
    pub fn define(&mut self, object: &Object) {
        let peers = Rc::new(object.remote.as_ref().unwrap_or(&object.members).clone());
        self.known.insert(object.id, Known { peers, holders: 1 });
    }

    /// Negative ranks are [`Peer`]'s constants already, and one too large is [`Peer::NONE`]. `None`
    /// if the object's definition was dropped.
    #[inline(always)]
    pub fn world_rank(&mut self, object: ObjectId, rank: i32) -> Option<Peer> {
        let peers = match &self.favourite {
            Some((favourite, peers)) if *favourite == object => peers,
            _ => self.favour(object)?,
        };
        Some(if rank < 0 { Peer(rank) } else { peers.get(rank as u32).unwrap_or(Peer::NONE) })
    }

    #[inline(never)]
    fn favour(&mut self, object: ObjectId) -> Option<&Members> {
        Some(&self.favourite.insert((object, self.known.get(&object)?.peers.clone())).1)
    }

    #[inline(never)]
    pub fn hold(&mut self, object: ObjectId) {
        self.known.entry(object).and_modify(|known| known.holders += 1);
    }

    #[inline(never)]
    pub fn release(&mut self, object: ObjectId) {
        match self.known.get_mut(&object) {
            Some(known) if known.holders > 1 => known.holders -= 1,
            _ => self.gone.extend(self.known.remove(&object).map(|_| object)),
        }
    }
}
