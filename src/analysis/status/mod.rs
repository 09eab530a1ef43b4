//! Where the ranks of a run stand, and who waits for whom.
