//! Analyses of tiny hand-built traces, whose answers are worked out in the tests, and of files that MPE wrote.

mod build;
mod damage;
mod matching;
mod memory;
mod merging;
mod mpe;
mod profile;
mod runs;
mod samples;
mod symbols;
mod usage;
