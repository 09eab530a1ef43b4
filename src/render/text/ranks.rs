//! Each rank's time in and outside MPI.

use ranktrace_analysis::Report;
use ranktrace_analysis::report::RankTime;

use crate::terminal::table;
use crate::units::{count, time};

const MAX_ROWS: usize = 8;
const BAR: f64 = 30.0;

pub(super) fn section(report: &Report) -> Vec<String> {
    let ranks = &report.ranks;
    if ranks.is_empty() {
        return Vec::new();
    }
    let total = |rank: &RankTime| rank.outside_seconds() + rank.mpi_seconds + rank.setup_seconds;
    let longest = ranks.iter().map(total).fold(f64::MIN_POSITIVE, f64::max);
    let row = |label: String, rank: &RankTime| {
        let parts = [rank.outside_seconds(), rank.mpi_seconds, rank.setup_seconds];
        let (mut bar, mut sum) = (String::new(), 0.0);
        for (seconds, mark) in parts.into_iter().zip(["#", "~", "."]) {
            sum += seconds;
            bar += &mark.repeat(((BAR * sum / longest).round() as usize).saturating_sub(bar.len()));
        }
        [label, time(rank.seconds)].into_iter().chain(parts.map(time)).chain([bar]).collect::<Vec<_>>()
    };
    let own_row = |rank: &RankTime| row(rank.rank.to_string(), rank);
    let (title, rows): (_, Vec<_>) = if ranks.len() <= MAX_ROWS {
        ("Time by rank".to_owned(), ranks.iter().map(own_row).collect())
    } else {
        let mut sorted: Vec<_> = ranks.iter().collect();
        sorted.sort_by(|a, b| b.outside_seconds().total_cmp(&a.outside_seconds()));
        let mean = |part: fn(&RankTime) -> f64| ranks.iter().map(part).sum::<f64>() / ranks.len() as f64;
        let mean = RankTime {
            seconds: mean(|rank| rank.seconds),
            setup_seconds: mean(|rank| rank.setup_seconds),
            mpi_seconds: mean(|rank| rank.mpi_seconds),
            ..RankTime::default()
        };
        let (most, least) = (sorted[..3].iter().copied(), sorted[sorted.len() - 2..].iter().copied());
        let title =
            format!("Time by rank: of {}, those with the most and the least outside MPI", count(ranks.len() as u64));
        (title, most.map(own_row).chain([row("mean".to_owned(), &mean)]).chain(least.map(own_row)).collect())
    };
    let header = ["rank", "elapsed", "outside MPI", "in MPI", "init+finalize", "# outside  ~ in  . init"];
    let mut lines = vec![title];
    lines.extend(table(&header, &[5], rows));
    if ranks.iter().any(|rank| total(rank) > 1.01 * rank.seconds) {
        lines.push("  Threads were in MPI at the same time, and their times are added.".to_owned());
    }
    lines
}
