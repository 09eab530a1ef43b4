//! Runs the command, and outlives the signals that end it, so that a job that was interrupted still gets its report.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The `si_code` of a signal from the terminal.
const SI_KERNEL: c_int = 0x80;

pub struct Supervisor {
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
        Ok(Self { signals: SignalsInfo::new(handled.chain([SIGCHLD]))?, finished, interrupted_by: None })
    }

    /// Passes signals on until the command ends, and returns its exit status as a shell would.
    pub fn wait(&mut self, pid: u32) -> io::Result<u8> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
        loop {
            // Orphans that we adopted are reaped too.
            while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                if ended == pid {
                    return Ok(status
                        .exit_status()
                        .map_or_else(|| killed_by(status.terminating_signal()), |code| code as u8));
                }
            }
            for info in self.signals.wait().filter(|info| info.si_signo != SIGCHLD) {
                self.interrupted_by = asks_for_end(info.si_signo).or(self.interrupted_by);
                // The terminal's keys reach the command too, and mpirun takes a second Ctrl-C as "abort with no cleanup".
                let typed = info.si_code == SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
                if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !typed) {
                    // The pid is still the command's, since only this loop reaps it. A setuid command may refuse.
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }

    /// The exit status to stop with, if a signal has asked for an end since we began.
    pub fn interruption(&mut self) -> Option<u8> {
        let late = self.signals.pending().find_map(|info| asks_for_end(info.si_signo));
        self.interrupted_by.or(late).map(|signal| killed_by(Some(signal)))
    }

    /// From here on, signals end us as usual.
    pub fn finish(self) {
        self.finished.store(true, Ordering::SeqCst);
    }
}

fn asks_for_end(signal: c_int) -> Option<c_int> {
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM).then_some(signal)
}

fn killed_by(signal: Option<c_int>) -> u8 {
    signal.map_or(1, |signal| 128 + signal as u8)
}
