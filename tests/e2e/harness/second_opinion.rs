//! Has files judged by `clog2/check.py`, a reader that shares no code with ours and holds them to MPE's rules.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use serde_json::Value;

use super::{Scratch, root, skip, venv};

/// A file from outside the project. Without it a check is skipped, but not in CI.
pub fn shared(file: &str) -> Option<PathBuf> {
    let path = root().join(env::var_os("SHARED_DIR").unwrap_or("../shared".into())).join(file);
    if path.exists() {
        return Some(path);
    }
    assert!(env::var_os("CI").is_none(), "{} is missing: set SHARED_DIR", path.display());
    skip(&format!("what needs {}, as that is missing", path.display()));
    None
}

fn checker() -> Option<&'static PathBuf> {
    static CHECKER: OnceLock<Option<PathBuf>> = OnceLock::new();
    CHECKER.get_or_init(|| shared("clog2/check.py")).as_ref()
}

/// One verdict per file, none of them with a fault. Empty if the checker is not there.
#[track_caller]
pub fn check(scratch: &Scratch, files: &[PathBuf]) -> Vec<Value> {
    let Some(checker) = checker() else { return Vec::new() };
    let output = scratch.run(scratch.command(venv("bin/python")).arg("-S").arg(checker).args(files)).success();
    let verdicts: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(verdicts.len(), files.len());
    verdicts
}
