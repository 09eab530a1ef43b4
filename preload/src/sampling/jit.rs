//! Names the code that a runtime has made, from the file `/tmp/perf-PID.map` that it writes for perf.
//!
//! Each line has the start and the size of some code, in hexadecimal, and then its name. Later lines replace earlier
//! ones.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use crate::runtime::clock;

/// The rest of a longer file is not read.
const MAX_BYTES: u64 = 8 << 20;
const MAX_NAME_BYTES: usize = 256;
/// The file is looked at no more often than this.
const PAUSE_NS: i64 = 20_000_000;

#[derive(Default)]
pub struct JitNames {
    /// The end and the name of each piece of code, by its start.
    pieces: BTreeMap<u64, (u64, String)>,
    bytes_read: u64,
    due: i64,
}

impl JitNames {
    pub fn name(&mut self, address: u64) -> Option<&str> {
        let now = clock::monotonic_ns();
        if now >= self.due {
            self.due = now + PAUSE_NS;
            self.read_news();
        }
        self.pieces.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, name))| &**name)
    }

    fn read_news(&mut self) -> Option<()> {
        let (path, flags) = (format!("/tmp/perf-{}.map", std::process::id()), libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?;
        // Anybody may write to that directory, and an earlier process with this pid may have left its file.
        let (status, own) = (rustix::fs::fstat(&file).ok()?, rustix::fs::stat("/proc/self").ok()?);
        let started = clock::wall_ns().saturating_sub(crate::runtime::resources::age_ns()) / 1_000_000_000 - 1;
        (status.st_uid == own.st_uid && status.st_mtime >= started).then_some(())?;
        file.seek(SeekFrom::Start(self.bytes_read)).ok()?;
        let (mut reader, mut line) = (BufReader::new(file.take(MAX_BYTES - self.bytes_read)), Vec::new());
        // The last line may be half written.
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.bytes_read += line.len() as u64;
            line.truncate(MAX_NAME_BYTES);
            self.add(String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
        Some(())
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let number = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
        let ((start, rest), pieces) = (line.split_once(' ')?, &mut self.pieces);
        let (size, name) = rest.split_once(' ')?;
        let code = number(start)?..number(start)?.checked_add(number(size)?)?;
        while let Some((&replaced, _)) = pieces.range(code.clone()).next() {
            pieces.remove(&replaced);
        }
        pieces.insert(code.start, (code.end, name.to_owned()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_code_replaces_earlier_and_damaged_lines_are_passed_over() {
        let mut names = JitNames { due: i64::MAX, ..JitNames::default() };
        for line in ["1000 10 first", "0x1010 0x10 LazyCompile: with spaces", "zz 1 bad", "2000", "ff0 18 second"] {
            names.add(line);
        }
        let found = [0xfef, 0x1000, 0x1008, 0x101f, 0x1020].map(|address| names.name(address).map(str::to_owned));
        assert_eq!(
            found.each_ref().map(Option::as_deref),
            [None, Some("second"), None, Some("LazyCompile: with spaces"), None]
        );
    }
}
