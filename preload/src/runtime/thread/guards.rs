//! The two guards of a hook: [`InTracer`] while it runs our code, and [`InCall`] while the real function runs.
//!
//! A hook that finds its thread in the tracer records nothing. One that finds it in a call records its own call inside
//! that one, unless the outer function [hides](Function::hides) it. Neither guard has a destructor, since none would
//! run in a cancelled thread. The runtime itself closes the calls of hooks that never return.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use ranktrace_model::function::Paradigm;
use ranktrace_model::{Function, Outcome};
use ranktrace_ring::slot::Slot;

use super::call_stack::Activity;
use super::{Thread, ThreadState, with_current};
use crate::arch::{self, OnUnwind, ThreadWord};
use crate::runtime::paths::Anchor;
use crate::runtime::wiring::Local;
use crate::runtime::{clock, hash, recorder};

/// The calls that have returned on another thread than they began on, as user-level threads can, until their first
/// thread has closed them. A call whose entry is overwritten before that stays open.
static MIGRATED: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

impl<L: Local + ?Sized> Thread<L> {
    /// Whether the thread is outside all hooks.
    #[inline(always)]
    pub fn is_outside_hooks(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether the code that asks runs in this thread. A user-level thread may move to another one during a call.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        ThreadWord::THREAD.get() == self.address()
    }

    /// The function of the innermost call that is under way.
    pub fn open_call(&self) -> Option<Function> {
        self.calls.function()
    }

    /// Whether a call of this paradigm would be recorded now.
    #[inline(always)]
    pub fn admits(&self, paradigm: Paradigm) -> bool {
        self.calls.admits(paradigm)
    }

    /// Claims the thread's state for a hook. `None` if the hook's call is hidden, or the recording is over.
    ///
    /// # Safety
    /// `anchor` is that of the calling hook, which holds no other guard and keeps this one to itself.
    #[inline(always)]
    pub unsafe fn enter(&self, paradigm: Paradigm, anchor: Anchor) -> Option<InTracer<'_, L>> {
        if !self.is_outside_hooks() {
            // SAFETY: the hooks that are still running lie above the calling one.
            unsafe { self.unwind_to(anchor.stack_pointer) };
        }
        let is_wanted = if paradigm == Paradigm::Io { recorder::is_collecting() } else { recorder::is_recording() };
        if !self.admits(paradigm) || !is_wanted {
            return None;
        }
        let is_outermost = self.is_outside_hooks();
        self.calls.push(anchor.stack_pointer);
        Some(InTracer { thread: self, stack_pointer: anchor.stack_pointer, is_outermost })
    }

    /// Closes the calls that the thread has left without their hooks returning here, and all calls inside those.
    ///
    /// # Safety
    /// No hook at or below `stack_pointer` in the thread's own stack ever goes on.
    #[cold]
    #[inline(never)]
    pub unsafe fn unwind_to(&self, stack_pointer: usize) {
        let is_left = |hook| {
            let (entry, key) = self.migration_entry(hook);
            // Addresses on a fiber or a signal stack say nothing about which frame is the older.
            (hook <= stack_pointer && self.stack.contains(&hook) && self.stack.contains(&stack_pointer))
                // Acquire: pairs with the Release in `make_innermost`, so the real function is done with our memory.
                || (entry.load(Ordering::Acquire) == key && entry.swap(0, Ordering::Relaxed) == key)
        };
        if let Some(kept) = self.calls.levels().position(is_left) {
            // SAFETY: the hook at level `kept` is gone, and so are those that it led to.
            unsafe { self.close_all_but(kept) };
        }
    }

    /// Closes the innermost calls as unwound, until only `kept` are open.
    ///
    /// # Safety
    /// The hooks of those calls never use an [`InTracer`] that they hold now.
    unsafe fn close_all_but(&self, kept: usize) {
        for _ in kept..self.calls.levels().count() {
            // A hook that was interrupted in the tracer may have written its `Enter` slot. The collector passes over a
            // `Leave` too many, whereas one too few would leave a call open for good.
            let is_open =
                !matches!(self.calls.set_activity(Activity::Tracer), Activity::Call { has_enter_slot: false, .. });
            InTracer { thread: self, stack_pointer: self.calls.innermost(), is_outermost: false }.finish(|state| {
                state.probes.on_unwind();
                state.ring.leave_poll();
                state.ring.set_symptom(None);
                if is_open {
                    state.ring.end_polls();
                    state.ring.leave(Outcome::Unwound, clock::ticks(), 0);
                }
            });
        }
    }

    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The entry of [`MIGRATED`] for this thread's hook at `stack_pointer`, and the value that marks that hook.
    fn migration_entry(&self, stack_pointer: usize) -> (&'static AtomicUsize, usize) {
        let key = self.address().rotate_left(32) ^ stack_pointer;
        (&MIGRATED[hash::bucket(key as u64, MIGRATED.len())], key)
    }
}

/// The sole right to the thread's state.
pub struct InTracer<'hook, L: ?Sized> {
    thread: &'hook Thread<L>,
    stack_pointer: usize,
    /// True if no hook is around this one. Where the compiler knows that, leaving the hook takes one store.
    is_outermost: bool,
}

impl<'hook, L: Local + ?Sized> InTracer<'hook, L> {
    /// Does some of the hook's work, keeping `errno`. `None` after a panic, which ends the recording.
    #[inline(always)]
    pub fn with<T>(&mut self, work: impl FnOnce(&mut ThreadState<L>) -> T) -> Option<T> {
        let errno = self.thread.errno;
        let saved = errno.get();
        let result = self.without_errno(work);
        errno.set(saved);
        result
    }

