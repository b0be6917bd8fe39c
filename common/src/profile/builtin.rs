//! The profiles that ship with the program.

use super::Profile;
use crate::Problem;

/// The first is the default.
const MEASURED: &[(&str, &[u8])] = &[
    ("h200", include_bytes!("../../profiles/h200.json")),
    ("h100", include_bytes!("../../profiles/h100.json")),
];

impl Profile {
    /// The names that [`Profile::built_in`] knows.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        MEASURED.iter().map(|&(name, _)| name)
    }

    /// The built-in profile called `name`, in any case.
    pub fn built_in(name: &str) -> Option<Result<Self, Problem>> {
        let (name, json) = MEASURED
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(Self::parse(json, name))
    }

    /// The built-in profile whose name is part of the GPU model `gpu`, or else the default.
    pub fn nearest_built_in(gpu: Option<&str>) -> Result<Self, Problem> {
        let model = gpu
            .unwrap_or_default()
            .to_ascii_lowercase()
            .replace(' ', "");
        let named = Self::built_in_names()
            .find(|name| model.contains(name))
            .and_then(Self::built_in);
        named.unwrap_or_else(|| Self::parse(MEASURED[0].1, MEASURED[0].0))
    }
}
