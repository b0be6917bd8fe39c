//! How the tracer speaks: on standard error, and with names made printable.

use std::fmt::Display;
use std::io::{self, Write};

use gpu_offload_common::Problem;

pub fn say(line: impl Display) {
    // In one write, so that a command's own output does not split it. It may be closed.
    let _ = io::stderr().write_all((Problem::printable(&line.to_string()) + "\n").as_bytes());
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        // The second is the kernel program.
        let is_ours = ["gpu_offload", "program"]
            .iter()
            .any(|it| metadata.target().starts_with(it));
        metadata.level() <= log::max_level() && is_ours
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let label = if record.level() <= log::Level::Warn {
                "warning"
            } else {
                "note"
            };
            say(format_args!("{label}: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

pub fn log_to_stderr(verbose: bool) {
    let _ = log::set_logger(&Logger);
    log::set_max_level(if verbose {
        log::LevelFilter::Debug
    } else {
        log::LevelFilter::Warn
    });
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
