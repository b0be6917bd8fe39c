//! Recording calls for `gpu-offload measure`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpu_offload_common::Shape;
use gpu_offload_protocol::{Ledger, Row, unix_ns};

use crate::host;
use crate::member::Member;

/// A shorter call shares a row with others of its shape.
const SHORT: Duration = Duration::from_millis(1);
/// How long such a row takes more calls, which is the resolution of a timeline.
const WINDOW_NS: u64 = 250_000_000;
/// How many such rows a thread has at once, which bounds the memory that it takes.
const MOST_OPEN_ROWS: usize = 7000;
/// A call with more operations has its row from the start, in case the process is killed in it.
const LONG_OPS: f64 = 1e9;

/// One thread's rows that are still taking calls.
#[derive(Default)]
struct OpenRows {
    /// After a fork the rows are the parent's.
    owner: usize,
    opened_ns: u64,
    rows: HashMap<(Shape, [u8; 2], u32, usize, usize), Row>,
}

thread_local!(static OPEN: RefCell<OpenRows> = RefCell::default());

/// A call that is being timed.
pub struct Recording {
    member: &'static Member,
    library: &'static Path,
    caller: usize,
    shape: Shape,
    repeats: [u8; 2],
    depth: u32,
    start_ns: u64,
    row: Option<Row>,
}

impl Recording {
    /// Notes a call's start.
    pub fn begin(
        member: &'static Member,
        (library, caller): (&'static Path, usize),
        (shape, repeats): (Shape, [u8; 2]),
        depth: u32,
    ) -> Self {
        member.setup.recordings.fetch_add(1, SeqCst);
        let mut recording = Self {
            member,
            library,
            caller,
            shape,
            repeats,
            depth,
            start_ns: unix_ns(),
            row: None,
        };
        if shape.ops() > LONG_OPS {
            recording.row = recording.new_row();
        }
        recording
    }

    /// Notes its end.
    pub fn end(mut self, took: Duration) {
        let own_row = self.row.take();
        let shared_row = || {
            // The thread's variables may be gone, or in use below a signal handler.
            OPEN.try_with(|open| self.open_row(&mut *open.try_borrow_mut().ok()?))
                .ok()?
        };
        let row = own_row
            .or_else(|| (took < SHORT).then(shared_row)?)
            .or_else(|| self.new_row());
        if let Some(row) = row {
            row.duration_ns.add(took.as_nanos() as u64);
            row.count.add(1);
        } else if let Some(shared) = self.member.setup.shared {
            shared.ledger.lost_calls.add(1);
            if !shared.has_rows() {
                shared.ledger.out_of_reach.set_once(
                    "a process in a PID or user namespace of its own could not record its calls",
                );
            }
        }
        self.member.setup.recordings.fetch_sub(1, SeqCst);
    }

    fn open_row(&self, open: &mut OpenRows) -> Option<Row> {
        let owner = ptr::from_ref(self.member) as usize;
        let boundary_ns = self.member.setup.ledger()?.boundary_ns.get();
        let is_old = open.opened_ns.abs_diff(self.start_ns) > WINDOW_NS
            || (open.opened_ns..=self.start_ns).contains(&boundary_ns);
        if open.owner != owner || is_old || open.rows.len() == MOST_OPEN_ROWS {
            open.rows.clear();
            (open.owner, open.opened_ns) = (owner, self.start_ns);
        }
        let key = (
            self.shape,
            self.repeats,
            self.depth,
            ptr::from_ref(self.library).addr(),
            self.caller,
        );
        open.rows.get(&key).cloned().or_else(|| {
            open.rows.try_reserve(1).ok()?;
            let row = self.new_row()?;
            open.rows.insert(key, row.clone());
            Some(row)
        })
    }

    fn new_row(&self) -> Option<Row> {
        let process = self.member.entry()?;
        process.threads.raise(host::thread_count());
        let row = self.member.claim_row()?;
        row.start_ns.set(self.start_ns);
        row.pid.set(process.pid.get());
        row.tid.set(host::thread_id().into());
        row.caller.set(self.caller as u64);
        row.depth.set(self.depth.into());
        let library = library_number(self.member.setup.ledger()?, self.library);
        row.library.set(library.unwrap_or(usize::MAX) as u64);
        for (cell, repeats) in row.repeats.iter().zip(self.repeats) {
            cell.set(repeats.into());
        }
        row.set_shape(&self.shape);
        Some(row)
    }
}

fn library_number(ledger: &Ledger, path: &Path) -> Option<usize> {
    let (libraries, path) = (&ledger.libraries, path.to_string_lossy());
    libraries
        .entries()
        .iter()
        .position(|known| known.get() == path)
        .or_else(|| {
            let (number, entry) = libraries.claim()?;
            entry.set_once(&path);
            Some(number)
        })
}
