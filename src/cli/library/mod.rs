//! Finds a `libtrace.so` whose path `LD_PRELOAD` can hold, and makes one if there is none.

mod cache;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ranktrace_environment::settings;

use crate::console;

const NAME: &str = "libtrace.so";

pub struct Library {
    pub path: PathBuf,
    /// Why other hosts will not find it there, and the remedy.
    pub warning: Option<String>,
}

/// The loader splits `LD_PRELOAD` at these, and has no way to quote them.
pub fn separates(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}

fn is_preloadable(path: &Path) -> bool {
    !path.as_os_str().as_encoded_bytes().iter().any(separates)
}

/// Tells our library from one for network captures that has the same name, since `../lib` may be `/usr/local/lib`.
fn is_ours(bytes: &[u8]) -> bool {
    bytes.windows(settings::PREFIX.len()).any(|window| window == settings::PREFIX.as_bytes())
}

/// Looks beside the binary, where Cargo leaves the library, and in `../lib`, where it is installed. Otherwise it
/// unpacks the embedded copy.
pub fn find() -> Result<Library> {
    let binary = env::current_exe().and_then(|path| path.canonicalize()).context("cannot tell where ranktrace is")?;
    let beside = binary.with_file_name(NAME);
    let installed = binary.ancestors().nth(2).unwrap_or(&binary).join("lib").join(NAME);
    let mut found = [&beside, &installed].into_iter().filter_map(|path| Some((path, fs::read(path).ok()?)));
    let bytes = match found.find(|(_, bytes)| is_ours(bytes)) {
        Some((path, _)) if is_preloadable(path) => return Ok(Library { path: path.clone(), warning: None }),
        Some((_, bytes)) => Cow::Owned(bytes),
        None if ranktrace_embedded::LIBRARY.is_empty() => bail!(
            "ranktrace's library is neither {} nor {}. `cargo build --release` makes the library, which must move with ranktrace; \
             `cargo install` makes a ranktrace that carries it",
            beside.display(),
            installed.display()
        ),
        None => Cow::Borrowed(ranktrace_embedded::LIBRARY),
    };
    cache::store(&bytes)
}

/// `ranktrace lib-path`
pub fn print_path() -> Result<()> {
    let library = find()?;
    console::warn_each(library.warning);
    let line = [library.path.as_os_str().as_encoded_bytes(), b"\n"].concat();
    io::stdout().write_all(&line).context("cannot write the path")
}
