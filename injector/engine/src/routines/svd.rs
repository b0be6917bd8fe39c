//! gesdd and gesvd, for every job and shape.

use gpu_offload_call::Part::Whole;
use gpu_offload_cuda::Result;

use super::polar::Svd;
use super::qr::Qr;
use crate::job::Job;

pub fn run(job: &Job) -> Result<()> {
    Svd::require_room(job)?;
    let (left_job, right_job) = job.shape.svd_jobs();
    let target = |letter, own| match letter {
        b'N' => None,
        b'O' => Some("a"),
        _ => Some(own),
    };
    let (left_target, right_target) = (target(left_job, "u"), target(right_job, "vt"));
    let a = job.load_whole("a")?;
    left_target
        .into_iter()
        .chain(right_target)
        .try_for_each(|name| job.prepare_output(name, Whole))?;

    // A wide matrix is handled through its adjoint, and a tall one through the R of its QR.
    let wide = a.rows() < a.cols();
    let tall = if wide {
        job.adjoint(&a).inspect(|_| drop(a))?
    } else {
        a
    };
    let (long, short) = (tall.rows(), tall.cols());
    let long_job = if wide { right_job } else { left_job };
    let Svd { u, values, v } = if long == short {
        Svd::of_square(job, tall)?
    } else {
        let qr = Qr::of(job, tall)?;
        let mut svd = Svd::of_r(job, &qr)?;
        if long_job != b'N' {
            let u = job.identity(long, if long_job == b'A' { long } else { short })?;
            job.assign(&u.block(0..short, 0..short), &svd.u, b'N')?;
            qr.q.apply(job, b'N', &u)?;
            svd.u = u;
        }
        svd
    };

    let (u, v) = if wide { (v, u) } else { (u, v) };
    if let Some(name) = left_target {
        job.store(&u, Whole, name)?;
    }
    if let Some(name) = right_target {
        job.store(&job.adjoint(&v)?, Whole, name)?;
    }
    job.put("s", values);
    Ok(())
}
