//! The flusher's inner loop. In a program's loop, a call differs from an earlier one of its site and peer only in its
//! times, its ids, and its message's tag and size. The cache keeps what was looked up for that call, and counts its
//! repeats in a batch, which is added to the totals all at once.

use ranktrace_formats::Encoder;
use ranktrace_formats::packed::Hint;
use ranktrace_model::datatype::{Datatype, Reduction};
use ranktrace_model::ledger::{CollectiveSums, Term};
use ranktrace_model::snapshot::Action;
use ranktrace_model::{
    ANY_TAG, CallTotal, CommRank, Event, Function, ObjectId, Outcome, RequestId, Site, SiteId, Totals, WorldRank,
};
use ranktrace_ring::ring::{Cell, read_word};
use ranktrace_ring::slot::{Operation, Slot, tag, word};

use super::Prefetch;
use crate::auditor::{Auditor, is_summed, terms};
use crate::objects::Direction;
use crate::requests::{Pending, Posted, Requests};
use crate::sites::Aliases;
use crate::time_scale::Segment;

const FEW: usize = 256;
const MANY: usize = 4096;
/// A small cache gives way to a large one after replacing this many entries, which takes about as long as making that.
const MAX_REPLACED: usize = 4096;
/// Set in the key of an entry that has no batch, so that one comparison tells a call that can simply be counted.
const IDLE: u64 = 1 << 7;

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

/// All that decides a call's entry: its [head](word::HEAD) combined with its kind, its [route](word::ROUTE), and a
/// blocking receive's source. The route of a wait has a world rank, and not the communicator's.
type Key = (u64, u64, u32);

/// One thread's calls of one kind from one site, with one peer.
#[derive(Clone, Copy)]
struct Entry {
    head: u64,
    route: u64,
    source: u32,
    kind: Kind,
    call: Function,
    site: SiteId,
    object: ObjectId,
    /// The message's source or destination, or the collective's root. A receive may have asked for any.
    peer: WorldRank,
    hint: Hint,
    /// The calls that are not in the totals yet, their time and their bytes.
    calls: u32,
    ns: u64,
    bytes: u64,
    /// The tag of the last call's message. The first `counted` calls had others.
    tag: u32,
    counted: u32,
    /// For collectives: the sum of their [weights](CollectiveSums), and that of their sizes times those.
    weights: [u64; 2],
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
#[derive(Default)]
struct Batches {
    /// The indexes of the entries that have one.
    used: Vec<u32>,
    replaced: usize,
    /// The site and the time of each that has been added since the last [`CallCache::settle`].
    settled: Vec<(SiteId, u64)>,
}

/// What the cache reads and changes of the collector's state.
pub(super) struct Context<'a> {
    pub aliases: &'a Aliases,
    pub requests: &'a mut Requests,
    pub totals: &'a mut Totals,
    pub auditor: &'a mut Auditor,
    /// `None` while the timeline is hidden.
    pub encoder: Option<&'a mut Encoder>,
    pub thread: u32,
}

#[inline(always)]
fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

/// The term in the head of a `Begin`.
#[inline(always)]
fn term(head: u64) -> u8 {
    (head >> 16) as u8
}

/// A slot's tag and size.
#[inline(always)]
fn message(cell: &Cell) -> (i32, u64) {
    let [tag, bytes] = halves(read_word(cell, word::MESSAGE));
    (tag as i32, bytes.into())
}

impl CallCache {
    pub fn new() -> Self {
        Self::Small(Table::new())
    }

    /// Makes it an empty large one, if it is too small and that takes at most `bytes`. It must be settled.
    pub fn grow(&mut self, bytes: usize) {
        if matches!(self, Self::Small(table) if table.batches.replaced > MAX_REPLACED)
            && MANY * size_of::<Entry>() <= bytes
        {
            *self = Self::Large(Table::new());
        }
    }

    /// How many calls it should be given at once, however short the turn, so that its batches have several each.
    pub fn wanted_calls(&self) -> usize {
        if matches!(self, Self::Large(_)) { 8 * MANY } else { 0 }
    }

