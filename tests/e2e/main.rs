//! End-to-end tests: real programs on real MPIs, under the release build of `libtrace.so`. See `docs/testing.md`.

#[macro_use]
mod harness;

mod abi;
mod bounds;
mod call_paths;
mod clusters;
mod collectives;
mod commands;
mod communicators;
mod damaged_input;
mod disks;
mod endings;
mod export;
mod gate;
mod habits;
mod hangs;
mod installing;
mod instructions;
mod languages;
mod launchers;
mod loading;
mod locks;
mod manual;
mod mpe_api;
mod perf_refused;
mod perf_resources;
mod point_to_point;
mod process;
mod real_programs;
mod reentry;
mod regions;
mod released;
mod repair;
mod requests;
mod ring;
mod settings;
mod soak;
mod survival;
mod threads;
mod usage;
mod view;
mod waits;
mod worlds;
