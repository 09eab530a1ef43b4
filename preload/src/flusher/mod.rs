//! The flusher: one thread per process, which merges the rings by time and writes the trace.
//!
//! It never waits for a program's thread. Each round takes the events up to a *horizon*, the clock's reading at the
//! round's start; what comes later waits for the next. An event that was stamped before the horizon and pushed after
//! it is late, and is written at the last written time with its true one beside it.
//!
//! A slot is given back to its thread only once its records are in the file and a checkpoint has been saved. So at
//! any moment, the file up to the checkpoint and the rings from there on hold every event, once. If a ring fills up
//! while the file system has stalled, the checkpoint is withdrawn instead, until the writer has caught up.
//!
//! While the flusher waits for the writer, it can neither look at sleeping threads nor read Python's frames. So a round
//! leaves its checkpoint to the start of the next, unless somebody needs it now. It does without one while the rings
//! have much room, and hold all that has happened since the last.

mod checkpoint;
mod file;
mod header;
mod output;
mod snapshot_writer;
mod suspension;
mod threads;
mod trace;

mod writer;

use std::sync::atomic::Ordering;

use ranktrace_collector::checkpoint::Checkpoint;
use ranktrace_collector::{Collector, Log, Prefetch, RingReader, TimeScale, snapshot};
use ranktrace_environment::settings::{Clock, CountersAt};
use ranktrace_model::{Function, Note, SiteId, Stacks, State};
use ranktrace_ring::ring::Cell;

use crate::arch;
use crate::runtime::channel::Channel;
use crate::runtime::recorder::{FLUSH_NS, Recorder, Request};
use crate::runtime::wiring::wiring;
use crate::runtime::{clock, memory, own_thread, resources, settings};
use crate::sampling::{Observer, Watch, Watching};
use checkpoint::CheckpointWriter;
use header::Header;
use output::{Failed, Output};
use suspension::SuspensionDetector;
use trace::Trace;
use writer::Writer;

pub use threads::new_threads;

/// How often to look whether the program still has a thread.
const ORPHAN_CHECK_NS: i64 = 500_000_000;
/// The longest that checkpoints are put off because nothing needs one.
const CHECKPOINT_NS: i64 = 1_000_000_000;
/// The longest that they are put off because the writer is still busy.
const COMMIT_NS: i64 = 2_000_000_000;
/// How many rings of threads that have ended may wait for the next flush.
const MAX_RETIRED: usize = 16;

enum Ending {
    Over,
    Parked,
    /// The program has no thread left.
    Orphaned {
        status: u64,
    },
}

/// The last round that made its events visible in the file: the number of the request that it served, and its time.
struct Published {
    request: u32,
    at: i64,
}

/// When to look next whether the program has a thread, and the samples up to the last round. A new sample shows one.
struct OrphanCheck {
    due: i64,
    samples: u64,
}

struct Processor;

impl Prefetch for Processor {
    #[inline(always)]
    fn ahead_of(slots: &[Cell]) {
        arch::prefetch::<4096>(slots.as_ptr() as usize);
    }
}

/// One of the program's threads.
struct Thread {
    channel: &'static Channel,
    reader: RingReader<'static>,
    watch: Watch,
    /// Whether it had closed its channel at the last refresh.
    closed: bool,
}

/// The id of the thread that holds a lock, if that is known.
fn lock_holder(function: Function, lock: u64, channels: &[&Channel]) -> Option<u32> {
    if function != Function::omp_set_lock {
        return wiring().probes.iter().find_map(|probe| probe.lock_holder(function, lock));
    }
    // A lock stays in a thread's list if another thread has unset it.
    let mut holders = channels.iter().filter(|channel| channel.held_locks.has(lock));
    holders.next().filter(|_| holders.next().is_none()).map(|channel| channel.tid as u32)
}

