"""Damaged files are named and skipped, and mistakes get a cause and a cure."""

import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from estimate.synthetic import call, write_trace
from fleet.helpers import DAY, busy, fleet, report, synthesize, when, write_file, write_office
from support import assert_problem


def test_damaged_files_are_named_and_nothing_of_them_counts():
    whole = report(write_office())
    folder = next(Path("fleet").glob("*/host=a"))
    (folder / "cut.parquet").write_bytes((folder / "0.parquet").read_bytes()[:-20])
    (folder / "gone.parquet").symlink_to("nowhere")
    Path("fleet/empty.parquet").touch()
    pq.write_table(pa.table({"x": [1]}), "fleet/other.parquet")
    # The fault is in the last of many rows, so that the others have been read by then.
    late = write_file([*busy(7, 0, 5000), call(0, 1, size=-1)], 20000)
    newer = write_file(busy(8, 0, 1), 9, format_version=2)
    write_trace([call(0, 1, host="x"), call(0, 1, host="y")], 1, "fleet/merged.parquet")
    expected = {
        "cut.parquet": "is cut off",
        "gone.parquet": "No such file",
        "empty.parquet": "is empty",
        "other.parquet": "not a trace",
        "merged.parquet": "several hosts",
        late.name: "impossible value in column m",
        newer.name: "format version 2",
    }

    result = report("fleet")
    assert (result["partial"], result["rows"]) == (True, whole["rows"])
    problems = {Path(skipped["file"]).name: skipped["problem"] for skipped in result["skipped"]}
    assert problems.keys() == expected.keys()
    assert all(expected[name] in problem for name, problem in problems.items())
    table, count = fleet("report", "fleet"), fleet("sql", "fleet", "select count(*) from calls")
    assert table.stdout.startswith("Partial, without 7 files")
    assert count.stdout.split()[-1] == "22"
    for stderr in (table.stderr, count.stderr):
        assert all(problem in stderr for problem in problems.values())
        assert stderr.endswith("warning: the result is partial: it lacks 7 files\n")


def test_a_period_with_only_a_damaged_file_is_partial():
    write_file(busy(1, 0, 1), 4)
    Path("fleet/empty.parquet").touch()
    result = report("fleet", "--until", when(-1))
    assert (result["partial"], result["rows"]) == (True, [])
    table = fleet("report", "fleet", "--until", when(-1)).stdout
    assert table.startswith("Partial, without 1 file: The rest have no BLAS or LAPACK call")


@pytest.mark.parametrize("verb", [["report"], ["sql", "select * from calls"]])
def test_it_is_an_error_if_no_file_of_the_period_can_be_read(verb):
    write_file(busy(1, 0, 1), 4)
    write_file(busy(1, 9 * DAY, 1), 4, start=9 * DAY).write_text("damaged")
    result = fleet(verb[0], "fleet", *verb[1:], "--since", when(9 * DAY), check=False)
    assert_problem(result, "no trace in fleet can be read", "check the permissions")
    assert result.stdout == ""


def test_a_wrong_count_of_rows_is_damage():
    synthesize("fleet", hosts=2, days=1, rows=1000)
    path = next(Path("fleet").rglob("*.parquet"))
    # A row group's count is the footer's last 64-bit field with this value.
    before, _, after = path.read_bytes().rpartition(b"\x16\xd0\x0f")
    path.write_bytes(before + b"\x16\xd0\x07" + after)
    assert pq.read_metadata(path).row_group(0).num_rows == 488
    [skipped] = report("fleet")["skipped"]
    assert "counts of rows disagree" in skipped["problem"]


def test_a_small_file_with_more_rows_than_memory_is_skipped():
    whole = report(write_office())
    table = pq.read_table(write_trace([call(0, 1)], 1)).take([0] * 1_000_000)
    with pq.ParquetWriter("fleet/huge.parquet", table.schema) as writer:
        for _ in range(33):
            writer.write_table(table)
    result = report("fleet")
    assert result["rows"] == whole["rows"]
    assert "too many rows" in result["skipped"][0]["problem"]


def test_links_to_folders_are_followed_once_and_a_broken_one_is_named():
    whole = report(write_office())
    [day] = Path("fleet").iterdir()
    day.symlink_to(day.rename("archive").resolve())
    Path("archive/loop").symlink_to(Path("fleet").resolve())
    assert report("fleet") == whole
    Path("fleet/unmounted").symlink_to("nowhere")
    assert "cannot list" in report("fleet")["skipped"][0]["problem"]


