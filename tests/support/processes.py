"""Running child processes so that none outlives its test and no test hangs."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

Argument = str | Path | int | float
Changes = Mapping[str, Argument | None]
T = TypeVar("T")


def _environment(changes: Changes | None) -> dict[str, str]:
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


class Children:
    """Background processes, each in a process group of its own, killed by id on exit."""

    def __init__(self) -> None:
        self._started: list[subprocess.Popen[str]] = []

    def start(
        self, *command: Argument, env: Changes | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start `command` with text pipes. `env` changes the environment; None unsets a name."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = subprocess.Popen(
            [str(word) for word in command],
            env=_environment(env),
            start_new_session=True,
            **{"text": True, "errors": "replace", **pipes, **options},
        )
        self._started.append(child)
        return child

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        for child in reversed(self._started):
            # Once a child is reaped its id may be another process's, so it is left alone.
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), child:
                pass


def run(
    *command: Argument,
    env: Changes | None = None,
    check: bool = True,
    input: str | None = None,
    timeout: float = 180,
    **options: Any,
) -> subprocess.CompletedProcess[str]:
    """Run `command` to its end and capture its output. With `check`, it must exit with 0."""
    with Children() as children:
        child = children.start(*command, env=env, **options)
        stdout, stderr = child.communicate(input, timeout)
    if check and child.returncode != 0:
        line = shlex.join(map(str, command))
        raise AssertionError(f"{line} exited with {child.returncode}\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def with_home(home: Path) -> list[Path]:
    """The folders in /proc of the running processes that have this GPU_OFFLOAD_HOME."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"GPU_OFFLOAD_HOME={home}\0".encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def eventually(condition: Callable[[], T], timeout: float = 90) -> T:
    """Wait until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def read_until(stream: IO[str] | None, prefix: str, timeout: float = 60) -> str:
    """Read a child's pipe up to the first line that begins with `prefix`, and return that line.

    Nothing is read ahead, so a later `communicate` gets all the rest.
    """
    assert stream is not None
    deadline = time.monotonic() + timeout
    seen, line = b"", b""
    while select.select([stream], [], [], max(0, deadline - time.monotonic()))[0]:
        byte = os.read(stream.fileno(), 1)
        if not byte:
            break
        seen += byte
        if byte != b"\n":
            line += byte
        elif line.startswith(prefix.encode()):
            return line.decode(errors="replace")
        else:
            line = b""
    raise AssertionError(f"no line began with {prefix!r} in:\n{seen.decode(errors='replace')}")


def assert_problem(result: subprocess.CompletedProcess[str], cause: str, cure: str = "") -> None:
    """Check the form of every refusal: a nonzero status, a line of cause and a line of cure."""
    assert result.returncode > 0, f"status {result.returncode}\n{result.stderr}"
    assert "panicked" not in result.stderr, result.stderr
    lines = result.stderr.splitlines()
    assert len(lines) >= 2, result.stderr
    assert cause in lines[-2], result.stderr
    assert cure in lines[-1], result.stderr
