//! Reads one file from start to end: its standard records, its packed part, and the records that `repair` has put after
//! that.

use clog2::{Body, CommEntry, Reader, Record};
use ranktrace_formats::plain;
use ranktrace_model::State;

use super::decoder::FileDecoder;
use crate::error::{Fault, FileFault};
use crate::file::{FileReader, Progress};
use crate::packed::{Choice, Chunks, Pieces, Writer};
use crate::step::Step;

/// About what a call takes as standard records. Its steps take as much memory, however it is stored.
const CALL_BYTES: u64 = 128;

pub(super) struct FileSteps<'a> {
    /// `None` after the last step.
    reader: Option<Reader<FileReader<'a>>>,
    /// Present while the packed part is read.
    chunks: Option<Box<Chunks<'a>>>,
    decoder: FileDecoder<'a>,
    choice: Choice,
    /// How many files are read side by side.
    among: usize,
    progress: &'a dyn Progress,
    pub faults: Vec<FileFault>,
}

impl<'a> FileSteps<'a> {
    /// Also adds its first steps.
    pub fn open(
        decoder: FileDecoder<'a>,
        mut choice: Choice,
        among: usize,
        progress: &'a dyn Progress,
        steps: &mut Vec<Step>,
    ) -> Self {
        let (reader, wants_plain) = (decoder.file.reader(among, progress), choice.wants_plain());
        let mut file = Self { reader: None, chunks: None, decoder, choice, among, progress, faults: Vec::new() };
        if !wants_plain {
            file.decoder.skip_plain(steps);
        }
        match reader {
            Ok(reader) => file.reader = Some(reader),
            Err(fault) => file.end(Some(fault), steps),
        }
        file.read(0, steps);
        file
    }

    /// Adds the steps that about `bytes` of standard records would have, and at least one if any is left. Returns about
    /// how many bytes they do take.
    pub fn read(&mut self, bytes: u64, steps: &mut Vec<Step>) -> u64 {
        let (known, mut read) = (steps.len(), 0);
        while self.reader.is_some() && (read < bytes || steps.len() == known) {
            let left = bytes.saturating_sub(read);
            match if self.chunks.is_some() { self.read_packed(left, steps) } else { self.read_plain(left, steps) } {
                Ok(Some(more)) => read += more,
                ending => self.end(ending.err(), steps),
            }
        }
        read
    }

    /// Like the next, it returns how many bytes it has read, or `None` at the file's end.
    fn read_plain(&mut self, bytes: u64, steps: &mut Vec<Step>) -> Result<Option<u64>, Fault> {
        let (Some(reader), decoder) = (&mut self.reader, &mut self.decoder) else { return Ok(None) };
        let (start, known, mut fault) = (reader.offset(), steps.len(), None);
        reader.visit_events(
            #[inline(always)]
            |offset, record| {
                decoder.take(offset, record, steps).map_err(|found| fault = Some(found)).is_ok()
                    && offset < start + bytes
            },
        );
        fault.map_or(Ok(()), Err)?;
        let offset = reader.offset();
        if offset - start >= bytes && steps.len() > known {
            return Ok(Some(offset - start));
        }
        let Some(record) = reader.next_record()? else { return Ok(None) };
        let next = reader.offset();
        match record {
            Record { body: Body::EndLog, .. } if ends_early(decoder, offset) => {
                return Err(Fault::Record { offset, what: "ends the log, but whole blocks follow" });
            }
            Record { body: Body::EndBlock, .. } if std::mem::take(&mut decoder.is_packed_next) => self.unpack(next),
            record => decoder.take(offset, &record, steps)?,
        }
        Ok(Some(next - start))
    }

    #[cold]
    fn unpack(&mut self, offset: u64) {
        let (file, row) = (self.decoder.file, &mut self.decoder.rows[0]);
        let writer = match row.member.header.state {
            _ if row.member.is_running() => Writer::Running,
            State::Running | State::Stopped => Writer::Interrupted,
            _ => Writer::Ended,
        };
        let pieces = Pieces::new(FileReader::of(file, self.progress), offset, self.among, writer != Writer::Running);
        let (decoder, has_skipped) = (std::mem::take(&mut row.decoder), std::mem::take(&mut self.decoder.skips_plain));
        self.chunks = Some(Box::new(Chunks::new(pieces, decoder, self.choice, writer, has_skipped)));
    }

    fn read_packed(&mut self, bytes: u64, steps: &mut Vec<Step>) -> Result<Option<u64>, Fault> {
        let (Some(chunks), decoder) = (&mut self.chunks, &mut self.decoder) else { return Ok(None) };
        let (start, known) = (chunks.offset(), steps.len());
        decoder.has_holes = chunks.damage.is_some();
        let goes_on = chunks.read(
            1 + (bytes / CALL_BYTES) as usize,
            #[inline(always)]
            |offset, thread, ns, item| decoder.add(0, offset, thread, ns, item, steps),
        )?;
        let read = (steps.len() - known) as u64 * CALL_BYTES / 3 + chunks.offset().saturating_sub(start) / 16;
        if !goes_on {
            self.leave_packed();
        }
        Ok(Some(read))
    }

    fn leave_packed(&mut self) {
        if let Some((chunks, reader)) = self.chunks.take().zip(self.reader.as_mut()) {
            let part;
            (part, self.decoder.rows[0].decoder) = chunks.finish();
            reader.skip_to(part.end);
            self.faults.extend(part.faults.into_iter().map(|fault| self.decoder.file.blame(fault)));
        }
    }

    #[cold]
    fn end(&mut self, fault: Option<Fault>, steps: &mut Vec<Step>) {
        self.leave_packed();
        self.reader = None;
        self.decoder.end(fault.is_some(), steps);
        self.faults.extend(fault.map(|fault| self.decoder.file.blame(fault)));
    }
}

/// Zeros read as ENDLOG, and a crashed file system leaves them in the middle of files. But a process that was still
/// writing has lengthened its file ahead, and a checkpoint that shrank may leave one block of them.
fn ends_early(FileDecoder { file, rows, .. }: &FileDecoder, offset: u64) -> bool {
    let settled = file.preamble.finalized
        || rows.iter().all(|row| !matches!(row.member.header.state, State::Running | State::Stopped));
    // The table is no block, and `repair` may add one at the end.
    let table = CommEntry::encode_table(&[plain::world_entry()], file.preamble.byte_order).len() as u64;
    let end = Some(file.preamble.table_offset).filter(|start| start.saturating_add(table) == file.bytes);
    settled && end.unwrap_or(file.bytes).saturating_sub(offset) > 3 * u64::from(file.preamble.block_size)
}
