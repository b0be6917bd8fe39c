//! Moving matrices between ordinary memory and the device, which is most of what a call costs.
//!
//! The GPU reads pinned memory ten times faster than ordinary memory, but pinning a caller's arrays
//! costs more than copying them. So several threads each copy a piece into a small pinned buffer of
//! their own and send it on from there, and the other way round.

mod crew;
mod host;
mod part;
mod scan;
mod undo;

use gpu_offload_call::View;

pub use crew::{Crew, Pending};
pub use host::HostPool;
pub use part::{Diagonal, Part};
pub use scan::Peak;
pub use undo::Undo;

use crate::cuda::Direction;
use crate::matrix::Matrix;
use crew::Urgency;
use part::Pieces;

impl Crew {
    /// Starts copying `part` of `host` to `device`, which has its sizes. Nothing that is queued on
    /// the device may use that memory. Of the other triangle, some entries become zero.
    pub fn upload(&self, host: View, part: Part, device: &Matrix) -> Pending {
        self.transfer(Direction::Up, host, part, device)
    }

    /// Starts copying `part` of `device`, which has been computed, to `host`.
    pub fn download(&self, device: &Matrix, part: Part, host: View) -> Pending {
        self.transfer(Direction::Down, host, part, device)
    }

    fn transfer(&self, direction: Direction, host: View, part: Part, device: &Matrix) -> Pending {
        let pieces = Pieces::new(host, part, self.piece_bytes());
        let place = device.rectangle();
        self.submit(Urgency::Now, pieces.count(), move |index, lane| {
            let Some(piece) = pieces.get(index) else {
                return Ok(Peak::default());
            };
            let gathered = (direction == Direction::Up).then(|| piece.gather(lane.buffer));
            lane.stream.copy(direction, lane.buffer, piece.of(place))?;
            Ok(gathered.unwrap_or_else(|| piece.scatter(lane.buffer)))
        })
        .keeping(device)
    }

    /// Takes the page faults of a fresh output while the threads have nothing else to do.
    pub fn touch(&self, host: View) -> Option<Pending> {
        const STEP: usize = 4 << 20;
        const PAGE: usize = 4096;
        if host.stride() != host.rows() || host.bytes() < STEP {
            return None;
        }
        let (start, end) = (
            (host.at(0, 0) as usize).next_multiple_of(PAGE),
            host.at(0, host.cols()) as usize,
        );
        Some(
            self.submit(Urgency::Spare, (end - start) / STEP, move |index, _| {
                // SAFETY: this changes no contents. It fails, harmlessly, before Linux 5.14.
                unsafe {
                    libc::madvise(
                        (start + index * STEP) as *mut _,
                        STEP,
                        libc::MADV_POPULATE_WRITE,
                    )
                };
                Ok(Peak::default())
            }),
        )
    }
}
