//! Which runs are compared with which entry, and which are refused.

use ranktrace_model::{Function, Gap, Note, State};
use ranktrace_regression::*;
use ranktrace_render::regression::remark_text;
use ranktrace_trace::{Catalog, Silent};

use super::job::*;
use crate::build::*;

fn outcome(processes: &[Recorded]) -> CheckResult {
    check(&baseline(&[job()]), &gathered(processes), &Rules::parse(LENIENT).unwrap())
}

#[track_caller]
fn assert_error(outcome: CheckResult, words: &str) {
    let errors: Vec<_> = outcome.errors.iter().chain(outcome.programs.iter().flat_map(|one| &one.errors)).collect();
    assert!(
        outcome.verdict == Verdict::Error && errors.iter().any(|error| remark_text(error).contains(words)),
        "{outcome:?}"
    );
}

#[test]
fn an_incomplete_run_is_an_error_even_beside_a_whole_one() {
    let beside = |spoil: &dyn Fn(&mut Vec<Recorded>)| {
        let (whole, mut spoilt) = (job().processes(), job().processes());
        spoil(&mut spoilt);
        outcome(&[whole, spoilt].concat())
    };
    assert_eq!(beside(&|_| ()).verdict, Verdict::Pass);
    assert_error(beside(&|ranks| drop(ranks.pop())), "Run 2 is incomplete: there is no trace of rank 1");
    assert_error(beside(&|ranks| ranks[1].header.state = State::Killed), "killed");
    assert_error(beside(&|ranks| ranks[0].header.state = State::Aborted), "aborted");
    assert_error(beside(&|ranks| ranks[0].note(422_000, Note::Gap(Gap::Lost { events: 7 }))), "dropped (7)");
}

#[test]
fn a_damaged_file_is_an_error() {
    for (kept, words) in [(3000, "damaged"), (10, "Unreadable")] {
        let directory = trace(&[job().processes(), job().processes()].concat());
        std::fs::File::options().write(true).open(directory.path().join("3.clog2")).unwrap().set_len(kept).unwrap();
        let gathered = gather(&Catalog::open(&[directory]).unwrap(), &Silent);
        assert_error(check(&baseline(&[job()]), &gathered, &Rules::default()), words);
    }
}

#[test]
fn another_size_or_no_mpi_calls_are_errors() {
    assert_error(outcome(&job().with(|job| job.work = vec![200; 4]).processes()), "ranks is 4, but 2");
    assert_error(outcome(&job().with(|job| (job.has_mpi, job.work) = (false, vec![400])).processes()), "no MPI calls");
    let mut idle = world::<2>();
    for rank in &mut idle {
        rank.call(1, Function::MPI_Init, &[]);
        rank.call(5, Function::MPI_Finalize, &[]);
    }
    assert_error(outcome(&idle), "no MPI calls but those that start and end MPI");
}

#[test]
fn another_size_beside_the_right_one_is_inconclusive_and_named() {
    let outcome = outcome(&[job().processes(), job().with(|job| job.work = vec![200; 4]).processes()].concat());
    assert_eq!(outcome.verdict, Verdict::Inconclusive);
    assert!(
        outcome.programs[0].notes.iter().any(|note| remark_text(note).contains("this number of ranks")),
        "{outcome:?}"
    );
}

#[test]
fn each_program_and_size_has_an_entry_of_its_own() {
    let (other, wide) = (job().with(|job| job.command = vec!["other"]), job().with(|job| job.work = vec![200; 4]));
    let learned = baseline(&[wide.clone(), job(), other.clone(), job()]);
    let verdicts = |jobs: &[Job], rules| -> Vec<_> {
        let programs = ruled(&learned, jobs, &format!("{LENIENT}{rules}")).programs.into_iter();
        programs
            .map(|one| format!("{} {} {} {:?}", one.program, one.ranks.unwrap(), one.baseline_runs, one.verdict))
            .collect()
    };
    let (larger, new) = (other.with(|job| job.bytes *= 2), job().with(|job| job.command = vec!["new"]));
    assert_eq!(verdicts(&[job(), larger, wide.clone()], ""), ["other 2 1 Regressed", "app 2 2 Pass", "app 4 1 Pass"]);
    assert_eq!(verdicts(&[wide.clone(), new], "")[..3], ["app 2 2 Error", "other 2 1 Error", "new 2 0 Inconclusive"]);
    assert_eq!(verdicts(&[job(), wide], "ignore.programs = ['oth*']"), ["app 2 2 Pass", "app 4 1 Pass"]);
    assert_error(ruled(&learned, &[job()], "ignore.programs = ['*']"), "nothing was compared");
}

#[test]
fn a_lone_program_may_be_renamed() {
    let outcome = outcome(&job().with(|job| job.command = vec!["app-2.0"]).processes());
    assert!(
        outcome.verdict == Verdict::Pass
            && outcome.programs[0].notes.iter().any(|note| remark_text(note).contains("name"))
    );
}

#[test]
fn a_jobs_helpers_are_left_out_but_other_programs_are_not() {
    let mut ranks = job().processes();
    let mut tool = job().with(|job| (job.command, job.has_mpi, job.work) = (vec!["xz"], false, vec![50])).processes();
    assert_eq!(gathered(&[ranks.clone(), tool.clone()].concat()).programs.len(), 2);
    ranks.iter_mut().chain(&mut tool).for_each(|process| process.header.ancestors = vec![id(50)]);
    tool[0].header.state = State::Killed;
    let outcome = outcome(&[ranks, tool].concat());
    assert_eq!((outcome.verdict, outcome.programs.len(), outcome.notes.len()), (Verdict::Pass, 1, 1));
}

#[test]
fn python_programs_are_known_by_their_scripts_and_nothing_else() {
    for (command, name) in [
        ("/usr/bin/python3.11 -u -W ignore /src/solve.py --token hunter2", "python solve.py"),
        ("python -m mpi4py solve.py", "python solve.py"),
        ("python3 -m pkg.solve hunter2", "python pkg.solve"),
        ("python3 -uc login('hunter2')", "python"),
        ("python3 - hunter2", "python"),
        ("/opt/pythonic hunter2", "pythonic"),
    ] {
        assert_eq!(runs(&[job().with(|job| job.command = command.split(' ').collect())]).programs[0].program, name);
    }
}

#[test]
fn repeats_with_different_arguments_are_remarked_on() {
    let notes = runs(&[job(), job().with(|job| job.command.push("large"))]).programs.remove(0).notes;
    assert!(notes.iter().any(|note| remark_text(note).contains("different arguments")));
}
