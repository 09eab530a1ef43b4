//! What the process says of itself at the start of its file. Its texts are cut so that it fits there.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

use ranktrace_environment::secrets;
use ranktrace_environment::stat::Stat;
use ranktrace_formats::first_block::StoredSnapshot;
use ranktrace_model::{Process, ProcessId, State, World};

use super::file::Head;
use crate::runtime::recorder::Recorder;
use crate::runtime::{modules, origin};

const MAX_ANCESTORS: usize = 16;
const MAX_COMMAND_BYTES: usize = 640;
const MAX_NAME_BYTES: usize = 128;

/// The last process to make a header, and then its ancestors. A forked child finds its parent's here.
static ANCESTRY: AtomicPtr<Vec<ProcessId>> = AtomicPtr::new(std::ptr::null_mut());

pub struct Header {
    pub process: Process,
    threads: u32,
}

fn cut(text: &str, bytes: usize) -> String {
    text.char_indices()
        .take_while(|(at, character)| at + character.len_utf8() <= bytes)
        .map(|(_, character)| character)
        .collect()
}

/// A process, and its parent's pid.
fn identify(pid: u32) -> Option<(ProcessId, u32)> {
    let stat = Stat::read(&pid.to_string())?;
    Some((ProcessId { pid, started: stat.started()? }, stat.parent()?))
}

/// The program's command line, with its secrets masked.
fn command() -> Vec<String> {
    unsafe extern "C" {
        static program_invocation_name: *const c_char;
    }
    let line = std::fs::read("/proc/thread-self/cmdline").unwrap_or_default();
    // Masked before it is cut, as a cut could hide that something is a secret.
    let line = String::from_utf8_lossy(&line[..line.len().min(64 * MAX_COMMAND_BYTES)]);
    let words: Vec<_> = line.split_terminator('\0').collect();
    // SAFETY: glibc points it at the program's first argument, or at an empty string.
    let name = unsafe { CStr::from_ptr(program_invocation_name) }.to_string_lossy();
    // The kernel's line starts with Valgrind or the dynamic linker, if one of them loaded the program.
    let start = words.iter().position(|word| *word == name).unwrap_or(0);
    let line = secrets::mask(words[start..].iter().copied()).join("\0") + "\0";
    cut(&line, MAX_COMMAND_BYTES).split_terminator('\0').map(str::to_owned).collect()
}

impl Header {
    pub fn new(recorder: &Recorder, rings: Option<u64>) -> Self {
        let pid = std::process::id();
        let (id, parent) = identify(pid).unwrap_or((ProcessId { pid, started: 0 }, 0));
        let line = || std::iter::successors(identify(parent), |&(_, parent)| identify(parent)).map(|(id, _)| id);
        let mut ancestors: Vec<_> = line().take_while(|id| origin::is_preloaded(id.pid)).collect();
        let mut parent = line().next().unwrap_or_default();
        // SAFETY: a lineage is never freed.
        let inherited = unsafe { ANCESTRY.load(Ordering::Acquire).as_ref() };
        // The process that forked this one may have ended, as in `daemon`, and the kernel then names another parent.
        if let Some(ancestry @ [forker, ..]) = inherited.map(Vec::as_slice)
            && !ancestors.contains(forker)
        {
            (parent, ancestors) = (*forker, ancestry.to_vec());
        }
        let ancestry = Box::new([&[id], &ancestors[..]].concat());
        // Release: pairs with the Acquire above, in a child.
        ANCESTRY.store(Box::into_raw(ancestry), Ordering::Release);
        if ancestors.len() > MAX_ANCESTORS {
            // The last is the root of the process tree.
            ancestors.drain(MAX_ANCESTORS - 1..ancestors.len() - 1);
        }
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let process = Process {
            signal: None,
            id,
            parent,
            ancestors,
            host: cut(&rustix::system::uname().nodename().to_string_lossy(), MAX_NAME_BYTES),
            boot_id: cut(boot_id.trim(), 40),
            command: command(),
            world: None,
            clock: recorder.clock.to_string(),
            origin_ns: recorder.origin.ns,
            wall_origin_ns: recorder.wall_origin_ns,
            started_ns: recorder.calls_began_ns().unwrap_or(recorder.origin.ns),
            heartbeat_ns: recorder.origin.ns,
            state: State::Running,
            rings,
            is_bare: recorder.calls_began_ns().is_none(),
        };
        Self { process, threads: 1 }
    }

    pub fn join(&mut self, world: &World) {
        let (library, job) = (cut(&world.library, 64), world.job.as_ref().map(|job| cut(job, MAX_NAME_BYTES)));
        self.process.world = Some(World { library, job, ..*world });
    }

    /// Returns whether the header has changed.
    pub fn begin_calls(&mut self, ns: i64) -> bool {
        self.process.started_ns = ns;
        std::mem::take(&mut self.process.is_bare)
    }

    /// Returns whether the header has changed.
    pub fn make_room_for(&mut self, threads: u32) -> bool {
        let threads = threads.max(self.threads);
        std::mem::replace(&mut self.threads, threads) != threads
    }

    pub fn beat(&mut self, now: i64, state: State) {
        (self.process.heartbeat_ns, self.process.state) = (self.process.origin_ns + now, state);
    }

    /// The file's name, without its ending.
    pub fn file_stem(&self) -> String {
        let program = modules::program_name();
        let rank = self.process.world.as_ref().map(|world| world.rank);
        let owner = rank.map_or_else(|| cut(program.trim_start_matches('.'), 32), |rank| format!("rank{rank}"));
        let stem = format!("{owner}.{}.{}", self.process.host, self.process.id.pid);
        stem.replace(|character: char| !character.is_ascii_alphanumeric() && !".-_+".contains(character), "_")
    }

    pub fn with(&self, snapshot: StoredSnapshot) -> Head {
        Head { process: self.process.clone(), threads: self.threads, snapshot }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_between_characters() {
        assert_eq!([1, 2, 3, 9].map(|bytes| cut("aéb", bytes)), ["a", "a", "aé", "aéb"]);
    }
}
