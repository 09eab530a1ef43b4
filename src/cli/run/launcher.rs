//! What `run` has to know of MPI launchers.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use ranktrace_schema::settings;

use super::environment::{Variables, joined};

const ENV_LIST: &str = "mca_base_env_list";
const ENV_LIST_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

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

fn is_open_mpi(word: &OsStr) -> bool {
    // Version 4 links all its launchers to `orterun`. In version 5 `mpirun` is a program of its own.
    is_launcher(word)
        && resolve(word).is_some_and(|path| {
            path.ends_with("orterun") || (path.ends_with("mpirun") && path.with_file_name("ompi_info").is_file())
        })
}

/// Returns the arguments for `program`. Hydra and srun pass the whole environment to other hosts, but Open MPI passes
/// only what it is told to, also when it stands behind a prefix such as `timeout 60`.
pub fn forward(program: &OsStr, arguments: &[OsString], variables: &mut Variables) -> Vec<OsString> {
    let start = match is_launcher(program) {
        true => is_open_mpi(program).then_some(0),
        false => arguments.iter().position(|word| is_open_mpi(word)).map(|at| at + 1),
    };
    // For an `mpirun` inside a script, each MCA parameter that would serve makes some command lines fail.
    let Some(start) = start else { return arguments.to_vec() };
    let launcher = if start == 0 { program } else { &arguments[start - 1] };
    let names: Vec<_> = variables.keys().copied().collect();
    let delimiter = env::var("OMPI_MCA_mca_base_env_list_delimiter").unwrap_or_else(|_| ";".to_owned());
    let extend = |list: OsString| joined(list, &delimiter, names.join(&delimiter).into());
    let mut arguments = arguments.to_vec();
    // Open MPI refuses `-x` once this list is in use.
    if let Some(at) = arguments.windows(2).position(|pair| pair[0] == ENV_LIST) {
        arguments[at + 1] = extend(arguments[at + 1].clone());
    } else if let Some(list) = env::var_os(ENV_LIST_VARIABLE).or_else(|| configured_list(launcher)) {
        variables.insert(ENV_LIST_VARIABLE, extend(list));
    } else {
        let exported = export(&arguments.split_off(start), &names);
        arguments.extend(exported);
    }
    arguments
}

/// The list that the user's or the site's parameter file sets.
fn configured_list(launcher: &OsStr) -> Option<OsString> {
    let prefix = resolve(launcher)?.parent()?.parent()?.to_owned();
    let own = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    let packaged = (prefix == Path::new("/usr")).then(|| "/etc/openmpi/openmpi-mca-params.conf".into());
    let files = own.into_iter().chain([prefix.join("etc/openmpi-mca-params.conf")]).chain(packaged);
    files.filter_map(|file| fs::read_to_string(file).ok()).find_map(|text| {
        let (_, list) =
            text.lines().filter_map(|line| line.split_once('=')).rfind(|(key, _)| key.trim() == ENV_LIST)?;
        Some(list.trim().into())
    })
}

/// Puts `-x NAME` before each program of an MPMD line: it holds only for the one that it precedes.
fn export(arguments: &[OsString], names: &[&str]) -> Vec<OsString> {
    let flags = || names.iter().flat_map(|name| ["-x".into(), name.into()]);
    let programs = arguments.split_inclusive(|word| word == ":");
    programs.flat_map(|words| flags().chain(words.iter().cloned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_of_an_mpmd_line_gets_the_variables() {
        let words: Vec<OsString> = "-n 1 -x OWN a : -n 2 b".split(' ').map(Into::into).collect();
        assert_eq!(export(&words, &["V"]).join(OsStr::new(" ")), "-x V -n 1 -x OWN a : -x V -n 2 b");
    }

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
