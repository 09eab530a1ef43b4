//! Tells whether a word can be the return address of a given function, by the code before that address.
//!
//! A stack is full of return addresses that earlier calls have left behind. One of those rarely follows a call of just
//! the function in question.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::arch;
use crate::branch::{Call, Jump};
use crate::memory::{AddressSpace, read_vec};
use crate::unwinder::Unwinder;

const MAX_LINKS: usize = 1 << 15;
/// How much of a function is searched for its tail calls, and how many of those may lie between a call and its callee.
const MAX_CODE_BYTES: u64 = 64 << 10;
const MAX_TAIL_CALLS: u8 = 2;
/// How much code is searched for one return address, in all the functions that its call may lead to.
const MAX_SEARCHED_BYTES: u64 = 4 * MAX_CODE_BYTES;

/// How well a return address fits a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    None,
    /// The call leads to a function with an indirect jump, which may be a tail call of any function.
    Weak,
    /// The call is indirect, or leads to the function.
    Good,
}

/// Keeps its answers.
#[derive(Default)]
pub(crate) struct Links {
    /// By the return address and the function's start.
    fits: FxHashMap<(u64, u64), Fit>,
    direct: FxHashMap<u64, bool>,
}

impl Links {
    pub fn is_direct(&mut self, space: &mut dyn AddressSpace, address: u64) -> bool {
        if self.direct.len() >= MAX_LINKS {
            self.direct.clear();
        }
        let read = || matches!(arch::call_before(space, address), Some(Call::Direct { .. }));
        *self.direct.entry(address).or_insert_with(read)
    }

    /// `callee` is the code of the function, or `None` if it has no unwind table.
    pub fn fit(
        &mut self,
        unwinder: &mut Unwinder,
        space: &mut dyn AddressSpace,
        address: u64,
        callee: Option<&Range<u64>>,
    ) -> Fit {
        if space.search_table(address).is_none() {
            return Fit::None;
        } else if self.fits.len() >= MAX_LINKS {
            self.fits.clear();
        }
        *self.fits.entry((address, callee.map_or(0, |code| code.start))).or_insert_with(|| {
            match arch::call_before(space, address) {
                None => Fit::None,
                Some(Call::Indirect) => Fit::Good,
                Some(Call::Direct { target }) => {
                    let mut bytes_left = MAX_SEARCHED_BYTES;
                    leads_to(unwinder, space, target, callee, MAX_TAIL_CALLS, &mut bytes_left)
                }
            }
        })
    }
}

fn leads_to(
    unwinder: &mut Unwinder,
    space: &mut dyn AddressSpace,
    target: u64,
    callee: Option<&Range<u64>>,
    tail_calls: u8,
    bytes_left: &mut u64,
) -> Fit {
    let target = arch::through_stub(space, target);
    let called = unwinder.function(space, target);
    if called.as_ref() == callee {
        return Fit::Good;
    }
    let Some(called) = called.filter(|_| tail_calls != 0) else { return Fit::None };
    let length = (called.end - called.start).min(MAX_CODE_BYTES).min(*bytes_left);
    *bytes_left -= length;
    let code = read_vec(space, called.start, length as usize).unwrap_or_default();
    let fits = arch::jumps(&code, called.start).map(|jump| match jump {
        // The cold part of a function has a table of its own, and is entered anywhere.
        Jump::Direct { target } if callee.is_some_and(|callee| callee.contains(&target)) => Fit::Good,

        Jump::Direct { target }
            if target % arch::FUNCTION_ALIGNMENT == 0
                && !called.contains(&target)
                && space.search_table(target).is_some() =>
        {
            leads_to(unwinder, space, target, callee, tail_calls - 1, bytes_left)
        }
        Jump::Direct { .. } => Fit::None,
        Jump::Indirect => Fit::Weak,
    });
    fits.max().unwrap_or(Fit::None)
}
