//! Call paths, at the cost of a few comparisons.
//!
//! A path is unwound once. After that it is recognised by its stack pointer and by the words in the stack that held
//! its return addresses. Those words are read only within the thread's own stack: on a fiber or a signal stack, a path
//! is just the innermost frame.
//!
//! Many paths may lead to one wrapper with the same stack pointer. The first is compared, and where a word differs,
//! that word names the next path to compare from there on. So the cost does not grow with the number of paths.
//!
//! Python's frames are not in the stack. A path that goes through the interpreter has one more word, which stands for
//! them.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use ranktrace_model::{Frame, Function, Module, ModuleId, Name, NameId, Role};
use ranktrace_python::{Joined, Part, Source};
use ranktrace_ring::slot::Definition;
use ranktrace_unwind::Cursor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch;
use crate::runtime::backtrace::{self, ReturnSlot};
use crate::runtime::python::{Python, Reader};
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::{clock, elf, hash, modules, own_stack, recorder};

/// Recursion makes new stack pointers without end, so the cache starts again at this size.
const MAX_PATHS: usize = 16 << 10;
/// The recent paths are copied over a stack of ours when a thread is set up, so there cannot be many more.
const RECENT: usize = 128;
/// At most this many frames lie between a thread's first one and the program's.
const STARTING_FRAMES: usize = 3;
/// The id for a site that could not be recorded. The flusher counts its call as lost.
const NONE: u32 = u32::MAX;

/// The slot of the word for a path's Python frames. No path has the word that it really holds.
static PYTHON_SLOT: usize = 0;

/// Where a hook is in the stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Anchor {
    /// Frames from here up are the same whenever the same path is taken.
    pub stack_pointer: usize,
    /// The hook's return address, or 0 if it is not at hand. For a scope it is an address in the scope's own code,
    /// which becomes one more frame of the path.
    pub caller: usize,
}

impl Anchor {
    /// # Safety
    /// The call is in progress.
    #[inline(always)]
    pub unsafe fn of_call(arguments: arch::Arguments) -> Self {
        let slot = arguments.return_slot();
        // SAFETY: while the call is in progress, the slot holds its return address.
        Self { stack_pointer: slot as usize, caller: unsafe { *slot } }
    }

    #[inline(always)]
    pub fn here() -> Self {
        Self { stack_pointer: arch::stack_pointer(), caller: 0 }
    }
}

struct Path {
    /// The first path with its key and function.
    first: u32,
    /// Of the paths that are found by forks, the one that last came after it. In a loop it will again.
    successor: Cell<u32>,
    /// The words that tell this path from others with the same key, innermost first.
    slots: Box<[ReturnSlot]>,
}

/// All that a hook needs of the first path with some key and function. A system call leaves the processor's first
/// cache cold, and each pointer that is followed then costs about 5 ns. So this lies in the thread's own state.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct First {
    key: Anchor,
    function: Function,
    site: u16,
    /// The path's own slots, which stay in their place as long as the [`Paths`] do.
    slot_count: u32,
    slots: *const ReturnSlot,
}

impl First {
    /// No hook has this key.
    const NONE: Self = Self {
        key: Anchor { stack_pointer: usize::MAX, caller: 0 },
        function: Function::omp_parallel,
        site: 0,
        slot_count: 0,
        slots: std::ptr::dangling(),
    };
}

/// A path, the first of its slots that differs, and the word found there. The word is 0 for a path that has that slot
/// elsewhere, as above an array of variable size.
#[derive(PartialEq, Eq, Hash)]
struct Fork(u64, usize);

impl Fork {
    fn new(path: u32, slot: u32, word: usize) -> Self {
        Self(u64::from(path) << 32 | u64::from(slot), word)
    }
}

