//! How the unwinder sees the process.

/// The memory and the code of the process whose stacks are unwound.
pub trait AddressSpace {
    /// Fills `bytes` from this address. `None` if not all of them can be read.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;

    /// The address of the `.eh_frame_hdr` of the object whose code holds `address`, or 0 if that object has none.
    /// `None` if no object's code holds it. Most words of a stack may be asked about, so the answer must be cheap.
    fn search_table(&mut self, address: u64) -> Option<u64>;
}

pub(crate) fn read<const N: usize>(space: &mut dyn AddressSpace, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    space.read(address, &mut bytes).map(|()| bytes)
}

pub(crate) fn read_vec(space: &mut dyn AddressSpace, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    space.read(address, &mut bytes).map(|()| bytes)
}

/// The address that a signed 32-bit offset from `base` stands for.
pub(crate) fn relative(base: u64, offset: [u8; 4]) -> u64 {
    base.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

/// The words of a thread's stack: those of a sample's copy, and beyond it those that the stack holds now.
pub(crate) struct StackWords<'a> {
    start: u64,
    copy: &'a [u8],
    /// The pieces of the live stack that have been read, by their addresses. One that cannot be read is empty.
    live: Vec<(u64, Vec<u8>)>,
    pub may_read_live: bool,
    /// Set whenever a word outside the copy is asked for. The frames that a signal has interrupted may lie below it.
    pub went_beyond: bool,
}

impl<'a> StackWords<'a> {
    /// No page is smaller, so a piece is readable either whole or not at all.
    const PIECE: u64 = 4096;

    pub fn new(start: u64, copy: &'a [u8]) -> Self {
        Self { start, copy, live: Vec::new(), may_read_live: false, went_beyond: false }
    }

    pub fn get(&mut self, space: &mut dyn AddressSpace, address: u64) -> Option<u64> {
        let word = |bytes: &[u8], at: u64| bytes.get(usize::try_from(at).ok()?..)?.first_chunk().copied();
        if let Some(copied) = address.checked_sub(self.start).and_then(|at| word(self.copy, at)) {
            return Some(u64::from_ne_bytes(copied));
        }
        self.went_beyond = true;
        let base = self.may_read_live.then_some(address / Self::PIECE * Self::PIECE)?;
        let index = self.live.iter().rposition(|&(known, _)| known == base).unwrap_or_else(|| {
            self.live.push((base, read_vec(space, base, Self::PIECE as usize).unwrap_or_default()));
            self.live.len() - 1
        });
        word(&self.live[index].1, address - base).map(u64::from_ne_bytes)
    }
}
