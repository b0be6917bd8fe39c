"""Synthetic traces and profiles, whose estimates can be worked out by hand."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from support import binary, run

EPOCH_S = 1_800_000_000
HASH = "0123456789abcdef" * 2

# What the synthetic GPU takes for the default call, a dgemm of order 4000, and to start.
GPU_S = 0.1
STARTUP_S = 1.0

Row = dict[str, Any]


def timestamp(seconds: float) -> int:
    return EPOCH_S * 10**6 + round(seconds * 1e6)


def call(start: float, seconds: float, size: int = 4000, **columns: Any) -> Row:
    """A row for a square dgemm, unless `columns` say otherwise."""
    pid = columns.get("pid", 100)
    return {
        "start": timestamp(start),
        "duration_ns": round(seconds * 1e9),
        "count": 1,
        "pid": pid,
        "tid": pid,
        "routine": "dgemm",
        "m": size,
        "n": size,
        "k": size,
        "depth": 0,
        "flags": "NN",
        "library": "/opt/libopenblas.so.0",
        "reach": "preload",
        "cut": "none",
        "weight": 1.0,
        "error_ns": 0,
        **columns,
    }


def process(pid: int, start: float, seconds: float, **columns: Any) -> Row:
    """The columns that say when a row's process lived."""
    lifetime = {"process_start": timestamp(start), "process_wall_ns": round(seconds * 1e9)}
    return {"pid": pid, **lifetime, **columns}


def write_trace(
    rows: Iterable[Row], wall: float, path: str = "trace.parquet", start: float = 0, **columns: Any
) -> Path:
    """A trace with no footer, as pandas leaves one. Processes live throughout by default."""
    defaults = {
        **process(100, start, wall),
        "program": "python3",
        "script": "job.py",
        "command_hash": HASH,
        "ppid": 1,
        "forked": False,
        "cpus": 16.0,
        "process_cpu_ns": 0,
        "process_unattributed_ns": 0,
        "trace_start": timestamp(start),
        "trace_wall_ns": round(wall * 1e9),
        **columns,
    }
    pq.write_table(with_times(pa.Table.from_pylist([{**defaults, **row} for row in rows])), path)
    return Path(path)


def add_footer(path: Path, wall: float, **fields: Any) -> Path:
    """Makes a trace from `write_trace` that of a command which was seen from its start."""
    first = {"start_ns": EPOCH_S * 10**9, "wall_ns": round(wall * 1e9)}
    job = {
        "pid": 100,
        "command_hash": HASH,
        "program": fields.pop("program", "python3"),
        "saw_start": True,
        **first,
    }
    job["saw_exit"] = fields.pop("saw_exit", True)
    footer = {
        "format_version": 1,
        "source": "command",
        "complete": True,
        "processes": [job],
        **first,
        **fields,
    }
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata({"gpu_offload": json.dumps(footer)}), path)
    return path


def with_times(table: pa.Table) -> pa.Table:
    """`table` with its microsecond counts typed as timestamps."""
    for name in {"start", "process_start", "trace_start"} & set(table.column_names):
        times = table[name].cast(pa.timestamp("us", "UTC"))
        table = table.set_column(table.column_names.index(name), name, times)
    return table


def write_profile(
    path: Path | str = "gpu.json",
    slower: float = 1,
    first_call_s: float = 0,
    largest: int = 16000,
    **fields: Any,
) -> str:
    """A GPU that knows dgemm, and dsyevd with vectors. Its CPU takes 2 s for the default call."""
    points = [
        {"n": n, "cpu_s": 2 * (n / 4000) ** 3, "gpu_s": slower * gpu_s}
        for n, gpu_s in [(250, 0.001), (1000, 0.005), (4000, GPU_S), (16000, 2.0)]
        if n <= largest
    ]
    curves = [
        {"routine": routine, "vectors": vectors, "first_call_s": first_call_s, "points": points}
        for routine, vectors in [("dgemm", False), ("dsyevd", True)]
    ]
    machine = {"gpu": "", "gpu_memory_bytes": 16 << 30, "cuda": "", "cpu": "", "blas": ""}
    profile = {
        "format_version": 1,
        "name": Path(path).stem,
        "created": 1,
        "machine": {**machine, "threads": 0, **fields.pop("machine", {})},
        "startup_s": STARTUP_S,
        "link_bytes_per_s": 25e9,
        "curves": curves,
        **fields,
    }
    Path(path).write_text(json.dumps(profile))
    return str(path)


def estimate(*arguments: str | Path, gpu: str | None = None) -> dict[str, Any]:
    """The JSON of `gpu-offload estimate`, on the synthetic GPU unless another is named."""
    command = (binary("gpu-offload"), "estimate", "--json", "--gpu", gpu or write_profile())
    return json.loads(run(*command, *arguments).stdout)