    /// Writes and counts calls up to the first that it cannot take, or that starts before the `earliest` time. Returns
    /// how many it took, and when the last of them ended.
    pub fn take<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        segment: &Segment,
        earliest: i64,
        cx: &mut Context,
    ) -> (usize, i64) {
        match self {
            Self::Small(table) => table.take::<P>(calls, segment, earliest, cx),
            Self::Large(table) => table.take::<P>(calls, segment, earliest, cx),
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
    fn new() -> Self {
        let site = Site { id: SiteId(0), call: Function::MPI_Irecv, stack: Default::default() };
        let empty = Entry::new((IDLE, 0, 0), Kind::Post, site, ObjectId(0), WorldRank::NONE);
        // `Box::new` would build the array in the stack.
        let Ok(entries) = vec![empty; ENTRIES].try_into() else { unreachable!() };
        Self { entries, batches: Batches::default() }
    }

    /// It calls nothing in the usual case, and so has all registers to itself.
    #[inline(never)]
    fn take<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        segment: &Segment,
        mut latest: i64,
        cx: &mut Context,
    ) -> (usize, i64) {
        let mut rest = calls.iter();
        while let Some(call @ [first, last]) = rest.as_slice().first() {
            P::ahead_of(call);
            let ticks = [first, last].map(|cell| read_word(cell, word::TICKS));
            let Some(times) = segment.span(ticks).filter(|&[start, _]| start >= latest) else { break };
            let taken = match (Slot::kind_in(first), Slot::kind_in(last)) {
                (SEND, tag::Leave) => self.begin(Kind::Send, call, times, cx),
                (POST, tag::Leave) => self.begin(Kind::Post, call, times, cx),
                (COLLECTIVE, tag::Leave) => self.begin(Kind::Collective, call, times, cx),
                (POST, tag::Finish) => self.receive(call, times, cx),
                (tag::Enter, tag::Finish) => self.wait(call, times, cx),
                _ => None,
            };
            let Some(()) = taken else { break };
            latest = times[1];
            rest.next();
        }
        (calls.len() - rest.len(), latest)
    }

    /// Takes a call that begins one operation. Like the next two methods, it returns `None` if it has left the call to
    /// the general path.
    #[inline(always)]
    fn begin(&mut self, kind: Kind, [first, last]: &[Cell; 2], times: [i64; 2], cx: &mut Context) -> Option<()> {
        let (handle, (tag, bytes)) = (read_word(last, word::HANDLE), message(first));
        if handle == 0 && kind == Kind::Post {
            return None;
        }
        let entry = self.count(kind, (read_word(first, word::HEAD), read_word(first, word::ROUTE), 0), times, cx)?;
        let &mut Entry { site, object, peer, .. } = entry;
        let mut begun = Pending { object, site, made_at: site, ..Pending::default() };
        if kind == Kind::Post {
            let posting = cx.requests.post(object, peer);
            begun.posted = Some(Posted { posting, from: peer, tag, room: bytes as u32 });
            cx.requests.begin(handle, begun, times[1]);
            entry.write((times, 2), None, cx, |enter, leave| {
                [enter, Event::Post { comm: object, from: peer, tag, posting }, leave]
            });
            return Some(());
        }
        let action = if kind == Kind::Send {
            entry.add_message(tag, bytes, cx);
            cx.totals.count_size(bytes, 1);
            Action::Send { to: peer, tag, bytes }
        } else {
            entry.bytes += bytes;
            let (number, weight) =
                cx.requests.objects.enter_collective(object, site, (peer, tag, Reduction(term(entry.head))));
            entry.weights =
                [entry.weights[0].wrapping_add(weight), entry.weights[1].wrapping_add(weight.wrapping_mul(tag as u64))];
            Action::Collective { number }
        };
        (begun.action, begun.others) = (Some(action), 1);
        let request = if handle == 0 { None } else { cx.requests.begin(handle, begun, times[1]) };
        entry.write(
            (times, 2),
            request,
            cx,
            #[inline(always)]
            |enter, leave| match kind {
                Kind::Send => [enter, Event::Send { comm: object, to: peer, tag, bytes }, leave],
                _ => [enter, Event::Collective { object, root: peer, bytes }, leave],
            },
        );
        Some(())
    }

    #[inline(always)]
    fn receive(&mut self, [first, last]: &[Cell; 2], times: [i64; 2], cx: &mut Context) -> Option<()> {
        let ((asked_tag, _), (tag, bytes)) = (message(first), message(last));
        let (route, [_, source]) = (read_word(first, word::ROUTE), halves(read_word(last, word::HEAD)));
        let entry = self.count(Kind::Receive, (read_word(first, word::HEAD), route, source), times, cx)?;
        let (tag, posting) = (if asked_tag == ANY_TAG { tag } else { asked_tag }, cx.requests.next_posting());
        let (comm, from) = (entry.object, entry.peer);
        let asked = if halves(route)[1] as i32 == CommRank::ANY.0 { WorldRank::ANY } else { from };
        entry.add_message(tag, bytes, cx);
        entry.write(
            (times, 2),
            None,
            cx,
            #[inline(always)]
            |enter, leave| {
                [
                    enter,
                    Event::Post { comm, from: asked, tag: asked_tag, posting },
                    Event::Receive { posting, from, tag, bytes },
                    leave,
                ]
            },
        );
        Some(())
    }

    #[inline(always)]
    fn wait(&mut self, [first, last]: &[Cell; 2], times: [i64; 2], cx: &mut Context) -> Option<()> {
        let head = read_word(first, word::HEAD);
        match *cx.requests.find(read_word(last, word::HANDLE), times[0])? {
            Pending { posted: None, others: 1, request, .. } => {
                let entry = self.count(Kind::WaitForRequest, (head, 0, 0), times, cx)?;
                entry.write((times, 1), None, cx, |enter, leave| {
                    [enter, Event::Completed { request, freed: false }, leave]
                });
            }
            Pending { posted: Some(Posted { posting, from: asked, tag, .. }), others: 0, object, .. } => {
                let ((got, bytes), [_, source]) = (message(last), halves(read_word(last, word::HEAD)));
                let from = cx.requests.objects.source(object, asked, CommRank(source as i32));
                let (route, tag) =
                    (u64::from(from.0 as u32) << 32 | u64::from(object.0), if tag == ANY_TAG { got } else { tag });
                let entry = self.count(Kind::WaitForReceive, (head, route, 0), times, cx)?;
                entry.add_message(tag, bytes, cx);
                cx.requests.unpost(object, asked);
                entry.write((times, 1), None, cx, |enter, leave| {
                    [enter, Event::Receive { posting, from, tag, bytes }, leave]
                });
            }
            _ => return None,
        }
        cx.requests.forget_found();
        Some(())
    }

    /// Counts a call in its entry's batch, and returns the entry.
    #[inline(always)]
    fn count(
        &mut self,
        kind: Kind,
        (head, route, source): Key,
        times: [i64; 2],
        cx: &mut Context,
    ) -> Option<&mut Entry> {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let head = head | (kind as u64) << 12;
        let hash = (head ^ u64::from(source) ^ route.rotate_left(20)).wrapping_mul(MIXER);
        let index = (hash >> (u64::BITS - ENTRIES.ilog2())) as usize;
        let entry = &mut self.entries[index];
        if entry.head != head || entry.route != route || (kind == Kind::Receive && entry.source != source) {
            self.batches.begin((index, entry), kind, (head, route), source, cx)?;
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
        source: u32,
        cx: &mut Context,
    ) -> Option<()> {
        let is_idle = entry.head & IDLE != 0;
        if (entry.head, entry.route, entry.source) != (head | IDLE, route, source) {
            let new = Entry::look_up(kind, (head, route, source), cx)?;
            self.settled.push(std::mem::replace(entry, new).settle(cx));
            self.replaced += 1;
        }
        entry.head = head;
        self.used.extend(is_idle.then_some(index as u32));
        Some(())
    }
}

impl Entry {
    fn new(
        (head, route, source): Key,
        kind: Kind,
        Site { id: site, call, .. }: Site,
        object: ObjectId,
        peer: WorldRank,
    ) -> Self {
        let hint = Hint::default();
        Self {
            head,
            route,
            source,
            kind,
            call,
            site,
            object,
            peer,
            hint,
            calls: 0,
            ns: 0,
            bytes: 0,
            tag: 0,
            counted: 0,
            weights: [0; 2],
        }
    }

    fn look_up(kind: Kind, key @ (head, route, source): Key, cx: &mut Context) -> Option<Self> {
        let site = cx.aliases.plain_site(halves(head)[1])?;
        let is_message = matches!(kind, Kind::Send | Kind::Post | Kind::Receive);
        if is_message && !cx.auditor.knows_datatype(site.id, kind != Kind::Send, Datatype(term(head))) {
            return None;
        }
        let (comm, rank, objects) = (ObjectId(halves(route)[0]), halves(route)[1] as i32, &mut cx.requests.objects);
        let asked = match kind {
            Kind::WaitForReceive | Kind::WaitForRequest => WorldRank(rank),
            _ => objects
                .world_rank(comm, CommRank(rank))
                .filter(|&peer| peer != WorldRank::NONE || kind == Kind::Collective)?,
        };
        let peer = if kind == Kind::Receive { objects.source(comm, asked, CommRank(source as i32)) } else { asked };
        (kind != Kind::Send || peer != WorldRank::ANY).then(|| Self::new(key, kind, site, comm, peer))
    }

    /// Writes a call, unless the timeline is hidden. `events` is given its entry and its return. `timing` is as for
    /// [`Encoder::call`].
    #[inline(always)]
    fn write<const N: usize>(
        &mut self,
        timing: ([i64; 2], usize),
        request: Option<RequestId>,
        cx: &mut Context,
        events: impl Fn(Event, Event) -> [Event; N],
    ) {
        let Self { call, site, .. } = *self;
        if let Some(encoder) = &mut cx.encoder {
            let leave = move || Event::Leave { call, outcome: Outcome::Returned, request, counts: None };
            encoder.call(
                cx.thread,
                timing,
                &mut self.hint,
                #[inline(always)]
                || events(Event::Enter { call, site }, leave()),
            );
        }
    }

    /// Takes the message of the call that has just been counted.
    #[inline(always)]
    fn add_message(&mut self, tag: i32, bytes: u64, cx: &mut Context) {
        self.bytes += bytes;
        if self.tag != tag as u32 {
            self.count_tags(self.calls - 1, cx);
            self.tag = tag as u32;
        }
    }

    /// Counts the last tag for those of the first `calls` that have not been counted.
    #[cold]
    #[inline(never)]
    fn count_tags(&mut self, calls: u32, cx: &mut Context) {
        let times = calls - std::mem::replace(&mut self.counted, calls);
        if times != 0 {
            let direction = if self.kind == Kind::Send { Direction::Sent } else { Direction::Received };
            cx.requests.objects.count_message(direction, self.object, self.peer, self.tag as i32, times.into());
        }
    }

    /// Adds the batch to the totals, and returns its site and its time.
    fn settle(&mut self, cx: &mut Context) -> (SiteId, u64) {
        let mut total = CallTotal { count: self.calls.into(), ns: self.ns, sent: 0, received: 0 };
        match self.kind {
            Kind::Send if self.calls != 0 => {
                self.count_tags(self.calls, cx);
                total.sent = self.bytes;
                cx.totals.pairs.entry((self.site, self.peer)).or_default().add(total.count, self.bytes);
            }
            Kind::Receive | Kind::WaitForReceive => {
                self.count_tags(self.calls, cx);
                total.received = self.bytes;
                cx.totals.receives.add(total.count, self.bytes);
            }
            Kind::Collective if self.calls != 0 => {
                total.sent = self.bytes;
                if let Some(object) = cx.requests.objects.object(self.object).filter(|_| is_summed(self.call)) {
                    let [weight, sizes] = self.weights;
                    let mut sums =
                        CollectiveSums::of(total.count, weight, terms(object, self.peer, term(self.head), 0));
                    sums.terms[Term::Size as usize] = sizes;
                    cx.auditor.count_collectives(object, self.site, &sums);
                }
                self.weights = [0; 2];
            }
            _ => {}
        }
        cx.totals.count_calls(self.site, total);
        (self.calls, self.ns, self.counted, self.bytes) = (0, 0, 0, 0);
        self.head |= IDLE;
        (self.site, total.ns)
    }
}
