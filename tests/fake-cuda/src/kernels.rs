//! The engine's own kernels, run on the CPU. A block has one thread, so this shows a kernel's
//! arithmetic, its bounds and how it shares work between blocks, but no race between threads.

use std::ffi::{CStr, c_char};

use gpu_offload_common::Precision;
use gpu_offload_kernels::{Array, Grid, Kernel, Named, Scalar, Thread, with_every_kernel};
use num_complex::{Complex32, Complex64};

use crate::faults::plant_wrong;
use crate::{export, memory};

const NOT_FOUND: u32 = 500;

type Function = unsafe extern "C" fn(*const u8);

#[derive(Clone, Copy)]
struct Block {
    place: usize,
    count: usize,
}

// SAFETY: `memory::host` checks that the array lies within an allocation.
unsafe impl Thread for Block {
    fn in_block(self) -> (usize, usize) {
        (0, 1)
    }

    fn in_grid(self) -> (usize, usize) {
        (self.place, self.count)
    }

    fn address(self, array: Array, entry_bytes: usize) -> *mut u8 {
        if array.rows == 0 || array.cols == 0 {
            return std::ptr::null_mut();
        }
        memory::host(
            array.address,
            ((array.cols - 1) * array.stride + array.rows) * entry_bytes,
        )
    }

    fn sync(self) {}

    fn reduce(self, own: [f64; 2], _: impl Fn([f64; 2], [f64; 2]) -> [f64; 2]) -> [f64; 2] {
        own
    }

    fn sqrt(self, value: f64) -> f64 {
        value.sqrt()
    }
}

/// # Safety
/// `argument` points to a `K`.
unsafe extern "C" fn run<K: Kernel + Named, T: Scalar>(argument: *const u8) {
    // SAFETY: the caller's promise.
    let kernel = unsafe { argument.cast::<K>().read() };
    let count = if matches!(kernel.grid(), Grid::OneBlock) {
        1
    } else {
        3
    };
    // A GPU promises no order, and this one is the least natural.
    (0..count)
        .rev()
        .for_each(|place| kernel.run::<T>(Block { place, count }));
    // SAFETY: every kernel's first argument is a matrix in its precision.
    let first = unsafe { argument.cast::<Array>().read() };
    let precision = Precision::ALL
        [2 * usize::from(T::COMPLEX) + usize::from(size_of::<T>() == 8 << u32::from(T::COMPLEX))];
    let sizes = (first.rows as i32, first.cols as i32);
    plant_wrong(
        K::NAME,
        memory::floats(precision, first.address, sizes, first.stride as i32),
    );
}

fn in_precision<K: Kernel + Named>(entry: &str) -> Option<Function> {
    match entry.strip_suffix(K::NAME)? {
        "s" => Some(run::<K, f32>),
        "d" => Some(run::<K, f64>),
        "c" => Some(run::<K, Complex32>),
        "z" => Some(run::<K, Complex64>),
        _ => None,
    }
}

fn find(entry: &str) -> Option<Function> {
    macro_rules! search {
        ($($module:ident::$kernel:ident),+) => {
            None$(.or(in_precision::<gpu_offload_kernels::$module::$kernel>(entry)))+
        };
    }
    with_every_kernel!(search)
}

export!(Driver, "cuModuleLoadData", fn(module: *mut *const c_char, ptx: *const c_char) { *module = libc::strdup(ptx) });
export!(Driver, "cuModuleGetFunction", fn(function: *mut Function, ptx: *const c_char, entry: *const c_char) {
    let [ptx, entry] = [ptx, entry].map(|text| CStr::from_ptr(text).to_string_lossy());
    let found = find(&entry).filter(|_| ptx.contains(&format!(".entry {entry}(")));
    found.map(|found| function.write(found)).map_or(NOT_FOUND, |()| 0)
});
export!(Driver, "cuLaunchKernel", fn(
    function: Function, blocks: u32, _: u32, _: u32, threads: u32, _: u32, _: u32, _: u32, _: usize, arguments: &*const u8, _: usize,
) {
    assert!(blocks > 0 && (32..=1024).contains(&threads) && threads.is_multiple_of(32));
    function(*arguments);
});
