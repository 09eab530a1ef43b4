//! Steps from a frame to its caller, by the rules in its function's unwind table.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::UnwindContext;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch;
use crate::cursor::{Cursor, Step};
use crate::eh_frame::Excerpt;
use crate::memory::AddressSpace;
use crate::rules::Rules;

/// When the copied tables take about this many bytes, they are dropped, and copied again as needed.
const MAX_BYTES: usize = 4 << 20;
/// About this much is kept for a function beside its table, and for an instruction's rules.
const ENTRY_BYTES: usize = 192;

/// Copies each function's rules when it is first met. The caller owes a new unwinder once code has been unloaded.
#[derive(Default)]
pub struct Unwinder {
    /// The table of each function, by its start.
    functions: BTreeMap<u64, Excerpt>,
    /// The rules for each instruction that has been met in those functions.
    rules: FxHashMap<u64, Option<Rules>>,
    context: UnwindContext<usize>,
    /// Addresses in objects that have no rules for them.
    without_rules: FxHashSet<u64>,
    bytes: usize,
}

impl Unwinder {
    /// The code of the function that holds this address. `None` if it has no unwind table.
    pub fn function(&mut self, space: &mut dyn AddressSpace, address: u64) -> Option<Range<u64>> {
        let known = self.functions.range(..=address).next_back().filter(|(_, known)| known.code.contains(&address));
        if let Some((_, known)) = known {
            return Some(known.code.clone());
        }
        let table =
            space.search_table(address).filter(|&table| table != 0 && !self.without_rules.contains(&address))?;
        self.make_room();
        let Some(excerpt) = Excerpt::find(space, table, address) else {
            self.bytes += 4 * size_of::<u64>();
            self.without_rules.insert(address);
            return None;
        };
        let code = excerpt.code.clone();
        self.bytes += ENTRY_BYTES + excerpt.bytes.len();
        self.functions.insert(code.start, excerpt);
        Some(code)
    }

    fn make_room(&mut self) {
        if self.bytes > MAX_BYTES {
            (self.functions, self.rules, self.without_rules, self.bytes) = Default::default();
        }
    }

    /// `None` if the instruction has no rules that can be followed.
    pub(crate) fn rules(&mut self, space: &mut dyn AddressSpace, instruction: u64) -> Option<&Rules> {
        if !self.rules.contains_key(&instruction) {
            self.make_room();
            let start = self.function(space, instruction)?.start;
            self.rules.insert(instruction, Rules::find(self.functions.get(&start)?, &mut self.context, instruction));
            self.bytes += ENTRY_BYTES;
        }
        self.rules.get(&instruction)?.as_ref()
    }

    /// `word` reads a word of the thread's stack.
    pub fn step(
        &mut self,
        space: &mut dyn AddressSpace,
        frame: Cursor,
        mut word: impl FnMut(&mut dyn AddressSpace, u64) -> Option<u64>,
    ) -> Step {
        let Some(rules) = self.rules(space, frame.instruction()) else {
            return arch::interrupted_by(space, &frame, word).map_or(Step::Failed, Step::Caller);
        };
        rules.step(&frame, &mut |address| word(space, address))
    }
}
