"""Programs that use a matrix again. Each checks its results against einsum, which uses no BLAS.

reuse.py NAME
"""

import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg as sl
from scipy.linalg import blas, lapack

ORDER, CALLS = 1000, 20
rng = np.random.default_rng(0)


def close(got, wanted):
    assert np.abs(got - wanted).max() <= 1e-9 * np.abs(wanted).max()


def multiply(a, columns=()):
    x = np.random.default_rng().random((a.shape[1], *columns))
    close(a @ x, np.einsum("ij,j...->i...", a, x))


def square():
    return rng.random((ORDER, ORDER))


def products():
    a = square()
    for _ in range(CALLS):
        multiply(a)


def thin_products():
    a = square()
    for _ in range(CALLS // 2):
        multiply(a, [2])
        multiply(a.T, [2])


def parts():
    a = square()
    multiply(a)
    multiply(a)
    for start in range(CALLS):
        multiply(a[start : start + 500, 2 * start :].T)
        multiply(a.reshape(500, -1)[start:])
        close(blas.dtrmv(a.T, a[0], lower=True), np.einsum("ij,j", np.tril(a.T), a[0]))


def slices_in_threads():
    a = square()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(CALLS):
            list(pool.map(multiply, np.hsplit(a, 4)))


def little_changes():
    a = square()
    for call in range(CALLS):
        a[400 + call, 3] += 1
        multiply(a)


def triangle_changes():
    a = square()
    a[np.triu_indices(ORDER, 1)] = np.nan
    for call in range(CALLS):
        a[50 * call, 0] += 1
        close(blas.dtrmv(a.T, a[-1]), np.einsum("ij,j", np.triu(a.T), a[-1]))


def solves(factor=sl.lu_factor, solve=sl.lu_solve):
    for _ in range(3):
        a = square()
        a += a.T + ORDER * np.eye(ORDER)
        factors = factor(a)
        for _ in range(CALLS):
            b = rng.random(ORDER)
            close(np.einsum("ij,j", a, solve(factors, b, check_finite=False)), b)


def cholesky_solves():
    solves(lambda a: lapack.dpotrf(a, clean=False)[0], lambda u, b, **_: lapack.dpotrs(u, b)[0])


def chain():
    a, x = square() / ORDER, square()
    for _ in range(CALLS):
        row = np.einsum("j,jk", x[7], a)
        x = x @ a
        close(x[7], row)


def rewritten(every=1):
    """Prints the page faults of its writes."""
    a, faults = square(), 0
    for call in range(5 * CALLS):
        if call % every == 0:
            faults -= resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            a += 1
            faults += resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        multiply(a)
    print(faults)


def often_rewritten():
    rewritten(every=3)


def in_turn():
    """More matrices than a small card keeps, and then a call that needs all of it."""
    for a in [square() for _ in range(6)]:
        for _ in range(4):
            multiply(a)
    a = square() + ORDER * np.eye(ORDER)
    close(np.einsum("ij,j", a, sl.inv(a)[:, 0]), np.eye(ORDER)[0])


def then_idle():
    products()
    print("idle", flush=True)
    sys.stdin.read()


globals()[sys.argv[1]]()
