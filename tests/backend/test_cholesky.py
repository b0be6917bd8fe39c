"""Cholesky on matrices so large that blocks are stored while others are still being factored."""

import numpy as np
import pytest

from backend.cases import Cases

# The least orders that are factored in halves, and a little more.
ORDERS = {"d": 2901, "z": 2051}


def potrf(uplo):
    cases, n = Cases("z", 0), ORDERS["z"]
    return cases.lapack("potrf", uplo=uplo, n=n, a=cases.triangle(uplo, n, "H"))


@pytest.mark.parametrize(("precision", "uplo"), ["dU", "zL", "zU"])
def test_the_factor_and_a_solution(device, precision, uplo):
    cases, n = Cases(precision, 0), ORDERS[precision]
    a, b = cases.triangle(uplo, n, "H"), cases.general(n, 3)
    device.check([cases.lapack("posv", uplo=uplo, n=n, nrhs=3, a=a, b=b)], "gpu")


@pytest.mark.parametrize(
    ("uplo", "place", "value", "reason"),
    [
        ("L", (1900, 1900), -1, "singular"),
        ("U", (1900, 1900), -1, "singular"),
        ("U", (1900, 2000), np.nan, "not_finite"),
        ("L", (2000, 2000), 1e300, "extreme_scale"),
    ],
)
def test_a_fault_in_the_last_block_leaves_the_input_for_the_cpu(device, uplo, place, value, reason):
    call = potrf(uplo)
    call["a"][place] = value
    device.check([call], reason)


def test_a_pivot_that_is_only_rounding_errors(device):
    call = potrf("L")
    a = call["a"]
    a[-1, :-1], a[-2, :-2] = 0, 0
    a[-2, -2], a[-1, -2], a[-1, -1] = 1, 1, 1 + 1e-15
    device.check([call], "singular")


def test_a_solution_that_overflows_leaves_both_inputs_for_the_cpu(device):
    cases, n = Cases("d", 0), ORDERS["d"]
    a, b = cases.triangle("L", n), cases.general(n, 2)
    a[-1, :-1], a[-1, -1], b[-1] = 0, 1e-300, 1e100
    device.check([cases.lapack("posv", uplo="L", n=n, nrhs=2, a=a, b=b)], "not_finite")
