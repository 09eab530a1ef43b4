//! Finishes the trace of a dead process, from the file of rings that it left.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;

use ranktrace_formats::first_block;
use ranktrace_model::memory::MemoryUse;
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{Note, Process, Stacks, State};
use ranktrace_ring::file as rings;
use ranktrace_ring::file::{AreaHeader, RingHeader, SharedWord};
use ranktrace_ring::ring::Cell;

use crate::checkpoint::{Checkpoint, LAYOUT};
use crate::observer::CallObserver;
use crate::ring_reader::{RingReader, drain};
use crate::snapshot::{self, Fitted};
use crate::thread_decoder::{Collector, Prefetch, ThreadDecoder};

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("another version of ranktrace wrote it")]
    OtherVersion,
    #[error("it is damaged")]
    Damaged,
    #[error("the process had too much under way, or too slow a disk, to keep it up to date")]
    Outrun,
    #[error("the trace is a copy from before the process died")]
    OlderCopy,
}

/// What a file of rings holds.
#[derive(Clone, Debug, Default)]
pub struct RingFileCopy {
    pub checkpoint: Vec<u8>,
    pub definitions: Vec<u8>,
    /// What the header was to say.
    pub state: State,
    pub signal: Option<u8>,
    /// The most slots that a ring has.
    pub slots: u32,
    /// The places that are in use. Missing bytes count as zeros.
    pub places: Vec<Vec<u8>>,
}

impl RingFileCopy {
    pub fn read(file: &impl FileExt) -> Result<Self, Unusable> {
        let read = |offset: u64, length: u64| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        let mut newest: Option<(AreaHeader, Vec<u8>)> = None;
        for area in [0, rings::AREA_BYTES] {
            let start = read(area, AreaHeader::BYTES as u64)?;
            let (start, checksum) = start.split_at(AreaHeader::BYTES - 4);
            if postcard::from_bytes(start).is_ok_and(|layout: u32| layout != 0 && layout != LAYOUT) {
                return Err(Unusable::OtherVersion);
            }
            let Ok(label) = postcard::from_bytes::<AreaHeader>(start) else { continue };
            let checkpoint = read(area + AreaHeader::BYTES as u64, label.checkpoint_bytes.min(rings::AREA_BYTES))?;
            if AreaHeader::checksum(start, &checkpoint) == checksum
                && newest.as_ref().is_none_or(|(other, _)| other.number < label.number)
            {
                newest = Some((label, checkpoint));
            }
        }
        let (AreaHeader { geometry, definition_bytes, .. }, checkpoint) = newest.ok_or(Unusable::Damaged)?;
        if checkpoint.is_empty() {
            return Err(Unusable::Outrun);
        } else if geometry.places > rings::MAX_PLACES || geometry.slots > rings::MAX_SLOTS {
            return Err(Unusable::Damaged);
        }
        let definitions = read(rings::DEFINITIONS_AT, definition_bytes.min(rings::PLACES_AT - rings::DEFINITIONS_AT))?;
        let mut places = Vec::new();
        for offset in (0..geometry.places).map(|place| geometry.place_at(place)) {
            if RingHeader::copy_of(&words(&read(offset, rings::AWAITED_AT as u64)?)).serial.get() != 0 {
                places.push(read(offset, geometry.place_bytes() as u64)?);
            }
        }
        let signal = Some(read(rings::SIGNAL_AT, 1)?[0]).filter(|&signal| signal != 0);
        Ok(Self { checkpoint, definitions, state: Self::state(file)?, signal, slots: geometry.slots, places })
    }

    /// What the header was to say. This is known even if the events cannot be recovered.
    pub fn state(file: &impl FileExt) -> io::Result<State> {
        let mut number = [0];
        file.read_exact_at(&mut number, rings::STATE_AT).map(|()| State::from_repr(number[0]).unwrap_or_default())
    }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}

/// A copy of one thread's place.
struct RingCopy {
    header: Box<RingHeader>,
    awaited: Vec<SharedWord>,
    cells: Vec<Cell>,
}

impl RingCopy {
    fn new(bytes: &[u8], slots: u32) -> Self {
        let words = words(bytes);
        let word = |offset: usize| AtomicU64::new(words.get(offset / 8).copied().unwrap_or(0));
        let cell = |slot: usize| std::array::from_fn(|at| word(rings::CELLS_AT + slot * size_of::<Cell>() + 8 * at));
        let header = RingHeader::copy_of(&words);
        let slots = Some(header.slots.get()).filter(|own| own.is_power_of_two()).unwrap_or(u64::MAX).min(slots.into());
        Self {
            header,
            awaited: (0..rings::AWAITED_WORDS).map(|at| SharedWord(word(rings::AWAITED_AT + 8 * at))).collect(),
            cells: (0..slots as usize).map(cell).collect(),
        }
    }

    /// `None` unless the ring still has all slots from `position` on.
    fn reader(&self, decoder: ThreadDecoder, position: u64) -> Option<RingReader<'_>> {
        let mut reader = RingReader::new(decoder, &self.header, &self.awaited, &self.cells, position);
        reader.consumer.refresh();
        self.header.positions.has_all_from(position, self.cells.len()).then_some(reader)
    }
}

/// The process's file as it should be.
#[derive(Debug)]
pub struct Recovered {
    pub process: Process,
    pub snapshot: Snapshot,
    /// Replaces the file's first bytes.
    pub head: Vec<u8>,
    /// The file is kept up to here, and then ends with `tail`.
    pub cut: u64,
    pub tail: Vec<u8>,
}

/// A dead process has no perf events, and its memory is at hand.
struct NoObserver(Stacks);

