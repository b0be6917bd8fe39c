"""Which CUDA is taken, and what `doctor` tells someone who has none that works."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from inject.helpers import launcher
from support import binary, run

VOLTA = {"GPU_OFFLOAD_FAKE_CAPABILITY": 70}


def libraries(folder, *names):
    """Copies, since the loader takes two links to one file for one library."""
    folder.mkdir(parents=True)
    for name in names:
        shutil.copy(binary("libgpu_offload_fake_cuda.so"), folder / name)
    return folder.resolve()


def finding(done):
    findings = map(json.loads, done.stdout.splitlines())
    return next(it for it in findings if it["name"] == "CUDA libraries")


@pytest.mark.parametrize(
    ("machine", "major", "package"),
    [
        ({}, 13, "nvidia-cusolver"),
        ({"GPU_OFFLOAD_FAKE_CAPABILITY": 75}, 13, "nvidia-cusolver"),
        (VOLTA, 12, "nvidia-cusolver-cu12"),
        ({"GPU_OFFLOAD_FAKE_DRIVER": 12}, 12, "nvidia-cusolver-cu12"),
    ],
)
def test_the_newest_that_works_is_taken_or_else_named(machine, major, package):
    folder = libraries(Path("cuda"), "libcuda.so.1", "libcublas.so.12", "libcublas.so.13")
    env = machine | {"GPU_OFFLOAD_CUDA_PATH": folder, "CUDA_VISIBLE_DEVICES": "0"}
    assert finding(launcher("check", env=env))["detail"].endswith(f"libcublas.so.{major}")
    for older in range(12, major + 1):
        (folder / f"libcublas.so.{older}").unlink()
    # No context is made that nothing could use.
    env["GPU_OFFLOAD_FAKE_SLOW"] = "cuDevicePrimaryCtxRetain:6000000"
    assert f"`pip install {package}`" in finding(launcher("check", env=env, check=False))["cure"]


@pytest.mark.root
def test_doctor_finds_pips_cuda_beside_numpy():
    site = libraries(Path("site-packages/nvidia/cu13/lib"), "libcublas.so.13").parents[2]
    (site / "numpy").mkdir()
    (site / "numpy/__init__.py").touch()
    env = {
        "LD_LIBRARY_PATH": libraries(Path("driver"), "libcuda.so.1"),
        "PYTHONPATH": site,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    with_a_driver = 'mount -t tmpfs none /dev && touch /dev/null /dev/nvidiactl && exec "$0" check'
    done = run("unshare", "-m", "sh", "-c", with_a_driver, binary("gpu-offload-inject"), env=env)
    assert str(site) in finding(done)["detail"]
