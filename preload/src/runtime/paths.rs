//! Call paths, at the cost of a few comparisons.
//!
//! A path is unwound once. After that it is recognised by its stack pointer and by the words in the stack that held
//! its return addresses. Those words are read only within the thread's own stack: on a fiber or a signal stack, a path
//! is just the innermost frame.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use ranktrace_model::{Frame, Function, ModuleId, Site, rarely};
use ranktrace_ring::slot::Definition;
use rustc_hash::FxHashMap;

use crate::arch;
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::{elf, hash, modules, own_stack};

/// Recursion makes new stack pointers without end, so the cache starts again at this size.
const MAX_PATHS: usize = 16 << 10;
/// How many frames are unwound: those of a path, and those of the wrappers that it skips.
const MAX_FRAMES: usize = Site::DEPTH + 12;
const BUCKETS: usize = 1024;
/// The id for a site that could not be recorded. The flusher counts its call as lost.
const NONE: u32 = u32::MAX;

/// Where a hook is in the stack.
#[derive(Clone, Copy, PartialEq)]
pub struct Anchor {
    /// Frames from here up are the same whenever the same path is taken.
    pub stack_pointer: usize,
    /// The hook's return address, or 0 if it is not at hand.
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

/// An address in the stack, and the return address that it holds.
type ReturnSlot = [usize; 2];

struct Path {
    key: Anchor,
    function: Function,
    /// The next path in the same bucket.
    next: u16,
    /// The words that tell this path from others with the same key, innermost first.
    slots: Box<[ReturnSlot]>,
}

/// One thread's paths. Their indexes are its site ids.
pub struct Paths {
    stack: Range<usize>,
    /// The newest path with each hash.
    buckets: Box<[u16; BUCKETS]>,
    paths: Vec<Path>,
    /// By load bias: the thread's id for the module, and whether it is a [wrapper](modules::is_wrapper).
    modules: FxHashMap<usize, (u32, bool)>,
    unloads: u32,
}

impl Paths {
    pub fn new(stack: Range<usize>) -> Self {
        Self {
            stack,
            buckets: Box::new([u16::MAX; BUCKETS]),
            paths: Vec::new(),
            modules: FxHashMap::default(),
            unloads: 0,
        }
    }

    /// Off the thread's own stack, all stack pointers count as 0.
    fn key(&self, anchor: Anchor) -> Anchor {
        if self.stack.contains(&anchor.stack_pointer) { anchor } else { Anchor { stack_pointer: 0, ..anchor } }
    }

    #[inline(always)]
    fn bucket(anchor: Anchor) -> usize {
        hash::bucket((anchor.stack_pointer ^ anchor.caller) as u64, BUCKETS)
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
        let mut index = self.buckets[Self::bucket(key)];
        loop {
            let path = self.paths.get(usize::from(index))?;
            // SAFETY: the slots lie in the thread's own stack, above this same stack pointer.
            let unchanged =
                |&[slot, address]: &ReturnSlot| unsafe { (slot as *const usize).read_volatile() } == address;
            if path.key == key && path.function == function && path.slots.iter().all(unchanged) {
                return Some(index.into());
            }
            rarely();
            index = path.next;
        }
    }

    #[inline(always)]
    pub fn site(&mut self, function: Function, anchor: Anchor, ring: &mut RingWriter) -> u32 {
        self.find(function, anchor).unwrap_or_else(|| self.learn(function, anchor, ring))
    }

    #[cold]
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
        let add = || {
            if starts_again {
                *self = Self { unloads: modules::unloads(), ..Self::new(self.stack.clone()) };
            }
            self.add(function, anchor, ring)
        };
        own_stack::run(add).unwrap_or(NONE)
    }

