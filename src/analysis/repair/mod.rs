//! Mends files in place.
