//! A level-3 call whose arrays fit on the device, in panels: while the GPU computes one, the next
//! arrives and the last leaves.

use std::ops::Range;

use gpu_offload_call::{Diagonal, Part};
use gpu_offload_call::{Number, RemoteArray};
use gpu_offload_cuda::{Matrix, Result};

use super::{Cut, Kind, Product, symmetric_part};
use crate::job::Job;
use crate::link::{Pending, arrive};

/// An array and its place on the device.
struct Staged {
    host: RemoteArray,
    device: Matrix,
    /// Whether it is there already, and so must not be written.
    is_present: bool,
}

impl Staged {
    fn new(job: &Job, host: RemoteArray) -> Result<Self> {
        Ok(Self {
            host,
            device: job.matrix(host.rows(), host.cols())?,
            is_present: false,
        })
    }

    /// The same for an operand, which the GPU may have kept.
    fn operand(job: &Job, host: RemoteArray, part: Part) -> Result<Self> {
        match job.operands.resident(host, part)? {
            Some(device) => Ok(Self {
                host,
                device,
                is_present: true,
            }),
            None => Self::new(job, host),
        }
    }

    fn cut(&self, cut: &Cut) -> Self {
        let (rows, cols) = cut.ranges(self.host.rows(), self.host.cols());
        Self {
            host: cut.of(self.host),
            device: self.device.block(rows, cols),
            is_present: self.is_present,
        }
    }

    fn send(&self, job: &Job, part: Part) -> Option<Pending> {
        (!self.is_present).then(|| job.operands.upload(self.host, part, &self.device))
    }
}

/// The first operand of the tile before, which stays on the device in case the next shares it. No
/// tile writes to its own operands, so it is still current.
pub(super) struct LastOperand(Staged, Part);

/// Some columns of the operand that all panels share, or else the whole of it.
type Slice = Option<Range<usize>>;

impl Product {
    /// Splits `0..length` into panels, for an array of `bytes`. A narrow panel computes slowly, and
    /// a solve, whose steps follow one another, needs a wider one to fill the GPU.
    fn panels(&self, length: usize, bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        const LEAST_BYTES: usize = 8 << 20;
        let (most, grain) = match self.kind {
            Kind::General { .. } => (16, 256),
            Kind::Triangular { solve: true, .. } => (8, 2048),
            _ => (8, 256),
        };
        let width = length
            .div_ceil((bytes / LEAST_BYTES).clamp(1, most))
            .next_multiple_of(grain);
        (0..length)
            .step_by(width)
            .map(move |start| start..length.min(start + width))
    }

    /// The entries of the first operand that are referred to.
    fn first_part(&self) -> Part {
        match self.kind {
            Kind::Symmetric {
                hermitian, uplo, ..
            } => symmetric_part(hermitian, uplo),
            Kind::Triangular { how, .. } if how.diag == b'U' => {
                Part::triangle(how.uplo, Diagonal::Unit)
            }
            Kind::Triangular { how, .. } => Part::triangle(how.uplo, Diagonal::Stored),
            Kind::General { .. } | Kind::Triangle { .. } | Kind::RankK { .. } => Part::Whole,
        }
    }

    pub(super) fn compute(&self, job: &Job, last: Option<LastOperand>) -> Result<LastOperand> {
        let (hosts, parts) = (self.arrays(), [self.first_part(), Part::Whole]);
        let last = last.filter(|LastOperand(it, part)| (it.host, *part) == (hosts[0], parts[0]));
        let mut arrays = Vec::from_iter(last.map(|LastOperand(first, _)| first));
        for index in arrays.len()..hosts.len() - 1 {
            arrays.push(Staged::operand(job, hosts[index], parts[index])?);
        }
        arrays.push(Staged::new(job, self.c)?);
        self.compute_staged(job, &arrays)?;
        if let Some(c) = arrays.pop() {
            job.operands
                .keep_result(c.host, self.result_part(), &c.device);
        }
        for (operand, part) in arrays
            .iter_mut()
            .zip(parts)
            .filter(|(it, _)| !it.is_present)
        {
            job.operands.keep_input(operand.host, part, &operand.device);
            operand.is_present = true;
        }
        Ok(LastOperand(arrays.swap_remove(0), parts[0]))
    }

