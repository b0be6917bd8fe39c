"""`fleet report` on fleets whose figures can be worked out by hand."""

import csv
import io
import json
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from estimate.synthetic import EPOCH_S, call, process, write_profile, write_trace
from fleet.helpers import (
    DAY,
    built,
    busy,
    column,
    fleet,
    report,
    synthesize,
    when,
    write_file,
    write_office,
)
from support import ROOT, assert_problem, binary, require_tool, run


def test_programs_are_ranked_by_what_a_gpu_hour_would_save():
    result = report(write_office())
    assert list(column(result, "calls").items()) == [
        ("big.py", 15),
        ("solver", 3),
        ("small.py", 4000),
    ]
    assert result["rows"][0] == {
        "key": "big.py",
        "processes": 2,
        "paying_processes": 2,
        "marginal_processes": 0,
        "calls": 15,
        "wall_s": approx(34),
        "calls_s": approx(30),
        "offloadable_s": approx(30),
        "saving_s": approx(15 * 1.9),
        "weekly_saving_s": None,
        "gpu_held_s": approx(2 * 2 + 15 * 0.1),
        "gpu_busy_s": approx(15 * 0.1),
        "peak_gpus": 2,
        "command": "gpu-offload run python3 big.py ...",
        "jobs": 2,
        "paying_jobs": 2,
        "marginal_jobs": 0,
        "calls_sampled": False,
        "calls_min": 15,
        "calls_max": 15,
        "speedup": approx(34 / 5.5),
        "speedup_low": approx(34 / (2 * 2 + 2 * 1.5 + 15 * 0.15)),
        "speedup_high": approx(34 / (0.8 * (2 * 2 + 15 * 0.1 / 1.5))),
        "core_hours_saved": approx(15 * 1.9 / 3600),
        "core_hours_per_gpu_hour": approx(15 * 1.9 / 5.5),
        "gpu_memory_bytes": 2 << 30,
        "free_saving_s": 0,
        "reason": None,
    }
    small = result["rows"][2]
    assert (small["calls_s"], small["offloadable_s"], small["saving_s"]) == (2, 0, 0)
    assert (small["peak_gpus"], small["command"]) == (0, None)
    assert small["reason"] == "its calls are too small"
    assert (result["total"]["saving_s"], result["total"]["peak_gpus"]) == (approx(18 * 1.9), 2)
    assert (result["hosts"], result["files"], result["partial"]) == (2, 4, False)
    assert (result["start"], result["stop"]) == (when(0), when(100))


@pytest.mark.parametrize(
    ("by", "large_calls"),
    [
        ("user", {"ada": 18, "bo": 0}),
        ("host", {"a": 10, "b": 8}),
        ("job", {"71": 10, "73": 5, "72": 3, "": 0}),
    ],
)
def test_other_rankings(by, large_calls):
    savings = column(report(write_office(), "--by", by), "saving_s")
    assert list(savings) == list(large_calls)
    assert savings == approx({key: 1.9 * calls for key, calls in large_calls.items()})


def test_gains_under_the_least_speed_up_are_marginal():
    total = report(write_office(), "--min-speedup", 100)["total"]
    assert total["marginal_processes"] == total["paying_processes"] == 3


def test_start_up_is_paid_by_every_process():
    # The same calls: 0.4 s saved by each of twenty processes does not repay 1 s of start-up.
    apart = [call(n, 0.5, **process(n + 1, n, 0.5, script="apart.py")) for n in range(20)]
    together = [call(n / 2, 0.5, **process(99, 0, 10, script="together.py")) for n in range(20)]
    write_file(apart + together, 20)
    result = report("fleet")
    assert column(result, "offloadable_s") == approx({"apart.py": 10, "together.py": 10})
    assert column(result, "saving_s") == approx({"apart.py": 0, "together.py": 18 * 0.4})


def test_a_period_takes_the_calls_that_began_in_it():
    for day in range(5):
        write_file(busy(day + 1, day * DAY, 10), 100, start=day * DAY)
    whole = report("fleet")["total"]
    assert whole["weekly_saving_s"] == approx(50 * 1.9 * 7 * DAY / (4 * DAY + 100))
    middle = when(2 * DAY + 11)
    before, after = (report("fleet", option, middle) for option in ("--until", "--since"))
    assert (before["total"]["calls"], after["total"]["calls"]) == (25, 25)
    assert before["total"]["calls_s"] + after["total"]["calls_s"] == approx(whole["calls_s"])
    assert (before["stop"], after["start"], before["files"]) == (middle, middle, 3)

    # Far from the period a file is not even opened.
    write_file(busy(1, 9 * DAY, 1), 10, start=9 * DAY).write_text("damaged")
    nothing = report("fleet", "--until", when(-DAY))
    assert (nothing["rows"], nothing["partial"], nothing["start"]) == ([], False, None)


