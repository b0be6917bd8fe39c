//! Where pip and conda keep the CUDA that belongs to a program. Only its own process can tell.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders with a cuBLAS in or beside these folders of Python packages.
pub fn cuda_folders(sites: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let below =
        |site: PathBuf| ["nvidia/cu13/lib", "nvidia/cublas/lib", "../.."].map(|it| site.join(it));
    let has_cublas = |folder: &PathBuf| {
        ["13", "12"]
            .iter()
            .any(|major| folder.join(format!("libcublas.so.{major}")).exists())
    };
    let mut folders = Vec::new();
    for folder in sites.into_iter().flat_map(below).filter(has_cublas) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

/// The folders of Python packages that this process has mapped files from.
pub fn site_packages() -> Vec<PathBuf> {
    sites_in(&String::from_utf8_lossy(
        &fs::read("/proc/thread-self/maps").unwrap_or_default(),
    ))
}

fn sites_in(maps: &str) -> Vec<PathBuf> {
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
            super::sites_in(maps),
            [std::path::Path::new("/my env/lib/python3.12/site-packages")]
        );
    }
}
