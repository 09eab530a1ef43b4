//! The end of a process's file, as far as it is still in memory.

use clog2::{Body, ByteOrder, Packer, Record};

use crate::first_block::{self, BLOCK_SIZE, TIMELINE_START};

pub struct Pages {
    /// What records carry.
    pub rank: i32,
    packer: Packer,
    /// The first `used` are the file's bytes from `base` on.
    buffer: &'static mut [u8],
    /// The records that did not fit in the buffer, and follow it.
    overflow: Vec<u8>,
    used: usize,
    base: u64,
}

/// A place that pages can be rewound to.
pub struct Bookmark(Packer, usize);

impl Default for Pages {
    fn default() -> Self {
        Self::new(&mut [], TIMELINE_START)
    }
}

impl Pages {
    /// Starts the timeline. The zeroed buffer stands for the file from `base` on, which is at or before that start.
    pub fn new(buffer: &'static mut [u8], base: u64) -> Self {
        let used = (TIMELINE_START - base) as usize;
        Self { rank: 0, packer: first_block::packer(), buffer, overflow: Vec::new(), used, base }
    }

    /// Goes on after records that end at this offset, if any can. All that follows is overflow.
    pub fn after(end: u64, rank: i32) -> Option<Self> {
        let (mut pages, into_block) = (Self::default(), end.checked_sub(TIMELINE_START)? % u64::from(BLOCK_SIZE));
        pages.packer.advance(Some(into_block as usize).filter(|&bytes| bytes <= pages.packer.room())?);
        (end <= i64::MAX as u64).then_some(Self { base: end, rank, ..pages })
    }

    /// The overflow, and then zeros, which end the log, to the end of a block.
    pub fn into_tail(mut self) -> Vec<u8> {
        self.overflow.resize((self.file_length() - self.base) as usize, 0);
        self.overflow
    }

    #[inline(always)]
    pub(crate) fn append(&mut self, time: f64, thread: u32, body: Body) {
        let record = Record { time, icomm: 0, rank: self.rank, thread: thread as i32, body };
        match self.buffer.get_mut(self.used..self.used + record.size()) {
            Some(out) if out.len() <= self.packer.room() => {
                record.encode(ByteOrder::Big, out);
                self.advance(record.size());
            }
            _ => self.append_slowly(&{ record }),
        }
    }

    /// Room for records. What is put there counts once [`Pages::advance`] is called. Only records that will be `kept`
    /// have to fit in the block.
    #[inline]
    pub(crate) fn window(&mut self, kept: bool) -> &mut [u8] {
        let length = if kept { self.packer.room() } else { BLOCK_SIZE as usize };
        self.buffer.get_mut(self.used..self.used + length).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: usize) {
        self.packer.advance(bytes);
        self.used += bytes;
    }

    pub(crate) fn close_block(&mut self, time: f64, thread: u32) {
        self.append_slowly(&Record { time, icomm: 0, rank: self.rank, thread: thread as i32, body: Body::EndBlock });
    }

    /// At the end of a block or of the buffer. With an overflow, `used` is past the buffer's end.
    #[cold]
    #[inline(never)]
    fn append_slowly(&mut self, record: &Record) {
        let before = self.overflow.len();
        self.packer.pack(record, &mut self.overflow);
        let start = self.used;
        self.used += self.overflow.len() - before;
        if let Some(room) = self.buffer.get_mut(start..).filter(|room| !room.is_empty()) {
            let fitting = room.len().min(self.overflow.len());
            room[..fitting].copy_from_slice(&self.overflow[..fitting]);
            self.overflow.drain(..fitting);
        }
    }

    /// The offset of the first byte that is held.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The offset of the next record.
    pub fn end(&self) -> u64 {
        self.base + self.used as u64
    }

    pub fn timeline_bytes(&self) -> u64 {
        self.end() - TIMELINE_START
    }

    /// The end of the block that the next record will start in.
    pub fn file_length(&self) -> u64 {
        let block = u64::from(BLOCK_SIZE);
        TIMELINE_START + (self.timeline_bytes() / block + 1) * block
    }

    /// This range of the file, with zeros after the records: the buffer's part, and the overflow's.
    pub fn contents(&mut self, range: std::ops::Range<u64>) -> [&mut [u8]; 2] {
        let [start, end] = [range.start, range.end].map(|offset| (offset - self.base) as usize);
        let inside = end.min(self.buffer.len());
        self.buffer[self.used.min(inside)..inside].fill(0);
        self.overflow.resize(self.overflow.len().max(end - inside), 0);
        [&mut self.buffer[start..inside], &mut self.overflow[..end - inside]]
    }

    /// How many more bytes fit in the buffer.
    pub fn room(&self) -> usize {
        self.buffer.len().saturating_sub(self.used)
    }

    /// Gives the buffer away, which must have room left, and lets go of its whole pages. [`Pages::put_buffer`] must
    /// come next.
    pub fn take_buffer(&mut self, page: usize) -> &'static mut [u8] {
        let whole_pages = self.used / page * page;
        self.overflow = self.buffer[whole_pages..self.used].to_vec();
        (self.used, self.base) = (self.used - whole_pages, self.base + whole_pages as u64);
        std::mem::take(&mut self.buffer)
    }

    pub fn into_buffer(self) -> &'static mut [u8] {
        self.buffer
    }

    pub fn put_buffer(&mut self, buffer: &'static mut [u8]) {
        buffer[..self.used].copy_from_slice(&std::mem::take(&mut self.overflow));
        self.buffer = buffer;
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark(self.packer, self.used)
    }

    /// Lets the next records replace those appended since the mark, and lets go of the whole pages before it.
    pub fn rewind(&mut self, Bookmark(packer, length): Bookmark, page: usize) {
        let whole_pages = length / page * page;
        if length <= self.buffer.len() {
            self.buffer.copy_within(whole_pages..length, 0);
        } else {
            for at in whole_pages..length {
                self.buffer[at - whole_pages] =
                    self.buffer.get(at).copied().unwrap_or_else(|| self.overflow[at - self.buffer.len()]);
            }
        }
        self.overflow = Vec::new();
        (self.packer, self.used, self.base) = (packer, length - whole_pages, self.base + whole_pages as u64);
    }
}