def test_programs_on_a_slow_library_are_listed():
    write_file([call(0, 64, library="/lib/libblas.so.3")], 64, script="slow.py")
    write_file(busy(1, 0, 3), 64)
    assert report("fleet")["slow_libraries"] == [
        {
            "program": "slow.py",
            "library": "/lib/libblas.so.3",
            "processes": 1,
            "calls_s": 64,
            "flops_per_core": approx(2e9),
        }
    ]
    assert "/lib/libblas.so.3" in fleet("report", "fleet").stdout


def test_a_slow_library_is_listed_although_its_process_mostly_idles():
    write_file([call(0, 64)], 640, process_cpu_ns=64 * 10**9)
    [slow] = report("fleet")["slow_libraries"]
    assert slow["flops_per_core"] == approx(2e9)


def test_hosts_that_were_watched_for_a_part_of_the_time_are_told():
    write_file(busy(1, 0, 1), 10 * DAY)
    assert report("fleet")["notes"] == []
    write_file(busy(1, 8 * DAY, 1), 2 * DAY, start=8 * DAY, host="b")
    assert "watched for only 60% of this time" in report("fleet")["notes"][0]
    assert report("fleet", "--since", when(8 * DAY))["notes"] == []
    write_file(busy(1, 0, 1), DAY, host="b")
    assert "watched for only 65% of this time" in report("fleet")["notes"][0]


def test_a_file_with_neither_rows_nor_footer_changes_nothing():
    whole = report(write_office())
    table = pq.ParquetFile(write_trace(busy(1, 0, 1), 4)).read()
    pq.write_table(table.slice(0, 0), "fleet/idle.parquet")
    assert report("fleet") == whole


def test_work_that_the_tracer_did_not_see_is_told():
    table = pq.read_table(write_trace(busy(1, 0, 3), 8))
    times = {"start_ns": EPOCH_S * 10**9, "wall_ns": 8 * 10**9}
    processes = [{"pid": pid, "unattributed_ns": (pid - 1) * 5 * 10**9, **times} for pid in (1, 2)]
    lost = {"skipped_processes": 5, "skipped_functions": 2}
    footer = {"format_version": 1, "processes": processes, "lost": lost, **times}
    with pq.ParquetWriter("trace.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"gpu_offload": json.dumps(footer)})
    unknown, skipped, unprobed = report("trace.parquet")["notes"]
    assert unknown.startswith("5.00 s is BLAS work of unknown size")
    assert skipped == "Processes that could not be followed: 5."
    assert unprobed == "Times that a routine could not be probed: 2."


def test_files_that_another_tool_has_merged_or_rewritten_give_the_same_totals():
    def merge(paths, name):
        """The result has the footer of the first."""
        tables = [pq.ParquetFile(path).read() for path in paths]
        with pq.ParquetWriter(name, tables[0].schema) as writer:
            writer.write_table(pa.concat_tables(tables))
            writer.add_key_value_metadata(pq.read_metadata(paths[0]).metadata)
        return name

    def assert_alike(*roots):
        ours, theirs = (report(root, gpu="h200") for root in roots)
        assert (ours["start"], ours["stop"]) == (theirs["start"], theirs["stop"])
        assert numbers(ours) == approx(numbers(theirs), rel=1e-6)

    def numbers(result):
        rates = [slow["flops_per_core"] for slow in result["slow_libraries"]]
        return [it for it in result["total"].values() if isinstance(it, int | float)] + rates

    synthesize("fleet", hosts=2, days=3, rows=300)
    days = sorted(Path("fleet").glob("*/host=node0000/*"))
    duckdb.sql(f"copy (from '{days[2]}') to 'last.parquet'")
    assert_alike("last.parquet", days[2])

    merge(sorted(Path("fleet").glob("date=2026-03-01/*/*")), "hosts.parquet")
    assert_problem(fleet("report", "hosts.parquet", check=False), "several hosts")
    for path in Path("fleet").glob("*/host=node0001/*"):
        path.unlink()
    assert_alike(merge(days, "days.parquet"), "fleet")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_suggested_command_gives_every_shell_the_name_as_it_is(shell):
    name = "\\'; echo $HOME; #\\"
    write_file(busy(1, 0, 9), 100, script=name)
    command = report("fleet")["rows"][0]["command"].replace("gpu-offload run", "printf '%s\\n'")
    assert run(require_tool(shell), "-c", command).stdout.splitlines() == ["python3", name, "..."]


def test_what_cannot_be_offloaded_is_told_and_not_credited():
    nested = call(2, 1, depth=1, **process(1, 0, 8, reach="internal"))
    write_file([*busy(1, 0, 3, reach="static"), nested], 8, trace_lost_calls=7)
    result = report("fleet")
    assert [result["total"][key] for key in ("calls", "calls_s", "saving_s")] == [3, 6, 0]
    assert "6.00 s is in calls that a preloaded library cannot take" in result["notes"][0]
    assert result["notes"][1] == "Calls that the tracers lost: 7."


def test_the_table():
    text = fleet("report", write_office(), "--gpu", write_profile(), "--top", 1).stdout
    assert text.startswith("2 gpu GPUs would have saved 34.2 s of core time in 100 s, held by jobs")
    words = " ".join(text.split())
    assert "3 of 4 jobs would gain from gpu, and end 34.2 s sooner in all" in words
    assert "4 files of 2 hosts" in words
    assert "big.py 2 15 34.0 s 6.18x (3.7-8.5) 0.0079 5.2 27% 2 GiB - (all 3) 4 4,018" in words
    assert "gpu-offload run solver ..." in words


def test_names_stay_text_in_csv_and_cannot_steer_a_terminal():
    names = ["=cmd|' /C calc'!A0", "007", 'a,"b"\nc', "\x1b[2Jx"]
    for number, name in enumerate(names):
        write_file(busy(number + 1, 0, 9 - number), 100, script=name)
    text = fleet("report", "fleet", "--csv", "--gpu", write_profile()).stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["key"] for row in rows] == [f"'{names[0]}", "'007", *names[2:]]
    assert list(rows[0]) == list(report("fleet")["rows"][0])
    assert float(rows[0]["saving_s"]) == approx(9 * 1.9)
    assert "\x1b" not in fleet("report", "fleet").stdout
    empty = fleet("report", "fleet", "--csv", "--until", "2001-01-01").stdout
    assert empty == text.splitlines()[0] + "\n"


