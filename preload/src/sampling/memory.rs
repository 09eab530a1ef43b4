//! Reads how much memory the process holds, and finds the limit on it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use ranktrace_model::memory::{MemoryLimit, MemoryUse};

use crate::arch::page;

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Default)]
pub struct MemoryGauge {
    /// It is kept open, since opening it costs more than the rest of an interval.
    file: Option<File>,
    /// The last reading, whose sizes are 0 if it failed.
    pub resident_bytes: u64,
    pub mapped_bytes: u64,
    pub latest: Option<MemoryUse>,
}

impl MemoryGauge {
    pub fn read(&mut self) {
        let [resident_bytes, shared_bytes, _, _, mapped_bytes] = self.sizes().unwrap_or_default();
        let private_bytes = resident_bytes.saturating_sub(shared_bytes);
        let (before, limit) = self.latest.map_or_else(|| (private_bytes, limit()), |it| (it.private_bytes, it.limit));
        (self.resident_bytes, self.mapped_bytes) = (resident_bytes, mapped_bytes);
        self.latest = Some(MemoryUse { private_bytes, growth_bytes: private_bytes.saturating_sub(before), limit });
    }

    /// The resident memory; the part of it that is backed by files or shared; two sizes of code; and the private
    /// mappings.
    fn sizes(&mut self) -> Option<[u64; 5]> {
        self.file = self.file.take().or_else(|| File::open("/proc/thread-self/statm").ok());
        let mut text = [0; 128];
        let length = self.file.as_ref()?.read_at(&mut text, 0).ok()?;
        let pages =
            str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map_while(|pages| pages.parse::<u64>().ok());
        pages.map(|pages| pages * page() as u64).collect::<Vec<_>>().first_chunk().copied()
    }

    /// Closes the descriptor, which ends with the flusher's thread.
    pub fn park(&mut self) {
        self.file = None;
    }
}

fn limit() -> MemoryLimit {
    let host = rustix::system::sysinfo();
    let host = MemoryLimit { bytes: host.totalram.saturating_mul(host.mem_unit.into()), cgroup: None };
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new(CGROUPS), &groups).map_or(host, |limit| limit.min(host))
}

/// The lowest limit of the process's control group and of those above it. `groups` is the text of its `cgroup` file.
fn cgroup_limit(root: &Path, groups: &str) -> Option<MemoryLimit> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        // Version 2 names no controller.
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may see its own group as the root, and none of the directories that the path names.
        let limits = Path::new(path.trim_start_matches('/')).ancestors().filter_map(|group| {
            let path = mount.join(group).join(file);
            let bytes = fs::read_to_string(&path).ok()?.trim().parse().ok()?;
            Some(MemoryLimit { bytes, cgroup: Some(fs::metadata(&path).ok()?.ino()) })
        });
        // Of equal limits, the highest group's is shared by the most processes.
        limits.reduce(|inner, outer| if outer.bytes <= inner.bytes { outer } else { inner })
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_holds_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        let limits = [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "8192\n"),
            ("job/step/task/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ];
        for (path, text) in limits.map(|(path, text)| (root.path().join(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let bytes = |groups| cgroup_limit(root.path(), groups).map(|limit| limit.bytes);
        assert_eq!(bytes("0::/job/step/task\n"), Some(4096));
        assert_eq!(bytes("5:cpu:/job\n4:memory,hugetlb:/docker/1f2e\n0::/\n"), Some(1000));
        assert_eq!(bytes("0::/elsewhere\n"), None);
    }
}
