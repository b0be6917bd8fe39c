"""Times the routines that CuPy and NVBLAS lack, and NumPy's solvers as Python sees them.

Each case runs plainly and with every call forced, on the same synthetic input. Times include all
copies, and are warm medians. The CPU has all cores, but R's routines have one BLAS thread, as R
usually does. `dtrsyl` and `dqrls` take minutes on the CPU.

    gpu_solvers.py [CASE ...] [--order 4096] [--side cpu|gpu]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from backend.cases import Cases
from bench.gpu_cases import timings
from support import binary, run
from support.fortran import Array, Call
from support.timing import use_the_whole_cpu


def near_identity(cases: Cases) -> Array:
    a = cases.random(cases.n, cases.n) / (8 * cases.n**0.5)
    return np.ascontiguousarray(a + a.T + np.eye(cases.n))


def schur_form(cases: Cases) -> Array:
    """With pairs of complex eigenvalues, as nearly all of a random matrix's are."""
    t, first = np.triu(near_identity(cases)), np.arange(0, cases.n - 1, 2)
    t[first, first] = t[first + 1, first + 1]
    t[first, first + 1], t[first + 1, first] = 0.5, -0.5
    return np.asfortranarray(t)


def orghr(cases: Cases) -> Call:
    n, a = cases.n, cases.general(cases.n, cases.n)
    tau = 2 / (1 + (np.tril(a, -2) ** 2).sum(0)[:-1])
    return cases.lapack("orghr", n=n, ilo=1, ihi=n, a=a, tau=tau, **cases.work())


def sytrs(cases: Cases) -> Call:
    n, ipiv = cases.n, np.arange(1, cases.n + 1, dtype=np.int32)
    return cases.lapack(
        "sytrs", uplo="L", n=n, nrhs=n, a=cases.triangle("L", n), ipiv=ipiv, b=cases.general(n, n)
    )


def geqrt(cases: Cases) -> Call:
    n, nb = cases.n, 36
    return cases.lapack(
        "geqrt", m=n, n=n, nb=nb, a=cases.general(n, n), t=cases.blank(nb, n), work=np.zeros(nb * n)
    )


CALLS: dict[str, Callable[[Cases], Call]] = {
    "dsytrf": lambda it: it.sytrf(it.random(it.n, it.n), "U"),
    "zhetrf": lambda it: it.sytrf(it.random(it.n, it.n), "L", "hetrf"),
    "dsytrs": sytrs,
    "dpstrf": lambda it: it.pstrf(near_identity(it), "L", -1),
    "dgeqrt": geqrt,
    "dgeqp3": lambda it: it.geqp3(it.random(it.n, it.n)),
    "dgelsy": lambda it: it.gelsy(it.random(it.n, it.n), 1e-9),
    "dgehrd": lambda it: it.gehrd(1, it.n),
    "dorghr": orghr,
    "dgees": lambda it: it.gees(it.random(it.n, it.n), "V"),
    "dtrsyl": lambda it: it.trsyl(schur_form(it), schur_form(it), "NT"),
    "dqrls": lambda it: it.qr_of_r(it.rng.random((1000, 200_000)).T, sides=1),
}
NUMPY = ("cholesky", "inv", "eigh")


def seconds(name: str, order: int) -> float:
    if name in NUMPY:
        a = near_identity(Cases("d", order))
        return statistics.median(timings(lambda: getattr(np.linalg, name)(a), lambda: None))
    if name != "dqrls":
        # A long call is made only once, and must not be the one that starts the GPU.
        CALLS[name](Cases(name[0], 500)).make()
    call = CALLS[name](Cases(name[0], order))
    names = {"a", "b", "c", "jpvt"} & call.args.keys()
    inputs = {key: call[key].copy("F") for key in names}

    def reset() -> None:
        for key in names:
            np.copyto(call[key], inputs[key])

    return statistics.median(timings(call.make, reset))


def measure(name: str, order: int, side: str, report: Path) -> float:
    forced = (binary("gpu-offload-inject"), "run", "--force", "--report", report)
    env = {"OPENBLAS_NUM_THREADS": 1} if name == "dqrls" else {}
    worker = (sys.executable, __file__, name, "--order", str(order), "--here")
    done = run(*(forced if side == "gpu" else ()), *worker, env=env, timeout=1200)
    if side == "gpu":
        routines = json.loads(report.read_text())["routines"]
        if left := {key: it["reasons"] for key, it in routines.items() if it["calls_cpu"]}:
            sys.exit(f"the shim left calls on the CPU: {left}")
    return float(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join([*CALLS, *NUMPY]))
    parser.add_argument("--order", type=int, default=4096)
    parser.add_argument("--side", choices=["cpu", "gpu"], help="time only this one")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - {*CALLS, *NUMPY}:
        parser.error(f"no case is named {min(unknown)}; choose from {' '.join([*CALLS, *NUMPY])}")
    if args.here:
        return print(seconds(args.cases[0], args.order))
    sides = [args.side] if args.side else ["cpu", "gpu"]
    print(use_the_whole_cpu())
    print("| Case |", " | ".join(f"{side.upper()}, s" for side in sides), "|")
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPU_OFFLOAD_HOME"] = home
        for name in args.cases or [*CALLS, *NUMPY]:
            times = [measure(name, args.order, side, Path(home, "report.json")) for side in sides]
            print(f"| `{name}` |", " | ".join(f"{it:.3g}" for it in times), "|", flush=True)


if __name__ == "__main__":
    main()