    fn add(&mut self, function: Function, anchor: Anchor, ring: &mut RingWriter) -> u32 {
        let key @ Anchor { stack_pointer, .. } = self.key(anchor);
        let (mut slots, complete) =
            if stack_pointer != 0 { unwind(stack_pointer..self.stack.end) } else { (Vec::new(), false) };
        let fallback = Some(anchor.caller).filter(|&caller| caller != 0 && slots.is_empty());
        let (mut frames, mut used) = (Vec::new(), 0);
        for address in slots.iter().map(|&[_, address]| address).chain(fallback) {
            if frames.len() == Site::DEPTH {
                break;
            }
            used += 1;
            let Some(object) = elf::containing(address - 1) else {
                frames.push(Frame::Native { module: ModuleId::NONE, offset: address as u64 });
                continue;
            };
            let (module, is_wrapper) = self.module(&object, ring);
            if !(is_wrapper && (frames.is_empty() || object.is_ours())) {
                frames
                    .push(Frame::Native { module: ModuleId(module), offset: address.wrapping_sub(object.bias) as u64 });
            }
        }
        // Two kinds of slot tell no paths apart: the hook's own, and those of the frames that start a thread.
        let starting = if complete {
            slots.iter().rev().skip(1).take_while(|&&[_, address]| modules::starts_threads(address)).count()
        } else {
            0
        };
        slots.truncate(used.min(slots.len() - starting - usize::from(starting != 0)));
        slots.retain(|&[slot, address]| (slot, address) != (stack_pointer, anchor.caller));
        let id = self.paths.len() as u32;
        if !ring.define(&Definition::Site { id, call: function, frames }) {
            // Its modules may have been dropped too.
            self.modules.clear();
            return NONE;
        }
        let next = std::mem::replace(&mut self.buckets[Self::bucket(key)], id as u16);
        self.paths.push(Path { key, function, next, slots: slots.into() });
        id
    }

    fn module(&mut self, object: &elf::Object, ring: &mut RingWriter) -> (u32, bool) {
        let id = self.modules.len() as u32;
        *self.modules.entry(object.bias).or_insert_with(|| {
            ring.define(&Definition::Module(ranktrace_model::Module { id: ModuleId(id), ..modules::describe(object) }));
            (id, modules::is_wrapper(object))
        })
    }
}

unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, &mut Walk) -> c_int, walk: &mut Walk) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

#[repr(C)]
struct Walk {
    low: usize,
    high: usize,
    count: usize,
    complete: bool,
    slots: [ReturnSlot; MAX_FRAMES],
}

/// The return addresses in this part of the stack, up to a signal's frame at most, and whether they reach the thread's
/// first frame.
fn unwind(stack: Range<usize>) -> (Vec<ReturnSlot>, bool) {
    extern "C" fn step(context: *mut c_void, walk: &mut Walk) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 5;
        // SAFETY: the context is the unwinder's.
        let (address, slot) = unsafe { (_Unwind_GetIP(context), arch::return_slot(_Unwind_GetCFA(context))) };
        let inside = (walk.low..walk.high).contains(&slot) && slot.is_multiple_of(8);
        // The hook's own frames come first, on our stack and then on the thread's.
        if !inside && walk.count == 0 {
            return GO_ON;
        }
        walk.complete = address == 0;
        // SAFETY: the slot is in the live part of this thread's stack.
        if address == 0 || !inside || walk.count == MAX_FRAMES || unsafe { *(slot as *const usize) } != address {
            return STOP;
        }
        walk.slots[walk.count] = [slot, address];
        walk.count += 1;
        GO_ON
    }
    let mut walk = Walk { low: stack.start, high: stack.end, count: 0, complete: false, slots: [[0; 2]; MAX_FRAMES] };
    // SAFETY: `step` is given the `Walk` that it expects.
    unsafe { _Unwind_Backtrace(step, &mut walk) };
    (walk.slots[..walk.count].to_vec(), walk.complete)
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
        let slots_after = |count| recorded(|| below(MAX_FRAMES, &|| rounds(count))).len();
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
