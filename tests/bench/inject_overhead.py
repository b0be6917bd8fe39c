"""What the launcher adds to a launch, and the shim to a small call that stays on the CPU.

Usage: inject_overhead.py [ROUNDS]. Plain and injected runs alternate, and each figure is the
median over the rounds, with the quartiles of the paired differences. Without a GPU the fake CUDA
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

from inject.helpers import OPENBLAS, stand_in
from support import binary, compile_program, has_gpu
from support.fake_cuda import install_fake_cuda

Command = list[str | Path]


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
    """Print a row of the table. With `observe`, each run begins with no stored verdict."""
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
    program = Path(__file__).with_suffix(".c")
    print("| Case | Plain | Under `run` | Added (quartiles) | Share |\n|---|---|---|---|---|")
    real = compile_program(program, "-O2", "-pthread", OPENBLAS)
    calls = [("dgemm", "4 4 4"), ("dgemm", "2 64 2"), ("dtrsm", "2 64 0"), ("dgemv", "8 8 1")]
    for routine, shape in calls:
        sizes = "x".join(size for size in shape.split() if size != "0")
        command: Command = [real, routine, *shape.split(), "1", "2000"]
        compare(f"`{routine}` {sizes}, OpenBLAS", printed, command, rounds, unit="ns")
    # Only the copies that a module of this name makes are looked at.
    as_numpy = compile_program(
        program, "-O2", "-shared", "-fPIC", OPENBLAS, name="_umath_linalg.so"
    )
    with tempfile.NamedTemporaryFile(suffix=".c") as nothing:
        command = [
            compile_program(Path(nothing.name), str(as_numpy)),
            "dcopy",
            "8",
            "8",
            "1",
            "1",
            "20000",
        ]
    compare("`dcopy` of 8 entries, as from NumPy", printed, command, rounds, unit="ns")
    # Threads queue for a lock in OpenBLAS, for times that vary by far more than the shim takes.
    empty = compile_program(program, "-O2", "-pthread", str(stand_in()))
    for threads in sorted({1, len(os.sched_getaffinity(0)), 16}):
        name = f"`dgemm` 4x4x4, a library that does nothing, {threads} thread{'s' * (threads > 1)}"
        command = [empty, "dgemm", "4", "4", "4", str(threads), "50000"]
        compare(name, printed, command, rounds, unit="ns")
    timed = (
        "import time; t = time.perf_counter(); import scipy.linalg; print(time.perf_counter() - t)"
    )
    compare(
        "`import scipy.linalg`",
        printed,
        [sys.executable, "-c", timed],
        2 * rounds,
        unit="ms",
        scale=1e3,
    )
    compare(
        "Launching `true` for the first time", wall_s, ["true"], 20 * rounds, unit="ms", scale=1e3
    )
    compare(
        "Launching it again",
        wall_s,
        ["true"],
        20 * rounds,
        unit="ms",
        scale=1e3,
        observe=False,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPU_OFFLOAD_HOME"] = home
        if not has_gpu():
            os.environ.update(install_fake_cuda(Path(home, "fake_cuda")))
        main()
