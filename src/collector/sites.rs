//! Threads number their modules and sites on their own, to need no lock. Here those numbers become the process's.

use ranktrace_model::{Frame, Function, Module, ModuleId, Name, NameId, Site, SiteId, StackId, Stacks};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::teams::RegionSites;

/// One thread's numbers. It may give a number a new meaning at any time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Aliases {
    modules: FxHashMap<ModuleId, ModuleId>,
    names: FxHashMap<NameId, NameId>,
    sites: Vec<SiteId>,
    /// The sites whose calls the fast path may take.
    #[serde(skip)]
    plain: Vec<Option<Site>>,
}

impl Aliases {
    pub fn plain_site(&self, alias: u32) -> Option<Site> {
        *self.plain.get(alias as usize)?
    }

    pub fn mark_plain(&mut self, alias: u32, site: Site) {
        if let Some(plain) = self.plain.get_mut(alias as usize) {
            *plain = Some(site);
        }
    }

    #[inline(always)]
    pub fn site(&self, alias: u32) -> Option<SiteId> {
        self.sites.get(alias as usize).copied()
    }

    pub fn add_module(&mut self, module: Module, stacks: &mut Stacks) {
        self.modules.insert(module.id, stacks.intern_module(module));
    }

    pub fn add_name(&mut self, name: &Name, stacks: &mut Stacks) {
        self.names.insert(name.id, stacks.intern_name(&name.function, &name.file));
    }

    /// The stack of frames that have the thread's numbers for their modules and names.
    pub fn stack(&self, mut frames: Vec<Frame>, stacks: &mut Stacks) -> StackId {
        for frame in &mut frames {
            match frame {
                Frame::Native { module, .. } => *module = self.modules.get(module).copied().unwrap_or(ModuleId::NONE),
                Frame::Interpreted { function, .. } => {
                    *function = self.names.get(function).copied().unwrap_or_else(|| stacks.intern_name("", ""))
                }
                Frame::Missing => {}
            }
        }
        stacks.intern(&frames)
    }

    /// A thread counts its sites up from 0, and starts again when it empties its cache. Returns whether it has.
    pub fn add_site(&mut self, alias: u32, site: SiteId) -> bool {
        let is_reused = (alias as usize) < self.sites.len();
        self.sites.truncate(alias as usize);
        self.sites.push(site);
        self.plain.truncate(alias as usize);
        self.plain.push(None);
        is_reused
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    ids: FxHashMap<(Function, StackId), SiteId>,
    /// By id.
    pub all: Vec<Site>,
    /// For a site that a thread has defined, the root of that thread's stacks and its region: the site that its whole
    /// team has there, or for a region all its sites.
    pub in_teams: FxHashMap<(SiteId, Option<StackId>, Option<SiteId>), SiteId>,
    pub regions: FxHashMap<(SiteId, Option<StackId>), RegionSites>,
}

impl Sites {
    pub fn get(&self, site: SiteId) -> Option<&Site> {
        self.all.get(site.0 as usize)
    }

    /// Recursion makes new paths without end. Once there are many sites, only the innermost frames tell a new one
    /// apart.
    pub fn shorten(&self, frames: &mut Vec<Frame>) {
        const MAX_WHOLE: usize = 16 << 10;
        if self.all.len() >= MAX_WHOLE && frames.len() > Site::DEPTH {
            frames.splice(Site::DEPTH.., [Frame::Missing]);
        }
    }

    /// Also returns whether the site is new.
    pub fn intern(&mut self, call: Function, stack: StackId) -> (Site, bool) {
        let next = SiteId(self.all.len() as u32);
        let site = Site { id: *self.ids.entry((call, stack)).or_insert(next), call, stack };
        self.all.extend((site.id == next).then_some(site));
        (site, site.id == next)
    }
}
