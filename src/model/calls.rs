//! Pairs the entries of one thread's calls with their returns.

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::function::{Function, Role};
use crate::ids::SiteId;

/// A call that has been entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCall {
    pub function: Function,
    pub site: SiteId,
    pub start: i64,
    /// How many calls lie around it.
    pub depth: u8,
    /// True for the one call that ends its thread's computation: the outermost that is neither a [scope](Role::Scope)
    /// nor file I/O. Of an `MPI_File_write` in a parallel region and the `write` inside it, that is the former.
    pub is_principal: bool,
}

/// The calls that one thread is in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallStack {
    innermost: Option<OpenCall>,
    /// Outermost first.
    outer: Vec<OpenCall>,
}

impl CallStack {
    pub const MAX_DEPTH: usize = 64;

    #[inline]
    pub fn innermost(&self) -> Option<OpenCall> {
        self.innermost
    }

    /// Outermost first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &OpenCall> {
        self.outer.iter().chain(&self.innermost)
    }

    /// The innermost call, if no call of this function is recorded inside it. An entry then shows that the thread has
    /// left it unseen, and the caller owes its `Leave` first.
    #[inline]
    pub fn in_the_way(&self, function: Function) -> Option<OpenCall> {
        self.innermost
            .filter(|open| open.function.hides(function.paradigm()) || self.outer.len() + 1 >= Self::MAX_DEPTH)
    }

    /// Returns the call that the event belongs to: the one that it enters or leaves, or else the innermost.
    #[inline(always)]
    pub fn take(&mut self, ns: i64, event: &Event) -> Option<OpenCall> {
        match *event {
            Event::Enter { call: function, site } => {
                let is_free = self.innermost.is_none() || self.push();
                let is_principal = is_free && function.role() != Role::Scope && !function.is_io();
                let call = Some(OpenCall { function, site, start: ns, depth: self.outer.len() as u8, is_principal });
                self.innermost = call;
                call
            }
            Event::Leave { .. } if self.outer.is_empty() => self.innermost.take(),
            Event::Leave { .. } => std::mem::replace(&mut self.innermost, self.outer.pop()),
            _ => self.innermost,
        }
    }

    /// Makes room for an inner call, and returns whether no call around it is principal.
    #[cold]
    fn push(&mut self) -> bool {
        self.outer.extend(self.innermost);
        !self.outer.iter().any(|call| call.is_principal)
    }
}

/// Something that is kept for each open call of one thread. A value stays for the next call at its depth.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PerCall<T> {
    outermost: T,
    inner: Vec<T>,
}

impl<T: Default> PerCall<T> {
    #[inline(always)]
    pub fn of(&mut self, call: &OpenCall) -> &mut T {
        let Some(at) = usize::from(call.depth).checked_sub(1) else { return &mut self.outermost };
        self.inner.resize_with(self.inner.len().max(at + 1), T::default);
        &mut self.inner[at]
    }
}
