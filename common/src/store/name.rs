//! Names of files that differ for each process of a job.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::{machine, rank};

/// Replaces `%p` by this process's id, `%h` by the host's name, `%r` by the rank and `%%` by `%`.
pub fn expand(name: &Path) -> PathBuf {
    let (mut expanded, mut rest) = (Vec::new(), name.as_os_str().as_bytes());
    while let [first, after @ ..] = rest {
        let value = match rest {
            [b'%', b'p', ..] => Some(std::process::id().to_string()),
            [b'%', b'h', ..] => Some(machine::host_name().replace('/', "_")),
            [b'%', b'r', ..] => Some(rank::own().unwrap_or(0).to_string()),
            [b'%', b'%', ..] => Some("%".into()),
            _ => None,
        };
        rest = &after[usize::from(value.is_some())..];
        expanded.extend(value.map_or(vec![*first], String::into_bytes));
    }
    OsString::from_vec(expanded).into()
}
