//! Where each file of a package goes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::{help, licences};
use crate::project::Project;

const AGENT_FILES: &str = "tracer/agent/dist";
const UNIT: &str = "gpu-offload-agent.service";
/// Relative to the top of either layout.
pub const CONFIGURATION: &str = "etc/gpu-offload/agent.toml";

/// What has been built for a package.
pub struct Parts {
    pub programs: Vec<PathBuf>,
    /// The shim, and the server that it expects beside itself.
    pub libraries: Vec<PathBuf>,
    /// The workspaces that they come from.
    pub manifests: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// `bin`, `lib` and `share`, which work under any prefix.
    Prefix,
    /// The root of a Debian system.
    Debian,
}

pub fn lay_out(project: &Project, parts: &Parts, top: &Path, layout: Layout) -> Result<()> {
    let sh = &project.shell;
    let (prefix, zsh, bin) = match layout {
        // systemd looks for a bare name in /usr/local/bin and /usr/bin.
        Layout::Prefix => (top.to_owned(), "site-functions", ""),
        Layout::Debian => (top.join("usr"), "vendor-completions", "/usr/bin/"),
    };
    let Parts {
        programs,
        libraries,
        ..
    } = parts;
    cmd!(sh, "install -D -t {prefix}/bin {programs...}")
        .quiet()
        .run()?;
    cmd!(sh, "install -D -t {prefix}/lib/gpu-offload {libraries...}")
        .quiet()
        .run()?;

    let unit = sh.read_file(format!("{AGENT_FILES}/{UNIT}"))?;
    let unit = unit.replace("/usr/bin/gpu-offload", &format!("{bin}gpu-offload"));
    sh.write_file(prefix.join("lib/systemd/system").join(UNIT), unit)?;
    let configuration = sh.read_file(format!("{AGENT_FILES}/agent.toml"))?;
    sh.write_file(top.join(CONFIGURATION), configuration)?;

    let share = prefix.join("share");
    help::write(project, programs, &share, zsh)?;
    let doc = sh.create_dir(share.join("doc/gpu-offload"))?;
    cmd!(
        sh,
        "cp -r README.md CHANGELOG.md docs LICENSE-APACHE LICENSE-MIT {doc}"
    )
    .quiet()
    .run()?;
    let copyright = licences::copyright(project, &parts.manifests)?;
    sh.write_file(doc.join("copyright"), copyright)?;
    // Whatever the umask is.
    Ok(cmd!(sh, "chmod -R u=rwX,go=rX,a-s {top}").quiet().run()?)
}
