//! All that the unwinder knows of x86-64: its registers, its call instructions and its unusual frames.

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};

use crate::memory::{AddressSpace, read, relative};

pub(crate) type Rules = UnwinderX86_64<Box<[u8]>>;
pub(crate) type RuleCache = CacheX86_64;
pub(crate) type Registers = UnwindRegsX86_64;

/// Where the kernel saves the instruction pointer, the stack pointer and the frame pointer of an interrupted thread,
/// counted from the stack pointer with which a signal's handler returns.
pub(crate) const SIGNAL_CONTEXT: [u64; 3] = [168, 160, 120];

/// Where a function keeps its caller's stack pointer, relative to its frame pointer, if it has realigned its stack.
///
/// GCC does that for wide vectors beside arrays of variable size. The rule then reads memory, which `framehop` cannot:
/// `DW_CFA_def_cfa_expression`, of 3 bytes: `DW_OP_breg6` with an offset, and `DW_OP_deref`.
pub(crate) fn realigned_frame(fde: &[u8]) -> Option<i8> {
    fde.windows(5).find_map(|bytes| match *bytes {
        [0x0f, 3, 0x76, offset @ 0x40..0x80, 0x06] => Some((offset | 0x80) as i8),
        _ => None,
    })
}

pub(crate) enum Call {
    Direct { target: u64 },
    Indirect,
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

pub(crate) enum Jump {
    Direct { target: u64 },
    Indirect,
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
