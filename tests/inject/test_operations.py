"""Everyday operations of Python, R and Octave reach the engine and give the CPU's answer.

Each is an expression and the routines that it must offload. Where a sign or an order is free, the
expression takes it out. The input is synthetic, and is made without any BLAS.
"""

import functools
import sys

import numpy as np
import pytest

from inject.helpers import inject
from support import require_tool, run

PYTHON = """
import numpy as np
from importlib import import_module as use
from numpy import linalg as l, sort_complex
random = np.random.default_rng(0).standard_normal
A, B, X = random((60, 60)) + 20 * np.eye(60), random((60, 60)), random((80, 60))
b, y = random(60), random(80)
S = A + A.T
T, Z = B + B.T, A + 1j * B
tall, big = random((3000, 100)), random((1000, 600))
class Lazy:
    def __init__(self, module): self.module = module
    def __getattr__(self, name): return getattr(use(self.module), name)
s, pca, linear = Lazy("scipy.linalg"), Lazy("sklearn.decomposition"), Lazy("sklearn.linear_model")
process = Lazy("sklearn.gaussian_process")
def signless(parts): return [abs(part) for part in parts]
def by_value(values, vectors):
    return abs(vectors[:, np.lexsort([values.imag.round(9), values.real.round(9)])])
def emit(result):
    parts = result if isinstance(result, (list, tuple)) else [result]
    print(*np.concatenate([np.ravel(part) for part in parts]).astype(complex).view(float))
"""

NUMPY = {
    "A @ B": "dgemm",
    "A.astype('f') @ B.astype('f')": "sgemm",
    "Z @ Z": "zgemm",
    "[X @ X.T, X.T @ X, np.cov(X)]": "dsyrk",
    "np.einsum('ij,jk', A, B, optimize=True)": "dgemm",
    "l.solve(A, b)": "dgesv",
    "l.inv(A)": "dgesv",
    "l.slogdet(A)": "dgetrf",
    "l.cholesky(S)": "dpotrf",
    "signless(l.qr(X))": "dgeqrf dorgqr",
    "[*signless(l.eigh(T)), l.eigvalsh(T)]": "dsyevd",
    "signless(l.eigh(Z))": "zheevd",
    "[by_value(*l.eig(B)), sort_complex(l.eigvals(B).round(10))]": "dgeev",
    "[*signless(l.svd(B)), *signless(l.svd(X, False)), l.svd(X, compute_uv=False)]": "dgesdd",
    "l.lstsq(X, y, rcond=None)": "dgelsd",
    "l.pinv(X)": "dgesdd dgemm",
}

SCIPY = {
    "s.solve(A, b)": "dgetrf dgetrs",
    "s.solve(A.astype('f'), b.astype('f'))": "sgetrf sgetrs",
    "s.solve(S, b, assume_a='pos')": "dpotrf dpotrs",
    "s.lu_solve(s.lu_factor(A), b)": "dgetrf dgetrs",
    "s.det(A / 20)": "dgetrf",
    "[s.cho_solve(s.cho_factor(S), b), s.cholesky(S)]": "dpotrf dpotrs",
    "[*signless(s.eigh(T)), *signless(s.eigh(T, subset_by_index=(3, 9)))]": "dsyevr",
    "signless(s.eigh(T, driver='evd'))": "dsyevd",
    "signless(s.eigh(T, S))": "dsygvd",
    "signless(s.eigh(T, S, subset_by_index=(3, 9)))": "dsygvx",
    "by_value(*s.eig(B))": "dgeev",
    "[*signless(s.svd(B)), *signless(s.svd(X, full_matrices=False))]": "dgesdd",
    "signless(s.qr(X, mode='economic'))": "dgeqrf dorgqr",
    "signless(s.qr(B, pivoting=True))": "dorgqr",
    "s.lstsq(X, y)": "dgelsd",
    "s.inv(A)": "dgetrf dgetri",
    "s.inv(S)": "dpotrf",
    "s.expm(B / 2)": "dgemm dgetrf dgetrs",
    "s.solve_triangular(A, B)": "dtrtrs",
}

SCIKIT_LEARN = {
    "abs(pca.PCA().fit(X).components_)": "dgesdd",
    "abs(pca.PCA().fit(tall).components_)": "dsyrk dsyevd",
    "pca.PCA(10, random_state=0).fit(big).singular_values_": "dgemm dgeqrf dorgqr dgesdd",
    "linear.Ridge().fit(X, y).coef_": "dsyrk dpotrf dpotrs",
    "linear.LinearRegression().fit(X, y).coef_": "dgelsd",
    "use('sklearn.kernel_ridge').KernelRidge(kernel='rbf').fit(X, y).dual_coef_": "dsyrk dpotrf",
    "process.GaussianProcessRegressor().fit(X / 9, y).predict(B / 9, True)": (
        "dpotrf dpotrs dtrtrs"
    ),
    "use('sklearn.cluster').KMeans(8, random_state=0).fit(tall).inertia_": "dgemm",
}

