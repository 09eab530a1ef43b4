//! Runs the command, and outlives the signals that end it, so that a job that was interrupted still gets its report.

use std::ffi::c_int;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitOptions, getpgid, getpgrp, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The `si_code` of a signal from the terminal.
const SI_KERNEL: c_int = 0x80;

/// How long we wait after a signal, so that its sender can signal the rest of the group and the sentinel can die of it.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(200);

/// A process in our group that any of the forwarded signals ends. A signal does not say to whom else it went, and
/// `timeout`, shells and batch systems signal whole groups. If the sentinel got it, so did the command.
struct Sentinel(Option<Child>);

impl Sentinel {
    /// The sentinel ends when we do, because its input closes.
    fn start() -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap exit QUIT; read line"]).env_clear();
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }

    /// Whether it has ended since the last time. Another then takes its place.
    fn has_ended(&mut self) -> bool {
        let has_ended = self.0.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)));
        if has_ended {
            *self = Self::start();
        }
        has_ended
    }
}

pub struct Supervisor {
    sentinel: Sentinel,
    signals: SignalsInfo<WithRawSiginfo>,
    finished: Arc<AtomicBool>,
    /// The last signal that asked for an end. The command may have caught it and exited with 0.
    interrupted_by: Option<c_int>,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        let handled = crate::signals::not_ignored(&FORWARDED).into_iter();
        let finished = Arc::new(AtomicBool::new(false));
        for signal in handled.clone() {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&finished))?;
        }
        let signals = SignalsInfo::new(handled.chain([SIGCHLD]))?;
        Ok(Self { sentinel: Sentinel::start(), signals, finished, interrupted_by: None })
    }

    /// Passes signals on until the command ends, and returns its exit status as a shell would.
    pub fn wait(&mut self, pid: u32) -> io::Result<u8> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
        loop {
            // Orphans that we adopted are reaped too.
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if ended == pid {
                    return Ok(status.exit_status().or(status.terminating_signal().map(killed_by)).unwrap_or(1) as u8);
                }
            }
            let mut received: Vec<_> = self.signals.wait().collect();
            if received.iter().any(|info| info.si_signo != SIGCHLD) {
                thread::sleep(GROUP_SIGNAL_DELAY);
                received.extend(self.signals.pending());
            }
            let went_to_all = self.sentinel.has_ended() && getpgid(Some(pid)) == Ok(getpgrp());
            for number in FORWARDED {
                let Some(info) = received.iter().find(|info| info.si_signo == number) else { continue };
                self.interrupted_by = asks_for_end(number).or(self.interrupted_by);
                // The terminal's keys reach the command too, and mpirun takes a second signal as "abort with no
                // cleanup".
                let typed = info.si_code == SI_KERNEL && matches!(number, SIGINT | SIGQUIT);
                if let Some(signal) = Signal::from_named_raw(number).filter(|_| !typed && !went_to_all) {
                    // The pid is still the command's, since only this loop reaps it. A setuid command may refuse.
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }

    /// The exit status to stop with, if a signal has asked for an end since we began.
    pub fn interruption(&mut self) -> Option<u8> {
        let late = self.signals.pending().find_map(|info| asks_for_end(info.si_signo));
        self.interrupted_by.or(late).map(|signal| killed_by(signal) as u8)
    }

    /// From here on, signals end us as usual.
    pub fn finish(self) {
        self.finished.store(true, Ordering::SeqCst);
    }
}

fn asks_for_end(signal: c_int) -> Option<c_int> {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM).then_some(signal)
}

/// The exit status that a shell gives a command that the signal has ended.
fn killed_by(signal: c_int) -> c_int {
    128 + signal
}
