//! `ranktrace lib-path`

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::{console, library};

pub fn main() -> Result<()> {
    let library = library::find()?;
    console::warn_each(library.warning);
    let line = [library.path.as_os_str().as_encoded_bytes(), b"\n"].concat();
    io::stdout().write_all(&line).context("cannot write the path")
}
