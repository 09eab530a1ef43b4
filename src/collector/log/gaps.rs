//! Ends, pauses and skips the timeline, and takes it up again.

use std::collections::BTreeMap;

use ranktrace_model::marks::Act;
use ranktrace_model::{
    Counts, Event, Gap, Note, Object, ObjectId, OpenCall, PostingId, SiteId, Skip, Standing, Unseen,
};
use serde::{Deserialize, Serialize};

use super::Log;
use crate::filter::{CallKey, Filter};

/// A part of the timeline that is being skipped.
#[derive(Serialize, Deserialize)]
pub(super) struct Skipping {
    why: Skip,
    /// The counts at its start.
    counts: Option<Counts>,
    /// The threads and objects that have come since and are still there, and with `None` the earlier ones that have
    /// gone. Those that come and go meanwhile take no room.
    threads: BTreeMap<u32, Option<u32>>,
    objects: BTreeMap<ObjectId, Option<Object>>,
}

fn go<K: Ord, V>(changes: &mut BTreeMap<K, Option<V>>, key: K) {
    if changes.remove(&key).is_none() {
        changes.insert(key, None);
    }
}

impl Skipping {
    /// Keeps a note for later if it can. Returns whether it must be written now.
    pub fn passes(&mut self, thread: u32, note: &Note) -> bool {
        match *note {
            Note::ThreadStart { tid } => drop(self.threads.insert(thread, Some(tid))),
            Note::ThreadEnd => go(&mut self.threads, thread),
            Note::Object(ref object) => drop(self.objects.insert(object.id, Some(object.clone()))),
            _ => return !note.is_of_timeline(),
        }
        false
    }

    pub fn free(&mut self, object: ObjectId) {
        go(&mut self.objects, object);
    }
}

