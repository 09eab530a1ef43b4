//! The file's first page, which is rewritten in place: the preamble, the process's note and the communicator table.

use std::io;
use std::os::unix::ffi::OsStrExt;

use clog2::{Body, CommEntry, Packer, Preamble, Record, TimeShift};
use ranktrace_schema::{Note, Process, ProcessId, State, World, spelling};

use crate::arch::PAGE;
use crate::elf;
use crate::recorder::Recorder;
use crate::resources::Stat;

pub const BLOCK_SIZE: u32 = 16 << 10;
/// The process's note always takes so many bytes, so that nothing after it moves.
const NOTE_BYTES: usize = 42 * spelling::PIECE_BYTES;
/// The table lies in the unused rest of the first block, so that it is there from the start.
const TABLE_OFFSET: usize = PAGE - 64;
const MAX_ANCESTORS: usize = 16;
const MAX_COMMAND_BYTES: usize = 640;
const MAX_NAME_BYTES: usize = 128;

pub struct Header {
    process: Process,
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
    Some((ProcessId { pid, started: stat.number(22)? }, stat.number(4)? as u32))
}

/// Whether a process was started with a library of our file's name preloaded.
fn is_preloaded(pid: u32) -> bool {
    let Some(ours) = elf::containing(identify as *const () as usize) else { return false };
    let name = ours.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let preloads = environment.split(|&byte| byte == 0).find_map(|variable| variable.strip_prefix(b"LD_PRELOAD="));
    preloads.is_some_and(|list| list.split(|byte| b"/: ".contains(byte)).any(|part| part == name))
}

fn command() -> Vec<String> {
    let line = std::fs::read("/proc/thread-self/cmdline").unwrap_or_default();
    let line = cut(&String::from_utf8_lossy(&line), MAX_COMMAND_BYTES);
    line.split_terminator('\0').map(str::to_owned).collect()
}

impl Header {
    pub fn new(recorder: &Recorder) -> Self {
        let pid = std::process::id();
        let (id, parent) = identify(pid).unwrap_or((ProcessId { pid, started: 0 }, 0));
        let line = || std::iter::successors(identify(parent), |&(_, parent)| identify(parent)).map(|(id, _)| id);
        let mut ancestors: Vec<_> = line().take_while(|id| is_preloaded(id.pid)).collect();
        if ancestors.len() > MAX_ANCESTORS {
            // The last is the root of the process tree.
            ancestors.drain(MAX_ANCESTORS - 1..ancestors.len() - 1);
        }
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let process = Process {
            id,
            parent: line().next().unwrap_or_default(),
            ancestors,
            host: cut(&rustix::system::uname().nodename().to_string_lossy(), MAX_NAME_BYTES),
            boot_id: cut(boot_id.trim(), 40),
            command: command(),
            world: None,
            clock: recorder.clock.name().to_owned(),
            origin_ns: recorder.origin.ns,
            wall_origin_ns: recorder.wall_origin_ns,
            started_ns: recorder.origin.ns,
            heartbeat_ns: recorder.origin.ns,
            state: State::Running,
            rings: None,
        };
        Self { process, threads: 1 }
    }

    pub fn id(&self) -> ProcessId {
        self.process.id
    }

    pub fn rank(&self) -> Option<u32> {
        self.process.world.as_ref().map(|world| world.rank)
    }

    pub fn join(&mut self, world: &World) {
        let (library, job) = (cut(&world.library, 64), world.job.as_ref().map(|job| cut(job, MAX_NAME_BYTES)));
        self.process.world = Some(World { library, job, ..*world });
    }

    /// Returns whether the header has changed.
    pub fn make_room_for(&mut self, threads: u32) -> bool {
        let threads = threads.clamp(self.threads, Preamble::MAX_COUNT);
        std::mem::replace(&mut self.threads, threads) != threads
    }

    pub fn beat(&mut self, now: i64, state: State) {
        (self.process.heartbeat_ns, self.process.state) = (self.process.origin_ns + now, state);
    }

    /// The file's name, without its ending.
    pub fn file_stem(&self) -> String {
        let program = std::fs::read_link("/proc/thread-self/exe").unwrap_or_default();
        let program = String::from_utf8_lossy(program.file_name().unwrap_or_default().as_bytes()).into_owned();
        let owner = self.rank().map_or_else(|| cut(program.trim_start_matches('.'), 32), |rank| format!("rank{rank}"));
        let stem = format!("{owner}.{}.{}", self.process.host, self.process.id.pid);
        stem.replace(|character: char| !character.is_ascii_alphanumeric() && !".-_+".contains(character), "_")
    }

    pub fn preamble(&self) -> Preamble {
        Preamble {
            block_size: BLOCK_SIZE,
            max_comm_world_size: self.process.world.as_ref().map_or(1, |world| world.size),
            max_thread_count: self.threads,
            table_offset: TABLE_OFFSET as u64,
            ..Preamble::default()
        }
    }

    pub fn page(&self) -> io::Result<Vec<u8>> {
        let (preamble, rank) = (self.preamble(), self.rank().unwrap_or(0) as i32);
        let mut note = Note::Process(Box::new(self.process.clone())).to_bytes();
        note.resize(NOTE_BYTES, 0);
        // For MPE's merge, which knows no other way to line files up. Whole wall-clock seconds would leave an `f64`
        // too few digits for short calls.
        let shift = spelling::seconds(self.process.wall_origin_ns % (1_000_000_000 << 24));
        let bodies = [Body::TimeShift(TimeShift { shift }), spelling::declare_row(rank)];
        let (mut packer, mut page) = (Packer::new(&preamble).map_err(io::Error::other)?, preamble.encode().to_vec());
        for body in bodies.into_iter().chain(spelling::spell_note(&note)).chain([Body::EndBlock]) {
            packer.pack(&Record { time: 0.0, icomm: 0, rank, thread: 0, body }, &mut page);
        }
        page.truncate(TABLE_OFFSET);
        page.extend(CommEntry::encode_table(&[spelling::world_entry()], preamble.byte_order));
        Ok(page)
    }
}
