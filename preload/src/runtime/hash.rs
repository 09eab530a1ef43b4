//! Fibonacci hashing, which spreads addresses and handles over a table at the cost of one multiplication.

/// The index for `key` in a table of `buckets` entries. That is a power of two, and at least 2.
#[inline(always)]
pub fn bucket(key: u64, buckets: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - buckets.ilog2())) as usize
}
