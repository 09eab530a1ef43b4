//! Says where each thread is: one by one for the JSON, and in groups for people.

use itertools::Itertools;
use ranktrace_model::snapshot::{Action, Place};
use ranktrace_model::{ANY_TAG, Role, State, seconds};
use ranktrace_symbols::{CallPath, Symbols};

use crate::deadlock::Deadlock;
use crate::job_state::{JobState, Process, Thread};
use crate::status::{Activity, Communicator, Liveness, Stuck, ThreadGroup, Who};
use crate::wait_graph::{OpenWait, Whom, union};

/// The most ranks in all `waits_for` lists together: 10,000 ranks that each wait for all the others would take a
/// gigabyte.
const MAX_LISTED: usize = 1_000_000;

/// The first `room` of the ranks that `waiter` waits for, and their full number. This does not read through the longest
/// list.
fn listed(whom: &[Whom], waiter: u32, room: usize) -> (Vec<u32>, usize) {
    let longest = whom.iter().map(Whom::ranks).max_by_key(|ranks| ranks.len()).unwrap_or_default();
    let mut more = union(whom.iter().filter(|whom| !std::ptr::eq(whom.ranks(), longest)));
    more.retain(|rank| longest.binary_search(rank).is_err());
    // A rank is among the members that it waits for, but no help to itself.
    let omits_itself = whom.iter().all(|whom| whom.ranks() != [waiter])
        && [longest, &more].iter().any(|ranks| ranks.binary_search(&waiter).is_ok());
    let ranks = longest.iter().merge(&more).copied().filter(|&rank| !omits_itself || rank != waiter);
    (ranks.take(room).collect(), longest.len() + more.len() - usize::from(omits_itself))
}

/// Where a thread is, with its call path resolved.
struct Position {
    activity: Activity,
    path: CallPath,
    seconds: f64,
    communicator: Option<Communicator>,
    tags: Vec<i32>,
}

fn position(process: &Process, thread: &Thread, wait: &OpenWait, path: CallPath) -> Position {
    let function = thread.snapshot.place.site().and_then(|site| process.function(site));
    let activity = match (&thread.snapshot.place, function) {
        (Place::Outside { .. }, last) => Activity::Outside { last },
        (Place::Polling { .. }, Some(function)) => Activity::Polling(function),
        (Place::In { .. }, Some(function)) => Activity::In(function),
        (_, None) => Activity::Unknown,
    };
    let operations = || wait.operations.iter().map(|&at| &process.operations()[at]);
    let first = operations().next().map(|operation| operation.object);
    let tags = operations().filter(|operation| Some(operation.object) == first).filter_map(|operation| match operation
        .action
    {
        Action::Send { tag, .. } | Action::Receive { tag, .. } | Action::Probe { tag, .. } => Some(tag),
        Action::Collective { .. } | Action::Access { .. } => None,
    });
    Position {
        activity,
        path,
        seconds: seconds(process.ns_since(thread.snapshot.since_ns) as u64),
        communicator: first.and_then(|id| process.object(id)).map(|state| Communicator::of(&state.object)),
        tags: tags.collect(),
    }
}

pub(crate) struct Positions<'a> {
    job: &'a JobState<'a>,
    waits: &'a [OpenWait],
    /// Indexed by thread.
    positions: Vec<Position>,
}

impl<'a> Positions<'a> {
    pub fn of(job: &'a JobState<'a>, waits: &'a [OpenWait], symbols: &mut Symbols) -> Self {
        let mut positions = Vec::new();
        for process in job.processes.iter().filter(|process| !process.threads.is_empty()) {
            let threads = job.threads_of(process);
            let used = |thread: &Thread| process.site(thread.snapshot.place.site()?);
            let sites: Vec<_> = threads.iter().filter_map(used).cloned().collect();
            let mut paths = process
                .snapshot
                .map(|snapshot| symbols.paths(&sites, &snapshot.stacks))
                .unwrap_or_default()
                .into_iter();
            for (thread, wait) in threads.iter().zip(&waits[process.threads.clone()]) {
                positions.push(position(
                    process,
                    thread,
                    wait,
                    used(thread).and_then(|_| paths.next()).unwrap_or_default(),
                ));
            }
        }
        Self { job, waits, positions }
    }

    pub fn stuck(&self, is_deadlocked: impl Fn(usize) -> bool) -> Vec<Stuck> {
        let room = (MAX_LISTED / self.positions.len().max(1)).max(1);
        let row = |(at, position): (usize, &Position)| {
            let (Activity::In(function) | Activity::Polling(function)) = position.activity else { return None };
            let (thread, wait) = (&self.job.threads[at], &self.waits[at]);
            let member = self.job.processes[thread.process].member;
            let holder = wait.holder.map(|holder| &self.job.threads[holder]);
            let (waits_for, waits_for_count) = match holder {
                Some(holder) => (vec![self.job.processes[holder.process].member.rank], 1),
                None => listed(&wait.whom, member.rank, room),
            };
            Some(Stuck {
                rank: member.rank,
                host: member.header.host.clone(),
                pid: member.header.id.pid,
                thread: thread.snapshot.thread,
                function,
                site: position.path.first().cloned(),
                path: position.path.clone(),
                communicator: position.communicator,
                tag: position.tags.first().copied().filter(|&tag| tag != ANY_TAG),
                seconds: position.seconds,
                waits_for,
                waits_for_count,
                waits_for_thread: holder.map(|holder| holder.snapshot.thread),
                deadlocked: is_deadlocked(at),
            })
        };
        self.positions.iter().enumerate().filter_map(row).collect()
    }

