//! Passes batches from a producer to a consumer, which work side by side where there is a core for each.

use std::sync::mpsc;
use std::thread;

/// How many batches there are. The producer waits when the consumer has them all.
const BATCHES: usize = 4;

/// Hands `take` each batch that `fill` makes, in order, until one is left empty or `take` returns false. `fill` runs on
/// a thread of its own if that `is_worth_it` and one can be had. `take` runs on the caller's.
pub fn run<T: Send>(is_worth_it: bool, fill: &mut (dyn FnMut(&mut Vec<T>) + Send), take: &mut dyn FnMut(&[T]) -> bool) {
    let mut next = |mut batch: Vec<T>| {
        batch.clear();
        fill(&mut batch);
        Some(batch).filter(|batch| !batch.is_empty())
    };
    let is_done = is_worth_it
        && thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
        && thread::scope(|scope| {
            let ((filled, full), (emptied, empty), next) = (mpsc::channel(), mpsc::channel(), &mut next);
            (0..BATCHES).for_each(|_| drop(emptied.send(Vec::new())));
            let produce = move || empty.into_iter().map_while(next).all(|batch| filled.send(batch).is_ok());
            let has_started = thread::Builder::new().spawn_scoped(scope, produce).is_ok();
            full.into_iter().take_while(|batch| take(batch)).for_each(|batch| drop(emptied.send(batch)));
            has_started
        });
    let mut spare = (!is_done).then(Vec::new);
    while let Some(batch) = spare {
        spare = next(batch).filter(|batch| take(batch));
    }
}

#[cfg(test)]
mod tests {
    /// What the consumer gets of the numbers below 100,000, if it stops after `last`.
    fn taken(in_parallel: bool, last: u32) -> Vec<u32> {
        let (mut numbers, mut taken) = (0..100_000, Vec::new());
        super::run(in_parallel, &mut |batch| batch.extend(numbers.by_ref().take(100)), &mut |batch| {
            taken.extend_from_slice(batch);
            !batch.contains(&last)
        });
        taken
    }

    #[test]
    fn batches_come_in_order_until_either_side_stops() {
        for in_parallel in [false, true] {
            assert!(taken(in_parallel, u32::MAX).into_iter().eq(0..100_000));
            assert!(taken(in_parallel, 250).into_iter().eq(0..300));
        }
    }
}