def test_no_corruption_stops_the_report():
    synthesize("one", hosts=1, days=1, rows=100)
    original, generator = next(Path("one").rglob("*.parquet")).read_bytes(), random.Random(0)
    for number in range(300):
        data = bytearray(original)
        # The first is left whole.
        for _ in range(generator.randint(1, 3) if number else 0):
            data[generator.randrange(len(data))] = generator.randrange(256)
        path = Path(f"fleet/date=2026-03-01/host={number}/0.parquet")
        path.parent.mkdir(parents=True)
        path.write_bytes(data)
    done = fleet("report", "fleet", "--json", "--html", "page.html")
    result = json.loads(done.stdout)
    assert "panicked" not in done.stderr
    assert 0 < result["files"] == 300 - len(result["skipped"]) < 300


def test_absurd_figures_do_not_overflow():
    huge = {"weight": 1e300, "count": 2**62, "process_wall_ns": 2**63 - 1}
    write_file([call(0, 9e9, pid=pid, **huge) for pid in range(1, 9)], 9e9)
    write_file([call(0, 0, process_start=-(2**62), trace_start=-(2**62), weight=0.0)], 0)
    total = report("fleet", "--html", "page.html")["total"]
    assert 0 <= total["saving_s"] <= total["wall_s"]
    assert total["calls"] > 2**62


def test_unfinished_files_and_copies_do_not_count():
    whole = report(write_office())
    first = next(Path("fleet").glob("*/host=a/0.parquet"))
    first.with_name(".open.parquet").write_text("half")
    shutil.copytree(first.parents[1], "fleet/.spool")
    shutil.copy(first, first.with_name("again.parquet"))
    result = report("fleet")
    assert (result["partial"], result["rows"], result["files"]) == (False, whole["rows"], 4)
    assert result["notes"] == ["Not counted twice: 1 file that repeats another."]


@pytest.mark.parametrize("name", ["0.a.parquet", "z.parquet"], ids=["before", "after"])
@pytest.mark.parametrize("step", [1, 2], ids=["whole", "filtered"])
def test_a_rewrite_beside_its_original_does_not_count(name, step):
    whole = report(write_office())
    first = next(Path("fleet").glob("*/host=a/0.parquet"))
    table = pq.read_table(first, partitioning=None)
    pq.write_table(table.take(list(range(len(table)))[::-step]), first.with_name(name))
    assert report("fleet")["rows"] == whole["rows"]


def test_a_loose_copy_is_known_although_its_hosts_folder_has_another_name():
    loose = write_trace(busy(1, 0, 1), 4, host="rack 1/node")
    folder = Path(f"fleet/date={when(0)[:10]}/host=rack_1_node")
    folder.mkdir(parents=True)
    for place in (folder, "fleet"):
        shutil.copy(loose, place)
    assert report("fleet")["total"]["calls"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause", "cure"),
    [
        ("report nowhere", "cannot read nowhere", "check the path"),
        ("report empty", "holds no .parquet file", "name the folder"),
        ("report junk", "no trace in junk can be read", "give whole files"),
        ("report gs://bucket", "neither a folder nor an S3 URL", "s3://BUCKET"),
        ("report fleet --gpu h1000", "neither a built-in profile", "h200"),
        ("report fleet --since noon", "give a date", "--help"),
        ("report fleet --since 1d --until 2d", "--since is not before", "the day after"),
        ("report fleet --by colour", "colour", "--help"),
        ("report fleet --json --csv", "--csv", "--help"),
        ("report fleet --html no/page.html", "folder does not exist", "--html"),
        ("report fleet --html trace.parquet", "it is a trace", "--html"),
        ("report fleet --scheduler ftp://x", "not a scheduler's URL", "df://"),
    ],
)
def test_mistakes(arguments, cause, cure):
    write_file(busy(1, 0, 1), 4)
    write_trace(busy(1, 0, 1), 4)
    for name in ("empty", "junk"):
        Path(name).mkdir()
    Path("junk/a.parquet").write_text("junk")
    result = fleet(*arguments.split(), check=False)
    assert_problem(result, cause, cure)
    assert result.stdout == ""
