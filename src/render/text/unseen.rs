//! Words for time that the trace cannot judge.

use itertools::chain;
use ranktrace_analysis::place::Phase;
use ranktrace_analysis::report::{Evidence, Finding, Reason, UnseenTime};

use crate::places::{culprit, location};
use crate::terminal::fit;
use crate::units::percent;

/// Completes "20% is ...".
pub(super) fn what(reason: Reason) -> &'static str {
    match reason {
        Reason::Mpi => "in MPI calls that were not recorded",
        Reason::OpenMp => "in the OpenMP runtime",
        Reason::Gpu => "in a GPU library",
        Reason::Kernel => "in the kernel",
        Reason::Asleep => "sleep or I/O",
        Reason::OffCore => "off the cores",
    }
}

fn why(reason: Reason) -> &'static str {
    match reason {
        Reason::Mpi => "It counts as computation in the tables.",
        Reason::OpenMp => "It may be handing out iterations or tasks, or spinning in a wait that is not recorded.",
        Reason::Gpu => "The GPU's work, and the waits for it, are not recorded.",
        Reason::Kernel => "That is page faults, and system calls other than those that are recorded on files.",
        Reason::Asleep => {
            "The trace does not show what for: a socket, a pipe, a mapped file, a timer or a lock that is not recorded."
        }
        Reason::OffCore => {
            "It may be sleep, I/O or a wait for a core, in threads that have no samples or that often wake each other."
        }
    }
}

fn library(part: &UnseenTime) -> String {
    part.library.as_ref().map_or(String::new(), |file| format!(" ({})", fit(file, 40)))
}

/// `amount` says how much time it is, as in "20% of the time on rank 3 (1.20 s)".
pub(super) fn sentences(finding: &Finding, amount: &str) -> (String, Vec<String>) {
    // A stack tells better than the calls around it where the time is.
    let place = (finding.place.phase() != Phase::Unknown && finding.culprit.is_none())
        .then(|| format!("The largest part lies {}.", location(&finding.place)));
    if finding.evidence == Evidence::MissedCalls {
        let file = finding.reasons.first().map(library).unwrap_or_default();
        let first = "Cannot judge this run: MPI calls went around the hooks, and were not recorded.".to_owned();
        let evidence = format!("{amount} is in MPI's library{file}, outside any recorded call. {}", why(Reason::Mpi));
        let cause = "That happens to code that loads its own MPI, or that looks MPI's functions up before the \
             program's \
                     first MPI call. Try linking that code to the program's MPI.";
        return (first, chain!([evidence], place, [cause.to_owned()]).collect());
    }
    let parts = finding.reasons.iter().enumerate().map(|(at, part)| {
        let why = match &finding.culprit {
            // A library without symbols would only be named again.
            Some(found)
                if at == 0
                    && !matches!(&found.path[..], [only] if part.library.as_deref() == Some(only.function())) =>
            {
                culprit(found, "of that is")
            }
            _ => why(part.reason).to_owned(),
        };
        format!("{} is {}{}. {why}", percent(part.share, 1.0), what(part.reason), library(part))
    });
    (format!("The trace cannot tell whether {amount} is useful work."), parts.chain(place).collect())
}
