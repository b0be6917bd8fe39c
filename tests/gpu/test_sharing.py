"""With the real NVML, the router and calibration give way to others' load, and not to their own."""

import sys
import time

import pytest

from inject.helpers import inject, products, write_profile
from support import binary, read_until, run

pytestmark = pytest.mark.gpu

# NVML averages over a second, and is read once a second.
SETTLING_S = 2.2
LOAD = """
import cupy, select, sys
a = cupy.ones((4096, 4096))
a @ a
print("ready", flush=True)
input()
while not select.select([sys.stdin], [], [], 0)[0]:
    (a @ a).sum().get()
"""
# Eigenproblems keep the GPU busy for most of their time.
LOOP = """
import numpy, scipy.linalg, time
a = numpy.asfortranarray(numpy.random.default_rng(0).random((1500, 1500)))
scipy.linalg.eigh(a, driver="evd")
print("ready", flush=True)
end = time.monotonic() + 6
while time.monotonic() < end:
    scipy.linalg.eigh(a, driver="evd", check_finite=False)
"""


@pytest.fixture
def load(children):
    """Another program, which loads the GPU from its first line of input to its second."""
    pytest.importorskip("cupy")
    child = children.start(sys.executable, "-c", LOAD)
    read_until(child.stdout, "ready")
    return child


def nudge(child):
    child.stdin.write("\n")
    child.stdin.flush()


def test_the_router_backs_off_and_comes_back(load, children, home):
    write_profile(home, cpu_s=0.001, gpu_s=1e-5, startup_s=0)
    child = children.start(binary("gpu-offload-inject"), "run", products(), *["pause", "2000"] * 3)
    for changes in (False, True, True):
        read_until(child.stdout, "paused")
        if changes:
            nudge(load)
        time.sleep(SETTLING_S if changes else 1)
        nudge(child)
    summary = child.communicate(timeout=60)[1]
    assert "2 on the GPU" in summary
    assert "1 on the CPU (the GPU is busy or throttled)" in summary


def test_its_own_load_is_no_reason_to_back_off():
    outcome = inject("--level", "10", sys.executable, "-c", LOOP)
    assert outcome.on_gpu("dsyevd") > 20
    assert "gpu_busy" not in outcome.reasons("dsyevd")


def test_a_load_that_joins_its_own_is_noticed(load, children):
    launcher = (binary("gpu-offload-inject"), "run", "--level", "10")
    child = children.start(*launcher, sys.executable, "-c", LOOP)
    read_until(child.stdout, "ready")
    time.sleep(SETTLING_S)
    nudge(load)
    assert "the GPU is busy or throttled" in child.communicate(timeout=60)[1]


def test_calibration_waits_for_another_programs_load(load, children):
    nudge(load)
    child = children.start(binary("gpu-offload"), "calibrate", "--seconds", 20)
    assert "waiting for the GPU" in read_until(child.stderr, "waiting for the GPU")


def test_calibration_does_not_wait_for_its_own_load():
    said = run(binary("gpu-offload"), "calibrate", "--seconds", 20).stderr
    assert "wrote" in said
    assert "for the GPU" not in said
