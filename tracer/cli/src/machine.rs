//! This machine's GPU and profile.

use std::process::{Command, Stdio};

use gpu_offload_common::Problem;
use gpu_offload_common::card::Card;
use gpu_offload_common::machine;
use gpu_offload_common::profile::{self, Profile, Source};

use crate::sibling;

/// The first NVIDIA GPU.
pub fn card() -> Card {
    let mut card = Card::installed();
    card.model = (card.model.take().or_else(from_nvidia_smi)).filter(|model| !model.is_empty());
    card
}

/// Containers and WSL have the tool but not the driver's folder.
fn from_nvidia_smi() -> Option<String> {
    let query = ["--query-gpu=name", "--format=csv,noheader"];
    let output = Command::new("nvidia-smi").args(query).output().ok()?;
    let names = String::from_utf8(output.stdout)
        .ok()
        .filter(|_| output.status.success())?;
    Some(names.lines().next()?.trim().to_owned())
}

/// This machine's calibration, or else what is known of its card.
pub fn profile() -> Result<(Profile, Source), Problem> {
    profile::for_this_machine(&card())
}

/// The same, after measuring a card of which nothing is known. With it comes a note if that has failed.
pub fn measured_profile() -> Result<(Profile, Source, Option<String>), Problem> {
    let card = card();
    let (profile, source) = profile::for_this_machine(&card)?;
    if source != Source::BuiltIn || !card.is_unlisted() {
        return Ok((profile, source, None));
    }
    let ended = sibling::command(sibling::INJECTOR)
        .arg("microbenchmark")
        .stdin(Stdio::null())
        .output();
    let failure = ended.ok().and_then(|it| Problem::from_stderr(&it.stderr));
    let (profile, source) = profile::for_this_machine(&card)?;
    let note = (source == Source::BuiltIn).then(|| {
        format!(
            "No profile is built in for {}, and it could not be measured{}. So this goes by a card that \
             should be no faster. Run `gpu-offload calibrate`, or give --gpu a data sheet.",
            card.name().as_deref().unwrap_or("this GPU"),
            failure.map_or(String::new(), |it| format!(": {}", it.cause))
        )
    });
    Ok((profile, source, note))
}

/// Why a calibration no longer describes this machine, if it does not.
pub fn staleness(profile: &Profile, source: &Source) -> Option<String> {
    let calibrated = matches!(source, Source::Calibration(_));
    calibrated.then(|| machine::staleness(&profile.machine, card().name()))?
}
