"""A real job of three ranks, under Open MPI."""

from pathlib import Path

from support.compilers import compile_program
from support.machine import PROGRAMS, require_tool
from support.processes import Argument, run


def mpirun() -> tuple[Argument, ...]:
    """Ranks that wait give their CPU up, since there may be fewer of those."""
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np 3"
    return (require_tool("mpirun"), *options.split(), "-x", "OPENBLAS_NUM_THREADS=1")


def ranks_program() -> Path:
    flags = run(require_tool("mpif90"), "--showme").stdout.split()[1:]
    return compile_program(PROGRAMS / "ranks.f90", "-g", *flags, "-lopenblas")
