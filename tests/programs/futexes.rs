//! Rust's threads, whose locks and waits are futexes. The argument names the case.

use std::hint::black_box;
use std::sync::{Barrier, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// Goes by the clock, so that even work ends together on cores of different speeds. A step is half a millisecond.
#[inline(always)]
fn burn(steps: u64) {
    let end = Instant::now() + Duration::from_micros(500 * steps);
    while Instant::now() < end {
        for turn in 0..100_000 {
            black_box(turn);
        }
    }
}

#[inline(never)]
fn serial_phase(steps: u64) {
    burn(steps);
}

#[inline(never)]
fn parallel_work(steps: u64) {
    burn(steps + 1);
}

#[inline(never)]
fn under_lock(total: &Mutex<u64>) {
    let mut total = total.lock().unwrap(); // contended
    burn(20);
    *total += 1;
}

#[inline(never)]
fn announce(ready: &Barrier) {
    serial_phase(1200);
    black_box(ready.wait()); // announces
}

fn team(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..2).for_each(|number| drop(scope.spawn(move || work(number)))));
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "even" => team(|_| parallel_work(800)),
        "mutex" => {
            let total = Mutex::new(0);
            team(|_| (0..25).for_each(|_| under_lock(&total)));
        }
        "join" => (0..4).for_each(|_| {
            team(|_| parallel_work(75));
            serial_phase(300);
        }),
        "latch" => {
            let ready = Barrier::new(2);
            team(|number| {
                if number == 0 {
                    announce(&ready);
                } else {
                    ready.wait();
                }
                parallel_work(300);
            });
        }
        _ => {
            let (stops, wake) = (Mutex::new(false), Condvar::new());
            let sleep = || drop(wake.wait_while(stops.lock().unwrap(), |stops| !*stops));
            thread::scope(|scope| {
                (0..2).for_each(|_| drop(scope.spawn(sleep)));
                serial_phase(800);
                *stops.lock().unwrap() = true;
                wake.notify_all();
            });
        }
    }
}