/// One thread's paths. Their indexes are its site ids.
pub struct Paths {
    stack: Range<usize>,
    /// The first path with each key and function, and the one of those that was last used for each hash.
    firsts: FxHashMap<(Anchor, Function), u16>,
    recent: [Cell<First>; RECENT],
    paths: Vec<Path>,
    /// The path that was last found by forks.
    latest: Cell<u32>,
    /// The next path to compare, and how many slots it shares with the one before.
    forks: FxHashMap<Fork, (u32, u32)>,
    /// By load bias: the thread's id for the module, and whether it is a [wrapper](modules::is_wrapper).
    modules: FxHashMap<usize, (u32, bool)>,
    /// The Python that a path has gone through.
    python: Option<Box<(Python, Reader)>>,
    /// The addresses of that Python's `_PyRuntime`, which holds the state of its main interpreter.
    pub python_state: Range<usize>,
    /// The ids of functions of Python, by their names and files.
    names: FxHashMap<(String, String), NameId>,
    /// The paths that are futex waits of an OpenMP runtime, whatever that library is called. Mostly there are none.
    openmp_waits: FxHashSet<u32>,
    unloads: u32,
}

impl Paths {
    pub fn new(stack: Range<usize>) -> Self {
        Self {
            stack,
            firsts: FxHashMap::default(),
            recent: [const { Cell::new(First::NONE) }; _],
            paths: Vec::new(),
            latest: Cell::new(NONE),
            forks: FxHashMap::default(),
            modules: FxHashMap::default(),
            python: None,
            python_state: 0..0,
            names: FxHashMap::default(),
            openmp_waits: FxHashSet::default(),
            unloads: 0,
        }
    }

    /// Off the thread's own stack, all stack pointers count as 0.
    fn key(&self, anchor: Anchor) -> Anchor {
        if self.stack.contains(&anchor.stack_pointer) { anchor } else { Anchor { stack_pointer: 0, ..anchor } }
    }

    /// The site, if the thread has been this way before.
    pub fn known(&self, function: Function, anchor: Anchor) -> Option<u32> {
        self.find(function, self.key(anchor))
    }

    /// As [`Paths::known`], on the thread's own stack.
    #[inline(always)]
    pub fn find(&self, function: Function, key: Anchor) -> Option<u32> {
        if self.unloads != modules::unloads() {
            return None;
        }
        let mixed = (key.stack_pointer ^ key.caller) as u64 ^ (function.index() as u64) << 32;
        let place = &self.recent[hash::bucket(mixed, RECENT)];
        if (place.get().key, place.get().function) != (key, function) {
            self.recall(function, key, place)?;
        }
        let First { site, slot_count, slots, .. } = place.get();
        // SAFETY: `recall` took them from one of these paths, and no path is ever changed or removed.
        let slots = unsafe { std::slice::from_raw_parts(slots, slot_count as usize) };
        if slots.iter().all(|&slot| Self::word(slot) == slot[1]) {
            Some(site.into())
        } else {
            self.follow_forks(site.into()).ok()
        }
    }

    /// Whether this site is that of a futex wait of an OpenMP runtime.
    #[inline(always)]
    pub fn starts_in_openmp(&self, site: u32) -> bool {
        !self.openmp_waits.is_empty() && self.openmp_waits.contains(&site)
    }

    /// Puts the first path with this key and function in its `place` among the recent ones.
    #[cold]
    #[inline(never)]
    fn recall(&self, function: Function, key: Anchor, place: &Cell<First>) -> Option<()> {
        let site = *self.firsts.get(&(key, function))?;
        let slots = &self.paths.get(usize::from(site))?.slots;
        let first = First { key, function, site, slot_count: slots.len() as u32, slots: slots.as_ptr() };
        // A signal handler may jump out at any point, so the entry has no key while the rest of it changes.
        for step in [First { key: First::NONE.key, ..place.get() }, First { key: First::NONE.key, ..first }, first] {
            place.set(step);
            compiler_fence(Ordering::SeqCst);
        }
        Some(())
    }

    /// What a slot of a path holds now. The path's key must be that of the calling hook.
    #[inline(always)]
    fn word([slot, _]: ReturnSlot) -> usize {
        // SAFETY: the slot lies in the thread's own stack, above the hook's stack pointer.
        unsafe { (slot as *const usize).read_volatile() }
    }

