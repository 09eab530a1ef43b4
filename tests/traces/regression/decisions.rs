//! Which changes regress, which pass, and which one run cannot tell.

use ranktrace_model::usage::Counter;
use ranktrace_regression::*;
use ranktrace_render::regression::{mixture_text, remark_text};

use super::job::*;

const NOTHING: [&str; 0] = [];

/// Against five runs of the plain job on a steady machine.
fn changed(change: impl FnOnce(&mut Job)) -> Vec<String> {
    findings(&baseline(&five(&job(), 3)), &[job().with(change)], "")
}

fn first(outcome: &CheckResult) -> &Comparison {
    &outcome.programs[0].comparisons[0]
}

#[test]
fn a_rebuild_more_polls_and_a_busy_machine_are_no_regression() {
    assert_eq!(changed(|job| (job.address, job.polls) = (0x4560, 100_000)), NOTHING);
    assert_eq!(changed(|job| (job.preempted, job.in_mpi) = (400, 300)), NOTHING);
}

#[test]
fn a_pass_rules_out_twice_the_threshold() {
    let verdict = |before: u64, after: u64, runs: usize| {
        let of = |work| job().with(|job| job.work = vec![work; 2]);
        ruled(&baseline(&five(&of(before), 3)), &vec![of(after); runs], "").verdict
    };
    assert_eq!([1, 3].map(|runs| verdict(4000, 4000, runs)), [Verdict::Pass; 2]);
    assert_eq!([1, 3].map(|runs| verdict(4000, 5000, runs)), [Verdict::Regressed; 2]);
    assert_ne!(verdict(4000, 4400, 1), Verdict::Pass);
    // So short a run cannot tell, even where nothing has changed.
    assert_eq!([400, 500].map(|after| verdict(400, after, 1)), [Verdict::Inconclusive; 2]);
    let outcome = ruled(&baseline(&[job()]), &[job()], "");
    assert!(first(&outcome).is_within_threshold && first(&outcome).detectable.unwrap() > 0.04, "{outcome:?}");
}

#[test]
fn one_more_call_a_step_regresses_even_against_one_run() {
    let outcome = ruled(&baseline(&[job()]), &[job().with(|job| job.sends[0].1 = 2)], "");
    let Comparison { metric, function, path, before, after, exact, .. } = first(&outcome).clone();
    assert_eq!((outcome.verdict, metric, function.unwrap()), (Verdict::Regressed, Metric::Count, "MPI_Send".into()));
    assert_eq!(
        (path.unwrap(), before, after, exact),
        (vec!["halo".into(), "main".into()], Some(20.0), Some(40.0), true)
    );
}

#[test]
fn exact_bytes_are_compared_to_the_byte() {
    let all =
        |verdict| ["Bytes MPI_Send halo", "MessageBytes", "BusiestSenderBytes"].map(|it| format!("{verdict} {it}"));
    assert_eq!(changed(|job| job.bytes += 1), all("Regressed"));
    assert_eq!(changed(|job| job.bytes -= 1), all("Improved"));
}

#[test]
fn calls_that_only_move_to_another_path_pass() {
    assert_eq!(changed(|job| job.sends = vec![("renamed", 1)]), NOTHING);
    assert_eq!(changed(|job| job.sends = vec![("renamed", 2)])[0], "Regressed Count MPI_Send renamed");
}

#[test]
fn counts_that_vary_are_held_to_their_spread_and_hide_no_other_path() {
    let sending = |stolen, halo| job().with(|job| job.sends = vec![("steal", stolen), ("halo", halo)]);
    let learned = baseline(&[48, 49, 50, 51, 52].map(|stolen| sending(stolen, 1)));
    assert_eq!(findings(&learned, &[sending(54, 1)], ""), NOTHING);
    assert_eq!(findings(&learned, &[sending(56, 1)], "")[0], "Inconclusive Count MPI_Send steal");
    assert_eq!(findings(&learned, &[sending(70, 1)], "")[0], "Regressed Count MPI_Send steal");
    assert_eq!(findings(&learned, &[sending(48, 2)], "")[0], "Regressed Count MPI_Send halo");
    assert_eq!(findings(&learned, &[sending(50, 1).with(|job| job.sends[0].0 = "renamed")], ""), NOTHING);
}

