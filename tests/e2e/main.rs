//! End-to-end tests: real programs on real MPIs, under the release build of `libtrace.so`. See `docs/testing.md`.

#[macro_use]
mod harness;

mod point_to_point;
