//! The line of the user's own code at which each of a Python process's threads stands.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_offload_elf::names::file_name;
use gpu_offload_format::CallSite;
use py_spy::config::LockingStrategy;
use py_spy::{Config, Frame, PythonSpy};

use crate::names::{installed, is_numpy_or_scipy};

pub struct Interpreter(PythonSpy);

/// Whether a mapped file is Python's own.
pub fn is_interpreter(path: &str) -> bool {
    let name = file_name(path);
    name.strip_prefix("lib")
        .unwrap_or(name)
        .starts_with("python")
}

impl Interpreter {
    pub fn find(pid: u32) -> Option<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            full_filenames: true,
            collect_thread_names: false,
            ..Config::default()
        };
        catch_unwind(|| PythonSpy::new(pid.cast_signed(), &config))
            .ok()?
            .ok()
            .map(Self)
    }

    /// Each thread's line, with the id that the thread has for itself; none for the main thread.
    /// Before Python 3.11 the others' ids are not known. A stack that changes meanwhile gives nothing.
    pub fn lines(&mut self) -> Vec<(Option<u32>, CallSite)> {
        let stacks = catch_unwind(AssertUnwindSafe(|| self.0.get_stack_traces().ok()));
        let stacks = stacks.ok().flatten().unwrap_or_default();
        // The oldest comes last.
        let lines = stacks.iter().rev().enumerate().filter_map(|(age, stack)| {
            let id = if age == 0 {
                None
            } else {
                Some(stack.os_thread_id? as u32)
            };
            Some((id, own_line(&stack.frames)?))
        });
        lines.collect()
    }
}

/// The innermost frame that is the user's; or else that of an installed program, and not of NumPy or SciPy.
fn own_line(frames: &[Frame]) -> Option<CallSite> {
    let remoteness = |frame: &&Frame| match (installed(&frame.filename), frame.filename.as_str()) {
        (_, it) if is_numpy_or_scipy(it) => 2,
        (Some(_), _) => 1,
        (None, it) if it.contains("/lib/python3") || it.contains("/lib64/python3") => 3,
        (None, it) if it.starts_with("<frozen") || it.starts_with("<__array_function__") => 3,
        // The launcher that pip writes for a command.
        (None, it) if it.contains("/bin/") && !it.ends_with(".py") => 3,
        (None, _) => 0,
    };
    let frame = frames.iter().min_by_key(remoteness)?;
    Some(CallSite {
        function: frame.name.clone(),
        file: installed(&frame.filename)
            .unwrap_or(file_name(&frame.filename))
            .into(),
        line: frame.line.try_into().unwrap_or(0),
        duration_ns: 0,
    })
}
