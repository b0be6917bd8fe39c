"""The product's main job, and systems to install it on that vanish with the test."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from subprocess import STDOUT

from support import PROGRAMS, ROOT, Children, read_until, run, unavailable
from support.fake_cuda import install_fake_cuda
from support.processes import Argument

SHIM = "lib/gpu-offload/libgpu_offload_shim.so"
# Neither the checkout nor the user's own installation is on it.
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def made(pattern: str) -> Path:
    """The one file below `target` that matches."""
    found = list((ROOT / "target").glob(pattern))
    if len(found) != 1:
        unavailable(f"target/{pattern} (cargo xtask test tests/packages)")
    return found[0]


def private_mounts(children: Children, script: str, *arguments: Argument) -> list[Argument]:
    """Run `script` in a mount namespace of its own, which lasts as long as `children` do.

    Returns the words that run a command in there.
    """
    shell = ["sh", "-ec", f"{script}\necho mounted\nexec cat", "sh", *arguments]
    holder = children.start("unshare", "--mount", "--propagation=private", *shell, stderr=STDOUT)
    read_until(holder.stdout, "mounted")
    # nsenter would open its --wd in the outer namespace.
    return ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", "env", f"--chdir={Path.cwd()}"]


def do_main_job(
    bin_dir: Path,
    within: Sequence[Argument] = (),
    python: Argument = sys.executable,
    fleet: bool = True,
) -> None:
    """Trace, estimate, measure and offload the sample, with the binaries of `bin_dir` alone."""
    shutil.copy(PROGRAMS / "sample.py", ".")
    sample = [python, "sample.py", 300]
    env = install_fake_cuda(Path("fake_cuda")) | {
        "CUDA_VISIBLE_DEVICES": "0",
        "OMP_NUM_THREADS": "1",
        "PATH": f"{bin_dir}:{SYSTEM_PATH}",
    }
    expected = {"dsyrk": 1, "dsyevd": 1, "dgesv": 1, "dgemv": 7}

    def output(*command: Argument) -> str:
        return run(*within, *command, env=env).stdout

    output("gpu-offload-trace", "--max-overhead=off", "-o", "traced.parquet", "--", *sample)
    output("gpu-offload", "measure", "-o", "measured.parquet", *sample)
    for trace in ["traced.parquet", "measured.parquet"]:
        rows = json.loads(output("gpu-offload", "estimate", "--json", trace))["routines"]
        assert Counter(row["routine"] for row in rows for _ in range(row["calls"])) == expected

    if fleet:
        Path("store").mkdir()
        shutil.copy("traced.parquet", "store")
        rows = json.loads(output("gpu-offload", "fleet", "report", "--json", "store"))["rows"]
        assert [row["calls"] for row in rows] == [sum(expected.values())]

    # The sample checks its own residuals, and ends with 1 if one is above rounding level.
    output("gpu-offload", "run", "--force", "--report", "report.json", *sample)
    routines = json.loads(Path("report.json").read_text())["routines"]
    assert {name: routine["calls_gpu"] for name, routine in routines.items()} == expected
