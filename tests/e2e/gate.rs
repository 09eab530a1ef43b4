//! The regression gate on real runs.
