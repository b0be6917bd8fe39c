//! The Q of a QR factorisation, applied from its Householder reflectors with cuBLAS.
//!
//! cuSOLVER's own `ormqr` wants a workspace of hundreds of entries for each row, and refuses tall
//! matrices when that count overflows. Here the workspace does not grow with the rows.

use gpu_offload_cuda::{Matrix, Result, Triangular};

use crate::job::Job;

/// Wider blocks make for faster products, and take longer to set up.
const BLOCK_WIDTH: usize = 512;

/// Consecutive reflectors, whose product is I - V T Vᴴ.
struct Block {
    /// The first one's column, and the first row that it acts on.
    start: usize,
    /// The top square of V, with its ones and zeros written out.
    top: Matrix,
    /// The rest of V, if there is any.
    below: Option<Matrix>,
    t: Matrix,
}

/// A product of reflectors.
pub struct Reflectors(Vec<Block>);

impl Reflectors {
    /// Those that LAPACK's `geqrf` leaves below the diagonal of `factors`, and in `tau`.
    pub fn new(job: &Job, factors: &Matrix, tau: &Matrix) -> Result<Self> {
        Self::in_blocks_of(BLOCK_WIDTH, job, factors, tau)
    }

    /// Likewise, with so many in each block but the last.
    pub fn in_blocks_of(width: usize, job: &Job, factors: &Matrix, tau: &Matrix) -> Result<Self> {
        let (blas, count) = (&job.gpu.blas, tau.rows());
        let widest = count.min(width);
        let identity = job.identity(widest, widest)?;
        let unit = |uplo| Triangular {
            diag: b'U',
            ..Triangular::new(b'L', uplo, b'N')
        };
        let block = |start: usize| {
            let end = count.min(start + widest);
            let (width, tau) = (end - start, tau.block(start..end, 0..1));
            let panel = factors.block(start..factors.rows(), start..end);
            let (top, identity) = (
                job.matrix(width, width)?,
                identity.block(0..width, 0..width),
            );
            blas.trmm(unit(b'L'), 1.0, [&panel.top(width), &identity], &top)?;
            let below = Some(panel.below(width)).filter(|below| below.rows() > 0);

            // T solves (I + D S) T = D, where D holds tau and S is the strict upper triangle of Vᴴ V.
            let gram = job.product((&top, b'C'), &top)?;
            if let Some(below) = &below {
                blas.gemm(1.0, (below, b'C'), (below, b'N'), 1.0, &gram)?;
            }
            blas.scale(b'L', &tau, &gram)?;
            let t = job.zeros(width, width)?;
            job.assign(&t.diagonal(), &tau, b'T')?;
            blas.trsm(unit(b'U'), 1.0, &gram, &t)?;
            Ok(Block {
                start,
                top,
                below,
                t,
            })
        };
        let blocks = (0..count).step_by(widest).map(block);
        blocks.collect::<Result<_>>().map(Self)
    }

    /// Each block's first column, and its upper triangular T.
    pub fn triangles(&self) -> impl Iterator<Item = (usize, &Matrix)> {
        self.0.iter().map(|block| (block.start, &block.t))
    }

    /// Replaces C by Q C, or for `b'C'` by Qᴴ C.
    pub fn apply(&self, job: &Job, trans: u8, c: &Matrix) -> Result<()> {
        let apply = |block: &Block| block.apply(job, trans, &c.below(block.start));
        match trans {
            b'N' => self.0.iter().rev().try_for_each(apply),
            _ => self.0.iter().try_for_each(apply),
        }
    }

    /// Replaces `factors`, whose first columns hold these reflectors, by as many columns of Q.
    pub fn generate(self, job: &Job, factors: &Matrix) -> Result<()> {
        let ones = job.send(std::iter::repeat_n(1.0, factors.cols()), job.own())?;
        let mut end = factors.cols();
        // Each block leaves the identity's columns before its own as they are.
        for mut block in self.0.into_iter().rev() {
            block.below = block.below.map(|below| job.copy(&below)).transpose()?;
            let (start, rest) = (block.start, factors.below(block.start));
            job.clear(&factors.columns(start..end))?;
            job.assign(
                &rest.columns(start..end).diagonal(),
                &ones.top(end - start),
                b'T',
            )?;
            block.apply(job, b'N', &rest.columns(start..factors.cols()))?;
            end = start;
        }
        Ok(())
    }
}

impl Block {
    fn apply(&self, job: &Job, trans: u8, c: &Matrix) -> Result<()> {
        let (blas, width) = (&job.gpu.blas, self.top.rows());
        let (c_top, c_below) = (c.top(width), c.below(width));
        let along = job.product((&self.top, b'C'), &c_top)?;
        if let Some(below) = &self.below {
            blas.gemm(1.0, (below, b'C'), (&c_below, b'N'), 1.0, &along)?;
        }
        let weights = job.product((&self.t, trans), &along)?;
        if let Some(below) = &self.below {
            blas.gemm(-1.0, (below, b'N'), (&weights, b'N'), 1.0, &c_below)?;
        }
        blas.gemm(-1.0, (&self.top, b'N'), (&weights, b'N'), 1.0, &c_top)
    }
}
