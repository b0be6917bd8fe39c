"""Under a limit, as by default, the agent finds processes by CPU samples and pauses none."""

import sys
from pathlib import Path

import pytest

from agent.helpers import Agent, rows
from support import eventually, read_until, run
from tracer.helpers import Puppet, has_breakpoints, inside, toy_blas

pytestmark = pytest.mark.root
LIMITED = {"max_overhead": "2%"}

POOL = """
import multiprocessing, sys, time, numpy
def work(_):
    a, end = numpy.ones((400, 400)), time.monotonic() + 1
    while time.monotonic() < end:
        a @ a
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        pool.map(work, [0])
    import joblib
    joblib.Parallel(2)(joblib.delayed(work)(0) for _ in range(2 * (sys.argv[1] == "spawn")))
"""


def has_probed_loader(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return has_breakpoints(pid, next(Path(it.split()[-1]) for it in lines if "ld-linux" in it))


def test_only_a_process_with_blas_is_probed_and_none_is_paused(group, children):
    agent = Agent(children, group, LIMITED)
    script = "sum(range(20_000_000)); print('done', flush=True); input()"
    plain = children.start(*inside(group), sys.executable, "-c", script)
    read_until(plain.stdout, "done")
    puppet = Puppet(children, *inside(group))
    eventually(lambda: puppet.do("scal 50000") or has_breakpoints(puppet.pid, toy_blas()))
    puppet.do("gemm 20000 3")
    agent.await_metric('calls_total{routine="dgemm"}', 3)
    assert not has_probed_loader(plain.pid)
    assert not has_probed_loader(puppet.pid)
    assert (agent.metrics()["pause_seconds_total"], agent.metrics()["processes"]) == (0, 1)
    agent.stop()
    assert rows().counts("m") == {20000: 3}


def test_a_library_that_is_loaded_later_is_found(group, children):
    agent = Agent(children, group, LIMITED)
    script = """if True:
        import numpy as np, os
        a = np.eye(300)
        while not os.path.exists("numpy seen"):
            a @ a
        import scipy.linalg
        while not os.path.exists("scipy seen"):
            scipy.linalg.lu_factor(a)
    """
    job = children.start(*inside(group), sys.executable, "-c", script)
    for name, routine in [("numpy", "dgemm"), ("scipy", "dgetrf")]:
        agent.await_metric(f'calls_total{{routine="{routine}"}}')
        Path(f"{name} seen").touch()
    assert job.wait(60) == 0


@pytest.mark.parametrize(("rule", "method"), [("include", "spawn"), ("exclude", "forkserver")])
def test_a_scripts_workers_are_that_scripts(group, children, rule, method):
    Path("fit.py").write_text(POOL)
    agent = Agent(children, group, {**LIMITED, f"{rule}.programs": ["fit.py"]})
    run(*inside(group), sys.executable, "fit.py", method, env={"OPENBLAS_NUM_THREADS": 1})
    agent.stop()
    workers = rows().counts("pid", "main_script", "process_group", n=400)
    assert len(workers) in ({2, 3} if rule == "include" else {0})
    assert len({key[1:] for key in workers}) <= 1
    assert all(key[1] == "fit.py" for key in workers)


def test_a_job_of_slurm_26_05_is_known_by_its_cgroup(group, children):
    scope = group / "slurmstepd.scope"
    title = "exec -a 'slurmstepd: [4711.0]' cat"
    daemon = children.start(*inside(scope / "sEKNKTV3WPV500/step_0/slurm"), "bash", "-c", title)
    eventually(lambda: Path(f"/proc/{daemon.pid}/cmdline").read_text().startswith("slurmstepd"))
    agent = Agent(children, group)
    for size, sluid in enumerate(["sEKNKTV3WPV500", "s5K1KKYAYG5D00"], 1):
        task = inside(scope / sluid / "step_0/user/task_0")
        Puppet(children, "env", "SLURM_JOB_ID=666", *task).do(f"gemm {size} 1")
    agent.stop()
    assert rows().counts("m", "job") == {(1, "4711"): 1, (2, "s5K1KKYAYG5D00"): 1}
