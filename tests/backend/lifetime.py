"""Programs that steer the test double from inside: lifetime.py SCENARIO CALLS."""

import ctypes
import functools
import itertools
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from backend.judge import identical
from backend.replay import freeze, made, thaw
from support import eventually
from support.fortran import Call

ONCE, OUT_OF_MEMORY, STICKY = range(3)


@functools.cache
def double() -> ctypes.CDLL:
    return ctypes.CDLL(f"{os.environ['GPU_OFFLOAD_CUDA_PATH']}/libcuda.so.1")


def failing_at(step: int, kind: int, frozen: bytes) -> tuple[Call, bool]:
    """The call's result, and whether it took as many steps as that."""
    before = double().gpu_offload_double_calls()
    double().gpu_offload_double_fail(ctypes.c_uint64(step), kind)
    result = made(frozen)
    return result, double().gpu_offload_double_calls() - before >= step


def in_child(step: int, kind: int, frozen: bytes) -> tuple[Call, bool]:
    """The same in a process of its own, which starts the GPU and may lose it."""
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
    frozen: bytes,
    every: int = 1,
) -> None:
    """Whichever CUDA call fails, the result is the CPU's or the GPU's, bit for bit."""
    on_gpu, _ = attempt(10**9, ONCE, frozen)
    on_cpu, _ = attempt(1, ONCE, frozen)
    step, reached = 0, True
    while reached:
        step += every
        result, reached = attempt(step, kind, frozen)
        assert identical(result, on_cpu) or identical(result, on_gpu), f"{result} at step {step}"
    assert step > 10


def passing_failures(calls: list[bytes]) -> None:
    for frozen, kind in itertools.product(calls, (ONCE, OUT_OF_MEMORY)):
        sweep(failing_at, kind, frozen)


def some_passing_failures(calls: list[bytes]) -> None:
    """For calls that are too large to fail at every step."""
    for frozen in calls:
        sweep(failing_at, ONCE, frozen, every=7)


def sticky_failures(calls: list[bytes]) -> None:
    for frozen in calls:
        sweep(in_child, STICKY, frozen)


def idle(calls: list[bytes]) -> None:
    """Device memory is kept between calls, and given back when they stop."""
    for _ in range(2):
        made(calls[0])
        assert double().gpu_offload_double_allocated() > 0
        eventually(lambda: double().gpu_offload_double_allocated() == 0, timeout=60)


def reset(calls: list[bytes]) -> None:
    """The host resets the device between two calls."""
    made(calls[0])
    double().gpu_offload_double_reset()
    made(calls[0])


if __name__ == "__main__":
    globals()[sys.argv[1]](pickle.loads(Path(sys.argv[2]).read_bytes()))
