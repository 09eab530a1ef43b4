//! What there is to draw of a run, gathered while its report is made. Its size has a bound, whatever the trace's: each
//! part keeps exact instances while they fit, then sums or samples them, and knows what it gave up.
//!
//! Times are nanoseconds on the run's clock, cut to the focus.

mod arrows;
mod builder;
mod counters;
mod flame;
mod hang;
mod level_of_detail;

use indexmap::IndexSet;
use ranktrace_analysis::Report;
use ranktrace_model::{Function, Outcome, SiteId, Waker, WorldRank};
use ranktrace_trace::matching::WaitKind;
use ranktrace_trace::{Focus, Progress, Run};
use rustc_hash::{FxBuildHasher, FxHashMap};

use builder::{Builder, Process};
pub use flame::Flame;
pub(super) use hang::{Hang, OpenCall};
pub use level_of_detail::Layer;

/// Regions that nest deeper are not drawn.
pub const MAX_DEPTH: u32 = 8;
/// Set in the text of a region that is an index into [`Picture::parallel_texts`].
pub const PARALLEL_TEXT: u32 = 1 << 31;

/// How much a picture may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The number of calls that are kept exactly. Each other kind of span gets a fraction of that.
    pub calls: usize,
    pub processes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { calls: 800_000, processes: 8192 }
    }
}

/// What a span stands for. Each category has its own entry in the legend.
#[derive(PartialEq, Eq, Hash)]
pub enum Category {
    Call(Function),
    /// One of MPE's states that is named like an MPI call, but is none that we record.
    OtherCall(String),
    Region(String),
    Marker(String),
    Wait(WaitKind),
    /// A wait in a call that was open at the end, and its name.
    OpenWait(&'static str),
    Critical,
    /// The thread waited for the trace to be written.
    Stalled,
    /// The timeline lacks this time, for this reason.
    Gap(&'static str),
}

/// What a call did. The fields are those of an [`Instance`](ranktrace_trace::calls::Instance).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallDetails {
    pub site: SiteId,
    pub waker: Waker,
    pub outcome: Outcome,
    pub to: WorldRank,
    pub from: WorldRank,
    pub tag: Option<i32>,
    pub sent: u64,
    pub received: u64,
    pub sends: u32,
    pub receives: u32,
    pub polls: u32,
}

/// The row in which one thread is drawn.
#[derive(Default)]
pub struct Swimlane {
    /// An index into [`Picture::processes`].
    pub process: usize,
    pub thread: u32,
    pub tid: Option<u32>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub uses_mpi: bool,
}

/// What the picture has no room for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    pub processes: u64,
    /// The lowest rank among the processes that are left out.
    pub first_rank: Option<u32>,
    pub threads: u64,
    pub deep_regions: u64,
    /// Regions and markers whose names or texts are not kept.
    pub labels: u64,
}

#[derive(Default)]
pub struct Picture {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Sorted by rank.
    pub processes: Vec<Process>,
    pub lanes: Vec<Swimlane>,
    pub categories: IndexSet<Category, FxBuildHasher>,
    /// By category: how many of its spans took 0 ns, 1, 2 to 3, 4 to 7, and so on. It leaves none out.
    pub durations: Vec<[u64; 64]>,
    /// What regions and markers say. The first is empty.
    pub texts: IndexSet<String, FxBuildHasher>,
    /// The text of each parallel region, by its process and site.
    pub parallel_texts: indexmap::IndexMap<(usize, SiteId), u32>,
    /// The number of regions and markers, exact or summed, by category and text. Empty texts are left out.
    pub text_counts: FxHashMap<(u32, u32), u64>,
    pub calls: Layer<Option<CallDetails>>,
    /// A region's or a marker's detail is an index into `texts`.
    pub regions: Layer<u32>,
    pub markers: Layer<u32>,
    /// A wait's detail is the rank that was waited for.
    pub waits: Layer<u32>,
    pub critical: Layer<()>,
    pub gaps: Layer<()>,
    pub arrows: arrows::Arrows,
    pub counters: counters::Counters,
    pub flame: Flame,
    pub hang: Hang,
    pub left_out: LeftOut,
}

impl Picture {
    /// The index of a region's text, given its span's detail.
    pub fn region_text(&self, detail: u32) -> u32 {
        if detail & PARALLEL_TEXT == 0 { detail } else { self.parallel_texts[(detail & !PARALLEL_TEXT) as usize] }
    }

    /// Makes the picture and the report in one pass over the run.
    pub fn with_report(run: &Run, focus: &Focus, budget: Budget, progress: &dyn Progress) -> (Self, Report) {
        let mut builder = Builder::new(focus, budget);
        let report = Report::of_part(run, focus, progress, &mut builder);
        (builder.finish(&report), report)
    }

    /// Gives up some detail of all its larger parts. Returns whether there were any.
    pub fn shrink(&mut self) -> bool {
        self.calls.shrink_if_large()
            | self.regions.shrink_if_large()
            | self.markers.shrink_if_large()
            | self.waits.shrink_if_large()
            | self.critical.shrink_if_large()
            | self.gaps.shrink_if_large()
            | self.arrows.shrink_if_large()
            | self.counters.shrink_if_large()
            | self.flame.shrink_if_large()
    }
}

/// The part of a user's name or text that is kept.
fn truncated(text: &str) -> String {
    text.char_indices().take_while(|&(at, _)| at < 128).map(|(_, character)| character).collect()
}
