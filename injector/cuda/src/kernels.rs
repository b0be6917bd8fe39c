//! Loading and launching our own kernels.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys;
use gpu_offload_common::Precision;
use gpu_offload_kernels::{Grid, Kernel, Named};

use crate::fault::{Fault, Result};
use crate::lock;
use crate::{Stream, call};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
const ENTRY: &str = ".visible .entry ";

/// The kernels that have been loaded into a context, for good: their handles, as addresses.
#[derive(Clone, Default)]
pub struct Kernels(Arc<Mutex<HashMap<(Precision, &'static str), usize>>>);

impl Kernels {
    /// Queues a kernel. Its arrays must be as its fields describe them, in `precision`.
    pub fn launch<K: Kernel + Named>(
        &self,
        stream: Stream,
        precision: Precision,
        mut kernel: K,
    ) -> Result<()> {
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
        let function = self.function(stream, precision, K::NAME)?;
        let mut argument = (&raw mut kernel).cast();
        let (blocks, threads) = (blocks as u32, threads.next_multiple_of(WARP) as u32);
        // SAFETY: the function takes one `K`, which the driver copies before it returns.
        unsafe {
            call!(
                stream.driver,
                cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    stream.handle(),
                    &raw mut argument,
                    null_mut(),
                )
            )
        }
    }

    fn function(
        &self,
        stream: Stream,
        precision: Precision,
        name: &'static str,
    ) -> Result<sys::CUfunction> {
        let mut loaded = lock(&self.0);
        if let Some(&function) = loaded.get(&(precision, name)) {
            return Ok(function as sys::CUfunction);
        }
        let entry = format!("{}{name}", precision.letter());
        let texts = module_of(&entry)
            .and_then(|it| CString::new(it).ok())
            .zip(CString::new(entry).ok());
        let (source, entry) = texts.ok_or(Fault::Missing(name))?;
        let (driver, mut module, mut function) = (stream.driver, null_mut(), null_mut());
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
        loaded.insert((precision, name), function as usize);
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
