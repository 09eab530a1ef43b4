//! Analyses of tiny hand-built traces, whose answers are worked out in the tests, and of files that MPE wrote.

mod build;
mod damage;
mod flames;
mod hang;
mod long_jobs;
mod marks;
mod matching;
mod memory;
mod merging;
mod mpe;
mod nesting;
mod packing;
mod picture;
mod profile;
mod regression;
mod repair;
mod runs;
mod samples;
mod simulate;
mod spend;
mod symbols;
mod usage;
mod waits;
