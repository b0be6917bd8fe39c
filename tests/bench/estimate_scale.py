"""Time and peak memory of `gpu-offload estimate` on large synthetic traces, beside DuckDB.

DuckDB only adds up time by routine and size, which needs no order and no replay, so it is a floor.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from estimate import synthetic
from estimate.synthetic import call, timestamp, with_times
from support import binary

CHUNK = 500_000
# Name: processes, distinct values of each size, and whether the rows are out of order.
CASES = {
    "1 process, 81 shapes": (1, 3, False),
    "16 processes, 81 shapes": (16, 3, False),
    "16 processes, all shapes differ, shuffled": (16, 2000, True),
}
QUERY = "select routine, m, n, k, sum(duration_ns) t from '{}' group by all order by t limit 12"


def write_trace(path: Path, rows: int, workers: int, sizes: int, shuffled: bool) -> None:
    """Every row is a call of 0.3 to 90 ms that the GPU could take, the costliest kind to replay.

    The file has no footer, like one that pandas has rewritten, so it has to be read twice.
    """
    generator = np.random.default_rng(0)
    order = generator.permutation(rows) if shuffled else np.arange(rows)
    kinds = [call(0, 0, routine=routine) for routine in ("sgemm", "dgemm", "zgemm")]
    template = pq.read_table(synthetic.write_trace(kinds, rows / workers / 10 + 1, str(path)))
    with pq.ParquetWriter(path, template.schema, compression="zstd") as writer:
        for first in range(0, rows, CHUNK):
            index = order[first : first + CHUNK]
            columns = {
                "start": timestamp(0) + index // workers * 100_000 + index % workers * 997,
                "duration_ns": (3e5 * 300 ** generator.random(len(index))).astype(int),
                **dict.fromkeys(("pid", "tid"), 100 + index % workers),
                **{name: 500 + generator.integers(0, sizes, len(index)) for name in "mnk"},
            }
            table = template.take(generator.integers(0, len(kinds), len(index)))
            for name, values in columns.items():
                table = table.set_column(table.column_names.index(name), name, [values])
            writer.write_table(with_times(table))


def measure(command: list[str], repeats: int) -> tuple[str, bytes]:
    """The median time and the peak memory as text, and the command's output."""
    times, peak_kib, output = [], 0, b""
    for _ in range(repeats):
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        times.append(time.perf_counter() - started)
        peak_kib = max(peak_kib, usage.ru_maxrss)
    spread = f"{min(times):.1f}-{max(times):.1f}"
    return f"{statistics.median(times):.1f} s ({spread}), {peak_kib // 1024} MiB", output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--write", nargs=2, metavar=("CASE", "FILE"), help="only write one trace")
    options = parser.parse_args()
    if options.write:
        write_trace(Path(options.write[1]), options.rows, *CASES[options.write[0]])
        return

    print("| Trace | estimate | DuckDB, sums only |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/trace.parquet"
        for name in CASES:
            # In a child, since a process inherits the peak memory of the one that starts it.
            write = [sys.executable, __file__, f"--rows={options.rows}", "--write", name, path]
            subprocess.run(write, check=True)
            estimate = [str(binary("gpu-offload")), "estimate", "--json", "--no-store", path]
            ours, output = measure(estimate, options.repeats)
            assert sum(row["calls"] for row in json.loads(output)["routines"]) == options.rows
            script = f"import duckdb; duckdb.sql({QUERY.format(path)!r}).fetchall()"
            peer, _ = measure([sys.executable, "-c", script], options.repeats)
            print(f"| {name} | {ours} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
