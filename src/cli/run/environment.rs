//! The variables that make a command trace itself.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use ranktrace_schema::settings::{self, CountersAt};

use super::Arguments;

pub type Variables = BTreeMap<&'static str, OsString>;

const PRELOAD: &str = "LD_PRELOAD";
const ASAN: &str = "ASAN_OPTIONS";

/// Includes the settings that are only inherited, because ranks on other hosts need those too.
pub fn variables(arguments: &Arguments, library: &Path, directory: &Path) -> Result<Variables> {
    let ours = library.as_os_str().as_encoded_bytes();
    if ours.iter().any(separates) {
        bail!(
            "{}: LD_PRELOAD cannot hold a path with a space or a colon; move ranktrace and its library elsewhere",
            library.display()
        );
    }
    let inherited = settings::ALL.into_iter().filter(|&name| name != settings::MPIRUN);
    let mut variables: Variables = inherited.filter_map(|name| Some((name, env::var_os(name)?))).collect();
    variables.insert(settings::DIR, directory.into());
    variables.extend(arguments.max_size.map(|size| (settings::MAX_SIZE, size.0.to_string().into())));
    variables.extend(arguments.ranks.as_ref().map(|ranks| (settings::RANKS, ranks.to_string().into())));
    variables.extend(arguments.exclude.as_ref().map(|functions| (settings::EXCLUDE, functions.to_string().into())));
    variables.extend(arguments.counters.as_ref().map(|list| (settings::COUNTERS, list.into())));
    variables.extend(arguments.counters_at.map(|at| match at {
        CountersAt::Flush => (settings::COUNTERS_AT, "flush".into()),
        CountersAt::Calls => (settings::COUNTERS_AT, "calls".into()),
    }));
    variables.extend(arguments.clock.map(|clock| (settings::CLOCK, clock.name().into())));

    // Ours goes last: sanitizers and allocators insist on being first.
    let preload = env::var_os(PRELOAD).unwrap_or_default();
    let present = preload.as_encoded_bytes().split(separates).any(|entry| entry == ours);
    variables.insert(PRELOAD, if present { preload } else { joined(preload, ":", library.into()) });
    // AddressSanitizer otherwise refuses to start behind any preloaded library. Later options win, so the user's do.
    variables.insert(ASAN, joined("verify_asan_link_order=0".into(), ":", env::var_os(ASAN).unwrap_or_default()));
    Ok(variables)
}

fn separates(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}

/// Leaves out the separator if either side is empty.
pub fn joined(mut first: OsString, separator: &str, second: OsString) -> OsString {
    if !first.is_empty() && !second.is_empty() {
        first.push(separator);
    }
    first.push(second);
    first
}
