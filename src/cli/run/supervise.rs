//! Runs the command, and outlives the signals that end it, so that a job that was interrupted still gets its report.

use std::ffi::c_int;
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The `si_code` of a signal from the terminal.
const SI_KERNEL: c_int = 0x80;

/// Returns the command's pid and how it ended. From then on, signals end us as usual.
pub fn run(command: &mut Command) -> io::Result<(u32, ExitStatus)> {
    let handled = crate::signals::not_ignored(&FORWARDED).into_iter();
    let ended = Arc::new(AtomicBool::new(false));
    for signal in handled.clone() {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&ended))?;
    }
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(handled.chain([SIGCHLD]))?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            ended.store(true, Ordering::SeqCst);
            return Ok((child.id(), status));
        }
        for info in signals.wait() {
            // The terminal's keys reach the command too, and mpirun takes a second Ctrl-C as "abort with no cleanup".
            let typed = info.si_code == SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
            if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !typed && info.si_signo != SIGCHLD) {
                // The pid is still the command's, since only this loop reaps it. A setuid command may refuse.
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}
