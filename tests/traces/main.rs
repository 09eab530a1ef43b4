//! Analyses of tiny hand-built traces, whose answers are worked out in the tests, and of files that MPE wrote.

mod build;
mod damage;
mod flames;
mod hang;
mod marks;
mod matching;
mod memory;
mod merging;
mod mpe;
mod nesting;
mod picture;
mod profile;
mod regression;
mod repair;
mod runs;
mod samples;
mod spend;
mod symbols;
mod usage;
mod waits;
