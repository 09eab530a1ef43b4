//! Threads number their modules and sites on their own, to need no lock. Here those numbers become the process's.

use ranktrace_model::{Frame, Function, Module, Note, Peer, Site, SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::lane::Ruts;

/// One thread's numbers. It may give a number a new meaning at any time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Aliases {
    modules: FxHashMap<u32, u32>,
    sites: Vec<(Function, SiteId)>,
    /// The same, for those that the inner loop may take.
    #[serde(skip)]
    plain: Vec<Option<Plain>>,
    #[serde(skip)]
    pub ruts: Option<Ruts>,
}

pub(crate) struct Plain {
    pub call: Function,
    pub site: SiteId,
    /// The object and the rank in it that the site last named, as a slot has them, and that rank in the world. An
    /// object's members never change.
    pub route: (u64, Peer),
}

impl Aliases {
    #[inline(always)]
    pub fn plain_site(&mut self, alias: u32) -> Option<&mut Plain> {
        self.plain.get_mut(alias as usize)?.as_mut()
    }

    pub fn mark_plain(&mut self, alias: u32) {
        if let Some(plain @ None) = self.plain.get_mut(alias as usize) {
            // No object has this id.
            let route = (u64::MAX, Peer::NONE);
            *plain = self.sites.get(alias as usize).map(|&(call, site)| Plain { call, site, route });
        }
    }

    #[inline(always)]
    pub fn site(&self, alias: u32) -> Option<(Function, SiteId)> {
        self.sites.get(alias as usize).copied()
    }
}

#[derive(Default)]
pub struct Modules {
    ids: FxHashMap<Module, u32>,
    /// By id.
    pub(crate) all: Vec<Module>,
}

impl Modules {
    /// The module's id, and the note to write if it is new to the process.
    pub fn intern(&mut self, module: Module) -> (u32, Option<Note>) {
        let next = self.all.len() as u32;
        let id = *self.ids.entry(Module { id: 0, ..module.clone() }).or_insert(next);
        let new = (id == next).then_some(Module { id, ..module });
        self.all.extend(new.clone());
        (id, new.map(Note::Module))
    }

    /// As [`Modules::intern`], for a module that a thread has numbered.
    pub(crate) fn alias(&mut self, aliases: &mut Aliases, module: Module) -> Option<Note> {
        let alias = module.id;
        let (id, note) = self.intern(module);
        aliases.modules.insert(alias, id);
        note
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    ids: FxHashMap<(Function, Vec<Frame>), SiteId>,
    /// By id.
    pub all: Vec<Site>,
}

impl Sites {
    pub fn get(&self, site: SiteId) -> Option<&Site> {
        self.all.get(site.0 as usize)
    }

    /// As [`Modules::intern`].
    pub fn intern(&mut self, site: Site) -> (SiteId, Option<Note>) {
        let next = SiteId(self.all.len() as u32);
        let id = *self.ids.entry((site.call, site.frames.clone())).or_insert(next);
        let new = (id == next).then_some(Site { id, ..site });
        self.all.extend(new.clone());
        (id, new.map(Note::Site))
    }

    /// As [`Modules::alias`].
    pub fn alias(&mut self, aliases: &mut Aliases, mut site: Site) -> Option<Note> {
        for frame in &mut site.frames {
            frame.module = frame.module.and_then(|alias| aliases.modules.get(&alias).copied());
        }
        let (alias, call) = (site.id.0 as usize, site.call);
        let (id, note) = self.intern(site);
        // A thread counts up from 0, and starts again when it empties its cache.
        aliases.ruts.take_if(|_| alias < aliases.sites.len());
        aliases.sites.truncate(alias);
        aliases.sites.push((call, id));
        aliases.plain.truncate(alias);
        aliases.plain.push(None);
        note
    }
}
