//! The flusher: one thread per process, which merges the rings by time and writes the trace.
//!
//! It never waits for a program's thread. Each round takes the events up to a *horizon*, the clock's reading at the
//! round's start; what comes later waits for the next. An event that was stamped before the horizon and pushed after
//! it is late, and is written at the last written time with its true one beside it.
//!
//! A slot is given back to its thread only once its records are in the file and a checkpoint has been saved. So at
//! any moment, the file up to the checkpoint and the rings from there on hold every event, once.

mod file;
mod header;
mod keeper;
mod standing;
mod trace;
mod usage;

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ranktrace_digest::rings::Checkpoint;
use ranktrace_digest::{Feed, Ledger, Log, Prefetch, Scale, snapshot};
use ranktrace_schema::ring::Cell;
use ranktrace_schema::settings::{Clock, CountersAt};
use ranktrace_schema::{Call, SiteId, State};

use crate::channel::Channel;
use crate::recorder::Recorder;
use crate::{arch, clock, settings};
use header::Header;
use keeper::Keeper;
use trace::Trace;
use usage::{Observer, Watch, Watching};

const PERIOD_NS: i64 = 100_000_000;
/// So many rings of threads that have ended may wait for the next flush.
const MAX_RETIRED: usize = 16;

/// Runs until recording is over. An error is the text of the warning.
pub fn run(recorder: &'static Recorder) -> Result<(), String> {
    let _ = rustix::thread::set_name(c"ranktrace");
    leave_descriptors().map_err(|error| format!("cannot get a descriptor table of our own ({error})"))?;
    Flusher::start(recorder)
        .and_then(|mut flusher| flusher.flush_rounds().inspect_err(|_| flusher.trace.give_up()))
        .map_err(|error| format!("cannot write to {}: {error}", settings::get().dir.display()))
}

