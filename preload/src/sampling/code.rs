//! Turns the registers and the stack of a sampled thread into one of the process's stacks.
//!
//! The flusher reads the program's memory only through the kernel. A library may be unloaded, or a thread's stack
//! unmapped, at any moment, and a read then merely fails.

use std::ops::Range;

use ranktrace_model::{Frame, ModuleId, StackId, Stacks};
use ranktrace_unwind::{AddressSpace, Completer, Cursor, Reach, Sample};

use crate::runtime::elf::Object;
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
    /// Whether the instruction is ours, and whether any frame is.
    pub is_ours: bool,
    pub is_in_hook: bool,
}

/// One object's code.
struct Segment {
    code: Range<usize>,
    bias: usize,
    search_table: usize,
    is_ours: bool,
    /// `None` until a stack has gone through it.
    module: Option<ModuleId>,
}

/// The segments of all loaded objects, in the order of their addresses.
#[derive(Default)]
struct Loaded(Vec<Segment>);

impl Loaded {
    fn segment(&mut self, address: u64) -> Option<&mut Segment> {
        let at = self.0.partition_point(|segment| segment.code.end as u64 <= address);
        self.0.get_mut(at).filter(|segment| segment.code.start as u64 <= address)
    }

    /// Adds the objects that have been loaded since the last time. Returns whether there were any.
    fn list(&mut self) -> bool {
        /// Nothing may be allocated under the dynamic linker's lock, so further segments wait for the next time.
        const AT_ONCE: usize = 512;
        let mut new = Vec::with_capacity(AT_ONCE);
        modules::find_between_forks(|object: Object| {
            for code in object.code().filter(|code| !code.is_empty() && self.segment(code.start as u64).is_none()) {
                let (bias, search_table, is_ours) = (object.bias, object.search_table(), object.is_ours());
                new.extend((new.len() < AT_ONCE).then_some(Segment {
                    code,
                    bias,
                    search_table,
                    is_ours,
                    module: None,
                }));
            }
            None::<()>
        });
        let has_grown = !new.is_empty();
        self.0.extend(new);
        self.0.sort_unstable_by_key(|segment| segment.code.start);
        has_grown
    }
}

impl AddressSpace for Loaded {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // The process's own id would not do once its first thread has ended.
        let tid = rustix::thread::gettid().as_raw_pid();
        // SAFETY: the kernel writes only to `bytes`, and checks the other address.
        let length = unsafe { libc::syscall(libc::SYS_process_vm_readv, tid, &local, 1usize, &remote, 1usize, 0usize) };
        (length == bytes.len() as libc::c_long).then_some(())
    }

    fn search_table(&mut self, address: u64) -> Option<u64> {
        self.segment(address).map(|segment| segment.search_table as u64)
    }
}

#[derive(Default)]
pub struct Code {
    /// The process's stacks, which call sites use too.
    pub stacks: Stacks,
    loaded: Loaded,
    completer: Completer,
    /// The count of unloads that `loaded` is good for, and when it may be listed again.
    unloads: u32,
    listing_due: i64,
}

impl Code {
    pub fn locate(&mut self, sample: &Sample) -> Location {
        if self.unloads != modules::unloads() {
            *self = Self { stacks: std::mem::take(&mut self.stacks), unloads: modules::unloads(), ..Self::default() };
        }
        let mut stack = self.completer.stack(&mut self.loaded, sample);
        if stack.reach != Reach::Whole && self.has_loaded_more() {
            stack = self.completer.stack(&mut self.loaded, sample);
        }
        let mut is_ours = |frame: &Cursor| self.loaded.segment(frame.instruction()).is_some_and(|it| it.is_ours);
        let is_in_hook = stack.frames.iter().rev().skip(STARTING_FRAMES).any(&mut is_ours);
        let (innermost, is_ours_innermost) = (sample.registers, is_ours(&sample.registers));
        let callers: Vec<_> = stack.frames.into_iter().skip(1).filter(|frame| !is_ours(frame)).collect();
        // Readers take all frames but the innermost for return addresses.
        let addresses =
            [innermost.address].into_iter().chain(callers.iter().map(|it| it.instruction().wrapping_add(1)));
        let mut frames: Vec<_> = addresses.map(|address| self.frame(address)).collect();
        frames.extend((stack.reach == Reach::Partial).then_some(Frame::Missing));
        let exact = self.intern(&frames);
        if let Some(code) = self.completer.unwinder.function(&mut self.loaded, innermost.address) {
            frames[0] = self.frame(code.start);
        }
        let (function, is_in_hook) = (self.intern(&frames), is_in_hook || is_ours_innermost);
        Location { stack: exact, function, reach: stack.reach, is_ours: is_ours_innermost, is_in_hook }
    }

    fn has_loaded_more(&mut self) -> bool {
        let now = clock::monotonic_ns();
        let is_due = now >= self.listing_due;
        self.listing_due = if is_due { now + LISTING_NS } else { self.listing_due };
        is_due && self.loaded.list()
    }

    fn intern(&mut self, frames: &[Frame]) -> StackId {
        if self.stacks.count() < MAX_STACKS { self.stacks.intern(frames) } else { self.stacks.known_callers(frames) }
    }

    fn frame(&mut self, address: u64) -> Frame {
        let Some(segment) = self.loaded.segment(address) else {
            return Frame::Native { module: ModuleId::NONE, offset: address };
        };
        let describe =
            || modules::describe_at(segment.code.start).map_or(ModuleId::NONE, |it| self.stacks.intern_module(it));
        let module = *segment.module.get_or_insert_with(describe);
        Frame::Native { module, offset: address.wrapping_sub(segment.bias as u64) }
    }
}
