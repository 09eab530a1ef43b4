//! Gives all threads of a team the same sites. A worker's own stacks end in the runtime, so they are continued with the
//! callers of its region.

use ranktrace_model::{Function, Note, Paradigm, Site, StackId};

use crate::observer::{CallObserver, TeamPart};
use crate::teams::RegionSites;
use crate::thread_decoder::{Collector, ThreadDecoder};

impl RegionSites {
    #[inline(always)]
    pub(super) fn part_of_worker(self) -> TeamPart {
        TeamPart { root: Some(self.callers), is_parallel: true }
    }
}

impl Collector {
    /// The site with this function and stack, which is defined if it is new.
    fn derived_site<O: CallObserver + ?Sized>(&mut self, call: Function, stack: StackId, observer: &mut O) -> Site {
        let (site, is_new) = self.sites.intern(call, stack);
        if is_new {
            self.log.write_stacks(observer.stacks());
            self.log.note(0, 0, &Note::Site(site));
        }
        site
    }

    /// The site that a thread has defined, with the stack that its whole team has there. `region` is its innermost one.
    #[inline(always)]
    fn team_site<O: CallObserver + ?Sized>(
        &mut self,
        own: Site,
        root: Option<StackId>,
        region: Option<&RegionSites>,
        observer: &mut O,
    ) -> Site {
        let key = (own.id, root, region.map(|it| it.region));
        if let Some(&id) = self.sites.in_teams.get(&key) {
            return Site { id, ..own };
        }
        let stack = observer.stacks().in_region(own.stack, root, false);
        // A jump from the end of the region's code leaves no frame of that code.
        let jumped_from = region.filter(|it| it.callers == stack).and_then(|it| self.sites.get(it.region));
        let site = self.derived_site(own.call, jumped_from.map_or(stack, |region| region.stack), observer);
        self.sites.in_teams.insert(key, site.id);
        site
    }

    #[inline(always)]
    pub(super) fn region_sites<O: CallObserver + ?Sized>(
        &mut self,
        own: Site,
        root: Option<StackId>,
        observer: &mut O,
    ) -> RegionSites {
        if let Some(&sites) = self.sites.regions.get(&(own.id, root)) {
            return sites;
        }
        // A region's innermost frame is its own code, which is no caller of that.
        let stacks = observer.stacks();
        let (stack, callers) = (stacks.in_region(own.stack, root, false), stacks.caller(own.stack));
        let callers = stacks.in_region(callers, root, false);
        let [region, fork, join] =
            [own.call, Function::omp_fork, Function::omp_join].map(|call| self.derived_site(call, stack, observer).id);
        let idle = self.derived_site(Function::omp_idle, StackId::default(), observer).id;
        let sites = RegionSites { region, fork, join, idle, callers };
        self.sites.regions.insert((own.id, root), sites);
        sites
    }
}

impl ThreadDecoder {
    #[inline(always)]
    pub(in crate::thread_decoder) fn own_site(&self, alias: u32, collector: &Collector) -> Option<Site> {
        collector.sites.get(self.aliases.site(alias)?).copied()
    }

    /// The site that the thread has this number for.
    #[inline(always)]
    pub(crate) fn known_site<O: CallObserver + ?Sized>(
        &self,
        alias: u32,
        collector: &mut Collector,
        observer: &mut O,
    ) -> Option<Site> {
        let own = self.own_site(alias, collector)?;
        Some(if own.call.paradigm() == Paradigm::OpenMp {
            collector.team_site(own, self.team.root(), self.team.members.last().map(|it| &it.sites), observer)
        } else {
            own
        })
    }
}
