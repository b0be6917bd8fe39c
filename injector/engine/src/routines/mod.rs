//! The GPU bodies of the routines, each generic over the four precisions.

mod algebra;
mod balance;
mod batch;
mod check;
mod cholesky;
mod condition;
mod geev;
mod hessenberg;
mod indefinite;
mod least_squares;
mod level2;
mod level3;
mod linpack;
mod lu;
mod permutation;
mod pivoted_cholesky;
mod pivoted_qr;
mod polar;
mod qr;
mod reflectors;
mod schur;
mod similarity;
mod svd;
mod sylvester;
mod symmetric;
mod triangular;

use gpu_offload_common::{Family, Reason};
use gpu_offload_cuda::{Result, require};

use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    use Family::*;
    require(!job.shape.is_too_large(), Reason::TooLarge)?;
    match job.shape.routine.family {
        Gemm | Gemmt | Symm | Hemm | Syrk | Herk | Syr2k | Her2k | Trmm | Trsm => level3::run(job),
        Gemv | Symv | Trmv | Trsv => level2::run(job),
        GemmBatch | GemmBatchStrided => batch::run(job),
        Gesv | Getrf => lu::factor(job),
        Getrs => lu::solve(job),
        Getri => lu::invert(job),
        Posv | Potrf => cholesky::factor(job),
        Potrs => cholesky::solve(job),
        Potri => cholesky::invert(job),
        Trtrs => triangular::solve(job),
        Trtri => triangular::invert(job),
        Sytrf | Hetrf | Sysv | Hesv => indefinite::factor(job),
        Sytrs | Hetrs => indefinite::solve(job),
        Pstrf => pivoted_cholesky::run(job),
        Geqrf => qr::factor(job),
        Geqrt => qr::factor_in_blocks(job),
        Geqp3 => pivoted_qr::factor(job),
        Gelsy => pivoted_qr::least_squares(job),
        Qrdc2 | Qrls => linpack::run(job),
        Orgqr => qr::generate(job),
        Ormqr => qr::multiply(job),
        Gels => least_squares::full_rank(job),
        Gelsd => least_squares::minimum_norm(job),
        Syev | Syevd | Syevr | Syevx | Sygv | Sygvd | Sygvx => symmetric::run(job),
        Gesdd | Gesvd => svd::run(job),
        Geev | Geevx => geev::run(job),
        Gehrd => hessenberg::reduce(job),
        Orghr => hessenberg::generate(job),
        Gees => schur::run(job),
        Trsyl => sylvester::run(job),
    }
}
