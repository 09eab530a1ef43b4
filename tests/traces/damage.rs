use std::fs;
use std::io::{self, Cursor};

use proptest::prelude::*;
use ranktrace_analysis::Report;
use ranktrace_model::*;
use ranktrace_render::{Listing, Stat, stat_report};
use ranktrace_trace::{Catalog, Silent};

use crate::build::*;
use crate::merging::quick;

fn ping_pong() -> [Recorded; 2] {
    let [mut a, mut b] = world();
    for us in (0..200).step_by(10) {
        a.send(us, 1, 0, 8);
        b.receive(us + 2, 0, 0);
    }
    [a, b]
}

#[test]
fn a_cut_file_gives_its_readable_part_and_nothing_false() {
    let directory = trace(&ping_pong());
    let path = directory.path().join("1.clog2");
    fs::write(&path, &fs::read(&path).unwrap()[..3100]).unwrap();
    let mut report = report_of(&directory);
    assert!(warns(&report, "1.clog2: the record at byte 3072 needs"), "{:?}", report.run.warnings);
    assert!(!report.run.complete && report.run.timeline_share < 0.6);
    let messages = &report.messages;
    assert!(messages.matched > 0);
    assert_eq!((messages.matched + messages.sends_not_covered, messages.unmatched_sends), (20, 0));

    let again = report_of(merged(&only_run(&directory), &directory, "merged"));
    assert!(warns(&again, "rank 1 was damaged"));
    report.run.warnings.clone_from(&again.run.warnings);
    assert_eq!(again, report);
}

#[test]
fn a_block_of_zeros_is_not_taken_for_the_end() {
    let directory = trace(&ping_pong());
    let path = directory.path().join("1.clog2");
    let mut bytes = fs::read(&path).unwrap();
    bytes[2048..3072].fill(0);
    fs::write(&path, bytes).unwrap();
    let report = report_of(&directory);
    assert!(warns(&report, "1.clog2: the record at byte 2048") && !report.run.complete);
    assert_eq!(report.messages.unmatched_sends, 0);
}

#[test]
fn an_impossible_time_ends_the_file() {
    for time in [f64::NAN, f64::INFINITY, -1e300, 1e7] {
        let [mut a, b] = ping_pong();
        a.records.last_mut().unwrap().time = time;
        let report = report_of(trace(&[a, b]));
        assert!(warns(&report, "impossible time") && report.run.seconds == 0.001, "{time}: {:?}", report.run);
    }
}

#[test]
fn strays_are_skipped_in_a_directory_and_refused_by_name() {
    let directory = trace(&ping_pong());
    let [empty, foreign] = ["empty.clog2", "notes.txt"].map(|name| directory.path().join(name));
    fs::write(&empty, "").unwrap();
    fs::write(&foreign, "hello").unwrap();
    fs::create_dir(directory.path().join("folder")).unwrap();
    assert_eq!(Catalog::open(&[&directory]).unwrap().skipped.len(), 3);
    assert!(report_of(&directory).run.complete);
    let refusal = |path| Catalog::open(&[path]).unwrap_err().to_string();
    assert!(refusal(empty).ends_with("empty.clog2: the file is empty"));
    assert!(refusal(foreign).contains("notes.txt: not a CLOG2 file"));
    assert!(refusal(directory.path().join("folder")).contains("holds no *.clog2 file"));
}

#[test]
fn an_absurd_world_is_refused() {
    let refusal = Catalog::open(&[trace(&[rank(0, u32::MAX)])]).unwrap_err().to_string();
    assert!(refusal.contains("0.clog2") && refusal.contains("world size is impossible"), "{refusal}");
}

proptest! {
    #![proptest_config(quick())]

    #[test]
    fn mutated_files_never_panic(
        kind in 0..3,
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0xff), any::<u8>()]), 1..12),
    ) {
        let [mut a, b] = ping_pong();
        let calls = vec![CallTotal { count: 20, ns: 20_000, sent: 160, received: 0 }];
        a.note(300, Note::Totals(Box::new(Totals { calls, sizes: vec![Traffic::default(); 5], ..Totals::default() })));
        a.note(300, Note::CargoFormat("cycles=%l".into()));
        a.note(300, Note::Usage(Box::new(crate::usage::busy(0, 40))));
        let directory = trace(&[a, b]);
        let path = match kind {
            0 => directory.path().join("0.clog2"),
            1 => merged(&only_run(&directory), &directory, "merged"),
            _ => crate::mpe::untidy(directory.path()),
        };
        let mut bytes = fs::read(&path).unwrap();
        // Padding takes most of a small file, and changing it tests nothing.
        let used: Vec<_> = (4..bytes.len()).filter(|&at| bytes[at - 4..=at] != [0; 5]).collect();
        for (index, byte) in changes {
            bytes[*index.get(&used)] = byte;
        }
        fs::write(&path, &bytes).unwrap();

        let input = if kind == 0 { directory.path() } else { &path };
        for run in Catalog::open(&[input]).map(|catalog| catalog.runs).unwrap_or_default() {
            let report = Report::of(&run, &Silent);
            prop_assert!(report.run.seconds.is_finite() && (0.0..=1.0).contains(&report.run.timeline_share));
            let text = ranktrace_render::text_report(&report)
                + &stat_report(&report, &[Stat::Cpu, Stat::Memory, Stat::Messages]);
            prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
            prop_assert!(ranktrace_trace::merge(&run, &Default::default(), Vec::new(), Cursor::new(Vec::new()), &Silent).is_ok());
        }
        let mut listing = Listing::default();
        for record in clog2::Reader::new(Cursor::new(bytes)).into_iter().flatten().flatten() {
            listing.define(&record);
            listing.record(&record, &mut io::sink()).unwrap();
        }
    }
}
