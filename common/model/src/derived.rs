//! Profiles of GPUs that were not measured, worked out from a measured one and data sheets.
//!
//! A measured time has three parts. Copies scale with the link, and arithmetic with the peak rate
//! in that precision. The rest is bound partly by latency, which does not scale, and partly by
//! memory bandwidth, so it scales with the square root of that.

use gpu_offload_routines::table::Group;
use gpu_offload_routines::{Routine, Shape};
use serde::Deserialize;

use crate::profile::{Machine, Profile};

/// The part of the peak rate that cuBLAS is assumed to reach in single and in double precision.
const EFFICIENCY: [f64; 2] = [0.7, 0.9];
/// The part of the memory's bandwidth that `gemv` is assumed to reach.
const GEMV_EFFICIENCY: f64 = 0.9;
/// What staged copies are assumed to reach on PCIe 4.0 x16, whose limit is 31.5 GB/s. Each generation doubles it.
const PCIE_4: f64 = 24e9;
/// The operations of an SVD by polar decomposition, in units of n³. The table counts LAPACK's.
const POLAR_SVD_OPS: f64 = 50.0;

/// The figures of a GPU's data sheet.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSheet {
    /// Peak rates, without reduced-precision modes.
    fp32_tflops: f64,
    fp64_tflops: f64,
    memory_gb: f64,
    memory_gb_per_s: f64,
    /// The generation of its 16 lanes.
    pcie: u8,
}

/// What a brief measurement of a GPU has shown.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// Of products, in single and in double precision.
    pub flops: [f64; 2],
    /// Of copies from and to ordinary memory.
    pub link_bytes_per_s: f64,
    /// Of reading its own memory.
    pub resident_bytes_per_s: f64,
}

/// A GPU whose data sheet is built in: the name of its profile, and its model.
pub(super) type Card = (&'static str, &'static str, DataSheet);

const fn sheet(teraflops: [f64; 2], memory_gb: f64, memory_gb_per_s: f64, pcie: u8) -> DataSheet {
    let [fp32_tflops, fp64_tflops] = teraflops;
    DataSheet {
        fp32_tflops,
        fp64_tflops,
        memory_gb,
        memory_gb_per_s,
        pcie,
    }
}

/// The GPU whose measurements the others are derived from.
pub(super) const BASE: DataSheet = sheet([67.0, 67.0], 80.0, 3350.0, 5);
pub(super) const BASE_NAME: &str = "h100";

#[rustfmt::skip]
pub(super) const DERIVED: &[Card] = &[
    ("b200", "NVIDIA B200", sheet([75.0, 37.0], 180.0, 7700.0, 5)),
    ("b300", "NVIDIA B300", sheet([75.0, 1.25], 288.0, 8000.0, 5)),
    ("a100", "NVIDIA A100 80GB", sheet([19.5, 19.5], 80.0, 2039.0, 4)),
    ("v100", "Tesla V100 16GB", sheet([15.7, 7.8], 16.0, 897.0, 3)),
    ("l40s", "NVIDIA L40S", sheet([91.6, 1.43], 48.0, 864.0, 4)),
    ("a10", "NVIDIA A10", sheet([31.2, 0.49], 24.0, 600.0, 4)),
    ("l4", "NVIDIA L4", sheet([30.3, 0.47], 24.0, 300.0, 4)),
    ("t4", "Tesla T4", sheet([8.1, 0.25], 16.0, 320.0, 3)),
    ("rtxpro6000", "NVIDIA RTX PRO 6000 Blackwell", sheet([125.0, 1.95], 96.0, 1792.0, 5)),
    ("rtx4090", "NVIDIA GeForce RTX 4090", sheet([82.6, 1.29], 24.0, 1008.0, 4)),
    ("rtx5080", "NVIDIA GeForce RTX 5080", sheet([56.3, 0.88], 16.0, 960.0, 5)),
];

