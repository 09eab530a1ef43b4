//! Keeps a process's [`Ledger`].

use std::collections::BTreeMap;

use ranktrace_model::datatype::{Datatype, Datatypes};
use ranktrace_model::function::{Group, Shape};
use ranktrace_model::ledger::{
    CollectiveRow, CollectiveSums, Failure, Held, Ledger, Symptom, SymptomKind, ThreadLevel,
};
use ranktrace_model::{Function, Note, Object, PostingId, SiteId, WorldRank};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::requests::{Posted, Requests};

/// The most rows of collectives, kinds of failure and sizes of receives that are kept.
const MAX_ROWS: usize = 16 << 10;
const MAX_FAILURES: usize = 256;
const MAX_ROOMS: usize = 512;
/// Two cores' clocks may differ by less than this.
const LEAST_OVERLAP_NS: i64 = 2000;

#[derive(Default, Serialize, Deserialize)]
pub struct Auditor {
    ledger: Ledger,
    /// The rows of collectives. They are quicker to find here, so the ledger gets them only in [`Auditor::note`].
    collectives: FxHashMap<(u64, SiteId), CollectiveRow>,
    /// By site: the datatypes that it has sent, and those that it has received.
    datatypes: FxHashMap<SiteId, [Datatypes; 2]>,
    failed_rooms: BTreeMap<PostingId, u64>,
    main_thread: u32,
    /// The thread, the site and the end of the last MPI call that has returned.
    last_call: Option<(u32, SiteId, i64)>,
}

/// Whether all members of a call's object must call this very function.
pub(crate) fn is_summed(call: Function) -> bool {
    matches!(call.spec().shape, Shape::Collective(_) | Shape::Create(_))
}

/// A collective's terms. The two groups of an intercommunicator need agree on none.
pub(crate) fn terms(object: &Object, root: WorldRank, reduction: u8, size: i32) -> [i32; 3] {
    if object.remote.is_some() { [0, 0, size] } else { [root.0, reduction.into(), size] }
}

impl Auditor {
    /// `None` for a process without MPI.
    pub(crate) fn note(&self) -> Option<Note> {
        let collectives = self.collectives.clone().into_iter().collect();
        self.ledger.level.map(|_| Note::Ledger(Box::new(Ledger { collectives, ..self.ledger.clone() })))
    }

    pub(crate) fn start(&mut self, thread: u32, level: ThreadLevel) {
        // A session may have any level, also beside an `MPI_Init` that was granted less.
        (self.ledger.level, self.ledger.is_final, self.main_thread) =
            (self.ledger.level.max(Some(level)), false, thread);
    }

    pub(crate) fn finalize(&mut self, has_hidden_calls: bool) {
        (self.ledger.is_final, self.ledger.has_hidden_calls) = (true, has_hidden_calls);
    }

    /// Whether an open call of this function comes too early or too late.
    pub(crate) fn untimely(&self, call: Function) -> Option<Symptom> {
        let spec = call.spec();
        let kind = match (spec.group, spec.shape) {
            (Group::NotMpi, _) | (_, Shape::SessionInit | Shape::Abort) | (Group::Setup, Shape::Timed) => return None,
            _ if self.ledger.is_final => SymptomKind::AfterFinalize,
            (_, Shape::Init) => return None,
            _ if self.last_call.is_none() => SymptomKind::BeforeInit,
            _ => return None,
        };
        Some(Symptom::of(kind))
    }

    /// Whether the level forbids this thread to call MPI at all.
    pub(crate) fn forbids(&self, thread: u32) -> bool {
        self.ledger.level.is_some_and(|level| level < ThreadLevel::Serialized) && thread != self.main_thread
    }

