//! The cost model: a call of any shape takes as long as the square call with as many operations,
//! and on the GPU also the time to move whatever bytes it has more. A level-2 call only reads its
//! matrix once, and so takes what memory does.

use gpu_offload_routines::{Family, Routine, Shape};

use crate::profile::{Curve, Point, Profile};

/// A profile made ready for predictions.
#[derive(Clone, Debug)]
pub struct Model {
    curves: Vec<Option<Fitted>>,
    startup_s: f64,
    link_bytes_per_s: f64,
    resident_bytes_per_s: f64,
    gpu_memory_bytes: f64,
    is_threaded: bool,
}

/// How long a call takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    /// On the CPU.
    pub cpu_s: f64,
    /// On a warm GPU, copies included.
    pub gpu_s: f64,
    /// What the routine's first call on the GPU costs more.
    pub first_call_s: f64,
}

#[derive(Clone, Debug)]
struct Fitted {
    cpu: Vec<Sample>,
    gpu: Vec<Sample>,
    first_call_s: f64,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    ops: f64,
    bytes: f64,
    seconds: f64,
}

impl Model {
    /// Every [`Model::curve_index`] is below this.
    pub const CURVES: usize = 2 * Routine::INDEXES;

    /// The model of a profile. Curves of routines that this release does not know are left out.
    pub fn new(profile: &Profile) -> Self {
        let mut curves = vec![None; Self::CURVES];
        for curve in &profile.curves {
            if let Some(routine) = Routine::from_name(&curve.routine) {
                curves[Self::curve_index(&Shape::typical(routine, curve.vectors, 1))] =
                    Fitted::new(routine, curve);
            }
        }
        for routine in Routine::all().filter(|&routine| routine.priced_as() != routine) {
            let index = |routine| Self::curve_index(&Shape::typical(routine, false, 1));
            curves[index(routine)] = curves[index(routine.priced_as())].clone();
        }
        let memory = profile.machine.gpu_memory_bytes;
        Self {
            curves,
            startup_s: profile.starting_s(),
            link_bytes_per_s: profile.link_bytes_per_s,
            // Few cards' memory is slower than this.
            resident_bytes_per_s: (profile.resident_bytes_per_s)
                .unwrap_or(10.0 * profile.link_bytes_per_s),
            is_threaded: (profile.machine.blas_threads).unwrap_or(profile.machine.threads) != 1,
            gpu_memory_bytes: if memory == 0 {
                f64::INFINITY
            } else {
                memory as f64
            },
        }
    }

    /// A small number for the curve that a call belongs to.
    pub fn curve_index(shape: &Shape) -> usize {
        2 * shape.routine.index() + usize::from(shape.vectors())
    }

    /// How long a job's server takes to start.
    pub fn startup_s(&self) -> f64 {
        self.startup_s
    }

    /// Whether the CPU's times are those of a library with several threads.
    pub fn is_threaded(&self) -> bool {
        self.is_threaded
    }

    /// Whether the GPU has room for a call. A single product is tiled, and so always fits.
    pub fn fits(&self, shape: &Shape) -> bool {
        /// Blocks are rounded up by as much as an eighth, and CUDA needs some memory itself.
        const MARGIN: f64 = 1.2;
        (shape.routine.is_level3() && !shape.routine.is_batch())
            || MARGIN * shape.device_bytes() <= self.gpu_memory_bytes
    }

    /// The GPU's memory, which is infinite if it is unknown.
    pub fn gpu_memory_bytes(&self) -> f64 {
        self.gpu_memory_bytes
    }

    /// Whether it would keep so much. It leaves as much free.
    pub fn keeps(&self, bytes: f64) -> bool {
        2.0 * bytes <= self.gpu_memory_bytes
    }

    /// How long it takes to send so much.
    pub fn sending_s(&self, bytes: f64) -> f64 {
        bytes / self.link_bytes_per_s
    }

    /// A call's times, if the profile has its routine on both sides.
    pub fn predict(&self, shape: &Shape) -> Option<Prediction> {
        self.predict_resident(shape, 0.0)
    }

