"""`attach`, `detach` and `status --pid`, on processes that the tests have started."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from inject.helpers import PROGRAMS, Outcome, inject, products, stand_in, write_profile
from support import (
    LIB_DIR,
    assert_problem,
    binary,
    compile_program,
    eventually,
    read_until,
    require_path,
    require_tool,
    run,
)

pytestmark = pytest.mark.root

NOBODY = 65534
# Each multiplies once for every line of its input, and prints the sum of the result.
LOOPS = {
    "numpy": lambda: [
        sys.executable,
        "-uc",
        "import sys, numpy as np; a, b = np.ones((2, 200, 200)); print('ready')\n"
        "for _ in sys.stdin: print('sum', int((a @ b).sum()))",
    ],
    "r": lambda: [
        require_tool("Rscript"),
        "-e",
        'a <- matrix(1, 200, 200); i <- file("stdin", "r"); cat("ready\\n");'
        'while (length(readLines(i, 1))) cat("sum", as.integer(sum(a %*% (a + 0))), "\\n")',
    ],
    "octave": lambda: [
        require_tool("octave-cli"),
        "-qfH",
        "--eval",
        'a = ones(200); disp("ready"); fflush(stdout);'
        'while fread(stdin, 1) printf("sum %d\\n", sum(sum(a * (a + 0)))); fflush(stdout); end',
    ],
}
WAITS = ("read", "nanosleep", "poll", "epoll_wait", "sigtimedwait", "sigsuspend", "sem_wait")


def tool(*arguments, **options):
    return run(binary("gpu-offload"), *arguments, **options)


def detach(pid):
    done = tool("detach", pid, "--report", "report.json")
    return Outcome(0, done.stdout, done.stderr, json.loads(Path("report.json").read_text()))


def status(pid):
    return json.loads(tool("status", "--pid", pid, "--json").stdout)


def has_shim(pid):
    return "libgpu_offload_shim" in Path(f"/proc/{pid}/maps").read_text()


def ready(children, *command, word="ready", **options):
    process = children.start(*command, **options)
    read_until(process.stdout, word)
    return process


def tell(process, answer):
    process.stdin.write("\n")
    process.stdin.flush()
    return read_until(process.stdout, answer)


def multiply(process):
    assert tell(process, "sum").split() == ["sum", "8000000"]


def ends_well(process, output=""):
    assert process.communicate("", 60) == (output, "")
    assert process.returncode == 0


def busy(children, env):
    netlib = require_path(LIB_DIR / "blas")
    flags = ("-pthread", "-ldl", f"{netlib}/libblas.so.3", f"-Wl,-rpath,{netlib}")
    program = compile_program(PROGRAMS / "busy.c", *flags)
    return ready(children, program, stand_in("-DNO_IDAMAX"), env=env)


@pytest.mark.parametrize("name", LOOPS)
def test_calls_are_routed_between_attach_and_detach(fake_cuda, control, children, name):
    process = ready(children, *LOOPS[name](), env=fake_cuda)
    multiply(process)
    for count in (2, 1):
        assert "routing the calls" in tool("attach", process.pid, "--force").stderr
        for _ in range(count):
            multiply(process)
        assert status(process.pid)["routed"]
        assert f"{count} on the GPU" in tool("status", "--pid", process.pid).stdout
        assert detach(process.pid).on_gpu("dgemm") == count
        multiply(process)
        after = status(process.pid)
        assert (after["routed"], after["report"]["calls_gpu"]) == (False, count)
    # The server leaves, although the process lives.
    eventually(lambda: is_zombie(control.owner))
    assert control.calls > 0
    ends_well(process)


def is_zombie(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.gpu
def test_on_the_real_gpu(children):
    process = ready(children, *LOOPS["numpy"]())
    tool("attach", process.pid, "--force")
    multiply(process)
    assert detach(process.pid).on_gpu("dgemm") == 1
    multiply(process)
    ends_well(process)


def test_detach_puts_the_code_back(fake_cuda, children):
    process = ready(children, products(), "pause", "9", "pause", word="paused", env=fake_cuda)

    def code():
        lines = [it.split() for it in Path(f"/proc/{process.pid}/maps").read_text().splitlines()]
        wanted = [it[0] for it in lines if "x" in it[1] and ("blas" in it[-1] or "libc." in it[-1])]
        with Path(f"/proc/{process.pid}/mem").open("rb") as memory:
            spans = [[int(end, 16) for end in it.split("-")] for it in wanted]
            return b"".join(os.pread(memory.fileno(), end - at, at) for at, end in spans)

    before = hash(code())
    tool("attach", process.pid, "--force")
    assert hash(code()) != before
    tell(process, "paused")
    assert detach(process.pid).on_gpu("dgemm") == 1
    assert hash(code()) == before
    ends_well(process)


def test_a_library_that_is_loaded_later_is_reached(fake_cuda, children):
    command = LOOPS["numpy"]()
    command[-1] = "print('bare'); input()\n" + command[-1]
    process = ready(children, *command, word="bare", env=fake_cuda)
    assert "once it has loaded a BLAS" in tool("attach", process.pid, "--force").stderr
    tell(process, "ready")
    multiply(process)
    assert detach(process.pid).on_gpu("dgemm") == 1
    ends_well(process)


def test_descendants_are_routed_whether_they_began_before_or_after(fake_cuda, children):
    program = products()
    script = f"{program} pause 30 fork 30; {program} 30; {program} pause 30; {program} 30 pause"
    shell = ready(children, "bash", "-c", script + "; true", word="paused", env=fake_cuda)
    assert "1 of its descendants" in tool("attach", shell.pid, "--force").stderr
    tell(shell, "paused")
    assert detach(shell.pid).on_gpu("dgemm") == 4
    tell(shell, "paused")
    assert status(shell.pid)["report"]["calls_gpu"] == 4
    ends_well(shell)


def test_attaching_again_reaches_a_shell_from_an_earlier_time_and_a_missed_child(
    fake_cuda, children
):
    script = f"echo ready; read; bash -c 'echo inner; read; {products()} 30 pause 30; true'; true"
    shell = ready(children, "bash", "-c", script, env=fake_cuda)
    tool("attach", shell.pid, "--force")
    tell(shell, "inner")
    tool("detach", shell.pid)
    tool("attach", shell.pid, "--force")
    tool("detach", Path(f"/proc/{shell.pid}/task/{shell.pid}/children").read_text().strip())
    assert "already" in tool("attach", shell.pid, "--force").stderr
    tell(shell, "paused")
    assert detach(shell.pid).on_gpu("dgemm") == 1
    ends_well(shell)


@pytest.mark.parametrize("way", ["handler", "walk", "small stack"])
def test_awkward_moments(fake_cuda, children, way):
    program = compile_program(PROGRAMS / "moments.c", "-pthread", "-ldl")
    process = ready(children, program, way, env=fake_cuda)
    attach = children.start(binary("gpu-offload"), "attach", process.pid, "--force")
    if way != "small stack":
        # It is kept waiting for as long as the moment lasts, however long it is given.
        with pytest.raises(subprocess.TimeoutExpired):
            attach.wait(4)
        tell(process, "over")
    assert attach.wait(60) == 0
    tell(process, "done")
    ends_well(process)


def test_a_process_whose_main_thread_has_ended(fake_cuda, children):
    process = children.start(products(), "background", "pthread_exit", env=fake_cuda)
    eventually(lambda: is_zombie(process.pid))
    tool("attach", process.pid, "--force")
    eventually(lambda: status(process.pid)["report"]["calls_gpu"])
    assert detach(process.pid).on_gpu("dgemm") > 0


@pytest.mark.parametrize("way", ["spin", *WAITS])
def test_the_thread_cannot_tell_even_if_attach_is_killed(fake_cuda, children, way):
    process = ready(children, compile_program(PROGRAMS / "waiting.c"), way, env=fake_cuda)
    began, rng = time.monotonic(), random.Random(way)
    tool("attach", process.pid, "--force")
    seconds = time.monotonic() - began
    tool("detach", process.pid)
    # These two answer a stop with EINTR, which only a living attach can put right.
    for _ in range(0 if way in ("epoll_wait", "sigtimedwait") else 8):
        for command in (["attach", "--force"], ["detach"]):
            victim = children.start(binary("gpu-offload-inject"), *command, process.pid)
            time.sleep(rng.uniform(0, seconds))
            victim.kill()
            victim.wait()
    tool("attach", process.pid, "--force")
    eventually(lambda: "SigBlk:\t0000000000000" in Path(f"/proc/{process.pid}/status").read_text())
    process.send_signal(signal.SIGUSR1)
    assert read_until(process.stdout, "") == "unchanged"
    ends_well(process)


def test_rounds_on_threads_that_call_allocate_load_and_fork(fake_cuda, children):
    process, on_gpu = busy(children, fake_cuda), 0
    for turn in range(24):
        tool("attach", process.pid, "--force")
        if turn % 8 == 0:
            eventually(lambda: status(process.pid)["report"]["calls_gpu"])
        on_gpu += detach(process.pid).on_gpu("dgemm")
    assert on_gpu > 0
    assert tell(process, "").startswith("0 wrong")
    ends_well(process)


def test_tracing_and_offloading_go_together(fake_cuda, children):
    process = ready(children, *LOOPS["numpy"](), env=fake_cuda)
    tracer = children.start(
        binary("gpu-offload-trace"), "--max-overhead", "off", "--pid", process.pid
    )
    read_until(tracer.stderr, "tracing")
    multiply(process)
    tool("attach", process.pid, "--force")
    multiply(process)
    multiply(process)
    assert detach(process.pid).on_gpu("dgemm") == 2
    multiply(process)
    ends_well(process)
    assert tracer.wait(60) == 0
    # The stand-in for CUDA makes calls too, in the server.
    rows = pq.read_table("trace.parquet", filters=[("pid", "=", process.pid)]).to_pylist()
    assert (sum(it["count"] for it in rows), {it["cut"] for it in rows}) == (4, {"none"})


def test_a_no_leaves_the_process_alone(fake_cuda, children, home):
    write_profile(home, cpu_s=1, gpu_s=0.01, startup_s=1000)
    command = [products(), "pause", "200"]
    tool("measure", *command, input="\n")
    process = ready(children, *command, word="paused", env=fake_cuda)
    assert_problem(
        tool("attach", process.pid, check=False), "the stored verdict says so", "--force"
    )
    shutil.rmtree(home / "verdicts")
    refused = tool("attach", process.pid, "--trace", "trace.parquet", check=False)
    assert_problem(refused, "the trace says so", "--force")
    assert not has_shim(process.pid)
    tool("attach", process.pid)
    assert status(process.pid)["routed"]
    ends_well(process)


def test_a_job_with_no_gpu_of_its_own_gets_none(fake_cuda, children):
    env = fake_cuda | {"CUDA_VISIBLE_DEVICES": ""}
    process = ready(children, products(), "pause", word="paused", env=env)
    assert_problem(tool("attach", process.pid, env=fake_cuda, check=False), "hides every GPU")
    assert not has_shim(process.pid)


@pytest.fixture
def public():
    """A folder that another user owns, with a stand-in for CUDA."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("libcuda.so.1", "libcublas.so.13"):
            (Path(folder) / name).symlink_to("fake.so")
        shutil.copy(binary("libgpu_offload_fake_cuda.so"), Path(folder, "fake.so"))
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


