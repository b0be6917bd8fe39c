"""Programs that have their BLAS linked in, and those that have no loader at all."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from inject.helpers import PROGRAMS, inject, launcher, products, write_profile
from support import binary, compile_program, eventually, read_until, run

ROUTINES = ("dgemm", "dsyrk", "dgemv", "dgesv", "dsyevr")


LINKING = {
    "libopenblas.a": lambda: ["-l:libopenblas.a"],
    "static": lambda: ["-static", "-lopenblas"],
}


def static_products(*flags):
    """It never loads the driver, but links to the means."""
    return products("-static", "-w", *(flags or ["-lopenblas"]))


@pytest.mark.parametrize("options", [[], ["--verify"]])
@pytest.mark.parametrize("linking", LINKING)
def test_fortran_is_reached_and_right(fake_cuda, linking, options):
    program = compile_program(PROGRAMS / "static.f90", *LINKING[linking]())
    outcome = inject("--force", *options, program, env=fake_cuda)
    assert outcome.stdout == run(program).stdout == "singular at 1\n"
    assert [outcome.on_gpu(it) for it in ROUTINES] == [1] * len(ROUTINES)
    assert outcome.reasons("dpotrf") == {"singular": 1}
    assert (outcome.report["injected"], outcome.report["reason"]) == (True, None)
    assert outcome.stderr.count("all agree") == len(options) * len(ROUTINES)


def test_threads_forks_and_closed_descriptors(gpu):
    steps = ["trap", "close", "wait", "1100", "fork", "threads", "40x3"]
    outcome = inject("--force", static_products(), *steps, env=gpu)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("no child\n", 1 + 2 * 8 * 3)


def test_a_position_independent_one_with_wide_integers(fake_cuda):
    source = str(PROGRAMS / "stand_in.c")
    program = products("-static-pie", "-fPIE", "-w", "-DWIDE", source)
    outcome = inject("--force", program, "50", env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("", 1)


def test_only_large_calls_are_handed_over(fake_cuda, home):
    write_profile(home, cpu_s=10, gpu_s=0.001, startup_s=0)
    done = launcher("run", static_products(), "300x5", "800", env=fake_cuda)
    assert (done.stdout, done.stderr.count("1 call ran on the GPU and 0 on the CPU")) == ("", 1)
    (verdict,) = (home / "verdicts").iterdir()
    assert json.loads(verdict.read_text())["pays"]


def test_a_child_that_outlives_the_launcher_gets_the_cpus_result(fake_cuda, control, children):
    env = fake_cuda | {"GPU_OFFLOAD_FAKE_HOLD": "cublasDgemm_v2"}
    command = [binary("gpu-offload-inject"), "run", "--force", static_products()]
    process = children.start(*command, "fork", "60", "60", "pause", env=env)
    eventually(lambda: control.held)
    os.kill(process.pid, signal.SIGKILL)
    assert read_until(process.stdout, "") == "paused"
    control.is_released = 1


def test_it_has_its_own_signal_mask_and_no_tracer(fake_cuda, children):
    def status(process):
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        return [it for it in lines if it.startswith(("SigBlk", "SigIgn", "TracerPid"))]

    def start(*prefix):
        def block():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

        process = children.start(*prefix, program, "pause", env=fake_cuda, preexec_fn=block)
        read_until(process.stdout, "paused")
        return process.pid

    program = static_products()
    parent = start(binary("gpu-offload-inject"), "run", "--force")
    started = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    (command,) = (it for it in started if Path(f"/proc/{it}/exe").resolve() == program)
    assert status(command) == status(start())


def test_one_without_symbols_runs_and_is_said_to_be_out_of_reach(fake_cuda):
    program = Path(shutil.copy(static_products(), "stripped")).resolve()
    run("strip", program)
    outcome = inject("--force", program, "50", env=fake_cuda)
    assert (outcome.stdout, outcome.report["injected"]) == ("", False)
    assert "symbol table" in outcome.report["reason"]
