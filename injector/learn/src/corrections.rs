//! How far observed times lie from the profile's, by routine and size.

use std::path::Path;

use gpu_offload_common::profile::Prediction;
use gpu_offload_common::store::{self, Format};
use gpu_offload_common::{Problem, Shape};
use serde::{Deserialize, Serialize};

use crate::Side;

const FORMAT: Format = Format {
    noun: "file of learned corrections",
    version: 1,
    cure: "delete it; later runs learn again",
};

/// A time that was taken on a busy machine must not steer calls away for good.
const LIFETIME_S: u64 = 14 * 24 * 3600;
/// How many doublings of work and bytes together a correction carries over.
const REACH: u32 = 8;
/// The weight of a new time, once there are several.
const LEAST_WEIGHT: f64 = 0.3;

/// Calls that are alike enough to share a correction.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Class {
    routine: String,
    vectors: bool,
    side: Side,
    log2_ops: i32,
    log2_bytes: i32,
}

impl Class {
    pub(crate) fn new(shape: &Shape, side: Side) -> Self {
        Self {
            routine: shape.routine.to_string(),
            vectors: shape.vectors(),
            side,
            log2_ops: shape.ops().log2() as i32,
            log2_bytes: shape.bytes().log2() as i32,
        }
    }

    fn distance(&self, other: &Self) -> Option<u32> {
        let related = (self.side, self.vectors) == (other.side, other.vectors)
            && self.routine == other.routine;
        let steps = (self.log2_ops.abs_diff(other.log2_ops))
            .saturating_add(self.log2_bytes.abs_diff(other.log2_bytes));
        (related && steps <= REACH).then_some(steps)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Correction {
    #[serde(flatten)]
    class: Class,
    /// Observed time over predicted time.
    ratio: f64,
    samples: u32,
    /// When it was last observed, in seconds since 1970.
    updated: u64,
}

/// What has been learned of one profile with one CPU library.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Corrections {
    format_version: u32,
    corrections: Vec<Correction>,
}

impl Default for Corrections {
    fn default() -> Self {
        Self {
            format_version: FORMAT.version,
            corrections: Vec::new(),
        }
    }
}

impl Corrections {
    /// The corrections in a file that still hold at the time `now`; none if there is no file.
    pub fn read(path: &Path, now: u64) -> Result<Self, Problem> {
        let mut stored: Self = FORMAT.read(path)?.unwrap_or_default();
        let holds = |it: &Correction| it.ratio > 0.0 && now.abs_diff(it.updated) < LIFETIME_S;
        stored.corrections.retain(holds);
        Ok(stored)
    }

    /// Replaces a file whole, keeping whatever other processes have learned more recently.
    pub fn write(&self, path: &Path) -> Result<(), Problem> {
        let mut merged = Self::read(path, store::now()).unwrap_or_default();
        for own in &self.corrections {
            match merged.find(&own.class) {
                Some(stored) if stored.updated > own.updated => {}
                Some(stored) => *stored = own.clone(),
                None => merged.corrections.push(own.clone()),
            }
        }
        let json = serde_json::to_vec(&merged)
            .map_err(|error| FORMAT.damaged(&path.to_string_lossy(), &error.to_string()))?;
        store::replace(path, &json)
    }

    /// A prediction of the profile, as the nearest observations correct it.
    pub fn correct(&self, shape: &Shape, predicted: Prediction) -> Prediction {
        let ratio = |side| {
            self.nearest(&Class::new(shape, side))
                .map_or(1.0, |it| it.ratio)
        };
        Prediction {
            cpu_s: predicted.cpu_s * ratio(Side::Cpu),
            gpu_s: predicted.gpu_s * ratio(Side::Gpu),
            ..predicted
        }
    }

    /// Whether a call like these has ever been timed.
    pub(crate) fn knows(&self, class: &Class) -> bool {
        self.nearest(class).is_some()
    }

    /// Takes in that a call took `ratio` times as long as the profile says.
    pub(crate) fn observe(&mut self, class: Class, ratio: f64) {
        let updated = store::now();
        if !ratio.is_normal() {
            return;
        }
        let Some(known) = self.find(&class) else {
            let samples = 1;
            return self.corrections.push(Correction {
                class,
                ratio,
                samples,
                updated,
            });
        };
        known.samples = known.samples.saturating_add(1);
        known.updated = updated;
        // Disturbances only ever slow a call down: one slow call proves little, one fast call much.
        let surprise = ratio / known.ratio;
        let weight = LEAST_WEIGHT.max(1.0 / f64::from(known.samples));
        known.ratio *= if surprise < 0.5 {
            surprise
        } else {
            surprise.min(3.0).powf(weight)
        };
    }

    fn find(&mut self, class: &Class) -> Option<&mut Correction> {
        self.corrections.iter_mut().find(|it| it.class == *class)
    }

    fn nearest(&self, class: &Class) -> Option<&Correction> {
        let related =
            (self.corrections.iter()).filter_map(|it| Some((it.class.distance(class)?, it)));
        related.min_by_key(|&(steps, _)| steps).map(|(_, it)| it)
    }
}
