//! File I/O: what is counted, what must not be harmed, and what the report makes of it.

mod counts;
mod findings;
mod hazards;

use std::collections::BTreeMap;

use crate::harness::Trace;

/// The calls and the bytes, by the file's name and the operation.
type Counts = BTreeMap<(String, String), (u64, u64)>;

/// The name of a file that the programs use for their data. An MPI makes files of its own beside one.
fn data_name(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|name| name.starts_with("data") && !name.contains("lock") && !name.ends_with(".sm"))
}

fn add(counts: &mut Counts, path: &str, operation: &str, (count, bytes): (u64, u64)) {
    if let Some(name) = data_name(path) {
        let sum = counts.entry((name.into(), operation.into())).or_default();
        *sum = (sum.0 + count, sum.1 + bytes);
    }
}

/// The rows of `files` with these operations, summed over ranks and call paths.
fn recorded(trace: &Trace, operations: &[&str]) -> Counts {
    let mut counts = Counts::new();
    for row in trace.table("files") {
        let [file, operation] = ["file", "operation"].map(|key| row[key].as_str().unwrap());
        if operations.contains(&operation) {
            add(&mut counts, file, operation, ["count", "bytes"].map(|key| row[key].as_u64().unwrap()).into());
        }
    }
    counts
}
