//! Profiles of GPUs that were not measured, worked out from a measured one and data sheets.
//!
//! A measured time has three parts. Copies scale with the link, and arithmetic with the peak rate
//! in that precision. The rest is bound partly by latency, which does not scale, and partly by
//! memory bandwidth, so it scales with the square root of that.

use gpu_offload_routines::table::Group;
use gpu_offload_routines::{Routine, Shape};

use crate::profile::{Machine, Profile};

/// The part of the peak rate that cuBLAS is assumed to reach in single and in double precision.
const EFFICIENCY: [f64; 2] = [0.7, 0.9];
/// What staged copies are assumed to reach on PCIe 4.0 x16, whose limit is 31.5 GB/s.
const PCIE_4: f64 = 24e9;
/// The operations of an SVD by polar decomposition, in units of n³. The table counts LAPACK's.
const POLAR_SVD_OPS: f64 = 50.0;

/// The figures of NVIDIA's data sheet for a GPU.
pub(super) struct DataSheet {
    pub name: &'static str,
    model: &'static str,
    /// Peak TFLOP/s in single and in double precision, without reduced-precision modes.
    teraflops: [f64; 2],
    memory_gb_per_s: f64,
    memory_gib: u64,
    pcie: u8,
}

/// The GPU whose measurements the others are derived from.
#[rustfmt::skip]
pub(super) const BASE: DataSheet =
    DataSheet { name: "h100", model: "NVIDIA H100 SXM", teraflops: [67.0, 67.0], memory_gb_per_s: 3350.0, memory_gib: 80, pcie: 5 };

#[rustfmt::skip]
pub(super) const DERIVED: &[DataSheet] = &[
    DataSheet { name: "h200", model: "NVIDIA H200", teraflops: [67.0, 67.0], memory_gb_per_s: 4800.0, memory_gib: 141, pcie: 5 },
    DataSheet { name: "a100", model: "NVIDIA A100 80GB", teraflops: [19.5, 19.5], memory_gb_per_s: 2039.0, memory_gib: 80, pcie: 4 },
    DataSheet { name: "l40s", model: "NVIDIA L40S", teraflops: [91.6, 1.43], memory_gb_per_s: 864.0, memory_gib: 48, pcie: 4 },
    DataSheet { name: "rtx4090", model: "NVIDIA GeForce RTX 4090", teraflops: [82.6, 1.29], memory_gb_per_s: 1008.0, memory_gib: 24, pcie: 4 },
    DataSheet { name: "rtx5080", model: "NVIDIA GeForce RTX 5080", teraflops: [56.3, 0.88], memory_gb_per_s: 960.0, memory_gib: 16, pcie: 5 },
];

impl DataSheet {
    /// This GPU's profile, from `base`, which was measured on [`BASE`]. The CPU stays the same.
    pub fn derive(&self, mut base: Profile) -> Profile {
        let base_link = base.link_bytes_per_s;
        let link = if self.pcie < BASE.pcie {
            base_link.min(PCIE_4)
        } else {
            base_link
        };
        for curve in &mut base.curves {
            let Some(routine) = Routine::from_name(&curve.routine) else {
                continue;
            };
            for point in &mut curve.points {
                let shape = Shape::typical(routine, curve.vectors, point.n);
                point.gpu_s = point
                    .gpu_s
                    .map(|base_s| self.scale(&shape, base_s, base_link, link));
            }
        }
        Profile {
            name: self.name.to_owned(),
            derived: true,
            machine: Machine {
                gpu: self.model.to_owned(),
                gpu_memory_bytes: self.memory_gib << 30,
                ..base.machine
            },
            link_bytes_per_s: link,
            resident_bytes_per_s: Some(self.resident_bytes_per_s()),
            ..base
        }
    }

    /// `gemv` is taken to reach nine tenths of the memory's bandwidth.
    pub fn resident_bytes_per_s(&self) -> f64 {
        0.9e9 * self.memory_gb_per_s
    }

    fn scale(&self, shape: &Shape, base_s: f64, base_link: f64, link: f64) -> f64 {
        let precision = shape.routine.precision;
        let which = usize::from(precision.is_double());
        let rate = |sheet: &Self| sheet.teraflops[which] * 1e12 * EFFICIENCY[which];

        // Copies and arithmetic overlap, so the parts may add up to more than was measured.
        let copying_s = (shape.bytes() / base_link).min(base_s);
        let mut ops = shape.ops();
        if shape.routine.family.row().group == Group::Svd {
            let polar = POLAR_SVD_OPS
                * (shape.n as f64).powi(3)
                * if precision.is_complex() { 4.0 } else { 1.0 };
            ops = ops.max(polar.min((base_s - copying_s) * rate(&BASE)));
        }
        let computing_s = (ops / rate(&BASE)).min(base_s - copying_s);
        let rest_s = base_s - copying_s - computing_s;
        let hidden_s = ops / rate(&BASE) - computing_s;

        copying_s * base_link / link
            + (ops / rate(self) - hidden_s).max(0.0)
            + rest_s * (BASE.memory_gb_per_s / self.memory_gb_per_s).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(profile: &Profile) -> Vec<f64> {
        let points = profile.curves.iter().flat_map(|curve| &curve.points);
        points.filter_map(|point| point.gpu_s).collect()
    }

    #[test]
    fn deriving_the_base_from_itself_changes_no_time() {
        let base = Profile::built_in(BASE.name).unwrap();
        for (derived, measured) in times(&BASE.derive(base.clone()))
            .into_iter()
            .zip(times(&base))
        {
            assert!((derived / measured - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn derived_profiles_are_marked_and_valid() {
        for sheet in DERIVED {
            let profile = Profile::built_in(sheet.name).unwrap();
            assert!(profile.derived && profile.name == sheet.name);
            profile.checked().unwrap();
        }
    }
}
