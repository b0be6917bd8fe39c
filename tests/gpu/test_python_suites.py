"""NumPy's and SciPy's own linalg tests fail no more with every call forced than on the CPU."""

import json
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from support import binary, run

pytestmark = pytest.mark.gpu


def failures(package, *prefix):
    """The tests that fail."""
    suite = [
        sys.executable,
        "-m",
        "pytest",
        "--pyargs",
        package,
        "-m",
        "not slow",
        "--junitxml",
        "results.xml",
    ]
    # The options that selected this test would deselect the package's.
    env = {"OPENBLAS_NUM_THREADS": 1, "PYTEST_ADDOPTS": ""}
    run(*prefix, *suite, env=env, check=False, timeout=580)
    cases = list(ET.parse("results.xml").iter("testcase"))
    assert len(cases) > 400
    failed = [
        case for case in cases if case.find("failure") is not None or case.find("error") is not None
    ]
    return {f"{case.get('classname')}.{case.get('name')}" for case in failed}


@pytest.mark.parametrize("package", ["numpy.linalg", "scipy.linalg"])
def test_no_new_failure(package):
    forced = failures(
        package, binary("gpu-offload-inject"), "run", "--force", "--report", "report.json"
    )
    assert json.loads(Path("report.json").read_text())["calls_gpu"] > 1000
    assert not forced or forced <= failures(package), sorted(forced)
