//! The hooks that a thread is in, from the outermost to the innermost.
//!
//! Only its own thread uses a stack, but a signal handler may do so between any two stores. So a level is added and
//! removed only while the activity is [`Activity::Tracer`], which keeps the handler's hooks out.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use ranktrace_model::Function;
use ranktrace_model::function::Paradigm;

/// Calls that nest deeper than this are not recorded, and their time stays with the call around them.
pub const MAX_DEPTH: usize = 32;

/// What a hook is doing.
#[derive(Clone, Copy, Default)]
pub enum Activity {
    /// It runs our own code, and uses the thread's state.
    #[default]
    Tracer,
    /// It waits for the real function. The call of a poll, for one, has no `Enter` slot in the ring yet.
    Call { function: Function, has_enter_slot: bool },
}

#[derive(Default)]
pub struct CallStack {
    /// The stack pointer of the innermost hook, or 0 outside all hooks.
    innermost: Cell<usize>,
    /// The activity of the innermost hook. Outside all hooks it is `Tracer`, which saves the next hook a store.
    activity: Cell<Activity>,
    /// The same two values for the hooks around the innermost. The first `outer_count` are in use.
    outer: [Cell<(usize, Activity)>; MAX_DEPTH - 1],
    outer_count: Cell<usize>,
}

impl CallStack {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.innermost.get() == 0
    }

    #[inline(always)]
    pub fn innermost(&self) -> usize {
        self.innermost.get()
    }

    /// The function that the innermost hook waits for.
    pub fn function(&self) -> Option<Function> {
        if let Activity::Call { function, .. } = self.activity.get() { Some(function) } else { None }
    }

    /// The stack pointers of all hooks, outermost first.
    pub fn levels(&self) -> impl Iterator<Item = usize> {
        let outer = self.outer.iter().take(self.outer_count.get()).map(|level| level.get().0);
        outer.chain((!self.is_empty()).then(|| self.innermost()))
    }

    /// Whether a call of this paradigm would be recorded here.
    #[inline(always)]
    pub fn admits(&self, paradigm: Paradigm) -> bool {
        self.is_empty() || self.admits_nested(paradigm)
    }

    #[cold]
    #[inline(never)]
    fn admits_nested(&self, paradigm: Paradigm) -> bool {
        matches!(self.activity.get(), Activity::Call { function, .. } if !function.hides(paradigm))
            && self.outer_count.get() < self.outer.len()
    }

    /// Returns the former activity.
    #[inline(always)]
    pub fn set_activity(&self, activity: Activity) -> Activity {
        // The fences keep our use of the thread's state on the `Tracer` side of the store, as a handler sees it.
        compiler_fence(Ordering::SeqCst);
        let former = self.activity.replace(activity);
        compiler_fence(Ordering::SeqCst);
        former
    }

    /// Adds a hook that the stack [admits](Self::admits). Its activity is `Tracer`.
    #[inline(always)]
    pub fn push(&self, stack_pointer: usize) {
        if !self.is_empty() {
            self.save_innermost();
        }
        self.innermost.set(stack_pointer);
        compiler_fence(Ordering::SeqCst);
    }

    #[cold]
    fn save_innermost(&self) {
        let level = (self.innermost(), self.set_activity(Activity::Tracer));
        self.outer.get(self.outer_count.get()).inspect(|place| place.set(level));
        self.outer_count.set(self.outer_count.get() + 1);
    }

    /// Removes the innermost hook, whose activity must be `Tracer`. If it is known to be the outermost, that saves a
    /// test.
    #[inline(always)]
    pub fn pop(&self, is_outermost: bool) {
        compiler_fence(Ordering::SeqCst);
        if is_outermost || self.outer_count.get() == 0 { self.innermost.set(0) } else { self.restore_outer() }
    }

    #[cold]
    fn restore_outer(&self) {
        self.outer_count.set(self.outer_count.get() - 1);
        let (stack_pointer, activity) = self.outer.get(self.outer_count.get()).map(Cell::get).unwrap_or_default();
        self.innermost.set(stack_pointer);
        self.set_activity(activity);
    }
}
