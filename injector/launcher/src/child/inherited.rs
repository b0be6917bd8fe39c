//! What the launcher has in common with the command, and must let go of.

use std::env;
use std::os::fd::{AsRawFd, RawFd};

use libc::c_char;

unsafe extern "C" {
    /// glibc's copy of `argv[0]`.
    static program_invocation_name: *mut c_char;
}

/// Blanks this process's last `count` arguments. Otherwise `pkill -f` would signal it together with
/// the command, which would then get the signal twice.
pub fn hide_arguments(count: usize) {
    let lengths = Vec::from_iter(env::args_os().map(|word| word.len() + 1));
    let (kept, hidden) = lengths.split_at(lengths.len().saturating_sub(count));
    // SAFETY: the kernel lays the arguments out end to end in writable memory from argv[0]. They were
    // parsed into copies, and stay C strings.
    unsafe {
        program_invocation_name
            .add(kept.iter().sum())
            .write_bytes(0, hidden.iter().sum())
    };
}

/// Points every inherited descriptor but those to `keep` at /dev/null, so that the far end of a pipe sees
/// it close when the command closes it. The launcher's own descriptors are all close-on-exec.
pub fn release_files(keep: &[RawFd]) {
    let (Ok(null), Ok(open)) = (
        std::fs::File::open("/dev/null"),
        std::fs::read_dir("/proc/self/fd"),
    ) else {
        return;
    };
    let numbers = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|descriptor| !keep.contains(descriptor)) {
        // SAFETY: no Rust object owns an inherited descriptor, and the number stays in use.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), descriptor);
            }
        }
    }
}