    /// As [`InTracer::with`], for work that calls nothing and so cannot change `errno`.
    #[inline(always)]
    pub fn without_errno<T>(&mut self, work: impl FnOnce(&mut ThreadState<L>) -> T) -> Option<T> {
        let state = self.state();
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || work(state),
        ));
        result.ok()
    }

    /// As [`InTracer::without_errno`], for work that cannot panic either.
    #[inline(always)]
    pub fn state(&mut self) -> &mut ThreadState<L> {
        // SAFETY: no other hook gets a guard while the activity is `Tracer`, and this guard is borrowed mutably.
        unsafe { &mut *self.thread.state.get() }
    }

    /// Does the last of the hook's work, and leaves the hook.
    #[inline(always)]
    pub fn finish(mut self, work: impl FnOnce(&mut ThreadState<L>)) {
        self.with(work);
        self.release();
    }

    #[inline(always)]
    pub fn release(self) {
        self.thread.calls.pop(self.is_outermost);
    }

    /// Gives up the state while the real `function` runs. `has_enter_slot` says whether the call is in the ring
    /// already.
    #[inline(always)]
    pub fn begin_call(self, function: Function, has_enter_slot: bool) -> InCall<'hook, L> {
        self.thread.calls.set_activity(Activity::Call { function, has_enter_slot });
        InCall { tracer: self, has_enter_slot }
    }
}

/// A call that is under way. Forward it with [`CloseCall`] if the real function can unwind.
pub struct InCall<'hook, L: ?Sized> {
    tracer: InTracer<'hook, L>,
    has_enter_slot: bool,
}

impl<'hook, L: Local + ?Sized> InCall<'hook, L> {
    /// Claims the state again once the real function has returned, and does the last of the hook's work. Does nothing
    /// if the call has returned in another thread or process than it began in.
    #[inline(always)]
    pub fn finish(self, work: impl FnOnce(&mut ThreadState<L>)) {
        if !self.is_innermost() && !Self::make_innermost(self.tracer.thread, self.tracer.stack_pointer) {
            return;
        }
        self.tracer.thread.calls.set_activity(Activity::Tracer);
        self.tracer.finish(
            #[inline(always)]
            |state| {
                // A run of failed polls that began inside the call must end before the call does.
                if self.has_enter_slot && state.ring.is_polling() {
                    state.ring.end_polls();
                }
                work(state)
            },
        );
    }

    /// As [`InCall::finish`], for the usual case only. `work` calls nothing, and returns false if it has done nothing.
    /// If the case is not the usual one, the call is given back to be finished.
    #[inline(always)]
    pub fn try_finish(mut self, work: impl FnOnce(&mut ThreadState<L>) -> bool) -> Result<(), Self> {
        if !self.is_innermost() {
            return Err(self);
        }
        self.tracer.thread.calls.set_activity(Activity::Tracer);
        if self.tracer.without_errno(work) != Some(true) {
            return Err(self);
        }
        self.tracer.release();
        Ok(())
    }

    /// As [`InCall::finish`], where the work is to write the `Leave` slot and then to do `more`, which calls nothing
    /// and cannot panic.
    #[inline(always)]
    pub fn leave(mut self, exit: Outcome, handle: u64, more: impl Fn(&mut ThreadState<L>) + Copy) {
        if self.is_innermost() && clock::counts_cycles() {
            self.tracer.thread.calls.set_activity(Activity::Tracer);
            let state = self.tracer.state();
            if state.ring.try_push(Slot::Leave { exit, ticks: arch::cycles(), handle }) {
                more(state);
                return self.tracer.release();
            }
        }
        self.leave_slowly(exit, handle, more);
    }

    #[cold]
    #[inline(never)]
    fn leave_slowly(self, exit: Outcome, handle: u64, more: impl Fn(&mut ThreadState<L>)) {
        self.finish(|state| {
            state.ring.leave(exit, clock::ticks(), handle);
            more(state);
        });
    }

    #[inline(always)]
    fn is_innermost(&self) -> bool {
        let InTracer { thread, stack_pointer, .. } = self.tracer;
        thread.is_current() && thread.calls.innermost() == stack_pointer
    }

    /// Returns whether the hook at `stack_pointer` could be made this thread's innermost.
    #[cold]
    #[inline(never)]
    fn make_innermost(thread: &Thread<L>, stack_pointer: usize) -> bool {
        if !thread.is_current() {
            let (entry, key) = thread.migration_entry(stack_pointer);
            // Release: pairs with the Acquire in `unwind_to`.
            entry.store(key, Ordering::Release);
            return false;
        }
        match thread.calls.levels().position(|hook| hook == stack_pointer) {
            // SAFETY: the real function has returned, so the hooks that it led to were left by a jump that we missed.
            Some(level) => unsafe { thread.close_all_but(level + 1) },
            // A hook on a signal stack that lies inside the thread's own has taken this call for abandoned.
            None if thread.is_outside_hooks() => thread.calls.push(stack_pointer),
            None => return false,
        }
        true
    }
}

/// Closes the thread's innermost call when the unwinder passes the frame that forwarded it.
pub struct CloseCall;

impl OnUnwind for CloseCall {
    unsafe fn on_unwind() {
        // SAFETY: the unwinder has closed the calls inside this one on its way, so the innermost hook is the one it
        // leaves.
        with_current(|thread| unsafe { thread.close_all_but(thread.calls.levels().count().saturating_sub(1)) });
    }
}
