//! Tells MPI launchers from other programs, and from each other.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ranktrace_schema::settings;

/// Whether a launcher started us as one of its ranks, given a way to read the environment.
pub fn started_per_rank(variable: impl Fn(&str) -> Option<String>) -> bool {
    // A batch script has SLURM_PROCID too. It has no step, or like salloc's shell one of the ids reserved at the top.
    let step = variable("SLURM_STEP_ID").or_else(|| variable("SLURM_STEPID")).and_then(|id| id.parse::<u32>().ok());
    // The shell of `srun --pty bash` is a step's task, but what is typed into it is not.
    let in_step = step.is_some_and(|id| id < 0xffff_fff0) && variable("SLURM_PTY_PORT").is_none();
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"].iter().any(|name| variable(name).is_some())
        || (in_step && variable("SLURM_PROCID").is_some())
}

pub fn is_launcher(word: &OsStr) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    settings::is_launcher(&name) && name != "ranktrace"
}

/// The file that a command word starts.
pub fn resolve(word: &OsStr) -> Option<PathBuf> {
    which::which(word).ok()?.canonicalize().ok()
}

/// The launchers whose way of passing variables is known.
pub enum Family {
    OpenMpi,
    /// MPICH's, and Intel's.
    Hydra,
    Slurm,
}

pub fn family(word: &OsStr) -> Option<Family> {
    let path = is_launcher(word).then(|| resolve(word))??;
    let name = path.file_name()?.to_str()?;
    let has_ompi_info = path.with_file_name("ompi_info").is_file();
    match name.split('.').next()? {
        // Version 4 links all its launchers to `orterun`. In version 5 they are programs of their own.
        "orterun" | "prterun" => Some(Family::OpenMpi),
        "mpirun" | "mpiexec" if name.ends_with(".openmpi") || (!name.contains('.') && has_ompi_info) => {
            Some(Family::OpenMpi)
        }
        "mpirun" | "mpiexec" => Some(Family::Hydra),
        "srun" => Some(Family::Slurm),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tasks_of_a_slurm_step_are_ranks() {
        let with = |set: &[(&str, &str)]| {
            started_per_rank(|name| set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
        };
        assert!(with(&[("PMI_RANK", "0")]));
        assert!(with(&[("SLURM_PROCID", "3"), ("SLURM_STEP_ID", "0")]));
        assert!(!with(&[("SLURM_PROCID", "0")]));
        assert!(!with(&[("SLURM_PROCID", "0"), ("SLURM_STEP_ID", "4294967290")]));
        assert!(!with(&[("SLURM_PROCID", "0"), ("SLURM_STEP_ID", "0"), ("SLURM_PTY_PORT", "4000")]));
    }
}
