//! The communicator table, which tells the communicators of different files apart.

use std::fmt;

use crate::field::{ByteOrder, Field, Text, layouts};

layouts! {
    /// Names a communicator. All its members carry the same one; it is only ever compared.
    Uuid {
        /// A random number.
        number: i32,
        /// When the communicator was made.
        time: f64,
        /// Where it was made.
        host: Text<20>,
    }

    /// A row of the table. A local file's `icomm` values index the rows. An intercommunicator takes three rows:
    /// itself, its local group and its remote group.
    CommEntry {
        /// The communicator's name across files.
        uuid: Uuid,
        /// Its id in this file.
        id: i32,
        /// One of [`CommEntry`]'s constants.
        kind: i32,
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{:.6}-{}", self.number, self.time, self.host.to_str())
    }
}

impl CommEntry {
    /// The `kind` of an intercommunicator.
    pub const INTER: i32 = 0;
    /// The `kind` of an intracommunicator.
    pub const INTRA: i32 = 1;
    /// The `kind` of the row after an intercommunicator's.
    pub const LOCAL_GROUP: i32 = 2;
    /// The `kind` of the row after that.
    pub const REMOTE_GROUP: i32 = 3;
    /// The `kind` that a merge gives.
    pub const UNKNOWN: i32 = -1;

    /// The most rows that a table may claim.
    pub const MAX_ROWS: usize = 1 << 20;

    /// A whole table as stored: the count, then the rows.
    pub fn encode_table(table: &[Self], order: ByteOrder) -> Vec<u8> {
        let mut bytes = vec![0; i32::SIZE + table.len() * Self::SIZE];
        (table.len() as i32).put(&mut bytes, order);
        for (entry, row) in table.iter().zip(bytes[i32::SIZE..].chunks_exact_mut(Self::SIZE)) {
            entry.put(row, order);
        }
        bytes
    }
}
