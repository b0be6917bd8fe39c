"""Real NumPy, SciPy and scikit-learn under real uprobes."""

import sys

import pytest

from support import read_until
from tracer.helpers import EXACT, Tracing, trace_command

pytestmark = pytest.mark.root

JOB = """
import sys, numpy as np, scipy.linalg
a = np.random.default_rng(0).random((300, 200))
s = a.T @ a + np.eye(200)
print("ready", flush=True)
sys.stdin.readline()
for _ in range(7):
    a @ s
a.astype("f") @ s.astype("f")
a.astype("D") @ s.astype("D")
a @ a.T
np.linalg.solve(s, a.T)
np.linalg.eigh(s)
np.linalg.eigvalsh(s.astype("D"))
np.linalg.svd(a, full_matrices=False)
scipy.linalg.cholesky(s)
scipy.linalg.lu_factor(s)
scipy.linalg.eigh(s, s)
scipy.linalg.blas.dtrsm(1.0, s, a.T)
"""


@pytest.mark.parametrize("options", [EXACT, ()], ids=["exact", "default"])
def test_a_running_process_gives_exact_counts_and_shapes(children, tmp_path, options):
    (tmp_path / "job.py").write_text(JOB)
    job = children.start(sys.executable, "job.py", "--password=hunter2")
    read_until(job.stdout, "ready")
    tracing = Tracing(children, "--pid", job.pid, *options)
    assert f"process {job.pid} (job.py), 2 BLAS libraries" in tracing.announcement
    job.communicate("\n")
    trace = tracing.wait()

    assert trace.counts("routine", "flags", "m", "n", "k", depth=0) == {
        ("dgemm", "NN", 300, 200, 200): 7,
        ("sgemm", "NN", 300, 200, 200): 1,
        ("zgemm", "NN", 300, 200, 200): 1,
        ("dsyrk", "UN", 0, 300, 200): 1,
        ("dgesv", "", 0, 200, 300): 1,
        ("dsyevd", "VL", 0, 200, 0): 1,
        ("zheevd", "NL", 0, 200, 0): 1,
        ("dgesdd", "S", 300, 200, 0): 1,
        ("dpotrf", "U", 0, 200, 0): 1,
        ("dgetrf", "", 200, 200, 0): 1,
        ("dsygvd", "VL", 0, 200, 0): 1,
        ("dtrsm", "LUNN", 200, 300, 0): 1,
    }
    assert set(trace.counts("reach", "cut", "weight", "pid", depth=0)) == {
        ("preload", "none", 1.0, job.pid)
    }
    assert trace.counts("depth", routine="dsyevd") == {0: 1, 1: 1}
    assert set(trace.counts("reach", depth=1)) == {"internal"}
    assert trace.lost == {}
    [process] = trace.summary["processes"]
    assert (process["script"], process["saw_start"], process["saw_exit"]) == ("job.py", False, True)
    assert 0 < trace.seconds(depth=0) < process["wall_ns"] / 1e9
    assert process["cpu_ns"] > 0
    assert "hunter2" not in str(trace.summary) + str(trace.rows)
    assert trace.stderr.splitlines()[-1] == "next: gpu-offload estimate trace.parquet"


def test_k_means_calls_from_openmp_threads_are_added_up():
    script = """
import numpy as np, sklearn.cluster
x = np.random.default_rng(0).random((2560, 20))
print(sklearn.cluster.KMeans(8, init=x[:8], max_iter=10, tol=0).fit(x).n_iter_)
"""
    threads = {"OMP_NUM_THREADS": 2, "OMP_WAIT_POLICY": "passive"}
    result, trace = trace_command(sys.executable, "-c", script, env=threads)
    # Ten blocks of 256 rows in each step, and once more for the final labels.
    calls = 10 * (int(result.stdout) + 1)
    assert trace.counts("flags", "m", "n", "k", "reach", routine="dgemm") == {
        ("TN", 8, 256, 20, "preload"): calls
    }
    assert len(trace.where(routine="dgemm")) < calls / 2
    assert trace.lost == {}


def test_workers_that_were_forked_before_the_trace_are_known_as_forks(children):
    script = """
import multiprocessing, numpy as np
def work(n):
    np.linalg.det(np.eye(n))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print("ready", flush=True)
    input()
    pool.map(work, [30])
work(40)
"""
    target = children.start(sys.executable, "-c", script)
    read_until(target.stdout, "ready")
    tracing = Tracing(children, "--pid", target.pid, *EXACT)
    target.communicate("\n", timeout=60)
    assert tracing.wait().counts("n", "forked") == {(30, True): 1, (40, False): 1}


def test_forked_workers_and_ctypes():
    script = """
import ctypes, glob, multiprocessing, numpy as np
def work(n):
    np.linalg.det(np.eye(n))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, [30, 40, 40])
[path] = glob.glob(np.__path__[0] + ".libs/libscipy_openblas*")
n, a, info = ctypes.c_int64(1), ctypes.c_double(4), ctypes.c_int64()
ctypes.CDLL(path).scipy_dpotrf_64_(b"L", *map(ctypes.byref, (n, a, n, info)))
"""
    _, trace = trace_command(sys.executable, "-c", script)
    assert trace.counts("routine", "n", "forked", "reach") == {
        ("dgetrf", 30, True, "preload"): 1,
        ("dgetrf", 40, True, "preload"): 2,
        ("dpotrf", 1, False, "preload"): 1,
    }
