//! Symmetric and Hermitian indefinite systems: sytrf, sysv, sytrs, hetrf, hesv and hetrs.
//!
//! LAPACK factors an upper triangle from its last column back. With rows and columns reversed, that
//! is the factorisation of a lower triangle, so there is one algorithm.

use gpu_offload_call::Diagonal;
use gpu_offload_call::Part::{self, Whole};
use gpu_offload_call::{Number, NumberType};
use gpu_offload_common::{Family, Reason};
use gpu_offload_cuda::{Matrix, Result, Triangular, require};
use gpu_offload_kernels::permute::SwapRows;
use gpu_offload_kernels::symmetric::{Eliminate, Panel, UpdateColumn};
use gpu_offload_verify::HostOperator;
use gpu_offload_verify::bunch_kaufman::{Pivots, Tridiagonal};
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::lu::right_hand_sides;
use super::permutation::inverse;
use crate::job::Job;

/// A wider panel makes for faster products, and slower steps within it.
pub const PANEL_WIDTH: usize = 64;

/// The call's triangle.
#[derive(Clone, Copy)]
struct Form {
    upper: bool,
    hermitian: bool,
}

/// Pᵀ A P = L D Lᵀ, or Lᴴ.
struct Factors {
    form: Form,
    /// L below the diagonal, with every interchange applied to all of its columns.
    lower: Matrix,
    d: Tridiagonal,
    pivots: Pivots,
}

/// sytrf, and sysv, which also solves.
pub fn factor(job: &Job) -> Result<()> {
    let form = Form::of(job);
    let (a, peak) = form.load(job)?;
    let b = job
        .call
        .has("b")
        .then(|| right_hand_sides(job))
        .transpose()?;
    job.prepare_output("a", form.part(job))?;
    let (blas, check, n) = (&job.gpu.blas, Check::new(job), a.rows());
    let image = job.matrix(n, 1)?;
    blas.symm(
        form.hermitian,
        *b"LL",
        Number::ONE,
        [&a, &check.probe(n)?],
        Number::ZERO,
        &image,
    )?;
    let input = check.input_with_image(image, n, blas.norm(&a)?);

    let ipiv = eliminate(job, form, &a)?;
    let pivots = Pivots::parse(&ipiv, false).ok_or(Reason::FailedCheck)?;
    let factors = Factors::split(job, form, a, pivots)?;
    // A pivot that is only rounding errors might be zero on the CPU, and the program expects that.
    let sizes = factors.d.pivot_sizes(&factors.pivots);
    let negligible = job.noise(n) * sizes.clone().fold(peak, f64::max);
    require(
        sizes.into_iter().all(|size| size > negligible),
        Reason::Singular,
    )?;

    let p = check.on_host(HostOperator::permutation(factors.pivots.order()));
    let l = &p * &check.factor(&factors.lower, b'L', b'U');
    let d = check.on_host(factors.d.clone().into());
    let conjugation = check.on_host(HostOperator::conjugation_unless(form.hermitian, n));
    check.require(
        check.ldl(&input, [&l, &d, &conjugation]),
        job.elimination_noise(n),
    )?;
    if let Some(b) = b {
        factors.solve(job, b)?;
    }
    job.put("ipiv", factors.pivots.ipiv(form.upper));
    job.store(&factors.join(job)?, form.part(job), "a")
}

pub fn solve(job: &Job) -> Result<()> {
    let (form, ipiv) = (Form::of(job), job.read(job.call.array("ipiv"))?);
    // A pivot outside the matrix would be a wild access on the device.
    let pivots = Pivots::parse(&ipiv, form.upper).ok_or(Reason::InvalidArgument)?;
    let (a, _) = form.load(job)?;
    interchange_earlier_columns(job, &a, &pivots, false)?;
    let factors = Factors::split(job, form, a, pivots)?;
    require(
        factors
            .d
            .pivot_sizes(&factors.pivots)
            .all(|size| size > 0.0),
        Reason::Singular,
    )?;
    factors.solve(job, right_hand_sides(job)?)
}

/// Factors a lower triangle in place, and gives LAPACK's `ipiv`.
fn eliminate(job: &Job, form: Form, a: &Matrix) -> Result<Vec<Number>> {
    let n = a.rows();
    let (w, next) = (job.matrix(n, PANEL_WIDTH)?, job.send_indexes(&[0])?);
    let pivots = Matrix::new(&job.gpu.pool, n, 1, NumberType::Int32)?;
    let mut start = 0;
    while start < n {
        let panel = Panel {
            a: a.array(),
            w: w.array(),
            next: next.array(),
            start,
            hermitian: form.hermitian,
            reversed: form.upper,
        };
        for _ in start..n.min(start + PANEL_WIDTH - 1) {
            for of_rival in [false, true] {
                job.launch(UpdateColumn { panel, of_rival })?;
            }
            job.launch(Eliminate {
                panel,
                pivots: pivots.array(),
            })?;
        }
        let end = job.fetch_indexes(&next)?[0];
        require(
            start < end && end <= n.min(start + PANEL_WIDTH),
            Reason::FailedCheck,
        )?;
        let (l, ld) = (a.block(end..n, start..end), w.block(end..n, 0..end - start));
        let rest = a.block(end..n, end..n);
        job.multiply_into_triangle(b'L', -1.0, (&l, b'N'), (&ld, form.transpose()), 1.0, &rest)?;
        start = end;
    }
    job.fetch(&pivots)
}

