//! Builds `preload` in a target directory of its own, since the running Cargo holds the lock on its one.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo did not set OUT_DIR")?);
    let library = if cfg!(feature = "built-beside") || env::var("PROFILE")? != "release" {
        println!("cargo::rerun-if-changed=build.rs");
        fs::write(out.join("nothing"), [])?;
        out.join("nothing")
    } else {
        build_library(&out)?
    };
    println!("cargo::rustc-env=EMBEDDED_LIBRARY={}", library.display());
    Ok(())
}

fn build_library(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for input in ["Cargo.toml", "Cargo.lock", "preload", "src"] {
        println!("cargo::rerun-if-changed=../../{input}");
    }
    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("Cargo did not set CARGO")?);
    cargo.args(["build", "--release", "--locked", "--package", "ranktrace-preload", "--target", &target]);
    // A build directory in the user's configuration would be the locked one again.
    cargo.env("CARGO_TARGET_DIR", out).env("CARGO_BUILD_BUILD_DIR", out);
    if !cargo.status()?.success() {
        return Err("libtrace.so did not build".into());
    }
    Ok(out.join(target).join("release/libtrace.so"))
}
