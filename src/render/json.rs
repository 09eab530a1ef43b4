//! `report --json`: the report's rows, each with the words for its code region or its warnings added. The keys are a
//! promise.

use std::io::{self, Write};

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::place::{CodeRegion, Place};
use ranktrace_analysis::report::{Evidence, Finding, MemoryFault};
use ranktrace_analysis::usage::CounterRow;
use ranktrace_analysis::usage::functions::Excess;
use ranktrace_hang::SCHEMA;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::object::object;
use crate::places::{file_path, function_name, region_name};
use crate::refusal;
use crate::warnings::warning_text;

/// A row with further keys.
#[derive(Serialize)]
struct Extended<'a, T> {
    #[serde(flatten)]
    row: &'a T,
    #[serde(flatten)]
    more: Value,
}

/// A table, and what gives each row its further keys. Rows are worded as they are written, since there may be millions.
struct Rows<'a, T>(Vec<&'a T>, fn(&T) -> Value);

impl<T: Serialize> Serialize for Rows<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|&row| Extended { row, more: self.1(row) }))
    }
}

/// Sorts the rows that are otherwise `alike` by the phases of their regions, and then by the names.
fn by_region<T>(rows: &[T], alike: fn(&T, &T) -> bool, region: fn(&T) -> &CodeRegion) -> Vec<&T> {
    let key = |row: &&T| (region(row).phase(), region_name(region(row)));
    rows.chunk_by(alike).flat_map(|rows| rows.iter().sorted_by_cached_key(key)).collect()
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

fn finding(finding: &Finding) -> Value {
    let mut keys = place(&finding.place, &finding.functions);
    keys["stack"] = json!(finding.culprit.as_ref().map(|culprit| &culprit.path));
    keys["stack_share"] = json!(finding.culprit.as_ref().map(|culprit| culprit.share));
    match &finding.evidence {
        Evidence::Io(found) => {
            let causes = found.spread.iter().map(|it| it.kind.into()).chain(found.habit.map(|it| it.kind.into()));
            keys["causes"] = json!(causes.collect::<Vec<&str>>());
            keys["file"] = json!(file_path(&found.file));
        }
        Evidence::Imbalance(found) | Evidence::SlowHost(found, _) => {
            found.pace.inspect(|pace| keys["instruction_ratio"] = json!(pace.instruction_ratio));
        }
        Evidence::Memory(found) => {
            keys["causes"] = json!([<&str>::from(found)]);
            if let MemoryFault::Growth { bytes_per_second, full_at_seconds, .. } = found {
                (keys["bytes_per_second"], keys["limit_at_seconds"]) =
                    (json!(bytes_per_second), json!(full_at_seconds));
            }
        }
        _ => {}
    }
    keys
}

pub fn json_report(report: &Report, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, &json_document(report))?;
    writeln!(out)
}

pub fn json_document(report: &Report) -> impl Serialize {
    let Report {
        run,
        findings,
        status,
        waiting,
        calls,
        files,
        memory,
        marks,
        messages,
        locks,
        thread_waits,
        openmp,
        usage,
        account,
        history,
        ..
    } = report;
    let warnings = run.warnings.iter().map(warning_text).collect_vec();
    let run = Extended { row: run, more: json!({ "estimated": waiting.efficiency.estimated, "warnings": warnings }) };
    let findings = Rows(findings.iter().collect(), finding);
    let causes = Rows(waiting.causes.iter().collect(), |row| place(&row.place, &row.functions));
    let critical_path = Rows(waiting.critical_path.iter().collect(), |row| region(&row.place.region));
    let counters = Rows(
        by_region(&usage.counters, |a, b| (a.owner, &a.name) == (b.owner, &b.name), |row| &row.region),
        |CounterRow { region, unavailable, .. }| json!({ "region": region_name(region), "unavailable": unavailable.map(refusal::explain) }),
    );
    let kernel = by_region(&usage.kernel, |a, b| (a.owner, a.thread) == (b.owner, b.thread), |row| &row.region);
    let hotspots = by_region(&usage.hotspots, |a, b| (a.owner, a.seconds) == (b.owner, b.seconds), |row| &row.region);
    let (kernel, hotspots) = (Rows(kernel, |row| region(&row.region)), Rows(hotspots, |row| region(&row.region)));
    object! {
        schema: SCHEMA, run, errors: crate::errors::rows(&report.errors), findings, stuck: &status.stuck,
        out_of_memory: &status.out_of_memory, waits: &waiting.waits, causes,
        efficiency: &waiting.efficiency, critical_path, calls, regions: &marks.regions, markers: &marks.markers,
        user_counters: &marks.user_counters, messages,
        one_sided: &messages.one_sided,
        files: Rows(files.iter().collect(), |row| json!({ "file": file_path(&row.file) })),
        memory: &memory.processes,
        page_faults: &memory.faults,
        stack_counts: &usage.stack_counts,
        locks,
        thread_waits,
        openmp: &openmp.regions,
        processes: &usage.processes, counters, kernel, hotspots,
        time: &account.time, stacks: &account.stacks, intervals: &account.intervals,
        periods: &history.periods,
    }
}
