//! Whole calls, written one after another with few checks. This is the encoder's half of the collector's fast path.

use clog2::{Body, ByteOrder, Record};
use ranktrace_model::{Event, Function, PostingId, SiteId};

use crate::plain;

/// The sizes of the records for an entry or a return, for a message, and for any other event.
const BARE: usize = 32;
const MESSAGE: usize = 48;
const OTHER: usize = 40;

/// Room for the longest call: its entry and return, a posting or a receive, and two completions.
pub type CallRoom = [u8; BARE + MESSAGE + 2 * OTHER + BARE];

pub struct Burst<'a> {
    /// The next call goes at its start.
    pub room: &'a mut [u8],
    /// No call may start earlier.
    pub latest: i64,
    /// What the records carry. A [`Template`] is good only while it stays the same.
    pub rank: i32,
    pub thread: i32,
}

/// Writes the events of one call.
pub struct CallWriter<'a> {
    room: &'a mut CallRoom,
    rank: i32,
    thread: i32,
    pub length: usize,
}

impl<'a> CallWriter<'a> {
    #[inline(always)]
    pub fn new(room: &'a mut CallRoom, rank: i32, thread: i32) -> Self {
        Self { room, rank, thread, length: 0 }
    }

    #[inline(always)]
    pub fn event(&mut self, ns: i64, event: &Event) {
        plain::encode(
            event,
            #[inline(always)]
            |body| self.put(ns, body),
        );
    }

    /// Writes the call's entry, and the event of its operation.
    #[inline(always)]
    pub fn enter(&mut self, ns: i64, call: Function, site: SiteId, operation: &Event) {
        if let Some(body) = plain::join(call, site, operation) {
            return self.put(ns, body);
        }
        self.event(ns, &Event::Enter { call, site });
        self.event(ns, operation);
    }

    #[inline(always)]
    fn put(&mut self, ns: i64, body: Body) {
        let record = Record { time: plain::seconds(ns), icomm: 0, rank: self.rank, thread: self.thread, body };
        record.encode(ByteOrder::Big, &mut self.room[self.length..][..record.size()]);
        self.length += record.size();
    }
}

/// A call as a [`CallWriter`] wrote it, to be written again with other times and ids. The caller owes the method for
/// its kind of call. Each returns the length that it wrote, and takes 0 for a call that begins no request.
#[derive(Clone, Copy)]
pub struct Template(pub CallRoom);

impl Template {
    #[inline(always)]
    pub fn send(&self, times: [i64; 2], request: u32, room: &mut CallRoom) -> usize {
        self.stamp([MESSAGE, 0], times, [(BARE + MESSAGE + BARE, request)], room)
    }

    /// `length` is that of the first writing.
    #[inline(always)]
    pub fn collective(&self, length: usize, times: [i64; 2], request: u32, room: &mut CallRoom) -> usize {
        match length == 2 * BARE {
            true => self.stamp([0, 0], times, [(2 * BARE, request)], room),
            false => self.stamp([OTHER, 0], times, [(BARE + OTHER + BARE, request)], room),
        }
    }

    /// A call that posts a receive and returns.
    #[inline(always)]
    pub fn post(&self, times: [i64; 2], posting: PostingId, room: &mut CallRoom) -> usize {
        self.stamp([OTHER, 0], times, [(BARE + OTHER, posting.0), (BARE + OTHER + BARE, 0)], room)
    }

    #[inline(always)]
    pub fn blocking_receive(&self, times: [i64; 2], posting: PostingId, room: &mut CallRoom) -> usize {
        self.stamp([OTHER, MESSAGE], times, [(BARE + OTHER, posting.0), (BARE + OTHER + MESSAGE, posting.0)], room)
    }

    #[inline(always)]
    pub fn wait_for_receive(&self, times: [i64; 2], posting: PostingId, room: &mut CallRoom) -> usize {
        self.stamp([0, MESSAGE], times, [(BARE + MESSAGE, posting.0)], room)
    }

    #[inline(always)]
    pub fn wait_for_request(&self, times: [i64; 2], request: u32, room: &mut CallRoom) -> usize {
        self.stamp([0, OTHER], times, [(BARE + OTHER - 4, request)], room)
    }

    /// The entry is followed by a record of `early` bytes, and the return preceded by one of `late` bytes. Each of the
    /// `ids` comes with the offset at which it ends.
    #[inline(always)]
    fn stamp<const N: usize>(
        &self,
        [early, late]: [usize; 2],
        times: [i64; 2],
        ids: [(usize, u32); N],
        room: &mut CallRoom,
    ) -> usize {
        let records = &mut room[..BARE + early + late + BARE];
        records.copy_from_slice(&self.0[..records.len()]);
        let [entered, left] = times.map(|ns| plain::seconds(ns).to_be_bytes());
        for (at, time) in [(0, entered), (BARE, entered), (BARE + early, left), (BARE + early + late, left)] {
            records[at..at + 8].copy_from_slice(&time);
        }
        for (end, id) in ids {
            records[end - 4..end].copy_from_slice(&id.to_be_bytes());
        }
        records.len()
    }
}
