"""Makes stored calls, as a program of its own: replay.py CALLS RESULTS."""

import pickle
import sys
from pathlib import Path

import numpy as np

from support.fortran import Array, Call


def whole(array: Array) -> Array:
    """An array together with its padding."""
    return array.base if array.ndim == 2 and isinstance(array.base, np.ndarray) else array


def freeze(call: Call) -> bytes:
    """A call with its padding, which pickle alone would drop. An array passed twice stays one."""
    args = {
        name: (whole(value), len(value)) if isinstance(value, np.ndarray) else value
        for name, value in call.args.items()
    }
    return pickle.dumps((call.name, args), protocol=4)


def thaw(frozen: bytes) -> Call:
    name, args = pickle.loads(frozen)
    # An unpickled array may not own its memory, and then `whole` would not find it.
    stored = {key: value for key, value in args.items() if isinstance(value, tuple)}
    owners = {id(array): np.array(array, order="F") for array, _ in stored.values()}
    args |= {key: owners[id(array)][:rows] for key, (array, rows) in stored.items()}
    return Call(name, args)


def made(frozen: bytes) -> Call:
    call = thaw(frozen)
    call.make()
    return call


if __name__ == "__main__":
    calls = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps([freeze(made(call)) for call in calls]))
