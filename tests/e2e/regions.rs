//! A program names its own phases, from any language, and nothing that it does wrong there harms it or its trace.

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Trace, compile, include, program_source, root, venv};

pub fn scenario(name: &str) -> Job {
    Job::plain(compile(None, "regions.c", &[&include()])).arg(name)
}

pub fn phases(mpi: Mpi, steps: u32) -> Job {
    Job::launched(mpi, 2, compile(Some(mpi), "phases.c", &[&include()])).arg(steps.to_string())
}

fn text(trace: &Trace) -> String {
    let report = trace.scratch.ranktrace(&["report", "ranktrace.out"]).success().stdout;
    assert!(report.lines().all(|line| line.chars().count() <= 100), "{report}");
    report.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn row<'a>(trace: &'a Trace, table: &str, name: &str, rank: u32) -> &'a Value {
    trace.table(table).iter().find(|row| row["name"] == name && row["rank"] == rank).unwrap()
}

/// Both the program's standard error and the report must say so.
#[track_caller]
fn assert_warns(trace: &Trace, words: &str) {
    assert_eq!(trace.output.stderr.lines().count(), 1, "{}", trace.output.stderr);
    assert!(trace.output.stderr.contains(words), "{}", trace.output.stderr);
    assert!(text(trace).contains(words), "{}", text(trace));
}

#[test]
fn a_program_links_to_nothing_however_it_is_built() {
    let builds: [&[&str]; 4] =
        [&[], &["-O2", "-fno-pie", "-no-pie"], &["-std=c99", "-fuse-ld=gold", "-no-pie"], &["-O2", "-flto"]];
    for flags in builds {
        let trace = Job::plain(compile(None, "regions.c", &[&[&*include()], flags].concat())).arg("tidy").trace();
        let regions = ["recurse 1", "recurse/recurse 1", "step 3", "step/part 0 2", "step/part 1 1", "worker 1"];
        assert_eq!(trace.tally("regions", 0), regions, "{flags:?}");
        assert_eq!(trace.tally("markers", 0), ["stepped 3"]);
        let figures = ["count", "min", "max", "sum", "last"].map(|key| &trace.table("user_counters")[0][key]);
        assert_eq!(json!(figures), json!([4, 0.25, 1.0, 1.75, 0.25]));
        assert_eq!(trace.marks(0)[..6], ["+step", "+part 0", "!residual: 1", "-part 0", "!stepped", "-step"]);
    }
}

#[test]
fn a_static_program_and_a_disabled_header_run_untraced() {
    for flag in ["-static", "-DRANKTRACE_DISABLE"] {
        let (scratch, job) = (Scratch::new(), Job::plain(compile(None, "regions.c", &[&include(), flag])).arg("many"));
        assert_eq!(scratch.run(&mut job.preloaded(&scratch)).success().stdout, "many done\n");
        assert!(!scratch.path("ranktrace.out").exists());
    }
}

#[test]
fn the_headers_suit_strict_compilers() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("uses.h"), "#include <ranktrace.h>\n#include <mpe.h>\n#include <unistd.h>\n").unwrap();
    for [language, standard] in [["c", "c89"], ["c", "c17"], ["c++", "c++98"], ["c++", "c++20"]] {
        let mut compiler = scratch.command("cc");
        compiler.args(["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-DCLOG_NOMPI", &include()]);
        scratch.run(compiler.args([&format!("-std={standard}"), "-x", language, "uses.h"])).success();
    }
    let mut compiler = scratch.command("gfortran");
    compiler.args(["-fsyntax-only", "-std=f2008", "-Wall", "-Wextra", "-Werror"]);
    scratch.run(compiler.arg(root().join("preload/include/ranktrace.f90"))).success();
}

#[test]
fn an_exception_ends_a_cpp_region() {
    let scratch = Scratch::new();
    let mut compiler = scratch.command("c++");
    scratch.run(compiler.args([&include(), "-pthread", "-x", "c++"]).arg(program_source("regions.c"))).success();
    assert!(
        Job::plain(scratch.path("a.out")).arg("tidy").trace().marks(0).ends_with(&["+scope".into(), "-scope".into()])
    );
}

#[test]
fn fortran_and_python_make_the_same_marks() {
    let python = Job::plain(venv("bin/python")).arg("-B").arg(program_source("regions.py"));
    let fortran = Job::plain(compile(None, "regions.F90", &[&include(), "-O2", "-fno-pie", "-no-pie"]));
    for job in [python.env("PYTHONPATH", root().join("preload/include")), fortran] {
        let trace = job.trace();
        assert_eq!(trace.tally("regions", 0), ["step 3", "step/solve 3"]);
        let second = ["+step", "+solve", "!residual: 0.5", "-solve", "!cells: 20", "!stepped", "-step"];
        assert_eq!(trace.marks(0)[7..14], second);
    }
}

#[test]
fn names_of_every_length_arrive_whole() {
    let name = |length| (1..=length).map(|at: u8| char::from(b'a' + at % 26)).collect::<String>();
    let expected = (1..=128).flat_map(|length| [format!("!{}: {length}", name(length)), format!("!{}", name(length))]);
    assert_eq!(scenario("lengths").trace().marks(0), Vec::from_iter(expected));
}

#[test]
fn unbalanced_regions_give_a_warning_and_a_readable_trace() {
    let trace = scenario("unbalanced").trace_only();
    assert_warns(&trace, "regions that were never ended (3, first \"left by its thread\")");
    assert_warns(&trace, "not open on their thread, ignored (3, first \"never begun\")");
    assert_eq!(trace.tally("regions", 0), ["left by its thread 1", "open at exit 1", "outer 1", "outer/left early 1"]);
    assert_eq!(Vec::from_iter(trace.table("regions").iter().map(|row| &row["unfinished"])), [1, 1, 0, 1]);
    let last = ["+left early", "-left early: never ended", "-outer", "+open at exit", "-open at exit: never ended"];
    assert_eq!(trace.marks(0)[3..], last);
}

