"""A fixed list of NumPy operations, made once a line arrives on standard input."""

import numpy as np

generator = np.random.default_rng(0)
a, b = generator.random((130, 90)), generator.random((90, 110))
square = generator.random((120, 120))
definite = square + square.T + 240 * np.eye(120)

print("ready", flush=True)
input()
for _ in range(3):
    a @ b
a.astype(np.float32) @ b.astype(np.float32)
a.astype(complex) @ b.astype(complex)
a @ a.T
np.linalg.solve(square, square[:, :7])
np.linalg.cholesky(definite)
np.linalg.eigh(definite)
np.linalg.svd(a, full_matrices=False)
print("done")