@pytest.mark.parametrize(
    "wrapper",
    [[], ["unshare", "--map-root-user", "--mount", "--pid", "--ipc", "--fork", "--mount-proc"]],
    ids=["plain", "in namespaces"],
)
def test_another_users_process_keeps_its_server_and_files(children, public, wrapper):
    state = public / "state"
    state.mkdir()
    os.chown(state, NOBODY, NOBODY)
    env = {"GPU_OFFLOAD_CUDA_PATH": public, "CUDA_VISIBLE_DEVICES": "0", "GPU_OFFLOAD_HOME": state}
    script = f"mount -t tmpfs none {state}; " * bool(wrapper) + f"exec {products()} pause 30 pause"
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": public}
    process = ready(children, *wrapper, "sh", "-c", script, word="paused", env=env, **options)
    pid = process.pid
    if wrapper:
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    tool("attach", pid, "--force")
    tell(process, "paused")

    seen_inside = Path(f"/proc/{pid}/root{state}")
    assert {it.lstat().st_uid for it in seen_inside.rglob("*")} == {NOBODY}
    assert any(state.iterdir()) != bool(wrapper)
    (server,) = (it for it in Path("/proc").glob("[0-9]*") if runs_from(it, state))
    assert server.stat().st_uid == NOBODY
    assert (server / "cgroup").read_text() == Path(f"/proc/{pid}/cgroup").read_text()
    assert detach(pid).on_gpu("dgemm") == 1
    ends_well(process)


