//! End-to-end tests: real programs on real MPIs, under the release build of `libtrace.so`. See `docs/testing.md`.

#[macro_use]
mod harness;

mod abi;
mod call_paths;
mod collectives;
mod commands;
mod communicators;
mod damaged_input;
mod endings;
mod habits;
mod languages;
mod launchers;
mod locks;
mod perf_refused;
mod perf_resources;
mod point_to_point;
mod process;
mod real_programs;
mod reentry;
mod requests;
mod ring;
mod settings;
mod threads;
mod usage;
mod worlds;