R = """
set.seed(1); A <- matrix(rnorm(3600), 60) + diag(20, 60); B <- matrix(rnorm(3600), 60)
X <- matrix(rnorm(4800), 80); b <- rnorm(60); S <- A + t(A); T <- B + t(B)
emit <- function(result) cat(sprintf("%.17g", unlist(result)), "\\n")
"""

R_OPERATIONS = {
    "list(A %*% B, crossprod(A, B))": "dgemm",
    "list(crossprod(X), tcrossprod(X))": "dsyrk",
    "list(solve(A, b), solve(A))": "dgesv",
    "det(A / 20)": "dgetrf",
    "chol2inv(chol(S))": "dpotrf dpotri",
    "backsolve(A, B)": "dtrsm",
    "abs(qr.Q(qr(X, LAPACK = TRUE)))": "dormqr",
    "lapply(eigen(T), abs)": "dsyevr",
    "lapply(eigen(B), Mod)": "dgeev",
    "lapply(svd(X), abs)": "dgesdd",
    "abs(prcomp(X)$x)": "dgesdd dgemm",
}

OCTAVE = """
randn("seed", 1); A = randn(60) + 20 * eye(60); B = randn(60); X = randn(80, 60);
b = randn(60, 1); y = randn(80, 1); S = A + A'; T = B + B';
function result = all_of(count, f, varargin)
  [parts{1:count}] = f(varargin{:}); result = abs(cell2mat(cellfun(@vec, parts', "Uniform", 0)));
end
function result = by_gesdd(X)
  svd_driver("gesdd", "local"); result = all_of(3, @svd, X, "econ");
end
function emit(result), printf("%.17g ", result); printf("\\n"); end
"""

OCTAVE_OPERATIONS = {
    "[A * B, A' * B]": "dgemm",
    "single(A) * single(B)": "sgemm",
    "X' * X": "dsyrk",
    "A \\ b": "dgetrf dgetrs",
    "S \\ b": "dpotrf dpotrs",
    "triu(A) \\ B": "dtrtrs",
    "X \\ y": "dgelsd",
    "inv(A)": "dgetrf dgetri",
    "inv(S)": "dpotrf dpotri",
    "chol(S)": "dpotrf",
    "[vec(lu(A)); det(A / 20)]": "dgetrf",
    "all_of(2, @qr, B)": "dgeqrf dorgqr",
    "[eig(T); all_of(2, @eig, T)]": "dsyev",
    "all_of(2, @eig, T, S)": "dpotrf dsygv",
    "sort(abs(eig(B)))": "dgeevx",
    "[svd(X); all_of(3, @svd, B); all_of(3, @svd, X, 'econ')]": "dgesvd",
    "by_gesdd(X)": "dgesdd",
}

LANGUAGES = {
    "python": (PYTHON, NUMPY | SCIPY | SCIKIT_LEARN),
    "R": (R, R_OPERATIONS),
    "octave": (OCTAVE, OCTAVE_OPERATIONS),
}


def command(language, expressions):
    script = LANGUAGES[language][0] + "".join(f"emit({it})\n" for it in expressions)
    if language == "python":
        return [sys.executable, "-c", script], ""
    if language == "R":
        return [require_tool("Rscript"), "-"], script
    return [require_tool("octave-cli"), "--norc", "--no-history", "--eval", script], ""


@functools.cache
def on_the_cpu(language):
    expressions = LANGUAGES[language][1]
    words, script = command(language, expressions)
    return dict(zip(expressions, run(*words, input=script).stdout.splitlines(), strict=True))


@pytest.mark.parametrize(
    ("language", "expression"),
    [(language, it) for language, (_, operations) in LANGUAGES.items() for it in operations],
)
def test_operation(gpu, language, expression):
    words, script = command(language, [expression])
    outcome = inject("--force", *words, input=script, env=gpu)
    routines = LANGUAGES[language][1][expression].split()
    for routine in routines:
        assert outcome.on_gpu(routine) > 0, outcome.stderr
        assert outcome.reasons(routine) == {}
    got, expected = (
        np.array(it.split(), float) for it in (outcome.stdout, on_the_cpu(language)[expression])
    )
    tolerance = 1e-4 if routines[0].startswith("s") else 1e-9
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * abs(expected).max())
