//! Steps from a frame to its caller, by the rules in its function's unwind table.

use std::collections::BTreeMap;
use std::ops::Range;

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use rustc_hash::FxHashSet;

use crate::eh_frame::Excerpt;
use crate::memory::AddressSpace;
use crate::x86_64::{self as arch, Registers, RuleCache, Rules};

/// When the copied tables take about this many bytes, they are dropped, and copied again as needed.
const MAX_BYTES: usize = 4 << 20;
/// What is kept for a function beside its table.
const FUNCTION_BYTES: usize = 512;
/// Stands for a frame pointer that is not known. Nothing can be read there.
const UNKNOWN: u64 = 1 << 62;

/// A frame, by the registers that its function has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// A return address, unless the frame `is_interrupted`. Then it is the next instruction.
    pub address: u64,
    pub stack_pointer: u64,
    pub frame_pointer: Option<u64>,
    pub is_interrupted: bool,
}

impl Cursor {
    /// An address within the frame's current instruction. A call may be the last instruction of its function.
    pub fn instruction(&self) -> u64 {
        self.address.wrapping_sub(u64::from(!self.is_interrupted))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Caller(Cursor),
    /// The frame is its thread's first.
    First,
    /// The code has no rules, or they lead nowhere.
    Failed,
}

#[derive(Clone, Copy)]
enum Layout {
    Usual,
    Signal,
    /// The caller's stack pointer lies at this offset from the frame pointer.
    Realigned(i8),
}

/// Copies each function's rules when it is first met. The caller owes a new unwinder once code has been unloaded.
#[derive(Default)]
pub struct Unwinder {
    /// Each function is a module of its own here.
    rules: Rules,
    cache: RuleCache,
    /// The end and the layout of each function, by its start.
    functions: BTreeMap<u64, (u64, Layout)>,
    /// Addresses in objects that have no rules for them.
    without_rules: FxHashSet<u64>,
    bytes: usize,
}

impl Unwinder {
    /// The code of the function that holds this address. `None` if it has no unwind table.
    pub fn function(&mut self, space: &mut dyn AddressSpace, address: u64) -> Option<Range<u64>> {
        self.look_up(space, address).map(|(code, _)| code)
    }

    fn look_up(&mut self, space: &mut dyn AddressSpace, address: u64) -> Option<(Range<u64>, Layout)> {
        let known = self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
        if let Some((&start, &(end, layout))) = known {
            return Some((start..end, layout));
        }
        let table =
            space.search_table(address).filter(|&table| table != 0 && !self.without_rules.contains(&address))?;
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let Some(excerpt) = Excerpt::find(space, table, address) else {
            self.bytes += 4 * size_of::<u64>();
            self.without_rules.insert(address);
            return None;
        };
        let layout = match arch::realigned_frame(&excerpt.bytes[excerpt.fde_at..]) {
            _ if excerpt.is_signal_frame() => Layout::Signal,
            Some(offset) => Layout::Realigned(offset),
            None => Layout::Usual,
        };
        let Excerpt { code, bytes, address, .. } = excerpt;
        self.bytes += FUNCTION_BYTES + bytes.len();
        let sections = ExplicitModuleSectionInfo {
            base_svma: code.start,
            eh_frame_svma: Some(address..address.saturating_add(bytes.len() as u64)),
            eh_frame: Some(bytes.into()),
            ..Default::default()
        };
        self.rules.add_module(Module::new(String::new(), code.clone(), code.start, sections));
        self.functions.insert(code.start, (code.end, layout));
        Some((code, layout))
    }

    /// `word` reads a word of the thread's stack.
    pub fn step(
        &mut self,
        space: &mut dyn AddressSpace,
        frame: Cursor,
        mut word: impl FnMut(&mut dyn AddressSpace, u64) -> Option<u64>,
    ) -> Step {
        // `framehop` would guess that code without rules has a frame pointer, and take a null one for the stack's end.
        let Some((_, layout)) = self.look_up(space, frame.instruction()) else { return Step::Failed };
        let frame_pointer = frame.frame_pointer.filter(|pointer| (1..UNKNOWN).contains(pointer)).unwrap_or(UNKNOWN);
        let (mut reads, stack_pointer) = (0, frame.stack_pointer.clamp(size_of::<u64>() as u64, UNKNOWN));
        let mut read = |address| {
            reads += 1;
            word(space, address).ok_or(())
        };
        if let Layout::Signal = layout {
            let [Ok(address), Ok(stack_pointer), Ok(frame_pointer)] =
                arch::SIGNAL_CONTEXT.map(|at| read(stack_pointer + at))
            else {
                return Step::Failed;
            };
            return Step::Caller(Cursor {
                address,
                stack_pointer,
                frame_pointer: Some(frame_pointer),
                is_interrupted: true,
            });
        }
        let address = match FrameAddress::from_return_address(frame.address).filter(|_| !frame.is_interrupted) {
            Some(address) => address,
            None => FrameAddress::from_instruction_pointer(frame.address),
        };
        let mut registers = Registers::new(frame.address, stack_pointer, frame_pointer);
        let address = match self.rules.unwind_frame(address, &mut registers, &mut self.cache, &mut read) {
            Ok(Some(address)) => address,
            // Rules that say that there is no return address need no word of the stack.
            Ok(None) if reads == 0 => return Step::First,
            _ => return Step::Failed,
        };
        let callers = match layout {
            // `framehop` has gone by the frame pointer, and found the copy of the return address that lies beside it.
            Layout::Realigned(offset) if registers.sp() == frame_pointer + 16 => {
                read(frame_pointer.wrapping_add_signed(offset.into())).unwrap_or(0)
            }
            _ => registers.sp(),
        };
        let frame_pointer = Some(registers.bp()).filter(|&pointer| pointer != UNKNOWN);
        match callers > frame.stack_pointer {
            true => Step::Caller(Cursor { address, stack_pointer: callers, frame_pointer, is_interrupted: false }),
            false => Step::Failed,
        }
    }
}
