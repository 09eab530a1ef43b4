//! The flusher's inner loop. In a program's loop, a call differs from an earlier one of its site and peer only in its
//! times, its ids, and its message's tag and size. The cache keeps that call's records as a template, and counts its
//! repeats in a batch, which is added to the totals all at once.

use ranktrace_formats::burst::{Burst, CallRoom, Template};
use ranktrace_model::snapshot::Action;
use ranktrace_model::{
    ANY_TAG, CallTotal, CommRank, Event, ObjectId, Outcome, PostingId, RequestId, Site, SiteId, Totals, WorldRank,
};
use ranktrace_ring::ring::{Cell, read_word};
use ranktrace_ring::slot::{Operation, Slot, tag, word};

use super::Prefetch;
use crate::objects::Direction;
use crate::requests::{Pending, Posted, Requests};
use crate::sites::Aliases;
use crate::time_scale::Segment;

const FEW: usize = 256;
const MANY: usize = 4096;
/// A small cache gives way to a large one after replacing this many entries, which takes about as long as making that.
const MAX_REPLACED: usize = 8192;
/// Set in the key of an entry that has no batch, so that one comparison tells a call that can simply be counted.
const IDLE: u64 = 1 << 31;

const SEND: u16 = tag::Begin | (Operation::Send as u16) << 8;
const POST: u16 = tag::Begin | (Operation::Post as u16) << 8;
const COLLECTIVE: u16 = tag::Begin | (Operation::Collective as u16) << 8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Send,
    Post,
    Collective,
    Receive,
    WaitForReceive,
    WaitForRequest,
}

/// All that decides a call's template: its [head](word::HEAD) combined with its kind, its [route](word::ROUTE), and a
/// collective's size or a blocking receive's source. The route of a wait has a world rank, and not the communicator's.
type Key = [u64; 3];

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Entry {
    key: Key,
    kind: Kind,
    site: SiteId,
    object: ObjectId,
    /// The message's source or destination, or the collective's root.
    peer: WorldRank,
    /// The calls that are not in the totals yet, and their time.
    calls: u32,
    ns: u64,
    /// The tag and the size of the last call's message. The first `counted` calls had others, with `bytes` in all.
    message: u64,
    counted: u32,
    bytes: u64,
    template: Template,
}

/// One thread's cache. Each size has its own code, which needs no bounds check.
pub(super) enum CallCache {
    Small(Table<FEW>),
    Large(Table<MANY>),
}

/// It is direct-mapped.
pub(super) struct Table<const ENTRIES: usize> {
    entries: Box<[Entry; ENTRIES]>,
    batches: Batches,
}

/// All of the cache that a call needs only if it begins a batch.
struct Batches {
    /// The indexes of the entries that have one.
    used: Vec<u32>,
    replaced: usize,
    /// The site and the time of each that has been added since the last [`CallCache::settle`].
    settled: Vec<(SiteId, u64)>,
    /// What the records carry.
    rank: i32,
    thread: u32,
}

/// What the cache reads and changes of the collector's state.
pub(super) struct Context<'a> {
    pub aliases: &'a Aliases,
    pub requests: &'a mut Requests,
    pub totals: &'a mut Totals,
}

#[inline(always)]
fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

/// A slot's tag and size. `None` if the size does not fit in a message's record.
#[inline(always)]
fn message(cell: &Cell) -> Option<[u32; 2]> {
    Some(read_word(cell, word::MESSAGE)).filter(|&word| word as i64 >= 0).map(halves)
}

impl CallCache {
    pub fn new(rank: i32, thread: u32) -> Self {
        Self::Small(Table::new(rank, thread))
    }

    pub fn rank(&self) -> i32 {
        let (Self::Small(Table { batches, .. }) | Self::Large(Table { batches, .. })) = self;
        batches.rank
    }

    /// The cache, or an empty large one if it is too small and that takes at most `bytes`. It must be settled.
    pub fn grown(self, bytes: usize) -> Self {
        match self {
            Self::Small(Table { batches, .. })
                if batches.replaced > MAX_REPLACED && MANY * size_of::<Entry>() <= bytes =>
            {
                Self::Large(Table::new(batches.rank, batches.thread))
            }
            cache => cache,
        }
    }