impl CallObserver for NoObserver {
    fn stacks(&mut self) -> &mut Stacks {
        &mut self.0
    }
}

impl Prefetch for NoObserver {}

/// `process` is the header of the file, and `memory` is from its snapshot, which may be newer than the checkpoint.
/// `notes_from` reads the file's notes from an offset on.
pub fn recover<I: Iterator<Item = Note>>(
    leftover: &RingFileCopy,
    process: &Process,
    memory: Option<MemoryUse>,
    notes_from: impl FnOnce(u64) -> I,
) -> Result<Recovered, Unusable> {
    let Checkpoint::<Collector, ThreadDecoder> { end, heartbeat_ns, decoders, retired, mut collector } =
        postcard::from_bytes(&leftover.checkpoint).map_err(|_| Unusable::Damaged)?;
    if process.heartbeat_ns < heartbeat_ns {
        return Err(Unusable::OlderCopy);
    } else if !leftover.slots.is_power_of_two() || leftover.slots > rings::MAX_SLOTS {
        return Err(Unusable::Damaged);
    }
    let pages = collector.log.encoder.pages();
    pages.resume_at(end).ok_or(Unusable::Damaged)?;
    pages.rank = process.world.as_ref().map_or(0, |world| world.rank as i32);
    let mut observer = NoObserver(define(&mut collector, &leftover.definitions).ok_or(Unusable::Damaged)?);

    // The file may go on past the checkpoint. The samples there cannot be had again, and their stacks keep their ids.
    let mut sampled = Vec::new();
    for note in notes_from(end) {
        note.define(&mut observer.0);
        sampled.extend(Some(note).filter(|note| matches!(note, Note::Usage(_) | Note::Interval(_))));
    }

    let mut places: Vec<_> = leftover.places.iter().map(|bytes| RingCopy::new(bytes, leftover.slots)).collect();
    places.retain(|place| !retired.contains(&place.header.serial.get()));
    places.sort_by_key(|place| place.header.serial.get());
    let (mut unmet, nowhere) = (Vec::from_iter(&places), RingCopy::new(&[], 1));
    let (mut readers, mut is_whole) = (Vec::new(), true);
    for (serial, position, decoder) in decoders {
        let place = unmet.iter().position(|place| place.header.serial.get() == serial).map(|at| unmet.remove(at));
        is_whole &= place.is_some();
        let (place, position) = place.map_or((&nowhere, 0), |place| (place, position));
        readers.push(place.reader(decoder, position));
    }
    readers.extend(unmet.into_iter().map(|place| place.reader(collector.new_decoder(), 0)));
    let mut readers: Vec<_> = readers.into_iter().collect::<Option<_>>().ok_or(Unusable::Outrun)?;

    collector.take_over();
    collector.memory = memory.or(collector.memory);
    let last =
        readers.iter().flat_map(|reader| reader.ticks().chain([reader.header.polled_until.get()])).max().unwrap_or(0);
    collector.scale.extrapolate(last);
    let Ok(()) = drain(
        &mut readers,
        |reader| reader,
        [u64::MAX; 2],
        |reader, bound| {
            reader.collect::<NoObserver>(&mut collector, &mut observer, bound, u64::MAX);
            Ok::<_, Infallible>(())
        },
    );
    readers.retain(|reader| !reader.decoder.has_ended());
    readers
        .iter_mut()
        .for_each(|reader| _ = reader.decoder.reach_horizon(reader.header, &mut collector, &mut observer));

    let heartbeat_ns = process.heartbeat_ns.max(collector.scale.monotonic(collector.scale.now()));
    let state = match leftover.state {
        State::Running if process.state == State::Running && is_whole => State::Killed,
        State::Running => process.state,
        written if is_whole || written == process.state => written,
        _ => State::Stopped,
    };
    let process = Process { heartbeat_ns, state, rings: None, signal: leftover.signal, ..process.clone() };
    let live: Vec<_> = readers.iter().collect();
    let snapshot = snapshot::whole(&collector, &live, &observer.0);
    let fitted = snapshot::fitted(&collector, &live, &observer.0);
    let stored = fitted.stored(Some(collector.log.encoder.pages().end()));
    if let Fitted::Brief(_) = fitted {
        collector.log.encoder.note(0, 0, &Note::Snapshot(Box::new(snapshot.clone())));
    }
    collector.take_stock(readers.iter().map(|reader| &reader.decoder));
    let died = heartbeat_ns.saturating_sub(process.origin_ns);
    readers.iter_mut().for_each(|reader| reader.decoder.abandon(reader.header, died, &mut collector, &mut observer));
    collector.log.write_totals();
    collector.log.write_stacks(&observer.0);
    sampled.iter().for_each(|note| collector.log.encoder.note(0, 0, note));
    let head = first_block::encode(&process, collector.threads(), stored);
    Ok(Recovered { process, snapshot, head, cut: end, tail: std::mem::take(collector.log.encoder.pages()).into_tail() })
}

/// Gives the collector back its sites, files and labels, and returns the stacks.
fn define(collector: &mut Collector, mut definitions: &[u8]) -> Option<Stacks> {
    let mut stacks = Stacks::default();
    while !definitions.is_empty() {
        let note;
        (note, definitions) = postcard::take_from_bytes(definitions).ok()?;
        let is_new = match note {
            Note::Site(site) => collector.sites.intern(site.call, site.stack).1,
            Note::File(name) => collector.files.insert(name.id, name).is_none(),
            Note::Label(_) | Note::Described(_) => collector.log.learn(&note),
            _ => note.define(&mut stacks),
        };
        is_new.then_some(())?;
    }
    Some(stacks)
}