/// Gives this thread an empty descriptor table: the program may close or reuse any number, and expects its pipes to
/// close when it closes them.
fn leave_descriptors() -> io::Result<()> {
    // SAFETY: closes descriptors in this thread's new copy of the table only.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        // Before Linux 5.9.
        // SAFETY: has no preconditions.
        if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
            return Err(io::Error::last_os_error());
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

struct Processor;

impl Prefetch for Processor {
    #[inline(always)]
    fn ahead_of(slots: &[Cell], records: &[u8]) {
        arch::prefetch::<4096>(slots.as_ptr() as usize);
        arch::prefetch_to_write::<4096>(records.as_ptr() as usize);
        arch::prefetch_to_write::<4160>(records.as_ptr() as usize);
    }
}

/// One of the program's threads.
struct Thread {
    channel: &'static Channel,
    feed: Feed<'static>,
    watch: Watch,
    /// Whether it had closed its channel at the last refresh.
    closed: bool,
}

struct Flusher {
    recorder: &'static Recorder,
    ledger: Ledger,
    trace: Trace,
    keeper: Option<Keeper>,
    observer: Observer,
    threads: Vec<Thread>,
    /// The channels of threads that have ended, until a checkpoint does without them.
    retired: Vec<&'static Channel>,
    /// The uncontended locks of threads that have ended.
    retired_locks: u64,
}

impl Flusher {
    fn start(recorder: &'static Recorder) -> io::Result<Self> {
        let keeper = recorder.ring_file.as_ref().and_then(Keeper::new);
        let excluded = Call::ALL.iter().copied().filter(|&call| settings::get().exclude.contains(call));
        let mut log = Log::new(file::pages()?, excluded);
        let trace = Trace::create(Header::new(recorder, keeper.as_ref().map(Keeper::name)), &mut log)?;
        let ledger = Ledger::new(log, Scale::new(recorder.origin, recorder.clock == Clock::Tsc));
        let (observer, threads, retired) = (Observer::new(recorder), Vec::new(), Vec::new());
        let mut flusher = Self { recorder, ledger, trace, keeper, observer, threads, retired, retired_locks: 0 };
        flusher.ledger.scale.advance(clock::pair());
        flusher.commit(true)?;
        // Release: pairs with the Acquire in `recorder::await_file`.
        recorder.has_file.store(true, Ordering::Release);
        recorder.progress.ring();
        keeper::sweep();
        if settings::get().counters_at == CountersAt::Calls {
            flusher.ledger.log.set_cargo_format(flusher.observer.cargo_format());
        }
        Ok(flusher)
    }

    fn flush_rounds(&mut self) -> io::Result<()> {
        let recorder = self.recorder;
        let (mut served, mut published) = (0, 0);
        loop {
            let rings = recorder.wake.rings();
            // In this order, so that the round takes in all that happened before the end or the request.
            let is_last = recorder.is_over();
            let (state, request) = recorder.request();
            let horizon = clock::pair();
            self.ledger.scale.advance(horizon);
            let (now, is_asked) = (self.ledger.scale.now(), is_last || request != served);
            let publishes = is_asked || now - published >= PERIOD_NS;
            self.meet_threads()?;
            let origin_ns = self.ledger.scale.monotonic(0);
            let look = |thread: &mut Thread| thread.watch.look(&mut self.observer, origin_ns, now, publishes);
            let next_look = self.threads.iter_mut().filter_map(look).fold(PERIOD_NS, i64::min);
            self.drain(horizon.ticks)?;
            if publishes {
                self.publish(state, is_asked, is_last)?;
            } else {
                self.reach_horizon(|_, _, _| {});
            }
            let is_crowded = |thread: &Thread| 2 * thread.feed.held() >= thread.channel.capacity();
            let must_commit = self.threads.iter().any(is_crowded) || self.retired.len() > MAX_RETIRED;
            if must_commit || publishes {
                self.commit(must_commit)?;
            }
            if publishes {
                (served, published) = (request, now);
                // Release: pairs with the Acquire in `Recorder::await_request`.
                recorder.served.store(served, Ordering::Release);
            }
            recorder.progress.ring();
            if is_last {
                return Ok(());
            }
            recorder.wake.wait(rings, Duration::from_nanos(next_look.min(published + PERIOD_NS - now) as u64));
        }
    }

    fn meet_threads(&mut self) -> io::Result<()> {
        while let Some(channel) = self.recorder.new_channels.pop() {
            let lane = self.ledger.new_lane();
            let watch = Watch::new(lane.thread(), channel, self.ledger.scale.now());
            let feed = Feed::new(lane, channel.front, channel.awaited(), channel.ring().cells, 0);
            self.threads.push(Thread { channel, feed, watch, closed: false });
        }
        self.ledger.thread_multiple = self.recorder.thread_multiple.load(Ordering::Relaxed);
        let threads = self.ledger.threads();
        self.trace.introduce(&mut self.ledger.log, threads, self.recorder.world.get())
    }

    /// Digests all rings up to the horizon, and lets go of the threads that have ended.
    fn drain(&mut self, horizon: u64) -> io::Result<()> {
        let Self { ledger, trace, observer, threads, .. } = self;
        for thread in threads.iter_mut() {
            thread.closed = thread.channel.is_closed();
            thread.feed.refresh();
        }
        let present = clock::ticks();
        ranktrace_digest::drain(
            threads,
            |thread| &thread.feed,
            [horizon, present],
            |thread, bound| {
                thread.feed.digest::<Processor>(ledger, &mut Watching(&mut thread.watch, observer), bound, present);
                trace.keep_up(&mut ledger.log)
            },
        )?;
        for mut thread in threads.extract_if(.., |thread| thread.closed && thread.feed.is_empty()) {
            thread.abandon(ledger, observer);
            self.retired_locks += thread.channel.uncontended_locks.get();
            self.retired.push(thread.channel);
        }
        Ok(())
    }

    /// Places the kernel's records up to the horizon, and then visits each watch with the site of its open call.
    fn reach_horizon(&mut self, mut visit: impl FnMut(&mut Watch, &mut Observer, Option<SiteId>)) {
        for Thread { feed, watch, .. } in &mut self.threads {
            let call =
                feed.lane.reach_horizon(feed.front, &self.ledger.scale, &mut Watching(watch, &mut self.observer));
            visit(watch, &mut self.observer, call);
        }
    }

    fn publish(&mut self, state: State, is_asked: bool, is_last: bool) -> io::Result<()> {
        let now = self.ledger.scale.now();
        let settles = is_asked || self.observer.is_due(now);
        self.reach_horizon(|watch, observer, call| {
            if !is_last {
                watch.share_counts(observer, settles, call);
            }
        });
        let Self { ledger, trace, observer, threads, .. } = self;
        snapshot::watch_locks(threads.iter_mut().map(|thread| &mut thread.feed), standing::holder);
        snapshot::watch_window_polls(threads.iter_mut().map(|thread| &mut thread.feed), ledger, standing::cpu_ns);
        let feeds: Vec<_> = threads.iter().map(|thread| &thread.feed).collect();
        let has_new_tail = trace.standing.update(ledger, &feeds, &observer.code.modules, is_asked);
        if is_last {
            threads.iter_mut().for_each(|thread| thread.abandon(ledger, observer));
        }
        ledger.log.settle_marks(now, self.recorder.skipped_marks.swap(0, Ordering::Relaxed));
        if let Some(complaint) = is_last.then(|| ledger.log.phases.totals.complaint()).flatten() {
            let _ = self.recorder.complaint.set(Box::new(format!("the program's marks have {complaint}")));
        }
        observer.sort_kernel(state != State::Running, threads.iter_mut().map(|thread| &mut thread.watch));
        let locks = threads.iter().map(|thread| thread.channel.uncontended_locks.get());
        ledger.log.totals.uncontended_locks = self.retired_locks + locks.sum::<u64>();
        observer.code.write_modules(&mut ledger.log);
        if settles {
            let watches = threads.iter_mut().map(|thread| &mut thread.watch);
            let usage = observer.checkpoint(&ledger.scale, trace.process().id.started, watches);
            trace.set_usage(&mut ledger.log, usage);
        }
        trace.publish(&mut ledger.log, now, state, is_asked || has_new_tail)
    }

    /// Writes what has been digested, and gives its slots back if a checkpoint is saved or they `must` be.
    fn commit(&mut self, must: bool) -> io::Result<()> {
        let Self { ledger, trace, observer, threads, retired, keeper, .. } = self;
        observer.code.write_modules(&mut ledger.log);
        trace.write_out(&mut ledger.log)?;
        let checkpoint = |ledger: &mut Ledger| {
            let retired = retired.iter().map(|channel| channel.front.serial.get()).collect();
            Checkpoint::save(ledger, threads.iter().map(|thread| &thread.feed), retired, trace.process().heartbeat_ns)
        };
        if keeper.as_mut().is_none_or(|keeper| keeper.save(ledger, &observer.code.modules, must, checkpoint)) {
            threads.iter().for_each(|thread| thread.feed.release());
            for channel in retired.drain(..) {
                keeper.as_ref().inspect(|keeper| keeper.wipe(channel));
                // SAFETY: the thread has closed the channel, and its feed and watch are gone.
                unsafe { channel.destroy() };
            }
        }
        Ok(())
    }
}

impl Thread {
    fn abandon(&mut self, ledger: &mut Ledger, observer: &mut Observer) {
        self.feed.lane.abandon(self.feed.front, ledger.scale.now(), ledger, &mut Watching(&mut self.watch, observer));
    }
}
