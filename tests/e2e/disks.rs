//! A file system that is full, closed or stalled harms no program.
