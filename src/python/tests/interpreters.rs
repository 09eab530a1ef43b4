//! Reads real interpreters while they run `tests/programs/python_frames.py`, which says what its frames are.
//!
//! `PYTHONS` has the interpreters' paths, with colons between them. By default, `python3` is tested.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use ranktrace_python::{Frame, Interpreter, MAX_FRAMES, Memory, Source};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/python_frames.py");

struct Child(File);

impl Memory for Child {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(bytes, address).ok()
    }
}

/// The script while it waits.
struct Stop {
    python: String,
    minor: u8,
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    symbols: [u64; 2],
    interpreter: Interpreter,
    memory: Child,
    case: String,
    /// The frames of each thread by its `pthread_t`, as the script has told them.
    expected: BTreeMap<u64, Vec<Source>>,
}

impl Stop {
    fn state(&mut self, pthread: u64) -> u64 {
        let threads = self.interpreter.threads(&mut self.memory);
        threads.iter().find(|thread| thread.0 == pthread).unwrap_or_else(|| panic!("{self} lacks a thread")).1
    }

    fn frames(&mut self, pthread: u64) -> Vec<(Frame, Source)> {
        let state = self.state(pthread);
        let frames = self.interpreter.sample(&mut self.memory, state);
        let mut source = |frame| self.interpreter.source(&mut self.memory, frame).expect("a live frame has a source");
        frames.into_iter().map(|frame| (frame, source(frame))).collect()
    }

    fn only_thread(&self) -> u64 {
        assert_eq!(self.expected.len(), 1);
        *self.expected.keys().next().unwrap()
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "{} at '{}'", self.python, self.case)
    }
}

/// Waits until the child's threads all sleep. The one that has reported a stop then waits for its input.
fn settle(pid: u32) {
    let sleeps = |task: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(task.unwrap().path().join("status")).is_ok_and(|status| status.contains("State:\tS"))
    };
    while !std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().all(sleeps) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Visits the stops with these names, or all at which the script's threads stand still if none is named, in each
/// interpreter.
fn at_stops(cases: &[&str], mut visit: impl FnMut(&mut Stop)) {
    for python in std::env::var("PYTHONS").unwrap_or("python3".into()).split(':') {
        let mut child = Command::new(python).arg(SCRIPT).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let first: Vec<u64> = lines.next().unwrap().split('\t').map(|number| number.parse().unwrap()).collect();
        let (minor, symbols) = (first[0] as u8, [first[1], first[2]]);
        let mut memory = Child(File::open(format!("/proc/{}/mem", child.id())).unwrap());
        let interpreter = Interpreter::new([3, minor], symbols[0], symbols[1], &mut memory).expect("a known version");
        let (python, case, expected) = (python.to_owned(), String::new(), BTreeMap::new());
        let mut stop = Stop { python, minor, symbols, interpreter, memory, case, expected };
        let (mut thread, mut seen) = (0, HashSet::new());
        for line in lines {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["thread", pthread] => {
                    thread = pthread.parse().unwrap();
                    stop.expected.insert(thread, Vec::new());
                }
                ["frame", function, file, line] => {
                    let source = Source { function: function.into(), file: file.into(), line: line.parse().unwrap() };
                    stop.expected.entry(thread).or_default().push(source);
                }
                ["stop", case] => {
                    stop.case = case.into();
                    if cases.contains(&case) || (cases.is_empty() && !["running", "shutdown"].contains(&case)) {
                        if case != "running" {
                            settle(child.id());
                        }
                        visit(&mut stop);
                        seen.insert(case.to_owned());
                    }
                    stop.expected.clear();
                    child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
                }
                _ => panic!("the script has printed {line:?}"),
            }
        }
        assert!(child.wait().unwrap().success() && stop.case == "shutdown", "{stop} has ended too soon");
        assert!(cases.iter().all(|&case| seen.contains(case)), "of {cases:?}, the script has only {seen:?}");
    }
}

#[test]
fn every_thread_has_the_frames_that_python_tells() {
    at_stops(&[], |stop| {
        assert!(!stop.interpreter.is_finalizing(&mut stop.memory), "{stop}");
        assert_eq!(stop.interpreter.threads(&mut stop.memory).len(), stop.expected.len(), "{stop}");
        for (pthread, mut expected) in stop.expected.clone() {
            expected.truncate(MAX_FRAMES);
            let sources: Vec<_> = stop.frames(pthread).into_iter().map(|(_, source)| source).collect();
            assert_eq!(sources, expected, "{stop}");
        }
    });
}

#[test]
fn equal_frames_have_equal_sources_though_addresses_are_reused() {
    let mut known = HashMap::new();
    at_stops(&["reused"], |stop| {
        for (frame, source) in stop.frames(stop.only_thread()) {
            assert_eq!(known.entry((stop.python.clone(), frame)).or_insert(source.clone()), &source, "{stop}");
        }
        // A frame whose code has been freed may have no source, but never that of other code.
        for ((_, frame), source) in known.iter().filter(|((python, _), _)| *python == stop.python) {
            let now = stop.interpreter.source(&mut stop.memory, *frame);
            assert!(now.as_ref().is_none_or(|now| now == source), "{stop} has {now:?} for {source:?}");
        }
    });
}

