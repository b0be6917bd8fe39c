"""One contender of gpu_calls.py: gpu_contenders.py cpu|nvblas|cupy ROUTINE:N...

Prints a line of JSON for each case, with its timings and a few numbers that stand for its result.
"""

import ctypes
import functools
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.fortran import TYPES, Array, Call

THREADS = ThreadPoolExecutor(8)


def by_columns(n: int, work: Callable[[slice], object]) -> None:
    list(THREADS.map(work, [slice(start, start + 256) for start in range(0, n, 256)]))


@functools.lru_cache(4)
def random(n: int, precision: str, seed: int, dominant: bool = False) -> Array:
    """Uniform entries; if `dominant`, small ones beside a diagonal of ones."""
    matrix = np.empty((n, n), TYPES[precision], order="F")

    def fill(cols: slice) -> None:
        parts = matrix[:, cols].T.view(matrix.real.dtype)
        np.random.default_rng([seed, cols.start]).random(out=parts, dtype=parts.dtype)
        parts -= 0.5
        parts *= 0.5 / n**0.5 if dominant else 1

    by_columns(n, fill)
    if dominant:
        np.fill_diagonal(matrix, 1)
    return matrix


def copy(source: Array, target: Array | None = None) -> Array:
    result = np.empty_like(source) if target is None else target
    by_columns(source.shape[1], lambda cols: np.copyto(result[:, cols], source[:, cols]))
    return result


