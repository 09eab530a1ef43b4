//! Every command takes any directory: no panic, no runaway memory, and nothing that a terminal would obey.

#![no_main]

use std::fs::{self, File};
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use clog2::Reader;
use ranktrace_analysis::Report;
use ranktrace_hang::Status;
use ranktrace_render::view::picture::{Budget, Picture};
use ranktrace_render::{Listing, Stat, status};
use ranktrace_trace::repair::{Mended, mend};
use ranktrace_trace::{Catalog, Focus, Run, Silent};

fn assert_harmless(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn analyse(run: &Run) {
    let budget = Budget { calls: 200, processes: 4 };
    let (mut picture, report) = Picture::with_report(run, &Focus::default(), budget, &Silent);
    ranktrace_render::view::page(&mut picture, &report, "trace", usize::MAX).unwrap();
    assert!(report.run.seconds.is_finite() && (0.0..=1.0).contains(&report.run.timeline_share), "{:?}", report.run);
    assert_harmless(&ranktrace_render::text_report(&report));
    assert_harmless(&ranktrace_render::stat_report(&report, &[Stat::Cpu, Stat::Memory, Stat::Messages]));
    assert_harmless(&ranktrace_render::text_report(&Report::totals(run, &Silent)));
    let status = (!run.is_mpe()).then(|| Status::of(run));
    assert_harmless(&status.as_ref().map_or_else(|| status::mpe::text(&report.run), status::text));
    // A list of millions of missing ranks is slow to write, and no different from a short one.
    if report.run.ranks_missing.len() < 1000 {
        ranktrace_render::json_report(&report, io::sink()).unwrap();
        status.as_ref().map_or_else(|| status::mpe::json(&report.run), status::json).unwrap();
    }
    ranktrace_trace::merge(run, &Default::default(), Vec::new(), Cursor::new(Vec::new()), &Silent).unwrap();
}

fn list(file: &[u8]) {
    let mut listing = Listing::default();
    for record in Reader::with_capacity(Cursor::new(file), file.len()).into_iter().flatten().flatten() {
        listing.define(&record);
        listing.record(&record, &mut io::sink()).unwrap();
    }
}

fn repair(path: &Path) {
    // A repair fills the last block, and nothing new happens in a large one.
    let open = || Reader::new(File::open(path).unwrap());
    if open().is_ok_and(|reader| reader.preamble().block_size <= 1 << 16) && mend(path).is_ok() {
        let mut reader = open().unwrap();
        assert!(!reader.table().unwrap().is_empty() && reader.all(|record| record.is_ok()));
        assert_eq!(mend(path).unwrap(), Mended::default());
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let files = ranktrace_fuzz::traces::files(input);
    let paths: Vec<PathBuf> = (0..files.len().min(8)).map(|at| directory.path().join(at.to_string())).collect();
    for (path, file) in paths.iter().zip(&files) {
        fs::write(path, file).unwrap();
        list(file);
    }
    let runs = Catalog::of_readable(paths.clone()).runs;
    assert_harmless(&ranktrace_render::run_list(&runs, 0, 0));
    runs.iter().for_each(analyse);
    paths.first().inspect(|path| repair(path));
});
