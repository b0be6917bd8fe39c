"""A pool of workers whose BLAS sleeps. Its arguments and variables are listed in its source."""

from pathlib import Path

from support.compilers import compile_program
from support.machine import PROGRAMS


def pool() -> Path:
    """The program, linked to its library."""
    source = PROGRAMS / "pool.c"
    library = compile_program(source, "-DLIBRARY", "-shared", "-fPIC", name="libsleepy.so")
    return compile_program(source, str(library), "-pthread")