class Case:
    """A call, with what is needed to repeat it and to check it."""

    def __init__(self, name: str) -> None:
        routine, size = name.split(":")
        routine, _, self.variant = routine.partition("-")
        p, self.stem, n = routine[0], routine[1:], int(size)
        one, zero = TYPES[p](1), TYPES[p](0)
        a = random(n, p, 0, self.stem in ("trmm", "trsm", "potrf"))
        if self.variant == "deficient":
            a = copy(a)
            a[:, n // 2 :] = a[:, : n // 2] * 0.5
        b, out = random(n, p, 1), np.zeros((n, n), a.dtype, order="F")
        square, product = {"m": n, "n": n}, {"beta": zero, "c": out}
        values, pivots = np.zeros(n), np.zeros(n, np.int32)
        work, ints = {"work": np.zeros(1), "lwork": -1}, np.zeros(8 * n, np.int32)
        triangular = {
            "side": "L",
            "uplo": "L",
            "transa": "N",
            "diag": "N",
            **square,
            "alpha": one,
            "a": a,
            "b": b,
        }
        args: dict[str, Any] = {
            "gemm": {
                "transa": "N",
                "transb": "N",
                **square,
                "k": n,
                "alpha": one,
                "a": a,
                "b": b,
                **product,
            },
            "symm": {"side": "L", "uplo": "L", **square, "alpha": one, "a": a, "b": b, **product},
            "syrk": {"uplo": "L", "trans": "N", "n": n, "k": n, "alpha": one, "a": a, **product},
            "syr2k": {
                "uplo": "L",
                "trans": "N",
                "n": n,
                "k": n,
                "alpha": one,
                "a": a,
                "b": b,
                **product,
            },
            "trmm": triangular,
            "trsm": triangular,
            "gesv": {"n": n, "nrhs": 1, "a": a, "ipiv": pivots, "b": b[:, :1]},
            "getrf": {**square, "a": a, "ipiv": pivots},
            "potrf": {"uplo": "L", "n": n, "a": a},
            "geqrf": {**square, "a": a, "tau": values, **work},
            "syevd": {
                "jobz": "V",
                "uplo": "L",
                "n": n,
                "a": a,
                "w": values,
                **work,
                "iwork": ints,
                "liwork": -1,
            },
            "gesdd": {
                "jobz": "S",
                **square,
                "a": a,
                "w": values,
                "u": out,
                "vt": np.zeros_like(out, order="F"),
                **work,
                "iwork": ints,
            },
            "geev": {
                "jobvl": "N",
                "jobvr": "V",
                "n": n,
                "a": a,
                "w": values,
                "wi": np.zeros(n),
                "vl": out,
                "vr": out,
                **work,
            },
        }[self.stem]
        self.level3 = "alpha" in args
        overwritten = (
            [] if "c" in args else ["b"] if self.level3 else [k for k in "ab" if k in args]
        )
        self.inputs = {key: args[key] for key in overwritten}
        args |= {key: copy(value) for key, value in self.inputs.items()}
        args |= {} if self.level3 else {"info": np.zeros(1, np.int32)}
        self.call = Call(routine, args).with_workspaces()
        self.result = next(key for key in ("c", "w", "b", "a") if key in args)

    def reset(self) -> None:
        for key, value in self.inputs.items():
            copy(value, self.call[key])
        if self.variant == "fresh":
            self.call.args["c"] = np.empty_like(self.call["c"])

    def check(self) -> list[float]:
        """Numbers that are blind to signs, to order, and to the triangle that is not computed."""
        result = self.call[self.result]
        sample = (
            np.sort(result)
            if result.ndim == 1
            else result[:, 0]
            if self.stem == "gesv"
            else result[-1]
        )
        return [float(value) for value in np.abs(sample[:: len(sample) // 64])]

    def bytes_moved(self) -> float:
        half, whole = 0.5, 1.0
        matrices = {
            "gemm": 3,
            "symm": 2 + half,
            "syrk": 1 + half,
            "syr2k": 2 + half,
            "trmm": 2 + half,
            "trsm": 2 + half,
        }
        matrices |= {"potrf": whole, "syevd": 1 + half, "gesdd": 3}
        return float(matrices.get(self.stem, 2) * self.call["a"].nbytes)


def timings(act: Callable[[], object], prepare: Callable[[], object]) -> list[float]:
    """Up to seven runs after a warm-up, within about a second. A run that is longer is its own."""
    seconds: list[float] = []
    while len(seconds) < 8 and (sum(seconds[1:]) < 0.7 and sum(seconds) < 3):
        prepare()
        start = time.perf_counter()
        act()
        seconds.append(time.perf_counter() - start)
    return seconds[1:] or seconds


@functools.cache
def cuda_library(name: str) -> ctypes.CDLL:
    for path in (f"{name}.so.13", f"{name}.so.12", f"/usr/local/cuda/lib64/{name}.so"):
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    sys.exit(f"{name} was not found: add its folder to LD_LIBRARY_PATH")


def cublas(call: Call, device: dict[str, Any]) -> None:
    """The level-3 call on CuPy's arrays, with CuPy's handle; CuPy wraps only a few of them."""
    import cupy

    words: list[Any] = [ctypes.c_void_p(cupy.cuda.device.get_cublas_handle())]
    scalars = {
        key: np.array(value) for key, value in call.args.items() if isinstance(value, np.generic)
    }
    for key, value in call.args.items():
        if key in device:
            words += [ctypes.c_void_p(device[key].data.ptr), len(value)]
        else:  # every option used here, N and L, is 0 in its enumeration
            words.append(
                ctypes.c_void_p(scalars[key].ctypes.data)
                if key in scalars
                else value
                if isinstance(value, int)
                else 0
            )
    words += words[-2:] if call.name[1:] == "trmm" else []
    assert cuda_library("libcublas")[f"cublas{call.name.capitalize()}_v2"](*words) == 0


def on_device(case: Case, device: dict[str, Any]) -> dict[str, Any]:
    """Computes on resident arrays, and returns the results that a caller would fetch."""
    import cupy
    import cupyx.scipy.linalg

    if case.level3:
        cublas(case.call, device)
        return {case.result: device[case.result]}
    a, linalg = device["a"], cupy.linalg
    results = {
        "gesv": lambda: {"b": linalg.solve(a, device["b"])},
        "getrf": lambda: {"a": cupyx.scipy.linalg.lu_factor(a, True, False)[0]},
        "potrf": lambda: {"a": linalg.cholesky(a)},
        "geqrf": lambda: {"a": linalg.qr(a, "raw")[0].T},
        "syevd": lambda: dict(zip(("w", "a"), linalg.eigh(a), strict=True)),
        "gesdd": lambda: dict(zip(("u", "w", "vt"), linalg.svd(a, False), strict=True)),
        "geev": lambda: dict(zip(("w", "vr"), linalg.eig(a), strict=True)),
    }
    return results[case.stem]()


@functools.cache
def pinned_bytes_per_s() -> float:
    import cupy
    import cupyx

    host, device = cupyx.zeros_pinned(1 << 24), cupy.empty(1 << 24)
    return float(
        2
        * host.nbytes
        / min(timings(lambda: (device.set(host), device.get(out=host)), lambda: None))
    )


def with_cupy(case: Case) -> dict[str, Any]:
    import cupy

    call, finish = case.call, cupy.cuda.Device().synchronize
    device: dict[str, Any] = {}

    def upload() -> None:
        device.update({key: cupy.asarray(call[key]) for key in "ab" if key in call.args})
        if "c" in call.args:
            device["c"] = cupy.empty(call["c"].shape, call["c"].dtype, order="F")
        finish()

    def whole() -> None:
        upload()
        for key, value in on_device(case, device).items():
            if value.dtype == call[key].dtype:
                cupy.asfortranarray(value).get(order="F", out=call[key])
            else:  # CuPy gives a real matrix complex eigenvectors
                call.args[key] = value.get(order="A").real

    resident = min(timings(lambda: (on_device(case, device), finish()), upload))
    return {
        "seconds": timings(whole, case.reset),
        "floor": resident + case.bytes_moved() / pinned_bytes_per_s(),
    }


def main(contender: str, names: list[str]) -> None:
    library = cuda_library("libnvblas") if contender == "nvblas" else None
    for name in names:
        case = Case(name)
        make = functools.partial(case.call.make, library)
        line = with_cupy(case) if contender == "cupy" else {"seconds": timings(make, case.reset)}
        print(json.dumps({"case": name, "check": case.check(), **line}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
