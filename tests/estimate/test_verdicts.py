"""The four verdicts, the breakdown, the next step, parts of traces, and cards."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pytest import approx

from estimate.synthetic import (
    EPOCH_S,
    add_footer,
    call,
    estimate,
    process,
    write_profile,
    write_trace,
)
from support import assert_problem, binary, run

T4 = {"fp32_tflops": 8.1, "fp64_tflops": 0.25, "memory_gb": 16, "memory_gb_per_s": 320, "pcie": 3}


def text(*arguments, **options):
    return run(binary("gpu-offload"), "estimate", "--gpu", write_profile(), *arguments, **options)


def at(seconds):
    return datetime.fromtimestamp(EPOCH_S + seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("seconds", "columns", "options", "verdict"),
    [
        (60, {}, [], "pays"),
        (15, {}, [], "marginal"),
        (15, {}, ["--min-speedup", "1.1"], "pays"),
        (60, {}, ["--min-speedup", "3x"], "marginal"),
        (2, {}, [], "no"),
        (2, {"process_unattributed_ns": 50 * 10**9}, [], "unknown"),
    ],
)
def test_four_verdicts(seconds, columns, options, verdict):
    result = estimate(write_trace([call(30, seconds)], wall=100, **columns), *options)
    assert (result["verdict"], result["pays"]) == (verdict, verdict in ("pays", "marginal"))
    assert ("marginally" in result["reason"]) == (verdict == "marginal")


@pytest.mark.parametrize("value", ["0.5", "nan", "fast"])
def test_a_speed_up_that_is_none_is_refused(value):
    trace = write_trace([call(0, 1)], wall=2)
    assert_problem(text(trace, "--min-speedup", value, check=False), "--min-speedup")


def test_the_breakdown_names_each_part():
    rows = [call(2, 6), call(8, 1, size=20, count=10**5), call(9, 2.5, reach="privileged")]
    trace = write_trace(rows, wall=20, process_cpu_ns=15 * 10**9, process_unattributed_ns=4 * 10**9)
    result = estimate(trace)
    parts = [(it["kind"], round(it["seconds"], 6)) for it in result["breakdown"]]
    assert parts == [
        ("gpu", 6),
        ("waiting", 5),
        ("other_blas", 4),
        ("cpu", 2.5),
        ("own", 1.5),
        ("cpu", 1),
    ]
    assert "too small" in result["breakdown"][-1]["name"]
    assert result["ceiling"] == approx(20 / 14)


@pytest.mark.parametrize("seed", range(10))
def test_it_adds_up_whatever_overlaps(seed):
    rng = random.Random(seed)
    rows = [
        call(
            rng.uniform(0, 9),
            rng.uniform(0, 1),
            size=rng.choice([10, 300, 4000]),
            tid=rng.randrange(4),
            weight=rng.choice([1.0, 3.0]),
            reach=rng.choice(["preload", "preload", "other"]),
        )
        for _ in range(rng.randrange(1, 30))
    ]
    totals = {
        name: rng.randrange(12 * 10**9) for name in ("process_cpu_ns", "process_unattributed_ns")
    }
    breakdown = estimate(write_trace(rows, wall=10, **totals))["breakdown"]
    assert sum(it["seconds"] for it in breakdown) == approx(10)
    assert all(it["seconds"] > 0 for it in breakdown)


def test_the_first_screen_ends_with_the_next_command():
    trace = write_trace([call(2, 60, size=16000)], wall=100)
    screen = text(trace).stdout.splitlines()[:12]
    # Three matrices of 2.048 GB, and a gibibyte for CUDA.
    assert "Next: `gpu-offload run COMMAND`, on a GPU with about 7 GiB of memory or more." in screen
    add_footer(trace, 100, source="attach", saw_exit=False)
    assert "`sudo gpu-offload attach --level 7 100`" in text(trace, "--level", 7).stdout


def test_levels_that_agree_are_one_row():
    lines = text(write_trace([call(2, 6)], wall=10)).stdout.splitlines()
    assert [line.split()[0] for line in lines if "<- this verdict" in line] == ["1-10"]


@pytest.fixture
def two_jobs():
    first, second = process(1, 0, 40, job="7"), process(2, 60, 20, job="8")
    return write_trace(
        [call(5, 10, **first), call(25, 10, **first), call(62, 16, **second)], wall=100
    )


@pytest.mark.parametrize(
    ("options", "wall_s", "calls_s"),
    [
        (["--job", "7"], 40, 20),
        (["--job", " 8"], 20, 16),
        (["--since", at(20)], 80, 26),
        (["--until", at(30)], 30, 15),
        (["--job", "7", "--since", at(20), "--until", at(70)], 20, 10),
    ],
)
def test_a_part_of_the_traces(two_jobs, options, wall_s, calls_s):
    result = estimate(two_jobs, *options)
    assert (result["wall_s"], result["calls_s"]) == approx((wall_s, calls_s))


def test_a_part_that_is_empty_names_what_there_is(two_jobs):
    assert_problem(text(two_jobs, "--job", "9", check=False), "no job 9", "7, 8")
    assert_problem(
        text(two_jobs, "--since", at(200), check=False), "nothing was traced", at(0)[:19]
    )


def test_a_parts_verdict_is_not_stored(home):
    write_profile(home / "profile.json")
    trace = add_footer(write_trace([call(2, 6)], wall=10), 10)
    run(binary("gpu-offload"), "estimate", trace, "--until", at(9))
    assert not (home / "verdicts").exists()
    run(binary("gpu-offload"), "estimate", trace)
    assert (home / "verdicts").exists()


def test_cards_with_little_double_precision_do_not_pay_for_it():
    trace = write_trace([call(2 + 0.15 * i, 0.14) for i in range(200)], wall=40)
    paying = {it["name"] for it in estimate(trace, gpu="all")["gpus"] if it["pays"]}
    assert paying >= {"h100", "h200", "b200", "a100", "v100"}
    assert not paying & {"b300", "t4", "l4", "a10"}


def test_a_data_sheet_describes_another_card():
    trace = write_trace([call(2, 6)], wall=10)
    Path("mine.json").write_text("\ufeff" + json.dumps(T4))
    mine, known = (estimate(trace, gpu=name) for name in ("mine.json", "t4"))
    assert (mine["gpu"]["name"], mine["gpu"]["derived"]) == ("mine", True)
    assert mine["predicted_wall_s"] == known["predicted_wall_s"]
    for wrong, cause in [({"fp64_tflops": 254}, "fp64_tflops is 254"), ({"vram": 1}, "vram")]:
        Path("mine.json").write_text(json.dumps(T4 | wrong))
        refused = run(binary("gpu-offload"), "estimate", "--gpu", "mine.json", trace, check=False)
        assert_problem(refused, cause, "write it like")