/// LAPACK leaves each column of L as it was when it was found. This applies the later interchanges
/// to it, or if `backward` takes them back.
fn interchange_earlier_columns(
    job: &Job,
    a: &Matrix,
    pivots: &Pivots,
    backward: bool,
) -> Result<()> {
    let firsts = pivots
        .blocks
        .iter()
        .flat_map(|block| block.clone().map(|_| block.end));
    let (partners, firsts) = (
        job.send_indexes(&pivots.partners)?,
        job.send_indexes(&Vec::from_iter(firsts))?,
    );
    job.launch(SwapRows {
        a: a.array(),
        partners: partners.array(),
        firsts: firsts.array(),
        backward,
    })
}

impl Form {
    fn of(job: &Job) -> Self {
        Self {
            upper: job.shape.flag("uplo") == b'U',
            hermitian: matches!(
                job.shape.routine.family,
                Family::Hetrf | Family::Hesv | Family::Hetrs
            ),
        }
    }

    fn transpose(self) -> u8 {
        if self.hermitian { b'C' } else { b'T' }
    }

    fn part(self, job: &Job) -> Part {
        job.triangle(if self.hermitian {
            Diagonal::Real
        } else {
            Diagonal::Stored
        })
    }

    /// `a` as a lower triangle, and its largest entry.
    fn load(self, job: &Job) -> Result<(Matrix, f64)> {
        let (a, peak) = job.load(job.call.array("a"), self.part(job))?;
        Ok((job.reverse(a, [self.upper; 2])?, peak))
    }
}

impl Factors {
    /// Takes D out of a triangle that holds both factors.
    fn split(job: &Job, form: Form, lower: Matrix, pivots: Pivots) -> Result<Self> {
        let mut below = job.fetch_subdiagonal(&lower)?;
        let d = Tridiagonal::new(&pivots, job.fetch_diagonal(&lower)?, &below, form.hermitian);
        below
            .iter_mut()
            .zip(&d.below)
            .for_each(|(entry, of_d)| *entry -= of_d);
        job.set_subdiagonal(&lower, below)?;
        Ok(Self {
            form,
            lower,
            d,
            pivots,
        })
    }

    /// Both factors in one triangle, as LAPACK leaves them.
    fn join(self, job: &Job) -> Result<Matrix> {
        let of_l = job.fetch_subdiagonal(&self.lower)?;
        let both = of_l
            .iter()
            .zip(&self.d.below)
            .map(|(of_l, of_d)| of_l + of_d);
        job.set_subdiagonal(&self.lower, both.collect())?;
        interchange_earlier_columns(job, &self.lower, &self.pivots, true)?;
        job.reverse(self.lower, [self.form.upper; 2])
    }

    /// Solves for B, and stores the solution.
    fn solve(&self, job: &Job, b: Matrix) -> Result<()> {
        let (blas, n) = (&job.gpu.blas, b.rows());
        let mut order = self.pivots.order();
        if self.form.upper {
            order.iter_mut().for_each(|row| *row = n - 1 - *row);
        }
        let with_l = |trans| Triangular {
            diag: b'U',
            ..Triangular::new(b'L', b'L', trans)
        };
        let y = job.gather_rows(&b, &order).inspect(|_| drop(b))?;
        blas.trsm(with_l(b'N'), 1.0, &self.lower, &y)?;

        let (d, x) = (self.d.inverse(&self.pivots), job.copy(&y)?);
        job.scale(b'L', d.diagonal, &x)?;
        if self.pivots.blocks.len() < n {
            for (factors, from, to) in [
                (d.below, y.top(n - 1), x.below(1)),
                (d.above, y.below(1), x.top(n - 1)),
            ] {
                let terms = job.copy(&from)?;
                job.scale(b'L', factors, &terms)?;
                blas.add(1.0, (&terms, b'N'), 1.0, &to)?;
            }
        }
        blas.trsm(with_l(self.form.transpose()), 1.0, &self.lower, &x)?;
        job.store(&job.gather_rows(&x, &inverse(&order))?, Whole, "b")
    }
}
