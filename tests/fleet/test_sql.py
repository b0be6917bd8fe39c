"""`fleet sql`."""

import csv
import io
import re
from pathlib import Path

import duckdb
import pytest

from estimate.synthetic import call
from fleet.helpers import built, fleet, sql, synthesize, when, write_file, write_office
from support import ROOT, assert_problem


def test_calls_are_the_rows_of_the_files():
    synthesize("fleet", hosts=2, days=2, rows=50)
    names = [row["column_name"] for row in sql("fleet", "describe calls")]
    plain = ", ".join(
        f'"{name}"' for name in names if name not in ("start", "process_start", "file")
    )
    order = "order by host, start, pid"
    ours = sql("fleet", f"select {plain}, cast(start as bigint) as us from calls {order}")
    files = "read_parquet('fleet/**/*.parquet', hive_partitioning = false)"
    theirs = duckdb.sql(f"select {plain}, epoch_us(start) from {files} {order}").fetchall()
    assert len(ours) == 200
    assert [tuple(row.values()) for row in ours] == theirs


def test_tables_join_and_take_a_period():
    query = """select p.host, count(*) as n from calls c join processes p using (process_id)
        where pays group by 1 order by 1"""
    assert sql(write_office(), query) == [{"host": "a", "n": 10}, {"host": "b", "n": 8}]
    assert sql("fleet", "select distinct user from calls", "--since", when(50)) == [{"user": "ada"}]
    assert sql("fleet", "select * from files where problem <> ''") == []


def test_every_query_in_the_manual_runs():
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    write_office()
    assert queries
    assert all(sql("fleet", query) for query in queries)


def test_the_forms_of_output():
    write_file([call(0, 1)], 1, script="=1+1\x1b")
    query = "select script, -m as m, null as nothing from calls"
    assert sql("fleet", query) == [{"script": "=1+1\x1b", "m": -4000, "nothing": None}]
    rows = list(csv.reader(io.StringIO(fleet("sql", "fleet", query, "--csv").stdout)))
    assert rows == [["script", "m", "nothing"], ["'=1+1\x1b", "-4000", ""]]
    table = fleet("sql", "fleet", query).stdout
    assert table.split() == ["script", "m", "nothing", r"=1+1\u{1b}", "-4000"]


def test_long_results(children):
    write_file([call(0, 1)] * 12_000, 1)
    table = fleet("sql", "fleet", "select m from calls")
    assert (len(table.stdout.splitlines()), table.stderr.count("--csv")) == (10_001, 1)
    assert len(sql("fleet", "select m from calls")) == 12_000

    # A reader that leaves early, as `head` does, is no error.
    child = children.start(built(), "sql", "fleet", "select * from calls", "--csv")
    assert child.stdout.readline().startswith("start,")
    child.stdout.close()
    assert (child.wait(120), child.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("query", "cause", "cure"),
    [
        ("selec 1", "selec", "give one SELECT"),
        ("select colour from calls", "colour", "describe calls"),
        ("copy calls to 'out.csv'", "not supported", "give one SELECT"),
        ("create external table t stored as csv location 'x'", "not supported", "give one SELECT"),
        ("select m / depth from calls", "Divide by zero", "correct the query"),
    ],
)
def test_mistakes(query, cause, cure):
    result = fleet("sql", write_office(), query, "--json", check=False)
    assert_problem(result, cause, cure)
    assert result.stdout == ""
    assert not Path("out.csv").exists()
