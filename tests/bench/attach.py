"""Many rounds of attach and detach on a busy process, and how long each holds a process up.
With a GPU, also what a NumPy loop gains when it is traced and attached, and what under `run`.

Usage: attach.py [ROUNDS]. It needs root. Without a GPU the fake CUDA stands in.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from inject.helpers import OPENBLAS, PROGRAMS, launcher, stand_in
from support import LIB_DIR, Children, binary, compile_program, has_gpu, read_until
from support.fake_cuda import install_fake_cuda
from support.timing import use_the_whole_cpu

# Its one thread of Python is never idle, and prints the longest gap between two turns of its loop.
SPINNING = """if True:
    import select, sys, time, numpy, scipy.linalg
    print("ready", flush=True)
    longest, last = 0, time.perf_counter()
    while not select.select([sys.stdin], [], [], 0)[0]:
        sum(range(1000))
        longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    print(1000 * longest)
"""

# For each line of input it works for two seconds, and prints its steps a second.
LOOP = """if True:
    import sys, time, numpy as np
    a, b = np.random.default_rng(0).random((2, 3000, 3000))
    print("ready", flush=True)
    for _ in sys.stdin:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() < began + 2:
            b = a @ b
            b /= b[0, 0]
            steps += 1
        print("rate", steps / (time.perf_counter() - began), flush=True)
"""


def rate(process: subprocess.Popen[str]) -> float:
    print(file=process.stdin, flush=True)
    return float(read_until(process.stdout, "rate").split()[1])


def gains(children: Children) -> None:
    print(use_the_whole_cpu())
    command = [sys.executable, "-c", LOOP]
    process = children.start(*command)
    read_until(process.stdout, "ready")
    plain = rate(process)
    tracer = children.start(binary("gpu-offload-trace"), "--pid", process.pid)
    read_until(tracer.stderr, "tracing")
    rate(process)
    tracer.send_signal(signal.SIGINT)
    tracer.communicate(timeout=60)
    launcher("attach", process.pid, "--trace", "trace.parquet")
    # The first two seconds include the GPU's start.
    attached = [rate(process) for _ in range(2)][-1]
    process.communicate("", 60)
    run = [str(binary("gpu-offload-inject")), "run", "--trace", "trace.parquet"]
    process = children.start(*run, *command)
    read_until(process.stdout, "ready")
    under_run = [rate(process) for _ in range(2)][-1]
    process.communicate("", 60)
    print(
        f"A NumPy loop makes {plain:.1f} steps a second, {attached / plain:.2f} times that when "
        f"attached, and {under_run / plain:.2f} times under run"
    )


def stress(children: Children, rounds: int) -> None:
    # OpenBLAS's own threads do not survive a fork during a call.
    netlib = LIB_DIR / "blas"
    blas = [f"{netlib}/libblas.so.3", f"-Wl,-rpath,{netlib}"] if netlib.exists() else [OPENBLAS]
    program = compile_program(PROGRAMS / "busy.c", "-pthread", "-ldl", *blas)
    process = children.start(program, stand_in("-DNO_IDAMAX"), env={"OPENBLAS_NUM_THREADS": 1})
    read_until(process.stdout, "ready")
    began, on_gpu = time.monotonic(), 0
    for _ in range(rounds):
        launcher("attach", "--force", process.pid)
        launcher("detach", process.pid, "--report", "report.json")
        on_gpu += json.loads(Path("report.json").read_text())["calls_gpu"]
    memory = Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]
    output, errors = process.communicate("\n", 60)
    print(
        f"{rounds} rounds in {time.monotonic() - began:.0f} s: {on_gpu} calls on the GPU, "
        f"{output.strip()}, {int(memory) >> 10} MiB resident, status {process.returncode} {errors}"
    )


def held_up_ms(children: Children) -> float:
    process = children.start(sys.executable, "-c", SPINNING, env={"OPENBLAS_NUM_THREADS": 1})
    read_until(process.stdout, "ready")
    launcher("attach", "--force", process.pid)
    return float(process.communicate("\n", 60)[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Children() as started:
        os.chdir(home)
        os.environ["GPU_OFFLOAD_HOME"] = home
        if has_gpu():
            gains(started)
        else:
            os.environ.update(install_fake_cuda(Path(home, "fake_cuda")), CUDA_VISIBLE_DEVICES="0")
        gaps = [held_up_ms(started) for _ in range(5)]
        usual, most = statistics.median(gaps), max(gaps)
        print(f"Python with SciPy is held up for {usual:.0f} ms ({most:.0f} at most)")
        stress(started, int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
