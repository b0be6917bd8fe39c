"""The predicted time of one thread's calls, against figures worked out by hand."""

import pytest
from pytest import approx

from estimate.synthetic import (
    GPU_S,
    STARTUP_S,
    add_footer,
    call,
    estimate,
    write_profile,
    write_trace,
)

EIGH = {"routine": "dsyevd", "flags": "VL", "m": 0, "k": 0}


def test_large_calls_pay_and_the_json_keeps_its_contract():
    result = estimate(write_trace([call(2, 3), call(6, 3)], wall=10))
    assert result["pays"] is True
    assert result["wall_s"] == approx(10)
    assert result["offloadable_s"] == approx(6)
    assert result["predicted_wall_s"] == approx(4 + 2 * GPU_S)
    assert result["speedup"] == approx(10 / 4.2)
    assert result["bytes_moved"] == 2 * 3 * 4000 * 4000 * 8
    assert result["warm"] == ["job.py"]
    assert [level["level"] for level in result["levels"]] == list(range(1, 11))
    assert all(level["predicted_wall_s"] == approx(4.2) for level in result["levels"])


@pytest.mark.parametrize(("start", "wait"), [(0, STARTUP_S), (0.25, 0.75), (2, 0)])
def test_start_up_is_charged_where_the_program_does_not_hide_it(start, wait):
    result = estimate(write_trace([call(start, 5)], wall=10))
    assert result["startup_s"] == approx(wait)
    assert result["predicted_wall_s"] == approx(5 + GPU_S + wait)


@pytest.mark.parametrize(("start", "wait"), [(0, 0.75), (0.5, 0.25), (3, 0)])
def test_nobody_waits_for_the_part_of_a_profiles_start_up_that_was_teardown(start, wait):
    trace = write_trace([call(start, 3), call(start + 3, 3)], wall=10)
    result = estimate(trace, gpu=write_profile(exit_s=0.25))
    assert result["startup_s"] == approx(wait)
    assert result["predicted_wall_s"] == approx(4 + 2 * GPU_S + wait)


@pytest.mark.parametrize(
    ("program", "start", "wait"), [("python3", 0.1, 1), ("python3", 0.5, 0.8), ("solver", 0.5, 0.5)]
)
def test_python_starts_the_gpu_only_once_it_has_imported_numpy(program, start, wait):
    trace = add_footer(write_trace([call(start, 5)], wall=10), 10, program=program)
    assert estimate(trace)["predicted_wall_s"] == approx(5 + GPU_S + wait)


@pytest.mark.parametrize(
    ("source", "paused", "wall"), [("command", 0.5, 9.5), ("command", 4, 7), ("attach", 0.5, 10)]
)
def test_the_tracers_pauses_are_neither_predicted_nor_counted_as_a_gain(source, paused, wall):
    trace = write_trace([call(3, 5)], wall=10)
    result = estimate(add_footer(trace, 10, source=source, paused_ns=round(paused * 1e9)))
    assert result["wall_s"] == approx(wall)
    assert any("paused" in note for note in result["notes"]) == (wall < 10)
    assert result["predicted_wall_s"] == approx(wall - 5 + GPU_S + result["startup_s"])


def test_each_routine_pays_for_its_first_call_once():
    trace = write_trace([call(1, 2, **EIGH), call(3, 2), call(5, 2)], wall=10)
    result = estimate(trace, gpu=write_profile(first_call_s=0.3))
    # The second routine's kernels load in the background while the first one computes.
    assert result["predicted_wall_s"] == approx(4 + 3 * GPU_S + 0.3 + (0.3 - GPU_S))
    assert [kernel["routine"] for kernel in result["kernels"]] == ["dsyevd", "dgemm"]


def test_calls_that_gain_less_than_the_rest_of_start_up_do_not_wait_for_it():
    result = estimate(write_trace([call(i / 4, 0.25) for i in range(40)], wall=10))
    assert {row["route"]: row["calls"] for row in result["routines"]} == {"start_up": 4, "gpu": 36}
    assert result["predicted_wall_s"] == approx(1 + 36 * GPU_S)


def test_the_range_spans_a_faster_gpu_and_a_slower_one_that_starts_late():
    result = estimate(write_trace([call(2, 6)], wall=10))
    factor = result["gpu"]["error_factor"]
    assert result["predicted_range"]["low_s"] == approx(0.8 * (4 + GPU_S / factor))
    assert result["predicted_range"]["high_s"] == approx(4 + (GPU_S + STARTUP_S) * factor)


