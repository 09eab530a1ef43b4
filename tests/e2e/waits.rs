//! Waits, causes and findings on real runs.
