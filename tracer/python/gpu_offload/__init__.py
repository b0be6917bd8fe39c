"""Tells whether a GPU would speed up the BLAS and LAPACK calls of Python code, and runs them there.

    with gpu_offload.measure() as m:
        ...
    print(m)

    gpu_offload.enable()

Importing it changes nothing. All of it applies to the whole process and its descendants, whichever
thread asks.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _modes
from ._blocks import Measurement, Offloading
from ._commands import Error

__all__ = ["Error", "Measurement", "Offloading", "disable", "enable", "measure", "offload"]


def measure(
    *, gpu: str | None = None, level: int = 5, min_speedup: float | None = None
) -> Measurement:
    """A context manager that runs its block on the CPU, and predicts what a GPU would gain.

    `gpu` names a built-in profile or a profile's file. `level` is from 1 (only sure, large wins)
    to 10 (borderline calls too). A gain below `min_speedup` is called marginal.
    """
    options = {"gpu": gpu, "level": level, "min-speedup": min_speedup}
    return Measurement([f"--{name}={it}" for name, it in options.items() if it is not None])


def offload(*, level: int = 5, force: bool = False) -> Offloading:
    """A context manager that runs its block's calls on the GPU where that pays.

    With `force`, every call that can run there does, whether it pays or not.
    """
    if level not in range(1, 11):
        raise Error(f"level is a whole number from 1 to 10, not {level!r}")
    return Offloading([f"--level={int(level)}", *(["--force"] if force else [])])


def enable(*, level: int = 5, force: bool = False) -> bool:
    """Offload from now on, as `offload` does for a block. Returns whether calls are being routed.

    If they cannot be, as with no GPU, that is said once on standard error.
    """
    return _modes.enable(offload(level=level, force=force))


def disable() -> Mapping[str, Any] | None:
    """End all offloading. Returns the report of the calls since `enable`, if that was in force."""
    enabled = _modes.disable()
    return enabled.report if isinstance(enabled, Offloading) else None


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext gpu_offload` calls this."""
    from ._magics import GpuMagics

    shell.register_magics(GpuMagics)
