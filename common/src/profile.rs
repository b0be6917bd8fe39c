//! Finding, reading and writing profiles.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use gpu_offload_model::{
    Curve, DataSheet, LibraryFile, Machine, Model, Point, Prediction, Profile, Rates,
};

use crate::Problem;
use crate::card::Card;
use crate::store::{self, Format};

const FORMAT: Format = Format {
    noun: "profile",
    version: Profile::VERSION,
    cure: "make a new one with `gpu-offload calibrate`",
};

/// Where an administrator can put a calibration for every user.
const SHARED: &str = "/etc/gpu-offload/profile.json";

/// A card can be swapped or sliced anew in ways that only CUDA would show.
const MICROBENCHMARK_LIFETIME_S: u64 = 7 * 24 * 3600;

/// Where a profile came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// This machine's calibration.
    Calibration(PathBuf),
    /// It ships with the program.
    BuiltIn,
    /// It was derived from a brief measurement of this machine's GPU.
    Microbenchmark,
    /// A file that the user named.
    File(PathBuf),
}

/// Where this machine's calibration is kept.
pub fn calibration_path() -> Result<PathBuf, Problem> {
    Ok(store::state_dir()?.join("profile.json"))
}

/// Where a calibration is sought: the user's, and then the one for all users.
pub fn calibration_paths() -> impl Iterator<Item = PathBuf> {
    let shared = (!store::is_confined()).then(|| SHARED.into());
    calibration_path().into_iter().chain(shared)
}

/// This machine's calibration, or else what a microbenchmark of its `card` gave, or else the nearest built-in profile.
pub fn for_this_machine(card: &Card) -> Result<(Profile, Source), Problem> {
    for path in calibration_paths() {
        if let Some(profile) = read(&path)? {
            return Ok((profile, Source::Calibration(path)));
        }
    }
    // One that is damaged or old is made again.
    let measured = (card.model.is_none() || card.is_unlisted())
        .then(|| read(&card.microbenchmark_path().ok()?).ok()?);
    Ok(match measured.flatten() {
        Some(it) if store::now().abs_diff(it.created) < MICROBENCHMARK_LIFETIME_S => {
            (it, Source::Microbenchmark)
        }
        _ => (card.nearest_built_in(), Source::BuiltIn),
    })
}

/// The built-in profile called `name`, the profile or data sheet at that path, or the profile of that GPU model.
pub fn named(name: &str) -> Result<(Profile, Source), Problem> {
    if let Some(profile) = Profile::built_in(name) {
        return Ok((profile, Source::BuiltIn));
    }
    let path = Path::new(name);
    let file = read_data_sheet(path)?.map_or_else(|| read(path), |it| Ok(Some(it)))?;
    if let (None, Some(profile)) = (&file, Profile::built_in_for_model(name)) {
        return Ok((profile, Source::BuiltIn));
    }
    let profile = file.ok_or_else(|| {
        let names: Vec<_> = Profile::built_in_names().collect();
        Problem::new(
            format!("{name} is neither a built-in profile nor a file"),
            format!(
                "name a data sheet, a file from `gpu-offload calibrate`, or one of: {}",
                names.join(", ")
            ),
        )
    })?;
    Ok((profile, Source::File(name.into())))
}

/// The profiles that some arguments name, each once. One can be a list with commas, or `all`.
pub fn all_named(arguments: &[String]) -> Result<Vec<(Profile, Source)>, Problem> {
    let mut names = Vec::new();
    for argument in arguments {
        if Path::new(argument).is_file() && argument != "all" {
            names.push(argument.as_str());
            continue;
        }
        for name in argument.split(',').map(str::trim) {
            match name {
                "" if argument.contains(',') => {}
                _ if name.eq_ignore_ascii_case("all") => {
                    names.extend(Vec::from_iter(Profile::built_in_names()))
                }
                _ => names.push(name),
            }
        }
    }
    let mut seen = HashSet::new();
    names.retain(|&name| seen.insert(name));
    names.iter().map(|name| named(name)).collect()
}

/// The profile of the data sheet in a file, if that is an object with no `format_version`. It is named after the file.
fn read_data_sheet(path: &Path) -> Result<Option<Profile>, Problem> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let json = serde_json::from_str::<serde_json::Map<_, _>>(text.trim_start_matches('\u{feff}'));
    let Some(fields) = json.ok().filter(|it| {
        !it.is_empty() && !it.contains_key("format_version") && !it.contains_key("curves")
    }) else {
        return Ok(None);
    };
    let sheet = serde_json::from_value(fields.into()).map_err(|error| error.to_string());
    let sheet = sheet.and_then(DataSheet::checked).map_err(|detail| {
        Problem::new(
            format!("{} is not a data sheet: {detail}", path.display()),
            r#"write it like {"fp32_tflops": 60, "fp64_tflops": 30, "memory_gb": 94, "memory_gb_per_s": 3900, "pcie": 5}"#,
        )
    })?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Ok(Some(Profile::from_data_sheet(&name, &name, &sheet)))
}

/// Reads a profile, or gives `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Profile>, Problem> {
    FORMAT
        .read::<Profile>(path)?
        .map(|profile| checked(profile, &path.display().to_string()))
        .transpose()
}

/// Parses a profile. `source` names it in messages.
pub fn parse(json: &[u8], source: &str) -> Result<Profile, Problem> {
    checked(FORMAT.parse(json, source)?, source)
}

/// Writes a profile whole or not at all.
pub fn write(profile: &Profile, path: &Path) -> Result<(), Problem> {
    store::replace(path, to_json(profile)?.as_bytes())
}

/// What its file holds, with one curve on each line.
pub fn to_json(profile: &Profile) -> Result<String, Problem> {
    let json = serde_json::to_string(profile)
        .map_err(|error| FORMAT.damaged(&profile.name, &error.to_string()))?;
    Ok(json.replace(r#"{"routine":"#, "\n{\"routine\":") + "\n")
}

fn checked(profile: Profile, source: &str) -> Result<Profile, Problem> {
    (profile.checked()).map_err(|detail| FORMAT.damaged(source, &detail))
}
