//! Takes events apart into what belongs to their shape and their values, and puts them together again.

use std::hash::{Hash, Hasher};

use ranktrace_model::files::FileId;
use ranktrace_model::marks::{Act, LabelId, Mark};
use ranktrace_model::{Event, Function, ObjectId, Outcome, PostingId, RequestId, SiteId, Waker, WorldRank};
use strum::FromRepr;

use super::varint;

/// The most events and values that an item has.
pub(super) const MAX_EVENTS: usize = 6;
pub(super) const MAX_VALUES: usize = 12;

/// Where a mark's part has its act, and whether it has cargo.
const ACT_SHIFT: u32 = 28;
const HAS_CARGO: u32 = 1 << 31;
/// Beside the outcome in a return's part.
const HAS_COUNTS: u32 = 4;

/// The kinds of [`Event`]. They are stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromRepr)]
pub(super) enum Kind {
    #[default]
    Enter,
    Leave,
    Send,
    Post,
    Receive,
    Withdrawn,
    Probe,
    Collective,
    Put,
    Get,
    Sync,
    Completed,
    Polled,
    Held,
    Woken,
    Freed,
    Mark,
    Accessed,
    /// The `Sync` of an exclusive lock.
    Lock,
}

/// An event without its values and its site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Part(pub Kind, pub u32, pub u32);

/// A shape without its site. Many sites have the same one.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(super) struct Form {
    pub thread: u32,
    pub length: u8,
    /// The place of the first event that has the item's second time, or 0 if it has only one.
    pub later: u8,
    pub parts: [Part; MAX_EVENTS],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub form: u32,
    /// Where it has no entry, this only tells it from other shapes.
    pub site: u32,
    /// The shape that came after it the last time, and its values then.
    pub next: u32,
    pub values: [u64; MAX_VALUES],
}

/// What the writer and the reader of a chunk both keep.
#[derive(Debug, Default)]
pub(super) struct Dictionary {
    /// Each has the last shape that was defined with it.
    pub forms: Vec<(Form, u32)>,
    pub shapes: Vec<Shape>,
    /// The last item's shape, and the one that is predicted for the next.
    pub previous: u32,
    pub predicted: u32,
    pub ids: Ids,
    /// When the last item ended.
    pub ns: i64,
}

/// The last ids that were handed out. Others are stored by their distance from these, which repeats in a loop.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ids {
    posting: u32,
    request: u32,
}

impl Dictionary {
    pub fn restart(&mut self, ns: i64) {
        self.forms.clear();
        self.shapes.clear();
        (self.previous, self.predicted, self.ids, self.ns) = (0, 0, Ids::default(), ns);
    }

    /// A shape's site is stored by its difference from this one.
    pub fn last_site(&self) -> u64 {
        self.shapes.last().map_or(0, |shape| shape.site.into())
    }

    /// Adds a shape. It starts with the values of the last one of its form, and predicts another new shape.
    pub fn define(&mut self, form: u32, site: u32) -> Option<()> {
        let number = self.shapes.len() as u32;
        let like = std::mem::replace(&mut self.forms.get_mut(form as usize)?.1, number);
        let values = self.shapes.get(like as usize).map_or([0; _], |like| like.values);
        self.shapes.push(Shape { form, site, next: number + 1, values });
        Some(())
    }

    /// The next item has this shape, which was not the predicted one.
    #[inline(always)]
    pub fn correct(&mut self, shape: u32) {
        self.shapes.get_mut(self.previous as usize).into_iter().for_each(|previous| previous.next = shape);
    }
}

impl PartialEq for Form {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.thread, self.later, self.parts()) == (other.thread, other.later, other.parts())
    }
}

impl Hash for Form {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.thread, self.later, self.parts()).hash(hasher);
    }
}

impl Form {
    #[inline(always)]
    pub fn parts(&self) -> &[Part] {
        &self.parts[..usize::from(self.length).min(MAX_EVENTS)]
    }

