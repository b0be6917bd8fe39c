//! The Python wheel, which maturin makes as `pyproject.toml` says.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use super::licences;
use super::tree::Parts;
use crate::glibc;
use crate::project::Project;

/// As in `pyproject.toml`.
const DATA: &str = "target/wheel-data";

/// Lays out what pip is to install beside the Python package, as the tarball has it.
pub fn stage(project: &Project, parts: &Parts) -> Result<()> {
    let (sh, programs, libraries) = (&project.shell, &parts.programs, &parts.libraries);
    sh.remove_path(DATA)?;
    cmd!(sh, "install -D -t {DATA}/scripts {programs...}")
        .quiet()
        .run()?;
    cmd!(
        sh,
        "install -D -t {DATA}/data/lib/gpu-offload {libraries...}"
    )
    .quiet()
    .run()?;
    let copyright = licences::copyright(project, &parts.manifests)?;
    Ok(sh.write_file(
        format!("{DATA}/data/share/doc/gpu-offload/copyright"),
        copyright,
    )?)
}

/// Makes it in `folder`, for systems with that glibc or a later one.
pub fn pack(
    project: &Project,
    parts: &Parts,
    (major, minor): glibc::Version,
    folder: &Path,
) -> Result<()> {
    stage(project, parts)?;
    let maturin = project.environment("maturin").join("bin/maturin");
    let build = cmd!(
        project.shell,
        "{maturin} build --quiet --release --out {folder}"
    )
    .arg(format!("--compatibility=manylinux_{major}_{minor}"))
    .args(glibc::options(project))
    .env("SOURCE_DATE_EPOCH", project.source_date());
    Ok(build.run()?)
}

/// Runs `pip install .` into the new environment `target/pip-install`.
pub fn install_with_pip(project: &Project) -> Result<()> {
    let (sh, prefix) = (&project.shell, "target/pip-install");
    let pip = project.python_tool("pip");
    cmd!(sh, "python3 -m venv --clear --without-pip {prefix}").run()?;
    Ok(cmd!(sh, "{pip} --python {prefix} install --quiet .").run()?)
}
