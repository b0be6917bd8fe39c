//! Moving matrices between ordinary memory and the device, which is most of what a call costs.
//!
//! The GPU reads pinned memory ten times faster than ordinary memory, but pinning a caller's arrays
//! costs more than copying them. So several threads each copy a piece into small pinned buffers of
//! their own and send it on from there, and the other way round.

mod batch;
mod copier;
mod copy_pool;
mod host;
mod lane;
mod part;
mod scan;
mod undo;

use std::sync::{Arc, Mutex};

use gpu_offload_call::View;

pub use copy_pool::{CopyPool, Pending};
pub use host::{HostPool, Spare};
pub use part::{Diagonal, Part};
pub use scan::Peak;
pub use undo::Undo;

use crate::cuda::Direction;
use crate::fault::Result;
use crate::guest::lock;
use crate::matrix::Matrix;
use batch::{Transfer, Work};
use copy_pool::Urgency;

impl CopyPool {
    /// Starts copying `part` of `host` to `device`, which has its sizes. Nothing that is queued on
    /// the device may use that memory. Of the other triangle, some entries become zero.
    /// A `backup` gets a copy on the way, which costs next to nothing.
    pub fn upload(&self, host: View, part: Part, device: &Matrix, backup: Option<View>) -> Pending {
        self.transfer(Direction::Up, host, part, device, backup)
    }

    /// Starts copying `part` of `device`, which has been computed, to `host`.
    pub fn download(&self, device: &Matrix, part: Part, host: View) -> Pending {
        self.transfer(Direction::Down, host, part, device, None)
    }

    fn transfer(
        &self,
        direction: Direction,
        host: View,
        part: Part,
        device: &Matrix,
        backup: Option<View>,
    ) -> Pending {
        let pieces = part::pieces(host, part, self.piece_bytes());
        let urgency = match direction {
            Direction::Up => Urgency::InTurn,
            Direction::Down => Urgency::First,
        };
        let count = pieces.len();
        let work = Work::Transfer(Transfer {
            direction,
            pieces,
            device: device.rectangle(),
            backup,
        });
        self.submit(urgency, count, work).keeping(device)
    }

    /// Has the threads do `work` for each index below `count`, and gives its results in order.
    pub fn share<T: Send + 'static>(
        &self,
        count: usize,
        work: impl Fn(usize) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let places: Arc<[Mutex<Option<T>>]> = (0..count).map(|_| Mutex::default()).collect();
        let results = Arc::clone(&places);
        let step = move |index: usize| *lock(&places[index]) = Some(work(index));
        self.submit(Urgency::InTurn, count, Work::Host(Box::new(step)))
            .wait()?;
        Ok(results.iter().filter_map(|it| lock(it).take()).collect())
    }

    /// Takes the page faults of a fresh output while the threads have nothing else to do.
    pub fn touch(&self, host: View) -> Option<Pending> {
        const STEP: usize = 2 << 20;
        const PAGE: usize = 4096;
        if host.stride() != host.rows() || host.bytes() < 2 * STEP {
            return None;
        }
        let (start, end) = (
            (host.at(0, 0) as usize).next_multiple_of(PAGE),
            host.at(0, host.cols()) as usize,
        );
        let populate = move |index| {
            let address = (start + index * STEP) as *mut _;
            // SAFETY: this changes no contents. It fails, harmlessly, before Linux 5.14.
            unsafe { libc::madvise(address, STEP, libc::MADV_POPULATE_WRITE) };
        };
        let work = Work::Host(Box::new(populate));
        Some(self.submit(Urgency::Spare, (end - start) / STEP, work))
    }
}