    /// Takes an MPI call that has returned. Calls that are not given here can only hide an overlap.
    pub(crate) fn count_call(&mut self, thread: u32, call: Function, site: SiteId, [start, end]: [i64; 2]) {
        let before = self.last_call;
        // A run of polls includes the time between them, and `MPI_Pcontrol` is the tool's.
        let is_timed = call != Function::MPI_polling && call != Function::MPI_Pcontrol;
        self.last_call = Some((thread, site, if is_timed { end } else { i64::MIN }));
        let overlapped = before.filter(|&(other, _, other_end)| {
            let is_long = other_end.min(end).saturating_sub(start) > LEAST_OVERLAP_NS;
            self.ledger.level == Some(ThreadLevel::Serialized) && other != thread && is_timed && is_long
        });
        if overlapped.is_some() || (self.forbids(thread) && call != Function::MPI_Pcontrol) {
            *self.ledger.stray_calls.entry((site, overlapped.map(|(_, site, _)| site))).or_default() += 1;
        }
    }

    pub(crate) fn count_collectives(&mut self, object: &Object, site: SiteId, sums: &CollectiveSums) {
        let Self { collectives, ledger: Ledger { has_dropped_collectives, .. }, .. } = self;
        let Some(family) = object.family().filter(|_| !*has_dropped_collectives) else { return };
        let new = || CollectiveRow { object: object.clone(), is_of_several: false, sums: CollectiveSums::default() };
        let row = collectives.entry((family, site)).or_insert_with(new);
        row.sums.add(sums);
        if row.object.id != object.id || row.object.name != object.name {
            row.is_of_several |= row.object.id != object.id;
            row.object = object.clone();
        }
        if collectives.len() > MAX_ROWS {
            (*collectives, *has_dropped_collectives) = (FxHashMap::default(), true);
        }
    }

    pub(crate) fn knows_datatype(&self, site: SiteId, is_received: bool, datatype: Datatype) -> bool {
        let known = self.datatypes.get(&site).map(|sets| sets[usize::from(is_received)]);
        known.is_some_and(|known| known == known.with(datatype))
    }

    /// Returns the note that tells of it, if the site has not used it before.
    pub(crate) fn add_datatype(&mut self, site: SiteId, is_received: bool, datatype: Datatype) -> Option<Note> {
        let sets = self.datatypes.entry(site).or_default();
        let before = sets[usize::from(is_received)];
        sets[usize::from(is_received)] = before.with(datatype);
        (before != before.with(datatype)).then_some(Note::Datatypes { site, sent: sets[0], received: sets[1] })
    }

    pub(crate) fn count_failure(&mut self, site: SiteId, failure: Failure) {
        let Ledger { failures, last_failure, .. } = &mut self.ledger;
        *last_failure = Some((site, failure.clone()));
        // A loop may try any number of values.
        let symptom = failure.symptom.filter(|_| failures.len() < MAX_FAILURES);
        *failures.entry((site, Failure { symptom, ..failure })).or_default() += 1;
    }

    pub(crate) fn fail_receive(&mut self, posted: Posted) {
        self.failed_rooms.extend(posted.room().filter(|_| self.failed_rooms.len() < MAX_ROOMS));
    }

    /// Counts what the process holds now. `open` are the receives of the calls that its threads are in.
    pub(crate) fn take_stock(&mut self, requests: &Requests, open: impl Iterator<Item = Posted>) {
        let pending = || requests.all().map(|(_, pending)| pending).filter(|it| it.actions().next().is_some());
        let things = pending().map(|pending| (pending.site, Held::Request));
        let things = things.chain(requests.template_sites().map(|site| (site, Held::PersistentRequest)));
        self.ledger.held.clear();
        for key in things.chain(requests.objects.unfreed().map(|(site, kind)| (site, Held::Object(kind)))) {
            *self.ledger.held.entry(key).or_default() += 1;
        }
        let rooms = &mut self.ledger.rooms;
        rooms.clear();
        for (posting, room) in pending().filter_map(|pending| pending.posted?.room()) {
            rooms.insert(posting, room);
            if rooms.len() > MAX_ROOMS {
                rooms.pop_last();
            }
        }
        rooms.extend(open.filter_map(Posted::room).chain(self.failed_rooms.clone()));
    }
}
