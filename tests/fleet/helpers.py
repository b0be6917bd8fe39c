"""The fleet binary, and small synthetic fleets for it."""

import json
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from estimate.synthetic import EPOCH_S, Row, call, process, write_profile, write_trace
from support import binary, run
from support.processes import Argument

DAY = 86_400


def built(name: str = "gpu-offload-fleet") -> Path:
    """A product of the unoptimised build that `cargo xtask test` makes."""
    path = binary("gpu-offload").parents[1] / "fleet" / "debug" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `cargo xtask test tests/fleet`")
    return path


def fleet(*arguments: Argument, **options: Any) -> subprocess.CompletedProcess[str]:
    return run(built(), *arguments, **options)


def report(root: Argument, *arguments: Argument, gpu: str = "", **options: Any) -> dict[str, Any]:
    """The JSON of a report, on the synthetic GPU unless another is named."""
    command = ("report", root, "--json", "--gpu", gpu or write_profile(), *arguments)
    return json.loads(fleet(*command, **options).stdout)


def sql(root: Argument, query: str, *arguments: Argument, gpu: str = "", **options: Any) -> Any:
    command = ("sql", root, query, "--json", "--gpu", gpu or write_profile(), *arguments)
    return json.loads(fleet(*command, **options).stdout)


def column(result: dict[str, Any], name: str) -> dict[str, Any]:
    """One figure of each of a report's rows, in their order."""
    return {row["key"]: row[name] for row in result["rows"]}


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(EPOCH_S + seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def write_file(
    rows: Iterable[Row], wall: float, start: float = 0, host: str = "a", **columns: Any
) -> Path:
    """A trace in the folder `fleet`, where an agent would put it."""
    folder = Path(f"fleet/date={when(start)[:10]}/host={host}")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{len(list(folder.iterdir()))}.parquet"
    return write_trace(rows, wall, str(path), start, host=host, **{"user": "ada", **columns})


def busy(pid: int, start: float, calls: int, **columns: Any) -> list[Row]:
    """A process that waits 2 s, which hides the GPU's start-up, and then makes calls of 2 s."""
    life = process(pid, start, 2 + 2 * calls, **columns)
    return [call(start + 2 + 2 * number, 2, **life) for number in range(calls)]


def write_office() -> str:
    """Two hosts. On the synthetic GPU each of the 2 s calls saves 1.9 s."""
    small = [call(second, 0.5, size=8, count=1000, **process(3, 0, 4)) for second in range(4)]
    write_file(busy(1, 0, 10), 100, script="big.py", job="71")
    write_file(small, 100, script="small.py", user="bo")
    write_file(busy(1, 1, 5), 100, host="b", script="big.py", job="73")
    write_file(busy(2, 50, 3), 100, host="b", program="solver", script="", job="72")
    return "fleet"


def synthesize(folder: Argument, hosts: int, days: int, rows: int) -> None:
    """A fleet written by the product's own writer, footers and all."""
    sizes = (f"--hosts={hosts}", f"--days={days}", f"--rows={rows}")
    run(built("examples/synthetic_fleet"), folder, *sizes)
