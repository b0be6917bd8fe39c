"""The agent finds what its configuration includes, says whose it is, and touches nothing else."""

import os
import pwd
import shutil
import signal
import sys
from pathlib import Path

import pytest

from agent.helpers import Agent, linked_program, rows, stored
from support import compile_program, eventually, read_until, run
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
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")


def is_touched(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    loader = next(Path(line.split()[-1]) for line in lines if "ld-linux" in line)
    return has_breakpoints(pid, toy_blas()) or has_breakpoints(pid, loader)


def late_attachments():
    """A busy machine can keep the agent from a waiting thread for too long, which causes some."""
    return sum(Trace(path=path).lost.get("late_attachments", 0) for path in stored())


def test_rows_say_whose_process_it_is(group, children, tmp_path):
    running = Puppet(children, *inside(group))
    agent = Agent(children, group)
    assert "(1 has BLAS now)" in agent.announcement
    running.do("gemm 1 1")

    step = group / "slurmstepd.scope/job_4711/step_0"
    run(*inside(step), *AS_NOBODY, linked_program(), 2, 2)
    run(*inside(group), linked_program(), 3, 3, env={"SLURM_JOB_ID": 99})
    # A container: its own mount and PID namespaces, and a library that only it can see.
    name, private = "c0ffee00" * 8, tmp_path / "private"
    private.mkdir()
    job = f"{puppet_program()} 'load {private}/libtoyblas.so' 'gemm 4 4'"
    setup = f"mount -t tmpfs none {private} && cp {toy_blas()} {private} && exec {job}"
    container = ("unshare", "--mount", "--pid", "--fork", "sh", "-c", setup)
    run(*inside(group / f"docker-{name}.scope"), *container)
    agent.stop()

    top, nobody = f"/{group.name}", pwd.getpwuid(NOBODY).pw_name
    assert rows().counts("host", "user", "program", "cgroup", "container", "job") == {
        ("node1", "root", "puppet", top, "", ""): 1,
        ("node1", nobody, "linked", f"{top}/{step.relative_to(group)}", "", "4711"): 2,
        ("node1", "root", "linked", top, "", "99"): 3,
        ("node1", "root", "puppet", f"{top}/docker-{name}.scope", name, ""): 4,
    }
    assert len(rows().counts("process_id")) == 4


def test_every_call_of_processes_that_live_for_milliseconds(group, children):
    agent = Agent(children, group)
    loaded = f"{puppet_program()} 'load {toy_blas()}' 'gemm 3 3' 'fork 4 4'"
    loop = f"for i in $(seq 40); do /bin/true; {linked_program()} 2 2; {loaded}; done"
    run(*inside(group), "bash", "-c", loop)
    agent.stop()
    found = rows()
    late = late_attachments()
    counts = found.counts("m")
    assert counts == {2: 80, 3: 120, 4: 160} or sum(counts.values()) >= 360 - 4 * max(late, 2)
    assert len(found.counts("process_id")) >= 115


def test_a_burst_of_starts_does_not_use_up_the_pauses(group, children):
    agent = Agent(children, group)
    burst = f"for i in $(seq 150); do {linked_program()} 1 1 & done; wait"
    run(*inside(group), "sh", "-c", burst)
    for _ in range(10):
        run(*inside(group), linked_program(), 2, 1)
    agent.stop()
    assert rows().counts("m")[2] >= 8


def test_numpy_has_the_routines_that_it_imports_probed(group, children):
    script = "import numpy as np; a = np.eye(150); a @ a; np.linalg.solve(a, a); np.linalg.eigh(a)"
    Path("job.py").write_text(script)
    agent = Agent(children, group)
    # So many that the agent begins to save on pauses.
    runs = 8
    for _ in range(runs):
        run(*inside(group), sys.executable, "job.py")
    agent.stop()
    counts = rows().counts("script", "routine", "n", "reach", depth=0)
    assert set(counts) == {
        ("job.py", name, 150, "preload") for name in ("dgemm", "dgesv", "dsyevd")
    }
    late = late_attachments()
    assert late <= 2
    assert all(runs - late <= count <= runs for count in counts.values())


def test_a_routine_that_is_imported_without_a_pause_counts_as_probed_late(group, children):
    def importer(symbol):
        source = Path(f"{symbol}.c").resolve()
        source.write_text(f"void {symbol}(void); void uses_{symbol}(void) {{ {symbol}(); }}")
        return compile_program(source, "-shared", "-fPIC", str(toy_blas()))

    puppet = Puppet(children, *inside(group), library=False)
    puppet.do(f"load {importer('dgemm_')}")
    agent = Agent(children, group, {"pause": False})
    puppet.do(f"load {importer('dpotri_')}")
    agent.await_metric('lost_events_total{cause="late_attachments"}')
    puppet.do("potri 5")
    agent.stop()
    assert rows().counts("routine") == {"dpotri": 1}
    assert late_attachments() == 1


def test_a_routine_that_is_looked_up_by_name_is_probed_once_it_takes_time(group, children):
    agent = Agent(children, group)
    job = children.start(*inside(group), linked_program())

    def is_seen():
        print("50000 -4", file=job.stdin, flush=True)
        read_until(job.stdout, "done")
        return 'calls_total{routine="dpotri"}' in agent.metrics()

    eventually(is_seen)
    job.communicate()
    agent.stop()
    assert rows().seconds(routine="dpotri") >= 0.049
    assert max(row["process_unattributed_ns"] for row in rows().rows) > 0.5e9


@pytest.mark.parametrize("how", ["loads", "joins"])
def test_a_process_that_was_passed_over_is_found_when_it_computes(group, children, how):
    early = (*inside(group),) if how == "loads" else ()
    puppet = Puppet(children, *early, library=False)
    agent = Agent(children, group)
    (group / "cgroup.procs").write_text(str(puppet.pid))
    puppet.do(f"load {toy_blas()}")
    eventually(lambda: puppet.do("scal 50000") or has_breakpoints(puppet.pid, toy_blas()))
    agent.await_metric('lost_events_total{cause="late_attachments"}')
    puppet.do("gemm 1 5")
    agent.stop()
    assert rows().counts("m") == {1: 5}


def test_nothing_outside_the_included_cgroup_is_touched(group, children):
    outside, chosen = group / "other", group / "chosen"
    before = Puppet(children, *inside(outside))
    agent = Agent(children, chosen)
    # The cgroup is made only now.
    first = Puppet(children, *inside(chosen))
    agent.await_metric("processes")
    paused = agent.metrics()["pause_seconds_total"]
    after = Puppet(children, *inside(outside))
    for puppet in (before, after):
        puppet.do("scal 300000", "gemm 2 2", "fork 2 2")
        assert not is_touched(puppet.pid)
    first.do("gemm 1 1")
    agent.await_metric('calls_total{routine="dgemm"}')
    assert agent.metrics()["pause_seconds_total"] == paused

    # What leaves the cgroup is let go of at its next exec.
    (outside / "cgroup.procs").write_text(str(first.pid))
    first.begin(f"exec exec {puppet_program()}")
    eventually(lambda: agent.metrics()["processes"] == 0)
    first.do(f"load {toy_blas()}", "gemm 3 3")
    assert not is_touched(first.pid)
    agent.stop()
    assert rows().counts("m") == {1: 1}


def test_in_a_pid_namespace_it_sees_that_namespace_alone(children):
    before = Puppet(children)
    agent = Agent(children, None, prefix=("unshare", "--pid", "--fork", "--mount-proc"))
    task = f"/proc/{agent.process.pid}/task/{agent.process.pid}"
    enter = ("nsenter", f"--pid={task}/ns/pid_for_children")
    after, inner = Puppet(children), Puppet(children, *enter)
    for count, puppet in enumerate((inner, before, after), 1):
        puppet.do("scal 200000", f"gemm {count} {count}")
    assert not is_touched(before.pid)
    assert not is_touched(after.pid)
    inner.end()
    # unshare passes no signal on, but shares its process group with the agent.
    os.killpg(agent.process.pid, signal.SIGTERM)
    agent.process.communicate(timeout=60)
    assert rows().counts("m") == {1: 1}
    assert rows().rows[0]["pid"] < 1000


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"include.users": [NOBODY]}, {2}),
        ({"exclude.users": [pwd.getpwuid(NOBODY).pw_name], "exclude.cgroups": ["sub"]}, {1, 4}),
        ({"include.programs": ["sol*r"]}, {4}),
        ({"include.users": ["root"], "exclude.programs": ["solver", "other"]}, {1, 3}),
    ],
    ids=["user", "not user or cgroup", "program", "user but not program"],
)
def test_filters(group, children, tmp_path, settings, expected):
    if "exclude.cgroups" in settings:
        settings = {**settings, "exclude.cgroups": [f"/{group.name}/sub"]}
    solver = shutil.copy(puppet_program(), tmp_path / "solver")
    prefixes = [
        inside(group),
        (*inside(group), *AS_NOBODY),
        inside(group / "sub/below"),
        (*inside(group), "sh", "-c", f"exec {solver}"),
    ]
    puppets = [Puppet(children, *prefix) for prefix in prefixes]
    agent = Agent(children, group, settings)
    puppets += [Puppet(children, *prefix) for prefix in prefixes]
    for place, puppet in enumerate(puppets):
        puppet.do(f"gemm {place % 4 + 1} 1")
        assert is_touched(puppet.pid) == (place % 4 + 1 in expected)
    agent.stop()
    assert rows().counts("m") == dict.fromkeys(expected, 2)


def test_a_process_under_a_debugger_is_left_alone(group, children):
    agent = Agent(children, group)
    debugger = f"""
import ctypes, os
ptrace = ctypes.CDLL(None).ptrace
if (child := os.fork()) == 0:
    assert ptrace(0, 0, 0, 0) == 0
    os.execv("{linked_program()}", ["linked", "100000", "3"])
while os.WIFSTOPPED(status := os.waitpid(child, 0)[1]):
    ptrace(7, child, 0, 0)
assert status == 0
"""
    assert run(*inside(group), sys.executable, "-c", debugger).stdout == "done\n"
    run(*inside(group), linked_program(), 1, 1)
    agent.stop()
    assert rows().counts("m") == {1: 1}
