//! Copies one function's unwind table out of its object's `.eh_frame`, whose format the Linux Standard Base lays down.
//!
//! A function's rules are in an FDE, which refers to a CIE that many functions share. The section `.eh_frame_hdr` has a
//! table of all FDEs, sorted by the addresses of their functions.

use std::ops::Range;

use crate::memory::{AddressSpace, read, read_vec, relative};

/// The version, and the encodings that GNU ld, gold, lld and mold all use: the address of `.eh_frame`, the number of
/// FDEs and the table's entries have 32 bits each.
const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// A read may be a system call, so the last entries that a search has left are read at once.
const BLOCK_ENTRIES: u64 = 512;
/// A longer entry is taken for damage.
const MAX_ENTRY_BYTES: u32 = 256 << 10;

/// An `.eh_frame` section for one function alone.
pub(crate) struct Excerpt {
    pub code: Range<u64>,
    /// The CIE and then the FDE.
    pub bytes: Vec<u8>,
    /// The address that puts the FDE where it is in the process, which its relative addresses need.
    pub address: u64,
    pub fde_at: usize,
}

/// The address of the FDE for the last function that starts at or before `address`, and that function's start.
fn search(space: &mut dyn AddressSpace, table: u64, address: u64) -> Option<(u64, u64)> {
    let header = read::<12>(space, table)?;
    let [encodings, _, count] = *header.as_chunks().0.first_chunk()?;
    let (mut candidates, mut found, mut block) = (0..u64::from(u32::from_le_bytes(count)), None, None);
    while encodings == HEADER && !candidates.is_empty() {
        let middle = candidates.start.midpoint(candidates.end);
        let place = |index: u64| table.wrapping_add(12 + 8 * index);
        if block.is_none() && candidates.end - candidates.start <= BLOCK_ENTRIES {
            block = Some((
                candidates.start,
                read_vec(space, place(candidates.start), 8 * (candidates.end - candidates.start) as usize)?,
            ));
        }
        let entry: [u8; 8] = match &block {
            Some((first, bytes)) => *bytes.as_chunks().0.get((middle - first) as usize)?,
            None => read(space, place(middle))?,
        };
        let [start, fde] = entry.as_chunks().0.first_chunk()?.map(|offset| relative(table, offset));
        if start <= address {
            (candidates.start, found) = (middle + 1, Some((fde, start)));
        } else {
            candidates.end = middle;
        }
    }
    found
}

fn entry(space: &mut dyn AddressSpace, address: u64) -> Option<Vec<u8>> {
    let length = Some(u32::from_le_bytes(read(space, address)?)).filter(|&length| length <= MAX_ENTRY_BYTES)?;
    read_vec(space, address, 4 + length as usize)
}

impl Excerpt {
    /// `None` if the object whose search table lies at `table` has no rules for this address.
    pub fn find(space: &mut dyn AddressSpace, table: u64, address: u64) -> Option<Self> {
        let (fde_address, start) = search(space, table, address)?;
        let mut fde = entry(space, fde_address)?;
        let [_, back_to_cie, first, length] = *fde.as_chunks().0.first_chunk()?;
        // With the large code model, an FDE gives its function's start and length in 64 bits each.
        let length = if relative(fde_address.wrapping_add(8), first) == start && i32::from_le_bytes(length) > 0 {
            length
        } else {
            *fde.get(16..)?.first_chunk()?
        };
        let code = Some(start..start.checked_add(u32::from_le_bytes(length).into())?);
        let code = code.filter(|code| code.contains(&address))?;
        let mut bytes = entry(space, fde_address.wrapping_add(4).wrapping_sub(u32::from_le_bytes(back_to_cie).into()))?;
        let fde_at = bytes.len();
        fde[4..8].copy_from_slice(&(fde_at as u32 + 4).to_le_bytes());
        bytes.extend(fde);
        Some(Self { code, bytes, address: fde_address.checked_sub(fde_at as u64)?, fde_at })
    }
}
