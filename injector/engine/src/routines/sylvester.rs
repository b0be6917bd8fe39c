//! trsyl: op(A) X ± X op(B) = C, for A and B in Schur form.
//!
//! A kernel solves tiles of C, and products take each solved tile's terms out of the others. The
//! adjoint of an upper triangle is upper again with its rows and columns reversed, so there is one case.

use gpu_offload_call::Number;
use gpu_offload_call::Part::Whole;
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Matrix, Result, require};
use gpu_offload_kernels::sylvester::{SolveTiles, TILE, rows_in_wave};

use crate::job::Job;

/// A or B, made upper triangular but for diagonal blocks of order two.
struct Operand {
    matrix: Matrix,
    peak: f64,
    reversed: bool,
    /// Where each diagonal block begins, and then the order.
    edges: Vec<usize>,
}

pub fn run(job: &Job) -> Result<()> {
    let blas = &job.gpu.blas;
    let (a, b) = (
        Operand::load(job, "a", "trana")?,
        Operand::load(job, "b", "tranb")?,
    );
    let c = job.reverse(job.load_whole("c")?, [a.reversed, b.reversed])?;
    job.prepare_output("c", Whole)?;
    if job.call.int("isgn") < 0 {
        blas.add(-1.0, (&b.matrix, b'N'), 0.0, &b.matrix)?;
    }

    let (row_edges, col_edges) = (job.send_indexes(&a.edges)?, job.send_indexes(&b.edges)?);
    let singular = job.send_indexes(&[0])?;
    let kernel = SolveTiles {
        a: a.matrix.array(),
        b: b.matrix.array(),
        c: c.array(),
        row_edges: row_edges.array(),
        col_edges: col_edges.array(),
        singular: singular.array(),
        // LAPACK replaces a pivot below one rounding error of the largest entry, and reports that.
        least_pivot: 8.0 * job.epsilon() * a.peak.max(b.peak),
        wave: 0,
    };
    let tiles = kernel.tiles();
    for wave in 0..tiles[0] + tiles[1] - 1 {
        job.launch(SolveTiles { wave, ..kernel })?;
        for tile in rows_in_wave(wave, tiles) {
            let (rows, cols) = (a.tile(tile), b.tile(tile + wave + 1 - tiles[0]));
            let (x, above, after) = (
                c.block(rows.clone(), cols.clone()),
                0..rows.start,
                cols.end..c.cols(),
            );
            if !above.is_empty() {
                let terms = a.matrix.block(above.clone(), rows.clone());
                blas.gemm(
                    -1.0,
                    (&terms, b'N'),
                    (&x, b'N'),
                    1.0,
                    &c.block(above, cols.clone()),
                )?;
            }
            if !after.is_empty() {
                let terms = b.matrix.block(cols, after.clone());
                blas.gemm(-1.0, (&x, b'N'), (&terms, b'N'), 1.0, &c.block(rows, after))?;
            }
        }
    }
    require(job.fetch_indexes(&singular)? == [0], Reason::Singular)?;
    // LAPACK scales a solution down only when it is far closer to overflow than this.
    job.require_moderate(blas.norm(&c)?)?;
    job.store(&job.reverse(c, [a.reversed, b.reversed])?, Whole, "c")?;
    job.put("scale", [1.0]);
    Ok(())
}

impl Operand {
    fn load(job: &Job, name: &str, trans: &str) -> Result<Self> {
        // LAPACK takes the largest entry from the whole square too.
        let (mut matrix, peak) = job.load(job.call.array(name), Whole)?;
        let reversed = job.shape.flag(trans) != b'N';
        if reversed {
            matrix = job.adjoint(&matrix)?;
            matrix = job.reverse(matrix, [true; 2])?;
        }
        let mut edges: Vec<_> = (0..=matrix.rows()).collect();
        if !job.precision.is_complex() {
            let below = job.fetch_subdiagonal(&matrix)?;
            edges.retain(|edge| {
                below
                    .get(edge.wrapping_sub(1))
                    .is_none_or(|&it| it == Number::ZERO)
            });
        }
        require(
            edges.windows(2).all(|block| block[1] - block[0] <= 2),
            Reason::InvalidArgument,
        )?;
        Ok(Self {
            matrix,
            peak,
            reversed,
            edges,
        })
    }

    /// The rows and columns of one of its diagonal tiles.
    fn tile(&self, index: usize) -> std::ops::Range<usize> {
        self.edges[index * TILE]..self.edges[((index + 1) * TILE).min(self.edges.len() - 1)]
    }
}