#[test]
fn a_long_name_is_cut_with_a_warning_and_any_name_stays_text() {
    let trace = scenario("odd_names").trace_only();
    assert_warns(&trace, "names cut to 128 bytes (2, first \"xxxx");
    let names = ["\x1b[2J<b>\"%s%n\n", "(unnamed)", &"x".repeat(127), "\u{fffd}\u{fffd}"];
    assert_eq!(trace.tally("regions", 0), names.map(|name| format!("{name} 1")));
    let printed = trace.scratch.ranktrace(&["print", "merged.clog2"]).success().stdout;
    assert!(!text(&trace).contains('\x1b') && !printed.contains('\x1b'));
}

#[test]
fn regions_past_the_limits_are_counted_and_the_others_go_on() {
    let trace = scenario("beyond_limits").trace_only();
    assert_warns(&trace, "regions more than 64 deep, left out (4936, first \"recurse\")");
    assert_warns(&trace, "first 4096 names (968, first \"name 4032\")");
    assert_eq!((trace.table("regions").len(), &row(&trace, "regions", "recurse", 0)["count"]), (4096, &json!(2)));
    assert!(trace.table("regions").iter().all(|row| row["unfinished"] == 0));
}

#[test]
fn totals_stay_exact_past_the_size_limit_and_with_the_smallest_rings() {
    for (setting, value) in [("RANKTRACE_MAX_SIZE", "0"), ("RANKTRACE_MAX_SIZE", "100K"), ("RANKTRACE_MEMORY", "tiny")]
    {
        let trace = scenario("many").env(setting, value).trace();
        assert_eq!(trace.tally("regions", 0), ["a region whose name takes several slots 20000"], "{value}");
        assert_eq!(trace.table("user_counters")[0]["sum"], 19_999.0 * 10_000.0, "{value}");
    }
}

#[test]
fn a_killed_process_keeps_its_regions_to_the_last() {
    let scratch = Scratch::new();
    let output = scratch.run(&mut scenario("killed").preloaded(&scratch));
    let trace = Trace::read(scratch, "ranktrace.out", output);
    assert_eq!(trace.tally("regions", 0), ["outer 1", "outer/last 1", "outer/recurse 2"]);
    assert!(row(&trace, "regions", "outer", 0)["seconds"].as_f64().unwrap() >= 0.25);
    assert_eq!(trace.marks(0)[5..], ["+last", "-last: never ended", "-outer: never ended"]);
}

#[test]
fn a_forked_child_has_regions_of_its_own() {
    let trace = scenario("forked").trace();
    assert_eq!(trace.tally("regions", 0), ["parent 1", "recurse 1"]);
    assert_ne!(trace.table("regions")[0]["pid"], trace.table("regions")[1]["pid"]);
}

as_each_user! {
    fn counters_go_to_the_innermost_region(user) {
        let trace = scenario("faults").env("RANKTRACE_COUNTERS_AT", "calls").by(user).trace();
        for (region, faults) in [("outer", 1000), ("inner", 3000)] {
            let rows = trace.table("counters").iter().filter(|row| row["region"] == region && row["name"] == "page-faults");
            let counted: u64 = rows.map(|row| row["value"].as_u64().unwrap()).sum();
            assert!((faults..faults + 50).contains(&counted), "{counted} in {region}");
        }
    }
}

on_each_mpi! {
    fn regions_hold_their_calls_and_are_named_as_causes(mpi in OpenMpi, Mpich) {
        let trace = phases(mpi, 5).trace();
        for rank in 0..2 {
            assert_eq!(trace.tally("regions", rank), ["all 1", "all/assemble 5", "all/exchange 5"]);
            let calls = trace.table("calls").iter().filter(|row| row["rank"] == rank);
            let in_mpi: f64 = calls.map(|row| row["seconds"].as_f64().unwrap()).sum();
            let seconds = |name, key: &str| row(&trace, "regions", name, rank)[key].as_f64().unwrap();
            assert!((seconds("all", "mpi_seconds") - in_mpi).abs() < 1e-6);
            assert_eq!(seconds("assemble", "mpi_seconds"), 0.0);
            let parts = seconds("all", "own_seconds") + seconds("assemble", "seconds") + seconds("exchange", "seconds");
            assert!((seconds("all", "seconds") - parts).abs() < 1e-6);
        }
        let causes = trace.table("causes");
        assert!(causes.iter().any(|cause| cause["rank"] == 1 && cause["region"] == "assemble"), "{causes:?}");
        let text = text(&trace);
        for words in [" in region \"assemble\"", "Your regions", " stepped 10 ranks 0-1 ", " residual 10 0.2 0.4567 1 0.2"] {
            assert!(text.contains(words), "no {words} in {text}");
        }
    }

    fn a_pause_cuts_regions_and_a_callbacks_marks_are_counted(mpi in OpenMpi) {
        let trace = phases(mpi, 0).arg("pause").trace_only();
        assert!(text(&trace).contains("marks made inside a traced call"));
        assert_eq!(trace.tally("regions", 1), ["all 1", "all/into the pause 1", "all/out of the pause 1"]);
        assert_eq!(trace.tally("markers", 1), ["hidden 1"]);
        let before = ["+all", "+into the pause", "-into the pause", "-all"];
        assert_eq!(trace.marks(1), [before, ["+all", "+out of the pause", "-out of the pause", "-all"]].concat());
    }
}
