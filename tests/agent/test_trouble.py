"""The agent harms no job, and loses none, when things around it go wrong."""

import contextlib
import ctypes
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

from agent.helpers import Agent, linked_program, rows, stored
from support import compile_program, eventually, run
from tracer.helpers import (
    NOBODY,
    Puppet,
    Trace,
    has_breakpoints,
    inside,
    puppet_program,
    toy_blas,
)

pytestmark = pytest.mark.root
PROGRAMS = Path(__file__).parent / "programs"
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
PTRACE_O_TRACEEXIT, PTRACE_EVENT_EXIT = 0x40, 6


def is_paused(pid):
    return "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text()


def ptrace(request, pid, data=0):
    assert ctypes.CDLL(None).ptrace(request, pid, 0, data) == 0


@contextlib.contextmanager
def stalled(agent):
    """Stop its main thread alone, as a file system that hangs does. That cannot end either."""
    # Until it first sleeps it can still hold the lock on standard error, from its announcement.
    eventually(lambda: "State:\tS" in Path(f"/proc/{agent.process.pid}/status").read_text())
    ptrace(PTRACE_SEIZE, agent.process.pid, PTRACE_O_TRACEEXIT)
    ptrace(PTRACE_INTERRUPT, agent.process.pid)
    os.waitpid(agent.process.pid, 0)
    time.sleep(2)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, agent.process.pid)


def test_starts_during_a_stall_are_not_charged_as_pauses(group, children):
    agent = Agent(children, group)
    with stalled(agent):
        run(*inside(group), "sh", "-c", f"for i in $(seq 200); do {linked_program()} 1 1; done")
    eventually(
        lambda: Puppet(children, *inside(group)).do("gemm 1 1") or agent.metrics()["processes"]
    )
    # Each of the 400 forks and execs would count for the 40 ms that a thread can wait.
    assert agent.metrics()["pause_seconds_total"] < 4


def test_a_fork_of_an_excluded_program_is_excluded_although_it_came_first(group, children):
    agent = Agent(children, group, {"exclude.programs": ["puppet"]})
    with stalled(agent):
        puppet = Puppet(children, *inside(group))
        puppet.begin("fork 100001 100")
        eventually(Path(f"/proc/{puppet.pid}/task/{puppet.pid}/children").read_text)
    puppet.expect()
    run(*inside(group), linked_program(), 1, 1)
    agent.stop()
    assert rows().counts("program") == {"linked": 1}


def test_a_stuck_agent_holds_up_no_start_and_then_ends(group, children):
    puppet = Puppet(children, *inside(group))
    agent = Agent(children, group)
    with stalled(agent):
        loop = f"for i in 1 2 3; do {linked_program()} 1 1; done"
        job = children.start(*inside(group), "sh", "-c", loop)
        while job.poll() is None:
            assert not is_paused(job.pid)
            time.sleep(0.01)
        assert has_breakpoints(puppet.pid, toy_blas())
        status = eventually(lambda: os.waitpid(agent.process.pid, os.WNOHANG)[1], 180)
        assert status >> 16 == PTRACE_EVENT_EXIT
        assert not has_breakpoints(puppet.pid, toy_blas())
    _, said = agent.process.communicate(timeout=60)
    assert agent.process.returncode == 1
    assert "stuck for a minute" in said
    puppet.do("gemm 1 1")


def test_no_file_of_a_job_is_held_once_it_has_ended(group, children, tmp_path):
    library = Path(shutil.copy(toy_blas(), tmp_path))
    agent = Agent(children, group)
    puppet = Puppet(children, *inside(group), library=library)
    descriptors = Path(f"/proc/{agent.process.pid}/fd")

    def is_held():
        return library in {path.resolve() for path in descriptors.iterdir()}

    assert is_held()
    puppet.do("gemm 1 1")
    puppet.end()
    # Notices are dealt with in order, so the end has been by the time that this is let run.
    Puppet(children, *inside(group))
    assert not is_held()
    agent.stop()
    assert rows().counts("m") == {1: 1}


