//! Says where each thread is: one by one for the JSON, and in groups for people.

use itertools::Itertools;
use ranktrace_model::snapshot::{Action, Place};
use ranktrace_model::{ANY_TAG, Role, State, seconds};
use ranktrace_symbols::{CallPath, Symbols};

use super::model::{Wait, Whom};
use super::scene::{Party, Scene, Strand};
use super::verdict::Verdict;
use super::{Communicator, Doing, Life, Row, Stuck, Who};

/// Of all `waits_for` together: 10,000 ranks that each wait for all the others would take a gigabyte.
const MAX_LISTED: usize = 1_000_000;

/// In order. A list that many share is read once.
pub(super) fn union<'a>(whom: impl IntoIterator<Item = &'a Whom>) -> Vec<u32> {
    let lists = whom.into_iter().map(Whom::ranks).unique_by(|ranks| ranks.as_ptr());
    lists.flatten().copied().sorted_unstable().dedup().collect()
}

/// The first few of the ranks that one waits for, and their number. This does not read through the longest list.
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

fn process(party: &Party) -> Who {
    let header = &party.member.header;
    let rank = party.member.is_rank().then_some(party.member.rank);
    Who { rank, host: header.host.clone(), pid: header.id.pid, thread: None }
}

pub(super) fn who(scene: &Scene, strand: usize) -> Who {
    let Strand { party, thread, .. } = scene.strands[strand];
    let party = &scene.parties[party];
    let needs_name = party.strands.len() > 1 || scene.size == 0;
    Who { thread: needs_name.then_some((thread.thread, thread.tid)), ..process(party) }
}

/// A thread's place in the words of its process's sites.
struct Spot {
    doing: Doing,
    path: CallPath,
    seconds: f64,
    communicator: Option<Communicator>,
    tags: Vec<i32>,
}

fn spot(party: &Party, strand: &Strand, wait: &Wait, path: CallPath) -> Spot {
    let call = strand.thread.place.site().and_then(|site| party.call(site));
    let doing = match (&strand.thread.place, call) {
        (Place::Outside { .. }, last) => Doing::Outside { last },
        (Place::Polling { .. }, Some(call)) => Doing::Polling(call),
        (Place::In { .. }, Some(call)) => Doing::In(call),
        (_, None) => Doing::Unknown,
    };
    let operations = || wait.operations.iter().map(|&at| &party.operations()[at]);
    let first = operations().next().map(|operation| operation.object);
    let tags = operations().filter(|operation| Some(operation.object) == first).filter_map(|operation| match operation
        .action
    {
        Action::Send { tag, .. } | Action::Receive { tag, .. } | Action::Probe { tag, .. } => Some(tag),
        Action::Collective { .. } | Action::Access { .. } => None,
    });
    Spot {
        doing,
        path,
        seconds: seconds(party.ns_since(strand.thread.since_ns) as u64),
        communicator: first.and_then(|id| party.object(id)).map(|state| Communicator::of(&state.object)),
        tags: tags.collect(),
    }
}

pub(super) struct Rows<'a> {
    scene: &'a Scene<'a>,
    waits: &'a [Wait],
    /// By strand.
    spots: Vec<Spot>,
}

impl<'a> Rows<'a> {
    pub fn of(scene: &'a Scene<'a>, waits: &'a [Wait], symbols: &mut Symbols) -> Self {
        let mut spots = Vec::new();
        for party in scene.parties.iter().filter(|party| !party.strands.is_empty()) {
            let strands = &scene.strands[party.strands.clone()];
            let used = |strand: &Strand| party.site(strand.thread.place.site()?);
            let sites: Vec<_> = strands.iter().filter_map(used).cloned().collect();
            let modules = party.snapshot.iter().flat_map(|snapshot| &snapshot.modules);
            let mut paths =
                symbols.paths(&sites, &modules.map(|module| (module.id, module.clone())).collect()).into_iter();
            for (strand, wait) in strands.iter().zip(&waits[party.strands.clone()]) {
                spots.push(spot(party, strand, wait, used(strand).and_then(|_| paths.next()).unwrap_or_default()));
            }
        }
        Self { scene, waits, spots }
    }

    pub fn stuck(&self, is_deadlocked: &[bool]) -> Vec<Stuck> {
        let room = (MAX_LISTED / self.spots.len().max(1)).max(1);
        let row = |(at, spot): (usize, &Spot)| {
            let (Doing::In(call) | Doing::Polling(call)) = spot.doing else { return None };
            let (strand, wait) = (&self.scene.strands[at], &self.waits[at]);
            let member = self.scene.parties[strand.party].member;
            let holder = wait.holder.map(|holder| &self.scene.strands[holder]);
            let (waits_for, waits_for_count) = match holder {
                Some(holder) => (vec![self.scene.parties[holder.party].member.rank], 1),
                None => listed(&wait.whom, member.rank, room),
            };
            Some(Stuck {
                rank: member.rank,
                host: member.header.host.clone(),
                pid: member.header.id.pid,
                thread: strand.thread.thread,
                function: call.name(),
                site: spot.path.first().cloned(),
                path: spot.path.clone(),
                communicator: spot.communicator,
                tag: spot.tags.first().copied().filter(|&tag| tag != ANY_TAG),
                seconds: spot.seconds,
                waits_for,
                waits_for_count,
                waits_for_thread: holder.map(|holder| holder.thread.thread),
                deadlocked: is_deadlocked[at],
            })
        };
        self.spots.iter().enumerate().filter_map(row).collect()
    }

