//! Names the addresses of all processes of a run, and notes which binaries gave no lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ranktrace_model::Frame::{Interpreted, Missing, Native};
use ranktrace_model::{Module, ModuleId, Paradigm, Site, StackId, Stacks};
use rustc_hash::FxHashMap;

use crate::binary::{Lack, Located, is_runtime};
use crate::frame::{CallPath, Frame, is_outlined, is_wrapper, name_outlined, starts_up};
use crate::saved::{self, NamedBinary};

/// The file with the hooks.
const LIBRARY: &str = "libtrace.so";

/// The names of the `binaries` whose frames have no lines for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unresolved {
    pub lack: Lack,
    pub binaries: BTreeSet<String>,
}

impl Unresolved {
    /// Whether the binaries are gone or were rebuilt, and the trace has not saved their names.
    pub fn is_of_missing_files(&self) -> bool {
        self.lack < Lack::Lines
    }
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

/// The binaries of one process's modules, by the modules' ids.
pub type Binaries = FxHashMap<ModuleId, BinaryId>;

/// A frame of a stack, in terms that hold for all processes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Origin {
    Native(Option<BinaryId>, u64),
    Named(Frame),
}

/// A frame with its name, and with its binary and the address of its instruction if it has those.
struct Resolved {
    frame: Frame,
    located: Located,
    code: Option<(BinaryId, u64)>,
}

/// Ranks mostly run the same code, so each file is opened once and each path is named once.
#[derive(Default)]
pub struct Symbols {
    binaries: Vec<NamedBinary>,
    ids: FxHashMap<Module, BinaryId>,
    /// By whether the call is OpenMP's, too.
    paths: FxHashMap<(Vec<Origin>, bool), CallPath>,
    /// By whether the innermost frame has a return address, too.
    stacks: FxHashMap<(Vec<Origin>, bool), CallPath>,
    instructions: FxHashMap<(BinaryId, u64), Instruction>,
    /// The names of the binaries that left a frame without a line, by reason.
    lacks: BTreeMap<Lack, BTreeSet<String>>,
}

impl Symbols {
    /// Starts with the names that are saved in a trace's directory, if there is one.
    pub fn of_trace(directory: Option<&Path>) -> Self {
        let mut symbols = Self::default();
        symbols.load(&directory.map(saved::read).unwrap_or_default());
        symbols
    }

    /// Takes [saved](Self::save) names, for the binaries that it has not met yet.
    pub fn load(&mut self, bytes: &[u8]) {
        saved::decode(bytes).into_iter().for_each(|binary| _ = self.add(binary.module.clone(), |_| binary));
    }

    /// Returns all names so far, and saves them in the `directory` if any is new and it can be written to.
    pub fn save(&mut self, directory: Option<&Path>) -> Vec<u8> {
        let (bytes, has_news) = saved::encode(&mut self.binaries);
        directory.filter(|_| has_news).map(|directory| saved::write(directory, &bytes));
        bytes
    }

    fn add(&mut self, module: Module, new: impl FnOnce(Module) -> NamedBinary) -> BinaryId {
        *self.ids.entry(Module { id: ModuleId::default(), ..module }).or_insert_with_key(|module| {
            self.binaries.push(new(module.clone()));
            BinaryId(self.binaries.len() - 1)
        })
    }

    pub fn binaries(&mut self, stacks: &Stacks) -> Binaries {
        stacks.modules().iter().map(|module| (module.id, self.add(module.clone(), NamedBinary::new))).collect()
    }

    /// Names the innermost frame of a sample, and returns its binary and address. Code that was inlined from a system
    /// header counts for the line that used it. Without a symbol it gets the binary's name.
    pub fn instruction(
        &mut self,
        ids: &Binaries,
        stacks: &Stacks,
        stack: StackId,
    ) -> (Instruction, Option<(BinaryId, u64)>) {
        let plain = |frame| Instruction { frame, inlined_into: None, file: None, in_hooks: false };
        let (id, address) = match origins(ids, stacks, stack).next() {
            Some(Origin::Native(Some(id), address)) => (id, address),
            Some(Origin::Named(frame)) => return (plain(frame), None),
            _ => return (plain(Frame::named("(code with no file)")), None),
        };
        let binary = &mut self.binaries[id.0];
        let instruction = self.instructions.entry((id, address)).or_insert_with(|| {
            let (file, in_hooks) = (Some(binary.name.clone()), &*binary.name == LIBRARY);
            // The cost of tracing is worth one row, and our functions' names would mean nothing to the user.
            if in_hooks {
                return Instruction { file, in_hooks, ..plain(Frame::named("(ranktrace's hooks)")) };
            }
            let located = binary.frames(address);
            let mut own = own_frames(&located).map(|it| named(it, || binary.name.clone()));
            let frame = own.next().unwrap_or(Frame::named(binary.name.clone()));
            Instruction { frame, inlined_into: own.last().map(|outermost| outermost.name), file, in_hooks }
        });
        let mut instruction = instruction.clone();
        if is_outlined(&instruction.frame.name) {
            instruction.frame = self.stack(ids, stacks, stack, false).first().cloned().unwrap_or(instruction.frame);
        }
        instruction.inlined_into.take_if(|name| is_outlined(name));
        (instruction, Some((id, address)))
    }

