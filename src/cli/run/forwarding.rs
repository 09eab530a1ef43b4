//! Changes a command line so that its launcher passes our variables to every rank, beside all that it passed before.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs};

use super::environment::{JOINT, Variables, with_ours};
use super::launcher::{self, Family};
use super::line::{Line, assignment, option, split};

const ENV_LIST: &str = "mca_base_env_list";
const ENV_LIST_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

/// Returns the new command, and may change the variables. The launcher may stand behind a prefix such as `timeout 60`.
pub fn forward(command: &[OsString], variables: &mut Variables, library: &Path) -> Vec<OsString> {
    let ours = Ours { names: variables.keys().copied().collect(), library };
    let mut command = command.to_vec();
    ours.join_assignments(&mut command);
    // `sbatch --export=NONE` sets this for the job's steps. Changing it reaches an srun inside a script too.
    for name in ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"] {
        if let Some(list) = env::var_os(name).map(|list| ours.slurm_list(&list, variables)) {
            variables.insert(name, list);
        }
    }
    if let Some((at, family)) = command.iter().enumerate().find_map(|(at, word)| Some((at, launcher::family(word)?))) {
        let mut line = Line::parse(&command.split_off(at + 1));
        match family {
            Family::OpenMpi => ours.open_mpi(&command[at], &mut line, variables),
            Family::Hydra => ours.hydra(&mut line),
            Family::Slurm => line.edit("export", |list| ours.slurm_list(list, variables)),
        }
        command.extend(line.into_words());
    }
    command
}

struct Ours<'a> {
    names: Vec<&'static str>,
    library: &'a Path,
}

impl Ours<'_> {
    /// A value that the command itself gives to `LD_PRELOAD` would replace ours: by `env`, by a launcher's option, or
    /// by a container's `--env`.
    fn join_assignments(&self, command: &mut [OsString]) {
        let mut setter = OsString::new();
        for at in 0..command.len() {
            let word = command[at].clone();
            let is_hydras = matches!(option(&setter), Some("genv" | "env"));
            if is_hydras || option(&setter) == Some("x") || Path::new(&setter).ends_with("env") {
                command[at] = self.entry(&word);
            }
            if let Some((name, value)) = joint(&word).filter(|_| is_hydras).zip(command.get_mut(at + 1)) {
                *value = with_ours(name, value.clone(), self.library);
            }
            // `env` takes any number of assignments.
            if split(&word).1.is_none() {
                setter = word;
            }
        }
    }

    /// `NAME` or `NAME=VALUE`, with what we need added to the value.
    fn entry(&self, entry: &OsStr) -> OsString {
        let (name, value) = split(entry);
        match joint(name).zip(value) {
            Some((known, value)) => assignment(name, &with_ours(known, value.into(), self.library)),
            None => entry.into(),
        }
    }

    /// A name that came twice would be refused, or lose the user's value.
    fn not_among(&self, entries: &[&OsStr]) -> Vec<OsString> {
        let is_absent = |name: &&&str| !entries.iter().any(|entry| split(entry).0 == **name);
        self.names.iter().filter(is_absent).map(Into::into).collect()
    }

    fn list(&self, list: &OsStr, delimiter: u8) -> OsString {
        let theirs = entries(list, delimiter);
        let all: Vec<_> = theirs.iter().map(|entry| self.entry(entry)).chain(self.not_among(&theirs)).collect();
        all.join(OsStr::from_bytes(&[delimiter]))
    }

    /// No name may stand beside `NONE`, and a list passes nothing more than it names. Beside `ALL`, srun's environment
    /// overrules the list, so ours must not hold what the user's did not.
    fn slurm_list(&self, list: &OsStr, variables: &mut Variables) -> OsString {
        let theirs = entries(list, b',');
        if theirs.iter().any(|entry| entry.eq_ignore_ascii_case("ALL")) {
            let assigned = theirs.iter().filter_map(|entry| split(entry).1.and(joint(split(entry).0)));
            assigned.filter(|name| env::var_os(name).is_none()).for_each(|name| drop(variables.remove(name)));
        }
        match list.to_ascii_uppercase().to_str() {
            Some("" | "ALL") => list.into(),
            Some("NONE" | "NIL") => self.list(OsStr::new(""), b','),
            _ => self.list(list, b','),
        }
    }

    /// Hydra passes everything, unless it is told otherwise. Intel's lets a list overrule `-genv`, so lists it is.
    fn hydra(&self, line: &mut Line) {
        let has_policy = ["genvall", "genvlist", "genvnone"].into_iter().any(|name| line.has(name));
        if !has_policy && env::var_os("HYDRA_ENV").is_some_and(|policy| policy == "none") {
            line.programs[0].options.insert(0, vec!["-genvnone".into()]);
        }
        for words in line.programs.iter_mut().flat_map(|program| &mut program.options) {
            if matches!(option(&words[0]), Some("genvnone" | "envnone")) {
                *words = vec![words[0].to_string_lossy().replace("none", "list").into(), OsString::new()];
            }
        }
        for name in ["genvlist", "envlist"] {
            line.edit(name, |list| self.list(list, b','));
        }
    }

    /// Open MPI passes only what it is told to, by `-x` or by a list. Version 4 refuses the two together.
    fn open_mpi(&self, launcher: &OsStr, line: &mut Line, variables: &mut Variables) {
        let delimiter = line.parameter(&format!("{ENV_LIST}_delimiter")).map(|value| value.clone());
        let delimiter = delimiter.or_else(|| env::var_os(format!("{ENV_LIST_VARIABLE}_delimiter")));
        let delimiter = delimiter.and_then(|text| text.as_bytes().first().copied()).unwrap_or(b';');
        if let Some(list) = line.parameter(ENV_LIST) {
            *list = self.list(list, delimiter);
        } else if let Some(list) = env::var_os(ENV_LIST_VARIABLE).or_else(|| configured_list(launcher)) {
            variables.insert(ENV_LIST_VARIABLE, self.list(&list, delimiter));
        } else if takes_programs_from_a_file(line) {
            variables.insert(ENV_LIST_VARIABLE, self.list(OsStr::new(""), delimiter));
        } else {
            // `-x` holds only for the program that it precedes.
            for program in &mut line.programs {
                let missing = self.not_among(&program.values("x"));
                program.options.splice(..0, missing.into_iter().map(|name| vec!["-x".into(), name]));
            }
        }
    }
}

