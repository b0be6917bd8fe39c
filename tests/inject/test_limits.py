"""A job that fits its limits without the shim fits them with it."""

import pytest

from inject.helpers import OPENBLAS, PROGRAMS, inject
from support import compile_program
from support.cgroups import limited

# Products then run in tiles, so that the fake CUDA's device takes little of the job's memory.
SMALL_DEVICE = ("--force", "--max-gpu-memory", "16M")
# Its matrix takes 239 MiB.
UPDATE = "update:5600"


@pytest.fixture
def env(fake_cuda):
    return fake_cuda | {"OPENBLAS_NUM_THREADS": "1"}


def growing():
    return compile_program(PROGRAMS / "growing.c", "-pthread", OPENBLAS)


@pytest.mark.root
def test_the_safety_copy_is_given_back_when_the_job_grows(env):
    with limited("memory", "900M") as inside:
        outcome = inject(*SMALL_DEVICE, *inside, growing(), UPDATE, "touch:560", env=env)
    assert outcome.on_gpu("dgemm") == 1


@pytest.mark.root
def test_a_safety_copy_that_no_longer_fits_is_not_made(env):
    with limited("memory", "900M") as inside:
        outcome = inject(*SMALL_DEVICE, *inside, growing(), UPDATE, "touch:250", UPDATE, env=env)
    assert (outcome.on_gpu("dgemm"), outcome.reasons("dgemm")) == (1, {"host_memory": 1})


@pytest.mark.root
def test_processes_that_share_a_limit_do_not_each_count_on_all_of_it(env):
    pool = f'for i in 1 2 3 4 5; do "$0" update:50 {UPDATE} & jobs="$jobs $!"; done'
    pool += "; for job in $jobs; do wait $job || exit; done"
    with limited("memory", "1900M") as inside:
        outcome = inject(*SMALL_DEVICE, *inside, "sh", "-c", pool, growing(), env=env)
    assert outcome.on_gpu("dgemm") + outcome.reasons("dgemm").get("host_memory", 0) == 10


@pytest.mark.root
def test_processes_that_begin_together_start_cuda_once(env):
    pool = 'for i in 1 2 3 4 5 6; do "$0" update:50 & jobs="$jobs $!"; done'
    pool += "; for job in $jobs; do wait $job || exit; done"
    heavy = {"GPU_OFFLOAD_FAKE_HOST_MIB": 230}
    with limited("memory", "900M") as inside:
        outcome = inject("--force", *inside, "sh", "-c", pool, growing(), env=env | heavy)
    assert outcome.on_gpu("dgemm") == 6


@pytest.mark.root
@pytest.mark.parametrize(
    ("flags", "reason"), [([], "host_memory"), (["--verify"], "no_room_to_verify")]
)
def test_with_little_memory_the_call_stays_on_the_cpu(env, flags, reason):
    with limited("memory", "330M") as inside:
        outcome = inject(*SMALL_DEVICE, *flags, *inside, growing(), UPDATE, env=env)
    assert outcome.reasons("dgemm") == {reason: 1}


def test_address_space_is_given_back_when_the_call_ends(env):
    steps = ("update:50", "spare:1000", UPDATE, "touch:620")
    assert inject(*SMALL_DEVICE, growing(), *steps, env=env).on_gpu("dgemm") == 2


@pytest.mark.parametrize("limit", [f"--as={8 << 30}", f"--data={400 << 20}"])
def test_cuda_is_not_started_where_it_would_take_the_address_space(env, limit):
    outcome = inject("--force", "prlimit", limit, growing(), "update:50", env=env)
    assert outcome.reasons("dgemm") == {"host_memory": 1}


@pytest.mark.root
@pytest.mark.parametrize(("limit", "on_gpu"), [(4, 0), (40, 0), (90, 1)])
def test_a_job_gets_all_of_its_threads_but_the_servers_three(env, limit, on_gpu):
    with limited("pids", limit) as inside:
        steps = ("update:1500", f"threads:{limit - 1 - 3 * on_gpu}")
        outcome = inject("--force", *inside, growing(), *steps, env=env)
    assert outcome.on_gpu("dgemm") == on_gpu
    assert outcome.reasons("dgemm") == ({} if on_gpu else {"thread_limit": 1})


def test_the_users_limit_on_threads_counts_too(env):
    outcome = inject("--force", "prlimit", "--nproc=10", growing(), "update:50", env=env)
    assert outcome.reasons("dgemm") == {"thread_limit": 1}


def test_threads_end_when_idle_and_calls_go_on(env):
    steps = ("update:1500", "settle", "update:1500")
    assert inject("--force", growing(), *steps, env=env).on_gpu("dgemm") == 2