#[test]
fn a_count_that_varies_by_a_factor_may_do_so_again() {
    let sending = |stolen| job().with(|job| job.sends = vec![("steal", stolen), ("halo", 1000)]);
    let learned = baseline(&[3, 8, 5, 7, 6].map(sending));
    assert_eq!(findings(&learned, &[sending(19)], ""), NOTHING);
    assert_eq!(findings(&learned, &[sending(30)], "")[0], "Regressed Count MPI_Send steal");
}

#[test]
fn older_runs_in_the_directory_do_not_hide_a_regression() {
    let (learned, more) = (baseline(&five(&job(), 3)), job().with(|job| job.sends[0].1 = 2));
    let after_five = |latest: Job| findings(&learned, &[vec![job(); 5], vec![latest]].concat(), "");
    let outcome = ruled(&learned, &[job(), more.clone()], "");
    assert_eq!((outcome.verdict, first(&outcome).after), (Verdict::Regressed, Some(40.0)));
    assert_eq!(findings(&learned, &[more, job()], "")[0], "Inconclusive Count MPI_Send halo");
    assert_eq!(after_five(job()), NOTHING);
    assert_eq!(after_five(job().with(|job| job.work = vec![900, 900]))[0], "Regressed ComputeSeconds");

    // Among repeats one slow run may be chance. The only run of a new build stands for itself.
    let slower = job().with(|job| job.work = vec![600, 600]);
    assert_eq!(after_five(slower.clone())[0], "Inconclusive ComputeSeconds");
    assert_eq!(after_five(slower.with(|job| job.build = 2))[0], "Regressed ComputeSeconds");
}

#[test]
fn runs_of_two_versions_are_told_from_runs_that_vary() {
    let mixture = |runs_of: &[(u8, u64)]| {
        let jobs = runs_of.iter().map(|&(build, sends)| job().with(|job| (job.build, job.sends[0].1) = (build, sends)));
        runs(&Vec::from_iter(jobs)).programs[0].mixture()
    };
    let rebuilt = mixture(&[(1, 1), (1, 1), (2, 2)]).unwrap();
    assert!(rebuilt.is_certain() && mixture_text(&rebuilt).contains("calls of MPI_Send go from 20 to 40 at its run 3"));
    assert!(mixture(&[(1, 1), (1, 2)]).unwrap().is_certain());
    assert!(!mixture(&[(1, 5), (1, 6)]).unwrap().is_certain());
    assert_eq!(mixture(&[(1, 1), (2, 1)]), None);
    assert_eq!(mixture(&[(1, 1), (1, 2), (2, 1), (2, 3)]), None);
}

#[test]
fn time_before_the_first_call_counts() {
    assert_eq!(changed(|job| job.startup = 200), NOTHING);
    assert_eq!(changed(|job| (job.startup, job.preempted) = (1500, 200)), ["Regressed StartupSeconds"]);
    let outcome = ruled(&baseline(&[job()]), &[job().with(|job| job.startup = 1500)], "");
    assert_eq!((first(&outcome).metric, first(&outcome).rank), (Metric::StartupSeconds, Some(1)));
    let threads = job().with(|job| (job.has_mpi, job.work) = (false, vec![400]));
    let late = threads.with(|job| job.startup = 1500);
    assert_eq!(findings(&baseline(&[threads]), &[late], ""), ["Regressed StartupSeconds"]);
}

