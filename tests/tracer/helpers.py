"""Running the tracer on programs that a test steers, and reading what it wrote."""

import contextlib
import json
import secrets
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet

from support import Children, binary, compile_program, eventually, read_until, run, unavailable
from support.processes import Argument

SOURCES = Path(__file__).parent / "programs"
EXACT = ("--max-overhead", "off")
NOBODY = 65534
SUDO = {"SUDO_UID": NOBODY, "SUDO_GID": NOBODY}


def tracer() -> Path:
    return binary("gpu-offload-trace")


def toy_blas() -> Path:
    return compile_program(SOURCES / "toy_blas.c", "-shared", "-fPIC", name="libtoyblas.so")


def puppet_program() -> Path:
    return compile_program(SOURCES / "puppet.c", "-pthread", "-ldl")


@contextlib.contextmanager
def own_cgroup(timeout: float = 90) -> Iterator[Path]:
    """A new cgroup of version 2. It is removed with the groups below it, once they are empty."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"]
    group = (roots or unavailable("a cgroup2 mount"))[0] / f"gpu-offload-{secrets.token_hex(4)}"
    group.mkdir()
    try:
        yield group
    finally:
        eventually(lambda: "populated 0" in (group / "cgroup.events").read_text(), timeout)
        for path in sorted(group.glob("**/cgroup.procs"), key=lambda path: -len(path.parts)):
            path.parent.rmdir()


def inside(group: Path) -> tuple[str, ...]:
    """What goes before a command to run it in a cgroup, which is made if it is missing."""
    group.mkdir(parents=True, exist_ok=True)
    return ("sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh")


class Rows:
    """Rows of traces."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows

    def where(self, **values: object) -> list[dict[str, Any]]:
        return [row for row in self.rows if all(row[key] == values[key] for key in values)]

    def counts(self, *columns: str, **values: object) -> dict[Any, int]:
        """The number of calls for each value of `columns`, among the rows that have `values`."""
        counts: Counter[Any] = Counter()
        for row in self.where(**values):
            key = tuple(row[column] for column in columns)
            counts[key if len(key) > 1 else key[0]] += row["count"]
        return dict(counts)

    def seconds(self, **values: object) -> float:
        return float(sum(row["duration_ns"] * row["weight"] for row in self.where(**values)) / 1e9)


class Trace(Rows):
    """A trace as pyarrow reads it, and what the tracer said."""

    def __init__(self, stderr: str = "", path: Argument = "trace.parquet") -> None:
        table = pyarrow.parquet.ParquetFile(path).read()
        super().__init__(table.to_pylist())
        self.stderr = stderr
        self.summary: dict[str, Any] = json.loads(table.schema.metadata[b"gpu_offload"])

    @property
    def lost(self) -> dict[str, int]:
        return {cause: count for cause, count in self.summary["lost"].items() if count}


class Tracing:
    """A tracer whose probes are live."""

    def __init__(self, children: Children, *arguments: Argument, prefix: tuple[str, ...] = ()):
        self.process = children.start(*prefix, tracer(), *arguments)
        self.announcement = read_until(self.process.stderr, "tracing")

    def wait(self) -> Trace:
        _, stderr = self.process.communicate(timeout=120)
        assert self.process.returncode == 0, stderr
        trace = Trace(stderr)
        assert trace.summary["complete"]
        return trace

    def stop(self, how: signal.Signals = signal.SIGINT) -> Trace:
        self.process.send_signal(how)
        return self.wait()


class Puppet:
    """A running programs/puppet.c, with the toy library loaded unless `library` says otherwise."""

    def __init__(self, children: Children, *prefix: Argument, library: Path | bool = True) -> None:
        self.process = children.start(*prefix, puppet_program())
        self.pid = self.process.pid
        self.do(f"load {toy_blas() if library is True else library}" if library else "nothing")

    def begin(self, line: str) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def expect(self, prefix: str = "done") -> str:
        return read_until(self.process.stdout, prefix)

    def do(self, *lines: str) -> None:
        for line in lines:
            self.begin(line)
            self.expect()

    def end(self) -> None:
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0


def trace_command(
    *command: Argument, options: tuple[str, ...] = EXACT, **settings: Any
) -> tuple[subprocess.CompletedProcess[str], Trace]:
    result = run(tracer(), *options, "--", *command, **settings)
    assert "the command" not in result.stderr, result.stderr
    return result, Trace(result.stderr)


def has_breakpoints(pid: int, library: Path) -> bool:
    """Whether the code of `library` in the process differs from the file's."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, access, offset, *_ = line.split()
        if "x" in access and line.endswith(str(library)):
            start, end = (int(address, 16) for address in span.split("-"))
            on_disk = library.read_bytes()[int(offset, 16) :][: end - start]
            with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                memory.seek(start)
                return memory.read(len(on_disk)) != on_disk
    raise AssertionError(f"{library} is not mapped")
