"""The CPU-backed stand-in for CUDA. Its variables are listed in tests/fake-cuda/src/lib.rs."""

import ctypes
import mmap
import shutil
from pathlib import Path

from support.machine import binary

NAMES = ("libcuda.so.1", "libcublas.so.13", "libcusolver.so.12")


# The last three befall the process that makes the call.
ONCE, OUT_OF_MEMORY, STICKY, KILL, STOP, HANG = range(6)


class Control(ctypes.Structure):
    """Words shared with the fake CUDA, in whichever process that runs."""

    VARIABLE = "GPU_OFFLOAD_FAKE_CONTROL"
    _fields_ = (
        ("calls", ctypes.c_uint64),  # How many CUDA calls have been made.
        ("fail_at", ctypes.c_uint64),  # The number of the one that is to fail,
        ("failure", ctypes.c_uint64),  # and how: ONCE or the like.
        ("allocated", ctypes.c_uint64),  # The bytes of device memory.
        ("pinned", ctypes.c_uint64),  # Those of pinned memory.
        ("owner", ctypes.c_uint64),  # The id of the process that last made a context.
        ("contexts", ctypes.c_uint64 * 4),  # How many have been made on each card.
        ("held", ctypes.c_uint64),  # How many calls have come to GPU_OFFLOAD_FAKE_HOLD,
        ("is_released", ctypes.c_uint64),  # where they wait while this is zero.
    )

    @classmethod
    def at(cls, path: Path) -> "Control":
        """Those in a file, which is made if need be."""
        with path.open("a+b") as file:
            file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))


def install_fake_cuda(folder: Path, *, without: str | None = None) -> dict[str, str]:
    """Lay it out in `folder` as a CUDA installation; return the variables that select it.

    `without` names a function that this installation lacks.
    """
    folder.mkdir(parents=True, exist_ok=True)
    library = binary("libgpu_offload_fake_cuda.so")
    if without is not None:
        contents = library.read_bytes()
        name = f"{without}\0".encode()
        assert name in contents, f"the fake CUDA has no {without}"
        library = Path(shutil.copy(library, folder))
        library.write_bytes(contents.replace(name, b"_" + name[1:]))
    for link in NAMES:
        (folder / link).symlink_to(library)
    return {"GPU_OFFLOAD_CUDA_PATH": str(folder.resolve())}
