//! Marks as CLOG2 records: a region is a state, and the rest are solo events. A pad holds the act and the label.

use std::hash::BuildHasher;

use clog2::{BareEvent, Body, CargoEvent, EventDef, MessageEvent, StateDef, Text};
use ranktrace_model::marks::{
    Act, Cargo, Descriptions, FIRST_SOLO_NUMBER, FIRST_STATE_NUMBER, Label, LabelId, LabelKind, Mark,
};
use rustc_hash::FxBuildHasher;

/// Far above the events that MPE hands out. Those of calls lie from here on.
pub(crate) const END_OF_MPE_EVENTS: i32 = 100_000;
/// The events of names lie from here on.
const FIRST_HASHED: i32 = 1 << 30;
const ACT_SHIFT: u32 = 29;
/// Jumpshot knows these, and calls have none of them.
const COLORS: [&str; 8] = ["wheat", "salmon", "khaki", "plum", "aquamarine", "tan", "pink", "turquoise"];

/// The events of a label's records. They must agree between processes that cannot ask each other, so they are MPE's own
/// where it would have handed those out, and else a hash. MPE's converter pairs a state that is nested in itself
/// wrongly, so each `level` of that has others.
pub fn events(kind: LabelKind, name: &str, numbers: Option<[i32; 2]>, level: usize) -> [i32; 2] {
    match numbers {
        Some(pair @ [start @ FIRST_STATE_NUMBER..FIRST_SOLO_NUMBER, end])
            if start % 2 == 0 && end == start + 1 && level == 0 =>
        {
            pair
        }
        Some(pair @ [solo @ FIRST_SOLO_NUMBER..END_OF_MPE_EVENTS, same]) if solo == same => pair,
        _ => {
            let start =
                FIRST_HASHED | (FxBuildHasher.hash_one((kind, name, numbers, level)) as i32 & (FIRST_HASHED - 2));
            [start, start + i32::from(kind == LabelKind::Region)]
        }
    }
}

/// Names a label's events. It must precede the first of them. Whatever the program gave, MPE's tools take it. A
/// region with no format of its own gets that of the `counts` at its ends, which may be empty.
pub fn define(label: &Label, descriptions: &Descriptions, counts: &str) -> Body {
    let name = Text::new(descriptions.name(label));
    let given = descriptions.of(label).and_then(|found| found.color.split(':').next()).map(str::trim);
    let by_name = || COLORS[FxBuildHasher.hash_one(&label.name) as usize % COLORS.len()];
    let color = Text::new(given.filter(|color| !color.is_empty()).unwrap_or_else(by_name));
    let own = descriptions.format(label);
    let format = Some(Text::new(if own.is_empty() && label.kind == LabelKind::Region { counts } else { own }));
    let format = format.filter(|format| clog2::cargo::decode(&format.to_str(), &[0; 32]).is_ok());
    let format = format.unwrap_or(Text::new(""));
    match label.kind {
        LabelKind::Region => state(label.events, color, name, format),
        _ => Body::EventDef(EventDef { event: label.events[0], pad: [0; 4], color, name, format }),
    }
}

pub(crate) fn state([start_event, end_event]: [i32; 2], color: Text<24>, name: Text<32>, format: Text<40>) -> Body {
    Body::StateDef(StateDef { state: start_event / 2, start_event, end_event, pad: [0; 4], color, name, format })
}

/// The mark's record, and for a logged message one more that Jumpshot draws an arrow from.
#[inline(never)]
pub(crate) fn encode(&Mark { event, label, act, cargo }: &Mark) -> impl Iterator<Item = Body> + use<> {
    let pad = ((act as u32) << ACT_SHIFT | label.0).to_be_bytes();
    let own = cargo.map_or(Body::Bare(BareEvent { event, pad }), |cargo| Body::Cargo(CargoEvent { event, pad, cargo }));
    [own].into_iter().chain(arrow(act, cargo).map(Body::Message))
}

pub(crate) fn arrow(act: Act, cargo: Option<Cargo>) -> Option<MessageEvent> {
    let event = match act {
        Act::Send => MessageEvent::SEND,
        Act::Receive => MessageEvent::RECEIVE,
        _ => return None,
    };
    let cargo = cargo?;
    let [peer_rank, tag, bytes] = std::array::from_fn(|at| i32::from_be_bytes(cargo.as_chunks().0[at]));
    (peer_rank >= 0).then_some(MessageEvent { event, peer_icomm: 0, peer_rank, tag, bytes: bytes.max(0), pad: [0; 4] })
}

/// `None` if no mark has this event.
pub(crate) fn read(BareEvent { event, pad }: BareEvent, cargo: Option<Cargo>) -> Option<Mark> {
    let pad = u32::from_be_bytes(pad);
    let act = Act::from_repr((pad >> ACT_SHIFT) as usize)?;
    let label = LabelId(pad & ((1 << ACT_SHIFT) - 1));
    is_of_mark(event).then_some(Mark { event, label, act, cargo })
}

pub fn is_of_mark(event: i32) -> bool {
    matches!(event, FIRST_STATE_NUMBER..END_OF_MPE_EVENTS | FIRST_HASHED..)
}
