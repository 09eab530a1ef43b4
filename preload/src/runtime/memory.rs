//! Reads the process's own memory through the kernel, so that an address which is no longer mapped does no harm.

use std::ffi::CStr;

use crate::arch::{self, page};

/// Fills `bytes` from this address. `None` if not all of them can be read. It leaves `errno` alone.
pub fn read(address: u64, bytes: &mut [u8]) -> Option<()> {
    // The process's own id would not do once its first thread has ended.
    read_as(rustix::thread::gettid().as_raw_pid(), address, bytes)
}

/// As [`read`], for a caller that knows its thread's id.
pub fn read_as(tid: i32, address: u64, bytes: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    let arguments = [tid as usize, &raw const local as usize, 1, &raw const remote as usize, 1, 0];
    // SAFETY: the kernel writes only to `bytes`, and checks the other address.
    let count = unsafe { arch::syscall(libc::SYS_process_vm_readv, arguments) };
    (count == bytes.len() as libc::c_long).then_some(())
}

/// The string at this address, without its NUL. `None` if it cannot be read, or is too long for the buffer.
pub fn c_string(address: u64, buffer: &mut [u8]) -> Option<&[u8]> {
    let mut filled = 0;
    while filled < buffer.len() && !buffer[..filled].contains(&0) {
        // The next page may not be mapped.
        let at = address.wrapping_add(filled as u64);
        let end = buffer.len().min(filled + page() - at as usize % page());
        read(at, &mut buffer[filled..end])?;
        filled = end;
    }
    Some(CStr::from_bytes_until_nul(buffer).ok()?.to_bytes())
}

pub fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut words = [[0; size_of::<usize>()]; N];
    read(address as u64, words.as_flattened_mut()).map(|()| words.map(usize::from_ne_bytes))
}
