"""The router learns, keeps what it learns, gives way to other programs, and can be frozen."""

import json
import sys
from pathlib import Path

import pytest

from inject.helpers import inject, launcher, library, products, servers, stand_in, write_profile
from support import binary, eventually, read_until, run

IDLE = "0 70 0 0"


def instant():
    """A program whose CPU library takes no time, and prints a line for each call that it gets."""
    return products(str(stand_in()))


def test_a_cpu_that_is_slower_than_its_profile_is_left(gpu, home, clock):
    write_profile(home, cpu_s=5, gpu_s=20, startup_s=10)
    outcome = inject(products(str(stand_in("-DSLEEP_MS=500000"))), "200x6", env=gpu | clock.env)
    assert (outcome.reasons("dgemm"), outcome.on_gpu("dgemm")) == ({"small_gain": 1}, 5)


def test_a_gpu_that_loses_despite_its_profile_is_left_and_that_is_remembered(gpu, home):
    # No GPU moves the operands of order 2000 in the 2 ms that this gives the CPU.
    write_profile(home, cpu_s=2e-6, gpu_s=1e-9, startup_s=0)
    first = inject(instant(), "2000x4", env=gpu)
    assert first.on_gpu("dgemm") in (1, 2)
    assert "small_gain" in first.reasons("dgemm")
    eventually(lambda: not servers(home))
    second = inject(instant(), "2000", "cuda", env=gpu)
    assert second.reasons("dgemm") == {"small_gain": 1}
    assert second.stdout.endswith("no CUDA\n")


def test_a_worker_that_ends_with_no_exit_handler_leaves_what_it_learned(fake_cuda, home, clock):
    write_profile(home, cpu_s=1, gpu_s=2, startup_s=0)
    inject(products(str(stand_in("-DSLEEP_MS=150"))), "200", "_exit", env=fake_cuda | clock.env)
    (learned,) = (home / "learned").iterdir()
    assert '"side":"cpu"' in learned.read_text()


def test_calls_that_the_gpu_keeps_turning_down_are_kept_from_it(fake_cuda, home):
    write_profile(home, cpu_s=0.05, gpu_s=0.001, startup_s=0)
    slow = fake_cuda | {"GPU_OFFLOAD_FAKE_SLOW": "cuCtxPushCurrent_v2:100"}
    script = "import numpy as np; a = np.full((200, 200), np.nan); [a @ +a for _ in range(9)]"
    outcome = inject(sys.executable, "-c", script, env=slow)
    assert outcome.reasons("dgemm")["not_finite"] == 2
    assert "often_declined" in outcome.reasons("dgemm")
    assert "calls that the GPU turned down lost" in outcome.stderr


def test_damaged_corrections_are_learned_again(gpu, home):
    write_profile(home, cpu_s=1, gpu_s=2, startup_s=0)
    inject(instant(), "200", env=gpu)
    (learned,) = (home / "learned").iterdir()
    learned.write_text('{"format_version": 1, "corr')
    assert inject(instant(), "200x2", env=gpu).reasons("dgemm") == {"small_gain": 2}
    assert '"side":"cpu"' in learned.read_text()


def test_concurrent_and_killed_runs_leave_whole_files(fake_cuda, home, children):
    write_profile(home, cpu_s=0.01, gpu_s=0.001, startup_s=0)
    command = [binary("gpu-offload-inject"), "run", "-q", products()]
    steps = [["threads", "200x3"], ["200x3", "kill"]] * 4
    runs = [children.start(*command, *it, env=fake_cuda) for it in steps]
    assert [it.communicate(timeout=120) for it in runs] == [("", "")] * 8
    assert [it.returncode for it in runs] == [0, -9] * 4
    (learned,) = (home / "learned").iterdir()
    assert json.loads(learned.read_text())["corrections"]


def test_frozen_routing_follows_the_profile_and_stores_nothing(gpu, home):
    write_profile(home, cpu_s=0.002, gpu_s=1e-6, startup_s=1000)
    for _ in range(2):
        outcome = inject("--frozen", instant(), "200x5", "130", env=gpu)
        assert (outcome.on_gpu("dgemm"), outcome.reasons("dgemm")) == (5, {"small_gain": 1})
    assert sorted(path.name for path in home.iterdir()) == ["cache", "profile.json"]


