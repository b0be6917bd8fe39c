"""Matrices stay on the GPU while they are unchanged, and never a moment longer."""

import sys

import pytest

from inject.helpers import PROGRAMS, inject, library, write_profile
from inject.programs.writes import ORDER, WAYS
from support import Children, binary, compile_program, eventually, read_until

WRITES, REUSE = PROGRAMS / "writes.py", PROGRAMS / "reuse.py"
MATRIX, CALLS = 8 * 1000**2, 20


def forced(gpu, *arguments, options=(), env=None, **others):
    env = gpu | {"OPENBLAS_NUM_THREADS": 1} | (env or {})
    return inject("--force", *options, sys.executable, *arguments, env=env, **others)


def matrices(outcome, key="bytes_to_gpu"):
    return outcome.report[key] / MATRIX


def other_kernel(kind):
    return {"LD_PRELOAD": library("other_kernel.c", f"-D{kind}", name=f"lib{kind}.so")}


@pytest.mark.parametrize(
    ("program", "most_sent"),
    [
        ("products", 2.1),
        ("thin_products", 2.1),
        ("parts", 2.1),
        ("slices_in_threads", 2.1),
        ("little_changes", 2.4),
        ("triangle_changes", 1.8),
        # Of three matrices' factors, the first are sent twice and the others never.
        ("solves", 5.8),
        ("cholesky_solves", 4.8),
        ("chain", 4.5),
    ],
)
def test_what_comes_again_is_not_sent_again(gpu, program, most_sent):
    outcome = forced(gpu, REUSE, program)
    assert outcome.report["calls_cpu"] == 0
    assert 1 < matrices(outcome) < most_sent
    assert matrices(outcome, "bytes_spared") > CALLS / 3
    assert outcome.report["not_kept"] is None
    assert "of copying" in outcome.stderr


def test_results_always_come_back(gpu):
    assert forced(gpu, REUSE, "chain").report["bytes_from_gpu"] == CALLS * MATRIX


@pytest.mark.parametrize("option", ["--no-keep", "--frozen"])
def test_keeping_can_be_switched_off(fake_cuda, option):
    outcome = forced(fake_cuda, REUSE, "chain", options=[option])
    assert (matrices(outcome), outcome.report["bytes_spared"]) == (2 * CALLS, 0)


@pytest.mark.parametrize("way", [way.__name__ for way in WAYS] + ["reallocated"])
def test_every_write_is_seen(gpu, way):
    outcome = forced(gpu, WRITES, way)
    assert outcome.report["bytes_spared"] > 30 * 8 * ORDER**2
    assert outcome.report["calls_cpu"] == 0


@pytest.mark.parametrize(
    ("scene", "why"),
    [
        ("shared", "shared memory or a mapped file"),
        ("mapped_file MAP_SHARED", "shared memory or a mapped file"),
        ("mapped_file MAP_PRIVATE", "shared memory or a mapped file"),
        ("pinned before", "could write"),
        ("pinned after", "could write"),
        ("own_userfaultfd before", "userfaultfd itself"),
        ("own_userfaultfd after", "userfaultfd itself"),
    ],
)
def test_nothing_is_kept_where_a_write_could_go_unseen(gpu, scene, why):
    ring = {"RING": library("io_uring.c", name="libring.so")}
    outcome = forced(gpu, WRITES, *scene.split(), env=ring)
    assert why in outcome.report["not_kept"]
    assert why in outcome.stderr
    assert (outcome.report["bytes_spared"] > 0) == scene.endswith("after")


@pytest.mark.gpu
@pytest.mark.parametrize("when", ["before", "after"])
def test_nor_where_the_program_has_cuda_pin_it(when):
    assert "/dev/nvidia" in forced({}, WRITES, "pinned_by_cuda", when).report["not_kept"]


