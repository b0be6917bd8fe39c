//! Reading the program's memory.

use gpu_offload_call::View;
use libc::iovec;

/// Fills as much of `bytes` as is there at an address of a process, and says whether that was all.
pub fn read(pid: i32, address: usize, bytes: &mut [u8]) -> bool {
    // SAFETY: the bytes are ours to write.
    unsafe {
        gather(
            pid,
            &[vector(address as _, bytes.len())],
            bytes.as_mut_ptr(),
        )
    }
}

/// Copies one of its arrays to a `local` one without padding, and says whether all was there.
pub fn read_array(pid: i32, remote: View, local: View) -> bool {
    const MOST_VECTORS: usize = 1024;
    /// One call moves less than 2 GiB.
    const MOST_BYTES: usize = 1 << 30;
    assert!(
        (remote.rows(), remote.cols(), remote.number())
            == (local.rows(), local.cols(), local.number())
    );
    assert!(local.bytes() == 0 || local.cols() == 1 || local.stride() == local.rows());
    let column_bytes = remote.rows() * remote.number().bytes();
    let step = (MOST_BYTES / column_bytes.max(1)).clamp(1, MOST_VECTORS);
    (0..remote.cols()).step_by(step).all(|first| {
        let cols = first..remote.cols().min(first + step);
        let columns = Vec::from_iter(cols.map(|col| vector(remote.at(0, col), column_bytes)));
        // SAFETY: the local array has those columns, one after the other.
        unsafe { gather(pid, &columns, local.at(0, first)) }
    })
}

fn vector(address: *mut u8, bytes: usize) -> iovec {
    iovec {
        iov_base: address.cast(),
        iov_len: bytes,
    }
}

/// # Safety
/// `target` has room for all the pieces.
unsafe fn gather(pid: i32, pieces: &[iovec], target: *mut u8) -> bool {
    let whole = vector(target, pieces.iter().map(|it| it.iov_len).sum());
    // SAFETY: the caller's promise.
    let moved =
        unsafe { libc::process_vm_readv(pid, &whole, 1, pieces.as_ptr(), pieces.len() as _, 0) };
    moved == whole.iov_len as isize
}
