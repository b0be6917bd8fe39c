//! Copies of a call's arrays, in memory that the program can attach.
//!
//! Only entries that the call has changed go back. The rest of an array may be another thread's, as
//! the other triangle can be, or may not exist, as the columns for eigenvalues that were not found.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::{slice, thread};

use gpu_offload_call::{Call, View, limits, may_stay_mapped};
use gpu_offload_common::Reason;
use gpu_offload_common::table::{Access, Kind};
use gpu_offload_protocol::Segment;

use crate::hook::Run;
use crate::memory;

/// Fills what a call only writes. It is NaN in both precisions, which no result from the GPU holds, and
/// no pivot of a matrix that fits in memory.
const UNWRITTEN: [u8; 4] = 0xfff7_a5a5_u32.to_le_bytes();
/// Each thread gets at least so much of an array.
const SHARE_BYTES: usize = 4 << 20;
const MOST_THREADS: usize = 8;

/// The last segment that was used, with its length. New pages take longer to get than to fill.
static SPARE: Mutex<Option<(Segment, usize)>> = Mutex::new(None);

/// A call on such copies.
pub struct Mirror {
    /// The call, for as long as this lives.
    pub call: Call,
    pid: i32,
    arrays: Vec<Array>,
    segment: Segment,
    length: usize,
    /// Where the list of runs begins.
    runs_at: usize,
}

struct Array {
    remote: View,
    local: View,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Input,
    Output,
    /// With room for what it held at first.
    Both(View),
}

impl Mirror {
    /// Fetches the inputs of a call that is under way in the process `pid`.
    pub fn new(pid: i32, remote: &Call) -> Result<Self, Reason> {
        // SAFETY: a call is used only where it has its bytes, in the segment that is kept beside it.
        let packed = |at: usize| unsafe { remote.packed_at(at as _) }.ok_or(Reason::HostMemory);
        let bytes = packed(0)?.1;
        // A column has one run, unless it is one of the few short ones with gaps.
        let columns: usize = remote
            .views()
            .map(|(_, view)| view.cols() + view.rows())
            .sum();
        let runs_at = 2 * bytes;
        let (segment, length) = take_segment(runs_at + columns * size_of::<Run>())?;
        let (call, first) = (packed(segment.start)?.0, packed(segment.start + bytes)?.0);
        let views = remote.views().zip(call.views()).zip(first.views());
        let arrays = views.filter_map(|(((arg, remote), (_, local)), (_, first))| {
            let role = match arg.array().map(|it| it.access) {
                Some(Access::Scratch) => return None,
                Some(Access::In) => Role::Input,
                Some(_) if call.reads(arg.name) => Role::Both(first),
                _ => Role::Output,
            };
            // Of a workspace, only the first entry is ever set.
            let rows = if matches!(arg.kind, Kind::Work(_)) {
                local.rows().min(1)
            } else {
                local.rows()
            };
            let [remote, local] = [remote, local].map(|it| it.block(0..rows, 0..it.cols()));
            (local.bytes() > 0).then_some(Array {
                remote,
                local,
                role,
            })
        });
        let mirror = Self {
            call,
            pid,
            arrays: arrays.collect(),
            segment,
            length,
            runs_at,
        };
        let is_whole = mirror
            .arrays
            .iter()
            .all(|it| it.in_parts(|part| part.fetch(pid)).iter().all(|&it| it));
        is_whole.then_some(mirror).ok_or(Reason::InvalidArgument)
    }

    /// Fetches the results, once the program's own library has made the call.
    pub fn fetch_results(&self) {
        for array in self
            .arrays
            .iter()
            .filter(|it| !matches!(it.role, Role::Input))
        {
            memory::read_array(self.pid, array.remote, array.local);
        }
    }

    /// Lists what has changed. Gives the segment's id, where in it the list is, and how long.
    pub fn list_changes(&self) -> Option<[usize; 3]> {
        let start = self.segment.start;
        let changes = |it: &Array| it.in_parts(|part| part.changes(start));
        let runs = Vec::from_iter(self.arrays.iter().flat_map(changes).flatten());
        (self.runs_at + size_of_val(&runs[..]) <= self.length).then(|| {
            // SAFETY: they fit there, and arrays end at multiples of a cache line.
            unsafe {
                ((self.segment.start + self.runs_at) as *mut Run)
                    .copy_from(runs.as_ptr(), runs.len())
            };
            [self.segment.id as usize, self.runs_at, runs.len()]
        })
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let own = Some((self.segment, self.length));
        free(if may_stay_mapped(self.length) {
            exchange_spare(own)
        } else {
            own
        });
    }
}

