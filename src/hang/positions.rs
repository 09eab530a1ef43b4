//! Says where each thread is: one by one for the JSON, and in groups for people.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_model::snapshot::{Action, Location};
use ranktrace_model::{ANY_TAG, Function, Paradigm, Role, State, seconds};
use ranktrace_symbols::{CallPath, Symbols};

use crate::deadlock::Deadlock;
use crate::job_state::{JobState, Process};
use crate::status::{Activity, Communicator, Liveness, Stuck, ThreadGroup, Who};
use crate::wait_graph::{OpenWait, Peers, union};

/// The most ranks in all `waits_for` lists together: 10,000 ranks that each wait for all the others would take a
/// gigabyte.
const MAX_LISTED: usize = 1_000_000;

/// The first `room` of the ranks that `waiter` waits for, and their full number. This does not read through the longest
/// list.
fn listed(peers: &[Peers], waiter: u32, room: usize) -> (Vec<u32>, usize) {
    let longest = peers.iter().map(Peers::ranks).max_by_key(|ranks| ranks.len()).unwrap_or_default();
    let mut more = union(peers.iter().filter(|peers| !std::ptr::eq(peers.ranks(), longest)));
    more.retain(|rank| longest.binary_search(rank).is_err());
    // A rank is among the members that it waits for, but no help to itself.
    let omits_itself = peers.iter().all(|peers| peers.ranks() != [waiter])
        && [longest, &more].iter().any(|ranks| ranks.binary_search(&waiter).is_ok());
    let ranks = longest.iter().merge(&more).copied().filter(|&rank| !omits_itself || rank != waiter);
    (ranks.take(room).collect(), longest.len() + more.len() - usize::from(omits_itself))
}

/// Where a thread is, with its call path resolved.
struct Position<'a> {
    /// The thread's index in the job.
    at: usize,
    process: &'a Process<'a>,
    wait: &'a OpenWait,
    activity: Activity,
    path: CallPath,
    seconds: f64,
    communicator: Option<Communicator>,
    tags: Vec<i32>,
    file: Option<String>,
}

impl<'a> Position<'a> {
    fn of(job: &'a JobState<'a>, at: usize, wait: &'a OpenWait, path: CallPath) -> Self {
        let (process, thread) = (job.process_of(at), job.threads[at].snapshot);
        let activity = match (&thread.location, thread.location.site().and_then(|site| process.function(site))) {
            (Location::Outside { .. }, last) => Activity::Outside { last },
            (Location::Polling { .. }, Some(function)) => Activity::Polling(function),
            (Location::In { .. }, Some(function)) => Activity::In(function),
            (_, None) => Activity::Unknown,
        };
        let operations = wait.operations.iter().map(|&at| &process.operations()[at]);
        let object = operations.clone().next().map(|first| first.object);
        let tags = operations.filter(|one| Some(one.object) == object).filter_map(|one| match one.action {
            Action::Send { tag, .. } | Action::Receive { tag, .. } | Action::Probe { tag, .. } => Some(tag),
            Action::Collective { .. } | Action::Access { .. } => None,
        });
        let seconds = seconds(process.ns_since(thread.since_ns) as u64);
        let communicator = object.and_then(|id| process.object(id)).map(|state| Communicator::of(&state.object));
        let mut files = process.snapshot.into_iter().flat_map(|snapshot| &snapshot.files);
        let file =
            files.find(|(number, _)| *number == thread.thread).map(|(_, path)| String::from_utf8_lossy(path).into());
        Self { at, process, wait, activity, path, seconds, communicator, tags: tags.collect(), file }
    }

    fn waits_for_any(&self) -> bool {
        matches!(self.wait.peers[..], [Peers::Any(_)])
    }
}

pub(crate) struct Positions<'a> {
    job: &'a JobState<'a>,
    /// Indexed by thread.
    all: Vec<Position<'a>>,
}

impl<'a> Positions<'a> {
    pub fn of(job: &'a JobState<'a>, waits: &'a [OpenWait], symbols: &mut Symbols) -> Self {
        let mut all = Vec::new();
        for process in &job.processes {
            let Some(snapshot) = process.snapshot.filter(|_| !process.threads.is_empty()) else { continue };
            let site = |at: usize| snapshot.site(job.threads[at].snapshot.location.site()?);
            let sites = process.threads.clone().filter_map(site).cloned().collect_vec();
            let mut paths = symbols.paths(&sites, &snapshot.stacks).into_iter();
            let mut path = |at| site(at).and_then(|_| paths.next()).unwrap_or_default();
            all.extend(process.threads.clone().map(|at| Position::of(job, at, &waits[at], path(at))));
        }
        Self { job, all }
    }

    pub fn stuck(&self, is_deadlocked: impl Fn(usize) -> bool) -> Vec<Stuck> {
        let room = (MAX_LISTED / self.all.len().max(1)).max(1);
        let row = |position @ &Position { at, process, wait, .. }: &Position| {
            let (Activity::In(function) | Activity::Polling(function)) = position.activity else { return None };
            let (waits_for, waits_for_count) = match wait.holder {
                Some(holder) => (vec![self.job.process_of(holder).member.rank], 1),
                None => listed(&wait.peers, process.member.rank, room),
            };
            Some(Stuck {
                rank: process.member.rank,
                host: process.member.header.host.clone(),
                pid: process.member.header.id.pid,
                thread: self.job.threads[at].snapshot.thread,
                function,
                site: position.path.first().cloned(),
                path: position.path.clone(),
                communicator: position.communicator.clone(),
                tag: position.tags.first().copied().filter(|&tag| tag != ANY_TAG),
                file: position.file.clone(),
                seconds: position.seconds,
                waits_for,
                waits_for_count,
                waits_for_thread: wait.holder.map(|holder| self.job.threads[holder].snapshot.thread),
                deadlocked: is_deadlocked(at),
            })
        };
        self.all.iter().filter_map(row).collect()
    }

