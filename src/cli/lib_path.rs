//! `ranktrace lib-path`

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

const LIBRARY: &str = "libtrace.so";

pub fn main() -> Result<()> {
    let line = [find()?.as_os_str().as_encoded_bytes(), b"\n"].concat();
    io::stdout().write_all(&line).context("cannot write the path")
}

/// Beside the binary, as Cargo leaves it, or in `../lib`, as it is installed.
pub fn find() -> Result<PathBuf> {
    let binary = env::current_exe().and_then(|path| path.canonicalize()).context("cannot tell where ranktrace is")?;
    let beside = binary.with_file_name(LIBRARY);
    let installed = binary.ancestors().nth(2).unwrap_or(&binary).join("lib").join(LIBRARY);
    [&beside, &installed].into_iter().find(|path| path.is_file()).cloned().with_context(|| {
        format!(
            "found neither {} nor {}; `cargo build --release` makes the library, and it must move with ranktrace",
            beside.display(),
            installed.display()
        )
    })
}
