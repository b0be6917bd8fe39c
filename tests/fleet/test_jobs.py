"""Jobs of several processes and hosts, and what a number of GPUs would win of them."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pytest import approx

from agent.helpers import Agent
from estimate.synthetic import EPOCH_S, call, estimate, process, write_profile, write_trace
from fleet.helpers import busy, column, fleet, report, sql, write_file
from support import Children, assert_problem, binary, run
from support.mpi import mpirun, ranks_program
from tracer.helpers import inside, own_cgroup


def saving_s(result):
    return result["wall_s"] - result["starved_s"] - result["predicted_wall_s"]


@pytest.mark.parametrize("recorder", ["measure", pytest.param("agent", marks=pytest.mark.root)])
def test_report_and_estimate_agree_on_three_ranks(recorder):
    Path("out").mkdir()
    if recorder == "measure":
        measure = (binary("gpu-offload"), "measure", "-o", "out/%r.parquet")
        run(*mpirun(), *measure, ranks_program(), 40)
    else:
        with own_cgroup() as group, Children() as children:
            agent = Agent(children, group, {"max_overhead": "2%"})
            run(*inside(group), *mpirun(), ranks_program(), 40)
            agent.stop()
    gpu = write_profile(startup_s=0.01)
    for options, gpus in [((), 1), (("--gpu-per-rank",), 3)]:
        alone, [row] = estimate("out", *options, gpu=gpu), report("out", *options, gpu=gpu)["rows"]
        assert (row["key"], row["jobs"], row["processes"]) == ("ranks", 1, 3)
        assert (alone["pays"], row["peak_gpus"]) == (True, gpus)
        assert row["saving_s"] == approx(saving_s(alone), rel=0.02)


def test_a_pools_workers_share_a_gpu_and_are_their_scripts():
    parent = busy(10, 0, 1, script="fit.py")
    parent[0] |= process(10, 0, 24)
    workers = [row for pid in range(11, 15) for row in busy(pid, 2, 10, ppid=10, script="")]
    path = write_file(parent + workers, 24)
    [row] = report("fleet")["rows"]
    assert (row["key"], row["jobs"], row["processes"], row["peak_gpus"]) == ("fit.py", 1, 5, 1)
    assert row["saving_s"] == approx(saving_s(estimate(path)))
    assert len(sql("fleet", "from processes")) == 5 * len(sql("fleet", "from jobs"))


def test_a_job_ends_with_its_slowest_host():
    write_file(busy(1, 0, 10, job="7"), 22)
    write_file([row | process(1, 0, 22) for row in busy(1, 0, 4, job="7")], 22, host="b")
    [row] = report("fleet")["rows"]
    assert (row["jobs"], row["wall_s"], row["saving_s"]) == approx((1, 22, 4 * 1.9))
    assert (row["peak_gpus"], row["core_hours_saved"]) == (2, approx(2 * 4 * 1.9 / 3600))
    assert sum(column(report("fleet", "--by", "host"), "saving_s").values()) == approx(4 * 1.9)

    write_file([call(0, 22, size=8, count=10**6, job="7")], 22, host="c")
    [row] = report("fleet")["rows"]
    assert (row["saving_s"], row["reason"]) == (0, "its slowest host gains nothing")


def test_two_users_scripts_of_one_name_are_two_programs_and_their_jobs_two():
    for pid, user in [(1, "ada"), (2, "bo")]:
        write_file(busy(pid, 0, 5 * pid), 30, user=user, script="main.py", job="7")
    assert column(report("fleet"), "calls") == {"main.py (bo)": 10, "main.py (ada)": 5}


def test_a_script_that_mostly_sleeps_ranks_last():
    sleepy = [row | process(1, 0, 1000, process_cpu_ns=10**11) for row in busy(1, 0, 50)]
    write_file(sleepy, 1000, script="sleepy.py")
    write_file(busy(2, 0, 10), 1000, script="busy.py")
    assert list(column(report("fleet"), "saving_s").items()) == [
        ("busy.py", approx(19)),
        ("sleepy.py", approx(95)),
    ]


def test_a_sampled_count_is_not_shown_as_exact():
    write_file([call(0, 1e-6, size=4, weight=1234567.0)], 2)
    [row] = report("fleet")["rows"]
    assert (row["calls"], row["calls_sampled"]) == (1234567, True)
    assert "1,200,000 to 1,300,000" in fleet("report", "fleet").stdout


@pytest.fixture
def five_jobs():
    """Four at once and one later. Each holds a GPU for 3 s of the 100, and saves 19."""
    for pid, start in enumerate([0, 0, 0, 0, 50], 2):
        write_file(busy(pid, start, 10), 100)


def test_what_if_we_bought_some(five_jobs):
    lines = report("fleet")["what_if"]
    assert [(it["gpu"], it["count"], it["enough"]) for it in lines] == [
        ("gpu", 1, False),
        ("gpu", 2, False),
        ("gpu", 4, True),
    ]
    assert [it["saving_s"] for it in lines] == approx([2 * 19, 3 * 19, 5 * 19])
    assert [it["utilisation"] for it in lines] == approx([0.06, 0.09 / 2, 0.15 / 4])
    assert [it["share"] for it in lines] == approx([0.4, 0.6, 1])


def test_prices_give_money_for_each_kind_of_gpu(five_jobs):
    slow = write_profile("slow.json", slower=10)
    prices = ["--core-hour-price", 3600, "--gpu-hour-price", "$900", "--gpu-hour-price", 900]
    lines = report("fleet", *prices, gpu=f"{write_profile()},{slow}")["what_if"]
    assert [it["gpu"] for it in lines] == 3 * ["gpu"] + 3 * ["slow"]
    assert [it["net"] for it in lines[:3]] == approx([38 - 25, 57 - 50, 95 - 100])
    assert lines[-1]["saving_s"] == approx(5 * 10)
    text = fleet("report", "fleet", "--gpu", f"gpu.json,{slow}", *prices).stdout
    assert text.startswith("1 gpu GPU would have saved 38.0 s of core time in 100 s")
    assert "That is worth 38.00, and costs 25.00." in text
    assert_problem(fleet("report", "fleet", *prices, check=False), "2 prices", "once for each")


@pytest.mark.parametrize("step_s", [0, 3600, -3600, -7])
def test_setting_the_clock_changes_no_total(step_s):
    Path("fleet").mkdir()
    for number, step in enumerate([0, step_s]):
        start = 12 * number + step
        rows = [call(start + 2 * it, 2, **process(5, 0, 0)) for it in range(1 - number, 6)]
        table = pq.read_table(write_trace(rows, 12, start=start))
        job = {"pid": 5, "start_ns": EPOCH_S * 10**9, "wall_ns": 12 * (number + 1) * 10**9}
        times = {"start_ns": (EPOCH_S + start) * 10**9, "clock_step_ns": step * 10**9}
        footer = {"format_version": 1, "processes": [job], "wall_ns": 12 * 10**9, **times}
        table = table.replace_schema_metadata({"gpu_offload": json.dumps(footer)})
        pq.write_table(table, f"fleet/{number}.parquet")
    total = report("fleet")["total"]
    assert (total["jobs"], total["wall_s"], total["saving_s"]) == approx((1, 24, 11 * 1.9))
    assert saving_s(estimate("fleet")) == approx(11 * 1.9)


def test_a_file_too_large_to_hold_is_read_twice():
    table = pq.read_table(write_trace(busy(1, 0, 1), 4))
    pq.write_table(table.take([0] * 250_000), "trace.parquet")
    assert report("trace.parquet")["total"]["calls"] == 250_000
    assert sql("trace.parquet", "select count(*) as n from calls") == [{"n": 250_000}]


@pytest.mark.parametrize("path", ["s3:/bucket", "~/traces"])
def test_a_mistyped_place_is_not_taken_for_a_folder(path):
    Path(path).mkdir(parents=True)
    assert_problem(fleet("report", path, check=False), "neither a folder nor an S3 URL")
