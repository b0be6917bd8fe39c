"""A card that no built-in profile describes is measured briefly, or taken for a slow one."""

import json
from pathlib import Path

import pytest

from estimate.synthetic import call, write_trace
from inject.conftest import control, fake_cuda  # noqa: F401
from inject.helpers import products, write_profile
from support import binary, has_gpu, run

pytestmark = pytest.mark.root

H100 = "NVIDIA H100 80GB HBM3"
GPU = "proc/nvidia/gpus/0000:01:00.0/information"
WHOLE = {GPU: f"Model: \t\t {H100}\n", "proc/nvidia/capabilities/gpu0/mig/": ""}
UNKNOWN = {GPU: "Model: \t\t NVIDIA Z9\n"}
SLICED = WHOLE | {"proc/nvidia/capabilities/gpu0/mig/gi7/access": ""}
WSL = {"dev/dxg": "", "lib/wsl/lib/libcuda.so.1": ""}
# Whatever the CPU behind it, this card takes seconds for what an H100 does in milliseconds.
SLOW = {"GPU_OFFLOAD_FAKE_SLOW": "cublasDgemm_v2:100", "GPU_OFFLOAD_FAKE_NAME": "NVIDIA in hand"}
MOUNTS = """set -e
mount -t overlay none -o lowerdir=lib:/usr/lib /usr/lib
mount --bind proc /proc/driver
mount --bind dev /dev
exec "$@"
"""


def on(files, *arguments, env):
    """Run gpu-offload on a machine whose driver shows these files."""
    for name, text in ({"proc/": "", "lib/": "", "dev/null": ""} | files).items():
        Path(name if name.endswith("/") else Path(name).parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            Path(name).write_text(text)
    return run(
        "unshare", "-m", "sh", "-c", MOUNTS, "sh", binary("gpu-offload"), *arguments, env=env
    )


def trace():
    return write_trace([call(it, 0.9) for it in range(20)], wall=20)


def estimate(files, env):
    return json.loads(on(files, "estimate", "--json", trace(), env=env).stdout)


@pytest.mark.parametrize("files", [WHOLE, {"dev/dxg": ""}])
def test_a_listed_card_or_another_makers_is_not_touched(files, fake_cuda, control):  # noqa: F811
    if "dev/dxg" in files and has_gpu():
        pytest.skip("this machine has NVIDIA's driver")
    result = estimate(files, fake_cuda)
    assert (result["gpu"]["name"], result["verdict"], control.calls) == ("h100", "pays", 0)


def test_a_slice_is_measured_once_for_estimate_and_run(fake_cuda, control, home):  # noqa: F811
    env = fake_cuda | SLOW
    result, calls = estimate(SLICED, env), control.calls
    assert (result["gpu"]["name"], result["gpu"]["source"]) == ("NVIDIA in hand", "microbenchmark")
    assert result["verdict"] == "no"
    assert (estimate(SLICED, env)["gpu"], control.calls) == (result["gpu"], calls)
    assert "built-in" not in on(SLICED, "run", products(), "200", env=env).stderr

    def source(**changes):
        status = on(SLICED, "status", "--json", env=env | changes).stdout
        return json.loads(status)["profile"]["source"]

    assert (source(), source(CUDA_VISIBLE_DEVICES="MIG-another")) == ("microbenchmark", "built-in")
    (stored,) = home.glob("cache/cards/*")
    stored.write_text(stored.read_text()[:99])
    assert source() == "built-in"
    write_profile(home, cpu_s=1, gpu_s=1, startup_s=1)
    assert source() == "calibration"


@pytest.mark.parametrize("files", [UNKNOWN, SLICED, WSL])
def test_one_that_cannot_be_measured_is_taken_for_the_slowest(files, fake_cuda):  # noqa: F811
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_MEMORY": 1 << 20, "PATH": "/usr/bin:/bin"}
    result = estimate(files, env)
    assert result["gpu"]["name"] == "t4"
    assert any("could not be measured: the GPU could not" in it for it in result["notes"])
    assert "built-in profile t4" in on(files, "run", products(), "200", env=env).stderr


@pytest.mark.gpu
def test_the_real_card_gets_the_same_verdict_when_it_is_measured():
    listed = json.loads(run(binary("gpu-offload"), "estimate", "--json", trace()).stdout)
    as_a_slice = {"NVIDIA_VISIBLE_DEVICES": "MIG-0"}
    measured = json.loads(
        run(binary("gpu-offload"), "estimate", "--json", trace(), env=as_a_slice).stdout
    )
    assert (measured["gpu"]["source"], measured["verdict"]) == ("microbenchmark", listed["verdict"])