struct Flusher {
    recorder: &'static Recorder,
    collector: Collector,
    trace: Trace,
    checkpoints: Option<CheckpointWriter>,
    observer: Observer,
    threads: Vec<Thread>,
    /// The channels of threads that have ended, until a checkpoint does without them.
    retired: Vec<&'static Channel>,
    /// The uncontended locks of threads that have ended.
    retired_locks: u64,
    /// The CPU time of the flusher's threads that ended when the recording was parked.
    former_threads_ns: u64,
    /// Whether the writer has been given all that was collected, and that has no checkpoint yet.
    is_written_out: bool,
    /// When the flusher last waited for the writer, or found that it was done.
    committed: i64,
    /// Whether it has learnt something since then that a reader could not find in the rings.
    knows_more: bool,
}

impl Flusher {
    fn start(recorder: &'static Recorder, writer: &'static Writer) -> Result<Self, Failed> {
        let mut checkpoints = recorder.ring_file.as_ref().and_then(CheckpointWriter::new);
        let excluded = Function::LISTED.iter().copied().filter(|&call| settings::get().exclude.contains(call));
        let scale = TimeScale::new(recorder.origin, recorder.clock == Clock::Tsc);
        let mut collector = Collector::new(Log::new(excluded), scale);
        collector.scale.advance(clock::pair());
        // Before the file names the rings, they must have a checkpoint.
        let first =
            |collector: &mut Collector| Checkpoint::save(collector, [].into_iter(), Vec::new(), recorder.origin.ns);
        checkpoints
            .iter_mut()
            .for_each(|checkpoints| _ = checkpoints.save(&mut collector, &Stacks::default(), true, first));
        let header = Header::new(recorder, checkpoints.as_ref().map(CheckpointWriter::name));
        let trace = Trace::create(Output::new(writer), header, &mut collector);
        let (observer, threads, retired) = (Observer::new(recorder), Vec::new(), Vec::new());
        let mut flusher = Self {
            recorder,
            collector,
            trace,
            checkpoints,
            observer,
            threads,
            retired,
            retired_locks: 0,
            former_threads_ns: 0,
            is_written_out: false,
            committed: 0,
            knows_more: false,
        };
        flusher.write_out();
        if flusher.is_file_awaited() {
            flusher.commit(true)?;
        }
        recorder.progress.notify();
        checkpoint::sweep();
        if settings::get().counters_at == CountersAt::Calls {
            flusher.collector.log.note(0, 0, &Note::CargoFormat(flusher.observer.cargo_format()));
        }
        Ok(flusher)
    }

    /// Lets go of all descriptors, which end with this thread.
    fn park(&mut self) {
        self.former_threads_ns += clock::read(libc::CLOCK_THREAD_CPUTIME_ID) as u64;
        self.checkpoints.iter_mut().for_each(CheckpointWriter::close);
        self.threads.iter_mut().for_each(|thread| thread.watch.park());
        self.observer.park();
    }

    fn resume(&mut self) {
        self.checkpoints.iter_mut().for_each(CheckpointWriter::reopen);
        self.threads.iter_mut().for_each(|thread| thread.watch.resume(&mut self.observer));
    }

    fn flush_rounds(&mut self, mut suspensions: SuspensionDetector) -> Result<Ending, Failed> {
        let recorder = self.recorder;
        let mut published = Published { request: recorder.served.load(Ordering::Relaxed), at: 0 };
        let mut check = OrphanCheck { due: ORPHAN_CHECK_NS, samples: 0 };
        loop {
            let wakeups = recorder.work.count();
            let orphaned = self.end_if_orphaned(&mut check);
            let request = recorder.request();
            let pause = self.round(&request, &mut published, &mut suspensions)?;
            if request.is_last {
                return Ok(orphaned.map_or(Ending::Over, |status| Ending::Orphaned { status }));
            } else if request.parks {
                self.park();
                return Ok(Ending::Parked);
            }
            let start = clock::monotonic_ns();
            self.observer.wait(wakeups, pause, self.threads.iter_mut().map(|thread| &mut thread.watch));
            suspensions.excuse(pause.min(clock::monotonic_ns() - start) + self.trace.output.take_waited_ns());
        }
    }

