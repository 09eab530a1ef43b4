//! Kills at random moments, and a torrent of events through the smallest rings. `scripts/soak` runs the long forms.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;

use ranktrace_analysis::Report;
use ranktrace_model::{Event, Function, Note, SiteId};
use ranktrace_trace::{Catalog, Item, Silent, recovery};

use crate::harness::{Job, Scratch, clog2_files, compile};

/// The kills take them in turn, and so meet every stage of a timeline.
const SETTINGS: [&str; 7] = [
    "MEMORY=normal",
    "PLAIN_SIZE=0 MEMORY=tiny",
    "MAX_SIZE=200K WINDOW=5ms",
    "PLAIN_SIZE=30K",
    "MAX_SIZE=100K WINDOW=1ms MEMORY=tiny",
    "EXCLUDE=MPI_I* PLAIN_SIZE=all",
    "FROM=50ms TO=200ms MEMORY=tiny",
];

fn size(variable: &str, short: u64) -> u64 {
    std::env::var(variable).map_or(short, |text| text.parse().unwrap())
}

/// The generator of `torrent.c`.
fn step(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    *state >> 32
}

/// What `soak.c` had counted.
fn counted(bytes: &[u8]) -> BTreeMap<String, u64> {
    let tally = |tally: &[u8; 32]| {
        let name = String::from_utf8_lossy(&tally[..24]).trim_end_matches('\0').to_owned();
        (name, u64::from_ne_bytes(tally[24..].try_into().unwrap()))
    };
    bytes.as_chunks().0.iter().map(tally).filter(|(name, _)| !name.is_empty()).collect()
}

/// Returns the number of calls that the process's file was held against.
fn check_against_counts(scratch: &Scratch, file: &std::path::Path, context: &str) -> (u32, u64) {
    let read = || {
        let catalog = Catalog::open(&[file]).unwrap();
        assert!(catalog.skipped.is_empty(), "{context}: {:?}", catalog.skipped);
        let report = Report::totals(&catalog.runs[0], &Silent);
        let warnings = report.run.warnings.iter().filter(|warning| warning.is_damage());
        assert!(
            !report.run.complete && report.run.lost_events == 0 && warnings.count() == 0,
            "{context}: {:?}",
            report.run
        );
        let mut traced = BTreeMap::<String, u64>::new();
        report.calls.iter().for_each(|row| *traced.entry(row.function.name().to_owned()).or_default() += row.count);
        (catalog.runs[0].members[0].header.id.pid, traced)
    };
    let (pid, mut traced) = read();
    recovery::fold(file).unwrap();
    assert_eq!(read().1, traced, "{context}: folding changed the counts");

    let counted = counted(&fs::read(scratch.path(format!("counts.{pid}"))).unwrap());
    // The main thread's one `pthread_create` is not counted, and may have begun if the helper's first has not.
    traced.entry("pthread_create".into()).and_modify(|count| *count -= 1);
    let mut in_flight = BTreeMap::<&str, u64>::new();
    for name in counted.keys().chain(traced.keys().filter(|name| !counted.contains_key(*name))) {
        let [traced, counted] = [&traced, &counted].map(|counts| counts.get(name).copied().unwrap_or(0));
        assert!(
            traced >= counted,
            "{context}: {pid} had completed {counted} calls of {name}, and the trace has {traced}"
        );
        // A name's first three letters tell which thread calls it.
        *in_flight.entry(&name[..3]).or_default() += traced - counted;
    }
    assert!(
        in_flight.values().all(|&calls| calls <= 1),
        "{context}: {pid} counted {counted:?}, the trace has {traced:?}"
    );
    (pid, counted.values().sum())
}

