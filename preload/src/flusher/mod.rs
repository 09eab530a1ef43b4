//! The flusher: one thread per process, which merges the rings by time and writes the trace.
//!
//! It never waits for a program's thread. Each round takes the events up to a *horizon*, the clock's reading at the
//! round's start; what comes later waits for the next. An event that was stamped before the horizon and pushed after
//! it is late, and is written at the last written time with its true one beside it.

mod file;
mod header;
mod lane;
mod names;
mod objects;
mod requests;
mod trace;
mod usage;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ranktrace_schema::State;
use ranktrace_schema::settings::CountersAt;

use crate::clock::{self, Scale};
use crate::recorder::Recorder;
use crate::settings;
use lane::{Lane, Ledger};
use trace::Trace;
use usage::Observer;

const PERIOD_NS: i64 = 100_000_000;

/// Runs until recording is over. An error is the text of the warning.
pub fn run(recorder: &'static Recorder) -> Result<(), String> {
    let _ = rustix::thread::set_name(c"ranktrace");
    leave_descriptors().map_err(|error| format!("cannot get a descriptor table of our own ({error})"))?;
    flush_rounds(recorder).map_err(|error| format!("cannot write to {}: {error}", settings::get().dir.display()))
}

/// Gives this thread an empty descriptor table: the program may close or reuse any number, and expects its pipes to
/// close when it closes them.
fn leave_descriptors() -> std::io::Result<()> {
    // SAFETY: closes descriptors in this thread's new copy of the table only.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        // Before Linux 5.9.
        // SAFETY: has no preconditions.
        if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
            return Err(std::io::Error::last_os_error());
        }
        let listing =
            rustix::fs::open("/proc/thread-self/fd", rustix::fs::OFlags::DIRECTORY, rustix::fs::Mode::empty())?;
        let entries = rustix::fs::Dir::new(listing)?.flatten();
        let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect();
        for descriptor in open {
            // SAFETY: the table is this thread's copy, and nothing owns its descriptors.
            unsafe { libc::syscall(libc::SYS_close, descriptor) };
        }
    }
    // Or the trace would become this thread's standard error, where a panic's message goes.
    for _ in 0..3 {
        std::mem::forget(rustix::fs::open("/", rustix::fs::OFlags::PATH, rustix::fs::Mode::empty()));
    }
    Ok(())
}

fn flush_rounds(recorder: &'static Recorder) -> std::io::Result<()> {
    let mut ledger = Ledger::new(Trace::create(recorder)?, Scale::new(recorder.origin), Observer::new(recorder));
    if settings::get().counters_at == CountersAt::Calls {
        ledger.trace.set_cargo_format(ledger.observer.cargo_format());
    }
    let mut lanes: Vec<Lane> = Vec::new();
    let (mut threads, mut served, mut published) = (0, 0, 0);
    loop {
        let rings = recorder.wake.rings();
        // In this order, so that the round takes in all that happened before the end or the request.
        let is_last = recorder.is_over();
        let (state, request) = recorder.request();
        let horizon = ledger.scale.advance().ticks;
        let (now, is_asked) = (ledger.scale.now(), is_last || request != served);
        let publishes = is_asked || now - published >= PERIOD_NS;
        while let Some(channel) = recorder.new_channels.pop() {
            lanes.push(Lane::new(threads, channel, now));
            threads += 1;
        }
        ledger.trace.introduce(threads, recorder.world.get())?;
        let look = |lane: &mut Lane| lane.watch.look(&mut ledger.observer, ledger.scale.origin_ns(), now, publishes);
        let next_look = lanes.iter_mut().filter_map(look).fold(PERIOD_NS, i64::min);
        drain(&mut lanes, &mut ledger, horizon)?;
        recorder.progress.ring();
        lanes.retain_mut(|lane| !lane.retire_if_done(&mut ledger));
        let settles = is_asked || (publishes && ledger.observer.is_due(now));
        for lane in &mut lanes {
            let call = lane.reach_horizon(&mut ledger);
            if is_last {
                lane.abandon(&mut ledger);
            } else if publishes {
                lane.watch.share_counts(&mut ledger.observer, settles, call);
            }
        }
        if publishes {
            ledger.observer.sort_kernel(state != State::Running, lanes.iter_mut().map(|lane| &mut lane.watch));
            sum_up(&mut lanes, &mut ledger, settles);
            ledger.trace.publish(now, state, is_asked)?;
            (served, published) = (request, now);
            // Release: pairs with the Acquire in `Recorder::await_request`.
            recorder.served.store(served, Ordering::Release);
            recorder.progress.ring();
        }
        if is_last {
            return Ok(());
        }
        recorder.wake.wait(rings, Duration::from_nanos(next_look.min(published + PERIOD_NS - now) as u64));
    }
}

/// Hands the trace what the threads have counted on their own, and if `checkpoint`, what the kernel has.
fn sum_up(lanes: &mut [Lane], ledger: &mut Ledger, checkpoint: bool) {
    let Ledger { trace, scale, observer, retired_locks, .. } = ledger;
    trace.totals.uncontended_locks = *retired_locks + lanes.iter().map(Lane::uncontended_locks).sum::<u64>();

    // At time 0, they take the time of the last record.
    observer.code.new_modules.drain(..).for_each(|note| trace.note(0, 0, &note));
    if checkpoint {
        trace.set_usage(observer.checkpoint(
            scale,
            trace.process().started,
            lanes.iter_mut().map(|lane| &mut lane.watch),
        ));
    }
}

/// Digests all lanes up to the horizon, earliest first.
fn drain(lanes: &mut [Lane], ledger: &mut Ledger, horizon: u64) -> std::io::Result<()> {
    lanes.iter_mut().for_each(Lane::refresh);
    // A time after this is in the future, so the clock has been set back. Waiting for it could take for ever.
    let present = clock::ticks();
    let due = |lane: &Lane| lane.next_ticks(present).filter(|&ticks| ticks <= horizon);
    let mut queue: BinaryHeap<_> =
        lanes.iter().enumerate().filter_map(|(index, lane)| Some(Reverse((due(lane)?, index)))).collect();
    while let Some(Reverse((_, index))) = queue.pop() {
        let bound = queue.peek().map_or(horizon, |Reverse((ticks, _))| *ticks);
        lanes[index].digest(ledger, bound, present);
        queue.extend(due(&lanes[index]).map(|ticks| Reverse((ticks, index))));
        ledger.trace.keep_up()?;
    }
    Ok(())
}
