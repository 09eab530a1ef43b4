//! Whether the library loads here, and whether what `LD_PRELOAD` names already is here at all.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use object::{Object, ObjectSection};

use super::{Outcome, Row};
use crate::library::{self, Library};
use crate::probe;

pub fn rows() -> Vec<Row> {
    let own = match library::find() {
        Ok(Library { warning: Some(warning), .. }) => Err(format!("{warning}.")),
        Ok(Library { path, .. }) => loads(&path),
        Err(error) => Err(format!("{error:#}.")),
    };
    let preload = env::var("LD_PRELOAD").unwrap_or_default();
    // An entry without a slash is for the loader to look up.
    let paths = preload.split(|c| u8::try_from(c).is_ok_and(|byte| library::separates(&byte)));
    let missing = paths.filter(|entry| entry.contains('/') && !entry.contains('$') && !Path::new(entry).exists());
    let remedy = "Programs run without it. In a container, bind its directory at the same path; on a cluster, \
                  install on a file system that the nodes share.";
    let missing = missing.map(|path| ("LD_PRELOAD", Err(format!("{path} does not exist here. {remedy}"))));
    [("library", own)].into_iter().chain(missing).collect()
}

fn loads(path: &Path) -> Outcome {
    // The loader only warns of a library that it cannot preload. In ranktrace itself, the library records nothing.
    let mut command = Command::new(env::current_exe().unwrap_or_default());
    let loaded = probe::output(command.arg("--version").env("LD_PRELOAD", path), probe::LIMIT);
    let complaint = match &loaded {
        Ok(text) => text.lines().find(|line| line.contains("LD_PRELOAD")),
        Err(how) => Some(&**how),
    };
    let shown = path.display();
    let floor = glibc_needed(path).map(|version| format!("glibc {version} or later"));
    match (complaint, floor) {
        (None, None) => Ok(format!("{shown} loads")),
        (None, Some(floor)) => Ok(format!("{shown} loads. Hosts and containers need {floor}")),
        (Some(complaint), Some(floor)) if complaint.contains("GLIBC_") => Err(format!(
            "{shown} needs {floor}, and this system's is older. Build it on this system, or use the tarball of \
                 scripts/package."
        )),
        (Some(complaint), _) => Err(format!("{shown} does not load: {complaint} Build it again, on this system.")),
    }
}

/// The newest version of glibc's symbols that the file asks for.
fn glibc_needed(path: &Path) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let names = file.section_by_name(".dynstr")?.data().ok()?.split(|&byte| byte == 0);
    let versions = names.filter_map(|name| str::from_utf8(name).ok()?.strip_prefix("GLIBC_2."));
    let newest = versions.filter_map(|version| version.split('.').next()?.parse::<u32>().ok()).max()?;
    Some(format!("2.{newest}"))
}