    /// If the check is due and the program has no thread left, ends the recording and returns the exit status.
    fn end_if_orphaned(&self, check: &mut OrphanCheck) -> Option<u64> {
        let now = self.collector.scale.now();
        let samples = self.observer.samples_taken();
        if std::mem::replace(&mut check.samples, samples) != samples || now < check.due {
            return None;
        }
        check.due = now + ORPHAN_CHECK_NS;
        // The count of threads takes the writer to be alive. If it has ended, one of them was the program's.
        let status = own_thread::exit_status_if_orphaned().filter(|_| !self.trace.output.has_writer_ended())?;
        self.recorder.ask_to_end();
        Some(status)
    }

    /// Collects all events up to a new horizon, and writes what is due. Returns how long the next round can wait.
    fn round(
        &mut self,
        request: &Request,
        published: &mut Published,
        suspensions: &mut SuspensionDetector,
    ) -> Result<i64, Failed> {
        self.observer.glance_at_sleepers(self.threads.iter_mut().map(|thread| &mut thread.watch));
        if self.is_written_out && self.trace.output.is_done()? && self.is_checkpoint_due() {
            self.commit(false)?;
        }
        self.is_written_out = false;
        // This comes before the horizon is read, so that a suspension has ended by then.
        let is_due = clock::monotonic_ns() - self.collector.scale.monotonic(published.at) >= FLUSH_NS;
        let suspended = is_due.then(|| suspensions.look()).flatten();
        let (horizon, collected) = (clock::pair(), self.collector.scale.now());
        self.collector.scale.advance(horizon);
        let now = self.collector.scale.now();
        let is_asked = request.is_last || request.parks || request.number != published.request;
        let publishes = is_asked || is_due;
        self.trace.output.begin_round()?;
        self.meet_threads();
        self.trace.introduce(&mut self.collector, self.recorder, collected);
        let origin_ns = self.collector.scale.monotonic(0);
        self.observer.begin_round(origin_ns + now, is_asked, self.threads.iter_mut().map(|thread| &mut thread.watch));
        let look = |thread: &mut Thread| thread.watch.look(&mut self.observer, origin_ns, now, publishes);
        let next_look = self.threads.iter_mut().filter_map(look).fold(FLUSH_NS, i64::min);
        self.drain(horizon.ticks)?;
        suspended.inspect(|&ns| self.collector.log.note(0, now, &Note::Suspended { ns }));
        self.knows_more |= suspended.is_some() || self.recorder.skipped_marks.load(Ordering::Relaxed) != 0;
        if !self.trace.output.is_stalled() {
            self.collector.log.resume_after_stall(now);
        }
        if publishes {
            self.publish(request, is_asked);
            *published = Published { request: request.number, at: now };
        } else {
            self.reach_horizon(|_, _, _| {});
        }

        let watches = self.threads.iter_mut().map(|thread| &mut thread.watch).filter(|_| !request.is_last);
        let next_look = self.observer.end_round(origin_ns + now, watches).unwrap_or(FLUSH_NS).min(next_look);
        let is_crowded = |thread: &Thread| 2 * thread.reader.consumer.held() >= thread.channel.capacity();
        let must_commit = self.threads.iter().any(is_crowded) || self.retired.len() > MAX_RETIRED;
        let waits =
            must_commit || is_asked || self.is_file_awaited() || (publishes && now >= self.committed + COMMIT_NS);
        if waits || publishes {
            self.write_out();
        }
        if request.is_last {
            // The open calls have been ended, so a checkpoint would hide them if a kill came before the rings are gone.
            self.await_writer()?;
        } else if waits {
            self.commit(must_commit)?;
        }
        if self.trace.output.is_done()? {
            // Release: pairs with the Acquire in `Recorder::announce`.
            self.recorder.served.store(published.request, Ordering::Release);
        }
        self.recorder.progress.notify();
        Ok(next_look.min(published.at + FLUSH_NS - now).max(0))
    }

    fn meet_threads(&mut self) {
        while let Some(channel) = self.recorder.new_channels.pop() {
            let decoder = self.collector.new_decoder();
            let watch = self.observer.watch(decoder.thread(), channel, self.collector.scale.now());
            let reader = RingReader::new(decoder, channel.header, channel.awaited(), channel.ring().cells, 0);
            self.threads.push(Thread { channel, reader, watch, closed: false });
        }
        self.collector.thread_multiple = self.recorder.thread_multiple.load(Ordering::Relaxed);
    }

