//! The check that every factorisation and decomposition passes before its call returns.
//!
//! cuSOLVER can report success with a wrong result. So the equations that define the result, which
//! `--verify` uses too, are applied to one pseudo-random vector. That reads each matrix only a few
//! times, and the vectors stay on the device so that it can run beside a download.

use std::cell::{Cell, RefCell};

use gpu_offload_call::Number;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Fault, Matrix, Result, Triangular, require};
use gpu_offload_verify::equations::{self, Equations};
use gpu_offload_verify::{HostOperator, relative};

use crate::job::Job;

/// A linear map of columns on the device. A fault on the way takes the place of the column.
pub type Operator<'a> = gpu_offload_verify::Operator<'a, Result<Matrix>>;

/// Tests equations on the device.
pub struct Check<'a> {
    job: &'a Job<'a>,
    /// The longest probe so far. The shorter ones are its first entries.
    probe: RefCell<Option<Matrix>>,
    /// What kept a residual from being computed.
    fault: Cell<Option<Fault>>,
}

impl<'a> Equations<'a> for Check<'a> {
    type Vector = Result<Matrix>;

    fn probe(&self, entries: usize) -> Result<Matrix> {
        let mut kept = self.probe.borrow_mut();
        let probe = match kept.take().filter(|probe| probe.rows() >= entries) {
            Some(probe) => probe,
            None => self.job.send(equations::probe(entries), self.job.own())?,
        };
        Ok(kept.insert(probe).top(entries))
    }

    fn distance(&self, one: Result<Matrix>, other: Result<Matrix>, norm: f64) -> f64 {
        let gap = || {
            let (blas, gap) = (&self.job.gpu.blas, self.job.copy(&one?)?);
            blas.add(1.0, (&other?, b'N'), -1.0, &gap)?;
            blas.norm(&gap)
        };
        let gap = gap().inspect_err(|&fault| self.fault.set(Some(fault)));
        relative(gap.unwrap_or(f64::INFINITY), norm)
    }
}

impl<'a> Check<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self {
            job,
            probe: RefCell::default(),
            fault: Cell::default(),
        }
    }

    /// Declines unless a residual of this check's equations is within `tolerance`.
    pub fn require(&self, residual: f64, tolerance: f64) -> Result<()> {
        let within = require(residual <= tolerance, Reason::FailedCheck);
        self.fault.take().map_or(within, Err)
    }

    /// An input that is about to be overwritten, kept as its `image` of the probe. That is all that
    /// the equation of a factorisation asks of it.
    pub fn input_with_image(&self, image: Matrix, cols: usize, norm: f64) -> Operator<'a> {
        Operator::new(image.rows(), cols, norm, move |_, _| Ok(image.clone()))
    }

    /// Likewise, for a general matrix.
    pub fn input(&self, a: &Matrix) -> Result<Operator<'a>> {
        let image = self.job.product((a, b'N'), &self.probe(a.cols())?)?;
        Ok(self.input_with_image(image, a.cols(), self.job.gpu.blas.norm(a)?))
    }

    /// A matrix whose Frobenius norm is `norm`.
    pub fn matrix(&self, a: &Matrix, norm: f64) -> Operator<'a> {
        let (job, a) = (self.job, a.clone());
        Operator::new(a.rows(), a.cols(), norm, move |x, adjoint| {
            job.product((&a, letter(adjoint)), &x?)
        })
    }

    /// A matrix of a result, whose norm no equation asks for.
    pub fn result(&self, v: &Matrix) -> Operator<'a> {
        self.matrix(v, 1.0)
    }

    /// The factor in the triangle `uplo` of A, with ones on the diagonal if `diag` is `b'U'`. Where
    /// A is not square, one of its two factors has a rectangle beside its triangle.
    pub fn factor(&self, a: &Matrix, uplo: u8, diag: u8) -> Operator<'a> {
        let (job, short) = (self.job, a.rows().min(a.cols()));
        let triangle = a.block(0..short, 0..short);
        let (rows, cols, rectangle) = match uplo {
            b'L' => (a.rows(), short, a.block(short..a.rows(), 0..short)),
            _ => (short, a.cols(), a.block(0..short, short..a.cols())),
        };
        Operator::new(rows, cols, 1.0, move |x: Result<Matrix>, adjoint| {
            let (blas, x, trans) = (&job.gpu.blas, x?, letter(adjoint));
            let y = job.matrix(if adjoint { cols } else { rows }, 1)?;
            job.assign(&y.top(short), &x.top(short), b'N')?;
            let how = Triangular::new(b'L', uplo, trans);
            blas.trmv(Triangular { diag, ..how }, &triangle, &y.top(short))?;
            if y.rows() > short {
                blas.gemm(1.0, (&rectangle, trans), (&x, b'N'), 0.0, &y.below(short))?;
            } else if x.rows() > short {
                blas.gemm(1.0, (&rectangle, trans), (&x.below(short), b'N'), 1.0, &y)?;
            }
            Ok(y)
        })
    }

    /// A map that is given by a vector on the host, such as pivots or eigenvalues.
    pub fn on_host(&self, map: HostOperator) -> Operator<'a> {
        let job = self.job;
        Operator::new(map.rows, map.cols, map.norm, move |x, adjoint| {
            job.send(map.apply(job.fetch(&x?)?, adjoint), job.own())
        })
    }

    /// A real diagonal matrix.
    pub fn diagonal(&self, values: &[f64]) -> Operator<'a> {
        let entries = values.iter().map(|&value| value.into());
        self.on_host(HostOperator::diagonal(entries.collect()))
    }

    /// The residual of eigenvalues alone, for an A whose Frobenius norm is `norm`.
    pub fn traces(&self, a: &Matrix, norm: f64, values: &[Number]) -> Result<f64> {
        let (job, blas) = (self.job, &self.job.gpu.blas);
        let with_adjoint = job.adjoint(a)?;
        blas.add(1.0, (a, b'N'), 1.0, &with_adjoint)?;
        let trace = job.fetch_diagonal(a)?.into_iter().sum();
        Ok(equations::traces(
            values,
            trace,
            norm,
            blas.norm(&with_adjoint)?,
        ))
    }
}

/// BLAS's `trans` for a matrix or its adjoint.
pub fn letter(adjoint: bool) -> u8 {
    if adjoint { b'C' } else { b'N' }
}
