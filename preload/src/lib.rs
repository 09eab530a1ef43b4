//! `libtrace.so`.
