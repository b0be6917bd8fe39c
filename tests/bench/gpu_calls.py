"""Times single calls from ordinary memory, side by side on the same synthetic inputs.

The contenders are the CPU library on all cores, NVBLAS at its best setting, CuPy with its copies,
the shim, and the floor: the same CUDA routine on resident data, plus the bytes that must move at
the measured pinned bandwidth. Each runs in a process of its own, and results are compared.
The shim keeps no matrix between calls, so every contender moves the same bytes.

    gpu_calls.py [--only dgemm:4096 ...] [--against cpu nvblas cupy] [--json FILE]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.gpu_cases import is_level3, parse
from support import LIB_DIR, ROOT, binary, run
from support.timing import use_the_whole_cpu

WORKER = Path(__file__).with_name("gpu_contenders.py")
LEVEL3 = ("dgemm", "dsymm", "dsyrk", "dsyr2k", "dtrmm", "dtrsm")
SOLVERS = ("dgesv", "dgetrf", "dpotrf", "dgeqrf", "dsyevd")
OTHER_SOLVERS = (
    *("dgetrs", "dgetri", "dposv", "dpotrs", "dpotri", "dtrtrs", "dtrtri"),
    *("dorgqr", "dormqr", "dgels", "dsyevr", "dsygvd"),
)
CASES = [
    *(f"{name}:1024" for name in (*LEVEL3, "zhemm", "zherk", "zher2k")),
    *("dgemm:3001", "dgemm:6000", "sgemm:4096", "zgemm:4096", "zhemm:4096", "zherk:4096"),
    *("zher2k:4096", "dgemm-fresh:4096"),
    *(f"{name}:4096" for name in (*LEVEL3, *SOLVERS, *OTHER_SOLVERS)),
    *("dgelsd:4096", "dgesdd:4096", "dgesdd-deficient:4096", "dgeev:4096"),
    *(f"{name}:8192" for name in (*LEVEL3, *SOLVERS, *OTHER_SOLVERS)),
    *("dgemm-fresh:8192", "dgemm-tiled:8192", "dgemm-emulated:8192"),
    *("sgemm:8192", "sgemm-tf32:8192"),
]
# Variants that only the shim has. Their results are compared with those of the plain case.
FLAGS = {
    "tiled": ("--max-gpu-memory", "512M"),
    "tf32": ("--tf32",),
    "emulated": ("--emulate-fp64",),
}

Results = dict[str, dict[str, Any]]


def work(contender: str, cases: list[str], *prefix: str | Path, **env: str) -> Results:
    if not cases:
        return {}
    started = time.monotonic()
    env |= {"PYTHONPATH": f"{ROOT / 'tests'}:{os.environ.get('PYTHONPATH', '')}"}
    done = run(*prefix, sys.executable, WORKER, contender, *cases, env=env, timeout=1200)
    took = f"{'shim' if prefix else contender}: {time.monotonic() - started:.0f} s"
    print(done.stderr + took, file=sys.stderr, flush=True)
    return {line["case"]: line for line in map(json.loads, done.stdout.splitlines())}


def is_slow_on_the_cpu(case: str) -> bool:
    """Together, these would take several minutes."""
    routine, variant, n = parse(case)
    large = n > 6000 and routine[1:] != "gemm"
    return large or variant == "deficient" or routine in ("dgelsd", *OTHER_SOLVERS)


def nvblas_settings(cases: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Without pinning it is far slower on large matrices, so that is tried on small ones."""
    sized = {case: parse(case)[2] for case in cases if is_level3(case)}
    yield "NVBLAS_TILE_DIM 2048\nNVBLAS_AUTOPIN_MEM_ENABLED", list(sized)
    yield (
        "NVBLAS_TILE_DIM 4096\nNVBLAS_AUTOPIN_MEM_ENABLED",
        [c for c, n in sized.items() if n > 2048],
    )
    yield "NVBLAS_TILE_DIM 2048", [case for case, n in sized.items() if n <= 2048]


