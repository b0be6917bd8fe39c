"""The estimator and the running system, given the same calls, come to the same routes and verdict.

The programs are synthetic, and their times are on the test's clock. No size comes often enough for
the shim to try the other side, which an estimate leaves out.
"""

import json
import random
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from inject.helpers import inject, products, stand_in, write_profile
from support import binary, run

GPU_S = 100
# No level demands nearly one of these speed-ups, and no sum of gains is nearly a start-up.
SPEEDUPS = (0.5, 1.25, 1.7, 2.5, 3.5, 30)
STARTUPS_S = (32.5, 777.5, 4322.5)


def routes(outcome):
    return Counter(outcome.reasons("dgemm"), gpu=outcome.on_gpu("dgemm"))


@pytest.mark.parametrize("seed", range(30))
def test_routes_and_verdicts(fake_cuda, clock, home, seed):
    rng = random.Random(seed)
    cpu_s = {n: GPU_S * rng.choice(SPEEDUPS) for n in (160, 200, 250, 320)}
    startup_s, level, forks = rng.choice(STARTUPS_S), rng.randint(1, 10), seed % 3 == 0
    write_profile(home, cpu_s=cpu_s, gpu_s=GPU_S, startup_s=startup_s)
    env = fake_cuda | clock.env | {f"MS_{n}": 1000 * seconds for n, seconds in cpu_s.items()}
    env["GPU_OFFLOAD_FAKE_SLOW"] = f"cublasDgemm_v2:{1000 * GPU_S}"
    orders = rng.sample(3 * [20, *cpu_s], rng.randint(1, 12))
    own_s = startup_s + rng.choice([0, 200_000])
    command = [products(str(stand_in())), f"+{own_s}", *["fork"] * forks, *orders]

    inject("--level", level, *command, env=env)
    (stored,) = (home / "verdicts").iterdir()
    learned = json.loads(stored.read_text())
    shutil.rmtree(home / "learned", ignore_errors=True)
    run(binary("gpu-offload"), "measure", *command, env=env)
    # The scheduler knows nothing of the test's clock, and its figures make that time look idle.
    trace = pq.read_table("trace.parquet").drop_columns("trace_ran_ns")
    pq.write_table(trace.replace_schema_metadata(), "trace.parquet")
    estimate = ("estimate", "--json", "--level", level, "trace.parquet")
    predicted = json.loads(run(binary("gpu-offload"), *estimate, env=env).stdout)
    expected = Counter()
    for row in predicted["routines"]:
        expected[row["route"]] += row["calls"]

    if predicted["pays"]:
        assert routes(inject("--level", level, *command, env=env)) == expected
    if forks:
        return
    # An estimate also allows for the profile's errors, and for a start in the background.
    wall_s = predicted["wall_s"]
    gain_s = sum(it["cpu_s"] - it["gpu_s"] for it in predicted["routines"] if it["gpu_s"])
    if not 0.5 < gain_s / (startup_s + 0.05 * wall_s) < 2:
        assert (learned["pays"], learned["warm"]) == (predicted["pays"], predicted["warm"])


@pytest.mark.parametrize("sleeps", [False, True])
def test_a_run_is_judged_by_the_time_in_which_it_worked(fake_cuda, clock, home, sleeps):
    write_profile(home, cpu_s={200: 5 * GPU_S}, gpu_s=GPU_S, startup_s=STARTUPS_S[0])
    env = fake_cuda | clock.env | {"MS_200": 5000 * GPU_S}
    env["GPU_OFFLOAD_FAKE_SLOW"] = f"cublasDgemm_v2:{1000 * GPU_S}"
    env |= {"TEST_CLOCK_SLEEPS": "1"} if sleeps else {}
    inject(products(str(stand_in())), "+200000", "200x3", env=env)
    (stored,) = (home / "verdicts").iterdir()
    assert json.loads(stored.read_text())["pays"] == sleeps
