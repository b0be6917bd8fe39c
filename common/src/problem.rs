//! Errors for people.

use std::fmt;
use std::process::ExitCode;

/// What went wrong and what to do about it, a line each.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Problem {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub cure: String,
}

impl Problem {
    /// A problem with its cure.
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            cure: cure.into(),
        }
    }

    /// Writes the two lines to standard error and gives the status to end with.
    pub fn report(&self) -> ExitCode {
        use std::io::Write;
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(std::io::stderr(), "{self}");
        ExitCode::FAILURE
    }

    /// The problem that another of our programs has reported, from its standard error.
    pub fn from_stderr(stderr: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(stderr);
        let line = |label| {
            text.lines()
                .find_map(|line| line.trim().strip_prefix(label))
        };
        Some(Self::new(line("error: ")?, line("fix: ")?))
    }

    /// `text` with its control characters escaped, so that a name cannot steer the terminal.
    pub fn printable(text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        for c in text.chars() {
            if c.is_control() {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        shown
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "error: {}\n  fix: {}",
            Self::printable(&self.cause),
            Self::printable(&self.cure)
        )
    }
}

impl std::error::Error for Problem {}
