//! Streams a file's records through a buffer of the caller's size, whatever the size of its blocks.

use std::io::{ErrorKind, Read, Seek, SeekFrom};

use crate::error::Error;
use crate::field::Field;
use crate::preamble::Preamble;
use crate::record::{Body, Header, MessageEvent, Record};
use crate::table::CommEntry;

/// Reads one file from start to end. It buffers, so the source need not.
#[derive(Debug)]
pub struct Reader<R> {
    source: R,
    preamble: Preamble,
    capacity: usize,
    /// The file's bytes from `buffer_offset` on.
    buffer: Vec<u8>,
    buffer_offset: u64,
    /// Where the next record starts; never below `buffer_offset`.
    offset: u64,
    block_end: u64,
    ended: bool,
}

impl<R: Read + Seek> Reader<R> {
    /// Reads and checks the preamble.
    pub fn new(source: R) -> Result<Self, Error> {
        Self::with_capacity(source, 1 << 17)
    }

    /// As [`Reader::new`], reading about `capacity` bytes at a time.
    pub fn with_capacity(mut source: R, capacity: usize) -> Result<Self, Error> {
        let mut buffer = Vec::new();
        read_at(&mut source, 0, Preamble::SIZE, &mut buffer)?;
        let preamble = Preamble::decode(&buffer)?;
        let offset = Preamble::SIZE as u64;
        let block_end = offset + u64::from(preamble.block_size);
        let capacity = capacity.max(Record::MAX_SIZE);
        Ok(Self { source, preamble, capacity, buffer, buffer_offset: 0, offset, block_end, ended: false })
    }

    /// What the file says of itself.
    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    /// Where in the file the next record starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Goes on with the first record of the block that has this offset. That must not lie before the next record.
    pub fn skip_to(&mut self, block: u64) {
        self.offset = self.offset.max(block);
        self.block_end = self.preamble.block_end(self.offset);
    }

    /// The communicator table; empty if the file has none. May be called at any point.
    pub fn table(&mut self) -> Result<Vec<CommEntry>, Error> {
        let (offset, order) = (self.preamble.table_offset, self.preamble.byte_order);
        if offset == 0 {
            return Ok(Vec::new());
        }
        let room = self.source.seek(SeekFrom::End(0))?.saturating_sub(offset);
        let mut bytes = Vec::new();
        let mut read = |skip: usize, length: usize, bytes: &mut Vec<u8>| {
            if (skip + length) as u64 <= room {
                read_at(&mut self.source, offset + skip as u64, length, bytes)?;
                if bytes.len() == length {
                    return Ok(());
                }
            }
            Err(Error::BadTable { offset })
        };
        read(0, i32::SIZE, &mut bytes)?;
        let count = usize::try_from(i32::get(&bytes, order)).ok().filter(|&count| count <= CommEntry::MAX_ROWS);
        read(i32::SIZE, count.ok_or(Error::BadTable { offset })? * CommEntry::SIZE, &mut bytes)?;
        Ok(bytes.chunks_exact(CommEntry::SIZE).map(|row| CommEntry::get(row, order)).collect())
    }

    /// The next record, end markers included; `None` after ENDLOG or an error. The records before an error are good.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        if self.ended {
            return Ok(None);
        }
        self.ended = true;
        let (offset, order) = (self.offset, self.preamble.byte_order);
        if offset + Record::MAX_SIZE as u64 > self.buffer_offset + self.buffer.len() as u64 {
            read_at(&mut self.source, offset, self.capacity, &mut self.buffer)?;
            self.buffer_offset = offset;
        }
        let bytes = &self.buffer[(offset - self.buffer_offset) as usize..];
        let check = |needed: usize| match bytes.len() {
            _ if offset + needed as u64 > self.block_end => Err(Error::CrossesBlock { offset }),
            0 => Err(Error::NoEndLog { offset }),
            left if left < needed => Err(Error::Truncated { offset, needed, left }),
            _ => Ok(needed),
        };
        check(Header::SIZE)?;
        let header = Header::get(bytes, order);
        let Some(size) = Record::size_of_kind(header.kind) else {
            return Err(Error::UnknownRecord { offset, found: header.kind });
        };
        self.offset += check(size)? as u64;
        let record = Record::decode(header, bytes, order);
        if matches!(record.body, Body::EndBlock) {
            self.offset = self.block_end;
            self.block_end += u64::from(self.preamble.block_size);
        }
        self.ended = matches!(record.body, Body::EndLog);
        Ok(Some(record))
    }

    /// The quick way through the bulk of a file. Hands `visit` the BAREEVTs, MSGEVTs and COLLEVTs that come next, each
    /// with its offset, until it returns false. It may stop sooner, even at once; [`Reader::next_record`] goes on.
    #[inline(always)]
    pub fn visit_events(&mut self, mut visit: impl FnMut(u64, &Record) -> bool) {
        let order = self.preamble.byte_order;
        let [start, end] = [self.offset, self.block_end].map(|offset| (offset - self.buffer_offset) as usize);
        let Some(mut rest) = self.buffer.get(start..end.min(self.buffer.len())).filter(|_| !self.ended) else { return };
        let (mut offset, mut goes_on) = (self.offset, true);
        while let Some(bytes) = rest.first_chunk::<{ Header::SIZE + MessageEvent::SIZE }>().filter(|_| goes_on) {
            let header = Header::get(bytes, order);
            // A copy of `visit` for each kind, which knows its record's type, and so never builds the record.
            macro_rules! kinds {
                ($($kind:literal)*) => {
                    match header.kind {
                        $($kind => {
                            let record = Record::decode(Header { kind: $kind, ..header }, bytes, order);
                            goes_on = visit(offset, &record);
                            record.size()
                        })*
                        _ => break,
                    }
                };
            }
            let size = kinds!(5 7 8);
            (rest, offset) = (&rest[size..], offset + size as u64);
        }
        self.offset = offset;
    }
}

impl<R: Read + Seek> Iterator for Reader<R> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

/// Replaces `buffer` by `length` bytes from `offset`, or fewer at the end of the file.
fn read_at(source: &mut (impl Read + Seek), offset: u64, length: usize, buffer: &mut Vec<u8>) -> Result<(), Error> {
    source.seek(SeekFrom::Start(offset))?;
    if buffer.len() != length {
        *buffer = vec![0; length];
    }
    let mut filled = 0;
    // Not `read_to_end`, which starts with small reads: a source may pay an `open` for each.
    while filled < length {
        match source.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    buffer.truncate(filled);
    Ok(())
}
