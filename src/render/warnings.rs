//! Words for the warnings that qualify a run's figures. Some quote the trace, so the caller must escape them.

use itertools::Itertools;
use ranktrace_analysis::warning::{Condition, FileGap, Processes, SharedCores, UsageGap, Warning};
use ranktrace_symbols::{Lack, Unresolved};
use ranktrace_trace::matching::Dropped;

use crate::lists::{name_ranks, name_some};
use crate::refusal::explain;
use crate::units::{bytes, moment, time};

const MAX_NAMES: usize = 4;

pub fn warning_text(warning: &Warning) -> String {
    let left_out = |what: &str, count: &u64| format!("{what}: {count}. They are left out.");
    match warning {
        Warning::Cores(shared) => shared_cores(shared),
        Warning::Damage(error) => format!("{error}. Only what comes before that was read."),
        Warning::Hole(error) => format!("{error}. The timeline lacks the damaged part, and the rest was read."),
        Warning::Usage(gap) => usage_gap(gap),
        Warning::Files(gap) => file_gap(*gap),
        Warning::Symbols(binaries) => unresolved(binaries),
        Warning::Affected(who, condition) => affected(&processes(who), condition),
        Warning::MissingRanks(ranks) => format!(
            "There is no trace of {}. Either the files are elsewhere, such as on another host's own disk, or not every \
             rank was traced.",
            name_ranks(ranks)
        ),
        Warning::OneRankJobs(jobs) => format!(
            "{jobs} one-rank jobs ran side by side, and this is one of them. If one job was meant, the launcher \
             belongs to another MPI than the program's, or the program has a stub MPI."
        ),
        Warning::Excluded { functions, hidden_in } => {
            let names = name_some(functions.iter().map(|function| function.name()), MAX_NAMES, " and ");
            let effect = hidden_in.as_ref().map(processes).map_or(String::new(), |who| {
                format!(" On {who} they look like computation, so no wait is blamed on computation there.")
            });
            format!("Calls of {names} were excluded from the timeline, and their waits are not seen.{effect}")
        }
        Warning::Stalled(seconds) => {
            format!("Threads waited {seconds:.2} s in all for the trace to be written. The times include that.")
        }
        Warning::OtherWorlds(sends) => {
            format!("Sends to other MPI worlds ({sends}) count as calls and sizes, but not as messages.")
        }
        Warning::OpenMp(runtime) => format!(
            "A process uses OpenMP ({runtime}), but none of its regions was recorded, so its waits are missing here. \
             That happens beside another OpenMP tool, with a runtime that has no OMPT, and with --probes -openmp."
        ),
        &Warning::Summed { from_seconds, below_seconds } => format!(
            "From {} on, the timeline lacks the OpenMP calls, futex waits and calls on files that took less than {}. \
             The totals still count every call.",
            time(from_seconds),
            time(below_seconds)
        ),
        Warning::UnboundedClocks { first, ranks } => format!(
            "Messages do not go both ways between the hosts of rank {first} and of {}, so nothing says how far their \
             clocks differ. Waits between those hosts are left out.",
            name_ranks(ranks)
        ),
        Warning::Startup(seconds) => format!(
            "The program ran for {seconds:.2} s before its first MPI call or thread. The run's time and the tables \
             start there. The split by state, the call tree and a finding of serial work include that start-up."
        ),
        Warning::UnrecordedChildren(seconds) => format!(
            "Child processes that made no recorded call took {seconds:.2} s of CPU time, which is in no other figure \
             here. To see into one, run it under ranktrace itself."
        ),
        Warning::Unanalysed { functions, share } => format!(
            "Waits for {} are not analysed, and may take up to {:.0}% of the time. A wait for a late partner in those \
             calls counts as other MPI time, and lowers the transfer efficiency.",
            functions.iter().map(|function| function.name()).join(", "),
            100.0 * share
        ),
        Warning::SpillFailed { directory, error } => format!(
            "Waits could not be analysed: a temporary file in {} failed ({error}). Set TMPDIR to a directory with \
             150 bytes of room for each call that is read, and see that `ulimit -f` allows as much.",
            directory.display()
        ),
        Warning::MatchingDropped(dropped) => matching_dropped(dropped),
        Warning::MpeCut => "A file was cut or damaged before it was repaired, and its end is missing.".to_owned(),
        Warning::UnpairedStarts(count) => left_out("States that never end", count),
        Warning::UnpairedEnds(count) => left_out("Ends of states that never started", count),
        Warning::UnknownEvents(count) => left_out("Events with no definition, or on an undeclared rank", count),
        Warning::NamelessStates => String::from(
            "Some states have no names: MPE writes those last, and only to the file of rank 0. So they cannot be known \
             for MPI calls: they count as time outside MPI, and have no waits.",
        ),
        Warning::PartialExport(ranks) => format!(
            "The timeline lacks part of what {} did; `ranktrace report` says why. Totals are not affected.",
            name_ranks(ranks)
        ),
        Warning::UnnumberedMessages { ranks, limit } => format!(
            "Some messages of {} have no number: only {limit} combinations of communicator, peer and tag are counted.",
            name_ranks(ranks)
        ),
    }
}

