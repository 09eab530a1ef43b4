//! The tables of the part of a run in which the program had not switched recording off.

use ranktrace_model::account::ThreadState;
use ranktrace_model::{CallTotal, StackId, Totals, seconds};
use ranktrace_symbols::Symbols;
use ranktrace_trace::matching::Counts;
use rustc_hash::FxHashMap;

use super::rows;
use crate::account::Account;
use crate::account_sums::Activity;
use crate::place::CodeRegion;
use crate::process::ProcessProfile;
use crate::report::{OnPart, Report};
use crate::sums::sum_by_key;
use crate::usage::HotspotRow;

impl ProcessProfile {
    fn totals_while_on(&self) -> &Totals {
        self.while_on.as_ref().map_or(&self.totals, |part| &part.totals)
    }

    fn off_seconds(&self) -> f64 {
        self.while_on.as_ref().map_or(0.0, |part| seconds(part.off_ns.min(self.elapsed_ns())))
    }

    /// What gives each activity the share of its time in which recording was on. Samples say so themselves, and calls
    /// go by the totals. All other time goes by the clock.
    fn share_while_on(&self) -> impl Fn(&Activity) -> f64 {
        let share = |on: u64, all: u64| if all == 0 { 1.0 } else { (on as f64 / all as f64).min(1.0) };
        let on = self.totals_while_on().calls.iter().copied().chain(std::iter::repeat(CallTotal::default()));
        let calls = self.sites.iter().zip(&self.totals.calls).zip(on);
        let calls: FxHashMap<_, _> =
            calls.map(|((site, all), on)| ((site.call, site.stack), share(on.ns, all.ns))).collect();
        let by_clock = 1.0 - self.off_seconds() / seconds(self.elapsed_ns().max(1));
        let is_sampled = self.usage().is_some_and(|usage| usage.sampled_threads > 0);
        move |activity| match activity.call {
            Some(call) => calls.get(&(call, activity.stack)).copied().unwrap_or(by_clock),
            None if activity.stack == StackId::default() && !is_sampled => by_clock,
            None => f64::from(!activity.is_off),
        }
    }
}

impl OnPart {
    /// `None` if recording was never off. The report must have the usage and the account of the same processes.
    pub(super) fn of(
        profiles: &[&ProcessProfile],
        report: &Report,
        counts: Counts,
        symbols: &mut Symbols,
    ) -> Option<Self> {
        profiles.iter().any(|profile| profile.while_on.is_some()).then_some(())?;
        let principals = || profiles.iter().filter(|profile| !profile.is_child);
        let left_out_seconds =
            principals().map(|it| it.off_seconds()).sum::<f64>() / principals().count().max(1) as f64;
        let mut account = Account { cores: report.account.cores, left_out_seconds, ..Account::default() };
        let mut hotspots = Vec::new();
        for (profile, process) in profiles.iter().zip(&report.usage.processes) {
            let known = account.stacks.len();
            account.add(profile, &profile.account.threads_with(profile.share_while_on()), symbols);
            let work = account.stacks[known..].iter().filter(|row| row.state == ThreadState::Computing);
            let lines = sum_by_key(work.filter_map(|row| Some((row.path.first()?, row.seconds))));
            hotspots.extend(lines.into_iter().map(|(site, seconds)| HotspotRow {
                owner: process.owner,
                region: CodeRegion::Between(None, None).into(),
                function: site.name.clone(),
                site: site.clone(),
                seconds,
            }));
        }
        let thread_waits = rows::thread_waits(profiles, ProcessProfile::totals_while_on);
        Some(Self {
            calls: profiles.iter().flat_map(|profile| profile.rows_of_calls(profile.totals_while_on())).collect(),
            messages: rows::messages(profiles, ProcessProfile::totals_while_on, counts),
            files: profiles.iter().flat_map(|profile| profile.rows_of_files(profile.totals_while_on())).collect(),
            locks: rows::locks(&thread_waits),
            thread_waits,
            account,
            hotspots,
        })
    }
}

impl Report {
    /// The report with the tables of its [`OnPart`] in place of the whole run's. `None` if it has no such part.
    pub fn while_on(&self) -> Option<Self> {
        let OnPart { account, hotspots, calls, files, messages, locks, thread_waits } = self.on_part.clone()?;
        let mut report = Self { account, calls, files, messages, locks, thread_waits, ..self.clone() };
        (report.usage.hotspots, report.run.uncontended_locks) = (hotspots, None);
        Some(report)
    }
}
