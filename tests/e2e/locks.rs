//! Who waited for which lock behind whom, and that every lock answers as it does untraced.

use crate::harness::{Job, frame};

#[test]
fn a_wait_for_a_lock_names_the_site_that_released_it() {
    let trace = Job::threads("contention.c").arg("0").trace();
    let at = |function, mark| frame(function, "contention.c", &format!("/* {mark} */"));
    let mut expected = vec![
        (at("want_mutex", "waits for the mutex"), at("hold_often", "held often"), 3),
        (at("want_mutex", "waits for the mutex"), at("hold_once", "held once"), 1),
        (at("want_to_read", "waits to read"), at("hold_the_others", "written"), 1),
        (at("want_to_write", "waits to write"), at("hold_the_others", "read"), 1),
        (at("want_spin", "spins"), at("hold_the_others", "spun"), 1),
    ];
    let text = |value: &serde_json::Value| value.as_str().unwrap_or("null").to_owned();
    let rows = trace.table("locks").iter();
    let mut found: Vec<_> =
        rows.map(|row| (text(&row["site"]), text(&row["holder_site"]), row["count"].as_u64().unwrap())).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn locks_that_nobody_held_are_only_counted() {
    let trace = Job::threads("contention.c").arg("100000").trace();
    assert_eq!(trace.counts("pthread_mutex_lock"), [4]);
    // The holders took theirs without waiting too, but the first did so before any thread had been started.
    assert_eq!(trace.report["run"]["uncontended_locks"], 100_000 + 7 - 1);
    assert!(trace.size_on_disk() < 1 << 20, "{} bytes", trace.size_on_disk());
}

#[test]
fn recursive_checked_robust_and_timed_locks_return_what_they_do_untraced() {
    let trace = Job::threads("lock_kinds.c").trace();
    for code in [libc::EDEADLK, libc::EPERM, libc::EOWNERDEAD, libc::ENOTRECOVERABLE, libc::ETIMEDOUT, libc::EINVAL] {
        assert!(trace.output.stdout.contains(&format!("gives {code}\n")), "no call gave error {code}");
    }
}
