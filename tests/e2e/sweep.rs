//! The quick part of the harm sweep: programs from the distribution behave the same traced and untraced.
