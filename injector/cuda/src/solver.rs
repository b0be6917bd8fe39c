//! cuSOLVER, with one function for the four precisions.
//!
//! Every call here relies on the same things: sizes come from the [`Matrix`] arguments, which are
//! allocated; workspaces have the sizes that cuSOLVER asked for, and live until the stream is idle.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cusolver::sys;
use gpu_offload_call::{Mapping, NumberType};
use gpu_offload_common::{Precision, Reason};

use crate::fault::{Fault, Result, require};
use crate::library::Library;
use crate::matrix::Matrix;
use crate::memory::{Block, Pool};
use crate::{Direction, Installation, Stream, call, letters};

letters!();

/// A handle whose work goes to one stream. It is never destroyed.
#[derive(Debug)]
pub struct Solver {
    library: Library,
    handle: sys::cusolverDnHandle_t,
    params: sys::cusolverDnParams_t,
    stream: Stream,
    pool: Pool,
}

// SAFETY: a handle may move between threads.
unsafe impl Send for Solver {}

/// A function that takes a workspace.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// LU.
    Getrf,
    /// Cholesky.
    Potrf,
    /// QR.
    Geqrf,
    /// A symmetric eigenproblem.
    Syevd {
        /// Whether with eigenvectors.
        vectors: bool,
    },
    /// A general one.
    Geev {
        /// Whether with eigenvectors.
        vectors: bool,
    },
}

/// The bytes of workspace that a step needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub device: usize,
    host: usize,
}

/// Workspaces on the device and on the host, and the status.
struct Work {
    device: Block,
    host: Option<Mapping>,
    info: Matrix,
}

fn data_type(precision: Precision) -> sys::cudaDataType {
    match precision {
        Precision::S => sys::cudaDataType::CUDA_R_32F,
        Precision::D => sys::cudaDataType::CUDA_R_64F,
        Precision::C => sys::cudaDataType::CUDA_C_32F,
        Precision::Z => sys::cudaDataType::CUDA_C_64F,
    }
}

fn job(vectors: bool) -> sys::cusolverEigMode_t {
    if vectors {
        sys::cusolverEigMode_t::CUSOLVER_EIG_MODE_VECTOR
    } else {
        sys::cusolverEigMode_t::CUSOLVER_EIG_MODE_NOVECTOR
    }
}

/// Calls `$function`, which does `$step` on the matrix `$a`. It gets the handles, these arguments,
/// the workspaces and `info`. A positive `info` declines the call for `$failure`.
macro_rules! with_workspace {
    ($self:ident, $step:expr, $a:ident, $failure:expr, $function:ident($($arg:expr),* $(,)?)) => {{
        let needs = $self.needs($step, $a.precision(), $a.rows(), $a.cols())?;
        let mut work = $self.work(needs)?;
        let launched = call!($self.library, $function(
            $self.handle, $self.params, $($arg,)*
            work.device.ptr(), needs.device, work.host.as_mut().map_or(std::ptr::dangling_mut(), Mapping::address).cast(), needs.host, work.info.ptr(),
        ));
        $self.conclude(launched, &work, $failure)
    }};
}

impl Solver {
    /// Loads cuSOLVER, whose workspaces then come from `pool`.
    pub fn new(installation: &Installation, stream: Stream, pool: Pool) -> Result<Self> {
        let library = installation.solver().ok_or(Fault::Missing("libcusolver"))?;
        let mut solver = Self {
            library,
            handle: null_mut(),
            params: null_mut(),
            stream,
            pool,
        };
        // SAFETY: the first two write one handle each; the stream outlives them.
        unsafe {
            call!(library, cusolverDnCreate(&raw mut solver.handle))?;
            call!(library, cusolverDnCreateParams(&raw mut solver.params))?;
            call!(library, cusolverDnSetStream(solver.handle, stream.handle()))?;
        }
        Ok(solver)
    }

    /// Asks what a step needs for a matrix of these sizes. Some versions refuse sizes whose
    /// workspace overflows a count.
    pub fn needs(
        &self,
        step: Step,
        precision: Precision,
        rows: usize,
        cols: usize,
    ) -> Result<Needs> {
        const INVALID_VALUE: u32 = 3;
        let (t, m, n) = (data_type(precision), rows as i64, cols as i64);
        let real = data_type(precision.real());
        let (array, mut needs) = (self.pool.take(1)?, Needs::default());
        let a: *mut c_void = array.ptr();
        macro_rules! ask {
            ($query:ident($($arg:expr),*)) => {
                call!(self.library, $query(self.handle, self.params, $($arg,)* t, &raw mut needs.device, &raw mut needs.host))
            };
        }
        // SAFETY: a query writes the two sizes, and reads no array.
        let answer = unsafe {
            match step {
                Step::Getrf => ask!(cusolverDnXgetrf_bufferSize(m, n, t, a, m)),
                Step::Potrf => ask!(cusolverDnXpotrf_bufferSize(fill(b'L'), n, t, a, n)),
                Step::Geqrf => ask!(cusolverDnXgeqrf_bufferSize(m, n, t, a, m, t, a)),
                Step::Syevd { vectors } => ask! {
                    cusolverDnXsyevd_bufferSize(job(vectors), fill(b'L'), n, t, a, n, real, a)
                },
                Step::Geev { vectors } => ask! {
                    cusolverDnXgeev_bufferSize(
                        job(false), job(vectors), n, t, a, n, t, a, t, null_mut(), n, t, a, n
                    )
                },
            }
        };
        match answer {
            Err(Fault::Status(_, INVALID_VALUE)) => Err(Reason::TooLarge.into()),
            _ => answer.map(|()| needs),
        }
    }

