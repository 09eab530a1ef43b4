//! Turns the registers and the stack of a sampled thread into one of the process's stacks.
//!
//! The flusher reads the program's memory only through the kernel. A library may be unloaded, or a thread's stack
//! unmapped, at any moment, and a read then merely fails.

use std::ops::Range;

use ranktrace_collector::TeamPart;
use ranktrace_model::{Frame, Module, ModuleId, StackId, Stacks};
use ranktrace_python::{Joined, Part};
use ranktrace_unwind::{AddressSpace, Completer, Cursor, LiveStack, Reach, Sample};
use rustc_hash::FxHashMap;

use super::jit::JitNames;
use super::pieces::Pieces;
use super::python::{PythonStack, PythonThreads};
use crate::arch;
use crate::runtime::elf::Object;
use crate::runtime::python::Python;
use crate::runtime::{clock, modules};

/// Past this number of stacks, a new one counts for the nearest of its callers that is known.
const MAX_STACKS: usize = 100_000;
/// While stacks are not whole, the list of loaded objects is read again at most this often.
const LISTING_NS: i64 = 20_000_000;
/// A thread that we started may have a frame of ours among its first few.
const STARTING_FRAMES: usize = 3;

/// Where a thread was.
#[derive(Clone, Copy)]
pub struct Location {
    pub stack: StackId,
    /// The same stack, with the start of its innermost function in place of the instruction.
    pub function: StackId,
    pub reach: Reach,
    /// Whether the thread was doing our work, and whether it was in a call through one of our hooks.
    pub is_ours: bool,
    pub is_in_hook: bool,
    /// Whether it is in an OpenMP runtime, or in a function of the C library that one has called.
    pub is_in_openmp: bool,
}

/// One object's code.
struct Segment {
    code: Range<usize>,
    bias: usize,
    search_table: usize,
    is_ours: bool,
    is_openmp: bool,
    is_c_runtime: bool,
    /// `None` until a stack has gone through it.
    module: Option<ModuleId>,
}

#[derive(Default)]
struct Loaded {
    /// Those of all loaded objects, in the order of their addresses.
    segments: Vec<Segment>,
    pieces: Pieces,
}

impl Loaded {
    fn segment(&mut self, address: u64) -> Option<&mut Segment> {
        let at = self.segments.partition_point(|segment| segment.code.end as u64 <= address);
        self.segments.get_mut(at).filter(|segment| segment.code.start as u64 <= address)
    }

    /// Adds the objects that have been loaded since the last time. Returns whether there were any, and the Python
    /// that one of them has.
    fn list(&mut self) -> (bool, Option<Python>) {
        /// Nothing may be allocated under the dynamic linker's lock, so further segments wait for the next time.
        const AT_ONCE: usize = 512;
        let (mut new, mut python) = (Vec::with_capacity(AT_ONCE), None);
        modules::find_between_forks(|object: Object| {
            let before = new.len();
            for code in object.code().filter(|code| !code.is_empty() && self.segment(code.start as u64).is_none()) {
                let (bias, search_table, is_ours) = (object.bias, object.search_table(), object.is_ours());
                new.extend((new.len() < AT_ONCE).then_some(Segment {
                    code,
                    bias,
                    search_table,
                    is_ours,
                    is_openmp: Module::is_openmp_runtime(object.file_name()),
                    is_c_runtime: Module::is_c_runtime(object.file_name()),
                    module: None,
                }));
            }
            if new.len() > before && python.is_none() {
                python = Python::of(&object);
            }
            None::<()>
        });
        let has_grown = !new.is_empty();
        self.segments.extend(new);
        self.segments.sort_unstable_by_key(|segment| segment.code.start);
        (has_grown, python)
    }
}

impl AddressSpace for Loaded {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.pieces.read(address, bytes)
    }

    fn search_table(&mut self, address: u64) -> Option<u64> {
        self.segment(address).map(|segment| segment.search_table as u64)
    }
}

