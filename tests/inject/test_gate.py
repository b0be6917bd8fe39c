"""The shim is applied only where it pays, and a stored no does not last."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from inject.helpers import inject, launcher, products, stand_in, write_profile
from support import assert_problem, binary, eventually, read_until, run


@pytest.fixture
def paying(home):
    """One product of order 200 repays the start-up."""
    write_profile(home, cpu_s=10, gpu_s=0.001, startup_s=0.05)


def slow(seconds):
    """A program whose CPU library takes so long for a product."""
    return products(str(stand_in(f"-DSLEEP_MS={1000 * seconds}")))


def stored(home):
    (path,) = (home / "verdicts").iterdir()
    return path, json.loads(path.read_text())


@pytest.mark.parametrize("hidden", ["", "-1"])
def test_without_a_gpu_there_is_no_shim_and_one_line(hidden):
    outcome = inject("sh", "-c", "echo $LD_PRELOAD", env={"CUDA_VISIBLE_DEVICES": hidden})
    assert outcome.stdout == "\n"
    (line,) = outcome.stderr.splitlines()
    assert "no usable GPU" in line
    contract = {"injected": False, "calls_gpu": 0, "calls_cpu": 0, "routines": {}}
    assert contract.items() <= outcome.report.items()


@pytest.mark.usefixtures("paying")
def test_a_program_with_nothing_to_offload_loads_no_cuda(gpu, home):
    outcome = inject(products(), "20x5", "cuda", env=gpu)
    assert (outcome.stdout, outcome.reasons("dgemm")) == ("no CUDA\n", {"too_small": 5})
    assert "takes 0.05 s to start would save 0.00 s" in stored(home)[1]["reason"]


@pytest.mark.usefixtures("paying")
def test_a_light_run_does_not_keep_the_gpu_from_a_heavy_one(gpu):
    command = ["sh", "-c", f"exec {products()} $STEPS"]
    inject(*command, env=gpu | {"STEPS": "20"})
    heavy = inject(*command, env=gpu | {"STEPS": "cuda 200"})
    assert (heavy.stdout, heavy.on_gpu("dgemm")) == ("no CUDA\n", 1)


@pytest.mark.usefixtures("paying")
def test_a_call_that_repays_the_start_is_offloaded_and_the_next_run_is_warmed(gpu, home):
    command = ["sh", "-c", f"exec {products()} $STEPS"]
    first = inject(*command, env=gpu | {"STEPS": "cuda 200"})
    assert (first.stdout, first.on_gpu("dgemm")) == ("no CUDA\n", 1)
    assert "saved" in first.stderr
    verdict = stored(home)[1]
    assert (verdict["pays"], verdict["warm"]) == (True, ["products"])
    assert verdict["kernels"] == [{"routine": "dgemm", "vectors": False}]

    # Now CUDA comes before any call. None follows, so the verdict turns.
    second = inject(*command, env=gpu | {"STEPS": "await cuda"}, timeout=60)
    assert (second.stdout, second.report["routines"]) == ("CUDA\n", {})
    assert not stored(home)[1]["pays"]


@pytest.mark.usefixtures("paying")
def test_openblas_spins_less_only_after_a_yes_and_unless_the_user_has_chosen(gpu):
    command = ["sh", "-c", f"echo $OPENBLAS_THREAD_TIMEOUT; exec {products()} 200"]
    choices = [{}, {}, {"OPENBLAS_THREAD_TIMEOUT": "30"}]
    assert [inject(*command, env=gpu | it).stdout for it in choices] == ["\n", "22\n", "30\n"]


@pytest.mark.usefixtures("paying")
def test_a_call_does_not_wait_for_other_kernels_to_load(fake_cuda, home, control, children):
    command = [binary("gpu-offload-inject"), "run", products(), "pause", "200", "pause"]
    run(*command, env=fake_cuda)
    path, verdict = stored(home)
    path.write_text(json.dumps(verdict | {"kernels": [{"routine": "dgeev", "vectors": True}]}))
    child = children.start(*command, env=fake_cuda | {"GPU_OFFLOAD_FAKE_HOLD": "cusolverDnXgeev"})
    eventually(lambda: control.held)
    print(file=child.stdin, flush=True)
    for _ in range(2):
        read_until(child.stdout, "paused")
    control.is_released = 1
    assert "1 call ran on the GPU" in child.communicate("\n", timeout=60)[1]


def test_a_call_does_not_wait_for_a_start_that_takes_longer_than_it_gains(
    fake_cuda, home, control, children
):
    write_profile(home, cpu_s=300, gpu_s=1, startup_s=500)
    script = f"{products()} 400 & read line; {products()} 200; echo done; wait"
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_HOLD": "cuInit"}
    child = children.start(binary("gpu-offload-inject"), "run", "sh", "-c", script, env=env)
    eventually(lambda: control.held)
    print(file=child.stdin, flush=True)
    read_until(child.stdout, "done")
    control.is_released = 1
    said = child.communicate(timeout=60)[1]
    assert re.search(r"1 on the GPU .* 1 on the CPU \(GPU start-up", said)


def test_one_process_pays_for_the_start_and_later_ones_do_not(fake_cuda, home):
    write_profile(home, cpu_s=300, gpu_s=1, startup_s=500)
    script = "; ".join(f"{products()} {order}" for order in (400, 200, 200))
    assert inject("sh", "-c", script, env=fake_cuda).on_gpu("dgemm") == 3


def test_the_gpu_starts_only_once_the_saving_exceeds_the_start_up(gpu, home, clock):
    write_profile(home, cpu_s=50, gpu_s=1, startup_s=120)
    outcome = inject(slow(50), "200x2", "cuda", "200x2", env=gpu | clock.env)
    assert "no CUDA" in outcome.stdout
    assert (outcome.reasons("dgemm"), outcome.on_gpu("dgemm")) == ({"start_up": 2}, 2)
    assert "GPU start-up not yet worth it" in outcome.stderr


@pytest.mark.usefixtures("paying")
def test_an_estimates_no_keeps_the_shim_out_for_five_runs(gpu, home):
    run(binary("gpu-offload"), "measure", "true")
    outcomes = [inject("true", env=gpu) for _ in range(7)]
    assert [it.report["injected"] for it in outcomes] == [False] * 5 + [True] * 2
    assert f"a higher --level or --force, or delete {stored(home)[0]}" in outcomes[0].stderr


@pytest.mark.usefixtures("paying")
@pytest.mark.parametrize(
    "change", ["input", "moved", "profile", "level", "age", "damage", "version"]
)
def test_a_stored_no_lapses_when_things_change(gpu, home, change):
    Path("input").touch()
    run(binary("gpu-offload"), "measure", "cat", "input")
    path, verdict = stored(home)
    if change == "input":
        os.utime("input", (time.time() + 5,) * 2)
    elif change == "moved":
        eventually(lambda: time.time() > verdict["created"] + 1.1)
        os.utime("input", (0, 0))
    elif change == "profile":
        write_profile(home, cpu_s=1, gpu_s=1, startup_s=1, created=2)
    elif change == "age":
        # The clock has gone back, since an older verdict would also be older than the input.
        path.write_text(json.dumps(verdict | {"created": verdict["created"] + 8 * 24 * 3600}))
    elif change != "level":
        path.write_text("{" if change == "damage" else '{"format_version": 99}')
    outcome = inject("--level", 6 if change == "level" else 5, "cat", "input", env=gpu)
    assert outcome.report["injected"]
    assert ("ignoring the stored verdict" in outcome.stderr) == (change in ("damage", "version"))


@pytest.mark.usefixtures("paying")
def test_a_failed_run_leaves_a_stored_yes_alone(gpu, home):
    command = ["sh", "-c", f"exec {products()} $STEPS"]
    inject(*command, env=gpu | {"STEPS": "200"})
    assert inject(*command, env=gpu | {"STEPS": "no-such-step"}, check=False).status == 2
    assert stored(home)[1]["pays"]


@pytest.mark.usefixtures("paying")
def test_a_program_whose_forks_do_the_work_starts_the_server_for_them(gpu, home):
    command = ["sh", "-c", f"exec {products()} $STEPS"]
    inject(*command, env=gpu | {"STEPS": "fork 200"})
    assert stored(home)[1]["warm"] == ["products"]
    assert inject(*command, env=gpu | {"STEPS": "await fork 200"}).on_gpu("dgemm") == 2


@pytest.mark.usefixtures("paying")
def test_the_summary_does_not_pass_a_sum_over_threads_for_the_saving(fake_cuda):
    assert "added up" not in inject(products(), "200x2", env=fake_cuda).stderr
    said = inject("--frozen", products(), "threads", "200", env=fake_cuda).stderr
    total, most = re.search(
        r"added up over 8 threads.*a predicted (\S+) s on the CPU.* more than (\S+) s", said, re.S
    ).groups()
    assert 4 * float(most) < float(total) <= 80
    assert "GPU saved" not in said


@pytest.mark.parametrize("pays", [True, False])
def test_a_trace_decides(gpu, home, clock, pays):
    write_profile(home, cpu_s=100, gpu_s=1, startup_s=10 if pays else 1000)
    run(binary("gpu-offload"), "measure", "-o", "trace.parquet", slow(100), "200x4", env=clock.env)
    # Waiting for CUDA before any call shows that the GPU is started ahead.
    steps = ["await", "200"] if pays else ["cuda"]
    outcome = inject("--trace", "trace.parquet", slow(100), *steps, env=gpu | clock.env, timeout=60)
    assert outcome.report["injected"] == pays
    assert ("the run took" if pays else "the trace says so") in outcome.stderr
    assert "a trace of another command" in outcome.stderr


def test_the_run_after_an_estimate_is_set_beside_it(fake_cuda, home, clock):
    write_profile(home, cpu_s=100, gpu_s=1, startup_s=10)
    command = (slow(100), "200x4")
    run(binary("gpu-offload"), "measure", "-o", "trace.parquet", *command, env=clock.env)
    for options in ([], ["--trace", "trace.parquet"]):
        said = inject(*options, *command, env=fake_cuda | clock.env).stderr
        assert re.search(r"the run took .* \(predicted: .*; traced: ", said)
        assert "another command" not in said


def test_a_run_says_that_it_goes_by_a_built_in_profile(fake_cuda):
    assert "began from the built-in profile h" in inject(products(), "200", env=fake_cuda).stderr


def test_a_damaged_profile_is_refused(gpu, home):
    (home / "profile.json").write_text("{}")
    assert_problem(launcher("run", "true", env=gpu, check=False), "profile.json", "calibrate")


@pytest.mark.usefixtures("paying")
def test_a_run_says_that_its_calibration_is_stale(fake_cuda):
    said = inject(products(), "200", env=fake_cuda).stderr
    assert "the calibration is stale: the " in said
    assert " was synthetic and is now " in said
