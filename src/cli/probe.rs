//! Asks another program a question, and does not wait long: a launcher may hang on a broken network.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

pub const LIMIT: Duration = Duration::from_secs(3);

/// Returns the start of what the command wrote to stdout and stderr, or how it failed.
pub fn output(command: &mut Command, limit: Duration) -> Result<String, String> {
    let failed = |error: std::io::Error| format!("cannot be run: {error}");
    // Unlike a pipe, a file neither fills nor stays open in a daemon that the program leaves behind.
    let memory = rustix::fs::memfd_create("ranktrace-probe", rustix::fs::MemfdFlags::CLOEXEC);
    let mut file = std::fs::File::from(memory.map_err(|errno| failed(errno.into()))?);
    command.stdout(file.try_clone().map_err(failed)?).stderr(file.try_clone().map_err(failed)?);
    let mut child = command.stdin(Stdio::null()).process_group(0).spawn().map_err(failed)?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) => break status,
            None if started.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // No wait follows: a process that is stuck on a dead file server outlives even this.
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                return Err(format!("gave no answer in {:.0} s", limit.as_secs_f64()));
            }
        }
    };
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.take(1 << 20).read_to_end(&mut bytes)).map_err(failed)?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    match text.lines().find(|line| line.contains(char::is_alphabetic)) {
        _ if status.success() => Ok(text),
        Some(line) => Err(format!("failed ({status}): {}", line.chars().take(200).collect::<String>())),
        None => Err(format!("failed ({status})")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Duration) -> Result<String, String> {
        output(Command::new("sh").args(["-c", script]), limit)
    }

    #[test]
    fn a_program_answers_fails_or_runs_out_of_time() {
        let ample = Duration::from_secs(60);
        assert_eq!(shell("echo one; echo two >&2", ample).unwrap(), "one\ntwo\n");
        assert_eq!(shell("echo ---; echo no; exit 3", ample).unwrap_err(), "failed (exit status: 3): no");
        assert!(shell("sleep 60", Duration::from_millis(50)).unwrap_err().contains("no answer"));
    }
}