#[test]
fn a_fifth_more_work_on_one_rank_regresses_at_any_size_and_load() {
    for (size, preempted) in [(2, 0), (2, 400), (16, 0)] {
        let even = job().with(|job| job.work = vec![400; size]);
        let uneven = even.with(|job| (job.work[1], job.preempted) = (480, preempted));
        let outcome = ruled(&baseline(&five(&even, 3)), &[uneven], "");
        let found = first(&outcome);
        assert_eq!((found.verdict, found.metric, found.rank), (Verdict::Regressed, Metric::LoadBalance, Some(1)));
        assert!((found.after.unwrap() - (400.0 + 80.0 / size as f64) / 480.0).abs() < 1e-6);
        assert_eq!(found.causes[0].function.as_deref(), Some("solve"));
        assert_eq!(found.causes[1].region.as_deref(), Some("compute after MPI_Allreduce in total"));
    }
}

#[test]
fn on_unsteady_cores_it_takes_the_runs_that_the_verdict_asks_for() {
    let (unsteady, uneven) = (five(&job(), 50), job().with(|job| job.work[1] = 500));
    let outcome = ruled(&baseline(&unsteady), std::slice::from_ref(&uneven), "");
    let balance = outcome.programs[0].comparisons.iter().find(|one| one.metric == Metric::LoadBalance).unwrap();
    assert_eq!((outcome.verdict, balance.verdict), (Verdict::Inconclusive, Verdict::Inconclusive));
    let needed = balance.runs_needed.unwrap() as usize;
    assert!((2..=10).contains(&needed), "{needed}");
    let more: Vec<_> = unsteady.iter().cycle().take(needed.max(5)).cloned().collect();
    assert!(findings(&baseline(&more), &vec![uneven; needed], "").contains(&"Regressed LoadBalance".to_owned()));
}

#[test]
fn one_core_a_long_run_or_a_rule_lets_one_run_settle_it() {
    let verdict = |job: Job, rules| {
        let uneven = job.with(|job| job.work[1] = job.work[1] * 6 / 5);
        ruled(&baseline(&five(&job, 20)), &[uneven], rules).verdict
    };
    assert_eq!(verdict(job(), ""), Verdict::Inconclusive);
    assert_eq!(verdict(job().with(|job| job.on_one_core = true), ""), Verdict::Regressed);
    assert_eq!(verdict(job().with(|job| job.work = vec![5000; 2]), ""), Verdict::Regressed);
    assert_eq!(verdict(job(), "noise.core_speed = '2%'"), Verdict::Regressed);
}

#[test]
fn making_one_rank_or_all_computation_faster_is_no_regression() {
    assert_eq!(changed(|job| job.work[1] = 200), ["Inconclusive LoadBalance"]);
    let waiting = job().with(|job| job.in_mpi = 100);
    let found = findings(&baseline(&five(&waiting, 3)), &[waiting.with(|job| job.work = vec![40, 40])], "");
    assert_eq!(found, ["Improved ComputeSeconds", "Improved RunSeconds"]);
    // A few milliseconds of imbalance are a large share of what is left.
    for work in [[30, 40], [145, 175]] {
        assert_eq!(changed(|job| job.work = work.into()), ["Improved ComputeSeconds", "Improved RunSeconds"]);
    }
}

#[test]
fn evening_out_the_ranks_is_an_improvement_only_if_the_slowest_gains() {
    let learned = baseline(&five(&job().with(|job| job.work[1] = 280), 3));
    assert_eq!(findings(&learned, &[job().with(|job| job.work = vec![340, 340])], ""), ["Improved LoadBalance"]);
    assert_eq!(findings(&learned, &[job()], ""), NOTHING);
}

#[test]
fn a_doubled_run_time_regresses_wherever_it_is_spent() {
    assert_eq!(changed(|job| job.work = vec![800, 800]), ["Regressed ComputeSeconds", "Regressed RunSeconds"]);
    assert_eq!(changed(|job| job.asleep = 400), ["Regressed BlockedSeconds", "Regressed RunSeconds"]);
    assert_eq!(changed(|job| (job.work, job.preempted) = (vec![800, 800], 800)), ["Regressed ComputeSeconds"]);
    let in_mpi = ["Regressed Seconds MPI_Allreduce total", "Regressed RunSeconds", "Regressed MpiShare"];
    assert_eq!(changed(|job| job.in_mpi = 440), in_mpi);
    let one_run = findings(&baseline(&[job()]), &[job().with(|job| job.work = vec![800, 800])], "");
    assert_eq!(one_run[0], "Regressed ComputeSeconds");
}