/// The code of the function that leads to our slow paths, and that of `sched_yield`.
#[derive(Clone)]
struct Landmarks {
    slow_path: Option<Range<u64>>,
    yielding: Option<Range<u64>>,
}

#[derive(Default)]
pub struct Code {
    /// The process's stacks, which call sites use too.
    pub stacks: Stacks,
    loaded: Loaded,
    completer: Completer,
    pub python: Option<PythonThreads>,
    jit: JitNames,
    landmarks: Option<Landmarks>,
    in_teams: FxHashMap<(StackId, Option<StackId>, bool), StackId>,
    /// The count of unloads that `loaded` is good for, and when it may be listed again.
    unloads: u32,
    listing_due: i64,
}

impl Code {
    /// `python` has the thread's Python frames at about that time.
    pub fn locate(&mut self, sample: &Sample, python: Option<&PythonStack>) -> Location {
        self.forget_unloaded();
        if sample.live == LiveStack::Still {
            self.loaded.pieces.forget();
        }
        let mut stack = self.completer.stack(&mut self.loaded, sample);
        if stack.reach != Reach::Whole && self.has_loaded_more() {
            stack = self.completer.stack(&mut self.loaded, sample);
        }
        let (innermost, is_whole) = (sample.registers, stack.reach != Reach::Partial);
        let Landmarks { slow_path, yielding } = self.landmarks();
        let mut is_ours = |frame: &Cursor| self.loaded.segment(frame.instruction()).is_some_and(|it| it.is_ours);
        let is_slow_path = |frame: &Cursor| slow_path.as_ref().is_some_and(|code| code.contains(&frame.instruction()));
        let is_our_work = is_ours(&innermost) || stack.frames.iter().any(is_slow_path);
        let first_of_ours =
            stack.frames[..stack.frames.len().saturating_sub(STARTING_FRAMES)].iter().position(&mut is_ours);
        let its_caller = first_of_ours.map(|at| stack.frames[at..].iter().find(|frame| !is_ours(frame)));
        // Of our own work, only the place in the program matters.
        let skipped = stack.frames.iter().rposition(is_slow_path).unwrap_or(0);
        let native: Vec<_> =
            stack.frames.iter().skip(skipped).filter(|frame| !is_ours(frame)).map(Cursor::instruction).collect();
        let part = |&address: &u64| self.python.as_ref().map_or(Part::Other, |it| it.python.part(address as usize));
        let python = python.map_or(&[][..], Vec::as_slice);
        let entries: Vec<_> = python.iter().map(|&(_, is_entry)| is_entry).collect();
        let joined = ranktrace_python::join(&native.iter().map(part).collect::<Vec<_>>(), &entries, is_whole);
        let frames = joined.iter().enumerate().map(|(depth, frame)| match *frame {
            // Readers take all frames but the innermost for return addresses.
            Joined::Native(at) => self.frame(native[at].wrapping_add(u64::from(depth != 0))),
            Joined::Python(at) => python[at].0,
        });
        let mut frames: Vec<_> = frames.chain((!is_whole).then_some(Frame::Missing)).collect();
        let exact = self.intern(&frames);
        if let Some(&Joined::Native(at)) = joined.first()
            && let Some(code) = self.completer.unwinder.function(&mut self.loaded, native[at])
        {
            frames[0] = self.frame(code.start);
        }

        let is_in_openmp = self.is_in_openmp(&stack.frames, yielding);
        let mut is_openmp = |frame: &Cursor| self.loaded.segment(frame.instruction()).is_some_and(|it| it.is_openmp);
        // An OpenMP runtime calls a region's or a task's code through a function of ours, which is no hook.
        let is_in_hook = is_our_work || its_caller.is_some_and(|caller| !caller.is_some_and(&mut is_openmp));
        let function = self.intern(&frames);
        Location { stack: exact, function, reach: stack.reach, is_ours: is_our_work, is_in_hook, is_in_openmp }
    }