    /// Which threads to show. In an MPI job, those that have no part in MPI or in anybody's wait would only crowd the
    /// table.
    fn shown(&self, deadlock: &Deadlock) -> Vec<bool> {
        let JobState { threads, processes, size, .. } = self.job;
        let matters = |(at, thread): (usize, &Thread)| {
            let is_locked_out = thread.is_stalled && thread.is_in(|function| function.role() == Role::Lock);
            *size == 0 || thread.snapshot.uses_mpi || is_locked_out || deadlock.is_blocked[at]
        };
        let mut shown: Vec<_> = threads.iter().enumerate().map(matters).collect();
        let holders: Vec<_> =
            self.waits.iter().zip(&shown).filter_map(|(wait, &shown)| wait.holder.filter(|_| shown)).collect();
        holders.into_iter().for_each(|holder| shown[holder] = true);
        for process in processes.iter().filter(|process| process.member.is_rank()) {
            if let own @ [_, ..] = &mut shown[process.threads.clone()] {
                own[0] |= !own.contains(&true);
            }
        }
        shown
    }

    /// The threads in a deadlock's knots come first, then the `awaited` ranks.
    pub fn grouped(&self, deadlock: &Deadlock, awaited: &[u32], missing: &[u32]) -> Vec<ThreadGroup> {
        let job = self.job;
        let mut is_culprit = vec![false; job.threads.len()];
        deadlock.culprits.iter().for_each(|&thread| is_culprit[thread] = true);
        let shown = self.shown(deadlock);
        let is_for_any = |at: usize| matches!(self.waits[at].whom[..], [Whom::Any(_)]);
        let key = |&at: &usize| {
            let (position, process) = (&self.positions[at], job.process_of(at));
            let kind = position.communicator.map(|own| (own.is_world(), own.made_by, own.size, is_for_any(at)));
            (
                position.activity,
                &position.path,
                kind,
                liveness(process),
                process.member.is_rank(),
                is_culprit[at],
                deadlock.is_blocked[at],
            )
        };
        let groups = (0..shown.len()).filter(|&at| shown[at]).into_group_map_by(key);
        let has_threads = job.size == 0
            || job
                .processes
                .iter()
                .any(|process| shown[process.threads.clone()].iter().filter(|&&shown| shown).count() > 1);
        let of_threads = groups.into_values().sorted_by_key(|threads| threads[0]).map(|threads| {
            let (first, positions) = (threads[0], || threads.iter().map(|&at| &self.positions[at]));
            let waits = || threads.iter().map(|&at| &self.waits[at]);
            let who = |&at: &usize| {
                let who = job.who(at);
                Who { thread: who.thread.filter(|_| has_threads), ..who }
            };
            let rank = |at: usize| job.process_of(at).member.rank;
            let pair = |&at: &usize| match self.waits[at].whom[..] {
                [Whom::One(peer)] => Some((rank(at), peer)),
                _ => None,
            };
            let row = ThreadGroup {
                who: threads.iter().map(who).collect(),
                activity: self.positions[first].activity,
                liveness: liveness(job.process_of(first)),
                path: self.positions[first].path.clone(),
                seconds: positions().map(|position| position.seconds).reduce(f64::min),
                waits_for: match threads[..] {
                    [only] => listed(&self.waits[only].whom, rank(only), usize::MAX).0,
                    _ => union(waits().flat_map(|wait| &wait.whom)),
                },
                pairs: threads.iter().map(pair).collect::<Option<_>>().unwrap_or_default(),
                waits_for_any: is_for_any(first),
                holders: waits().filter_map(|wait| wait.holder).sorted().dedup().map(|at| job.who(at)).collect(),
                communicators: positions().filter_map(|position| position.communicator).unique().collect(),
                tags: positions().flat_map(|position| &position.tags).copied().sorted().dedup().collect(),
            };
            (is_culprit[first], row)
        });

        let threadless = job.processes.iter().filter(|process| process.threads.is_empty());
        let threadless = threadless
            .filter(|process| process.member.is_rank() || (job.size == 0 && !process.member.ended_normally()));
        let threadless = threadless.into_group_map_by(|process| {
            let has_ended = process.snapshot.is_some() && process.member.header.state == State::Aborted;
            let activity = if process.member.ended_normally() {
                Activity::Finalized
            } else if has_ended {
                Activity::Outside { last: None }
            } else {
                Activity::Unknown
            };
            (activity, liveness(process))
        });
        let of_processes =
            threadless.into_iter().sorted_by_key(|(key, _)| *key).map(|((activity, liveness), processes)| {
                ThreadGroup {
                    who: processes.into_iter().map(Process::who).collect(),
                    activity,
                    liveness,
                    ..ThreadGroup::default()
                }
            });
        let untraced = (!missing.is_empty()).then(|| ThreadGroup {
            who: missing.iter().map(|&rank| Who { rank: Some(rank), ..Who::default() }).collect(),
            activity: Activity::Untraced,
            ..ThreadGroup::default()
        });
        let rows = of_threads.chain(of_processes.chain(untraced).map(|row| (false, row)));
        let order = |(is_culprit, row): &(bool, ThreadGroup)| {
            let is_awaited = row.who.iter().filter_map(|who| who.rank).any(|rank| awaited.binary_search(&rank).is_ok());
            (!is_culprit, !is_awaited, row.who[0].rank.is_none(), row.who[0].rank)
        };
        rows.sorted_by_cached_key(order).map(|(_, row)| row).collect()
    }
}

fn liveness(process: &Process) -> Liveness {
    match process.member.header.state {
        State::Stopped => Liveness::Unrecorded,
        _ if !process.is_dead() => Liveness::Alive,
        State::Aborted => Liveness::Exited,
        _ => Liveness::Killed,
    }
}