    /// The path that the thread is on. If it is new, the error has the last path that was compared and where it
    /// differs.
    #[cold]
    #[inline(never)]
    fn follow_forks(&self, first: u32) -> Result<u32, (u32, u32)> {
        let mut fingerprint = 0;
        let before = self.paths.get(self.latest.get() as usize);
        let likely = before
            .map(|path| path.successor.get())
            .filter(|&it| self.paths.get(it as usize).is_some_and(|it| it.first == first));
        if let Some(index) = likely.filter(|&index| self.difference(index, 0, &mut fingerprint).is_none()) {
            self.latest.set(index);
            return Ok(index);
        }
        let (mut index, mut shared) = (first, 0);
        while let Some((at, word)) = self.difference(index, shared, &mut fingerprint) {
            let fork = |word| self.forks.get(&Fork::new(index, at, word));
            (index, shared) = *fork(word).or_else(|| fork(0)).ok_or((index, at))?;
        }
        before.inspect(|path| path.successor.set(index));
        self.latest.set(index);
        Ok(index)
    }

    /// The first of a path's slots from `at` on that holds another word now, and that word. The path's key must be that
    /// of the calling hook, and its earlier slots must match. `fingerprint` is 0 until it has been taken.
    #[inline(always)]
    fn difference(&self, index: u32, at: u32, fingerprint: &mut usize) -> Option<(u32, usize)> {
        let rest = self.paths.get(index as usize)?.slots.get(at as usize..)?;
        let (&slot, at) = rest.iter().zip(at..).find(|&(&slot, _)| Self::word(slot) != slot[1])?;
        let Some((python, reader)) = self.python.as_deref().filter(|_| slot[0] == &raw const PYTHON_SLOT as usize)
        else {
            return Some((at, Self::word(slot)));
        };
        if *fingerprint == 0 {
            // SAFETY: this slot comes last, so the path's other slots have led through the interpreter's loop.
            *fingerprint = unsafe { python.fingerprint(reader) };
        }
        (*fingerprint != slot[1]).then_some((at, *fingerprint))
    }

    #[inline(always)]
    pub fn site(&mut self, function: Function, anchor: Anchor, ring: &mut RingWriter) -> u32 {
        self.find(function, anchor).unwrap_or_else(|| self.learn(function, anchor, ring))
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, function: Function, anchor: Anchor, ring: &mut RingWriter) -> u32 {
        if let Some(site) = self.known(function, anchor) {
            return site;
        }
        let starts_again = self.unloads != modules::unloads() || self.paths.len() >= MAX_PATHS;
        if starts_again {
            // The counts of failed polls go by site ids that are about to be given out again.
            ring.end_polls();
        }
        if !ring.reserve() {
            return NONE;
        }
        let frame = arch::this_frame();
        let add = || {
            if starts_again {
                *self = Self { unloads: modules::unloads(), ..Self::new(self.stack.clone()) };
            }
            let (start, site) = (clock::monotonic_ns(), self.add(function, anchor, frame, ring));
            recorder::current()
                .inspect(|it| _ = it.slow_paths_ns.fetch_add(clock::monotonic_ns().abs_diff(start), Ordering::Relaxed));
            site
        };
        own_stack::run(add).unwrap_or(NONE)
    }

