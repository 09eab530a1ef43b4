//! The regression check's decisions, on traces whose every time is given.

mod call_tree;
mod decisions;
mod files;
mod functions;
mod history;
mod job;
mod outputs;
mod regions;
mod wholeness;
