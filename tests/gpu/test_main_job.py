"""Trace, estimate, run: the whole job on a real GPU."""

import json
import sys

import pytest

from inject.helpers import inject
from support import PROGRAMS, binary, run

pytestmark = pytest.mark.gpu


@pytest.mark.root
def test_the_sample_goes_through_all_three_commands():
    # On 16 cores a smaller dgesv barely repays the loading of its kernels.
    sample = [sys.executable, PROGRAMS / "sample.py", "6500"]
    run(binary("gpu-offload-trace"), "--", *sample)
    assert json.loads(run(binary("gpu-offload"), "estimate", "--json", "trace.parquet").stdout)[
        "pays"
    ]
    # The sample checks its own residuals, and ends with 1 if one is above rounding level.
    outcome = inject(*sample)
    # The product comes so early that it may not be worth waiting for the GPU to start.
    assert [outcome.on_gpu(name) for name in ("dsyevd", "dgesv")] == [1, 1]