    pub fn take<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        segment: &Segment,
        burst: &mut Burst,
        cx: &mut Context,
    ) -> usize {
        match self {
            Self::Small(table) => table.take::<P>(calls, segment, burst, cx),
            Self::Large(table) => table.take::<P>(calls, segment, burst, cx),
        }
    }

    /// Adds all batches to the totals. Returns the site and the time of each since it was last called.
    pub fn settle(&mut self, cx: &mut Context) -> impl Iterator<Item = (SiteId, u64)> + use<'_> {
        let (entries, Batches { used, settled, .. }) = match self {
            Self::Small(table) => (&mut table.entries[..], &mut table.batches),
            Self::Large(table) => (&mut table.entries[..], &mut table.batches),
        };
        settled.extend(used.drain(..).map(|index| entries[index as usize].settle(cx)));
        settled.drain(..).filter(|&(_, ns)| ns != 0)
    }
}

impl<const ENTRIES: usize> Table<ENTRIES> {
    #[cold]
    #[inline(never)]
    fn new(rank: i32, thread: u32) -> Self {
        let (route, template) = ((ObjectId(0), WorldRank::NONE), Template::new(0, 0, &[]));
        let empty = Entry::new([IDLE, 0, 0], Kind::Post, SiteId(0), route, template);
        // `Box::new` would build the array in the stack.
        let Ok(entries) = vec![empty; ENTRIES].try_into() else { unreachable!() };
        Self { entries, batches: Batches { used: Vec::new(), replaced: 0, settled: Vec::new(), rank, thread } }
    }

