//! The Parquet tables, and the SQL of `docs/export.md`.

use std::{env, fs, thread};

use serde_json::{Value, json};

use super::{DIR, export, read, report, rows, sums};
use crate::harness::{Job, Mpi, Scratch, Trace, compile, program_source, shared};
use crate::regions;

const PAGE: &str = include_str!("../../../docs/export.md");

/// The statements of the page's block that starts with this comment.
fn documented(name: &str) -> Vec<&'static str> {
    let (_, block) = PAGE.split_once(&format!("```sql\n-- {name}\n")).unwrap_or_else(|| panic!("no SQL for {name}"));
    block.split_once(";\n```").unwrap().0.split(";\n").collect()
}

/// On DuckDB.
pub fn query(scratch: &Scratch, statements: &[&str]) -> Value {
    read(scratch, "sql.py", &[&["duckdb"], statements].concat())
}

/// On the engine that `SQL_ENGINE` names, after the page's views of the directory `tables`.
fn answers<const N: usize>(scratch: &Scratch, queries: [&str; N]) -> [Value; N] {
    let engine = env::var("SQL_ENGINE").unwrap_or("duckdb".into());
    let results = read(scratch, "sql.py", &[&[&*engine], &documented(&engine)[..], &queries].concat());
    rows(&results).last_chunk().unwrap().clone()
}

/// The page's three queries on `tables`. Returns how many rows of waits were equal.
#[track_caller]
fn assert_same_figures(scratch: &Scratch, report: &Value) -> usize {
    let [profile, matrix, waits] = ["profile", "matrix", "waits"].map(|name| documented(name)[0]);
    let matched = "SELECT count(*) AS count FROM messages AS s JOIN messages AS r \
                   USING (communicator, sender, receiver, tag, number) WHERE s.side = 'send' AND r.side = 'receive'";
    // MPE's other states, such as MPI_Comm_rank, are rows of its report too.
    let states = "SELECT rank, name AS function, NULL AS site, count(*) AS count, 0 AS bytes, \
                  sum(end_ns - start_ns) / 1e9 AS seconds FROM regions WHERE pid IS NULL GROUP BY rank, name";
    // Failed polls lie within their run. Its ends are rounded apart from their time.
    let outside = "SELECT count(*) AS count FROM calls WHERE duration_ns > 1.01 * (end_ns - start_ns) + 1000";
    let [totals, calls, states, matrix, waits, matched, outside] = answers(
        scratch,
        [profile, &profile.replace("FROM totals", "FROM calls"), states, matrix, waits, matched, outside],
    );
    assert_eq!(outside[0]["count"], 0);
    let calls = json!([rows(&calls), rows(&states)].concat());

    let by_site = |table: &Value| sums(rows(table), &["rank", "function", "site"], &["count", "seconds", "bytes"]);
    assert_eq!(by_site(&totals), by_site(&report["calls"]));
    if report["run"]["timeline_share"] == 1.0 {
        // The totals are on each rank's own clock, which may drift by 500 ppm against the run's.
        let has_drift = report["run"]["clock_error_seconds"].as_f64() > Some(0.0);
        let (ours, theirs) = (by_site(&calls), by_site(&report["calls"]));
        assert!(ours.keys().eq(theirs.keys()), "{ours:?} and {theirs:?}");
        for ((key, ours), theirs) in ours.iter().zip(theirs.values()) {
            let slack = if has_drift { theirs[1] / 2000 + theirs[0] + 1 } else { 0 };
            assert_eq!([ours[0], ours[2]], [theirs[0], theirs[2]], "{key}");
            assert!((ours[1] - theirs[1]).abs() <= slack, "{key}: {ours:?} and {theirs:?}");
        }
        assert_eq!(
            sums(rows(&matrix), &["sender", "receiver"], &["count", "bytes"]),
            sums(rows(&report["messages"]["pairs"]), &["from", "to"], &["count", "bytes"])
        );
    }
    assert_eq!(matched[0]["count"], report["messages"]["matched"]);

    let by_partner = |table, are_polls| {
        let is_poll = |name: &str| ["MPI_Test", "probe", "get_status"].iter().any(|part| name.contains(part));
        // These may have a late receiver too, but the query is on point-to-point messages.
        let is_collective =
            |name: &str| ["bcast", "scatter", "reduce", "gather"].iter().any(|part| name.to_lowercase().contains(part));
        let is_chosen = |row: &&Value| {
            let function = row["function"].as_str().unwrap();
            (is_poll(function) && function != "MPI_Mprobe") == are_polls
                && !is_collective(function)
                && (row["kind"] == "late_sender" || row["kind"] == "late_receiver")
        };
        let keys = ["kind", "rank", "function", "site", "caused_by"];
        sums(rows(table).iter().filter(is_chosen), &keys, &["count", "seconds"])
    };
    let (blocking, polled) = (by_partner(&waits, false), by_partner(&waits, true));
    assert_eq!(blocking, by_partner(&report["waits"], false));
    // The report leaves out work between polls, and a thread that loses its core there looks as if it worked.
    for (key, amounts) in by_partner(&report["waits"], true) {
        assert!(polled[&key].iter().zip(&amounts).all(|(ours, theirs)| ours >= theirs), "{key}: {polled:?}");
    }
    blocking.len()
}

