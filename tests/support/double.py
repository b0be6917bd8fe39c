"""The CPU-backed stand-in for CUDA. Its variables are listed in injector/double/src/lib.rs."""

import shutil
from pathlib import Path

from support.machine import binary

NAMES = ("libcuda.so.1", "libcublas.so.13", "libcusolver.so.12")


def install_double(folder: Path, *, without: str | None = None) -> dict[str, str]:
    """Lay the double out in `folder` as a CUDA installation; return the variables that select it.

    `without` names a function that this installation lacks.
    """
    folder.mkdir(parents=True, exist_ok=True)
    library = binary("libgpu_offload_double.so")
    if without is not None:
        contents = library.read_bytes()
        name = f"{without}\0".encode()
        assert name in contents, f"the double has no {without}"
        library = Path(shutil.copy(library, folder))
        library.write_bytes(contents.replace(name, b"_" + name[1:]))
    for link in NAMES:
        (folder / link).symlink_to(library)
    return {"GPU_OFFLOAD_CUDA_PATH": str(folder.resolve())}
