//! What the server and `calibrate` read of NVML. They change nothing through it.

use std::env;
use std::path::Path;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
pub use nvml_wrapper::{Device, Nvml};

/// NVML averages utilisation over at most this long.
pub const PERIOD: Duration = Duration::from_secs(1);

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Running at the power cap is what a working GPU does, and is not among these.
const THROTTLED: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// Loads NVML, for good.
pub fn open() -> Option<&'static Nvml> {
    // A folder of CUDA libraries that the user names may have its own.
    let folders = env::var_os("GPU_OFFLOAD_CUDA_PATH").unwrap_or_default();
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(LIBRARY));
    let path = paths.find(|path| path.parent() != Some(Path::new("")) && path.exists());
    let nvml = Nvml::builder()
        .lib_path(path.unwrap_or(LIBRARY.into()).as_os_str())
        .init();
    Some(Box::leak(Box::new(nvml.ok()?)))
}

/// Whether heat or a power fault slows `device`.
pub fn is_throttled(device: &Device) -> bool {
    device
        .current_throttle_reasons()
        .is_ok_and(|why| why.intersects(THROTTLED))
}

/// The percentage of the time for which `device` has lately run kernels; 0 if NVML will not say.
pub fn utilisation(device: &Device) -> u32 {
    device.utilization_rates().map_or(0, |rates| rates.gpu)
}
