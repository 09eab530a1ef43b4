//! The writes that mend a file, in an order that may stop anywhere.
//!
//! The type of the record at the end of the good ones decides how a file reads. It keeps its meaning, ENDLOG or damage,
//! until all behind it is in place; then four bytes switch to the new ending.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clog2::{Body, CommEntry, Packer, Preamble, Record};

use ranktrace_formats::packed::blocks;

use super::survey::Survey;
use crate::error::Fault;
use crate::file::TraceFile;

/// Where a record's header has its type.
const TYPE: Range<usize> = Record::HEADER_SIZE - 4..Record::HEADER_SIZE;
const ZEROS: [u8; 8192] = [0; 8192];

pub(super) struct Patch<'a> {
    file: &'a TraceFile,
    survey: &'a Survey,
    /// Replaces all from the survey's `end` on, up to the end of a block. Empty if the file's own ENDLOG stays.
    tail: Vec<u8>,
    /// The end of the last block.
    blocks_end: u64,
    table: Vec<u8>,
    /// Where the table goes, unless it stays where it is.
    table_offset: Option<u64>,
}

impl<'a> Patch<'a> {
    pub fn plan(file: &'a TraceFile, survey: &'a Survey, ending: &[Record]) -> Result<Self, Fault> {
        let (preamble, mut tail) = (&file.preamble, Vec::new());
        let mut blocks_end = preamble.block_end(survey.end);
        if let Some(&last) = ending.last() {
            let mut packer = Packer::new(preamble)?;
            packer.advance((survey.end + u64::from(preamble.block_size) - blocks_end) as usize);
            for record in ending.iter().chain([&Record { body: Body::EndLog, ..last }]) {
                packer.pack(record, &mut tail);
            }
            blocks_end = survey.end + tail.len() as u64;
        }
        let table = CommEntry::encode_table(&survey.table, preamble.byte_order);
        let is_in_the_way = !tail.is_empty() && preamble.table_offset.saturating_add(table.len() as u64) > survey.end;
        // What is left of the old table may be overwritten, but nothing longer.
        let is_free = !tail.is_empty() || file.bytes <= blocks_end + table.len() as u64;
        let table_offset =
            (survey.table_is_lost || is_in_the_way).then_some(if is_free { blocks_end } else { file.bytes });
        Ok(Self { file, survey, tail, blocks_end, table, table_offset })
    }

    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.table_offset.is_none() && !self.only_pads() && self.survey.broken_blocks.is_empty()
    }

    pub fn only_pads(&self) -> bool {
        self.tail.is_empty() && self.file.bytes < self.blocks_end
    }

    /// Whether the tail takes the place of anything but zeros, the table, or itself from an interrupted repair.
    pub fn destroys_data(&self) -> io::Result<bool> {
        let Survey { end, beyond, table_is_lost, .. } = *self.survey;
        if self.tail.is_empty() {
            return Ok(false);
        }
        let start = self.file.preamble.table_offset;
        let old_table = if table_is_lost { 0..0 } else { start..start + self.table.len() as u64 };
        let new = |offset: u64| match offset.checked_sub(self.blocks_end) {
            None => self.tail.get((offset - end) as usize),
            Some(at) => self.table.get(at as usize),
        };
        let is_lost =
            |(offset, byte): (u64, &u8)| *byte != 0 && new(offset) != Some(byte) && !old_table.contains(&offset);
        let (file, mut offset, mut bytes) = (File::open(&self.file.path)?, beyond, ZEROS);
        loop {
            let count = file.read_at(&mut bytes, offset)?;
            if count == 0 || (bytes[..count] != ZEROS[..count] && (offset..).zip(&bytes[..count]).any(is_lost)) {
                return Ok(count != 0);
            }
            offset += count as u64;
        }
    }

    pub fn apply(mut self, file: &File) -> io::Result<()> {
        let switch = self.survey.end + TYPE.start as u64;
        for &block in &self.survey.broken_blocks {
            let rank = self.survey.last.map_or(0, |record| record.rank);
            file.write_all_at(&blocks::end_block(rank, self.survey.latest_ns), block)?;
        }
        let mut new_type = None;
        if let Some(field) = self.tail.get_mut(TYPE) {
            new_type = Some(field.to_vec());
            // No record has the first of these types, and the second is ENDLOG.
            field.fill(if self.survey.cut { 0xff } else { 0 });
            file.write_all_at(field, switch)?;
            file.write_all_at(&self.tail, self.survey.end)?;
        }
        if new_type.is_some() || self.only_pads() {
            file.set_len(self.blocks_end)?;
        }
        if let Some(offset) = self.table_offset {
            file.write_all_at(&self.table, offset)?;
        }
        // Also where a network file system tells of a full disk.
        file.sync_data()?;
        if let Some(new_type) = new_type {
            file.write_all_at(&new_type, switch)?;
        }
        if let Some(table_offset) = self.table_offset {
            let [old, new] =
                [&self.file.preamble, &Preamble { table_offset, ..self.file.preamble }].map(Preamble::encode);
            // Others may keep text of their own behind the last token's NUL.
            let length = old.iter().zip(&new).rposition(|bytes| bytes != (&0, &0)).map_or(0, |last| last + 2);
            file.write_all_at(&new[..length], 0)?;
        }
        Ok(())
    }
}

/// Copies a file to a hidden name beside it, which readers of the directory skip. No earlier copy is replaced.
pub(super) fn keep_original(path: &Path) -> io::Result<PathBuf> {
    let hidden = |ending: &str| {
        let mut name = std::ffi::OsString::from(".");
        name.extend([path.file_name().unwrap_or_default(), ending.as_ref()]);
        path.with_file_name(name)
    };
    let mut names = (1u64..).map(|n| hidden(&if n == 1 { ".damaged".to_owned() } else { format!(".damaged-{n}") }));
    let (partial, copy) = (hidden(".copying"), names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default());
    // An interrupted repair may have left one. Creating it anew follows no link that was put in its place.
    let _ = fs::remove_file(&partial);
    let (mut from, mut to) = (File::open(path)?, File::create_new(&partial)?);
    let mut write = || {
        to.set_permissions(from.metadata()?.permissions())?;
        io::copy(&mut from, &mut to)?;
        to.sync_data()?;
        fs::rename(&partial, &copy)
    };
    write().inspect_err(|_| _ = fs::remove_file(&partial))?;
    Ok(copy)
}
