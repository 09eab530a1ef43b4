//! Waits, their causes, the critical path, the efficiencies and the findings, on programs that are acted out.

mod causes;
mod clocks;
mod findings;
mod gaps;
mod kinds;
mod off_core;
mod parts;
pub mod play;
mod properties;