    fn compute_staged(&self, job: &Job, arrays: &[Staged]) -> Result<()> {
        let (blas, Self { alpha, beta, .. }) = (&job.gpu.blas, *self);
        // With two arrays, `second` is the first operand again.
        let (first, second, c) = (
            &arrays[0],
            &arrays[arrays.len() - 2],
            &arrays[arrays.len() - 1],
        );
        let a = &first.device;
        // With two arrays, a product needs all of the first for every panel.
        let sent_once = arrays.len() == 2;
        let send_first = || match self.kind {
            Kind::General { .. } if !sent_once => self
                .panels(a.cols(), first.host.bytes())
                .filter_map(|cols| {
                    let slice = first.cut(&Cut::Cols(cols.clone()));
                    Some((Some(cols), slice.send(job, Part::Whole)?))
                })
                .collect(),
            _ => Vec::from_iter(first.send(job, self.first_part()).map(|it| (None, it))),
        };
        match self.kind {
            Kind::General { a: left, b: right } => {
                let operand = |cut: &Cut| second.cut(&cut.clone().before(right.trans));
                self.by_panels(
                    job,
                    send_first,
                    b'L',
                    c,
                    |cut| (!sent_once).then(|| operand(cut)),
                    |cut, slice, c| {
                        let slice = slice.unwrap_or(0..a.cols());
                        let (a, b) = (a.columns(slice.clone()), operand(cut));
                        // Columns of A give a share of each sum, or if transposed some rows of C.
                        let (b, beta, c) = if left.trans == b'N' {
                            let beta = if slice.start == 0 { beta } else { Number::ONE };
                            (
                                b.cut(&Cut::Rows(slice).before(right.trans)),
                                beta,
                                c.clone(),
                            )
                        } else {
                            (b, beta, c.block(slice, 0..c.cols()))
                        };
                        blas.gemm(alpha, (&a, left.trans), (&b.device, right.trans), beta, &c)
                    },
                )
            }
            Kind::Triangle {
                uplo,
                a: left,
                b: right,
            } => {
                let part = self.result_part();
                let mut sending: Vec<_> = send_first().into_iter().map(|(_, it)| it).collect();
                sending.extend(
                    (!sent_once)
                        .then(|| second.send(job, Part::Whole))
                        .flatten(),
                );
                sending.extend((beta != Number::ZERO).then(|| c.send(job, part)).flatten());
                arrive(sending)?;
                job.multiply_into_triangle(
                    uplo,
                    alpha,
                    (a, left.trans),
                    (&second.device, right.trans),
                    beta,
                    &c.device,
                )?;
                arrive([job.start_storing(&c.device, part, c.host)?])
            }
            Kind::Symmetric {
                hermitian,
                side,
                uplo,
                ..
            } => self.by_panels(
                job,
                send_first,
                side,
                c,
                |cut| Some(second.cut(cut)),
                |cut, _, c| {
                    blas.symm(
                        hermitian,
                        [side, uplo],
                        alpha,
                        [a, &second.cut(cut).device],
                        beta,
                        c,
                    )
                },
            ),
            Kind::Triangular { solve, how, .. } => self.by_panels(
                job,
                send_first,
                how.side,
                c,
                |_| None,
                |_, _, c| {
                    if solve {
                        blas.trsm(how, alpha, a, c)
                    } else {
                        job.multiply_triangular(how, alpha, a, c)
                    }
                },
            ),
            Kind::RankK {
                hermitian,
                uplo,
                a: left,
                b: right,
            } => {
                // The result is a triangle, so these panels run along k and add up.
                let part = self.result_part();
                let old = (beta != Number::ZERO).then(|| c.send(job, part)).flatten();
                let cuts = self
                    .panels(left.cols(), first.host.bytes())
                    .map(|range| Cut::Cols(range).before(left.trans));
                let steps = cuts.map(|cut| {
                    let (a, b) = (first.cut(&cut), right.map(|_| second.cut(&cut)));
                    let sending: Vec<_> = std::iter::once(&a)
                        .chain(&b)
                        .filter_map(|panel| panel.send(job, Part::Whole))
                        .collect();
                    (a.device, b.map(|b| b.device), sending)
                });
                let steps: Vec<_> = steps.collect();
                arrive(old)?;
                for (index, (a, b, sending)) in steps.into_iter().enumerate() {
                    arrive(sending)?;
                    let kept = if index == 0 { beta } else { Number::ONE };
                    blas.rank_k(
                        hermitian,
                        [uplo, left.trans],
                        alpha,
                        (&a, b.as_ref()),
                        kept,
                        &c.device,
                    )?;
                }
                arrive([job.start_storing(&c.device, part, c.host)?])
            }
        }
    }

    /// Computes C in independent panels: of columns if the shared operand is on the left, else of
    /// rows. `operand` gives what else a panel needs. If the shared operand is sent in slices, the
    /// first panel is computed slice by slice as they arrive.
    fn by_panels(
        &self,
        job: &Job,
        send_shared: impl FnOnce() -> Vec<(Slice, Pending)>,
        side: u8,
        c: &Staged,
        operand: impl Fn(&Cut) -> Option<Staged>,
        compute: impl Fn(&Cut, Slice, &Matrix) -> Result<()>,
    ) -> Result<()> {
        let (length, cut): (_, fn(_) -> _) = if side == b'L' {
            (c.host.cols(), Cut::Cols)
        } else {
            (c.host.rows(), Cut::Rows)
        };
        let mut panels: Vec<_> = self.panels(length, c.host.bytes()).collect();
        if matches!(self.kind, Kind::General { .. }) && panels.len() >= 8 {
            // A wide first panel gives the GPU more to do until the shared operand is there.
            let joined = panels.len() / 4;
            panels.drain(..joined - 1);
            panels[0].start = 0;
        }
        let overwrites_input = self.beta != Number::ZERO;
        let mut steps = panels.into_iter().map(cut).map(|cut| {
            let old = overwrites_input.then(|| c.cut(&cut));
            let sending: Vec<_> = operand(&cut)
                .into_iter()
                .chain(old)
                .filter_map(|panel| panel.send(job, Part::Whole))
                .collect();
            (cut, sending)
        });
        let (first, mut arriving) = (steps.next(), send_shared());
        let steps: Vec<_> = first.into_iter().chain(steps).collect();
        let mut storing = Vec::new();
        for (cut, sending) in steps {
            arrive(sending)?;
            let panel = c.cut(&cut);
            if arriving.is_empty() {
                compute(&cut, None, &panel.device)?;
            }
            for (slice, sending) in arriving.drain(..) {
                arrive([sending])?;
                compute(&cut, slice, &panel.device)?;
            }
            storing.push(job.start_storing(&panel.device, Part::Whole, panel.host)?);
        }
        arrive(storing)
    }
}
