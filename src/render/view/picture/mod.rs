//! What there is to draw of a run, gathered while its report is made. Its size has a bound, whatever the trace's: each
//! part keeps exact instances while they fit, then sums or samples them, and knows what it gave up.
//!
//! Times are nanoseconds on the run's clock, cut to the focus.

mod arrows;
mod counters;
mod hang;

mod painter;
mod sheet;

use ranktrace_analysis::Report;
use ranktrace_model::{Function, Outcome, Peer, SiteId};
use ranktrace_symbols::CallPath;
use ranktrace_trace::matching::WaitKind;
use ranktrace_trace::{Focus, Participant, Progress, Run};
use rustc_hash::FxHashMap;

use painter::Painter;

pub use arrows::{Arrow, Arrows};
pub use counters::{Counters, Series, Unit};
pub use hang::{Culprit, Hang, OpenCall};
pub use sheet::{Mix, Sheet, Span, Track};

/// Regions that nest deeper are not drawn.
pub const MAX_DEPTH: u32 = 8;

/// How much a picture may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// So many calls are kept exactly. The other kinds get a share of that.
    pub calls: usize,
    pub processes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { calls: 800_000, processes: 8192 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Call(Function),
    /// One of MPE's states that is named like an MPI call, but is none that we record.
    OtherCall(String),
    Region(String),
    Marker(String),
    Wait(WaitKind),
    /// A wait in a call that was open at the end, for one rank or for more.
    OpenWait {
        for_several: bool,
    },
    Critical,
    /// The thread waited for the trace to be written.
    Stalled,
    /// The timeline lacks this time, for this reason.
    Gap(&'static str),
}

/// What a call did. The fields are those of an [`Instance`](ranktrace_trace::calls::Instance).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub site: SiteId,
    pub holder: Option<SiteId>,
    pub outcome: Outcome,
    pub to: Peer,
    pub from: Peer,
    pub tag: Option<i32>,
    pub sent: u64,
    pub received: u64,
    pub sends: u32,
    pub receives: u32,
    pub polls: u32,
}

/// A process that is drawn.
#[derive(Clone, Debug)]
pub struct Process {
    pub who: Participant,
    pub sites: Vec<(Function, CallPath)>,
    /// How many calls there are of each state and site, be they exact or summed.
    pub call_counts: FxHashMap<(u32, SiteId), u64>,
}

/// A thread that is drawn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    /// An index into [`Picture::processes`].
    pub process: usize,
    pub thread: i32,
    pub tid: Option<u32>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub uses_mpi: bool,
}

/// What the picture has no room for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    pub processes: u64,
    /// The lowest rank among those.
    pub first_rank: Option<u32>,
    pub threads: u64,
    pub deep_regions: u64,
    /// Regions and markers whose names or texts are not kept.
    pub labels: u64,
}

#[derive(Clone, Debug)]
pub struct Picture {
    pub start_ns: i64,
    pub end_ns: i64,
    /// By rank.
    pub processes: Vec<Process>,
    pub lanes: Vec<Lane>,
    pub states: Vec<State>,
    /// By state: how many of its spans took 0 ns, 1, 2 to 3, 4 to 7, and so on. It leaves none out.
    pub durations: Vec<[u64; 64]>,
    /// What regions and markers say. The first is empty.
    pub texts: Vec<String>,
    /// How many regions and markers there are of each state and text, be they exact or summed. Empty texts are left out.
    pub text_counts: FxHashMap<(u32, u32), u64>,
    pub calls: Sheet<Option<Facts>>,
    /// These two are about one of the `texts`.
    pub regions: Sheet<u32>,
    pub markers: Sheet<u32>,
    /// About the rank that was waited for.
    pub waits: Sheet<u32>,
    pub critical: Sheet<()>,
    pub gaps: Sheet<()>,
    pub arrows: Arrows,
    pub counters: Counters,
    pub hang: Hang,
    pub left_out: LeftOut,
}

impl Picture {
    /// Reads a run once for both.
    pub fn with_report(run: &Run, focus: &Focus, budget: Budget, progress: &dyn Progress) -> (Self, Report) {
        let mut painter = Painter::new(focus, budget);
        let report = Report::of_part(run, focus, progress, &mut painter);
        (painter.finish(&report.status), report)
    }

    /// Gives up some detail of all its larger parts. Returns whether there were any.
    pub fn shrink(&mut self) -> bool {
        fn sheet<A>(sheet: &mut Sheet<A>) -> bool {
            sheet.is_large().then(|| sheet.shrink()).is_some()
        }
        let shrunk = [
            sheet(&mut self.calls),
            sheet(&mut self.regions),
            sheet(&mut self.markers),
            sheet(&mut self.waits),
            sheet(&mut self.critical),
            sheet(&mut self.gaps),
            self.arrows.is_large().then(|| self.arrows.shrink()).is_some(),
            self.counters.is_large().then(|| self.counters.shrink()).is_some(),
        ];
        shrunk.contains(&true)
    }
}

/// As much of a user's name or text as is kept.
fn cut(text: &str) -> String {
    text.char_indices().take_while(|&(at, _)| at < 128).map(|(_, character)| character).collect()
}
