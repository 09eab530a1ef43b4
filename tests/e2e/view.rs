//! `ranktrace view`. These tests write the pages, and `tests/page/checks.py` works them in a browser.

#[allow(dead_code)] // The analyses' tests use the rest.
#[path = "../../src/analysis/tests/traces/build.rs"]
mod build;

use std::fs;

use ranktrace_schema::{Call, Event, Note, Outcome, Peer, PostingId};

use crate::harness::{Job, Mpi, Scratch, compile, include, program_source, ranktrace, root, shared, skip, venv};
use build::{Recorded, WORLD};

const DIR: &str = "ranktrace.out";
const MS: i64 = 1000;

/// Runs the checks of these names, each on the page of its name. Returns whether there was a browser.
#[track_caller]
fn check(scratch: &Scratch, names: &[&str]) -> bool {
    let mut python = scratch.command(venv("bin/python"));
    let output = scratch.run(python.arg("-B").arg(root().join("tests/page/checks.py")).args(names));
    if output.status.code() == Some(77) && std::env::var_os("CI").is_none() {
        skip(&format!("the page in a browser, as {}", output.stderr.trim()));
        return false;
    }
    output.success();
    true
}

#[track_caller]
fn view(scratch: &Scratch, trace: &str, name: &str) -> String {
    scratch.ranktrace(&["view", trace, "-o", &format!("{name}.html")]).success().stderr
}

fn call(rank: &mut Recorded, call: Call, [start, end]: [i64; 2], begun: &[Event], completed: &[Event]) {
    rank.enter(start, call);
    begun.iter().for_each(|&event| rank.event(start, event));
    completed.iter().for_each(|&event| rank.event(end, event));
    rank.leave(end, call, Outcome::Returned);
}

/// Ten steps of 100 ms. Rank 1 receives from 20 ms on, and rank 0 sends at 80 ms, or at 90 in the seventh. It also has a
/// thread that waits from 400 to 500 ms.
fn scripted_ranks() -> [Recorded; 2] {
    let mut ranks = build::world::<2>();
    let [sender, receiver] = &mut ranks;
    // Sites are defined in turn.
    sender.site(0, Call::sem_wait, &[]);
    let (comm, from, tag, bytes) = (WORLD, Peer(0), 7, 4096);
    [&mut *sender, receiver].into_iter().for_each(|rank| call(rank, Call::MPI_Init, [0, MS], &[], &[]));
    for step in 0..10 {
        let (start, posting) = (100 * MS * step, PostingId(step as u32));
        let sent = start + if step == 6 { 90 * MS } else { 80 * MS };
        call(sender, Call::MPI_Send, [sent, sent + MS], &[Event::Send { comm, to: Peer(1), tag, bytes }], &[]);
        let (post, receive) = (Event::Post { comm, from, tag, posting }, Event::Receive { posting, from, tag, bytes });
        call(receiver, Call::MPI_Recv, [start + 20 * MS, sent + 2 * MS], &[post], &[receive]);
    }
    for rank in [&mut *sender, receiver] {
        call(rank, Call::MPI_Finalize, [998 * MS, 1000 * MS], &[], &[]);
        rank.header.heartbeat_ns = rank.header.started_ns + 1_000_000_000;
    }
    sender.thread = 1;
    sender.note(300 * MS, Note::ThreadStart { tid: 4321 });
    call(sender, Call::sem_wait, [400 * MS, 500 * MS], &[], &[]);
    sender.note(600 * MS, Note::ThreadEnd);
    sender.records.sort_by(|a, b| a.time.total_cmp(&b.time));
    ranks
}

fn with_trace(ranks: &[Recorded]) -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path(DIR)).unwrap();
    ranks.iter().enumerate().for_each(|(at, rank)| rank.write(&scratch.path(format!("{DIR}/{at}.clog2"))));
    scratch
}

#[test]
fn the_page_zooms_hovers_filters_searches_and_follows_a_finding() {
    let scratch = with_trace(&scripted_ranks());
    let report = scratch.ranktrace(&["report", DIR]).success().stdout;
    assert_eq!(report.lines().last(), Some("Next: ranktrace view ranktrace.out -o app.html"));
    view(&scratch, DIR, "scripted");
    check(&scratch, &["scripted"]);
}

