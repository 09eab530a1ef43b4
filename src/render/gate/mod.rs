//! Verdicts and differences, for people and for CI systems.
