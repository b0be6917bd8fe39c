"""Helpers for tests and benchmarks that run real programs under the real binaries."""

from support.compilers import compile_program
from support.machine import (
    LIB_DIR,
    PROGRAMS,
    ROOT,
    binary,
    environment,
    has_gpu,
    lapack_tests,
    require_path,
    require_tool,
    unavailable,
)
from support.processes import Children, assert_problem, eventually, read_until, run

__all__ = [
    "LIB_DIR",
    "PROGRAMS",
    "ROOT",
    "Children",
    "assert_problem",
    "binary",
    "compile_program",
    "environment",
    "eventually",
    "has_gpu",
    "lapack_tests",
    "read_until",
    "require_path",
    "require_tool",
    "run",
    "unavailable",
]
