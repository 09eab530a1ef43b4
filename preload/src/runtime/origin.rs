//! Tells by whom a process was started, and so whether its time is accounted for from its start.
//!
//! That is done for the command that the user started and for every rank. Their other descendants are recorded from
//! their first call or thread, so that a script's many small commands leave no files.

use ranktrace_environment::launchers;
use ranktrace_environment::settings::RANK_VARIABLES;
use ranktrace_model::World;

use crate::runtime::{elf, launcher, modules};

/// The words of a file of a process in `/proc`, as it was started.
struct Words(Vec<u8>);

impl Words {
    fn of(pid: u32, file: &str) -> Self {
        Self(std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut words = self.0.split(|&byte| byte == 0);
        str::from_utf8(words.find_map(|word| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?).ok()
    }

    fn preloads_us(&self) -> bool {
        let Some(ours) = elf::containing(is_preloaded as *const () as usize) else { return false };
        let is_ours = |part: &str| part.as_bytes() == ours.file_name();
        self.variable("LD_PRELOAD").is_some_and(|list| list.split(['/', ':', ' ']).any(is_ours))
    }

    fn mpi_rank(&self) -> Option<&str> {
        RANK_VARIABLES.into_iter().find_map(|name| self.variable(name))
    }

    fn torchrun_world(&self) -> Option<World> {
        self.variable("TORCHELASTIC_RUN_ID")?;
        let (rank, size) = (self.variable("RANK")?.parse().ok()?, self.variable("WORLD_SIZE")?.parse().ok()?);
        // The run's id is "none" unless the user gives one, so only their times tell two jobs apart.
        (rank < size).then(|| World { rank, size, library: World::TORCHRUN.to_owned(), job: None })
    }
}

/// Whether a process was started with a library of our file's name preloaded.
pub fn is_preloaded(pid: u32) -> bool {
    Words::of(pid, "environ").preloads_us()
}

pub enum Origin {
    /// The user's command, or a process that is going to be an MPI rank.
    Command,
    /// A rank of a job without MPI.
    Rank(World),
    Other,
}

pub fn of_this_process() -> Origin {
    let (pid, parent) = (std::process::id(), std::os::unix::process::parent_id());
    let (own, parents) = (Words::of(pid, "environ"), Words::of(parent, "environ"));
    if !own.preloads_us() || launcher::is_this_process() || launchers::is_shell(&modules::program_name()) {
        return Origin::Other;
    } else if let Some(world) = own.torchrun_world().filter(|_| parents.torchrun_world().is_none()) {
        return Origin::Rank(world);
    }
    let has_mpi = || elf::next_definition("PMPI_Comm_rank").is_some();
    let is_rank = own.mpi_rank().is_some() && (parents.mpi_rank() != own.mpi_rank() || has_mpi());
    // The command may follow `time`, `timeout 60` or `perf stat`.
    let is_wrapped = || Words::of(parent, "cmdline").0.ends_with(&[b"\0", &Words::of(pid, "cmdline").0[..]].concat());
    if !parents.preloads_us() || is_rank || is_wrapped() { Origin::Command } else { Origin::Other }
}
