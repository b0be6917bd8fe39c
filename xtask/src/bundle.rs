//! One archive that runs the GPU tests and benchmarks on a machine with no Rust.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use crate::fleet;
use crate::project::Project;

const NAME: &str = "gpu-offload-bundle";

/// What Debian's test programs need beyond a BLAS and a LAPACK.
const LIBRARIES: [&str; 3] = ["libtmglib.so.3", "libgfortran.so.5", "libquadmath.so.0"];
const R_LIBRARY: &str = "/usr/lib/R/lib/libR.so";

pub fn pack(project: &Project) -> Result<()> {
    let sh = &project.shell;
    let staging = sh.create_temp_dir()?;
    let top = staging.path().join(NAME);
    let system = project.system_libraries()?;

    let is_product = |name: &str| match name.split_once('.') {
        // The fleet's program needs no GPU, and is larger than all the rest.
        None => name.starts_with("gpu-offload") && name != fleet::PROGRAM,
        Some((_, extension)) => extension == "so",
    };
    copy_files(project, &project.binaries(), &top.join("bin"), is_product)?;
    copy_files(project, &system, &top.join("lib"), |name| {
        LIBRARIES.contains(&name)
    })?;
    // R's own routines are in its library, which must load. The machine has its own libc and BLAS.
    sh.copy_file(R_LIBRARY, top.join("lib"))?;
    let needed = cmd!(sh, "ldd {R_LIBRARY}").read()?;
    let is_bundled = |path: &&str| {
        !["blas", "/libc.", "/libm."]
            .iter()
            .any(|it| path.contains(it))
    };
    for path in needed
        .lines()
        .filter_map(|line| line.split(' ').nth(2))
        .filter(is_bundled)
    {
        sh.copy_file(path, top.join("lib"))?;
    }
    for suite in ["blas", "lapack"] {
        let to = top.join("lapack-tests").join(suite);
        copy_files(project, &system.join(suite), &to, |name| {
            !name.starts_with("lib")
        })?;
    }
    sh.copy_file("xtask/bundle-run.sh", top.join("run"))?;
    sh.write_file(top.join("gpu-tests"), gpu_test_files(project)?)?;
    cmd!(sh, "cp -r tests LICENSE-APACHE LICENSE-MIT {top}").run()?;
    cmd!(
        sh,
        "cp -r --parents tracer/python/gpu_offload docs/examples.md {top}"
    )
    .run()?;

    let archive = sh.create_dir("target")?.join(format!("{NAME}.tar.gz"));
    tar(project, &top, &archive, 6)?;
    println!(
        "target/{NAME}.tar.gz: {}. On the GPU machine: tar xf {NAME}.tar.gz && {NAME}/run",
        size(&archive)?
    );
    Ok(())
}

/// The files that have GPU tests, a line each. Others import packages that a GPU machine need not have.
fn gpu_test_files(project: &Project) -> Result<String> {
    // With -qq, pytest prints "FILE: COUNT" for each file, relative to tests/.
    let options = ["tests", "-m", "gpu", "--collect-only", "-qq"];
    let counts = project.pytest(false).args(options).read()?;
    let files = counts.lines().filter_map(|line| line.split_once(".py: "));
    Ok(files
        .map(|(stem, _)| format!("tests/{stem}.py\n"))
        .collect())
}

/// Packs the folder `top`, under its own name, into the gzipped `archive`.
pub fn tar(project: &Project, top: &Path, archive: &Path, gzip_level: u8) -> Result<()> {
    let (parent, name) = (top.join(".."), top.file_name());
    let date = project.source_date();
    cmd!(
        project.shell,
        "tar -cf {archive} --sort=name --mtime=@{date}"
    )
    .arg(format!("--use-compress-program=gzip -n{gzip_level}"))
    .args(["--owner=0", "--group=0", "--numeric-owner"])
    .args(["--exclude=__pycache__", "--exclude=.*_cache", "-C"])
    .arg(parent)
    .args(name)
    .quiet()
    .run()?;
    Ok(())
}

/// A file's size, for people.
pub fn size(file: &Path) -> Result<String> {
    let mebibytes = file.metadata()?.len() as f64 / f64::from(1 << 20);
    Ok(format!("{mebibytes:.1} MiB"))
}

/// Copies the files of `from` whose names are `wanted`, following symbolic links.
fn copy_files(
    project: &Project,
    from: &Path,
    to: &Path,
    wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    project.shell.create_dir(to)?;
    for path in project.shell.read_dir(from)? {
        let name = path.file_name().and_then(|name| name.to_str());
        if path.is_file() && name.is_some_and(&wanted) {
            project.shell.copy_file(&path, to)?;
        }
    }
    Ok(())
}
