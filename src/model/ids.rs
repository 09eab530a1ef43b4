//! The numbers by which a trace names sites, objects, requests and ranks.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);
    )*};
}

ids! {
    /// A function with the path that called it: a [`Site`](crate::Site). They count from 0 in each process.
    SiteId,
    /// A communicator, window or file: an [`Object`](crate::Object). Its process reuses it only after 2^28 others.
    ObjectId,
    /// A posted receive. It wraps round, so take the order of posting from the order of the `Post` events.
    PostingId,
    /// A send, collective or access that goes on after its call. From 1 to [`RequestId::MAX`], then 1 again.
    RequestId,
}

impl ObjectId {
    pub const MAX: u32 = (1 << 28) - 1;
}

impl RequestId {
    pub const MAX: u32 = (1 << 30) - 1;

    pub fn next(self) -> Self {
        Self(if self.0 >= Self::MAX { 1 } else { self.0 + 1 })
    }
}

/// A rank in `MPI_COMM_WORLD`, or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorldRank(pub i32);

impl WorldRank {
    /// `MPI_ANY_SOURCE`.
    pub const ANY: Self = Self(-1);
    /// The operation has no root or target. Transfers with `MPI_PROC_NULL` leave no event at all.
    pub const NONE: Self = Self(-2);
    /// A process of another world, as after `MPI_Comm_spawn`.
    pub const OUTSIDE: Self = Self(-3);

    pub fn rank(self) -> Option<u32> {
        u32::try_from(self.0).ok()
    }
}

/// A rank in a communicator, window or file, as the program names it. A negative one stands for the constant of
/// [`WorldRank`] with the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommRank(pub i32);

impl CommRank {
    pub const ANY: Self = Self(WorldRank::ANY.0);
    pub const NONE: Self = Self(WorldRank::NONE.0);
}

/// `MPI_ANY_TAG`, whatever the MPI calls it.
pub const ANY_TAG: i32 = -1;