#[test]
fn a_frame_is_an_entry_if_c_has_called_it() {
    at_stops(&["plain", "callback", "generator expression", "specialized constructor"], |stop| {
        let frames = stop.frames(stop.only_thread());
        let entries: Vec<_> = frames.iter().filter(|(frame, _)| frame.is_entry).map(|(_, it)| &it.function).collect();
        // With free threading, 3.13 specializes nothing. Its `_PyRuntime` has a flag for that.
        let mut is_free_threaded = [0];
        stop.memory.read(stop.symbols[0] + 16, &mut is_free_threaded).unwrap();
        let has_shim = stop.minor > 13 || (stop.minor == 13 && is_free_threaded == [0]);
        let expected = match (stop.case.as_str(), stop.minor) {
            (_, ..=10) => frames.iter().map(|(_, source)| source.function.as_str()).collect(),
            ("callback", _) => vec!["key", "<module>"],
            ("generator expression", _) => vec!["main.<locals>.<genexpr>", "<module>"],
            ("specialized constructor", _) if !has_shim => vec!["Shape.__init__", "<module>"],
            _ => vec!["<module>"],
        };
        assert_eq!(entries, expected, "{stop}");
    });
}

#[test]
fn shutting_down_is_noticed() {
    at_stops(&["shutdown"], |stop| assert!(stop.interpreter.is_finalizing(&mut stop.memory), "{stop}"));
}

#[test]
fn samples_of_a_running_thread_are_stacks_that_it_can_have() {
    const POSSIBLE: [&[&str]; 4] = [&[], &["spin_left"], &["spin_leaf", "spin_left"], &["spin_right"]];
    at_stops(&["running"], |stop| {
        let state = stop.state(stop.only_thread());
        let (mut possible, mut impossible) = (0, 0);
        let deadline = Instant::now() + Duration::from_secs(20);
        while possible + impossible < 500 && Instant::now() < deadline {
            let frames = stop.interpreter.sample(&mut stop.memory, state);
            let names = frames.iter().map(|&frame| Some(stop.interpreter.source(&mut stop.memory, frame)?.function));
            let names: Vec<_> = names.flatten().filter(|name| name.starts_with("spin")).collect();
            match names.split_last() {
                Some((outer, inner)) if outer == "spin" && POSSIBLE.iter().any(|&it| it == inner) => possible += 1,
                Some(_) => impossible += 1,
                None => {}
            }
        }
        // Two readings may be spoilt in the same way, which is so for up to 4 in 100 in this tight loop.
        assert!(possible >= 425, "{stop} has {possible} possible samples, and {impossible} others");
    });
}

/// The child's memory with some words replaced. It notes the words that are read, and counts the work.
struct Damaged<'a> {
    child: &'a mut Child,
    replaced: Vec<(u64, u64)>,
    words: BTreeMap<u64, u64>,
    reads: usize,
}

impl Memory for Damaged<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.reads += 1;
        assert!(self.reads < 200_000 && bytes.len() <= 4 << 20, "the work is not bounded");
        self.child.read(address, bytes)?;
        for (at, word) in (address..).step_by(8).zip(bytes.chunks(8)).take(16) {
            self.words.insert(at, word.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)));
        }
        for (at, byte) in self.replaced.iter().flat_map(|&(at, word)| (at..).zip(word.to_ne_bytes())) {
            bytes.get_mut(at.wrapping_sub(address) as usize).into_iter().for_each(|place| *place = byte);
        }
        Some(())
    }
}

/// Reads all that there is, and returns the words that this has touched.
fn read_all(stop: &mut Stop, replaced: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    let mut memory = Damaged { child: &mut stop.memory, replaced, words: BTreeMap::new(), reads: 0 };
    if let Some(interpreter) = Interpreter::new([3, stop.minor], stop.symbols[0], stop.symbols[1], &mut memory) {
        interpreter.is_finalizing(&mut memory);
        let threads = interpreter.threads(&mut memory);
        assert_eq!(threads.iter().collect::<HashSet<_>>().len(), threads.len(), "a thread is listed twice");
        for &(_, state) in threads.iter().take(2) {
            let frames = interpreter.sample(&mut memory, state);
            assert!(frames.len() <= MAX_FRAMES);
            frames.iter().take(8).for_each(|&frame| drop(interpreter.source(&mut memory, frame)));
        }
    }
    memory.words.into_iter().collect()
}

#[test]
fn damaged_words_cause_no_panic_and_bounded_work() {
    at_stops(&["specialized constructor", "4-byte name"], |stop| {
        let words = read_all(stop, Vec::new());
        let (known, stop) = (words.iter().map(|&(_, word)| word).collect::<Vec<_>>(), std::cell::RefCell::new(stop));
        let extreme = prop::sample::select(vec![0, 1, 4096, 4 << 20, i32::MAX as u64, 1 << 31, 1 << 63, !7, !0]);
        let word = prop_oneof![extreme, any::<u64>(), prop::sample::select(known)];
        let config = Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&prop::collection::vec((any::<Index>(), word), 1..6), |damage| {
            read_all(&mut stop.borrow_mut(), damage.iter().map(|(at, word)| (at.get(&words).0, *word)).collect());
            Ok(())
        });
        outcome.unwrap();
    });
}

#[test]
fn lists_that_lead_back_to_themselves_end() {
    at_stops(&["plain"], |stop| {
        let words = read_all(stop, Vec::new());
        // Each word is made to point to each object that it may belong to.
        let objects: HashSet<_> = words.iter().map(|&(_, word)| word).collect();
        let cycles = words.iter().flat_map(|&(at, _)| (0..8).map(move |field| (at, at - 8 * field)));
        let cycles: Vec<_> = cycles.filter(|(_, object)| objects.contains(object)).collect();
        assert!(cycles.len() > 20, "{stop}");
        cycles.into_iter().for_each(|cycle| drop(read_all(stop, vec![cycle])));
    });
}
