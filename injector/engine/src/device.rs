//! Starting a GPU, and making calls on it side by side.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use gpu_offload_call::RemoteCall;
use gpu_offload_common::{Problem, Reason, Shape};
pub use gpu_offload_cuda::Card;
use gpu_offload_cuda::{
    Context, Driver, Fault, Installation, Kernels, Result, Stock, lock, newest_usable, require,
};
use gpu_offload_protocol::server::{Description, Keeping, Kept, Options};

use crate::cache::Cache;
use crate::job::Job;
pub use crate::link::Load;
use crate::link::{Link, Port, Staging};
use crate::operands::Operands;
use crate::precision::Exactness;
use crate::routines;
use crate::worker::Worker;

/// The driver, and the GPUs that it shows. None of them has been touched.
pub struct Cuda {
    driver: Driver,
    /// In CUDA's order.
    pub cards: Vec<Card>,
}

/// A started GPU.
pub struct Device {
    /// What it is.
    pub description: Description,
    context: Context,
    installation: Installation,
    kernels: Kernels,
    stock: Stock,
    cache: Cache,
    link: Arc<Link>,
    /// Those that no call has, with the last used last.
    workers: Mutex<Vec<Worker>>,
    exactness: Exactness,
    is_broken: AtomicBool,
}

impl Cuda {
    /// Loads the driver.
    pub fn load() -> std::result::Result<Self, Problem> {
        let driver = Driver::load()?;
        Ok(Self {
            driver,
            cards: driver.cards()?,
        })
    }

    /// Starts one of the cards. CUDA in `folders` comes before the system's.
    pub fn start(
        &self,
        ordinal: usize,
        folders: &[PathBuf],
    ) -> std::result::Result<Device, Problem> {
        let ((major, minor), card) = (self.driver.version()?, &self.cards[ordinal]);
        // A process holds one cuBLAS, which must do for every card.
        let oldest = self.cards.iter().map(|it| it.capability).min();
        let newest = newest_usable(major, oldest.unwrap_or(card.capability));
        let installation = Installation::find(newest, folders).ok_or_else(|| {
            let cause = format!("no cuBLAS was found that runs on this GPU and its driver (for CUDA {major}.{minor})");
            let package = match newest {
                13.. => "nvidia-cusolver",
                12 => "nvidia-cusolver-cu12",
                _ => return Problem::new(cause, "install an NVIDIA driver for CUDA 12 or later"),
            };
            let cure = format!("install CUDA {newest} (the toolkit, or `pip install {package}`), or name its lib folder in GPU_OFFLOAD_CUDA_PATH");
            Problem::new(cause, cure)
        })?;
        let context = self.driver.context(card)?;
        let _current = context.enter()?;
        let (kernels, stock) = (Kernels::default(), Stock::new(context));
        let worker = Worker::new(context, installation, kernels.clone(), stock.pool())?;
        Ok(Device {
            description: Description {
                gpu: card.name.clone(),
                pci_bus_id: card.pci_bus_id.clone(),
                cuda: format!(
                    "driver for CUDA {major}.{minor}, cuBLAS {}",
                    worker.blas.version()?
                ),
                library: installation.path().to_string_lossy().into(),
                memory_bytes: context.memory()?.1 as u64,
                is_exclusive: card.is_exclusive,
            },
            context,
            installation,
            kernels,
            cache: Cache::new(stock.clone()),
            stock,
            link: Link::start(context)?,
            workers: Mutex::new(vec![worker]),
            exactness: Exactness::new(),
            is_broken: AtomicBool::new(false),
        })
    }
}

impl Device {
    /// Gives a client's channel buffers on this GPU, as its calls need them.
    pub fn staging(&self, port: Arc<Port>) -> Staging {
        Staging::new(Arc::clone(&self.link), port)
    }

    /// Makes a client's call, or says why not.
    pub fn run(
        &self,
        staging: &mut Staging,
        call: &RemoteCall,
        options: Options,
        keeping: &Keeping,
        load: Load,
    ) -> std::result::Result<Kept, Reason> {
        self.try_run(staging, call, options, keeping, load)
            .map_err(Fault::reason)
    }

    /// Whether it has met an error that every later call would meet too.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(SeqCst)
    }

    /// Frees the device memory that no call is using.
    pub fn release_memory(&self) {
        if let Ok(_current) = self.context.enter() {
            self.cache.clear();
        }
    }

    /// Roughly, since a kept matrix may turn out not to serve.
    fn bytes_to_move(&self, call: &RemoteCall, keeping: &Keeping) -> f64 {
        let is_kept = |name| {
            let argument = call.shape().routine.position(name);
            keeping
                .tags
                .iter()
                .any(|it| Some(it.argument) == argument && self.cache.is_current(it))
        };
        call.shape().bytes() - call.shape().operand_bytes(Shape::OPERANDS.map(is_kept))
    }

    fn try_run(
        &self,
        staging: &mut Staging,
        call: &RemoteCall,
        options: Options,
        keeping: &Keeping,
        load: Load,
    ) -> Result<Kept> {
        require(call.shape().is_served(), Reason::UnsupportedOption)?;
        require(!call.is_trivial(), Reason::NothingToCompute)?;
        let mut run = || {
            let _current = self.context.enter()?;
            staging.plan_for(self.bytes_to_move(call, keeping), load)?;
            let idle = lock(&self.workers).pop();
            let new = || {
                Worker::new(
                    self.context,
                    self.installation,
                    self.kernels.clone(),
                    self.stock.pool(),
                )
            };
            let worker = idle.map_or_else(new, Ok)?;
            worker.pool.begin(options.max_gpu_memory, options.is_frozen);
            let operands = Operands::new(&self.cache, &worker, staging);
            let job = Job::new(&worker, call, staging, &operands);
            let result = (operands.look_up(call, keeping))
                .and_then(|()| self.exactness.set_mode(&job, options))
                .and_then(|()| routines::run(&job));
            let result = job.finish(result);
            // Other streams may have its memory only once this one is idle.
            let idle = worker.stream.finish();
            let result = result.and(idle).map(|()| operands.finish());
            if idle.is_ok() {
                worker.pool.end();
            }
            if matches!(result, Err(Fault::Declined(Reason::OutOfMemory))) {
                self.cache.clear();
            }
            lock(&self.workers).push(worker);
            result
        };
        let result = run();
        // An error that the context still reports is a sticky one.
        if matches!(result, Err(Fault::Status(..))) && !self.link.is_sound() {
            self.is_broken.store(true, SeqCst);
        }
        result
    }
}
