use ranktrace_analysis::Report;
use ranktrace_model::Function;
use ranktrace_trace::{Catalog, Silent};

use crate::build::*;

fn pids(processes: &[Recorded]) -> Vec<Vec<u32>> {
    let runs = Catalog::open(&[trace(processes)]).unwrap().runs;
    runs.iter().map(|run| run.members.iter().map(|member| member.header.id.pid).collect()).collect()
}

/// A rank of two, whose ancestors are nearest first.
fn started(number: u32, pid: u32, ancestors: &[u32], us: i64) -> Recorded {
    let mut recorded = rank(number, 2).delayed(us);
    (recorded.header.id, recorded.header.parent) = (id(pid), id(ancestors[0]));
    recorded.header.ancestors = ancestors.iter().copied().map(id).collect();
    recorded
}

#[test]
fn a_job_id_separates_simultaneous_jobs() {
    let mut ranks =
        [started(0, 10, &[1], 0), started(1, 21, &[1], 1), started(0, 20, &[1], 2), started(1, 11, &[1], 3)];
    for rank in &mut ranks {
        rank.header.world.as_mut().unwrap().job = Some(format!("job {}", rank.header.id.pid / 10));
    }
    assert_eq!(pids(&ranks), [[10, 11], [20, 21]]);
}

#[test]
fn descent_separates_simultaneous_jobs_that_have_no_id() {
    let direct = [started(0, 10, &[1], 0), started(1, 21, &[2], 1), started(0, 20, &[2], 2), started(1, 11, &[1], 3)];
    assert_eq!(pids(&direct), [[10, 11], [20, 21]]);
    let wrapped = [
        started(0, 10, &[3, 1], 0),
        started(1, 21, &[4, 2], 1),
        started(0, 20, &[5, 2], 2),
        started(1, 11, &[6, 1], 3),
    ];
    assert_eq!(pids(&wrapped), [[10, 11], [20, 21]]);
}

#[test]
fn a_repeated_rank_or_a_later_life_is_another_run() {
    assert_eq!(pids(&[started(0, 10, &[1], 0), started(0, 20, &[1], 1)]), [[10], [20]]);
    assert_eq!(pids(&[started(0, 10, &[1], 0), started(1, 21, &[1], 5000)]), [[10], [21]]);
}

#[test]
fn a_child_keeps_its_ranks_number_and_is_no_rank() {
    let [a, b] = world();
    let mut child = process(500).delayed(10);
    (child.header.parent, child.header.ancestors) = (id(400), vec![id(400), id(101)]);
    child.call(5, Function::pthread_join, &[]);
    let report = report(&[child, b, a]);
    assert_eq!((report.run.ranks, report.ranks.len()), (2, 2));
    assert_eq!((report.calls[0].rank, report.calls[0].pid), (1, Some(500)));
}

#[test]
fn processes_without_mpi_group_by_their_root() {
    let mut processes = [process(10), process(11).delayed(1), process(20).delayed(2)];
    processes[1].header.ancestors = vec![id(9), id(10)];
    assert_eq!(pids(&processes), [vec![10, 11], vec![20]]);
}

#[test]
fn a_tool_that_ran_beside_a_job_does_not_hide_it() {
    let latest = |us| Catalog::open(&[trace(&[rank(0, 1), process(7).delayed(us)])]).unwrap().latest();
    assert_eq!([latest(500), latest(5000)], [0, 1]);
}

#[test]
fn one_rank_jobs_that_ran_together_are_pointed_out() {
    let jobs = [(1, 0), (2, 10), (3, 9000)].map(|(pid, us)| {
        let mut job = rank(0, 1).delayed(us);
        job.header.id = id(pid);
        job
    });
    let directory = trace(&jobs);
    let runs = Catalog::open(&[&directory]).unwrap().runs;
    let warned: Vec<_> = runs.iter().map(|run| warns(&Report::of(run, &Silent), "2 one-rank jobs")).collect();
    assert_eq!(warned, [true, true, false]);
}

#[test]
fn a_merged_file_beside_its_inputs_counts_once() {
    let [mut a, b] = world();
    a.send(10, 1, 0, 8);
    let directory = trace(&[a, b]);
    let before = report_of(&directory);
    merged(&only_run(&directory), &directory, "all.clog2");
    assert_eq!(report_of(&directory), before);
}

#[test]
fn thousands_of_ranks_are_read_with_no_file_held_open() {
    const SIZE: i32 = 3000;
    let ring = (0..SIZE).map(|number| {
        let mut recorded = rank(number as u32, SIZE as u32);
        recorded.send(10, (number + 1) % SIZE, 0, 8);
        recorded.receive(20, (number + SIZE - 1) % SIZE, 0);
        recorded
    });
    let directory = trace(&ring.collect::<Vec<_>>());
    let run = only_run(&directory);
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    assert!(run.walk(&Silent, |_| Err(descriptors())).unwrap_err() < 1000);
    assert_eq!(Report::of(&run, &Silent).messages.matched, SIZE as u64);
}

#[test]
fn a_job_is_preferred_to_the_worlds_it_spawned_but_not_to_a_neighbour() {
    let latest = |call, us| {
        let mut job = rank(0, 1);
        job.call(100, call, &[]);
        let [first, second] = [(20, us), (30, us + 10)].map(|(pid, us)| started(0, pid, &[1], us));
        Catalog::open(&[trace(&[job, first, second])]).unwrap().latest()
    };
    assert_eq!(latest(Function::MPI_Comm_spawn, 200), 0);
    assert_eq!([latest(Function::MPI_Barrier, 200), latest(Function::MPI_Comm_spawn, 5000)], [2, 2]);
}

#[test]
fn sends_to_another_world_are_not_called_no_messages() {
    let [mut a, b] = world();
    a.send(10, ranktrace_model::WorldRank::OUTSIDE.0, 0, 8);
    let text = ranktrace_render::text_report(&report(&[a, b]));
    assert!(text.contains("Messages: none within this world. 1 send went to another MPI world"), "{text}");
}

#[test]
fn the_first_of_several_commands_is_headlined_as_such() {
    let headline = |files: [&str; 3]| {
        let processes = [0, 1, 2].map(|at| {
            let mut tool = process(10 + at).delayed(at.into());
            (tool.header.ancestors, tool.header.command) =
                (vec![id(9)], vec!["pigz".into(), files[at as usize].into()]);
            tool
        });
        ranktrace_render::text_report(&report(&processes))
    };
    assert!(headline(["a", "b", "c"]).starts_with("pigz a (first of 3 commands)    3 processes"));
    assert!(headline(["a", "a", "a"]).starts_with("pigz a    3 processes"));
}
