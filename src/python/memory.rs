//! How the reader sees the process.

use std::ops::Range;

/// The memory of the process whose frames are read.
pub trait Memory {
    /// Fills `bytes` from this address. `None` if not all of them can be read.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;

    /// As `read`, for a thread's state and its frames. Unlike code objects and their strings, these change as the
    /// thread runs, and are freed when the interpreter shuts down.
    #[inline(always)]
    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.read(address, bytes)
    }

    /// Drops what it has kept of threads' states and frames.
    fn forget_state(&mut self) {}
}

/// The start of a thread's state or of a frame, or any other part of either.
pub(crate) struct State([u8; 112]);

impl State {
    #[inline(always)]
    pub fn read(memory: &mut impl Memory, object: u64, part: Range<u64>) -> Option<Self> {
        let (mut state, address) =
            (Self([0; 112]), Some(object).filter(|&object| object != 0)?.checked_add(part.start)?);
        memory.read_state(address, state.0.get_mut(..(part.end - part.start) as usize)?).map(|()| state)
    }

    #[inline(always)]
    pub fn pointer(memory: &mut impl Memory, object: u64, offset: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(Self::read(memory, object, offset..offset.checked_add(8)?)?.field(0)?))
    }

    #[inline(always)]
    pub fn field<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }
}

#[inline(always)]
fn field<const N: usize>(memory: &mut impl Memory, object: u64, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read(Some(object).filter(|&object| object != 0)?.checked_add(offset)?, &mut bytes).map(|()| bytes)
}

#[inline(always)]
pub(crate) fn word(memory: &mut impl Memory, object: u64, offset: u64) -> Option<u64> {
    field(memory, object, offset).map(u64::from_ne_bytes)
}

#[inline(always)]
pub(crate) fn int(memory: &mut impl Memory, object: u64, offset: u64) -> Option<i32> {
    field(memory, object, offset).map(i32::from_ne_bytes)
}

pub(crate) fn bytes(memory: &mut impl Memory, object: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    memory.read(object.checked_add(offset)?, &mut bytes).map(|()| bytes)
}
