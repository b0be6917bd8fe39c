"""Time and peak memory of `gpu-offload fleet` on a synthetic fleet, beside DuckDB.

A tenth of the hosts have 96 files a day. DuckDB makes the columns of the report that SQL can make:
it adds up each process, and then each program. It leaves out the replay behind the saving and the
GPUs. `fleet sql` and DuckDB also run one plain query with no processes in it. The totals of calls
are checked to be equal.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from support import binary

REPORT = """
    select key, count(*) as processes, sum(calls) as calls, sum(wall_ns) / 1e9 as wall_s,
        sum(calls_ns) / 1e9 as calls_s, coalesce(sum(offloadable_ns), 0) / 1e9 as offloadable_s
    from (
        select process_id,
            case when script = '' then program else script || ' (' || "user" || ')' end as key,
            sum(count * weight) as calls, max(process_wall_ns) as wall_ns,
            sum(duration_ns * weight) as calls_ns,
            sum(duration_ns * weight) filter (preloadable and duration_ns >= count * 1e6)
                as offloadable_ns
        from calls where depth = 0 group by 1, 2
    ) group by key"""
PLAIN = """
    select routine as key, sum(count * weight) as calls, sum(duration_ns * weight) / 1e9 as calls_s
    from calls where depth = 0 group by 1"""
DUCKDB = """
import duckdb, json, sys
duckdb.sql("set enable_progress_bar = false")
files = f"read_parquet('{sys.argv[1]}/**/*.parquet', hive_partitioning = false)"
result = duckdb.sql(sys.argv[2].replace("from calls", f"from {files}"))
print(json.dumps([dict(zip(result.columns, row)) for row in result.fetchall()]))"""


def measure(name: str, command: list[Any], repeats: int) -> dict[str, dict[str, Any]]:
    """Print a line of the table, and give the command's rows by their keys."""
    walls, cpus, peak_kib = [], [], 0
    for _ in range(repeats):
        with tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
            walls.append(time.perf_counter() - began)
            assert status == 0, command
            cpus.append(usage.ru_utime + usage.ru_stime)
            peak_kib = max(peak_kib, usage.ru_maxrss)
            output.seek(0)
            result = json.load(output)
    wall = f"{statistics.median(walls):.1f} s ({min(walls):.1f}-{max(walls):.1f})"
    print(
        f"| {name} | {wall} | {statistics.median(cpus):.1f} s | {peak_kib >> 10} MiB |", flush=True
    )
    return {row["key"]: row for row in (result["rows"] if isinstance(result, dict) else result)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[100, 1000], help="for 30 days")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["report", "sql"])
    parser.add_argument("--keep", type=Path, help="a folder to keep the fleets in, and reuse")
    options = parser.parse_args()

    print("| Fleet and command | Wall time | CPU time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for hosts in options.hosts:
            folder = (options.keep or Path(scratch)) / f"{hosts}-hosts"
            if not folder.exists():
                generator = binary("examples/synthetic_fleet")
                subprocess.run([generator, folder, f"--hosts={hosts}", "--busy=10"], check=True)
            for verb, query, arguments in [("report", REPORT, []), ("sql", PLAIN, [PLAIN])]:
                if options.only not in (None, verb):
                    continue
                fleet = [
                    binary("gpu-offload-fleet"),
                    verb,
                    folder,
                    *arguments,
                    "--json",
                    "--gpu=h200",
                ]
                ours = measure(f"{hosts} hosts, fleet {verb}", fleet, options.repeats)
                peer = [sys.executable, "-c", DUCKDB, folder, query]
                theirs = measure(f"{hosts} hosts, DuckDB", peer, options.repeats)
                assert ours.keys() == theirs.keys()
                for key, row in theirs.items():
                    assert ours[key]["calls"] == row["calls"], key
                    # DuckDB reads no footer, so it misses the time of files with no rows.
                    assert ours[key].get("wall_s", 0) >= row.get("wall_s", 0) * (1 - 1e-6), key
                    # The estimator keeps a call's time in single precision.
                    for name in row.keys() - {"key", "wall_s"}:
                        assert math.isclose(ours[key][name], row[name], rel_tol=1e-6), (key, name)


if __name__ == "__main__":
    main()