/// Returns how many rows of waits were equal.
#[track_caller]
pub fn assert_sql_gives_the_reports_figures(scratch: &Scratch, trace: &str) -> usize {
    export(scratch, trace, "parquet", "tables", &[]).success();
    let compared = assert_same_figures(scratch, &report(scratch, trace, &[]));
    fs::remove_dir_all(scratch.path("tables")).unwrap();
    compared
}

fn traced(job: Job) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&mut job.preloaded(&scratch)).success();
    scratch
}

#[test]
fn sql_gives_the_reports_figures_for_lammps() {
    let input = program_source("lopsided.lammps");
    let scratch = traced(Job::launched(Mpi::OpenMpi, 4, "lmp").arg("-in").arg(input).env("OMP_NUM_THREADS", "1"));
    assert!(assert_sql_gives_the_reports_figures(&scratch, DIR) >= 10);
}

#[test]
fn sql_gives_the_reports_figures_for_planted_waits_and_their_merged_file() {
    let scratch = Job::mpi(Mpi::OpenMpi, 2, "waits.c").trace_only().scratch;
    assert_eq!(
        [DIR, "merged.clog2"].map(|trace| assert_sql_gives_the_reports_figures(&scratch, trace) >= 3),
        [true; 2]
    );
}

#[test]
fn sql_pairs_messages_as_the_report_does_however_they_are_sent_and_received() {
    let scenarios = [
        ("point_to_point.c", &["send_modes", "wildcards", "matched_probes"][..]),
        ("requests.c", &["cancelled", "freed_send", "persistent", "thousands"]),
        ("thread_multiple.c", &[""]),
        ("waits.c", &["paused"]),
    ];
    for (source, scenario) in scenarios.iter().flat_map(|(source, all)| all.iter().map(move |one| (source, one))) {
        println!("{source} {scenario}");
        assert_sql_gives_the_reports_figures(&traced(Job::mpi(Mpi::Mpich, 2, source).arg(scenario)), DIR);
    }
}

#[test]
fn sql_gives_the_reports_figures_with_no_messages_and_with_no_timeline() {
    assert_sql_gives_the_reports_figures(&traced(Job::threads("threads.c").arg("forks")), DIR);
    let scratch = traced(Job::mpi(Mpi::Mpich, 2, "ring.c").env("RANKTRACE_MAX_SIZE", "0"));
    assert_sql_gives_the_reports_figures(&scratch, DIR);
    let stderr = export(&scratch, DIR, "parquet", "tables", &[]).success().stderr;
    assert!(stderr.contains("The timeline lacks part of what ranks 0-1 did"), "{stderr}");
}

#[test]
fn sql_gives_the_reports_figures_for_mpes_files() {
    let Some(samples) = shared("clog2/samples") else { return };
    for name in ["pingpong.clog2", "ring.clog2", "comms.clog2"] {
        assert_sql_gives_the_reports_figures(&Scratch::new(), samples.join(name).to_str().unwrap());
    }
}