def test_without_cpu_samples_an_interpreter_is_never_passed_over(group, children):
    refuse = compile_program(PROGRAMS / "without_samples.c")
    agent = Agent(children, group, prefix=(refuse,))
    loop = f"for i in $(seq 50); do {puppet_program()} nothing; done"
    run(*inside(group), "sh", "-c", loop)
    puppet = Puppet(children, *inside(group))
    eventually(lambda: has_breakpoints(puppet.pid, toy_blas()))
    puppet.do("gemm 1 3")
    agent.stop()
    assert rows().counts("m") == {1: 3}


def test_a_large_run_without_blas_does_not_hide_a_smaller_one_with_it(group, children):
    def padded(name, *more):
        source = Path(f"{name}.c").resolve()
        source.write_text(f'asm(".text; .fill {len(name) << 18}");')
        return compile_program(source, *more, "-shared", "-fPIC")

    large, blas = padded("largest"), padded("b", str(PROGRAMS / "../../tracer/programs/toy_blas.c"))
    agent = Agent(children, group)
    loop = f"$0 'load {large}'; for i in $(seq 50); do $0 nothing; done"
    run(*inside(group), "sh", "-c", loop, puppet_program())
    puppet = Puppet(children, *inside(group), library=blas)
    eventually(lambda: puppet.do("scal 50000") or has_breakpoints(puppet.pid, blas))
    agent.stop()


def test_a_library_that_could_not_be_read_is_tried_again(group, children, tmp_path):
    library = Path(shutil.copy(toy_blas(), tmp_path))
    os.chown(library, NOBODY, NOBODY)
    library.chmod(0o700)
    least = "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace,+sys_nice,+sys_admin"
    agent = Agent(children, group, prefix=("setpriv", least))
    first = Puppet(children, *inside(group), library=library)
    first.do("gemm 1 1")
    agent.await_metric('lost_events_total{cause="skipped_files"}')
    library.chmod(0o755)
    puppet = Puppet(children, *inside(group), library=library)
    eventually(lambda: has_breakpoints(puppet.pid, library))
    puppet.do("gemm 2 2")
    # A process is looked at again when it loads something, or else within a minute.
    first.do("load libm.so.6", f"load {library}")
    eventually(lambda: has_breakpoints(first.pid, library))
    first.do("gemm 3 3")
    agent.stop()
    assert rows().counts("m") == {2: 2, 3: 3}


def test_a_worker_that_gives_itself_a_title_and_its_forks_stay_included(group, children):
    Path("job.py").write_text("""
import ctypes, os, numpy as np
start, end = map(int, open("/proc/self/stat").read().split()[47:49])
ctypes.memmove(start, b"worker".ljust(end - start, b"\\0"), end - start)
if os.fork() == 0:
    np.linalg.cholesky(np.eye(7))
    os._exit(0)
os.wait()
""")
    agent = Agent(children, group, {"include.programs": ["python*"]})
    run(*inside(group), sys.executable, "job.py")
    agent.stop()
    assert rows().counts("n", routine="dpotrf", depth=0) == {7: 1}


def test_the_spool_is_capped_and_measured_while_the_store_hangs(group, children):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        where = {"output.path": "s3://bucket", "s3.endpoint": endpoint, "s3.allow_http": True}
        keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "NO_PROXY": "*"}
        settings = {**where, "output.spool": "spool", "output.max_disk": "64K"}
        agent = Agent(children, group, settings, env=keys)
        puppet = Puppet(children, *inside(group))
        puppet.do("gemm 1 1")
        with silent.accept()[0]:
            Path(f"spool/20200101T000000Z-{0:016}.node1.ready").write_bytes(bytes(100_000))
            puppet.do("gemm 2 1")
            agent.await_metric("dropped_files_total")
            metrics = agent.metrics()
    assert (metrics["spool_files"], metrics["delivery_failures_total"]) == (2, 0)


def test_a_spooled_file_of_a_later_release_is_delivered(group, children):
    agent = Agent(children, group)
    run(*inside(group), linked_program(), 1, 1)
    agent.stop()
    [own] = [path for path in stored() if Trace(path=path).rows]
    later = own.read_bytes().replace(b'"format_version":1', b'"format_version":2')
    Path(f"out/.spool/node1/20200101T000000Z-{0:016}.node1.ready").write_bytes(later)
    Agent(children, group).stop()
    assert stored()[0].read_bytes() == later
