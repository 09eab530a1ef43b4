//! Internal to ranktrace.
