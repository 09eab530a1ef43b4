//! Correct programs that lean on something which a tracer could take from them.
