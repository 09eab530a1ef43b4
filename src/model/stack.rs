//! Call stacks. All those of a process, of call sites and of samples alike, are the nodes of one prefix tree.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::function::Function;
use crate::ids::SiteId;

/// Modules count from 0 in each process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

impl ModuleId {
    /// Stands for code that belongs to no file.
    pub const NONE: Self = Self(u32::MAX);
}

/// Names count from 0 in each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NameId(pub u32);

/// A node of [`Stacks`], which stands for its frame and those of all its callers. The default is the empty stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

/// A program or shared library, as it was when a call path first went through it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub id: ModuleId,
    /// Absolute.
    pub path: Vec<u8>,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub size: u64,
    /// Since 1970.
    pub modified_ns: i64,
}

impl Module {
    pub fn file_name(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Whether a file is the C or C++ runtime.
    pub fn is_c_runtime(file_name: &[u8]) -> bool {
        let starts = ["libc.so", "libc-2.", "libpthread", "libstdc++.so", "libc++.so"];
        starts.iter().any(|start| file_name.starts_with(start.as_bytes()))
    }

    /// Whether a function is an OpenMP runtime's, which may be linked statically.
    pub fn is_openmp_function(name: &str) -> bool {
        ["GOMP_", "gomp_", "__kmp"].iter().any(|start| name.starts_with(start))
    }

    /// Whether a file is an OpenMP runtime. Python's wheels carry copies with names such as `libgomp-a34b3233.so.1`.
    pub fn is_openmp_runtime(file_name: &[u8]) -> bool {
        let stem = file_name.split(|byte| b".-".contains(byte)).next().unwrap_or_default();
        matches!(stem, b"libgomp" | b"libomp" | b"libiomp5" | b"libnvomp" | b"libcraymp")
    }
}

/// A function of an interpreted language. No file could name it later, so the trace does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub id: NameId,
    pub function: String,
    /// The source file's name, without its directory.
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// The offset is an address as the module's ELF file has it, wherever that was loaded. A sample's innermost frame
    /// has the address of an instruction. Any other has a return address, and its call is the instruction before.
    Native {
        module: ModuleId,
        offset: u64,
    },
    Interpreted {
        function: NameId,
        line: u32,
    },
    /// Stands for the outer frames of a stack that could not be unwound to its end.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub caller: StackId,
    pub frame: Frame,
}

/// A function with the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub id: SiteId,
    /// For the site where a lock was released or a signal given, this is the function that waits for that.
    pub call: Function,
    /// It starts at the first frame outside the MPI's libraries and ours.
    pub stack: StackId,
}

impl Site {
    /// How many of a path's frames are enough to tell where in the program a call is. Release 0.1.0 kept no more.
    pub const DEPTH: usize = 8;
}

/// A process's tree of stacks, with the modules and names that its frames refer to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stacks {
    /// These two are in the order of their ids.
    modules: Vec<Module>,
    names: Vec<Name>,
    /// Stack `n` is at `n - 1`, after its caller.
    nodes: Vec<Node>,
    /// The ids of the first `indexed` nodes. A reader never needs them.
    #[serde(skip)]
    ids: FxHashMap<Node, StackId>,
    #[serde(skip)]
    indexed: usize,
}

impl PartialEq for Stacks {
    fn eq(&self, other: &Self) -> bool {
        (&self.modules, &self.names, &self.nodes) == (&other.modules, &other.names, &other.nodes)
    }
}

impl Eq for Stacks {}

/// How many of a tree's modules, names and nodes have been passed on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Written([usize; 3]);

