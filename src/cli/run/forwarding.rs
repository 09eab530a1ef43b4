//! Changes a command line so that its launcher passes our variables to every rank, beside all that it passed before.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs};

use super::env_list::{self, EnvList, ListState};
use super::environment::{SHARED_VARIABLES, Variables, with_ours};
use super::launcher::{self, Family};
use super::line::{Line, Program, assignment, option, split};

/// Returns the new command, and may change the variables. The launcher may stand behind a prefix such as `timeout 60`.
pub fn forward(command: &[OsString], variables: &mut Variables, library: &Path) -> Vec<OsString> {
    let ours = Forwarder { names: variables.keys().copied().collect(), library };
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
            Family::OpenMpi => ours.open_mpi(&mut command, &mut line, variables),
            Family::Hydra => ours.hydra(&mut line),
            Family::Slurm => line.edit("export", |list| ours.slurm_list(list, variables)),
        }
        command.extend(line.into_words());
    }
    command
}

struct Forwarder<'a> {
    names: Vec<&'static str>,
    library: &'a Path,
}

impl Forwarder<'_> {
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
            if let Some((name, value)) = shared_variable(&word).filter(|_| is_hydras).zip(command.get_mut(at + 1)) {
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
        match shared_variable(name).zip(value) {
            Some((known, value)) => assignment(name, &with_ours(known, value.into(), self.library)),
            None => entry.into(),
        }
    }

    /// Our variables that are not among `entries`. A name that came twice would be refused, or lose the user's value.
    fn not_among(&self, entries: &[&OsStr]) -> Vec<OsString> {
        let is_absent = |name: &&&str| !entries.iter().any(|entry| split(entry).0 == **name);
        self.names.iter().filter(is_absent).map(Into::into).collect()
    }

    fn list(&self, list: &OsStr, delimiter: u8) -> OsString {
        let theirs = entries(list, delimiter);
        let all: Vec<_> = theirs.iter().map(|entry| self.entry(entry)).chain(self.not_among(&theirs)).collect();
        all.join(OsStr::from_bytes(&[delimiter]))
    }

    /// Adds our variables to the value of srun's `--export`. No name may stand beside `NONE`, and a list passes only
    /// what it names. Beside `ALL`, srun's own environment overrules the list, so we must not set a variable there that
    /// the list assigns.
    fn slurm_list(&self, list: &OsStr, variables: &mut Variables) -> OsString {
        let theirs = entries(list, b',');
        if theirs.iter().any(|entry| entry.eq_ignore_ascii_case("ALL")) {
            let assigned = theirs.iter().filter_map(|entry| split(entry).1.and(shared_variable(split(entry).0)));
            assigned.filter(|name| env::var_os(name).is_none()).for_each(|name| drop(variables.remove(name)));
        }
        match list.to_ascii_uppercase().to_str() {
            Some("" | "ALL") => list.into(),
            Some("NONE" | "NIL") => self.list(OsStr::new(""), b','),
            _ => self.list(list, b','),
        }
    }

    /// Hydra passes all variables unless it is told otherwise. In Intel's Hydra a list overrules `-genv`, so we extend
    /// the lists.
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

    /// Open MPI passes only what it is told to, by `-x` or by a list. Version 4 refuses the two together. `start` is
    /// the command up to the launcher's name.
    fn open_mpi(&self, start: &mut [OsString], line: &mut Line, variables: &mut Variables) {
        let Some((launcher, prefix)) = start.split_last_mut() else { return };
        let Some(EnvList { list, delimiter, state }) = env_list::find(prefix, launcher, line) else {
            return self.through_env(&[], line, variables);
        };
        match state {
            ListState::Set => {}
            ListState::Unset if takes_programs_from_a_file(line) => {}
            ListState::Unset | ListState::RuledOut => return line.programs.iter_mut().for_each(|one| self.add_x(one)),
            ListState::Fixed => return self.through_env(&entries(&list, delimiter), line, variables),
        }
        // The command line overrules the environment, and that overrules the files.
        let list = self.list(&list, delimiter);
        if let Some(value) = line.parameter(env_list::NAME) {
            *value = list;
        } else if let Some(word) = prefix.iter_mut().rfind(|word| split(word).0 == env_list::VARIABLE) {
            *word = assignment(env_list::VARIABLE.as_ref(), &list);
        } else {
            variables.insert(env_list::VARIABLE, list);
        }
    }

    /// Adds `-x` options, which hold only for the program that they precede.
    fn add_x(&self, program: &mut Program) {
        let missing = self.not_among(&program.values("x"));
        program.options.splice(..0, missing.into_iter().map(|name| vec!["-x".into(), name]));
    }

    /// Puts `env NAME=VALUE...` in front of each program, which no setting of the launcher can conflict with. `passed`
    /// are the entries that the launcher passes itself, and that `env` would override.
    fn through_env(&self, passed: &[&OsStr], line: &mut Line, variables: &Variables) {
        for program in &mut line.programs {
            let Some(first) = program.command.first().filter(|word| split(word).1.is_none()) else { continue };
            // Open MPI also looks in the working directory. A word that names no program may be some option's value.
            let places = [first.clone(), Path::new(".").join(first).into()];
            let Some(found) = places.into_iter().find(|word| launcher::resolve(word).is_some()) else { continue };
            let theirs = [passed, &program.values("x")].concat();
            let given = |name: &str| theirs.iter().rfind(|entry| matches!(split(entry), (own, Some(_)) if own == name));
            let assignments = self.names.iter().filter_map(|&name| match given(name) {
                Some(entry) => Some(self.entry(entry)),
                None => Some(assignment(name.as_ref(), variables.get(name)?)),
            });
            let words: Vec<_> = ["env".into()].into_iter().chain(assignments).chain([found]).collect();
            program.command.splice(..1, words);
        }
    }
}

fn shared_variable(name: &OsStr) -> Option<&'static str> {
    SHARED_VARIABLES.into_iter().find(|&known| name == known)
}

fn entries(list: &OsStr, delimiter: u8) -> Vec<&OsStr> {
    let parts = list.as_bytes().split(|&byte| byte == delimiter);
    parts.filter(|entry| !entry.is_empty()).map(OsStr::from_bytes).collect()
}

/// True if the programs come from an `--app` file, which `-x` on the line would not reach, and no `-x` rules the list
/// out.
fn takes_programs_from_a_file(line: &Line) -> bool {
    let mut files = line.programs[0].values("app").into_iter().filter_map(|file| fs::read_to_string(file).ok());
    !line.has("x") && files.any(|text| !text.split_whitespace().any(|word| word == "-x"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours() -> Forwarder<'static> {
        Forwarder { names: vec!["LD_PRELOAD", "V"], library: Path::new("/ours") }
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
