//! The totals of each call path, and what a check makes of each kind of function.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::function::{Argument, Group};
use ranktrace_model::{Function, Paradigm, Role};
use serde::{Deserialize, Deserializer, Serialize};

use crate::metric::Metric;
use crate::value::{Value, count};

/// The calls of one function by one path. Calls and bytes are summed over ranks, and the time is the mean rank's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PathRow {
    #[serde(serialize_with = "Function::serialize_name", deserialize_with = "read_name")]
    pub function: Function,
    /// The functions that led to the call, innermost first.
    pub path: Vec<String>,
    #[serde(deserialize_with = "count")]
    pub count: Value,
    #[serde(default, deserialize_with = "count", skip_serializing_if = "Value::is_zero")]
    pub bytes: Value,
    #[serde(default, skip_serializing_if = "Value::is_zero")]
    pub seconds: Value,
}

/// A baseline stores only a function's name. One that is not listed is a state from MPE's files.
fn read_name<'de, D: Deserializer<'de>>(from: D) -> Result<Function, D::Error> {
    let name = String::deserialize(from)?;
    Ok(Function::define(&name, if name.starts_with("MPI_") { Paradigm::Mpi } else { Paradigm::User }, Role::Other))
}

impl PathRow {
    pub fn empty(function: Function, path: Vec<String>) -> Self {
        Self { function, path, count: Value::default(), bytes: Value::default(), seconds: Value::default() }
    }

    /// `metric` must be a metric of a path.
    pub fn get(&self, metric: Metric) -> Value {
        match metric {
            Metric::Count => self.count,
            Metric::Bytes => self.bytes,
            _ => self.seconds,
        }
    }
}

/// For each function and path in order, its row in each of the `tables`, or an empty row where a table lacks it.
pub(crate) fn aligned(tables: &[&[PathRow]]) -> impl Iterator<Item = Vec<PathRow>> {
    let mut rows = BTreeMap::new();
    for (at, table) in tables.iter().enumerate() {
        for row in *table {
            let empty = || vec![PathRow::empty(row.function, row.path.clone()); tables.len()];
            rows.entry((row.function.name(), &row.path)).or_insert_with(empty)[at] = row.clone();
        }
    }
    rows.into_values()
}

/// A path's row before and after.
pub(crate) type PathChange = (PathRow, PathRow);

pub(crate) fn paired(before: &[PathRow], after: &[PathRow]) -> Vec<PathChange> {
    aligned(&[before, after]).flatten().tuples().collect()
}

/// Whether the number of calls follows from how long something else took. It then says nothing about the program, even
/// if a few runs happen to agree.
pub(crate) fn depends_on_timing(function: Function) -> bool {
    match function.role() {
        Role::Lock | Role::Condition | Role::Poll => true,
        Role::Join => function.spec().has_deadline,
        // `MPI_Waitsome` completes however many requests happen to be ready.
        _ => function.spec().has(Argument::Indices),
    }
}

/// False for the functions that baselines do not hold. Release 0.1.0 did not record them, and its baselines must not
/// take them for new calls.
pub(crate) fn is_compared(function: Function) -> bool {
    let is_c11 = ["thrd_", "mtx_", "cnd_"].iter().any(|start| function.name().starts_with(start));
    !function.may_be_summed() && function != Function::python_gil && !is_c11
}

/// True for MPI's functions other than those that start and end it.
pub(crate) fn is_mpi_work(function: Function) -> bool {
    function.is_mpi() && function.role() != Role::Setup
}

pub(crate) fn is_lock(function: Function) -> bool {
    function.role() == Role::Lock
}

/// Whether the bytes of the function's calls are those of messages that they sent.
pub(crate) fn sends(function: Function) -> bool {
    matches!(function.spec().group, Group::Point | Group::Request)
}
