"""scikit-learn estimators, whose own compiled code reaches BLAS through SciPy's Cython table."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

generator = np.random.default_rng(0)
x, y = generator.random((2560, 100)), generator.random(2560)

print("ready", flush=True)
input()
PCA(svd_solver="covariance_eigh").fit(x)
Ridge(solver="cholesky").fit(x, y)
# Three iterations and a last labelling, each over ten chunks of 256 rows, on OpenMP threads.
KMeans(8, init=x[:8], n_init=1, max_iter=3, tol=0).fit(x)
print("done")
