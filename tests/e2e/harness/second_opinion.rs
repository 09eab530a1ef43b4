//! Has files judged by `tests/readers/check_clog2.py`, which shares no code with our reader and knows MPE's rules.

use std::env;
use std::path::PathBuf;

use serde_json::Value;

use super::{Scratch, root, skip, venv};

/// One of MPE's sample files, which are not part of the project. Without it a check is skipped, but not in CI.
pub fn shared(file: &str) -> Option<PathBuf> {
    let path = root().join(env::var_os("SHARED_DIR").unwrap_or("../shared".into())).join(file);
    if path.exists() {
        return Some(path);
    }
    skip(&format!("what needs {}, as that is missing; set SHARED_DIR", path.display()));
    None
}

/// One verdict per file, none of them with a fault.
#[track_caller]
pub fn check_clog2(scratch: &Scratch, files: &[PathBuf]) -> Vec<Value> {
    let checker = root().join("tests/readers/check_clog2.py");
    let output = scratch.run(scratch.command(venv("bin/python")).arg("-S").arg(checker).args(files)).success();
    let verdicts: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(verdicts.len(), files.len());
    verdicts
}
