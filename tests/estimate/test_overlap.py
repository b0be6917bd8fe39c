"""Calls from several threads and processes overlap, and share one GPU."""

import pytest
from pytest import approx

from estimate.synthetic import (
    GPU_S,
    STARTUP_S,
    add_footer,
    call,
    estimate,
    process,
    write_profile,
    write_trace,
)


def test_simultaneous_calls_count_once_and_queue_for_the_gpu():
    result = estimate(write_trace([call(2, 6, tid=tid) for tid in range(4)], wall=10))
    assert result["offloadable_s"] == approx(6)
    assert result["predicted_wall_s"] == approx(4 + 4 * GPU_S)


def test_workers_that_would_wait_too_long_for_the_gpu_stay_on_the_cpu():
    rows = [call(2, 1, tid=tid) for tid in range(16)]
    result = estimate(write_trace(rows, wall=3))
    # The seventh would end after 0.7 s, which is not 1.5 times as fast.
    assert {it["route"]: it["calls"] for it in result["routines"]} == {"gpu": 6, "queued": 10}
    assert (result["predicted_wall_s"], result["pays"]) == (approx(3), False)


def test_a_pool_that_outruns_the_gpu_works_on_both_sides():
    rows = [call(2 + i, 1, pid=pid) for pid in range(10, 26) for i in range(10)]
    result = estimate(write_trace(rows, wall=12), gpu=write_profile(startup_s=0.1))
    assert 2 + 160 / (16 + 1 / GPU_S) < result["predicted_wall_s"] < 11


def test_workers_that_drift_apart_do_not_queue_for_a_gpu_that_is_mostly_free():
    slow = [call(2, 7, pid=1, size=8, count=10**7), call(9, 1, pid=1)]
    fast = [call(2, 7.5, pid=2), call(9.5, 0.5, pid=2), call(10, 2, pid=2, size=8, count=10**6)]
    result = estimate(write_trace(slow + fast, wall=12))
    # The fast one's second call comes 7 s before the slow one's, and does not wait for it.
    assert result["predicted_wall_s"] == approx(11 + GPU_S)


def test_the_shim_is_given_the_traced_times_and_their_overlap():
    rows = [call(2, 6, tid=1), call(2, 4, tid=2)]
    (time,) = estimate(write_trace(rows, wall=10))["cpu_times"]
    assert time["routine"] == "dgemm"
    assert (time["seconds"], time["overlap"]) == approx((5, 10 / 6))


def test_independent_processes_each_save_only_their_own_calls():
    busy = {"cpus": 1.0, "process_cpu_ns": 10 * 10**9}
    rows = [call(1 + 2 * i, 2, pid=10 + i, **busy) for i in range(4)]
    result = estimate(write_trace(rows, wall=10), gpu=write_profile(startup_s=0.1))
    assert result["predicted_wall_s"] == approx(8 + GPU_S)


def test_processes_in_turn_add_their_savings_and_share_one_start():
    rows = [call(5 * i, 4, **process(10 + i, 5 * i, 5)) for i in range(3)]
    result = estimate(write_trace(rows, wall=15))
    assert result["predicted_wall_s"] == approx(STARTUP_S + 3 * (1 + GPU_S))


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("workers", [1, 2, 6])
def test_processes_that_start_together_wait_for_one_start(workers, forked):
    rows = [call(0, 20, pid=10 + i, forked=forked) for i in range(workers)]
    result = estimate(write_trace(rows, wall=20))
    assert result["startup_s"] == approx(STARTUP_S)
    assert result["predicted_wall_s"] == approx(STARTUP_S + workers * GPU_S)


def test_processes_that_each_gain_less_than_a_start_repay_it_together():
    rows = [call(2 + i, 0.6, **process(10 + i, 2 + i, 1)) for i in range(8)]
    result = estimate(write_trace([call(0, 0.001, size=8), *rows], wall=10))
    assert (result["pays"], result["warm"]) == (True, ["job.py"])
    assert result["predicted_wall_s"] == approx(10 - 8 * (0.6 - GPU_S))


def test_processes_that_were_running_already_share_one_start_too():
    trace = write_trace([call(0, 5, pid=10 + i) for i in range(8)], wall=5)
    result = estimate(add_footer(trace, 5, source="attach", processes=[]))
    assert result["predicted_wall_s"] == approx(STARTUP_S + 8 * GPU_S)


def test_runs_of_a_warmed_program_that_gain_nothing_lose_nothing():
    rows = [call(2, 3, **process(10, 0, 5))]
    rows += [call(5.5 + i, 0.001, size=8, **process(11 + i, 5 + i, 1)) for i in range(19)]
    result = estimate(write_trace(rows, wall=24))
    assert result["warm"] == ["job.py"]
    assert result["predicted_wall_s"] == approx(21 + GPU_S)


def test_a_thread_that_stays_on_the_cpu_sets_the_pace():
    rows = [call(2, 7, tid=1), call(2, 6, tid=2, size=8, count=10**7)]
    assert estimate(write_trace(rows, wall=10))["predicted_wall_s"] == approx(9)


