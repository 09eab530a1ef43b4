//! Hangs, and what only looks like one.
