"""What OpenBLAS's spinning threads cost a call on the GPU, and what waking them costs a small one.

Each call follows a threaded matrix-vector product on the CPU, at once or after 3 ms of other work.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import binary, run
from support.timing import use_the_whole_cpu

# OpenBLAS's default, and the launcher's choice.
TIMEOUTS = (28, 22)


def measure() -> None:
    rng = np.random.default_rng(0)
    small, (a, b) = rng.random((1000, 1000)), rng.random((2, 2500, 2500))

    def report(name: str, call: Callable[[], object], pause_s: float, runs: int) -> None:
        times = []
        for _ in range(runs + 1):
            small @ small[0]
            resume = time.perf_counter() + pause_s
            while (start := time.perf_counter()) < resume:
                pass
            call()
            times.append(time.perf_counter() - start)
        print(f"{name} after {1e3 * pause_s:.0f} ms | {1e3 * statistics.mean(times[1:]):.3f}")

    for pause_s in (0, 0.003):
        report("dgemm 2500", lambda: np.matmul(a, a, out=b), pause_s, 40)
        report("dgemv 1000", lambda: small @ small[0], pause_s, 300)


def main() -> None:
    command = (binary("gpu-offload-inject"), "run", "--frozen", sys.executable, __file__, "child")
    print(use_the_whole_cpu(), end="\n\n")
    print("| timeout | call | mean, ms |\n|---|---|---|")
    for timeout in TIMEOUTS:
        for line in run(*command, env={"OPENBLAS_THREAD_TIMEOUT": timeout}).stdout.splitlines():
            print(f"| {timeout} | {line} |")


if __name__ == "__main__":
    (measure if sys.argv[1:] else main)()
