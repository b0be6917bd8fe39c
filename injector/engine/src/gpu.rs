//! A started GPU: its context, handles, memory and copy threads.

use std::cell::OnceCell;
use std::env;
use std::path::Path;

use gpu_offload_call::backend::{Description, Failure, Settings, Text};

use crate::cuda::{Blas, Context, Driver, Installation, Kernels, Solver, Stream, newest_usable};
use crate::fault::{Fault, Result};
use crate::memory::Pool;
use crate::transfer::{CopyPool, HostPool};

/// Everything that calls share.
pub struct Gpu {
    pub context: Context,
    installation: Installation,
    pub settings: Settings,
    /// Loaded by the first LAPACK call: a program that only multiplies is spared its size.
    solver: OnceCell<Solver>,
    /// For 32 and 64 bits, whether products keep every digit, once that is known.
    pub exact: [Option<bool>; 2],
    /// Set by an error that leaves the context unusable.
    pub broken: bool,
    /// Where all computing is queued.
    pub stream: Stream,
    pub blas: Blas,
    pub kernels: Kernels,
    pub pool: Pool,
    pub host_pool: HostPool,
    pub copy_pool: CopyPool,
}

fn failure(cause: &str, cure: &str) -> Box<Failure> {
    Box::new(Failure {
        cause: Text::new(cause),
        cure: Text::new(cure),
    })
}

impl From<Fault> for Box<Failure> {
    fn from(fault: Fault) -> Self {
        const NO_DEVICE: u32 = 100;
        const INVALID_DEVICE: u32 = 101;
        let cause = format!("the GPU could not be started: {fault}");
        match fault {
            Fault::Missing(_) => failure(&cause, "install an NVIDIA driver for CUDA 12 or later"),
            Fault::Status(_, NO_DEVICE | INVALID_DEVICE) => failure(
                "CUDA shows no such GPU",
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            ),
            Fault::Declined(_) => failure(
                &cause,
                "wait for the GPU's other users, whom `nvidia-smi` lists",
            ),
            Fault::Status(..) => failure(
                &cause,
                "check that `nvidia-smi` works and that the GPU is not held exclusively",
            ),
        }
    }
}

impl Gpu {
    pub fn start(settings: &Settings) -> std::result::Result<(Self, Description), Box<Failure>> {
        let driver = Driver::load()?;
        let (major, minor) = driver.version()?;
        let newest = newest_usable(major, driver.capability(settings.device)?);
        let site = Path::new(settings.site_packages.as_str());
        let installation = Installation::find(newest, site).ok_or_else(|| {
            let cause = format!("no cuBLAS was found that runs on this GPU and its driver (for CUDA {major}.{minor})");
            let package = match newest {
                13.. => "nvidia-cusolver",
                12 => "nvidia-cusolver-cu12",
                _ => return failure(&cause, "install an NVIDIA driver for CUDA 12 or later"),
            };
            let cure = format!("install CUDA {newest} (the toolkit, or `pip install {package}`), or name its lib folder in GPU_OFFLOAD_CUDA_PATH");
            failure(&cause, &cure)
        })?;
        let context = driver.context(settings.device)?;
        let _current = context.enter()?;
        let stream = context.stream()?;
        let blas = Blas::new(&installation, stream)?;
        let [gpu, pci_bus_id] = context.names()?.map(|name| Text::new(&name));
        let description = Description {
            gpu,
            pci_bus_id,
            cuda: Text::new(&format!(
                "driver for CUDA {major}.{minor}, cuBLAS {}",
                blas.version()?
            )),
            library: Text::new(&installation.path().to_string_lossy()),
            memory_bytes: context.memory()?.1 as u64,
        };
        let limit = if settings.max_gpu_memory == 0 {
            usize::MAX / 2
        } else {
            settings.max_gpu_memory as usize
        };
        let gpu = Self {
            context,
            installation,
            settings: *settings,
            solver: OnceCell::new(),
            exact: [(!precision_may_be_overridden()).then_some(true); 2],
            broken: false,
            stream,
            blas,
            kernels: Kernels::new(stream),
            pool: Pool::new(context, limit, settings.is_frozen),
            host_pool: HostPool::default(),
            copy_pool: CopyPool::new(context)?,
        };
        Ok((gpu, description))
    }

    pub fn solver(&self) -> Result<&Solver> {
        if let Some(solver) = self.solver.get() {
            return Ok(solver);
        }
        let solver = Solver::new(
            &self.installation,
            self.stream,
            self.pool.clone(),
            self.host_pool.clone(),
        )?;
        Ok(self.solver.get_or_init(|| solver))
    }

    /// The address space that pooled memory takes, on the device and on the host.
    pub fn pooled_bytes(&self) -> usize {
        self.pool.spare_bytes() + self.host_pool.spare_bytes()
    }

    /// Frees pooled memory, on the device and on the host.
    pub fn give_memory_back(&self) {
        self.host_pool.trim();
        if let Ok(_current) = self.context.enter() {
            self.pool.trim();
        }
    }
}

/// Job scripts set variables that force TF32 or emulation on whatever a handle's mode is.
fn precision_may_be_overridden() -> bool {
    let prefixes = ["NVIDIA_TF32", "CUBLAS_EMULAT", "CUBLAS_FIXEDPOINT"];
    env::vars_os().any(|(name, _)| {
        prefixes
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    })
}