impl DataSheet {
    /// Itself, unless a figure cannot be a GPU's.
    pub fn checked(self) -> Result<Self, String> {
        let figures = [
            ("fp32_tflops", self.fp32_tflops, 0.01..=1e4),
            (
                "fp64_tflops",
                self.fp64_tflops,
                0.001..=self.fp32_tflops * 2.0,
            ),
            ("memory_gb", self.memory_gb, 1.0..=1e4),
            ("memory_gb_per_s", self.memory_gb_per_s, 10.0..=1e6),
            ("pcie", self.pcie.into(), 1.0..=8.0),
        ];
        match figures
            .into_iter()
            .find(|(_, figure, range)| !range.contains(figure))
        {
            Some((name, figure, range)) => Err(format!(
                "{name} is {figure}, and not from {} to {}",
                range.start(),
                range.end()
            )),
            None => Ok(self),
        }
    }

    /// The sheet of a GPU that would reach these rates.
    pub(super) fn from_rates(rates: &Rates, memory_bytes: u64) -> Self {
        let teraflops = [0, 1].map(|which| rates.flops[which] / EFFICIENCY[which] / 1e12);
        let memory_gb = memory_bytes as f64 / f64::from(1 << 30);
        sheet(
            teraflops,
            memory_gb,
            rates.resident_bytes_per_s / GEMV_EFFICIENCY / 1e9,
            BASE.pcie,
        )
    }

    /// The speed of its copies, given that of [`BASE`].
    pub(super) fn link_bytes_per_s(&self, base_link: f64) -> f64 {
        if self.pcie < BASE.pcie {
            base_link.min(PCIE_4 / f64::from(1 << (4 - self.pcie)))
        } else {
            base_link
        }
    }

    /// This GPU's profile behind such a `link`, from `base`, which was measured on [`BASE`]. The CPU stays the same.
    pub(super) fn derive(&self, name: &str, model: &str, link: f64, mut base: Profile) -> Profile {
        let base_link = base.link_bytes_per_s;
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
            name: name.to_owned(),
            derived: true,
            machine: Machine {
                gpu: model.to_owned(),
                gpu_memory_bytes: (self.memory_gb * f64::from(1 << 30)) as u64,
                ..base.machine
            },
            link_bytes_per_s: link,
            resident_bytes_per_s: Some(self.resident_bytes_per_s()),
            ..base
        }
    }

    pub(super) fn resident_bytes_per_s(&self) -> f64 {
        GEMV_EFFICIENCY * 1e9 * self.memory_gb_per_s
    }

    fn scale(&self, shape: &Shape, base_s: f64, base_link: f64, link: f64) -> f64 {
        let precision = shape.routine.precision;
        let which = usize::from(precision.is_double());
        let rate =
            |sheet: &Self| [sheet.fp32_tflops, sheet.fp64_tflops][which] * 1e12 * EFFICIENCY[which];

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
        let base = Profile::built_in(BASE_NAME).unwrap();
        for (derived, measured) in times(&BASE.derive("", "", base.link_bytes_per_s, base.clone()))
            .into_iter()
            .zip(times(&base))
        {
            assert!((derived / measured - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn a_card_that_is_measured_at_its_sheets_rates_gets_its_sheets_times() {
        for (name, model, sheet) in DERIVED {
            let listed = Profile::built_in(name).unwrap();
            let rates = Rates {
                flops: [sheet.fp32_tflops * 0.7e12, sheet.fp64_tflops * 0.9e12],
                link_bytes_per_s: listed.link_bytes_per_s,
                resident_bytes_per_s: sheet.memory_gb_per_s * 0.9e9,
            };
            let measured = Profile::from_rates(model, listed.machine.gpu_memory_bytes, &rates);
            assert_eq!(measured.machine, listed.machine);
            for (measured, listed) in times(&measured).into_iter().zip(times(&listed)) {
                assert!((measured / listed - 1.0).abs() < 1e-9, "{name}");
            }
        }
    }

    #[test]
    fn derived_profiles_are_marked_and_valid() {
        for (name, model, sheet) in DERIVED {
            let profile = Profile::built_in(name).unwrap();
            assert!(profile.derived && profile.name == *name);
            assert_eq!(Profile::built_in_for_model(model).as_ref(), Some(&profile));
            sheet.checked().unwrap();
            profile.checked().unwrap();
        }
    }
}