#[test]
fn a_baseline_from_a_busy_machine_is_as_sharp_on_computation() {
    let starved = baseline(&five(&job().with(|job| job.preempted = 10_000), 3));
    assert_eq!(findings(&starved, &[job().with(|job| job.work = vec![800, 800])], ""), ["Regressed ComputeSeconds"]);
}

#[test]
fn a_slowdown_inside_mpi_on_a_busier_machine_is_only_doubted() {
    assert_eq!(changed(|job| (job.in_mpi, job.preempted) = (2000, 200))[0], "Inconclusive Seconds MPI_Allreduce total");
}

#[test]
fn more_comparisons_widen_each_limit() {
    let limit = |rules| {
        let outcome = ruled(&baseline(&[job()]), &[job()], rules);
        outcome.programs[0].comparisons.iter().find(|one| one.metric == Metric::RunSeconds).unwrap().limit.unwrap()
    };
    let fewer = "ignore.figures = ['compute_seconds', 'blocked_seconds', 'load_balance', 'mpi_share', 'lock_share', \
                 'max_rss_bytes', 'startup_seconds']";
    // A run of 0.42 s has a noise of 8% + 7.5 ms. Student's quantile for 0.33% and 8 degrees of freedom is 3.632.
    assert!((limit(fewer) - (0.42 + 3.632 * 0.0411 * 2f64.sqrt())).abs() < 1e-3, "{}", limit(fewer));
    assert!(limit("") > limit(fewer) + 0.05);
}

#[test]
fn a_new_contended_lock_regresses_but_one_preempted_holder_does_not() {
    let named = ["Regressed LockShare", "Regressed Seconds pthread_mutex_lock logger"];
    assert_eq!(changed(|job| job.lock = (20, 100)), named);
    assert_eq!(changed(|job| (job.lock, job.preempted) = ((20, 200), 400)), named);
    assert_eq!(changed(|job| job.lock = (3, 5)), NOTHING);
    assert_eq!(changed(|job| (job.lock, job.preempted) = ((1, 200), 400))[0], "Inconclusive LockShare");
}

#[test]
fn peak_memory_has_bounds() {
    assert_eq!(changed(|job| job.megabytes = 108), NOTHING);
    assert_eq!(changed(|job| job.megabytes = 115), ["Regressed MaxRssBytes"]);
}

#[test]
fn instructions_show_what_times_cannot_and_spinning_is_not_counted() {
    let counter = Counter { name: "instructions".into(), ..Counter::default() };
    let counted = job().with(|job| job.instructions = Some(counter.clone()));
    let learned = baseline(&five(&counted, 3));
    let found = |change: &dyn Fn(&mut Job)| findings(&learned, &[counted.with(change)], "");
    assert_eq!(found(&|job| job.per_millisecond = 1_060_000), ["Regressed Instructions"]);
    assert_eq!(found(&|job| job.in_mpi = 80), ["Inconclusive Seconds MPI_Allreduce total", "Inconclusive RunSeconds"]);
    assert!(found(&|job| job.work[1] = 480).contains(&"Regressed InstructionBalance".to_owned()));
    let unprivileged = Some(Counter { user_only: true, ..counter });
    assert_eq!(found(&|job| (job.instructions, job.per_millisecond) = (unprivileged.clone(), 500_000)), NOTHING);
}

#[test]
fn apportioned_instructions_are_judged_only_as_a_sum_without_mpi() {
    let counter = Counter { name: "instructions".into(), ..Counter::default() };
    let doubled = |job: Job| {
        let counted = job.with(|job| (job.instructions, job.apportioned) = (Some(counter.clone()), true));
        findings(&baseline(&five(&counted, 3)), &[counted.with(|job| job.per_millisecond = 2_000_000)], "")
    };
    assert_eq!(doubled(job()), NOTHING);
    assert_eq!(doubled(job().with(|job| (job.has_mpi, job.work) = (false, vec![400]))), ["Regressed Instructions"]);
}

