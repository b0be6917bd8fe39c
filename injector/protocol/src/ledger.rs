//! The layout of the shared memory.

use gpu_offload_common::command::Identity;
use gpu_offload_common::{Reason, Routine, Shape};

use crate::{Count, InFlightCalls, Seconds, Table, Text};

/// What all the processes of a run have done.
#[repr(C)]
pub struct Ledger {
    tallies: [Tally; Routine::INDEXES],
    /// When it was made, in nanoseconds since 1970.
    pub created_ns: Count,
    /// The process that made it, by its id in its own namespace.
    pub creator: Count,
    /// Nonzero once the launcher has read it for the last time, or its creator has been detached.
    pub closed: Count,
    /// When a measured block last began or ended. No row takes calls from both sides of that.
    pub boundary_ns: Count,
    /// Nonzero once the shim has been loaded into any process.
    pub loaded: Count,
    /// The longest that a process waited for the GPU to start, in nanoseconds.
    pub start_up_wait_ns: Count,
    /// How many processes have offloaded calls.
    pub gpu_processes: Count,
    /// Nonzero once a process has loaded CUDA for itself.
    pub uses_cuda: Count,
    /// The large calls that are under way.
    pub in_flight: InFlightCalls,
    /// The time that calls spent on the GPU before it turned them down.
    pub declined_s: Seconds,
    /// The bytes that have gone to the GPU, and those that have come from it.
    pub traffic: [Count; 2],
    /// The bytes that did not have to go there, since they were kept.
    pub spared_bytes: Count,
    /// The first reason why a matrix that repeated could not be kept.
    pub not_kept: Text<512>,
    /// How many threads have made calls on the GPU.
    pub gpu_threads: Count,
    /// The most that one of them has saved against the predicted CPU time, in nanoseconds.
    pub best_saving_ns: Count,
    /// The first thing that the server complained of.
    pub trouble: Text<512>,
    /// The first process that the shim found itself unable to serve, and why.
    pub out_of_reach: Text<512>,
    /// The processes that made a call of interest.
    pub processes: Table<Process, 4096>,
    /// The paths of the libraries that recorded calls went to.
    pub libraries: Table<Text<512>, 256>,
    /// How many [`Calls`] rows have been asked for.
    pub rows: Count,
    /// Calls that found no row free.
    pub lost_calls: Count,
}

impl Ledger {
    /// One that only this process and its forks have.
    pub fn anonymous() -> Option<&'static Self> {
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_ANONYMOUS,
        );
        // SAFETY: a new mapping disturbs no other. It is never unmapped, and zeroes are an empty ledger.
        let ledger = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), size_of::<Self>(), access, kind, -1, 0);
            (start != libc::MAP_FAILED).then_some(())?;
            libc::madvise(start, size_of::<Self>(), libc::MADV_DONTDUMP);
            &*start.cast::<Self>()
        };
        ledger.created_ns.set(crate::unix_ns());
        Some(ledger)
    }

    /// One routine's counts.
    pub fn tally(&self, routine: Routine) -> &Tally {
        &self.tallies[routine.index()]
    }
}

/// One routine's counts.
#[repr(C)]
pub struct Tally {
    /// Calls that ran on the GPU.
    pub gpu: Count,
    cpu: [Count; Reason::ALL.len()],
    /// How long the calls on the GPU took.
    pub gpu_s: Seconds,
    /// How long they were predicted to take.
    pub predicted_gpu_s: Seconds,
    /// How long they were predicted to take on the CPU.
    pub predicted_cpu_s: Seconds,
    /// Nonzero if calls without vectors, or with them, gain from a GPU that was started ahead.
    pub worth_warming: [Count; 2],
    /// Calls that were computed both ways.
    pub verified: Count,
    /// Those of them whose results disagreed.
    pub disagreed: Count,
    /// The bits of the largest difference. Positive floats are ordered as their bits are.
    pub difference_bits: Count,
}

impl Tally {
    /// Calls that stayed on the CPU for a reason.
    pub fn cpu(&self, reason: Reason) -> &Count {
        &self.cpu[reason as usize]
    }
}

/// One process.
#[repr(C)]
pub struct Process {
    /// Its id.
    pub pid: Count,
    /// Its parent's.
    pub ppid: Count,
    /// Nonzero if it is a fork that has not called `exec`.
    pub forked: Count,
    /// When it began, in nanoseconds since 1970.
    pub start_ns: Count,
    /// When it was last known to be alive.
    pub end_ns: Count,
    /// Its CPU time by then.
    pub cpu_ns: Count,
    /// The most threads that it had when a call was recorded.
    pub threads: Count,
    /// One more than its rank in a parallel job, or zero.
    pub rank: Count,
    /// What a GPU that was started ahead would have saved it.
    pub saving_s: Seconds,
    program: Text<256>,
    script: Text<256>,
    hash: Text<32>,
}

impl Process {
    /// Records what it runs.
    pub fn set_identity(&self, identity: &Identity) {
        self.program.set_once(&identity.program);
        self.script
            .set_once(identity.script.as_deref().unwrap_or(""));
        self.hash.set_once(&identity.hash);
    }

    /// What it runs.
    pub fn identity(&self) -> Identity {
        Identity {
            program: self.program.get(),
            script: Some(self.script.get()).filter(|script| !script.is_empty()),
            hash: self.hash.get(),
        }
    }
}

/// A recorded call, or several short ones of one shape from one thread.
#[repr(C)]
pub struct Calls {
    /// How many have ended.
    pub count: Count,
    /// When the first began, in nanoseconds since 1970.
    pub start_ns: Count,
    /// Their total time.
    pub duration_ns: Count,
    /// The process.
    pub pid: Count,
    /// The thread.
    pub tid: Count,
    /// How many other calls they were made inside.
    pub depth: Count,
    /// The address to which they returned.
    pub caller: Count,
    /// A position in [`Ledger::libraries`].
    pub library: Count,
    /// For each of their operands, how many calls before seem to have read it unchanged.
    pub repeats: [Count; 2],
    shape: [Count; 5],
}

impl Calls {
    /// Records their shape.
    pub fn set_shape(&self, shape: &Shape) {
        let flags = u64::from(u32::from_le_bytes(shape.flags));
        let head = (shape.routine.index() as u64 + 1) << 32 | flags;
        for (cell, word) in self
            .shape
            .iter()
            .zip([head, shape.m, shape.n, shape.k, shape.batch])
            .rev()
        {
            cell.set(word);
        }
    }

    /// Their shape, once it has been recorded.
    pub fn shape(&self) -> Option<Shape> {
        let [head, m, n, k, batch] = self.shape.each_ref().map(Count::get);
        let routine = Routine::from_index(((head >> 32) as usize).checked_sub(1)?)?;
        Some(Shape::new(routine, &(head as u32).to_le_bytes(), m, n, k).with_batch(batch))
    }
}
