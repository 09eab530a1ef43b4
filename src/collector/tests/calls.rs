//! The same slots give the same events, totals and snapshot: by the fast path or slot by slot, and plain or packed.

mod common;

use std::convert::Infallible;
use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ranktrace_collector::{
    Budget, CallObserver, ClockPair, Collector, Log, Prefetch, RingReader, TimeScale, drain, snapshot,
};
use ranktrace_formats::Item;
use ranktrace_model::function::Kind;
use ranktrace_model::ledger::ThreadLevel;
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{
    ANY_TAG, CommRank, Event, Function, Object, ObjectId, Outcome, Paradigm, Role, SiteId, Stacks, Totals, WorldRank,
};
use ranktrace_ring::file::RingHeader;
use ranktrace_ring::ring::{Cell, Producer, Ring};
use ranktrace_ring::slot::{Completion, Definition, Operation, Slot};
use ranktrace_trace::{Catalog, Focus, Silent};

use common::{chunks, items};

const CALLS: [Function; 9] = [
    Function::MPI_Send,
    Function::MPI_Isend,
    Function::MPI_Recv,
    Function::MPI_Irecv,
    Function::MPI_Wait,
    Function::MPI_Waitall,
    Function::MPI_Barrier,
    Function::MPI_Bcast,
    Function::MPI_Ibcast,
];
const RANKS: i32 = 3;

/// One call of a thread. `site` is a place in [`CALLS`].
#[derive(Clone, Copy, Debug)]
struct Act {
    site: u32,
    object: u32,
    peer: i32,
    tag: i32,
    bytes: u32,
    /// The ticks before it, and in it.
    ticks: [u64; 2],
    fails: bool,
    /// The thread first gives all its sites other numbers.
    renumbers: bool,
}

/// A loop of a few calls, of which some differ now and then.
fn acts() -> impl Strategy<Value = Vec<Act>> {
    let bytes = prop_oneof![12 => Just(8), 2 => 0..5000u32, 1 => any::<u32>()];
    let act = (0..CALLS.len() as u32, 0..2u32, -1..RANKS, prop_oneof![4 => -1..2, 1 => 0..40], bytes);
    let turn =
        (prop::option::weighted(0.1, act.clone()), [0..300u64, 0..300u64], [0.01, 0.003].map(prop::bool::weighted));
    (prop::collection::vec(act, 1..8), prop::collection::vec(turn, 100..600)).prop_map(|(body, turns)| {
        let acts = body.iter().cycle().zip(turns).map(|(&usual, (other, ticks, [fails, renumbers]))| {
            let (site, object, peer, tag, bytes) = other.unwrap_or(usual);
            Act { site, object, peer, tag, bytes, ticks, fails, renumbers }
        });
        acts.collect()
    })
}

fn sites<const N: usize>(calls: [Function; N]) -> impl Iterator<Item = Slot> {
    (0..).zip(calls).flat_map(|(id, call)| chunks(Definition::Site { id, call, frames: Vec::new() }))
}

