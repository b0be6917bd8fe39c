//! The packages: a tarball, a .deb and a wheel, in `target/dist`.

mod deb;
mod help;
mod licences;
mod tree;
pub mod wheel;

use std::path::Path;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::project::{Project, VERSION};
use crate::{build, bundle, fleet, glibc};
use tree::{Layout, Parts};

/// The options of `dist`.
#[derive(clap::Args)]
pub struct Options {
    /// Leave out gpu-offload-fleet, which takes far longer to build than the rest
    #[arg(long)]
    no_fleet: bool,
    /// Accept binaries that need a glibc newer than 2.28
    #[arg(long)]
    any_glibc: bool,
}

/// Whom the packages are for.
#[derive(Clone, Copy)]
enum Audience {
    Users,
    /// They hold the unoptimised fleet reports, which would take minutes to compress.
    Tests,
}

/// Packs the everyday binaries, which have been built, and the fleet reports, which it builds.
pub fn for_users(project: &Project, options: &Options) -> Result<()> {
    let mut parts = everyday_parts(project);
    if !options.no_fleet {
        // Before the long build, so that a refusal comes at once.
        glibc_needed(project, &parts, options.any_glibc)?;
        parts.programs.push(fleet::release(project)?);
        parts.manifests.push(fleet::MANIFEST);
    }
    pack(project, &parts, options.any_glibc, Audience::Users)
}

/// Makes the packages that `tests/packages` installs, from the binaries that the tests have.
pub fn for_tests(project: &Project) -> Result<()> {
    let scratch = project.shell.create_temp_dir()?;
    let (built, stripped) = (
        fleet::debug_program(project),
        scratch.path().join(fleet::PROGRAM),
    );
    cmd!(project.shell, "strip -o {stripped} {built}").run()?;
    let mut parts = everyday_parts(project);
    parts.programs.push(stripped);
    parts.manifests.push(fleet::MANIFEST);
    pack(project, &parts, !project.has("micromamba"), Audience::Tests)
}

/// All but the fleet reports.
pub fn everyday_parts(project: &Project) -> Parts {
    let in_release = |name: &&str| project.binaries().join(name);
    Parts {
        programs: build::PROGRAMS.iter().map(in_release).collect(),
        libraries: build::GUESTS.iter().map(in_release).collect(),
        manifests: vec!["Cargo.toml"],
    }
}

fn pack(project: &Project, parts: &Parts, any_glibc: bool, audience: Audience) -> Result<()> {
    let sh = &project.shell;
    let glibc = glibc_needed(project, parts, any_glibc)?;
    // Debian 10, which has glibc 2.28, cannot unpack a .deb that is compressed with zstd.
    let (folder, gzip_level, deb_compression) = match audience {
        Audience::Users => ("target/dist", 9, "xz"),
        Audience::Tests => ("target/test-dist", 1, "none"),
    };
    let staging = sh.create_temp_dir()?;
    let made = sh.create_dir(staging.path().join("made"))?;
    let name = format!("gpu-offload-{VERSION}-x86_64-linux");
    let top = staging.path().join(&name);
    tree::lay_out(project, parts, &top, Layout::Prefix)?;
    bundle::tar(
        project,
        &top,
        &made.join(format!("{name}.tar.gz")),
        gzip_level,
    )?;
    if project.has("dpkg-deb") {
        let root = staging.path().join("deb");
        tree::lay_out(project, parts, &root, Layout::Debian)?;
        let file = made.join(format!("gpu-offload_{VERSION}_amd64.deb"));
        deb::pack(project, &root, glibc, deb_compression, &file)?;
    } else {
        eprintln!("dpkg-deb is not on PATH, so no .deb is made");
    }
    wheel::pack(project, &everyday_parts(project), glibc, &made)?;
    publish(project, &made, folder)?;
    println!("They need glibc {}.{} or later.", glibc.0, glibc.1);
    Ok(())
}

fn glibc_needed(project: &Project, parts: &Parts, any_glibc: bool) -> Result<glibc::Version> {
    let mut needed = glibc::OLDEST;
    for file in parts.programs.iter().chain(&parts.libraries) {
        let (major, minor) = glibc::needed_by(project, file)?;
        if (major, minor) > glibc::OLDEST && !any_glibc {
            bail!(
                "{} needs glibc {major}.{minor}, and so would not run on RHEL 8\n\
                 put micromamba on PATH and unset RUSTFLAGS, or pass --any-glibc",
                file.display()
            );
        }
        needed = needed.max((major, minor));
    }
    Ok(needed)
}

/// Replaces the packages in `folder` by those in `made`, with their checksums.
fn publish(project: &Project, made: &Path, folder: &str) -> Result<()> {
    let sh = &project.shell;
    let files = sh.read_dir(made)?;
    let names: Vec<_> = files.iter().filter_map(|file| file.file_name()).collect();
    let sums = {
        let (_there, names) = (sh.push_dir(made), &names);
        cmd!(sh, "sha256sum {names...}").read()?
    };
    sh.remove_path(folder)?;
    sh.create_dir(folder)?;
    for (file, name) in files.iter().zip(names) {
        sh.copy_file(file, folder)?;
        println!("{folder}/{}: {}", name.display(), bundle::size(file)?);
    }
    Ok(sh.write_file(format!("{folder}/SHA256SUMS"), sums + "\n")?)
}
