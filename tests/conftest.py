"""Fixtures and markers that every test shares."""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import Children, has_gpu, unavailable


def pytest_configure() -> None:
    # A shell's background jobs ignore these, and so would the children that tests send them to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU, and this machine has none")
    if item.get_closest_marker("root") and os.geteuid() != 0:
        unavailable("root, to attach probes")


@pytest.fixture(autouse=True)
def home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty GPU_OFFLOAD_HOME, so that no test sees the user's state or another test's."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GPU_OFFLOAD_HOME", str(path))
    return path


@pytest.fixture(autouse=True)
def _working_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Run each test in its own `tmp_path`, where default outputs such as trace.parquet land."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def children() -> Iterator[Children]:
    """Starts background processes, and ends them when the test ends."""
    with Children() as started:
        yield started