    fn add(&mut self, function: Function, anchor: Anchor, frame: Cursor, ring: &mut RingWriter) -> u32 {
        let key @ Anchor { stack_pointer, .. } = self.key(anchor);
        // SAFETY: the frame is that of `learn`, which lies on the same stack as the hook's.
        let unwind = || unsafe { backtrace::return_slots(frame, stack_pointer..self.stack.end) };
        let (mut slots, is_whole) = if stack_pointer != 0 { unwind() } else { (Vec::new(), false) };
        let first =
            Some(anchor.caller).filter(|&caller| caller != 0 && (slots.is_empty() || function.role() == Role::Scope));
        let mut frames =
            self.native_frames(function, first.into_iter().chain(slots.iter().map(backtrace::address_in)), ring);
        let python_slot = self.join_python(&mut frames, is_whole, ring);
        let mut frames: Vec<_> = frames.into_iter().map(|(frame, _)| frame).collect();
        frames.extend((!is_whole).then_some(Frame::Missing));
        // Two kinds of slot tell no paths apart: the hook's own, and those of the frames that start a thread.
        if is_whole && slots.pop().is_some() {
            let starting = slots
                .iter()
                .rev()
                .take(STARTING_FRAMES)
                .take_while(|slot| modules::starts_threads(backtrace::address_in(slot)));
            slots.truncate(slots.len() - starting.count());
        }
        slots.retain(|&[slot, address]| (slot, address) != (stack_pointer, anchor.caller));
        slots.extend(python_slot);
        let id = self.paths.len() as u32;
        if !ring.define(&Definition::Site { id, call: function, frames }) {
            // Its modules and names may have been dropped too.
            self.modules.clear();
            self.names.clear();
            return NONE;
        }
        let first = self.firsts.get(&(key, function)).map(|&first| u32::from(first));
        match first.and_then(|first| self.follow_forks(first).err()) {
            Some((parent, at)) => {
                let others = &self.paths[parent as usize].slots;
                let shared = slots.iter().zip(others).take_while(|(own, other)| own == other).count();
                let word = slots.iter().find(|own| own[0] == others[at as usize][0]).map_or(0, |own| own[1]);
                self.forks.insert(Fork::new(parent, at, word), (id, shared as u32));
            }
            None => _ = self.firsts.entry((key, function)).or_insert(id as u16),
        }
        self.paths.push(Path { first: first.unwrap_or(id), successor: Cell::new(NONE), slots: slots.into() });
        if matches!(function, Function::futex_wait | Function::futex_timedwait)
            && elf::containing(anchor.caller).is_some_and(|it| it.symbol("omp_get_wtick").is_some())
        {
            self.openmp_waits.insert(id);
        }
        id
    }

    /// The frames of these return addresses, each with its address, but for those between the program and the hook.
    fn native_frames(
        &mut self,
        function: Function,
        addresses: impl Iterator<Item = usize>,
        ring: &mut RingWriter,
    ) -> Vec<(Frame, usize)> {
        let mut frames = Vec::new();
        for address in addresses {
            let Some(object) = elf::containing(address - 1) else {
                frames.push((Frame::Native { module: ModuleId::NONE, offset: address as u64 }, address));
                continue;
            };
            let (module, is_wrapper) = self.module(&object, ring);
            let is_wrapper = is_wrapper || (function.is_io() && modules::is_language_library(&object));
            let offset = address.wrapping_sub(object.bias) as u64;
            if !(is_wrapper && (frames.is_empty() || object.is_ours())) {
                frames.push((Frame::Native { module: ModuleId(module), offset }, address));
            }
        }
        frames
    }

    /// Puts the thread's Python frames in the place of the interpreter's, if it has any. Returns the slot that stands
    /// for them.
    fn join_python(
        &mut self,
        frames: &mut Vec<(Frame, usize)>,
        is_whole: bool,
        ring: &mut RingWriter,
    ) -> Option<ReturnSlot> {
        let (python, reader) = self.python.as_deref().filter(|(python, _)| python.interpreter.is_some())?;
        let parts: Vec<_> = frames.iter().map(|&(_, address)| python.part(address - 1)).collect();
        parts.contains(&Part::Loop).then_some(())?;
        // SAFETY: the thread's stack has a frame of the interpreter's loop.
        let (fingerprint, sources) = unsafe { (python.fingerprint(reader), python.frames(reader).unwrap_or_default()) };
        let entries: Vec<_> = sources.iter().map(|&(_, is_entry)| is_entry).collect();
        let joined = ranktrace_python::join(&parts, &entries, is_whole).into_iter().map(|frame| match frame {
            Joined::Native(at) => frames[at],
            Joined::Python(at) => (self.interpreted(&sources[at].0, ring), 0),
        });
        *frames = joined.collect();
        Some([&raw const PYTHON_SLOT as usize, fingerprint])
    }

