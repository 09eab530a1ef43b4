//! `run --hang-timeout`: watches the trace for progress, and ends a job that makes none.
//!
//! The time runs only while a traced process lives and has not finalized MPI. So a job may take as long as it likes to
//! be scheduled, built and started, and to work after `MPI_Finalize`, where only a proved deadlock ends it.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ranktrace_hang::{RunState, Status};
use ranktrace_model::ProcessId;
use ranktrace_trace::{Catalog, Member, Run};

use super::ending::Job;
use crate::{console, selection};

/// The shortest pause between two readings of the trace. The recorder flushes no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The least time allowed to `MPI_Init`, which waits for the launch of all ranks however quick the program is.
const START_UP: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Parses the timeout. Case does not matter in its unit, so that `10M` is minutes and not months.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = selection::duration(&text.trim().to_ascii_lowercase());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a time above 0, such as 90s, 10m or 1h30m")
}

pub struct Watchdog {
    job: Job,
    limit: Duration,
    /// Once there is a sign of MPI, the threads of the job's scripts and tools no longer count.
    has_mpi: bool,
    /// Each process's latest progress, by its own clock.
    progress: HashMap<(String, ProcessId), i64>,
    /// How long we have watched without seeing progress.
    quiet: Duration,
}

impl Watchdog {
    /// It watches all that we start after this call.
    pub fn new(limit: Duration, has_mpi: bool) -> io::Result<Self> {
        Ok(Self { job: Job::from_now_on()?, limit, has_mpi, progress: HashMap::new(), quiet: Duration::ZERO })
    }

    /// Calls `wait`, and meanwhile reads the trace from time to time. Also returns whether it ended the job.
    pub fn guard<T>(self, read_trace: impl Fn() -> Catalog + Send, wait: impl FnOnce() -> T) -> (T, bool) {
        let (running, ended) = mpsc::channel();
        thread::scope(|scope| {
            let watcher = scope.spawn(move || self.watch(read_trace, &ended));
            let result = wait();
            drop(running);
            (result, watcher.join().unwrap_or(false))
        })
    }

    fn watch(mut self, read_trace: impl Fn() -> Catalog, ended: &mpsc::Receiver<()>) -> bool {
        let usual_pause = (self.limit / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let mut pause = usual_pause;
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let started = Instant::now();
            let runs = read_trace().runs;
            if runs.iter().flat_map(|run| &run.members).any(Member::outlived_its_trace) {
                console::say(
                    "--hang-timeout is off from here on: a process's recording has failed, so its progress is not seen.",
                );
                return false;
            }
            // Time is counted in pauses and not by the clock, which goes on while the job and we are suspended.
            let hung = self.hung(&runs, pause);
            if !hung.is_empty() {
                let limit = humantime::format_duration(self.limit);
                console::say(format!("the job has made no progress for {limit} (--hang-timeout), so it is ended."));
                for run in hung.into_iter().take(super::MAX_REPORTS) {
                    console::show(&format!("\n{}\n", ranktrace_render::status::text(&Status::of(run))));
                }
                self.job.end();
                return true;
            }
            // Reading thousands of files takes a while, and loads the file system that the job uses too.
            pause = usual_pause.max(10 * started.elapsed().min(LONGEST_PAUSE));
        }
        false
    }

    /// The runs that have stood still for the limit, if all have.
    fn hung<'a>(&mut self, runs: &'a [Run], pause: Duration) -> Vec<&'a Run> {
        self.has_mpi |= runs.iter().flat_map(|run| &run.members).any(Member::calls_mpi);
        let is_starting = |member: &Member| member.calls_mpi() && !member.is_rank() && member.is_running();
        let is_starting = runs.iter().flat_map(|run| &run.members).any(is_starting);
        let limit = if is_starting { self.limit.max(START_UP) } else { self.limit };
        let (mut has_moved, mut is_watched, mut hung) = (false, false, Vec::new());
        for run in runs {
            let mut is_stalled = false;
            let is_past_mpi = |member: &Member| member.header.state.is_done_with_mpi() && member.is_running();
            let is_deadlocked = run.members.iter().any(is_past_mpi) && Status::of(run).state == RunState::Deadlocked;
            for member in run.members.iter().filter(|member| !self.has_mpi || member.calls_mpi()) {
                let is_running = member.is_running() && (is_deadlocked || !member.header.state.is_done_with_mpi());
                is_watched |= is_running;
                let Some(snapshot) = &member.snapshot else { continue };
                let ns = snapshot.work_progress_ns();
                has_moved |= self.progress.insert((member.header.host.clone(), member.header.id), ns) != Some(ns);
                // A trace that can no longer be written shows no progress either, but nor does its heartbeat go on.
                let idle = Duration::from_nanos(member.header.heartbeat_ns.saturating_sub(ns).max(0) as u64);
                is_stalled |= is_running && idle >= limit;
            }
            hung.extend(is_stalled.then_some(run));
        }
        self.quiet = if has_moved || !is_watched { Duration::ZERO } else { self.quiet + pause };
        if self.quiet >= limit { hung } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_seconds_or_has_a_unit() {
        let seconds = ["90", "1.5", "1.5s", "500ms", "10m", "10M", " 10 min", "1h30m"]
            .map(|text| duration(text).unwrap().as_secs_f64());
        assert_eq!(seconds, [90.0, 1.5, 1.5, 0.5, 600.0, 600.0, 600.0, 5400.0]);
        // Slurm would read the last as minutes and seconds, and PBS as hours and minutes.
        for text in ["", "0", "0s", "-1", "inf", "nan", "1e99", "soon", "1,5s", "10:00"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
