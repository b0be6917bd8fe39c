"""One server owns the GPU for a job. The program prints a line for each wrong product."""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from inject.helpers import PROGRAMS, inject, launcher, products, servers, stand_in, write_profile
from support import assert_problem, binary, eventually, read_until, require_tool, run
from support.cgroups import limited
from support.fake_cuda import HANG, STICKY, STOP

ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}


def start(children, *steps, env, report="report.json"):
    """A forced run that has come to its first pause."""
    command = (binary("gpu-offload-inject"), "run", "--force", "--report", report)
    child = children.start(*command, products(), *steps, env=env)
    read_until(child.stdout, "paused")
    return child


def finish(child, report="report.json"):
    """Its calls on the GPU, and the others' reasons."""
    assert child.communicate("\n", timeout=120)[0] == ""
    assert child.returncode == 0
    line = json.loads(Path(report).read_text())["routines"]["dgemm"]
    return line["calls_gpu"], line["reasons"]


def command_of(child):
    return int(Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()[0])


def test_cuda_stays_out_of_the_program_and_nothing_is_left_behind(gpu, home, children):
    shared = set(Path("/dev/shm").iterdir())
    child = start(children, "600", "pause", env=gpu)
    process = Path(f"/proc/{command_of(child)}")
    assert "cuda" not in (process / "maps").read_text().replace(str(Path.cwd()), "")
    assert sorted(it.name for it in (process / "fd").iterdir()) == ["0", "1", "2"]
    assert len(servers(home)) == 1
    assert finish(child) == (1, {})
    eventually(lambda: not servers(home), timeout=8)
    assert set(Path("/dev/shm").iterdir()) <= shared


POOLS = {
    "fork": "multiprocessing.get_context('fork').Pool(3).map(np.linalg.det, work)",
    "spawn": "multiprocessing.get_context('spawn').Pool(3).map(np.linalg.det, work)",
    "joblib": "joblib.Parallel(3)(map(joblib.delayed(np.linalg.det), work))",
}