def runs_from(process, folder):
    try:
        return (process / "exe").readlink().is_relative_to(folder)
    except OSError:
        return False


def test_without_permission_the_cure_is_named(children, public):
    process = ready(children, products(), "pause", word="paused")
    launcher = shutil.copy(binary("gpu-offload-inject"), public)
    refused = run(launcher, "attach", process.pid, user=NOBODY, cwd=public, check=False)
    assert_problem(refused, "another user's", "sudo")


def test_refusals(fake_cuda, children):
    assert_problem(tool("attach", 2**22 + 1, check=False), "there is no process")
    plain = ready(children, products(), "pause", word="paused", env=fake_cuda)
    assert_problem(tool("detach", plain.pid, check=False), "is not attached")
    # The Python package asks again after an interruption, which is no error.
    again = tool("detach", "--from-within", "--report=/proc/self/fd/1", plain.pid)
    assert (again.stdout, again.stderr) == ("", "")
    static = ready(
        children, compile_program(PROGRAMS / "waiting.c", "-static"), "read", env=fake_cuda
    )
    assert_problem(tool("attach", static.pid, check=False), "statically linked", "gpu-offload run")
    assert "statically linked" in status(static.pid)["explanation"]


def test_code_that_may_not_be_changed_is_left_alone(fake_cuda, children):
    process = ready(children, products(), "mdwe", "pause", "30", word="paused", env=fake_cuda)
    assert_problem(tool("attach", process.pid, "--force", check=False), "PR_SET_MDWE")
    assert not status(process.pid)["routed"]
    ends_well(process)


def test_status_of_a_command_under_run(fake_cuda, children):
    command = [binary("gpu-offload"), "run", "-q", "--force", products(), "30x3", "pause"]
    process = ready(children, *command, word="paused", env=fake_cuda)
    found = status(process.pid)
    assert (found["routed"], found["report"]["calls_gpu"]) == (True, 3)
    assert "already" in tool("attach", process.pid, "--force").stderr
    assert_problem(tool("detach", process.pid, check=False), "was not attached")
    ends_well(process)


def test_status_knows_a_preload_that_came_too_late(children):
    shim = inject("--force", "printenv", "LD_PRELOAD").stdout.strip()
    script = f'Sys.setenv(LD_PRELOAD = "{shim}"); cat("ready\\n"); readLines(file("stdin"))'
    process = ready(children, require_tool("Rscript"), "-e", script)
    said = tool("status", "--pid", process.pid).stdout
    assert "is not being routed: LD_PRELOAD was set after it had started" in said
