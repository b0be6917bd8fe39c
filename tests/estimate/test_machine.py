"""`status`, `doctor`, and the commands that are handed to the injector."""

import json
import shutil
from pathlib import Path

import pytest

from estimate.synthetic import call, estimate, write_profile, write_trace
from support import assert_problem, binary, has_gpu, run


def front(*arguments, **options):
    return run(binary("gpu-offload"), *arguments, **options)


def test_status_gives_the_order_from_which_the_gpu_wins(home):
    write_profile(home / "profile.json")
    status = json.loads(front("status", "--json").stdout)
    assert (status["profile"]["source"], status["stale"]) == ("calibration", None)
    # The synthetic curves cross at n = 369, and orders are tried 9% apart.
    assert [entry["routine"] for entry in status["break_even"]] == ["dgemm", "dsyevd"]
    assert all(369 <= entry["from_n"] <= 403 for entry in status["break_even"])
    strict = json.loads(front("status", "--json", "--level", "1").stdout)["break_even"]
    assert 2000 < strict[0]["from_n"] < 2400


def test_status_says_never():
    output = front("status", "--gpu", write_profile(slower=1000)).stdout
    assert ["gemm", "-", "never", "-", "-"] in [line.split() for line in output.splitlines()]


def test_status_does_not_say_never_of_a_gpu_that_wins_at_middling_orders():
    path = Path(write_profile())
    profile = json.loads(path.read_text())
    profile["curves"][0]["points"][-1]["gpu_s"] = 1000
    path.write_text(json.dumps(profile))
    entry = json.loads(front("status", "--gpu", path, "--json").stdout)["break_even"][0]
    least, most = entry["only_between_n"]
    assert entry["from_n"] is None
    assert 369 <= least < 4000 < most < 16000
    assert f" {least}-{most} " in front("status", "--gpu", path).stdout
    estimate(write_trace([call(2, 2)], wall=10), "--html", "page.html", gpu=str(path))
    assert f"wins only from n = {least} to {most}" in Path("page.html").read_text()


def test_status_does_not_say_never_from_small_matrices_alone():
    output = front("status", "--gpu", write_profile(largest=250)).stdout
    assert ["gemm", "-", ">250", "-", "-"] in [line.split() for line in output.splitlines()]
    assert "never" not in output


def test_status_says_when_the_machine_is_uncalibrated_or_has_changed(home):
    assert "not calibrated" in front("status").stdout
    write_profile(home / "profile.json", machine={"threads": 9999})
    assert "stale: the number of usable cores was 9999" in front("status").stdout


@pytest.mark.parametrize(("threads", "factor"), [(0, 1.25), (9999, 1.5)])
def test_a_stale_calibration_gets_a_wider_range(home, threads, factor):
    write_profile(home / "profile.json", machine={"threads": threads})
    result = json.loads(front("estimate", "--json", write_trace([call(2, 6)], wall=10)).stdout)
    assert result["gpu"]["error_factor"] == factor


def test_a_calibration_is_tied_to_the_librarys_thread_count(home):
    write_profile(home / "profile.json", machine={"blas": "OpenBLAS 0.3", "blas_threads": 2})
    said = front("status", env={"OMP_NUM_THREADS": 1}).stdout
    assert "stale: the CPU library's thread count was 2 and is now 1" in said
    assert "OpenBLAS 0.3, using 2" in said
    overruled = {"OPENBLAS_NUM_THREADS": 2, "OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1}
    assert "stale" not in front("status", env=overruled).stdout


@pytest.mark.root
def test_doctor_tries_tracing_estimating_and_offloading():
    result = front("doctor", "--json", check=False)
    checks = json.loads(result.stdout)["checks"]
    assert {check["needed_for"] for check in checks} == {"tracing", "estimating", "offloading"}
    failed = [check for check in checks if not check["ok"]]
    assert {check["needed_for"] for check in failed} == (set() if has_gpu() else {"offloading"})
    assert all(check["cure"] for check in failed)
    assert result.returncode == (1 if failed else 0)


def test_doctor_gives_the_cure_for_a_damaged_profile(home):
    (home / "profile.json").write_text("{")
    result = front("doctor", check=False)
    assert result.returncode == 1
    assert "estimating: not ready" in result.stdout
    assert "fix: make a new one with `gpu-offload calibrate`" in result.stdout


def test_run_passes_on_arguments_streams_and_status():
    script = 'cat; printf "[%s]" "$@"; exit 7'
    words = ["--level", "3", "--", "sh", "-c", script, "sh", "--help", "--", ""]
    result = front("run", *words, input="in ", check=False)
    assert (result.stdout, result.returncode) == ("in [--help][--][]", 7)
    assert "--force" in front("run", "--help").stdout


@pytest.mark.parametrize("trap", ["trap '' PIPE;", ""])
def test_run_leaves_ignored_signals_as_they_were(trap):
    show = ["grep", "SigIgn", "/proc/self/status"]
    shell = ["sh", "-c", f'{trap} exec "$@"', "sh"]
    assert run(*shell, binary("gpu-offload"), "run", *show).stdout == run(*shell, *show).stdout


def test_a_missing_sibling_is_named(tmp_path):
    alone = shutil.copy(binary("gpu-offload"), tmp_path)
    options = {"env": {"PATH": "/usr/bin:/bin"}, "check": False}
    assert_problem(run(alone, "run", "true", **options), "gpu-offload-inject", "same folder")
    assert "cannot start gpu-offload-trace" in run(alone, "doctor", **options).stdout
