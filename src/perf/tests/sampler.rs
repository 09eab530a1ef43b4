//! Records, laid out as perf_event_open(2) describes them for x86-64.

#![cfg(target_arch = "x86_64")]

use std::sync::atomic::AtomicU64;

use perf_event_open_sys::bindings::*;
use ranktrace_perf::sampler::{Layout, Record, UserState, parse};

const WORDS: u64 = 256;

fn record(kind: u32, misc: u32, body: &[u64]) -> Vec<u64> {
    let bytes = 8 * (1 + body.len() as u64);
    [&[u64::from(kind) | u64::from(misc) << 32 | bytes << 48], body].concat()
}

/// A sample's frame pointer, stack pointer and instruction, and the words of its copy of the stack.
type User = Vec<u64>;

fn parsed(start: u64, words: &[u64]) -> Vec<Record<User>> {
    parsed_as(true, start, words)
}

/// Writes the words to a circular buffer, from `start` on, and reads them back.
fn parsed_as(sees_kernel: bool, start: u64, words: &[u64]) -> Vec<Record<User>> {
    let mut data: Vec<_> = (0..WORDS).map(|_| AtomicU64::new(u64::MAX)).collect();
    (start..).zip(words).for_each(|(at, &word)| data[(at % WORDS) as usize] = word.into());
    let mut records = Vec::new();
    let user = |user: UserState| {
        let stack = user.stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        [user.registers.frame_pointer, user.registers.stack_pointer, user.registers.instruction]
            .into_iter()
            .chain(stack)
            .collect()
    };
    parse(&data, start..start + words.len() as u64, Layout { sees_kernel, stack_bytes: 16 }, user, |record| {
        records.push(record)
    });
    records
}

#[test]
fn every_kind_of_record_is_read_wherever_the_buffer_wraps() {
    let (inner, outer) = (0xffff_ffff_8100_0010, 0xffff_ffff_8100_0020);
    let (user, kernel, out) = (PERF_RECORD_MISC_USER, PERF_RECORD_MISC_KERNEL, PERF_RECORD_MISC_SWITCH_OUT);
    let cases = [
        // Time; the chain's length and the chain; the ABI and three registers; the stack's room, copy and true size.
        (
            record(PERF_RECORD_SAMPLE, user, &[1, 0, 2, 70, 60, 0x4010, 16, 5, 6, 16]),
            Record::User(1, vec![70, 60, 0x4010, 5, 6]),
        ),
        // The stack ends within the room for its copy.
        (
            record(PERF_RECORD_SAMPLE, user | PERF_RECORD_MISC_EXACT_IP, &[2, 0, 2, 70, 60, 0x4020, 16, 5, 0, 8]),
            Record::User(2, vec![70, 60, 0x4020, 5]),
        ),
        // With no room for a copy, there is no true size either.
        (
            record(PERF_RECORD_SAMPLE, kernel, &[3, 3, PERF_CONTEXT_KERNEL, inner, outer, 2, 70, 60, 0x4030, 0]),
            Record::Kernel(3, vec![inner, outer], Some(vec![70, 60, 0x4030])),
        ),
        // A thread that is ending has no registers.
        (record(PERF_RECORD_SAMPLE, kernel, &[4, 0, 0, 0]), Record::Kernel(4, vec![], None)),
        // Time alone.
        (record(PERF_RECORD_SAMPLE, user, &[5]), Record::Faults(5)),
        (record(PERF_RECORD_SAMPLE, kernel, &[6]), Record::Faults(6)),
        (record(PERF_RECORD_SWITCH, out, &[7]), Record::SwitchedOut { ns: 7, preempted: false }),
        (record(PERF_RECORD_SWITCH, 0, &[8]), Record::SwitchedIn(8)),
        (
            record(PERF_RECORD_SWITCH, out | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, &[9]),
            Record::SwitchedOut { ns: 9, preempted: true },
        ),
        // The event's id, the number lost, and time.
        (record(PERF_RECORD_LOST, 0, &[77, 12, 10]), Record::Lost(12)),
    ];
    let (words, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for start in (0..2 * WORDS).chain([1 << 40]) {
        assert_eq!(parsed(start, &words.concat()), expected, "from word {start}");
    }
}

#[test]
fn without_privilege_a_sample_has_no_chain() {
    let words = record(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, &[1, 2, 70, 60, 0x4010, 16, 5, 6, 16]);
    assert_eq!(parsed_as(false, 250, &words), [Record::User(1, vec![70, 60, 0x4010, 5, 6])]);
}

#[test]
fn an_empty_buffer_has_no_records() {
    assert_eq!(parsed(40, &[]), []);
}

#[test]
fn other_records_and_an_empty_header_are_stepped_over() {
    let words = [record(PERF_RECORD_THROTTLE, 0, &[1, 2, 3, 4]), vec![0], record(PERF_RECORD_SWITCH, 0, &[8])];
    assert_eq!(parsed(0, &words.concat()), [Record::SwitchedIn(8)]);
}

#[test]
fn a_buffer_without_room_for_another_record_ends_in_a_possible_loss() {
    let records = parsed(5, &record(PERF_RECORD_SWITCH, 0, &[8]).repeat(127));
    assert_eq!(records, [vec![Record::SwitchedIn(8); 127], vec![Record::Lost(0)]].concat());
}