def test_the_range_of_a_long_program_allows_for_its_own_work_to_vary():
    result = estimate(write_trace([call(100, 100)], wall=200))
    assert result["predicted_range"] == approx({"low_s": 80, "high_s": 120}, abs=0.2)


def test_the_range_promises_no_faster_own_work_where_nothing_is_offloaded():
    result = estimate(write_trace([call(2, 0.01)], wall=10))
    assert result["predicted_range"] == {"low_s": approx(10), "high_s": approx(10)}


def test_a_near_miss_has_a_range_that_reaches_a_gain():
    trace = write_trace([call(2 + i * 0.14, 0.14) for i in range(100)], wall=16)
    result = estimate(trace, gpu=write_profile(derived=True))
    assert not result["pays"]
    assert result["predicted_range"] == {"low_s": approx(2 + 100 * GPU_S / 2), "high_s": approx(16)}


def test_a_short_program_does_not_repay_start_up():
    result = estimate(write_trace([call(0.1, 0.6)], wall=0.8))
    assert (result["pays"], result["warm"]) == (False, [])
    assert result["predicted_wall_s"] == result["wall_s"]
    assert "start-up" in result["reason"]
    assert result["routines"][0]["route"] == "start_up"


def test_a_gain_that_is_not_worth_the_risk_of_start_up_does_not_pay():
    result = estimate(write_trace([call(1, 1.2)], wall=2.3))
    assert result["speedup"] > 1.9
    assert result["predicted_range"]["high_s"] > result["wall_s"]
    assert result["pays"] is False


def test_higher_levels_take_calls_that_gain_less():
    trace = write_trace([call(2 + i * 0.2, 0.125) for i in range(400)], wall=85)
    result = estimate(trace)
    assert [level["saved_s"] for level in result["levels"]] == approx([0] * 7 + [10] * 3, abs=1e-3)
    assert result["pays"] is False
    assert any("--level 8" in advice for advice in result["advice"])
    assert estimate(trace, "--level", "8")["pays"] is True


def test_nested_calls_are_not_counted_twice():
    inner = [call(2 + i, 0.9, depth=1) for i in range(5)]
    result = estimate(write_trace([*inner, call(2, 6, **EIGH)], wall=10))
    assert result["offloadable_s"] == approx(6)
    assert [row["routine"] for row in result["routines"]] == ["dsyevd"]


@pytest.mark.parametrize("reach", ["static", "julia", "direct", "from_the_future"])
def test_calls_that_no_preload_can_take_are_reported_and_not_credited(reach):
    result = estimate(write_trace([call(1, 8, reach=reach)], wall=10))
    assert (result["pays"], result["offloadable_s"], result["speedup"]) == (False, 0, 1)
    assert result["long_calls_s"] == result["unreachable_s"] == approx(8)
    assert "cannot take" in result["reason"]
    assert any("not credited" in note for note in result["notes"])


def test_a_static_programs_calls_are_credited_with_their_further_copies():
    direct, static = (
        estimate(write_trace([call(1, 8, reach=it)], wall=10)) for it in ("preload", "proxy")
    )
    assert static["pays"]
    assert static["predicted_wall_s"] > direct["predicted_wall_s"]
    assert any("directly before that program" in note for note in static["notes"])


def test_such_calls_are_not_blamed_where_they_take_almost_no_time():
    result = estimate(write_trace([call(1, 0.05, reach="static")], wall=10))
    assert "calls of 1 ms or more take 1% of the time" in result["reason"]


@pytest.mark.parametrize(
    ("columns", "route"),
    [
        ({"routine": "dgemm_batch", "flags": "NNG", "batch": 2}, "unsupported_option"),
        ({"routine": "dgeev", "flags": "VV", "m": 0, "k": 0}, "unsupported_option"),
        ({"routine": "zgemm"}, "not_calibrated"),
        ({**EIGH, "n": 19_000}, "out_of_memory"),
        ({"routine": "dgesdd", "flags": "N", "m": 32_768, "n": 32_768, "k": 0}, "too_large"),
    ],
)
def test_calls_that_the_router_keeps_say_why(columns, route):
    result = estimate(write_trace([call(1, 8, **columns)], wall=10))
    assert (result["pays"], result["speedup"]) == (False, 1)
    assert result["routines"][0]["route"] == route
    assert result["routines"][0]["why"] in result["reason"]


