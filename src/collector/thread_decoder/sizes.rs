//! Operations whose size is not simply that of their arguments, or of their status.
//!
//! A read from a file stops at the file's end, so it gets as much as its status says. Its bytes count for the call that
//! began it. The status of MPICH's `MPI_Isendrecv` is left over from another request, so nothing in it is believed.

use ranktrace_model::function::Argument;
use ranktrace_model::{ANY_TAG, Event, Note, WorldRank};
use ranktrace_ring::slot::{Completion, Operation};

use super::{Collector, ThreadDecoder};
use crate::requests::{Expected, Op, Pending, RequestEnd};

impl ThreadDecoder {
    /// Begins such an operation in the open call.
    pub(super) fn expect(&mut self, collector: &mut Collector, op: Op) {
        let Collector { requests, log, .. } = collector;
        // A blocking read is written once its size is known.
        let is_deferred =
            op.operation == Operation::Read && self.open.is_some_and(|open| open.call.spec().has(Argument::Status));
        requests.add(op, None, &mut self.own, |event| {
            if !is_deferred {
                log.event(self.thread, self.now, event);
            }
        });
        self.expected = Some(Expected { site: op.site, bytes: op.bytes });
    }

    /// The open call, a blocking read or the end of a split one, has a status that says `bytes`.
    pub(super) fn finish_read(&mut self, collector: &mut Collector, bytes: u64) {
        let object = self.own.object;
        if let Some(asked) = self.expected.take() {
            // ROMIO leaves the status of an empty read as it was.
            self.emit(collector, Event::Get { object, target: WorldRank::NONE, bytes: bytes.min(asked.bytes) });
        } else if let Some(asked) = collector.requests.split_reads.remove(&object) {
            self.take_back_unread(collector, asked, bytes);
        }
    }

    /// How a request has truly ended.
    pub(super) fn settle(&self, collector: &mut Collector, pending: &Pending, ending: RequestEnd) -> RequestEnd {
        // A request that is only a receive has no id of its own.
        let expected = (pending.others != 0).then(|| collector.requests.expected.remove(&pending.request));
        let Some(expected) = expected.flatten() else { return ending };
        match (pending.posted, ending.completion) {
            (Some(posted), Completion::Done) if posted.from == WorldRank::ANY || posted.tag == ANY_TAG => {
                // It has taken a message, but nothing says which.
                return RequestEnd { completion: Completion::Failed, ..ending };
            }
            (Some(_), _) => return RequestEnd { bytes: expected.bytes, ..ending },
            (None, Completion::Freed) => {}
            (None, Completion::Failed) => self.take_back_unread(collector, expected, 0),
            (None, Completion::Done | Completion::Cancelled) => {
                self.take_back_unread(collector, expected, ending.bytes)
            }
        }
        ending
    }

    fn take_back_unread(&self, collector: &mut Collector, asked: Expected, read: u64) {
        if read < asked.bytes {
            self.note(collector, Note::Unread { site: asked.site, bytes: asked.bytes - read });
        }
    }
}
