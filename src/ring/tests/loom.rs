//! Model-checks the ring under every interleaving and every reordering that the memory model allows.
//! Run with `RUSTFLAGS="--cfg ring_loom"`, as `scripts/test` does.

#![cfg(ring_loom)]

use loom::sync::Arc;
use loom::thread;
use ranktrace_ring::ring::{Cell, Consumer, Positions, Producer, Ring};

struct Memory(Positions, [Cell; 2]);

impl Memory {
    fn ring(&self) -> Ring<'_> {
        Ring { positions: &self.0, cells: &self.1 }
    }
}

/// Three slots go through two cells, so one cell is used again.
#[test]
fn slots_arrive_whole_in_order_and_once() {
    const SLOTS: u64 = 3;
    loom::model(|| {
        let memory = Arc::new(Memory(Positions::default(), Default::default()));
        let shared = memory.clone();
        let writer = thread::spawn(move || {
            let mut producer = Producer::new(shared.ring());
            for slot in 1..=SLOTS {
                producer.renew();
                while !producer.has_room(1) {
                    thread::yield_now();
                    producer.renew();
                }
                producer.push([slot; 4]);
            }
        });
        let mut consumer = Consumer::at(memory.ring(), 0);
        for slot in 1..=SLOTS {
            let words = loop {
                consumer.refresh();
                match consumer.peek(0) {
                    Some(words) => break words,
                    None => thread::yield_now(),
                }
            };
            assert_eq!(words, [slot; 4]);
            assert_eq!(ranktrace_ring::ring::read(&consumer.run()[0]), words);
            consumer.advance(1);
            consumer.release();
        }
        writer.join().unwrap();
        consumer.refresh();
        assert_eq!(consumer.peek(0), None);
    });
}
