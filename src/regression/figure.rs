//! The figures that the gate knows. Their keys are in baselines, rules and JSON, and never change.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Bytes,
    Seconds,
    /// 1 is the whole.
    Share,
}

macro_rules! figures {
    ($($name:ident $unit:ident $label:literal;)*) => {
        /// In the order in which they are written.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Figure {
            $($name,)*
        }

        impl Figure {
            pub fn unit(self) -> Unit {
                match self {
                    $(Self::$name => Unit::$unit,)*
                }
            }

            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                }
            }
        }
    };
}

figures! {
    // Of one call path.
    Count Count "calls";
    Bytes Bytes "bytes";
    Seconds Seconds "time";
    // Of a whole run.
    RunSeconds Seconds "run time";
    StartupSeconds Seconds "start-up";
    ComputeSeconds Seconds "computation";
    BlockedSeconds Seconds "sleep and I/O";
    OutsideMpiSeconds Seconds "time outside MPI";
    LoadBalance Share "load balance";
    WallBalance Share "load balance by wall time";
    InstructionBalance Share "load balance by instructions";
    MpiShare Share "share of time in MPI";
    LockShare Share "lock waiting";
    Instructions Count "instructions";
    UserInstructions Count "instructions in user mode";
    MaxRssBytes Bytes "peak memory";
    Messages Count "messages";
    MessageBytes Bytes "bytes in messages";
    MessagePairs Count "pairs of sender and receiver";
    BusiestSenderBytes Bytes "bytes from the busiest sender";
    // Of the machine. These qualify the others, and are not judged.
    PreemptedSeconds Seconds "waiting for a core";
    Cores Count "cores";
}

impl Figure {
    pub fn is_of_path(self) -> bool {
        self < Self::RunSeconds
    }

    pub(super) fn is_of_messages(self) -> bool {
        (Self::Messages..=Self::BusiestSenderBytes).contains(&self)
    }

    pub(super) fn is_of_machine(self) -> bool {
        self >= Self::PreemptedSeconds
    }

    /// Those of a run that waiting for a core makes worse.
    pub(super) fn is_by_clock(self) -> bool {
        matches!(
            self,
            Self::RunSeconds | Self::StartupSeconds | Self::OutsideMpiSeconds | Self::WallBalance | Self::MpiShare
        )
    }

    /// The only figures of which more is better.
    pub fn is_balance(self) -> bool {
        (Self::LoadBalance..=Self::InstructionBalance).contains(&self)
    }
}