def nvblas(cases: list[str], folder: Path) -> Results:
    best: Results = {}
    for setting, chosen in nvblas_settings(cases):
        config = folder / "nvblas.conf"
        common = f"NVBLAS_LOGFILE {folder}/log\nNVBLAS_GPU_LIST ALL0\n"
        config.write_text(f"{common}NVBLAS_CPU_BLAS_LIB {LIB_DIR}/libopenblas.so.0\n{setting}\n")
        for case, line in work("nvblas", chosen, NVBLAS_CONFIG_FILE=str(config)).items():
            best[case] = min(best.get(case, line), line, key=median)
    return best


def shim(cases: list[str], folder: Path, more_flags: list[str]) -> Results:
    report = folder / "report.json"
    results: Results = {}
    launcher = (binary("gpu-offload-inject"), "run", "-q", "--force", "--report", report)
    for flags in ((), *FLAGS.values()):
        if chosen := [case for case in cases if FLAGS.get(parse(case)[1], ()) == flags]:
            results |= work("cpu", chosen, *launcher, *flags, *more_flags)
            routines = json.loads(report.read_text())["routines"]
            if left := {name: it["reasons"] for name, it in routines.items() if it["calls_cpu"]}:
                sys.exit(f"the shim left calls on the CPU: {left}")
    return results


def median(line: dict[str, Any]) -> float:
    return float(statistics.median(line["seconds"]))


def cell(line: dict[str, Any] | None) -> str:
    if line is None:
        return ""
    spread = (max(line["seconds"]) - min(line["seconds"])) / 2 / median(line)
    return f"{median(line) * 1e3:.{1 if median(line) < 0.1 else 0}f}" + (
        f" ±{spread:.0%}" if spread else ""
    )


def difference(case: str, results: dict[str, Results]) -> float:
    """The largest relative distance of any contender's result from the shim's."""
    ours = np.array(results["shim"][case]["check"])
    routine, variant, n = parse(case)
    plain = f"{routine}:{n}" if variant in FLAGS else case
    others = [np.array(lines[plain]["check"]) for lines in results.values() if plain in lines]
    largest = max((np.abs(other - ours).max() for other in others), default=np.nan)
    return float(largest / np.abs(ours).max())


def contenders(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Results]]:
    shared = [case for case in args.only if parse(case)[1] not in FLAGS]
    yield "shim", shim(args.only, folder, args.flags.split())
    if "cupy" in args.against:
        yield "cupy", (lines := work("cupy", shared))
        yield "floor", {case: line | {"seconds": [line["floor"]]} for case, line in lines.items()}
    if "nvblas" in args.against:
        yield "nvblas", nvblas(shared, folder)
    if "cpu" in args.against:
        chosen = [case for case in shared if args.only != CASES or not is_slow_on_the_cpu(case)]
        yield "cpu", work("cpu", chosen)


def print_table(results: dict[str, Results]) -> None:
    columns = [name for name in ("cpu", "nvblas", "cupy", "shim", "floor") if name in results]
    print(f"| call | n | {' | '.join(columns)} | shim / floor | difference |")
    print("|---" * (len(columns) + 4) + "|")
    for case, ours in results["shim"].items():
        cells = [cell(results[name].get(case)) for name in columns]
        floor = results.get("floor", {}).get(case)
        cells += [f"{median(ours) / median(floor):.2f}" if floor else ""]
        cells += [f"{difference(case, results):.0e}"]
        print("| " + " | ".join([*case.split(":"), *cells]) + " |")
    print("\nMilliseconds: the median, and half the range as a share of it.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=CASES, metavar="ROUTINE:N")
    parser.add_argument("--against", nargs="*", default=["cpu", "nvblas", "cupy"])
    parser.add_argument(
        "--flags", default="--no-keep", help="more flags for gpu-offload-inject run"
    )
    parser.add_argument("--json", type=Path, help="also write every timing here")
    args = parser.parse_args()

    print(use_the_whole_cpu(), end="\n\n")
    results: dict[str, Results] = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPU_OFFLOAD_HOME"] = folder
        for name, lines in contenders(args, Path(folder)):
            results[name] = lines
            if args.json:
                args.json.write_text(json.dumps(results))
    print_table(results)


if __name__ == "__main__":
    main()
