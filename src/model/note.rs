//! What a trace says beside its timeline. Notes are stored by `postcard`, which knows variants by position and
//! fields by order: add variants at the end, and change a struct only with the format version.

use serde::{Deserialize, Serialize};

use crate::account::Interval;
use crate::datatype::Datatypes;
use crate::files::FileName;
use crate::function::{Function, FunctionDef};
use crate::gap::{Gap, Unseen};
use crate::ids::{RequestId, SiteId, WorldRank};
use crate::ledger::Ledger;
use crate::marks::{Description, Label};
use crate::object::Object;
use crate::process::Process;
use crate::regions::MarkTotals;
use crate::snapshot::Snapshot;
use crate::stack::{Module, Name, Node, Site, StackId, Stacks, Written};
use crate::sums;
use crate::time::Alignment;
use crate::totals::{CallTotal, Totals, WhileOn};
use crate::usage::Usage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The first of a process's notes.
    Process(Box<Process>),
    /// Precedes the function's first call. Only the decoder needs it.
    Function(FunctionDef),
    /// May follow the stacks that go through it.
    Module(Module),
    /// Precedes the stacks that go through it.
    Name(Name),
    /// More nodes of the process's tree of stacks, numbered from `first` on. They precede their use.
    Stacks {
        first: StackId,
        nodes: Vec<Node>,
    },
    /// Precedes its use.
    Site(Site),
    /// Precedes its use.
    Object(Object),
    /// The record's thread starts, or is first seen. Threads count from 0.
    ThreadStart {
        tid: u32,
    },
    ThreadEnd,
    /// The totals up to here, without the calls still open. They replace what was counted from the timeline so far.
    Totals(Box<Totals>),
    /// The process's events are incomplete from here on.
    Gap(Gap),
    /// The thread waited until now for room in its ring.
    Stalled {
        ns: u64,
    },
    /// A send was cancelled, so there is no message.
    Unsent {
        request: RequestId,
        site: SiteId,
        to: WorldRank,
        bytes: u64,
    },
    /// The usage up to here, which replaces the one before. Its sites precede it.
    Usage(Box<Usage>),
    /// From here on, states are defined with this format for the counts in their `Leave`s.
    CargoFormat(String),
    /// The current snapshot follows the process's header. A snapshot is no part of the timeline.
    Snapshot(Box<Snapshot>),
    /// The timeline goes on after a [pause](Gap::is_pause). `Post`s follow, outside any call, for the receives that
    /// were posted in the pause and are still pending.
    Resumed(Box<Unseen>),
    /// Calls of this function are in the totals alone, so in the timeline they look like computation. It precedes the
    /// first of them. What they complete is still written, outside any call, if its beginning was.
    Excluded(Function),
    /// Only in a merged file, before the timeline: the process's records were moved by this, to the run's common clock.
    Aligned(Alignment),
    /// Precedes its use.
    Label(Label),
    /// May follow the labels that it names, and come from another process.
    Described(Description),
    /// As [`Note::Totals`], which it follows. An open region has its time up to its thread's last boundary or gap.
    MarkTotals(Box<MarkTotals>),
    /// The whole process stood still for `ns` until about now: it was stopped by a signal, a debugger or a
    /// frozen control group. It is also written after the timeline's end.
    Suspended {
        ns: u64,
    },
    /// Precedes a [`Gap::Paused`] that the recorder made itself, because the file system was not taking its writes.
    WritesStalled,
    /// A read from a file, which an earlier call began at this site, got `bytes` less than it asked for.
    Unread {
        site: SiteId,
        bytes: u64,
    },
    /// The next part of the time account. It is also written after the timeline's end. Its sites and stacks precede it.
    Interval(Box<Interval>),
    /// Only in a merged file: the names of its addresses, as they are saved beside a trace.
    Symbols(Vec<u8>),
    /// From here on, calls that [may be summed](Function::may_be_summed) and take less than this are in the totals
    /// alone.
    Summed {
        below_ns: u64,
    },
    /// The standard records end with this block, and the timeline goes on packed.
    Packed,
    /// The part of the calls and messages of a [`Note::Totals`] in which the program had not switched recording off.
    WhileOn(Box<WhileOn>),
    /// Only in a merged file, after a process's header: the file has only the time between these two.
    Cropped([Option<i64>; 2]),
    /// Precedes its use.
    File(FileName),
    /// What each counter of the record's thread has counted over the time since its last readings.
    Readings {
        over_ns: u64,
        counts: Vec<(String, u64)>,
    },
    /// All the datatypes that a site has used in messages so far. It precedes the first use of each.
    Datatypes {
        site: SiteId,
        sent: Datatypes,
        received: Datatypes,
    },
    /// It replaces the one before, and is also written after the timeline's end.
    Ledger(Box<Ledger>),
}

impl Note {
    /// Whether its record's time means anything. Readers neither use nor check those of the others.
    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Process(_) | Self::Snapshot(_) | Self::Aligned(_) | Self::Cropped(_) | Self::Function(_))
    }

    /// Whether it says something of the events around it, and so goes wherever they go. The others still matter to a
    /// reader that skips those events.
    pub fn is_of_timeline(&self) -> bool {
        match self {
            Self::Gap(gap) => gap.is_pause(),
            Self::Resumed(_) | Self::WritesStalled | Self::Stalled { .. } | Self::Readings { .. } => true,
            _ => matches!(self, Self::Unsent { .. } | Self::Unread { .. }),
        }
    }

    /// Adds it to a process's stacks, if it is one of their definitions. Returns false if it comes out of turn.
    pub fn define(&self, stacks: &mut Stacks) -> bool {
        match self {
            Self::Module(module) => {
                stacks.add_module(module);
                true
            }
            Self::Name(name) => stacks.add_name(name),
            Self::Stacks { first, nodes } => stacks.add_nodes(*first, nodes),
            _ => true,
        }
    }

    /// The definitions that `stacks` has gained since they were last `written`.
    pub fn defining(stacks: &Stacks, written: &mut Written) -> impl Iterator<Item = Self> {
        let (modules, names, first, nodes) = stacks.since(written);
        let nodes = (!nodes.is_empty()).then(|| Self::Stacks { first, nodes: nodes.to_vec() });
        modules.iter().cloned().map(Self::Module).chain(names.iter().cloned().map(Self::Name)).chain(nodes)
    }
}

impl Totals {
    pub fn count_note(&mut self, note: &Note) {
        match *note {
            Note::Site(_) => self.calls.push(CallTotal::default()),
            Note::Totals(ref totals) => {
                let counted = std::mem::replace(self, Totals::clone(totals)).accesses;
                // The totals of format 1 lack these, but its timeline has them.
                if self.accesses.is_empty() {
                    self.accesses = counted;
                }
            }
            Note::Gap(Gap::Lost { events }) => sums::add(&mut self.lost_events, events),
            Note::ThreadStart { .. } => sums::add(&mut self.threads, 1),
            Note::Stalled { ns } => sums::add(&mut self.stalled_ns, ns),
            Note::Unsent { site, to, bytes, .. } => {
                self.count_send(site, to, bytes, u64::MAX);
                if let Some(total) = self.calls.get_mut(site.0 as usize) {
                    sums::add(&mut total.sent, bytes.wrapping_neg());
                }
            }
            Note::Unread { site, bytes } => {
                if let Some(total) = self.calls.get_mut(site.0 as usize) {
                    total.received = total.received.saturating_sub(bytes);
                }
            }
            _ => {}
        }
    }
}