def test_frozen_tiles_do_not_depend_on_what_other_programs_hold(fake_cuda, home):
    write_profile(home, cpu_s=10, gpu_s=0.001, startup_s=0)
    crowded = fake_cuda | {"GPU_OFFLOAD_FAKE_MEMORY": 10**7, "GPU_OFFLOAD_FAKE_TAKEN": 9 * 10**6}
    assert inject(products(), "300", env=crowded).on_gpu("dgemm") == 1
    frozen = inject("--frozen", products(), "300", env=crowded)
    assert (frozen.stdout, frozen.reasons("dgemm")) == ("", {"out_of_memory": 1})
    assert "1 call fell back to the CPU" in frozen.stderr
    small = fake_cuda | {"GPU_OFFLOAD_FAKE_MEMORY": 10**6}
    assert inject("--frozen", products(), "300", env=small).on_gpu("dgemm") == 1


def test_uncounted_runs_tell_large_calls_from_small_ones_in_every_form(fake_cuda):
    script = """if True:
        import numpy as np, scipy.linalg as s
        for n in 20, 400:
            a, thin = np.eye(n), np.ones((n, n // 10))
            a @ thin, a @ a.T, s.blas.dtrsm(1, a, thin), s.lu_factor(a), s.eigh(a)
    """
    summary = launcher("run", sys.executable, "-c", script, env=fake_cuda).stderr.splitlines()
    counted = [line.split()[1:3] for line in summary if line.startswith("gpu-offload:   ")]
    assert counted == [[it, "1"] for it in ("dgemm", "dgetrf", "dsyevr", "dsyrk", "dtrsm")]


@pytest.mark.parametrize(("level", "offloaded"), [(1, 0), (10, 1)])
def test_the_level_decides_a_borderline_call(gpu, home, level, offloaded):
    write_profile(home, cpu_s=1.1, gpu_s=1, startup_s=0)
    assert inject("--level", level, products(), "200", env=gpu).on_gpu("dgemm") == offloaded


def test_a_solver_that_does_not_fit_says_so(gpu):
    solve = "import numpy as np; print(np.linalg.solve(2 * np.eye(600), np.ones(600)).sum())"
    outcome = inject("--force", "--max-gpu-memory", "1M", sys.executable, "-c", solve, env=gpu)
    assert (outcome.stdout, outcome.reasons("dgesv")) == ("300.0\n", {"out_of_memory": 1})


@pytest.fixture
def monitored(fake_cuda, home):
    """A machine whose GPUs are as the file `gpus` says, and on which every call would gain."""
    write_profile(home, cpu_s=0.3, gpu_s=0.001, startup_s=0)
    nvml = library("nvml.c", name="libnvidia-ml.so.1")
    path = f"{fake_cuda['GPU_OFFLOAD_CUDA_PATH']}:{nvml.parent}"
    state = Path("gpus").resolve()
    return {"GPU_OFFLOAD_CUDA_PATH": path, "NVML_STATE": state, "CUDA_VISIBLE_DEVICES": None}


@pytest.mark.parametrize(
    ("state", "reasons"),
    [
        (IDLE, {}),
        ("30 70 4 1", {}),
        ("95 70 0 1", {"gpu_busy": 1}),
        ("0 70 64 0", {"gpu_busy": 1}),
        ("0 0 0 0", {"out_of_memory": 1}),
    ],
    ids=["idle", "at its power cap", "loaded", "too hot", "full"],
)
def test_a_gpu_that_is_not_free_is_not_even_started(monitored, control, state, reasons):
    Path("gpus").write_text(state)
    assert inject(products(), "200", env=monitored).reasons("dgemm") == reasons
    assert sum(control.contexts) == (0 if reasons else 1)


