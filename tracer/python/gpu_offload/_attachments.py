"""The two ways in which the shim is attached to this process: to record calls, and to route them.

`stop` may follow a `start` that failed or was interrupted, and may be repeated if it was itself.
"""

from __future__ import annotations

import ctypes
import json
import os
from dataclasses import dataclass, field
from typing import Any

from ._commands import Command, Error


@dataclass(eq=False)
class Attachment:
    """One stretch of time in one mode, and what came of it."""

    options: list[str]
    said: list[str] = field(default_factory=list)
    problem: Error | None = None
    # Whether a launcher or a parent process was routing it already. That is left as it is.
    is_inherited: bool = False

    def start(self) -> None:
        """Raises `Error` if the shim cannot be attached."""
        raise NotImplementedError

    def stop(self) -> None:
        """Raises `Error` if there is no result."""
        raise NotImplementedError


@dataclass(eq=False)
class Recording(Attachment):
    """Calls run on the CPU, and are recorded in a command's memory."""

    command: Command | None = None
    address: str = ""

    def start(self) -> None:
        self.command = Command("gpu-offload-inject", "record-running", str(os.getpid()))
        self.command.await_ready()
        # Each measured block starts another child, which must be able to read our stacks.
        self.command.permit(all_descendants=True)
        self.command.output.seek(0)
        self.address = self.command.output.read().decode()
        self.said = self.command.said()

    def stop(self) -> None:
        if self.command:
            self.command.output.close()
            self.command.permit()
            self.command.send()
            self.command.wait()


@dataclass(eq=False)
class Routing(Attachment):
    """Calls run on the GPU where that pays."""

    report: dict[str, Any] | None = None

    def start(self) -> None:
        options = ["--from-within", "--quiet", *self.options, str(os.getpid())]
        try:
            output, self.said = Command("gpu-offload-inject", "attach", *options).finish()
        except Error as problem:
            raise Error(f"running on the CPU: {problem}") from None
        if output == b"inherited\n":
            self.is_inherited = True
            self.said = ["its calls are routed, and reported, by its launcher or a parent process"]

    def stop(self) -> None:
        if self.problem or self.is_inherited:
            return
        options = ["--from-within", "--report=/proc/self/fd/1", str(os.getpid())]
        report, said = Command("gpu-offload-inject", "detach", *options).finish()
        self.said += said
        # There is no report if an interrupted `start` never attached the shim.
        if report:
            self.report = json.loads(report)

    @classmethod
    def leave_inherited(cls) -> bool:
        """End any routing that a parent has passed on. Returns False if it cannot be ended."""
        if not hasattr(ctypes.CDLL(None), "gpu_offload_status"):
            return True
        try:
            status = Command("gpu-offload-inject", "status", "--json", f"--pid={os.getpid()}")
            if json.loads(status.finish()[0])["routed"]:
                cls([]).stop()
        except Error:
            return False
        return True
