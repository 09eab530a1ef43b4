//! One program goes through the quick hooks, through those with their row of the table folded in, and through the
//! general one. All must record the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use clog2::Reader;
use object::{Object, ObjectSymbol};
use ranktrace_formats::{Decoder, Item};
use ranktrace_model::{Event, Function, SiteId};

use super::shared_library;
use crate::harness::{Job, Trace, compile, library, skip};

const WITH_QUICK_HOOK: [&str; 15] = [
    "Send",
    "Isend",
    "Recv",
    "Irecv",
    "Iprobe",
    "Wait",
    "Test",
    "Testany",
    "Testall",
    "Barrier",
    "Bcast",
    "Reduce",
    "Allreduce",
    "Type_commit",
    "Type_free",
];
const WITH_SPECIAL_HOOK_ONLY: [&str; 2] = ["Sendrecv", "Waitall"];

/// The code of each hook in the library, with the name of its function in `preload/src/probes/mpi/mod.rs`.
fn hooks() -> Vec<(Range<u64>, &'static str)> {
    let bytes = fs::read(library()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let hook = |symbol: object::Symbol| {
        let name = symbol.name().unwrap();
        let is_named = |kind: &&str| name.contains("3mpi") && name.contains(&format!("{}{kind}17h", kind.len()));
        let kind = ["usual", "special", "general"].into_iter().find(is_named)?;
        Some((symbol.address()..symbol.address() + symbol.size(), kind))
    };
    file.symbols().filter_map(hook).collect()
}

/// How many calls of each function each kind of hook has forwarded on rank 0, as the program's witness saw it.
fn calls_by_hook(trace: &Trace) -> BTreeMap<&'static str, BTreeMap<String, u64>> {
    let (hooks, mut calls) = (hooks(), BTreeMap::<_, BTreeMap<_, _>>::new());
    for line in fs::read_to_string(trace.scratch.path("witness.0")).unwrap().lines() {
        let (function, address) = line.strip_prefix("MPI_").unwrap().split_once(' ').unwrap();
        let (_, kind) = hooks.iter().find(|(code, _)| code.contains(&address.parse().unwrap())).unwrap();
        *calls.entry(*kind).or_default().entry(function.to_owned()).or_default() += 1;
    }
    calls
}

/// A process's events without their times. Where a run of failed polls ends depends on the clock, so those are summed.
fn records(file: &Path) -> (Vec<Event>, BTreeMap<SiteId, u32>) {
    let (mut reader, mut decoder) = (Reader::new(File::open(file).unwrap()).unwrap(), Decoder::default());
    let (mut events, mut polls) = (Vec::new(), BTreeMap::new());
    while let Some(record) = reader.next_record().unwrap() {
        let Some(Item::Event(_, event)) = decoder.decode(&record).unwrap() else { continue };
        match event {
            Event::Enter { call: Function::MPI_polling, .. } | Event::Leave { call: Function::MPI_polling, .. } => {}
            // Whether a call on a file is shown depends on the clock too.
            Event::Enter { call, .. } | Event::Leave { call, .. } if call.is_io() => {}
            Event::Accessed { .. } => {}
            Event::Polled { site, count, .. } => *polls.entry(site).or_default() += count,
            _ => {
                events.push(event);
                if let Some(Item::Event(_, joined)) = decoder.more() {
                    events.push(joined);
                }
            }
        }
    }
    (events, polls)
}

/// The flusher leaves out the operations of a failed call only if it knows of the failure by then.
fn without_failed_operations(events: Vec<Event>) -> Vec<Event> {
    let calls = events.split_inclusive(|event| matches!(event, Event::Leave { .. }));
    let is_kept = |call: &[Event], event: &Event| {
        let has_failed = matches!(call, [.., Event::Leave { outcome: ranktrace_model::Outcome::Failed, .. }]);
        !(has_failed && matches!(event, Event::Send { .. } | Event::Post { .. }))
    };
    calls.flat_map(|call| call.iter().filter(move |event| is_kept(call, event))).copied().collect()
}

on_each_mpi! {
    fn the_quick_the_special_and_the_general_hooks_record_the_same(mpi) {
        let witness = shared_library(Some(mpi), "same_records.c", &["-DWITNESS"]);
        let job = || Job::launched(mpi, 2, compile(Some(mpi), "same_records.c", &[&witness]));
        // Quick hooks need the cycle counter, and calls through a library's handle take the general hook.
        let jobs = [job(), job().env("RANKTRACE_CLOCK", "monotonic"), job().arg(&witness)];
        let [quick, special, general] = jobs.map(|job| job.trace_only());

        let all = BTreeSet::from_iter(WITH_QUICK_HOOK.into_iter().chain(WITH_SPECIAL_HOOK_ONLY));
        let copies = |kind| hooks().iter().filter(|hook| hook.1 == kind).count();
        assert_eq!([copies("usual"), copies("special")], [WITH_QUICK_HOOK.len(), all.len()], "a hook is not tested");
        for (trace, kind) in [(&special, "special"), (&general, "general")] {
            let calls = calls_by_hook(trace);
            assert!(calls.keys().eq([&kind]) && calls[kind].keys().eq(&all), "{calls:?}");
        }
        if quick.report["run"]["clock"] == "tsc" {
            let calls = calls_by_hook(&quick);
            for function in WITH_QUICK_HOOK {
                assert!(calls["usual"].get(function).is_some_and(|&calls| calls >= 20), "{function} in {calls:?}");
            }
        } else {
            skip("the quick hooks, which need a cycle counter that the kernel trusts");
        }

        for (name, trace) in [("quick", &quick), ("special", &special)] {
            for (file, general) in trace.files.iter().zip(&general.files) {
                let [(events, polls), (expected, expected_polls)] = [file, general].map(|file| records(file));
                let [events, expected] = [events, expected].map(without_failed_operations);
                assert!(expected.len() > 2000 && !expected_polls.is_empty());
                for (at, (event, expected)) in events.iter().zip(&expected).enumerate() {
                    assert_eq!(event, expected, "the {name} hooks differ after {:?}", &events[at.saturating_sub(3)..at]);
                }
                assert_eq!((events.len(), polls), (expected.len(), expected_polls), "{name}");
            }
        }
    }
}