    /// Writes and counts calls up to the first that it cannot take, and returns how many it took. It calls nothing in
    /// the usual case, and so has all registers to itself.
    #[inline(never)]
    fn take<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        segment: &Segment,
        burst: &mut Burst,
        cx: &mut Context,
    ) -> usize {
        let (mut room, mut latest, mut rest) = (std::mem::take(&mut burst.room), burst.latest, calls.iter());
        while let (Some(call @ [first, last]), Some(out)) = (rest.as_slice().first(), room.first_chunk_mut()) {
            P::ahead_of(call, out);
            let ticks = [first, last].map(|cell| read_word(cell, word::TICKS));
            let Some(times) = segment.span(ticks).filter(|&[start, _]| start >= latest) else { break };
            let written = match (Slot::kind_in(first), Slot::kind_in(last)) {
                (SEND, tag::Leave) => self.begin(Kind::Send, call, times, out, cx),
                (POST, tag::Leave) => self.begin(Kind::Post, call, times, out, cx),
                (COLLECTIVE, tag::Leave) => self.begin(Kind::Collective, call, times, out, cx),
                (POST, tag::Finish) => self.receive(call, times, out, cx),
                (tag::Enter, tag::Finish) => self.wait(call, times, out, cx),
                _ => None,
            };
            let Some(length) = written else { break };
            (room, latest) = (&mut room[length..], times[1]);
            rest.next();
        }
        (burst.room, burst.latest) = (room, latest);
        calls.len() - rest.len()
    }

    /// Takes a call that begins one operation. Like the next two methods, it returns the length of the call's records,
    /// or `None` if it has left the call to the general path.
    #[inline(always)]
    fn begin(
        &mut self,
        kind: Kind,
        call: &[Cell; 2],
        times: [i64; 2],
        out: &mut CallRoom,
        cx: &mut Context,
    ) -> Option<usize> {
        let (handle, message @ [tag, bytes]) = (read_word(&call[1], word::HANDLE), message(&call[0])?);
        if handle == 0 && kind == Kind::Post {
            return None;
        }
        let size = if kind == Kind::Collective { bytes.into() } else { 0 };
        let entry =
            self.count(kind, [read_word(&call[0], word::HEAD), read_word(&call[0], word::ROUTE), size], times, cx)?;
        let &mut Entry { site, object, peer, .. } = entry;
        let mut begun = Pending { object, site, made_at: site, ..Pending::default() };
        if kind == Kind::Post {
            let posting = cx.requests.post(object, peer);
            begun.posted = Some(Posted { posting, from: peer, tag: tag as i32 });
            cx.requests.begin(handle, begun, times[1]);
            return Some(entry.template.post(times, tag, posting, out));
        }
        let action = if kind == Kind::Send {
            entry.set_message(message, cx);
            Action::Send { to: peer, tag: tag as i32, bytes: bytes.into() }
        } else {
            Action::Collective { number: cx.requests.objects.enter_collective(object, site, peer, tag as i32) }
        };
        (begun.action, begun.others) = (Some(action), 1);
        let request = if handle == 0 { 0 } else { cx.requests.begin(handle, begun, times[1])?.0 };
        Some(match kind {
            Kind::Send => entry.template.send(times, message, request, out),
            _ => entry.template.collective(times, request, out),
        })
    }

    #[inline(always)]
    fn receive(
        &mut self,
        [first, last]: &[Cell; 2],
        times: [i64; 2],
        out: &mut CallRoom,
        cx: &mut Context,
    ) -> Option<usize> {
        let ([asked, _], [tag, bytes]) = (message(first)?, message(last)?);
        let key = [read_word(first, word::HEAD), read_word(first, word::ROUTE), read_word(last, word::HEAD) >> 32];
        let entry = self.count(Kind::Receive, key, times, cx)?;
        let tag = if asked as i32 == ANY_TAG { tag } else { asked };
        entry.set_message([tag, bytes], cx);
        Some(entry.template.receive(times, [asked, tag], bytes, cx.requests.next_posting(), out))
    }

    #[inline(always)]
    fn wait(
        &mut self,
        [first, last]: &[Cell; 2],
        times: [i64; 2],
        out: &mut CallRoom,
        cx: &mut Context,
    ) -> Option<usize> {
        let head = read_word(first, word::HEAD);
        let length = match *cx.requests.find(read_word(last, word::HANDLE), times[0])? {
            Pending { posted: None, others: 1, request, .. } => self
                .count(Kind::WaitForRequest, [head, 0, 0], times, cx)?
                .template
                .wait_for_request(times, request.0, out),
            Pending { posted: Some(Posted { posting, from: asked, tag }), others: 0, object, .. } => {
                let [got, bytes] = message(last)?;
                let message = [if tag == ANY_TAG { got } else { tag as u32 }, bytes];
                let source = CommRank((read_word(last, word::HEAD) >> 32) as i32);
                let route =
                    u64::from(cx.requests.objects.source(object, asked, source).0 as u32) << 32 | u64::from(object.0);
                let entry = self.count(Kind::WaitForReceive, [head, route, 0], times, cx)?;
                entry.set_message(message, cx);
                cx.requests.unpost(object, asked);
                entry.template.wait_for_receive(times, message, posting, out)
            }
            _ => return None,
        };
        cx.requests.forget_found();
        Some(length)
    }

    /// Counts a call in its entry's batch, and returns the entry.
    #[inline(always)]
    fn count(
        &mut self,
        kind: Kind,
        [head, route, detail]: Key,
        times: [i64; 2],
        cx: &mut Context,
    ) -> Option<&mut Entry> {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let head = head | (kind as u64) << 16;
        let index =
            ((head ^ detail ^ route.rotate_left(20)).wrapping_mul(MIXER) >> (u64::BITS - ENTRIES.ilog2())) as usize;
        let (entry, has_detail) = (&mut self.entries[index], matches!(kind, Kind::Collective | Kind::Receive));
        if entry.key[0] != head || entry.key[1] != route || (has_detail && entry.key[2] != detail) {
            self.batches.begin((index, entry), kind, (head, route), detail, cx)?;
        }
        entry.calls += 1;
        entry.ns += (times[1] - times[0]) as u64;
        Some(entry)
    }
}

impl Batches {
    /// Begins a batch in an entry for the call with this key, unless such calls must take the general path.
    #[cold]
    #[inline(never)]
    fn begin(
        &mut self,
        (index, entry): (usize, &mut Entry),
        kind: Kind,
        (head, route): (u64, u64),
        detail: u64,
        cx: &mut Context,
    ) -> Option<()> {
        let is_idle = entry.key[0] & IDLE != 0;
        if entry.key != [head | IDLE, route, detail] {
            let new = self.entry(kind, [head, route, detail], cx)?;
            self.settled.push(std::mem::replace(entry, new).settle(cx));
            self.replaced += 1;
        }
        entry.key[0] = head;
        self.used.extend(is_idle.then_some(index as u32));
        Some(())
    }

