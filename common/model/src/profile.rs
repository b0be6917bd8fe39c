//! A profile, as it is stored.

use std::path::PathBuf;

use gpu_offload_routines::{Routine, Shape};
use serde::{Deserialize, Serialize};

/// The timings of one CPU library and one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The version of this format.
    pub format_version: u32,
    /// A short name, such as `h200`.
    pub name: String,
    /// Whether the GPU's timings were worked out from a data sheet rather than measured.
    #[serde(default)]
    pub derived: bool,
    /// When it was made, in seconds since 1970.
    pub created: u64,
    /// What it was measured on.
    pub machine: Machine,
    /// Starting the server, CUDA and the common kernels, and `exit_s`.
    pub startup_s: f64,
    /// The part of that which went to tearing CUDA down, if it was measured. No program waits for it.
    #[serde(default)]
    pub exit_s: f64,
    /// The speed of copies between ordinary memory and the GPU.
    pub link_bytes_per_s: f64,
    /// The speed at which the GPU multiplies a vector by a matrix that it has kept, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident_bytes_per_s: Option<f64>,
    /// A curve for each routine, and another where it computes vectors.
    pub curves: Vec<Curve>,
}

/// What a profile was measured on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The GPU's model.
    pub gpu: String,
    /// The GPU's memory.
    pub gpu_memory_bytes: u64,
    /// The versions of the driver and the CUDA libraries.
    pub cuda: String,
    /// The CPU's model.
    pub cpu: String,
    /// How many cores the process could use.
    pub threads: u32,
    /// How many threads the environment gave the CPU library, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blas_threads: Option<u32>,
    /// The CPU library.
    pub blas: String,
    /// The files of the CPU library and of cuBLAS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<LibraryFile>,
}

/// A library as it was when measured. Another build of it has another size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryFile {
    /// Where it was.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
}

/// One routine's timings over sizes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// The routine, such as `dsyevd`.
    pub routine: String,
    /// Whether eigenvectors or singular vectors were computed.
    pub vectors: bool,
    /// What a process's first call costs more than later ones, for loading kernels.
    pub first_call_s: f64,
    /// Timings by rising order.
    pub points: Vec<Point>,
}

/// The time of the call that [`Shape::typical`] gives for an order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The order.
    pub n: u64,
    /// On the CPU, if measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_s: Option<f64>,
    /// On the GPU, copies included, if measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_s: Option<f64>,
}

impl Profile {
    /// The format version that this release writes.
    pub const VERSION: u32 = 1;

    /// What a calibration is called unless its maker names it.
    pub const UNNAMED: &str = "this machine";

    /// What tells it from other profiles, later calibrations of the same machine included.
    pub fn id(&self) -> String {
        format!("{}@{}", self.name, self.created)
    }

    /// How long a program waits for a server to start.
    pub fn starting_s(&self) -> f64 {
        self.startup_s - self.exit_s
    }

    /// Makes one that was read ready for use, or says what is wrong with it.
    pub fn checked(self) -> Result<Self, String> {
        let fault = |detail: &str| Err(detail.to_owned());
        if !(self.startup_s >= 0.0 && self.link_bytes_per_s > 0.0) {
            return fault("startup_s must not be negative, and link_bytes_per_s must be positive");
        }
        if self.resident_bytes_per_s.is_some_and(|speed| speed <= 0.0) {
            return fault("resident_bytes_per_s must be positive");
        }
        if !(0.0..=self.startup_s).contains(&self.exit_s) {
            return fault("exit_s must be between 0 and startup_s");
        }
        if self.curves.is_empty() {
            return fault("it has no curves");
        }
        for Curve {
            routine,
            first_call_s,
            points,
            ..
        } in &self.curves
        {
            let timed = |point: &Point| {
                [point.cpu_s, point.gpu_s]
                    .into_iter()
                    .flatten()
                    .all(|s| s > 0.0)
            };
            if *first_call_s < 0.0 || !points.iter().all(timed) {
                return fault(&format!("a time for {routine} is not positive"));
            }
            let sized = points
                .iter()
                .all(|point| (1..=Shape::MAX_SIZE).contains(&point.n));
            if !sized || !points.is_sorted_by(|a, b| a.n < b.n) {
                return fault(&format!(
                    "the sizes for {routine} are not positive and rising"
                ));
            }
        }
        Ok(self.with_twins_filled_in())
    }

    /// Gives each curve the GPU times that it lacks and its [twin](Routine::gpu_twin) has.
    fn with_twins_filled_in(mut self) -> Self {
        for index in 0..self.curves.len() {
            let curve = &self.curves[index];
            let twin = Routine::from_name(&curve.routine).and_then(Routine::gpu_twin);
            let twin = twin.map(|twin| (twin.to_string(), curve.vectors));
            let known = twin.and_then(|(name, vectors)| {
                let mut curves = self.curves.iter();
                curves.find(|other| other.routine == name && other.vectors == vectors)
            });
            for point in known.map_or(Vec::new(), |twin| twin.points.clone()) {
                if let Some(seconds) = point.gpu_s {
                    self.curves[index]
                        .point(point.n)
                        .gpu_s
                        .get_or_insert(seconds);
                }
            }
        }
        self
    }
}

impl Curve {
    /// Its point of order `n`, which is added if need be.
    pub fn point(&mut self, n: u64) -> &mut Point {
        let at = self.points.partition_point(|point| point.n < n);
        if self.points.get(at).is_none_or(|point| point.n != n) {
            let (cpu_s, gpu_s) = (None, None);
            self.points.insert(at, Point { n, cpu_s, gpu_s });
        }
        &mut self.points[at]
    }
}
