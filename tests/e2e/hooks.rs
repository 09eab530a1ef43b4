//! Calls reach the hooks by whichever way they are made, and all hooks record alike.
