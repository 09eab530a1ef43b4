use ranktrace_analysis::spread;
use ranktrace_hang::RunState;
use ranktrace_model::*;
use serde_json::json;

use crate::build::*;

#[test]
fn json_has_the_promised_keys() {
    let [mut a, mut b] = world();
    a.send(10, 1, 0, 3 << 30);
    b.receive(20, 0, 0);
    let row = |function, rank: u32, bytes: u64, received| {
        json!({"function": function, "rank": rank, "pid": 100 + rank, "site": null, "path": [], "count": 1,
               "seconds": 1e-6, "bytes": bytes, "bytes_received": received})
    };
    let process = |rank: u32, traffic: [u64; 4]| {
        json!({"rank": rank, "pid": 100 + rank, "host": "node", "real_seconds": null, "startup_seconds": null, "user_seconds": null,
               "system_seconds": null, "cpu_ratio": null, "max_rss_bytes": null, "minor_faults": null,
               "major_faults": null, "voluntary_switches": null, "involuntary_switches": null,
               "messages_sent": traffic[0], "bytes_sent": traffic[1], "messages_received": traffic[2],
               "bytes_received": traffic[3], "unseen_bytes_read": null, "unseen_bytes_written": null,
               "missed_cache": null})
    };
    let stay = |region: &str, seconds| json!({"rank": 0, "thread": 0, "region": region, "path": [], "after_path": [], "seconds": seconds});
    let expected = json!({
        "schema": 1,
        "errors": [], "stack_counts": [], "findings": [], "stuck": [], "waits": [], "causes": [],
        // Ranks 0 and 1 are outside MPI for 999 and 998 of 1000 us.
        "efficiency": {"parallel": 0.9985, "load_balance": 0.9994995, "communication": 0.999, "serialisation": 1.0,
                       "transfer": 0.999, "seconds": 0.001, "mpi_seconds": 3e-6, "unexplained_seconds": 3e-6,
                       "from_seconds": null, "to_seconds": null,
                       "openmp": null, "hybrid": null, "serial_share": null, "cores_used": null},
        "critical_path": [stay("compute after MPI_Send", 989e-6), stay("compute before MPI_Send", 10e-6),
                          stay("MPI_Send", 1e-6)],
        "run": {"state": "finished", "ranks": 2, "ranks_missing": [], "complete": true, "seconds": 0.001,
                "lost_events": 0, "timeline_share": 1.0, "uncontended_locks": 0, "unpaired_starts": 0,
                "unpaired_ends": 0, "warnings": [], "clock": null, "clock_resolution_seconds": null,
                "clock_error_seconds": 0.0, "tracing": null, "estimated": false},
        "time": [], "stacks": [], "intervals": [], "periods": [],
        "calls": [row("MPI_Send", 0, 3 << 30, 0), row("MPI_Irecv", 1, 0, 0), row("MPI_Wait", 1, 0, 8)],
        "messages": {"matched": 1, "unmatched_sends": 0, "unmatched_receives": 0, "sends_not_covered": 0,
                     "receives_not_covered": 0, "backwards": 0,
                     "pairs": [{"from": 0, "to": 1, "count": 1, "bytes": 3u64 << 30}],
                     "sizes": [{"min_bytes": 1u64 << 31, "max_bytes": u32::MAX, "count": 1, "bytes": 3u64 << 30}]},
        "locks": [], "thread_waits": [], "openmp": [], "files": [], "one_sided": [], "memory": [], "page_faults": [], "out_of_memory": null,
        "counters": [], "kernel": [], "hotspots": [],
        "regions": [], "markers": [], "user_counters": [],
        "processes": [process(0, [1, 3 << 30, 0, 0]), process(1, [0, 0, 1, 8])],
    });
    let mut found = json_of(&report(&[a, b]));
    for figure in found["efficiency"].as_object_mut().unwrap().values_mut().filter(|figure| !figure.is_null()) {
        *figure = json!((figure.as_f64().unwrap() * 1e7).round() / 1e7);
    }
    assert_eq!(found, expected);
}

#[test]
fn a_rank_without_the_call_counts_as_zero() {
    let mut ranks = world::<3>();
    for (rank, us) in [(1, 100), (2, 500)] {
        ranks[rank].enter(0, Function::MPI_Barrier);
        ranks[rank].leave(us, Function::MPI_Barrier, Outcome::Returned);
    }
    let report = report(&ranks);
    let [barrier] = &spread::by_function(&report)[..] else { panic!("one function was called") };
    let micros = barrier.min_mean_max.map(|seconds| (seconds * 1e6).round());
    assert_eq!((micros, barrier.max_rank, barrier.count), ([0.0, 200.0, 500.0], 2, 2));
    assert_eq!(report.ranks[2].outside_seconds(), 500e-6);
}

#[test]
fn a_killed_call_lasts_until_the_heartbeat() {
    let [mut a, mut b] = world();
    a.header.state = State::Running;
    a.enter(400, Function::MPI_Recv);
    b.call(2000, Function::MPI_Barrier, &[]);
    let report = report(&[a, b]);
    assert_eq!((report.run.state, report.run.complete), (RunState::Dead, false));
    assert_eq!((report.calls[0].count, report.calls[0].seconds), (1, 600e-6));
}

#[test]
fn a_fresh_heartbeat_means_running() {
    let [mut a] = world();
    a.header.state = State::Running;
    a.header.wall_origin_ns = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    let report = report_of(trace(&[a]));
    assert_eq!(report.run.state, RunState::Running);
    assert!(warns(&report, "Still running: rank 0, starting with pid 100 on node") && warns(&report, "again later"));
}

