//! What an export is made of. Times are nanoseconds on the run's clock, cut to the range that was asked for.

use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_model::SiteId;
use ranktrace_trace::calls::Instance;
use ranktrace_trace::matching::{Message, MessageEnd};

pub enum Piece<'a> {
    /// A call, or a run of failed polls. Its counts are those of [`call_counters`](super::Sheet::call_counters).
    Call(Instance),
    /// The polls of one site within such a run. They come before it.
    Polls(Timed),
    Region(Span<'a>),
    Marker(Moment<'a>),
    Reading(Reading<'a>),
    /// The timeline ends, pauses or resumes here, and this says why.
    Gap(Moment<'a>),
    End(MessageEnd),
    /// It comes with the sender's sheet, and has the index of the receiver's.
    Message(&'a Message, usize),
    Wait(&'a Wait),
    /// From the path's end to its start.
    Critical(&'a Segment),
}

/// So many calls between two times, with so much time inside them.
pub struct Timed {
    pub thread: i32,
    pub site: SiteId,
    pub start_ns: i64,
    pub end_ns: i64,
    pub count: u64,
    pub ns: u64,
}

/// A phase that the program named: one of its regions, or a state of MPE's that is no MPI call.
pub struct Span<'a> {
    pub thread: i32,
    pub name: &'a str,
    pub text: &'a str,
    /// Spans of one thread and depth do not overlap.
    pub depth: u32,
    pub start_ns: i64,
    pub end_ns: i64,
}

pub struct Moment<'a> {
    pub thread: i32,
    pub name: &'a str,
    pub text: &'a str,
    pub ns: i64,
}

/// The value that a quantity has from this time on.
pub struct Reading<'a> {
    /// `None` for what was measured of the whole process, rather than given by the program.
    pub thread: Option<i32>,
    pub name: &'a str,
    pub ns: i64,
    pub value: f64,
}