    /// Collects all rings up to the horizon, and lets go of the threads that have ended.
    fn drain(&mut self, horizon: u64) -> Result<(), Failed> {
        let Self { collector, trace, observer, threads, .. } = self;
        for thread in threads.iter_mut() {
            thread.closed = thread.channel.is_closed();
            thread.reader.consumer.refresh();
        }
        let present = clock::ticks();
        loop {
            let border = Some(collector.next_border()).filter(|&ns| ns <= collector.scale.now());
            let until = border.map_or(horizon, |ns| collector.scale.ticks_before(ns));
            ranktrace_collector::drain(
                threads,
                |thread| &thread.reader,
                [until, present],
                |thread, bound| {
                    let mut watching = Watching(&mut thread.watch, observer);
                    thread.reader.collect::<Processor>(collector, &mut watching, bound, present);
                    trace.keep_up(&mut collector.log)
                },
            )?;
            let Some(border) = border else { break };
            collector.pass_border(border);
        }
        collector.end_round();
        for mut thread in threads.extract_if(.., |thread| thread.closed && thread.reader.is_empty()) {
            thread.abandon(collector, observer);
            self.retired_locks += thread.channel.uncontended_locks.get();
            self.retired.push(thread.channel);
        }
        Ok(())
    }

    /// Places the kernel's records up to the horizon, and then visits each watch with the site of its open call.
    fn reach_horizon(&mut self, mut visit: impl FnMut(&mut Watch, &mut Observer, Option<SiteId>)) {
        for Thread { reader, watch, .. } in &mut self.threads {
            let call = reader.decoder.reach_horizon(
                reader.header,
                &mut self.collector,
                &mut Watching(watch, &mut self.observer),
            );
            visit(watch, &mut self.observer, call);
        }
    }

    fn publish(&mut self, request: &Request, is_asked: bool) {
        let (now, &Request { state, is_last, .. }) = (self.collector.scale.now(), request);
        let settles = is_asked || self.observer.is_due(now);
        self.reach_horizon(|watch, observer, call| {
            if !is_last {
                watch.share_counts(observer, [settles, request.parks], call);
            }
        });
        let Self { collector, trace, observer, threads, .. } = self;
        observer.write_readings(now, is_last, threads.iter_mut().map(|thread| &mut thread.watch), &mut collector.log);
        let channels: Vec<_> = threads.iter().map(|thread| thread.channel).collect();
        let holder = |function, lock| lock_holder(function, lock, &channels);
        snapshot::watch_locks(threads.iter_mut().map(|thread| &mut thread.reader), holder);
        let read_path = |address| memory::c_string(address, &mut [0; libc::PATH_MAX as usize]).map(<[u8]>::to_vec);
        snapshot::watch_opens(threads.iter_mut().map(|thread| &mut thread.reader), read_path);
        observer.memory.read();
        collector.memory = observer.memory.latest;
        snapshot::watch_window_polls(threads.iter_mut().map(|thread| &mut thread.reader), collector, resources::cpu_ns);
        let readers: Vec<_> = threads.iter().map(|thread| &thread.reader).collect();
        self.knows_more |= snapshot::has_looked(readers.iter().copied());
        let has_new_tail = trace.snapshots.update(collector, &readers, &observer.code.stacks, is_asked);
        if is_asked {
            collector.take_stock(readers.iter().map(|reader| &reader.decoder));
        }
        if is_last {
            threads.iter_mut().for_each(|thread| thread.abandon(collector, observer));
        }
        collector.log.settle(now, self.recorder.skipped_marks.swap(0, Ordering::Relaxed));
        if let Some(complaint) = (is_last || request.parks && state == State::Exited)
            .then(|| collector.log.regions.totals.complaint())
            .flatten()
        {
            let _ = self.recorder.complaint.set(Box::new(format!("the program's marks have {complaint}")));
        }
        observer.sort_kernel(state != State::Running, threads.iter_mut().map(|thread| &mut thread.watch));
        let locks = threads.iter().map(|thread| thread.channel.uncontended_locks.get());
        collector.log.totals.uncontended_locks = self.retired_locks + locks.sum::<u64>();

        let watches = threads.iter().map(|thread| &thread.watch);
        observer.write_intervals(collector.scale.monotonic(now), watches, &mut collector.log);
        if settles {
            let own_threads_ns = self.former_threads_ns
                + clock::read(libc::CLOCK_THREAD_CPUTIME_ID) as u64
                + trace.output.writer_cpu_ns();
            let watches = threads.iter_mut().map(|thread| &mut thread.watch);
            let usage = observer.usage_note(&collector.scale, own_threads_ns, watches);
            collector.log.write_stacks(&observer.code.stacks);
            trace.set_usage(&mut collector.log, now, usage);
        }
        trace.publish(&mut collector.log, now, state, is_asked || has_new_tail);
    }

