//! Gives `checkpoint::LAYOUT` its value: a checksum of all source that defines a slot or a part of a checkpoint.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = crc32fast::Hasher::new();
    for folder in ["../collector", "../formats", "../model", "../ring"] {
        println!("cargo::rerun-if-changed={folder}");
        add(Path::new(folder), &mut hasher)?;
    }
    // An area that has never been written has the layout 0.
    println!("cargo::rustc-env=LAYOUT={}", hasher.finalize().max(1));
    Ok(())
}

fn add(path: &Path, hasher: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_dir() && !path.ends_with("tests") {
        let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| add(entry, hasher))?;
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        hasher.update(&fs::read(path)?);
    }
    Ok(())
}