fn joint(name: &OsStr) -> Option<&'static str> {
    JOINT.into_iter().find(|&known| name == known)
}

fn entries(list: &OsStr, delimiter: u8) -> Vec<&OsStr> {
    let parts = list.as_bytes().split(|&byte| byte == delimiter);
    parts.filter(|entry| !entry.is_empty()).map(OsStr::from_bytes).collect()
}

/// Where `-x` on the line would not reach them, and the list can be used instead.
fn takes_programs_from_a_file(line: &Line) -> bool {
    let mut files = line.programs[0].values("app").into_iter().filter_map(|file| fs::read_to_string(file).ok());
    !line.has("x") && files.any(|text| !text.split_whitespace().any(|word| word == "-x"))
}

/// The list that the user's or the site's parameter file sets.
fn configured_list(launcher: &OsStr) -> Option<OsString> {
    let prefix = launcher::resolve(launcher)?.parent()?.parent()?.to_owned();
    let own = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    let packaged = (prefix == Path::new("/usr")).then(|| "/etc/openmpi/openmpi-mca-params.conf".into());
    let files = own.into_iter().chain([prefix.join("etc/openmpi-mca-params.conf")]).chain(packaged);
    files.filter_map(|file| fs::read_to_string(file).ok()).find_map(|text| {
        let (_, list) =
            text.lines().filter_map(|line| line.split_once('=')).rfind(|(key, _)| key.trim() == ENV_LIST)?;
        Some(list.trim().into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours() -> Ours<'static> {
        Ours { names: vec!["LD_PRELOAD", "V"], library: Path::new("/ours") }
    }

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_preload_on_the_line_gets_ours_and_a_programs_argument_does_not() {
        for (line, expected) in [
            ("-x LD_PRELOAD=a app", "-x LD_PRELOAD=a:/ours app"),
            ("-x LD_PRELOAD app", "-x LD_PRELOAD app"),
            ("-x ASAN_OPTIONS=a=1 app", "-x ASAN_OPTIONS=verify_asan_link_order=0:a=1 app"),
            ("-genv LD_PRELOAD a --env LD_PRELOAD=/ours", "-genv LD_PRELOAD a:/ours --env LD_PRELOAD=/ours"),
            ("/bin/env A=1 LD_PRELOAD= app LD_PRELOAD=b", "/bin/env A=1 LD_PRELOAD=/ours app LD_PRELOAD=b"),
            ("-genv LD_PRELOAD", "-genv LD_PRELOAD"),
        ] {
            let mut command = words(line);
            ours().join_assignments(&mut command);
            assert_eq!(command, words(expected));
        }
    }

    #[test]
    fn sruns_lists_are_extended_in_either_spelling_and_in_each_component() {
        for (line, expected) in [
            ("--export=ALL a", "--export=ALL a"),
            ("--export none a : --export=W b", "--export LD_PRELOAD,V a : --export=W,LD_PRELOAD,V b"),
            ("--export=V,LD_PRELOAD=a", "--export=V,LD_PRELOAD=a:/ours"),
            ("-n 2 a --export out.csv", "-n 2 a --export out.csv"),
            ("--export", "--export"),
        ] {
            let mut line = Line::parse(&words(line));
            line.edit("export", |list| ours().slurm_list(list, &mut Variables::new()));
            assert_eq!(line.into_words(), words(expected));
        }
    }
}
