//! Collectives on which the members disagree, found from their ledgers' sums. A job that dies in the middle has sums
//! of different calls, so its last few collectives are also compared one by one.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_hang::Communicator;
use ranktrace_model::function::Shape;
use ranktrace_model::ledger::{CollectiveRow, CollectiveSums, Term};
use ranktrace_model::snapshot::{Collective, ObjectState, Snapshot};
use ranktrace_model::{Function, Role, SiteId};
use ranktrace_symbols::Symbols;
use ranktrace_trace::Run;
use strum::VariantArray;

use super::{Mistake, MpiError, Ranks, Side};
use crate::process::ProcessProfile;
use crate::sums::group_by_key;

/// The most groups of ranks that are each compared with the largest.
const MAX_GROUPS: usize = 4;

#[derive(Clone, Copy)]
struct Row<'a> {
    site: SiteId,
    function: Function,
    row: &'a CollectiveRow,
}

/// Members that have made the same collectives on one family of objects. The rows are those of the first.
struct Group<'a> {
    ranks: Vec<u32>,
    profile: &'a ProcessProfile,
    rows: Vec<Row<'a>>,
    is_finished: bool,
}

fn sum<'a>(rows: impl Iterator<Item = &'a Row<'a>>) -> CollectiveSums {
    let mut all = CollectiveSums::default();
    rows.for_each(|row| all.add(&row.row.sums));
    all
}

impl<'a> Group<'a> {
    fn of_function(&self, function: Function) -> CollectiveSums {
        sum(self.rows.iter().filter(|row| row.function == function))
    }

    fn side(&self, row: &Row, term: Option<Term>) -> Side {
        let value = term.and_then(|term| row.row.sums.constant(term));
        Side { ranks: self.ranks.clone(), value, ..Side::of(self.profile, row.site) }
    }

    /// The row that is of the very same collectives as this one of another member.
    fn partner(&self, other: &Row) -> Option<&Row<'a>> {
        self.rows.iter().find(|row| row.row.sums.calls() == other.row.sums.calls())
    }

    /// The rows that have no partner.
    fn lone(&self, other: &Self) -> Vec<&Row<'a>> {
        self.rows.iter().filter(|row| other.partner(row).is_none()).collect()
    }

    /// The row that is likeliest to have calls which the other group lacks: one whose path that group has used less.
    fn likeliest<'r>(&self, rows: impl Iterator<Item = &'r Row<'a>>, other: &Self) -> Option<&'r Row<'a>> {
        rows.min_by_key(|row| {
            let is_same = |its: &&Row| {
                (its.function, other.profile.path(its.site)) == (row.function, self.profile.path(row.site))
            };
            (sum(other.rows.iter().filter(is_same)).count >= row.row.sums.count, row.row.sums.count)
        })
    }
}

fn communicator(rows: [&Row; 2]) -> Option<Communicator> {
    let named = rows.iter().max_by_key(|row| row.row.object.name.is_some())?;
    (!rows.iter().any(|row| row.row.is_of_several)).then(|| Communicator::of(&named.row.object))
}

fn disputed(sums: [&CollectiveSums; 2]) -> Option<Term> {
    Term::VARIANTS.iter().copied().find(|&term| sums[0].terms[term as usize] != sums[1].terms[term as usize])
}

/// `None` unless both have finished, and one has made more collectives.
fn missing(groups: [&Group; 2]) -> Option<MpiError> {
    let counts = groups.map(|group| sum(group.rows.iter()).count);
    let [more, fewer] = if counts[0] > counts[1] { groups } else { [groups[1], groups[0]] };
    let has_more = |row: &&Row| more.of_function(row.function).count > fewer.of_function(row.function).count;
    let row = more.likeliest(more.rows.iter().filter(has_more), fewer)?;
    let sides = [more.side(row, None), Side { ranks: fewer.ranks.clone(), ..Side::default() }];
    let error = MpiError::new(Mistake::CollectiveMissing(communicator([row; 2])), sides, counts[0].abs_diff(counts[1]));
    (error.count != 0 && more.is_finished && fewer.is_finished).then_some(error)
}

