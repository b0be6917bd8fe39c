"""Offloaded calls give what LAPACK gives, and touch nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

from backend.cases import Cases
from backend.synthetic import options, padded


@pytest.mark.parametrize("precision", "sdcz")
def test_every_routine_and_option(device, precision):
    calls = [*Cases(precision, 50).everything(), *Cases(precision, 13, seed=1).level3()]
    device.check(calls, "gpu")


@pytest.mark.parametrize("precision", "dz")
def test_verify_agrees_with_every_routine(device, precision):
    calls = {call.name: call for call in Cases(precision, 30).everything()}
    assert device.replay(calls.values(), ["--verify"])[1] == {"gpu": len(calls)}
    routines = json.loads(Path("report.json").read_text())["routines"]
    assert {
        name: it["verified"]["disagreements"] for name, it in routines.items() if it["calls_gpu"]
    } == dict.fromkeys(calls, 0)


def test_solvers_at_a_size_where_they_work_in_blocks(device):
    calls = list(Cases("d", 330).everything())
    device.check({call.name: call for call in calls}.values(), "gpu")


@pytest.mark.parametrize("precision", "dz")
def test_level_3_in_tiles_under_a_memory_limit(device, precision):
    limit = {"d": "100K", "z": "200K"}[precision]
    device.check(Cases(precision, 150).level3(), "gpu", flags=["--max-gpu-memory", limit])


def test_level_3_in_tiles_on_a_small_card(fake_cuda):
    fake_cuda.check(Cases("d", 150).level3(), "gpu", GPU_OFFLOAD_FAKE_MEMORY="150000")


def test_level_3_in_overlapped_panels(device):
    cases, long, short = Cases("d", 0), 60_000, 40
    one, half = np.float64(1), np.float64(0.5)
    calls = [cases.gemm("T", tb, short, long, short, one, half) for tb in "NT"]
    for side, (m, n) in (("L", (short, long)), ("R", (long, short))):
        common = {
            "m": m,
            "n": n,
            "alpha": half,
            "a": cases.triangle("U", short),
            "b": cases.general(m, n),
        }
        calls.append(
            cases.call("symm", side=side, uplo="U", **common, beta=half, c=cases.general(m, n))
        )
        for name in ("trmm", "trsm"):
            calls.append(cases.call(name, side=side, uplo="U", transa="T", diag="N", **common))
    for trans in "NT":
        a, b = cases.general(short, long, trans), cases.general(short, long, trans)
        calls.append(
            cases.call(
                "syr2k",
                uplo="L",
                trans=trans,
                n=short,
                k=long,
                alpha=one,
                a=a,
                b=b,
                beta=half,
                c=cases.triangle("L", short),
            )
        )
    device.check(calls, "gpu")


def test_a_product_that_starts_before_its_first_operand_has_arrived(device):
    cases = Cases("z", 0)
    shapes = [(*letters, 1100, 9, 1000) for letters in options("NC", "NT")]
    # This has so many panels that the first ones are joined.
    shapes.append(("N", "N", 2100, 2040, 520))
    device.check([cases.gemm(*shape, 1 - 2j, 0.5j) for shape in shapes], "gpu")


def test_an_operand_passed_twice_and_columns_longer_than_a_buffer(device):
    cases, one, zero = Cases("d", 0), np.float64(1), np.float64(0)
    a = cases.general(300_000, 3)
    call = cases.call(
        "gemm",
        transa="T",
        transb="N",
        m=3,
        n=3,
        k=len(a),
        alpha=one,
        a=a,
        b=a,
        beta=zero,
        c=cases.blank(3, 3),
    )
    device.check([call], "gpu", flags=["--max-gpu-memory", "10M"])


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("precision", "sd")
def test_singular_values_of_hard_matrices_are_as_accurate_as_lapacks(device, precision, tall):
    cases, n = Cases(precision, 0), 300
    random = cases.random(n, n).astype(float)
    u, v = np.linalg.qr(random)[0], np.linalg.qr(random.T)[0]
    matrices = [
        *(u * np.logspace(0, -digits, n) @ v for digits in (1, 3, 6, 15)),
        random[:, :20] @ random[:20],
        random - random.mean(axis=0),
        random * (np.arange(n) % 2),
        random * np.logspace(-12, 0, n)[:, None],
        np.triu(random),
        scipy.linalg.hilbert(n),
        np.ones((n, n)),
        np.eye(n),
    ]
    if tall:
        matrices = [np.vstack([matrix, matrix[:30]]) for matrix in matrices]
    calls = [cases.svd_of(matrix.astype(cases.dtype), "S") for matrix in matrices]
    for given, got in zip(calls, device.check(calls, "gpu"), strict=True):
        exact = scipy.linalg.svdvals(given["a"].astype(float))
        assert np.abs(got["s"] - exact).max() <= 100 * np.finfo(cases.dtype).eps * exact[0]


def test_gpu_factors_work_in_cpu_routines(device):
    cases, n = Cases("z", 0), 90
    a, b = cases.random(n, n), cases.random(n, 1)
    lu = cases.lapack("getrf", m=n, n=n, a=padded(a), ipiv=np.zeros(n, np.int32))
    qr = cases.lapack("geqrf", m=n, n=n, a=padded(a), tau=np.zeros(n, complex), **cases.work())
    lu, qr = device.check([lu, qr], "gpu")
    assert np.allclose(a @ scipy.linalg.lu_solve((lu["a"], lu["ipiv"] - 1), b), b)
    q = scipy.linalg.lapack.zungqr(qr["a"], qr["tau"])[0]
    assert np.allclose(q @ np.triu(qr["a"]), a)