/// What the hooks would push.
fn slots(thread: u32, acts: &[Act]) -> Vec<Slot> {
    let mut slots = vec![Slot::ThreadStart { tid: thread, ticks: 1, pthread: 1 }];
    for id in (0..2).filter(|_| thread == 0) {
        let members = (0..RANKS).map(|rank| WorldRank((rank + id) % RANKS)).collect();
        let (id, kind) = (ObjectId(id as u32), Kind::Communicator);
        let object = Object {
            id,
            identity: id.0.into(),
            kind,
            made_by: Some(Function::MPI_Comm_dup),
            members,
            remote: None,
            destinations: Vec::new(),
            name: None,
        };
        slots.extend(chunks(Definition::Object(object)));
    }
    slots.extend(chunks(Definition::Started(ThreadLevel::Multiple)));
    let mut calls = CALLS;
    slots.extend(sites(calls));
    let (mut now, mut handles) = (10 + 20_000 * u64::from(thread), Vec::new());
    for (serial, &Act { site, object, peer, tag, bytes, ticks: [before, inside], fails, renumbers }) in (1..).zip(acts)
    {
        if renumbers {
            calls.rotate_left(1);
            slots.extend(sites(calls));
        }
        // No two threads' times are equal, so there is one right order.
        let [start, ticks] = [now + before, now + before + inside].map(|ticks| 2 * ticks + u64::from(thread));
        now += before + inside;
        let [source, true_tag] = [peer, tag].map(|asked| if asked < 0 { before as i32 % RANKS } else { asked });
        let handle = u64::from(thread) << 32 | serial;
        let begin = |operation, peer, tag, bytes| Slot::Begin {
            operation,
            term: (start % 3) as u8,
            site,
            ticks: start,
            object,
            peer,
            tag,
            bytes,
        };
        let (enter, send) =
            (Slot::Enter { site, ticks: start, subject: 0 }, begin(Operation::Send, CommRank(source), true_tag, bytes));
        let post = begin(
            Operation::Post,
            if peer < 0 { CommRank::ANY } else { CommRank(peer) },
            if tag < 0 { ANY_TAG } else { tag },
            0,
        );
        let leave = |handle| Slot::Leave { exit: Outcome::Returned, ticks, handle };
        let finish = |handle| Slot::Finish { source: CommRank(source), ticks, handle, tag: true_tag, bytes };
        let call = calls[site as usize];
        slots.extend(match call {
            Function::MPI_Send if fails => vec![send, Slot::Leave { exit: Outcome::Failed, ticks, handle: 0 }],
            Function::MPI_Send => vec![send, leave(0)],
            Function::MPI_Recv => vec![post, finish(0)],
            Function::MPI_Isend | Function::MPI_Irecv => {
                handles.push(handle);
                vec![if call == Function::MPI_Isend { send } else { post }, leave(handle)]
            }
            Function::MPI_Wait if !handles.is_empty() => {
                vec![enter, finish(handles.remove(true_tag as usize % handles.len()))]
            }
            Function::MPI_Wait | Function::MPI_Waitall => {
                let (completion, tag, bytes) = (Completion::Done, true_tag, bytes.into());
                let done = handles.drain(handles.len() / 2..).map(|handle| Slot::Completed {
                    completion,
                    source: CommRank(source),
                    tag,
                    handle,
                    bytes,
                });
                [enter, Slot::Completing { ticks }].into_iter().chain(done).chain([leave(0)]).collect()
            }
            Function::MPI_Barrier => vec![begin(Operation::Collective, CommRank::NONE, -1, 0), leave(0)],
            Function::MPI_Ibcast => {
                handles.push(handle);
                vec![begin(Operation::Collective, CommRank(source), 8, bytes), leave(handle)]
            }
            _ => vec![begin(Operation::Collective, CommRank(source), 8, bytes), leave(0)],
        });
    }
    slots
}

/// If it is `watchful`, no call may pass unseen.
struct Onlooker {
    stacks: Stacks,
    watchful: bool,
    strides: u32,
}

impl CallObserver for Onlooker {
    fn stacks(&mut self) -> &mut Stacks {
        &mut self.stacks
    }

    fn quiet_until(&self) -> i64 {
        if self.watchful { i64::MIN } else { i64::MAX }
    }

    fn passed(&mut self, _: SiteId) {
        self.strides += 1;
    }
}

impl Prefetch for Onlooker {}

/// The records that `merge` makes of a file.
fn merged(file: &[u8]) -> Vec<u8> {
    let stored = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stored, file).unwrap();
    let (run, mut merged) = (Catalog::open(&[&stored]).unwrap().runs.remove(0), Cursor::new(Vec::new()));
    let faults = ranktrace_trace::merge(&run, &Focus::default(), Vec::new(), &mut merged, &Silent).unwrap();
    assert!(faults.is_empty(), "{faults:?}");
    merged.into_inner()
}

/// Returns the file first.
fn collect(threads: &[Vec<Slot>], watchful: bool, plain_size: u64) -> (Vec<u8>, Totals, Snapshot) {
    let mut collector = Collector::new(Log::default(), TimeScale::new(ClockPair { ticks: 0, ns: 0 }, true));
    collector.set_budget(Budget { plain_size, ..Budget::default() }, 0);
    collector.scale.advance(ClockPair { ticks: 3_000_000, ns: 1_000_000 });
    let rings: Vec<(RingHeader, Vec<Cell>)> =
        threads.iter().map(|_| (RingHeader::default(), (0..1 << 13).map(|_| Cell::default()).collect())).collect();
    let mut readers = Vec::new();
    for ((header, cells), slots) in rings.iter().zip(threads) {
        let mut producer = Producer::new(Ring { positions: &header.positions, cells });
        for slot in slots {
            producer.renew();
            producer.push(slot.to_words());
        }
        readers.push(RingReader::new(collector.new_decoder(), header, &[], cells, 0));
    }
    readers.iter_mut().for_each(|reader| reader.consumer.refresh());
    let mut onlooker = Onlooker { stacks: Stacks::default(), watchful, strides: 0 };
    let turn = |reader: &mut RingReader, bound| {
        reader.collect::<Onlooker>(&mut collector, &mut onlooker, bound, u64::MAX);
        Ok::<_, Infallible>(())
    };
    let Ok(()) = drain(&mut readers, |reader| reader, [u64::MAX; 2], turn);
    assert_eq!(onlooker.strides == 0, watchful);
    let snapshot = snapshot::whole(&collector, &readers.iter().collect::<Vec<_>>(), &onlooker.stacks);
    collector.log.write_totals();
    (common::file(&mut collector), collector.log.totals, snapshot)
}

