"""Running commands under the launcher, and the profiles and programs that the tests use."""

import contextlib
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import binary, compile_program, run
from support.processes import Argument, with_home

PROGRAMS = Path(__file__).parent / "programs"
OPENBLAS = "-l:libopenblas.so.0"


@dataclass
class Outcome:
    """A finished run and its report."""

    status: int
    stdout: str
    stderr: str
    report: dict[str, Any]

    def on_gpu(self, routine: str) -> int:
        return int(self.report["routines"].get(routine, {}).get("calls_gpu", 0))

    def reasons(self, routine: str) -> dict[str, int]:
        return dict(self.report["routines"][routine]["reasons"])


def launcher(*arguments: Argument, **options: Any) -> subprocess.CompletedProcess[str]:
    """`gpu-offload-inject` with these arguments."""
    return run(binary("gpu-offload-inject"), *arguments, **options)


def inject(*arguments: Argument, **options: Any) -> Outcome:
    """`gpu-offload-inject run` with a report and these options and command."""
    with tempfile.NamedTemporaryFile() as report:
        done = launcher("run", "--report", report.name, *arguments, **options)
        print(done.stderr)  # pytest shows it if the test fails.
        return Outcome(done.returncode, done.stdout, done.stderr, json.load(report))


def servers(home: Path) -> dict[int, str]:
    """The address of each running server of this test, by its id."""
    found = {}
    for process in with_home(home):
        with contextlib.suppress(OSError):
            program, *arguments = (process / "cmdline").read_text(errors="replace").split("\0")
            if program.endswith("gpu-offload-server"):
                found[int(process.name)] = json.loads(arguments[0])["address"]
    return found


def write_profile(
    home: Path,
    *,
    cpu_s: float | dict[int, float],
    gpu_s: float,
    startup_s: float,
    created: int = 1,
    link: float = 1e12,
) -> None:
    """Store a synthetic calibration with these times for a dgemm of order 200, or by order."""
    by_order = cpu_s if isinstance(cpu_s, dict) else {200: cpu_s}
    points = [{"n": n, "cpu_s": seconds, "gpu_s": gpu_s} for n, seconds in by_order.items()]
    machine = dict.fromkeys(("gpu", "cuda", "cpu", "blas"), "synthetic")
    profile = {
        "format_version": 1,
        "name": "synthetic",
        "created": created,
        "machine": {**machine, "gpu_memory_bytes": 0, "threads": 1},
        "startup_s": startup_s,
        "link_bytes_per_s": link,
        "curves": [{"routine": "dgemm", "vectors": False, "first_call_s": 0, "points": points}],
    }
    (home / "profile.json").write_text(json.dumps(profile))


def library(source: str, *flags: str, name: str) -> Path:
    """A shared library from one of the test programs' sources."""
    return compile_program(PROGRAMS / source, "-shared", "-fPIC", *flags, name=name)


def stand_in(*flags: str) -> Path:
    """A BLAS whose dgemm only leaves a mark. See its source for the flags."""
    return library("stand_in.c", *flags, name="libstandin.so")


def products(*flags: str) -> Path:
    """The program that follows a list of steps, on the system's OpenBLAS unless told otherwise."""
    return compile_program(PROGRAMS / "products.c", "-pthread", *(flags or [OPENBLAS]), "-lm")
