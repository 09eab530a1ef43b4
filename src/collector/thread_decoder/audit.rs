//! Gives the [auditor](crate::auditor) what a thread's operations show of mistakes.

use ranktrace_model::datatype::Datatype;
use ranktrace_model::ledger::{CollectiveSums, Symptom, SymptomKind};
use ranktrace_model::snapshot::Action;
use ranktrace_model::{ANY_TAG, CommRank, Function, ObjectId, SiteId};
use ranktrace_ring::file::RingHeader;
use ranktrace_ring::slot::Operation;

use super::{Collector, ThreadDecoder};
use crate::auditor::{is_summed, terms};
use crate::requests::Op;

impl Collector {
    /// Brings the ledger's count of what the process holds up to date.
    pub fn take_stock<'a>(&mut self, decoders: impl Iterator<Item = &'a ThreadDecoder>) {
        self.log.auditor.take_stock(&self.requests, decoders.filter_map(|decoder| decoder.own.posted));
    }
}

impl ThreadDecoder {
    /// Looks whether an operation of the open call has a peer or a tag that MPI will refuse.
    pub(super) fn check(
        &mut self,
        collector: &mut Collector,
        operation: Operation,
        object: u32,
        peer: CommRank,
        tag: i32,
    ) {
        let Some(object) = collector.requests.objects.object(ObjectId(object)) else { return };
        let is_beyond = i64::from(peer.0) >= object.remote.as_ref().unwrap_or(&object.members).size().into();
        let listens = matches!(operation, Operation::Post | Operation::PostWithoutStatus | Operation::Probe);
        let (kind, value) = match operation {
            Operation::Collective if is_beyond => (SymptomKind::Root, peer.0),
            _ if is_beyond || (listens && peer.0 < CommRank::ANY.0) => (SymptomKind::Rank, peer.0),
            Operation::Send if peer.0 < 0 => (SymptomKind::Rank, peer.0),
            Operation::Send if tag < 0 => (SymptomKind::Tag, tag),
            _ if listens && tag < ANY_TAG => (SymptomKind::Tag, tag),
            _ => return,
        };
        self.symptom = Some(Symptom { kind, value });
    }

    /// Must precede the event of an operation that a call at this site begins.
    pub(super) fn tell_datatype(&self, collector: &mut Collector, site: SiteId, op: Op) {
        if matches!(op.operation, Operation::Send | Operation::Post | Operation::PostWithoutStatus)
            && let Some(note) =
                collector.log.auditor.add_datatype(site, op.operation != Operation::Send, Datatype(op.term))
        {
            self.note(collector, note);
        }
    }

    /// Must follow the adding of an operation to the open call.
    pub(super) fn count_collective(&self, collector: &mut Collector, call: Function, op: Op) {
        if let Some(Action::Collective { number }) = self.own.action.filter(|_| is_summed(call))
            && let Some(object) = collector.requests.objects.object(op.object)
        {
            let weight = CollectiveSums::weight(object.identity, number);
            let sums = CollectiveSums::of(1, weight, terms(object, op.peer, op.term, op.tag));
            collector.log.auditor.count_collectives(object, op.site, &sums);
        }
    }

    /// The site of the poll that the thread is in.
    pub(crate) fn open_poll(&self, header: &RingHeader) -> Option<SiteId> {
        self.aliases.site(u32::try_from(header.open_poll.get()).ok()?.checked_sub(1)?)
    }

    /// What is wrong with the MPI call that the thread is in.
    pub(crate) fn symptom(&self, header: &RingHeader, collector: &Collector) -> Option<Symptom> {
        let open = self.open.map(|open| open.call).filter(|&call| call != Function::MPI_polling);
        let call = open.or_else(|| Some(collector.sites.get(self.open_poll(header)?)?.call));
        let untimely = call.and_then(|call| collector.log.auditor.untimely(call));
        untimely.or(self.symptom.filter(|_| open.is_some())).or(Symptom::from_word(header.symptom.get()))
    }
}
