//! Linking against an old glibc, so that the binaries and the shim run on RHEL 8.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, cmd};

use crate::project::Project;

/// The oldest glibc that the packages run on.
pub const OLDEST: Version = (2, 28);

/// The shim links GCC's unwinder statically, and the system's copy may need a newer glibc.
pub const CONDA: &[&str] = &[
    "--no-deps",
    "sysroot_linux-64=2.28",
    "kernel-headers_linux-64=4.18",
    "libgcc-devel_linux-64=12.4",
];

/// gcc would look in the system's folders before the sysroot's, hence `-B`. A library may leave
/// symbols undefined unless `-z defs` forbids it, and would then fail only when it is loaded.
const COMPILER: &str = r#"#!/bin/sh
top=${0%/*}
target=$top/x86_64-conda-linux-gnu
exec gcc --sysroot="$target/sysroot" -B"$target/sysroot/usr/lib64" -L"$target/sysroot/usr/lib64" \
    -L"$target/lib" -L"$top/lib/gcc/x86_64-conda-linux-gnu/12.4.0" -Wl,-z,defs "$@"
"#;

pub type Version = (u32, u32);

fn configuration(project: &Project) -> PathBuf {
    project.environment("glibc").join("cargo.toml")
}

/// Gives the `glibc` environment a C compiler, and a configuration that makes cargo use it.
pub fn configure(project: &Project) -> Result<()> {
    let sh = &project.shell;
    let compiler = project.environment("glibc").canonicalize()?.join("cc");
    // Flags and variables, unlike cargo's `linker` key, reach the build scripts' nested cargo.
    let settings = format!(
        "target.x86_64-unknown-linux-gnu.rustflags = [{:?}]\n\
         env.CC_x86_64_unknown_linux_gnu = {compiler:?}\n",
        format!("-Clinker={}", compiler.display())
    );
    if sh.read_file(&compiler).ok().as_deref() != Some(COMPILER) {
        sh.write_file(&compiler, COMPILER)?;
        cmd!(sh, "chmod 755 {compiler}").quiet().run()?;
    }
    Ok(sh.write_file(configuration(project), settings)?)
}

/// What makes cargo or maturin link against the old glibc, if set-up could install that.
pub fn options(project: &Project) -> Vec<PathBuf> {
    let file = Some(configuration(project)).filter(|it| it.exists());
    file.map_or(Vec::new(), |file| vec!["--config".into(), file])
}

/// `cargo VERB`, with those options.
pub fn cargo<'a>(project: &'a Project, verb: &str) -> Cmd<'a> {
    cmd!(project.shell, "cargo {verb}").args(options(project))
}

/// The oldest glibc that loads the program or library `file`.
pub fn needed_by(project: &Project, file: &Path) -> Result<Version> {
    let headers = cmd!(project.shell, "objdump --private-headers {file}").read()?;
    newest_version(&headers).with_context(|| format!("{} does not use glibc", file.display()))
}

fn newest_version(headers: &str) -> Option<Version> {
    let version = |word: &str| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    headers.split_whitespace().filter_map(version).max()
}

#[cfg(test)]
mod tests {
    use super::newest_version;

    #[test]
    fn versions_are_compared_as_numbers() {
        let headers = "00 03 GLIBC_2.3.4\n00 04 GLIBC_2.28\n05 GLIBC_2.9\nGLIBC_PRIVATE GCC_4.2.0";
        assert_eq!(newest_version(headers), Some((2, 28)));
        assert_eq!(newest_version("NEEDED libfoo.so"), None);
    }
}
