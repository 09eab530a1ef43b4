//! The calls that each thread is in, and what each has done so far.

use ranktrace_model::{CallStack, CallTally, Event, OpenCall, PerCall, SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ThreadCalls {
    thread: u32,
    pub stack: CallStack,
    pub tallies: PerCall<CallTally>,
    /// The receives that they have posted and not ended, each with its call's site.
    pub posts: Vec<(SiteId, Event)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpenCalls {
    threads: Vec<ThreadCalls>,
    /// By thread: its index in `threads`.
    places: FxHashMap<u32, usize>,
    /// The index that was used last, so that a run of one thread's events needs no lookup.
    last_used: usize,
}

impl OpenCalls {
    #[inline(always)]
    pub fn of(&mut self, thread: u32) -> &mut ThreadCalls {
        if self.threads.get(self.last_used).is_none_or(|calls| calls.thread != thread) {
            self.look_up(thread);
        }
        &mut self.threads[self.last_used]
    }

    #[inline(never)]
    fn look_up(&mut self, thread: u32) {
        self.last_used = self.places.get(&thread).copied().filter(|&at| at < self.threads.len()).unwrap_or_else(|| {
            self.places.insert(thread, self.threads.len());
            self.threads.push(ThreadCalls { thread, ..ThreadCalls::default() });
            self.threads.len() - 1
        });
    }

    pub fn forget(&mut self, thread: u32) {
        if let Some(place) = self.places.remove(&thread).filter(|&place| place < self.threads.len()) {
            self.threads.swap_remove(place);
            self.places.extend(self.threads.get(place).map(|moved| (moved.thread, place)));
        }
    }

    /// In the order of their threads, and each thread's outermost first.
    pub fn all(&self) -> Vec<(u32, OpenCall)> {
        let mut all: Vec<_> =
            self.threads.iter().flat_map(|calls| calls.stack.iter().map(|&call| (calls.thread, call))).collect();
        all.sort_by_key(|&(thread, _)| thread);
        all
    }

    pub fn posts(&self) -> impl Iterator<Item = (SiteId, Event)> {
        self.threads.iter().flat_map(|calls| calls.posts.iter().copied())
    }
}
