//! Which module a sampled instruction lies in.

use std::ops::Range;

use ranktrace_collector::{Log, Modules};
use ranktrace_model::{Frame, Note};
use rustc_hash::FxHashSet;

use crate::arch::PAGE;
use crate::runtime::modules;

#[derive(Default)]
pub struct Code {
    /// The process's ids, which call paths use too.
    pub modules: Modules,
    /// The notes of modules that samples have met first, until they are written.
    new_modules: Vec<Note>,
    /// Segments, each with its module's load bias and id.
    segments: Vec<(Range<usize>, usize, u32)>,
    /// Pages that belong to no file, as a JIT compiler's.
    anonymous: FxHashSet<usize>,
    unloads: u32,
}

impl Code {
    pub fn frame(&mut self, address: usize) -> Frame {
        if self.unloads != modules::unloads() {
            self.unloads = modules::unloads();
            self.segments.clear();
            self.anonymous.clear();
        }
        let known = self.segments.iter().position(|(range, ..)| range.contains(&address));
        match known.or_else(|| self.discover(address)).map(|at| &self.segments[at]) {
            Some(&(_, bias, id)) => Frame { module: Some(id), address: address.wrapping_sub(bias) as u64 },
            None => Frame { module: None, address: 0 },
        }
    }

    pub fn write_modules(&mut self, log: &mut Log) {
        // At time 0, they take the time of the last record.
        self.new_modules.drain(..).for_each(|note| log.note(0, 0, &note));
    }

    fn discover(&mut self, address: usize) -> Option<usize> {
        if !self.anonymous.insert(address / PAGE) {
            return None;
        }
        let (range, bias, module) = modules::locate(address)?;
        let (id, note) = self.modules.intern(module);
        self.new_modules.extend(note);
        self.segments.push((range, bias, id));
        Some(self.segments.len() - 1)
    }
}