    fn work(&self, needs: Needs) -> Result<Work> {
        let info = Matrix::new(&self.pool, 1, 1, NumberType::Int32)?;
        self.stream.clear(info.address(), size_of::<i32>())?;
        Ok(Work {
            device: self.pool.take(needs.device)?,
            host: (needs.host > 0)
                .then(|| Mapping::new(needs.host).ok_or(Reason::HostMemory))
                .transpose()?,
            info,
        })
    }

    /// Waits for a call, and declines for `failure` if its `info` is positive.
    fn conclude(&self, launched: Result<()>, work: &Work, failure: Reason) -> Result<()> {
        if launched.is_err() {
            // Part of it may be running, on the host's workspace too.
            return self.stream.finish().and(launched);
        }
        let mut info = [0; size_of::<i32>()];
        self.stream
            .copy(Direction::Down, &mut info, work.info.rectangle())?;
        let info = i32::from_ne_bytes(info);
        require(info >= 0, Reason::GpuError)?;
        require(info == 0, failure)
    }

    /// LU with 64-bit pivots.
    pub fn getrf(&self, a: &Matrix, pivots: &Matrix) -> Result<()> {
        let t = data_type(a.precision());
        // SAFETY: see the module's note.
        unsafe {
            with_workspace! { self, Step::Getrf, a, Reason::Singular, cusolverDnXgetrf(
                a.m().into(), a.n().into(), t, a.ptr(), a.ld().into(), pivots.ptr(), t,
            )}
        }
    }

    /// Replaces B by op(A)⁻¹ B, given A's LU factors.
    pub fn getrs(&self, trans: u8, lu: &Matrix, pivots: &Matrix, b: &Matrix) -> Result<()> {
        let (t, work) = (data_type(lu.precision()), self.work(Needs::default())?);
        // SAFETY: see the module's note.
        let launched = unsafe {
            call!(
                self.library,
                cusolverDnXgetrs(
                    self.handle,
                    self.params,
                    operation(trans, lu.precision()),
                    b.m().into(),
                    b.n().into(),
                    t,
                    lu.ptr(),
                    lu.ld().into(),
                    pivots.ptr(),
                    t,
                    b.ptr(),
                    b.ld().into(),
                    work.info.ptr(),
                )
            )
        };
        self.conclude(launched, &work, Reason::Singular)
    }

    /// Cholesky, in the lower triangle.
    pub fn potrf(&self, a: &Matrix) -> Result<()> {
        let t = data_type(a.precision());
        // SAFETY: see the module's note.
        unsafe {
            with_workspace! { self, Step::Potrf, a, Reason::Singular, cusolverDnXpotrf(
                fill(b'L'), a.n().into(), t, a.ptr(), a.ld().into(), t,
            )}
        }
    }

    /// Replaces A by R and the reflectors of Q.
    pub fn geqrf(&self, a: &Matrix, tau: &Matrix) -> Result<()> {
        let t = data_type(a.precision());
        // SAFETY: see the module's note.
        unsafe {
            with_workspace! { self, Step::Geqrf, a, Reason::GpuError, cusolverDnXgeqrf(
                a.m().into(), a.n().into(), t, a.ptr(), a.ld().into(), t, tau.ptr(), t,
            )}
        }
    }

    /// Rising eigenvalues from the lower triangle, and if asked the eigenvectors in place of A.
    pub fn syevd(&self, vectors: bool, a: &Matrix, w: &Matrix) -> Result<()> {
        let t = data_type(a.precision());
        // SAFETY: see the module's note.
        unsafe {
            with_workspace! { self, Step::Syevd { vectors }, a, Reason::NoConvergence, cusolverDnXsyevd(
                job(vectors), fill(b'L'), a.n().into(), t, a.ptr(), a.ld().into(),
                data_type(w.precision()), w.ptr(), t,
            )}
        }
    }

    /// Eigenvalues, and right eigenvectors if there is a matrix for them. For a real A, `w` has a
    /// column of real parts and one of imaginary parts.
    pub fn geev(&self, a: &Matrix, w: &Matrix, right: Option<&Matrix>) -> Result<()> {
        let (t, ld) = (data_type(a.precision()), right.unwrap_or(a).ld().into());
        let vectors: *mut c_void = right.map_or(null_mut(), Matrix::ptr);
        let step = Step::Geev {
            vectors: right.is_some(),
        };
        // SAFETY: see the module's note. Vectors that are not asked for are not referenced.
        unsafe {
            with_workspace! { self, step, a, Reason::NoConvergence, cusolverDnXgeev(
                job(false), job(right.is_some()), a.n().into(), t, a.ptr(), a.ld().into(),
                t, w.ptr(), t, null_mut(), ld, t, vectors, ld, t,
            )}
        }
    }
}