    /// In an MPI job, threads that have no part in MPI or in anybody's wait would only crowd the table.
    fn shown(&self, verdict: &Verdict) -> Vec<bool> {
        let Scene { strands, parties, size, .. } = self.scene;
        let matters = |(at, strand): (usize, &Strand)| {
            let is_locked_out = strand.has_stood && strand.is_in(|call| call.role() == Role::Lock);
            *size == 0 || strand.thread.uses_mpi || is_locked_out || verdict.is_blocked[at]
        };
        let mut shown: Vec<_> = strands.iter().enumerate().map(matters).collect();
        let holders: Vec<_> =
            self.waits.iter().zip(&shown).filter_map(|(wait, &shown)| wait.holder.filter(|_| shown)).collect();
        holders.into_iter().for_each(|holder| shown[holder] = true);
        for party in parties.iter().filter(|party| party.member.is_rank()) {
            if let own @ [_, ..] = &mut shown[party.strands.clone()] {
                own[0] |= !own.contains(&true);
            }
        }
        shown
    }

    /// The cores of a deadlock come first, then the `awaited` ranks.
    pub fn grouped(&self, verdict: &Verdict, awaited: &[u32], missing: &[u32]) -> Vec<Row> {
        let scene = self.scene;
        let mut is_culprit = vec![false; scene.strands.len()];
        verdict.culprits.iter().for_each(|&strand| is_culprit[strand] = true);
        let shown = self.shown(verdict);
        let is_for_any = |at: usize| matches!(self.waits[at].whom[..], [Whom::Any(_)]);
        let key = |&at: &usize| {
            let (spot, party) = (&self.spots[at], &scene.parties[scene.strands[at].party]);
            let kind = spot.communicator.map(|own| (own.is_world(), own.made_by, own.size, is_for_any(at)));
            (spot.doing, &spot.path, kind, life(party), party.member.is_rank(), is_culprit[at], verdict.is_blocked[at])
        };
        let groups = (0..shown.len()).filter(|&at| shown[at]).into_group_map_by(key);
        let has_threads = scene.size == 0
            || scene
                .parties
                .iter()
                .any(|party| shown[party.strands.clone()].iter().filter(|&&shown| shown).count() > 1);
        let of_threads = groups.into_values().sorted_by_key(|strands| strands[0]).map(|strands| {
            let (first, spots) = (strands[0], || strands.iter().map(|&at| &self.spots[at]));
            let waits = || strands.iter().map(|&at| &self.waits[at]);
            let named = |&at: &usize| who(scene, at);
            let rank = |at: usize| scene.parties[scene.strands[at].party].member.rank;
            let pair = |&at: &usize| match self.waits[at].whom[..] {
                [Whom::One(peer)] => Some((rank(at), peer)),
                _ => None,
            };
            let row = Row {
                who: strands
                    .iter()
                    .map(named)
                    .map(|who| Who { thread: who.thread.filter(|_| has_threads), ..who })
                    .collect(),
                doing: self.spots[first].doing,
                life: life(&scene.parties[scene.strands[first].party]),
                path: self.spots[first].path.clone(),
                seconds: spots().map(|spot| spot.seconds).reduce(f64::min),
                waits_for: match strands[..] {
                    [only] => listed(&self.waits[only].whom, rank(only), usize::MAX).0,
                    _ => union(waits().flat_map(|wait| &wait.whom)),
                },
                pairs: strands.iter().map(pair).collect::<Option<_>>().unwrap_or_default(),
                waits_for_any: is_for_any(first),
                holders: waits().filter_map(|wait| wait.holder).sorted().dedup().map(|at| named(&at)).collect(),
                communicators: spots().filter_map(|spot| spot.communicator).unique().collect(),
                tags: spots().flat_map(|spot| &spot.tags).copied().sorted().dedup().collect(),
            };
            (is_culprit[first], row)
        });

        let threadless = scene.parties.iter().filter(|party| party.strands.is_empty());
        let threadless =
            threadless.filter(|party| party.member.is_rank() || (scene.size == 0 && !party.member.ended_normally()));
        let threadless = threadless.into_group_map_by(|party| {
            let has_ended = party.snapshot.is_some() && party.member.header.state == State::Aborted;
            let doing = if party.member.ended_normally() {
                Doing::Finalized
            } else if has_ended {
                Doing::Outside { last: None }
            } else {
                Doing::Unknown
            };
            (doing, life(party))
        });
        let of_processes = threadless.into_iter().sorted_by_key(|(key, _)| *key).map(|((doing, life), parties)| Row {
            who: parties.into_iter().map(process).collect(),
            ..Row::bare(doing, life)
        });
        let untraced = (!missing.is_empty()).then(|| Row {
            who: missing.iter().map(|&rank| Who { rank: Some(rank), ..Who::default() }).collect(),
            ..Row::bare(Doing::Untraced, Life::Alive)
        });
        let rows = of_threads.chain(of_processes.chain(untraced).map(|row| (false, row)));
        let order = |(is_culprit, row): &(bool, Row)| {
            let is_awaited = row.who.iter().filter_map(|who| who.rank).any(|rank| awaited.binary_search(&rank).is_ok());
            (!is_culprit, !is_awaited, row.who[0].rank.is_none(), row.who[0].rank)
        };
        rows.sorted_by_cached_key(order).map(|(_, row)| row).collect()
    }
}

fn life(party: &Party) -> Life {
    match party.member.header.state {
        State::Stopped => Life::Unrecorded,
        _ if !party.is_dead() => Life::Alive,
        State::Aborted => Life::Exited,
        _ => Life::Killed,
    }
}

impl Row {
    fn bare(doing: Doing, life: Life) -> Self {
        let (who, path, seconds, waits_for, waits_for_any, pairs, holders, communicators, tags) = Default::default();
        Self { who, doing, life, path, seconds, waits_for, waits_for_any, pairs, holders, communicators, tags }
    }
}