    /// Has [`Symbols::unresolved`] list a binary for its lack of a line at this address, unless it is the system's or
    /// ours.
    pub fn miss_lines(&mut self, (id, address): (BinaryId, u64)) {
        let binary = &self.binaries[id.0];
        let is_system = is_runtime(&binary.name) || binary.name.starts_with("libm.so") || binary.name.contains("vdso");
        if !is_system && &*binary.name != LIBRARY {
            self.lacks.entry(binary.lack(address)).or_default().insert(binary.name.to_string());
        }
    }

    /// The whole paths of one process's sites, each from the innermost frame in the program's own code.
    pub fn paths(&mut self, sites: &[Site], stacks: &Stacks) -> Vec<CallPath> {
        self.paths_within(usize::MAX, sites, stacks)
    }

    /// As [`Symbols::paths`], from at most `depth` frames of each stack, and with at most that many.
    pub fn paths_within(&mut self, depth: usize, sites: &[Site], stacks: &Stacks) -> Vec<CallPath> {
        let ids = self.binaries(stacks);
        let path = |site: &Site| {
            let origins = origins(&ids, stacks, site.stack).take(depth);
            let origins: Vec<_> =
                origins.filter(|it| !matches!(it, Origin::Named(frame) if &*frame.name == Frame::MISSING)).collect();
            let key = (origins, site.call.paradigm() == Paradigm::OpenMp);
            let path = self.paths.get(&key).cloned().unwrap_or_else(|| self.name_path(&key.0, key.1));
            self.paths.insert(key, path.clone());
            // A region's innermost frame is its own code. The compiler names that after the function around it, which
            // follows.
            let path = match &path[..] {
                [code, caller, rest @ ..]
                    if site.call.is_of_region()
                        && (code.function() == caller.function()
                            || code.line.is_some() && code.line == caller.line) =>
                {
                    [Frame { name: caller.name.clone(), line: code.line.clone() }].iter().chain(rest).cloned().collect()
                }
                _ => path,
            };
            if path.len() > depth { path[..depth].into() } else { path }
        };
        sites.iter().map(path).collect()
    }

    /// All frames of a stack, up to the first of its thread or else to [`Frame::MISSING`]. If it `is_of_call`, even its
    /// innermost frame has a return address.
    pub fn stack(&mut self, ids: &Binaries, stacks: &Stacks, stack: StackId, is_of_call: bool) -> CallPath {
        let key = (origins(ids, stacks, stack).collect::<Vec<_>>(), is_of_call);
        if let Some(path) = self.stacks.get(&key) {
            return path.clone();
        }
        let frames = key.0.iter().enumerate().flat_map(|(depth, it)| self.resolve_own(it, is_of_call || depth > 0));
        let path: CallPath = name_outlined(frames.map(|it| it.frame).collect()).into();
        self.stacks.insert(key, path.clone());
        path
    }

    /// As [`Symbols::resolve`], with only the [`own_frames`].
    fn resolve_own(&mut self, origin: &Origin, is_return: bool) -> Vec<Resolved> {
        let mut resolved = self.resolve(origin, is_return);
        let located: Vec<_> = resolved.iter().map(|it| it.located.clone()).collect();
        resolved.retain(|it| own_frames(&located).any(|own| *own == it.located));
        resolved
    }

