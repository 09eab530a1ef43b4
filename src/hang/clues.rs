//! What is worth telling whether or not there is a deadlock: where the waits end, and messages that nearly fit.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::lists::name_ranks;
use ranktrace_model::snapshot::{Extent, Place};
use ranktrace_model::{Function, Peer, seconds};
use rustc_hash::FxHashMap;

use super::mail::{Pattern, Post, Standing};
use super::model::{Wait, Whom};
use super::scene::{Party, Scene};
use super::{Awaited, Communicator, NearMiss, Reason};

/// A dead process's last sign of life may be a flush older than its death.
const HEAD_START_NS: i64 = 250_000_000;

/// A launcher kills the others once one rank has died, so the first to die is the one to look at.
pub(super) fn first_dead(scene: &Scene) -> Option<(u32, f64)> {
    let ranks = Some(scene.principals()).filter(|ranks| ranks.iter().all(Party::is_dead))?;
    // Hosts' clocks differ, so it must also be first if they all started together.
    let [by_wall, by_start] = [|_: &Party| 0, |party: &Party| party.host_start_ns].map(|origin| {
        let deaths =
            ranks.iter().map(|party| (party.member.heartbeat_ns().saturating_sub(origin(party)), party.member.rank));
        let ((first, rank), (second, _)) = deaths.k_smallest(2).collect_tuple()?;
        Some((rank, second.saturating_sub(first))).filter(|&(_, lead)| lead >= HEAD_START_NS)
    });
    let (rank, lead) = by_wall.filter(|&(rank, _)| by_start.is_some_and(|(same, _)| same == rank))?;
    Some((rank, seconds(lead as u64)))
}

/// Why a rank does not answer, unless that is because it waits in MPI itself.
fn reason(scene: &Scene, rank: u32) -> Option<Reason> {
    let Some(party) = scene.rank(rank).filter(|party| !party.member.outlived_its_trace()) else {
        return Some(Reason::Untraced);
    };
    let strands = &scene.strands[party.strands.clone()];
    if party.is_dead() {
        Some(Reason::Dead)
    } else if scene.has_finalized(party)
        || party.snapshot.is_none()
        || strands.iter().any(|strand| strand.is_in(Function::is_mpi))
    {
        None
    } else if strands.iter().any(|strand| matches!(strand.thread.place, Place::Polling { .. })) {
        Some(Reason::Polling)
    } else {
        Some(Reason::Outside)
    }
}

/// The ranks at which the waits of living ranks end. If none lives, those that died outside MPI.
pub(super) fn awaited(scene: &Scene, waits: &[Wait]) -> Vec<Awaited> {
    let reasons: Vec<_> = (0..scene.size).map(|rank| reason(scene, rank)).collect();
    let reason = |rank: u32| reasons.get(rank as usize).copied().flatten();
    let has_living = scene.parties.iter().any(|party| party.is_running);
    let is_idle = |party: &Party| {
        !scene.strands[party.strands.clone()]
            .iter()
            .any(|strand| strand.is_in(|call| call.is_mpi() && call != Function::MPI_Abort))
    };
    let mut found = BTreeMap::<Reason, (Vec<u32>, Vec<u32>)>::new();
    // Lists are shared by many waiters, and are read once.
    let mut seen = FxHashMap::<*const u32, Vec<Reason>>::default();
    for (strand, wait) in scene.strands.iter().zip(waits) {
        let party = &scene.parties[strand.party];
        if strand.open.is_none() || (has_living && !party.is_running) {
            continue;
        }
        for whom in &wait.whom {
            let hits = seen.entry(whom.ranks().as_ptr()).or_insert_with(|| {
                let can_send = |&rank: &u32| scene.rank(rank).is_none_or(|party| party.is_running && is_idle(party));
                // One death does not doom a wait that others can end.
                let is_open = matches!(whom, Whom::Any(ranks) if ranks.iter().any(can_send));
                let counts = |&(why, rank): &(Reason, u32)| {
                    why != Reason::Dead || if has_living { !is_open } else { scene.rank(rank).is_some_and(is_idle) }
                };
                let hits: Vec<_> =
                    whom.ranks().iter().filter_map(|&rank| Some((reason(rank)?, rank))).filter(counts).collect();
                hits.iter().for_each(|&(why, rank)| found.entry(why).or_default().0.push(rank));
                hits.into_iter().map(|(why, _)| why).unique().collect()
            });
            for why in hits.iter().filter(|&&why| why == Reason::Dead || strand.has_stood) {
                found.entry(*why).or_default().1.push(party.member.rank);
            }
        }
    }
    let tidy = |ranks: Vec<u32>| ranks.into_iter().sorted_unstable().dedup().collect();
    let found = found.into_iter().filter(|(_, (_, waiters))| !waiters.is_empty());
    found.map(|(reason, (ranks, waiters))| Awaited { reason, ranks: tidy(ranks), waiters: tidy(waiters) }).collect()
}

