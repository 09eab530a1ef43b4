//! Writes the trace of a long job, for the benchmarks: `long_job DIRECTORY RANKS HOURS SIZED_FOR`.
//!
//! Each rank makes about 2,000 calls a second, and has the default size limit of a job of `SIZED_FOR` ranks. For the
//! last two fifths of the run, rank 1 works 1.6 times as long as the others, so the report must name it and that time.

#[allow(dead_code)] // The tests use the rest.
#[path = "../simulate.rs"]
mod simulate;

use std::error::Error;
use std::path::Path;
use std::{fs, io, thread};

use ranktrace_collector::Budget;
use ranktrace_environment::settings::{DEFAULT_WINDOW, default_max_size, default_plain_size};

const WORK_NS: i64 = 2_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, directory, ranks, hours, sized_for] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: long_job DIRECTORY RANKS HOURS SIZED_FOR".into());
    };
    let (length_ns, max_size) = ((hours.parse::<f64>()? * 3600e9) as i64, default_max_size(sized_for.parse()?));
    let (max_size, plain_size) = (max_size.0, default_plain_size(max_size).0);
    let budget = Budget { max_size, plain_size, window_ns: DEFAULT_WINDOW.0, ..Budget::default() };
    let slow = |ns| (1, if ns > length_ns / 5 * 3 { WORK_NS * 3 / 5 } else { 0 });
    let job = &simulate::Job {
        ranks: ranks.parse()?,
        length_ns,
        work_ns: WORK_NS,
        slow: &slow,
        chatter: 0,
        lines: 200,
        budget,
    };
    fs::create_dir_all(directory)?;
    let threads = thread::available_parallelism()?.get();
    let record =
        |first| (first..job.ranks).step_by(threads).try_for_each(|rank| job.record(rank, Path::new(directory)));
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads as u32).map(|first| scope.spawn(move || record(first))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    })?;
    Ok(())
}
