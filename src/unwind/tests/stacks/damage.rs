//! Whatever the registers, the stack and the unwind tables hold, unwinding ends without a panic.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use ranktrace_unwind::{AddressSpace, Completer, Cursor, LiveStack, MAX_FRAMES, Reach, Sample, Step, Unwinder};

use crate::ALL;
use crate::process::{Moment, Process, moments};

/// Real moments, each with the addresses of the bytes of unwind tables that its frames need.
static MOMENTS: LazyLock<Vec<(Moment, Vec<u64>)>> = LazyLock::new(|| {
    let calls = [(c"nested", 2), (c"realigned", 24), (c"signalled", 0)];
    let with_tables = |moment: Moment| {
        let mut process = Process::after(&moment);
        Completer::default().stack(&mut process, &moment.sample(ALL));
        (moment, process.reads.iter().flat_map(|&(start, length)| start..start + length as u64).collect())
    };
    calls.map(|(function, argument)| with_tables(moments(function, argument).remove(0))).into()
});

/// The process limits the number of reads.
fn check(process: &mut Process, sample: &Sample) {
    let mut completer = Completer::default();
    // The second time, it has rules and earlier stacks in its memory.
    for _ in 0..2 {
        let stack = completer.stack(process, sample);
        assert!(stack.frames[0] == sample.registers && stack.frames.len() <= MAX_FRAMES);
    }
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![select(vec![0, 1, 7, 8, 1 << 62, (1 << 63) - 1, 1 << 63, !15, !7, !0]), any::<u64>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn damaged_stacks_and_registers_cause_no_panic(
        moment: Index,
        words in prop::collection::vec((any::<Index>(), prop::option::of(extreme()), any::<Index>()), 0..12),
        registers in prop::array::uniform3(prop::option::weighted(0.15, extreme())),
        bytes in prop_oneof![Just(ALL), 0..30_000usize],
        is_still: bool,
    ) {
        let mut moment = moment.get(&MOMENTS).0.clone();
        let mut process = Process::at(&moment);
        // Large arrays of zeros make up most of the stacks. Other words may move, and so make cycles.
        let stack = moment.stack.as_chunks_mut::<8>().0;
        let used: Vec<_> = (0..stack.len()).filter(|&at| stack[at] != [0; 8]).collect();
        for (to, word, from) in words {
            stack[*to.get(&used)] = word.map_or(stack[*from.get(&used)], u64::to_ne_bytes);
        }
        process.replaced[0].1.clone_from(&moment.stack);
        let Cursor { address, stack_pointer, frame_pointer, .. } = &mut moment.registers;
        *address = registers[0].unwrap_or(*address);
        *stack_pointer = registers[1].unwrap_or(*stack_pointer);
        *frame_pointer = registers[2].or(*frame_pointer);
        let live = if is_still { LiveStack::Still } else { LiveStack::Likely };
        check(&mut process, &Sample { live, ..moment.sample(bytes) });
    }

    #[test]
    fn damaged_tables_cause_no_panic(
        moment: Index,
        damage in prop::collection::vec((any::<Index>(), prop::collection::vec(any::<u8>(), 1..4)), 1..30),
    ) {
        let (moment, tables) = moment.get(&MOMENTS);
        let mut process = Process::at(moment);
        process.replaced.extend(damage.into_iter().map(|(at, bytes)| (*at.get(tables), bytes)));
        check(&mut process, &moment.sample(ALL));
    }
}

/// Steps out of a real function whose table has been given these instructions instead of its own.
fn step_with(instructions: &[u8]) -> Step {
    let moment = &MOMENTS[0].0;
    let mut process = Process::at(moment);
    let stack = Completer::default().stack(&mut process, &moment.sample(ALL));
    assert_eq!(stack.reach, Reach::Whole);
    // The third frame has a frame pointer, by which its caller could be guessed. Its FDE is read just before its CIE.
    let frame = stack.frames[2];
    Unwinder::default().function(&mut process, frame.instruction()).unwrap();
    let (fde, _) = process.reads[process.reads.len() - 3];
    // The instructions follow the length, the CIE's offset, the function's start and length, and an empty augmentation.
    let length = 13 + instructions.len() as u32;
    process.replaced.extend([(fde, length.to_le_bytes().into()), (fde + 17, instructions.into())]);
    Unwinder::default().step(&mut process, frame, |space: &mut dyn AddressSpace, address| {
        let mut word = [0; 8];
        space.read(address, &mut word).map(|()| u64::from_ne_bytes(word))
    })
}

#[test]
fn an_expression_that_loops_fails() {
    // DW_CFA_def_cfa_expression has a DW_OP_skip to itself.
    assert_eq!(step_with(&[0x0f, 3, 0x2f, 0xfd, 0xff]), Step::Failed);
}

#[test]
fn a_frame_at_address_zero_fails() {
    // DW_CFA_def_cfa_expression has DW_OP_lit0.
    assert_eq!(step_with(&[0x0f, 1, 0x30]), Step::Failed);
}

#[test]
fn an_offset_that_overflows_fails() {
    // DW_CFA_def_cfa_offset has 8. DW_CFA_offset_extended_sf for rbp has 1 - 2^60, which the CIE multiplies by -8.
    let instructions = [0x0e, 8, 0x11, 6, 0x81, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x70];
    assert!(!matches!(step_with(&instructions), Step::Caller(Cursor { frame_pointer: Some(_), .. })));
}

#[test]
fn rules_that_cannot_be_followed_give_no_guess() {
    // DW_CFA_def_cfa has rbx, and 0x3f is no instruction.
    assert_eq!([step_with(&[0x0c, 3, 16]), step_with(&[0x3f])], [Step::Failed; 2]);
    // DW_CFA_def_cfa has rbp and 16, as the function's own table does.
    assert!(matches!(step_with(&[0x0c, 6, 16, 0x86, 2]), Step::Caller(it) if it.address == MOMENTS[0].0.expected[3]));
}