#[test]
fn tasks_that_export_their_own_ranks_side_by_side_give_the_same_tables() {
    let scratch = &traced(Job::mpi(Mpi::OpenMpi, 3, "ring.c").arg("200"));
    thread::scope(|tasks| {
        for ranks in ["0,2", "1"] {
            tasks.spawn(move || export(scratch, DIR, "parquet", "tables", &["--ranks", ranks]).success());
        }
    });
    assert!(assert_same_figures(scratch, &report(scratch, DIR, &[])) > 0);

    export(scratch, DIR, "parquet", "whole", &[]).success();
    let tables = ["calls", "messages", "totals", "counters", "marks", "processes"];
    let differences = tables.map(|table| {
        let [a, b] = ["tables", "whole"].map(|root| format!("FROM '{root}/{table}/*/*.parquet'"));
        format!("({a} EXCEPT ALL {b}) UNION ALL ({b} EXCEPT ALL {a})")
    });
    assert_eq!(query(scratch, &differences.each_ref().map(String::as_str)), json!(tables.map(|_| json!([]))));
}

#[test]
fn a_task_needs_only_its_own_ranks_file() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "ring.c").trace_only();
    for file in &trace.files {
        export(&trace.scratch, file.to_str().unwrap(), "parquet", "tables", &["--clocks", "wall"]).success();
    }
    let pairs = "SELECT DISTINCT count(*) AS ends, count(DISTINCT rank) AS ranks, count(DISTINCT bytes) AS sizes \
                 FROM messages GROUP BY communicator, sender, receiver, tag, number";
    let [pairs, ends] = answers(&trace.scratch, [pairs, "SELECT count(*) AS count FROM messages"]);
    assert_eq!((pairs, ends), (json!([{"ends": 2, "ranks": 2, "sizes": 1}]), json!([{"count": 60}])));
}

#[test]
fn a_range_of_time_cuts_the_calls_as_it_cuts_the_report() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "waits.c").trace_only();
    let end = trace.report["run"]["seconds"].as_f64().unwrap();
    let [from, to] = [0.3, 0.8].map(|share| format!("{:.6}", share * end));
    let range = ["--from", &from, "--to", &to];
    let stderr = export(&trace.scratch, DIR, "parquet", "tables", &range).success().stderr;
    assert!(stderr.contains("left out, as asked: all before"), "{stderr}");
    let [calls] = answers(&trace.scratch, [&documented("profile")[0].replace("FROM totals", "FROM calls")]);
    let by_site = |table: &Value| sums(rows(table), &["rank", "function", "site"], &["count", "seconds", "bytes"]);
    assert_eq!(by_site(&calls), by_site(&report(&trace.scratch, DIR, &range)["calls"]));
    assert!(!rows(&calls).is_empty() && by_site(&calls) != by_site(&trace.report["calls"]));
}

#[test]
fn the_tables_have_the_documented_columns_and_the_reports_counters_and_paths() {
    let trace = Job::threads("contention.c").arg("0").trace_only();
    export(&trace.scratch, DIR, "parquet", "tables", &[]).success();
    let mut tables: Vec<_> = fs::read_dir(trace.scratch.path("tables")).unwrap().flatten().collect();
    tables.sort_by_key(|table| table.file_name());
    let tables: Vec<_> = tables.iter().map(|table| table.file_name().into_string().unwrap()).collect();
    assert_eq!(
        tables,
        ["calls", "counters", "file_calls", "files", "marks", "messages", "processes", "regions", "totals"]
    );
    let mut queries: Vec<_> = tables.iter().map(|table| format!("DESCRIBE 'tables/{table}/*/*.parquet'")).collect();
    queries.extend(["counters", "totals", "calls"].map(|table| format!("FROM 'tables/{table}/*/*.parquet'")));
    let results = query(&trace.scratch, &Vec::from_iter(queries.iter().map(String::as_str)));
    for (table, columns) in tables.iter().zip(rows(&results)) {
        let names = rows(columns).iter().map(|column| column["column_name"].as_str().unwrap());
        let names: Vec<_> = names.filter(|&name| name != "rank").map(|name| format!("`{name}`")).collect();
        let line = PAGE.lines().find(|line| line.starts_with(&format!("| `{table}` |"))).unwrap();
        assert!(line.ends_with(&format!("| {} |", names.join(", "))), "{table} has {names:?}");
    }

    let [counters, totals, calls] = rows(&results).last_chunk().unwrap();
    let counted =
        |table| sums(rows(table).iter().filter(|row| !row["value"].is_null()), &["region", "name"], &["value"]);
    assert_eq!(counted(counters), counted(&trace.report["counters"]));
    let by_path = |table| sums(rows(table), &["function", "path"], &["count", "bytes"]);
    assert_eq!(by_path(totals), by_path(&trace.report["calls"]));
    let by_id = |table| sums(rows(table), &["function", "path_id"], &["count", "duration_ns"]);
    assert_eq!(by_id(calls), by_id(totals));
    let held =
        |table| sums(rows(table).iter().filter(|row| !row["holder_site"].is_null()), &["holder_site"], &["count"]);
    assert_eq!((held(calls), held(calls).len()), (held(&trace.report["locks"]), 5));
}

