//! Cholesky: posv, potrf, potrs and potri.

use std::ops::Range;

use gpu_offload_call::{Diagonal, Part};
use gpu_offload_call::{Number, RemoteArray};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, Step, Triangular, require};
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::lu::right_hand_sides;
use crate::job::Job;
use crate::link::{Pending, arrive, finite};

/// From this size, hiding the copies gains more than factoring in two steps loses.
const HALVES_FROM_BYTES: usize = 64 << 20;

/// potrf, and posv, which also solves.
pub fn factor(job: &Job) -> Result<()> {
    let (n, _) = job.sizes();
    job.require_room(Step::Potrf, n, n)?;
    let b = job
        .call
        .has("b")
        .then(|| right_hand_sides(job))
        .transpose()?;
    let solve = |lower: &Matrix| b.map_or(Ok(()), |b| substitute(job, lower, &b));
    if job.call.array("a").bytes() >= HALVES_FROM_BYTES {
        return factor_in_halves(job, solve);
    }
    let lower = load_and_factor(job, "a")?;
    solve(&lower)?;
    job.store_lower(lower, "a")
}

pub fn solve(job: &Job) -> Result<()> {
    job.require_nonzero_diagonal()?;
    substitute(
        job,
        &job.load_lower("a", Diagonal::Stored)?,
        &right_hand_sides(job)?,
    )
}

pub fn invert(job: &Job) -> Result<()> {
    job.require_nonzero_diagonal()?;
    let lower = job.load_lower("a", Diagonal::Stored)?;
    job.prepare_output("a", job.triangle(Diagonal::Stored))?;
    let inverse = job.identity(lower.rows(), lower.cols())?;
    job.gpu
        .blas
        .trsm(Triangular::new(b'R', b'L', b'N'), 1.0, &lower, &inverse)?;
    job.gpu
        .blas
        .rank_k(true, [b'L', b'C'], 1.0, (&inverse, None), 0.0, &lower)?;
    drop(inverse);
    job.store_lower(lower, "a")
}

/// The lower factor of the argument `name`, which the factor will replace.
pub fn load_and_factor(job: &Job, name: &'static str) -> Result<Matrix> {
    let lower = job.load_lower(name, Diagonal::Real)?;
    job.prepare_output(name, job.triangle(Diagonal::Real))?;
    let (check, n) = (Check::new(job), lower.rows());
    let image = job.zeros(n, 1)?;
    job.gpu.blas.hemv(&lower, &check.probe(n)?, &image)?;
    job.gpu.solver()?.potrf(&lower)?;
    let diagonal = job.read(job.call.array(name).diagonal())?;
    require_sound(job, &check, &lower, image, &diagonal).map(|()| lower)
}

/// Checks A = L Lᴴ, where `lower` is L with zeros above it. All that is left of A is its `diagonal`
/// and `image`, its product with the probe.
fn require_sound(
    job: &Job,
    check: &Check,
    lower: &Matrix,
    image: Matrix,
    diagonal: &[Number],
) -> Result<()> {
    // The Frobenius norm would cost a pass over the matrix. The diagonal's norm serves instead, since
    // it bounds a definite matrix's rounding errors; or the image's, if that is larger.
    let squares: f64 = diagonal.iter().map(|entry| entry.re * entry.re).sum();
    let norm = squares.sqrt().max(job.gpu.blas.norm(&image)?);
    let input = check.input_with_image(image, lower.rows(), norm);
    // cuBLAS's product with a triangle takes 14 times as long as that with the whole square.
    let residual = check.cholesky(&input, &check.result(lower));

    // Each pivot is what cancellation leaves of its diagonal entry. If that is only rounding errors,
    // the CPU might find it negative, and the program expects that error.
    let noise = job.noise(lower.rows());
    let mut pivots = job.fetch_diagonal(lower)?.into_iter().zip(diagonal);
    require(
        pivots.all(|(root, entry)| root.re * root.re > noise * entry.re),
        Reason::Singular,
    )?;
    check.require(residual, noise)
}