on_each_mpi! {
    fn a_kill_at_any_moment_leaves_exactly_the_calls_that_were_made(mpi in OpenMpi, Mpich) {
        let (mut state, mut calls) = (size("SOAK_SEED", 1) << 8 | mpi as u64, 0);
        let kills = size("SOAK_KILLS", 14) / 2;
        for kill in 0..kills {
            // From 0.1 ms to 0.4 s, evenly in the logarithm. Every sixth counts from before `MPI_Init`.
            let us = (100.0 * 4000f64.powf(step(&mut state) as f64 / 2f64.powi(32))) as u64;
            let [victim, is_early] = [step(&mut state) % 2, u64::from(kill % 6 == 5)];
            let settings = SETTINGS[kill as usize % SETTINGS.len()];
            let context = format!("kill {kill}, of rank {victim} after {us} us, with {settings}");
            let job = Job::mpi(mpi, 2, "soak.c").arg(victim.to_string()).arg(us.to_string()).arg(is_early.to_string());
            let scratch = Scratch::new();
            let pairs = settings.split(' ').filter_map(|setting| setting.split_once('='));
            let job = pairs.fold(job, |job, (name, value)| job.env(&format!("RANKTRACE_{name}"), value));
            let output = scratch.run(&mut job.preloaded(&scratch));
            assert!(!output.status.success() && !output.stderr.contains("ranktrace"), "{context}: {}", output.stderr);

            fs::create_dir_all(scratch.path("ranktrace.out")).unwrap();
            let files = clog2_files(&scratch.path("ranktrace.out"));
            let checked: BTreeMap<_, _> = files.iter().map(|file| check_against_counts(&scratch, file, &context)).collect();
            for entry in fs::read_dir(scratch.path(".")).unwrap().flatten() {
                let Some(pid) = entry.file_name().to_str().and_then(|name| name.strip_prefix("counts.")?.parse().ok()) else { continue };
                let completed: u64 = counted(&fs::read(entry.path()).unwrap()).values().sum();
                assert!(checked.contains_key(&pid) || completed == 0, "{context}: {pid} left no trace");
            }
            calls += checked.values().sum::<u64>();
        }
        assert!(calls > 0);
        println!("{mpi:?}: {kills} kills, and all of {calls} completed calls in the traces");
    }
}

/// What one of `torrent.c`'s threads has been seen to do.
#[derive(Default)]
struct Poured {
    state: u64,
    places: Vec<SiteId>,
    calls: u64,
    is_open: bool,
    latest: i64,
}

fn check_torrent(scenario: &str, processes: u64) {
    let calls = size("SOAK_EVENTS", 400_000) / (2 * 8 * processes);
    let job = Job::plain(compile(None, "torrent.c", &["-O2"])).arg(scenario).arg(calls.to_string());
    let job = job.env("RANKTRACE_MEMORY", "tiny").env("RANKTRACE_MAX_SIZE", "1T");
    let scratch = Scratch::new().allowing(calls * processes / 10_000);
    assert_eq!(scratch.run(&mut job.preloaded(&scratch)).success().stderr, "");

    let mut threads = BTreeMap::<_, Poured>::new();
    let catalog = Catalog::open(&[scratch.path("ranktrace.out")]).unwrap();
    assert_eq!((catalog.runs.len(), catalog.runs[0].members.len() as u64), (1, processes));
    let Ok(faults) = catalog.runs[0].walk(&Silent, |step_taken| {
        let thread = threads.entry((step_taken.process, step_taken.thread)).or_default();
        match step_taken.item {
            Item::Note(ref note) => match **note {
                Note::ThreadStart { tid } => thread.state = tid.into(),
                Note::Gap(gap) => panic!("{gap:?}"),
                _ => {}
            },
            Item::Event(
                ns,
                event @ (Event::Enter { call: Function::sem_wait, .. } | Event::Leave { call: Function::sem_wait, .. }),
                _,
            ) => {
                assert!(std::mem::replace(&mut thread.latest, ns.0) <= ns.0);
                thread.is_open = !thread.is_open;
                assert_eq!(matches!(event, Event::Enter { .. }), thread.is_open);
                if let Event::Enter { site, .. } = event {
                    let place = step(&mut thread.state) >> 30;
                    if thread.calls < 4 {
                        assert!(!thread.places.contains(&site));
                        thread.places.push(site);
                    } else {
                        assert_eq!(site, thread.places[place as usize], "call {} is out of order", thread.calls);
                    }
                    thread.calls += 1;
                }
            }
            _ => {}
        }
        Ok::<_, Infallible>(())
    });
    assert!(faults.is_empty(), "{faults:?}");
    let poured: Vec<_> = threads.values().map(|thread| thread.calls).filter(|&calls| calls != 0).collect();
    assert_eq!(poured, vec![calls; 8 * processes as usize]);
    println!("{scenario}: {} events, each once and in order", 2 * poured.iter().sum::<u64>());
}

#[test]
fn eight_threads_lose_nothing_through_the_smallest_rings() {
    check_torrent("alone", 1);
}

#[test]
fn nor_through_fork_and_exec() {
    check_torrent("through_fork_and_exec", 4);
}
