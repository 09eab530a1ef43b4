//! Reads or skips a process's chunks, one after another. What it skips, by choice or for damage, reads as a gap that
//! the recorder might have made.

use std::collections::VecDeque;

use ranktrace_formats::packed::{self, ChunkReader, Piece};
use ranktrace_formats::plain::MAX_NOTE_BYTES;
use ranktrace_formats::{DecodeError, Decoder, Item};
use ranktrace_model::marks::{Act, Mark};
use ranktrace_model::{Counts, Event, Gap, Note, Skip, Standing, Unseen};

use super::PackedPart;
use super::pieces::{Found, Pieces, block_of};
use super::plan::Choice;
use crate::error::Fault;

/// A chunk is held in memory until it is known to be whole. It may have a few of the longest notes.
const MAX_CHUNK_BYTES: u64 = 3 * MAX_NOTE_BYTES as u64;

/// What has become of the process that wrote a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writer {
    /// It may be rewriting the file's end under our read.
    Running,
    /// It may have died in the middle of a write.
    Interrupted,
    Ended,
}

struct Start {
    offset: u64,
    ns: i64,
    piece: Vec<u8>,
}

/// Each has an offset in the file.
enum Entry {
    /// With its thread and its time.
    Ready(u64, u32, i64, Item),
    /// The bytes, and how many of them have been read.
    Items(u64, Vec<u8>, usize),
}

pub(crate) struct Chunks<'a> {
    pieces: Pieces<'a>,
    decoder: Decoder,
    reader: ChunkReader,
    choice: Choice,
    writer: Writer,
    /// What is left of the present chunk, and the start of the next.
    entries: VecDeque<Entry>,
    next: Option<Start>,
    has_ended: bool,
    /// While chunks are skipped: why, and the counts from before.
    skipping: Option<(Skip, Option<Counts>)>,
    /// Up to this block, only notes are read.
    target: Option<u64>,
    /// Where the first damage is.
    pub damage: Option<u64>,
}

impl<'a> Chunks<'a> {
    /// If the reader `has_skipped` the standard records, it has been told of no event so far.
    pub fn new(pieces: Pieces<'a>, decoder: Decoder, choice: Choice, writer: Writer, has_skipped: bool) -> Self {
        let (reader, entries, skipping) =
            (ChunkReader::default(), VecDeque::new(), has_skipped.then(|| (Skip::Unread, Some(Counts::default()))));
        Self {
            pieces,
            decoder,
            reader,
            choice,
            writer,
            entries,
            next: None,
            has_ended: false,
            skipping,
            target: None,
            damage: None,
        }
    }

    pub fn offset(&self) -> u64 {
        self.pieces.offset
    }

    pub fn finish(self) -> (PackedPart, Decoder) {
        let faults = self.damage.map(|offset| Fault::Chunk { offset }).into_iter().collect();
        (PackedPart { end: self.pieces.offset, broken_blocks: self.pieces.broken_blocks, faults }, self.decoder)
    }

    /// Hands `take` at most this many items or one note, each thing with an offset, its thread and the time at which it
    /// is stored. Returns false at the end.
    #[inline(always)]
    pub fn read(
        &mut self,
        most: usize,
        mut take: impl FnMut(u64, u32, i64, Item) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        match self.entries.pop_front() {
            Some(Entry::Items(offset, bytes, done)) => {
                let (mut rest, mut count, mut fault) = (&bytes[done..], 0, None);
                while count < most && !rest.is_empty() {
                    let read = self.reader.item(
                        &mut rest,
                        &self.decoder,
                        #[inline(always)]
                        |thread, ns, item| take(offset, thread, ns, item).map_err(|found| fault = Some(found)).is_ok(),
                    );
                    read.ok_or_else(|| {
                        fault.take().unwrap_or(Fault::Decode { offset, cause: DecodeError::DamagedEvents })
                    })?;
                    count += 1;
                }
                self.choice.spend(count as u64);
                if let left @ 1.. = rest.len() {
                    let done = bytes.len() - left;
                    self.entries.push_front(Entry::Items(offset, bytes, done));
                }
            }
            Some(Entry::Ready(offset, thread, ns, item)) => {
                if let Item::Note(_, note) = &item {
                    self.decoder.learn(note);
                }
                take(offset, thread, ns, item)?;
            }
            None if self.has_ended => return Ok(false),
            None => self.load()?,
        }
        Ok(true)
    }

    /// Takes the next piece. Returns where it starts and whether it is good, or `None` at the end.
    fn take_piece(&mut self) -> Result<Option<(u64, bool)>, Fault> {
        let taken = match self.pieces.next()? {
            None => None,
            Some(Found::Damage(offset)) => Some((offset, false)),
            Some(Found::Piece(offset, Piece::Start, piece)) => {
                self.next = packed::start_ns(&piece).map(|ns| Start { offset, ns, piece });
                Some((offset, self.next.is_some()))
            }
            Some(Found::Piece(offset, Piece::Items, bytes)) => {
                self.entries.push_back(Entry::Items(offset, bytes, 0));
                Some((offset, true))
            }
            Some(Found::Piece(offset, Piece::Note, bytes)) => {
                let note = packed::load_note(&bytes)
                    .map(|(thread, ns, note)| Entry::Ready(offset, thread, ns, Item::Note(ns, Box::new(note))));
                let is_good = note.is_some();
                self.entries.extend(note);
                Some((offset, is_good))
            }
        };
        let taken = taken.filter(|&(_, is_good)| is_good || self.writer != Writer::Running);
        self.has_ended = taken.is_none();
        Ok(taken)
    }