def test_the_router_backs_off_and_comes_back(monitored, clock, children):
    slow = products(str(stand_in("-DSLEEP_MS=300")))
    steps = ["pause", "200"] * 3
    child = children.start(
        binary("gpu-offload-inject"), "run", slow, *steps, env=monitored | clock.env
    )
    for state in [IDLE, "95 70 0 2", IDLE]:
        read_until(child.stdout, "paused")
        Path("gpus").write_text(state)
        clock.advance(1.1)  # NVML is read once a second.
        child.stdin.write("\n")
        child.stdin.flush()
    summary = child.communicate(timeout=60)[1]
    assert "2 on the GPU" in summary
    assert "1 on the CPU (the GPU is busy or throttled)" in summary


def test_a_long_call_of_its_own_is_not_taken_for_another_programs_load(
    monitored, home, control, clock, children
):
    Path("gpus").write_text(IDLE)
    write_profile(home, cpu_s=100, gpu_s=5, startup_s=0)
    env = monitored | clock.env | {"GPU_OFFLOAD_FAKE_HOLD": "cublasDgemm_v2"}
    script = f"{products()} 200 & read line; {products()} 200; wait"
    child = children.start(binary("gpu-offload-inject"), "run", "sh", "-c", script, env=env)
    eventually(lambda: control.held == 1)
    clock.advance(2.5)
    Path("gpus").write_text("95 70 0 1")
    print(file=child.stdin, flush=True)
    eventually(lambda: control.held == 2)
    control.is_released = 1
    assert "2 calls ran on the GPU" in child.communicate(timeout=60)[1]


def cards(monitored, states):
    Path("gpus").write_text("\n".join(states))
    return monitored | {"GPU_OFFLOAD_FAKE_CARDS": len(states)}


def test_one_server_spreads_its_clients_over_the_free_gpus(monitored, control):
    env = cards(monitored, [IDLE, "95 80 0 1", IDLE, IDLE])
    # Each process keeps its seat while its child runs.
    outcome = inject("--force", products(), *["200", "fork"] * 3, env=env)
    assert (outcome.stdout, outcome.reasons("dgemm")) == ("", {})
    assert list(control.contexts) == [1, 0, 1, 1]


@pytest.mark.parametrize(("visible", "card"), [(None, 1), ("2,0", 2), ("0,3", 0)])
def test_the_freest_visible_gpu_is_taken(monitored, control, visible, card):
    env = cards(monitored, ["0 10 0 0", IDLE, "0 30 0 0", "95 80 0 1"])
    assert inject(products(), "200", env=env | {"CUDA_VISIBLE_DEVICES": visible}).on_gpu("dgemm")
    assert list(control.contexts) == [it == card for it in range(4)]


def test_a_program_can_choose_its_gpu_as_it_runs(monitored, control):
    steps = [it for card in ("2", "", "1") for it in (f"CUDA_VISIBLE_DEVICES={card}", "200")]
    outcome = inject("--force", products(), *steps, env=cards(monitored, [IDLE] * 3))
    assert (outcome.on_gpu("dgemm"), outcome.reasons("dgemm")) == (2, {"no_gpu": 1})
    assert list(control.contexts) == [0, 1, 1, 0]


def test_a_mig_slice_has_its_own_memory_and_not_its_cards_load(monitored):
    name = "NVIDIA A100-SXM4-40GB MIG 1g.5gb"
    env = cards(monitored, ["95 0 0 3"]) | {"GPU_OFFLOAD_FAKE_NAME": name}
    env["GPU_OFFLOAD_FAKE_MEMORY"] = 10**6
    outcome = inject(products(), "300", env=env)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("", 1)


@pytest.mark.parametrize(("level", "loaded"), [(None, "no CUDA"), ("ten", "no CUDA"), (10, "CUDA")])
def test_a_shim_preloaded_by_hand_takes_its_level_from_a_variable(fake_cuda, home, level, loaded):
    write_profile(home, cpu_s=1.1, gpu_s=1, startup_s=0)
    env = fake_cuda | {"LD_PRELOAD": binary("libgpu_offload_shim.so"), "GPU_OFFLOAD_LEVEL": level}
    assert run(products(), "200", "cuda", env=env).stdout == f"{loaded}\n"
