//! Names the addresses of all processes of a run, and notes which binaries gave no lines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ranktrace_model::Frame::{Interpreted, Missing, Native};
use ranktrace_model::{Module, ModuleId, Site, Stacks};
use rustc_hash::FxHashMap;

use crate::binary::{Binary, Lack, Located, is_runtime};
use crate::frame::{CallPath, Frame};

/// The names of the `binaries` whose frames have no lines for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unresolved {
    pub lack: Lack,
    pub binaries: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instruction {
    pub frame: Frame,
    /// The outermost of the program's own functions into which the frame's function was inlined.
    pub inlined_into: Option<Arc<str>>,
    /// The name of its binary, without the directory.
    pub file: Option<Arc<str>>,
    /// True if it is in ranktrace's own library.
    pub in_hooks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryId(usize);

/// Ranks mostly run the same code, so each file is opened once and each path is named once.
#[derive(Default)]
pub struct Symbols {
    binaries: Vec<Binary>,
    ids: FxHashMap<Module, BinaryId>,
    paths: FxHashMap<Vec<Origin>, CallPath>,
    instructions: FxHashMap<(Option<BinaryId>, u64), Instruction>,
    /// The names of the binaries that left a frame without a line, by reason.
    lacks: BTreeMap<Lack, BTreeSet<String>>,
}

impl Symbols {
    /// The binaries of one process's modules, by the modules' ids.
    pub fn binaries(&mut self, stacks: &Stacks) -> FxHashMap<ModuleId, BinaryId> {
        let mut open = |module: &Module| {
            *self.ids.entry(Module { id: ModuleId::default(), ..module.clone() }).or_insert_with(|| {
                self.binaries.push(Binary::open(module));
                BinaryId(self.binaries.len() - 1)
            })
        };
        stacks.modules().iter().map(|module| (module.id, open(module))).collect()
    }

    /// Names a sampled instruction. Code that was inlined from a system header counts for the line that used it.
    /// Without a symbol it gets the binary's name, since the addresses of one function could not be told apart.
    pub fn instruction(&mut self, id: Option<BinaryId>, address: u64) -> &Instruction {
        let binary = id.map(|id| &self.binaries[id.0]);
        self.instructions.entry((id, address)).or_insert_with(|| {
            let in_hooks = binary.is_some_and(|binary| binary.name == "libtrace.so");
            let (frame, inlined_into) = match binary {
                None => (Frame::named("(code with no file)"), None),
                // The cost of tracing is worth one row, and our functions' names would mean nothing to the user.
                Some(_) if in_hooks => (Frame::named("(ranktrace's hooks)"), None),
                Some(binary) => {
                    let frames = binary.frames(address, &binary.name);
                    let mut own = frames.iter().filter(|it| !it.in_system_header && !is_wrapper(&it.frame.name));
                    let innermost = own.next().unwrap_or(&frames[frames.len() - 1]);
                    (innermost.frame.clone(), own.next_back().map(|outermost| outermost.frame.name.clone()))
                }
            };
            Instruction { frame, inlined_into, file: binary.map(|binary| binary.name.as_str().into()), in_hooks }
        })
    }

    /// Has [`Symbols::unresolved`] list a binary for its lack of lines, unless it is the system's.
    pub fn miss_lines(&mut self, id: BinaryId) {
        let binary = &self.binaries[id.0];
        if !is_runtime(&binary.name) && !binary.name.starts_with("libm.so") && !binary.name.contains("vdso") {
            self.lacks.entry(binary.lack).or_default().insert(binary.name.clone());
        }
    }

    /// The paths of one process's sites.
    pub fn paths(&mut self, sites: &[Site], stacks: &Stacks) -> Vec<CallPath> {
        let ids = self.binaries(stacks);
        let path = |site: &Site| {
            let origin = |frame| match frame {
                Missing => None,
                Native { module, offset } => Some(Origin::Native(ids.get(&module).copied(), offset)),
                Interpreted { function, line } => stacks.name(function).map(|name| {
                    let line = Some((name.file.as_str().into(), line));
                    Origin::Interpreted(Frame { name: name.function.as_str().into(), line })
                }),
            };
            let origins: Vec<_> = stacks.frames(site.stack).take(Site::DEPTH).filter_map(origin).collect();
            if let Some(path) = self.paths.get(&origins) {
                return path.clone();
            }
            let path = self.name(&origins);
            self.paths.insert(origins, path.clone());
            path
        };
        sites.iter().map(path).collect()
    }

    fn name(&mut self, origins: &[Origin]) -> CallPath {
        let located = origins.iter().flat_map(|origin| {
            let (binary, frames) = match *origin {
                Origin::Native(Some(BinaryId(id)), address) => {
                    // A return address lies just past its call.
                    let binary = &self.binaries[id];
                    (Some(binary), binary.frames(address.saturating_sub(1), &format!("{}+{address:#x}", binary.name)))
                }
                Origin::Native(None, address) => (None, vec![Frame::named(format!("unknown+{address:#x}")).into()]),
                Origin::Interpreted(ref frame) => (None, vec![frame.clone().into()]),
            };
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
                && (depth == 0 || binary.lack < Lack::Lines)
            {
                self.lacks.entry(binary.lack).or_default().insert(binary.name.clone());
            }
        }
        own.iter().map(|(_, located)| located.frame.clone()).collect()
    }

    /// The binaries that left frames without names or lines so far, the worst lack first.
    pub fn unresolved(&self) -> impl Iterator<Item = Unresolved> {
        self.lacks.iter().map(|(&lack, binaries)| Unresolved { lack, binaries: binaries.clone() })
    }
}

/// Whether a function of this name only starts the process or thread, so that a call path ends before it.
fn starts_up(name: &str) -> bool {
    name.starts_with("__libc_start_") || matches!(name, "_start" | "start_thread" | "__clone" | "__clone3" | "clone3")
}

fn is_wrapper(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    ["std::", "core::", "__gthread_", "__gnu_cxx::", "MPI::", "PMPI::"].iter().any(|start| name.starts_with(start))
}

/// A frame of a stack, in terms that hold for all processes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Origin {
    Native(Option<BinaryId>, u64),
    Interpreted(Frame),
}
