"""However it is installed, the product does its main job outside the checkout."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from packages.helpers import SHIM, do_main_job, made, private_mounts
from support import binary, environment, require_tool, run

UNIT = "lib/systemd/system/gpu-offload-agent.service"
CONFIGURATION = "/etc/gpu-offload/agent.toml"

# What dpkg changes lands in memory, and the package's scripts find no systemd to talk to.
OVERLAYS = """
mount -t tmpfs none "$1"
for top in usr etc var; do
    mkdir "$1/$top" "$1/$top.work"
    mount -t overlay none -o "lowerdir=/$top,upperdir=$1/$top,workdir=$1/$top.work" /$top
done
mount -t tmpfs none /run
"""

# The first argument becomes a root, in which the others appear where they are outside.
CONTAINER = """
root=$1
shift
for folder in /dev /proc /sys "$@"; do
    mkdir -p "$root$folder"
    mount --rbind "$folder" "$root$folder"
done
"""


def started_by(unit: str) -> str:
    return re.findall(r"^ExecStart=(\S+)", unit, re.MULTILINE)[0]


@pytest.mark.root
def test_from_the_tarball(prefix):
    do_main_job(prefix / "bin")
    # systemd finds a bare name in /usr/local/bin as well as /usr/bin.
    assert started_by((prefix / UNIT).read_text()) == "gpu-offload-trace"


@pytest.mark.root
def test_from_cargo_install(tmp_path):
    do_main_job(shutil.copytree(made("cargo-install/bin"), tmp_path / "bin"), fleet=False)


@pytest.mark.root
def test_from_the_deb_which_upgrades_and_purges_cleanly(tmp_path, children):
    deb, dpkg = made("test-dist/*.deb"), [require_tool("dpkg"), "--no-triggers"]
    before = run(*dpkg, "--status", "gpu-offload", check=False).stdout
    (tmp_path / "changes").mkdir()
    system = private_mounts(children, OVERLAYS, tmp_path / "changes")

    def output(*command):
        return run(*system, *command).stdout

    output(*dpkg, "--purge", "gpu-offload")
    output(*dpkg, "--install", deb)
    assert "libc6 (>= 2.28)" in output(*dpkg, "--status", "gpu-offload")
    do_main_job(Path("/usr/bin"), system)
    assert started_by(output("cat", f"/usr/{UNIT}")) == "/usr/bin/gpu-offload-trace"
    assert output("systemd-analyze", "verify", "gpu-offload-agent.service") == ""
    assert "--level" in output("man", "gpu-offload-run")
    assert "offload_shim" in output("env", f"LD_PRELOAD=/usr/{SHIM}", "cat", "/proc/self/maps")
    assert output("find", "/etc/systemd", "-name", "gpu-offload*") == ""

    output("sh", "-c", f"echo '# edited' >> {CONFIGURATION}")
    output(*dpkg, "--install", deb)
    assert output("cat", CONFIGURATION).endswith("# edited\n")

    files = output(*dpkg, "--listfiles", "gpu-offload").splitlines()
    own = [name for name in files if "gpu-offload" in name]
    assert "/usr/bin/gpu-offload" in own
    output(*dpkg, "--purge", "gpu-offload")
    assert run(*system, "ls", "-d", *own, check=False).stdout == ""
    assert run(*dpkg, "--status", "gpu-offload", check=False).stdout == before


@pytest.mark.root
def test_on_glibc_2_28(prefix, tmp_path, tmp_path_factory, children):
    """In a root with only that glibc, libgcc_s, and the OpenBLAS that the stand-in needs."""
    old, root = environment("glibc") / "x86_64-conda-linux-gnu", tmp_path / "root"
    shutil.copytree(old / "sysroot" / "lib64", root / "lib64", symlinks=True)
    shutil.copy(old / "lib" / "libgcc_s.so.1", root / "lib64")
    for library in environment("numpy1").glob("lib/*/site-packages/scipy.libs/*"):
        name = "libopenblas.so.0" if "openblas" in library.name else library.name
        shutil.copy(library, root / "lib64" / name)
    conda = environment("mkl").resolve()
    shutil.copy(conda / "lib" / "libz.so.1", root / "lib64")
    shared = [tmp_path_factory.getbasetemp(), conda, binary("libgpu_offload_fake_cuda.so").parent]
    (root / "tmp").mkdir()
    system = private_mounts(children, CONTAINER, root, *shared)
    system += ["unshare", f"--root={root}", f"--wd={tmp_path}"]

    python = conda / "bin" / "python"
    version = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert run(*system, python, "-c", version).stdout == "glibc 2.28\n"
    do_main_job(prefix / "bin", system, python)

    maps = "import numpy as n; n.ones((300, 300)) @ n.eye(300); print(*open('/proc/self/maps'))"
    preloaded = run(*system, python, "-c", maps, env={"LD_PRELOAD": prefix / SHIM})
    assert (preloaded.stderr, str(prefix / SHIM) in preloaded.stdout) == ("", True)


def test_the_notices_of_the_crates_come_along(prefix):
    text = (prefix / "share/doc/gpu-offload/copyright").read_text()
    assert re.search(r"^datafusion v[\d.]+: Apache-2.0$", text, re.MULTILINE)
    assert re.search(r"^==== From .*parquet v.*\n\nApache Arrow\nCopyright", text, re.MULTILINE)
    assert "/.cargo/" not in text


def test_the_archives_match_their_checksums_and_belong_to_root():
    sums = made("test-dist/SHA256SUMS")
    assert run("sha256sum", "--check", sums, cwd=sums.parent).stdout.count(": OK") == 3
    with tarfile.open(made("test-dist/*.tar.gz")) as archive:
        assert {(it.uid, it.gid, it.mode) for it in archive} == {(0, 0, 0o644), (0, 0, 0o755)}
        assert len({name.split("/")[0] for name in archive.getnames()}) == 1
