"""The installed shim, preloaded with no launcher, as by a module file or in a container."""

from pathlib import Path

import pytest

from inject.helpers import products, stand_in, write_profile
from packages.helpers import SHIM
from support import read_until, run
from support.fake_cuda import install_fake_cuda


@pytest.fixture
def module(prefix):
    """The environment after `module load`, on a machine with a GPU."""
    return install_fake_cuda(Path("fake_cuda")) | {
        "CUDA_VISIBLE_DEVICES": "0",
        "LD_PRELOAD": prefix / SHIM,
    }


@pytest.mark.parametrize(("startup_s", "offloads"), [(0, True), (1000, False)])
def test_it_offloads_once_that_repays_start_up_and_says_nothing(module, home, startup_s, offloads):
    write_profile(home, cpu_s=10, gpu_s=1, startup_s=startup_s)
    # This CPU library leaves a mark instead of the product, which the program then prints.
    done = run(products(str(stand_in())), "200", "cuda", env=module)
    assert (done.stdout, done.stderr) == ("CUDA\n" if offloads else "1 203\nno CUDA\n", "")


@pytest.mark.parametrize("lacking", ["GPU", "whole profile", "state folder"])
def test_whatever_it_lacks_the_results_are_right(module, home, lacking):
    write_profile(home, cpu_s=10, gpu_s=1, startup_s=0)
    if lacking == "GPU":
        module["GPU_OFFLOAD_CUDA_PATH"] = home
    elif lacking == "whole profile":
        (home / "profile.json").write_text("{")
    else:
        module["GPU_OFFLOAD_HOME"] = "/dev/null/state"
    done = run(products(), "20", "400x3", "fork", "200", env=module)
    assert (done.stdout, done.stderr) == ("", "")


def test_a_run_that_says_it_stays_on_the_cpu_leaves_the_shim_out(module, prefix):
    module |= {"CUDA_VISIBLE_DEVICES": "", "LD_PRELOAD": f"{prefix / SHIM} libm.so.6"}
    done = run(prefix / "bin" / "gpu-offload", "run", "printenv", "LD_PRELOAD", env=module)
    assert "running on the CPU" in done.stderr
    assert done.stdout == "libm.so.6\n"


def test_calibration_times_the_cpu_without_the_shim(module, prefix, children):
    calibration = children.start(prefix / "bin" / "gpu-offload", "calibrate", env=module)
    read_until(calibration.stderr, "calibrating", timeout=180)
    maps = Path(f"/proc/{calibration.pid}/maps").read_text()
    assert "gpu-offload-channel" in maps
    assert "libgpu_offload_shim" not in maps
