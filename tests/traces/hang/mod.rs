//! `status` on built snapshots. Every process was last heard of at 10 s, and waits since 5 s unless a test says not.

mod collectives;
mod endings;
mod messages;
mod page;
mod simulation;
mod stage;
mod threads;
