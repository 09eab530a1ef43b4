//! Says when a finding happened. A fault can cost no more in a period than the time that threads spend there in the
//! states which it leads to. So if the run's first or last periods have next to none of that, it lies in the others.

use ranktrace_model::account::ThreadState::{self, Computing, Idle, Io, Lock, Mpi, NoCore, OpenMp, System, Unknown};

use super::RunData;
use crate::periods::Period;
use crate::report::{Evidence, FileTime, Finding, MemoryFault, Reason};
use crate::waits::Part;

/// At most this share of a finding's time may lie before the time that it names, and as much after it.
const STRAY_SHARE: f64 = 0.1;

/// The states in which threads lose time to a fault. It is empty if the account cannot show the loss.
fn states(finding: &Finding) -> Vec<ThreadState> {
    match finding.evidence {
        Evidence::MovingImbalance(_)
        | Evidence::Serialisation { .. }
        | Evidence::WindowLock
        | Evidence::TinyMessages { .. }
        | Evidence::Backlog(_)
        | Evidence::NoProgress(_)
        | Evidence::Polling { .. }
        | Evidence::Unexplained { .. } => vec![Mpi, Io],
        Evidence::Io(FileTime { formatting_seconds, seconds, .. }) if formatting_seconds < STRAY_SHARE * seconds => {
            vec![Io]
        }
        Evidence::Memory(MemoryFault::Faults { .. }) => vec![System],
        Evidence::Lock { .. } => vec![Lock, OpenMp],
        Evidence::ThreadImbalance(_) | Evidence::ShortRegions { .. } | Evidence::OpenmpWaits { .. } => vec![OpenMp],
        Evidence::SharedCores { .. } | Evidence::Binding(_) => vec![NoCore, Mpi, OpenMp],
        Evidence::Unseen => {
            let of_reason = |reason| match reason {
                Reason::Kernel => &[System][..],
                Reason::Asleep | Reason::OffCore => &[Idle, Io, Lock, Unknown],
                Reason::Mpi | Reason::OpenMp | Reason::Gpu => &[Computing, OpenMp],
            };
            finding.reasons.iter().flat_map(|part| of_reason(part.reason)).copied().collect()
        }
        _ => Vec::new(),
    }
}

/// The most that a fault can have cost in a period.
fn most_in(period: &Period, data: &RunData, finding: &Finding) -> f64 {
    let (states, is_at_fault) = (states(finding), |rank| finding.ranks.is_empty() || finding.ranks.contains(rank));
    let each = period.loads.iter().filter(|(rank, _)| is_at_fault(rank)).map(|(_, load)| {
        let work = load.states[Computing as usize] + load.states[System as usize];
        match finding.evidence {
            Evidence::Serial { cores, .. } => period.length() - work / f64::from(cores.max(1)),
            Evidence::IdleThreads { .. } => period.length() - work / f64::from(data.cores().unwrap_or(u32::MAX)),
            _ if states.is_empty() => period.length(),
            _ => states.iter().map(|&state| load.states[state as usize]).sum(),
        }
    });
    each.fold(0.0, f64::max)
}

pub(super) fn dated(data: &RunData, mut finding: Finding) -> Finding {
    let periods = &data.report.history.periods;
    let is_of_all = finding.part == data.run().part && !data.basis.is_part() && data.report.on_part.is_none();
    let (mut losses, stray) = (periods.iter().map(|it| most_in(it, data, &finding)), STRAY_SHARE * finding.seconds);
    // The account does not tell page faults from the kernel's other work.
    let is_clear =
        !matches!(finding.evidence, Evidence::Memory(_)) || losses.clone().sum::<f64>() <= 1.5 * finding.seconds;
    let exceeds = || {
        let mut sum = 0.0;
        move |seconds: f64| {
            sum += seconds;
            sum > stray
        }
    };
    let ends = losses.clone().position(exceeds()).zip(losses.rposition(exceeds()));
    if let Some((first, last)) =
        ends.filter(|&(first, last)| is_of_all && is_clear && first <= last && last - first + 1 < periods.len())
    {
        let bounds = [periods[first].from_seconds.max(0.0), periods[last].to_seconds];
        if bounds[0] < bounds[1] {
            (finding.part, finding.is_dated) = (Part::between(bounds), true);
        }
    }
    finding
}
