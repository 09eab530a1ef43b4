//! Which module a sampled instruction lies in.

use std::ops::Range;

use ranktrace_model::{ModuleId, Stacks};
use rustc_hash::FxHashSet;

use crate::arch::PAGE;
use crate::runtime::modules;

#[derive(Default)]
pub struct Code {
    /// The process's stacks, which call sites use too.
    pub stacks: Stacks,
    /// Segments, each with its module's load bias and id.
    segments: Vec<(Range<usize>, usize, ModuleId)>,
    /// Pages that belong to no file, as a JIT compiler's.
    anonymous: FxHashSet<usize>,
    unloads: u32,
}

impl Code {
    /// The module of an instruction, and its offset there.
    pub fn locate(&mut self, address: usize) -> (ModuleId, u64) {
        if self.unloads != modules::unloads() {
            self.unloads = modules::unloads();
            self.segments.clear();
            self.anonymous.clear();
        }
        let known = self.segments.iter().position(|(range, ..)| range.contains(&address));
        match known.or_else(|| self.discover(address)).map(|at| &self.segments[at]) {
            Some(&(_, bias, id)) => (id, address.wrapping_sub(bias) as u64),
            None => (ModuleId::NONE, 0),
        }
    }

    fn discover(&mut self, address: usize) -> Option<usize> {
        if !self.anonymous.insert(address / PAGE) {
            return None;
        }
        let (range, bias, module) = modules::locate(address)?;
        let id = self.stacks.intern_module(module);
        self.segments.push((range, bias, id));
        Some(self.segments.len() - 1)
    }
}
