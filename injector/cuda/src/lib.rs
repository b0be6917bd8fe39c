//! Checked calls into CUDA's libraries, and the device memory that they work on.
//!
//! Types and signatures are cudarc's, so the compiler checks every call. Its loader is not used: it
//! cannot be told which copy of a library to take, and it panics on a missing function.

mod blas;
mod driver;
mod fault;
mod kernels;
mod library;
mod matrix;
mod memory;
mod search;
mod solver;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use blas::{Blas, Math, Triangular, Vector};
pub use driver::{Card, Context, Direction, Driver, Event, Rectangle, Stream};
pub use fault::{Fault, Result, require};
pub use kernels::Kernels;
pub use matrix::Matrix;
pub use memory::{Block, Pool, Stock};
pub use search::{Installation, newest_usable};
pub use solver::{Solver, Step};

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls a function of a [`library::Library`] and turns its status into a `Result`.
///
/// With `by precision => [four names]` it calls that precision's function. Those differ from the
/// one that is named only in what their pointers point to.
macro_rules! call {
    ($library:expr, $function:ident($($arg:expr),* $(,)?)) => {
        $crate::call!(@at $library, 0, [stringify!($function)], $function($($arg),*))
    };
    ($library:expr, by $precision:expr => $names:expr, $function:ident($($arg:expr),* $(,)?)) => {
        $crate::call!(@at $library, $precision as usize, $names, $function($($arg),*))
    };
    (@at $library:expr, $index:expr, $names:expr, $function:ident($($arg:expr),*)) => {{
        use $crate::library::{Signature, Slot};
        static SLOTS: [Slot; 4] = [const { Slot::new() }; 4];
        let (library, name) = ($library, $names[$index]);
        let like: unsafe fn($($crate::call!(@hole $arg)),*) -> _ = sys::$function;
        match library.function(name, &SLOTS[$index]) {
            Ok(address) => library.check(name, like.at(address)($($arg),*)),
            Err(fault) => Err(fault),
        }
    }};
    (@hole $arg:expr) => { _ };
}
use call;

/// The names of a function in the four precisions.
macro_rules! typed {
    ($prefix:literal, $name:literal) => {
        $crate::typed!($prefix, $name, $name)
    };
    ($prefix:literal, $real:literal, $complex:literal) => {
        [
            concat!($prefix, "S", $real),
            concat!($prefix, "D", $real),
            concat!($prefix, "C", $complex),
            concat!($prefix, "Z", $complex),
        ]
    };
}
use typed;

/// Defines `operation` and `fill`, from LAPACK's letters to the enumerations that cuBLAS
/// and cuSOLVER each declare for themselves.
macro_rules! letters {
    () => {
        fn operation(
            letter: u8,
            precision: gpu_offload_common::Precision,
        ) -> sys::cublasOperation_t {
            match letter {
                b'N' => sys::cublasOperation_t::CUBLAS_OP_N,
                b'C' if precision.is_complex() => sys::cublasOperation_t::CUBLAS_OP_C,
                _ => sys::cublasOperation_t::CUBLAS_OP_T,
            }
        }

        fn fill(letter: u8) -> sys::cublasFillMode_t {
            match letter {
                b'U' => sys::cublasFillMode_t::CUBLAS_FILL_MODE_UPPER,
                _ => sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER,
            }
        }
    };
}
use letters;