#[test]
fn a_checkpoint_replaces_what_the_timeline_counted() {
    let [mut a] = world();
    a.call(10, Function::MPI_Barrier, &[]);
    a.note(250, Note::Gap(Gap::Limit));
    let calls = vec![CallTotal { count: 70, ns: 9000, ..CallTotal::default() }];
    a.note(1000, Note::Totals(Box::new(Totals { calls, uncontended_locks: 4, ..Totals::default() })));
    let report = report(&[a]);
    assert_eq!((report.calls[0].count, report.calls[0].seconds), (70, 9e-6));
    assert_eq!((report.run.timeline_share, report.run.complete, report.run.uncontended_locks), (0.25, true, Some(4)));
}

#[test]
fn dropped_events_make_a_run_incomplete() {
    let [mut a] = world();
    a.call(99, Function::MPI_Barrier, &[]);
    a.note(600, Note::Gap(Gap::Lost { events: 12 }));
    let run = report(&[a]).run;
    assert_eq!((run.lost_events, run.complete, run.timeline_share), (12, false, 0.5));
}

#[test]
fn a_late_event_keeps_its_true_time() {
    let [mut a] = world();
    a.enter(10, Function::MPI_Barrier);
    a.body(90, ranktrace_formats::plain::earlier(60_000));
    a.leave(90, Function::MPI_Barrier, Outcome::Returned);
    assert_eq!(report(&[a]).calls[0].seconds, 20e-6);
}

#[test]
fn a_lock_row_names_its_holder_which_is_no_call() {
    let (mut app, call) = (process(50), Function::pthread_mutex_lock);
    let [waiter, holder] = [0x10, 0x20].map(|address| app.site(0, call, &[crate::build::native(u32::MAX, address)]));
    app.event(10, Event::Enter { call, site: waiter });
    app.event(40, Event::Held(Waker { thread: Some(1), site: Some(holder) }));
    app.leave(40, call, Outcome::Returned);
    let report = report(&[app]);
    let expected = json!([{"function": "pthread_mutex_lock", "rank": 0, "pid": 50, "site": "unknown+0x10",
                           "path": ["unknown+0x10"], "holder_site": "unknown+0x20", "holder_path": ["unknown+0x20"],
                           "count": 1, "seconds": 30e-6}]);
    assert_eq!(serde_json::to_value(&report.locks).unwrap(), expected);
    assert_eq!((report.calls.len(), report.run.ranks), (1, 1));
}

#[test]
fn no_events_and_no_time_give_a_plain_report() {
    let mut app = process(50);
    app.header.heartbeat_ns = app.header.started_ns;
    let report = report(&[app]);
    assert_eq!((report.run.seconds, report.run.timeline_share, report.run.complete), (0.0, 1.0, true));
    let text = ranktrace_render::text_report(&report);
    assert_eq!(text, "app    1 thread, no MPI    0    complete, no events lost\n\nNo calls were recorded.\n");
}

#[test]
fn a_childs_time_is_not_its_ranks() {
    let [mut a, b] = world();
    a.call(10, Function::MPI_Barrier, &[]);
    (1..=2).for_each(|tid| a.note(20, Note::ThreadStart { tid }));
    let mut child = process(500);
    (child.header.parent, child.header.command) = (id(100), vec!["/usr/bin/pigz".into()]);
    child.call(5, Function::pthread_mutex_lock, &[]);
    let report = report(&[a, b, child]);
    let functions = [spread::by_function(&report), spread::by_path(&report), spread::children_by_function(&report)]
        .map(|spreads| spreads.iter().map(|spread| spread.name).collect::<Vec<_>>());
    assert_eq!(functions, [["MPI_Barrier"], ["MPI_Barrier"], ["pthread_mutex_lock"]]);
    assert_eq!(report.run.setting.children.programs, [("pigz".to_owned(), 1)]);
    assert!(report.run.setting.threaded_ranks && report.locks[0].of_child);
}

#[test]
fn an_abort_is_told_from_an_exit_where_the_trace_is_whole() {
    let mut ranks = world::<3>();
    ranks.iter_mut().for_each(|rank| rank.header.state = State::Aborted);
    ranks[0].enter(10, Function::MPI_Abort);
    ranks[2].note(10, Note::Gap(Gap::Lost { events: 1 }));
    let report = report(&ranks);
    for words in ["rank 0 called MPI_Abort.", "rank 1 exited without MPI_Finalize.", "rank 2 called MPI_Abort, or"] {
        assert!(warns(&report, words), "{words}");
    }
}

#[test]
fn a_path_through_an_openmp_runtime_is_pointed_out_once() {
    let warnings = |path: &str| {
        let mut ranks = world::<2>();
        for rank in &mut ranks {
            (1..=2).for_each(|tid| rank.note(0, Note::ThreadStart { tid }));
            rank.site(0, Function::pthread_create, &[crate::build::native(1, 0x10)]);
            rank.note(
                0,
                Note::Module(Module { id: ranktrace_model::ModuleId(1), path: path.into(), ..Module::default() }),
            );
        }
        report(&ranks)
            .run
            .warnings
            .iter()
            .filter(|warning| ranktrace_render::warning_text(warning).contains("OpenMP"))
            .count()
    };
    assert_eq!(["/x/libgomp.so.1", "/x/libgomp-a34b.so.1", "/x/libomp.so.5", "/x/libiomp5.so"].map(warnings), [1; 4]);
    assert_eq!(["/x/libompitrace.so", "/libgomp.d/app"].map(warnings), [0; 2]);
}
