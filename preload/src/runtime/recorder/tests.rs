use std::sync::{Barrier, Once};

use super::life_cycle::{RECORDER, STAGE};
use super::stage::{SharedStage, Stage};
use super::*;

/// Makes the test process record, into private rings and without a flusher. No test may end this recording.
pub fn start_without_flusher() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let mut key = 0;
        // SAFETY: `on_exit` takes what `thread::register` stores.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(thread::on_exit)) }, 0);
        RECORDER.store(Box::leak(Box::new(Recorder::new(key, Clock::Monotonic))), Ordering::Release);
        // This thread never ends, so the recording is never parked.
        expect_thread();
        STAGE.0.change(Stage::Dormant, || Stage::Recording);
    });
}

#[test]
fn a_recording_starts_parks_and_resumes() {
    let stage = SharedStage::new();
    for step in [Stage::Dormant, Stage::Recording, Stage::Parked, Stage::Recording].windows(2) {
        assert_eq!((stage.get(), stage.is_recording()), (step[0], step[0] == Stage::Recording));
        assert!(!stage.change(step[1], || unreachable!("the change is from another stage")));
        assert!(stage.change(step[0], || {
            assert_eq!((stage.get(), stage.is_recording()), (Stage::Changing, false));
            step[1]
        }));
    }
}

#[test]
fn a_recording_that_fails_while_it_starts_stays_over_until_a_fork() {
    let stage = SharedStage::new();
    stage.change(Stage::Dormant, || {
        stage.end();
        Stage::Recording
    });
    assert_eq!(stage.get(), Stage::Over);
    stage.reset_after_fork();
    assert_eq!(stage.get(), Stage::Dormant);
}

#[test]
fn one_of_several_threads_starts_the_recording_and_the_others_wait_for_it() {
    let (stage, barrier, starts) = (SharedStage::new(), Barrier::new(8), AtomicU32::new(0));
    let race = || {
        barrier.wait();
        stage.change(Stage::Dormant, || {
            starts.fetch_add(1, Ordering::Relaxed);
            std::thread::yield_now();
            Stage::Recording
        });
        assert!(stage.await_change(Duration::from_secs(60)) && stage.is_recording());
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(race))));
    assert_eq!(starts.into_inner(), 1);
}

#[test]
fn the_wait_for_a_change_has_a_limit() {
    let stage = SharedStage::new();
    stage.change(Stage::Dormant, || {
        assert!(!stage.await_change(Duration::from_millis(1)));
        Stage::Recording
    });
}

#[test]
fn a_rank_that_exits_without_finalizing_has_aborted() {
    let recorder = Recorder::new(0, Clock::Monotonic);
    assert_eq!(recorder.final_state(), State::Exited);
    recorder.join(World { rank: 1, size: 2, library: String::new(), job: None });
    assert_eq!((recorder.final_state(), recorder.is_first()), (State::Aborted, false));
    recorder.set_state(State::Finalized);
    assert_eq!(recorder.final_state(), State::Exited);
}

#[test]
fn the_header_shows_a_failure_but_not_in_place_of_an_abort() {
    let recorder = Recorder::new(0, Clock::Monotonic);
    recorder.failed.store(true, Ordering::Relaxed);
    assert_eq!([recorder.request().state, recorder.final_state()], [State::Stopped; 2]);
    recorder.set_state(State::Aborted);
    assert_eq!([recorder.request().state, recorder.final_state()], [State::Aborted; 2]);
}

#[test]
fn a_flusher_that_does_not_end_in_time_is_not_waited_for_again() {
    let recorder = Recorder::new(0, Clock::Monotonic);
    recorder.is_flushing.store(true, Ordering::Relaxed);
    assert!(!recorder.await_end_of_flusher(Duration::from_millis(1)));
    assert!(!recorder.await_end_of_flusher(Duration::MAX));
    recorder.flusher_has_ended();
    assert!(recorder.await_end_of_flusher(Duration::MAX));
}

#[test]
fn an_exec_that_fails_leaves_the_recording_as_it_was() {
    let recorder = Recorder::new(0, Clock::Monotonic);
    assert_eq!(recorder.try_to_leave(|| recorder.request().state), State::Exited);
    assert_eq!(recorder.request().state, State::Running);
}
