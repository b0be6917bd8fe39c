//! The process that watches a command while it is recorded, and then reads its calls.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::inherited;
use super::signals::Set;

/// It is sent a line once the calls have been written. If its input ends without one, there are none.
pub struct Reader<'a> {
    words: &'a [OsString],
    early: Option<Child>,
}

impl<'a> Reader<'a> {
    /// Starts it ahead of the command, if there is room for another process.
    pub fn start(words: &'a [OsString]) -> Self {
        Self {
            words,
            early: spawn(words).ok(),
        }
    }

    /// Has it read the calls, and waits for it. One that has died meanwhile is started again.
    pub fn finish(self) -> io::Result<ExitStatus> {
        let mut early = self.early;
        early.take_if(|it| !matches!(it.try_wait(), Ok(None)));
        let mut child = early.map_or_else(|| spawn(self.words), Ok)?;
        // One that does not listen says why by its status.
        let _ = child.stdin.take().map(|mut input| input.write_all(b"\n"));
        child.wait()
    }
}

fn spawn(words: &[OsString]) -> io::Result<Child> {
    let mut command = Command::new(words.first().ok_or(io::ErrorKind::NotFound)?);
    command
        .args(&words[1..])
        .stdin(Stdio::piped())
        .stdout(io::stderr());
    // SAFETY: the launcher starts no threads while it records, so the child may do anything.
    unsafe {
        command.pre_exec(|| {
            // No Ctrl-C is to lose the trace.
            Set::all().mask(libc::SIG_BLOCK);
            inherited::release_files(&[0, 1, 2]);
            Ok(())
        })
    };
    command.spawn()
}
