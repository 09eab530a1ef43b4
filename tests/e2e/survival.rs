//! A process that is killed loses nothing.
