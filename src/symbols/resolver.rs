//! Names the addresses of all processes of a run, and notes which binaries gave no lines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ranktrace_model::{Module, Site};
use rustc_hash::FxHashMap;

use crate::binary::{Binary, Lack, Located, is_runtime};
use crate::frame::{CallPath, Frame};

/// The names of the `binaries` whose frames have no lines for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unresolved {
    pub lack: Lack,
    pub binaries: BTreeSet<String>,
}

/// An index into [`Symbols::binaries`], and an address in that binary.
type Address = (Option<usize>, u64);

/// Ranks mostly run the same code, so each file is opened once and each path is named once.
#[derive(Default)]
pub struct Symbols {
    binaries: Vec<Binary>,
    places: FxHashMap<Module, usize>,
    paths: FxHashMap<Vec<Address>, CallPath>,
    instructions: FxHashMap<Address, Frame>,
    hosts: FxHashMap<Address, Option<Arc<str>>>,
    /// The modules that left a frame without a line, by reason.
    lacks: BTreeMap<Lack, BTreeSet<String>>,
}

impl Symbols {
    /// From the ids of one process's modules to their binaries.
    pub fn places(&mut self, modules: &FxHashMap<u32, Module>) -> FxHashMap<u32, usize> {
        let mut place = |module: &Module| {
            *self.places.entry(Module { id: 0, ..module.clone() }).or_insert_with(|| {
                self.binaries.push(Binary::open(module));
                self.binaries.len() - 1
            })
        };
        modules.iter().map(|(&id, module)| (id, place(module))).collect()
    }

    /// The line of a sampled instruction. What was inlined from a system header counts for the line that used it.
    /// With no symbol it is the module's name, since the addresses of one function could not be told apart.
    pub fn instruction(&mut self, place: Option<usize>, address: u64) -> Frame {
        let name = || {
            let Some(binary) = place.map(|place| &self.binaries[place]) else {
                return Frame { name: "(code with no file)".into(), line: None };
            };
            // What tracing costs is worth one row, and our functions' names would mean nothing to the user.
            if binary.is_recorder() {
                return Frame { name: "(ranktrace's hooks)".into(), line: None };
            }
            let frames = binary.frames(address, &binary.name);
            let own = frames.iter().find(|located| !located.in_system_header && !is_wrapper(&located.frame.name));
            own.unwrap_or(&frames[frames.len() - 1]).frame.clone()
        };
        self.instructions.entry((place, address)).or_insert_with(name).clone()
    }

    /// Whether the binary is ranktrace's own preloaded library.
    pub fn is_recorder(&self, place: usize) -> bool {
        self.binaries[place].is_recorder()
    }

    /// The outermost of the program's own functions into which the function of a sampled instruction was inlined.
    pub fn inlined_into(&mut self, place: Option<usize>, address: u64) -> Option<Arc<str>> {
        let name = || {
            let frames = self.binaries[place?].frames(address, "");
            let own =
                frames.into_iter().filter(|located| !located.in_system_header && !is_wrapper(&located.frame.name));
            own.skip(1).last().map(|located| located.frame.name)
        };
        self.hosts.entry((place, address)).or_insert_with(name).clone()
    }

    /// Has [`Symbols::unresolved`] say why a binary gave no lines, unless it is the system's.
    pub fn miss_lines(&mut self, place: usize) {
        let binary = &self.binaries[place];
        if !is_runtime(&binary.name) && !binary.name.starts_with("libm.so") && !binary.name.contains("vdso") {
            self.lacks.entry(binary.lack()).or_default().insert(binary.name.clone());
        }
    }

    /// The paths of one process's sites.
    pub fn paths(&mut self, sites: &[Site], modules: &FxHashMap<u32, Module>) -> Vec<CallPath> {
        let places = self.places(modules);
        let path = |site: &Site| {
            let frames = site.frames.iter().take(Site::DEPTH);
            let addresses: Vec<Address> =
                frames.map(|frame| (frame.module.and_then(|id| places.get(&id).copied()), frame.address)).collect();
            if let Some(path) = self.paths.get(&addresses) {
                return path.clone();
            }
            let path = self.name(&addresses);
            self.paths.insert(addresses, path.clone());
            path
        };
        sites.iter().map(path).collect()
    }

    fn name(&mut self, addresses: &[Address]) -> CallPath {
        let located = addresses.iter().flat_map(|&(place, address)| {
            let binary = place.map(|place| &self.binaries[place]);
            let frames = binary.map_or_else(|| vec![Located::nowhere(address)], |binary| binary.locate(address));
            frames.into_iter().map(move |located| (binary, located))
        });
        let mut frames: Vec<_> = located.collect();
        let start_up = frames.iter().skip(1).position(|(_, located)| starts_up(&located.frame.name));
        frames.truncate(start_up.map_or(usize::MAX, |at| at + 1));
        // Stripped runtimes name few of their functions, so they are also known by their files.
        let is_own = |(binary, located): &(Option<&Binary>, Located)| {
            !located.in_standard_library
                && !is_wrapper(&located.frame.name)
                && !binary.is_some_and(|binary| is_runtime(&binary.name))
        };
        let own = match (frames.iter().position(is_own), frames.iter().rposition(is_own)) {
            (Some(first), Some(last)) => &frames[first..=last],
            _ => &frames[..],
        };
        let own = &own[..own.len().min(Site::DEPTH)];
        for (depth, (binary, located)) in own.iter().enumerate() {
            // Callers are often system libraries, whose lines nobody misses.
            if let Some(binary) = binary.filter(|_| located.frame.line.is_none())
                && (depth == 0 || binary.lack() < Lack::Lines)
            {
                self.lacks.entry(binary.lack()).or_default().insert(binary.name.clone());
            }
        }
        own.iter().map(|(_, located)| located.frame.clone()).collect()
    }

    /// The binaries that left frames without names or lines so far, the worst lack first.
    pub fn unresolved(&self) -> impl Iterator<Item = Unresolved> {
        self.lacks.iter().map(|(&lack, binaries)| Unresolved { lack, binaries: binaries.clone() })
    }
}

/// Whether this frame, and so all beyond it, only started the process or thread.
fn starts_up(name: &str) -> bool {
    name.starts_with("__libc_start_") || matches!(name, "_start" | "start_thread" | "__clone" | "__clone3" | "clone3")
}

fn is_wrapper(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    ["std::", "core::", "__gthread_", "__gnu_cxx::", "MPI::", "PMPI::"].iter().any(|start| name.starts_with(start))
}
