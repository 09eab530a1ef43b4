//! How the library gets into a program, and what the program loads.
