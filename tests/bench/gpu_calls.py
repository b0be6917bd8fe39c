"""Times single calls from ordinary memory, side by side on the same synthetic inputs.

The contenders are the CPU library on all cores, NVBLAS at its best setting, CuPy with its copies,
the shim, and the floor: the same CUDA routine on resident data, plus the bytes that must move at
the measured pinned bandwidth. Each runs in a process of its own, and results are compared.

    gpu_calls.py [--only dgemm:4096 ...] [--against cpu nvblas cupy] [--json FILE]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import LIB_DIR, binary, run

WORKER = Path(__file__).with_name("gpu_contenders.py")
LEVEL3 = ("dgemm", "dsymm", "dsyrk", "dsyr2k", "dtrmm", "dtrsm")
SOLVERS = ("dgesv", "dgetrf", "dpotrf", "dgeqrf", "dsyevd")
CASES = [
    *(f"{name}:{n}" for n in (1024, 4096, 8192) for name in LEVEL3),
    *("dgemm:3001", "dgemm:6000", "dgemm-fresh:4096", "dgemm-fresh:8192"),
    *("sgemm:4096", "sgemm:8192", "zgemm:4096"),
    *(f"{name}:{n}" for n in (4096, 8192) for name in SOLVERS),
    *("dgesdd:4096", "dgesdd-deficient:4096", "dgeev:4096"),
]
# These take the CPU half a minute.
TOO_SLOW_FOR_THE_CPU = {"dsyevd:8192", "dgesdd-deficient:4096"}

Results = dict[str, dict[str, Any]]


def work(contender: str, cases: list[str], *prefix: str | Path, **env: str) -> Results:
    output = run(*prefix, sys.executable, WORKER, contender, *cases, env=env, timeout=1200).stdout
    return {line["case"]: line for line in map(json.loads, output.splitlines())}


def nvblas_settings(cases: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Without pinning it is far slower on large matrices, so that is tried on small ones."""
    sized = {case: int(case.split(":")[1]) for case in cases if is_level3(case)}
    yield "NVBLAS_TILE_DIM 2048\nNVBLAS_AUTOPIN_MEM_ENABLED", list(sized)
    yield (
        "NVBLAS_TILE_DIM 4096\nNVBLAS_AUTOPIN_MEM_ENABLED",
        [c for c, n in sized.items() if n > 2048],
    )
    yield "NVBLAS_TILE_DIM 2048", [case for case, n in sized.items() if n <= 2048]


def is_level3(case: str) -> bool:
    return any(case[1:].startswith(name[1:]) for name in LEVEL3)


def nvblas(cases: list[str], folder: Path) -> Results:
    best: Results = {}
    for setting, chosen in nvblas_settings(cases):
        config = folder / "nvblas.conf"
        common = f"NVBLAS_LOGFILE {folder}/log\nNVBLAS_GPU_LIST ALL0\n"
        config.write_text(f"{common}NVBLAS_CPU_BLAS_LIB {LIB_DIR}/libopenblas.so.0\n{setting}\n")
        for case, line in work("nvblas", chosen, NVBLAS_CONFIG_FILE=str(config)).items():
            best[case] = min(best.get(case, line), line, key=median)
    return best


def shim(cases: list[str], folder: Path, flags: list[str]) -> Results:
    report = folder / "report.json"
    results = work(
        "cpu", cases, binary("gpu-offload-inject"), "run", "--force", "--report", report, *flags
    )
    routines = json.loads(report.read_text())["routines"]
    declined = {name: line["reasons"] for name, line in routines.items() if line["calls_cpu"]}
    if declined:
        sys.exit(f"the shim left calls on the CPU: {declined}")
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
    others = [np.array(lines[case]["check"]) for lines in results.values() if case in lines]
    return float(max(np.abs(other - ours).max() for other in others) / np.abs(ours).max())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=CASES, metavar="ROUTINE:N")
    parser.add_argument("--against", nargs="*", default=["cpu", "nvblas", "cupy"])
    parser.add_argument("--flags", default="", help="more flags for gpu-offload-inject run")
    parser.add_argument("--json", type=Path, help="also write every timing here")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPU_OFFLOAD_HOME"] = folder
        results = {"shim": shim(args.only, Path(folder), args.flags.split())}
        if "cpu" in args.against:
            results["cpu"] = work("cpu", [c for c in args.only if c not in TOO_SLOW_FOR_THE_CPU])
        if "nvblas" in args.against:
            results["nvblas"] = nvblas(args.only, Path(folder))
        if "cupy" in args.against:
            results["cupy"] = work("cupy", args.only)
            results["floor"] = {
                case: line | {"seconds": [line["floor"]]} for case, line in results["cupy"].items()
            }
    if args.json:
        args.json.write_text(json.dumps(results))

    columns = [name for name in ("cpu", "nvblas", "cupy", "shim", "floor") if name in results]
    print(f"| call | {' | '.join(columns)} | difference |\n|{'---|' * (len(columns) + 2)}")
    for case in args.only:
        cells = " | ".join(cell(results[name].get(case)) for name in columns)
        print(f"| {case.replace(':', ', n = ')} | {cells} | {difference(case, results):.0e} |")
    print("\nMilliseconds: the median, and half the range as a share of it.")


if __name__ == "__main__":
    main()
