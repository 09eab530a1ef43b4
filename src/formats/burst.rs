//! Whole calls, written one after another with few checks. This is the encoder's half of the collector's fast path.

use clog2::{ByteOrder, Record};
use ranktrace_model::{Event, PostingId};

use crate::plain;

/// The sizes of the records for an entry or a return, for a message, and for any other event.
const BARE: usize = 32;
const MESSAGE: usize = 48;
const OTHER: usize = 40;
/// Where the fields that a template leaves open end in their records. A record's last field is its pad.
const MESSAGE_TAG: usize = MESSAGE - 8;
const MESSAGE_BYTES: usize = MESSAGE - 4;
const TAG_OR_REQUEST: usize = OTHER - 4;

/// Room for the longest call that a template can hold, which is a blocking receive.
pub type CallRoom = [u8; BARE + OTHER + MESSAGE + BARE];

pub struct Burst<'a> {
    /// The next call goes at its start.
    pub room: &'a mut [u8],
    /// No call may start earlier.
    pub latest: i64,
}

/// A call's records, to be written again and again with other times, ids, tags and sizes of messages.
///
/// The caller owes the method for its kind of call, and a message of less than 2 GiB. Each method returns the length
/// that it wrote. A `request` of 0 stands for a call that begins none.
#[derive(Clone, Copy)]
pub struct Template {
    records: CallRoom,
    length: usize,
}

impl Template {
    /// Encodes the events of one call. The template is good for as long as the process's rank stays the same.
    pub fn new(rank: i32, thread: u32, events: &[Event]) -> Self {
        let (mut records, mut length) = ([0; _], 0);
        let mut put = |body| {
            let record = Record { time: 0.0, icomm: 0, rank, thread: thread as i32, body };
            record.encode(ByteOrder::Big, &mut records[length..][..record.size()]);
            length += record.size();
        };
        let joined = plain::join(events).map(&mut put);
        events.iter().skip(joined.map_or(0, |()| 2)).for_each(|event| plain::encode(event, &mut put));
        Self { records, length }
    }

    #[inline(always)]
    pub fn send(&self, times: [i64; 2], [tag, bytes]: [u32; 2], request: u32, room: &mut CallRoom) -> usize {
        let fields = [(MESSAGE_TAG, tag), (MESSAGE_BYTES, bytes), (MESSAGE + BARE, request)];
        self.fill([MESSAGE, 0], times, fields, room)
    }

    /// A collective's size is part of its template.
    #[inline(always)]
    pub fn collective(&self, times: [i64; 2], request: u32, room: &mut CallRoom) -> usize {
        match self.length == 2 * BARE {
            true => self.fill([0, 0], times, [(BARE, request)], room),
            false => self.fill([OTHER, 0], times, [(OTHER + BARE, request)], room),
        }
    }

    /// A call that posts a receive and returns.
    #[inline(always)]
    pub fn post(&self, times: [i64; 2], tag: u32, posting: PostingId, room: &mut CallRoom) -> usize {
        self.fill([OTHER, 0], times, [(TAG_OR_REQUEST, tag), (OTHER, posting.0)], room)
    }

    /// The tags are the one that was asked for, and the message's.
    #[inline(always)]
    pub fn receive(&self, times: [i64; 2], tags: [u32; 2], bytes: u32, id: PostingId, room: &mut CallRoom) -> usize {
        let (tag, bytes) = ((OTHER + MESSAGE_TAG, tags[1]), (OTHER + MESSAGE_BYTES, bytes));
        let fields = [(TAG_OR_REQUEST, tags[0]), (OTHER, id.0), tag, bytes, (OTHER + MESSAGE, id.0)];
        self.fill([OTHER, MESSAGE], times, fields, room)
    }

    #[inline(always)]
    pub fn wait_for_receive(
        &self,
        times: [i64; 2],
        [tag, bytes]: [u32; 2],
        id: PostingId,
        room: &mut CallRoom,
    ) -> usize {
        self.fill([0, MESSAGE], times, [(MESSAGE_TAG, tag), (MESSAGE_BYTES, bytes), (MESSAGE, id.0)], room)
    }

    #[inline(always)]
    pub fn wait_for_request(&self, times: [i64; 2], request: u32, room: &mut CallRoom) -> usize {
        self.fill([0, OTHER], times, [(TAG_OR_REQUEST, request)], room)
    }

    /// The entry is followed by a record of `early` bytes, and the return is preceded by one of `late` bytes. Each of
    /// the `fields` comes with the offset at which it ends, counted from the end of the entry's record.
    #[inline(always)]
    fn fill<const N: usize>(
        &self,
        [early, late]: [usize; 2],
        times: [i64; 2],
        fields: [(usize, u32); N],
        room: &mut CallRoom,
    ) -> usize {
        let records = &mut room[..BARE + early + late + BARE];
        records.copy_from_slice(&self.records[..records.len()]);
        let [entered, left] = times.map(|ns| plain::seconds(ns).to_be_bytes());
        for (at, time) in [(0, entered), (BARE, entered), (BARE + early, left), (BARE + early + late, left)] {
            records[at..at + 8].copy_from_slice(&time);
        }
        for (end, value) in fields {
            records[BARE + end - 4..BARE + end].copy_from_slice(&value.to_be_bytes());
        }
        records.len()
    }
}