    /// The same, if the GPU has so many bytes of its inputs already.
    pub fn predict_resident(&self, shape: &Shape, resident_bytes: f64) -> Option<Prediction> {
        let curve = self.curves[Self::curve_index(shape)].as_ref()?;
        let (ops, bytes) = (shape.ops().max(1.0), shape.bytes() - resident_bytes);
        let reading_s = resident_bytes / self.resident_bytes_per_s;
        if shape.routine.is_level2() {
            return Some(Prediction {
                // The host's memory limits the CPU about as it does the copies.
                cpu_s: self.sending_s(shape.bytes()),
                gpu_s: curve.gpu[0].seconds + self.sending_s(bytes) + reading_s,
                first_call_s: curve.first_call_s,
            });
        }
        let (square_s, square_bytes) = match self.reduced(shape) {
            Some((core_ops, qr)) => {
                let (core, rest) = (curve.on_gpu(core_ops), qr.on_gpu(ops - core_ops));
                (core.seconds + rest.seconds, core.bytes + rest.bytes)
            }
            None => {
                let square = curve.on_gpu(ops);
                (square.seconds, square.bytes)
            }
        };
        let moving_s = self.sending_s(bytes - square_bytes);
        Some(Prediction {
            cpu_s: interpolate(&curve.cpu, ops).seconds * CPU.share(&curve.cpu, ops),
            gpu_s: (square_s + moving_s).max(square_s / 2.0) + reading_s,
            first_call_s: curve.first_call_s,
        })
    }

    /// The SVD of an oblong matrix is that of a square one and a QR factorisation, whose operations,
    /// like those of further right-hand sides, are several times cheaper on a GPU. Gives the square
    /// one's operations, and the QR's curve.
    fn reduced(&self, shape: &Shape) -> Option<(f64, &Fitted)> {
        let Shape { routine, m, n, .. } = *shape;
        if !routine.has_svd() {
            return None;
        }
        let core_ops = Shape::typical(routine, shape.vectors(), m.min(n)).ops();
        let family = Family::Geqrf;
        let qr = Shape::typical(Routine { family, ..routine }, false, 1);
        let curve = self.curves[Self::curve_index(&qr)].as_ref()?;
        (0.0 < core_ops && core_ops < shape.ops()).then_some((core_ops, curve))
    }
}

impl Fitted {
    fn new(routine: Routine, curve: &Curve) -> Option<Self> {
        let samples = |side: fn(&Point) -> Option<f64>| {
            let sample = |point: &Point| {
                let shape = Shape::typical(routine, curve.vectors, point.n);
                Some(Sample {
                    ops: shape.ops(),
                    bytes: shape.bytes(),
                    seconds: side(point)?,
                })
            };
            Some(curve.points.iter().filter_map(sample).collect::<Vec<_>>())
                .filter(|all| !all.is_empty())
        };
        Some(Self {
            cpu: samples(|p| p.cpu_s)?,
            gpu: samples(|p| p.gpu_s)?,
            first_call_s: curve.first_call_s,
        })
    }

    /// The square call of `ops` operations on the GPU.
    fn on_gpu(&self, ops: f64) -> Sample {
        let (square, first) = (interpolate(&self.gpu, ops), self.gpu[0]);
        let seconds = if ops < first.ops {
            // Latency is all there is.
            first.seconds
        } else {
            square.seconds * GPU.share(&self.gpu, ops)
        };
        Sample { seconds, ..square }
    }
}

/// The square call of `ops` operations: on a straight line between its neighbours in logarithms,
/// and at the nearest one's rate outside them. `samples` is not empty.
fn interpolate(samples: &[Sample], ops: f64) -> Sample {
    let above = samples.partition_point(|sample| sample.ops < ops);
    let (low, high) = (
        samples[above.saturating_sub(1)],
        samples[above.min(samples.len() - 1)],
    );
    let ratio = ops / low.ops;
    let exponent = if high.ops > low.ops {
        slope(low, high)
    } else {
        1.0
    };
    Sample {
        ops,
        bytes: low.bytes * ratio.powf(2.0 / 3.0),
        seconds: low.seconds * ratio.powf(exponent),
    }
}

fn slope(low: Sample, high: Sample) -> f64 {
    (high.seconds / low.seconds).ln() / (high.ops / low.ops).ln()
}

/// How a curve goes on past its last point, where the rate is often still rising: a threaded library
/// is gaining speed, and a GPU is filling up. That gain fades.
struct Levelling {
    /// Over this many times the operations.
    fades_over: f64,
    /// A lower slope between the last two points is taken to be noise.
    least_slope: f64,
}

const CPU: Levelling = Levelling {
    fades_over: 64.0,
    least_slope: 0.5,
};
/// With the last point of the built-in curves hidden, this predicts it with a bias of under a tenth.
/// The slope is that of a time that is all latency, and so grows with the order.
const GPU: Levelling = Levelling {
    fades_over: 32.0,
    least_slope: 1.0 / 3.0,
};

impl Levelling {
    /// The time of `ops` operations, as a share of that at the last point's rate.
    fn share(&self, samples: &[Sample], ops: f64) -> f64 {
        match samples {
            [.., low, high] if ops > high.ops => {
                let gain = 1.0 - slope(*low, *high).clamp(self.least_slope, 1.0);
                let span = self.fades_over.ln();
                (-gain * span * (1.0 - (high.ops / ops).powf(1.0 / span))).exp()
            }
            _ => 1.0,
        }
    }
}
