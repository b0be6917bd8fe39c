//! Loading and launching our own kernels.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_offload_common::Precision;
use gpu_offload_kernels::{Grid, Kernel, Named};

use super::{Stream, call};
use crate::fault::{Fault, Result};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
const ENTRY: &str = ".visible .entry ";

/// The kernels that have been loaded, for good. Their work goes to one stream.
pub struct Kernels {
    stream: Stream,
    loaded: RefCell<HashMap<(Precision, &'static str), sys::CUfunction>>,
}

// SAFETY: any thread may launch a function.
unsafe impl Send for Kernels {}

impl Kernels {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            loaded: RefCell::default(),
        }
    }

    /// Queues a kernel. Its arrays must be as its fields describe them, in `precision`.
    pub fn launch<K: Kernel + Named>(&self, precision: Precision, mut kernel: K) -> Result<()> {
        /// The fewest threads that any card's registers allow a block of the largest kernel.
        const MOST_THREADS: usize = 512;
        const FEW_THREADS: usize = 128;
        const WARP: usize = 32;
        let (blocks, threads) = match kernel.grid() {
            Grid::OneBlock => (1, MOST_THREADS),
            Grid::Blocks(blocks, threads) => (blocks, threads.clamp(1, MOST_THREADS)),
            Grid::Threads(threads) => (threads.div_ceil(FEW_THREADS), FEW_THREADS),
        };
        if blocks == 0 {
            return Ok(());
        }
        let function = self.function(precision, K::NAME)?;
        let mut argument = (&raw mut kernel).cast();
        let (blocks, threads) = (blocks as u32, threads.next_multiple_of(WARP) as u32);
        // SAFETY: the function takes one `K`, which the driver copies before it returns.
        unsafe {
            call!(
                self.stream.driver,
                cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    self.stream.handle(),
                    &raw mut argument,
                    null_mut(),
                )
            )
        }
    }

    fn function(&self, precision: Precision, name: &'static str) -> Result<sys::CUfunction> {
        if let Some(&function) = self.loaded.borrow().get(&(precision, name)) {
            return Ok(function);
        }
        let entry = format!("{}{name}", precision.letter());
        let texts = module_of(&entry)
            .and_then(|it| CString::new(it).ok())
            .zip(CString::new(entry).ok());
        let (source, entry) = texts.ok_or(Fault::Missing(name))?;
        let (driver, mut module, mut function) = (self.stream.driver, null_mut(), null_mut());
        // SAFETY: each reads a C string and writes one handle.
        unsafe {
            call!(
                driver,
                cuModuleLoadData(&raw mut module, source.as_ptr().cast())
            )?;
            call!(
                driver,
                cuModuleGetFunction(&raw mut function, module, entry.as_ptr())
            )?;
        }
        self.loaded.borrow_mut().insert((precision, name), function);
        Ok(function)
    }
}

/// The PTX of one entry point alone, since the driver compiles all that it is given.
fn module_of(entry: &str) -> Option<String> {
    let mut parts = PTX.split(ENTRY);
    let header = parts.next()?;
    let body = parts.find(|part| part.split('(').next() == Some(entry))?;
    Some([header, ENTRY, body].concat())
}
