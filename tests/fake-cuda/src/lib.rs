//! A stand-in for the CUDA driver, cuBLAS and cuSOLVER that computes with the system's OpenBLAS, so
//! that the real server can be tested with no GPU. It never ships.
//!
//! It is stricter than CUDA: the host cannot read device addresses, every access is checked against
//! its allocation, memory turns to NaN between calls, and misuse aborts the process.
//!
//! | Variable | Effect |
//! |---|---|
//! | `GPU_OFFLOAD_FAKE_CONTROL=FILE` | Through which a test counts calls, and makes one fail |
//! | `GPU_OFFLOAD_FAKE_HOLD=FUNCTION` | Calls of it wait until the test releases them there |
//! | `GPU_OFFLOAD_FAKE_CARDS=N` | How many GPUs there are, up to four. They share one memory |
//! | `GPU_OFFLOAD_FAKE_NAME=TEXT` | Their model |
//! | `GPU_OFFLOAD_FAKE_EXCLUSIVE=FILE` | Only the process that has locked that file gets a context |
//! | `GPU_OFFLOAD_FAKE_MEMORY=BYTES` | The size of the device's memory |
//! | `GPU_OFFLOAD_FAKE_TAKEN=BYTES` | How much of that other programs hold |
//! | `GPU_OFFLOAD_FAKE_CAPABILITY=N` | The compute capability times ten, such as 70 for Volta |
//! | `GPU_OFFLOAD_FAKE_DRIVER=N` | The newest CUDA that the driver runs, such as 12 |
//! | `GPU_OFFLOAD_FAKE_HOST_MIB=N` | Starting takes so much of the host's memory, for good |
//! | `GPU_OFFLOAD_FAKE_SLOW=FUNCTION:MS,...` | Each call of those functions takes so much longer, on the test's clock if it has one |
//! | `GPU_OFFLOAD_FAKE_SHARED=FILE` | Processes take turns at cuBLAS's and cuSOLVER's delays, by locking that file |
//! | `GPU_OFFLOAD_FAKE_WRONG=1` | Plants a wrong entry in each product, factorisation and decomposition |
//! | `GPU_OFFLOAD_FAKE_WRONG=RESULT[:N]` | Only in that result, such as `getrf.pivots` or a kernel's first array, and only the first N times |
//! | `GPU_OFFLOAD_FAKE_MOST_ROWS=N` | cuSOLVER's workspace queries refuse a matrix with more rows |
//! | `NVIDIA_TF32_OVERRIDE=1` | Rounds 32-bit products, as it can in cuBLAS |
//!
//! The pointers that the exports take are trusted as CUDA trusts them.

mod blas;
mod control;
mod driver;
mod faults;
mod fortran;
mod kernels;
mod memory;
mod solver;

/// Exports a function that can be made to fail with one library's statuses.
macro_rules! export {
    ($library:ident, $name:expr, fn($($arg:tt: $type:ty),* $(,)?) $body:block) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn function($($arg: $type),*) -> u32 {
                #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, reason = "most bodies use the caller's pointers")]
                // SAFETY: the arguments are as CUDA documents them.
                $crate::faults::step($crate::faults::Library::$library, $name, || unsafe { $body })
            }
        };
    };
}
use export;

/// Exports a function once for each pair of a precision and a name, with that precision as `$p`.
macro_rules! export_typed {
    ($library:ident, $p:ident in [$($precision:ident $name:literal),+], fn $args:tt $body:block) => {
        $(const _: () = {
            const $p: gpu_offload_common::Precision = gpu_offload_common::Precision::$precision;
            $crate::export!($library, $name, fn $args $body);
        };)+
    };
}
use export_typed;

fn number(name: &str) -> Option<usize> {
    variable(name).map(|text| text.parse().expect("a whole number"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("GPU_OFFLOAD_FAKE_{name}")).ok()
}
