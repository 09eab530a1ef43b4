//! Tells MPI launchers from other programs, and from each other.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use object::Object;
use ranktrace_environment::launchers;

use crate::probe;

/// A wrapper may load a module from a busy file server before it answers.
pub const PROBE_LIMIT: Duration = Duration::from_secs(10);
/// Far above the size of any wrapper script.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// How a shell script names all its arguments.
const ALL_ARGUMENTS: [&str; 4] = ["$@", "${@}", "$*", "${*}"];

pub fn is_launcher(word: &OsStr) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    launchers::is_launcher(&name, |start| links_to(word, start)) && name != "ranktrace"
}

/// Whether any word of the command is a launcher, which may stand behind a prefix such as `timeout 60`.
pub fn is_among(command: &[OsString]) -> bool {
    command.iter().any(|word| is_launcher(word))
}

/// Whether the program that `word` starts needs a library whose name begins with `start`. For anything but a binary,
/// such as a wrapper script, this is assumed.
fn links_to(word: &OsStr, start: &str) -> bool {
    let of_binary = || {
        let data = object::ReadCache::new(File::open(resolve(word)?).ok()?);
        let binary = object::File::parse(&data).ok()?;
        Some(binary.import_libraries().ok()?.flatten().any(|library| library.name().starts_with(start.as_bytes())))
    };
    of_binary().unwrap_or(true)
}

/// The file that a command word starts.
pub fn resolve(word: &OsStr) -> Option<PathBuf> {
    which::which(word).ok()?.canonicalize().ok()
}

/// The text of the script that a command word starts, if it starts one.
pub fn script(word: &OsStr) -> Option<String> {
    let (mut file, mut bytes) = (File::open(resolve(word)?).ok()?, vec![0; 2]);
    file.read_exact(&mut bytes).ok().filter(|()| bytes == b"#!")?;
    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The launchers whose way of passing variables is known.
#[derive(Debug, PartialEq)]
pub enum Family {
    OpenMpi,
    /// MPICH's, and Intel's.
    Hydra,
    Slurm,
}

/// Where the file's name does not tell, the launcher is run with `--version`. No other program is.
pub fn family(word: &OsStr) -> Option<Family> {
    let path = resolve(word)?;
    let is_mpirun = |path: &Path| path.file_stem().is_some_and(|stem| stem == "mpirun" || stem == "mpiexec");
    let ask = || family_in(&probe::output(Command::new(word).arg("--version"), PROBE_LIMIT).ok()?);
    // A job script may be called `mpirun.sh`, so a name with an unknown ending proves nothing.
    let is_named = is_launcher(word) && Path::new(word).extension().is_none_or(|ending| ending != "sh");
    match path.file_name()?.to_str()? {
        _ if !is_named => script(word).filter(|text| only_wraps_a_launcher(text)).and_then(|_| ask()),
        // Open MPI 4 links all its launchers to `orterun`.
        "orterun" | "prterun" => Some(Family::OpenMpi),
        "mpiexec.hydra" => Some(Family::Hydra),
        "srun" => Some(Family::Slurm),
        _ if is_mpirun(Path::new(word)) || is_mpirun(&path) => ask().or(Some(Family::Hydra)),
        _ => script(word).and_then(|_| ask()),
    }
}

/// The family that the output of `--version` names.
fn family_in(version: &str) -> Option<Family> {
    let has = |names: &[&str]| names.iter().any(|name| version.contains(name));
    match () {
        () if has(&["Open MPI", "OpenRTE", "PRRTE", "Spectrum MPI"]) => Some(Family::OpenMpi),
        () if has(&["HYDRA", "Intel(R) MPI"]) => Some(Family::Hydra),
        () => version.lines().any(|line| line.starts_with("slurm")).then_some(Family::Slurm),
    }
}

/// Whether a shell script does nothing with its arguments but hand them to a launcher, in front of any program. Only
/// then does `--version` start no job, and only then can options be added to its arguments.
fn only_wraps_a_launcher(script: &str) -> bool {
    let script = script.replace("\\\n", " ");
    let lines: Vec<_> = script.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let takes_one = |line: &&str| ["$1", "${1", "$#", "shift", "getopts"].iter().any(|sign| line.contains(sign));
    let mut uses = lines.iter().filter(|line| ALL_ARGUMENTS.iter().any(|all| line.contains(all))).peekable();
    let hands_over = |line: &&str| {
        let words = shlex::split(line).unwrap_or_default();
        let Some(launcher) = words.iter().position(|word| is_launcher(word.as_ref())) else { return false };
        // An option may take a value, and `--mca` and `-genv` take two. Any other word is a program.
        let mut values = 0;
        for word in &words[launcher + 1..] {
            values = match word.as_str() {
                word if ALL_ARGUMENTS.contains(&word) => return true,
                word if word.starts_with('-') && (word.ends_with("mca") || word.ends_with("env")) => 2,
                word if word.starts_with('-') => usize::from(!word.contains('=')),
                word if values == 0 || word.starts_with("./") || resolve(word.as_ref()).is_some() => return false,
                _ => values - 1,
            };
        }
        false
    };
    uses.peek().is_some() && uses.all(hands_over) && !lines.iter().any(takes_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_names_the_family() {
        for (version, family) in [
            ("Loading openmpi\nmpirun (Open MPI) 5.0.3", Some(Family::OpenMpi)),
            ("mpirun.openmpi (OpenRTE) 4.1.4", Some(Family::OpenMpi)),
            ("HYDRA build details:", Some(Family::Hydra)),
            ("slurm-wlm 22.05.8", Some(Family::Slurm)),
            ("mpiexec version 1.2.12", None),
        ] {
            assert_eq!(family_in(version), family, "{version}");
        }
    }

    #[test]
    fn a_job_script_is_no_wrapper() {
        for wrapper in ["exec mpirun \"$@\"", "# $1 is -n\n$MPI/bin/mpiexec --mca btl self \\\n --bind-to none $*"] {
            assert!(only_wraps_a_launcher(wrapper), "{wrapper}");
        }
        for job in [
            "mpirun -n 4 ./app",
            "mpirun -n 4 app \"$@\"",
            "mpirun --oversubscribe ./app \"$@\"",
            "n=$1; shift\nmpirun -n $n \"$@\"",
            "prepare \"$@\"\nmpirun \"$@\"",
        ] {
            assert!(!only_wraps_a_launcher(job), "{job}");
        }
    }
}
