//! The periods of a run whose behaviour changes.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::periods::Period;
use ranktrace_analysis::sums::sum_by_key;

use super::account::state_name;
use crate::terminal::{table, titled};
use crate::units::{moment, percent};

const MAX_STATES: usize = 4;
/// A state gets a column only if it has this share of some period.
const LEAST_SHARE: f64 = 0.05;
/// With a better load balance, the busiest rank is not worth naming.
const EVEN: f64 = 0.93;

pub(super) fn section(report: &Report) -> Vec<String> {
    let periods = &report.history.periods;
    if periods.len() < 2 {
        return Vec::new();
    }
    let share =
        |period: &Period, state| period.seconds.get(&state).unwrap_or(&0.0) / period.seconds.values().sum::<f64>();
    let sums = sum_by_key(periods.iter().flat_map(|period| period.seconds.iter().map(|(&state, &time)| (state, time))));
    let states = sums.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1)).map(|(state, _)| state);
    let states = states.filter(|&state| periods.iter().any(|period| share(period, state) >= LEAST_SHARE));
    let states = states.take(MAX_STATES).collect_vec();
    let has_ranks = periods.iter().any(|period| period.load_balance.is_some());
    let rows = periods.iter().map(|period| {
        let busiest = period.busiest_rank.filter(|_| period.load_balance.is_some_and(|balance| balance < EVEN));
        let balance = [period.load_balance.map(|it| percent(it, 1.0)), busiest.map(|rank| rank.to_string())];
        let balance = balance.into_iter().filter(|_| has_ranks).map(|cell| cell.unwrap_or("-".to_owned()));
        let from = if period.from_seconds < 0.0 { "start-up".to_owned() } else { moment(period.from_seconds) };
        let shares = states.iter().map(|&state| percent(share(period, state), 1.0));
        chain!([from, moment(period.to_seconds)], shares, balance).collect()
    });
    let balance = ["load balance", "busiest rank"].into_iter().filter(|_| has_ranks);
    let header = chain!(["from", "to"], states.iter().map(|&state| state_name(state)), balance).collect_vec();
    titled("Periods in which the run behaves differently", table(&header, &[], rows), None)
}
