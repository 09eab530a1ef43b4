//! Whatever the packed parts of a run hold, reading all of them, a range or a sample ends without a panic.
#![no_main]

use std::fs;
use std::io::Cursor;

use ranktrace_analysis::Report;
use ranktrace_trace::{Catalog, Focus, Silent};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let files = ranktrace_fuzz::packed::files(input);
    let paths: Vec<_> = (0..files.len()).map(|at| directory.path().join(at.to_string())).collect();
    paths.iter().zip(files).for_each(|(path, file)| fs::write(path, file).unwrap());
    let range = Focus { from_ns: Some(2_300_000_000), to_ns: Some(2_400_000_000), ..Focus::default() };
    let focus = [Focus::default(), range, Focus { most_calls: Some(100), ..Focus::default() }];
    for run in Catalog::of_readable(paths.clone()).runs {
        let focus = &focus[input.len() % focus.len()];
        let report = Report::of_part(&run, focus, &Silent, &mut ());
        assert!((0.0..=1.0).contains(&report.run.timeline_share), "{:?}", report.run);
        ranktrace_render::text_report(&report);
        ranktrace_trace::merge(&run, focus, Vec::new(), Cursor::new(Vec::new()), &Silent).unwrap();
    }
    paths.first().inspect(|path| drop(ranktrace_trace::repair::mend(path)));
});
