//! What following a rank's calls finds, and the interface of the two kinds of queues that take it.

use ranktrace_model::{GlobalNs, RequestId, SiteId, TagSums, WorldRank};

use super::collectives::{Arrival, Membership};
use super::dependencies::{Completion, Dependency, End, Ending, Posting};
use super::envelope::Envelope;
use super::epochs::WindowCall;

/// The message that a receive took, and the return of the call that completed the receive.
#[derive(Clone, Copy)]
pub struct Received {
    pub from: u32,
    pub tag: i32,
    pub bytes: u64,
    pub end: End,
}

/// What became of a posted receive.
#[derive(Clone, Copy)]
pub enum ReceiveOutcome {
    Received(Received),
    /// It took no message of this world.
    Cancelled,
    /// It may have taken a message, but the trace does not say which.
    Unseen,
    /// It stands for this number of receives, which a pause hid.
    Skipped(Envelope, u64),
}

/// Whether a rank's messages are in the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Visible,
    /// They are missing for now, but the trace may give their number when the timeline resumes.
    Paused,
    /// The same, and the trace will give only the sums of their tags.
    Skipped,
    Lost,
}

/// Takes the ends of each rank's messages in the order in which MPI matches them.
pub trait Queues {
    fn visibility(&self, rank: u32) -> Visibility;

    /// A rank that is lost stays lost.
    fn set_visibility(&mut self, rank: u32, visibility: Visibility);

    /// Gives a send its place. Returns the serial number that [`Queues::settle_send`] needs.
    fn send(&mut self, envelope: Envelope, end: End, bytes: u64) -> u64;

    /// The call of a send has returned. With no `ending`, the send never happened.
    fn settle_send(&mut self, envelope: Envelope, serial: u64, ending: Option<Ending>);

    /// A rank has freed a receive, which it may have cancelled before.
    fn free_receive(&mut self, _rank: u32) {}

    /// Takes back a cancelled send. If a receive was paired with it meanwhile, a similar send is removed instead.
    fn unsend(&mut self, _from: u32, _to: WorldRank, _: RequestId, _: SiteId, _bytes: u64) {}

    /// Gives their places to the sends that a pause hid.
    fn skip_sends(&mut self, envelope: Envelope, count: u64);

    /// Takes the sends or the receives that a skipped part hid. The envelope has their class in place of a tag.
    fn skip_class(&mut self, class: Envelope, are_sends: bool, sums: TagSums);

    /// Takes the finished receives in the order of their posting.
    fn receive(&mut self, posting: Posting, outcome: ReceiveOutcome);

    /// A receive whose posting was not seen has completed.
    fn receive_unposted(&mut self, from: WorldRank, tag: i32, bytes: u64, end: End);

    /// A request has ended. If there is a `completion`, that call may have waited for it.
    fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>);

    /// A member has returned from the collective that has this number on its object. It has sent to the
    /// `destinations`, if the collective is among neighbours.
    fn arrive(&mut self, _: Membership, _number: u64, _: Arrival, _destinations: &[WorldRank]) {}

    /// A rank enters MPI, after a long time outside it that began at `since_ns`.
    fn come_back(&mut self, _since_ns: GlobalNs, _entry: End) {}

    fn enter_window(&mut self, _: WindowCall, _entry: End) {}

    fn leave_window(&mut self, _: WindowCall, _end: End) {}

    /// A member has freed the object with this identity.
    fn free(&mut self, _identity: u64) {}

    fn depend(&mut self, _: &Dependency) {}
}
