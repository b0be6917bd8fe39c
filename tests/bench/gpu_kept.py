"""What keeping a matrix on the GPU gains, and what it costs a program that cannot use it.

Matrices are synthetic, and of 1 GB. Times are medians, in milliseconds.

    gpu_kept.py [--rounds 3]
"""

import argparse
import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import binary, run
from support.timing import fresh_state, use_the_whole_cpu

ORDER = 11180


def median_ms(work: Callable[[], object], times: int) -> float:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return 1e3 * statistics.median(seconds)


def measure(case: str) -> float:
    a, x, thin = np.full((ORDER, ORDER), 0.5), np.ones(ORDER), np.ones((ORDER, 32))
    if case == "gemv":
        return median_ms(lambda: a @ x, 100)
    if case == "thin":
        return median_ms(lambda: a @ thin, 20)
    if case == "cupy":
        import cupy

        resident = cupy.asarray(a)
        return median_ms(lambda: (resident @ cupy.asarray(x)).get(), 100)
    if case == "compare":
        memcmp, cores = ctypes.CDLL(None).memcmp, len(os.sched_getaffinity(0))
        memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
        parts = [np.array_split(it, cores) for it in (a, a.copy())]

        def differs(one: np.ndarray, other: np.ndarray) -> int:
            return int(memcmp(one.ctypes.data, other.ctypes.data, one.nbytes))

        with ThreadPoolExecutor(cores) as pool:
            return median_ms(lambda: any(pool.map(differs, *parts)), 20)
    other = x if case == "rewritten gemv" else thin
    return median_ms(lambda: np.add(a, 1, out=a) @ other, 11)


def timed(case: str, *options: str) -> float:
    launcher = [str(binary("gpu-offload-inject")), "run", "-q", *options] if options else []
    with fresh_state() as env:
        return float(run(*launcher, sys.executable, __file__, "--case", case, env=env).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        return print(measure(args.case))
    print(use_the_whole_cpu(), end="\n\n")
    rows = {
        "`dgemv` on the CPU": ["gemv"],
        "`dgemv`, kept": ["gemv", "--force"],
        "`dgemv` in CuPy, resident, with the vectors' copies": ["cupy"],
        "Product with 32 columns, sent each time": ["thin", "--force", "--no-keep"],
        "The same, kept": ["thin", "--force"],
        "Comparing the matrix with a copy, on all cores": ["compare"],
        "Rewriting and `dgemv`, under `--no-keep`": ["rewritten gemv", "--no-keep"],
        "The same by default": ["rewritten gemv", "--level=5"],
        "Rewriting and that product, under `--no-keep`": ["rewritten thin", "--force", "--no-keep"],
        "The same, with keeping": ["rewritten thin", "--force"],
    }
    rounds = [[timed(*words) for words in rows.values()] for _ in range(args.rounds)]
    print("| Case | Median, ms | Least to most |\n|---|---|---|")
    for name, times in zip(rows, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.3f} | {min(times):.3f} to {max(times):.3f} |")


if __name__ == "__main__":
    main()
