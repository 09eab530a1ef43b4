//! Lists the runs of a trace, for the user to pick from.

use ranktrace_trace::Run;

use crate::terminal::{fit, table};
use crate::units::{counted, time};

const MAX_ROWS: usize = 10;

/// Numbers the runs from 1, and marks the one at index `chosen`. `now_ns` is the time since 1970.
pub fn run_list(runs: &[Run], chosen: usize, now_ns: i64) -> String {
    let shown = runs.iter().enumerate().filter(|&(at, _)| at == chosen || at + MAX_ROWS >= runs.len());
    let rows = shown.map(|(at, run)| {
        let size = run.world_size().map_or("no MPI".to_owned(), |size| counted(size.into(), "rank"));
        let (took, what) = match run.files.first().filter(|_| run.is_mpe()) {
            Some(file) => (String::new(), format!("MPE: {}", file.path.file_name().unwrap_or_default().display())),
            None => (time(run.ended_ns.abs_diff(run.started_ns) as f64 / 1e9), run.command().join(" ")),
        };
        let more = if run.commands() > 1 { format!(" and {} more", run.commands() - 1) } else { String::new() };
        let number = format!("{}{}", if at == chosen { "* " } else { "" }, at + 1);
        let started = ago(now_ns.saturating_sub(run.started_ns) / 1_000_000_000);
        vec![number, started, size, took, fit(&what, 46 - more.len()) + &more]
    });
    table(&["run", "started", "size", "took", "command"], &[4], rows).join("\n")
}

fn ago(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{} s ago", seconds.max(0)),
        120..7200 => format!("{} min ago", seconds / 60),
        7200..172_800 => format!("{} h ago", seconds / 3600),
        _ => format!("{} days ago", seconds / 86_400),
    }
}
