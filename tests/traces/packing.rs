//! Any events in any order mean the same packed as plain.

use std::fs;

use proptest::prelude::*;
use ranktrace_formats::Encoder;
use ranktrace_formats::first_block::{self, StoredSnapshot, TIMELINE_START};
use ranktrace_model::marks::{Act, Label, LabelId, LabelKind};
use ranktrace_model::*;

use crate::build::{merged, only_run, process};
use crate::merging::quick;

fn marker() -> Label {
    let (kind, name) = (LabelKind::Marker, "here");
    let events = ranktrace_formats::marks::events(kind, name, None, 0);
    Label { id: LabelId(0), kind, parent: None, name: name.into(), format: String::new(), numbers: None, events }
}

/// Its fields are mostly from a few values, so that shapes come again.
fn event() -> impl Strategy<Value = Event> {
    let (small, id) =
        (|| prop_oneof![6 => 0..2i32, 1 => any::<i32>()], prop_oneof![6 => 0..2u32, 1 => 0..=ObjectId::MAX]);
    (0..20, id, small(), small(), small(), prop_oneof![6 => 0..2u64, 1 => any::<u64>()]).prop_map(
        |(kind, id, peer, tag, count, bytes)| {
            let (call, site, object) = (Function::LISTED[id as usize % 100], SiteId(id), ObjectId(id));
            let (peer, count, flag) = (WorldRank(peer), count as u32, tag == 0);
            let (request, posting) = (RequestId(count % RequestId::MAX + 1), PostingId(count));
            let outcome = [Outcome::Returned, Outcome::Failed, Outcome::Unwound, Outcome::Open][count as usize % 4];
            let by = Waker { thread: (tag != 1).then_some(id), site: flag.then_some(site) };
            let counts = (bytes > 0).then_some([bytes, 1, 2, !bytes]);
            match kind {
                0 => Event::Send { comm: object, to: peer, tag, bytes },
                1 => Event::Post { comm: object, from: peer, tag, posting },
                2 => Event::Receive { posting, from: peer, tag, bytes },
                3 => Event::Withdrawn { posting, cancelled: flag },
                4 => Event::Probe { comm: object, from: peer, tag },
                5 => Event::Collective { object, root: peer, bytes },
                6 => Event::Put { object, target: peer, bytes },
                7 => Event::Get { object, target: peer, bytes },
                8 if bytes % 3 == 0 => Event::Accessed { file: ranktrace_model::files::FileId(tag as u16), bytes },
                8 => Event::Sync { object, target: peer, is_exclusive: bytes % 3 == 1 },
                9 => Event::Completed { request, freed: flag },
                10 => Event::Polled { site, count, ns: bytes },
                11 => Event::Held(by),
                12 => Event::Woken { by, ago_ns: bytes },
                13 => Event::Freed { object },
                14 => Event::Mark(marker().mark(Act::Instant, flag.then_some([bytes as u8; 32]))),
                15..18 => Event::Enter { call, site },
                _ => Event::Leave { call, outcome, request: flag.then_some(request), counts },
            }
        },
    )
}

/// Each has its thread, the time since the last one, the event, and whether a note or a new chunk comes before it.
type Steps = Vec<(u32, i64, Event, [bool; 2])>;

fn records(steps: &Steps, is_packed: bool) -> Vec<u8> {
    let (mut encoder, mut ns) = (Encoder::default(), 1000);
    if is_packed {
        encoder.start_packing(i64::MAX, &[]);
        encoder.begin_chunk(0, &Standing::default());
    }
    encoder.note(0, 0, &Note::Label(marker()));
    for &(thread, gap_ns, ref event, [has_note, has_chunk]) in steps {
        if has_note {
            encoder.note(thread, ns, &Note::Stalled { ns: 7 });
        } else if has_chunk && is_packed {
            encoder.begin_chunk(0, &Standing::default());
        }
        ns += gap_ns;
        encoder.event(thread, ns, event);
    }
    let mut file = first_block::encode(&process(7).header, 2, StoredSnapshot::default());
    file.resize(TIMELINE_START as usize, 0);
    file.extend(std::mem::take(encoder.pages()).into_tail());
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("0.clog2"), file).unwrap();
    fs::read(merged(&only_run(&directory), &directory, "merged")).unwrap()
}

proptest! {
    #![proptest_config(quick())]
    #[test]
    fn packed_events_merge_to_the_records_of_plain_ones(
        steps in prop::collection::vec(
            (prop_oneof![5 => Just(0), 1 => Just(1u32)], prop_oneof![Just(0), -20..300i64, 0..1i64 << 33], event(), [0.02, 0.02].map(prop::bool::weighted)),
            1..200,
        ),
    ) {
        let plain = records(&steps, false);
        prop_assert!(records(&steps, true) == plain);
        let more = (0, 0, Event::Enter { call: Function::MPI_Send, site: SiteId(0) }, [false; 2]);
        prop_assert!(records(&[steps, vec![more]].concat(), true) != plain);
    }
}
