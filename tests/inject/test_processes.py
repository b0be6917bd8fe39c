"""Threads, fork, exec and exit. The program prints a line for each wrong product."""

import signal
import sys

import pytest

from inject.helpers import OPENBLAS, inject, products
from support import run


@pytest.mark.parametrize(
    ("steps", "on_gpu", "reasons"),
    [
        ("threads 100x20", 160, {}),
        ("fork 100", 2, {}),
        ("100 fork 100", 3, {}),
        ("100 fork exec 100", 3, {}),
        ("100 _exit", 1, {}),
        ("100 close 100", 2, {}),
        ("trap 100", 1, {}),
    ],
)
def test_every_call_is_right_and_counted(gpu, steps, on_gpu, reasons):
    outcome = inject("--force", products(), *steps.split(), env=gpu)
    assert outcome.stdout == ""
    assert (outcome.on_gpu("dgemm"), outcome.reasons("dgemm")) == (on_gpu, reasons)


def test_a_program_ends_whose_main_thread_has_ended_alone(gpu):
    # OpenBLAS's own threads would keep it alive.
    env = gpu | {"OPENBLAS_NUM_THREADS": 1}
    assert inject("--force", products(), 1000, "pthread_exit", env=env).on_gpu("dgemm") == 1


def test_the_report_survives_kill_9(gpu):
    outcome = inject("--force", products(), "100x3", "kill", env=gpu, check=False)
    assert (outcome.status, outcome.report["calls_gpu"]) == (-signal.SIGKILL, 3)


@pytest.mark.parametrize("steps", ["background", "background fork 100", "background exec 100"])
def test_exit_fork_and_exec_during_another_threads_call(gpu, steps):
    # A threaded OpenBLAS does not survive these itself.
    env = gpu | {"OPENBLAS_NUM_THREADS": 1}
    for _ in range(3):
        outcome = inject("--force", products(), *steps.split(), env=env, timeout=25)
        assert outcome.stdout == ""
        assert outcome.on_gpu("dgemm") >= 1


def test_python_workers_are_covered(gpu):
    script = """if True:
        import multiprocessing, numpy as np
        for method in "fork", "spawn":
            with multiprocessing.get_context(method).Pool(2) as pool:
                print(pool.map(np.linalg.det, [2 * np.eye(3)] * 4)[0].round())
    """
    outcome = inject("--force", sys.executable, "-c", script, env=gpu)
    assert (outcome.stdout, outcome.on_gpu("dgetrf")) == ("8.0\n8.0\n", 8)


def test_without_a_gpu_results_are_bit_identical():
    script = """if True:
        import hashlib, numpy as np, scipy.linalg
        a = np.random.default_rng(0).random((300, 300))
        for result in a @ a, np.linalg.eigh(a @ a.T)[1], scipy.linalg.svd(a)[0]:
            print(hashlib.sha256(result.tobytes()).hexdigest())
    """
    command = [sys.executable, "-c", script]
    outcome = inject("--force", *command, env={"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.stdout == run(*command).stdout
    assert outcome.reasons("dsyevd") == {"no_gpu": 1}
    assert "the GPU could not be used" in outcome.stderr


def test_the_shim_works_alone_and_prints_nothing():
    shim = inject("--force", "printenv", "LD_PRELOAD").stdout.strip()
    done = run(products(), "20", "300", "cuda", env={"LD_PRELOAD": shim})
    assert (done.stdout, done.stderr) == ("no CUDA\n", "")
    assert "libgcc_s" not in run("cat", "/proc/self/maps", env={"LD_PRELOAD": shim}).stdout


def test_a_program_built_with_address_sanitizer_still_starts():
    sanitized = products("-fsanitize=address", OPENBLAS)
    env = {"CUDA_VISIBLE_DEVICES": "", "ASAN_OPTIONS": "detect_leaks=0"}
    assert inject("--force", sanitized, "20", env=env).report["calls_cpu"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("module", "upload", "back"),
    [
        ("cupy", "cupy.asarray(a)", "get()"),
        ("torch", "torch.from_numpy(a).cuda()", "cpu().numpy()"),
    ],
)
@pytest.mark.parametrize("host_first", [True, False])
def test_a_host_that_uses_cuda_itself(module, upload, back, host_first):
    pytest.importorskip(module)
    script = f"""if True:
        import numpy as np
        a = np.random.default_rng(0).random((500, 500))
        def own():
            import {module}
            return ({upload} @ {upload}).{back}
        results = [own(), a @ a, own()] if {host_first} else [a @ a, own(), a @ a]
        print(all(np.allclose(result, np.einsum("ij,jk", a, a)) for result in results))
    """
    outcome = inject("--force", sys.executable, "-c", script)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("True\n", 1 if host_first else 2)
