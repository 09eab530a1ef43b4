//! The metrics that a check compares. Their keys are in baselines, rules and JSON, where a metric is called a "figure",
//! and never change.

use serde::{Deserialize, Serialize};

/// Baselines list the metrics in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    // Of one call path.
    Count,
    Bytes,
    #[default]
    Seconds,
    // Of one error, and of one function.
    MpiErrors,
    FunctionShare,
    // Of a whole run.
    RunSeconds,
    StartupSeconds,
    ComputeSeconds,
    BlockedSeconds,
    OutsideMpiSeconds,
    SystemSeconds,
    IoSeconds,
    #[serde(rename = "openmp_seconds")]
    OpenMpSeconds,
    LoadBalance,
    WallBalance,
    InstructionBalance,
    MpiShare,
    LockShare,
    Instructions,
    UserInstructions,
    MaxRssBytes,
    Messages,
    MessageBytes,
    MessagePairs,
    BusiestSenderBytes,
    FileBytesRead,
    FileBytesWritten,
    FileOperations,
    // Of the machine. These only help to judge the others.
    PreemptedSeconds,
    Cores,
    /// The waits for a core of ranks whose threads are bound to fewer cores than the host has for them.
    BindingSeconds,
    /// The time of the run's cores that it did not use itself, which is the most that others can have taken.
    SpareCoreSeconds,
    /// The time that the functions' shares are of.
    WorkSeconds,
}

impl Metric {
    pub(crate) const OF_PATH: [Self; 3] = [Self::Count, Self::Bytes, Self::Seconds];

    pub fn is_of_path(self) -> bool {
        self <= Self::Seconds
    }

    /// False for the metrics of a whole run.
    pub fn is_of_part(self) -> bool {
        self < Self::RunSeconds
    }

    pub(crate) fn key(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    /// Whether it is a metric of a whole run that has a threshold. Those by the clock are judged only where `has` says
    /// that a better one is missing.
    pub(crate) fn is_judged(self, has: impl Fn(Self) -> bool) -> bool {
        match self {
            Self::OutsideMpiSeconds => !has(Self::ComputeSeconds),
            Self::WallBalance => !has(Self::LoadBalance),
            _ => (Self::RunSeconds..Self::PreemptedSeconds).contains(&self),
        }
    }

    pub(crate) fn is_of_files(self) -> bool {
        (Self::FileBytesRead..=Self::FileOperations).contains(&self)
    }

    pub(crate) fn is_of_messages(self) -> bool {
        (Self::Messages..=Self::BusiestSenderBytes).contains(&self)
    }

    /// True for the metrics that may be exactly the same in every run.
    pub(crate) fn is_count(self) -> bool {
        self < Self::Seconds || self.is_of_messages()
    }

    /// True for the wall-clock metrics, which waiting for a core makes worse.
    pub(crate) fn is_wall_clock(self) -> bool {
        matches!(
            self,
            Self::RunSeconds
                | Self::StartupSeconds
                | Self::OutsideMpiSeconds
                | Self::WallBalance
                | Self::MpiShare
                | Self::IoSeconds
                | Self::OpenMpSeconds
        )
    }

    /// True for the only metrics of which more is better.
    pub(crate) fn is_balance(self) -> bool {
        (Self::LoadBalance..=Self::InstructionBalance).contains(&self)
    }
}
