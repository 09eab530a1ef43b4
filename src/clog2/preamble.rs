//! The 1024 bytes of text that start a file: NUL-ended tokens, which readers take by position.

use std::ops::RangeInclusive;

use crate::error::Error;
use crate::field::ByteOrder;

const VERSION: &str = "CLOG-02.44";
/// The table's offset is stored as a quotient and remainder of this.
const TABLE_UNIT: u64 = 1 << 30;

/// Event ids that may be used before, or without, their definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    /// The first event id.
    pub start: i32,
    /// The number of states (two ids each) or of solo events.
    pub count: i32,
}

/// What a file says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// The order of all numbers but cargo.
    pub byte_order: ByteOrder,
    /// Whether the file is merged: its times are on a common clock and its communicator ids common to all ranks.
    pub finalized: bool,
    /// In bytes, within [`Preamble::BLOCK_SIZES`].
    pub block_size: u32,
    /// Informational.
    pub num_buffered_blocks: i32,
    /// The number of processes, at most [`Preamble::MAX_COUNT`].
    pub max_comm_world_size: u32,
    /// Above every thread number in the file, and at most [`Preamble::MAX_COUNT`].
    pub max_thread_count: u32,
    /// MPE's own states.
    pub known_states: IdRange,
    /// The program's states.
    pub user_states: IdRange,
    /// MPE's own solo events.
    pub known_solo_events: IdRange,
    /// The program's solo events.
    pub user_solo_events: IdRange,
    /// Where the communicator table lies; 0 if there is none.
    pub table_offset: u64,
}

/// A big-endian local file of one thread, with MPE's block size and first ids and no ids reserved.
impl Default for Preamble {
    fn default() -> Self {
        let empty = |start| IdRange { start, count: 0 };
        Self {
            byte_order: ByteOrder::Big,
            finalized: false,
            block_size: 65536,
            num_buffered_blocks: 128,
            max_comm_world_size: 1,
            max_thread_count: 1,
            known_states: empty(0),
            user_states: empty(600),
            known_solo_events: empty(-10),
            user_solo_events: empty(5000),
            table_offset: 0,
        }
    }
}

impl Preamble {
    /// The preamble's size in a file.
    pub const SIZE: usize = 1024;
    /// From the largest record with an end marker to far above any block in use.
    pub const BLOCK_SIZES: RangeInclusive<u32> = 160..=1 << 26;
    /// The most processes, and the most threads in each, that a file may claim.
    pub const MAX_COUNT: u32 = 1 << 24;

    /// The offset at which the block ends that holds the byte at `offset`.
    pub fn block_end(&self, offset: u64) -> u64 {
        let (start, size) = (Self::SIZE as u64, u64::from(self.block_size).max(1));
        start + (offset.saturating_sub(start) / size + 1) * size
    }

    /// The preamble as stored.
    pub fn encode(&self) -> [u8; Self::SIZE] {
        // MPE's C tools crash on a TRUE without its space.
        let flag = |set| if set { "TRUE " } else { "FALSE" }.to_owned();
        let table = self.table_offset;
        let pairs = [
            ("is_big_endian", flag(self.byte_order == ByteOrder::Big)),
            ("is_finalzed", flag(self.finalized)),
            ("block_size", self.block_size.to_string()),
            ("num_buffered_blocks", self.num_buffered_blocks.to_string()),
            ("max_comm_world_size", self.max_comm_world_size.to_string()),
            ("max_thread_count", self.max_thread_count.to_string()),
            ("known_eventID_start", self.known_states.start.to_string()),
            ("user_eventID_start", self.user_states.start.to_string()),
            ("known_solo_eventID_start", self.known_solo_events.start.to_string()),
            ("user_solo_eventID_start", self.user_solo_events.start.to_string()),
            ("known_stateID_count", self.known_states.count.to_string()),
            ("user_stateID_count", self.user_states.count.to_string()),
            ("known_solo_eventID_count", self.known_solo_events.count.to_string()),
            ("user_solo_eventID_count", self.user_solo_events.count.to_string()),
            ("commtable_fptr", format!("{}\0{TABLE_UNIT}\0{}", table / TABLE_UNIT, table % TABLE_UNIT)),
        ];
        let text = pairs.iter().fold(format!("{VERSION}\0"), |text, (key, value)| text + key + "=\0" + value + "\0");
        let mut bytes = [0; Self::SIZE];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes
    }

    /// Parses the first 1024 bytes of a file, or all of a shorter one.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let mut tokens = Tokens { bytes, offset: 0 };
        let version = tokens.next();
        if bytes.is_empty() {
            return Err(Error::Empty);
        } else if version != VERSION {
            return Err(Error::Foreign { found: version.chars().take(12).collect() });
        } else if bytes.len() < Self::SIZE {
            return Err(Error::ShortPreamble { length: bytes.len() });
        }
        let byte_order = if tokens.flag("is_big_endian")? { ByteOrder::Big } else { ByteOrder::Little };
        let finalized = tokens.flag("is_finalzed")?;
        let block_size = tokens.count("block_size", Self::BLOCK_SIZES)?;
        let num_buffered_blocks = tokens.int("num_buffered_blocks")?;
        let max_comm_world_size = tokens.count("max_comm_world_size", 0..=Self::MAX_COUNT)?;
        let max_thread_count = tokens.count("max_thread_count", 0..=Self::MAX_COUNT)?;
        let mut ranges = [IdRange { start: 0, count: 0 }; 4];
        for range in &mut ranges {
            range.start = tokens.int("first event id")?;
        }
        for range in &mut ranges {
            range.count = tokens.int("count of event ids")?;
        }
        let [known_states, user_states, known_solo_events, user_solo_events] = ranges;
        tokens.next();
        let mut part = || tokens.value("commtable_fptr", "a count", |text| text.parse::<u32>().ok().map(u64::from));
        let table_offset = part()? * part()? + part()?;
        Ok(Self {
            byte_order,
            finalized,
            block_size,
            num_buffered_blocks,
            max_comm_world_size,
            max_thread_count,
            known_states,
            user_states,
            known_solo_events,
            user_solo_events,
            table_offset,
        })
    }
}

struct Tokens<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl Tokens<'_> {
    fn next(&mut self) -> String {
        let rest = self.bytes.get(self.offset..).unwrap_or_default();
        let token = rest.split(|&byte| byte == 0).next().unwrap_or_default();
        self.offset += token.len() + 1;
        String::from_utf8_lossy(token).into_owned()
    }

    fn value<T>(&mut self, key: &'static str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Error> {
        let offset = self.offset;
        let token = self.next();
        parse(token.trim()).ok_or_else(|| {
            let found = token.chars().take(24).collect();
            Error::BadPreamble { key, offset, found, expected: expected.to_owned() }
        })
    }

    fn flag(&mut self, key: &'static str) -> Result<bool, Error> {
        self.next();
        self.value(key, "TRUE or FALSE", |text| {
            ["FALSE", "TRUE"].iter().position(|&flag| flag == text).map(|at| at == 1)
        })
    }

    fn int(&mut self, key: &'static str) -> Result<i32, Error> {
        self.next();
        self.value(key, "a 32-bit integer", |text| text.parse().ok())
    }

    fn count(&mut self, key: &'static str, limits: RangeInclusive<u32>) -> Result<u32, Error> {
        self.next();
        let expected = format!("from {} to {}", limits.start(), limits.end());
        self.value(key, &expected, |text| text.parse().ok().filter(|count| limits.contains(count)))
    }
}
