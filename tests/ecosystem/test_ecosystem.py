"""The tracer finds each call once, with its shape, whatever the language and the library.

Every program says `ready`, waits for a line and then makes a fixed list of calls, so it can be
traced both as a command and by attaching to it.
"""

import json
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from inject.helpers import inject
from support import (
    LIB_DIR,
    binary,
    compile_program,
    environment,
    read_until,
    require_path,
    require_tool,
    run,
)
from support.fake_cuda import install_fake_cuda

pytestmark = pytest.mark.root

HERE = Path(__file__).parent / "programs"

GEMM = ("dgemm", 130, 110, 90)
SYRK = ("dsyrk", 0, 130, 90)
GESV = ("dgesv", 0, 120, 7)
GETRF = ("dgetrf", 120, 120, 0)
GETRS = ("dgetrs", 0, 120, 7)
POTRF = ("dpotrf", 0, 120, 0)
SYEVD = ("dsyevd", 0, 120, 0)
SYEVR = ("dsyevr", 0, 120, 0)
# Made while LAPACK estimates a condition number.
TRSV = ("dtrsv", 0, 120, 0)

FORTRAN = {GEMM: 3, SYRK: 1, GESV: 1, POTRF: 1, SYEVD: 1}
NUMPY = {
    **FORTRAN,
    ("sgemm", 130, 110, 90): 1,
    ("zgemm", 130, 110, 90): 1,
    ("dgesdd", 130, 90, 0): 1,
}
SCIPY = {
    GEMM: 3,
    GETRF: 1,
    GETRS: 1,
    POTRF: 1,
    ("dpotrs", 0, 120, 7): 1,
    SYEVR: 1,
    ("dsygvd", 0, 120, 0): 1,
    ("dgeqrf", 130, 90, 0): 1,
    ("dorgqr", 130, 90, 90): 1,
}
SKLEARN = {
    ("dsyrk", 0, 100, 2560): 2,
    ("dsyevd", 0, 100, 0): 1,
    ("dpotrf", 0, 100, 0): 1,
    ("dpotrs", 0, 100, 1): 1,
    ("dgemm", 8, 256, 100): 40,
    ("dgemv", 2560, 100, 0): 1,
    ("dtrsv", 0, 100, 0): 10,
}
R = {GEMM: 3, SYRK: 1, GESV: 1, POTRF: 1, SYEVR: 1, ("dqrdc2", 130, 90, 0): 1, TRSV: 14}
OCTAVE = {
    GEMM: 3,
    SYRK: 1,
    GETRF: 1,
    GETRS: 1,
    POTRF: 1,
    TRSV: 10,
    ("dsyev", 0, 120, 0): 1,
    ("dgesvd", 130, 90, 0): 1,
}
JULIA = {GEMM: 3, GETRF: 1, GETRS: 1, POTRF: 1, SYEVR: 1, ("dgeqrt", 130, 90, 36): 1}


@dataclass
class Program:
    command: list
    calls: dict
    # Part of the path of the file whose dgemm is called.
    library: str
    reach: str = "preload"
    env: dict = field(default_factory=dict)


def python(prefix, script, calls, library):
    interpreter = environment(prefix) / "bin/python" if prefix else sys.executable
    return Program([interpreter, HERE / script], calls, library)


def fortran(flags, library, **options):
    return Program(
        [compile_program(HERE / "with_fortran.f90", *flags)], FORTRAN, library, **options
    )


def debian(blas, lapack):
    """Linked to the standard names, and run on the libraries in two of Debian's folders."""
    files = [LIB_DIR / blas / "libblas.so.3", LIB_DIR / lapack / "liblapack.so.3"]
    folders = ":".join(str(require_path(file).parent) for file in files)
    return fortran(["-llapack", "-lblas"], f"/{blas}/", env={"LD_LIBRARY_PATH": folders})


def mkl(layer, *flags):
    """MKL maps the interface library that sets its integers' width only at the first call."""
    folder = environment("mkl") / "lib"
    linking = [f"-L{folder}", "-lmkl_rt", f"-Wl,-rpath,{folder}"]
    return fortran([*flags, *linking], "libmkl", env={"MKL_INTERFACE_LAYER": layer})


def interpreted(tool, *arguments):
    return [require_tool(tool), *arguments[:-1], HERE / arguments[-1]]