@pytest.mark.parametrize("kernel", ["old", "refuse", "kill"])
def test_without_userfaultfd_every_call_sends_its_matrix(fake_cuda, kernel):
    filtered = [compile_program(PROGRAMS / "no_userfaultfd.c"), kernel]
    env, prefix = (other_kernel("OLD"), []) if kernel == "old" else ({}, filtered)
    why = "Linux 6.7" if kernel == "old" else "seccomp"
    outcome = inject("--force", *prefix, sys.executable, REUSE, "products", env=fake_cuda | env)
    assert matrices(outcome) > CALLS
    assert why in outcome.report["not_kept"]
    with Children() as children:
        doctor = children.start(*prefix, binary("gpu-offload"), "doctor", env=fake_cuda | env)
        assert why in doctor.communicate()[0]


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_among_random_calls(gpu, seed):
    outcome = forced(gpu, WRITES, "mixed", str(seed))
    assert outcome.report["bytes_spared"] > outcome.report["bytes_to_gpu"] / 5


def test_that_fails_when_invalidation_is_switched_off(fake_cuda):
    outcome = forced(fake_cuda, WRITES, "mixed", "0", env=other_kernel("BLIND"), check=False)
    assert outcome.status == 1
    assert "stale" in outcome.stderr


@pytest.mark.parametrize("is_blind", [False, True])
def test_verify_judges_kept_matrices(fake_cuda, is_blind):
    env = other_kernel("BLIND") if is_blind else {}
    outcome = forced(fake_cuda, WRITES, "middle_page", options=["--verify"], env=env, check=False)
    assert outcome.report["bytes_spared"] > 0
    assert "stale" not in outcome.stderr
    disagreements = outcome.report["routines"]["dgemv"]["verified"]["disagreements"]
    assert (outcome.status, disagreements) == ((1, 28) if is_blind else (0, 0))


@pytest.mark.parametrize(
    ("program", "most_rewrites"), [("rewritten", 0.1), ("often_rewritten", 2.1)]
)
def test_what_keeps_changing_is_not_watched(fake_cuda, program, most_rewrites):
    faults = int(forced(fake_cuda, REUSE, program).stdout)
    assert faults < most_rewrites * MATRIX / 4096


@pytest.mark.parametrize("limit", ["card", "option"])
def test_kept_matrices_make_way(fake_cuda, limit):
    card = {"GPU_OFFLOAD_FAKE_MEMORY": 4 * MATRIX} if limit == "card" else {}
    options = ["--max-gpu-memory", str(4 * MATRIX)] if limit == "option" else []
    outcome = forced(fake_cuda, REUSE, "in_turn", options=options, env=card)
    assert outcome.report["calls_cpu"] == 0
    assert outcome.report["bytes_spared"] >= (12 if limit == "card" else 4) * MATRIX


def test_they_leave_as_much_free_as_they_take(fake_cuda):
    card = {"GPU_OFFLOAD_FAKE_MEMORY": 10 * MATRIX, "GPU_OFFLOAD_FAKE_TAKEN": MATRIX * 17 // 2}
    outcome = forced(fake_cuda, REUSE, "products", env=card)
    assert (outcome.report["calls_cpu"], outcome.report["bytes_spared"]) == (0, 0)


def test_they_are_given_back_when_idle(fake_cuda, control):
    command = (binary("gpu-offload-inject"), "run", "--force", sys.executable, REUSE, "then_idle")
    with Children() as children:
        read_until(children.start(*command, env=fake_cuda).stdout, "idle")
        assert control.allocated >= MATRIX
        eventually(lambda: control.allocated == 0)


@pytest.mark.parametrize("case", ["constant", "changing", "old kernel"])
def test_a_vector_goes_to_the_gpu_once_sending_its_matrix_is_repaid(fake_cuda, home, clock, case):
    # Sending the matrix takes 180 s, and a call on it 18 s, so that each would gain 82 s.
    write_profile(home, cpu_s=1, gpu_s=1e-3, startup_s=0, link=1e5)
    slow = library("slow_gemv.c", "-DLIBRARY", name="libslowgemv.so")
    program = compile_program(PROGRAMS / "slow_gemv.c", str(slow), "-Wl,--allow-shlib-undefined")
    env = fake_cuda | clock.env
    if case == "old kernel":
        env["LD_PRELOAD"] += f":{other_kernel('OLD')['LD_PRELOAD']}"
    outcome = inject(program, *["changing"] * (case == "changing"), env=env)
    on_cpu = {"small_gain": 1, "not_reused": 2} if case == "constant" else {"small_gain": 20}
    assert outcome.reasons("dgemv") == on_cpu
    assert (outcome.report["not_kept"] is None) == (case != "old kernel")