    pub fn put(&self, out: &mut varint::Cursor) {
        let parts =
            self.parts().iter().flat_map(|&Part(kind, a, b)| [kind as u64, a.into(), varint::change(0, signed(b))]);
        let head = [self.thread.into(), (self.later << 3 | self.length).into()];
        head.into_iter().chain(parts).for_each(|number| out.put(number));
    }

    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut next = || varint::take(bytes);
        let (thread, lengths) = (next()? as u32, next()? as u8);
        let mut form = Self { thread, length: lengths & 7, later: lengths >> 3, ..Self::default() };
        for part in form.parts.get_mut(..form.length.into())? {
            *part = Part(Kind::from_repr(next()? as usize)?, next()? as u32, varint::apply(0, next()?) as u32);
        }
        (form.later < form.length && form.parts().iter().map(Part::values).sum::<usize>() <= MAX_VALUES).then_some(form)
    }
}

#[inline(always)]
fn signed(number: u32) -> u64 {
    number as i32 as u64
}

fn waker_part(kind: Kind, Waker { thread, site }: Waker) -> Part {
    let [thread, site] = [thread, site.map(|site| site.0)].map(|number| number.map_or(0, |it| it.wrapping_add(1)));
    Part(kind, thread, site)
}

impl Part {
    /// How many values its event has.
    #[inline(always)]
    pub fn values(&self) -> usize {
        match self.0 {
            Kind::Enter | Kind::Sync | Kind::Lock | Kind::Held => 0,
            Kind::Leave if self.2 & HAS_COUNTS != 0 => 5,
            Kind::Mark => 4 * usize::from(self.2 & HAS_CARGO != 0),
            Kind::Send | Kind::Post | Kind::Polled | Kind::Accessed => 2,
            Kind::Receive => 3,
            _ => 1,
        }
    }

    #[inline(always)]
    pub fn values_of(event: &Event) -> usize {
        let mut count = 0;
        Self::of(event, &mut Ids::default(), |_| count += 1);
        count
    }

    /// Hands out the event's values, and returns the rest.
    #[inline(always)]
    pub fn of(event: &Event, ids: &mut Ids, mut value: impl FnMut(u64)) -> Self {
        let route = |kind, object: ObjectId, peer: WorldRank| Self(kind, object.0, peer.0 as u32);
        match *event {
            Event::Enter { call, .. } => Self(Kind::Enter, call.index() as u32, 0),
            Event::Leave { call, outcome, request, counts } => {
                let mut distance = |RequestId(id)| id.wrapping_sub(std::mem::replace(&mut ids.request, id));
                value(request.map_or(0, |request| 1 + u64::from(distance(request))));
                if let Some(counts) = counts {
                    counts.into_iter().for_each(value);
                }
                Self(Kind::Leave, call.index() as u32, outcome as u32 | (HAS_COUNTS * u32::from(counts.is_some())))
            }
            Event::Send { comm, to, tag, bytes } => {
                value(tag as u64);
                value(bytes);
                route(Kind::Send, comm, to)
            }
            Event::Post { comm, from, tag, posting: PostingId(id) } => {
                value(tag as u64);
                value(signed(id.wrapping_sub(std::mem::replace(&mut ids.posting, id))));
                route(Kind::Post, comm, from)
            }
            Event::Receive { posting, from, tag, bytes } => {
                value(tag as u64);
                value(bytes);
                value(signed(ids.posting.wrapping_sub(posting.0)));
                route(Kind::Receive, ObjectId(0), from)
            }
            Event::Withdrawn { posting, cancelled } => {
                value(signed(ids.posting.wrapping_sub(posting.0)));
                Self(Kind::Withdrawn, 0, cancelled.into())
            }
            Event::Probe { comm, from, tag } => {
                value(tag as u64);
                route(Kind::Probe, comm, from)
            }
            Event::Collective { object, root, bytes } => {
                value(bytes);
                route(Kind::Collective, object, root)
            }
            Event::Put { object, target, bytes } => {
                value(bytes);
                route(Kind::Put, object, target)
            }
            Event::Get { object, target, bytes } => {
                value(bytes);
                route(Kind::Get, object, target)
            }
            Event::Sync { object, target, is_exclusive } => {
                route(if is_exclusive { Kind::Lock } else { Kind::Sync }, object, target)
            }
            Event::Accessed { file, bytes } => {
                value(file.0.into());
                value(bytes);
                Self(Kind::Accessed, 0, 0)
            }
            Event::Completed { request, freed } => {
                value(signed(ids.request.wrapping_sub(request.0)));
                Self(Kind::Completed, 0, freed.into())
            }
            Event::Polled { site, count, ns } => {
                value(count.into());
                value(ns);
                Self(Kind::Polled, site.0, 0)
            }
            Event::Held(by) => waker_part(Kind::Held, by),
            Event::Woken { by, ago_ns } => {
                value(ago_ns);
                waker_part(Kind::Woken, by)
            }
            Event::Freed { object } => {
                value(object.0.into());
                Self(Kind::Freed, 0, 0)
            }
            Event::Mark(Mark { event, label, act, cargo }) => {
                cargo.iter().flat_map(|cargo| cargo.as_chunks().0).for_each(|&word| value(u64::from_be_bytes(word)));
                let flags = (act as u32) << ACT_SHIFT | (HAS_CARGO * u32::from(cargo.is_some()));
                Self(Kind::Mark, event as u32, label.0 | flags)
            }
        }
    }

