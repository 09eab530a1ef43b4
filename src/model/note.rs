//! What a trace says beside its timeline. Notes are stored by `postcard`, which knows variants by position and
//! fields by order: add variants at the end, and change a struct only with the format version.

use serde::{Deserialize, Serialize};

use crate::account::Interval;
use crate::function::{Function, FunctionDef};
use crate::ids::{RequestId, SiteId, WorldRank};
use crate::marks::{Description, Label};
use crate::object::Object;
use crate::process::Process;
use crate::regions::MarkTotals;
use crate::snapshot::Snapshot;
use crate::stack::{Module, Name, Node, Site, StackId, Stacks, Written};
use crate::time::Alignment;
use crate::totals::{self, CallTotal, Totals};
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
    /// The timeline goes on after [`Gap::Paused`]. `Post`s follow, outside any call, for the receives that were posted
    /// in the pause and are still pending.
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
}

impl Note {
    /// Whether its record's time means anything. Readers neither use nor check those of the others.
    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Process(_) | Self::Snapshot(_) | Self::Aligned(_) | Self::Function(_))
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

/// What began in a pause, and so is missing from the timeline's numbering of messages and collectives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unseen {
    /// `None` if there were too many kinds to count.
    pub messages: Option<Vec<UnseenCounts>>,
    /// How many [`Event::Collective`](crate::Event::Collective)s are missing, by the object's identity.
    pub collectives: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnseenCounts {
    /// The communicator's identity.
    pub comm: u64,
    pub peer: WorldRank,
    pub tag: i32,
    pub sent: u64,
    /// Both posted and completed in the pause.
    pub received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    /// The timeline has reached its size limit and ends. Totals go on.
    Limit,
    /// The thread has dropped this number of events. They are missing from the totals too.
    Lost { events: u64 },
    /// `MPI_Pcontrol(0)`: until [`Note::Resumed`], calls are in the totals alone. Open calls have just been ended with
    /// [`Outcome::Open`](crate::Outcome::Open). What began before and completes now is written, outside any call.
    Paused,
    /// The rank is not among those that write a timeline, so it ends. Totals go on.
    Unselected,
    /// An [excluded](Note::Excluded) function sends or receives. The timeline goes on, but lacks some messages.
    Messages,
}

impl Totals {
    pub fn count_note(&mut self, note: &Note) {
        match *note {
            Note::Site(_) => self.calls.push(CallTotal::default()),
            Note::Totals(ref totals) => self.clone_from(totals),
            Note::Gap(Gap::Lost { events }) => totals::add(&mut self.lost_events, events),
            Note::ThreadStart { .. } => totals::add(&mut self.threads, 1),
            Note::Stalled { ns } => totals::add(&mut self.stalled_ns, ns),
            Note::Unsent { site, to, bytes, .. } => {
                self.count_send(site, to, bytes, u64::MAX);
                if let Some(total) = self.calls.get_mut(site.0 as usize) {
                    totals::add(&mut total.sent, bytes.wrapping_neg());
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