fn take_segment(bytes: usize) -> Result<(Segment, usize), Reason> {
    match exchange_spare(None) {
        Some(spare) if spare.1 >= bytes => return Ok(spare),
        other => free(other),
    }
    let fits = bytes as u64 <= limits::memory_left().min(limits::address_space_left()) / 2;
    let segment = fits.then(|| Segment::create(bytes).ok()).flatten();
    Ok((segment.ok_or(Reason::HostMemory)?, bytes))
}

fn exchange_spare(new: Option<(Segment, usize)>) -> Option<(Segment, usize)> {
    std::mem::replace(
        &mut SPARE.lock().unwrap_or_else(PoisonError::into_inner),
        new,
    )
}

fn free(unused: Option<(Segment, usize)>) {
    // SAFETY: no mirror has it.
    unused.inspect(|it| unsafe { it.0.detach() });
}

impl Array {
    /// Runs `work` on ranges of its columns, on several threads if it is large.
    fn in_parts<T: Send>(&self, work: impl Fn(Self) -> T + Sync) -> Vec<T> {
        let cores = || {
            thread::available_parallelism()
                .map_or(1, usize::from)
                .min(MOST_THREADS)
        };
        let parts = match self.local.bytes() / SHARE_BYTES {
            shares @ 2.. if limits::can_spare_threads() => shares.min(cores()),
            _ => 1,
        };
        let (cols, work) = (self.local.cols(), &work);
        let part = |index: usize| self.columns(index * cols / parts..(index + 1) * cols / parts);
        thread::scope(|scope| {
            let others =
                Vec::from_iter((1..parts).map(|index| scope.spawn(move || work(part(index)))));
            let joined = others
                .into_iter()
                .map(|it| it.join().expect("it does not panic"));
            [work(part(0))].into_iter().chain(joined).collect()
        })
    }

    fn columns(&self, cols: Range<usize>) -> Self {
        let cut = |view: View| view.block(0..view.rows(), cols.clone());
        let role = match self.role {
            Role::Both(first) => Role::Both(cut(first)),
            role => role,
        };
        Self {
            remote: cut(self.remote),
            local: cut(self.local),
            role,
        }
    }

    fn fetch(&self, pid: i32) -> bool {
        if let Role::Output = self.role {
            // SAFETY: the array has no padding, and only this thread has these columns.
            unsafe {
                slice::from_raw_parts_mut(self.local.at(0, 0).cast(), self.local.bytes() / 4)
            }
            .fill(UNWRITTEN);
            return true;
        }
        let is_whole = memory::read_array(pid, self.remote, self.local);
        if let Role::Both(first) = self.role {
            first.copy_from(self.local);
        }
        is_whole
    }

    /// The runs of changed entries, by their offsets from `start`.
    fn changes(&self, start: usize) -> Vec<Run> {
        let (mut runs, entry) = (Vec::new(), self.local.number().bytes());
        // SAFETY: the column is there, and nothing writes to it now.
        let column = |view: View, col| unsafe {
            slice::from_raw_parts(view.at(0, col), view.rows() * entry)
        };
        for col in 0..self.local.cols() {
            let now = column(self.local, col);
            let mut add = |rows: Range<usize>| {
                runs.push(Run {
                    address: self.remote.at(rows.start, col).addr(),
                    offset: self.local.at(rows.start, col).addr() - start,
                    bytes: rows.len() * entry,
                });
            };
            match self.role {
                Role::Input => break,
                // Entries between two changes are the call's too.
                Role::Both(first) => {
                    let pairs = || now.chunks(entry).zip(column(first, col).chunks(entry));
                    let ends = pairs()
                        .position(|(a, b)| a != b)
                        .zip(pairs().rposition(|(a, b)| a != b));
                    ends.inspect(|&(low, high)| add(low..high + 1));
                }
                Role::Output => {
                    let is_written = |row: usize| now[(row + 1) * entry - 4..][..4] != UNWRITTEN;
                    let (rows, mut row) = (self.local.rows(), 0);
                    while let Some(low) = (row..rows).find(|&it| is_written(it)) {
                        row = (low..rows).find(|&it| !is_written(it)).unwrap_or(rows);
                        add(low..row);
                    }
                }
            }
        }
        runs
    }
}
