"""Many rounds of attach and detach on a busy process, and how long each holds a process up.

Usage: attach.py [ROUNDS]. It needs root. Without a GPU the fake CUDA stands in.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from inject.helpers import OPENBLAS, PROGRAMS, launcher, stand_in
from support import LIB_DIR, Children, compile_program, has_gpu, read_until
from support.fake_cuda import install_fake_cuda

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
        if not has_gpu():
            os.environ.update(install_fake_cuda(Path(home, "fake_cuda")), CUDA_VISIBLE_DEVICES="0")
        gaps = [held_up_ms(started) for _ in range(5)]
        print(f"Python with SciPy is held up for {statistics.median(gaps):.0f} ms ({max(gaps):.0f} at most)")
        stress(started, int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