impl Stacks {
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.modules.binary_search_by_key(&id, |module| module.id).ok().map(|at| &self.modules[at])
    }

    pub fn name(&self, id: NameId) -> Option<&Name> {
        self.names.get(id.0 as usize)
    }

    /// Innermost first. A stack that was never defined has none.
    pub fn frames(&self, mut stack: StackId) -> impl Iterator<Item = Frame> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(stack.0.checked_sub(1)? as usize).filter(|node| node.caller < stack)?;
            stack = node.caller;
            Some(node.frame)
        })
    }

    /// The stack without its innermost frame.
    pub fn caller(&self, stack: StackId) -> StackId {
        let node = stack.0.checked_sub(1).and_then(|at| self.nodes.get(at as usize));
        node.map(|node| node.caller).filter(|&caller| caller < stack).unwrap_or_default()
    }

    /// How many stacks it has, beside the empty one.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The stack of as many of these frames as it has, from the outermost on. They come innermost first.
    pub fn known_callers(&self, frames: &[Frame]) -> StackId {
        let inner = |caller, &frame| self.ids.get(&Node { caller, frame }).copied().ok_or(caller);
        frames.iter().try_rfold(StackId::default(), inner).unwrap_or_else(|known| known)
    }

    /// The stack that has these frames, which come innermost first.
    pub fn intern(&mut self, frames: &[Frame]) -> StackId {
        let unindexed = self.nodes.iter().skip(self.indexed).zip(self.indexed as u32 + 1..);
        self.ids.extend(unindexed.map(|(&node, id)| (node, StackId(id))));
        let stack = frames.iter().rfold(StackId::default(), |caller, &frame| {
            *self.ids.entry(Node { caller, frame }).or_insert_with_key(|&node| {
                self.nodes.push(node);
                StackId(self.nodes.len() as u32)
            })
        });
        self.indexed = self.nodes.len();
        stack
    }

    /// A stack in a parallel region as the programmer sees it, so that all threads of a team have the same one.
    ///
    /// The runtime's frames are left out, except for the innermost ones of a sample that `is_inside` the runtime or
    /// what that calls. A worker's first frames give way to the `root`, which is the stack from which its master began
    /// the region.
    pub fn in_region(&mut self, stack: StackId, root: Option<StackId>, is_inside: bool) -> StackId {
        let is_runtime = |frame: &Frame| {
            let module = if let &Frame::Native { module, .. } = frame { self.module(module) } else { None };
            module.is_some_and(|module| Module::is_openmp_runtime(module.file_name()))
        };
        let frames: Vec<_> = self.frames(stack).collect();
        let called = frames.iter().position(is_runtime).filter(|_| is_inside);
        let inside = called.map_or(0, |at| at + frames[at..].iter().take_while(|frame| is_runtime(frame)).count());
        let start = frames.iter().rposition(is_runtime).filter(|_| frames.last() != Some(&Frame::Missing));
        let (end, root) = start.zip(root).map_or((frames.len(), StackId::default()), |(at, root)| (at + 1, root));
        let own = frames[inside..end].iter().filter(|frame| !is_runtime(frame));
        let frames: Vec<_> = frames[..inside].iter().chain(own).copied().chain(self.frames(root)).collect();
        self.intern(&frames)
    }

    /// The id of a module, whatever id it comes with.
    pub fn intern_module(&mut self, mut module: Module) -> ModuleId {
        let is_it = |known: &Module| {
            module.id = known.id;
            *known == module
        };
        if !self.modules.iter().any(is_it) {
            module.id = ModuleId(self.modules.last().map_or(0, |last| last.id.0.wrapping_add(1)));
            self.modules.push(module.clone());
        }
        module.id
    }

    pub fn intern_name(&mut self, function: &str, file: &str) -> NameId {
        let known = self.names.iter().find(|name| name.function == function && name.file == file).map(|name| name.id);
        known.unwrap_or_else(|| {
            let id = NameId(self.names.len() as u32);
            self.names.push(Name { id, function: function.to_owned(), file: file.to_owned() });
            id
        })
    }

    /// Makes the innermost frames of a stack of another tree a stack of this tree.
    pub fn import(&mut self, other: &Self, stack: StackId, depth: usize) -> StackId {
        let frames = other.frames(stack).take(depth).map(|frame| match frame {
            Frame::Native { module, offset } => Frame::Native {
                module: other.module(module).map_or(ModuleId::NONE, |it| self.intern_module(it.clone())),
                offset,
            },
            Frame::Interpreted { function, line } => {
                let (function, file) = other.name(function).map_or(("", ""), |name| (&name.function, &name.file));
                Frame::Interpreted { function: self.intern_name(function, file), line }
            }
            Frame::Missing => frame,
        });
        let frames: Vec<_> = frames.collect();
        self.intern(&frames)
    }

    /// Takes a module under the id that it comes with.
    pub fn add_module(&mut self, module: &Module) {
        match self.modules.binary_search_by_key(&module.id, |known| known.id) {
            Ok(at) => self.modules[at] = module.clone(),
            Err(at) => self.modules.insert(at, module.clone()),
        }
    }

    /// Returns false if some name before this one is missing.
    pub(crate) fn add_name(&mut self, name: &Name) -> bool {
        self.names.extend((name.id.0 as usize == self.names.len()).then(|| name.clone()));
        (name.id.0 as usize) < self.names.len()
    }

    /// Takes those that it does not have yet. Returns false if some node before them is missing.
    pub(crate) fn add_nodes(&mut self, first: StackId, nodes: &[Node]) -> bool {
        let known = (self.nodes.len() + 1).checked_sub(first.0 as usize);
        known.inspect(|&known| self.nodes.extend(nodes.iter().skip(known))).is_some()
    }

    /// The modules, names and nodes that have not been `written`, with the id of the first of those nodes.
    pub(crate) fn since(&self, written: &mut Written) -> (&[Module], &[Name], StackId, &[Node]) {
        let Written([modules, names, nodes]) =
            std::mem::replace(written, Written([self.modules.len(), self.names.len(), self.nodes.len()]));
        fn from<T>(all: &[T], start: usize) -> &[T] {
            all.get(start..).unwrap_or_default()
        }
        (
            from(&self.modules, modules),
            from(&self.names, names),
            StackId((nodes as u32).wrapping_add(1)),
            from(&self.nodes, nodes),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Note;

    fn frames(offsets: &[u64]) -> Vec<Frame> {
        offsets.iter().map(|&offset| Frame::Native { module: ModuleId::NONE, offset }).collect()
    }

    #[test]
    fn stacks_share_their_callers_and_reach_a_reader_in_pieces() {
        let (mut written, mut read, mut progress) = (Stacks::default(), Stacks::default(), Written::default());
        for offsets in [&[3, 2, 1][..], &[4, 2, 1], &[2, 1], &[1, 2], &[]] {
            let stack = written.intern(&frames(offsets));
            assert!(
                Note::defining(&written, &mut progress).all(|note| note.define(&mut read) && note.define(&mut read))
            );
            assert_eq!(read.frames(stack).collect::<Vec<_>>(), frames(offsets));
            assert_eq!(read.intern(&frames(offsets)), stack);
        }
        assert_eq!(read.nodes.len(), 6);
    }

    #[test]
    fn nodes_out_of_turn_are_refused_and_a_loop_of_callers_ends() {
        let (mut stacks, node) = (Stacks::default(), Node { caller: StackId(1), frame: frames(&[7])[0] });
        assert!(!stacks.add_nodes(StackId(2), &[node]) && stacks.add_nodes(StackId(1), &[node]));
        assert_eq!(stacks.frames(StackId(1)).count(), 0);
    }
}
