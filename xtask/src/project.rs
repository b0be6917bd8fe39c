//! The checkout, and ways to run commands in it.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The variables that tests need and that sudo would drop.
const KEPT: [&str; 6] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "CHROMIUM",
    "CUDA_VISIBLE_DEVICES",
    "GPU_OFFLOAD_CUDA_PATH",
    "GPU_OFFLOAD_NO_SKIP",
];

/// A shell whose working directory is the top of the checkout.
pub struct Project {
    pub shell: Shell,
    is_root: bool,
}

impl Project {
    pub fn open() -> Result<Self> {
        let shell = Shell::new()?;
        // Clones that share a target folder may share this program too, so cargo's word comes first.
        let own = shell.var_os("CARGO_MANIFEST_DIR");
        let own = own.unwrap_or(env!("CARGO_MANIFEST_DIR").into());
        let top = Path::new(&own).parent();
        shell.change_dir(top.context("xtask is not inside the checkout")?);
        let is_root = std::fs::metadata("/proc/self")?.uid() == 0;
        Ok(Self { shell, is_root })
    }

    /// Cargo's target folder.
    pub fn target(&self) -> PathBuf {
        let target = self.shell.var_os("CARGO_TARGET_DIR");
        let target = target.unwrap_or_else(|| "target".into());
        self.shell.current_dir().join(target)
    }

    /// Where cargo leaves the release binaries.
    pub fn binaries(&self) -> PathBuf {
        self.target().join("release")
    }

    /// The date for the files in archives, in seconds since 1970, so that packing repeats exactly.
    pub fn source_date(&self) -> String {
        let last_commit = cmd!(self.shell, "git log -1 --format=%ct").ignore_stderr();
        let date = self.shell.var("SOURCE_DATE_EPOCH");
        date.or_else(|_| last_commit.read()).unwrap_or_else(|_| {
            let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
            now.as_secs().to_string()
        })
    }

    /// The prefix of a pip or conda environment.
    pub fn environment(&self, name: &str) -> PathBuf {
        self.shell.current_dir().join("target/envs").join(name)
    }

    /// A program of the main Python environment.
    pub fn python_tool(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.environment("main").display())
    }

    /// `program`, through sudo unless this is root already.
    pub fn as_root(&self, program: impl AsRef<OsStr>) -> Cmd<'_> {
        if self.is_root {
            self.shell.cmd(program.as_ref())
        } else {
            self.shell.cmd("sudo").arg(program)
        }
    }

    /// Python, set up to import `tests/support` and to find the binaries.
    pub fn python(&self, needs_root: bool) -> Cmd<'_> {
        let env = if needs_root {
            self.as_root("env")
        } else {
            self.shell.cmd("env")
        };
        // The tracer hands its command and its output to the user who called sudo, who cannot
        // enter root's temporary folders.
        let env = env.args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"]);
        let kept = KEPT
            .into_iter()
            .filter_map(|name| Some(format!("{name}={}", self.shell.var(name).ok()?)));
        env.args(kept)
            .arg(format!("GPU_OFFLOAD_BIN_DIR={}", self.binaries().display()))
            .arg(format!(
                "PYTHONPATH={}/tests",
                self.shell.current_dir().display()
            ))
            // Root must leave no files of its own in the user's checkout.
            .args((needs_root && !self.is_root).then_some("PYTHONDONTWRITEBYTECODE=1"))
            .arg(self.python_tool("python"))
    }

    /// pytest with the project's settings. It writes no cache into the checkout.
    pub fn pytest(&self, needs_root: bool) -> Cmd<'_> {
        self.python(needs_root)
            .args(["-m", "pytest", "-c", "tests/pytest.ini"])
            .args(["-p", "no:cacheprovider"])
    }

    /// Whether `program` is on PATH.
    pub fn has(&self, program: &str) -> bool {
        let path = self.shell.var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
    }

    /// Debian's folder for this machine's libraries.
    pub fn system_libraries(&self) -> Result<PathBuf> {
        let triplet = cmd!(self.shell, "gcc -print-multiarch").read()?;
        Ok(Path::new("/usr/lib").join(triplet))
    }
}
