//! One sequence of packets, in which each name is spelled out once and then goes by a number.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::proto::{self, DebugAnnotation, Interned, InternedData, TracePacket, TrackDescriptor, TrackEvent};

/// Each kind of name has numbers of its own.
#[derive(Clone, Copy)]
pub enum NameKind {
    Event,
    Key,
    Value,
}

pub struct Sequence<W> {
    out: W,
    buffer: Vec<u8>,
    /// The ids of the names so far, indexed by [`NameKind`].
    known: [FxHashMap<Box<str>, u64>; 3],
    /// The names that go out with the next packet.
    fresh: Option<Box<InternedData>>,
    /// The annotations of the next event.
    annotations: Vec<DebugAnnotation>,
    tracks: u64,
    /// The slices and instants so far.
    pub slices: u64,
}

impl<W: Write> Sequence<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let (buffer, known, fresh, annotations) = Default::default();
        let mut sequence = Self { out, buffer, known, fresh, annotations, tracks: 0, slices: 0 };
        sequence.write(&mut TracePacket { sequence_flags: proto::INCREMENTAL_STATE_CLEARED, ..Default::default() })?;
        Ok(sequence)
    }

    fn write(&mut self, packet: &mut TracePacket) -> io::Result<()> {
        (packet.trusted_packet_sequence_id, packet.interned_data) = (1, self.fresh.take());
        prost::encoding::message::encode(proto::PACKET, packet, &mut self.buffer);
        if self.buffer.len() >= 1 << 18 { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        self.out.flush()
    }

    pub fn intern(&mut self, kind: NameKind, name: &str) -> u64 {
        let known = &mut self.known[kind as usize];
        if let Some(&iid) = known.get(name) {
            return iid;
        }
        let (iid, fresh) = (known.len() as u64 + 1, self.fresh.get_or_insert_default());
        known.insert(name.into(), iid);
        let names = match kind {
            NameKind::Event => &mut fresh.event_names,
            NameKind::Key => &mut fresh.debug_annotation_names,
            NameKind::Value => &mut fresh.debug_annotation_string_values,
        };
        names.push(Interned { iid, name: name.to_owned() });
        iid
    }

    /// Describes a new track, given its id, and returns that.
    pub fn track(&mut self, describe: impl FnOnce(u64) -> TrackDescriptor) -> io::Result<u64> {
        self.tracks += 1;
        let track_descriptor = Some(Box::new(TrackDescriptor { uuid: self.tracks, ..describe(self.tracks) }));
        self.write(&mut TracePacket { track_descriptor, ..Default::default() }).map(|()| self.tracks)
    }

    fn annotate(&mut self, key: &str, value: DebugAnnotation) {
        let name_iid = self.intern(NameKind::Key, key);
        self.annotations.push(DebugAnnotation { name_iid, ..value });
    }

    /// Annotates the next event, if there is a value. [`Self::interned`] and [`Self::text`] do the same.
    pub fn number(&mut self, key: &str, value: Option<impl TryInto<i64>>) {
        if let Some(value) = value {
            let int_value = Some(value.try_into().unwrap_or(i64::MAX));
            self.annotate(key, DebugAnnotation { int_value, ..Default::default() });
        }
    }

    pub fn interned(&mut self, key: &str, string_value_iid: Option<u64>) {
        if string_value_iid.is_some() {
            self.annotate(key, DebugAnnotation { string_value_iid, ..Default::default() });
        }
    }

    pub fn text(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.annotate(key, DebugAnnotation { string_value: Some(text.to_owned()), ..Default::default() });
        }
    }

    pub fn event(&mut self, ns: i64, event: TrackEvent) -> io::Result<()> {
        self.slices += u64::from(event.name_iid.is_some());
        let mut packet = TracePacket {
            timestamp: Some(ns.max(0) as u64),
            track_event: Some(TrackEvent { debug_annotations: std::mem::take(&mut self.annotations), ..event }),
            sequence_flags: proto::NEEDS_INCREMENTAL_STATE,
            ..Default::default()
        };
        let result = self.write(&mut packet);
        self.annotations = packet.track_event.map(|event| event.debug_annotations).unwrap_or_default();
        self.annotations.clear();
        result
    }

    /// Writes an event that takes no time. `flows` has its flow ids, if any.
    pub fn instant(&mut self, track_uuid: u64, name: &str, ns: i64, flows: TrackEvent) -> io::Result<()> {
        let name_iid = Some(self.intern(NameKind::Event, name));
        self.event(ns, TrackEvent { r#type: proto::INSTANT, track_uuid, name_iid, ..flows })
    }

    /// Readers sort events by time, and keep the file's order among equals. So if two slices of a track touch,
    /// the earlier must be written first.
    pub fn slice(&mut self, track_uuid: u64, name: &str, start_ns: i64, end_ns: i64) -> io::Result<()> {
        let name_iid = Some(self.intern(NameKind::Event, name));
        self.event(start_ns, TrackEvent { r#type: proto::SLICE_BEGIN, track_uuid, name_iid, ..Default::default() })?;
        self.event(end_ns, TrackEvent { r#type: proto::SLICE_END, track_uuid, ..Default::default() })
    }
}
