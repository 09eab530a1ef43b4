//! Events and notes come back as they went in.

use clog2::{BareEvent, Body, ConstDef, Record, Text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ranktrace_formats::{DecodeError, Decoder, Item, plain};
use ranktrace_model::files::FileId;
use ranktrace_model::{
    Event, Function, FunctionDef, Members, Module, Note, ObjectId, Outcome, Paradigm, PostingId, RequestId, Role,
    SiteId, Waker, WorldRank,
};

fn record(ns: i64, body: Body) -> Record {
    Record { time: plain::seconds(ns), icomm: 0, rank: 0, thread: 0, body }
}

/// The items of some records, in a trace that has defined these functions.
fn decode(
    ns: i64,
    functions: &[FunctionDef],
    bodies: impl IntoIterator<Item = Body>,
) -> Result<Vec<Item>, DecodeError> {
    let mut decoder = Decoder::default();
    for body in functions.iter().flat_map(|function| plain::encode_note(&Note::Function(function.clone()))) {
        decoder.decode(&record(0, body))?;
    }
    let items: Result<Vec<_>, _> = bodies.into_iter().map(|body| decoder.decode_all(&record(ns, body))).collect();
    Ok(items?.concat())
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let bytes = prop_oneof![0..1u64 << 32, any::<u64>()];
    let ids = (0..Function::LISTED.len(), 0..=ObjectId::MAX, 1..=RequestId::MAX, any::<u32>());
    (ids, any::<(i32, i32, bool)>(), bytes).prop_map(|((call, id, request, count), (peer, tag, flag), bytes)| {
        let (call, site, object, peer) = (Function::LISTED[call], SiteId(id), ObjectId(id), WorldRank(peer));
        let (request, posting) = (RequestId(request), PostingId(count));
        let outcome = [Outcome::Returned, Outcome::Failed, Outcome::Unwound, Outcome::Open][count as usize % 4];
        vec![
            Event::Enter { call, site },
            Event::Leave {
                call,
                outcome,
                request: flag.then_some(request),
                counts: (tag > 0).then_some([bytes, 1, 2, !bytes]),
            },
            Event::Send { comm: object, to: peer, tag, bytes },
            Event::Post { comm: object, from: peer, tag, posting },
            Event::Receive { posting, from: peer, tag, bytes },
            Event::Withdrawn { posting, cancelled: flag },
            Event::Probe { comm: object, from: peer, tag },
            Event::Collective { object, root: peer, bytes },
            Event::Put { object, target: peer, bytes },
            Event::Get { object, target: peer, bytes },
            Event::Sync { object, target: peer, is_exclusive: flag },
            Event::Accessed { file: FileId(count as u16), bytes },
            Event::Completed { request, freed: flag },
            Event::Polled { site, count, ns: bytes },
            Event::Held(Waker { thread: Some(id), site: Some(site) }),
            Event::Woken { by: Waker { thread: Some(id), site: flag.then_some(site) }, ago_ns: bytes },
            Event::Freed { object },
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_small_collective_shares_the_record_of_its_entry(site in 0..1u32 << 15, object in 0..256u32, bytes in 0..2048u64, root in -2..0) {
        let (call, site) = (Function::MPI_Allreduce, SiteId(site));
        let collective = Event::Collective { object: ObjectId(object), root: WorldRank(root), bytes };
        let body = plain::join(&[Event::Enter { call, site }, collective]);
        prop_assert_eq!(body.is_some(), site.0 < 16_384 && object < 128 && bytes < 1024 && WorldRank(root) == WorldRank::NONE);
        if let Some(body) = body {
            let items = [Event::Enter { call, site }, collective].map(|event| Item::Event(0, event));
            prop_assert_eq!(decode(0, &[call.definition()], [body]), Ok(items.into()));
        }
    }

    #[test]
    fn events_keep_their_values_and_true_times(events in events(), ns in 0..13 * 86_400_000_000_000i64, late in 0..1000i64) {
        let Event::Enter { call, .. } = events[0] else { unreachable!() };
        for event in events {
            let mut bodies = Vec::from_iter((late != 0).then(|| plain::earlier(late as u64)));
            plain::encode(&event, |body| bodies.push(body));
            prop_assert_eq!(decode(ns, &[call.definition()], bodies), Ok(vec![Item::Event(ns - late, event)]));
        }
    }

    #[test]
    fn notes_of_any_length_come_back(path: Vec<u8>, padding in 0..80usize) {
        let note = Note::Module(Module { path, ..Module::default() });
        let bytes = [plain::store(&note), vec![0; padding]].concat();
        prop_assert_eq!(decode(7, &[], plain::encode_stored(&bytes)), Ok(vec![Item::Note(7, Box::new(note))]));
    }


    #[test]
    fn groups_keep_their_members(ranks in prop::collection::vec(-3..6i32, 0..40)) {
        let members: Members = ranks.iter().copied().map(WorldRank).collect();
        let back: Vec<_> = (0..).map_while(|rank| members.get(ranktrace_model::CommRank(rank))).map(|peer| peer.0).collect();
        prop_assert_eq!(members.size() as usize, ranks.len());
        prop_assert_eq!(back, ranks);
    }
}

#[test]
fn a_trace_of_a_later_format_is_refused_by_name() {
    let Some(Body::ConstDef(mut piece)) = plain::encode_note(&Note::ThreadEnd).next() else { panic!() };
    piece.event += 1 << 8;
    assert_eq!(
        decode(0, &[], [Body::ConstDef(piece)]),
        Err(DecodeError::NewerFormat { found: plain::FORMAT_VERSION + 1 })
    );
}

#[test]
fn a_note_with_any_bit_changed_is_damaged() {
    let stored = plain::store(&Note::Stalled { ns: 123_456_789 });
    for bit in 0..8 * stored.len() {
        let mut changed = stored.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(decode(0, &[], plain::encode_stored(changed)), Err(DecodeError::DamagedNote), "bit {bit}");
    }
}

#[test]
fn an_event_means_the_function_that_its_trace_defines() {
    let mut entry = Vec::new();
    plain::encode(&Event::Enter { call: Function::MPI_Send, site: SiteId(0) }, |body| entry.push(body));
    assert!(matches!(decode(0, &[], entry.clone()), Err(DecodeError::UnknownEvent { .. })));

    let defined = |name: &str| {
        let function = FunctionDef {
            name: name.into(),
            paradigm: Paradigm::OpenMp,
            role: Role::Barrier,
            ..Function::MPI_Send.definition()
        };
        match decode(0, &[function], entry.clone()).unwrap()[..] {
            [Item::Event(_, Event::Enter { call, .. })] => call,
            _ => panic!("no entry"),
        }
    };
    assert_eq!(defined("MPI_Recv"), Function::MPI_Recv);
    let later = defined("GOMP_barrier");
    assert_eq!((later.name(), later.paradigm(), later.role()), ("GOMP_barrier", Paradigm::OpenMp, Role::Barrier));
}

/// Format 1 holds ids, not names. The checksum is of the names of release 0.1.0, in the order of their ids.
#[test]
fn format_1_keeps_the_ids_of_its_functions() {
    let mut decoder = Decoder::default();
    // A note of format 1 with its first and last flags and one byte, which says `ThreadEnd`.
    let note = ConstDef { event: i32::from_be_bytes([b'R', b'T', 1, 0xc1]), value: 5 << 24, name: Text::new("") };
    assert_eq!(decoder.decode(&record(0, Body::ConstDef(note))), Ok(Some(Item::Note(0, Box::new(Note::ThreadEnd)))));
    let functions = (0..381).map(|id| {
        match decoder.decode(&record(0, Body::Bare(BareEvent { event: 100_000 + 2 * id, pad: [0; 4] }))) {
            Ok(Some(Item::Event(_, Event::Enter { call, .. }))) if Function::LISTED.contains(&call) => call,
            other => panic!("id {id} gives {other:?}"),
        }
    });
    let names = functions.flat_map(|function| function.name().bytes());
    assert_eq!(names.fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())), 171_471_956);
}
