//! Turns events into the items of a chunk.

use ranktrace_model::Event;
use rustc_hash::FxHashMap;

use super::shape::{Dictionary, Form, MAX_EVENTS, MAX_VALUES, Part, Shape};
use super::{FIRST_SHAPE, LATE, NOTE, varint};

/// A call with many events takes several items. Each has a site that is this much higher than the last one's, so that
/// it gets a shape of its own.
const NEXT_ITEM: u32 = 1 << 20;

/// The shape that a call had the last time, which saves finding it. The default is no shape.
#[derive(Clone, Copy, Default)]
pub struct Hint {
    chunk: u32,
    shape: u32,
}

/// The events of an item that is not complete yet.
#[derive(Default)]
struct Item {
    form: Form,
    site: u32,
    times: [i64; 2],
    values: [u64; MAX_VALUES],
    count: usize,
    /// Of its parts so far.
    hash: u64,
}

#[inline(always)]
fn mix(hash: u64, high: u32, low: u32) -> u64 {
    (hash.rotate_left(26) ^ (u64::from(high) << 32 | u64::from(low))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub(crate) struct ChunkWriter {
    /// The whole items that have not been taken, and their number.
    pub bytes: varint::Buffer,
    pub items: u64,
    /// It differs from chunk to chunk, and is never 0.
    serial: u32,
    known: Dictionary,
    forms: FxHashMap<Form, u32>,
    /// By a hash of form and site. If two have the same one, they are merely defined more often.
    shapes: FxHashMap<u64, u32>,
    item: Item,
}

impl Default for ChunkWriter {
    fn default() -> Self {
        let (bytes, known, forms, shapes, item) = Default::default();
        Self { bytes, items: 0, serial: 1, known, forms, shapes, item }
    }
}

impl ChunkWriter {
    /// Begins another chunk. The bytes of the last must have been taken.
    pub fn restart(&mut self, ns: i64) {
        self.serial = self.serial.wrapping_add(1).max(1);
        self.known.restart(ns);
        self.forms.clear();
        self.shapes.clear();
    }

    /// The event is stored at the time `ns`, which must not go back. It happened `late_ns` before that.
    pub fn event(&mut self, thread: u32, ns: i64, late_ns: u64, event: &Event) {
        let (form, length) = (&self.item.form, usize::from(self.item.form.length));
        let goes_on = form.thread == thread && !matches!(event, Event::Enter { .. } | Event::Mark(_));
        let has_two_times = form.later != 0;
        let fits = length < MAX_EVENTS && self.item.count + Part::values_of(event) <= MAX_VALUES;
        if !goes_on || !fits || late_ns != 0 || (has_two_times && ns != self.item.times[1]) {
            let site = if goes_on && length != 0 { self.item.site.wrapping_add(NEXT_ITEM) } else { 0 };
            self.end_item();
            self.item.site = site;
        }
        if late_ns != 0 {
            self.escape(ns, [LATE, late_ns]);
        }
        let Item { form, site, times, values, count, hash } = &mut self.item;
        if form.length == 0 {
            (form.thread, *times) = (thread, [ns; 2]);
        } else if ns != times[1] {
            (form.later, times[1]) = (form.length, ns);
        }
        let part = Part::of(event, &mut self.known.ids, |value| {
            values[*count] = value;
            *count += 1;
        });
        form.parts[usize::from(form.length)] = part;
        form.length += 1;
        *hash = mix(*hash, part.1 ^ (part.0 as u32) << 27, part.2);
        if let Event::Enter { site: entered, .. } = *event {
            *site = entered.0;
        }
        if late_ns != 0 || matches!(event, Event::Leave { .. } | Event::Mark(_)) {
            self.end_item();
        }
    }

    pub fn note(&mut self, thread: u32, ns: i64, stored: &[u8]) {
        self.end_item();
        self.escape(ns, [NOTE, thread.into(), stored.len() as u64]);
        self.bytes.extend(stored);
    }

    fn escape<const N: usize>(&mut self, ns: i64, numbers: [u64; N]) {
        let gap = ns.wrapping_sub(std::mem::replace(&mut self.known.ns, ns)) as u64;
        [gap << 1 | 1, 1].into_iter().chain(numbers).for_each(|number| self.bytes.cursor().put(number));
    }

    /// Writes the events that wait for more of their item.
    #[inline]
    pub fn end_item(&mut self) {
        if self.item.form.length != 0 {
            self.write_item();
        }
    }

    fn write_item(&mut self) {
        let Self { bytes, known, items, item: Item { form, site, times, values, count, hash }, .. } = self;
        let key = mix(std::mem::take(hash), form.thread ^ u32::from(form.later) << 29, *site);
        let is_same = |shape: &Shape| shape.site == *site && known.forms[shape.form as usize].0 == *form;
        let found = self.shapes.get(&key).copied().filter(|&shape| is_same(&known.shapes[shape as usize]));
        let (shape, mut definition) = (found.unwrap_or(known.shapes.len() as u32), None);
        if found.is_none() {
            ranktrace_model::rarely();
            let is_new = !self.forms.contains_key(form);
            let number = *self.forms.entry(*form).or_insert(known.forms.len() as u32);
            definition = Some((number, is_new, varint::change(known.last_site(), (*site).into())));
            known.forms.extend(is_new.then_some((*form, shape)));
            known.define(number, *site);
            self.shapes.insert(key, shape);
        }
        write(bytes, known, shape, &values[..*count], (*times, form.later != 0), |out| {
            if let Some((number, is_new, site_change)) = definition {
                out.put(number.into());
                if is_new {
                    form.put(out);
                }
                out.put(site_change);
            }
        });
        (form.length, form.later, *site, *count, *items) = (0, 0, 0, 0, *items + 1);
    }

    /// The hint for the call whose events were the last, if they made one item with two times.
    pub fn hint(&self) -> Hint {
        let shape = self.known.shapes.get(self.known.previous as usize);
        let is_whole = shape.is_some_and(|shape| self.known.forms[shape.form as usize].0.later != 0);
        Hint { chunk: if is_whole { self.serial } else { 0 }, shape: self.known.previous }
    }

    #[inline(always)]
    pub fn knows(&self, hint: Hint) -> bool {
        hint.chunk == self.serial
    }

    /// Writes a call that has the shape of a hint that it [knows](Self::knows). No item may be waiting.
    #[inline(always)]
    pub fn repeat<const N: usize>(&mut self, hint: Hint, times: [i64; 2], events: [Event; N]) {
        let (mut values, mut count) = ([0; MAX_VALUES], 0);
        // A loop would keep the compiler from seeing each event's kind.
        macro_rules! take {
            ($($at:literal)*) => {$(
                if let Some(event) = events.get($at) {
                    Part::of(event, &mut self.known.ids, #[inline(always)] |value| {
                        values[count] = value;
                        count += 1;
                    });
                }
            )*};
        }
        const { assert!(N <= 4) };
        take!(0 1 2 3);
        write(&mut self.bytes, &mut self.known, hint.shape, &values[..count], (times, true), |_| {});
        self.items += 1;
    }
}

/// Writes an item of the shape with this `number`. `define` writes the shape's definition, if it is new.
/// That has at most 82 bytes, and the rest at most 133.
#[inline(always)]
fn write(
    bytes: &mut varint::Buffer,
    known: &mut Dictionary,
    number: u32,
    values: &[u64],
    (times, has_two_times): ([i64; 2], bool),
    define: impl FnOnce(&mut varint::Cursor),
) {
    let is_mispredicted = known.predicted != number;
    if is_mispredicted {
        known.correct(number);
    }
    let shape = &mut known.shapes[number as usize];
    let gap = (times[0].wrapping_sub(known.ns) as u64) << 1;
    (known.previous, known.predicted, known.ns) = (number, shape.next, times[1]);
    let is_same = values.iter().zip(&shape.values).fold(0, |bits, (new, old)| bits | new ^ old) == 0;
    let mut out = bytes.cursor();
    if is_same && !is_mispredicted {
        out.put(gap);
        define(&mut out);
    } else {
        let changes = values.iter().zip(&shape.values).map(|(new, old)| u64::from(new != old));
        out.put(gap | 1);
        out.put(changes.zip(1..).fold(is_mispredicted.into(), |flags: u64, (has, bit)| flags | has << bit));
        if is_mispredicted {
            out.put(FIRST_SHAPE + u64::from(number));
        }
        define(&mut out);
        for (&new, old) in values.iter().zip(&mut shape.values) {
            if new != *old {
                out.put(varint::change(std::mem::replace(old, new), new));
            }
        }
    }
    if has_two_times {
        out.put(times[1].wrapping_sub(times[0]) as u64);
    }
}