    /// The thread that makes a process's first call waits until there is a file.
    fn is_file_awaited(&self) -> bool {
        !self.recorder.has_file.load(Ordering::Relaxed) && self.recorder.calls_began_ns().is_some()
    }

    fn is_checkpoint_due(&self) -> bool {
        /// At the same pace, a ring that holds less than one part in this many is still far from crowded a flush later.
        const PARTS: u64 = 8;
        let is_filling = |thread: &Thread| PARTS * thread.reader.consumer.held() >= thread.channel.capacity();
        self.knows_more
            || self.collector.scale.now() >= self.committed + CHECKPOINT_NS
            || !self.retired.is_empty()
            || self.threads.iter().any(is_filling)
    }

    /// Gives the writer what has been collected, unless the output is stalled.
    fn write_out(&mut self) {
        self.is_written_out = !self.trace.output.is_stalled();
        if self.is_written_out {
            self.trace.write_out(&mut self.collector.log);
        }
    }

    /// Waits for what has been written out. Returns whether the file then has all that was collected.
    fn await_writer(&mut self) -> Result<bool, Failed> {
        Ok(std::mem::take(&mut self.is_written_out) && self.trace.output.wait()?)
    }

    /// Waits for what has been written out, and gives its slots back if a checkpoint is saved or they `must` be.
    fn commit(&mut self, must: bool) -> Result<(), Failed> {
        let is_written = self.await_writer()?;
        self.committed = self.collector.scale.now();
        let Self { collector, trace, observer, threads, retired, checkpoints, .. } = self;
        let heartbeat_ns = trace.process().heartbeat_ns;
        let checkpoint = |collector: &mut Collector| {
            let retired = retired.iter().map(|channel| channel.header.serial.get()).collect();
            Checkpoint::save(collector, threads.iter().map(|thread| &thread.reader), retired, heartbeat_ns)
        };
        let may_release = if is_written {
            let saved = checkpoints
                .as_mut()
                .is_none_or(|checkpoints| checkpoints.save(collector, &observer.code.stacks, must, checkpoint));
            // Release: pairs with the Acquire in `Recorder::await_file`.
            self.recorder.has_file.store(true, Ordering::Release);
            saved
        } else {
            checkpoints.iter_mut().filter(|_| must).for_each(CheckpointWriter::withdraw);
            must
        };
        if may_release {
            self.knows_more = false;
            threads.iter().for_each(|thread| thread.reader.consumer.release());
            for channel in retired.drain(..) {
                // SAFETY: the thread has closed the channel, and its reader and watch are gone.
                unsafe {
                    if let Err(memory) = self.recorder.spare_rings.keep(Channel::into_memory(channel)) {
                        checkpoints.as_ref().inspect(|checkpoints| checkpoints.wipe(&memory));
                        memory.unmap();
                    }
                }
            }
        }
        Ok(())
    }
}

impl Thread {
    fn abandon(&mut self, collector: &mut Collector, observer: &mut Observer) {
        self.reader.decoder.abandon(
            self.reader.header,
            collector.scale.now(),
            collector,
            &mut Watching(&mut self.watch, observer),
        );
    }
}
