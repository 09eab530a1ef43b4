//! Turns the items of a chunk back into events. No input makes it panic.

use ranktrace_model::Event;

use super::shape::{Dictionary, Form};
use super::{FIRST_SHAPE, LATE, NOTE, varint};
use crate::decode::{Decoder, Item};
use crate::plain;

/// Far more than any chunk has, and few enough to fit in memory.
const MAX_SHAPES: usize = 1 << 17;

#[derive(Debug, Default)]
pub struct ChunkReader {
    known: Dictionary,
    late_ns: u64,
}

impl ChunkReader {
    /// Begins a chunk that starts at this time.
    pub fn restart(&mut self, ns: i64) {
        self.known.restart(ns);
        self.late_ns = 0;
    }

    /// Takes one item off the start of `bytes`. `emit` is given each thing in it, with its thread and the time at which
    /// it is stored, and returns whether to go on. `None` if it does not, or if the item makes no sense.
    #[inline(always)]
    pub fn item(
        &mut self,
        bytes: &mut &[u8],
        decoder: &Decoder,
        mut emit: impl FnMut(u32, i64, Item) -> bool,
    ) -> Option<()> {
        let head = varint::take(bytes)?;
        let flags = if head & 1 == 0 { 0 } else { varint::take(bytes)? };
        let (mut number, known) = (self.known.predicted, &mut self.known);
        known.ns = known.ns.saturating_add_unsigned(head >> 1);
        if flags & 1 != 0 {
            match varint::take(bytes)? {
                NOTE => {
                    return note(bytes, known.ns).and_then(|(thread, note)| emit(thread, known.ns, note).then_some(()));
                }
                LATE => return varint::take(bytes).map(|ns| self.late_ns = ns),
                code => number = (code - FIRST_SHAPE).try_into().ok()?,
            }
            known.correct(number);
        }
        if number as usize == known.shapes.len() {
            define(known, bytes)?;
        }
        let shape = known.shapes.get_mut(number as usize)?;
        let mut changed = flags >> 1;
        while changed != 0 {
            let value = shape.values.get_mut(changed.trailing_zeros() as usize)?;
            (*value, changed) = (varint::apply(*value, varint::take(bytes)?), changed & (changed - 1));
        }
        (known.previous, known.predicted) = (number, shape.next);
        let (form, _) = known.forms.get(shape.form as usize)?;
        let (mut values, late_ns) = (shape.values.iter(), std::mem::take(&mut self.late_ns));
        for (at, part) in (0..).zip(form.parts()) {
            if at == form.later && at != 0 {
                known.ns = known.ns.saturating_add_unsigned(varint::take(bytes)?);
            }
            let value = || values.next().copied().unwrap_or(0);
            let event: Event = part.event(shape.site, |id| decoder.function(id), &mut known.ids, value)?;
            emit(form.thread, known.ns, Item::Event(known.ns.saturating_sub_unsigned(late_ns), event)).then_some(())?;
        }
        Some(())
    }
}

#[cold]
fn note(bytes: &mut &[u8], ns: i64) -> Option<(u32, Item)> {
    let (thread, length) = (varint::take(bytes)? as u32, varint::take(bytes)?);
    let note = plain::load(bytes.split_off(..usize::try_from(length).ok()?)?)?;
    note.is_of_timeline().then(|| (thread, Item::Note(ns, Box::new(note))))
}

#[cold]
fn define(known: &mut Dictionary, bytes: &mut &[u8]) -> Option<()> {
    let form = u32::try_from(varint::take(bytes)?).ok().filter(|_| known.shapes.len() < MAX_SHAPES)?;
    if form as usize == known.forms.len() {
        known.forms.push((Form::take(bytes)?, known.shapes.len() as u32));
    }
    known.define(form, varint::apply(known.last_site(), varint::take(bytes)?) as u32)
}
