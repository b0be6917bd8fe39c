"""The wheel, in a new environment outside the checkout."""

import json
import sys
import sysconfig
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from packages.helpers import SHIM, SYSTEM_PATH, do_main_job, made
from support import binary, run
from support.fake_cuda import install_fake_cuda
from support.notebook import notebook

WHEEL = "test-dist/gpu_offload-*-py3-none-manylinux_2_28_x86_64.whl"
ALONE = {"PATH": SYSTEM_PATH, "PYTHONPATH": ""}
MEASURE = """
import gpu_offload, numpy as np
with gpu_offload.measure() as m:
    np.ones((200, 200)) @ np.eye(200)
print(m.estimate["routines"][0]["routine"])
"""
# NumPy and IPython are borrowed from the tests' own environment.
BORROWED = sysconfig.get_path("purelib")


def pip(python, *arguments):
    run(sys.executable, "-m", "pip", "--python", python, *arguments)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("wheel") / "my env"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip(prefix, "install", "--no-index", made(WHEEL))
    (next(prefix.glob("lib/*/site-packages")) / "borrowed.pth").write_text(BORROWED)
    return prefix


def test_it_needs_nothing_else_and_runs_nothing_by_itself():
    with zipfile.ZipFile(made(WHEEL)) as wheel:
        names = wheel.namelist()
        metadata = message_from_bytes(wheel.read(next(it for it in names if "METADATA" in it)))
    assert metadata["Requires-Python"] == ">=3.9"
    assert all("extra ==" in it for it in metadata.get_all("Requires-Dist"))
    assert metadata.get_all("Provides-Extra") == ["cu12", "cu13"]
    assert ("gpu_offload/py.typed" in names, any(it.endswith(".pth") for it in names)) == (
        True,
        False,
    )


@pytest.mark.root
def test_its_commands_do_the_main_job(venv):
    do_main_job(venv / "bin", python=venv / "bin/python", fleet=False)
    assert (venv / SHIM).with_name("gpu-offload-server").exists()


def test_a_notebook_measures_and_offloads(venv):
    env = ALONE | install_fake_cuda(Path("fake_cuda")) | {"CUDA_VISIBLE_DEVICES": "0"}
    work = "round(np.linalg.eigh(np.ones((300, 300)))[0][-1])"
    with notebook(venv / "bin/python", env) as opened:
        opened.run("import numpy as np\n%load_ext gpu_offload")
        measured, offloaded = (
            opened.run(f"{magic}\n{work}") for magic in ("%%gpu_measure", "%%gpu_offload --force")
        )
    assert (measured.value, offloaded.value) == ("300", "300")
    assert "Where the time went" in measured.displayed[0]["text/html"]
    assert "dsyevd  1 on the GPU" in offloaded.displayed[0]["text/plain"]


def test_it_works_from_pip_install_of_the_checkout():
    python = made("pip-install/bin/python")
    assert run(python, "-c", MEASURE, env=ALONE | {"PYTHONPATH": BORROWED}).stdout == "dgemm\n"


@pytest.mark.root
def test_installed_apart_from_numpy_it_finds_its_commands_and_pips_cuda():
    site, driver = Path("site").resolve(), Path("driver").resolve()
    pip(sys.executable, "install", "--no-index", "--target", site, made(WHEEL))
    env = ALONE | {"PYTHONPATH": site, "LD_LIBRARY_PATH": driver}
    assert run(sys.executable, "-c", MEASURE, env=env).stdout == "dgemm\n"

    install_fake_cuda(site / "nvidia/cu13/lib")
    driver.mkdir()
    (driver / "libcuda.so.1").symlink_to(binary("libgpu_offload_fake_cuda.so"))
    with_a_driver = 'mount -t tmpfs none /dev && touch /dev/null /dev/nvidiactl && exec "$@"'
    product = "import numpy as np; np.ones((200, 200)) @ np.eye(200)"
    command = [
        sys.executable,
        "-m",
        "gpu_offload",
        "--force",
        "--report=report.json",
        "-c",
        product,
    ]
    run("unshare", "-m", "sh", "-c", with_a_driver, "sh", *command, env=env)
    assert json.loads(Path("report.json").read_text())["calls_gpu"] == 1
