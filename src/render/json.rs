//! `report --json`: the report's rows, each with the words for its code region or its warnings added. The keys are a
//! promise.

use std::io::{self, Write};

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::place::{CodeRegion, Place};
use ranktrace_analysis::usage::functions::Excess;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use crate::places::{function_name, region_name};
use crate::refusal;
use crate::warnings::warning_text;

/// A row with further keys.
#[derive(serde::Serialize)]
struct Extended<'a, T> {
    #[serde(flatten)]
    row: &'a T,
    #[serde(flatten)]
    more: Value,
}

/// A table, and what gives each row its further keys. Rows are worded as they are written, since there may be millions.
struct Rows<'a, T>(&'a [T], fn(&T) -> Value);

impl<T: Serialize> Serialize for Rows<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|row| Extended { row, more: self.1(row) }))
    }
}

fn region(region: &CodeRegion) -> Value {
    json!({ "region": region_name(region) })
}

fn place(place: &Place, functions: &[Excess]) -> Value {
    let functions = functions.iter().map(|part @ Excess { seconds, others_seconds, .. }| {
        json!({ "function": function_name(part), "seconds": seconds, "others_seconds": others_seconds })
    });
    json!({ "region": region_name(&place.region), "functions": functions.collect_vec() })
}

pub fn json_report(report: &Report, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, &JsonReport(report))?;
    writeln!(out)
}

pub struct JsonReport<'a>(pub &'a Report);

impl Serialize for JsonReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let report @ Report { run, findings, waiting, marks, usage, .. } = self.0;
        let warnings = json!({ "warnings": run.warnings.iter().map(warning_text).collect_vec() });
        let counters = Rows(
            &usage.counters,
            |row| json!({ "region": region_name(&row.region), "unavailable": row.unavailable.map(refusal::explain) }),
        );

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("schema", &report.schema)?;
        map.serialize_entry("run", &Extended { row: run, more: warnings })?;
        map.serialize_entry("findings", &Rows(findings, |it| place(&it.place, &it.functions)))?;
        map.serialize_entry("stuck", &report.status.stuck)?;
        map.serialize_entry("waits", &waiting.waits)?;
        map.serialize_entry("causes", &Rows(&waiting.causes, |it| place(&it.place, &it.functions)))?;
        map.serialize_entry("efficiency", &waiting.efficiency)?;
        map.serialize_entry("critical_path", &Rows(&waiting.critical_path, |row| region(&row.place.region)))?;
        map.serialize_entry("calls", &report.calls)?;
        map.serialize_entry("regions", &marks.regions)?;
        map.serialize_entry("markers", &marks.markers)?;
        map.serialize_entry("user_counters", &marks.user_counters)?;
        map.serialize_entry("messages", &report.messages)?;
        map.serialize_entry("locks", &report.locks)?;
        map.serialize_entry("processes", &usage.processes)?;
        map.serialize_entry("counters", &counters)?;
        map.serialize_entry("kernel", &Rows(&usage.kernel, |row| region(&row.region)))?;
        map.serialize_entry("hotspots", &Rows(&usage.hotspots, |row| region(&row.region)))?;
        map.end()
    }
}
