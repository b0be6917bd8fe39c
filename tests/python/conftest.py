"""The Python package as it is in the checkout. tests/packages has it from the wheel."""

import os

import pytest

from inject.conftest import fake_cuda, gpu  # noqa: F401
from support import ROOT, binary


@pytest.fixture(autouse=True)
def _package(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tracer/python"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PATH", str(binary("gpu-offload-admit").parent), prepend=os.pathsep)