/// Factors `a` as two by two blocks, of which the later arrive, and the earlier leave, while the GPU
/// works on the others. While the last is leaving, `meanwhile` gets the lower factor.
fn factor_in_halves(job: &Job, meanwhile: impl FnOnce(&Matrix) -> Result<()>) -> Result<()> {
    let (blas, solver, host) = (&job.gpu.blas, job.gpu.solver()?, job.call.array("a"));
    let (n, triangle) = (host.rows(), job.triangle(Diagonal::Real));
    let upper = matches!(triangle, Part::Upper(_));
    let stored = job.zeros(n, n)?;
    let lower = if upper {
        job.zeros(n, n)?
    } else {
        stored.clone()
    };
    job.prepare_output_by_blocks("a", triangle)?;
    job.gpu.stream.finish()?;

    let load = |rows: Range<usize>, cols: Range<usize>, part| {
        let lower = lower.block(rows.clone(), cols.clone());
        let (rows, cols) = if upper { (cols, rows) } else { (rows, cols) };
        let host = host.block(rows.clone(), cols.clone());
        let stored = stored.block(rows, cols);
        let loading = job.operands.upload(host, part, &stored);
        let block = Block {
            host,
            part,
            stored,
            lower,
            upper,
        };
        (block, loading)
    };
    let half = (n / 2).next_multiple_of(128);
    let (first, first_load) = load(0..half, 0..half, triangle);
    let (corner, corner_load) = load(half..n, 0..half, Part::Whole);
    let (last, last_load) = load(half..n, half..n, triangle);
    let diagonal = job.read(host.diagonal())?;
    let check = Check::new(job);
    let (probe, image) = (check.probe(n)?, job.zeros(n, 1)?);
    let [x, y] = [&probe, &image].map(|column| [column.top(half), column.below(half)]);

    let mut peak = first.arrive(job, first_load)?;
    blas.hemv(&first.lower, &x[0], &y[0])?;
    solver.potrf(&first.lower)?;
    peak = peak.max(corner.arrive(job, corner_load)?);
    blas.gemm(1.0, (&corner.lower, b'N'), (&x[0], b'N'), 1.0, &y[1])?;
    blas.gemm(1.0, (&corner.lower, b'C'), (&x[1], b'N'), 1.0, &y[0])?;
    let across = Triangular::new(b'R', b'L', b'C');
    blas.trsm(across, 1.0, &first.lower, &corner.lower)?;
    job.require_moderate(peak.max(last.arrive(job, last_load)?))?;
    let mut storing = vec![first.leave(job)?, corner.leave(job)?];
    blas.hemv(&last.lower, &x[1], &y[1])?;
    blas.rank_k(
        true,
        [b'L', b'N'],
        -1.0,
        (&corner.lower, None),
        1.0,
        &last.lower,
    )?;
    solver.potrf(&last.lower)?;
    storing.push(last.leave(job)?);

    require_sound(job, &check, &lower, image, &diagonal)?;
    job.operands.keep_result(host, triangle, &stored);
    meanwhile(&lower)?;
    arrive(storing)
}

/// A block of the caller's triangle, its copy on the device, and its place in the lower factor.
/// Those two are one unless the triangle is the `upper`.
struct Block {
    host: RemoteArray,
    part: Part,
    stored: Matrix,
    lower: Matrix,
    upper: bool,
}

impl Block {
    /// Gives its largest entry.
    fn arrive(&self, job: &Job, loading: Pending) -> Result<f64> {
        let peak = finite(loading.wait()?)?;
        if self.upper {
            job.assign(&self.lower, &self.stored, b'C')?;
        }
        Ok(peak)
    }

    fn leave(&self, job: &Job) -> Result<Pending> {
        if self.upper {
            job.assign(&self.stored, &self.lower, b'C')?;
        }
        job.start_storing(&self.stored, self.part, self.host)
    }
}

fn substitute(job: &Job, lower: &Matrix, b: &Matrix) -> Result<()> {
    for trans in [b'N', b'C'] {
        job.gpu
            .blas
            .trsm(Triangular::new(b'L', b'L', trans), 1.0, lower, b)?;
    }
    job.store(b, Part::Whole, "b")
}
