"""What the launcher and the shim cost a program that has nothing to gain.

Usage: inject_overhead.py [ROUNDS]. Plain and injected runs alternate, and each figure is the
median over the rounds, with the quartiles of the paired differences. Without a GPU the test double
stands in for the driver's presence; nothing here loads CUDA.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from inject.helpers import OPENBLAS
from support import binary, compile_program, has_gpu
from support.double import install_double

Command = list[str | Path]

IDLE_PROGRAMS = {
    "k-means": "import numpy as np; from sklearn.cluster import KMeans; "
    "KMeans(8, n_init=12, random_state=0).fit(np.random.default_rng(0).random((20000, 50)))",
    "pandas": "import numpy as np, pandas as pd; r = np.random.default_rng(0); "
    "f = pd.DataFrame({'k': r.integers(0, 10**5, 3 * 10**6), 'v': r.random(3 * 10**6)}); "
    "[f.sort_values('v').groupby('k').v.median() for _ in range(3)]",
    "FFT": "import numpy as np; a = np.random.default_rng(0).random((2048, 2048)); "
    "[np.fft.ifft2(np.fft.fft2(a)).sum() for _ in range(8)]",
}


def wall_s(command: Command) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def printed(command: Command) -> float:
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(
    name: str,
    measure: Callable[[Command], float],
    command: Command,
    rounds: int,
    *,
    unit: str,
    scale: float = 1,
    observe: bool = True,
) -> None:
    """Print a row of the table. With `observe`, no stored verdict keeps the shim out."""
    injected = [binary("gpu-offload-inject"), "run", "--quiet", *command]
    pairs = []
    for turn in range(rounds + 1):
        if observe:
            shutil.rmtree(Path(os.environ["GPU_OFFLOAD_HOME"], "verdicts"), ignore_errors=True)
        order = 1 if turn % 2 else -1
        pairs.append([scale * measure(it) for it in (command, injected)[::order]][::order])
    plain, under = (statistics.median(side) for side in zip(*pairs[1:], strict=True))
    low, added, high = statistics.quantiles(after - before for before, after in pairs[1:])
    print(
        f"| {name} | {plain:.1f} {unit} | {under:.1f} {unit} "
        f"| {added:+.1f} {unit} ({low:+.1f} to {high:+.1f}) | {added / plain:+.1%} |",
        flush=True,
    )


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 9
    calls = compile_program(Path(__file__).with_suffix(".c"), "-O2", "-pthread", OPENBLAS)
    cores = len(os.sched_getaffinity(0))
    print("| Case | Plain | Under `run` | Added (quartiles) | Share |\n|---|---|---|---|---|")
    for routine, shape in [("dgemm", "4 4 4"), ("dgemm", "2 64 2"), ("dtrsm", "2 64 0")]:
        for threads in sorted({1, cores} if shape == "4 4 4" else {1}):
            sizes = "x".join(size for size in shape.split() if size != "0")
            name = f"`{routine}` {sizes}, {threads} thread{'s' * (threads > 1)}, per call"
            compare(
                name, printed, [calls, routine, *shape.split(), str(threads)], rounds, unit="ns"
            )
    compare("Launch, with the shim", wall_s, ["true"], 20 * rounds, unit="ms", scale=1e3)
    compare(
        "Launch, mostly after a stored no",
        wall_s,
        ["true"],
        20 * rounds,
        unit="ms",
        scale=1e3,
        observe=False,
    )
    for name, script in IDLE_PROGRAMS.items():
        compare(name, wall_s, [sys.executable, "-c", script], rounds, unit="ms", scale=1e3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPU_OFFLOAD_HOME"] = home
        if not has_gpu():
            os.environ.update(install_double(Path(home, "double")))
        main()
