//! Compares runs with a baseline, and with one another.