PROGRAMS = {
    "numpy-2": lambda: python(None, "with_numpy.py", NUMPY, "libscipy_openblas64_"),
    "numpy-1.26": lambda: python("numpy1", "with_numpy.py", NUMPY, "libopenblas64_"),
    "numpy-mkl": lambda: python("mkl", "with_numpy.py", NUMPY, "libmkl"),
    "scipy": lambda: python(None, "with_scipy.py", SCIPY, "libscipy_openblas"),
    "scipy-1.11": lambda: python("numpy1", "with_scipy.py", SCIPY, "libopenblas"),
    "scikit-learn": lambda: python(None, "with_sklearn.py", SKLEARN, "libscipy_openblas-"),
    "openblas": lambda: debian("openblas-pthread", "openblas-pthread"),
    "blis": lambda: debian("blis-openmp", "lapack"),
    "netlib": lambda: debian("blas", "lapack"),
    "mkl-lp64": lambda: mkl("LP64"),
    "mkl-ilp64": lambda: mkl("ILP64", "-fdefault-integer-8"),
    "static-library": lambda: fortran(["-l:libopenblas.a"], "with_fortran"),
    "static-program": lambda: fortran(["-static", "-lopenblas"], "with_fortran", reach="proxy"),
    "r": lambda: Program(interpreted("Rscript", "with_r.R"), R, "blas"),
    "octave": lambda: Program(interpreted("octave-cli", "-qfH", "with_octave.m"), OCTAVE, "blas"),
    "julia": lambda: Program(
        [environment("julia") / "bin/julia", "--startup-file=no", HERE / "with_julia.jl"],
        JULIA,
        "blas",
    ),
}


def tracer():
    return [binary("gpu-offload-trace"), "--max-overhead", "off"]


def as_command(program, _children):
    return run(*tracer(), "--", *program.command, env=program.env, input="\n").stdout


def by_attaching(program, children):
    target = children.start(*program.command, env=program.env)
    read_until(target.stdout, "ready")
    recorder = children.start(*tracer(), "--pid", target.pid)
    read_until(recorder.stderr, "tracing")
    output, errors = target.communicate("\n", 120)
    assert target.returncode == 0, errors
    _, errors = recorder.communicate(timeout=60)
    assert recorder.returncode == 0, errors
    return output


def outermost():
    rows = pq.read_table("trace.parquet", filters=[("depth", "=", 0)]).to_pylist()
    counts = Counter()
    for row in rows:
        counts[row["routine"], row["m"], row["n"], row["k"]] += row["count"]
    return rows, counts


@pytest.mark.parametrize("trace", [as_command, by_attaching])
@pytest.mark.parametrize("name", PROGRAMS)
def test_counts_shapes_and_reach_are_exact(name, trace, children):
    program = PROGRAMS[name]()
    assert trace(program, children).endswith("done\n")

    rows, counts = outermost()
    assert counts == program.calls
    assert {(row["reach"], row["cut"], row["weight"]) for row in rows} == {
        (program.reach, "none", 1)
    }
    assert {row["trace_lost_calls"] for row in rows} == {0}
    assert all(program.library in row["library"] for row in rows if row["routine"] == "dgemm")

    result = json.loads(run(binary("gpu-offload"), "estimate", "--json", "trace.parquet").stdout)
    assert sum(row["calls"] for row in result["routines"]) == counts.total()
    assert result["unreachable_s"] == 0


@pytest.mark.parametrize("name", PROGRAMS)
def test_measure_sees_the_same_calls_or_says_that_it_cannot(name):
    program = PROGRAMS[name]()
    command = [binary("gpu-offload"), "measure", *program.command]
    result = run(*command, env=program.env, input="\n", check=program.reach == "preload")
    assert result.stdout.endswith("done\n")
    if program.reach == "preload":
        assert outermost()[1] == program.calls
    else:
        assert "gpu-offload-trace" in result.stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_is_credited_is_reached(name, tmp_path):
    """The first test shows that the tracer credits these same calls."""
    program, expected = PROGRAMS[name](), Counter()
    for (routine, *_), count in program.calls.items():
        expected[routine] += count
    env = program.env | install_fake_cuda(tmp_path / "cuda") | {"CUDA_VISIBLE_DEVICES": "0"}
    outcome = inject("--force", *program.command, env=env, input="\n")
    assert outcome.stdout.endswith("done\n")
    assert {routine: outcome.on_gpu(routine) for routine in expected} == expected
