//! Makes a whole stack of a sample, though its copy of the stack may end too soon and its code may lack rules.
//!
//! The frames that the rules give within the copy are exact. Where those end, the rest is inferred, in the first of
//! these ways that reaches the thread's first frame:
//!
//! 1. The rules go on in the thread's live stack, whose outer frames have often not changed since the sample. Each
//!    return address must fit the function below it. Where rules fail, the next word that does fit is tried.
//! 2. An earlier whole stack had the same function with the same stack pointer.

use rustc_hash::FxHashMap;

use crate::cursor::{Cursor, Step};
use crate::links::{Fit, Links};
use crate::memory::{AddressSpace, StackWords};
use crate::rules::Rules;
use crate::unwinder::Unwinder;
use crate::{MAX_FRAMES, arch};

/// How many words of the stack one sample may search for return addresses, and how many of those it may follow.
const MAX_SEARCHED: u32 = 16 << 10;
const MAX_GUESSES: u32 = 32;
const MAX_REMEMBERED: usize = 1 << 14;

pub struct Sample<'a> {
    pub registers: Cursor,
    /// The thread's stack at that moment, from its stack pointer up.
    pub copy: &'a [u8],
    pub live: LiveStack,
}

/// What the thread's stack in memory is still worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LiveStack {
    /// The thread has not run since, so it is as good as a copy.
    Still,
    /// The frames beyond the copy have often not changed.
    Likely,
    /// The thread has left the frames that it was in, and there is no copy of them.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// All frames up to the thread's first are exact.
    Whole,
    /// The frames reach the thread's first, but some of the outer ones are inferred.
    Inferred,
    /// The frames are exact, but their callers are not known.
    Partial,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first. There is at least one.
    pub frames: Vec<Cursor>,
    pub reach: Reach,
}

/// Serves all threads of a process. The caller owes a new one once code has been unloaded.
#[derive(Default)]
pub struct Completer {
    pub unwinder: Unwinder,
    links: Links,
    /// The caller of each frame of earlier stacks, by the frame's function and stack pointer. A first frame has none.
    callers: FxHashMap<(u64, u64), Option<Cursor>>,
}

/// The work on one sample.
struct Attempt<'a> {
    completer: &'a mut Completer,
    space: &'a mut dyn AddressSpace,
    words: StackWords<'a>,
    frames: Vec<Cursor>,
    searched: u32,
    guesses: u32,
}

impl Completer {
    pub fn stack(&mut self, space: &mut dyn AddressSpace, sample: &Sample) -> Stack {
        let mut words = StackWords::new(sample.registers.stack_pointer, sample.copy);
        words.may_read_live = sample.live == LiveStack::Still;
        let mut attempt =
            Attempt { completer: self, space, words, frames: vec![sample.registers], searched: 0, guesses: 0 };
        let reach = attempt.complete(sample.live);
        let frames = attempt.frames;
        if reach != Reach::Partial {
            self.remember(space, &frames);
        }
        Stack { frames, reach }
    }

    /// Whether a frame's call names its function. A call through a pointer does not.
    pub fn calls_by_name(&mut self, space: &mut dyn AddressSpace, frame: &Cursor) -> bool {
        !frame.is_interrupted && self.links.is_direct(space, frame.address)
    }

    fn key(&mut self, space: &mut dyn AddressSpace, frame: &Cursor) -> Option<(u64, u64)> {
        Some((self.unwinder.function(space, frame.instruction())?.start, frame.stack_pointer))
    }

    fn remember(&mut self, space: &mut dyn AddressSpace, frames: &[Cursor]) {
        if self.callers.len() >= MAX_REMEMBERED {
            self.callers.clear();
        }
        for (at, frame) in frames.iter().enumerate() {
            let key = self.key(space, frame);
            self.callers.extend(key.map(|key| (key, frames.get(at + 1).copied())));
        }
    }
}

