//! A position in a stack.

/// A frame, by the registers that its function has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// A return address, unless the frame `is_interrupted`. Then it is the next instruction.
    pub address: u64,
    pub stack_pointer: u64,
    pub frame_pointer: Option<u64>,
    /// The link register, where the processor has one and the frame was interrupted.
    pub link: Option<u64>,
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
