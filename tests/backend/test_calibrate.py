"""`calibrate`, with the test double as the GPU."""

import json
import signal
import sys
import time
from pathlib import Path

import pytest

from support import LIB_DIR, assert_problem, binary, read_until, run

OPENBLAS = LIB_DIR / "libopenblas.so.0"


def calibrate(*flags):
    return [binary("gpu-offload-inject"), "calibrate", "--seconds", "1", *flags]


def timed_curves(path):
    curves = json.loads(path.read_text())["curves"]
    return [c for c in curves if c["points"] and {"cpu_s", "gpu_s"} <= c["points"][0].keys()]


def test_it_survives_being_killed_and_then_covers_every_routine(double, children, home):
    profile, draft = home / "profile.json", home / "profile.json.partial"
    first = children.start(*calibrate("--blas", OPENBLAS), env=double.env)
    while not (draft.exists() and timed_curves(draft)):
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.02)
    first.send_signal(signal.SIGKILL)
    first.wait()
    assert not profile.exists()
    kept = timed_curves(draft)[0]

    said = run(*calibrate("--blas", OPENBLAS), env=double.env).stderr
    assert "going on from" in said
    assert "no timings" not in said
    assert not draft.exists()
    curves = timed_curves(profile)
    assert len(curves) == len(json.loads(profile.read_text())["curves"]) == 178
    assert kept["points"][0] in [c["points"][0] for c in curves if c["routine"] == kept["routine"]]
    assert "Test double" in run(binary("gpu-offload"), "status").stdout


def test_it_measures_the_library_that_a_process_uses(double, children, home):
    script = "import numpy; print('ready', flush=True); input()"
    target = children.start(sys.executable, "-c", script)
    read_until(target.stdout, "ready")
    run(*calibrate("--pid", target.pid, "-o", "theirs.json", "--name", "theirs"), env=double.env)
    profile = json.loads(Path("theirs.json").read_text())
    wheel = run(sys.executable, "-c", "import numpy; numpy.show_config()").stdout
    assert profile["name"] == "theirs"
    assert 0 < profile["exit_s"] < profile["startup_s"]
    assert profile["machine"]["blas"].split(",")[0] in wheel
    assert not (home / "profile.json").exists()


@pytest.mark.parametrize(
    ("flags", "env", "cause", "cure"),
    [
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "GPU", "built-in"),
        (["--blas", "missing.so"], {}, "missing.so", "--blas"),
        (["--blas", LIB_DIR / "libm.so.6"], {}, "no dgemm", "--blas"),
        (["--pid", "4194305"], {}, "4194305", "running process"),
        (["-o", "/proc/profile.json"], {}, "cannot write", "writable"),
    ],
)
def test_errors_name_the_cause_and_the_cure(double, flags, env, cause, cure):
    assert_problem(run(*calibrate(*flags), env=double.env | env, check=False), cause, cure)
