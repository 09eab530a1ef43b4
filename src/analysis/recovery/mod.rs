//! Takes what a dead process had not flushed from the rings that it left.