fn compare(groups @ [one, other]: [&Group; 2]) -> Vec<MpiError> {
    // After a collective that is missing, all others have different numbers too.
    if let Some(error) = missing(groups) {
        return vec![error];
    }
    let error = |rows @ [own, its]: [&Row; 2], term: Option<Term>, is_exact: bool| {
        let same_counts = |row: &Row| one.of_function(row.function).count == other.of_function(row.function).count;
        let mistake = match term {
            Some(term) => Mistake::CollectiveTerm(communicator(rows), term),
            None if same_counts(own) && same_counts(its) => Mistake::CollectiveOrder(communicator(rows)),
            None => Mistake::CollectiveKind(communicator(rows)),
        };
        let sides = [one.side(own, term.filter(|_| is_exact)), other.side(its, term.filter(|_| is_exact))];
        let are_all_wrong = is_exact && (term.is_none() || sides.iter().all(|side| side.value.is_some()));
        MpiError::new(mistake, sides, if are_all_wrong { own.row.sums.count } else { 1 })
    };
    let partners = one.rows.iter().filter_map(|own| Some([own, other.partner(own)?]));
    let mut errors = Vec::new();
    for rows @ [own, its] in partners {
        if own.function != its.function {
            errors.push(error(rows, None, true));
        } else if let Some(term) = disputed([&own.row.sums, &its.row.sums]) {
            errors.push(error(rows, Some(term), true));
        }
    }
    // The other rows prove something only if together they are of the same collectives.
    let lone = [one.lone(other), other.lone(one)];
    if sum(lone[0].iter().copied()).calls() == sum(lone[1].iter().copied()).calls() {
        let sums =
            |function| lone.each_ref().map(|rows| sum(rows.iter().copied().filter(|row| row.function == function)));
        let pick = |at: usize, test: &dyn Fn(Function) -> bool| {
            groups[at].likeliest(lone[at].iter().copied().filter(|row| test(row.function)), groups[1 - at])
        };
        let excess = |at: usize, function| sums(function)[at].count >= sums(function)[1 - at].count;
        let differs = |function| sums(function)[0].calls() != sums(function)[1].calls();
        if let Some(own) = pick(0, &|function| differs(function) && excess(0, function)) {
            let its = pick(1, &|function| differs(function) && excess(1, function) && function != own.function);
            errors.extend(its.map(|its| error([own, its], None, false)));
        }
        for function in lone[0].iter().map(|row| row.function).unique().filter(|&function| !differs(function)) {
            let term = disputed(sums(function).each_ref());
            let rows = pick(0, &|it| it == function).zip(pick(1, &|it| it == function));
            errors.extend(term.zip(rows).map(|(term, rows)| error(rows.into(), Some(term), false)));
        }
    }
    // Two calls that have changed places are one mistake.
    let is_order = |error: &MpiError| matches!(error.mistake, Mistake::CollectiveOrder(_));
    let first = errors.iter().position(is_order);
    (0..).zip(errors).filter(|(at, error)| !is_order(error) || Some(*at) == first).map(|(_, error)| error).collect()
}

/// Whether the rank's collectives have the numbers that MPI has given them.
fn is_in_step(profile: &ProcessProfile) -> bool {
    let is_collective = |site: SiteId| {
        let call = profile.sites.get(site.0 as usize).map(|site| site.call);
        call.is_none_or(|call| {
            call.role() != Role::PointToPoint && !matches!(call.spec().shape, Shape::Timed | Shape::Create(_))
        })
    };
    !profile.ledger.has_dropped_collectives && !profile.ledger.failures.keys().any(|&(site, _)| is_collective(site))
}

fn of_family(family: u64, any: &CollectiveRow, ranks: &Ranks) -> Vec<MpiError> {
    let sides = || [&any.object.members].into_iter().chain(&any.object.remote);
    let is_member = |rank: u32| sides().any(|side| side.position(ranktrace_model::WorldRank(rank as i32)).is_some());
    let members = ranks.by_rank.keys().filter(|&&rank| is_member(rank)).filter_map(|&rank| ranks.exact(rank));
    let mut groups = BTreeMap::<_, Group>::new();
    for profile in members.filter(|profile| is_in_step(profile)) {
        let rows = profile.ledger.collectives.range((family, SiteId(0))..=(family, SiteId(u32::MAX)));
        let rows = rows.filter_map(|(&(_, site), row)| {
            Some(Row { site, function: profile.sites.get(site.0 as usize)?.call.plain_form(), row })
        });
        let (rank, is_finished) = (profile.who.rank, ranks.finished(profile.who.rank).is_some());
        let group = Group { ranks: Vec::new(), profile, rows: rows.collect(), is_finished };
        let functions: BTreeSet<_> = group.rows.iter().map(|row| row.function).collect();
        let sums = functions.into_iter().map(|function| (function, group.of_function(function)));
        let key = sums.map(|(function, sums)| (function, sums.calls(), sums.terms)).collect_vec();
        groups.entry((key, is_finished)).or_insert(group).ranks.push(rank);
    }
    let mut groups = groups.into_values().sorted_by_key(|group| (std::cmp::Reverse(group.ranks.len()), group.ranks[0]));
    let Some(largest) = groups.next() else { return Vec::new() };
    // The odd ones out come first.
    let mut compared = groups
        .take(MAX_GROUPS)
        .map(|odd| compare(if odd.ranks.len() < largest.ranks.len() { [&odd, &largest] } else { [&largest, &odd] }));
    compared.find(|errors| !errors.is_empty()).unwrap_or_default()
}

