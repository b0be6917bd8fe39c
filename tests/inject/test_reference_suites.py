"""Debian's BLAS and LAPACK test programs pass with every call offloaded that can be.

They exit with 0 whatever happens, so their output is read, and held against that of a plain run.
"""

import re
from pathlib import Path

import pytest

from inject.helpers import inject, library
from support import lapack_tests, run

ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}
SUCCESS = re.compile(r"PASSED THE|passed the")
FAILURE = re.compile(r"fail|\*\*\*", re.IGNORECASE)
# The reasons that the suites give on purpose. Any other means that the back end broke down.
EXPECTED_REASONS = {
    "invalid_argument",
    "short_workspace",
    "nothing_to_compute",
    "unsupported_option",
    "traced_only",
    "singular",
    "extreme_scale",
    "not_finite",
    "borderline",
    "no_convergence",
}

LEVEL_3 = "gemm symm syrk syr2k trmm trsm"
# A group of families in the linear test's input, and the routines that it must offload.
LINEAR = {
    "GE": "gesv getrf getrs getri",
    "PO": "posv potrf potrs potri",
    "TR": "trtri trtrs",
    "QR": "geqrf orgqr ormqr",
    "LS": "gels gelsd",
}
EIGEN = {
    "sep": "syev syevd syevr syevx",
    "?sg": "sygv sygvd sygvx",
    "svd": "gesdd gesvd",
    "?ed": "geev geevx",
}

every_precision = pytest.mark.parametrize("precision", "sdcz")


def names(precision, stems):
    if precision in "cz":
        stems = re.sub(r"\bor", "un", re.sub(r"\bsy(?=[eg])", "he", stems))
        stems += " hemm herk her2k" * ("symm" in stems)
    return [precision + stem for stem in stems.split()]


def check(program, given, routines, env):
    def findings(printed):
        # The Fortran BLAS programs write to a file of their own.
        written = "".join(path.read_text() for path in Path().glob("*.out"))
        for path in Path().glob("*.out"):
            path.unlink()
        lines = (printed + written).splitlines()
        return [it for it in lines if SUCCESS.search(it)], [
            it for it in lines if FAILURE.search(it)
        ]

    passed, failed = findings(run(program, input=given, env=env | ONE_THREAD).stdout)
    outcome = inject("--force", program, input=given, env=env | ONE_THREAD, timeout=580)
    passed_here, failed_here = findings(outcome.stdout)
    assert passed
    assert failed_here == failed == []
    assert passed_here == passed
    assert [routine for routine in routines if not outcome.on_gpu(routine)] == []
    for routine in outcome.report["routines"]:
        assert set(outcome.reasons(routine)) <= EXPECTED_REASONS, routine


@every_precision
def test_blas(gpu, precision):
    folder = lapack_tests() / "blas"
    given = (folder / f"{precision}blat3.in").read_text()
    check(folder / f"xblat3{precision}", given, names(precision, LEVEL_3), gpu)


@every_precision
def test_cblas(gpu, precision):
    folder = lapack_tests() / "blas"
    # The programs use a variable that only the reference CBLAS defines.
    Path("order.c").write_text("int RowMajorStrg;")
    env = gpu | {"LD_PRELOAD": library(str(Path("order.c").resolve()), name="liborder.so")}
    given = (folder / f"{precision}in3").read_text()
    check(folder / f"x{precision}cblat3", given, names(precision, LEVEL_3), env)


@every_precision
@pytest.mark.parametrize("family", [*LINEAR, "others"])
def test_linear_equations(gpu, precision, family):
    folder = lapack_tests() / "lapack"
    lines = (folder / f"{precision}test.in").read_text().splitlines(keepends=True)
    header, families = lines[:16], lines[16:]
    chosen = [it for it in families if (it[1:3] if it[1:3] in LINEAR else "others") == family]
    routines = names(precision, LINEAR.get(family, "gemm"))
    check(folder / f"xlintst{precision}", "".join(header + chosen), routines, gpu)


@every_precision
@pytest.mark.parametrize("name", EIGEN)
def test_eigenproblems(gpu, precision, name):
    folder = lapack_tests() / "lapack"
    given = (folder / f"{name.replace('?', precision)}.in").read_text()
    check(folder / f"xeigtst{precision}", given, names(precision, EIGEN[name]), gpu)
