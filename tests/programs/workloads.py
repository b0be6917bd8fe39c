"""Whole programs on synthetic data: workloads.py NAME [SCALE]. Each prints one number to compare.

At scale 1 they take up to a minute on 16 cores. The last three have nothing to gain.
"""

import sys

import numpy as np

rng = np.random.default_rng(0)
SCALE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0


def size(n: int) -> int:
    return int(n * SCALE)


def pca() -> float:
    """Principal components of a tall table."""
    from sklearn.decomposition import PCA

    table = rng.random((size(16000), size(4000)))
    return float(PCA(svd_solver="full").fit(table).explained_variance_[:10].sum())


def gaussian_process() -> float:
    """Chooses a noise level by leave-one-out error, which needs each kernel matrix's inverse."""
    from scipy.linalg import cho_factor, cho_solve
    from scipy.spatial.distance import cdist

    n = size(9000)
    x = rng.random((n, 4))
    y = np.sin(6 * x).sum(axis=1) + 0.1 * rng.standard_normal(n)
    kernel = np.exp(-8 * cdist(x, x, "sqeuclidean")).T
    errors = []
    for noise in (0.003, 0.01, 0.03, 0.1):
        np.fill_diagonal(kernel, 1 + noise)
        inverse = cho_solve(cho_factor(kernel), np.eye(n, order="F"), overwrite_b=True)
        errors.append(np.mean((inverse @ y / inverse.diagonal()) ** 2))
    return float(min(errors))


def least_squares() -> float:
    """A regression, refitted once with the outliers weighted down."""
    design = rng.random((size(4500), size(15000))).T
    y = design @ rng.standard_normal(design.shape[1]) + rng.standard_t(3, len(design))
    fit = np.linalg.lstsq(design, y, rcond=None)[0]
    weights = 1 / np.sqrt(1 + (y - design @ fit) ** 2)
    return float(
        np.linalg.norm(np.linalg.lstsq(design * weights[:, None], y * weights, rcond=None)[0])
    )