#[track_caller]
fn assert_marks_are_the_reports(trace: &Trace) {
    export(&trace.scratch, DIR, "parquet", "tables", &[]).success();
    let [regions, markers, counters] = answers(
        &trace.scratch,
        [
            "SELECT rank, name, 1 AS count, (end_ns - start_ns) / 1e9 AS seconds FROM regions",
            "SELECT rank, name, 1 AS count FROM marks WHERE kind = 'marker'",
            "SELECT rank, name, count(*) AS count, min(value) AS min FROM marks WHERE kind = 'counter' GROUP BY rank, name",
        ],
    );
    let same = |ours: &Value, table: &str, keys: &[&str], amounts: &[&str]| {
        assert_eq!(sums(rows(ours), keys, amounts), sums(trace.table(table), keys, amounts), "{table}");
    };
    same(&regions, "regions", &["rank", "name"], &["count", "seconds"]);
    same(&markers, "markers", &["rank", "name"], &["count"]);
    same(&counters, "user_counters", &["rank", "name", "min"], &["count"]);
    assert!(!rows(&regions).is_empty());
}

#[test]
fn a_programs_regions_markers_and_counters_are_rows_whatever_their_names() {
    assert_marks_are_the_reports(&regions::phases(Mpi::Mpich, 2).trace_only());
    for scenario in ["tidy", "odd_names", "unbalanced"] {
        assert_marks_are_the_reports(&regions::scenario(scenario).trace_only());
    }
}

/// Of an export of these ranks alone.
pub fn region_names(trace: &Trace, ranks: &str) -> Vec<Value> {
    export(&trace.scratch, DIR, "parquet", "tables", &["--ranks", ranks]).success();
    let [names] = answers(&trace.scratch, ["SELECT DISTINCT name FROM regions ORDER BY name"]);
    rows(&names).iter().map(|row| row["name"].clone()).collect()
}

#[test]
fn files_are_rows_and_so_are_the_slow_calls_on_them() {
    let job = Job::mpi(Mpi::Mpich, 2, "slow_files.c").arg("shared").env("SLOW", "pwrite");
    let trace = job.preload_after(compile(None, "slow_disk.c", &["-shared", "-fPIC"])).trace_only();
    export(&trace.scratch, DIR, "parquet", "tables", &[]).success();
    let results = query(&trace.scratch, &["FROM 'tables/files/*/*.parquet'", "FROM 'tables/file_calls/*/*.parquet'"]);
    let by_file = |table| sums(rows(table), &["rank", "file", "operation"], &["count", "bytes"]);
    assert_eq!(by_file(&results[0]), by_file(&trace.report["files"]));
    let is_write = |row: &&Value| row["function"] == "pwrite" && row["bytes"] == 65_536;
    let writes = rows(&results[1]).iter().filter(is_write);
    assert_eq!(writes.filter(|row| row["file"].as_str().unwrap().ends_with("/out.0")).count(), 160);
}