/// The first of an object's last collectives on which its members disagree.
fn of_last_calls(states: &[(u32, &Snapshot, &ObjectState)], symbols: &mut Symbols) -> Option<MpiError> {
    let numbers = states.iter().flat_map(|(.., state)| (0..=state.collectives).rev().take(state.recent.len()));
    numbers.sorted_unstable().dedup().find_map(|number| {
        let entered = states.iter().filter_map(|&(rank, snapshot, state)| {
            let call = state.recent.iter().rev().nth(state.collectives.checked_sub(number)?.try_into().ok()?)?;
            let site = snapshot
                .site(call.site)
                .filter(|it| matches!(it.call.spec().shape, Shape::Collective(_) | Shape::Create(_)));
            Some((rank, snapshot, site?, call))
        });
        let entered = entered.collect_vec();
        let is_inter = states[0].2.object.remote.is_some();
        let value = |term, call: &Collective| match term {
            _ if is_inter => None,
            Term::Root => call.root.rank().map(|rank| rank as i32),
            Term::Reduction => Some(call.reduction.0.into()),
            Term::Size => call.size.map(|size| size as i32),
        };
        let respects = [None].into_iter().chain(Term::VARIANTS.iter().copied().map(Some));
        let mut splits = respects.map(|term| {
            let choices = entered.iter().filter_map(|one @ (.., site, call)| {
                Some((term.map_or(Some(site.call.plain_form().index() as i32), |term| value(term, call))?, one))
            });
            (term, choices.into_group_map())
        });
        let (term, choices) = splits.find(|(_, choices)| choices.len() > 1)?;
        let choices = choices.into_iter().sorted_by_key(|(_, members)| (members.len(), members[0].0));
        let sides = choices.take(2).map(|(value, members)| {
            let &(_, snapshot, site, _) = members[0];
            let path = symbols.paths(&[*site], &snapshot.stacks).pop().unwrap_or_default();
            let ranks = members.iter().map(|member| member.0).collect();
            Side { ranks, function: Some(site.call), path, value: term.map(|_| value) }
        });
        let on =
            states.iter().map(|(.., state)| &state.object).max_by_key(|it| it.name.is_some()).map(Communicator::of);
        Some(MpiError::new(
            term.map_or(Mistake::CollectiveKind(on.clone()), |term| Mistake::CollectiveTerm(on, term)),
            sides,
            1,
        ))
    })
}

pub(super) fn find(run: &Run, ranks: &Ranks, symbols: &mut Symbols) -> Vec<MpiError> {
    let rows = ranks.by_rank.values().flat_map(|profile| &profile.ledger.collectives);
    let families: BTreeMap<_, _> = rows.map(|(&(family, _), row)| (family, row)).collect();
    let mut errors: BTreeMap<_, _> =
        families.into_iter().map(|(family, any)| (family, of_family(family, any, ranks))).collect();

    let members = run.members.iter().filter(|it| it.is_rank() && ranks.exact(it.rank).is_some_and(is_in_step));
    let snapshots =
        members.filter_map(|member| Some((member.rank, member.snapshot.as_deref().filter(|it| !it.lossy)?)));
    let states =
        snapshots.flat_map(|(rank, snapshot)| snapshot.objects.iter().map(move |state| (rank, snapshot, state)));
    for states in group_by_key(states, |(.., state)| state.object.identity).values() {
        let Some(known) = states[0].2.object.family().map(|family| errors.entry(family).or_default()) else { continue };
        // Where the sums cannot tell the values, a single call can.
        let is_vague = |error: &MpiError| {
            matches!(error.mistake, Mistake::CollectiveTerm(..)) && error.sides.iter().any(|it| it.value.is_none())
        };
        if known.iter().all(is_vague) && known.len() <= 1 {
            *known = of_last_calls(states, symbols).or(known.pop()).into_iter().collect();
        }
    }
    errors.into_values().flatten().collect()
}
