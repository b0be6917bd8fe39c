//! One client's pinned buffers, and the transfers that a call starts through them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use gpu_offload_call::{Part, Piece, RemoteArray, may_stay_mapped};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, lock, require};
use gpu_offload_protocol::server::{BUFFER_BYTES, Task};

use super::pump::Link;
use super::transfer::{End, Port, Transfer};

/// More threads than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 14;
/// With two slots, one buffer is packed while the other travels.
const LEAST_SLOTS: usize = 2;
/// All clients pin less than 1 GiB. From half of that on, each gets only the least.
const MOST_PINNED_SLOTS: usize = (1 << 30) / BUFFER_BYTES - 1;
/// How long threads wait for each other without sleeping, where there are cores to spare.
const SPIN: Duration = Duration::from_millis(2);

/// What a call has to share the CPU with.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The cores that its client has.
    pub own_cores: usize,
    /// Those that all clients have.
    pub cores: usize,
    /// The calls under way, itself included.
    pub calls: usize,
}

/// A client's way to one GPU.
pub struct Staging {
    link: Arc<Link>,
    port: Arc<Port>,
    /// The first slot of each stretch that was pinned together.
    stretches: Vec<usize>,
    pinned: usize,
    piece_bytes: usize,
    spin: Duration,
}

/// A transfer under way. Dropping it gives up the pieces not yet begun and waits for the others.
#[must_use]
pub struct Pending {
    link: Arc<Link>,
    transfer: Arc<Transfer>,
    spin: Duration,
    /// Its memory stays out of the pool meanwhile.
    _matrix: Option<Matrix>,
}

impl Staging {
    pub(crate) fn new(link: Arc<Link>, port: Arc<Port>) -> Self {
        Self {
            link,
            port,
            stretches: Vec::new(),
            pinned: 0,
            piece_bytes: BUFFER_BYTES,
            spin: Duration::ZERO,
        }
    }

    /// Pins what a large call would, so that the first need not wait for that.
    pub fn pin_ahead(&mut self, load: Load) {
        let _ = (self.link.context.enter()).and_then(|_current| self.plan_for(f64::INFINITY, load));
    }

    /// Chooses threads, slots and the size of pieces for a call that moves `bytes`.
    pub(crate) fn plan_for(&mut self, bytes: f64, load: Load) -> Result<()> {
        /// Each piece costs the link a fixed delay, and the link idles while the first is packed. So
        /// the best size grows with the root of what one thread copies, and of the calls that fill that gap.
        const DELAY_IN_BYTES: f64 = 1.7e5;
        const SMALLEST: usize = 256 << 10;
        let threads = (load.cores / load.calls)
            .min(load.own_cores)
            .clamp(1, MOST_THREADS);
        self.piece_bytes = ((bytes / threads as f64 * DELAY_IN_BYTES * load.calls as f64).sqrt()
            as usize)
            .clamp(SMALLEST, BUFFER_BYTES);
        let threads = threads
            .min((bytes / self.piece_bytes as f64) as usize)
            .max(1);
        let wanted = 2 * threads + LEAST_SLOTS;
        self.pin(wanted)?;
        // A call keeps its client, this thread and at times the pump busy.
        let has_spare_cores = load.cores + 1 >= 3 * load.calls;
        self.spin = if has_spare_cores {
            SPIN
        } else {
            Duration::ZERO
        };
        let control = self.port.channel.control();
        self.port.slots.store(wanted.min(self.pinned), Relaxed);
        control
            .threads
            .store(threads.min(self.pinned / 2) as u32, Relaxed);
        control.spin_us.store(self.spin.as_micros() as u32, Relaxed);
        Ok(())
    }

    /// How long its threads spin before they sleep.
    pub fn spin(&self) -> Duration {
        self.spin
    }

    /// Gives its buffers' memory back, until the next call.
    pub fn release(&mut self) {
        if self.pinned == 0 {
            return;
        }
        let current = self.link.context.enter();
        for first in self.stretches.drain(..).filter(|_| current.is_ok()) {
            // If that fails, CUDA keeps pages that nothing else refers to.
            let _ = self.link.context.unpin(self.port.channel.buffer(first));
        }
        self.port.channel.release_buffers();
        self.link
            .pinned
            .fetch_sub(std::mem::take(&mut self.pinned), SeqCst);
    }

