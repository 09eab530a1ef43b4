//! Sorts a process's time into categories, says what each means, and finds the same code in different processes.

use std::sync::Arc;

use ranktrace_model::marks::LabelId;
use ranktrace_model::usage::Section;
use ranktrace_model::{Function, Paradigm, Role, SiteId};
use rustc_hash::FxHashMap;

use crate::place::{CodeRegion, Place};
use crate::process::ProcessProfile;

/// What a thread is doing, by its own process's sites and labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doing {
    /// A call, or the computation between calls.
    In(Section),
    /// A run of failed polls, by the site of its first. Between `loose` polls the thread works or sleeps.
    Polls { site: SiteId, loose: bool, within: Option<LabelId> },
    /// The computation in a parallel region, up to a call or to the region's end.
    Parallel { region: SiteId, before: Option<SiteId> },
    /// Waiting for the trace to be written.
    Stalled,
}

impl Doing {
    /// A number for the commonest cases, which is never 0.
    #[inline(always)]
    pub fn shorthand(self) -> Option<u32> {
        const BITS: u32 = 15;
        match self {
            Self::In(Section::Call(SiteId(site))) if site >> BITS == 0 => Some(1 << 31 | site),
            Self::In(Section::Between(Some(SiteId(after)), Some(SiteId(before)))) if (after | before) >> BITS == 0 => {
                Some(1 << 30 | after << BITS | before)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activity {
    Compute,
    Mpi,
    /// Failed polls with nothing done between them.
    Spinning,
    /// Failed polls with work between them. The share `inside` lies in the calls, and the rest in category `between`.
    Polls {
        inside: f64,
        between: u32,
    },
    /// A call that starts or ends MPI.
    Setup,
    Join,
    /// Any other call of pthread's or OpenMP's.
    ThreadWait,
    Stalled,
    Unknown,
}

/// One thing that one process does. Each interval belongs to one category.
pub(super) struct Category {
    pub process: u32,
    pub doing: Doing,
    /// How many threads wait here in a pthread call.
    pub threads: u32,
    /// For loose polls: the time inside the calls, and in the whole runs.
    pub polled_ns: [u64; 2],
}

/// What a [`Category`] means. That is known only once the whole trace is read.
pub(super) struct Meaning {
    pub activity: Activity,
    /// True for time between calls that the samples show to be mostly sleep.
    pub is_sleep: bool,
    pub place: Arc<Place>,
    /// It is equal for equal places, in any process, and is less than the number of categories.
    pub place_id: u32,
}

impl Meaning {
    /// Whether it is a wait at a condition, a barrier or a semaphore, which another thread ends.
    #[inline]
    pub fn awaits_signal(&self) -> bool {
        let waits = |call: Function| matches!(call.role(), Role::Condition | Role::Barrier);
        self.activity == Activity::ThreadWait && self.place.call.is_some_and(waits)
    }
}

impl super::Timelines {
    /// Finds the meaning of each category.
    pub(super) fn classify(&mut self, profiles: &[ProcessProfile]) {
        let mut places = FxHashMap::<Arc<Place>, u32>::default();
        for category in &self.categories {
            let profile @ ProcessProfile { backoff, sites, .. } = &profiles[category.process as usize];
            let activity = self.activity(category, profile).unwrap_or(Activity::Unknown);
            let section = match (category.doing, activity) {
                (_, Activity::Unknown) => Some(Section::Unknown),
                (Doing::In(section), _) => Some(backoff.poll(section, sites).map_or(section, Section::Call)),
                (Doing::Polls { site, .. }, _) => Some(Section::Call(site)),
                (Doing::Stalled | Doing::Parallel { .. }, _) => None,
            };
            let other = || match category.doing {
                Doing::Parallel { region, before } => {
                    let before = before.and_then(|site| Some((sites.get(site.0 as usize)?.call, profile.path(site))));
                    Place::in_region(&profile.path(region), before.as_ref().map(|(call, path)| (*call, path)))
                }
                _ => Place { region: CodeRegion::Stall.into(), ..Place::default() },
            };
            let next_id = places.len() as u32;
            let entry = places.entry(section.map_or_else(other, |section| Place::of(section, profile)).into());
            let (place, place_id) = (entry.key().clone(), *entry.or_insert(next_id));
            let is_sleep = activity == Activity::Compute && section.is_some_and(|section| backoff.has(section));
            self.meanings.push(Meaning { activity, is_sleep, place, place_id });
        }
    }

    /// `None` if it is not known, as when the trace never defined the category's sites.
    fn activity(&self, category: &Category, profile: &ProcessProfile) -> Option<Activity> {
        let ProcessProfile { backoff, sites, .. } = profile;
        let call = |SiteId(site)| sites.get(site as usize).map(|site| site.call);
        Some(match category.doing {
            Doing::In(Section::Call(site)) => match call(site).map(|call| (call.paradigm(), call.role()))? {
                (_, Role::Join) => Activity::Join,
                (Paradigm::Pthread | Paradigm::OpenMp, _) => Activity::ThreadWait,
                (Paradigm::Mpi, Role::Setup) => Activity::Setup,
                _ => Activity::Mpi,
            },
            Doing::In(section) => {
                let bounds = section.bounds().filter(|_| !profile.hides_calls())?;
                bounds.into_iter().flatten().try_for_each(|site| call(site).map(drop))?;
                if backoff.poll(section, sites).is_some() { Activity::Spinning } else { Activity::Compute }
            }
            Doing::Polls { site, loose, within } => {
                call(site)?;
                if !loose || backoff.has(Section::Call(site)) {
                    return Some(Activity::Spinning);
                }
                let between = Doing::In(Section::between(within, Some(site), Some(site)));
                let between = *self.processes[category.process as usize].categories.get(&between)?;
                let [inside, whole] = category.polled_ns;
                Activity::Polls { inside: (inside as f64 / whole.max(1) as f64).min(1.0), between }
            }
            Doing::Parallel { region, .. } => {
                call(region).filter(|_| !profile.hides_calls()).map(|_| Activity::Compute)?
            }
            Doing::Stalled => Activity::Stalled,
        })
    }
}