impl Log {
    /// True once the timeline has ended, at its size limit or because none was asked of this rank.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn is_skipping(&self) -> bool {
        self.skipping.is_some()
    }

    /// Whether no event is written, for now or for good.
    #[inline(always)]
    pub fn is_hidden(&self) -> bool {
        self.has_ended || self.skipping.is_some()
    }

    /// The events that would end the calls and regions that are open in the timeline.
    pub(crate) fn closing(&self) -> Vec<(u32, Event)> {
        let calls =
            self.calls.all().into_iter().rev().filter(|(thread, call)| !self.filter.hides((*thread, call.depth)));
        let regions = self.regions.for_all_open(Act::Suspend).into_iter().filter(|_| !self.filter.is_paused());
        (calls.map(|(thread, call)| (thread, Event::left_open(call.function))))
            .chain(regions.map(|(thread, mark)| (thread, Event::Mark(mark))))
            .filter(|_| !self.is_hidden())
            .collect()
    }

    /// Writes those events, and returns all open calls.
    fn close_states(&mut self, ns: i64) -> Vec<CallKey> {
        if !self.filter.is_paused() {
            self.regions.settle(ns);
        }
        self.closing().iter().for_each(|(thread, event)| self.encoder.event(*thread, ns, event));
        self.calls.all().into_iter().map(|(thread, call)| (thread, call.depth)).collect()
    }

    /// Ends the timeline, unless it has ended.
    pub fn end(&mut self, why: Gap) {
        if !self.has_ended {
            if self.skipping.take().is_none() {
                self.close_states(self.encoder.latest());
            }
            self.encoder.note(0, self.encoder.latest(), &Note::Gap(why));
            (self.has_ended, self.filter) = (true, Filter::default());
        }
    }

    /// Skips the timeline from now on. It must not be hidden.
    pub(crate) fn skip(&mut self, ns: i64, why: Skip, counts: Option<Counts>) {
        let ns = ns.max(self.encoder.latest());
        self.set_paused(0, ns, false);
        self.close_states(ns);
        self.encoder.note(0, ns, &Note::Gap(Gap::Skipped(why)));
        self.filter.forget_open();
        self.skipping = Some(Skipping { why, counts, threads: BTreeMap::new(), objects: BTreeMap::new() });
    }

    /// Tells readers if the reason has changed.
    pub(crate) fn go_on_skipping(&mut self, ns: i64, why: Skip) {
        if self.skipping.as_mut().is_some_and(|skipping| std::mem::replace(&mut skipping.why, why) != why) {
            self.encoder.note(0, ns, &Note::Gap(Gap::Skipped(why)));
        }
    }

    /// The last two arguments are as for [`Log::reopening`].
    pub(crate) fn stop_skipping(
        &mut self,
        ns: i64,
        counts: Option<&Counts>,
        pending: Vec<(SiteId, Event)>,
        last: PostingId,
    ) {
        let (Some(skipped), ns) = (self.skipping.take(), ns.max(self.encoder.latest())) else { return };
        for (thread, tid) in skipped.threads {
            self.encoder.note(thread, ns, &tid.map_or(Note::ThreadEnd, |tid| Note::ThreadStart { tid }));
        }
        for (id, object) in skipped.objects {
            match object {
                Some(object) => self.encoder.note(0, ns, &Note::Object(object)),
                None => self.encoder.event(0, ns, &Event::Freed { object: id }),
            }
        }
        self.encoder.note(0, ns, &Note::Resumed(Box::new(Unseen::between(skipped.counts.as_ref(), counts))));
        self.regions.settle(ns);
        for (thread, OpenCall { function: call, site, depth, .. }) in self.calls.all() {
            self.filter.passes((thread, depth), &Event::Enter { call, site });
        }
        self.write_news(0, ns);
        self.reopening(pending, last).iter().for_each(|(thread, event)| self.encoder.event(*thread, ns, event));
        // They take the place of those at the file's end, which the window overwrites.
        self.write_totals();
        self.pause_or_resume(0, ns);
    }

    /// As [`Standing::open`]. The `Post`s of the receives that are `pending` as requests come with their sites, and
    /// `last` is the last posting of all.
    pub(crate) fn reopening(&self, pending: Vec<(SiteId, Event)>, last: PostingId) -> Vec<(u32, Event)> {
        let is_shown = |(site, _): &(SiteId, Event)| !self.filter.excludes_site(*site);
        let mut events: Vec<_> =
            pending.into_iter().chain(self.calls.posts()).filter(is_shown).map(|(_, post)| (0, post)).collect();
        events.sort_by_key(|(_, post)| posting_of(post).map(|id| std::cmp::Reverse(last.0.wrapping_sub(id.0))));
        events.extend(
            self.regions.for_all_open(Act::Resume).into_iter().map(|(thread, mark)| (thread, Event::Mark(mark))),
        );
        let calls = self.calls.all().into_iter().filter(|(thread, call)| !self.filter.hides((*thread, call.depth)));
        events.extend(calls.map(|(thread, call)| (thread, Event::Enter { call: call.function, site: call.site })));
        events
    }

    /// `None` while events are written.
    pub(crate) fn standing_in_gap(&self) -> Option<Standing> {
        let (counts, pause) = match &self.skipping {
            Some(Skipping { why, counts, .. }) => (counts.clone(), Gap::Skipped(*why)),
            None if self.has_ended || self.filter.is_paused() => (None, Gap::Paused),
            None => return None,
        };
        Some(Standing { counts, pause: Some(pause), open: Vec::new() })
    }

    /// Pauses the timeline or lets it go on, as `MPI_Pcontrol` asks.
    pub(crate) fn control(&mut self, thread: u32, ns: i64, on: bool) {
        self.switch.set(ns, on, &mut self.totals);
        self.pause_or_resume(thread, ns);
    }

    /// Pauses the timeline because too much of it waits to be written. Totals go on.
    pub fn pause_for_stall(&mut self) {
        if !std::mem::replace(&mut self.is_stalled, true) && !self.is_hidden() {
            self.encoder.note(0, self.encoder.latest(), &Note::WritesStalled);
            self.pause_or_resume(0, self.encoder.latest());
        }
    }

    /// Does nothing unless the timeline was paused for a stall.
    pub fn resume_after_stall(&mut self, ns: i64) {
        if std::mem::take(&mut self.is_stalled) {
            self.pause_or_resume(0, ns);
        }
    }

    fn pause_or_resume(&mut self, thread: u32, ns: i64) {
        self.set_paused(thread, ns, self.switch.is_off() || self.is_stalled);
    }

    fn set_paused(&mut self, thread: u32, ns: i64, pauses: bool) {
        if self.is_hidden() || pauses == self.filter.is_paused() {
            return;
        }
        if pauses {
            let calls = self.close_states(ns.max(self.encoder.latest()));
            self.filter.pause(calls);
            self.encoder.note(thread, ns, &Note::Gap(Gap::Paused));
        } else {
            let (unseen, postings) = self.filter.resume();
            self.encoder.note(thread, ns, &Note::Resumed(Box::new(unseen)));
            postings.iter().for_each(|post| self.encoder.event(thread, ns, post));
            self.reopen_regions(ns.max(self.encoder.latest()));
        }
    }
}

/// The receive that an event posts or ends.
pub(super) fn posting_of(event: &Event) -> Option<PostingId> {
    match *event {
        Event::Post { posting, .. } | Event::Receive { posting, .. } | Event::Withdrawn { posting, .. } => {
            Some(posting)
        }
        _ => None,
    }
}
