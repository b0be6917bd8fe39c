"""Matrices that repeat are credited as kept on the GPU, and the trace says which do."""

import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pytest import approx

from estimate.synthetic import call, estimate, write_profile, write_trace
from support import binary, run

GEMV = {"routine": "dgemv", "flags": "N", "size": 10_000, "k": 0}
MATRIX, VECTORS = 8e8, 16e4
# The synthetic GPU's shortest call, its link, and its memory.
KEPT_S = 0.001 + VECTORS / 25e9 + MATRIX / 1e12
UPLOAD_S = MATRIX / 25e9


def products(repeats):
    rows = [call(2 + i / 50, 0.02, **GEMV, a_repeats=repeats(i)) for i in range(400)]
    return estimate(write_trace(rows, wall=10), gpu=write_profile(resident_bytes_per_s=1e12))


def routes(result):
    return {row["route"]: row["calls"] for row in result["routines"]}


def test_a_matrix_that_repeats_is_sent_once_as_much_has_been_forgone():
    result = products(lambda i: min(i, 15))
    assert routes(result) == {"small_gain": 1, "not_reused": 1, "gpu": 398}
    assert result["predicted_wall_s"] == approx(2.04 + UPLOAD_S + 398 * KEPT_S)
    assert result["bytes_moved"] == approx(MATRIX + 398 * VECTORS)
    assert result["pays"]


def test_the_range_allows_that_it_cannot_be_kept_and_a_note_says_why():
    result = products(lambda i: min(i, 15))
    assert result["predicted_range"]["high_s"] == approx(10)
    assert any("Linux 6.7" in note for note in result["notes"])


def test_the_note_on_kept_matrices_counts_overlapping_calls_once():
    rows = [
        call(2 + i / 50, 0.02, **GEMV, tid=tid, a_repeats=min(i, 15))
        for i in range(200)
        for tid in (100, 101)
    ]
    result = estimate(write_trace(rows, wall=10), gpu=write_profile(resident_bytes_per_s=1e12))
    [note] = [it for it in result["notes"] if "Linux 6.7" in it]
    assert 3.5 < float(note.split(" s ")[0]) <= 4


@pytest.mark.parametrize("period", [1, 2])
def test_one_that_keeps_changing_gains_nothing(period):
    result = products(lambda i: i % period)
    assert "gpu" not in routes(result)
    assert (result["pays"], result["conclusive"], result["speedup"]) == (False, True, 1)


PROGRAM = """
import numpy as np
a, b, x = np.ones((1500, 1500)), np.ones((1500, 200)), np.ones(1500)
for _ in range(20):
    a @ x
a += 1
a @ x
a @ x
for _ in range(3):
    b += 1
    a.T @ b
"""
RECORDERS = {
    "measure": lambda: [binary("gpu-offload"), "measure"],
    "tracer": lambda: [binary("gpu-offload-trace"), "--max-overhead=off"],
}


@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_trace_counts_the_repeats_of_each_operand(recorder):
    Path("job.py").write_text(PROGRAM)
    run(*RECORDERS[recorder](), "-o", "t.parquet", "--", sys.executable, "job.py")
    rows = pq.read_table("t.parquet").sort_by("start").to_pylist()
    rows = [row for row in rows if row["depth"] == 0 for _ in range(row["count"])]
    of_gemv = [row["a_repeats"] for row in rows if row["routine"] == "dgemv"]
    assert sorted(of_gemv) == sorted([*(min(i, 15) for i in range(20)), 0, 1])
    of_gemm = [(row["a_repeats"], row["b_repeats"]) for row in rows if row["routine"] == "dgemm"]
    assert of_gemm == [(2, 0), (3, 0), (4, 0)]
