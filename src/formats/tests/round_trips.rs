//! Events and notes come back as they went in.

use clog2::{Body, Record};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ranktrace_formats::plain::{self, DecodeError, Decoder, Item};
use ranktrace_model::{Event, Function, Members, Module, Note, ObjectId, Outcome, Peer, PostingId, RequestId, SiteId};

fn decode(ns: i64, bodies: impl IntoIterator<Item = Body>) -> Result<Vec<Item>, DecodeError> {
    let mut decoder = Decoder::default();
    let record = |body| Record { time: plain::seconds(ns), icomm: 0, rank: 0, thread: 0, body };
    bodies.into_iter().filter_map(|body| decoder.decode(&record(body)).transpose()).collect()
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let bytes = prop_oneof![0..1u64 << 32, any::<u64>()];
    let ids = (0..Function::LISTED.len(), 0..=ObjectId::MAX, 1..=RequestId::MAX, any::<u32>());
    (ids, any::<(i32, i32, bool)>(), bytes).prop_map(|((call, id, request, count), (peer, tag, flag), bytes)| {
        let (call, site, object, peer) = (Function::LISTED[call], SiteId(id), ObjectId(id), Peer(peer));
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
            Event::Sync { object, target: peer },
            Event::Completed { request, freed: flag },
            Event::Polled { site, count, ns: bytes },
            Event::Held { site },
            Event::Freed { object },
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_small_collective_shares_the_record_of_its_entry(site in 0..1u32 << 15, object in 0..256u32, bytes in 0..2048u64, root in -2..0) {
        let (call, site) = (Function::MPI_Allreduce, SiteId(site));
        let collective = Event::Collective { object: ObjectId(object), root: Peer(root), bytes };
        let body = plain::join(call, site, &collective);
        prop_assert_eq!(body.is_some(), site.0 < 16_384 && object < 128 && bytes < 1024 && Peer(root) == Peer::NONE);
        if let Some(body) = body {
            let mut decoder = Decoder::default();
            let entry = decoder.decode(&Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body });
            prop_assert_eq!(entry, Ok(Some(Item::Event(0, Event::Enter { call, site }))));
            prop_assert_eq!([decoder.take_joined(), decoder.take_joined()], [Some(collective), None]);
        }
    }

    #[test]
    fn events_keep_their_values_and_true_times(events in events(), ns in 0..13 * 86_400_000_000_000i64, late in 0..1000i64) {
        for event in events {
            let mut bodies = Vec::from_iter((late != 0).then(|| plain::earlier(late as u64)));
            plain::encode(&event, |body| bodies.push(body));
            prop_assert_eq!(decode(ns, bodies), Ok(vec![Item::Event(ns - late, event)]));
        }
    }

    #[test]
    fn notes_of_any_length_come_back(path: Vec<u8>, padding in 0..80usize) {
        let note = Note::Module(Module { path, ..Module::default() });
        let bytes = [note.to_bytes(), vec![0; padding]].concat();
        prop_assert_eq!(decode(7, plain::encode_note(&bytes)), Ok(vec![Item::Note(7, Box::new(note))]));
    }


    #[test]
    fn groups_keep_their_members(ranks in prop::collection::vec(-3..6i32, 0..40)) {
        let members: Members = ranks.iter().copied().map(Peer).collect();
        let back: Vec<_> = (0..).map_while(|rank| members.get(rank)).map(|peer| peer.0).collect();
        prop_assert_eq!(members.size() as usize, ranks.len());
        prop_assert_eq!(back, ranks);
    }
}

#[test]
fn a_trace_of_a_later_format_is_refused_by_name() {
    let Some(Body::ConstDef(mut piece)) = plain::encode_note(&Note::ThreadEnd.to_bytes()).next() else { panic!() };
    piece.event += 1 << 8;
    assert_eq!(decode(0, [Body::ConstDef(piece)]), Err(DecodeError::NewerFormat { found: plain::FORMAT_VERSION + 1 }));
}

/// Traces hold ids, not names. When functions are appended to the table, the figures here stay as they are.
#[test]
fn calls_keep_their_ids() {
    let names = Function::LISTED[..381].iter().flat_map(|call| call.name().bytes());
    assert_eq!(names.fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())), 171_471_956);
}
