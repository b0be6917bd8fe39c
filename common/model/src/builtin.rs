//! The profiles that ship with the program.

use crate::derived::{BASE, DERIVED};
use crate::profile::Profile;

/// The first is the default.
const MEASURED: &[(&str, &[u8])] = &[("h100", include_bytes!("../profiles/h100.json"))];

/// Words in the names of other GPUs, and the profile that is most like those in double precision,
/// where cards differ by a factor of fifty.
const RELATIVES: &[(&str, &[&str])] = &[
    ("h100", &["h800"]),
    ("a100", &["a800", "a30", "v100", "v100s", "p100"]),
    (
        "l40s",
        &[
            "l40", "l20", "l4", "h20", "a40", "a16", "a10", "a10g", "a2", "t4",
        ],
    ),
    ("rtx5080", &["geforce", "rtx", "quadro"]),
];

impl Profile {
    /// The names that [`Profile::built_in`] knows: the measured ones, then the derived.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        let measured = MEASURED.iter().map(|&(name, _)| name);
        measured.chain(DERIVED.iter().map(|sheet| sheet.name))
    }

    /// The built-in profile called `name`, in any case and with any spaces or hyphens.
    pub fn built_in(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace([' ', '-'], "");
        if let Some(sheet) = DERIVED.iter().find(|sheet| sheet.name == name) {
            return Some(sheet.derive(Self::built_in(BASE.name)?));
        }
        let (_, json) = MEASURED.iter().find(|(known, _)| *known == name)?;
        Some(Self {
            resident_bytes_per_s: Some(BASE.resident_bytes_per_s()),
            ..parse(json)
        })
    }

    /// The built-in profile of a model as `nvidia-smi` names it, such as `NVIDIA H100 80GB HBM3`.
    pub fn built_in_for_model(model: &str) -> Option<Self> {
        let words = words(model);
        let branded = ["nvidia", "geforce"].contains(&words[0].as_str()) && model.contains(' ');
        Self::built_in(Self::built_in_names().find(|name| branded && is_named(&words, name))?)
    }

    /// The built-in profile that is most like the GPU model `gpu`, or else the default.
    pub fn nearest_built_in(gpu: Option<&str>) -> Self {
        let nearest = gpu.and_then(nearest_name).and_then(Self::built_in);
        nearest.unwrap_or_else(|| parse(MEASURED[0].1))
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
    words.iter().any(|word| word == name) || words.windows(2).any(|two| two.concat() == name)
}

fn nearest_name(model: &str) -> Option<&'static str> {
    let words = words(model);
    let is_named = |name: &&str| is_named(&words, name);
    let relative = RELATIVES
        .iter()
        .find(|(_, others)| others.iter().any(is_named));
    Profile::built_in_names()
        .find(is_named)
        .or(relative.map(|&(name, _)| name))
}

#[cfg(test)]
mod tests {
    use super::nearest_name;

    #[test]
    fn a_gpu_gets_the_profile_that_is_most_like_it() {
        for (model, name) in [
            ("NVIDIA H100 80GB HBM3", Some("h100")),
            ("NVIDIA A100-SXM4-40GB", Some("a100")),
            ("NVIDIA GeForce RTX 4090", Some("rtx4090")),
            ("NVIDIA RTX A1000", Some("rtx5080")),
            ("Tesla T4", Some("l40s")),
            ("NVIDIA B200", None),
        ] {
            assert_eq!(nearest_name(model), name, "{model}");
        }
    }
}