def test_totals_equal_duckdbs():
    synthesize("fleet", hosts=3, days=3, rows=300)
    query = """
        select "user", count(distinct process_id), sum(count), sum(duration_ns) / 1e9,
            coalesce(sum(duration_ns) filter (preloadable and duration_ns >= count * 1e6), 0) / 1e9
        from read_parquet('fleet/**/*.parquet', hive_partitioning = false) group by 1"""
    expected = {key: approx(figures, abs=1e-4) for key, *figures in duckdb.sql(query).fetchall()}
    names = ("processes", "calls", "calls_s", "offloadable_s")
    rows = report("fleet", "--by", "user", gpu="h200")["rows"]
    assert {row["key"]: [row[name] for name in names] for row in rows} == expected


def test_a_released_trace_counts():
    released = ROOT / "tracer/format/tests/data/version-1.parquet"
    query = f"select round(sum(count * weight)) from '{released}' where depth = 0"
    [(calls,)] = duckdb.sql(query).fetchall()
    assert report(released)["total"]["calls"] == calls > 0


def test_without_the_columns_the_footer_gives_host_and_user():
    table = pq.read_table(write_trace(busy(1, 0, 3), 8))
    times = {"start_ns": EPOCH_S * 10**9, "wall_ns": 8 * 10**9}
    processes = [{"pid": 1, "uid": 1234, **times}]
    footer = {"format_version": 1, "host": "old", "processes": processes, **times}
    with pq.ParquetWriter("trace.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"gpu_offload": json.dumps(footer)})
    assert column(report("trace.parquet", "--by", "host"), "calls") == {"old": 3}
    assert column(report("trace.parquet", "--by", "user"), "calls") == {"1234": 3}


def test_the_front_door_runs_it_or_says_how_to_get_it(tmp_path):
    front = shutil.copy(binary("gpu-offload"), tmp_path)
    arguments = ("fleet", "report", write_office(), "--csv")
    absent = run(front, *arguments, env={"PATH": tmp_path}, check=False)
    assert_problem(absent, "cannot start gpu-offload-fleet", "cargo xtask build --fleet")
    (tmp_path / built().name).symlink_to(built())
    assert run(front, *arguments).stdout == fleet(*arguments[1:]).stdout
    assert "gpu-offload fleet report" in run(front, "fleet", "report", "--help").stdout