@pytest.mark.parametrize("ranks", [[], [3], [0, 1]])
def test_a_lone_ranks_verdict_says_that_others_would_share_the_gpu(ranks):
    rows = [call(2, 6, pid=100 + it, is_rank=True, rank=it) for it in ranks] or [call(2, 6)]
    notes = estimate(write_trace(rows, wall=10))["notes"]
    assert any("rank 3 alone" in note for note in notes) == (ranks == [3])
    assert sum("rank" in note for note in notes) == (ranks == [3])


def test_a_coordinator_waits_for_its_workers():
    coordinator = [call(start, 0.001, size=8, tid=1) for start in (1, 9)]
    workers = [call(2, 6, tid=tid) for tid in (2, 3)]
    result = estimate(write_trace(coordinator + workers, wall=10))
    assert result["predicted_wall_s"] == approx(4 + 2 * GPU_S)


@pytest.mark.parametrize(("pool", "large"), [(2, 8), (8, 2)])
def test_a_parallel_phase_does_not_hide_the_gain_of_a_serial_one(pool, large):
    tiny = [call(pool, 5, tid=tid, size=8, count=10**6) for tid in range(4)]
    result = estimate(write_trace([*tiny, call(large, 5, tid=0)], wall=14))
    assert result["predicted_wall_s"] == approx(9 + GPU_S)


@pytest.mark.parametrize(
    ("threads", "cpu_s", "predicted_s"), [(31, 9, 4 + 2 * GPU_S), (1, 9.5, 10), (31, 22, 10)]
)
def test_a_parent_whose_library_only_spins_waits_for_its_pool(threads, cpu_s, predicted_s):
    parent = call(0.5, 0.001, size=8, threads=threads, process_cpu_ns=round((cpu_s + 0.5) * 1e9))
    pool = [call(2, 6, threads=1, **process(pid, 2, 6, ppid=100, forked=True)) for pid in (1, 2)]
    result = estimate(write_trace([parent, *pool], wall=10, ppid=99))
    assert result["predicted_wall_s"] == approx(predicted_s)


def test_a_parent_starts_the_gpu_for_its_forks():
    parent = call(0.5, 0.001, size=8)
    fork = call(1, 8, **process(101, 1, 8, ppid=100, forked=True))
    result = estimate(write_trace([parent, fork], wall=10))
    assert (result["pays"], result["warm"]) == (True, ["job.py"])
    assert result["predicted_wall_s"] == approx(2 + GPU_S)


def test_a_fork_of_a_process_that_used_the_gpu_uses_it_too():
    fork = call(5, 4, **process(101, 5, 4, ppid=100, forked=True))
    result = estimate(write_trace([call(1, 3), fork], wall=10))
    assert {row["route"] for row in result["routines"]} == {"gpu"}
    assert result["predicted_wall_s"] == approx(3 + 2 * GPU_S)


def test_only_programs_that_gain_are_warmed():
    rows = [call(2, 6), call(8.5, 0.001, size=500, pid=101, script="plot.py")]
    assert estimate(write_trace(rows, wall=10))["warm"] == ["job.py"]


def test_traces_share_a_timeline_without_the_time_between_them(tmp_path):
    (tmp_path / "runs" / "later").mkdir(parents=True)
    first = write_trace([call(2, 6)], wall=10, path="runs/a.parquet")
    write_trace([call(2, 6, pid=7)], wall=10, path="runs/beside.parquet")
    write_trace([call(1002, 6)], wall=10, start=1000, path="runs/later/b.parquet")
    result = estimate("runs", first, gpu=write_profile())
    assert result["wall_s"] == approx(20)
    assert result["predicted_wall_s"] == approx(8 + 3 * GPU_S)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_process_that_spans_the_agents_files_starts_the_gpu_once(tmp_path, names):
    (tmp_path / "day" / ".spool").mkdir(parents=True)
    for name, start in zip(names, (0, 10), strict=True):
        # Each file gives the process's totals so far.
        so_far = process(100, 0, start + 10, process_unattributed_ns=(start + 10) * 10**8)
        write_trace([call(start, 6, **so_far)], 10, f"day/{name}.parquet", start, host="node1")
    for unfinished in ["day/.c.parquet", "day/.spool/d.parquet"]:
        (tmp_path / unfinished).write_text("PAR1")
    result = estimate("day")
    assert (result["wall_s"], result["unattributed_s"]) == (approx(20), approx(2))
    assert result["predicted_wall_s"] == approx(8 + STARTUP_S + 2 * GPU_S)


def test_equal_pids_on_two_hosts_are_two_processes_with_a_gpu_each():
    traces = [write_trace([call(2, 6)], 10, f"{host}.parquet", host=host) for host in "ab"]
    result = estimate(*traces)
    assert result["predicted_wall_s"] == approx(4 + GPU_S)
    assert any("several hosts" in note for note in result["notes"])