    fn entry(&self, kind: Kind, key @ [head, route, detail]: Key, cx: &mut Context) -> Option<Entry> {
        let Site { id: site, call, .. } = cx.aliases.plain_site(halves(head)[1])?;
        let (comm, rank, objects) = (ObjectId(halves(route)[0]), halves(route)[1] as i32, &mut cx.requests.objects);
        let asked = match kind {
            Kind::WaitForReceive | Kind::WaitForRequest => WorldRank(rank),
            _ => objects
                .world_rank(comm, CommRank(rank))
                .filter(|&peer| peer != WorldRank::NONE || kind == Kind::Collective)?,
        };
        let peer = if kind == Kind::Receive { objects.source(comm, asked, CommRank(detail as i32)) } else { asked };
        let (posting, tag) = (PostingId(0), 0);
        let enter = Event::Enter { call, site };
        let post = Event::Post { comm, from: asked, tag, posting };
        let receive = Event::Receive { posting, from: peer, tag, bytes: 0 };
        let leave = Event::Leave { call, outcome: Outcome::Returned, request: None, counts: None };
        let events: &[Event] = match kind {
            Kind::Send if peer == WorldRank::ANY => return None,
            Kind::Send => &[enter, Event::Send { comm, to: peer, tag, bytes: 0 }, leave],
            Kind::Post => &[enter, post, leave],
            Kind::Collective => &[enter, Event::Collective { object: comm, root: peer, bytes: detail }, leave],
            Kind::Receive => &[enter, post, receive, leave],
            Kind::WaitForReceive => &[enter, receive, leave],
            Kind::WaitForRequest => &[enter, Event::Completed { request: RequestId(0), freed: false }, leave],
        };
        Some(Entry::new(key, kind, site, (comm, peer), Template::new(self.rank, self.thread, events)))
    }
}

impl Entry {
    fn new(key: Key, kind: Kind, site: SiteId, (object, peer): (ObjectId, WorldRank), template: Template) -> Self {
        Self { key, kind, site, object, peer, calls: 0, ns: 0, message: 0, counted: 0, bytes: 0, template }
    }

    /// Takes the tag and the size of the message of the call that has just been counted.
    #[inline(always)]
    fn set_message(&mut self, [tag, bytes]: [u32; 2], cx: &mut Context) {
        let message = u64::from(bytes) << 32 | u64::from(tag);
        if self.message != message {
            self.count_messages(self.calls - 1, cx);
            self.message = message;
        }
    }

    /// Counts the last message for those of the first `calls` that have not been counted.
    #[cold]
    #[inline(never)]
    fn count_messages(&mut self, calls: u32, cx: &mut Context) {
        let ([tag, bytes], times) = (halves(self.message), calls - std::mem::replace(&mut self.counted, calls));
        if times != 0 {
            let direction = if self.kind == Kind::Send { Direction::Sent } else { Direction::Received };
            cx.requests.objects.count_message(direction, self.object, self.peer, tag as i32, times);
            self.bytes += u64::from(bytes) * u64::from(times);
            if self.kind == Kind::Send {
                cx.totals.count_size(bytes.into(), times.into());
            }
        }
    }

    /// Adds the batch to the totals, and returns its site and its time.
    fn settle(&mut self, cx: &mut Context) -> (SiteId, u64) {
        let mut total = CallTotal { count: self.calls.into(), ns: self.ns, sent: 0, received: 0 };
        match self.kind {
            Kind::Send if self.calls != 0 => {
                self.count_messages(self.calls, cx);
                total.sent = self.bytes;
                cx.totals.pairs.entry((self.site, self.peer)).or_default().add(total.count, self.bytes);
            }
            Kind::Receive | Kind::WaitForReceive => {
                self.count_messages(self.calls, cx);
                total.received = self.bytes;
                cx.totals.receives.add(total.count, self.bytes);
            }
            Kind::Collective => total.sent = self.key[2] * total.count,
            _ => {}
        }
        cx.totals.count_calls(self.site, total);
        (self.calls, self.ns, self.counted, self.bytes) = (0, 0, 0, 0);
        self.key[0] |= IDLE;
        (self.site, total.ns)
    }
}
