"""`calibrate`, with the fake CUDA as the GPU."""

import json
import signal
import sys
from pathlib import Path

import pytest

from inject.helpers import library
from support import LIB_DIR, assert_problem, binary, eventually, read_until, run

OPENBLAS = LIB_DIR / "libopenblas.so.0"
# Every routine but the extensions that this library lacks, and once more where it has vectors.
CURVES = 234


def calibrate(*flags):
    return [binary("gpu-offload-inject"), "calibrate", "--seconds", "1", *flags]


def all_curves(path):
    return json.loads(path.read_text())["curves"]


def timed_curves(path):
    curves = all_curves(path)
    return [c for c in curves if c["points"] and {"cpu_s", "gpu_s"} <= c["points"][0].keys()]


def gpu_times(path):
    points = [(c, point) for c in all_curves(path) for point in c["points"] if "gpu_s" in point]
    return {(c["routine"], c["vectors"], point["n"], point["gpu_s"]) for c, point in points}


def await_draft(child, home):
    draft = home / "profile.json.partial"
    eventually(lambda: draft.exists() or child.poll() is not None)
    assert child.poll() is None, child.stderr.read()
    return draft


def test_it_survives_being_killed_and_then_covers_every_routine(fake_cuda, children, home):
    profile = home / "profile.json"
    # It never gets past this routine, so the kill finds it unfinished on a machine of any speed.
    stuck = fake_cuda.env | {"GPU_OFFLOAD_FAKE_SLOW": "cublasZher2k_v2:600000"}
    first = children.start(*calibrate("--blas", OPENBLAS), env=stuck)
    draft = await_draft(first, home)
    first.send_signal(signal.SIGKILL)
    first.wait()
    assert not profile.exists()
    kept = gpu_times(draft)
    assert kept
    # So early a draft may hold no CPU time, so it is given one.
    content = json.loads(draft.read_text())
    begun = next(c for c in content["curves"] if c["points"])
    begun["points"][0].setdefault("cpu_s", 0.000125)
    draft.write_text(json.dumps(content))

    said = run(*calibrate("--blas", OPENBLAS), env=fake_cuda.env).stderr
    assert "going on from" in said
    assert "no timings" not in said
    assert not draft.exists()
    curves = timed_curves(profile)
    assert len(curves) == len(all_curves(profile)) == CURVES
    assert kept <= gpu_times(profile)
    resumed = [c["points"][0] for c in curves if c["routine"] == begun["routine"]]
    assert begun["points"][0] in resumed
    assert "Fake CUDA" in run(binary("gpu-offload"), "status").stdout


@pytest.fixture
def watched(fake_cuda):
    """The fake CUDA, with an NVML that says what the file `gpus` does."""
    nvml = library("nvml.c", name="libnvidia-ml.so.1")
    path = f"{fake_cuda.env['GPU_OFFLOAD_CUDA_PATH']}:{nvml.parent}"
    return {"GPU_OFFLOAD_CUDA_PATH": path, "NVML_STATE": Path("gpus").resolve()}


@pytest.mark.parametrize("state", ["95 70 0 1", "0 70 64 0"], ids=["loaded", "too hot"])
def test_it_says_so_if_the_gpu_is_never_free(watched, home, state):
    Path("gpus").write_text(state)
    said = run(*calibrate("--blas", OPENBLAS), env=watched).stderr
    assert "the GPU stayed busy or throttled" in said
    assert len(timed_curves(home / "profile.json")) == CURVES


def test_it_waits_out_a_load_that_comes_midway(watched, children, home):
    Path("gpus").write_text("0 70 0 0")
    child = children.start(*calibrate("--blas", OPENBLAS), env=watched)
    await_draft(child, home)
    Path("gpus").write_text("95 70 0 1")
    read_until(child.stderr, "waiting for the GPU")
    Path("gpus").write_text("0 70 0 0")
    said = child.communicate(timeout=120)[1]
    assert child.returncode == 0
    assert "stayed busy" not in said
    assert len(timed_curves(home / "profile.json")) == CURVES


def test_it_measures_the_library_that_a_process_uses(fake_cuda, children, home):
    script = "import numpy; print('ready', flush=True); input()"
    target = children.start(sys.executable, "-c", script)
    read_until(target.stdout, "ready")
    run(*calibrate("--pid", target.pid, "-o", "theirs.json", "--name", "theirs"), env=fake_cuda.env)
    profile = json.loads(Path("theirs.json").read_text())
    wheel = run(sys.executable, "-c", "import numpy; numpy.show_config()").stdout
    assert profile["name"] == "theirs"
    assert 0 == profile["exit_s"] < profile["startup_s"]
    assert profile["machine"]["blas"].split(",")[0] in wheel
    assert not (home / "profile.json").exists()


@pytest.mark.parametrize(
    ("flags", "env", "cause", "cure"),
    [
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "GPU", "built-in"),
        (["--blas", "missing.so"], {}, "missing.so", "--blas"),
        (["--blas", LIB_DIR / "libm.so.6"], {}, "no dgemm", "--blas"),
        (["--pid", "4194305"], {}, "4194305", "running process"),
        (["-o", "."], {}, "is a folder", "./profile.json"),
        (["-o", "/proc/profile.json"], {}, "cannot write", "writable"),
    ],
)
def test_errors_name_the_cause_and_the_cure(fake_cuda, flags, env, cause, cure):
    assert_problem(run(*calibrate(*flags), env=fake_cuda.env | env, check=False), cause, cure)