#[test]
fn a_wildcard_receive_that_outlives_its_communicator_is_counted_on_it() {
    let act = |site| Act { site, object: 1, peer: -1, tag: 7, bytes: 8, ticks: [9, 9], fails: false, renumbers: false };
    let mut slots = slots(0, &[3, 4, 3, 4].map(act));
    let wait = slots.len() - 2;
    slots.insert(wait, Slot::Freed { object: 1, ticks: slots[wait].ticks().unwrap() });
    for watchful in [false, true] {
        let (_, _, snapshot) = collect(&[slots.clone()], watchful, u64::MAX);
        let freed = snapshot.objects.iter().find(|state| state.object.id == ObjectId(1)).unwrap();
        assert_eq!(freed.messages.iter().map(|counts| counts.received.count).sum::<u32>(), 2);
    }
}

#[test]
fn calls_nest_where_the_outer_one_does_not_hide_the_inner() {
    let region = Function::define("GOMP_parallel", Paradigm::OpenMp, Role::Scope);
    let write = Function::define("write", Paradigm::Io, Role::FileIo);
    let functions = [region, Function::MPI_File_write, write, Function::MPI_Cancel];
    let enter = |site, us: u64| Slot::Enter { site, ticks: 3000 * us, subject: 0 };
    let leave = |us: u64| Slot::Leave { exit: Outcome::Returned, ticks: 3000 * us, handle: 0 };
    // The last `MPI_File_write` hides MPI's calls, so the `MPI_Cancel` shows that the thread has jumped out of it.
    let calls = [enter(0, 10), enter(1, 20), enter(2, 30), leave(34), leave(40), enter(1, 50), enter(3, 60), leave(61)];
    let slots =
        slots(0, &[]).into_iter().chain(sites(functions)).chain(calls).chain([Slot::ThreadEnd { ticks: 3000 * 100 }]);
    let (file, totals, _) = collect(&[slots.collect()], true, u64::MAX);
    let events = items(&file).into_iter().filter_map(|(.., item)| match item {
        Item::Event(ns, Event::Enter { call, .. }) => Some(format!("{} {call:?}", (ns + 500) / 1000)),
        Item::Event(ns, Event::Leave { call, outcome, .. }) => {
            Some(format!("{} {call:?} {outcome:?}", (ns + 500) / 1000))
        }
        _ => None,
    });
    let expected = [
        "10 GOMP_parallel",
        "20 MPI_File_write",
        "30 write",
        "34 write Returned",
        "40 MPI_File_write Returned",
        "50 MPI_File_write",
        "60 MPI_File_write Unwound",
        "60 MPI_Cancel",
        "61 MPI_Cancel Returned",
        "100 GOMP_parallel Unwound",
    ];
    assert_eq!(events.collect::<Vec<_>>(), expected);
    let counted =
        totals.calls.iter().filter(|total| total.count > 0).map(|total| (total.count, (total.ns + 500) / 1000));
    assert_eq!(counted.collect::<Vec<_>>(), [(1, 90), (2, 30), (1, 4), (1, 1)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn whole_calls_give_what_single_slots_give(threads in prop::collection::vec(acts(), 1..3)) {
        let slots: Vec<_> = (0..).zip(&threads).map(|(thread, acts)| slots(thread, acts)).collect();
        let (quick, slow) = (collect(&slots, false, u64::MAX), collect(&slots, true, u64::MAX));
        prop_assert_eq!(slow.1.calls.iter().map(|total| total.count).sum::<u64>(), threads.concat().len() as u64);
        // Not records, since only the inner loop joins two events in one.
        let [own, theirs] = [&quick.0, &slow.0].map(|file| items(file));
        prop_assert_eq!(own.iter().zip(&theirs).find(|(quick, slow)| quick != slow), None);
        prop_assert_eq!(own.len(), theirs.len());
        prop_assert_eq!((quick.1, quick.2), (slow.1, slow.2));
    }

    #[test]
    fn a_packed_run_merges_to_the_records_of_the_plain_one(
        threads in prop::collection::vec(acts(), 1..3),
        plain_size in prop_oneof![Just(0), 0..4000u64],
        watchful: bool,
    ) {
        let slots: Vec<_> = (0..).zip(&threads).map(|(thread, acts)| slots(thread, acts)).collect();
        let (packed, plain) = (collect(&slots, watchful, plain_size), collect(&slots, watchful, u64::MAX));
        prop_assert!(merged(&packed.0) == merged(&plain.0));
        prop_assert_eq!((packed.1, packed.2), (plain.1, plain.2));
        prop_assert!(plain_size > 0 || items(&packed.0).iter().all(|(.., item)| matches!(item, Item::Note(..))));
    }
}