    /// An address that `is_return` lies just past its call.
    fn resolve(&mut self, origin: &Origin, is_return: bool) -> Vec<Resolved> {
        let plain = |frame: Frame| {
            vec![Resolved { located: Located::plain(Some(frame.name.clone()), frame.line.clone()), frame, code: None }]
        };
        let (id, address) = match *origin {
            Origin::Native(Some(id), address) => (id, address),
            Origin::Native(None, address) => return plain(Frame::named(format!("unknown+{address:#x}"))),
            Origin::Named(ref frame) => return plain(frame.clone()),
        };
        let (binary, instruction) = (&mut self.binaries[id.0], address.saturating_sub(is_return.into()));
        let located = binary.frames(instruction);
        let nameless = || if is_return { format!("{}+{address:#x}", binary.name).into() } else { binary.name.clone() };
        let code = Some((id, instruction));
        located.iter().map(|it| Resolved { frame: named(it, nameless), located: it.clone(), code }).collect()
    }

    fn name_path(&mut self, origins: &[Origin], is_openmp: bool) -> CallPath {
        // GCC gives its calls of the OpenMP runtime no place, so they seem to lie in whatever was inlined before them.
        let resolve = |origin| if is_openmp { self.resolve_own(origin, true) } else { self.resolve(origin, true) };
        let mut frames: Vec<_> = origins.iter().flat_map(resolve).collect();
        let start_up = frames.iter().skip(1).position(|it| starts_up(&it.frame.name));
        frames.truncate(start_up.map_or(usize::MAX, |at| at + 1));
        // A libc that has been updated since the run names nothing. Its outermost caller is then the program's entry
        // point.
        let is_in_libc = |it: &Resolved| it.code.is_some_and(|(id, _)| self.binaries[id.0].name.starts_with("libc.so"));
        if let (None, [_, .., libc, _]) = (start_up, &frames[..])
            && is_in_libc(libc)
            && libc.located.function.is_none()
        {
            frames.pop();
        }
        let has_script = origins.iter().any(|origin| matches!(origin, Origin::Named(_)));
        // Stripped runtimes name few of their functions, so they are also known by their files.
        let is_runtime = |binary: &NamedBinary| {
            is_runtime(&binary.name) || (has_script && binary.module.path.windows(8).any(|part| part == b"/mpi4py/"))
        };
        let is_own = |it: &Resolved| {
            !it.located.in_standard_library
                && !is_wrapper(&it.frame.name)
                && !it.code.is_some_and(|(id, _)| is_runtime(&self.binaries[id.0]))
        };
        let own = match (frames.iter().position(is_own), frames.iter().rposition(is_own)) {
            (Some(first), Some(last)) => &frames[first..=last],
            _ => &frames[..],
        };
        for (depth, it) in own.iter().enumerate().take(Site::DEPTH) {
            let Some((id, address)) = it.code.filter(|_| it.frame.line.is_none()) else { continue };
            // Callers are often system libraries, whose lines nobody misses.
            let (binary, lack) = (&self.binaries[id.0], self.binaries[id.0].lack(address));
            let is_missed = (depth == 0 && !starts_up(&it.frame.name)) || lack < Lack::Lines;
            if is_missed && !Module::is_openmp_runtime(binary.name.as_bytes()) {
                self.lacks.entry(lack).or_default().insert(binary.name.to_string());
            }
        }
        name_outlined(own.iter().map(|it| it.frame.clone()).collect()).into()
    }

    /// The binaries that left frames without names or lines so far, the worst lack first.
    pub fn unresolved(&self) -> impl Iterator<Item = Unresolved> {
        self.lacks.iter().map(|(&lack, binaries)| Unresolved { lack, binaries: binaries.clone() })
    }
}

fn origins(ids: &Binaries, stacks: &Stacks, stack: StackId) -> impl Iterator<Item = Origin> {
    stacks.frames(stack).filter_map(|frame| match frame {
        Missing => Some(Origin::Named(Frame::named(Frame::MISSING))),
        Native { module, offset } => Some(Origin::Native(ids.get(&module).copied(), offset)),
        Interpreted { function, line } => stacks.name(function).map(|name| {
            // Code that a runtime has made has no file.
            let line = (!name.file.is_empty()).then(|| (name.file.as_str().into(), line));
            Origin::Named(Frame { name: name.function.as_str().into(), line })
        }),
    })
}

fn named(located: &Located, nameless: impl FnOnce() -> Arc<str>) -> Frame {
    Frame { name: located.function.clone().unwrap_or_else(nameless), line: located.line.clone() }
}

/// The frames of one address without those that were inlined from the system's headers, or else the outermost alone.
fn own_frames(frames: &[Located]) -> impl Iterator<Item = &Located> {
    let is_own = |it: &&Located| !it.in_system_header && !it.function.as_deref().is_some_and(is_wrapper);
    frames.iter().filter(is_own).chain(frames.last().filter(|_| !frames.iter().any(|it| is_own(&it))))
}
