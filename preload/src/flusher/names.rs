//! Threads number their modules and sites on their own, to need no lock. Here those numbers become the process's.

use ranktrace_schema::{Call, Frame, Module, Note, Site, SiteId};
use rustc_hash::FxHashMap;

/// One thread's numbers. It may give a number a new meaning at any time.
#[derive(Default)]
pub struct Aliases {
    modules: FxHashMap<u32, u32>,
    sites: Vec<(Call, SiteId)>,
    /// The same, for those whose state has been defined and whose call is not persistent.
    plain: Vec<Option<(Call, SiteId)>>,
}

impl Aliases {
    #[inline(always)]
    pub fn plain_site(&self, alias: u32) -> Option<(Call, SiteId)> {
        *self.plain.get(alias as usize)?
    }

    /// A call from the site has been written.
    pub fn mark_used(&mut self, alias: u32) {
        if let Some(plain) = self.plain.get_mut(alias as usize) {
            *plain = self.sites.get(alias as usize).copied().filter(|(call, _)| !call.spec().persistent);
        }
    }

    #[inline(always)]
    pub fn site(&self, alias: u32) -> Option<(Call, SiteId)> {
        self.sites.get(alias as usize).copied()
    }
}

#[derive(Default)]
pub struct Names {
    modules: FxHashMap<Module, u32>,
    sites: FxHashMap<(Call, Vec<Frame>), SiteId>,
}

impl Names {
    /// Returns the note to write, if the module is new to the process.
    pub fn module(&mut self, aliases: &mut Aliases, module: Module) -> Option<Note> {
        let next = self.modules.len() as u32;
        let id = *self.modules.entry(Module { id: 0, ..module.clone() }).or_insert(next);
        aliases.modules.insert(module.id, id);
        (id == next).then_some(Note::Module(Module { id, ..module }))
    }

    /// Returns the note to write, if the site is new to the process.
    pub fn site(&mut self, aliases: &mut Aliases, mut site: Site) -> Option<Note> {
        for frame in &mut site.frames {
            frame.module = frame.module.and_then(|alias| aliases.modules.get(&alias).copied());
        }
        let next = SiteId(self.sites.len() as u32);
        let id = *self.sites.entry((site.call, site.frames.clone())).or_insert(next);
        // A thread counts up from 0, and starts again when it empties its cache.
        aliases.sites.truncate(site.id.0 as usize);
        aliases.sites.push((site.call, id));
        aliases.plain.truncate(site.id.0 as usize);
        aliases.plain.push(None);
        (id == next).then_some(Note::Site(Site { id, ..site }))
    }
}
