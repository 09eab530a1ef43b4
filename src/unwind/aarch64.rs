//! All that the unwinder knows of aarch64: its registers, and its instructions for calls and jumps.

use gimli::{AArch64, Register, Vendor};

use crate::branch::{Call, Jump};
use crate::cursor::Cursor;
use crate::memory::{AddressSpace, read};

pub(crate) const VENDOR: Vendor = Vendor::AArch64;
pub(crate) const STACK_POINTER: Register = AArch64::SP;
pub(crate) const FRAME_POINTER: Register = AArch64::X29;
pub(crate) const RETURN_ADDRESS: Register = AArch64::X30;
/// A function that calls nothing may leave its return address in that register, and the stack as it is.
pub(crate) const HAS_LINK_REGISTER: bool = true;
pub(crate) const FUNCTION_ALIGNMENT: u64 = 4;

/// A return address without the code by which pointer authentication has signed it. Linux puts no code above 48 bits
/// unless it is asked to.
pub fn without_signature(word: u64) -> u64 {
    word & ((1 << 48) - 1)
}

/// The likely caller of a function that has no rules, given the slot with its return address. GCC puts that right above
/// the caller's frame pointer, which is mostly the caller's stack pointer too.
pub(crate) fn caller_beside(slot: u64, address: u64, mut word: impl FnMut(u64) -> Option<u64>) -> Option<Cursor> {
    let frame_pointer = word(slot.wrapping_sub(8)).filter(|&pointer| pointer > slot)?;
    Some(Cursor {
        address,
        stack_pointer: frame_pointer,
        frame_pointer: Some(frame_pointer),
        link: None,
        is_interrupted: false,
    })
}

/// The code that a signal has interrupted, if this frame is the kernel's for returning from its handler. That has no
/// rules.
pub(crate) fn interrupted_by(
    space: &mut dyn AddressSpace,
    frame: &Cursor,
    mut word: impl FnMut(&mut dyn AddressSpace, u64) -> Option<u64>,
) -> Option<Cursor> {
    /// `mov x8, #139` and `svc #0`.
    const SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
    /// Where `x29` is in `struct rt_sigframe`. The link register, the stack pointer and the instruction follow.
    const REGISTERS_AT: u64 = 544;
    space.search_table(frame.address)?;
    (instructions(space, frame.address)? == SIGRETURN).then_some(())?;
    let [frame_pointer, link, stack_pointer, address] =
        [0, 8, 16, 24].map(|at| word(space, frame.stack_pointer.wrapping_add(REGISTERS_AT + at)));
    Some(Cursor { address: address?, stack_pointer: stack_pointer?, frame_pointer, link, is_interrupted: true })
}

fn instructions<const N: usize>(space: &mut dyn AddressSpace, address: u64) -> Option<[u32; N]> {
    let mut bytes = [[0; 4]; N];
    space.read(address, bytes.as_flattened_mut()).map(|()| bytes.map(u32::from_le_bytes))
}

/// Where a `b` or a `bl` at this address leads.
fn target(instruction: u32, address: u64) -> u64 {
    address.wrapping_add_signed(i64::from((instruction << 6) as i32 >> 4))
}

/// The call instruction that ends at this return address, if one does.
pub(crate) fn call_before(space: &mut dyn AddressSpace, address: u64) -> Option<Call> {
    let at = address.checked_sub(4).filter(|at| at % 4 == 0)?;
    match instructions(space, at)? {
        [bl] if bl >> 26 == 0b10_0101 => Some(Call::Direct { target: target(bl, at) }),
        // The mask leaves out the bits for authentication.
        [blr] if blr & 0xfeff_f000 == 0xd63f_0000 => Some(Call::Indirect),
        _ => None,
    }
}

/// Where a call of `target` leads: to the function behind it if it is an entry of a procedure linkage table.
pub(crate) fn through_stub(space: &mut dyn AddressSpace, target: u64) -> u64 {
    const LANDING_PAD: u32 = 0xd503_245f;
    let mut follow = || {
        let (at, [adrp, ldr]) = match instructions::<3>(space, target)? {
            [LANDING_PAD, rest @ ..] => (target.wrapping_add(4), rest),
            [adrp, ldr, _] => (target, [adrp, ldr]),
        };
        // `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`.
        (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(())?;
        let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
        let entry = (at & !0xfff).wrapping_add_signed((pages << 12) + 8 * i64::from(ldr >> 10 & 0xfff));
        read(space, entry).map(u64::from_ne_bytes)
    };
    follow().unwrap_or(target)
}

/// The jumps by which the `code` at `start` may leave its function.
pub(crate) fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Jump> {
    code.as_chunks().0.iter().zip((0..).step_by(4)).filter_map(move |(&bytes, at)| match u32::from_le_bytes(bytes) {
        b if b >> 26 == 0b00_0101 => Some(Jump::Direct { target: target(b, start.wrapping_add(at)) }),
        br if br & 0xfeff_f000 == 0xd61f_0000 => Some(Jump::Indirect),
        _ => None,
    })
}
