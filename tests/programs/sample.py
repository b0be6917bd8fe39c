"""An ordinary NumPy program: a Gram matrix, its eigenvalues and a linear solve.

Usage: sample.py [N]. The input is synthetic. Each result is checked against one random vector,
which costs O(N^2), and the exit status is 1 if a residual is above rounding level.
"""

import sys

import numpy as np
from numpy.linalg import norm


def main() -> int:
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 6000
    generator = np.random.default_rng(0)
    x = generator.random((n, n))
    x -= 0.5
    v = generator.standard_normal(n)

    gram = x @ x.T
    values, vectors = np.linalg.eigh(gram)
    solution = np.linalg.solve(x, v)

    scale = values[-1] * norm(v)
    gram_v, rotated = gram @ v, vectors.T @ v
    residuals = {
        "product": norm(gram_v - x @ (x.T @ v)) / scale,
        "eigh": norm(gram_v - vectors @ (values * rotated)) / scale,
        "orthogonality": norm(vectors @ rotated - v) / norm(v),
        "solve": norm(x @ solution - v) / (np.sqrt(values[-1]) * norm(solution)),
    }
    for name, residual in residuals.items():
        print(f"{name} residual: {residual:.1e}")
    limit = 10 * n * np.finfo(float).eps
    return 0 if all(residual < limit for residual in residuals.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