def self_consistent_field() -> float:
    """A mean-field loop in a basis that is not orthogonal."""
    from scipy.linalg import eigh

    n = size(3000)
    core, basis = rng.standard_normal((2, n, n))
    core, overlap = (core + core.T) / n**0.5, np.eye(n) + 0.1 * (basis @ basis.T) / n
    charge = np.zeros(n)
    for _ in range(7):
        energies, orbitals = eigh(core + np.diag(charge), overlap)
        density = orbitals[:, : n // 2] @ orbitals[:, : n // 2].T
        charge = 0.5 * charge + 0.5 * np.einsum("ij,ij->i", density, overlap)
    return float(energies[: n // 2].sum())


def frequency_sweep() -> float:
    """The response of a dense, damped system at several frequencies."""
    from scipy.linalg import lu_factor, lu_solve

    n = size(8000)
    stiffness, load = rng.random((n, 2 * n)).view(complex).T, rng.random((n, 16))
    total = 0.0
    for frequency in (1.0, 2.0, 3.0, 4.0):
        system = stiffness.copy(order="F")
        system[np.diag_indices(n)] -= 40 * (frequency**2 - 1j * frequency)
        total += np.abs(lu_solve(lu_factor(system, overwrite_a=True), load)).sum()
    return float(total)


def orthogonalise() -> float:
    """Newton-Schulz steps towards the nearest orthogonal matrix, in float32."""
    n = size(8000)
    x = (rng.random((n, n), np.float32) - np.float32(0.5)) * np.float32(1.7 / n**0.5)
    for _ in range(9):
        step = x.T @ x
        step *= -0.5
        step[np.diag_indices(n)] += 1.5
        x = x @ step
    return float(np.square(x, dtype=float).sum() / n)


def markov_chain() -> float:
    """The modes of a random walk, for its mixing time."""
    transitions = rng.random((size(3200),) * 2) ** 20
    values, _ = np.linalg.eig(transitions / transitions.sum(axis=0))
    return float(np.sort(np.abs(values))[-2])


def linear_stability() -> float:
    """How fast a random ecosystem returns to its equilibrium, with and without predation."""
    n = size(2600)
    noise, predation = rng.standard_normal((2, n, n)) / n**0.5
    total = 0.0
    for strength in (0.0, 0.5):
        rates, modes = np.linalg.eig(noise + strength * (predation - predation.T) - 2 * np.eye(n))
        slowest = rates.real.argmax()
        total += rates[slowest].real + (np.abs(modes[:, slowest]) ** 4).sum()
    return float(total)


def kalman_filter() -> float:
    """Hundreds of middling products and solves, with matrix-vector products between them."""
    from scipy.linalg import cho_factor, cho_solve

    n, m = size(2000), size(1000)
    motion, sensor = (rng.standard_normal((rows, n)) * 0.9 / n**0.5 for rows in (n, m))
    state, covariance = np.zeros(n), np.eye(n)
    for reading in rng.standard_normal((50, m)):
        state, covariance = motion @ state, motion @ covariance @ motion.T
        covariance[np.diag_indices(n)] += 0.1
        cross = sensor @ covariance
        gain = cho_solve(cho_factor(cross @ sensor.T + np.eye(m)), cross).T
        state += gain @ (reading - sensor @ state)
        covariance -= gain @ cross
    return float(np.linalg.norm(state))


def matrix_completion() -> float:
    """Fills in a float32 table of low rank by shrinking its singular values."""
    from scipy.linalg import svd

    left, right = (rng.standard_normal((size(n), 20), np.float32) for n in (4000, 2500))
    table = left @ right.T
    known, guess = rng.random(table.shape) < 0.5, np.zeros_like(table)
    for _ in range(5):
        u, values, vt = svd(np.where(known, table, guess), full_matrices=False)
        guess = (u * np.maximum(values - values[0] / 10, 0)) @ vt
    return float(np.square(guess - table, dtype=float).mean())


def band_structure() -> float:
    """The lowest band of a disordered lattice, by 16 threads that each use one core."""
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import threadpool_limits

    n = size(1400)
    cell, hopping = rng.standard_normal((2, n, n)) / n**0.5

    def lowest(phase: float) -> float:
        # Only the lower triangle is read.
        return float(np.linalg.eigvalsh(cell + np.exp(1j * phase) * hopping)[0])

    with threadpool_limits(1), ThreadPoolExecutor(16) as pool:
        return sum(pool.map(lowest, np.linspace(0, np.pi, 64)))


def resampled_component(seed: int) -> float:
    from threadpoolctl import threadpool_limits

    table = np.random.default_rng(0).random((size(5000), size(2500)))
    table = table[np.random.default_rng(seed).integers(len(table), size=len(table))]
    with threadpool_limits(4):
        _, vectors = np.linalg.eigh(np.cov(table, rowvar=False))
    return float(np.abs(vectors[:, -1]).max())


def bootstrap() -> float:
    """How a principal component varies between resamples, by four processes of four threads."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        return float(np.mean(list(pool.map(resampled_component, range(12)))))


def nearest_neighbours() -> float:
    """The closest pair between blocks of unit vectors, by eight threads on a threaded library."""
    from concurrent.futures import ThreadPoolExecutor
    from itertools import combinations

    blocks = rng.random((12, size(2500), size(5000)))
    blocks /= np.sqrt(np.einsum("bij,bij->bi", blocks, blocks))[..., None]
    with ThreadPoolExecutor(8) as pool:
        return float(max(pool.map(lambda it: (it[0] @ it[1].T).max(), combinations(blocks, 2))))


def k_means() -> float:
    from sklearn.cluster import KMeans

    points = rng.random((size(100_000), 30))
    return float(KMeans(20, n_init=1, max_iter=100, tol=0, random_state=0).fit(points).inertia_)


def data_frame() -> float:
    import pandas as pd

    frame = pd.DataFrame(
        {"key": rng.integers(0, 10_000, size(4_000_000)), "x": rng.random(size(4_000_000))}
    )
    return float(frame.sort_values("x").groupby("key").x.median().sum())


def fourier() -> float:
    image = rng.random((size(2000), size(2000)))
    for _ in range(12):
        image = np.fft.irfft2(np.fft.rfft2(image) * 0.9, image.shape)
    return float(image.sum())


if __name__ == "__main__":
    print(repr(globals()[sys.argv[1]]()))