    /// The threads to show, in order. In an MPI job, those that have no part in MPI, in a parallel region or in
    /// anybody's wait would only crowd the table.
    fn shown(&self, deadlock: &Deadlock) -> BTreeSet<usize> {
        let matters = self.all.iter().filter(|&&Position { at, activity, .. }| {
            let is_in_team = match activity {
                Activity::In(function) => function.paradigm() == Paradigm::OpenMp && function.role() != Role::Idle,
                _ => activity == Activity::Outside { last: Some(Function::omp_parallel) },
            };
            let thread = &self.job.threads[at];
            let is_locked_out =
                thread.is_stalled && thread.is_in(|function| function.role() == Role::Lock || function.is_io());
            self.job.size == 0
                || thread.snapshot.uses_mpi
                || is_locked_out
                || is_in_team
                || deadlock.blocked.contains(&at)
        });
        let mut shown: BTreeSet<_> = matters.flat_map(|one| [one.at].into_iter().chain(one.wait.holder)).collect();
        for (_, rank) in self.job.ranks() {
            if shown.range(rank.threads.clone()).next().is_none() {
                shown.extend(rank.threads.clone().next());
            }
        }
        shown
    }

    /// The threads in a deadlock's knots come first, then the `awaited` ranks.
    pub fn grouped(&self, deadlock: &Deadlock, awaited: &[u32], missing: &[u32]) -> Vec<ThreadGroup> {
        let shown = self.shown(deadlock).into_iter().map(|at| &self.all[at]).collect_vec();
        let has_threads = self.job.size == 0 || shown.windows(2).any(|two| two[0].process.threads.contains(&two[1].at));
        let groups = shown.into_iter().into_group_map_by(|&one| {
            let kind =
                one.communicator.as_ref().map(|own| (own.is_world(), own.made_by, own.size, one.waits_for_any()));
            let part = [&deadlock.culprits, &deadlock.blocked].map(|threads| threads.contains(&one.at));
            (one.activity, &one.path, kind, liveness(one.process), one.process.member.is_rank(), part)
        });
        let groups = groups.into_values().sorted_by_key(|threads| threads[0].at);
        let of_threads = groups.map(|all| (deadlock.culprits.contains(&all[0].at), self.group(&all, has_threads)));
        let rows = of_threads.chain(threadless(self.job, missing).map(|row| (false, row)));
        let order = |(is_culprit, row): &(bool, ThreadGroup)| {
            let is_awaited = row.who.iter().filter_map(|who| who.rank).any(|rank| awaited.binary_search(&rank).is_ok());
            (!is_culprit, !is_awaited, row.who[0].rank.is_none(), row.who[0].rank)
        };
        rows.sorted_by_cached_key(order).map(|(_, row)| row).collect()
    }

    fn group(&self, threads: &[&Position], names_threads: bool) -> ThreadGroup {
        let (job, first, all) = (self.job, threads[0], || threads.iter());
        let pair = |one: &&Position| match one.wait.peers[..] {
            [Peers::One(peer)] => Some((one.process.member.rank, peer)),
            _ => None,
        };
        ThreadGroup {
            who: all().map(|one| if names_threads { job.who(one.at) } else { one.process.who() }).collect(),
            activity: first.activity,
            liveness: liveness(first.process),
            path: first.path.clone(),
            seconds: all().map(|one| one.seconds).reduce(f64::min),
            waits_for: match threads {
                [only] => listed(&only.wait.peers, only.process.member.rank, usize::MAX).0,
                _ => union(all().flat_map(|one| &one.wait.peers)),
            },
            pairs: all().map(pair).collect::<Option<_>>().unwrap_or_default(),
            waits_for_any: first.waits_for_any(),
            holders: all().filter_map(|one| one.wait.holder).sorted().dedup().map(|at| job.who(at)).collect(),
            communicators: all().filter_map(|one| one.communicator.clone()).unique().collect(),
            files: all().filter_map(|one| one.file.clone()).unique().collect(),
            tags: all().flat_map(|one| &one.tags).copied().sorted().dedup().collect(),
        }
    }
}

/// The groups of the processes that show no thread, and of the `missing` ranks.
fn threadless(job: &JobState, missing: &[u32]) -> impl Iterator<Item = ThreadGroup> {
    let mut groups = BTreeMap::<_, Vec<Who>>::new();
    for process @ Process { member, .. } in job.processes.iter().filter(|process| process.threads.is_empty()) {
        let activity = match member.header.state {
            State::Exited => Activity::Finalized,
            State::Aborted if process.snapshot.is_some() => Activity::Outside { last: None },
            _ => Activity::Unknown,
        };
        if member.is_rank() || (job.size == 0 && !member.ended_normally()) {
            groups.entry((activity, liveness(process))).or_default().push(process.who());
        }
    }
    for &rank in missing {
        groups
            .entry((Activity::Untraced, Liveness::Alive))
            .or_default()
            .push(Who { rank: Some(rank), ..Who::default() });
    }
    groups.into_iter().map(|((activity, liveness), who)| ThreadGroup { who, activity, liveness, ..Default::default() })
}

fn liveness(process: &Process) -> Liveness {
    match process.member.header.state {
        State::Stopped => Liveness::Unrecorded,
        _ if !process.is_dead() => Liveness::Alive,
        State::Aborted => Liveness::Exited,
        _ => Liveness::Killed,
    }
}