@pytest.mark.parametrize(
    ("routine", "flags", "m", "n", "fits"),
    [("dpotrf", "L", 0, 25_000, True), ("dgesdd", "N", 20_000, 20_000, False)],
)
def test_what_fits_a_card_of_16_gb_depends_on_the_routine(routine, flags, m, n, fits):
    trace = write_trace([call(1, 900, routine=routine, flags=flags, m=m, n=n, k=0)], wall=1000)
    (row,) = estimate(trace, gpu="rtx5080")["routines"]
    assert row["route"] == ("gpu" if fits else "out_of_memory")


def test_a_call_under_way_at_the_start_leaves_the_verdict_open():
    under_way = call(0, 30, size=0, routine="dsyevd", flags="", cut="start")
    result = estimate(write_trace([under_way], wall=30))
    assert (result["pays"], result["conclusive"]) == (False, False)
    assert result["long_calls_s"] == result["unattributed_s"] == approx(30)
    assert "cannot tell" in result["reason"]


def test_inner_calls_of_an_outer_one_that_was_missed_leave_the_verdict_open():
    result = estimate(write_trace([call(1, 8, reach="internal")], wall=10))
    assert (result["conclusive"], result["speedup"]) == (False, 1)
    assert result["unreachable_s"] == approx(8)


def test_sampled_time_in_no_call_leaves_the_verdict_open():
    trace = write_trace([call(0, 1e-5, size=8)], wall=30, process_unattributed_ns=27 * 10**9)
    result = estimate(trace)
    assert result["conclusive"] is False
    assert result["unattributed_s"] == approx(27)


def test_a_call_cut_at_the_end_is_credited_for_the_part_that_was_seen():
    # The profile's CPU takes 128 s for this call and its GPU 2 s, so a quarter of it was seen.
    result = estimate(write_trace([call(8, 32, size=16000, cut="end")], wall=40))
    assert result["predicted_wall_s"] == approx(8 + 2 / 4)
    assert any("end was not seen" in note for note in result["notes"])


def test_weights_scale_calls_and_time_and_their_error_widens_the_range():
    exact = estimate(write_trace([call(2, 2, weight=4.0)], wall=20))
    sampled = estimate(write_trace([call(2, 2, weight=4.0, error_ns=10**9)], wall=20))
    assert exact["routines"][0]["calls"] == 4
    assert sampled["predicted_wall_s"] == exact["predicted_wall_s"] == approx(12 + 4 * GPU_S)
    assert sampled["predicted_range"]["low_s"] == approx(exact["predicted_range"]["low_s"] - 2)
    slow_gpu_s = (4 * GPU_S + STARTUP_S) * sampled["gpu"]["error_factor"]
    assert sampled["predicted_range"]["high_s"] == approx(12 + slow_gpu_s + 2)


def test_weights_cannot_save_more_than_the_run_lasted():
    result = estimate(write_trace([call(2, 2, weight=50.0)], wall=10))
    assert 0 < result["predicted_wall_s"] < 10
    assert result["offloadable_s"] <= 10


def test_the_table_groups_by_routine_and_size():
    rows = [call(2, 2), call(5, 1, size=3900), call(7, 0.5, size=8, count=10**6)]
    table = estimate(write_trace(rows, wall=10))["routines"]
    cells = [(row["n"], row["one_size"], row["calls"], row["route"]) for row in table]
    assert cells == [(4000, False, 2, "gpu"), (8, True, 10**6, "too_small")]


@pytest.mark.parametrize(
    ("columns", "threads"),
    [({}, 12), ({"trace_cpus": 2.0}, 2), ({"program": "R"}, 1), ({"n": 1000, "count": 10}, 1)],
)
def test_numpys_copies_around_large_solvers_are_shared_among_threads(columns, threads):
    def result(copy_s):
        job = {"trace_ran_ns": 10**10, "trace_cpus": 16.0, "trace_copy_ns": copy_s * 10**9}
        return estimate(write_trace([{**call(4, 6, **EIGH), **job, **columns}], wall=10))

    without, copying = result(0), result(3)
    saved_s = without["predicted_wall_s"] - copying["predicted_wall_s"]
    assert (saved_s, copying["copy_saving_s"]) == approx((3 - 3 / threads,) * 2)
    assert copying["predicted_range"]["high_s"] == without["predicted_range"]["high_s"]
    assert copying["ceiling"] == approx(10 / (4 - saved_s))
    assert any("NumPy's copies" in note for note in copying["notes"]) == (threads > 1)
