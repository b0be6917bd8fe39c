"""Timing whole processes on a fair baseline, for the benchmarks."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.machine import binary
from support.processes import run

# OpenBLAS's kernels for each instruction set, best first, with the later ones that include them.
KERNELS = {
    "avx512f": ("SkylakeX", "Cooperlake", "SapphireRapids"),
    "avx2": ("Haswell", "Zen"),
}
LIBRARIES = """
import json, numpy, scipy.linalg, threadpoolctl
print(json.dumps([it for it in threadpoolctl.threadpool_info() if it["user_api"] == "blas"]))
"""


def use_the_whole_cpu() -> str:
    """Give every run all cores and the best kernels, and say which those are.

    OpenBLAS goes by the CPU's model number, and falls back to old kernels on one that it does not
    know. Beside those, any GPU looks good.
    """
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_CORETYPE"):
        os.environ.pop(name, None)
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = {name.strip(): value.strip() for name, _, value in lines}
    best = next((names for flag, names in KERNELS.items() if flag in cpu["flags"].split()), ())
    libraries = json.loads(run(sys.executable, "-c", LIBRARIES).stdout)
    if best and any(it.get("architecture", best[0]) not in best for it in libraries):
        os.environ["OPENBLAS_CORETYPE"] = best[0]
        libraries = json.loads(run(sys.executable, "-c", LIBRARIES).stdout)
    described = {
        f"{it['internal_api']} {it['version']} with {it.get('architecture', 'its own')} kernels"
        f" on {it['num_threads']} threads"
        for it in libraries
    }
    return f"{cpu['model name']}: {'; '.join(sorted(described))}."


def timed(*words: str | Path, **env: str) -> tuple[float, str]:
    """The seconds that a command takes, and what it prints."""
    start = time.perf_counter()
    output = run(*words, env=env, timeout=1200).stdout
    return time.perf_counter() - start, output


@contextmanager
def fresh_state() -> Iterator[dict[str, str]]:
    """The variables for a state with this machine's calibration, no verdict and nothing learned."""
    status = json.loads(run(binary("gpu-offload"), "status", "--json").stdout)
    with tempfile.TemporaryDirectory() as home:
        if status["profile"]["source"] == "calibration":
            own = Path(status["state_dir"]) / "profile.json"
            shutil.copy(own if own.exists() else "/etc/gpu-offload/profile.json", home)
        # This unpacks the shim.
        timed(binary("gpu-offload-inject"), "run", "true", GPU_OFFLOAD_HOME=home)
        yield {"GPU_OFFLOAD_HOME": home}
