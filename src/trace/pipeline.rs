//! Passes batches from a producer to a consumer, which work side by side where there is a core for each.

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, Scope};

/// How many batches a producer has. It waits when the consumer has them all.
const BATCHES: usize = 4;

/// It fills an empty batch, and leaves that empty only at its end.
pub type Producer<'a, T> = Mutex<Box<dyn FnMut(&mut Vec<T>) + Send + 'a>>;

type Channels<T> = (mpsc::Sender<T>, mpsc::Receiver<T>);

/// The consumer's end of a [`Producer`].
pub struct Feed<'scope, 'a, T> {
    producer: &'scope Producer<'a, T>,
    /// For empty batches and for full ones. `None` if the producer has no thread of its own.
    channels: Option<Channels<Vec<T>>>,
}

fn refill<T>(producer: &Producer<T>, mut batch: Vec<T>) -> Option<Vec<T>> {
    batch.clear();
    producer.lock().unwrap_or_else(PoisonError::into_inner)(&mut batch);
    Some(batch).filter(|batch| !batch.is_empty())
}

impl<'scope, 'a, T: Send> Feed<'scope, 'a, T> {
    /// The producer gets a thread if that `is_worth_it` and one can be had.
    pub fn start(scope: &'scope Scope<'scope, '_>, producer: &'scope Producer<'a, T>, is_worth_it: bool) -> Self {
        let ((filled, full), (emptied, empty)) = (mpsc::channel(), mpsc::channel());
        (1..BATCHES).for_each(|_| drop(emptied.send(Vec::new())));
        let batches = empty.into_iter().map_while(|batch| refill(producer, batch));
        let produce = move || { batches }.all(|batch| filled.send(batch).is_ok());
        let has_started = is_worth_it && thread::Builder::new().spawn_scoped(scope, produce).is_ok();
        Self { producer, channels: has_started.then_some((emptied, full)) }
    }

    /// Exchanges a batch that is `spent` for the next.
    pub fn next(&self, spent: Vec<T>) -> Option<Vec<T>> {
        let Some((emptied, full)) = &self.channels else { return refill(self.producer, spent) };
        // A producer that has ended needs no more.
        let _ = emptied.send(spent);
        full.recv().ok()
    }
}

/// Hands `take` each batch that `fill` makes, in order, until one is left empty or `take` returns false. `fill` runs on
/// a thread of its own if that `is_worth_it`, and `take` on the caller's.
pub fn run<T: Send>(is_worth_it: bool, fill: &mut (dyn FnMut(&mut Vec<T>) + Send), take: &mut dyn FnMut(&[T]) -> bool) {
    let producer: Producer<T> = Mutex::new(Box::new(fill));
    thread::scope(|scope| {
        let (feed, mut spent) = (Feed::start(scope, &producer, is_worth_it), Some(Vec::new()));
        while let Some(batch) = spent {
            spent = feed.next(batch).filter(|batch| take(batch));
        }
    });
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