    /// Undoes [`Part::of`]. `None` if the trace has not defined its function.
    #[inline(always)]
    pub fn event(
        &self,
        site: u32,
        function: impl FnOnce(u32) -> Option<Function>,
        ids: &mut Ids,
        mut value: impl FnMut() -> u64,
    ) -> Option<Event> {
        let Self(kind, a, b) = *self;
        let (object, peer, last) = (ObjectId(a), WorldRank(b as i32), *ids);
        let posted = |distance: u64| PostingId(last.posting.wrapping_sub(distance as u32));
        let waker = || Waker { thread: a.checked_sub(1), site: b.checked_sub(1).map(SiteId) };
        Some(match kind {
            Kind::Enter => Event::Enter { call: function(a)?, site: SiteId(site) },
            Kind::Leave => {
                let request = value().checked_sub(1).map(|distance| last.request.wrapping_add(distance as u32));
                ids.request = request.unwrap_or(last.request);
                Event::Leave {
                    call: function(a)?,
                    outcome: Outcome::from_repr((b % HAS_COUNTS) as u8)?,
                    request: request.map(|id| RequestId(id & RequestId::MAX)).filter(|id| id.0 != 0),
                    counts: (b & HAS_COUNTS != 0).then(|| [(); 4].map(|()| value())),
                }
            }
            Kind::Send => Event::Send { comm: object, to: peer, tag: value() as i32, bytes: value() },
            Kind::Post => {
                let tag = value() as i32;
                ids.posting = last.posting.wrapping_add(value() as u32);
                Event::Post { comm: object, from: peer, tag, posting: PostingId(ids.posting) }
            }
            Kind::Receive => {
                Event::Receive { from: peer, tag: value() as i32, bytes: value(), posting: posted(value()) }
            }
            Kind::Withdrawn => Event::Withdrawn { posting: posted(value()), cancelled: b != 0 },
            Kind::Probe => Event::Probe { comm: object, from: peer, tag: value() as i32 },
            Kind::Collective => Event::Collective { object, root: peer, bytes: value() },
            Kind::Put => Event::Put { object, target: peer, bytes: value() },
            Kind::Get => Event::Get { object, target: peer, bytes: value() },
            Kind::Sync | Kind::Lock => Event::Sync { object, target: peer, is_exclusive: kind == Kind::Lock },
            Kind::Accessed => Event::Accessed { file: FileId(value() as u16), bytes: value() },
            Kind::Completed => {
                Event::Completed { request: RequestId(last.request.wrapping_sub(value() as u32)), freed: b != 0 }
            }
            Kind::Polled => Event::Polled { site: SiteId(a), count: value() as u32, ns: value() },
            Kind::Held => Event::Held(waker()),
            Kind::Woken => Event::Woken { by: waker(), ago_ns: value() },
            Kind::Freed => Event::Freed { object: ObjectId(value() as u32) },
            Kind::Mark => {
                let words = (b & HAS_CARGO != 0).then(|| [(); 4].map(|()| value().to_be_bytes()));
                Event::Mark(Mark {
                    event: Some(a as i32).filter(|&event| crate::marks::is_of_mark(event))?,
                    label: LabelId(b % (1 << ACT_SHIFT)),
                    act: Act::from_repr(((b & !HAS_CARGO) >> ACT_SHIFT) as usize)?,
                    cargo: words.map(|words| std::array::from_fn(|at| words[at / 8][at % 8])),
                })
            }
        })
    }
}
