//! Names the stretches of a thread's life: its calls, and the computation between them or in the program's regions.

use std::sync::Arc;

use ranktrace_model::marks::LabelId;
use ranktrace_model::{Role, Site, SiteId, usage};
use ranktrace_symbols::CallPath;
use serde::{Serialize, Serializer};

/// What a thread is doing in a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Compute,
    /// In an MPI call other than those of `Setup`.
    Mpi,
    /// In a lock, a barrier or another pthread call.
    Pthread,
    /// In `MPI_Init`, `MPI_Finalize` or their kin.
    Setup,
    #[default]
    Unknown,
}

/// Sites differ by their whole paths, but regions with one name are one to the reader.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub phase: Phase,
    /// `None` if the phase is unknown.
    pub name: Option<Arc<str>>,
}

impl Serialize for Region {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl Region {
    pub fn of_call(phase: Phase, function: &str, path: &CallPath) -> Self {
        Self { phase, name: Some(name_call(function, path).into()) }
    }

    /// A region with a site or label that the trace never defined is unknown.
    pub fn of(region: usage::Region, sites: &[Site], paths: &[CallPath], labels: &[Arc<str>]) -> Self {
        let label = |LabelId(id)| labels.get(id as usize);
        let call = |SiteId(id)| {
            let (site, path) = sites.get(id as usize).zip(paths.get(id as usize))?;
            Some(name_call(site.call.name(), path))
        };
        let named = || {
            let (phase, name) = match region {
                usage::Region::Call(site) => (phase_of(sites.get(site.0 as usize)?), call(site)?),
                usage::Region::Between(after, before) => {
                    let name = match (after, before) {
                        (Some(after), Some(before)) => {
                            format!("compute after {}, before {}", call(after)?, call(before)?)
                        }
                        (Some(after), None) => format!("compute after {}", call(after)?),
                        (None, Some(before)) => format!("compute before {}", call(before)?),
                        (None, None) => "compute".to_owned(),
                    };
                    (Phase::Compute, name)
                }
                usage::Region::Within(id, ..) => {
                    return Some(Self { phase: Phase::Compute, name: Some(label(id)?.clone()) });
                }
                usage::Region::Before(None, id) => (Phase::Compute, format!("compute before region {}", label(id)?)),
                usage::Region::Before(Some(after), id) => {
                    (Phase::Compute, format!("compute after {}, before region {}", call(after)?, label(id)?))
                }
                usage::Region::Unknown => return None,
            };
            Some(Self { phase, name: Some(name.into()) })
        };
        named().unwrap_or_default()
    }
}

fn name_call(function: &str, path: &CallPath) -> String {
    path.first().map_or_else(|| function.to_owned(), |frame| format!("{function} in {frame}"))
}

fn phase_of(site: &Site) -> Phase {
    match site.call {
        call if call.role() == Role::Setup => Phase::Setup,
        call if call.is_mpi() => Phase::Mpi,
        _ => Phase::Pthread,
    }
}