    fn drop_items(&mut self) {
        self.entries.retain(|entry| matches!(entry, Entry::Ready(..)));
    }

    /// Reads on to the next chunk's start, or on the way to the target to the next note.
    #[inline(never)]
    fn load(&mut self) -> Result<(), Fault> {
        if let Some(target) = self.target {
            self.pieces.skip_towards(target);
            if let Some((offset, false)) = self.take_piece()? {
                self.damage.get_or_insert(offset);
            }
            self.next.take_if(|start| start.offset < target);
            self.target = Some(target).filter(|_| self.next.is_none());
            self.drop_items();
            return Ok(());
        }
        let (start, from) = (self.next.take(), self.pieces.offset);
        // Damage at the very end leaves the items before it as good as ever.
        let (mut damage, mut is_damaged) = (None, false);
        while let Some((offset, is_good)) = self.next.is_none().then(|| self.take_piece()).transpose()?.flatten() {
            is_damaged |= is_good && damage.is_some();
            damage = damage.or((!is_good).then_some(offset));
            if offset.saturating_sub(from) > MAX_CHUNK_BYTES {
                return Err(Fault::Record { offset: from, what: "begins a chunk that is far too long" });
            }
        }
        let damage = damage.filter(|_| is_damaged || self.writer == Writer::Ended);
        self.damage = self.damage.or(damage);
        let Some(start) = start else {
            // The packed part begins with a chunk's start, unless that is damaged.
            if is_damaged {
                let ns = self
                    .entries
                    .iter()
                    .find_map(|it| if let &Entry::Ready(_, _, ns, _) = it { Some(ns) } else { None });
                self.skip(&Start { offset: from, ns: ns.unwrap_or(0), piece: Vec::new() }, Skip::Damaged);
            }
            self.drop_items();
            return Ok(());
        };
        let is_wanted = self.choice.wants(start.ns, self.next.as_ref().map(|next| next.ns));
        match () {
            () if is_damaged => self.skip(&start, Skip::Damaged),
            () if is_wanted => self.resume(&start),
            () => self.skip(&start, Skip::Unread),
        }
        self.reader.restart(start.ns);
        if self.skipping.is_some() {
            self.drop_items();
            let target = self.pieces.block_of_chunk(self.choice.next_wanted());
            self.target = self.next.take_if(|next| block_of(next.offset) < target).map(|_| target);
        } else if let Some(offset) = damage {
            let note = Item::Note(start.ns, Box::new(Note::Gap(Gap::Skipped(Skip::Damaged))));
            self.entries.push_back(Entry::Ready(offset, 0, start.ns, note));
        }
        Ok(())
    }

    /// Puts events and notes before all else of the chunk.
    fn prepend(&mut self, &Start { offset, ns, .. }: &Start, items: Vec<(u32, Item)>) {
        items
            .into_iter()
            .rev()
            .for_each(|(thread, item)| self.entries.push_front(Entry::Ready(offset, thread, ns, item)));
    }

    fn skip(&mut self, start: &Start, why: Skip) {
        let mut items = Vec::new();
        match &mut self.skipping {
            Some((former, _)) if *former == why => return,
            Some((former, _)) => *former = why,
            None => {
                let Standing { counts, open, .. } = packed::load_standing(&start.piece).unwrap_or_default();
                // Messages could never be matched again.
                if counts.is_none() && why == Skip::Unread {
                    return;
                }
                let closing = open.into_iter().rev().filter_map(|(thread, event)| Some((thread, closing(event)?)));
                items.extend(closing.map(|(thread, event)| (thread, Item::Event(start.ns, event))));
                self.skipping = Some((why, counts));
            }
        }
        items.push((0, Item::Note(start.ns, Box::new(Note::Gap(Gap::Skipped(why))))));
        self.prepend(start, items);
    }

    fn resume(&mut self, start: &Start) {
        let Some((_, before)) = &self.skipping else { return };
        // The counts will be known again after a pause.
        let is_usable = |it: &Standing| it.counts.is_some() || it.pause.is_none() || before.is_none();
        let Some(Standing { counts, pause, open }) = packed::load_standing(&start.piece).filter(is_usable) else {
            return;
        };
        let notes = [Note::Resumed(Box::new(Unseen::between(before.as_ref(), counts.as_ref())))].into_iter();
        let notes = notes.chain(pause.filter(|gap| gap.is_pause()).map(Note::Gap));
        let events = open.into_iter().map(|(thread, event)| (thread, Item::Event(start.ns, event)));
        self.skipping = None;
        self.prepend(start, notes.map(|note| (0, Item::Note(start.ns, Box::new(note)))).chain(events).collect());
    }
}

/// The event that closes what another has opened.
fn closing(opening: Event) -> Option<Event> {
    match opening {
        Event::Enter { call, .. } => Some(Event::left_open(call)),
        // A region's second event follows its first.
        Event::Mark(mark) => Some(Event::Mark(Mark { event: mark.event | 1, act: Act::Suspend, ..mark })),
        _ => None,
    }
}
