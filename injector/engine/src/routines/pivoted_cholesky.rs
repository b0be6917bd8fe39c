//! pstrf: Cholesky with complete pivoting, which stops at a semidefinite matrix's rank.

use gpu_offload_call::Diagonal;
use gpu_offload_call::NumberType;
use gpu_offload_common::{Precision, Reason};
use gpu_offload_cuda::{Matrix, Result, require};
use gpu_offload_kernels::symmetric::{CholeskyColumn, PivotDiagonal};
use gpu_offload_verify::HostOperator;
use gpu_offload_verify::equations::Equations;

use super::check::Check;
use super::indefinite::PANEL_WIDTH;
use super::permutation::{counted_from_one, inverse, natural};
use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    let (blas, check, n) = (&job.gpu.blas, Check::new(job), job.shape.n as usize);
    let a = job.load_lower("a", Diagonal::Real)?;
    job.prepare_output("a", job.triangle(Diagonal::Real))?;
    let (probe, image, norm) = (check.probe(n)?, job.zeros(n, 1)?, blas.norm(&a)?);
    blas.hemv(&a, &probe, &image)?;

    let diagonal: Vec<_> = job
        .read(job.call.array("a").diagonal())?
        .iter()
        .map(|it| it.re)
        .collect();
    let largest = diagonal.iter().copied().fold(0.0, f64::max);
    let threshold = match job.call.scalar("tol").re {
        ..0.0 => n as f64 * job.epsilon() / 2.0 * largest,
        given => given,
    };
    // LAPACK takes a positive first pivot whatever the threshold.
    require(largest > threshold, Reason::Singular)?;
    let (pivots, order) = eliminate(job, &a, diagonal, threshold)?;
    let rank = pivots
        .iter()
        .take_while(|&&pivot| pivot > threshold)
        .count();
    let doubt = 2.0 * (rank as f64).sqrt() * job.epsilon() * largest;
    require(
        pivots.iter().all(|pivot| (pivot - threshold).abs() > doubt),
        Reason::Borderline,
    )?;

    if rank < n {
        // The factor stands for A less what is left beyond the rank.
        let (x, left_over) = (job.gather_rows(&probe, &order)?, job.zeros(n, 1)?);
        blas.hemv(
            &a.block(rank..n, rank..n),
            &x.below(rank),
            &left_over.below(rank),
        )?;
        blas.add(
            -1.0,
            (&job.gather_rows(&left_over, &inverse(&order))?, b'N'),
            1.0,
            &image,
        )?;
    }
    let p = check.on_host(HostOperator::permutation(order.clone()));
    let l = &p * &check.factor(&a.columns(0..rank), b'L', b'N');
    check.require(
        check.cholesky(&check.input_with_image(image, n, norm), &l),
        job.noise(n),
    )?;
    job.store_lower(a, "a")?;
    job.put("piv", counted_from_one(&order));
    job.put("rank", [rank as f64]);
    job.put("info", [f64::from(rank < n)]);
    Ok(())
}

/// Factors a lower triangle in place for as long as a pivot exceeds `threshold`, and leaves the
/// Schur complement in the rest. Gives the pivots, then that one's diagonal, and the rows' order.
fn eliminate(
    job: &Job,
    a: &Matrix,
    diagonal: Vec<f64>,
    threshold: f64,
) -> Result<(Vec<f64>, Vec<usize>)> {
    let n = a.rows();
    let remaining = job.send(diagonal, NumberType::Float(Precision::D))?;
    let origins = job.send_indexes(&natural(n, false))?;
    for start in (0..n).step_by(PANEL_WIDTH) {
        let panel = start..n.min(start + PANEL_WIDTH);
        for k in panel.clone() {
            let step = PivotDiagonal {
                a: a.array(),
                remaining: remaining.array(),
                origins: origins.array(),
                k,
                threshold,
            };
            job.launch(step)?;
            job.launch(CholeskyColumn { step, start })?;
        }
        let pivots = job.fetch(&remaining.block(panel.clone(), 0..1))?;
        let end = start + pivots.iter().take_while(|it| it.re > threshold).count();
        if start < end && end < n {
            let (l, rest) = (a.block(end..n, start..end), a.block(end..n, end..n));
            job.gpu
                .blas
                .rank_k(true, *b"LN", -1.0, (&l, None), 1.0, &rest)?;
        }
        if end < panel.end {
            break;
        }
    }
    let pivots = job.fetch(&remaining)?.iter().map(|it| it.re).collect();
    Ok((pivots, job.fetch_indexes(&origins)?))
}
