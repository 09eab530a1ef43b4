//! The inputs of the target `unwind`: the code, the unwind tables and the stack of a process with one small object.
//!
//! All is well formed until a part says otherwise, so the target needs no seeds.

use ranktrace_unwind::{AddressSpace, Cursor};

use crate::parts;

/// The instructions of the CIE, and those of the next function's FDE.
const CIE: u8 = b'C';
const FDE: u8 = b'F';
const CODE: u8 = b'T';
/// The words of the stack, and the three registers, in 2 bytes each.
const STACK: u8 = b'S';
const REGISTERS: u8 = b'R';
/// An address of 2 bytes, and the bytes that replace those there.
const DAMAGE: u8 = b'D';

const CODE_AT: usize = 0x100;
const FUNCTIONS: usize = 4;
const FUNCTION_BYTES: usize = 0x30;
/// The code after the last function has no table.
const HEADER_AT: usize = 0x200;
const TABLES_AT: usize = 0x240;
const STACK_AT: usize = 0x1000;

/// The memory from address 0 on.
pub struct Process(Vec<u8>);

impl Process {
    fn write(&mut self, address: usize, bytes: &[u8]) {
        self.0.iter_mut().skip(address).zip(bytes).for_each(|(place, byte)| *place = *byte);
    }

    /// Writes a CIE or an FDE, and returns its end.
    fn write_entry(&mut self, address: usize, fields: &[u8], instructions: &[u8]) -> usize {
        let length = fields.len() + instructions.len();
        self.write(address, &[&(length as u32).to_le_bytes(), fields, instructions].concat());
        address + 4 + length
    }

    pub fn stack(&self) -> &[u8] {
        &self.0[STACK_AT..]
    }
}

impl AddressSpace for Process {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        bytes.copy_from_slice(self.0.get(address as usize..)?.get(..bytes.len())?);
        Some(())
    }

    fn search_table(&mut self, address: u64) -> Option<u64> {
        (CODE_AT..HEADER_AT).contains(&(address as usize)).then_some(HEADER_AT as u64)
    }
}

/// Negative numbers stand for the highest addresses.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| i16::from_le_bytes(word) as u64)
}

/// The process and the registers that an input stands for.
pub fn process(input: &[u8]) -> (Process, Cursor) {
    let all = |wanted| parts(input).filter(move |&(kind, _)| kind == wanted).map(|(_, bytes)| bytes);
    let find = |wanted| all(wanted).next().unwrap_or_default();
    let offset = |to: usize, from: usize| (to.wrapping_sub(from) as u32).to_le_bytes();
    let mut process = Process(vec![0; 2 * STACK_AT]);
    process.write(CODE_AT, find(CODE));
    let header = [[1, 0x1b, 0x03, 0x3b], offset(TABLES_AT, HEADER_AT + 4), offset(FUNCTIONS, 0)];
    process.write(HEADER_AT, header.as_flattened());
    // The CIE is GCC's usual one, after which the return address is at the top of the stack.
    let mut at = process.write_entry(TABLES_AT, b"\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01", find(CIE));
    for function in 0..FUNCTIONS {
        let start = CODE_AT + function * FUNCTION_BYTES;
        process.write(HEADER_AT + 12 + 8 * function, [offset(start, HEADER_AT), offset(at, HEADER_AT)].as_flattened());
        let fields = [offset(at + 4, TABLES_AT), offset(start, at + 8), offset(FUNCTION_BYTES, 0)];
        let instructions = all(FDE).nth(function).unwrap_or_default();
        at = process.write_entry(at, &[fields.as_flattened(), &[0]].concat(), instructions);
    }
    process.write(STACK_AT, &words(find(STACK)).flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
    for (address, bytes) in all(DAMAGE).filter_map(<[u8]>::split_first_chunk) {
        process.write(u16::from_le_bytes(*address).into(), bytes);
    }
    let mut registers = words(find(REGISTERS));
    let [address, stack_pointer] = [CODE_AT, STACK_AT].map(|usual| registers.next().unwrap_or(usual as u64));
    (process, Cursor { address, stack_pointer, frame_pointer: registers.next(), link: None, is_interrupted: true })
}