fn matching_dropped(dropped: &Dropped) -> String {
    let parts = [
        (dropped.collective_calls, "collective calls whose ranks were out of step or too far apart"),
        (dropped.requests, "requests whose partners were found too late"),
        (dropped.receive_places, "the order of receives that were pending for very long"),
    ];
    let mut parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what} ({count})"));
    format!("Matching gave up on {}. Waits in those calls may be missing or misplaced.", parts.join(", and on "))
}

fn processes(Processes { ranks, pids }: &Processes) -> String {
    let ranks = (!ranks.is_empty()).then(|| name_ranks(ranks));
    let others = pids.first().map(|first| match pids.len() {
        1 => format!("process {first}"),
        count => format!("{count} processes (the first is {first})"),
    });
    ranks.into_iter().chain(others).join(" and ")
}

fn estimates(is_range: bool) -> &'static str {
    match is_range {
        true => "Waits are estimates, and the calls and messages between the windows are missing from a range of time.",
        false => {
            "Calls, times and bytes are exact, but waits are seen only in the windows, and estimated between them."
        }
    }
}

fn affected(who: &str, condition: &Condition) -> String {
    let abnormal = |how: &str| format!("The job did not end normally: {who} {how}.");
    match condition {
        Condition::Running(pid, host) => format!(
            "Still running: {who}, starting with pid {pid} on {host}. The figures end at the last flush; report again \
             later for more."
        ),
        Condition::CalledAbort => abnormal("called MPI_Abort"),
        Condition::NeverFinalized => abnormal("exited without MPI_Finalize"),
        Condition::AbortedOrNeverFinalized => abnormal("called MPI_Abort, or exited without MPI_Finalize"),
        Condition::DiedAfterFinalize => abnormal("crashed or was killed after MPI_Finalize"),
        Condition::Killed => format!(
            "No normal end was recorded for {who}: killed or crashed. Calls that were open count up to the last sign \
             of life."
        ),
        Condition::UnflushedEvents => format!(
            "The last events of {who} are missing, usually a tenth of a second of them, so it may have died further on \
             than is shown. `ranktrace repair` on its own host adds them, if they are still in /dev/shm there."
        ),
        Condition::RecordingFailed => format!(
            "The recording of {who} failed, as on a full disk or for lack of memory, and the program ran on. The \
             figures end there."
        ),
        Condition::Cut => format!(
            "The trace of {who} was damaged before it was merged or repaired, and its end is missing. If clog2_join \
             has \
             merged it, that has dropped its packed part."
        ),
        Condition::Holed => {
            format!("The trace of {who} was damaged before it was merged, and a part of it is missing.")
        }
        &Condition::Thinned { from_seconds, is_range } => format!(
            "From {} on, the timeline of {who} is kept only in windows, to stay within --max-size. {}",
            moment(from_seconds),
            estimates(is_range)
        ),
        &Condition::Sampled { is_range } => format!(
            "The timeline is long, so only an even sample of it was read. {} --all reads all of it.",
            estimates(is_range)
        ),
        Condition::OutsideRange => format!(
            "The timeline of {who} covers only the part of the run that --from and --to have chosen. Waits and \
             efficiencies cover only that part."
        ),
        Condition::SizeLimit { is_range } => {
            let effect = match is_range {
                true => "Later calls, messages and waits are missing from a range of time",
                false => "Calls, times and bytes are still exact, but later messages and waits are not seen",
            };
            format!(
                "The timeline of {who} ended at the size limit. {effect}. --max-size or RANKTRACE_MAX_SIZE sets the \
                 limit."
            )
        }
        Condition::Unselected { is_range } => {
            let effect = match is_range {
                true => "Their calls, messages and waits are missing from a range of time",
                false => {
                    "Calls, times and bytes are still exact, but messages and waits that involve them are not seen"
                }
            };
            format!("There is no timeline of {who}, since --ranks or RANKTRACE_RANKS chose others. {effect}.")
        }
        Condition::WritesStalled => format!(
            "The timeline of {who} was paused while the file system took no writes. Calls, times and bytes are still \
             exact, but the messages and waits of that time are not seen."
        ),
        Condition::Paused => format!(
            "The timeline of {who} was paused, as by MPI_Pcontrol or MPE_Stop_log. Waits cover the rest of its \
             timeline, and efficiencies cover the time in which no rank was paused."
        ),
        Condition::UncountedMessages => format!(
            "Some messages of {who} are not in the timeline, and their number is not known, so later ones are not \
             matched."
        ),
        // The recorder prints the same clauses when the program exits.
        Condition::FlawedMarks(marks) => format!("The marks of {who} have {}.", marks.complaint().unwrap_or_default()),
        Condition::LostEvents(count) => format!(
            "{count} events of {who} were dropped because the recorder could not keep up. They are missing from all \
             figures."
        ),
    }
}

