//! Finds Open MPI's `mca_base_env_list`, the variables that it passes to the ranks. It aborts a job that has both this
//! list and `-x`, and the list may come from any of many parameter files, so `ompi_info` is asked.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use super::launcher;
use super::line::{Line, split};
use crate::probe;

pub const NAME: &str = "mca_base_env_list";
pub const VARIABLE: &str = "OMPI_MCA_mca_base_env_list";
pub const DEFAULT_DELIMITER: u8 = b';';

#[derive(Debug, PartialEq)]
pub enum EnvList {
    /// `files_use_x` if a parameter file has `-x` entries, which rule a list out.
    Unset {
        delimiter: u8,
        files_use_x: bool,
    },
    Set {
        list: OsString,
        delimiter: u8,
    },
    /// The site's override file sets it, and then nothing else can.
    Fixed {
        list: OsString,
        delimiter: u8,
    },
    Unknown,
}

/// `prefix` is what precedes the launcher on the command line, as in `env NAME=VALUE`.
pub fn find(prefix: &[OsString], launcher: &OsStr, line: &Line) -> EnvList {
    // A wrapper script may set the list where `ompi_info` does not see it, as by loading a module.
    if launcher::script(launcher).is_some() {
        return EnvList::Unknown;
    }
    let Some(program) = ompi_info(launcher) else { return EnvList::Unknown };
    let mut command = Command::new(program);
    command.args(["--parsable", "--internal", "--level", "9", "--param", "mca", "base"]);
    command.envs(prefix.iter().filter_map(|word| Some((split(word).0, split(word).1?))));
    let variable = |name: &OsStr| [OsStr::new("OMPI_MCA_"), name].join(OsStr::new(""));
    command.envs(line.parameters().map(|(name, value)| (variable(name), value)));
    let mut tuned = line.programs.iter().flat_map(|program| program.values("tune"));
    command.envs(tuned.next_back().map(|files| (variable("mca_base_envar_file_prefix".as_ref()), files)));
    // Loading the components takes 0.3 s, and some of them probe the network.
    command.env(variable("mca_base_component_path".as_ref()), "/nonexistent");
    probe::output(&mut command, launcher::PROBE_LIMIT).ok().and_then(|text| parse(&text)).unwrap_or(EnvList::Unknown)
}

/// The `ompi_info` of the launcher's own installation, or else the one on the `PATH`.
fn ompi_info(launcher: &OsStr) -> Option<PathBuf> {
    let beside = launcher::resolve(launcher)?.with_file_name("ompi_info");
    which::which(beside).or_else(|_| which::which("ompi_info")).ok()
}

fn parse(answer: &str) -> Option<EnvList> {
    let field = |name: &str, field: &str| {
        let start = format!("mca:mca:base:param:{name}:{field}:");
        let text = answer.lines().find_map(|line| line.strip_prefix(&start))?;
        // A text with a colon in it is quoted.
        let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Some(unquoted.filter(|_| text.contains(':')).unwrap_or(text))
    };
    let delimiter = field(&format!("{NAME}_delimiter"), "value").and_then(|text| text.bytes().next());
    let delimiter = delimiter.unwrap_or(DEFAULT_DELIMITER);
    let (list, source) = (field(NAME, "value")?, field(NAME, "source")?);
    let overriding = field("mca_base_override_param_file", "value").filter(|file| !file.is_empty());
    Some(match () {
        // An empty list counts if it comes from the environment, but not if it comes from a file.
        () if list.is_empty() && source != "environment" => {
            let files_use_x = field(&format!("{NAME}_internal"), "value").is_some_and(|list| !list.is_empty());
            EnvList::Unset { delimiter, files_use_x }
        }
        () if overriding.is_some_and(|file| source.contains(file)) => EnvList::Fixed { list: list.into(), delimiter },
        () => EnvList::Set { list: list.into(), delimiter },
    })
}
