//! The profiles that ship with the program.

use crate::derived::{BASE, BASE_NAME, DERIVED, DataSheet, Rates};
use crate::profile::Profile;

/// The first is the default.
const MEASURED: &[(&str, &[u8])] = &[
    ("h100", include_bytes!("../profiles/h100.json")),
    ("h200", include_bytes!("../profiles/h200.json")),
];

/// Words in the names of other GPUs, and the profile of a card like those but no faster in double precision,
/// where cards differ by a factor of hundreds.
const RELATIVES: &[(&str, &[&str])] = &[
    ("h200", &["gh200"]),
    ("b200", &["gb200"]),
    ("b300", &["gb300"]),
    ("a100", &["a800"]),
    ("v100", &["a30", "v100s"]),
    ("a10", &["a40", "a10g", "l20", "l40", "h20", "h800"]),
    ("rtx5080", &["rtx5090"]),
];
/// The slowest, for a card of which nothing is known: a wrong no costs less than a wrong yes.
const STRANGER: &str = "t4";

impl Profile {
    /// The names that [`Profile::built_in`] knows: the measured ones, then the derived.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        let measured = MEASURED.iter().map(|&(name, _)| name);
        measured.chain(DERIVED.iter().map(|card| card.0))
    }

    /// The built-in profile called `name`, in any case and with any spaces or hyphens.
    pub fn built_in(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace([' ', '-'], "");
        if let Some((name, model, sheet)) = DERIVED.iter().find(|card| card.0 == name) {
            return Some(Self::from_data_sheet(name, model, sheet));
        }
        let (_, json) = MEASURED.iter().find(|(known, _)| *known == name)?;
        let mut profile = parse(json);
        // The H100's calibration lacks this figure, so its data sheet supplies it.
        (profile.resident_bytes_per_s).get_or_insert(BASE.resident_bytes_per_s());
        Some(profile)
    }

    /// The profile of a GPU that is known only by its data sheet.
    pub fn from_data_sheet(name: &str, model: &str, sheet: &DataSheet) -> Self {
        let base = Self::built_in(BASE_NAME).expect("it is measured");
        sheet.derive(
            name,
            model,
            sheet.link_bytes_per_s(base.link_bytes_per_s),
            base,
        )
    }

    /// The profile of a GPU that has been measured briefly.
    pub fn from_rates(model: &str, memory_bytes: u64, rates: &Rates) -> Self {
        let base = Self::built_in(BASE_NAME).expect("it is measured");
        DataSheet::from_rates(rates, memory_bytes).derive(
            model,
            model,
            rates.link_bytes_per_s,
            base,
        )
    }

    /// The built-in profile of a model as `nvidia-smi` names it, such as `NVIDIA H100 80GB HBM3`.
    pub fn built_in_for_model(model: &str) -> Option<Self> {
        Self::built_in(Self::built_in_name_of(model)?)
    }

    /// The name of that profile.
    pub fn built_in_name_of(model: &str) -> Option<&'static str> {
        let words = words(model);
        let branded =
            ["nvidia", "geforce", "tesla"].contains(&words[0].as_str()) && model.contains(' ');
        Self::built_in_names().find(|name| branded && is_named(&words, name))
    }

    /// The built-in profile for a card of which nothing is known.
    pub fn slowest_built_in() -> Self {
        Self::built_in(STRANGER).expect("it is listed")
    }

    /// The built-in profile that stands in for the GPU model `gpu`, or the default if there is no GPU.
    pub fn nearest_built_in(gpu: Option<&str>) -> Self {
        Self::built_in(gpu.map_or(MEASURED[0].0, nearest_name)).expect("it is listed")
    }
}

fn parse(json: &[u8]) -> Profile {
    let profile = serde_json::from_slice(json).map_err(|error| error.to_string());
    (profile.and_then(Profile::checked)).expect("tests read every built-in profile")
}

fn words(model: &str) -> Vec<String> {
    model
        .split([' ', '-'])
        .map(str::to_ascii_lowercase)
        .collect()
}

fn is_named(words: &[String], name: &str) -> bool {
    (1..=3).any(|count| words.windows(count).any(|it| it.concat() == name))
}

fn nearest_name(model: &str) -> &'static str {
    let words = words(model);
    let is_named = |name: &&str| is_named(&words, name);
    let relative = RELATIVES
        .iter()
        .find(|(_, others)| others.iter().any(is_named));
    Profile::built_in_names()
        .find(is_named)
        .unwrap_or(relative.map_or(STRANGER, |it| it.0))
}

#[cfg(test)]
mod tests {
    use super::nearest_name;

    #[test]
    fn a_gpu_gets_its_own_profile_or_a_slower_cards() {
        for (model, name) in [
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("NVIDIA A100-SXM4-40GB", "a100"),
            ("NVIDIA GeForce RTX 4090", "rtx4090"),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000"),
            ("NVIDIA B300 SXM6 AC", "b300"),
            ("NVIDIA GH200 480GB", "h200"),
            ("NVIDIA L4", "l4"),
            ("NVIDIA L40", "a10"),
            ("NVIDIA RTX A1000", "t4"),
            ("NVIDIA of the future", "t4"),
        ] {
            assert_eq!(nearest_name(model), name, "{model}");
        }
    }
}
