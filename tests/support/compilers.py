"""Compiling C, C++ and Fortran test programs, once for each set of flags."""

import functools
import tempfile
from pathlib import Path

from support.machine import require_tool
from support.processes import run

_COMPILERS = {".c": "gcc", ".cc": "g++", ".cpp": "g++", ".f": "gfortran", ".f90": "gfortran"}


@functools.cache
def _build_directory() -> tempfile.TemporaryDirectory[str]:
    """Removed when Python exits. Readable by all, since some tests run programs as another user."""
    directory = tempfile.TemporaryDirectory(prefix="gpu-offload-programs-")
    Path(directory.name).chmod(0o755)
    return directory


@functools.cache
def compile_program(source: Path, *flags: str, name: str | None = None) -> Path:
    """Compile `source` and return the output, which tests share: copy it before changing it.

    `flags` follow the source, so they may name libraries, or `-shared -fPIC`.
    """
    compiler = require_tool(_COMPILERS[source.suffix])
    directory = Path(tempfile.mkdtemp(dir=_build_directory().name))
    directory.chmod(0o755)
    output = directory / (name or source.stem)
    run(compiler, "-O1", "-Wall", source, "-o", output, *flags, cwd=directory)
    return output
