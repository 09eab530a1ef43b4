//! Says what each spot means, and which spots of different processes are the same code.

use std::sync::Arc;

use ranktrace_model::function::Shape;
use ranktrace_model::marks::LabelId;
use ranktrace_model::{Function, Paradigm, Role, Site, SiteId, usage};
use rustc_hash::FxHashMap;

use super::Input;
use super::stretches::{Doing, Spot, Stretches};
use crate::place::{CodeRegion, Place};
use crate::usage::poll_backoff::PollBackoff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Compute,
    Mpi,
    /// Failed polls with nothing done between them.
    Spinning,
    /// Failed polls with work between them. So much of the time is inside the calls, and the rest is that spot's.
    Polls {
        inside: f64,
        between: u32,
    },
    Init,
    Finalize,
    Join,
    /// Any other pthread call.
    Pthread,
    Stalled,
    Unknown,
}

pub(super) struct Legend {
    /// These three are by spot.
    pub activities: Vec<Activity>,
    pub codes: Vec<u32>,
    /// Whether it is time between calls that the samples show to be mostly sleep.
    pub is_sleep: Vec<bool>,
    /// By code.
    pub places: Vec<Arc<Place>>,
}

impl Legend {
    pub fn new(stretches: &Stretches, inputs: &[Input]) -> Self {
        let mut calls = FxHashMap::default();
        let call_codes = inputs.iter().map(|input| {
            let code = |(site, path): (&Site, _)| {
                let next = calls.len() as u32;
                SiteId(*calls.entry((site.call, path)).or_insert(next))
            };
            input.sites.iter().zip(input.paths).map(code).collect::<Vec<_>>()
        });
        let call_codes: Vec<_> = call_codes.collect();
        let mut names = FxHashMap::default();
        let label_codes = inputs.iter().map(|input| {
            let code = |name| {
                let next = names.len() as u32;
                LabelId(*names.entry(name).or_insert(next))
            };
            input.labels.iter().map(code).collect::<Vec<_>>()
        });
        let label_codes: Vec<_> = label_codes.collect();
        let asleep: Vec<_> = inputs.iter().map(|input| PollBackoff::of(input.usage)).collect();
        let (mut known, mut legend) = (
            FxHashMap::default(),
            Self { activities: Vec::new(), codes: Vec::new(), is_sleep: Vec::new(), places: Vec::new() },
        );
        for spot in &stretches.spots {
            let process = spot.process as usize;
            let activity = activity(spot, stretches, &inputs[process], &asleep[process]);
            let region = match spot.doing {
                _ if activity == Activity::Unknown => Some(usage::Region::Unknown),
                Doing::In(usage::Region::Between(_, Some(site)) | usage::Region::Within(_, _, Some(site)))
                    if activity == Activity::Spinning =>
                {
                    Some(usage::Region::Call(site))
                }
                Doing::In(region) => Some(region),
                Doing::Polls { site, .. } => Some(usage::Region::Call(site)),
                Doing::Stalled => None,
            };
            let common = |SiteId(site)| call_codes[process][site as usize];
            let named = |LabelId(label)| label_codes[process][label as usize];
            let key = region.map(|region| match region {
                usage::Region::Call(site) => usage::Region::Call(common(site)),
                usage::Region::Between(after, before) => usage::Region::Between(after.map(common), before.map(common)),
                usage::Region::Within(label, after, before) => {
                    usage::Region::Within(named(label), after.map(common), before.map(common))
                }
                usage::Region::Before(after, label) => usage::Region::Before(after.map(common), named(label)),
                usage::Region::Unknown => region,
            });
            legend.activities.push(activity);
            legend.is_sleep.push(activity == Activity::Compute && region.is_some_and(|it| asleep[process].has(it)));
            legend.codes.push(*known.entry(key).or_insert_with(|| {
                legend.places.push(Arc::new(place(region, &inputs[process])));
                legend.places.len() as u32 - 1
            }));
        }
        legend
    }

    /// Whether it is a wait at a condition, a barrier or a semaphore, which another thread ends.
    #[inline]
    pub fn awaits_signal(&self, spot: u32) -> bool {
        let waits = |call: Function| matches!(call.role(), Role::Condition | Role::Barrier);
        self.activities[spot as usize] == Activity::Pthread && self.place(spot).call.is_some_and(waits)
    }

    pub fn place(&self, spot: u32) -> &Arc<Place> {
        &self.places[self.codes[spot as usize] as usize]
    }
}

/// Anything but [`Activity::Unknown`] means that the spot's sites are defined.
fn activity(spot: &Spot, all: &Stretches, input: &Input, naps: &PollBackoff) -> Activity {
    let call = |SiteId(site)| input.sites.get(site as usize).map(|site| site.call);
    let known = || {
        Some(match spot.doing {
            Doing::In(usage::Region::Unknown) => return None,
            Doing::In(
                region @ (usage::Region::Between(..) | usage::Region::Within(..) | usage::Region::Before(..)),
            ) => {
                let bounds = region.bounds().filter(|_| !input.hides_calls)?;
                bounds.into_iter().flatten().try_for_each(|site| call(site).map(drop))?;
                if naps.poll(region, input.sites).is_some() { Activity::Spinning } else { Activity::Compute }
            }
            Doing::In(usage::Region::Call(site)) => match call(site)? {
                call if call.role() == Role::Join => Activity::Join,
                call => match (call.paradigm(), call.spec().shape) {
                    (Paradigm::Pthread, _) => Activity::Pthread,
                    (_, Shape::Init | Shape::SessionInit) => Activity::Init,
                    (_, Shape::Finalize) => Activity::Finalize,
                    _ => Activity::Mpi,
                },
            },
            Doing::Polls { site, loose, within } => {
                call(site)?;
                if !loose || naps.has(usage::Region::Call(site)) {
                    return Some(Activity::Spinning);
                }
                let between = Doing::In(usage::Region::between(within, Some(site), Some(site)));
                let between = *all.processes[spot.process as usize].spots.get(&between)?;
                Activity::Polls {
                    inside: (spot.polled_ns[0] as f64 / spot.polled_ns[1].max(1) as f64).min(1.0),
                    between,
                }
            }
            Doing::Stalled => Activity::Stalled,
        })
    };
    known().unwrap_or(Activity::Unknown)
}

/// With no region, the time that the tracer took.
fn place(region: Option<usage::Region>, input: &Input) -> Place {
    let Some(region) = region else {
        return Place { region: CodeRegion::Stall.into(), ..Place::default() };
    };
    Place::of(region, input.sites, input.paths, input.labels)
}
