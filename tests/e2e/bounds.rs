//! What is kept out of the timeline stays in the totals.
