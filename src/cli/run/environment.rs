//! The variables that make a command trace itself.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;

use ranktrace_environment::settings;

use super::Arguments;
use crate::library::separates;

pub type Variables = BTreeMap<&'static str, OsString>;

const PRELOAD: &str = "LD_PRELOAD";
/// The variables in which a value of the user's must be kept beside ours.
pub const SHARED_VARIABLES: [&str; 2] = [PRELOAD, "ASAN_OPTIONS"];

/// Includes the settings that are only inherited, because ranks on other hosts need those too.
pub fn variables(arguments: &Arguments, library: &Path, directory: &Path) -> Variables {
    let inherited = settings::ALL.into_iter().filter(|&name| name != settings::MPIRUN);
    let mut variables: Variables = inherited.filter_map(|name| Some((name, env::var_os(name)?))).collect();
    variables.insert(settings::DIR, directory.into());
    let sizes = [(settings::MAX_SIZE, arguments.max_size), (settings::PLAIN_SIZE, arguments.plain_size)];
    variables.extend(sizes.into_iter().filter_map(|(name, size)| Some((name, size?.0.to_string().into()))));
    let times = [(settings::WINDOW, arguments.window), (settings::FROM, arguments.from), (settings::TO, arguments.to)];
    variables.extend(times.into_iter().filter_map(|(name, time)| Some((name, time?.to_string().into()))));
    variables.extend(arguments.ranks.as_ref().map(|ranks| (settings::RANKS, ranks.to_string().into())));
    variables.extend(arguments.exclude.as_ref().map(|functions| (settings::EXCLUDE, functions.to_string().into())));
    variables.extend(arguments.probes.as_ref().map(|probes| (settings::PROBES, probes.to_string().into())));
    variables.extend(arguments.counters.as_ref().map(|list| (settings::COUNTERS, list.into())));
    variables.extend(arguments.counters_at.map(|at| (settings::COUNTERS_AT, at.to_string().into())));
    variables.extend(arguments.clock.map(|clock| (settings::CLOCK, clock.to_string().into())));
    let shared = |name| (name, with_ours(name, env::var_os(name).unwrap_or_default(), library));
    variables.extend(SHARED_VARIABLES.map(shared));
    variables
}

/// The user's value for one of [`SHARED_VARIABLES`], with what we need added to it.
pub fn with_ours(name: &str, theirs: OsString, library: &Path) -> OsString {
    // AddressSanitizer otherwise refuses to start behind any preloaded library.
    let ours = if name == PRELOAD { library.as_os_str() } else { "verify_asan_link_order=0".as_ref() };
    if theirs.as_encoded_bytes().split(separates).any(|entry| entry == ours.as_encoded_bytes()) {
        return theirs;
    }
    // Sanitizers and allocators insist on being preloaded first. Among options, the later ones win.
    let both = if name == PRELOAD { [&*theirs, ours] } else { [ours, &*theirs] };
    if theirs.is_empty() { ours.into() } else { both.join(":".as_ref()) }
}
