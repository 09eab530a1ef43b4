//! Jobs that hang, and jobs that only seem to.
