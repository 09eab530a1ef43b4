//! All that the unwinder knows of x86-64: its registers, and its instructions for calls and jumps.

use gimli::{Register, Vendor, X86_64};

use crate::branch::{Call, Jump};
use crate::cursor::Cursor;
use crate::memory::{AddressSpace, read, relative};

pub(crate) const VENDOR: Vendor = Vendor::Default;
pub(crate) const STACK_POINTER: Register = X86_64::RSP;
pub(crate) const FRAME_POINTER: Register = X86_64::RBP;
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const HAS_LINK_REGISTER: bool = false;
/// Compilers align functions, so few bytes that merely look like a jump lead to such an address.
pub(crate) const FUNCTION_ALIGNMENT: u64 = 16;

/// A return address, from the word that holds it.
pub fn without_signature(word: u64) -> u64 {
    word
}

/// The caller of a function that has no rules, given the slot with its return address.
pub(crate) fn caller_beside(slot: u64, address: u64, _: impl FnMut(u64) -> Option<u64>) -> Option<Cursor> {
    Some(Cursor { address, stack_pointer: slot + 8, frame_pointer: None, link: None, is_interrupted: false })
}

/// glibc's code for returning from a signal handler has rules.
pub(crate) fn interrupted_by(
    _: &mut dyn AddressSpace,
    _: &Cursor,
    _: impl FnMut(&mut dyn AddressSpace, u64) -> Option<u64>,
) -> Option<Cursor> {
    None
}

/// The call instruction that ends at this return address, if one does.
pub(crate) fn call_before(space: &mut dyn AddressSpace, address: u64) -> Option<Call> {
    let code = read::<7>(space, address.checked_sub(7)?)?;
    if let [_, _, 0xe8, a, b, c, d] = code
        && space.search_table(relative(address, [a, b, c, d])).is_some()
    {
        return Some(Call::Direct { target: relative(address, [a, b, c, d]) });
    }
    let is_indirect = |length: usize| match code[7 - length..] {
        [0xff, mod_rm, ref rest @ ..] if mod_rm >> 3 & 7 == 2 => {
            let has_index = mod_rm >> 6 != 3 && mod_rm & 7 == 4;
            let base = if has_index { rest.first().map_or(0, |index| index & 7) } else { mod_rm & 7 };
            let displacement = [if base == 5 { 4 } else { 0 }, 1, 4, 0][usize::from(mod_rm >> 6)];
            rest.len() == usize::from(has_index) + displacement
        }
        _ => false,
    };
    (2..=7).any(is_indirect).then_some(Call::Indirect)
}

/// Where a call of `target` leads: to the function behind it if it is an entry of a procedure linkage table.
pub(crate) fn through_stub(space: &mut dyn AddressSpace, target: u64) -> u64 {
    let mut follow = || {
        let code = read::<11>(space, target)?;
        let rest = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(&code);
        let offset = rest.strip_prefix(b"\xf2").unwrap_or(rest).strip_prefix(b"\xff\x25")?;
        let end = target.wrapping_add((code.len() - offset.len() + 4) as u64);
        read(space, relative(end, *offset.first_chunk()?)).map(u64::from_ne_bytes)
    };
    follow().unwrap_or(target)
}

/// The jumps by which the `code` at `start` may leave its function. Other bytes may look like such jumps too.
pub(crate) fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Jump> {
    (0..code.len()).filter_map(move |at| {
        let end = |length: usize| start.wrapping_add((at + length) as u64);
        match code[at..] {
            [0xe9, a, b, c, d, ..] => Some(Jump::Direct { target: relative(end(5), [a, b, c, d]) }),
            [0x0f, 0x80..0x90, a, b, c, d, ..] => Some(Jump::Direct { target: relative(end(6), [a, b, c, d]) }),
            [0xeb, offset, ..] => Some(Jump::Direct { target: end(2).wrapping_add_signed((offset as i8).into()) }),
            [0xff, mod_rm, ..] if mod_rm >> 3 & 7 == 4 => Some(Jump::Indirect),
            _ => None,
        }
    })
}
