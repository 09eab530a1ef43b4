//! The gate's decisions.
