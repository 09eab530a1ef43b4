//! Tells whether a launcher started `run` as one of its ranks.

use ranktrace_environment::settings::RANK_VARIABLES;
use ranktrace_environment::stat::Stat;

/// Slurm sets none of these, so they show another launcher even inside one of its steps. The second is Hydra's.
const NOT_FROM_SLURM: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_RANK", "FLUX_TASK_RANK"];
/// Slurm reserves the ids from here on for steps such as the batch script and salloc's shell.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;

pub fn started_per_rank() -> bool {
    let lacks_terminal = |pid: u32| Stat::read(&pid.to_string()).is_some_and(|stat| stat.number(7) == Some(0));
    is_rank(|name| std::env::var(name).ok()?.parse().ok(), |pid| pid == std::process::id() || lacks_terminal(pid))
}

/// `number` reads a variable. `is_no_shell` says that the process with this pid is not an interactive shell.
fn is_rank(number: impl Fn(&str) -> Option<u32>, is_no_shell: impl Fn(u32) -> bool) -> bool {
    let step = number("SLURM_STEP_ID").or_else(|| number("SLURM_STEPID"));
    let task = number("SLURM_PROCID").filter(|_| step.is_some_and(|id| id < FIRST_RESERVED_STEP));
    let highest = RANK_VARIABLES.into_iter().filter_map(&number).chain(task).max();
    if number("SLURM_PTY_PORT").is_none() || NOT_FROM_SLURM.into_iter().any(|name| number(name).is_some()) {
        return highest.is_some();
    }
    // The shell of `srun --pty` is task 0 of a step, and what is typed into it inherits a rank's variables. The tasks
    // of a further srun inherit SLURM_PTY_PORT in turn, but have no terminal.
    let has_siblings = number("SLURM_STEP_NUM_TASKS") > Some(1);
    highest.is_some_and(|rank| rank > 0 || (has_siblings && number("SLURM_TASK_PID").is_some_and(is_no_shell)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process with pid 1 is an interactive shell. Later assignments win.
    fn with(variables: &str) -> bool {
        let value = |name: &str| variables.rsplit(' ').find_map(|one| one.strip_prefix(name)?.strip_prefix('='));
        is_rank(|name| value(name)?.parse().ok(), |pid| pid != 1)
    }

    #[test]
    fn every_launchers_rank_is_known() {
        for name in ["PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "ALPS_APP_PE"] {
            assert!(with(&format!("{name}=0")), "{name}");
        }
        assert!(!with("") && !with("PMI_RANK="));
    }

    #[test]
    fn only_the_tasks_of_a_slurm_step_are_ranks() {
        assert!(with("SLURM_PROCID=3 SLURM_STEP_ID=0"));
        assert!(!with("SLURM_PROCID=0"));
        assert!(!with("SLURM_PROCID=0 SLURM_STEP_ID=4294967290"));
    }

    /// The variables are those that Slurm 22.05 sets for `srun -n 2 --mpi=pmi2 --pty bash`.
    #[test]
    fn a_command_in_sruns_shell_is_no_rank_unless_a_further_launcher_starts_it() {
        let shell = "SLURM_STEP_NUM_TASKS=2 SLURM_TASK_PID=1 SLURM_PTY_PORT=33501 SLURM_PROCID=0 SLURM_STEP_ID=0";
        for inherited in ["PMI_RANK=0", "PMIX_RANK=0", "PALS_RANKID=0", "ALPS_APP_PE=0"] {
            assert!(!with(&format!("{shell} {inherited}")), "{inherited}");
        }
        for further in ["SLURM_TASK_PID=94", "SLURM_PROCID=1", "OMPI_COMM_WORLD_RANK=0", "MPI_LOCALRANKID=0"] {
            assert!(with(&format!("{shell} PMI_RANK=0 {further}")), "{further}");
        }
    }
}
