//! Follows one thread's calls on files. All are counted, and those that last long enough are shown in the timeline.
//!
//! Such a call is part of its thread's computation, or of an MPI call. So it divides no section, and it is no sign of
//! progress.

use ranktrace_model::files::{FileId, FileOperation, FileTotal, SHOWN_NS};
use ranktrace_model::{CallTotal, Event, Function, Outcome, Paradigm, Site, SiteId};
use ranktrace_ring::ring::Consumer;
use ranktrace_ring::slot::Slot;
use serde::{Deserialize, Serialize};

use super::{Collector, ThreadDecoder};
use crate::observer::CallObserver;

/// An open call on a file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Access {
    pub site: SiteId,
    pub since: i64,
    call: Function,
    /// As in [`Slot::Access`].
    subject: u64,
    is_shown: bool,
    /// The path that it is opening, once the flusher has read that.
    pub path: Option<Vec<u8>>,
}

impl Access {
    /// The address of the path, if the call opens one.
    pub fn path_address(&self) -> Option<u64> {
        (FileOperation::of(self.call) == FileOperation::Open).then_some(self.subject)
    }

    pub fn file(&self) -> FileId {
        if self.path_address().is_some() { FileId::NONE } else { files(self.subject)[0] }
    }
}

/// The file that a call's operation is on, and the one that it copies from.
#[inline(always)]
fn files(subject: u64) -> [FileId; 2] {
    [subject, subject >> 16].map(|bits| FileId(bits as u16))
}

impl Collector {
    /// Counts a call, under the site `at`. `word` is the handle of its `Leave`. Returns its file and its bytes.
    #[inline(always)]
    fn count_access(&mut self, (call, at): (Function, SiteId), subject: u64, word: u64, ns: u64) -> (FileId, u64) {
        let (operation, totals) = (FileOperation::of(call), &mut self.log.totals.files);
        let ([file, source], bytes) = match operation {
            FileOperation::Open => ([FileId(word as u16), FileId::NONE], 0),
            _ => (files(subject), word),
        };
        if file != FileId::NONE {
            totals.add((file, operation, Some(at)), &FileTotal::of_call(operation, bytes, ns));
        }
        if source != FileId::NONE {
            // The time of a copy counts once.
            let read = FileTotal::of_call(FileOperation::Read, bytes, if file == FileId::NONE { ns } else { 0 });
            totals.add((source, FileOperation::Read, Some(at)), &read);
        }
        (if file == FileId::NONE { source } else { file }, bytes)
    }

    fn shortest_shown_access_ns(&self) -> Option<u64> {
        self.log.shortest_shown_ns().map(|ns| ns.max(SHOWN_NS))
    }
}

impl ThreadDecoder {
    /// Takes at most `most` brief calls that end by `bound`, as long as the observer need not be told of each. Returns
    /// how many. The result is the same as slot by slot.
    #[inline(never)]
    pub(crate) fn take_brief_accesses(
        &mut self,
        slots: &mut Consumer,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
        bound: u64,
        most: usize,
    ) -> usize {
        if self.open.is_some() || self.access.is_some() || self.team.is_waiting() || self.team.region().is_some() {
            return 0;
        }
        let (quiet_until, shown_ns) =
            (observer.next_record(), collector.shortest_shown_access_ns().unwrap_or(u64::MAX));
        for taken in 0..most {
            let [first, last] = [0, 1].map(|ahead| slots.peek(ahead).and_then(Slot::from_words));
            let (
                Some(Slot::Access { site, ticks: start, subject }),
                Some(Slot::Leave { exit: Outcome::Returned | Outcome::Failed, ticks: end, handle }),
            ) = (first, last)
            else {
                return taken;
            };
            let since = self.now.max(collector.scale.ns(start));
            let until = since.max(collector.scale.ns(end));
            let ns = until.abs_diff(since);
            let is_quiet = end <= bound && ns < shown_ns && collector.scale.monotonic(until) < quiet_until;
            let Some(Site { id, call, .. }) = self.own_site(site, collector).filter(|_| is_quiet) else { return taken };
            collector.log.totals.count_calls(id, CallTotal { count: 1, ns, sent: 0, received: 0 });
            collector.count_access((call, id), subject, handle, ns);
            observer.spent(id, ns);
            self.now = until;
            slots.advance(2);
        }
        most
    }

    /// Whether the call that the consumer's next slot begins at `ticks` is too brief for the timeline.
    pub(crate) fn is_brief_access(ticks: u64, slots: &Consumer, collector: &Collector) -> bool {
        // The name of a file that is being opened comes before the call's end.
        let end = (1..).map_while(|ahead| slots.peek(ahead)).find_map(|words| Slot::from_words(words)?.ticks());
        let is_below = |ns| end.is_some_and(|end| collector.scale.duration_ns(end.saturating_sub(ticks)) < ns);
        collector.shortest_shown_access_ns().is_none_or(is_below)
    }

    pub(super) fn begin_access(
        &mut self,
        collector: &mut Collector,
        observer: &mut dyn CallObserver,
        alias: u32,
        subject: u64,
        is_brief: bool,
    ) {
        self.unwind(collector, observer, Paradigm::Io);
        let Some(Site { id: site, call, .. }) = self.own_site(alias, collector) else {
            return self.lose(collector, observer, 1);
        };
        // The timeline has a worker as idle all through a region that is too brief for it.
        let fits = collector.log.innermost(self.thread).is_none_or(|outer| !outer.function.hides(Paradigm::Io));
        let is_shown = !is_brief && fits && !self.team.is_waiting() && call.paradigm() == Paradigm::Io;
        if is_shown {
            collector.log.show(self.thread, self.now, &Event::Enter { call, site });
        }
        self.access = Some(Access { site, since: self.now, call, subject, is_shown, path: None });
    }

    /// Ends the thread's call on a file, and returns whether it had one. `word` is the handle of its `Leave`.
    pub(super) fn end_access(&mut self, collector: &mut Collector, outcome: Outcome, word: u64) -> bool {
        let Some(Access { site, since, call, subject, is_shown, .. }) = self.access.take() else { return false };
        let ns = self.now.saturating_sub(since).max(0) as u64;
        let has_returned = matches!(outcome, Outcome::Returned | Outcome::Failed);
        let word = if has_returned || FileOperation::of(call) != FileOperation::Open { word } else { u64::MAX };
        let at = self.open.filter(|outer| outer.call.is_mpi()).map_or(site, |outer| outer.site);
        collector.log.totals.count_calls(site, CallTotal { count: 1, ns, sent: 0, received: 0 });
        let (file, bytes) = collector.count_access((call, at), subject, word, ns);
        if is_shown {
            if file != FileId::NONE {
                collector.log.show(self.thread, self.now, &Event::Accessed { file, bytes });
            }
            collector.log.show(self.thread, self.now, &Event::Leave { call, outcome, request: None, counts: None });
        }
        true
    }
}