#[test]
fn real_jobs_show_their_call_paths_regions_and_counters() {
    let input = program_source("lopsided.lammps");
    let job = Job::launched(Mpi::OpenMpi, 4, "lmp").arg("-in").arg(input).env("OMP_NUM_THREADS", "1");
    let scratch = job.scratch();
    scratch.run_alone(&mut job.preloaded(&scratch)).success();
    fs::write(scratch.path("lammps.json"), scratch.ranktrace(&["report", DIR, "--json"]).success().stdout).unwrap();
    view(&scratch, DIR, "lammps");

    let threads = Job::threads(root().join("scripts/programs/imbalance_threads.c").to_str().unwrap());
    scratch.run(&mut threads.env("RANKTRACE_DIR", "threads").preloaded(&scratch)).success();
    view(&scratch, "threads", "threads");

    let hangs = Job::mpi(Mpi::OpenMpi, 2, "hangs.c").arg("receives_first");
    scratch.run(
        scratch.command(ranktrace()).args(["run", "-o", "killed", "--hang-timeout", "2", "--"]).args(hangs.line()),
    );
    view(&scratch, "killed", "killed");

    let phases =
        Job::launched(Mpi::OpenMpi, 2, compile(Some(Mpi::OpenMpi), "phases.c", &[&include()])).arg("4").arg("pause");
    scratch.run(&mut phases.env("RANKTRACE_DIR", "regions").preloaded(&scratch)).success();
    view(&scratch, "regions", "regions");
    check(&scratch, &["lammps", "threads", "killed", "regions"]);
}

#[test]
fn mpe_states_and_their_cargo_are_found() {
    let (scratch, Some(sample)) = (Scratch::new(), shared("clog2/samples/cargo.clog2")) else { return };
    view(&scratch, sample.to_str().unwrap(), "mpe");
    check(&scratch, &["mpe"]);
}

#[test]
fn hostile_names_stay_text() {
    let name = "=<img src=x onerror=alert(1)>\x1b[2J\u{202e}\"'&amp;<!--</script><script>alert(2)</script>/*DATA*/";
    let mut ranks = scripted_ranks();
    for rank in &mut ranks {
        (rank.header.command, rank.header.host) = (vec!["app".into(), name.into()], name.into());
        rank.thread = 0;
        let region = rank.begin(1000 * MS, None, name);
        rank.end(1500 * MS, &region);
        rank.header.heartbeat_ns += 500_000_000;
    }
    let scratch = with_trace(&ranks);
    fs::write(scratch.path("name.txt"), name).unwrap();
    view(&scratch, DIR, "hostile");
    assert!(!fs::read_to_string(scratch.path("hostile.html")).unwrap().contains("alert"));
    check(&scratch, &["hostile"]);
}

#[test]
fn a_crowded_page_says_what_it_lacks_and_its_command_gives_all_of_a_range() {
    let program = root().join("scripts/programs/callcost.c");
    let trace = "it's $(a trace)";
    let job = Job::mpi(Mpi::Mpich, 1, program.to_str().unwrap()).arg("self").arg("330000").env("RANKTRACE_DIR", trace);
    let scratch = job.scratch();
    scratch.run(&mut job.preloaded(&scratch)).success();
    assert!(view(&scratch, trace, "crowded").contains("of 990,003 calls are shorter than"));
    if check(&scratch, &["crowded"]) {
        let mut shell = scratch.command("/bin/sh");
        let said = scratch.run(shell.arg("closer.sh").env("PATH", ranktrace().parent().unwrap())).success().stderr;
        assert!(said.contains("wrote closer.html") && !said.contains("not all"), "{said}");
        check(&scratch, &["closer"]);
    }
}

#[test]
fn only_an_earlier_page_is_replaced() {
    let scratch = with_trace(&scripted_ranks());
    view(&scratch, DIR, "page");
    let whole = fs::read(scratch.path("page.html")).unwrap();
    scratch.ranktrace(&["view", DIR, "--ranks", "1", "-o", "page.html"]).success();
    let part = fs::read(scratch.path("page.html")).unwrap();
    assert!(part != whole);

    fs::write(scratch.path("mine.html"), "<!doctype html>\n<p>Mine").unwrap();
    let refusals: [(&[&str], _); 6] = [
        (&[DIR, "-o", "mine.html"], "mine.html: it exists and is not a page"),
        (&["ranktrace.out/0.clog2", "-o", "ranktrace.out/0.clog2"], "it is also an input"),
        (&[DIR, "-o", "nowhere/page.html"], "nowhere/page.html: cannot write it"),
        (&["missing", "-o", "page.html"], "missing"),
        (&[DIR, "--from", "2", "-o", "page.html"], "the run ends at 1.0"),
        (&[DIR, "--ranks", "5", "-o", "page.html"], "the run's last rank is 1"),
    ];
    for (arguments, words) in refusals {
        let said = scratch.ranktrace(&[&["view"], arguments].concat()).exits_with(2).stderr;
        assert!(said.contains(words) && said.lines().count() == 1, "{said}");
    }
    assert_eq!(fs::read_to_string(scratch.path("mine.html")).unwrap(), "<!doctype html>\n<p>Mine");
    assert!(fs::read(scratch.path("page.html")).unwrap() == part);
}
