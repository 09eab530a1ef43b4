//! Memory must not follow the length of a run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ranktrace_analysis::Report;
use ranktrace_model::*;
use ranktrace_trace::Silent;

use crate::build::*;

thread_local! {
    /// Bytes in use, and the most that were.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn account(bytes: isize) {
    let (used, peak) = HEAP.get();
    HEAP.set((used + bytes, peak.max(used + bytes)));
}

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        account(layout.size() as isize);
        // SAFETY: our caller's promises are those that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        account(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_long_run_needs_no_more_memory_than_a_short_one() {
    let peak = |rounds: u32| {
        let [mut a, mut b, _missing] = world();
        b.post(0, WorldRank::ANY.0, ANY_TAG - 1);
        for round in 1..=rounds {
            let (us, comm, tag) = (i64::from(round) * 20, ObjectId(round), round as i32);
            a.communicator(us, comm, round.into());
            b.communicator(us, comm, round.into());
            a.call(
                us,
                Function::MPI_Send,
                &[Event::Send { comm, to: WorldRank(1), tag, bytes: 8 }, Event::Freed { object: comm }],
            );
            a.send(us + 2, 1, tag, 8);
            a.send(us + 4, 2, tag, 8);
            let posting = b.post_on(us, comm, 0, tag);
            b.wait(us + 2, posting, 0, tag);
            b.call(us + 4, Function::MPI_Comm_free, &[Event::Freed { object: comm }]);
            b.receive(us + 6, 0, tag);
            b.receive(us + 8, 2, tag);
        }
        let directory = trace(&[a, b]);
        let run = only_run(&directory);
        HEAP.set((0, 0));
        assert_eq!(Report::of(&run, &Silent).messages.matched, 2 * u64::from(rounds));
        HEAP.get().1
    };
    let (short, long) = (peak(2_000), peak(20_000));
    assert!(long < short + 50_000, "{short} bytes grew to {long}");
}
