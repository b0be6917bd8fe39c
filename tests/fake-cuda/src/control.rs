//! Words that a test shares with whichever process has loaded the fake CUDA.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

/// `tests/support/fake_cuda.py` has the same fields, and says what they mean.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    pub calls: AtomicU64,
    pub fail_at: AtomicU64,
    pub failure: AtomicU64,
    pub allocated: AtomicU64,
    pub pinned: AtomicU64,
    pub owner: AtomicU64,
    pub contexts: [AtomicU64; 4],
    pub held: AtomicU64,
    pub is_released: AtomicU64,
}

pub static CONTROL: LazyLock<&Control> = LazyLock::new(|| {
    let Some(path) = crate::variable("CONTROL") else {
        return Box::leak(Box::default());
    };
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .expect("a control file");
    let (bytes, access) = (size_of::<Control>(), libc::PROT_READ | libc::PROT_WRITE);
    assert_eq!(file.metadata().expect("its size").len(), bytes as u64);
    // SAFETY: the mapping is never removed, and any contents are valid atomic integers.
    unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            access,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        &*start.cast()
    }
});
