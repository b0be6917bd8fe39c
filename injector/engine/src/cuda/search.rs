//! Finding a driver, and a cuBLAS and a cuSOLVER that belong together.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::library::Library;

const DRIVER_OUT_OF_MEMORY: u32 = 2;
const BLAS_OUT_OF_MEMORY: u32 = 3;
const SOLVER_OUT_OF_MEMORY: u32 = 2;
/// The CUDA releases that this is known to work with, newest first.
const MAJORS: [u32; 2] = [13, 12];

/// A loaded cuBLAS, and where its cuSOLVER is.
#[derive(Debug)]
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
        .find_map(|folder| Library::open(&folder.join("libcuda.so.1"), 0, DRIVER_OUT_OF_MEMORY))
}

/// The newest CUDA that works with a driver for CUDA `driver`, on a card of this compute capability.
pub fn newest_usable(driver: u32, capability: (u32, u32)) -> u32 {
    /// CUDA 13's libraries have no code for Maxwell, Pascal and Volta.
    const TURING: (u32, u32) = (7, 5);
    driver.min(if capability < TURING { 12 } else { MAJORS[0] })
}

impl Installation {
    /// Loads a cuBLAS of CUDA `newest` or older. `site` is a further folder of Python packages.
    ///
    /// A process holds one library of each name, so a host that uses CUDA later gets this copy.
    /// Hence the order: what the host has loaded, what it would load from pip, and the system's.
    pub fn find(newest: u32, site: &Path) -> Option<Self> {
        let open = |folder: &Path, flags| {
            MAJORS
                .into_iter()
                .filter(|&major| major <= newest)
                .find_map(|major| {
                    let blas = Library::open(
                        &folder.join(format!("libcublas.so.{major}")),
                        flags,
                        BLAS_OUT_OF_MEMORY,
                    )?;
                    Some(Self { blas, major })
                })
        };
        let chosen = chosen();
        if !chosen.is_empty() {
            return chosen.iter().find_map(|folder| open(folder, 0));
        }
        open(Path::new(""), libc::RTLD_NOLOAD).or_else(|| {
            usual_folders(site)
                .iter()
                .find_map(|folder| open(folder, 0))
        })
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
                .find_map(|folder| Library::open(&folder.join(&name), 0, SOLVER_OUT_OF_MEMORY))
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
fn usual_folders(site: &Path) -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let mut folders = Vec::new();
    let mut sites = site_packages(&String::from_utf8_lossy(&maps));
    sites.extend(site.is_absolute().then(|| site.into()));
    for site in sites {
        folders.extend(
            ["nvidia/cu13/lib", "nvidia/cublas/lib", "../.."].map(|below| site.join(below)),
        );
    }
    folders.push(PathBuf::new());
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

/// The folders of Python packages that a memory map has files from.
fn site_packages(maps: &str) -> Vec<PathBuf> {
    let mut sites = Vec::new();
    for file in maps
        .lines()
        .filter_map(|line| line.find('/').map(|start| Path::new(&line[start..])))
    {
        let site = file
            .ancestors()
            .find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"));
        sites.extend(
            site.map(Path::to_owned)
                .filter(|site| !sites.contains(site)),
        );
    }
    sites
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_package_folder_is_found_once() {
        let maps = "7f00-7f01 r-xp 00000000 08:01 12 /my env/lib/python3.12/site-packages/numpy/a.so\n\
                    7f01-7f02 rw-p 00000000 00:00 0 [heap]\n\
                    7f02-7f03 r-xp 00000000 08:01 13 /my env/lib/python3.12/site-packages/scipy.libs/b.so\n\
                    7f03-7f04 r-xp 00000000 08:01 14 /usr/lib/libc.so.6\n";
        assert_eq!(
            super::site_packages(maps),
            [std::path::Path::new("/my env/lib/python3.12/site-packages")]
        );
    }
}