    fn interpreted(&mut self, Source { function, file, line }: &Source, ring: &mut RingWriter) -> Frame {
        let id = NameId(self.names.len() as u32);
        let function = *self.names.entry((function.clone(), file.clone())).or_insert_with(|| {
            ring.define(&Definition::Name(Name { id, function: function.clone(), file: file.clone() }));
            id
        });
        Frame::Interpreted { function, line: *line }
    }

    fn module(&mut self, object: &elf::Object, ring: &mut RingWriter) -> (u32, bool) {
        let id = self.modules.len() as u32;
        *self.modules.entry(object.bias).or_insert_with(|| {
            ring.define(&Definition::Module(Module { id: ModuleId(id), ..modules::describe(object) }));
            if let Some(state) = object.symbol("_PyRuntime") {
                let start = object.bias.wrapping_add(state.st_value as usize);
                self.python_state = start..start + state.st_size as usize;
            }
            if let Some(python) = Python::of(object) {
                self.python = Some(Box::new((python.apart_from_program(), Reader::new(self.stack.clone()))));
            }
            (id, modules::is_wrapper(object))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    use crate::runtime::thread::tests::{in_tracer, recorded};

    #[inline(never)]
    fn site(function: Function) -> u32 {
        let anchor = Anchor::here();
        in_tracer(|state| state.paths.site(function, anchor, &mut state.ring)).unwrap()
    }

    /// Our own frames next to a thread's first one count as starting the thread, so `work` is kept far from that.
    #[inline(never)]
    fn below(frames: usize, work: &dyn Fn()) {
        if frames == 0 {
            work()
        } else {
            below(frames - 1, work)
        }
        black_box(frames);
    }

    #[test]
    fn callers_at_one_depth_and_functions_at_one_place_get_sites_of_their_own() {
        // A path skips the frames of our own object, and here that is the whole test. They still tell paths apart.
        let round = || [black_box(site(Function::MPI_Send)), black_box(site(Function::MPI_Send))];
        let functions = || [Function::MPI_Recv, Function::MPI_Wait].into_iter().map(site);
        let rounds = |rounds| {
            for _ in 0..black_box(rounds) {
                assert_eq!(round(), [0, 1]);
                assert!(functions().eq([2, 3]));
            }
        };
        let slots_after = |count| recorded(|| below(20, &|| rounds(count))).len();
        assert_eq!(slots_after(1), slots_after(5), "a known path was recorded again");
    }

    #[test]
    fn off_the_threads_stack_a_path_is_known_by_its_caller_alone() {
        let work = || {
            in_tracer(|state| {
                let mut site = |stack_pointer, caller| {
                    state.paths.site(Function::MPI_Send, Anchor { stack_pointer, caller }, &mut state.ring)
                };
                // Nothing is mapped at these stack pointers, so a read would crash.
                assert_eq!([site(4096, 100), site(8192, 100), site(4096, 200)], [0, 0, 1]);
            });
        };
        recorded(work);
    }

    #[test]
    fn paths_that_displace_each_other_among_the_recent_ones_keep_their_sites() {
        let work = || {
            in_tracer(|state| {
                for caller in (1..=RECENT + 1).cycle().take(3 * RECENT) {
                    let site =
                        state.paths.site(Function::MPI_Send, Anchor { stack_pointer: 0, caller }, &mut state.ring);
                    assert_eq!(site as usize, caller - 1);
                }
            })
            .unwrap();
        };
        recorded(work);
    }

    #[test]
    fn the_cache_starts_again_after_an_unload() {
        let work = || {
            in_tracer(|state| {
                let anchor = |caller| Anchor { stack_pointer: 4096, caller };
                state.paths.site(Function::MPI_Send, anchor(100), &mut state.ring);
                state.paths.unloads += 1;
                assert_eq!(state.paths.known(Function::MPI_Send, anchor(100)), None);
                assert_eq!(state.paths.site(Function::MPI_Send, anchor(200), &mut state.ring), 0);
            });
        };
        recorded(work);
    }
}