impl Attempt<'_> {
    fn complete(&mut self, live: LiveStack) -> Reach {
        if self.follow_rules(None) {
            return Reach::Whole;
        }
        // If the rules failed on words that were at hand, they may have made up the last return address.
        let is_cut = self.words.went_beyond && !self.words.may_read_live;
        while !is_cut && self.frames.len() > 1 && self.last_fit() == Fit::None {
            self.frames.pop();
        }
        let exact = self.frames.len();
        self.words.may_read_live = true;
        for infer in [Self::go_on, Self::recall].into_iter().skip(usize::from(live == LiveStack::Stale)) {
            if exact < MAX_FRAMES && infer(self) {
                return Reach::Inferred;
            }
            self.frames.truncate(exact);
        }
        Reach::Partial
    }

    /// How well the outermost frame so far fits the one that it has called.
    fn last_fit(&mut self) -> Fit {
        let [.., callee, caller] = self.frames[..] else { return Fit::Good };
        let Completer { unwinder, links, .. } = self.completer;
        let callee = unwinder.function(self.space, callee.instruction());
        if caller.is_interrupted { Fit::Good } else { links.fit(unwinder, self.space, caller.address, callee.as_ref()) }
    }

    /// Adds the callers that the rules give, as long as they fit at least as well as `least`. Returns whether that has
    /// reached the thread's first frame.
    fn follow_rules(&mut self, least: Option<Fit>) -> bool {
        while let Some(&frame) = self.frames.last().filter(|_| self.frames.len() < MAX_FRAMES) {
            self.words.went_beyond = false;
            match self.completer.unwinder.step(self.space, frame, |space, address| self.words.get(space, address)) {
                Step::Caller(caller) => self.frames.push(caller),
                step => return step == Step::First,
            }
            if least.is_some_and(|least| self.last_fit() < least) {
                self.frames.pop();
                break;
            }
        }
        false
    }

    /// Goes on by the rules, and where the code has none that work, by searching the stack.
    fn go_on(&mut self) -> bool {
        if self.follow_rules(Some(Fit::Weak)) {
            return true;
        }
        let Some(&frame) = self.frames.last() else { return false };
        // Rules that have found no fitting return address in the live stack have shown that it has changed. Searching
        // on would find the callers of some other function.
        let has_changed = self.words.went_beyond;
        let needs_search = frame.frame_pointer.is_none() || self.frames.len() == 1;
        let has_rules = self.completer.unwinder.rules(self.space, frame.instruction()).is_some();
        (!has_rules || (needs_search && !has_changed)) && self.search(frame)
    }

    fn search(&mut self, frame: Cursor) -> bool {
        let known = self.frames.len();
        for slot in (frame.stack_pointer / 8 * 8..u64::MAX - 8).step_by(8) {
            self.searched += 1;
            let may_go_on = self.searched <= MAX_SEARCHED && self.guesses < MAX_GUESSES;
            let Some(address) = may_go_on.then(|| self.words.get(self.space, slot)).flatten() else { break };
            let address = arch::without_signature(address);
            if self.space.search_table(address).is_none() {
                continue;
            }
            let Some(caller) = self.caller_at(frame, slot, address) else { continue };
            self.frames.push(caller);
            if self.last_fit() == Fit::Good {
                self.guesses += 1;
                if self.go_on() {
                    return true;
                }
            }
            self.frames.truncate(known);
        }
        false
    }

    /// The frame's caller, supposing that this slot has the frame's return address.
    ///
    /// If the rules lack only the frame pointer, the slot tells it. They can then refute the guess, and give the
    /// caller's frame pointer, so that the frames further out need no search.
    fn caller_at(&mut self, frame: Cursor, slot: u64, address: u64) -> Option<Cursor> {
        let unwinder = &mut self.completer.unwinder;
        let uses_frame_pointer = unwinder.rules(self.space, frame.instruction()).is_some_and(Rules::use_frame_pointer);
        if frame.frame_pointer.is_some() || !uses_frame_pointer {
            return arch::caller_beside(slot, address, |at| self.words.get(self.space, at));
        }
        // A function keeps its caller's frame pointer right below its return address, and its own points there.
        let frame = Cursor { frame_pointer: Some(slot.wrapping_sub(8)), ..frame };
        match unwinder.step(self.space, frame, |space, address| self.words.get(space, address)) {
            Step::Caller(caller) if caller.address == address => Some(caller),
            _ => None,
        }
    }

    /// Adds the callers that the outermost frame had in an earlier stack.
    fn recall(&mut self) -> bool {
        while let Some(&frame) = self.frames.last().filter(|_| self.frames.len() < MAX_FRAMES) {
            match self.completer.key(self.space, &frame).and_then(|key| self.completer.callers.get(&key)) {
                Some(&Some(caller)) => self.frames.push(caller),
                found => return found.is_some(),
            }
        }
        false
    }
}
