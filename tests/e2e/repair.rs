//! Cut files are mended.
