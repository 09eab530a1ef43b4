//! The status of a job, as text.
