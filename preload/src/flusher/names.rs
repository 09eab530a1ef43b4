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
pub struct Modules(FxHashMap<Module, u32>);

impl Modules {
    /// The module's id, and the note to write if it is new to the process.
    pub fn intern(&mut self, module: Module) -> (u32, Option<Note>) {
        let next = self.0.len() as u32;
        let id = *self.0.entry(Module { id: 0, ..module.clone() }).or_insert(next);
        (id, (id == next).then_some(Note::Module(Module { id, ..module })))
    }

    /// As [`Modules::intern`], for a module that a thread has numbered.
    pub fn alias(&mut self, aliases: &mut Aliases, module: Module) -> Option<Note> {
        let alias = module.id;
        let (id, note) = self.intern(module);
        aliases.modules.insert(alias, id);
        note
    }
}

#[derive(Default)]
pub struct Sites(FxHashMap<(Call, Vec<Frame>), SiteId>);

impl Sites {
    /// Returns the note to write, if the site is new to the process.
    pub fn alias(&mut self, aliases: &mut Aliases, mut site: Site) -> Option<Note> {
        for frame in &mut site.frames {
            frame.module = frame.module.and_then(|alias| aliases.modules.get(&alias).copied());
        }
        let next = SiteId(self.0.len() as u32);
        let id = *self.0.entry((site.call, site.frames.clone())).or_insert(next);
        // A thread counts up from 0, and starts again when it empties its cache.
        aliases.sites.truncate(site.id.0 as usize);
        aliases.sites.push((site.call, id));
        aliases.plain.truncate(site.id.0 as usize);
        aliases.plain.push(None);
        (id == next).then_some(Note::Site(Site { id, ..site }))
    }
}
