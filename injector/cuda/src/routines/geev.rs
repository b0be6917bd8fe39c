//! General eigenproblems: geev, and geevx with balancing and no condition numbers.

use gpu_offload_call::{Number, View};
use gpu_offload_common::Reason;

use super::balance::Balance;
use crate::fault::{Result, require};
use crate::job::Job;
use crate::transfer::Part::Whole;

pub fn run(job: &Job) -> Result<()> {
    let (call, n) = (job.call, job.shape.n as usize);
    let a = job.load_whole("a")?;
    let balance = Balance::of(&job.gpu.crew, call.view("a"))?;
    // LAPACK reads some eigenvalues of such a matrix off its diagonal, exactly, and reports which.
    require(!balance.reducible, Reason::UnsupportedOption)?;
    if !balance.is_identity() {
        job.scale(b'L', balance.scale.iter().map(|factor| 1.0 / factor), &a)?;
        job.scale(b'R', balance.scale.iter().copied(), &a)?;
    }

    let complex = job.precision.is_complex();
    let w = job.matrix(n, if complex { 1 } else { 2 })?;
    let right = job.shape.vectors().then(|| job.matrix(n, n)).transpose()?;
    job.expect("vr", Whole)?;
    job.gpu.solver()?.geev(&a, &w, right.as_ref())?;
    let values = job.fetch(&w)?;
    let (first, imaginary) = values.split_at(n);

    if let Some(right) = right {
        if !balance.is_identity() {
            job.scale(b'L', balance.scale.iter().copied(), &right)?;
        }
        job.store(&right, Whole, "vr")?;
        let (mut col, mut vectors) = (0, Vec::new());
        while col < n {
            // For a real matrix, a complex vector is its real and its imaginary part side by side.
            let width = if imaginary.get(col).is_some_and(|part| part.re != 0.0) {
                2
            } else {
                1
            };
            require(
                width == 1 || (imaginary[col].re > 0.0 && col + 1 < n),
                Reason::GpuError,
            )?;
            vectors.push(call.view("vr").block(0..n, col..col + width));
            col += width;
        }
        const TOGETHER: usize = 32;
        let groups = vectors.len().div_ceil(TOGETHER);
        job.gpu.crew.share(groups, move |group| {
            let chosen = vectors.iter().skip(group * TOGETHER).take(TOGETHER);
            chosen.for_each(|&vector| normalise(vector, complex));
        })?;
    }
    if complex {
        job.put("w", first.iter().copied());
    } else {
        job.put("wr", first.iter().copied());
        job.put("wi", imaginary.iter().copied());
    }
    if call.has("scale") {
        job.put("ilo", [1.0]);
        job.put("ihi", [n as f64]);
        job.put("abnrm", [balance.norm]);
        job.put("scale", balance.scale);
    }
    Ok(())
}

/// Gives an eigenvector, in one column or two, a norm of 1 and a real largest entry, as LAPACK does.
fn normalise(vector: View, complex: bool) {
    let paired = vector.cols() == 2;
    let entry = |row| {
        if paired {
            Number::new(vector.get(row, 0).re, vector.get(row, 1).re)
        } else {
            vector.get(row, 0)
        }
    };
    let (mut sum, mut largest, mut at) = (0.0, 0.0, 0);
    for row in 0..vector.rows() {
        let square = entry(row).norm_sqr();
        sum += square;
        if square > largest {
            (largest, at) = (square, row);
        }
    }
    let phase = if paired || complex {
        entry(at).conj() / largest.sqrt()
    } else {
        Number::ONE
    };
    let factor = phase / sum.sqrt();
    for row in 0..vector.rows() {
        let mut value = entry(row) * factor;
        if row == at {
            value.im = 0.0;
        }
        vector.set(row, 0, value);
        if paired {
            vector.set(row, 1, value.im);
        }
    }
}
