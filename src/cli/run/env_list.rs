//! Finds Open MPI's `mca_base_env_list`, the variables that it passes to the ranks. It aborts a job that has both this
//! list and `-x`, and the list may come from any of many parameter files, so `ompi_info` is asked.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use super::launcher;
use super::line::{Line, split};
use crate::probe;

pub const NAME: &str = "mca_base_env_list";
pub const VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

pub struct EnvList {
    pub list: OsString,
    pub delimiter: u8,
    pub state: ListState,
}

pub enum ListState {
    Unset,
    /// It is unset, and a parameter file has `-x` entries, which rule a list out.
    RuledOut,
    Set,
    /// The site's override file sets it, and then nothing else can.
    Fixed,
}

/// Returns `None` if the list cannot be found out. `prefix` is what precedes the launcher, such as `env NAME=VALUE`.
pub fn find(prefix: &[OsString], launcher: &OsStr, line: &Line) -> Option<EnvList> {
    // A wrapper script may set the list where `ompi_info` does not see it, as by loading a module.
    if launcher::script(launcher).is_some() {
        return None;
    }
    // The `ompi_info` of the launcher's own installation is preferred to the one on the `PATH`.
    let beside = launcher::resolve(launcher)?.with_file_name("ompi_info");
    let mut command = Command::new(which::which(beside).or_else(|_| which::which("ompi_info")).ok()?);
    command.args(["--parsable", "--internal", "--level", "9", "--param", "mca", "base"]);
    command.envs(prefix.iter().filter_map(|word| Some((split(word).0, split(word).1?))));
    let variable = |name: &OsStr| [OsStr::new("OMPI_MCA_"), name].join(OsStr::new(""));
    command.envs(line.parameters().map(|(name, value)| (variable(name), value)));
    let mut tuned = line.programs.iter().flat_map(|program| program.values("tune"));
    command.envs(tuned.next_back().map(|files| (variable("mca_base_envar_file_prefix".as_ref()), files)));
    // Loading the components takes 0.3 s, and some of them probe the network.
    command.env(variable("mca_base_component_path".as_ref()), "/nonexistent");
    parse(&probe::output(&mut command, launcher::PROBE_LIMIT).ok()?)
}

fn parse(answer: &str) -> Option<EnvList> {
    let field = |name: &str, field: &str| {
        let start = format!("mca:mca:base:param:{name}:{field}:");
        let text = answer.lines().find_map(|line| line.strip_prefix(&start))?;
        // A text with a colon in it is quoted.
        let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Some(unquoted.filter(|_| text.contains(':')).unwrap_or(text))
    };
    let delimiter = field(&format!("{NAME}_delimiter"), "value").and_then(|text| text.bytes().next()).unwrap_or(b';');
    let (list, source) = (field(NAME, "value")?, field(NAME, "source")?);
    let value = |name: &str| field(name, "value").filter(|text| !text.is_empty());
    // An empty list counts if it comes from the environment, but not if it comes from a file.
    let state = match list.is_empty() && source != "environment" {
        true if value(&format!("{NAME}_internal")).is_some() => ListState::RuledOut,
        true => ListState::Unset,
        false if value("mca_base_override_param_file").is_some_and(|file| source.contains(file)) => ListState::Fixed,
        false => ListState::Set,
    };
    Some(EnvList { list: list.into(), delimiter, state })
}
