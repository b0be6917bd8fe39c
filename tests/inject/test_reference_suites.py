"""Debian's BLAS and LAPACK test programs pass with every call offloaded that can be.

They exit with 0 whatever happens, so their output is read, and held against that of a plain run.
The LAPACK inputs repeat everything for several block sizes, which only the CPU's routines use.
Just the first is run, and families of routines that are not offloaded leave out their largest
size, unless GPU_OFFLOAD_ALL_BLOCK_SIZES is set.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from inject.helpers import inject, library
from support import lapack_tests, run

ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}
SUCCESS = re.compile(r"PASSED THE|passed the")
FAILURE = re.compile(r"fail|\*\*\*", re.IGNORECASE)
RATIO = re.compile(r"test ?\(|result +\d+ is", re.IGNORECASE)
# The reasons that the suites give on purpose. Any other means that the engine broke down.
EXPECTED_REASONS = {
    "invalid_argument",
    "short_workspace",
    "nothing_to_compute",
    "unsupported_option",
    "singular",
    "extreme_scale",
    "not_finite",
    "borderline",
    "no_convergence",
}

BLAS = {2: "gemv symv trmv trsv", 3: "gemm symm syrk syr2k trmm trsm"}
# A group of families in the linear test's input, and the routines that it must offload.
LINEAR = {
    "GE": "gesv getrf getrs getri",
    "PO": "posv potrf potrs potri",
    "TR": "trtri trtrs",
    "SY": "sysv sytrf sytrs",
    "HE": "hesv hetrf hetrs",
    "PS": "pstrf",
    "QR": "geqrf orgqr ormqr",
    "QT": "geqrt",
    "QP": "geqp3",
    "LS": "gels gelsd gelsy",
}
EIGEN = {
    "sep": "syev syevd syevr syevx",
    "?sg": "sygv sygvd sygvx",
    "svd": "gesdd gesvd",
    "?ed": "geev geevx gees",
    "nep": "gehrd orghr",
}

every_precision = pytest.mark.parametrize("precision", "sdcz")


def names(precision, stems):
    if precision in "cz":
        stems = re.sub(r"\bor", "un", re.sub(r"\bsy(?=e|g|mv)", "he", stems))
        stems += " hemm herk her2k" * ("symm" in stems)
    return [precision + stem for stem in stems.split()]


def lapack_input(name, small=False):
    given = (lapack_tests() / "lapack" / name).read_text()
    if os.environ.get("GPU_OFFLOAD_ALL_BLOCK_SIZES"):
        return given
    if small:
        given = re.sub(r"(?m)^7(?= +Number of values of [MN]$)", "6", given)
    return re.sub(r"(?m)^\d+(?= +Number of (values of NB|parameter values))", "1", given)


class Findings:
    """What a test program has printed, or has written to a file of its own."""

    def __init__(self, text, folder):
        text += "".join(path.read_text() for path in folder.glob("*.out"))
        self.passed = [line for line in text.splitlines() if SUCCESS.search(line)]
        self.failed = [line for line in text.splitlines() if FAILURE.search(line)]
        self.failing_tests = set(map(int, re.findall(r"test\( *(\d+)\)", text)))


def check(program, given, routines, env, excused=()):
    options, apart = {"input": given, "env": env | ONE_THREAD, "timeout": 580}, Path("plain")
    apart.mkdir()
    with ThreadPoolExecutor() as pool:
        plain_run = pool.submit(run, program, cwd=apart, **options)
        outcome = inject("--force", program, **options)
    plain, found = Findings(plain_run.result().stdout, apart), Findings(outcome.stdout, Path())
    failing = [line for line in outcome.stdout.splitlines() if RATIO.search(line)]
    print(*found.failed, *failing[:40], sep="\n")
    assert plain.passed
    if excused:
        assert found.failing_tests <= set(excused)
        assert all("tests failed to pass the threshold" in line for line in found.failed)
        assert len(found.passed + found.failed) == len(plain.passed + plain.failed)
    else:
        # With some OpenBLAS kernels a plain run fails a test of a routine that is not offloaded.
        assert (found.passed, found.failed) == (plain.passed, plain.failed)
    assert [routine for routine in routines if not outcome.on_gpu(routine)] == []
    for routine in outcome.report["routines"]:
        reasons = outcome.reasons(routine)
        # cuSOLVER does not promise a Schur form, and on some small matrices leaves none.
        if routine.endswith("geevx"):
            assert reasons.pop("failed_check", 0) <= outcome.on_gpu(routine) / 2
        assert set(reasons) <= EXPECTED_REASONS, routine


@every_precision
@pytest.mark.parametrize("level", BLAS)
def test_blas(gpu, precision, level):
    folder = lapack_tests() / "blas"
    given = (folder / f"{precision}blat{level}.in").read_text()
    check(folder / f"xblat{level}{precision}", given, names(precision, BLAS[level]), gpu)


@every_precision
@pytest.mark.parametrize("level", BLAS)
def test_cblas(gpu, precision, level):
    folder = lapack_tests() / "blas"
    # The programs use a variable that only the reference CBLAS defines.
    Path("order.c").write_text("int RowMajorStrg;")
    env = gpu | {"LD_PRELOAD": library(str(Path("order.c").resolve()), name="liborder.so")}
    given = (folder / f"{precision}in{level}").read_text()
    check(folder / f"x{precision}cblat{level}", given, names(precision, BLAS[level]), env)


@pytest.mark.parametrize(
    ("precision", "family"),
    [(p, family) for family in [*LINEAR, "others"] for p in ("cz" if family == "HE" else "sdcz")],
)
def test_linear_equations(gpu, precision, family):
    folder = lapack_tests() / "lapack"
    lines = lapack_input(f"{precision}test.in", family == "others").splitlines(keepends=True)
    header, families = lines[:16], lines[16:]
    chosen = [it for it in families if it[1:3] == family]
    if family == "others":
        # LS goes first, since it sets a parameter of ilaenv that the fake CUDA's LAPACK needs.
        chosen = [it for it in families if it[1:3] == "LS"]
        chosen += [it for it in families if it[1:3] not in LINEAR]
    routines = names(precision, LINEAR.get(family, "gemm"))
    check(folder / f"xlintst{precision}", "".join(header + chosen), routines, gpu)


@every_precision
@pytest.mark.parametrize("name", EIGEN)
def test_eigenproblems(gpu, precision, name):
    folder = lapack_tests() / "lapack"
    given = lapack_input(f"{name.replace('?', precision)}.in")
    # These want the same bits with and without left eigenvectors and condition numbers, which
    # only the CPU computes. Some fail in a plain run too.
    excused = range(5, 10) if name == "?ed" else ()
    check(folder / f"xeigtst{precision}", given, names(precision, EIGEN[name]), gpu, excused)


def check_sylvester(precision, env):
    program = lapack_tests() / "lapack" / f"xeigtst{precision}"
    check(program, lapack_input(f"{precision}ec.in"), names(precision, "trsyl"), env)


@pytest.mark.parametrize("precision", "sc")
def test_sylvester_equations(gpu, precision):
    check_sylvester(precision, gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", "dz")
def test_sylvester_equations_in_double_precision(precision):
    """They take minutes on the fake CUDA, and run the same code."""
    check_sylvester(precision, {})
