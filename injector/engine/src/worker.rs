//! What one call at a time computes with.

use std::cell::{Cell, OnceCell};

use gpu_offload_cuda::{Blas, Context, Installation, Kernels, Math, Pool, Result, Solver, Stream};

/// A stream, and handles that queue their work on it. They take long to make, and so are reused.
pub struct Worker {
    pub stream: Stream,
    pub blas: Blas,
    pub kernels: Kernels,
    pub pool: Pool,
    installation: Installation,
    /// Loaded by the first LAPACK call: a job that only multiplies is spared its size.
    solver: OnceCell<Solver>,
    /// None after a change that failed.
    math: Cell<Option<Math>>,
}

impl Worker {
    pub fn new(
        context: Context,
        installation: Installation,
        kernels: Kernels,
        pool: Pool,
    ) -> Result<Self> {
        let stream = context.stream()?;
        Ok(Self {
            stream,
            blas: Blas::new(&installation, stream)?,
            kernels,
            pool,
            installation,
            solver: OnceCell::new(),
            math: Cell::new(Some(Math::Native)),
        })
    }

    pub fn solver(&self) -> Result<&Solver> {
        if let Some(solver) = self.solver.get() {
            return Ok(solver);
        }
        let solver = Solver::new(&self.installation, self.stream, self.pool.clone())?;
        Ok(self.solver.get_or_init(|| solver))
    }

    pub fn set_math(&self, math: Math) -> Result<()> {
        if self.math.take() != Some(math) {
            self.blas.set_math(math)?;
        }
        self.math.set(Some(math));
        Ok(())
    }
}