/// One for each pair of tags, with the first rank that it holds up.
pub(super) fn near_misses(scene: &Scene, post: &Post, waits: &[Wait]) -> Vec<NearMiss> {
    let mut found = Vec::<NearMiss>::new();
    let mut places = FxHashMap::default();
    for (at, party) in scene.parties.iter().enumerate() {
        let stood = party.strands.clone().filter(|&strand| scene.strands[strand].has_stood);
        let operations = stood.flat_map(|strand| &waits[strand].operations);
        let unmatched = operations
            .filter(|&&operation| matches!(post.standing(at, operation), Standing::Unmatched | Standing::Doubtful));
        let wanted = unmatched.filter_map(|&operation| Pattern::of(party, &party.operations()[operation]));
        let name = |pattern: Pattern| Some(Communicator::of(&party.state_of(pattern.comm)?.object));
        for (wanted, sent) in post.near_misses(at, wanted) {
            let (Some(wanted_on), Some(sent_on), Some(sender)) = (name(wanted), name(sent), sent.from.rank()) else {
                continue;
            };
            let place = *places.entry((wanted.tag, sent.tag, wanted.comm == sent.comm)).or_insert_with(|| {
                found.push(NearMiss {
                    receivers: Vec::new(),
                    sender,
                    from_any: wanted.from == Peer::ANY,
                    wanted: (wanted_on, wanted.tag),
                    sent: (sent_on, sent.tag),
                });
                found.len() - 1
            });
            if found[place].receivers.last() != Some(&party.member.rank) {
                found[place].receivers.push(party.member.rank);
            }
        }
    }
    found
}

/// What limits the answer.
pub(super) fn warnings(scene: &Scene) -> Vec<String> {
    type Test<'a> = &'a dyn Fn(&Party) -> bool;
    let tests: [(Test, &str); 6] = [
        (
            &|party| party.member.outlived_its_trace(),
            "The recording of {} failed, as on a full disk, and the program ran on. It is shown as it was then.",
        ),
        (&|party| party.snapshot.is_none(), "The trace does not say where {} stood."),
        (
            &|party| party.snapshot.is_some_and(|snapshot| snapshot.lossy),
            "Events of {} were dropped, so what is shown there may be wrong, and nothing is concluded from it.",
        ),
        (
            &|party| party.snapshot.is_some_and(|snapshot| snapshot.extent != Extent::Whole),
            "There is too much pending in {} to note at every flush. It is noted once the process stands still.",
        ),
        (
            &|party| party.is_running && party.member.is_suspended(),
            "A signal or a debugger has stopped {}, which may be why others wait. It is shown as it was then.",
        ),
        (
            &|Party { is_running, member, .. }| {
                *is_running && !member.outlived_its_trace() && member.is_silent() && !member.is_suspended()
            },
            "The trace of {} has not been written to for a while: the process is stopped, or its disk is full or slow. \
             It is shown as it was then.",
        ),
    ];
    let warning = |(test, text): (Test, &str)| {
        let parties = scene.principals().iter().filter(|party| !party.member.ended_normally() && test(party));
        let members: Vec<_> = parties.map(|party| party.member).collect();
        let who = match members.first()? {
            first if first.is_rank() => name_ranks(members.iter().map(|member| member.rank)),
            first => format!("process {}", first.header.id.pid),
        };
        Some(text.replace("{}", &who))
    };
    tests.into_iter().filter_map(warning).collect()
}