@pytest.mark.parametrize("pool", POOLS)
def test_pythons_pools_share_their_parents_server(fake_cuda, control, pool):
    script = f"""if True:
        import joblib, multiprocessing, numpy as np
        work = [2 * np.eye(3)] * 6
        print(round(np.linalg.det(work[0]) + sum({POOLS[pool]})))
    """
    outcome = inject("--force", sys.executable, "-c", script, env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgetrf"), sum(control.contexts)) == ("56\n", 7, 1)


def test_one_server_stays_for_each_round_of_rs_mclapply(fake_cuda, control):
    script = """
        work <- function(i) det(diag(2, 3))
        for (round in 1:2) cat(sum(unlist(parallel::mclapply(1:4, work, mc.cores = 2))), "")
    """
    outcome = inject("--force", require_tool("Rscript"), "-e", script, env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgetrf"), sum(control.contexts)) == ("32 32 ", 8, 1)


def test_mpi_ranks_with_a_launcher_each_share_a_server(fake_cuda, control, children):
    mpirun = (require_tool("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", 3)
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_HOLD": "cublasDgemm_v2"}
    job = children.start(*mpirun, binary("gpu-offload"), "run", "--force", products(), 300, env=env)
    eventually(lambda: control.held == 3)
    control.is_released = 1
    printed, said = job.communicate(timeout=120)
    assert (printed, said.count("1 call ran on the GPU"), sum(control.contexts)) == ("", 3, 1)


def test_64_clients_are_served_at_once_with_under_1_gib_pinned(fake_cuda, control, children):
    script = f"for i in $(seq 64); do {products()} 700 & done; wait"
    env = fake_cuda | ONE_THREAD | {"GPU_OFFLOAD_FAKE_HOLD": "cublasDgemm_v2"}
    job = children.start(binary("gpu-offload"), "run", "--force", "sh", "-c", script, env=env)
    eventually(lambda: control.held == 64)
    assert 0 < control.pinned < 1 << 30
    control.is_released = 1
    printed, said = job.communicate(timeout=120)
    assert (printed, "64 calls ran on the GPU" in said) == ("", True)


@pytest.mark.parametrize("failure", [STICKY, STOP, HANG], ids=["sticky", "stopped", "hanging"])
@pytest.mark.parametrize("step", [1, 6, 14, 20])
def test_later_calls_find_a_new_server(fake_cuda, control, clock, children, home, failure, step):
    child = start(children, "300", "pause", "300", "300", env=fake_cuda | clock.env)
    (first,) = servers(home)
    try:
        control.failure, control.fail_at = failure, control.calls + step
        print(file=child.stdin, flush=True)
        eventually(lambda: clock.advance(100 * (failure == HANG)) or child.poll() is not None)
        on_gpu, reasons = finish(child)
    finally:
        if first in servers(home):
            os.kill(first, signal.SIGCONT)
    assert (on_gpu, sum(reasons.values()), sum(control.contexts)) == (2, 1, 2)
    eventually(lambda: not servers(home))


def test_a_server_that_is_killed_under_load(gpu, home, children):
    steps = ["300", "pause", "threads", "500x30"]
    child = start(children, *steps, env=gpu | ONE_THREAD)
    print(file=child.stdin, flush=True)
    killed = set()
    while len(killed) < 2:
        # It is under load once it has a thread for each of several callers.
        busy = eventually(lambda: [it for it in servers(home) if sessions(it) > 4])
        for server in set(busy) - killed:
            os.kill(server, signal.SIGKILL)
            killed.add(server)
    on_gpu, reasons = finish(child)
    assert set(reasons) <= {"server_lost"}
    assert on_gpu + sum(reasons.values()) == 1 + 8 * 30
    assert on_gpu > 100


def sessions(server):
    with contextlib.suppress(OSError):
        return sum(
            it.read_text() == "session\n" for it in Path(f"/proc/{server}").glob("task/*/comm")
        )
    return 0


@pytest.mark.parametrize("sent", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_client_that_fails_in_a_call_holds_up_no_other(fake_cuda, control, children, sent):
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_HOLD": "cublasDgemm_v2"}
    victim = start(children, "pause", "900", env=env, report="victim.json")
    print(file=victim.stdin, flush=True)
    eventually(lambda: control.held == 1)
    other, pid = start(children, "pause", "900x3", env=env), command_of(victim)
    print(file=other.stdin, flush=True)
    eventually(lambda: control.held == 2)
    os.kill(pid, sent)
    control.is_released = 1
    assert (finish(other), sum(control.contexts)) == ((3, {}), 1)
    if sent == signal.SIGSTOP:
        os.kill(pid, signal.SIGCONT)
        assert finish(victim, "victim.json") == (1, {})


def test_a_client_that_writes_nonsense_harms_no_other(fake_cuda, control, home, children):
    child = start(children, "300", "pause", "300", env=fake_cuda)
    (address,) = servers(home).values()
    assert run(sys.executable, PROGRAMS / "bad_client.py", address).stdout == "answered\n"
    assert (finish(child), sum(control.contexts)) == ((2, {}), 1)


@pytest.mark.root
def test_another_user_and_another_job_get_no_channel(fake_cuda, home, children):
    child = start(children, "300", "pause", env=fake_cuda)
    (address,) = servers(home).values()
    client = ("/usr/bin/python3", "-c", (PROGRAMS / "bad_client.py").read_text(), address)
    assert run(*client, user=12345, cwd="/").stdout == "refused\n"
    with limited("pids", 100) as inside:
        assert run(*inside, *client).stdout == "refused\n"
    finish(child)


@pytest.mark.parametrize(
    "how",
    [
        [],
        ["adopt"],
        pytest.param(["unshare", "--pid", "--fork"], marks=pytest.mark.root, id="as PID 1"),
    ],
)
def test_a_program_with_only_the_shim_has_no_child_to_wait_for(fake_cuda, home, how):
    write_profile(home, cpu_s=10, gpu_s=1, startup_s=0)
    preload = ["env", "--block-signal=CHLD", f"LD_PRELOAD={binary('libgpu_offload_shim.so')}"]
    before, steps = ([], how) if how == ["adopt"] else (how, [])
    # This CPU library leaves a mark instead of the product, which the program would print.
    done = run(*before, *preload, products(str(stand_in())), *steps, "200", "wait", env=fake_cuda)
    assert (done.stdout, done.stderr) == ("no child\n", "")
    eventually(lambda: not servers(home))


@pytest.mark.parametrize(
    ("steps", "on_gpu"), [("200 driver 200", 1), ("driver 200", 0), ("200 fork driver _exit", 1)]
)
def test_a_program_that_uses_cuda_gets_a_card_in_exclusive_mode(fake_cuda, steps, on_gpu):
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_EXCLUSIVE": Path("owner").resolve()}
    outcome = inject("--force", products(), *steps.split(), env=env)
    assert (set(outcome.stdout.split()), outcome.on_gpu("dgemm")) == ({"0"}, on_gpu)
    assert set(outcome.reasons("dgemm")) <= {"exclusive_mode"}


def test_ranks_share_a_card_in_exclusive_mode(fake_cuda):
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_EXCLUSIVE": Path("owner").resolve()}
    assert inject("--force", products(), "200", "fork", "200", env=env).on_gpu("dgemm") == 3


def test_a_program_that_uses_cuda_shares_an_ordinary_card(fake_cuda):
    outcome = inject("--force", products(), "200", "driver", "200", env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("0\n", 2)


def serve(children, *options, env):
    child = children.start(binary("gpu-offload"), "serve", *options, env=env)
    read_until(child.stderr, "gpu-offload: serving")
    return child


def test_a_warm_server_takes_calls_that_would_not_repay_a_start(gpu, home, children):
    write_profile(home, cpu_s=10, gpu_s=1, startup_s=1000)
    assert inject(products(), "200", env=gpu).reasons("dgemm") == {"start_up": 1}
    shutil.rmtree(home / "learned")
    server = serve(children, env=gpu)
    for _ in range(2):
        assert inject(products(), "200", env=gpu).on_gpu("dgemm") == 1
    assert_problem(launcher("serve", env=gpu, check=False), "running already", "use that one")
    server.terminate()
    eventually(lambda: not servers(home))


def test_a_warm_server_is_not_used_for_other_gpus(fake_cuda, control, children):
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_CARDS": 2}
    serve(children, env=env)
    inject("--force", products(), "200", env=env | {"CUDA_VISIBLE_DEVICES": "1"})
    assert list(control.contexts) == [1, 1, 0, 0]


def test_serve_outlasts_a_sticky_error_and_ends_when_idle(fake_cuda, control, clock, children):
    server = serve(children, "--idle", "1h", env=fake_cuda | clock.env)
    control.failure, control.fail_at = STICKY, control.calls + 12
    assert inject("--force", products(), "300", env=fake_cuda).on_gpu("dgemm") == 0
    read_until(server.stderr, "gpu-offload: serving")
    eventually(lambda: clock.advance(3600) or server.poll() is not None)
    assert server.returncode == 0


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (["--idle", "10"], {}, "has a unit"),
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ([], {"CUDA_VISIBLE_DEVICES": "3"}, "no such GPU"),
    ],
)
def test_serve_says_why_it_cannot(fake_cuda, options, env, cause):
    assert_problem(launcher("serve", *options, env=fake_cuda | env, check=False), cause)
