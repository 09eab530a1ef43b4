//! Waits, their causes, the critical path, the efficiencies and the findings, on programs that are acted out.

mod causes;
mod clocks;
mod cut;
mod findings;
mod gaps;
mod helpers;
mod kinds;
mod off_core;
mod parts;
pub mod play;
mod properties;
mod sampling;
mod unseen;
