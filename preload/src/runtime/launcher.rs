//! Tells a launcher, which inherits the library and starts threads, from a program that only shares its name.

use once_cell::race::OnceBool;
use ranktrace_environment::launchers;

use crate::runtime::{elf, modules, own_stack, recorder, thread};

/// Whether this process only starts ranks. Its threads then start no recording, though any other recorded call would.
pub fn is_this_process() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    let examine = || {
        // The settings must be read before there is a second thread, even if this one starts no recording.
        recorder::prepare();
        let is_loaded =
            |start: &str| elf::find(|object| object.file_name().starts_with(start.as_bytes()).then_some(()));
        launchers::is_launcher(&modules::program_name(), |start| is_loaded(start).is_some())
    };
    ANSWER.get_or_init(|| thread::unobserved(|| own_stack::run(examine)).unwrap_or(false))
}
