"""Running scripts that use the package."""

import contextlib
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from support import run
from support.processes import with_home

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

# A product of whole numbers is exact on any hardware, and its order tells it from the others.
PRELUDE = """\
import os, signal, sys, threading, time
from pathlib import Path
import numpy as np
import gpu_offload

def product(n):
    a = np.arange(n * n).reshape(n, n) % 7.0
    assert ((a @ np.eye(n)) == a).all()

def seen(block):
    rows = block.estimate["routines"]
    return sorted(it["n"] for it in rows for _ in range(it["calls"]))

def children():
    return Path(f"/proc/self/task/{threading.get_native_id()}/children").read_text().split()
"""


def script(code: str) -> list[str]:
    """The command that runs `code` after the prelude. Warnings are errors."""
    Path("script.py").write_text(PRELUDE + textwrap.dedent(code))
    return [sys.executable, "-X", "dev", "-W", "error", "script.py"]


def python(code: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run it. It makes its own assertions."""
    return run(*script(code), **options)


def processes(home: Path) -> list[str]:
    """The programs that are running with this test's state folder."""
    found = []
    for process in with_home(home):
        with contextlib.suppress(OSError):
            found.append((process / "exe").readlink().name)
    return found
