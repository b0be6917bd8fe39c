"""SciPy operations, which use a second OpenBLAS of another integer width beside NumPy's."""

import numpy as np
from scipy import linalg

generator = np.random.default_rng(0)
a, b = generator.random((130, 90)), generator.random((90, 110))
square = generator.random((120, 120))
definite = square + square.T + 240 * np.eye(120)

print("ready", flush=True)
input()
a @ b
for _ in range(2):
    linalg.blas.dgemm(1.0, a, b)
linalg.lu_solve(linalg.lu_factor(square), square[:, :7])
linalg.cho_solve(linalg.cho_factor(definite), square[:, :7])
linalg.eigh(definite)
linalg.eigh(definite, definite + np.eye(120))
linalg.qr(a, mode="economic")
print("done")
