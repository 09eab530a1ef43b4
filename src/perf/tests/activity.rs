//! What a thread did, from sequences of records whose answers are worked out here.

use ranktrace_model::usage::SAMPLE_NS;
use ranktrace_perf::activity::{Activity, Fact};
use ranktrace_perf::sampler::Record;
use ranktrace_perf::sampler::Record::*;

const PERIOD: i64 = SAMPLE_NS as i64;

fn after(mut activity: Activity<u64>, records: impl IntoIterator<Item = Record<u64>>, now: i64) -> Activity<u64> {
    records.into_iter().for_each(|record| activity.take(record));
    activity.advance(now);
    activity
}

/// For a thread that is runnable at time 0.
fn facts(sees_kernel: bool, records: impl IntoIterator<Item = Record<u64>>, now: i64) -> Vec<(i64, Fact<u64>)> {
    after(Activity::new(0, true, sees_kernel), records, now).facts.into()
}

fn out(ns: i64, preempted: bool) -> Record<u64> {
    SwitchedOut { ns, preempted }
}

fn off(ns: i64, preempted: bool, starts: bool) -> Fact<u64> {
    Fact::Off { ns: ns as u64, preempted, starts }
}

fn withheld(ns: i64) -> (i64, Fact<u64>) {
    (ns, Fact::Kernel(Vec::new(), None))
}

#[test]
fn time_off_the_core_is_blocked_or_preempted_as_the_switch_says() {
    let records = [out(100, false), SwitchedIn(400), out(450, true), SwitchedIn(470)];
    assert_eq!(facts(true, records, 500), [(100, off(300, false, true)), (450, off(20, true, true))]);
}

#[test]
fn a_sleep_over_several_flushes_is_one_stretch_in_pieces() {
    let activity = after(Activity::new(0, true, true), [out(100, false)], 100);
    let activity = after(after(after(activity, [], 300), [], 600), [SwitchedIn(1000)], 1100);
    let pieces = [(100, off(200, false, true)), (300, off(300, false, false)), (600, off(400, false, false))];
    assert_eq!(activity.facts, pieces);
}

#[test]
fn a_thread_found_asleep_is_blocked_from_then_on() {
    assert_eq!(after(Activity::new(50, false, false), [SwitchedIn(80)], 90).facts, [(50, off(30, false, true))]);
}

#[test]
fn a_thread_found_runnable_was_preempted_only_if_its_first_record_is_a_switch_in() {
    let silent = || after(Activity::new(50, true, false), [], 70);
    assert_eq!(silent().facts, []);
    assert_eq!(after(silent(), [SwitchedIn(80)], 90).facts, [(50, off(30, true, true))]);
    assert_eq!(after(silent(), [User(80, 7)], 90).facts, [(80, Fact::User(7))]);
}

#[test]
fn a_thread_that_a_sample_shows_running_was_not_asleep() {
    assert_eq!(after(Activity::new(50, false, true), [User(80, 7)], 90).facts, [(80, Fact::User(7))]);
}

#[test]
fn with_privilege_only_the_kernels_own_samples_are_kernel_time() {
    let records = [User(PERIOD, 7), Kernel(2 * PERIOD, vec![8, 9], Some(7)), Faults(9 * PERIOD)];
    let expected =
        [(PERIOD, Fact::User(7)), (2 * PERIOD, Fact::Kernel(vec![8, 9], Some(7))), (9 * PERIOD, Fact::Faults)];
    assert_eq!(facts(true, records, 20 * PERIOD), expected);
}

#[test]
fn without_privilege_the_missing_samples_are_kernel_time() {
    let records = [User(PERIOD, 7), Faults(2 * PERIOD + 5), User(4 * PERIOD, 8)];
    let kernel = facts(false, records, 4 * PERIOD).into_iter().filter(|(_, fact)| matches!(fact, Fact::Kernel(..)));
    let times: Vec<_> = kernel.map(|(ns, _)| (ns + PERIOD / 2) / PERIOD).collect();
    assert_eq!(times, [2, 3], "in periods");
}

#[test]
fn a_missing_sample_lies_where_it_was_due_though_the_thread_has_slept_since() {
    let (slept, woke) = (PERIOD + PERIOD / 4, 10 * PERIOD);
    let facts = facts(false, [User(0, 7), out(slept, false), SwitchedIn(woke)], woke + PERIOD / 2);
    assert_eq!(facts, [(0, Fact::User(7)), withheld(PERIOD), (slept, off(woke - slept, false, true))]);
}

#[test]
fn a_late_sample_is_not_a_missing_one() {
    let late = 2 * PERIOD + PERIOD / 3;
    let records = [User(PERIOD, 7), User(late, 7), User(3 * PERIOD, 7)];
    assert_eq!(facts(false, records, 4 * PERIOD), [PERIOD, late, 3 * PERIOD].map(|ns| (ns, Fact::User(7))));
}

#[test]
fn a_long_system_call_is_kernel_time_before_it_returns() {
    let expected = [(0, Fact::User(7)), withheld(PERIOD), withheld(2 * PERIOD), withheld(3 * PERIOD)];
    assert_eq!(facts(false, [User(0, 7)], 4 * PERIOD), expected);
}

#[test]
fn the_sampling_timer_stands_still_while_the_thread_is_off_the_core() {
    // Half a period before the sleep and one and a half after it: one sample is missing.
    let (asleep, awake) = (PERIOD / 2, 100 * PERIOD);
    let records = [User(0, 7), out(asleep, false), SwitchedIn(awake), User(awake + 3 * PERIOD / 2, 8)];
    let expected = [
        (0, Fact::User(7)),
        (asleep, off(awake - asleep, false, true)),
        withheld(awake + PERIOD / 2),
        (awake + 3 * PERIOD / 2, Fact::User(8)),
    ];
    assert_eq!(facts(false, records, awake + 2 * PERIOD), expected);
}

#[test]
fn lost_records_are_counted_and_nothing_is_made_up_for_their_time() {
    let (later, last) = (50 * PERIOD, 90 * PERIOD);
    let records = [User(0, 7), Lost(0), Lost(5), out(later, false), Lost(2), SwitchedIn(last), User(last + PERIOD, 8)];
    let activity = after(Activity::new(0, true, false), records, last + PERIOD);
    assert_eq!(activity.facts, [(0, Fact::User(7)), (last + PERIOD, Fact::User(8))]);
    assert_eq!(activity.lost_records, 7);
}

#[test]
fn a_switch_in_without_its_switch_out_makes_up_no_kernel_time() {
    assert_eq!(facts(false, [User(0, 7), SwitchedIn(50 * PERIOD)], 50 * PERIOD), [(0, Fact::User(7))]);
}