#[test]
fn without_perf_events_wall_times_stand_in() {
    let (learned, blind) = (baseline(&five(&job(), 3)), job().with(|job| job.has_perf = false));
    let doubled = findings(&learned, &[blind.with(|job| job.work = vec![800, 800])], "");
    assert_eq!(doubled, ["Regressed OutsideMpiSeconds", "Regressed RunSeconds"]);
    let outcome = ruled(&learned, &[blind.with(|job| job.preempted = 400)], "");
    assert_eq!(outcome.verdict, Verdict::Inconclusive);
    assert!(
        outcome.programs[0]
            .notes
            .iter()
            .any(|note| remark_text(note).contains("not measured in these runs: computation"))
    );
}

#[test]
fn a_program_without_mpi_is_gated_too() {
    let threads = job().with(|job| (job.has_mpi, job.work) = (false, vec![400]));
    let learned = baseline(&five(&threads, 20));
    assert_eq!(findings(&learned, &[threads.with(|job| job.preempted = 500)], ""), NOTHING);
    assert_eq!(findings(&learned, &[threads.with(|job| job.work[0] = 800)], "")[0], "Regressed ComputeSeconds");
    assert_eq!(findings(&learned, &[threads.with(|job| job.lock = (20, 100))], "")[0], "Regressed LockShare");
}

#[test]
fn rules_move_thresholds_and_ignore_what_they_name() {
    let (learned, more) = (baseline(&five(&job(), 3)), [job().with(|job| job.sends.push(("debug_dump", 1)))]);
    assert_eq!(findings(&learned, &more, "")[0], "Regressed Count MPI_Send debug_dump");
    for rules in ["ignore.paths = ['debug_*']", "ignore.functions = ['MPI_S?nd']"] {
        assert_eq!(findings(&learned, &more, rules), NOTHING, "{rules}");
    }
    assert_ne!(findings(&learned, &more, "ignore.paths = ['debug']"), NOTHING);
    let larger = [job().with(|job| (job.bytes, job.megabytes) = (1040, 130))];
    assert_eq!(findings(&learned, &larger, "[thresholds]\nexact_counts = '5%'\nmemory = '40%'"), NOTHING);
}

#[test]
fn budgets_hold_whatever_the_baseline_says() {
    let learned = baseline(&[job()]);
    let found = |budget: &str| findings(&learned, &[job()], &format!("budget = [{{ {budget} }}]"));
    assert_eq!(found("figure = 'count', function = 'MPI_All*', max = 20"), NOTHING);
    assert_eq!(found("figure = 'count', function = 'MPI_All*', max = 19"), ["Regressed Count MPI_All*"]);
    assert_eq!(found("figure = 'bytes', path = 'halo', max = 19_999"), ["Regressed Bytes halo"]);
    assert_eq!(found("figure = 'bytes', path = 'hallo', max = 19_999"), ["Inconclusive Bytes hallo"]);
    assert_eq!(found("figure = 'count', path = 'gone', max = 0"), NOTHING);
    assert_eq!(found("figure = 'messages', min = 21"), ["Regressed Messages"]);
    assert_eq!(found("figure = 'max_rss_bytes', max = 9e7, program = 'app'"), ["Regressed MaxRssBytes"]);
    assert_eq!(found("figure = 'max_rss_bytes', max = 9e7, program = 'ap'"), ["Inconclusive MaxRssBytes"]);
    let elsewhere = "budget = [{ figure = 'messages', max = 1, program = 'other' }]\nignore.programs = ['other']";
    assert_eq!(findings(&learned, &[job()], elsewhere), NOTHING);
    assert_eq!(found("figure = 'instructions', max = 1e12"), ["Inconclusive Instructions"]);
}
