//! Ends the processes that the command has started on this host, and no others. Launchers put their ranks in groups
//! and sessions of their own, so they are found by descent. The launcher ends those on other hosts.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use itertools::Itertools;
use ranktrace_environment::stat::Stat;
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};

use crate::console;

/// Open MPI takes up to two seconds to end its ranks and clear its files away.
const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(20);

/// A pid and the process's start time, which tells it from a later process with the same pid.
type ProcessKey = (i32, u64);

pub struct Job {
    /// Our descendants from before the job: a shell that ends in `exec` hands its children down.
    inherited: HashSet<ProcessKey>,
}

/// A living process and its parent's pid.
fn inspect(pid: i32) -> Option<(i32, ProcessKey)> {
    let stat = Stat::read(&pid.to_string()).filter(Stat::is_alive)?;
    Some((stat.parent()? as i32, (pid, stat.started()?)))
}

impl Job {
    /// The job consists of all that we start after this call. Its orphans become our children, so that none is missed.
    pub fn from_now_on() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { inherited: Self { inherited: HashSet::new() }.processes().into_iter().collect() })
    }

    /// The job's living processes, parents first.
    fn processes(&self) -> Vec<ProcessKey> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| inspect(entry.file_name().to_str()?.parse().ok()?));
        let mut children = all.filter(|(_, process)| !self.inherited.contains(process)).into_group_map();
        let mut found = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
        let mut next = 0;
        while let Some(&(pid, _)) = found.get(next) {
            found.extend(children.remove(&pid).unwrap_or_default());
            next += 1;
        }
        found
    }

    /// Returns whether anything was left to signal.
    fn signal(&self, signals: &[Signal]) -> bool {
        let processes = self.processes();
        for pid in processes.iter().filter_map(|&(pid, _)| Pid::from_raw(pid)) {
            // It may have just ended, or be setuid.
            signals.iter().for_each(|&signal| _ = kill_process(pid, signal));
        }
        !processes.is_empty()
    }

    /// Repeats the signals until all processes have ended, and returns whether they did within [`GRACE`].
    fn signal_until_gone(&self, signals: &[Signal]) -> bool {
        let started = Instant::now();
        while self.signal(signals) {
            if started.elapsed() > GRACE {
                return false;
            }
            thread::sleep(PAUSE);
        }
        true
    }

    pub fn end(&self) {
        // SIGTERM goes only once, since mpirun takes a second as "abort with no cleanup". A stopped process needs
        // SIGCONT to act on it.
        self.signal(&[Signal::TERM, Signal::CONT]);
        if !self.signal_until_gone(&[]) && !self.signal_until_gone(&[Signal::KILL]) {
            let left = self.processes().into_iter();
            console::warn_each(left.map(|(pid, _)| format!("process {pid} has not ended on SIGKILL")));
        }
    }
}
