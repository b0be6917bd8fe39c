//! Whether there is a GPU to use: at a glance for `run`, and by trying it for `gpu-offload doctor`.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use gpu_offload_client::{Finder, check_kernel, cuda_folders};
use gpu_offload_common::Problem;

use crate::guests;

/// The driver's device file, on Linux and under WSL.
const DEVICE_FILES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

/// Looks for a GPU without loading CUDA, which would take a hundred times as long as the launch.
pub fn find_gpu() -> Result<(), Problem> {
    if let Ok(list) = env::var("CUDA_VISIBLE_DEVICES")
        && !list
            .trim()
            .starts_with(|first: char| first.is_ascii_digit() || "GM".contains(first))
    {
        return Err(Problem::new(
            format!("CUDA_VISIBLE_DEVICES={list:?} hides every GPU"),
            "unset it, or name a GPU in it",
        ));
    }
    let folders = env::var_os("GPU_OFFLOAD_CUDA_PATH").unwrap_or_default();
    let has_driver = env::split_paths(&folders).any(|folder| folder.join("libcuda.so.1").exists());
    if has_driver || DEVICE_FILES.iter().any(|file| Path::new(file).exists()) {
        return Ok(());
    }
    Err(Problem::new(
        "no NVIDIA driver is running here",
        "install NVIDIA's driver on a machine with a GPU; give a container the GPU with --gpus all",
    ))
}

/// Prints the findings, and fails if any is bad.
pub fn run() -> ExitCode {
    let shim = guests::shim().map(|path| path.display().to_string());
    let driver = find_gpu().map(|()| "found".to_owned());
    let cuda = driver.is_ok().then(start_cuda);
    let findings = [
        ("shim", Some(shim)),
        ("driver", Some(driver)),
        ("CUDA libraries", cuda),
        ("keeping matrices", Some(Ok(keeping()))),
    ];
    let mut status = ExitCode::SUCCESS;
    for (name, finding) in findings {
        let (ok, detail, cure) = match finding {
            Some(Ok(detail)) => (true, detail, String::new()),
            Some(Err(Problem { cause, cure })) => (false, cause, cure),
            None => (
                false,
                "not tried, for want of a GPU".into(),
                "see to the driver first".into(),
            ),
        };
        let line = serde_json::json!({"name": name, "ok": ok, "detail": detail, "cure": cure});
        if writeln!(std::io::stdout(), "{line}").is_err() || !ok {
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// Offloading works without it, so it never fails.
fn keeping() -> String {
    match check_kernel() {
        Ok(()) => "those that do not change can stay on the GPU".into(),
        Err(why) => format!("not here, so each call copies its own: {why}"),
    }
}

/// Where a run of `python3` would find pip's or conda's CUDA.
pub fn python_cuda_folders() -> Vec<PathBuf> {
    cuda_folders(site_packages().into_iter().chain(own_packages()))
}

/// The folder of Python packages that pip has installed this program with, if it has.
pub fn own_packages() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let prefix = program.ancestors().nth(2)?;
    // Only a wheel has this, and looking further would slow every other launch down.
    program
        .with_file_name("gpu-offload-admit")
        .metadata()
        .ok()?;
    let libraries = ["lib", "lib64"].map(|it| prefix.join(it).read_dir());
    let pythons = (libraries.into_iter().flatten().flatten().flatten())
        .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"python3"));
    let sites =
        pythons.flat_map(|it| ["site-packages", "dist-packages"].map(|site| it.path().join(site)));
    // `pip install --target` puts bin among the packages.
    let found = sites
        .chain([prefix.into()])
        .find(|it| it.join("gpu_offload").is_dir());
    // It goes into the shim's settings, which are JSON and so need UTF-8.
    found?
        .canonicalize()
        .ok()
        .filter(|it| it.to_str().is_some())
}

/// The folder that `python3` takes NumPy from.
fn site_packages() -> Option<PathBuf> {
    const SCRIPT: &str = "import sys; sys.path[:1] = []; import importlib.util, pathlib; \
                          print(pathlib.Path(importlib.util.find_spec('numpy').origin).parents[1], end='')";
    let mut python = Command::new("python3");
    let output = python
        .args(["-c", SCRIPT])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?)).filter(|it| it.is_absolute())
}

fn start_cuda() -> Result<String, Problem> {
    let finder = Finder::new(
        &guests::server()?,
        python_cuda_folders(),
        std::process::id(),
    )?;
    let it = finder.private("check").find_or_start()?.prepare(None)?;
    Ok(format!("{}; {}; {}", it.gpu, it.cuda, it.library))
}
