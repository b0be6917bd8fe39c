//! Finding a driver, and a cuBLAS and a cuSOLVER that belong together.

use std::env;
use std::path::{Path, PathBuf};

use crate::library::Library;

const DRIVER_OUT_OF_MEMORY: u32 = 2;
const BLAS_OUT_OF_MEMORY: u32 = 3;
const SOLVER_OUT_OF_MEMORY: u32 = 2;
/// The CUDA releases that this is known to work with, newest first.
const MAJORS: [u32; 2] = [13, 12];

/// A loaded cuBLAS, and where its cuSOLVER is.
#[derive(Clone, Copy, Debug)]
pub struct Installation {
    pub(super) blas: Library,
    major: u32,
}

/// The folders that `GPU_OFFLOAD_CUDA_PATH` names. If there are any, cuBLAS must be in one.
fn chosen() -> Vec<PathBuf> {
    let paths = env::var_os("GPU_OFFLOAD_CUDA_PATH").unwrap_or_default();
    env::split_paths(&paths)
        .filter_map(|path| std::path::absolute(path).ok())
        .collect()
}

pub(super) fn driver() -> Option<Library> {
    let folders = chosen().into_iter().chain([PathBuf::new()]);
    folders
        .into_iter()
        .find_map(|folder| Library::open(&folder.join("libcuda.so.1"), DRIVER_OUT_OF_MEMORY))
}

/// The newest CUDA that works with a driver for CUDA `driver`, on a card of this compute capability.
pub fn newest_usable(driver: u32, capability: (u32, u32)) -> u32 {
    /// CUDA 13's libraries have no code for Maxwell, Pascal and Volta.
    const TURING: (u32, u32) = (7, 5);
    driver.min(if capability < TURING { 12 } else { MAJORS[0] })
}

impl Installation {
    /// Loads a cuBLAS of CUDA `newest` or older: the program's own from `folders`, or else the system's.
    pub fn find(newest: u32, folders: &[PathBuf]) -> Option<Self> {
        let open = |folder: &PathBuf| {
            MAJORS
                .into_iter()
                .filter(|&major| major <= newest)
                .find_map(|major| {
                    let blas = Library::open(
                        &folder.join(format!("libcublas.so.{major}")),
                        BLAS_OUT_OF_MEMORY,
                    )?;
                    Some(Self { blas, major })
                })
        };
        let chosen = chosen();
        if !chosen.is_empty() {
            return chosen.iter().find_map(open);
        }
        folders.iter().chain(&system_folders()).find_map(open)
    }

    /// The file that cuBLAS was loaded from.
    pub fn path(&self) -> PathBuf {
        self.blas.path().unwrap_or_default()
    }

    /// Loads cuSOLVER, whose own version is one behind CUDA's.
    pub(super) fn solver(&self) -> Option<Library> {
        let beside = self.path().parent().map(Path::to_owned).unwrap_or_default();
        // Up to CUDA 12, pip gives each library a folder of its own.
        let folders = |package: &str| [beside.clone(), beside.join(format!("../../{package}/lib"))];
        let open = |package: &str, name: String| {
            let all = chosen()
                .into_iter()
                .chain(folders(package))
                .chain([PathBuf::new()]);
            all.into_iter()
                .find_map(|folder| Library::open(&folder.join(&name), SOLVER_OUT_OF_MEMORY))
        };
        let solver = || open("cusolver", format!("libcusolver.so.{}", self.major - 1));
        solver().or_else(|| {
            // Not every build says where its dependencies are.
            open("nvjitlink", format!("libnvJitLink.so.{}", self.major))?;
            open("cusparse", "libcusparse.so.12".into())?;
            solver()
        })
    }
}

/// The empty path stands for the loader's own search.
fn system_folders() -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    let homes = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    folders.extend(
        homes
            .chain(["/usr/local/cuda".into(), "/opt/cuda".into()])
            .map(|home| home.join("lib64")),
    );
    folders
}
