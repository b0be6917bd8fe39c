"""Libraries in an image that a user has mounted in a namespace of their own, as Apptainer does."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from estimate.synthetic import estimate
from support import require_tool, run
from tracer.helpers import EXACT, NOBODY, Trace, puppet_program, toy_blas, tracer

JOB = """
squashfuse -f -o allow_other "$1/image" "$1/mounted" &
until [ -e "$1/mounted/libtoyblas.so" ]; do kill -0 $! || exit 1; sleep .02; done
"$2" "load $1/mounted/libtoyblas.so" "gemm 20000 3"
kill $!
wait
"""


@pytest.mark.root
@pytest.mark.parametrize("uid", [0, NOBODY])
def test_calls_into_it_are_seen(uid):
    require_tool("squashfuse")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for inner in ("files", "mounted", "dev"):
            (folder / inner).mkdir()
            os.chown(folder / inner, uid, uid)
        shutil.copy(toy_blas(), folder / "files")
        run(require_tool("mksquashfs"), folder / "files", folder / "image", "-quiet")
        # The machine's own device may be for root alone.
        device = Path("/dev/fuse").stat()
        assert stat.S_ISCHR(device.st_mode)
        numbers = f"{os.major(device.st_rdev)} {os.minor(device.st_rdev)}"
        own_device = (
            f"mount -t tmpfs none {folder}/dev && mknod -m 666 {folder}/dev/fuse c {numbers}"
        )
        own_device += f' && mount --bind {folder}/dev/fuse /dev/fuse && exec "$@"'
        as_user = ("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
        job = (*as_user, "unshare", "-Urm", "sh", "-c", JOB, "sh", folder, puppet_program())
        run(tracer(), *EXACT, "--", "unshare", "-m", "sh", "-c", own_device, "sh", *job)
    assert (Trace().counts("m"), Trace().lost) == ({20000: 3}, {})
    assert estimate("trace.parquet")["calls_s"] > 0
