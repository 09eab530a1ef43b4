//! Compares the hooks with the kernel, which counts all bytes that a process reads and writes.
//!
//! The kernel's count has pipes, sockets and our own files too, so the hooks sum those up here. That sum may be too
//! large, since most such calls count with the bytes that they ask for. What is then left beyond the trace's totals
//! went to files in a way that passes no hook.

use std::sync::atomic::{AtomicU64, Ordering};

use ranktrace_model::files::FileOperation;

use crate::arch::{self, LEAST_PAGE};
use crate::runtime::{hash, resources};

/// The bytes read and written. It fills a cache line, so that threads seldom share one.
#[repr(align(64))]
struct Sums([AtomicU64; 2]);

static EXCLUDED: [Sums; 32] = [const { Sums([const { AtomicU64::new(0) }; 2]) }; 32];
/// What the kernel had counted beyond those when the recording began.
static BEFORE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// These bytes of a read or a write are of no file that should be in the trace. Sums wrap round.
#[inline(always)]
pub fn exclude(operation: FileOperation, bytes: u64) {
    let Sums(sums) = &EXCLUDED[hash::bucket((arch::stack_pointer() / (16 * LEAST_PAGE)) as u64, EXCLUDED.len())];
    sums[usize::from(operation == FileOperation::Write)].fetch_add(bytes, Ordering::Relaxed);
}

fn since_process_began() -> Option<[u64; 2]> {
    let text = resources::short_file("/proc/self/io")?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    let less = |at: usize, all: u64| {
        EXCLUDED.iter().fold(all, |rest, Sums(sums)| rest.wrapping_sub(sums[at].load(Ordering::Relaxed)))
    };
    let of_counters = ranktrace_perf::counters::BYTES_READ.load(Ordering::Relaxed);
    Some([less(0, field("rchar:")?.wrapping_sub(of_counters)), less(1, field("wchar:")?)])
}

pub fn begin() {
    let counts = since_process_began().unwrap_or_default();
    BEFORE.iter().zip(counts).for_each(|(before, count)| before.store(count, Ordering::Relaxed));
}

/// As in [`FileCoverage`](ranktrace_model::files::FileCoverage). The kernel adds a child's count to its parent's.
pub fn counted_by_kernel() -> Option<[u64; 2]> {
    let counts = since_process_began().filter(|_| resources::children_cpu_ns() == 0)?;
    Some([0, 1].map(|at| (counts[at].wrapping_sub(BEFORE[at].load(Ordering::Relaxed)) as i64).max(0) as u64))
}