/// `1 core`, `2 cores`, with no separator between thousands.
fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn shared_cores(shared: &SharedCores) -> String {
    match shared {
        SharedCores::Oversubscribed { ranks, cores, host, more_hosts } => {
            let mut text = format!("{} ranks shared {}", ranks.len(), plural(*cores as u64, "core"));
            text.extend(host.iter().map(|host| format!(" on {host} ({})", name_ranks(ranks))));
            if *more_hosts > 0 {
                text += &format!(", and so did ranks on {}", plural(*more_hosts as u64, "more host"));
            }
            text + ", so MPI times are inflated. Rerun with one core per rank."
        }
        SharedCores::Preempted { ranks, seconds, runnable_seconds, is_range, recorder_seconds } => {
            let (who, what) = match ranks {
                Some(ranks) => (name_ranks(ranks), "times in MPI and OpenMP"),
                None => ("threads".to_owned(), "waits for locks and for each other"),
            };
            let advice = match recorder_seconds {
                Some(own) => format!("The likely cause is the recorder, whose threads ran for {own:.2} s."),
                None => "Rerun on idle hosts, with one core per thread.".to_owned(),
            };
            format!(
                "Cores were shared: {}{who} waited {seconds:.2} s for one, {:.0}% of the time in which {} could have \
                 run, so {what} are inflated. {advice}",
                if *is_range { "over the whole run, " } else { "" },
                100.0 * seconds / runnable_seconds,
                if matches!(ranks.as_deref(), Some([_])) { "it" } else { "they" }
            )
        }
    }
}

fn file_gap(gap: FileGap) -> String {
    match gap {
        FileGap::Unseen { read, written } => {
            let amounts = [(read, "read"), (written, "written")].into_iter().filter(|(amount, _)| *amount > 0);
            format!(
                "Some I/O is unseen: the kernel counts {} beyond the table of files. That happens with POSIX \
                 asynchronous I/O, with system calls that pass no C library, and in MPI's own threads.",
                amounts.map(|(amount, how)| format!("{} {how}", bytes(amount))).join(" and ")
            )
        }
        FileGap::Stdio => String::from(
            "This C library's stdio is not as expected, so it was left alone. The table of files lacks what goes \
             through \
             functions such as fprintf and fwrite.",
        ),
        FileGap::Confined => {
            "The program's seccomp filter forbids system calls that ranktrace needs to name files, so its file I/O \
             after that was not recorded."
                .to_owned()
        }
    }
}

fn usage_gap(gap: &UsageGap) -> String {
    match *gap {
        UsageGap::Unsampled { cause, threads } => {
            let whose = threads.map_or(String::new(), |threads| format!(" for {}", plural(threads, "thread")));
            format!("Kernel times and hot spots are unavailable{whose}: {}", explain(cause))
        }
        UsageGap::Uncounted { cause, threads } => {
            let threads = plural(threads, "thread");
            format!("Counters other than task-clock and page-faults leave out {threads}: {}", explain(cause))
        }
        UsageGap::Throttled(threads) => format!(
            "To keep its cost low, ranktrace sampled {} with very many context switches only in bursts. Their stacks \
             are estimates, and may miss phases of the run. Their recorded calls are exact.",
            plural(threads, "thread")
        ),
        UsageGap::UnknownPython([major, minor]) => format!(
            "Python's frames are not shown: the program has Python {major}.{minor}{}, and ranktrace reads 3.9 to 3.14.",
            if minor <= 8 { " or older" } else { "" }
        ),
        UsageGap::LostRecords(lost) => format!(
            "Samples and context switches were lost ({lost}) because perf's buffers were full, so kernel times and hot \
             spots are too low. Threads switched or faulted faster than the recorder could read."
        ),
    }
}

pub(crate) fn unresolved(Unresolved { lack, binaries }: &Unresolved) -> String {
    let list = name_some(binaries.iter(), MAX_NAMES, " and ");
    match lack {
        Lack::File => format!(
            "Names are unknown in {list}: not found, or not readable, where the run had it. Report on a machine that \
             has the same files."
        ),
        Lack::SameFile => format!(
            "Names are unknown in {list}: the file at that path is not the one that ran. Put the old build back, \
             report on the machine that ran it, or trace again."
        ),
        Lack::Lines => format!("No line numbers in {list}: no debug information. Build with -g."),
        Lack::Symbols => format!(
            "No line numbers in {list}: stripped. Install the debug symbols and report again, or build with -g."
        ),
    }
}
