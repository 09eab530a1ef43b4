//! The arithmetic of running sums.

/// A sum wraps round, so that no count read from a damaged file can overflow it.
#[inline(always)]
pub(crate) fn add(total: &mut u64, amount: u64) {
    *total = total.wrapping_add(amount);
}
