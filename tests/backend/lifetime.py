"""Programs that steer the fake CUDA through its control file: lifetime.py SCENARIO CALLS."""

import functools
import itertools
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from backend.judge import identical
from backend.replay import freeze, made, thaw
from support import eventually
from support.fake_cuda import KILL, ONCE, OUT_OF_MEMORY, STICKY, Control
from support.fortran import Call


class Case(NamedTuple):
    """A frozen call, and what it gives with no shim.

    Failing the first CUDA call is no way to get that: the call may still run on the GPU.
    """

    given: bytes
    plain: bytes


@functools.cache
def control() -> Control:
    return Control.at(Path(os.environ[Control.VARIABLE]))


def failing_at(step: int, kind: int, frozen: bytes) -> tuple[Call, bool]:
    """The call's result, and whether it took as many steps as that."""
    control().failure, control().fail_at = kind, control().calls + step
    result = made(frozen)
    return result, control().calls >= control().fail_at


def in_child(step: int, kind: int, frozen: bytes) -> tuple[Call, bool]:
    """The same in a process of its own, which remembers no earlier failure to start."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writer, "wb") as stream:
                result, reached = failing_at(step, kind, frozen)
                pickle.dump((freeze(result), reached), stream)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        outcome, reached = pickle.load(pipe)
    os.waitpid(child, 0)
    return thaw(outcome), reached


def sweep(
    attempt: Callable[[int, int, bytes], tuple[Call, bool]],
    kind: int,
    case: Case,
    every: int = 1,
) -> None:
    """Whichever CUDA call fails, the result is the CPU's or the GPU's, bit for bit."""
    on_gpu, _ = attempt(10**9, ONCE, case.given)
    on_cpu = thaw(case.plain)
    step, reached = 0, True
    while reached:
        step += every
        result, reached = attempt(step, kind, case.given)
        assert identical(result, on_cpu) or identical(result, on_gpu), f"{result} at step {step}"
    assert step > 10


def passing_failures(cases: list[Case]) -> None:
    for case, kind in itertools.product(cases, (ONCE, OUT_OF_MEMORY)):
        sweep(failing_at, kind, case)


def some_passing_failures(cases: list[Case]) -> None:
    """For calls that are too large to fail at every step."""
    for case in cases:
        sweep(failing_at, ONCE, case, every=7)


def sticky_failures(cases: list[Case]) -> None:
    for case in cases:
        sweep(in_child, STICKY, case)


def killed_servers(cases: list[Case]) -> None:
    """Each call after the first has to find a new server."""
    for case in cases:
        sweep(failing_at, KILL, case)


def idle(cases: list[Case]) -> None:
    """Device and pinned memory are kept between calls, and given back when they stop."""
    for _ in range(2):
        made(cases[0].given)
        assert control().allocated > 0
        assert control().pinned > 0
        eventually(lambda: control().allocated == control().pinned == 0, timeout=60)


if __name__ == "__main__":
    pairs = pickle.loads(Path(sys.argv[2]).read_bytes())
    globals()[sys.argv[1]]([Case(*pair) for pair in pairs])
