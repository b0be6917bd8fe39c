//! GPU kernels for the steps that cuBLAS and cuSOLVER lack, such as pivot searches.
//!
//! The bindings' build script compiles this crate to PTX, which the driver compiles for the card,
//! so nobody needs a CUDA toolkit. The tests' stand-in for CUDA runs the same code on the CPU.
//!
//! A kernel is the struct of its arguments. It works with any number of blocks and threads, unless
//! it is [`Grid::OneBlock`], and its blocks never wait for each other. No entry's value, NaN
//! included, can lead it outside its arrays. Nothing may panic or stay a function of its own in the
//! PTX, hence `#[inline(always)]` and no slices.

#![cfg_attr(
    target_arch = "nvptx64",
    no_std,
    feature(abi_ptx, asm_experimental_arch, link_llvm_intrinsics, stdarch_nvptx),
    expect(internal_features, reason = "core has no warp shuffles")
)]

mod array;
pub mod copy;
pub mod householder;
pub mod permute;
#[cfg(target_arch = "nvptx64")]
mod ptx;
mod scalar;
pub mod sylvester;
pub mod symmetric;
mod thread;

pub use array::Array;
pub use scalar::Scalar;
pub use thread::Thread;

/// The arguments of a kernel, and its code.
pub trait Kernel: Copy {
    /// How many threads it can keep busy.
    fn grid(&self) -> Grid;

    /// What each thread does, where matrices hold numbers of type `T`.
    fn run<T: Scalar>(&self, thread: impl Thread);
}

/// How a kernel shares out its work.
#[derive(Clone, Copy, Debug)]
pub enum Grid {
    /// All threads work together.
    OneBlock,
    /// So many tasks, each for a block of so many threads.
    Blocks(usize, usize),
    /// So many tasks, each for one thread.
    Threads(usize),
}

/// A kernel's name. In the PTX, a precision's letter comes before it.
pub trait Named {
    /// That name.
    const NAME: &'static str;
}

/// Passes the list of all kernels to the macro `$then`.
#[macro_export]
macro_rules! with_every_kernel {
    ($then:ident) => {
        $then! {
            copy::CopyPart,
            householder::ColumnNorms, householder::PivotColumn, householder::MakeReflector,
            householder::ReflectColumns, householder::ReflectRows,
            permute::Gather, permute::SwapRows,
            sylvester::SolveTiles,
            symmetric::UpdateColumn, symmetric::Eliminate,
            symmetric::PivotDiagonal, symmetric::CholeskyColumn
        }
    };
}

macro_rules! name {
    ($($module:ident::$kernel:ident),+) => {
        $(impl Named for $module::$kernel {
            const NAME: &'static str = stringify!($kernel);
        })+
    };
}
with_every_kernel!(name);