    /// Pins up to `wanted` slots in all, as far as the other clients and the job's memory allow.
    fn pin(&mut self, wanted: usize) -> Result<()> {
        if wanted <= self.pinned {
            return Ok(());
        }
        let is_plentiful = may_stay_mapped((wanted - self.pinned) * BUFFER_BYTES / 4);
        let mut more = 0;
        let grant = |all: usize| {
            let fits = is_plentiful && all + wanted - self.pinned <= MOST_PINNED_SLOTS / 2;
            more = if fits { wanted } else { LEAST_SLOTS }.saturating_sub(self.pinned);
            Some(all + more).filter(|&all| all <= MOST_PINNED_SLOTS)
        };
        require(
            self.link.pinned.fetch_update(SeqCst, SeqCst, grant).is_ok(),
            Reason::Queued,
        )?;
        if more > 0 {
            // SAFETY: buffers follow each other, and `release` unpins them before the port can go.
            let pinned = unsafe {
                self.link
                    .context
                    .pin(self.port.channel.buffer(self.pinned), more * BUFFER_BYTES)
            };
            pinned.inspect_err(|_| _ = self.link.pinned.fetch_sub(more, SeqCst))?;
            self.stretches.push(self.pinned);
            self.pinned += more;
        }
        Ok(())
    }

    /// Starts copying `part` of `host` to `device`, which has its sizes. Nothing that is queued on
    /// the device may use that memory. Of the other triangle, some entries become zero.
    pub(crate) fn upload(&self, host: RemoteArray, part: Part, device: &Matrix) -> Pending {
        self.with_device(Task::Gather, host, part, device)
    }

    /// Starts copying `part` of `device`, which has been computed, to `host`.
    pub(crate) fn download(&self, device: &Matrix, part: Part, host: RemoteArray) -> Pending {
        self.with_device(Task::Scatter, host, part, device)
    }

    /// The entries of a small array.
    pub(crate) fn read(&self, host: RemoteArray) -> Result<Vec<u8>> {
        let end = End::Server(vec![0; host.bytes()].into());
        let reading = self.start(
            Task::Gather,
            host,
            self.pieces(host, Part::Whole),
            end,
            None,
        );
        let transfer = Arc::clone(&reading.transfer);
        reading.wait()?;
        match &transfer.end {
            End::Server(bytes) => Ok(std::mem::take(&mut lock(bytes))),
            _ => Err(Reason::GpuError.into()),
        }
    }

    /// Starts handing over a small result, which the client writes once the call has succeeded.
    pub(crate) fn commit(&self, bytes: Vec<u8>, host: RemoteArray) -> Pending {
        self.start(
            Task::Commit,
            host,
            self.pieces(host, Part::Whole),
            End::Server(bytes.into()),
            None,
        )
    }

    /// Starts a task that moves nothing, on the `part` of a whole argument.
    pub(crate) fn instruct(&self, task: Task, host: RemoteArray, part: Part) -> Pending {
        self.start(
            task,
            host,
            vec![Piece {
                part,
                rows: 0..0,
                cols: 0..0,
            }],
            End::None,
            None,
        )
    }

    fn with_device(&self, task: Task, host: RemoteArray, part: Part, device: &Matrix) -> Pending {
        assert!(
            (host.rows(), host.cols(), host.number)
                == (device.rows(), device.cols(), device.number())
        );
        self.start(
            task,
            host,
            self.pieces(host, part),
            End::Device(device.rectangle()),
            Some(device.clone()),
        )
    }

    fn pieces(&self, host: RemoteArray, part: Part) -> Vec<Piece> {
        Piece::cut(
            host.region.sizes,
            part,
            self.piece_bytes / host.number.bytes(),
        )
    }

    fn start(
        &self,
        task: Task,
        array: RemoteArray,
        pieces: Vec<Piece>,
        end: End,
        matrix: Option<Matrix>,
    ) -> Pending {
        let transfer = Arc::new(Transfer {
            port: Arc::clone(&self.port),
            task,
            array,
            pieces_left: AtomicUsize::new(pieces.len()),
            pieces,
            end,
            waiter: thread::current(),
            result: Mutex::new(Ok(0.0)),
        });
        self.link.submit(Arc::clone(&transfer));
        Pending {
            link: Arc::clone(&self.link),
            transfer,
            spin: self.spin,
            _matrix: matrix,
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.release();
    }
}

impl Pending {
    /// Waits for the last piece, and gives nearly the largest magnitude of a real or imaginary part
    /// that the client saw; infinity if there was a NaN.
    pub fn wait(self) -> Result<f64> {
        self.await_end();
        *lock(&self.transfer.result)
    }

    fn await_end(&self) {
        let began = Instant::now();
        while !self.transfer.has_ended() {
            if began.elapsed() < self.spin {
                self.link.try_turn();
                thread::yield_now();
            } else {
                self.link.wake();
                thread::park();
            }
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !self.transfer.has_ended() {
            self.transfer.note(Err(Reason::GpuError.into()));
            self.await_end();
        }
    }
}

/// Where NaN and infinity go, and which floating-point flags they raise, is the CPU library's to say.
pub fn finite(peak: f64) -> Result<f64> {
    require(peak.is_finite(), Reason::NotFinite).map(|()| peak)
}

/// Waits for transfers, whose numbers must all be finite.
pub fn arrive(transfers: impl IntoIterator<Item = Pending>) -> Result<()> {
    transfers
        .into_iter()
        .try_for_each(|transfer| finite(transfer.wait()?).map(drop))
}