    /// A runtime calls the program's code through a pointer, and that code may end in a jump to the C library. So only
    /// a call by name is the runtime's own. `sched_yield`, in which it spins, counts however it is called.
    fn is_in_openmp(&mut self, frames: &[Cursor], yielding: Option<Range<u64>>) -> bool {
        let mut is = |frame: &Cursor, test: fn(&Segment) -> bool| {
            self.loaded.segment(frame.instruction()).is_some_and(|segment| test(segment))
        };
        let Some(depth) = frames.iter().position(|frame| !is(frame, |it| it.is_c_runtime)) else { return false };
        is(&frames[depth], |it| it.is_openmp)
            && (depth == 0
                || yielding.is_some_and(|code| code.contains(&frames[0].instruction()))
                || self.completer.calls_by_name(&mut self.loaded, &frames[depth]))
    }

    /// The hot spot that stands for all of our own work. A location's stack has only the program's frames.
    pub fn hooks(&mut self) -> StackId {
        let frame = self.frame(arch::call_on_stack as *const () as u64);
        self.stacks.intern(&[frame])
    }

    fn landmarks(&mut self) -> Landmarks {
        let mut code = |function: *const ()| self.completer.unwinder.function(&mut self.loaded, function as u64);
        let find = || Landmarks { slow_path: code(arch::call_on_stack as _), yielding: code(libc::sched_yield as _) };
        self.landmarks.get_or_insert_with(find).clone()
    }

    /// The same place as all threads of a team have it, if the thread is in a parallel region.
    pub fn in_team(&mut self, location: Location, part: Option<TeamPart>) -> Location {
        let Some(TeamPart { root, .. }) = part.filter(|_| self.stacks.count() < MAX_STACKS) else { return location };
        let [stack, function] = [location.stack, location.function].map(|stack| {
            let in_region = || self.stacks.in_region(stack, root, location.is_in_openmp);
            *self.in_teams.entry((stack, root, location.is_in_openmp)).or_insert_with(in_region)
        });
        Location { stack, function, ..location }
    }

    /// The Python frames that a thread has now.
    pub fn python_stack(&mut self, pthread: u64) -> PythonStack {
        self.python.as_mut().map(|threads| threads.stack(pthread, &mut self.stacks)).unwrap_or_default()
    }

    /// Begins a round, and finds the threads that run Python, if the process has any.
    pub fn refresh(&mut self) {
        self.forget_unloaded();
        self.loaded.pieces.forget();
        if self.loaded.segments.is_empty() {
            self.has_loaded_more();
        }
        self.python.iter_mut().for_each(PythonThreads::refresh);
    }

    fn forget_unloaded(&mut self) {
        if self.unloads != modules::unloads() {
            let (stacks, jit) = (std::mem::take(&mut self.stacks), std::mem::take(&mut self.jit));
            *self = Self { stacks, jit, unloads: modules::unloads(), ..Self::default() };
            self.refresh();
        }
    }

    fn has_loaded_more(&mut self) -> bool {
        let now = clock::monotonic_ns();
        if now < self.listing_due {
            return false;
        }
        self.listing_due = now + LISTING_NS;
        let (has_grown, python) = self.loaded.list();
        self.python = self.python.take().or(python.map(PythonThreads::new));
        has_grown
    }

    fn intern(&mut self, frames: &[Frame]) -> StackId {
        if self.stacks.count() < MAX_STACKS { self.stacks.intern(frames) } else { self.stacks.known_callers(frames) }
    }

    fn frame(&mut self, address: u64) -> Frame {
        let Some(segment) = self.loaded.segment(address) else {
            let named = self
                .jit
                .name(address)
                .map(|name| Frame::Interpreted { function: self.stacks.intern_name(name, ""), line: 0 });
            return named.unwrap_or(Frame::Native { module: ModuleId::NONE, offset: address });
        };
        let describe =
            || modules::describe_at(segment.code.start).map_or(ModuleId::NONE, |it| self.stacks.intern_module(it));
        let module = *segment.module.get_or_insert_with(describe);
        Frame::Native { module, offset: address.wrapping_sub(segment.bias as u64) }
    }
}
